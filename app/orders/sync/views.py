"""The platforms' webhook endpoint, and the user's resync action."""

from flask import Blueprint, flash, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from app.accounts.permissions import Permission, callback, require_permission
from app.connections.models import Connection
from app.core.db import db
from app.core.tenancy import get_for_account_or_404
from app.core.text import sanitize_text
from app.core.ui import redirect_page
from app.orders.sync import ingestion, services, webhooks
from app.platforms.base import InvalidSignatureError
from app.platforms.registry import ADAPTERS

MAX_WEBHOOK_BODY_BYTES = 2**20

blueprint = Blueprint("sync", __name__)
blueprint.add_app_template_global(ingestion.count_dead_letters)

webhooks_blueprint = Blueprint("webhooks", __name__)


@blueprint.post("/connections/<int:connection_id>/resync")
@require_permission(Permission.MANAGE)
def resync_connection(connection_id: int) -> ResponseReturnValue:
    connection = get_for_account_or_404(Connection, connection_id)
    services.resync_connection(connection)
    db.session.commit()
    flash(_("We are reading the orders of %(name)s again.", name=connection.name))
    return redirect_page(url_for("connections.list_connections"))


@webhooks_blueprint.post("/webhooks/<marketplace>")
@webhooks_blueprint.post("/webhooks/<marketplace>/<webhook_key>")
@callback
def receive_webhook(marketplace: str, webhook_key: str | None = None) -> ResponseReturnValue:
    """Respond with an empty body, as Shopee requires, and exactly 200, as WooCommerce does."""
    request.max_content_length = MAX_WEBHOOK_BODY_BYTES
    adapter = ADAPTERS.get(marketplace)
    if not adapter or not (adapter.is_configured() or (webhook_key and adapter.platform.own_app)):
        return _build_empty_response(404)
    try:
        webhooks.handle_webhook(adapter, request, webhook_key and sanitize_text(webhook_key))
    except InvalidSignatureError:
        return _build_empty_response(adapter.invalid_signature_status)
    db.session.commit()
    return _build_empty_response(200)


def _build_empty_response(status: int) -> ResponseReturnValue:
    return "", status, {"Content-Type": "text/plain"}
