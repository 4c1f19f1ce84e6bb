"""Converts a TikTok Shop order, with its refunds and payout, to an `OrderVersion`."""

from collections import defaultdict
from datetime import datetime

from app.core.money import to_cents
from app.platforms.adapter_helpers import join_unmasked, sum_cents, to_optional_str
from app.platforms.base import Json
from app.platforms.tiktokshop import PLATFORM
from app.platforms.tiktokshop.client import parse_unix_timestamp
from app.platforms.types import Address, Buyer, Item, OrderStatus, OrderVersion, Shipment

_STATUS_MAP = {
    "UNPAID": OrderStatus.PENDING_PAYMENT,
    "ON_HOLD": OrderStatus.READY_TO_SHIP,  # paid, though the buyer may still cancel freely
    "AWAITING_SHIPMENT": OrderStatus.READY_TO_SHIP,
    "PARTIALLY_SHIPPING": OrderStatus.READY_TO_SHIP,
    "AWAITING_COLLECTION": OrderStatus.WAITING_PICKUP,
    "IN_TRANSIT": OrderStatus.SHIPPED,
    "DELIVERED": OrderStatus.DELIVERED,
    "COMPLETED": OrderStatus.DELIVERED,
    "CANCELLED": OrderStatus.CANCELLED,
}


def parse_order(payload: Json) -> OrderVersion:
    order, payout = payload["order"], payload["payout"] or {}
    units = order["line_items"]  # one entry per unit
    total = sum(map(_compute_unit_cents, units))
    status = _STATUS_MAP.get(order["status"], OrderStatus.UNKNOWN)
    refunded = None
    if status is not OrderStatus.CANCELLED:
        refunded = _compute_refunded_cents(units, payload["refunds"])
    if total and refunded == total:
        status = OrderStatus.RETURNED
    recipient, payment = order.get("recipient_address") or {}, order["payment"]
    return OrderVersion(
        marketplace=PLATFORM.marketplace,
        original_order_id=order["id"],
        status=status,
        original_status=str(order["status"]),
        occurred_at=parse_unix_timestamp(order["update_time"]),
        placed_at=parse_unix_timestamp(order["create_time"]),
        paid_at=parse_unix_timestamp(order.get("paid_time")),
        total_cents=total,
        currency=payment["currency"],
        refunded_cents=refunded,
        fees_cents=payout.get("fees_cents"),
        seller_freight_cents=max(payout["freight_cents"], 0) if payout else None,
        net_cents=payout.get("net_cents"),
        net_estimated=payout.get("is_estimated", False),
        release_at=parse_unix_timestamp(payout.get("release_time")),
        freight_cents=sum_cents(payment, "shipping_fee"),
        items=_group_units(units) or None,
        buyer=Buyer(
            name=join_unmasked(recipient.get("name")) or join_unmasked(order.get("cpf_name")),
            document=join_unmasked(order.get("cpf")),
            phone=join_unmasked(recipient.get("phone_number")),
        ),
        address=_parse_address(recipient),
        shipment=Shipment(
            ship_by=_get_ship_by(order),
            tracking_code=to_optional_str(order.get("tracking_number")),
            carrier=to_optional_str(order.get("shipping_provider")),
            seller_ships=order.get("fulfillment_type") != "FULFILLMENT_BY_TIKTOK",
        ),
    )


def _compute_unit_cents(unit: Json) -> int:
    """`sale_price` is net of the platform's discount too, which the platform pays the seller."""
    return to_cents(unit["sale_price"]) + sum_cents(unit, "platform_discount")


def _compute_refunded_cents(units: list[Json], refunds: list[Json] | None) -> int | None:
    """Sum the cancelled units and `refunds`, which is None if they could not be read."""
    cents = sum(_compute_unit_cents(u) for u in units if u.get("display_status") == "CANCELLED")
    for refund in refunds or ():
        cents += to_cents(refund["refund_amount"]["refund_subtotal"])
        discounts = refund.get("discount_amount") or ()
        cents += sum(sum_cents(discount, "product_platform_discount") for discount in discounts)
    if refunds is None and not cents:
        return None
    return min(cents, sum(map(_compute_unit_cents, units)))


def _group_units(units: list[Json]) -> tuple[Item, ...]:
    units_by_sku_id = defaultdict(list)
    for unit in units:
        units_by_sku_id[unit["sku_id"], unit.get("is_gift")].append(unit)
    return tuple(
        Item(
            title=str(group[0]["product_name"]),
            quantity=len(group),
            unit_price_cents=sum(map(_compute_unit_cents, group)) // len(group),
            sku=to_optional_str(group[0].get("seller_sku")),
            listing_id=to_optional_str(group[0].get("product_id")),
            variation=to_optional_str(group[0].get("sku_name")),
        )
        for group in units_by_sku_id.values()
    )


def _get_ship_by(order: Json) -> datetime | None:
    """Return the earliest deadline that still applies: to arrange shipping, then for collection."""
    names = ["tts_sla_time", "collection_due_time"]
    if not order.get("rts_time") or order["status"] == "PARTIALLY_SHIPPING":
        names += ["rts_sla_time", "shipping_due_time"]
    return parse_unix_timestamp(min(filter(None, map(order.get, names)), default=None))


def _parse_address(recipient: Json) -> Address:
    areas = {
        area.get("address_level"): area.get("address_name")
        for area in recipient.get("district_info") or ()
    }
    return Address(
        street=join_unmasked(recipient.get("address_detail")),
        district=join_unmasked(areas.get("L3")),
        city=join_unmasked(areas.get("L2")),
        state=join_unmasked(areas.get("L1")),
        postcode=join_unmasked(recipient.get("postal_code")),
    )
