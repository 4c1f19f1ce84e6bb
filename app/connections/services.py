"""Creates, lists and deletes connections."""

from flask_babel import gettext as _
from sqlalchemy import Select

from app.accounts import audit
from app.connections import health
from app.connections.models import Connection, RemovedConnection
from app.connections.signals import connection_established
from app.core import clock
from app.core.db import db
from app.core.i18n import localize_text
from app.core.tenancy import get_current_account_id, lock_account, select_for_account
from app.core.text import to_single_line
from app.platforms.base import Adapter, Seller


def select_connections() -> Select[Connection]:
    return select_for_account(Connection).order_by(Connection.id)


def reload_connection(connection_id: int, lock: bool = False) -> Connection | None:
    """Return the connection's current row, or None if it was deleted.

    Pass `lock=True` before changing the connection, its sync streams or its pending fetches.
    """
    query = select_for_account(Connection).where(Connection.id == connection_id)
    query = query.with_for_update(key_share=True) if lock else query
    return db.session.scalar(query.execution_options(populate_existing=True))


def connect_seller(adapter: Adapter, seller: Seller, store_id: int | None = None) -> Connection:
    """Create a connection, or update the credentials of the seller's existing one."""
    lock_account("connections")
    identity = {"marketplace": adapter.marketplace, "seller_id": seller.id}
    existing_query = (
        select_for_account(Connection).filter_by(**identity).with_for_update(key_share=True)
    )
    connection = db.session.scalar(existing_query.execution_options(populate_existing=True))
    connection = connection or Connection(account_id=get_current_account_id(), **identity)
    connection.store_id = store_id
    connection.seller_name = to_single_line(seller.name or "", 80) or connection.seller_name
    connection.credentials, connection.expires_at = seller.credentials, seller.expires_at
    connection.app_keys = seller.app_keys
    connection.connected_at, connection.consecutive_failures = clock.now(), 0
    connection.cooldown_until = connection.last_error = None
    db.session.add(connection)
    db.session.flush()
    if connection.auth_failed_at:
        connection.auth_failed_at = connection.stale_since = None
        health.resolve_connection_incident(
            connection, clock.now(), localize_text(lambda: _("Connected again."))
        )
    audit.record_action(
        "connection.made",
        lambda: _("Connected %(name)s", name=connection.name),
        connection.id,
        **identity,
    )
    connection_established.send(connection)
    return connection


def delete_connection(connection: Connection) -> None:
    """Delete the connection and its credentials. Its orders are retained."""
    db.session.refresh(connection, with_for_update=True)
    resolution_text = localize_text(lambda: _("The connection was removed."))
    health.resolve_connection_incident(connection, clock.now(), resolution_text, notify=False)
    health.resolve_expiry_incident(connection, clock.now(), resolution_text, notify=False)
    audit.record_action(
        "connection.removed",
        lambda: _("Disconnected %(name)s", name=connection.name),
        connection.id,
    )
    if connection.store_id:
        identity = ("account_id", "marketplace", "seller_id", "store_id")
        db.session.add(RemovedConnection(**{name: getattr(connection, name) for name in identity}))
    db.session.delete(connection)
