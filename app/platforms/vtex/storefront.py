"""VTEX's public storefront: catalog search and cart simulation.

Catalog quantities are rounded, so only zero and non-zero are reliable. A simulation returns stock,
shipping and payment methods in one request, and stores nothing.
"""

import re
from collections.abc import Sequence
from itertools import batched
from typing import Any
from urllib.parse import quote, urlsplit

from msgspec import Struct, field

from app.core.http.probe_types import ProbeCoroutine, ProbeRequest
from app.platforms.pictures import find_picture_url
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
    build_json_get,
    build_json_post,
    decode_response,
    get_min_price,
    to_optional_cents,
)
from app.platforms.storefront.pages import StorefrontPage, strip_html
from app.platforms.storefront.structured_data import fetch_api_product
from app.platforms.types import StockLevel
from app.platforms.vtex import PLATFORM

SEARCH_PATH = "api/catalog_system/pub/products/search"
PAGE_SIZE = 50
MAX_OFFSET = 2500  # VTEX's pagination limit

_STORE_SELLER_ID = "1"  # the store's own seller id
_MAX_THIRD_PARTY_SELLERS = 5  # simulated per SKU
_MAX_TRACKED_SKUS = 200  # per product; their prices are stored between checks

_ASSETS_SELECTOR = ", ".join(
    f'script[src*="{host}/"], link[href*="{host}/"]'
    for host in (".vteximg.com.br", ".vtexassets.com")
)


class Offer(Struct, rename="pascal"):
    available_quantity: int
    price: float | None = None


class SkuSeller(Struct, rename="camel"):
    seller_id: str
    offer: Offer = field(name="commertialOffer")  # sic


class SkuReference(Struct, rename="pascal"):
    value: str | None = None


class Sku(Struct, rename="camel"):
    item_id: str
    sellers: list[SkuSeller]
    name: str = ""
    reference_id: list[SkuReference] | None = None
    images: Any = None

    @property
    def lookup_key(self) -> str:
        """`item_id`, followed by the third-party seller ids, separated by spaces."""
        seller_ids = {seller.seller_id for seller in self.sellers} - {_STORE_SELLER_ID}
        return " ".join([self.item_id, *sorted(seller_ids)[:_MAX_THIRD_PARTY_SELLERS]])

    @property
    def in_stock_sellers(self) -> list[SkuSeller]:
        return [seller for seller in self.sellers if seller.offer.available_quantity > 0]

    @property
    def price_cents(self) -> int | None:
        return get_min_price(
            (to_optional_cents(seller.offer.price), True) for seller in self.in_stock_sellers
        )


class CatalogItem(Struct, rename="camel"):
    product_id: str
    product_name: str
    link_text: str
    items: list[Sku]


class SimulationLine(Struct):
    id: str = ""
    availability: str | None = None


class NamedEntity(Struct):
    id: str | int
    name: str


class LogisticsInfo(Struct):
    slas: list[NamedEntity] = []


class PaymentData(Struct, rename="camel"):
    payment_systems: list[NamedEntity] | None = None


class Simulation(Struct, rename="camel"):
    items: list[SimulationLine]
    logistics_info: list[LogisticsInfo] = []
    payment_data: PaymentData | None = None


def list_products(site: StorefrontSite) -> ProbeCoroutine[list[Product]]:
    items = yield from _search_catalog(site, f"?O=OrderByTopSaleDESC&_from=0&_to={SAMPLE_SIZE - 1}")
    return [_to_product(site, item) for item in items]


def fetch_product(
    site: StorefrontSite, page: StorefrontPage, key: str | None
) -> ProbeCoroutine[Product | None]:
    return fetch_api_product(page, key, _find_product(site, page))


def _find_product(site: StorefrontSite, page: StorefrontPage) -> ProbeCoroutine[Product | None]:
    item = yield from fetch_catalog_item(site, page.url)
    return _to_product(site, item) if item else None


def fetch_catalog_item(site: StorefrontSite, url: str) -> ProbeCoroutine[CatalogItem | None]:
    path = re.search(r"/[^/]+/p/?$", urlsplit(url).path)
    items = (yield from _search_catalog(site, path[0].rstrip("/"))) if path else []
    return items[0] if items else None


def fetch_stock(site: StorefrontSite) -> ProbeCoroutine[list[StockLevel]]:
    items: dict[str, CatalogItem] = {}
    totals = set()
    for start in range(0, MAX_OFFSET + 1, PAGE_SIZE):
        query = f"?O=OrderByNameASC&_from={start}&_to={start + PAGE_SIZE - 1}"
        response = yield build_json_get(f"{site.url}{SEARCH_PATH}{query}")
        page_items = decode_response(response, list[CatalogItem], CheckoutStep.PRODUCT)
        items |= {item.product_id: item for item in page_items}
        totals.add(total := response.headers.get("resources", "").rpartition("/")[2])
        if total.isdecimal() and int(total) > MAX_OFFSET + PAGE_SIZE:
            break
        if len(page_items) < PAGE_SIZE or str(len(items)) == total:
            if totals - {str(len(items)), ""}:
                raise StorefrontError(
                    CheckoutStep.PRODUCT, None, StorefrontErrorCode.CATALOG_CHANGED
                )
            return [
                _to_stock_level(site, item, sku) for item in items.values() for sku in item.items
            ]
    raise StorefrontError(CheckoutStep.PRODUCT, None, StorefrontErrorCode.CATALOG_TOO_LARGE)


def _search_catalog(site: StorefrontSite, url_suffix: str) -> ProbeCoroutine[list[CatalogItem]]:
    return decode_response(
        (yield build_json_get(f"{site.url}{SEARCH_PATH}{url_suffix}")),
        list[CatalogItem],
        CheckoutStep.PRODUCT,
    )


def _to_product(site: StorefrontSite, item: CatalogItem) -> Product:
    # A sold-out offer has price zero.
    prices = {sku.item_id: sku.price_cents for sku in item.items if sku.in_stock_sellers}
    return Product(
        key=item.product_id,
        title=strip_html(item.product_name),
        url=_build_product_url(site, item),
        price_cents=get_min_price((price, True) for price in prices.values()),
        variant_prices={id_: price for id_, price in prices.items() if price}
        if len(prices) <= _MAX_TRACKED_SKUS
        else {},
        in_stock=bool(prices),
        stock_keys=tuple(sku.lookup_key for sku in item.items[:PAGE_SIZE]),
    )


def _to_stock_level(site: StorefrontSite, item: CatalogItem, sku: Sku) -> StockLevel:
    title = f"{item.product_name} ({sku.name})" if len(item.items) > 1 else item.product_name
    return StockLevel(
        key=sku.item_id,
        lookup_key=sku.lookup_key,
        sku=next((strip_html(ref.value) for ref in sku.reference_id or () if ref.value), None),
        title=strip_html(title),
        quantity=None,
        in_stock=bool(sku.in_stock_sellers),
        price_cents=sku.price_cents,
        url=_build_product_url(site, item),
        picture_url=find_picture_url("[0].imageUrl", sku.images),
    )


def _build_product_url(site: StorefrontSite, item: CatalogItem) -> str:
    return f"{site.url}{quote(item.link_text)}/p"


def check_cart(visit: CartVisit) -> ProbeCoroutine[Cart]:
    site, product, postcode = visit.site, visit.product, visit.postcode
    item = yield from fetch_catalog_item(site, product.url)
    lines = [
        {"id": sku.item_id, "quantity": 1, "seller": seller.seller_id}
        for sku in (item.items if item else ())
        for seller in sku.in_stock_sellers
    ]
    if not lines:
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.PRODUCT_REJECTED)
    address = {"country": "BRA", "postalCode": postcode or DEFAULT_POSTCODE}
    response = yield _build_simulation_request(site, items=lines[:1], **address)
    simulation = decode_response(response, Simulation, CheckoutStep.CART)
    availability = simulation.items[0].availability if simulation.items else None
    if availability not in ("available", "cannotBeDelivered"):
        raise StorefrontError(CheckoutStep.CART, response, StorefrontErrorCode.PRODUCT_REJECTED)
    systems = simulation.payment_data.payment_systems if simulation.payment_data else None
    payments = (
        None if systems is None else {str(system.id): strip_html(system.name) for system in systems}
    )
    if availability == "cannotBeDelivered":
        # An undeliverable cart has no total, so missing payment methods are not an error.
        return Cart(shipping=[], payments=payments or None)
    if not simulation.logistics_info:
        return Cart(can_quote=False, payments=payments)
    shipping = [strip_html(sla.name) for info in simulation.logistics_info for sla in info.slas]
    return Cart(shipping=shipping, payments=payments)


def find_sold_out_keys(site: StorefrontSite, keys: Sequence[str]) -> ProbeCoroutine[set[str]]:
    """Return the sold-out `keys`, each a `Sku.lookup_key`.

    A simulation lists a sold-out offer, and omits a deleted SKU or one that the seller lacks.
    """
    offers = [
        {"id": sku_id, "quantity": 1, "seller": seller_id}
        for sku_id, *seller_ids in (key.split(" ") for key in keys)
        for seller_id in (_STORE_SELLER_ID, *seller_ids)
    ]
    lines: list[SimulationLine] = []
    for cart_items in batched(offers, PAGE_SIZE):
        try:
            lines += decode_response(
                (yield _build_simulation_request(site, items=cart_items)),
                Simulation,
                CheckoutStep.PRODUCT,
            ).items
        except StorefrontError as error:
            if error.error_code not in (
                StorefrontErrorCode.ROUTE_NOT_FOUND,
                StorefrontErrorCode.FORBIDDEN,
            ):
                raise
            break  # the endpoint is unavailable, so the catalog decides
    sold_out_ids = {line.id for line in lines if line.availability == "withoutStock"}
    sold_out_ids -= {line.id for line in lines if line.availability == "available"}
    return {key for key in keys if key.partition(" ")[0] in sold_out_ids}


def _build_simulation_request(site: StorefrontSite, **cart: object) -> ProbeRequest:
    return build_json_post(f"{site.url}api/checkout/pub/orderForms/simulation", cart)


def detect_storefront(page: StorefrontPage) -> StorefrontSite | None:
    if "vtex-integrated-store" in page.get_header("x-powered-by"):  # Loja Integrada, not VTEX
        return None
    server_headers = f"{page.get_header('server')} {page.get_header('powered')}".lower()
    if "vtex" in server_headers or any(
        name.startswith("x-vtex-") for name in page.response.headers
    ):
        return StorefrontSite(PLATFORM.name, page.origin)
    if b".vtex" in page.response.body and page.tree.css_first(_ASSETS_SELECTOR):
        return StorefrontSite(PLATFORM.name, page.origin)
    return None


VTEX_STOREFRONT = StorefrontAdapter(
    platform=PLATFORM.name,
    label=PLATFORM.label,
    detect_storefront=detect_storefront,
    list_products=list_products,
    fetch_product=fetch_product,
    fetch_stock=fetch_stock,
    find_sold_out_keys=find_sold_out_keys,
    check_cart=check_cart,
    checkout_button_selectors=("#cart-to-orderform",),
    pay_button_selectors=("#payment-data-submit",),
    exposes_payment_methods=True,
)
