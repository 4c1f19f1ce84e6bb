"""The JSON API for orders."""

import re
from collections.abc import Mapping
from datetime import date, datetime
from typing import Annotated, Self

from flask_babel import gettext as _
from pydantic import (
    AliasChoices,
    AwareDatetime,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    RootModel,
    StrictInt,
    WithJsonSchema,
    computed_field,
    model_validator,
)

from app.accounts.models import Store
from app.accounts.permissions import Permission, require_permission
from app.core.api import (
    Id,
    PageQuery,
    PaginatedList,
    Schema,
    Text,
    create_api_blueprint,
    validate_entries,
)
from app.core.db import db
from app.core.errors import ServiceError
from app.core.money import MAX_CENTS
from app.core.pagination import Page
from app.core.tenancy import get_for_account_or_404, select_for_account
from app.orders import inbox, payloads, sources
from app.orders.models import Order, OrderSource, Origin
from app.orders.queries.filters import (
    MAX_SEARCH_LENGTH,
    OrderFilters,
    get_period_end,
    get_period_start,
)
from app.orders.queries.pagination import parse_cursor, query_order_page
from app.orders.queries.totals import OrderSummary, summarize_orders
from app.orders.rollups import SOLD_STATUSES
from app.platforms.types import (
    Address,
    Buyer,
    Item,
    Marketplace,
    OrderStatus,
    OrderVersion,
    Shipment,
)

MAX_ORDERS_PER_REQUEST = 1000
_STATUSES_BY_VALUE = {status.value: status for status in OrderStatus}

blueprint = create_api_blueprint("orders", __name__)

ingestion_blueprint = create_api_blueprint("order_inbox", __name__)


def _parse_date_or_datetime(text: str) -> date:
    try:
        if len(text := text.strip().upper()) <= len("2026-03-05"):
            return date.fromisoformat(text)
        # An unescaped "+" in a query string is decoded as a space.
        return datetime.fromisoformat(re.sub(r"(?<=.{16}) (?=\d\d:?\d\d$)", "+", text))
    except ValueError:
        raise ValueError("use a date, 2026-03-05, or a time, 2026-03-05T10:00:00-03:00") from None


DateBound = Annotated[
    date | None,
    PlainValidator(_parse_date_or_datetime),
    WithJsonSchema({"type": "string", "description": "A day in the account's zone, or a time."}),
]


class OrderFilterQuery(Schema):
    marketplace: Marketplace | None = None
    source_id: Id | None = None
    status: OrderStatus | None = None
    search: Text = Field("", max_length=MAX_SEARCH_LENGTH)
    first: DateBound = Field(None, alias="from")
    last: DateBound = Field(None, alias="to")

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_values(cls, query: Mapping[str, object]) -> dict[str, object]:
        """Treat empty parameters as absent: forms and scripts send unset filters too."""
        return {name: value for name, value in query.items() if value != ""}

    def to_filters(self) -> OrderFilters:
        source = get_for_account_or_404(OrderSource, self.source_id) if self.source_id else None
        return OrderFilters(
            marketplace=self.marketplace,
            source=source.key if source else None,
            status=self.status,
            search=self.search,
            since=get_period_start(self.first),
            until=get_period_end(self.last),
        )


class OrderQuery(OrderFilterQuery, PageQuery):
    cursor: str | None = Field(None, description="A `nextCursor`; faster than a high `page`.")


class ItemOut(Schema):
    sku: str | None
    title: str
    quantity: int
    unit_price_cents: int


class BuyerOut(Schema):
    name: str | None
    nickname: str | None
    document: str | None
    email: str | None
    phone: str | None


class AddressOut(Schema):
    street: str | None
    district: str | None
    city: str | None
    state: str | None
    postcode: str | None


class OrderOut(Schema):
    id: int
    marketplace: Marketplace
    source_id: int
    original_order_id: str
    pack_id: str | None
    store_id: int | None
    status: OrderStatus
    original_status: str
    occurred_at: datetime | None
    placed_at: datetime
    paid_at: datetime | None
    confirmed_at: datetime | None
    currency: str
    total_cents: int | None
    refunded_cents: int
    fees_cents: int | None
    freight_cents: int | None
    seller_freight_cents: int | None
    net_cents: int | None = Field(description="What the seller receives; null if unknown.")
    net_estimated: bool
    release_at: datetime | None
    ship_by: datetime | None
    tracking_code: str | None
    carrier: str | None
    buyer: BuyerOut
    address: AddressOut
    items: list[ItemOut]
    fee_basis_points: int | None = Field(None, exclude=True)
    handling_days: int | None = Field(None, exclude=True)

    @computed_field(description="`shipBy`, if it comes from the source's handling time.")  # type: ignore[prop-decorator]
    @property
    def derived_ship_by(self) -> datetime | None:
        return None if self.handling_days is None else self.ship_by

    @computed_field(description="`feesCents`, if it comes from the source's fee rate.")  # type: ignore[prop-decorator]
    @property
    def derived_fees_cents(self) -> int | None:
        return None if self.fee_basis_points is None else self.fees_cents

    @computed_field(description="`netCents`, if it follows from the other amounts.")  # type: ignore[prop-decorator]
    @property
    def derived_net_cents(self) -> int | None:
        if self.total_cents is None or self.fees_cents is None or self.status not in SOLD_STATUSES:
            return None
        if self.seller_freight_cents is None and not self.net_estimated:
            return None  # a derived net would be marked as estimated
        deductions = self.fees_cents + (self.seller_freight_cents or 0)
        derived_cents = max(self.total_cents - self.refunded_cents, 0) - deductions
        return derived_cents if derived_cents == self.net_cents else None


class StatusChangeOut(Schema):
    at: datetime | None
    status: OrderStatus
    original_status: str


class OrderDetail(OrderOut):
    history: list[StatusChangeOut]
    correlation_id: str


class OrderList(PaginatedList[OrderOut]):
    total_capped: bool
    next_cursor: str | None


class OrderStats(Schema):
    total: int
    total_capped: bool = Field(validation_alias=AliasChoices("totalCapped", "capped"))
    currency: str
    revenue_cents: int
    fees_cents: int = Field(description="The known fees of the orders in `revenueCents`.")
    seller_freight_cents: int
    net_cents: int = Field(description="Excludes the `netUnknownCount` orders without a net.")
    net_unknown_count: int
    net_estimated_count: int
    average_ticket_cents: int | None
    by_status: dict[str, int]
    by_marketplace: dict[str, int]
    other_revenue_cents: dict[str, int] = Field(description="By currency; not in `revenueCents`.")
    unknown_cents: dict[str, int] = Field(description="Of `unknown` orders, by currency.")


class OrderSourceOut(Schema):
    id: int
    name: str
    marketplace: Marketplace
    store_id: int | None
    connection_id: int | None
    fee_basis_points: int | None = Field(description="The user's fee rate; 499 is 4.99%.")
    received_at: datetime | None = Field(description="When its orders last arrived.")


class OrderSourceList(PaginatedList[OrderSourceOut]):
    pass


@blueprint.get("/order-sources")
@require_permission(Permission.VIEW_REVENUE)
@blueprint.input(PageQuery, "query")
@blueprint.output(OrderSourceList)
def list_order_sources(query_data: PageQuery) -> Page[OrderSourceOut]:
    all_sources, page, limit = sources.list_sources(), query_data.page, query_data.limit
    data = [
        OrderSourceOut(
            id=source.id,
            name=source.name,
            marketplace=source.marketplace,
            store_id=source.store.id if source.store else None,
            connection_id=source.connections[0].id if source.connections else None,
            fee_basis_points=source.record.fee_basis_points,
            received_at=source.record.received_at,
        )
        for source in all_sources[(page - 1) * limit : page * limit]
    ]
    return Page(data, len(all_sources), page, limit)


@blueprint.get("/orders")
@require_permission(Permission.VIEW_REVENUE)
@blueprint.input(OrderQuery, "query")
@blueprint.output(OrderList)
def list_orders(query_data: OrderQuery) -> OrderList:
    filters, cursor, limit = (
        query_data.to_filters(),
        parse_cursor(query_data.cursor),
        query_data.limit,
    )
    summary = summarize_orders(filters)
    page = query_order_page(
        filters, summary, limit, cursor, 0 if cursor else (query_data.page - 1) * limit
    )
    return OrderList.model_validate(
        {
            "data": page.orders,
            "total": summary.total,
            "total_capped": summary.capped,
            "current_page": query_data.page,
            "total_pages": -(-summary.total // limit),
            "next_cursor": page.older_cursor,
        }
    )


@blueprint.get("/orders/stats")
@require_permission(Permission.VIEW_REVENUE)
@blueprint.input(OrderFilterQuery, "query")
@blueprint.output(OrderStats)
def get_order_stats(query_data: OrderFilterQuery) -> OrderSummary:
    return summarize_orders(query_data.to_filters())


@blueprint.get("/orders/<int:order_id>")
@require_permission(Permission.VIEW_REVENUE)
@blueprint.output(OrderDetail)
def get_order(order_id: int) -> Order:
    return get_for_account_or_404(Order, order_id)


def _coerce_integer(number: object) -> object:
    """Convert a float with no fraction: some JSON encoders write 5990 as `5990.0`."""
    return int(number) if isinstance(number, float) and number.is_integer() else number


Cents = Annotated[StrictInt, Field(ge=0, le=MAX_CENTS), BeforeValidator(_coerce_integer)]
SignedCents = Annotated[
    StrictInt, Field(ge=-MAX_CENTS, le=MAX_CENTS), BeforeValidator(_coerce_integer)
]
Quantity = Annotated[
    StrictInt, Field(ge=1, le=payloads.MAX_QUANTITY), BeforeValidator(_coerce_integer)
]
Timestamp = Annotated[AwareDatetime, Field(ge=payloads.MIN_TIMESTAMP, lt=payloads.MAX_TIMESTAMP)]
BoundedText = Annotated[str, Field(max_length=10_000)]
OrderNumber = Annotated[
    str, Field(min_length=1, max_length=payloads.MAX_ID_LENGTH, pattern=r"[^\s\x00]")
]


class InputSchema(Schema):
    model_config = ConfigDict(coerce_numbers_to_str=True, from_attributes=False)


class ItemIn(InputSchema):
    sku: BoundedText | None = None
    title: BoundedText | None = None
    quantity: Quantity
    unit_price_cents: Cents

    @model_validator(mode="after")
    def _validate_line_total(self) -> Self:
        if self.quantity * self.unit_price_cents > MAX_CENTS:
            raise ValueError("quantity times unitPriceCents is too large")
        return self


# `fail_fast` bounds the errors: 1,000 orders of 1,000 invalid items would produce millions.
Items = Annotated[list[ItemIn], Field(max_length=payloads.MAX_ITEMS, fail_fast=True)]


class BuyerIn(InputSchema):
    name: BoundedText | None = None
    nickname: BoundedText | None = None
    document: BoundedText | None = None
    email: BoundedText | None = None
    phone: BoundedText | None = None


class AddressIn(InputSchema):
    street: BoundedText | None = None
    district: BoundedText | None = None
    city: BoundedText | None = None
    state: BoundedText | None = None
    postcode: BoundedText | None = None


class OrderIn(InputSchema):
    marketplace: Marketplace
    original_order_id: OrderNumber
    status: str = Field(
        min_length=1,
        max_length=200,
        description=f"One of {', '.join(_STATUSES_BY_VALUE)}. Any other value is `unknown`.",
    )
    original_status: str | None = Field(
        None, max_length=200, description="The source's raw status."
    )
    occurred_at: Timestamp
    placed_at: Timestamp
    total_cents: Cents
    currency: str = Field(pattern="^[A-Za-z]{3}$")
    refunded_cents: Cents | None = None
    ship_by: Timestamp | None = None
    store_id: Id | None = None
    source_id: Id | None = Field(None, description="A source of the same `marketplace`.")
    pack_id: OrderNumber | None = None
    tracking_code: BoundedText | None = None
    carrier: BoundedText | None = None
    paid_at: Timestamp | None = None
    fees_cents: Cents | None = None
    freight_cents: Cents | None = None
    seller_freight_cents: Cents | None = None
    net_cents: SignedCents | None = None
    net_estimated: bool | None = None
    derived_fees_cents: Cents | None = Field(None, description="An equal `feesCents` is ignored.")
    derived_net_cents: SignedCents | None = Field(None, description="Likewise for `netCents`.")
    derived_ship_by: Timestamp | None = Field(None, description="Likewise for `shipBy`.")
    release_at: Timestamp | None = None
    buyer: BuyerIn | None = None
    address: AddressIn | None = None
    items: Items | None = None


class OrdersIn(RootModel[list[OrderIn]]):
    root: list[OrderIn] = Field(max_length=MAX_ORDERS_PER_REQUEST)

    @model_validator(mode="before")
    @classmethod
    def _validate_orders(cls, orders: object) -> object:
        if not isinstance(orders, list):
            return orders
        if len(orders) > MAX_ORDERS_PER_REQUEST:  # pydantic then reports only the length
            return [None] * len(orders)
        return validate_entries(OrderIn, orders)


class IngestionResult(Schema):
    accepted: int
    correlation_id: str


@ingestion_blueprint.post("/orders")
@require_permission(Permission.MANAGE)
@ingestion_blueprint.input(OrdersIn)
@ingestion_blueprint.output(IngestionResult, 202)
def ingest_orders(json_data: OrdersIn) -> IngestionResult:
    """Add orders to the inbox, for a worker to save."""
    orders = json_data.root
    _validate_store_ids(orders)
    source_keys = _get_source_keys(orders)
    versions = [_to_order_version(order, source_keys.get(order.source_id)) for order in orders]
    correlation_id = inbox.enqueue_orders(versions, Origin.API, is_type_checked=True)
    db.session.commit()
    return IngestionResult(accepted=len(orders), correlation_id=correlation_id)


def _validate_store_ids(orders: list[OrderIn]) -> None:
    store_ids = {order.store_id for order in orders if order.store_id}
    if store_ids and store_ids - set(
        db.session.scalars(select_for_account(Store).with_only_columns(Store.id))
    ):
        raise _ReferenceNotFoundError(_("This account has no shop with this storeId."), "store_id")


def _get_source_keys(orders: list[OrderIn]) -> dict[int | None, str]:
    """Return the keys of the sources that `orders` name, by id."""
    references = {(order.source_id, order.marketplace) for order in orders if order.source_id}
    records = db.session.scalars(select_for_account(OrderSource)).all() if references else []
    if references - {(record.id, record.marketplace) for record in records}:
        message = _("This account has no source with this sourceId and marketplace.")
        raise _ReferenceNotFoundError(message, "source_id")
    return {record.id: record.key for record in records}


class _ReferenceNotFoundError(ServiceError):
    status = 404


def _to_order_version(order: OrderIn, source_key: str | None) -> OrderVersion:
    items = tuple(
        Item(
            title=item.title or item.sku or "",
            quantity=item.quantity,
            unit_price_cents=item.unit_price_cents,
            sku=item.sku or None,
        )
        for item in order.items or ()
    )
    # A value that this API derived is not the source's own, and must follow later changes.
    ship_by = None if order.ship_by == order.derived_ship_by else order.ship_by
    fees_cents = None if order.fees_cents == order.derived_fees_cents else order.fees_cents
    net_cents = None if order.net_cents == order.derived_net_cents else order.net_cents
    # Without fees and freight, a derived net is marked as estimated whatever the source said.
    is_estimate_derived = net_cents != order.net_cents and None in (
        fees_cents,
        order.seller_freight_cents,
    )
    return OrderVersion(
        marketplace=order.marketplace,
        original_order_id=order.original_order_id,
        status=_STATUSES_BY_VALUE.get(order.status.lower(), OrderStatus.UNKNOWN),
        original_status=order.original_status or order.status,
        occurred_at=order.occurred_at,
        placed_at=order.placed_at,
        total_cents=order.total_cents,
        currency=order.currency.upper(),
        store_id=order.store_id,
        pack_id=order.pack_id,
        refunded_cents=order.refunded_cents,
        paid_at=order.paid_at,
        fees_cents=fees_cents,
        freight_cents=order.freight_cents,
        seller_freight_cents=order.seller_freight_cents,
        net_cents=net_cents,
        net_estimated=bool(order.net_estimated) and not is_estimate_derived,
        release_at=order.release_at,
        source=source_key,
        items=items or None,
        buyer=Buyer(**vars(order.buyer)) if order.buyer else Buyer(),
        address=Address(**vars(order.address)) if order.address else Address(),
        shipment=Shipment(
            ship_by=ship_by, tracking_code=order.tracking_code, carrier=order.carrier
        ),
    )
