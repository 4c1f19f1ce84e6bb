"""Moves a seller's orders when it is connected to another store, so that none is duplicated."""

from flask_babel import gettext as _
from sqlalchemy import update

from app.connections.models import Connection
from app.core.db import db
from app.core.errors import ServiceError
from app.core.tenancy import get_current_account_id, select_for_account
from app.orders import rollups, store_identity
from app.orders.merge import get_store_sources
from app.orders.models import Order, StoreIdentity
from app.orders.sync.models import SellerStore
from app.platforms.types import Marketplace


def migrate_seller_store(connection: Connection) -> None:
    """Record the seller's store, and transfer its orders if the store has changed."""
    if connection.store_id is None:
        return
    identity = {"marketplace": connection.marketplace, "seller_id": connection.seller_id}
    seller_store = db.session.scalar(select_for_account(SellerStore).filter_by(**identity))
    if seller_store and seller_store.store_id == connection.store_id:
        return
    _check_store_available(connection, connection.store_id)
    if seller_store and not _has_other_seller(connection, seller_store.store_id):
        _transfer_orders(connection.marketplace, seller_store.store_id, connection.store_id)
    seller_store = seller_store or SellerStore(account_id=connection.account_id, **identity)
    seller_store.store_id = connection.store_id
    db.session.add(seller_store)


def _check_store_available(connection: Connection, store_id: int) -> None:
    """Raise `ServiceError` if the store has another seller on the same platform.

    Sellers use the same order numbers, so the second would overwrite the first one's orders.
    """
    if not connection.adapter.platform.has_stable_seller_id:
        return
    store_filter = {"marketplace": connection.marketplace, "store_id": store_id}
    other_connections = (
        select_for_account(Connection)
        .filter_by(**store_filter)
        .where(Connection.id != connection.id)
    )
    first_id = store_identity.get_first_store_ids().get(store_id, store_id)
    if db.session.scalar(other_connections.limit(1)) or (
        _has_other_seller(connection, store_id)
        and connection.marketplace in _query_store_platforms(first_id)
    ):
        raise ServiceError(
            _(
                "This shop already gets its orders from another %(platform)s account. "
                "Add the new account's address as another shop, and connect that one.",
                platform=connection.adapter.name,
            )
        )


def _has_other_seller(connection: Connection, store_id: int) -> bool:
    """Return whether another seller was connected to `store_id`, and so may own its orders."""
    sellers = select_for_account(SellerStore).filter_by(
        marketplace=connection.marketplace, store_id=store_id
    )
    others = sellers.where(SellerStore.seller_id != connection.seller_id)
    return db.session.scalar(others.limit(1)) is not None


def _transfer_orders(platform: Marketplace, old_id: int, new_id: int) -> None:
    """Move orders from store `old_id` to `new_id` by swapping their `first_store_id` values.

    It is a swap because the old store may still receive other orders.
    """
    rollups.lock_orders()
    first_ids, account_filter = (
        store_identity.get_first_store_ids(),
        {"account_id": get_current_account_id()},
    )
    old_first_id, new_first_id = first_ids.get(old_id, old_id), first_ids.get(new_id, new_id)
    # The swap would also move the new store's orders and those of other platforms.
    if _query_store_platforms(new_first_id) or _query_store_platforms(old_first_id) != {platform}:
        return
    for identity in db.session.scalars(select_for_account(StoreIdentity)).all():
        if identity.first_store_id in (old_first_id, new_first_id):
            identity.first_store_id = (
                new_first_id if identity.first_store_id == old_first_id else old_first_id
            )
            identity.former_site = None
    if new_id not in first_ids:
        db.session.add(
            StoreIdentity(store_id=new_id, first_store_id=old_first_id, **account_filter)
        )
    statement = (
        update(Order)
        .filter_by(**account_filter)
        .where(Order.source.in_(get_store_sources(old_first_id)))
    )
    db.session.execute(statement.values(store_id=new_id))


def _query_store_platforms(first_id: int) -> set[Marketplace]:
    orders = select_for_account(Order).where(Order.source.in_(get_store_sources(first_id)))
    return set(db.session.scalars(orders.with_only_columns(Order.marketplace).distinct()))
