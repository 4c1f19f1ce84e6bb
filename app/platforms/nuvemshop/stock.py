"""Fetches stock from Nuvemshop's API, with the same keys as the storefront adapter."""

from operator import itemgetter

from app.platforms.adapter_helpers import wrap_with_retries
from app.platforms.base import Json, Seller
from app.platforms.nuvemshop import client
from app.platforms.pagination import Listing, PagingMode
from app.platforms.pictures import find_picture_url
from app.platforms.storefront.client import to_optional_cents
from app.platforms.storefront.pages import strip_html
from app.platforms.types import StockLevel

_FIELDS = "id,name,published,canonical_url,variants,images"


def fetch_stock(seller: Seller) -> list[StockLevel]:
    fetch_page = wrap_with_retries(client.fetch_page)
    products = Listing[Json](
        fetch_page=lambda position: fetch_page(
            seller, "/products", page=position.page_number, fields=_FIELDS
        ),
        get_key=itemgetter("id"),
        mode=PagingMode.PAGE_NUMBER,
    ).fetch_all_rows()
    return [
        _to_stock_level(product, variant) for product in products for variant in product["variants"]
    ]


def _to_stock_level(product: Json, variant: Json) -> StockLevel:
    name, url = client.get_localized_text(product["name"]), product.get("canonical_url") or ""
    options = ", ".join(map(client.get_localized_text, variant.get("values") or ()))
    quantity = _parse_quantity(variant)
    return StockLevel(
        key=str(variant["id"]),
        sku=strip_html(variant.get("sku") or "") or None,
        title=strip_html(f"{name} ({options})" if options else name),
        quantity=quantity,
        in_stock=quantity != 0,
        # With no price, the shop shows "contact us" in place of the button.
        on_sale=bool(product["published"] and variant["price"] and variant.get("visible", True)),
        price_cents=to_optional_cents(variant.get("promotional_price"))
        or to_optional_cents(variant["price"]),
        url=url if url.startswith("https://") else None,
        picture_url=_parse_picture_url(product, variant),
    )


def _parse_picture_url(product: Json, variant: Json) -> str | None:
    images = sorted(product.get("images") or (), key=lambda image: image.get("position") or 0)
    variant_images = [image for image in images if image.get("id") == variant.get("image_id")]
    return find_picture_url("[0].src", variant_images or images)


def _parse_quantity(variant: Json) -> int | None:
    """Sum the stock of all locations. Return None (unlimited) if any is blank."""
    counts = [location["stock"] for location in variant.get("inventory_levels") or [variant]]
    if not variant["stock_management"] or None in counts or "" in counts:
        return None
    return max(sum(map(int, counts)), 0)
