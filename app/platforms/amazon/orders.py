"""Converts an Amazon order, with its transactions, to an `OrderVersion`."""

import re

from app.core.money import to_cents
from app.platforms.adapter_helpers import join_unmasked, parse_timestamp, to_optional_str
from app.platforms.amazon import PLATFORM
from app.platforms.amazon.finances import compute_payout
from app.platforms.base import Json
from app.platforms.types import Address, Buyer, Item, OrderStatus, OrderVersion, Shipment

# Without a restricted role, Amazon leaves the personal data out of these.
INCLUDED_DATA = ("BUYER", "RECIPIENT", "PROCEEDS", "CANCELLATION", "FULFILLMENT", "PACKAGES", "TAX")
ORDER_NUMBER_PATTERN = re.compile(r"\d{3}-\d{7}-\d{7}")
_STATUS_MAP = {
    "PENDING_AVAILABILITY": OrderStatus.PENDING_PAYMENT,  # a pre-order
    "PENDING": OrderStatus.PENDING_PAYMENT,
    "UNSHIPPED": OrderStatus.READY_TO_SHIP,
    "PARTIALLY_SHIPPED": OrderStatus.READY_TO_SHIP,
    "SHIPPED": OrderStatus.SHIPPED,
    "CANCELLED": OrderStatus.CANCELLED,
    "UNFULFILLABLE": OrderStatus.CANCELLED,
}
# By `detailedStatus`, else by `status`. An order takes the status on which all its packages agree.
_PACKAGE_STATUS_MAP = {
    **dict.fromkeys(("PENDING_PICK_UP", "PENDING_DROP_OFF"), OrderStatus.WAITING_PICKUP),
    "DELIVERED": OrderStatus.DELIVERED,
    **dict.fromkeys(
        ("UNDELIVERABLE", "REJECTED_BY_BUYER", "RETURNING_TO_SELLER", "RETURNED_TO_SELLER"),
        OrderStatus.RETURNED,
    ),
}


def get_status(order: Json) -> str:
    return str(order["fulfillment"]["fulfillmentStatus"])


def parse_order(payload: Json) -> OrderVersion | None:
    """Return None for a sale made elsewhere, which Amazon's warehouse only ships."""
    order = payload["order"]
    if order["salesChannel"]["channelName"] == "NON_AMAZON":
        return None
    fulfillment, payout = order["fulfillment"], compute_payout(payload["transactions"])
    lines = _list_active_lines(order)
    total = freight = items = None
    if _has_prices(order, lines):
        line_totals = [_compute_charge(line, "ITEM") for line in lines]
        total, freight = sum(line_totals), sum(_compute_charge(line, "SHIPPING") for line in lines)
        items = tuple(map(_parse_item, lines, line_totals, strict=True))
    refunded = payout.refunded_cents and min(payout.refunded_cents, total or 0)
    packages = [
        package
        for package in order.get("packages") or ()
        if (package.get("packageStatus") or {}).get("status") != "CANCELLED"
    ]
    tracked: Json = next((package for package in packages if package.get("trackingNumber")), {})
    return OrderVersion(
        marketplace=PLATFORM.marketplace,
        original_order_id=order["orderId"],
        status=(
            OrderStatus.RETURNED if total and refunded == total else _parse_status(order, packages)
        ),
        original_status=get_status(order),
        occurred_at=parse_timestamp(order["lastUpdatedTime"]),
        placed_at=parse_timestamp(order["createdTime"]),
        total_cents=total,
        currency=((order.get("proceeds") or {}).get("grandTotal") or {}).get("currencyCode"),
        refunded_cents=refunded,
        fees_cents=payout.fees_cents,
        seller_freight_cents=payout.seller_freight_cents,
        net_cents=payout.net_cents,
        net_estimated=payout.is_deferred,
        release_at=payout.release_at,
        freight_cents=freight,
        items=items,
        buyer=_parse_buyer(order),
        address=_parse_address(_get_delivery_address(order)),
        shipment=Shipment(
            ship_by=parse_timestamp((fulfillment.get("shipByWindow") or {}).get("latestDateTime")),
            tracking_code=to_optional_str(tracked.get("trackingNumber")),
            carrier=to_optional_str(tracked.get("carrier")),
            seller_ships=fulfillment.get("fulfilledBy") != "AMAZON",
        ),
    )


def _parse_status(order: Json, packages: list[Json]) -> OrderStatus:
    status = _STATUS_MAP.get(get_status(order), OrderStatus.UNKNOWN)
    package_statuses = {
        _PACKAGE_STATUS_MAP.get(state.get("detailedStatus", ""))
        or _PACKAGE_STATUS_MAP.get(state.get("status", ""), status)
        for state in (package.get("packageStatus") or {} for package in packages)
    }
    if get_status(order) in ("UNSHIPPED", "SHIPPED") and len(package_statuses) == 1:
        return package_statuses.pop()
    return status


def _list_active_lines(order: Json) -> list[Json]:
    """Omit the lines that were cancelled, with no unit shipped, from an order that was not."""
    return [
        line
        for line in order["orderItems"]
        if line["quantityOrdered"]
        and (
            get_status(order) == "CANCELLED"
            or (line.get("fulfillment") or {}).get("quantityFulfilled")
            or not (line.get("cancellation") or {}).get("cancellationExecution")
        )
    ]


def _has_prices(order: Json, lines: list[Json]) -> bool:
    """Pending and cancelled orders may have no proceeds. Any other order must have them."""
    is_price_optional = _STATUS_MAP.get(get_status(order)) in (
        OrderStatus.PENDING_PAYMENT,
        OrderStatus.CANCELLED,
    )
    has_proceeds = bool(lines) and all(line.get("proceeds") for line in lines)
    return has_proceeds or not is_price_optional


def _compute_charge(line: Json, charge_type: str) -> int:
    """Return the line's `ITEM` or `SHIPPING` cents, less the discounts on that charge.

    The specification does not give a discount's sign. One without details applies to the item.
    """
    cents = 0
    for breakdown in line["proceeds"]["breakdowns"]:
        if breakdown["type"] == charge_type:
            cents += to_cents(breakdown["subtotal"]["amount"])
        elif breakdown["type"] == "DISCOUNT":
            details = breakdown.get("detailedBreakdowns") or [
                {"subtype": "ITEM", "value": breakdown["subtotal"]}
            ]
            cents -= sum(
                abs(to_cents(detail["value"]["amount"]))
                for detail in details
                if {"DISCOUNT": "ITEM"}.get(detail["subtype"], detail["subtype"]) == charge_type
            )
    return max(cents, 0)


def _parse_item(line: Json, cents: int) -> Item:
    product = line["product"]
    return Item(
        title=str(product.get("title") or product.get("sellerSku") or ""),
        quantity=int(line["quantityOrdered"]),
        unit_price_cents=cents // int(line["quantityOrdered"]),
        sku=to_optional_str(product.get("sellerSku")),
        listing_id=to_optional_str(product.get("asin")),
    )


def _get_delivery_address(order: Json) -> Json:
    return (order.get("recipient") or {}).get("deliveryAddress") or {}


def _parse_buyer(order: Json) -> Buyer:
    buyer, address = order.get("buyer") or {}, _get_delivery_address(order)
    documents = (
        registration.get("taxRegistrationNumber")
        for registration in (order.get("tax") or {}).get("taxRegistrations") or ()
        if registration.get("entityType") == "BUYER"
    )
    return Buyer(
        name=join_unmasked(buyer.get("buyerName") or address.get("name")),
        document=join_unmasked(next(documents, None)),
        email=join_unmasked(buyer.get("buyerEmail")),
        phone=join_unmasked(address.get("phone")),
    )


def _parse_address(address: Json) -> Address:
    fields = address.get("extendedFields") or {}
    street_parts = (
        map(fields.get, ("streetName", "streetNumber", "complement"))
        if fields.get("streetName")
        else map(address.get, ("addressLine1", "addressLine2"))
    )
    return Address(
        street=join_unmasked(*street_parts, separator=", "),
        district=join_unmasked(fields.get("neighborhood") or address.get("districtOrCounty")),
        city=join_unmasked(address.get("city")),
        state=join_unmasked(address.get("stateOrRegion")),
        postcode=join_unmasked(address.get("postalCode")),
    )
