"""Shopify's public storefront: catalog, cart, shipping quote and checkout redirect.

The catalog shows availability but no quantities. The checkout itself is behind bot protection, and
is not opened.
"""

import re
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from msgspec import Struct

from app.core.http.probe_types import ProbeCoroutine, ProbeRequest, ProbeResponse
from app.platforms.pictures import find_picture_url
from app.platforms.shopify import PLATFORM
from app.platforms.storefront.base import (
    DEFAULT_POSTCODE,
    SAMPLE_SIZE,
    Cart,
    CartVisit,
    CheckoutStep,
    Product,
    StorefrontAdapter,
    StorefrontError,
    StorefrontErrorCode,
    StorefrontSite,
    format_postcode,
    get_postcode_state,
)
from app.platforms.storefront.client import (
    build_json_get,
    build_json_post,
    build_response_error,
    decode_response,
    get_min_price,
    to_optional_cents,
    try_decode_json,
)
from app.platforms.storefront.pages import StorefrontPage, strip_html
from app.platforms.storefront.structured_data import fetch_api_product
from app.platforms.types import StockLevel

PAGE_SIZE = 250
MAX_PAGES = 100  # Shopify's pagination limit

_BOT_PROTECTION_PATHS = ("/challenge", "/checkpoint", "/throttle")

# `cdn.shopify.com` is not a signature: any site can embed a buy button or an image from it.
_SIGNATURES = (b"shopify-checkout-api-token", b"shopify-digital-wallet", b"Shopify.theme =")


class Variant(Struct):
    id: int
    available: bool
    price: str | int  # a decimal string in listings; integer cents for a single product
    title: str = ""
    sku: str | None = None
    requires_shipping: bool = True
    featured_image: Any = None

    @property
    def price_cents(self) -> int | None:
        return self.price if isinstance(self.price, int) else to_optional_cents(self.price)


class CatalogItem(Struct):
    id: int
    title: str
    handle: str
    variants: list[Variant]
    images: Any = None  # objects in listings; URLs for a single product


class CatalogPage(Struct):
    products: list[CatalogItem]


class CartErrorResponse(Struct):
    description: str = ""


class AjaxCart(Struct):
    item_count: int


class ShippingRate(Struct):
    name: str


class ShippingQuote(Struct):
    shipping_rates: list[ShippingRate] | None = None


def list_products(site: StorefrontSite) -> ProbeCoroutine[list[Product]]:
    products = [_to_product(site, item) for item in (yield from _fetch_catalog_page(site, 1))]
    return sorted(products, key=lambda product: not product.is_purchasable)[:SAMPLE_SIZE]


def fetch_product(
    site: StorefrontSite, page: StorefrontPage, key: str | None
) -> ProbeCoroutine[Product | None]:
    return fetch_api_product(page, key, _find_product(site, page))


def _find_product(site: StorefrontSite, page: StorefrontPage) -> ProbeCoroutine[Product | None]:
    item = yield from fetch_catalog_item(site, page.url)
    return (
        _to_product(site, item, page.head.get_meta_content("og:price:currency") or None)
        if item
        else None
    )


def fetch_catalog_item(site: StorefrontSite, url: str) -> ProbeCoroutine[CatalogItem | None]:
    handle = re.search(r"/products/([^/]+)", urlsplit(url).path)
    if handle is None:
        return None
    response = yield build_json_get(f"{site.url}products/{handle[1]}.js")
    return (
        None
        if response.status == 404
        else decode_response(response, CatalogItem, CheckoutStep.PRODUCT)
    )


def fetch_stock(site: StorefrontSite) -> ProbeCoroutine[list[StockLevel]]:
    items: list[CatalogItem] = []
    for page in range(1, MAX_PAGES + 1):
        page_items = yield from _fetch_catalog_page(site, page)
        if not page_items:
            break
        items += page_items
    else:
        raise StorefrontError(CheckoutStep.PRODUCT, None, StorefrontErrorCode.CATALOG_TOO_LARGE)
    # There is no total count, but a duplicate product shows that the pages shifted.
    if len({item.id for item in items}) < len(items):
        raise StorefrontError(CheckoutStep.PRODUCT, None, StorefrontErrorCode.CATALOG_CHANGED)
    return [_to_stock_level(site, item, variant) for item in items for variant in item.variants]


def _fetch_catalog_page(site: StorefrontSite, page: int) -> ProbeCoroutine[list[CatalogItem]]:
    response = yield build_json_get(f"{site.url}products.json?limit={PAGE_SIZE}&page={page}")
    return decode_response(response, CatalogPage, CheckoutStep.PRODUCT).products


def _to_product(site: StorefrontSite, item: CatalogItem, currency: str | None = None) -> Product:
    return Product(
        key=str(item.id),
        title=strip_html(item.title),
        url=_build_product_url(site, item),
        price_cents=get_min_price(
            (variant.price_cents, variant.available) for variant in item.variants
        ),
        currency=currency,
        in_stock=any(variant.available for variant in item.variants),
    )


def _to_stock_level(site: StorefrontSite, item: CatalogItem, variant: Variant) -> StockLevel:
    return StockLevel(
        key=str(variant.id),
        sku=strip_html(variant.sku or "") or None,
        title=strip_html(
            f"{item.title} ({variant.title})" if len(item.variants) > 1 else item.title
        ),
        quantity=None,
        in_stock=variant.available,
        price_cents=variant.price_cents,
        url=_build_product_url(site, item),
        picture_url=find_picture_url("src", variant.featured_image)
        or find_picture_url("[0].src || [0]", item.images),
    )


def _build_product_url(site: StorefrontSite, item: CatalogItem) -> str:
    return f"{site.url}products/{quote(item.handle)}"


def check_cart(visit: CartVisit) -> ProbeCoroutine[Cart]:
    site, product, postcode = visit.site, visit.product, visit.postcode
    item = yield from fetch_catalog_item(site, product.url)
    variant = (
        next((variant for variant in item.variants if variant.available), None) if item else None
    )
    if variant is None:
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.PRODUCT_REJECTED)
    yield from _add_to_cart(site, variant.id)
    cart = Cart(needs_shipping=variant.requires_shipping)
    if cart.needs_shipping:
        cart.shipping = yield from _fetch_shipping_rates(site, postcode)
    cart.checkout_open = yield from _check_checkout_redirect(site)
    yield build_json_post(f"{site.url}cart/clear.js", {})
    return cart


def _add_to_cart(site: StorefrontSite, variant_id: int) -> ProbeCoroutine[None]:
    add_response = yield build_json_post(
        f"{site.url}cart/add.js", {"items": [{"id": variant_id, "quantity": 1}]}
    )
    if add_response.status in (404, 422) and (
        cart_error := try_decode_json(add_response.body, CartErrorResponse)
    ):
        raise StorefrontError(
            CheckoutStep.CART,
            add_response,
            StorefrontErrorCode.PRODUCT_REJECTED,
            strip_html(cart_error.description),
        )
    decode_response(add_response, dict, CheckoutStep.CART)
    response = yield build_json_get(f"{site.url}cart.js")
    if not decode_response(response, AjaxCart, CheckoutStep.CART).item_count:
        raise StorefrontError(CheckoutStep.CART, response, StorefrontErrorCode.CART_EMPTIED)


def _fetch_shipping_rates(
    site: StorefrontSite, postcode: str | None
) -> ProbeCoroutine[list[str] | None]:
    """Poll for asynchronous rates first, because Shopify throttles the blocking endpoint."""
    destination_postcode = postcode or DEFAULT_POSTCODE
    address = {
        "zip": format_postcode(destination_postcode),
        "country": "Brazil",
        "province": get_postcode_state(destination_postcode),
    }
    query = urlencode({f"shipping_address[{name}]": value for name, value in address.items()})
    response = yield build_json_post(f"{site.url}cart/prepare_shipping_rates.json?{query}", {})
    if response.status == 422:
        return _handle_rejected_quote(response, postcode)
    if response.status not in (200, 202):
        raise build_response_error(response, CheckoutStep.SHIPPING)
    for path in ("async_shipping_rates", "async_shipping_rates", "shipping_rates"):
        response = yield build_json_get(f"{site.url}cart/{path}.json?{query}")
        if response.status == 422:
            return _handle_rejected_quote(response, postcode)
        if response.status in (200, 202) and response.body.strip() in (b"", b"null"):
            continue
        if (
            rates := decode_response(response, ShippingQuote, CheckoutStep.SHIPPING).shipping_rates
        ) is not None:
            return [strip_html(rate.name) for rate in rates]
    raise StorefrontError(CheckoutStep.SHIPPING, response, StorefrontErrorCode.QUOTE_PENDING)


def _handle_rejected_quote(response: ProbeResponse, postcode: str | None) -> list[str]:
    """Handle a 422. Field keys mean an invalid address; `error` means rates only at checkout."""
    errors = try_decode_json(response.body, dict)
    if not errors or "error" in errors:
        raise StorefrontError(CheckoutStep.SHIPPING, response, StorefrontErrorCode.QUOTE_PENDING)
    if postcode:
        raise StorefrontError(
            CheckoutStep.SHIPPING, response, StorefrontErrorCode.POSTCODE_REJECTED
        )
    return []


def _check_checkout_redirect(site: StorefrontSite) -> ProbeCoroutine[bool]:
    """Return whether `/checkout` redirects to a checkout page, without following it."""
    response = yield ProbeRequest(url=f"{site.url}checkout", follow_redirects=False)
    location = response.headers.get("location", "")
    if response.error or response.status >= 500 or response.status in (402, 404, 410):
        raise build_response_error(response, CheckoutStep.PAYMENT)
    # Bot protection does not affect shoppers, and the cart has already worked.
    if not location or any(path in location for path in _BOT_PROTECTION_PATHS):
        return True
    return urlsplit(location.replace("[", "")).path.rstrip("/") not in ("", "/cart", "/password")


def detect_storefront(page: StorefrontPage) -> StorefrontSite | None:
    powered_by = page.get_header("powered-by").lower()
    if "hydrogen" in powered_by:  # a headless storefront lacks the cart and catalog routes
        return None
    has_signature = any(signature in page.response.body for signature in _SIGNATURES)
    if has_signature or "shopify" in powered_by or page.get_header("x-shopid"):
        return StorefrontSite(PLATFORM.name, page.origin)
    return None


SHOPIFY_STOREFRONT = StorefrontAdapter(
    platform=PLATFORM.name,
    label=PLATFORM.label,
    detect_storefront=detect_storefront,
    list_products=list_products,
    fetch_product=fetch_product,
    fetch_stock=fetch_stock,
    check_cart=check_cart,
    buy_button_selectors=("form[action*='/cart/add'] [name=add]",),
    checkout_button_selectors=("button[name=checkout]", "input[name=checkout]"),
    pay_button_selectors=("#checkout-pay-button",),
)
