"""The orders CSV: one row per item, with the order's amounts and status on the first row."""

import re

from app.platforms.shopify import PLATFORM
from app.platforms.spreadsheets.layout import (
    Column,
    Layout,
    Row,
    build_listed_items,
    build_order_version,
    build_status_parser,
    require_integer,
)
from app.platforms.types import OrderStatus, OrderVersion

_parse_payment_status = build_status_parser(
    (r"^(paid|partially.refunded)$", OrderStatus.READY_TO_SHIP),
    (r"^(pending|authorized|partially.paid)$", OrderStatus.PENDING_PAYMENT),
    (r"^refunded$", OrderStatus.RETURNED),
    (r"^(voided|expired)$", OrderStatus.CANCELLED),
)


def _build_order(rows: list[Row]) -> OrderVersion:
    primary_row = next((row for row in rows if row.payment_status), rows[0])
    return build_order_version(
        PLATFORM.marketplace,
        primary_row,
        parse_status(
            primary_row.payment_status, primary_row.shipping_status, bool(primary_row.cancelled)
        ),
        total=require_integer(primary_row, "total"),  # "Subtotal" is already net of discounts
        items=build_listed_items(rows),
        refunded=primary_row.refunded,
        original_status=" / ".join(
            filter(None, (primary_row.payment_status, primary_row.shipping_status))
        ),
    )


def parse_status(financial: str | None, fulfilment: str | None, cancelled: bool) -> OrderStatus:
    payment = _parse_payment_status(financial)
    shipped = (fulfilment or "").lower() == "fulfilled"
    if cancelled or (payment is OrderStatus.RETURNED and not shipped):
        return OrderStatus.CANCELLED
    return OrderStatus.SHIPPED if shipped and payment is OrderStatus.READY_TO_SHIP else payment


LAYOUT = Layout(
    marketplace=PLATFORM.marketplace,
    columns={
        "order_id": Column("Name", required=True),
        "alias": Column("Id"),
        "placed_at": Column("Created at", required=True),
        "paid_at": Column("Paid at"),
        "shipped_at": Column("Fulfilled at"),
        "cancelled": Column("Cancelled at", changes_revenue=True),
        "payment_status": Column("Financial Status", required=True),
        "shipping_status": Column("Fulfillment Status", required=True),
        "currency": Column("Currency", required=True),
        "total": Column("Subtotal", required=True),
        "freight": Column("Shipping"),
        "refunded": Column("Refunded Amount", changes_revenue=True),
        "title": Column("Lineitem name"),
        "price": Column("Lineitem price"),
        "quantity": Column("Lineitem quantity"),
        "sku": Column("Lineitem sku"),
        "buyer": Column("Billing Name", "Shipping Name"),
        "email": Column("Email"),
        "phone": Column("Phone", "Shipping Phone", "Billing Phone"),
        "street": Column("Shipping Street", "Shipping Address1"),
        "city": Column("Shipping City"),
        "state": Column("Shipping Province"),
        "postcode": Column("Shipping Zip"),
        "carrier": Column("Shipping Method"),
    },
    build_order=_build_order,
    id_pattern=re.compile(r".{1,64}"),
)
