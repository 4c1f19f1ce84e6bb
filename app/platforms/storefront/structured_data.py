"""Reads a product from its page's structured data, for adapters whose own source has failed."""

from msgspec.structs import replace

from app.core.http.probe_types import ProbeCoroutine
from app.platforms.storefront.base import Product, StorefrontError
from app.platforms.storefront.pages import StorefrontPage
from app.platforms.storefront.product_page import parse_product_page
from app.platforms.storefront.schema_org import list_structured_products
from app.platforms.storefront.visible_product import find_heading


def parse_structured_product(page: StorefrontPage) -> Product | None:
    return parse_product_page(page, requires_structured_data=True)


def parse_fallback_product(
    page: StorefrontPage, key: str | None, api_error: StorefrontError
) -> Product:
    """Return the page's product under `key`, or raise `api_error` if it has none.

    Firewalls often block the API of a store whose pages work.
    """
    product = parse_structured_product(page)
    if product is None:
        raise api_error
    return replace(product, key=key or product.key)


def fetch_api_product(
    page: StorefrontPage, key: str | None, lookup: ProbeCoroutine[Product | None]
) -> ProbeCoroutine[Product | None]:
    """Return the result of `lookup`, or the page's own product if the API fails."""
    if page.response.status != 200:
        return None
    try:
        return (yield from lookup)
    except StorefrontError as error:
        return parse_fallback_product(page, key, error)


def parse_structured_sku(page: StorefrontPage) -> str | None:
    sources = list_structured_products(page, find_heading(page))
    return next((source.sku for source in sources if source.sku), None)
