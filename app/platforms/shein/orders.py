"""Converts a Shein order detail to an `OrderVersion`."""

from collections import Counter
from datetime import datetime, timedelta, timezone

from msgspec.structs import replace

from app.core.money import to_cents
from app.platforms.adapter_helpers import parse_timestamp, sum_cents, to_optional_str
from app.platforms.base import Json
from app.platforms.shein import PLATFORM
from app.platforms.types import Item, OrderStatus, OrderVersion, Shipment

BEIJING_TIME_ZONE = timezone(timedelta(hours=8))

_STATUS_REFUNDED = "6"
_STATUS_MAP = {
    "1": ("pending", OrderStatus.READY_TO_SHIP),  # paid, and awaiting the seller
    "2": ("to be shipped", OrderStatus.READY_TO_SHIP),
    "3": ("to be shipped by Shein", OrderStatus.READY_TO_SHIP),
    "7": ("awaiting collection", OrderStatus.WAITING_PICKUP),
    "4": ("shipped", OrderStatus.SHIPPED),
    "5": ("delivered", OrderStatus.DELIVERED),
    _STATUS_REFUNDED: ("refunded", OrderStatus.CANCELLED),
    "8": ("lost or damaged", OrderStatus.RETURNED),
    "9": ("refused", OrderStatus.RETURNED),
}
_ORDER_TYPE_EXCHANGE = 2  # an order paid for by the one that it replaces
_ORDER_TYPE_CERTIFIED_WAREHOUSE = 5  # an order that a partner of Shein's ships
_TIMEOUT_TYPE_END_TO_END = "100"  # the other types are named after the status that they limit
_REPLACED_UNIT_TAGS = (2, 4)
_SHEIN_WAREHOUSE_STOCK_MODES = (1, 2)


def parse_order(payload: Json) -> OrderVersion:
    order = payload["order"]
    units = [
        unit
        for unit in order["orderGoodsInfoList"]
        if unit.get("goodsExchangeTag") not in _REPLACED_UNIT_TAGS
    ]
    refunded = [unit for unit in units if str(unit.get("newGoodsStatus")) == _STATUS_REFUNDED]
    code = _STATUS_REFUNDED if units and refunded == units else str(order["orderStatus"])
    original_status, status = _STATUS_MAP.get(code, (code, OrderStatus.UNKNOWN))
    kept = [unit for unit in units if unit not in refunded]
    is_revenue = order.get("orderType") != _ORDER_TYPE_EXCHANGE
    packages = order.get("packageWaybillList") or ()
    package: Json = next((waybill for waybill in packages if waybill.get("waybillNo")), {})
    return OrderVersion(
        marketplace=PLATFORM.marketplace,
        original_order_id=order["orderNo"],
        status=status,
        original_status=original_status,
        occurred_at=parse_beijing_timestamp(order["orderMsgUpdateTime"] or order["orderTime"]),
        placed_at=parse_beijing_timestamp(order["orderTime"]),
        paid_at=parse_beijing_timestamp(order.get("paymentTime")),
        total_cents=sum(map(_compute_net_price, units)) if is_revenue else 0,
        currency=order.get("orderCurrency"),
        refunded_cents=sum(map(_compute_net_price, refunded)) if is_revenue else 0,
        fees_cents=_sum_units(kept, "commission", "performanceServiceCharge"),
        net_cents=_sum_units(kept, "estimatedIncome") if is_revenue else None,
        net_estimated=True,
        release_at=parse_beijing_timestamp(payload.get("release_time")),
        items=tuple(
            replace(item, quantity=n) for item, n in Counter(map(_parse_item, units)).items()
        ),
        shipment=Shipment(
            ship_by=_parse_deadline(order, kept, code),
            tracking_code=to_optional_str(package.get("waybillNo")),
            carrier=to_optional_str(package.get("carrier")),
            seller_ships=_is_seller_fulfilled(order) and code != "3",
        ),
    )


def _sum_units(units: list[Json], name: str, *optional_names: str) -> int | None:
    """Sum the named amounts over `units`, in cents. Return None if any unit lacks `name`."""
    if any(unit.get(name) is None for unit in units):
        return None
    return sum(sum_cents(unit, name, *optional_names) for unit in units)


def _parse_deadline(order: Json, units: list[Json], status_code: str) -> datetime | None:
    """Return the earliest deadline for dispatch, collection or automatic cancellation."""
    texts = [order.get("needDeliveryTime"), order.get("requestHandoverTime")]
    texts += [
        timeout.get("timeOutTime")
        for unit in units
        for timeout in unit.get("timeOutList") or ()
        if str(timeout.get("timeOutType")) in (status_code, _TIMEOUT_TYPE_END_TO_END)
    ]
    return min(filter(None, map(parse_beijing_timestamp, texts)), default=None)


def _is_seller_fulfilled(order: Json) -> bool:
    is_seller_stock = order.get("stockMode") not in _SHEIN_WAREHOUSE_STOCK_MODES
    return is_seller_stock and order.get("orderType") != _ORDER_TYPE_CERTIFIED_WAREHOUSE


def _compute_net_price(unit: Json) -> int:
    """Subtract the seller's discounts; `sellerCurrencyDiscountPrice` includes Shein's too."""
    discounts = sum_cents(unit, "orderCurrencyStoreCouponPrice", "orderCurrencyPromotionPrice")
    return to_cents(unit["sellerCurrencyPrice"]) - discounts


def _parse_item(unit: Json) -> Item:
    names = {
        entry.get("language"): entry.get("attrName") for entry in unit.get("skuAttribute") or ()
    }
    return Item(
        title=str(unit["goodsTitle"]),
        quantity=1,
        unit_price_cents=_compute_net_price(unit),
        sku=to_optional_str(unit.get("sellerSku")),
        listing_id=to_optional_str(unit.get("skuCode")),
        variation=to_optional_str(names.get("PT") or names.get("US")),
    )


def parse_beijing_timestamp(text: str | None) -> datetime | None:
    timestamp = parse_timestamp(text)
    return timestamp.replace(tzinfo=timestamp.tzinfo or BEIJING_TIME_ZONE) if timestamp else None
