"""Fetches the stock of Bling's active products, net of reservations, over all warehouses."""

import math
from operator import itemgetter

from app.core.money import to_cents
from app.platforms.adapter_helpers import to_optional_str, wrap_with_retries
from app.platforms.base import Json, Seller
from app.platforms.bling import client
from app.platforms.pagination import Listing, PagingMode
from app.platforms.types import StockLevel

_ACTIVE_CRITERION = 2
# Positive, zero and negative balances. The filter defaults to positive, which hides sold-out
# products. In this order, a product that sells out during the fetch is still listed.
_BALANCE_FILTERS = ("1", "0", "2")


def fetch_stock(seller: Seller) -> list[StockLevel]:
    fetch_page = wrap_with_retries(client.fetch_page)
    products = Listing(
        fetch_page=lambda position: fetch_page(
            seller,
            "/produtos",
            {"criterio": _ACTIVE_CRITERION, "filtroSaldoEstoque": position.filter},
            position,
        ),
        get_key=itemgetter("id"),
        mode=PagingMode.PAGE_NUMBER,
        filters=_BALANCE_FILTERS,
    ).fetch_all_rows()
    # Services have no stock, and a parent's balance (format V) is the sum of its variations'.
    return [
        _to_stock_level(product)
        for product in products
        if product["tipo"] == "P" and product["formato"] != "V"
    ]


def _to_stock_level(product: Json) -> StockLevel:
    balance = (product.get("estoque") or {}).get("saldoVirtualTotal")
    quantity = None if balance is None else max(math.ceil(balance), 0)
    return StockLevel(
        key=str(product["id"]),
        sku=to_optional_str(product.get("codigo")),
        title=product["nome"],
        quantity=quantity,
        in_stock=quantity != 0,
        price_cents=to_cents(product["preco"]) if product.get("preco") else None,
    )
