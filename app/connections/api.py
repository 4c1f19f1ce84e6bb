"""The JSON API for connections."""

from datetime import datetime
from typing import Literal

from app.accounts.permissions import Permission, require_permission
from app.connections import services
from app.connections.models import Connection
from app.core.api import PageQuery, PaginatedList, Schema, create_api_blueprint
from app.core.db import db
from app.core.pagination import Page, paginate_query
from app.core.tenancy import get_for_account_or_404
from app.platforms.types import Marketplace

blueprint = create_api_blueprint("connections", __name__)


class ConnectionOut(Schema):
    id: int
    marketplace: Marketplace
    name: str
    store_id: int | None
    status: Literal["starting", "active", "stale", "needs_reconnect"]
    connected_at: datetime
    synced_at: datetime | None
    backfill_percent: int | None
    last_error: str | None


class ConnectionList(PaginatedList[ConnectionOut]):
    pass


@blueprint.get("/connections")
@require_permission(Permission.MANAGE)
@blueprint.input(PageQuery, "query")
@blueprint.output(ConnectionList)
def list_connections(query_data: PageQuery) -> Page[Connection]:
    return paginate_query(services.select_connections(), query_data.page, query_data.limit)


@blueprint.get("/connections/<int:connection_id>")
@require_permission(Permission.MANAGE)
@blueprint.output(ConnectionOut)
def get_connection(connection_id: int) -> Connection:
    return get_for_account_or_404(Connection, connection_id)


@blueprint.delete("/connections/<int:connection_id>")
@require_permission(Permission.MANAGE)
@blueprint.output({}, 204)
def delete_connection(connection_id: int) -> str:
    services.delete_connection(get_for_account_or_404(Connection, connection_id))
    db.session.commit()
    return ""
