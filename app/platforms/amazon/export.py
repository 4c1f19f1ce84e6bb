"""The "All Orders" report: one row per item, with that line's amounts."""

from msgspec.structs import replace

from app.core.text import fold_text
from app.platforms.amazon import PLATFORM
from app.platforms.spreadsheets.layout import (
    BRASILIA_TIME_ZONE,
    Column,
    Layout,
    Row,
    build_item,
    build_order_version,
    build_status_parser,
    find_primary_row,
    require_integer,
    sum_known_amounts,
)
from app.platforms.types import OrderStatus, OrderVersion

_parse_status = build_status_parser(
    (r"^(cancel|unfulfillable)", OrderStatus.CANCELLED),
    (r"^(unshipped|partially.?shipped|invoice.?unconfirmed)", OrderStatus.READY_TO_SHIP),
    (r"^pending.*pick.?up", OrderStatus.WAITING_PICKUP),
    (r"^pending", OrderStatus.PENDING_PAYMENT),
    (r"^shipped.*(return|rejected|undeliverable)", OrderStatus.RETURNED),
    (r"^shipped.*delivered", OrderStatus.DELIVERED),
    (r"^shipp(ed|ing)", OrderStatus.SHIPPED),
)


def _build_order(rows: list[Row]) -> OrderVersion:
    primary_row = find_primary_row(rows)
    status = _parse_status(primary_row.status)
    lines = [
        row
        for row in rows
        if row.quantity and _parse_status(row.return_status) is not OrderStatus.CANCELLED
    ]
    # Cancelled and pending orders may have no prices.
    is_price_optional = status in (OrderStatus.CANCELLED, OrderStatus.PENDING_PAYMENT)
    totals = [
        ((row.line_total or 0) if is_price_optional else require_integer(row, "line_total"))
        - (row.discount or 0)
        for row in lines
    ]
    fulfilment = fold_text(primary_row.order_type or "")
    version = build_order_version(
        PLATFORM.marketplace,
        primary_row,
        status,
        total=sum(totals),
        items=[
            build_item(row, row.quantity or 1, total // (row.quantity or 1))
            for row, total in zip(lines, totals, strict=True)
        ],
        seller_ships=fulfilment not in ("amazon", "afn") if fulfilment else None,
    )
    freight = sum_known_amounts(row.freight for row in lines)
    freight_discount = sum(row.promotion or 0 for row in lines)
    return replace(version, freight_cents=freight and max(freight - freight_discount, 0))


LAYOUT = Layout(
    marketplace=PLATFORM.marketplace,
    columns={
        "order_id": Column("amazon-order-id", required=True),
        "placed_at": Column("purchase-date", required=True),
        "completed_at": Column("last-updated-date"),
        "status": Column("order-status", required=True),
        "return_status": Column("item-status"),
        "order_type": Column("fulfillment-channel"),
        "title": Column("product-name"),
        "sku": Column("sku"),
        "listing_id": Column("asin"),
        "quantity": Column("quantity", required=True),
        "currency": Column("currency"),
        "line_total": Column("item-price", required=True),
        "discount": Column("item-promotion-discount", changes_revenue=True),
        "freight": Column("shipping-price"),
        "promotion": Column("ship-promotion-discount"),
        "city": Column("ship-city"),
        "state": Column("ship-state"),
        "postcode": Column("ship-postal-code"),
    },
    build_order=_build_order,
    sums_rows=True,
    time_zone=BRASILIA_TIME_ZONE,
)
