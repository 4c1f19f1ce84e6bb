"""Nuvemshop's public storefront: catalog, cart and shipping quote.

There is no public product API, but pages embed each variant's data. Payment methods are not
checked, because they appear only after contact details are submitted.
"""

import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct
from selectolax.lexbor import LexborNode

from app.core.html import parse_html
from app.core.http.probe_types import ProbeCoroutine, ProbeResponse
from app.platforms.nuvemshop import PLATFORM
from app.platforms.pictures import parse_picture_url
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
)
from app.platforms.storefront.client import (
    build_form_post,
    decode_response,
    fetch_page,
    fetch_sitemap,
    get_min_price,
    to_optional_cents,
    try_decode_json,
)
from app.platforms.storefront.pages import StorefrontPage, strip_html
from app.platforms.storefront.structured_data import parse_structured_product
from app.platforms.types import StockLevel

MAX_SAMPLED_PAGES = 6
MAX_PAGES = 300

_PRODUCT_PATH_PATTERN = re.compile(r"^/(?:\w\w/)?produc?tos/[^/]+/?$")

# Image URLs are not signatures: stores that have migrated keep them. Each pattern starts with a
# literal, which keeps the search of a long page fast.
_SIGNATURES = (
    re.compile(rb"LS\.(?<!\wLS\.)(?:store|ready)\b"),
    re.compile(rb"mitiendanube\.com/[^\"']{1,200}\.js"),
)


class Variant(Struct):
    id: int
    product_id: int
    available: bool
    sku: str | None = None
    stock: int | None = None  # None: unlimited
    price_number: float | None = None
    contact: bool = False  # the price is on request
    is_visible: bool = True
    option0: str | None = None
    option1: str | None = None
    option2: str | None = None
    image_url: Any = None

    @property
    def options(self) -> list[str]:
        return [option for option in (self.option0, self.option1, self.option2) if option]

    @property
    def is_purchasable(self) -> bool:
        return self.available and self.is_visible and not self.contact


@dataclass
class CatalogItem:
    url: str
    title: str
    variants: list[Variant]
    sells_online: bool = True


class CartLine(Struct):
    id: int


class CartPayload(Struct):
    products: list[CartLine] = []
    checkout_enabled: bool = True


class AddToCartResponse(Struct):
    success: bool
    cart: CartPayload | None = None


class ShippingQuote(Struct):
    success: bool
    html: str = ""
    error: str | None = None


def list_products(site: StorefrontSite) -> ProbeCoroutine[list[Product]]:
    listing = page = yield from fetch_page(f"{site.url}produtos/")
    # Sold-out products may fill the first pages.
    for next_number in range(2, MAX_SAMPLED_PAGES + 2):
        products = list(map(_to_product, _parse_product_cards(page))) if page else []
        if any(product.is_purchasable for product in products):
            return sorted(products, key=lambda product: not product.is_purchasable)[:SAMPLE_SIZE]
        if not products:
            break
        page = yield from fetch_page(f"{site.url}produtos/?page={next_number}")
    linked_urls = _filter_product_urls(listing.list_links()) if listing else []
    urls = linked_urls or _filter_product_urls((yield from fetch_sitemap(site.url)).urls)
    items = yield from _fetch_catalog_items(
        urls[:MAX_SAMPLED_PAGES], StorefrontErrorCode.NO_BUY_BUTTON
    )
    return [_to_product(item) for item in items]


def fetch_product(
    site: StorefrontSite, page: StorefrontPage, key: str | None
) -> ProbeCoroutine[Product | None]:
    yield from ()
    item = parse_catalog_item(page)
    return _to_product(item) if item else parse_structured_product(page)


def fetch_stock(site: StorefrontSite) -> ProbeCoroutine[list[StockLevel]]:
    """Read the listing pages' cards, then fetch each sitemap product that they did not cover."""
    sitemap = yield from fetch_sitemap(site.url)
    if not sitemap.is_complete:
        raise StorefrontError(CheckoutStep.PRODUCT, None, StorefrontErrorCode.NO_CATALOG)
    items: dict[str, CatalogItem] = {}
    for number in range(1, MAX_PAGES + 1):
        listing = yield from fetch_page(f"{site.url}produtos/?page={number}")
        cards = (
            {_extract_handle(item.url): item for item in _parse_product_cards(listing)}
            if listing
            else {}
        )
        if cards.keys() <= items.keys():
            break
        items |= cards
    missing = {
        _extract_handle(url): url
        for url in _filter_product_urls(sitemap.urls)
        if _extract_handle(url) not in items
    }
    if len(missing) > MAX_PAGES:
        raise StorefrontError(CheckoutStep.PRODUCT, None, StorefrontErrorCode.CATALOG_TOO_LARGE)
    other_items = yield from _fetch_catalog_items(
        list(missing.values()), StorefrontErrorCode.NO_CATALOG
    )
    all_items = [*items.values(), *other_items]
    return list(
        {
            variant.id: _to_stock_level(item, variant)
            for item in all_items
            for variant in item.variants
        }.values()
    )


def parse_catalog_item(page: StorefrontPage) -> CatalogItem | None:
    """Parse only the main product's container, because related products embed variants too."""
    variants = _parse_variants(page.tree.css_first("#single-product[data-variants]"))
    if not variants:
        return None
    catalog_only_button = page.tree.css_first("#product_form .js-addtocart.catalog")
    title = page.get_text("#single-product h1") or page.get_text("h1") or page.get_text("title")
    return CatalogItem(page.url, title, variants, sells_online=catalog_only_button is None)


def _fetch_catalog_items(
    urls: list[str], markup_error_code: StorefrontErrorCode
) -> ProbeCoroutine[list[CatalogItem]]:
    """Raise `markup_error_code` for a page whose theme does not embed its variants."""
    items = []
    for url in urls:
        if page := (yield from fetch_page(url)):
            item = parse_catalog_item(page)
            if item is None:
                raise StorefrontError(CheckoutStep.PRODUCT, page.response, markup_error_code)
            items.append(item)
    return items


def _parse_product_cards(page: StorefrontPage) -> list[CatalogItem]:
    items = []
    for card in page.tree.css(".js-item-product"):
        link, name = card.css_first("a[href]"), card.css_first(".js-item-name")
        url = page.resolve_link(link.attributes.get("href")) if link else None
        if url and name and (variants := _parse_variants(card.css_first("[data-variants]"))):
            items.append(CatalogItem(url, strip_html(name.text()), variants))
    return items


def _parse_variants(node: LexborNode | None) -> list[Variant] | None:
    return (
        try_decode_json(node.attributes.get("data-variants") or "", list[Variant]) if node else None
    )


def _filter_product_urls(urls: list[str]) -> list[str]:
    return [url for url in urls if _PRODUCT_PATH_PATTERN.match(urlsplit(url).path)]


def _extract_handle(url: str) -> str:
    return urlsplit(url).path.rstrip("/").rpartition("/")[2]


def _to_product(item: CatalogItem) -> Product:
    return Product(
        key=str(item.variants[0].product_id),
        title=item.title,
        url=item.url,
        price_cents=get_min_price(
            (to_optional_cents(variant.price_number), variant.available)
            for variant in item.variants
        ),
        in_stock=any(variant.available for variant in item.variants),
        on_sale=item.sells_online and not all(variant.contact for variant in item.variants),
    )


def _to_stock_level(item: CatalogItem, variant: Variant) -> StockLevel:
    options = ", ".join(variant.options)
    return StockLevel(
        key=str(variant.id),
        sku=strip_html(variant.sku or "") or None,
        title=strip_html(f"{item.title} ({options})" if options else item.title),
        quantity=variant.stock,
        in_stock=variant.available,
        price_cents=to_optional_cents(variant.price_number),
        on_sale=item.sells_online and variant.is_visible and not variant.contact,
        url=item.url,
        picture_url=parse_picture_url(variant.image_url),
    )


def check_cart(visit: CartVisit) -> ProbeCoroutine[Cart]:
    site, page, postcode = visit.site, visit.page, visit.postcode
    item = parse_catalog_item(page)
    if item is None:
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.NO_BUY_BUTTON)
    variant = next((variant for variant in item.variants if variant.is_purchasable), None)
    if variant is None:
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.PRODUCT_REJECTED)
    headers = {
        "X-Requested-With": "XMLHttpRequest",
        "Origin": site.url.rstrip("/"),
        "Referer": page.url,
    }
    add_response = yield build_form_post(
        f"{site.url}comprar/", _build_add_to_cart_form(variant, visit.quantity), headers
    )
    cart = _parse_cart(add_response)
    fields = {
        "zipcode": postcode or DEFAULT_POSTCODE,
        "variant_id": variant.id,
        "quantity": 1,
    }
    quote_response = yield build_form_post(f"{site.url}frete/", fields, headers)
    removal = {f"quantity[{line.id}]": 0 for line in cart.products}
    yield build_form_post(f"{site.url}cart/update/", removal, headers)
    objection = None if cart.checkout_enabled else ""
    shipping = _parse_shipping_options(quote_response, postcode)
    return Cart(shipping=shipping, can_quote=shipping is not None, objection=objection)


def _build_add_to_cart_form(variant: Variant, quantity: int) -> dict[str, object]:
    choices = {f"variation[{index}]": option for index, option in enumerate(variant.options)}
    return {
        "add_to_cart": variant.product_id,
        "quantity": quantity,
        "add_to_cart_enhanced": 1,
        **choices,
    }


def _parse_cart(response: ProbeResponse) -> CartPayload:
    add_response = decode_response(response, AddToCartResponse, CheckoutStep.CART)
    if not add_response.success:
        raise StorefrontError(CheckoutStep.CART, response, StorefrontErrorCode.PRODUCT_REJECTED)
    if not add_response.cart or not add_response.cart.products:
        raise StorefrontError(CheckoutStep.CART, response, StorefrontErrorCode.CART_EMPTIED)
    return add_response.cart


def _parse_shipping_options(response: ProbeResponse, postcode: str | None) -> list[str] | None:
    """Return None if the theme renders options in markup that is not recognized."""
    quote = decode_response(response, ShippingQuote, CheckoutStep.SHIPPING)
    if quote.error == "invalid-zipcode" and postcode:
        raise StorefrontError(
            CheckoutStep.SHIPPING, response, StorefrontErrorCode.POSTCODE_REJECTED
        )
    tree = parse_html(quote.html)
    inputs = tree.css("input.js-shipping-method")
    if not inputs and ("R$" in quote.html or tree.css_first("input[type=radio]")):
        return None
    return [strip_html(option.attributes.get("data-name") or "") for option in inputs]


def detect_storefront(page: StorefrontPage) -> StorefrontSite | None:
    has_signature = any(signature.search(page.response.body) for signature in _SIGNATURES)
    if has_signature or "store_session_payload" in page.get_header("set-cookie"):
        return StorefrontSite(PLATFORM.name, page.origin)
    return None


NUVEMSHOP_STOREFRONT = StorefrontAdapter(
    platform=PLATFORM.name,
    label=PLATFORM.label,
    detect_storefront=detect_storefront,
    list_products=list_products,
    fetch_product=fetch_product,
    fetch_stock=fetch_stock,
    check_cart=check_cart,
    buy_button_selectors=(".js-addtocart",),
    checkout_button_selectors=("[name=go_to_checkout]",),
)
