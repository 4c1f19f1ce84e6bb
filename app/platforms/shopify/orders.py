"""Fetches Shopify orders and converts them, with the CSV export's name and status."""

from collections.abc import Sequence
from datetime import datetime

from app.core.money import to_cents
from app.platforms.adapter_helpers import (
    join_unmasked,
    parse_timestamp,
    to_optional_str,
    wrap_with_retries,
)
from app.platforms.base import Json, OrderReference, Seller
from app.platforms.shopify import PLATFORM, client
from app.platforms.shopify.export import parse_status
from app.platforms.types import (
    Address,
    Buyer,
    Item,
    OrderStatus,
    OrderVersion,
    Shipment,
)

# A query may cost 1,000 points, and nested lists multiply: hence ten orders of ten lines.
BATCH_SIZE = 10
MAX_LINE_ITEMS = 1000
_LINE_ITEMS_FRAGMENT = """
  pageInfo { hasNextPage endCursor }
  nodes {
    name sku quantity currentQuantity product { id } originalUnitPriceSet { shopMoney { amount } }
  }
"""
_ORDERS_QUERY = """
query Orders($ids: [ID!]!) { nodes(ids: $ids) { ... on Order {
  id name test processedAt updatedAt cancelledAt currencyCode email phone
  displayFinancialStatus displayFulfillmentStatus
  subtotalPriceSet { shopMoney { amount } }
  currentSubtotalPriceSet { shopMoney { amount } }
  totalRefundedSet { shopMoney { amount } }
  totalRefundedShippingSet { shopMoney { amount } }
  totalShippingPriceSet { shopMoney { amount } }
  billingAddress { name phone }
  shippingAddress { name phone address1 address2 city provinceCode zip }
  transactions(first: 10) { kind status processedAt }
  fulfillments(first: 5) { status deliveredAt trackingInfo(first: 1) { company number } }
  lineItems(first: 10) { LINES }
} } }
""".replace("LINES", _LINE_ITEMS_FRAGMENT)
_LINE_ITEMS_QUERY = """
query MoreLines($id: ID!, $after: String) {
  order(id: $id) { lineItems(first: 100, after: $after) { LINES } }
}
""".replace("LINES", _LINE_ITEMS_FRAGMENT)


def fetch_orders(seller: Seller, keys: Sequence[str]) -> list[OrderReference]:
    ids = [f"gid://shopify/Order/{key}" for key in keys]
    query = wrap_with_retries(client.execute_query)
    orders = [order for order in query(seller, _ORDERS_QUERY, ids=ids)["nodes"] if order]
    for order in orders:
        lines = page = order["lineItems"]
        while (after := client.get_next_cursor(page)) and len(lines["nodes"]) < MAX_LINE_ITEMS:
            page = query(seller, _LINE_ITEMS_QUERY, id=order["id"], after=after)["order"][
                "lineItems"
            ]
            lines["nodes"] += page["nodes"]
    return [OrderReference(client.parse_global_id(order["id"]), payload=order) for order in orders]


def parse_order(order: Json) -> OrderVersion | None:
    if order["test"]:
        return None
    payment = (order["displayFinancialStatus"] or "").lower()
    fulfilment = order["displayFulfillmentStatus"].lower()
    packages = [package for package in order["fulfillments"] if package["status"] == "SUCCESS"]
    status = parse_status(payment, fulfilment, bool(order["cancelledAt"]))
    if (
        status is OrderStatus.SHIPPED
        and packages
        and all(package["deliveredAt"] for package in packages)
    ):
        status = OrderStatus.DELIVERED
    if status is OrderStatus.READY_TO_SHIP and fulfilment == "fulfillment_not_required":
        # Nothing will be shipped, usually because every item was refunded or removed.
        has_items = any(line["currentQuantity"] for line in order["lineItems"]["nodes"])
        status = OrderStatus.DELIVERED if has_items else OrderStatus.CANCELLED
    tracking: Json = next((info for package in packages for info in package["trackingInfo"]), {})
    total, refunded = _compute_total_and_refund(order)
    return OrderVersion(
        marketplace=PLATFORM.marketplace,
        original_order_id=order["name"],
        aliases=(client.parse_global_id(order["id"]),),
        status=status,
        original_status=f"{payment} / {fulfilment}",
        occurred_at=parse_timestamp(order["updatedAt"]),
        placed_at=parse_timestamp(order["processedAt"]),
        paid_at=_parse_paid_at(order["transactions"]),
        total_cents=total,
        currency=order["currencyCode"],
        refunded_cents=refunded,
        freight_cents=_parse_money(order["totalShippingPriceSet"]),
        items=_parse_items(
            order, use_original_quantity=bool(refunded) or status is OrderStatus.CANCELLED
        ),
        buyer=_parse_buyer(order),
        address=_parse_address(order["shippingAddress"] or {}),
        shipment=Shipment(tracking_code=tracking.get("number"), carrier=tracking.get("company")),
    )


def _compute_total_and_refund(order: Json) -> tuple[int, int]:
    """Return the total and the refund. `subtotalPriceSet` includes items removed by an edit."""
    subtotal = _parse_money(order["subtotalPriceSet"])
    item_refund = _parse_money(order["totalRefundedSet"]) - _parse_money(
        order["totalRefundedShippingSet"]
    )
    refunded = min(max(item_refund, 0), subtotal)
    if order["cancelledAt"]:
        return subtotal, refunded
    return min(subtotal, _parse_money(order["currentSubtotalPriceSet"]) + refunded), refunded


def _parse_money(money: Json) -> int:
    return to_cents(money["shopMoney"]["amount"])


def _parse_paid_at(transactions: list[Json]) -> datetime | None:
    captures = [
        transaction
        for transaction in transactions
        if transaction["kind"] in ("SALE", "CAPTURE") and transaction["status"] == "SUCCESS"
    ]
    return parse_timestamp(captures[-1]["processedAt"]) if captures else None


def _parse_items(order: Json, use_original_quantity: bool) -> tuple[Item, ...]:
    """Parse the lines. `currentQuantity` excludes both refunded and removed units."""
    quantity_field = "quantity" if use_original_quantity else "currentQuantity"
    return tuple(
        _parse_item(line, line[quantity_field])
        for line in order["lineItems"]["nodes"]
        if line[quantity_field]
    )


def _parse_item(line: Json, quantity: int) -> Item:
    return Item(
        title=line["name"],
        quantity=quantity,
        unit_price_cents=_parse_money(line["originalUnitPriceSet"]),
        sku=to_optional_str(line["sku"]),
        listing_id=client.parse_global_id(line["product"]["id"]) if line["product"] else None,
    )


def _parse_buyer(order: Json) -> Buyer:
    billing, shipping = order["billingAddress"] or {}, order["shippingAddress"] or {}
    return Buyer(
        name=to_optional_str(billing.get("name") or shipping.get("name")),
        email=to_optional_str(order["email"]),
        phone=to_optional_str(order["phone"] or shipping.get("phone") or billing.get("phone")),
    )


def _parse_address(address: Json) -> Address:
    return Address(
        street=join_unmasked(address.get("address1"), address.get("address2"), separator=", "),
        city=to_optional_str(address.get("city")),
        state=to_optional_str(address.get("provinceCode")),
        postcode=to_optional_str(address.get("zip")),
    )
