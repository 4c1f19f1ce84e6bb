"""WooCommerce's public storefront: detection and its adapter."""

import re

from app.core.http.probe_types import ProbeCoroutine
from app.platforms.storefront.base import StorefrontAdapter, StorefrontError, StorefrontSite
from app.platforms.storefront.pages import StorefrontPage
from app.platforms.woocommerce import PLATFORM, catalog
from app.platforms.woocommerce.catalog import StoreApiClient
from app.platforms.woocommerce.checkout import check_cart

_SIGNATURES = (
    b'content="WooCommerce ',
    b"woocommerce-no-js",
    b"wc_add_to_cart_params",
    b"/plugins/woocommerce/",
    b"woo-coming-soon-page",
)
_API_LINK_PATTERN = re.compile(r'<([^>]+)>;\s*rel="https://api\.w\.org/"')
_API_SUFFIX_PATTERN = re.compile(r"(?:index\.php/?)?(?:wp-json/|\?rest_route=/)$")


def detect_storefront(page: StorefrontPage) -> StorefrontSite | None:
    return (
        _parse_site(page)
        if any(signature in page.response.body for signature in _SIGNATURES)
        else None
    )


def detect_by_request(page: StorefrontPage) -> ProbeCoroutine[StorefrontSite | None]:
    """Query the Store API of a WordPress site: optimization plugins strip the signatures."""
    site = _parse_site(page)
    if site.api is None and b"/wp-content/" not in page.response.body:
        return None
    try:
        yield from catalog.search_catalog(StoreApiClient(site), per_page=1)
    except StorefrontError:
        return None
    return site


def _parse_site(page: StorefrontPage) -> StorefrontSite:
    header = _API_LINK_PATTERN.search(page.get_header("link"))
    link = header[1] if header else page.get_attribute('link[rel="https://api.w.org/"]', "href")
    api = page.resolve_link(link)
    # The API URL also shows whether WordPress is in a subdirectory, such as /loja/.
    base = (
        _API_SUFFIX_PATTERN.sub("", api) if api and _API_SUFFIX_PATTERN.search(api) else page.origin
    )
    return StorefrontSite(PLATFORM.name, base, api)


WOOCOMMERCE_STOREFRONT = StorefrontAdapter(
    platform=PLATFORM.name,
    label=PLATFORM.label,
    detect_storefront=detect_storefront,
    detect_by_request=detect_by_request,
    list_products=catalog.list_products,
    fetch_product=catalog.fetch_product,
    fetch_stock=catalog.fetch_stock,
    check_cart=check_cart,
    exposes_payment_methods=True,
    buy_button_selectors=(".single_add_to_cart_button", "button[name=add-to-cart]"),
    checkout_button_selectors=(".checkout-button", ".wc-block-cart__submit-button"),
    pay_button_selectors=("#place_order", ".wc-block-components-checkout-place-order-button"),
)
