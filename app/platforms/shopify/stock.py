"""Fetches stock from Shopify's Admin API, with the same keys as the storefront adapter."""

from operator import itemgetter

from app.platforms.adapter_helpers import wrap_with_retries
from app.platforms.base import Json, Seller
from app.platforms.pagination import Listing, PagingMode
from app.platforms.pictures import find_picture_url
from app.platforms.shopify import client
from app.platforms.storefront.client import to_optional_cents
from app.platforms.storefront.pages import strip_html
from app.platforms.types import StockLevel

# A variant costs up to 6 points, and a query may cost 1,000.
_VARIANTS_QUERY = """
query Stock($after: String) { productVariants(first: 150, after: $after, sortKey: ID) {
  pageInfo { hasNextPage endCursor }
  nodes {
    id sku title price inventoryQuantity inventoryPolicy inventoryItem { tracked }
    product {
      title status hasOnlyDefaultVariant onlineStoreUrl
      featuredMedia { preview { image { url(transform: { maxWidth: 256, maxHeight: 256 }) } } }
    }
  }
} }
"""


def fetch_stock(seller: Seller) -> list[StockLevel]:
    query = wrap_with_retries(client.execute_query)
    variants = Listing(
        fetch_page=lambda position: client.parse_page(
            query(seller, _VARIANTS_QUERY, after=position.token)["productVariants"]
        ),
        get_key=itemgetter("id"),
        mode=PagingMode.TOKEN,
    ).fetch_all_rows()
    return [_to_stock_level(variant) for variant in variants]


def _to_stock_level(variant: Json) -> StockLevel:
    product, tracked = variant["product"], variant["inventoryItem"]["tracked"]
    quantity = max(variant["inventoryQuantity"] or 0, 0) if tracked else None
    if quantity == 0 and variant["inventoryPolicy"] == "CONTINUE":  # overselling is allowed
        quantity = None
    option = "" if product["hasOnlyDefaultVariant"] else f" ({variant['title']})"
    return StockLevel(
        key=client.parse_global_id(variant["id"]),
        sku=strip_html(variant["sku"] or "") or None,
        title=strip_html(product["title"] + option),
        quantity=quantity,
        in_stock=quantity != 0,
        on_sale=product["status"] in ("ACTIVE", "UNLISTED"),
        price_cents=to_optional_cents(variant.get("price")),
        url=product["onlineStoreUrl"],
        picture_url=find_picture_url("featuredMedia.preview.image.url", product),
    )
