"""Fetches the stock, price and state of every TikTok Shop listing."""

from functools import partial
from urllib.parse import quote

from app.platforms.adapter_helpers import to_optional_str, wrap_with_retries
from app.platforms.base import Json, Seller
from app.platforms.storefront.client import to_optional_cents
from app.platforms.tiktokshop import client
from app.platforms.types import StockLevel, StopReason

_STOP_REASONS = {
    "SELLER_DEACTIVATED": StopReason.PAUSED,
    "PENDING": StopReason.UNDER_REVIEW,
    **dict.fromkeys(("FAILED", "PLATFORM_DEACTIVATED", "FREEZE"), StopReason.BLOCKED),
}


def fetch_stock(seller: Seller) -> list[StockLevel]:
    call = wrap_with_retries(partial(client.request_json, seller))
    path = "/product/202502/products/search"
    return [
        _to_stock_level(product, sku)
        for product in client.fetch_all_rows(call, path, "products", {}, {"status": "ALL"})
        if product["status"] not in ("DRAFT", "DELETED")
        for sku in product.get("skus") or ()
    ]


def _get_stop_reason(product: Json, sku: Json) -> StopReason | None:
    if product["status"] != "ACTIVATE":
        return _STOP_REASONS.get(product["status"], StopReason.PAUSED)
    sku_state = sku.get("status_info") or {}
    if sku_state.get("status") != "DEACTIVATED":
        return None
    is_blocked = sku_state.get("deactivation_source") == "PLATFORM"
    return StopReason.BLOCKED if is_blocked else StopReason.PAUSED


def _to_stock_level(product: Json, sku: Json) -> StockLevel:
    """The search names no variation, so the title distinguishes variations by their SKUs."""
    warehouses, price = sku.get("inventory") or (), sku.get("price") or {}
    quantity = sum(row.get("quantity", 0) for row in warehouses) if warehouses else None
    seller_sku, stop_reason = to_optional_str(sku.get("seller_sku")), _get_stop_reason(product, sku)
    variation = (seller_sku or sku["id"]) if len(product["skus"]) > 1 else None
    return StockLevel(
        key=f"{product['id']}:{sku['id']}",
        sku=seller_sku,
        title=" · ".join(filter(None, [product["title"], variation])),
        quantity=quantity,
        in_stock=bool(quantity) or any(row.get("backorder_quantity") for row in warehouses),
        on_sale=stop_reason is None,
        listing_id=product["id"],
        stop_reason=stop_reason,
        # Only a cross-border seller has `sale_price`.
        price_cents=to_optional_cents(price.get("sale_price") or price.get("tax_exclusive_price")),
        url=f"https://shop.tiktok.com/view/product/{quote(product['id'], safe='')}?region=BR",
    )
