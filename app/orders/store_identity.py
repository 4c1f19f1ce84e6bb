"""Prevents duplicate orders when a store is added again, at the same URL or a new one.

Orders are keyed by the id that their store first had, which `StoreIdentity` records.
"""

from collections import defaultdict
from urllib.parse import urlsplit

from msgspec.structs import replace
from sqlalchemy import select, update

from app.accounts.models import Store
from app.core.db import db
from app.core.tenancy import get_current_account_id, select_for_account
from app.core.urls import get_site_host, normalize_url
from app.orders.merge import get_store_sources
from app.orders.models import Order, StoreIdentity
from app.orders.queries.filters import OrderFilters
from app.platforms.types import STORE_PLATFORMS, OrderVersion


def apply_first_store_ids(versions: list[OrderVersion]) -> list[OrderVersion]:
    """Replace each `store_id` with its first store id. The caller must hold the order lock."""
    first_ids = {id_: _resolve_first_store_id(id_) for id_ in {v.store_id for v in versions} if id_}
    if all(id_ == first_id for id_, first_id in first_ids.items()):
        return versions
    return [replace(v, store_id=first_ids[v.store_id]) if v.store_id else v for v in versions]


def reassign_duplicate_orders(versions: list[OrderVersion]) -> list[OrderVersion]:
    """Assign each version to the store that has its platform, number and `placed_at` already.

    This is the only sign that a WooCommerce site has moved. It is decided per order, because a
    cloned site shares old orders with the original but not new ones.
    """
    numbers = {v.original_order_id for v in versions if v.marketplace in STORE_PLATFORMS}
    if not numbers or len(first_ids := set(get_first_store_ids().values())) < 2:
        return versions
    first_id_by_source = {source: id_ for id_ in first_ids for source in get_store_sources(id_)}
    query = select(Order.source, Order.marketplace, Order.original_order_id, Order.placed_at).where(
        Order.account_id == get_current_account_id(), Order.original_order_id.in_(numbers)
    )
    store_ids_by_order = defaultdict(set)
    for source, *identity in db.session.execute(query):
        if source in first_id_by_source:
            store_ids_by_order[tuple(identity)].add(first_id_by_source[source])

    def reassign_version(version: OrderVersion) -> OrderVersion:
        store_ids = store_ids_by_order[
            version.marketplace, version.original_order_id, version.placed_at
        ]
        is_unchanged = not store_ids or version.store_id in store_ids
        return version if is_unchanged else replace(version, store_id=min(store_ids))

    return list(map(reassign_version, versions))


def lock_current_store_ids() -> dict[int | None, int]:
    """Return the ids of existing stores by first store id, and lock them against deletion."""
    query = (
        select(StoreIdentity.first_store_id, Store.id)
        .join(Store, Store.id == StoreIdentity.store_id)
        .where(StoreIdentity.account_id == get_current_account_id())
        .with_for_update(of=Store, read=True, key_share=True)
    )
    return dict(db.session.execute(query).all())


def get_first_store_ids() -> dict[int, int]:
    """Return the account's first store ids by store id."""
    return {
        identity.store_id: identity.first_store_id
        for identity in db.session.scalars(select_for_account(StoreIdentity))
    }


def get_stores_by_first_id() -> dict[int, Store]:
    query = (
        select_for_account(Store)
        .add_columns(StoreIdentity.first_store_id)
        .outerjoin(
            StoreIdentity,
            (StoreIdentity.account_id == Store.account_id) & (StoreIdentity.store_id == Store.id),
        )
    )
    return {first_id or store.id: store for store, first_id in db.session.execute(query)}


def record_store_deletion(store: Store) -> None:
    """Save a deleted store's site, so that a new store at that site inherits its orders."""
    statement = update(StoreIdentity).filter_by(account_id=store.account_id, store_id=store.id)
    db.session.execute(statement.values(former_site=_get_site_key(store)))


def _resolve_first_store_id(store_id: int) -> int:
    """Return the store's first store id, which is assigned when its first order arrives."""
    if identity := db.session.scalar(
        select_for_account(StoreIdentity).filter_by(store_id=store_id)
    ):
        return identity.first_store_id
    store_query = (
        select_for_account(Store).filter_by(id=store_id).with_for_update(read=True, key_share=True)
    )
    if (store := db.session.scalar(store_query)) is None:
        return store_id
    first_id = _inherit_orders(store) or store_id
    db.session.add(
        StoreIdentity(account_id=store.account_id, store_id=store_id, first_store_id=first_id)
    )
    return first_id


def _inherit_orders(store: Store) -> int | None:
    """Assign to `store` the orders of a deleted store with the same site.

    Returns that store's first store id, or None if there is no such store.
    """
    query = (
        select_for_account(StoreIdentity)
        .filter_by(former_site=_get_site_key(store))
        .order_by(StoreIdentity.id.desc())
    )
    if (former := db.session.scalar(query.limit(1))) is None:
        return None
    former.former_site = None
    orphan_conditions = (
        OrderFilters().to_condition(),
        Order.source.in_(get_store_sources(former.first_store_id)),
    )
    db.session.execute(
        update(Order).where(*orphan_conditions).values(store_id=store.id),
        execution_options={"synchronize_session": False},
    )
    return former.first_store_id


def _get_site_key(store: Store) -> str:
    url = normalize_url(store.url)
    return get_site_host(url) + urlsplit(url).path.rstrip("/").lower()
