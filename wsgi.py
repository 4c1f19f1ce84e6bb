"""The entry point for any WSGI server."""

from app.core.logs import configure_logging
from app.factory import create_app
from app.monitoring.heartbeats.downtime import start_uptime_recorder

configure_logging()
app = create_app()
# Started on a request, not at import, because a thread does not survive the server's fork.
app.before_request(lambda: start_uptime_recorder(app))
