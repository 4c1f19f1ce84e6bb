"""Converts a Mercado Livre order and its shipment to an `OrderVersion`."""

from collections.abc import Sequence

from msgspec.structs import replace

from app.core.money import to_cents
from app.platforms.adapter_helpers import join_unmasked, parse_timestamp, sum_cents, to_optional_str
from app.platforms.base import Json
from app.platforms.mercadolivre import PLATFORM
from app.platforms.types import (
    Address,
    Buyer,
    Item,
    OrderStatus,
    OrderVersion,
    Shipment,
)

_UNPAID_STATUSES = ("confirmed", "payment_required", "payment_in_process", "partially_paid")
_ORDER_STATUS_MAP = {
    **dict.fromkeys(_UNPAID_STATUSES, OrderStatus.PENDING_PAYMENT),
    **dict.fromkeys(("paid", "partially_refunded"), OrderStatus.READY_TO_SHIP),
    **dict.fromkeys(("pending_cancel", "cancelled", "invalid"), OrderStatus.CANCELLED),
}
_UNSHIPPED_STATUSES = ("handling", "ready_to_ship", "stale_ready_to_ship")
_IN_TRANSIT_STATUSES = ("shipped", "stale_shipped", "not_verified")
_IGNORED_SHIPMENT_STATUSES = (
    "pending",
    "to_be_agreed",
    "cancelled",
    "closed",
    "error",
    "active",
    "not_specified",
)
_SHIPMENT_STATUS_MAP = {
    **dict.fromkeys(_UNSHIPPED_STATUSES, OrderStatus.READY_TO_SHIP),
    **dict.fromkeys(_IN_TRANSIT_STATUSES, OrderStatus.SHIPPED),
    **dict.fromkeys(_IGNORED_SHIPMENT_STATUSES),  # None: use the order's status
    "delivered": OrderStatus.DELIVERED,
    "not_delivered": OrderStatus.RETURNED,  # final: the package is lost or on its way back
}
_LABELED_SUBSTATUSES = ("printed", "ready_for_pickup", "ready_for_dropoff", "in_pickup_list")
_DISPATCHED_SUBSTATUSES = (
    "picked_up",
    "dropped_off",
    "in_hub",
    "in_transit",
    "authorized_by_carrier",
)
_UNLABELED_SUBSTATUSES = ("invoice_pending", "ready_to_print")
_SUBSTATUS_MAP = {
    **{
        ("ready_to_ship", substatus): OrderStatus.WAITING_PICKUP
        for substatus in _LABELED_SUBSTATUSES
    },
    **{("ready_to_ship", substatus): OrderStatus.SHIPPED for substatus in _DISPATCHED_SUBSTATUSES},
    ("cancelled", "shipped_outside_me"): OrderStatus.SHIPPED,
}


def parse_order(payload: Json) -> OrderVersion:
    """Parse an order. Sections that a partial response (HTTP 206) omits become None."""
    order, shipment = payload["order"], payload.get("shipment") or {}
    lines, payments = order.get("order_items") or (), order.get("payments") or ()
    total = max(to_cents(order["total_amount"]) - _sum_seller_coupons(payload), 0)
    refunded = sum(sum_cents(payment, "transaction_amount_refunded") for payment in payments)
    approvals = filter(
        None, (parse_timestamp(payment.get("date_approved")) for payment in payments)
    )
    buyer, destination = order.get("buyer") or {}, shipment.get("destination") or {}
    costs = payload.get("costs") or {}
    receiver, senders = costs.get("receiver"), costs.get("senders")
    version = OrderVersion(
        marketplace=PLATFORM.marketplace,
        original_order_id=str(order["id"]),
        pack_id=to_optional_str(order.get("pack_id")),
        status=_parse_status(order),
        original_status=str(order["status"]),
        occurred_at=parse_timestamp(order["last_updated"]),
        placed_at=parse_timestamp(order["date_created"]),
        paid_at=min(approvals, default=None),
        total_cents=total,
        currency=order.get("currency_id"),
        refunded_cents=min(refunded, total) if payments else None,
        fees_cents=sum(sum_cents(n, "sale_fee") * n["quantity"] for n in lines) if lines else None,
        freight_cents=sum_cents(receiver, "cost") if receiver else None,
        items=tuple(map(_parse_item, lines)) or None,
        buyer=Buyer(
            name=join_unmasked(buyer.get("first_name"), buyer.get("last_name"))
            or join_unmasked(destination.get("receiver_name")),
            nickname=join_unmasked(buyer.get("nickname")),
        ),
        address=_parse_address(destination.get("shipping_address") or {}),
        shipment=_parse_shipment(payload) if shipment else Shipment(),
        seller_freight_cents=(
            None if senders is None else sum(sum_cents(sender, "cost") for sender in senders)
        ),
        do_not_ship=(
            "fraud_risk_detected" in (order.get("tags") or ())
            or shipment.get("status") == "cancelled"
        ),
    )
    if _is_revenue_in_replaced_order(payload):
        return replace(version, total_cents=0, refunded_cents=0, fees_cents=0)
    return _add_payout(version, payload.get("payments") or ())


def is_exchange(order: Json) -> bool:
    return "change" in (order.get("tags") or ())


def is_handover_ambiguous(shipment: Json) -> bool:
    """Return whether the substatus, such as `in_packing_list`, may precede or follow hand-over."""
    known = (None, *_UNLABELED_SUBSTATUSES, *_LABELED_SUBSTATUSES, *_DISPATCHED_SUBSTATUSES)
    return shipment.get("status") == "ready_to_ship" and shipment.get("substatus") not in known


def _is_revenue_in_replaced_order(payload: Json) -> bool:
    """An exchange and the order that it replaces are both paid, until the latter is cancelled.

    If the replaced order was not found, the exchange is assumed to complete on delivery.
    """
    if not is_exchange(payload["order"]):
        return False
    if replaced_status := payload.get("replaced_status"):
        return _ORDER_STATUS_MAP.get(replaced_status) is not OrderStatus.CANCELLED
    return (payload.get("shipment") or {}).get("status") != "delivered"


def _sum_seller_coupons(payload: Json) -> int:
    """Sum the seller's share of coupons. Discounts of other types are already in `unit_price`."""
    listing_ids = {line["item"].get("id") for line in payload["order"].get("order_items") or ()}
    return sum(
        sum_cents(item["amounts"], "seller")
        for discount in (payload.get("discounts") or {}).get("details") or ()
        if discount["type"] == "coupon"
        for item in discount["items"]
        if not listing_ids or item["id"] in listing_ids
    )


def _add_payout(version: OrderVersion, payments: Sequence[Json]) -> OrderVersion:
    """Add Mercado Pago's release date, and its net unless a refund has made that outdated."""
    details: list[Json] = [payment["transaction_details"] or {} for payment in payments]
    amounts = [detail.get("net_received_amount") for detail in details]
    has_net = amounts and None not in amounts and not version.refunded_cents
    release_times = filter(None, (parse_timestamp(p["money_release_date"]) for p in payments))
    return replace(
        version,
        net_cents=sum(to_cents(amount or 0) for amount in amounts) if has_net else None,
        net_estimated=not has_net or any(p["money_release_status"] != "released" for p in payments),
        release_at=max(release_times, default=None),
    )


def _parse_status(order: Json) -> OrderStatus:
    status = _ORDER_STATUS_MAP.get(order["status"], OrderStatus.UNKNOWN)
    if order["status"] == "confirmed" and order.get("fulfilled") is False:
        return OrderStatus.CANCELLED  # the seller reported the sale as not completed
    is_delivered = order.get("fulfilled") or "delivered" in (order.get("tags") or ())
    return OrderStatus.DELIVERED if status is OrderStatus.READY_TO_SHIP and is_delivered else status


def _parse_item(line: Json) -> Item:
    item = line["item"]
    options = (option.get("value_name") for option in item.get("variation_attributes") or ())
    return Item(
        title=str(item["title"]),
        quantity=int(line["quantity"]),
        unit_price_cents=to_cents(line["unit_price"]),
        sku=to_optional_str(item.get("seller_sku") or item.get("seller_custom_field")),
        listing_id=to_optional_str(item.get("id")),
        variation=", ".join(str(option) for option in options if option) or None,
    )


def _parse_shipment_status(shipment: Json, history: Sequence[Json] | None) -> OrderStatus | None:
    status, substatus = shipment["status"], shipment.get("substatus") or ""
    if is_handover_ambiguous(shipment):
        if any(event.get("substatus") in _DISPATCHED_SUBSTATUSES for event in history or ()):
            return OrderStatus.SHIPPED
        if substatus == "in_packing_list":  # with no history, the previous status stands
            return OrderStatus.WAITING_PICKUP if history else None
    return _SUBSTATUS_MAP.get((status, substatus)) or _SHIPMENT_STATUS_MAP.get(
        status, OrderStatus.UNKNOWN
    )


def _parse_shipment(payload: Json) -> Shipment:
    shipment, sla = payload["shipment"], payload.get("sla") or {}
    raw_statuses = shipment["status"], shipment.get("substatus") or ""
    return Shipment(
        occurred_at=parse_timestamp(shipment["last_updated"]),
        status=_parse_shipment_status(shipment, payload.get("history")),
        original_status="/".join(filter(None, raw_statuses)),
        ship_by=parse_timestamp(sla.get("expected_date")),
        tracking_code=to_optional_str(shipment.get("tracking_number")),
        carrier=to_optional_str(shipment.get("tracking_method")),
        seller_ships=(shipment.get("logistic") or {}).get("type") != "fulfillment",
    )


def _parse_address(address: Json) -> Address:
    street = (address.get(part) for part in ("street_name", "street_number", "comment"))
    return Address(
        street=join_unmasked(*street, separator=", "),
        district=join_unmasked((address.get("neighborhood") or {}).get("name")),
        city=join_unmasked((address.get("city") or {}).get("name")),
        state=to_optional_str(((address.get("state") or {}).get("id") or "").removeprefix("BR-")),
        postcode=join_unmasked(address.get("zip_code")),
    )
