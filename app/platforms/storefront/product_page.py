"""Parses a page's product by weighing its structured data against what it shows."""

from itertools import product
from urllib.parse import urlsplit

from app.core.text import to_single_line
from app.platforms.storefront.base import Product
from app.platforms.storefront.pages import MAX_TITLE_LENGTH, StorefrontPage
from app.platforms.storefront.schema_org import StructuredProduct, list_structured_products
from app.platforms.storefront.visible_product import (
    NEAR_CHARACTERS,
    PriceRole,
    VisibleProduct,
    find_heading,
    parse_visible_details,
)

# OpenCart's button is always enabled. Its stock line is a delay, such as "2-3 Days", at zero stock.
_UNCONDITIONAL_BUTTON_SELECTOR = "#product #button-cart"


def parse_product_page(
    page: StorefrontPage, requires_structured_data: bool = False
) -> Product | None:
    """Return None if the page is not recognizably about one product."""
    heading = find_heading(page)
    sources = list_structured_products(page, heading)
    if requires_structured_data and not sources:
        return None
    visible = parse_visible_details(heading) if heading else VisibleProduct()
    if page.is_excerpt and not (visible.has_buy_button and visible.prices):
        return None  # the rest of the page may contradict the structured data
    shown_price = visible.find_charged_price()
    is_shown = shown_price and (visible.has_stock_evidence or shown_price.offset < NEAR_CHARACTERS)
    if not (sources or is_shown or visible.has_buy_button or visible.has_sold_out_marker):
        return None
    if visible.has_unknown_stock_label and page.tree.css_first(_UNCONDITIONAL_BUTTON_SELECTOR):
        visible.has_buy_button = False
    price_cents = _select_price(sources, visible)
    offers = [offer for source in sources for offer in source.offers]
    regular_prices = (o.regular_price_cents for o in offers if o.price_cents == price_cents)
    titles = (
        *(source.name for source in sources),
        to_single_line(heading.text(), MAX_TITLE_LENGTH) if heading else "",
    )
    return Product(
        key=urlsplit(page.url)._replace(scheme="", netloc="").geturl(),
        title=next(filter(None, titles), None) or page.get_text("title"),
        url=page.url,
        price_cents=price_cents,
        regular_price_cents=visible.find_regular_cents(price_cents or 0)
        or next(filter(None, regular_prices), None),
        currency=next((offer.currency for offer in offers if offer.currency), None)
        or (shown_price.currency if shown_price else None),
        in_stock=_select_stock(sources, visible),
    )


def find_regular_price(page: StorefrontPage, charged_cents: int) -> int | None:
    """Return the price that the page strikes out beside `charged_cents`, in cents."""
    heading = find_heading(page)
    return parse_visible_details(heading).find_regular_cents(charged_cents) if heading else None


def _select_price(sources: list[StructuredProduct], visible: VisibleProduct) -> int | None:
    """Prefer a stated price that the page shows as charged, then the price that it shows."""
    priced = [source for source in sources if source.price_cents is not None]
    shown = visible.find_charged_price()
    if shown is None or not shown.cents:
        return priced[0].price_cents if priced else shown.cents if shown else None
    regular_cents = visible.find_regular_cents(shown.cents)
    charged_cents = {
        price.cents
        for price in visible.prices
        if price.role is PriceRole.CURRENT and price.cents not in (0, regular_cents)
    }
    for candidates, source in product(({shown.cents}, charged_cents), priced):
        # The page shows the selected variation, and the product's price is the lowest.
        if any(offer.price_cents in candidates for offer in source.offers):
            return source.price_cents
    if not priced or not priced[0].price_cents or priced[0].price_cents == regular_cents:
        return shown.cents
    return shown.cents if shown.is_in_price_element else priced[0].price_cents


def _select_stock(sources: list[StructuredProduct], visible: VisibleProduct) -> bool | None:
    source = next((source for source in sources if source.in_stock is not None), None)
    stated = source.in_stock if source else None
    if source and stated and any(offer.in_stock is False for offer in source.offers):
        return True  # it tracks each variation, while the page shows only the selected one
    if visible.labelled_stock is not None:
        return visible.labelled_stock
    if visible.has_sold_out_marker and not (visible.has_buy_button or visible.has_in_stock_marker):
        return False  # some themes always state InStock
    if source and stated is False:
        # A single offer may describe only the first variation.
        is_partial = len(source.offers) == 1 and visible.has_variations and visible.has_buy_button
        return None if is_partial and not visible.has_sold_out_marker else False
    if stated:
        return True
    # A stylesheet may hide either one of two markers that contradict each other.
    is_available = visible.has_buy_button or visible.has_in_stock_marker
    return True if is_available and not visible.has_sold_out_marker else None
