"""The API route that returns a heartbeat monitor's ping URL."""

from flask import abort

from app.accounts.permissions import Permission, require_permission
from app.core.api import Schema, create_api_blueprint
from app.core.tenancy import get_for_account_or_404
from app.monitoring.heartbeats.services import build_ping_url
from app.monitoring.kinds.registry import KINDS
from app.monitoring.models import Monitor

blueprint = create_api_blueprint("heartbeats", __name__)


class PingAddress(Schema):
    url: str


@blueprint.get("/monitors/<int:monitor_id>/ping-address")
@require_permission(Permission.MANAGE)
@blueprint.output(PingAddress)
def get_ping_url(monitor_id: int) -> PingAddress:
    monitor = get_for_account_or_404(Monitor, monitor_id)
    if not KINDS[monitor.kind].accepts_pings:
        abort(404)
    return PingAddress(url=build_ping_url(monitor))
