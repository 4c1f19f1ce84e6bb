"""Fetches the stock of every Shein listing. A product (SPU) has colours (SKC), with sizes (SKU)."""

from collections import Counter
from functools import partial
from itertools import batched
from operator import itemgetter

from app.core.http.errors import TransientError
from app.platforms.adapter_helpers import ApiCall, to_optional_str, wrap_with_retries
from app.platforms.base import Json, Seller
from app.platforms.pagination import Listing, Page, PagingMode, Position
from app.platforms.pictures import find_picture_url
from app.platforms.shein import client
from app.platforms.storefront.client import to_optional_cents
from app.platforms.types import StockLevel

PAGE_SIZE = 50


def fetch_stock(seller: Seller) -> list[StockLevel]:
    post_json = wrap_with_retries(partial(client.post_as_seller, seller))
    products = {
        name: post_json("/goods/spu-info", spuName=name, languageList=["pt-br"])
        for name in _fetch_product_names(post_json)
    }
    sizes = [
        (_parse_title(product) or name, colour, size)
        for name, product in products.items()
        for colour in product["skcInfoList"]
        for size in colour["skuInfoList"]
    ]
    codes = [size["skuCode"] for *_, size in sizes]
    quantities = _fetch_quantities(post_json, codes)
    # A SKU that a second request also omits has no stock record, and so nothing to sell.
    quantities.update(_fetch_quantities(post_json, [c for c in codes if c not in quantities]))
    if codes and not quantities:
        raise TransientError("incomplete_stock")
    return [
        _to_stock_level(title, colour, size, quantities.get(size["skuCode"]))
        for title, colour, size in sizes
    ]


def _fetch_product_names(post_json: ApiCall) -> list[str]:
    """Return the distinct SPU names. The listing has one entry per colour."""

    def fetch_page(position: Position) -> Page[Json]:
        path = "/openapi-business-backend/product/query"
        info = post_json(path, pageNum=position.page_number, pageSize=PAGE_SIZE)
        return Page((info or {}).get("data") or ())

    listing = Listing(
        fetch_page=fetch_page, get_key=itemgetter("skcName"), mode=PagingMode.PAGE_NUMBER
    )
    return list(dict.fromkeys(entry["spuName"] for entry in listing.fetch_all_rows()))


def _fetch_quantities(post_json: ApiCall, codes: list[str]) -> Counter[str]:
    quantities: Counter[str] = Counter()
    for batch in batched(codes, 100):
        info = post_json("/stock/stock-query", skuCodeList=batch, invType="VI")
        # The documentation shows both a list and a single object.
        for entry in info if isinstance(info, list) else [info or {}]:
            for inventory in entry.get("goodsInventory") or ():
                quantities.update(
                    {s["skuCode"]: s["totalUsableInventory"] for s in inventory["skuList"]}
                )
    return quantities


def _parse_title(product: Json) -> str | None:
    return next(
        (name.get("productName") for name in product.get("productMultiNameList") or ()), None
    )


def _parse_options(colour: Json, size: Json) -> list[str]:
    attributes = colour, *(size.get("saleAttributeList") or ())
    names = (attribute.get("attributeValueMultiList") for attribute in attributes)
    return [
        text
        for name in names
        if name and (text := to_optional_str(name[0].get("attributeValueName")))
    ]


def _parse_price(size: Json) -> int | None:
    """Return the price in Brazil. `specialPrice` is 0 or null unless there is a promotion."""
    prices = (
        price.get("specialPrice") or price.get("basePrice")
        for price in size.get("priceInfoList") or ()
        if price.get("site") == "shein-br"
    )
    return to_optional_cents(next(prices, None))


def _to_stock_level(title: str, colour: Json, size: Json, quantity: int | None) -> StockLevel:
    is_listed = any(
        listing["shelfStatus"] == 1 for listing in colour.get("shelfStatusInfoList") or ()
    )
    return StockLevel(
        key=size["skuCode"],
        sku=to_optional_str(size.get("supplierSku")),
        title=" · ".join([title, *_parse_options(colour, size)]),
        quantity=quantity,
        in_stock=(quantity or 0) > 0,
        on_sale=is_listed and size.get("mallState") == 1,
        listing_id=to_optional_str(colour.get("skcName")),
        price_cents=_parse_price(size),
        picture_url=find_picture_url(
            "skcImageInfoList[?imageType=='MAIN'] | [0].imageSmallUrl || [0].imageUrl", colour
        ),
    )
