"""The client of WooCommerce's public Store API, and the catalog read through it."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import batched, count
from typing import Annotated, Any
from urllib.parse import urlencode

from msgspec import Meta, Struct, structs

from app.core.http.probe_types import ProbeCoroutine, ProbeResponse
from app.platforms.pictures import parse_picture_url
from app.platforms.storefront import client
from app.platforms.storefront.base import (
    SAMPLE_SIZE,
    CheckoutStep,
    Product,
    StorefrontError,
    StorefrontErrorCode,
    StorefrontSite,
)
from app.platforms.storefront.client import to_optional_cents
from app.platforms.storefront.pages import StorefrontPage, resolve_same_site_url, strip_html
from app.platforms.storefront.structured_data import (
    parse_fallback_product,
    parse_structured_product,
)
from app.platforms.types import StockLevel

_ERROR_CODE_MAP = {
    "rest_no_route": StorefrontErrorCode.STOREFRONT_DISABLED,
    "rate_limit_exceeded": StorefrontErrorCode.THROTTLED,
} | dict.fromkeys(
    (
        "product_out_of_stock",
        "product_partially_out_of_stock",
        "product_not_purchasable",
        "product_invalid_quantity",
        "cart_invalid_product",
        "missing_variation_data",
        "invalid_variation_data",
        "variation_id_from_variation_data",
        "missing_attributes",
        "add_to_cart_error",  # a plugin requires an extra field
    ),
    StorefrontErrorCode.PRODUCT_REJECTED,
)

PAGE_SIZE = 100
MAX_SAMPLED_PAGES = 6
_PRODUCT_LINK_SELECTOR = (
    "a.woocommerce-LoopProduct-link, .product h2 a, .product h3 a, .product-title a"
)
MAX_ITEMS = 50_000
_UNLIMITED_QUANTITY = 9999
_PURCHASABLE_TYPES = ("simple", "variable")
# A store that hides sold-out products lists them only with this filter. Listing every status in one
# request would omit the statuses that plugins add.
_SOLD_OUT_FILTER = {"stock_status": "outofstock"}


class StoreApiErrorResponse(Struct):
    code: str
    message: str = ""

    @property
    def error_code(self) -> StorefrontErrorCode | None:
        return _ERROR_CODE_MAP.get(self.code.removeprefix("woocommerce_rest_"))


class StoreApiClosedError(StorefrontError):
    """WordPress itself, not a firewall, denies the route to guests or does not have it."""


class PageLink(Struct):
    link: str


class StoreApiClient:
    """One shopper's session with the Store API. `last_response` is the most recent response."""

    last_response: ProbeResponse

    def __init__(self, site: StorefrontSite) -> None:
        self._rest_route_root = f"{site.url}?rest_route=/"
        self._root = site.api or f"{site.url}wp-json/"
        self._session: dict[str, str] = {}

    def get_json[Schema](
        self, path: str, schema: type[Schema], step: CheckoutStep, **query: Any
    ) -> ProbeCoroutine[Schema]:
        self._record_response(
            (yield client.build_json_get(self._build_url(path, query), self._session))
        )
        if self._root != self._rest_route_root and self._is_html_response():
            # With plain permalinks, `/wp-json/` returns the home page or the server's 404.
            self._root = self._rest_route_root
            return (yield from self.get_json(path, schema, step, **query))
        return self._decode_response(schema, step)

    def post_json[Schema](
        self, path: str, schema: type[Schema], step: CheckoutStep, **body: Any
    ) -> ProbeCoroutine[Schema]:
        self._record_response(
            (yield client.build_json_post(self._build_url(path, {}), body, self._session))
        )
        return self._decode_response(schema, step)

    def search_pages(self, source_text: str) -> ProbeCoroutine[list[str]]:
        """Return the URLs of the published pages whose source contains `source_text`."""
        query = {"search": source_text, "_fields": "link", "per_page": PAGE_SIZE}
        response = yield client.build_json_get(self._build_url("pages", query, "wp/v2"))
        pages = client.decode_response(response, list[PageLink], CheckoutStep.PAYMENT)
        return [page.link for page in pages]

    def _build_url(self, path: str, query: dict[str, Any], namespace: str = "wc/store/v1") -> str:
        url = f"{self._root}{namespace}/{path}"
        return f"{url}{'&' if '?' in url else '?'}{urlencode(query)}" if query else url

    def _record_response(self, response: ProbeResponse) -> None:
        self.last_response = response
        # Before WooCommerce 9.3, a cart token without a nonce is rejected.
        for name in ("cart-token", "nonce"):
            if value := response.headers.get(name):
                self._session[name] = value

    def _is_html_response(self) -> bool:
        return (
            self.last_response.status in (200, 404)
            and client.try_decode_json(self.last_response.body, object) is None
        )

    def _decode_response[Schema](self, schema: type[Schema], step: CheckoutStep) -> Schema:
        if client.is_successful(self.last_response):
            decoded = client.try_decode_json(self.last_response.body, schema)
            if decoded is not None:
                return decoded
        api_error = client.try_decode_json(self.last_response.body, StoreApiErrorResponse)
        if api_error is None:
            raise client.build_route_error(self.last_response, step)
        error_code = (
            api_error.error_code or client.build_response_error(self.last_response, step).error_code
        )
        if api_error.code == "rest_invalid_param" and step is CheckoutStep.SHIPPING:
            error_code = StorefrontErrorCode.POSTCODE_REJECTED
        # The JSON message is what a shopper would see, so it is evaluated as an error page.
        headers = {**self.last_response.headers, "content-type": "text/html; charset=utf-8"}
        html_response = replace(
            self.last_response,
            headers=headers,
            body=f"<h1>{strip_html(api_error.message)}".encode(),
        )
        is_closed = api_error.code == "rest_no_route" or (
            self.last_response.status in (401, 403) and "nonce" not in api_error.code
        )
        error_type = StoreApiClosedError if is_closed else StorefrontError
        raise error_type(step, html_response, error_code, strip_html(api_error.message, 200))


class Prices(Struct):
    price: str | int | None = None
    currency_code: str | None = None
    currency_minor_unit: Annotated[int, Meta(ge=0, le=8)] = 2


class StockAvailability(Struct):
    text: str = ""  # as on the product's page, such as "25 em estoque"


class QuantityLimits(Struct):
    maximum: float | None = None


class Image(Struct):
    thumbnail: Any = None


class CatalogItem(Struct):
    id: int
    name: str
    permalink: str
    prices: Prices
    is_purchasable: bool
    is_in_stock: bool
    type: str = "simple"
    sku: str = ""
    parent: int = 0
    variation: str = ""
    is_on_backorder: bool = False
    stock_availability: StockAvailability | None = None  # absent in old releases
    low_stock_remaining: float | None = None
    add_to_cart: QuantityLimits | None = None
    # PHP encodes a list from which an entry was filtered as an object.
    images: list[Image | None] | dict[str, Image | None] | None = None

    @property
    def picture_url(self) -> str | None:
        images = self.images.values() if isinstance(self.images, dict) else self.images or ()
        return next((parse_picture_url(image.thumbnail) for image in images if image), None)


def list_products(site: StorefrontSite) -> ProbeCoroutine[list[Product]]:
    api = StoreApiClient(site)
    query = {"per_page": SAMPLE_SIZE, "orderby": "popularity", "catalog_visibility": "visible"}
    try:
        items = yield from search_catalog(api, stock_status="instock", **query)
        items = items or (yield from search_catalog(api, **query))
    except StorefrontError as error:
        # The classic checkout sells without the Store API.
        if error.error_code is not StorefrontErrorCode.THROTTLED and not api.last_response.error:
            with suppress(StorefrontError):
                if products := (yield from _list_page_products(site)):
                    return products
        raise
    return [_to_product(site, item) for item in items if item.type in _PURCHASABLE_TYPES]


def _list_page_products(site: StorefrontSite) -> ProbeCoroutine[list[Product]]:
    listing = yield from client.fetch_page(f"{site.url}?post_type=product")
    urls = listing.list_links(_PRODUCT_LINK_SELECTOR) if listing else []
    products = []
    for url in urls[:MAX_SAMPLED_PAGES]:
        page = yield from client.fetch_page(url)
        product_id = _parse_product_id(page) if page else None
        if page and product_id and (product := parse_structured_product(page)):
            products.append(structs.replace(product, key=product_id))
    return products


def fetch_product(
    site: StorefrontSite, page: StorefrontPage, key: str | None
) -> ProbeCoroutine[Product | None]:
    page_product_id = _parse_product_id(page)
    if not page_product_id and (
        structured_product := parse_structured_product(page)
    ):  # a theme with no classes on <body>
        return structured_product
    if not (product_id := page_product_id or key) or not product_id.isdecimal():
        return None
    api = StoreApiClient(site)
    try:
        items = yield from search_catalog(api, include=product_id)
        items = items or (yield from search_catalog(api, include=product_id, **_SOLD_OUT_FILTER))
    except StorefrontError as error:
        return parse_fallback_product(page, product_id, error)
    if not items:
        return None
    product = _to_product(site, items[0])
    if not page_product_id and product.url != page.url:
        raise StorefrontError(
            CheckoutStep.PRODUCT, page.response, StorefrontErrorCode.PRODUCT_MOVED, product.url
        )
    if page.response.status == 404:
        raise StorefrontError(
            CheckoutStep.PRODUCT, page.response, StorefrontErrorCode.PRODUCT_PAGE_MISSING
        )
    if page.response.status != 200:
        raise StorefrontError(CheckoutStep.PRODUCT, page.response)
    return product


def fetch_stock(site: StorefrontSite) -> ProbeCoroutine[list[StockLevel]]:
    api = StoreApiClient(site)
    items = yield from _fetch_all_items(api)
    levels = [item for item in items if item.type not in ("variable", "grouped", "external")]
    parents = [str(item.id) for item in items if item.type == "variable"]
    for batch in batched(parents, PAGE_SIZE):
        levels += yield from _fetch_all_items(api, type="variation", parent=",".join(batch))
    return [_to_stock_level(site, item) for item in levels]


def search_catalog(api: StoreApiClient, **query: Any) -> ProbeCoroutine[list[CatalogItem]]:
    return (yield from api.get_json("products", list[CatalogItem], CheckoutStep.PRODUCT, **query))


def _fetch_all_items(api: StoreApiClient, **query: Any) -> ProbeCoroutine[list[CatalogItem]]:
    items = yield from _fetch_item_pages(api, **query)
    if all(item.is_in_stock for item in items):
        items += yield from _fetch_item_pages(api, **query, **_SOLD_OUT_FILTER)
    return list({item.id: item for item in items}.values())


def _fetch_item_pages(api: StoreApiClient, **query: Any) -> ProbeCoroutine[list[CatalogItem]]:
    """Fetch every page. Raise `CATALOG_CHANGED` if the total changes, since pages have shifted."""
    items: dict[int, CatalogItem] = {}
    totals = set()
    for page in count(1):
        page_items = yield from search_catalog(
            api, per_page=PAGE_SIZE, page=page, orderby="id", order="asc", **query
        )
        items |= {item.id: item for item in page_items}
        totals.add(total := api.last_response.headers.get("x-wp-total", ""))
        if len(page_items) < PAGE_SIZE or str(len(items)) == total:
            break
        if page * PAGE_SIZE >= MAX_ITEMS:
            raise StorefrontError(CheckoutStep.PRODUCT, None, StorefrontErrorCode.CATALOG_TOO_LARGE)
    if totals - {str(len(items)), ""}:
        raise StorefrontError(CheckoutStep.PRODUCT, None, StorefrontErrorCode.CATALOG_CHANGED)
    return list(items.values())


def _parse_product_id(page: StorefrontPage) -> str | None:
    classes = page.head.get_attribute("body", "class")
    match = re.search(r"\bpostid-(\d+)", classes)
    return match[1] if match and "single-product" in classes else None


def _to_product(site: StorefrontSite, item: CatalogItem) -> Product:
    return Product(
        key=str(item.id),
        title=strip_html(item.name),
        url=_build_product_url(site, item),
        price_cents=_parse_price(item),
        currency=item.prices.currency_code,
        in_stock=item.is_in_stock,
        # An external or grouped product is bought elsewhere, and never "purchasable".
        on_sale=item.is_purchasable or item.type not in _PURCHASABLE_TYPES,
    )


def _to_stock_level(site: StorefrontSite, item: CatalogItem) -> StockLevel:
    return StockLevel(
        key=str(item.id),
        sku=strip_html(item.sku) or None,
        title=strip_html(f"{item.name} ({item.variation})" if item.variation else item.name),
        quantity=_parse_quantity(item),
        in_stock=item.is_in_stock,
        on_sale=item.is_purchasable,
        price_cents=_parse_price(item),
        url=_build_product_url(site, item),
        picture_url=item.picture_url,
    )


def _parse_price(item: CatalogItem) -> int | None:
    price = to_optional_cents(item.prices.price)
    return price and price // 10**item.prices.currency_minor_unit


def _parse_quantity(item: CatalogItem) -> int | None:
    if item.is_on_backorder:
        return None
    if item.low_stock_remaining is not None:
        return int(item.low_stock_remaining)
    # The most that a cart accepts is the stock or a plugin's per-order limit, whichever is lower.
    # It only corroborates the number in the availability text, which a store may have rewritten.
    max_quantity = item.add_to_cart and item.add_to_cart.maximum
    text = item.stock_availability.text if item.stock_availability else ""
    numbers = re.findall(r"\d+", strip_html(text))
    if not max_quantity or max_quantity == _UNLIMITED_QUANTITY or len(numbers) != 1:
        return None
    return int(numbers[0]) if max_quantity <= int(numbers[0]) < 10**9 else None


def _build_product_url(site: StorefrontSite, item: CatalogItem) -> str:
    return resolve_same_site_url(site.url, item.permalink) or f"{site.url}?p={item.id}"
