"""Fetches stock from WooCommerce's REST API, with the same keys as the storefront adapter."""

from collections.abc import Iterator
from functools import partial

from app.platforms.adapter_helpers import wrap_with_retries
from app.platforms.base import Json, Seller
from app.platforms.pictures import find_picture_url
from app.platforms.storefront.client import to_optional_cents
from app.platforms.storefront.pages import resolve_same_site_url, strip_html
from app.platforms.types import StockLevel
from app.platforms.woocommerce import client

_FIELDS = (
    "id,name,type,status,sku,permalink,purchasable,manage_stock,stock_quantity,stock_status,"
    "attributes,price,image,images"
)


def fetch_stock(seller: Seller) -> list[StockLevel]:
    levels: list[StockLevel] = []
    fetch_page = wrap_with_retries(partial(client.fetch_page, seller))
    for product in client.fetch_all_records(fetch_page, "/products", _FIELDS):
        if product["type"].startswith("variable"):
            path = f"/products/{product['id']}/variations"
            variations = client.fetch_all_records(fetch_page, path, _FIELDS)
            levels += _build_variation_levels(seller, product, variations)
        elif product["type"] not in ("grouped", "external"):
            levels.append(_to_stock_level(seller, product, product, product["name"]))
    return levels


def _build_variation_levels(
    seller: Seller, product: Json, variations: list[Json]
) -> Iterator[StockLevel]:
    """Yield a level per variation. Stock shared with the parent counts on the first one only."""
    shared_stock_variations = [
        variation for variation in variations if variation["manage_stock"] == "parent"
    ]
    for duplicate in shared_stock_variations[1:]:
        duplicate["stock_quantity"] = None
    for variation in variations:
        options = ", ".join(f"{a['name']}: {a['option']}" for a in variation["attributes"])
        title = f"{product['name']} ({options})" if options else product["name"]
        yield _to_stock_level(seller, product, variation, title)


def _to_stock_level(seller: Seller, product: Json, item: Json, title: str) -> StockLevel:
    quantity, status = item["stock_quantity"], item["stock_status"]
    is_tracked = item["manage_stock"] and quantity is not None and status != "onbackorder"
    return StockLevel(
        key=str(item["id"]),
        sku=strip_html(item["sku"] or "") or None,
        title=strip_html(title),
        quantity=max(int(quantity), 0) if is_tracked else None,
        in_stock=status != "outofstock",
        # The key's owner may buy drafts, so `purchasable` alone is not enough.
        on_sale=item["purchasable"] and product["status"] == item["status"] == "publish",
        price_cents=to_optional_cents(item.get("price")),
        url=resolve_same_site_url(seller.credentials["url"], item["permalink"]),
        picture_url=find_picture_url("image.thumbnail || image.src", item)
        or find_picture_url("images[0].thumbnail || images[0].src", product),
    )
