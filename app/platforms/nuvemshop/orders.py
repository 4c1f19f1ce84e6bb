"""Converts a Nuvemshop order to an `OrderVersion`, with the CSV export's number and amounts."""

import jmespath
from msgspec.structs import replace

from app.core.money import to_cents
from app.platforms.adapter_helpers import join_unmasked, parse_timestamp, sum_cents, to_optional_str
from app.platforms.base import Json
from app.platforms.nuvemshop import PLATFORM
from app.platforms.nuvemshop.client import get_localized_text
from app.platforms.types import (
    Address,
    Buyer,
    Item,
    Marketplace,
    OrderStatus,
    OrderVersion,
    Shipment,
)

_UNPAID_STATUSES = ("pending", "authorized", "abandoned", "partially_paid", "expired")
_REFUNDED_STATUSES = ("refunded", "voided", "chargeback")
# "unfulfilled" and "unshipped" mean packed but not yet shipped.
_SHIPPING_STATUS_MAP = {
    "fulfilled": OrderStatus.SHIPPED,
    "shipped": OrderStatus.SHIPPED,
    "delivered": OrderStatus.DELIVERED,
}
# The order's own shipping fields are deprecated, and only some shops still fill them.
_TRACKING_CODE_PATH = jmespath.compile(
    "fulfillments[0].tracking_info.code || shipping_tracking_number"
)
_CARRIER_PATH = jmespath.compile("fulfillments[0].shipping.option.name || shipping_option")


def parse_order(order: Json) -> OrderVersion:
    raw_statuses = order["status"], order["payment_status"], order.get("shipping_status")
    total = max(to_cents(order["subtotal"]) - sum_cents(order, "discount"), 0)
    version = OrderVersion(
        marketplace=PLATFORM.marketplace,
        original_order_id=str(order["number"]),
        aliases=(str(order["id"]),),
        status=_parse_status(*raw_statuses),
        original_status=" / ".join(filter(None, raw_statuses)),
        occurred_at=parse_timestamp(order["updated_at"]),
        placed_at=parse_timestamp(order["created_at"]),
        paid_at=parse_timestamp(order.get("paid_at")),
        total_cents=total,
        currency=order["currency"],
        refunded_cents=min(_compute_refunded_cents(order["history"]), total)
        if "history" in order
        else None,
        freight_cents=_compute_freight_cents(order),
        items=tuple(map(_parse_item, order["products"])),
        buyer=_parse_buyer(order),
        address=_parse_address(order.get("shipping_address") or {}),
        shipment=Shipment(
            tracking_code=to_optional_str(_TRACKING_CODE_PATH.search(order)),
            carrier=to_optional_str(_CARRIER_PATH.search(order)),
        ),
        do_not_ship=order["status"] == "closed",  # archived
    )
    if order.get("storefront") == "meli":
        return replace(version, copy_of=Marketplace("mercadolivre"))
    return version


def _parse_status(status: str, payment: str, shipping: str | None) -> OrderStatus:
    shipped_status = _SHIPPING_STATUS_MAP.get(shipping or "")
    if status == "cancelled":
        return OrderStatus.CANCELLED
    if payment in _REFUNDED_STATUSES:
        return OrderStatus.RETURNED if shipped_status else OrderStatus.CANCELLED
    if payment in ("paid", "partially_refunded"):
        return shipped_status or OrderStatus.READY_TO_SHIP
    return OrderStatus.PENDING_PAYMENT if payment in _UNPAID_STATUSES else OrderStatus.UNKNOWN


def _compute_refunded_cents(history: Json) -> int:
    """Sum the refunds, excluding those of order edits, which already changed the subtotal."""
    edit_times = {
        parse_timestamp((edition.get("transaction_information") or edition).get("happened_at"))
        for edition in history["editions"]
    }
    paid_differences = [
        sum_cents(change, "total_paid_diff")
        for change in history["values"]
        if change["status"] == "PAID" and parse_timestamp(change["happened_at"]) not in edit_times
    ]
    return -sum(cents for cents in paid_differences if cents < 0)


def _compute_freight_cents(order: Json) -> int:
    """Derive the freight from the totals, because API version 2025-03 omits it from listings."""
    return max(sum_cents(order, "total", "discount") - sum_cents(order, "subtotal"), 0)


def _parse_item(line: Json) -> Item:
    return Item(
        title=get_localized_text(line["name"]),
        quantity=int(line["quantity"]),
        unit_price_cents=to_cents(line["price"]),
        sku=to_optional_str(line.get("sku")),
        listing_id=to_optional_str(line.get("product_id")),
    )


def _parse_buyer(order: Json) -> Buyer:
    customer = order.get("customer") or {}
    name, document, email, phone = (
        to_optional_str(order.get(f"contact_{detail}") or customer.get(detail))
        for detail in ("name", "identification", "email", "phone")
    )
    return Buyer(name=name, document=document, email=email, phone=phone)


def _parse_address(address: Json) -> Address:
    return Address(
        street=join_unmasked(*map(address.get, ("address", "number", "floor")), separator=", "),
        district=to_optional_str(address.get("locality")),
        city=to_optional_str(address.get("city")),
        state=to_optional_str(address.get("province")),
        postcode=to_optional_str(address.get("zipcode")),
    )
