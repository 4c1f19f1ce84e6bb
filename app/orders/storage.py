"""Rows and SQL of the order upsert: a fixed number of statements for a batch of any size.

Rows are sent as one JSON parameter, because row-level security does not allow COPY. Lookups are
lateral and never prepared, so that they use their index even when table statistics are stale.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec
from msgspec import Struct
from msgspec.structs import astuple
from psycopg import Cursor
from psycopg.abc import Params
from psycopg.rows import TupleRow
from psycopg.types.json import Json

from app.core.db import get_driver_connection
from app.core.tenancy import get_current_account_id
from app.core.text import extract_digits, fold_text
from app.orders import payloads
from app.orders.deadlines import HandlingTime
from app.orders.merge import MergedOrder, VersionGroup, collect_order_ids, get_source
from app.orders.models import Order
from app.orders.payouts import compute_payout
from app.platforms.types import Address, Buyer, Marketplace, OrderStatus, OrderVersion

_FIND_ORDERS_SQL = """
WITH requested AS (SELECT json_array_elements_text(%(ids)s::json) AS number), matched AS (
    SELECT id FROM requested, LATERAL (
        SELECT id FROM orders
        WHERE original_order_id = number AND account_id = %(account)s
            AND namespace = %(namespace)s
        UNION ALL
        SELECT order_id FROM order_aliases WHERE alias = number AND account_id = %(account)s
    ) hit GROUP BY id
)
SELECT o.* FROM matched, LATERAL (
    SELECT id, original_order_id, versions, source, confirmed_at, erased_at FROM orders
    WHERE id = matched.id AND namespace = %(namespace)s OFFSET 0
) o
"""
_ORDER_COLUMNS = [column.name for column in Order.__table__.columns if column.name != "id"]
_JSON_RECORDSET_SQL = "json_populate_recordset(NULL::{table}, %s::json)"
_INSERT_ORDERS_SQL = f"""
INSERT INTO orders ({", ".join(_ORDER_COLUMNS)})
SELECT {", ".join(_ORDER_COLUMNS)} FROM {_JSON_RECORDSET_SQL.format(table="orders")}
RETURNING original_order_id, id
"""
_UPDATE_ORDERS_SQL = f"""
INSERT INTO orders (id, {", ".join(_ORDER_COLUMNS)})
SELECT id, {", ".join(_ORDER_COLUMNS)} FROM {_JSON_RECORDSET_SQL.format(table="orders")}
ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in _ORDER_COLUMNS)}
"""

# Longer text is truncated. A title and SKU must fit together in one index entry.
MAX_TITLE_LENGTH = 300
MAX_SKU_LENGTH = 100
MAX_VARIATION_LENGTH = 150
MAX_SEARCH_TEXT_LENGTH = 20_000


class OrderRow(Struct, kw_only=True):
    """A row of `orders`. It needs every column: a missing JSON key would be written as NULL."""

    id: int  # ignored on insert
    account_id: int
    marketplace: Marketplace
    source: str
    namespace: str
    store_id: int | None
    original_order_id: str
    pack_id: str | None
    status: OrderStatus
    original_status: str
    placed_at: datetime | None
    paid_at: datetime | None
    occurred_at: datetime | None
    confirmed_at: datetime | None
    currency: str
    total_cents: int | None
    refunded_cents: int
    fees_cents: int | None
    fee_basis_points: int | None
    freight_cents: int | None
    seller_freight_cents: int | None
    net_cents: int | None
    net_estimated: bool
    release_at: datetime | None
    ship_by: datetime | None
    handling_days: int | None
    seller_ships: bool
    do_not_ship: bool
    channel: str | None
    as_of: datetime | None
    import_ids: list[int] | None
    tracking_code: str | None
    carrier: str | None
    erased_at: datetime | None
    correlation_id: str
    search_text: str
    buyer: Buyer
    address: Address
    versions: str


class ChildRow(Struct):
    """A row of a table that belongs to one order."""

    account_id: int
    order_id: int


class ItemRow(ChildRow):
    position: int
    title: str
    quantity: int
    unit_price_cents: int
    sku: str | None
    listing_id: str | None
    variation: str | None


class HistoryRow(ChildRow):
    position: int
    at: datetime | None
    status: OrderStatus
    original_status: str


class AliasRow(ChildRow):
    alias: str


type ChildRowBuilder = Callable[[int, int, MergedOrder, VersionGroup], Sequence[ChildRow]]


@dataclass(slots=True)
class StoredOrder:
    """The columns of an existing order that the upsert reads."""

    id: int
    number: str
    versions: list[OrderVersion]
    source: str
    confirmed_at: datetime | None
    erased_at: datetime | None


def find_orders(namespace: str, ids: set[str]) -> list[StoredOrder]:
    """Return the orders with a number or alias in `ids`, and the other orders of their packs."""
    orders_by_id: dict[int, StoredOrder] = {}
    queried_ids: set[str] = set()
    while ids:
        params = {"ids": _to_json(ids), "account": get_current_account_id(), "namespace": namespace}
        for id_, number, versions, *columns in _execute_sql(_FIND_ORDERS_SQL, params):
            orders_by_id[id_] = StoredOrder(
                id_, number, payloads.decode_versions(versions), *columns
            )
        queried_ids |= ids
        ids = {
            v.pack_id for order in orders_by_id.values() for v in order.versions if v.pack_id
        } - queried_ids
    return [orders_by_id[id_] for id_ in sorted(orders_by_id)]


def insert_orders(rows: Sequence[OrderRow]) -> dict[str, int]:
    """Insert `rows` and return the new ids by order number."""
    return dict(_execute_sql(_INSERT_ORDERS_SQL, [_to_json(rows)])) if rows else {}


def update_orders(rows: Sequence[OrderRow]) -> None:
    if rows:
        _execute_sql(_UPDATE_ORDERS_SQL, [_to_json(rows)])


def confirm_orders(order_ids: Collection[int], at: datetime) -> None:
    if order_ids:
        _execute_sql(
            "UPDATE orders SET confirmed_at = %s WHERE id = ANY(%s)", [at, list(order_ids)]
        )


def delete_orders(order_ids: Collection[int]) -> None:
    if order_ids:
        _execute_sql("DELETE FROM orders WHERE id = ANY(%s)", [list(order_ids)])


def replace_child_rows(table: str, order_ids: Collection[int], rows: Sequence[ChildRow]) -> None:
    if order_ids:
        _execute_sql(f"DELETE FROM {table} WHERE order_id = ANY(%s)", [list(order_ids)])
    if rows:
        _execute_sql(
            f"INSERT INTO {table} SELECT * FROM {_JSON_RECORDSET_SQL.format(table=table)}",
            [_to_json(rows)],
        )


def _to_json(value: object) -> Json:
    return Json(value, dumps=msgspec.json.encode)


def _execute_sql(statement: str, params: Params) -> Cursor[TupleRow]:
    return get_driver_connection().execute(statement, params, prepare=False)


def build_order_row(
    merged: MergedOrder,
    group: VersionGroup,
    *,
    order_id: int,
    account_id: int,
    namespace: str,
    store_id: int | None,
    fee_basis_points: int | None,
    handling_time: HandlingTime | None,
    default_currency: str,
    confirmed_at: datetime | None,
    erased_at: datetime | None,
    correlation_id: str,
) -> OrderRow:
    """Build the row of `merged`, which is the result of merging `group`."""
    order = merged.order
    deadline = handling_time.compute_deadline(merged) if handling_time else None
    shipment, versions = order.shipment, group.versions
    payout = compute_payout(order, fee_basis_points)
    return OrderRow(
        id=order_id,
        account_id=account_id,
        marketplace=order.marketplace,
        source=get_source(order),
        namespace=namespace,
        store_id=store_id,
        original_order_id=order.original_order_id,
        pack_id=order.pack_id,
        status=order.status,
        original_status=order.original_status,
        placed_at=order.placed_at,
        paid_at=order.paid_at,
        occurred_at=order.occurred_at,
        confirmed_at=confirmed_at,
        currency=order.currency or default_currency,
        total_cents=order.total_cents,
        refunded_cents=order.refunded_cents or 0,
        fees_cents=payout.fees_cents,
        fee_basis_points=payout.fee_basis_points,
        freight_cents=order.freight_cents,
        seller_freight_cents=order.seller_freight_cents,
        net_cents=payout.net_cents,
        net_estimated=payout.is_estimated,
        release_at=order.release_at,
        ship_by=shipment.ship_by or deadline,
        handling_days=handling_time.business_days if handling_time and deadline else None,
        seller_ships=shipment.seller_ships is not False and not order.do_not_ship,
        do_not_ship=order.do_not_ship,
        channel=order.channel,
        as_of=order.as_of,
        import_ids=sorted({v.import_id for v in versions if v.import_id}) or None,
        tracking_code=shipment.tracking_code,
        carrier=shipment.carrier,
        erased_at=erased_at,
        correlation_id=correlation_id,
        search_text=_build_search_text(order, collect_order_ids(group.versions)),
        buyer=order.buyer,
        address=order.address,
        versions=payloads.encode_versions(versions).decode(),
    )


def _build_item_rows(
    account_id: int, order_id: int, merged: MergedOrder, group: VersionGroup
) -> list[ItemRow]:
    return [
        ItemRow(
            account_id,
            order_id,
            position=position,
            title=item.title[:MAX_TITLE_LENGTH],
            quantity=item.quantity,
            unit_price_cents=item.unit_price_cents,
            sku=item.sku[:MAX_SKU_LENGTH] if item.sku else None,
            listing_id=item.listing_id,
            variation=item.variation[:MAX_VARIATION_LENGTH] if item.variation else None,
        )
        for position, item in enumerate(merged.order.items or ())
    ]


def _build_history_rows(
    account_id: int, order_id: int, merged: MergedOrder, group: VersionGroup
) -> list[HistoryRow]:
    return [
        HistoryRow(account_id, order_id, position, at, status, original_status)
        for position, (at, status, original_status) in enumerate(merged.history)
    ]


def _build_alias_rows(
    account_id: int, order_id: int, merged: MergedOrder, group: VersionGroup
) -> list[AliasRow]:
    aliases = collect_order_ids(group.versions) - {group.number}
    return [AliasRow(account_id, order_id, alias) for alias in sorted(aliases)]


CHILD_ROW_BUILDERS: dict[str, ChildRowBuilder] = {
    "order_items": _build_item_rows,
    "order_history": _build_history_rows,
    "order_aliases": _build_alias_rows,
}


def _build_search_text(order: OrderVersion, ids: set[str]) -> str:
    buyer, address = order.buyer, order.address
    words = [*sorted(ids), order.shipment.tracking_code, *astuple(buyer), *astuple(address)]
    # Users search for these with or without punctuation.
    codes = buyer.document, buyer.phone, address.postcode
    words += [extract_digits(code) for code in codes if code and not code.isdecimal()]
    for item in order.items or ():
        words += item.sku, item.title
    return fold_text(" ".join(dict.fromkeys(filter(None, words))))[:MAX_SEARCH_TEXT_LENGTH]
