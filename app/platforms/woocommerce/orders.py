"""Converts a WooCommerce order, from the REST API or a webhook, to an `OrderVersion`."""

from datetime import UTC, datetime

from app.core.money import to_cents
from app.platforms.adapter_helpers import join_unmasked, sum_cents, to_optional_str
from app.platforms.base import Json
from app.platforms.storefront import pages
from app.platforms.types import (
    Address,
    Buyer,
    Item,
    OrderStatus,
    OrderVersion,
    Shipment,
)
from app.platforms.woocommerce import PLATFORM

FIELDS = (
    "id,number,status,currency,prices_include_tax,date_created_gmt,date_modified_gmt,"
    "date_paid_gmt,date_completed_gmt,shipping_total,shipping_tax,billing,shipping,line_items,"
    "fee_lines,shipping_lines,refunds"
)
REFUND_FIELDS = "id,amount,line_items,shipping_lines,fee_lines"
_DRAFT_STATUSES = ("checkout-draft", "auto-draft", "draft")
_STATUS_MAP = {
    "pending": OrderStatus.PENDING_PAYMENT,
    "on-hold": OrderStatus.PENDING_PAYMENT,
    "processing": OrderStatus.READY_TO_SHIP,  # with no `paid_at` when it is cash on delivery
    "completed": OrderStatus.SHIPPED,
    "cancelled": OrderStatus.CANCELLED,
    "failed": OrderStatus.CANCELLED,
    "trash": OrderStatus.CANCELLED,
    # Added by shipping plugins.
    "shipped": OrderStatus.SHIPPED,
    "enviado": OrderStatus.SHIPPED,
    "delivered": OrderStatus.DELIVERED,
    "entregue": OrderStatus.DELIVERED,
}


def parse_order(order: Json) -> OrderVersion | None:
    if order["status"] in _DRAFT_STATUSES:
        return None
    order_id, number = str(order["id"]), str(order["number"])
    includes_tax = bool(order.get("prices_include_tax"))
    # A discount for paying by Pix is a negative fee.
    discounts = sum(min(_parse_amount(fee, "total", includes_tax), 0) for fee in order["fee_lines"])
    total = max(
        sum(_parse_amount(line, "total", includes_tax) for line in order["line_items"]) + discounts,
        0,
    )
    refunds = order["refund_details"] if order["refunds"] else ()
    carriers = (pages.strip_html(line["method_title"] or "") for line in order["shipping_lines"])
    return OrderVersion(
        marketplace=PLATFORM.marketplace,
        original_order_id=number,
        aliases=() if number == order_id else (order_id,),
        status=_parse_status(order),
        original_status=order["status"],
        occurred_at=_parse_utc_timestamp(order["date_modified_gmt"] or order["date_created_gmt"]),
        placed_at=_parse_utc_timestamp(order["date_created_gmt"]),
        paid_at=_parse_utc_timestamp(order["date_paid_gmt"]),
        total_cents=total,
        currency=order["currency"],
        refunded_cents=min(total, sum(_compute_goods_refund(r, includes_tax) for r in refunds)),
        freight_cents=sum_cents(order, "shipping_total", "shipping_tax"),
        items=tuple(_parse_item(line, includes_tax) for line in order["line_items"]),
        buyer=_parse_buyer(order["billing"]),
        address=_parse_address(
            order["shipping" if order["shipping"].get("address_1") else "billing"]
        ),
        shipment=Shipment(carrier=next(carriers, None)),
    )


def _compute_goods_refund(refund: Json, includes_tax: bool) -> int:
    """Return the refund less what the total excludes: freight, surcharges and added tax.

    A refund's lines are negative. An amount with no lines applies to the goods.
    """
    freight = sum(sum_cents(line, "total", "total_tax") for line in refund["shipping_lines"])
    surcharges = sum(min(sum_cents(fee, "total", "total_tax"), 0) for fee in refund["fee_lines"])
    tax = 0 if includes_tax else sum(sum_cents(line, "total_tax") for line in refund["line_items"])
    return max(to_cents(refund["amount"]) + freight + surcharges + tax, 0)


def _parse_status(order: Json) -> OrderStatus:
    if order["status"] == "refunded":
        return OrderStatus.RETURNED if order["date_completed_gmt"] else OrderStatus.CANCELLED
    return _STATUS_MAP.get(order["status"], OrderStatus.UNKNOWN)


def _parse_utc_timestamp(text: str | None) -> datetime | None:
    return datetime.fromisoformat(text).replace(tzinfo=UTC) if text else None


def _parse_amount(line: Json, name: str, includes_tax: bool) -> int:
    """Return the amount in cents. Lines exclude tax, even if the store's prices include it."""
    return to_cents(line[name]) + (sum_cents(line, f"{name}_tax") if includes_tax else 0)


def _parse_item(line: Json, includes_tax: bool) -> Item:
    """Parse a line. A fractional quantity becomes one unit at the line's price."""
    quantity = float(line["quantity"])
    units = int(quantity) if quantity.is_integer() else 1
    return Item(
        title=pages.strip_html(line["name"]),
        quantity=units,
        unit_price_cents=round(_parse_amount(line, "subtotal", includes_tax) / (units or 1)),
        sku=to_optional_str(line.get("sku")),
        listing_id=to_optional_str(line.get("product_id") or None),
        variation=_parse_variation(line),
    )


def _parse_variation(line: Json) -> str | None:
    """Return the options in a variation's name, or else its global attributes (`pa_*`).

    Other metadata may be text typed by the buyer, which an erasure would not remove from an item.
    """
    name, prefix = line["name"], f"{line.get('parent_name')} - "
    if name.startswith(prefix):
        return pages.strip_html(name.removeprefix(prefix)) or None
    options = (
        str(entry.get("display_value") or entry.get("value"))
        for entry in line.get("meta_data") or ()
        if str(entry.get("key")).startswith("pa_")
    )
    return pages.strip_html(", ".join(options)) or None


def _parse_buyer(billing: Json) -> Buyer:
    """Brazilian checkout plugins add the document, and an address's number and district."""
    return Buyer(
        name=join_unmasked(billing.get("first_name"), billing.get("last_name")),
        document=to_optional_str(billing.get("cpf") or billing.get("cnpj")),
        email=to_optional_str(billing.get("email")),
        phone=to_optional_str(billing.get("phone") or billing.get("cellphone")),
    )


def _parse_address(address: Json) -> Address:
    return Address(
        street=join_unmasked(
            *map(address.get, ("address_1", "number", "address_2")), separator=", "
        ),
        district=to_optional_str(address.get("neighborhood")),
        city=to_optional_str(address.get("city")),
        state=to_optional_str(address.get("state")),
        postcode=to_optional_str(address.get("postcode")),
    )
