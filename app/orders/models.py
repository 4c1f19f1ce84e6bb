"""Tables of orders, their sources and rollups, the inbox and erased buyers."""

from datetime import date, datetime
from enum import StrEnum
from typing import TYPE_CHECKING

import msgspec
from sqlalchemy import (
    ARRAY,
    BigInteger,
    Dialect,
    ForeignKey,
    Index,
    Integer,
    PrimaryKeyConstraint,
    Text,
    TypeDecorator,
    UniqueConstraint,
    select,
    text,
)
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import Mapped, column_property, mapped_column, relationship

from app.core.db import Model, TenantRow, build_enum_type, build_tenant_foreign_key
from app.core.work.leases import LeasedRow
from app.platforms.types import Address, Buyer, Marketplace, OrderStatus

# An unknown total sorts lowest. Under row-level security, COALESCE cannot be an index condition.
TOTAL_SORT_KEY_SQL = "GREATEST(total_cents, '-1'::bigint)"
# A tracking code may be longer than an index entry. A query needs this condition to use the index.
INDEXED_TRACKING_CODE_SQL = "length(tracking_code) <= 100"
# A store's copy of a marketplace order, and its state. A query needs both to use their index.
IS_COPY_SQL = """strpos(versions, '"copy_of":"') > 0"""
IS_CANCELLED_COPY_SQL = "(original_status = 'copy'::text)"


class StructJSONB[Value: msgspec.Struct](TypeDecorator[Value]):
    """A JSONB column that is loaded as a msgspec struct."""

    impl = JSONB
    cache_ok = True

    def __init__(self, struct: type[Value]) -> None:
        super().__init__()
        self.struct = struct

    def process_result_value(self, value: object, dialect: Dialect) -> Value:
        return msgspec.convert(value or {}, self.struct)


def _build_listing_index(*columns: str) -> Index:
    """Build a partial index that only queries with a bound on `placed_at` can use.

    Its predicate is always true. Without it the planner, which estimates a new account as empty,
    uses this index to look up orders by number, and a first import takes quadratic time.
    """
    bounded = text("placed_at IS NOT NULL")
    return Index(None, "account_id", *columns, "placed_at", "id", postgresql_where=bounded)


def _build_unshipped_index(column: str) -> Index:
    """Build a partial index that finds the unshipped orders with a recent value in `column`."""
    unshipped = text(f"status IN ('ready_to_ship', 'waiting_pickup') AND {column} IS NOT NULL")
    return Index(None, "account_id", column, postgresql_where=unshipped)


class OrderSource(LeasedRow, Model):
    """One place of sale: a seller account, a store, an ERP channel or a spreadsheet series.

    `due_at` is set while its orders must be recomputed for a new fee rate or handling time.
    """

    __tablename__ = "order_sources"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        UniqueConstraint("account_id", "key"),
        build_tenant_foreign_key("connections", "relay_connection_id", optional=True),
        Index(None, "due_at", postgresql_where=text("due_at IS NOT NULL")),
    )

    # `shopee` for a marketplace's default source, `woocommerce:7` for a store (it outlives the
    # store), or `shopee:seller-ID`, `other:file-TOKEN`, `other:channel-DIGEST`. It never changes.
    key: Mapped[str]
    marketplace: Mapped[Marketplace] = mapped_column(build_enum_type(Marketplace))
    name: Mapped[str | None]  # set by the user
    label: Mapped[str | None]  # the seller's or channel's name at the platform
    seller_id: Mapped[str | None]  # as in `Connection.seller_id`; outlives the connection
    relay_connection_id: Mapped[int | None]  # the last connection that sent it relayed versions
    fee_basis_points: Mapped[int | None]  # the user's fee rate, for orders without fees
    handling_days: Mapped[int | None]  # business days, for orders without a deadline
    received_at: Mapped[datetime | None]  # when its orders last arrived


class Order(TenantRow, Model):
    """Written only by the upsert, which derives every column from `versions`."""

    __tablename__ = "orders"
    __table_args__ = (
        UniqueConstraint("id", "account_id"),
        UniqueConstraint("original_order_id", "account_id", "namespace"),
        build_tenant_foreign_key("stores", "store_id", optional=True),
        # Without this index, deleting a store would scan every account's orders.
        Index(None, "store_id", postgresql_where=text("store_id IS NOT NULL")),
        _build_listing_index(),
        _build_listing_index("marketplace"),
        _build_listing_index("source"),
        _build_listing_index("status"),
        # Its predicate is always true, and keeps other queries from using it.
        Index(
            "orders_by_total_idx",
            "account_id",
            text(TOTAL_SORT_KEY_SQL),
            "id",
            postgresql_where=text(f"{TOTAL_SORT_KEY_SQL} IS NOT NULL"),
        ),
        # A covering index, so that the payouts still to be released today need no heap reads.
        Index(
            None,
            "account_id",
            "release_at",
            postgresql_include=["placed_at", "source", "status", "currency", "net_cents"],
            postgresql_where=text("release_at IS NOT NULL"),
        ),
        # A covering index, so that old orders never marked shipped are filtered without heap reads.
        Index(
            None,
            "account_id",
            "ship_by",
            postgresql_include=["confirmed_at", "as_of", "seller_ships", "id", "source"],
            postgresql_where=text("status IN ('ready_to_ship', 'waiting_pickup')"),
        ),
        Index(
            "orders_copies_idx",
            "account_id",
            text(IS_CANCELLED_COPY_SQL),
            "placed_at",
            postgresql_where=text(IS_COPY_SQL),
        ),
        _build_unshipped_index("confirmed_at"),
        _build_unshipped_index("as_of"),
        Index(
            None, "account_id", "tracking_code", postgresql_where=text(INDEXED_TRACKING_CODE_SQL)
        ),
        Index(
            None,
            "search_text",
            postgresql_using="gin",
            postgresql_ops={"search_text": "gin_trgm_ops"},
        ),
    )

    marketplace: Mapped[Marketplace] = mapped_column(build_enum_type(Marketplace))
    source: Mapped[str]  # an `OrderSource.key`
    namespace: Mapped[str]  # see `merge.get_namespace`
    store_id: Mapped[int | None]
    original_order_id: Mapped[str]
    pack_id: Mapped[str | None]
    status: Mapped[OrderStatus] = mapped_column(build_enum_type(OrderStatus))
    original_status: Mapped[str]
    placed_at: Mapped[datetime]
    paid_at: Mapped[datetime | None]
    occurred_at: Mapped[datetime | None]  # the source's time of the newest version
    confirmed_at: Mapped[datetime | None]  # when a source last sent the current version
    currency: Mapped[str]
    total_cents: Mapped[int | None]
    refunded_cents: Mapped[int]
    fees_cents: Mapped[int | None]
    fee_basis_points: Mapped[int | None]  # set if `fees_cents` comes from the source's fee rate
    freight_cents: Mapped[int | None]
    seller_freight_cents: Mapped[int | None]
    net_cents: Mapped[int | None]
    net_estimated: Mapped[bool] = mapped_column(server_default="false")
    release_at: Mapped[datetime | None]
    ship_by: Mapped[datetime | None]
    handling_days: Mapped[int | None]  # set if `ship_by` comes from the source's handling time
    seller_ships: Mapped[bool]  # False if the marketplace ships, or if `do_not_ship`
    do_not_ship: Mapped[bool] = mapped_column(server_default="false")
    channel: Mapped[str | None]
    as_of: Mapped[datetime | None]  # of the newest file that contains the order
    import_ids: Mapped[list[int] | None] = mapped_column(ARRAY(BigInteger), deferred=True)
    tracking_code: Mapped[str | None]
    carrier: Mapped[str | None]
    erased_at: Mapped[datetime | None]  # once set, no buyer or address is stored again
    correlation_id: Mapped[str]  # of the last inbox entry that changed the order
    search_text: Mapped[str] = mapped_column(deferred=True)
    buyer: Mapped[Buyer] = mapped_column(StructJSONB(Buyer))
    address: Mapped[Address] = mapped_column(StructJSONB(Address))
    versions: Mapped[str] = mapped_column(deferred=True)  # JSON: each distinct `OrderVersion`

    if TYPE_CHECKING:
        source_id: Mapped[int]  # mapped below

    items: Mapped[list[OrderItem]] = relationship(order_by="OrderItem.position", viewonly=True)
    history: Mapped[list[StatusChange]] = relationship(
        order_by="StatusChange.position", viewonly=True
    )


Order.source_id = column_property(
    select(OrderSource.id)
    .where(OrderSource.account_id == Order.account_id, OrderSource.key == Order.source)
    .correlate_except(OrderSource)
    .scalar_subquery()
)


class OrderChildMixin:
    account_id: Mapped[int] = mapped_column(sort_order=-2)
    order_id: Mapped[int] = mapped_column(sort_order=-1)


class OrderItem(OrderChildMixin, Model):
    __tablename__ = "order_items"
    __table_args__ = (
        PrimaryKeyConstraint("order_id", "position"),
        build_tenant_foreign_key("orders", "order_id"),
        Index(None, "sku", "account_id", "order_id", postgresql_where=text("sku IS NOT NULL")),
    )

    position: Mapped[int] = mapped_column(Integer)
    title: Mapped[str]
    quantity: Mapped[int]
    unit_price_cents: Mapped[int]
    sku: Mapped[str | None]
    listing_id: Mapped[str | None]
    variation: Mapped[str | None]


class StatusChange(OrderChildMixin, Model):
    __tablename__ = "order_history"
    __table_args__ = (
        PrimaryKeyConstraint("order_id", "position"),
        build_tenant_foreign_key("orders", "order_id"),
    )

    position: Mapped[int] = mapped_column(Integer)
    at: Mapped[datetime | None]  # None if known only from a spreadsheet
    status: Mapped[OrderStatus] = mapped_column(build_enum_type(OrderStatus))
    original_status: Mapped[str]


class OrderAlias(OrderChildMixin, Model):
    """An alternative identifier of an order. Orders of one pack share its id as an alias."""

    __tablename__ = "order_aliases"
    __table_args__ = (
        PrimaryKeyConstraint("order_id", "alias"),
        build_tenant_foreign_key("orders", "order_id"),
    )

    alias: Mapped[str] = mapped_column(index=True)


class RollupMixin:
    """Key of a rollup row, which sums the `span` local days that start on `day`."""

    account_id: Mapped[int] = mapped_column(
        ForeignKey("accounts.id", ondelete="CASCADE"), primary_key=True, sort_order=-3
    )
    span: Mapped[int] = mapped_column(Integer, primary_key=True, sort_order=-2)
    day: Mapped[date] = mapped_column(primary_key=True, sort_order=-1)
    marketplace: Mapped[Marketplace] = mapped_column(build_enum_type(Marketplace), primary_key=True)
    currency: Mapped[str] = mapped_column(primary_key=True)
    source: Mapped[str] = mapped_column(primary_key=True)


class OrderTotal(RollupMixin, Model):
    """The sums of `rollups.MEASURES` by source and status."""

    __tablename__ = "order_totals"

    status: Mapped[OrderStatus] = mapped_column(build_enum_type(OrderStatus), primary_key=True)
    orders: Mapped[int]
    cents: Mapped[int]  # net of refunds
    gross_cents: Mapped[int]
    fees_cents: Mapped[int]
    fees_unknown_count: Mapped[int]
    seller_freight_cents: Mapped[int]
    net_cents: Mapped[int]
    net_unknown_count: Mapped[int]
    net_unknown_cents: Mapped[int]
    net_estimated_count: Mapped[int]
    scheduled_cents: Mapped[int]


class ProductTotal(RollupMixin, Model):
    """Units and amount by product, for orders with a status in `SOLD_STATUSES`."""

    __tablename__ = "product_totals"

    sku: Mapped[str] = mapped_column(primary_key=True)  # empty if it has none
    title: Mapped[str] = mapped_column(primary_key=True)
    units: Mapped[int]
    cents: Mapped[int]


class ProductBound(Model):
    """A product's positive line amounts over all sources, in the longest span that starts on `day`.

    It is an upper bound of the product's amount in any part of that span, for any source.
    """

    __tablename__ = "product_bounds"

    account_id: Mapped[int] = mapped_column(
        ForeignKey("accounts.id", ondelete="CASCADE"), primary_key=True
    )
    day: Mapped[date] = mapped_column(primary_key=True)
    currency: Mapped[str] = mapped_column(primary_key=True)
    sku: Mapped[str] = mapped_column(primary_key=True)  # empty if it has none
    title: Mapped[str] = mapped_column(primary_key=True)  # empty if it has a SKU
    cents: Mapped[int]


class ReleaseTotal(Model):
    """The net of the sold orders that were placed on local `day` and are paid on `release_day`."""

    __tablename__ = "release_totals"

    account_id: Mapped[int] = mapped_column(
        ForeignKey("accounts.id", ondelete="CASCADE"), primary_key=True
    )
    release_day: Mapped[date] = mapped_column(primary_key=True)
    day: Mapped[date] = mapped_column(primary_key=True)
    currency: Mapped[str] = mapped_column(primary_key=True)
    source: Mapped[str] = mapped_column(primary_key=True)
    cents: Mapped[int]


class HourTotal(Model):
    """The number of orders placed in a local hour, regardless of status."""

    __tablename__ = "hour_totals"

    account_id: Mapped[int] = mapped_column(
        ForeignKey("accounts.id", ondelete="CASCADE"), primary_key=True
    )
    day: Mapped[date] = mapped_column(primary_key=True)
    source: Mapped[str] = mapped_column(primary_key=True)
    hour: Mapped[int] = mapped_column(Integer, primary_key=True)
    orders: Mapped[int]


class RollupTimeZone(Model):
    """The time zone of an account's rollups. It lags the account's until a job updates them."""

    __tablename__ = "rollup_zones"

    account_id: Mapped[int] = mapped_column(
        ForeignKey("accounts.id", ondelete="CASCADE"), primary_key=True
    )
    time_zone: Mapped[str]


class StoreIdentity(TenantRow, Model):
    """Maps a store to the id under which its orders are keyed.

    It outlives the store, so its ids are not foreign keys.
    """

    __tablename__ = "order_stores"
    __table_args__ = (UniqueConstraint("account_id", "store_id"),)

    store_id: Mapped[int]
    first_store_id: Mapped[int]  # the store id in its orders' `source` and `versions`
    former_site: Mapped[str | None]  # a deleted store's host and path, until it is added again


class Origin(StrEnum):
    WEBHOOK = "webhook"
    POLL = "poll"
    SPREADSHEET = "spreadsheet"
    API = "api"


class InboxEntry(LeasedRow, Model):
    """A batch of received orders: waiting while `due_at` is set, then processed or dead."""

    __tablename__ = "order_inbox"
    __table_args__ = (
        Index(None, "due_at", postgresql_where=text("due_at IS NOT NULL")),
        Index(None, "cause", postgresql_where=text("dead_at IS NOT NULL")),
        Index(None, "account_id", "marketplace", "received_at"),
    )

    origin: Mapped[Origin] = mapped_column(build_enum_type(Origin))
    marketplace: Mapped[Marketplace] = mapped_column(build_enum_type(Marketplace))
    reference: Mapped[str | None]  # the producer, such as `import:12` or `connection:7`
    correlation_id: Mapped[str] = mapped_column(index=True)
    order_numbers: Mapped[list[str]] = mapped_column(ARRAY(Text), deferred=True)
    # A JSON list of `OrderVersion`, or if `raw`, the JSON that an adapter failed to parse.
    payload: Mapped[bytes] = mapped_column(deferred=True)
    raw: Mapped[bool] = mapped_column(default=False)
    store_id: Mapped[int | None]  # of a raw payload; no foreign key, as it is part of the source
    received_at: Mapped[datetime]
    processed_at: Mapped[datetime | None] = mapped_column(index=True)
    dead_at: Mapped[datetime | None]
    cause: Mapped[str | None]  # a dead letter's error code
    detail: Mapped[str | None]

    @property
    def arrived_at(self) -> datetime | None:
        """`received_at`, or None for stored rows of files that a migration queued again."""
        is_requeued = self.origin == Origin.SPREADSHEET and self.due_at and not self.reference
        return None if is_requeued else self.received_at

    @property
    def state(self) -> str:
        if self.dead_at:
            return "dead"
        return "processed" if self.processed_at else "waiting"


class ErasedBuyer(TenantRow, Model):
    """A keyed digest of one identifier of an erased buyer."""

    __tablename__ = "erased_buyers"
    __table_args__ = (UniqueConstraint("account_id", "digest"),)

    digest: Mapped[str]
    erased_at: Mapped[datetime]
