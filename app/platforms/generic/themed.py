"""Builds the adapter of a platform that has no public catalog API, from the generic one."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from app.core.http.probe_types import ProbeCoroutine
from app.platforms.descriptor import Platform
from app.platforms.generic.storefront import GENERIC_STOREFRONT, MAX_SAMPLED_PAGES
from app.platforms.storefront.base import (
    Cart,
    CartVisit,
    Product,
    StorefrontAdapter,
    StorefrontSite,
)
from app.platforms.storefront.client import fetch_page
from app.platforms.storefront.pages import StorefrontPage

MAX_CATEGORY_PAGES = 3


def build_themed_storefront(
    platform: Platform,
    *,
    detect_storefront: Callable[[StorefrontPage], StorefrontSite | None],
    product_selector: str,
    category_selector: str,
    check_cart: Callable[[CartVisit], ProbeCoroutine[Cart]] | None = None,
    quotes_shipping: bool = False,
) -> StorefrontAdapter:
    """The selectors match the links to products, and to the pages that list them."""
    return replace(
        GENERIC_STOREFRONT,
        platform=platform.name,
        label=platform.label,
        detect_storefront=detect_storefront,
        list_products=partial(_list_products, product_selector, category_selector),
        check_cart=check_cart,
        quotes_shipping=quotes_shipping,
        depends_on_theme=True,
    )


def _list_products(
    product_selector: str, category_selector: str, site: StorefrontSite
) -> ProbeCoroutine[list[Product]]:
    """Read the home page's products, then the first categories', and last the sitemap's."""
    home = yield from fetch_page(site.url)
    products: dict[str, Product] = {}
    visited_urls: set[str] = set()
    for listing_url in (
        [None, *home.list_links(category_selector)[:MAX_CATEGORY_PAGES]] if home else []
    ):
        listing = (yield from fetch_page(listing_url)) if listing_url else home
        for url in listing.list_links(product_selector) if listing else []:
            if url in visited_urls or len(visited_urls) >= 2 * MAX_SAMPLED_PAGES:
                continue
            visited_urls.add(url)
            page = yield from fetch_page(url)
            if page and (
                product := (yield from GENERIC_STOREFRONT.fetch_product(site, page, None))
            ):
                products[product.key] = product
            if sum(item.is_purchasable for item in products.values()) >= MAX_SAMPLED_PAGES // 2:
                return list(products.values())
    return list(products.values()) or (yield from GENERIC_STOREFRONT.list_products(site))
