"""The storefront of an unrecognized platform, read through its sitemap and product pages.

Products come from each page's structured data and visible text. The cart is not checked.
"""

import re
from urllib.parse import urlsplit

from app.core.http.probe_types import ProbeCoroutine
from app.platforms.generic import PLATFORM
from app.platforms.pictures import parse_picture_url
from app.platforms.storefront.base import (
    CheckoutStep,
    Product,
    StorefrontAdapter,
    StorefrontError,
    StorefrontErrorCode,
    StorefrontSite,
)
from app.platforms.storefront.client import PRODUCT_PATH_PATTERN, fetch_page, fetch_sitemap
from app.platforms.storefront.pages import StorefrontPage
from app.platforms.storefront.product_page import parse_product_page
from app.platforms.storefront.structured_data import parse_structured_sku
from app.platforms.types import StockLevel

# Each product takes one page request.
MAX_SAMPLED_PAGES = 8
MAX_PAGES = 300

# Opening these could change a cart or a session.
_UNSAFE_PATH_PATTERN = re.compile(
    r"\b(?:cart|carrinho|basket|checkout|finalizar|comprar|add|login|logout)\b", re.IGNORECASE
)


def list_products(site: StorefrontSite) -> ProbeCoroutine[list[Product]]:
    urls = (yield from fetch_sitemap(site.url)).urls
    if not urls and (home := (yield from fetch_page(site.url))):
        urls = home.list_links()
    products = []
    for url in _select_product_urls(urls)[:MAX_SAMPLED_PAGES]:
        page = yield from fetch_page(url)
        if page and (product := parse_product_page(page)) and product.in_stock is not None:
            products.append(product)
    return products


def fetch_product(
    site: StorefrontSite, page: StorefrontPage, key: str | None
) -> ProbeCoroutine[Product | None]:
    yield from ()
    return parse_product_page(page)


def fetch_stock(site: StorefrontSite) -> ProbeCoroutine[list[StockLevel]]:
    sitemap = yield from fetch_sitemap(site.url)
    urls = _select_product_urls(sitemap.urls)
    if len(urls) > MAX_PAGES:
        raise StorefrontError(CheckoutStep.PRODUCT, None, StorefrontErrorCode.CATALOG_TOO_LARGE)
    levels = {}
    for url in urls if sitemap.is_complete else ():
        page = yield from fetch_page(url)
        if page and (product := parse_product_page(page)) and product.in_stock is not None:
            levels[product.key] = StockLevel(
                key=product.key,
                sku=parse_structured_sku(page),
                title=product.title,
                quantity=None,
                in_stock=product.in_stock,
                price_cents=product.price_cents,
                url=product.url,
                picture_url=parse_picture_url(page.get_meta_content("og:image")),
            )
    if not levels:
        raise StorefrontError(CheckoutStep.PRODUCT, None, StorefrontErrorCode.NO_CATALOG)
    return list(levels.values())


def _select_product_urls(urls: list[str]) -> list[str]:
    """Return the URLs with a product path, or else all but the home page, longest first."""
    paths = {url: urlsplit(url)._replace(scheme="", netloc="").geturl() for url in urls}
    pages = [
        url for url in urls if paths[url].strip("/") and not _UNSAFE_PATH_PATTERN.search(paths[url])
    ]
    product_urls = [url for url in pages if PRODUCT_PATH_PATTERN.search(paths[url])]
    return product_urls or sorted(pages, key=len, reverse=True)


GENERIC_STOREFRONT = StorefrontAdapter(
    platform=PLATFORM.name,
    label="",
    detect_storefront=lambda page: None,
    list_products=list_products,
    fetch_product=fetch_product,
    fetch_stock=fetch_stock,
)
