"""The canonical order and stock level, to which every source's data is converted.

`None` always means that the source did not provide the value. Adapters also convert masked values
to `None`, so that they never overwrite known ones.
"""

from datetime import datetime
from enum import StrEnum
from typing import ClassVar

from msgspec import Struct

from app.platforms.descriptor import PlatformKind
from app.platforms.installed import PLATFORMS


class Marketplace(StrEnum):
    # One member per installed platform that has orders. Type checkers cannot see the members:
    # use a descriptor's `marketplace` property.
    locals().update(
        {name.upper(): name for name, platform in PLATFORMS.items() if platform.has_orders}
    )
    OTHER: ClassVar[Marketplace]


# Platforms whose order numbers are unique only within one store.
STORE_PLATFORMS = frozenset(
    marketplace for marketplace in Marketplace if PLATFORMS[marketplace].kind is PlatformKind.STORE
)
# Platforms whose orders are identified by store and number, when they have a `store_id`.
STORE_SCOPED_PLATFORMS = frozenset(
    marketplace
    for marketplace in Marketplace
    if PLATFORMS[marketplace].kind is not PlatformKind.MARKETPLACE
)


class OrderStatus(StrEnum):
    PENDING_PAYMENT = "pending_payment"
    READY_TO_SHIP = "ready_to_ship"
    WAITING_PICKUP = "waiting_pickup"
    SHIPPED = "shipped"
    DELIVERED = "delivered"
    CANCELLED = "cancelled"
    RETURNED = "returned"
    UNKNOWN = "unknown"


class Item(Struct, frozen=True, kw_only=True, omit_defaults=True):
    title: str
    quantity: int
    unit_price_cents: int
    sku: str | None = None
    listing_id: str | None = None
    variation: str | None = None  # the chosen options, such as "Azul, P"


class Buyer(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str | None = None
    nickname: str | None = None
    document: str | None = None  # CPF or CNPJ
    email: str | None = None
    phone: str | None = None


class Address(Struct, frozen=True, kw_only=True, omit_defaults=True):
    street: str | None = None  # with number and complement
    district: str | None = None
    city: str | None = None
    state: str | None = None
    postcode: str | None = None


class Shipment(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """`status` and `occurred_at` are set if the source updates shipments separately."""

    occurred_at: datetime | None = None
    status: OrderStatus | None = None
    original_status: str | None = None
    ship_by: datetime | None = None
    tracking_code: str | None = None
    carrier: str | None = None
    seller_ships: bool | None = None  # False if the marketplace's warehouse ships


class OrderVersion(Struct, frozen=True, kw_only=True, omit_defaults=True, cache_hash=True):
    """One order as one source described it at one time."""

    marketplace: Marketplace
    original_order_id: str
    status: OrderStatus
    original_status: str
    # The source's own time for this version; None for undated data, such as a spreadsheet row.
    occurred_at: datetime | None
    placed_at: datetime | None
    # The items after the seller's discounts, excluding freight, before marketplace fees.
    total_cents: int | None
    currency: str | None
    store_id: int | None = None
    # Other ids of this same order, such as its number beside its API id.
    aliases: tuple[str, ...] = ()
    # Shared by the orders of one cart. An export may show it in place of a lone order's id.
    pack_id: str | None = None
    paid_at: datetime | None = None
    refunded_cents: int | None = None  # the goods' share of refunds, excluding refunded freight
    fees_cents: int | None = None
    freight_cents: int | None = None  # paid by the buyer
    items: tuple[Item, ...] | None = None
    buyer: Buyer = Buyer()
    address: Address = Address()
    shipment: Shipment = Shipment()
    # Freight paid by the seller, net of the buyer's payment and rebates. A pack's freight must be
    # counted once across its orders.
    seller_freight_cents: int | None = None
    # The source's own figure for the payout, after this version's refunds. Never computed by an
    # adapter from the other amounts.
    net_cents: int | None = None
    # True if this version's net, fees or seller freight are provisional.
    net_estimated: bool = False
    release_at: datetime | None = None  # when the payout was or will be released
    # The source deleted the order. If the newest version has this flag, the order is cancelled.
    # Such a version needs only the order's number and `occurred_at`.
    deleted: bool = False
    # The marketplace on which this sale was made, if the order is only a store's copy of it.
    copy_of: Marketplace | None = None
    # The order must not be listed to ship, whatever its status: fraud risk, or archived.
    do_not_ship: bool = False
    # The sales channel as an ERP, a store or a spreadsheet column names it.
    channel: str | None = None
    # The store platform on which a relay says that `channel` runs.
    channel_platform: Marketplace | None = None
    # True if an intermediary, such as an ERP, reports an order placed on `marketplace`. Versions
    # from the marketplace itself, by connection or export, outrank it.
    relayed: bool = False
    # The key of the order source, if it is not the default of `marketplace` and `store_id`.
    source: str | None = None
    # Set only on a file's rows: the time that the file describes, and the import that read it.
    as_of: datetime | None = None
    import_id: int | None = None
    # Set by the sync: when a connection first returned this content. Among versions with the same
    # `occurred_at`, the latest fetch wins, since amounts can change without that timestamp.
    fetched_at: datetime | None = None

    @property
    def relay_id(self) -> str | None:
        """The relay's own id of this order, `PLATFORM-KEY`, which is the first alias."""
        return self.aliases[0] if self.relayed and self.aliases else None


class StopReason(StrEnum):
    """Why a marketplace listing is not on sale."""

    PAUSED = "paused"
    UNDER_REVIEW = "under_review"
    BLOCKED = "blocked"
    CLOSED = "closed"
    REMOVED = "removed"


class StockLevel(Struct, frozen=True, kw_only=True):
    key: str  # the source's own stable id for this product or variation
    sku: str | None
    title: str
    quantity: int | None  # None when untracked or not shown, which is not zero
    in_stock: bool
    on_sale: bool = True  # False when the listing is paused, hidden or closed
    lookup_key: str | None = None  # for `find_sold_out_keys`, where `key` does not suffice
    url: str | None = None
    # An absolute URL that needs no credentials. Prefer the variation's own, 100 to 600 px wide.
    picture_url: str | None = None
    price_cents: int | None = None  # what a buyer pays, with any promotion that the source shows
    listing_id: str | None = None  # shared by the variations of one marketplace listing
    stop_reason: StopReason | None = None  # None if `on_sale`, or if the source gives no reason
    stop_detail: str | None = None  # the marketplace's explanation
