"""Converts a Shopee order, with its escrow and tracking details, to an `OrderVersion`."""

from datetime import UTC, datetime

from app.core.money import to_cents
from app.platforms.adapter_helpers import join_unmasked, sum_cents, to_optional_str
from app.platforms.base import Json
from app.platforms.shopee import PLATFORM
from app.platforms.types import (
    Address,
    Buyer,
    Item,
    OrderStatus,
    OrderVersion,
    Shipment,
)

OPTIONAL_FIELDS = (
    *("buyer_username", "buyer_cpf_id", "recipient_address", "item_list", "pay_time"),
    *("shipping_carrier", "package_list", "fulfillment_flag"),
)
# The gross commission and service fees: the `net_` ones omit a rebate that the seller bears.
_FEE_FIELDS = (
    *("commission_fee", "service_fee", "seller_transaction_fee", "campaign_fee"),
    *("order_ams_commission_fee", "ads_escrow_top_up_fee_or_technical_support_fee"),
    *("shipping_seller_protection_fee_amount", "delivery_seller_protection_fee_premium_amount"),
    *("seller_coin_cash_back", "seller_order_processing_fee", "fbs_fee"),
)
_FREIGHT_CHARGE_FIELDS = (
    *("actual_shipping_fee", "reverse_shipping_fee", "final_return_to_seller_shipping_fee"),
)
_FREIGHT_CREDIT_FIELDS = (
    *("buyer_paid_shipping_fee", "shopee_shipping_rebate", "shipping_fee_discount_from_3pl"),
    "rsf_seller_protection_fee_claim_amount",
)
_STATUS_MAP = {
    "UNPAID": OrderStatus.PENDING_PAYMENT,
    "PENDING": OrderStatus.READY_TO_SHIP,  # under review by Shopee
    "INVOICE_PENDING": OrderStatus.READY_TO_SHIP,
    "READY_TO_SHIP": OrderStatus.READY_TO_SHIP,
    "RETRY_SHIP": OrderStatus.READY_TO_SHIP,
    "IN_CANCEL": OrderStatus.READY_TO_SHIP,  # cancellation is only requested
    "PROCESSED": OrderStatus.WAITING_PICKUP,
    "SHIPPED": OrderStatus.SHIPPED,
    "TO_CONFIRM_RECEIVE": OrderStatus.DELIVERED,
    "COMPLETED": OrderStatus.DELIVERED,
    "TO_RETURN": OrderStatus.DELIVERED,  # the sale counts until units are refunded
    "CANCELLED": OrderStatus.CANCELLED,
}


def parse_order(payload: Json) -> OrderVersion:
    order, income = payload["order"], payload["escrow"].get("order_income") or {}
    lines = [(line, _compute_line_total(line, income)) for line in order["item_list"]]
    subtotal = sum(cents for _, cents in lines)
    total = max(subtotal - sum_cents(income, "voucher_from_seller"), 0)
    refunded = _compute_refunded_cents(lines, income)
    is_completed = order["order_status"] == "COMPLETED"
    recipient = order.get("recipient_address") or {}
    return OrderVersion(
        marketplace=PLATFORM.marketplace,
        original_order_id=order["order_sn"],
        status=_parse_status(order, all_refunded=0 < total <= refunded),
        original_status=str(order["order_status"]),
        occurred_at=parse_unix_timestamp(order["update_time"]),
        placed_at=parse_unix_timestamp(order["create_time"]),
        paid_at=parse_unix_timestamp(order.get("pay_time")),
        total_cents=total,
        currency=order.get("currency"),
        refunded_cents=min(refunded, total),
        fees_cents=sum_cents(income, *_FEE_FIELDS) if income else None,
        seller_freight_cents=_compute_seller_freight_cents(income) if income else None,
        net_cents=_parse_net_cents(income, is_completed),
        net_estimated=not is_completed,
        release_at=parse_unix_timestamp(payload.get("release_time")),
        freight_cents=sum_cents(income, "buyer_paid_shipping_fee") if income else None,
        items=tuple(_parse_item(line, cents) for line, cents in lines) or None,
        buyer=Buyer(
            name=join_unmasked(recipient.get("name")),
            nickname=join_unmasked(order.get("buyer_username")),
            document=join_unmasked(order.get("buyer_cpf_id")),
            phone=join_unmasked(recipient.get("phone")),
        ),
        address=Address(
            street=join_unmasked(recipient.get("full_address")),
            district=join_unmasked(recipient.get("district")),
            city=join_unmasked(recipient.get("city")),
            state=join_unmasked(recipient.get("state")),
            postcode=join_unmasked(recipient.get("zipcode")),
        ),
        shipment=Shipment(
            ship_by=parse_unix_timestamp(order.get("ship_by_date")),
            tracking_code=to_optional_str(payload.get("tracking", {}).get("tracking_number")),
            carrier=to_optional_str(order.get("shipping_carrier")),
            seller_ships=order.get("fulfillment_flag") != "fulfilled_by_shopee",
        ),
    )


def _parse_status(order: Json, all_refunded: bool) -> OrderStatus:
    status = _STATUS_MAP.get(order["order_status"], OrderStatus.UNKNOWN)
    if status is OrderStatus.READY_TO_SHIP and not order.get("pay_time"):
        return OrderStatus.PENDING_PAYMENT if order["order_status"] == "PENDING" else status
    return OrderStatus.RETURNED if all_refunded and status != OrderStatus.CANCELLED else status


def _compute_line_total(line: Json, income: Json) -> int:
    """Return the line's total. A bundle item has price zero, and its share is in `income`."""
    if price := to_cents(line["model_discounted_price"]):
        return price * _count_purchased_units(line)
    shares = [
        share
        for share in income.get("items") or ()
        if (share["item_id"], share["model_id"]) == (line["item_id"], line["model_id"])
    ]
    if not shares:
        return sum_cents(line, "model_original_price") * _count_purchased_units(line)
    # The order may also have the same item outside the bundle. A gift's share has price zero.
    bundled = [share for share in shares if share.get("activity_type") == "bundle_deal"]
    matching_shares = bundled or [min(shares, key=lambda share: share["discounted_price"])]
    cents = sum(sum_cents(share, "discounted_price") for share in matching_shares)
    return (
        cents
        * _count_purchased_units(line)
        // sum(share["quantity_purchased"] for share in matching_shares)
    )


def _parse_item(line: Json, cents: int) -> Item:
    return Item(
        title=str(line["item_name"]),
        quantity=_count_purchased_units(line),
        unit_price_cents=cents // _count_purchased_units(line),
        sku=to_optional_str(line.get("model_sku")) or to_optional_str(line.get("item_sku")),
        listing_id=to_optional_str(line.get("item_id")),
        variation=to_optional_str(line.get("model_name")),
    )


def _count_purchased_units(line: Json) -> int:
    return int(line["model_quantity_purchased"])


def _compute_refunded_cents(lines: list[tuple[Json, int]], income: Json) -> int:
    """Prefer the escrow's refund to the returned units' price: a refund can be for any amount."""
    cancelled, returned = (
        sum(cents * (line.get(name) or 0) // _count_purchased_units(line) for line, cents in lines)
        for name in ("cancelled_qty", "returned_qty")
    )
    refund = sum_cents(income, "seller_return_refund") or sum_cents(income, "drc_adjustable_refund")
    return max(abs(refund), cancelled) if refund else cancelled + returned


def _compute_seller_freight_cents(income: Json) -> int:
    """Clamp at zero, since the buyer's payment appears before the carrier's charge does."""
    charges = sum_cents(income, *_FREIGHT_CHARGE_FIELDS)
    return max(charges - sum_cents(income, *_FREIGHT_CREDIT_FIELDS), 0)


def _parse_net_cents(income: Json, is_completed: bool) -> int | None:
    adjusted = income.get("escrow_amount_after_adjustment") if is_completed else None
    amount = income.get("escrow_amount") if adjusted is None else adjusted
    return None if amount is None else to_cents(amount)


def parse_unix_timestamp(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None
