"""Signal receivers of `app.stock`."""

from app.connections.models import Connection
from app.stock import services


def request_stock_fetch(connection: Connection) -> None:
    services.request_connection_fetch(connection)
