"""Finds a WooCommerce product's buy form, and builds the fields that a shopper would submit."""

from urllib.parse import parse_qsl

from msgspec import Struct
from selectolax.lexbor import LexborNode

from app.core.http.probe_types import ProbeCoroutine
from app.platforms.storefront.base import (
    CartVisit,
    CheckoutStep,
    StorefrontError,
    StorefrontErrorCode,
)
from app.platforms.storefront.client import build_form_post, try_decode_json
from app.platforms.storefront.forms import raise_quantity, read_form_fields
from app.platforms.woocommerce.catalog import StoreApiClient, search_catalog


class FormVariation(Struct):
    variation_id: int
    is_in_stock: bool
    is_purchasable: bool
    attributes: dict[str, str] = {}  # by field name; an empty value means any


def build_buy_fields(visit: CartVisit) -> ProbeCoroutine[tuple[str, dict[str, str]]]:
    """Return the form's URL and fields. Raise `NO_BUY_BUTTON` if the page offers no way to buy."""
    page, product_id = visit.page, visit.product.key
    if not product_id.isdecimal():  # a theme without WordPress's classes on <body>
        product_id = page.get_attribute('form.cart [name="add-to-cart"]', "value")
    if not product_id.isdecimal():
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.NO_BUY_BUTTON)
    button_selector = f'[name="add-to-cart"][value="{product_id}"]'
    form = page.tree.css_first(f"form:has({button_selector})")
    if form is None and not page.tree.css_first(_build_link_selector(product_id)):
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.NO_BUY_BUTTON)
    fields = (read_form_fields(form) if form else {}) | {"add-to-cart": product_id}
    raise_quantity(fields, "quantity", visit.quantity)
    if form and "variation_id" in fields:
        fields |= yield from _select_variation(visit, form, product_id)
    action = form.attributes.get("action") if form else None
    return page.resolve_link(action) or page.url, fields


def _build_link_selector(product_id: str) -> str:
    """A sticky bar does not count: it appears only after scrolling past the buy form."""
    return (
        f'a[href$="add-to-cart={product_id}"]:not([class*="sticky"]), '
        f'.ajax_add_to_cart[data-product_id="{product_id}"]:not([class*="sticky"])'
    )


def _select_variation(
    visit: CartVisit, form: LexborNode, product_id: str
) -> ProbeCoroutine[dict[str, str]]:
    embedded = form.attributes.get("data-product_variations") or ""
    variations = try_decode_json(embedded, list[FormVariation])
    if variations is None:
        variations = yield from _fetch_variations(visit, form, product_id)
    for variation in variations:
        if variation.is_in_stock and variation.is_purchasable:
            chosen = {name: value for name, value in variation.attributes.items() if value}
            return chosen | {"variation_id": str(variation.variation_id)}
    raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.PRODUCT_REJECTED)


def _fetch_variations(
    visit: CartVisit, form: LexborNode, product_id: str
) -> ProbeCoroutine[list[FormVariation]]:
    """Look up a variation for a form that embeds none, as when there are more than 30."""
    try:
        query = {"type": "variation", "parent": product_id, "stock_status": "instock"}
        items = yield from search_catalog(StoreApiClient(visit.site), **query)
    except StorefrontError:
        fields = read_form_fields(form)
        choices = {name: fields[name] for name in fields if name.startswith("attribute_")}
        response = yield build_form_post(
            f"{visit.site.url}?wc-ajax=get_variation", choices | {"product_id": product_id}, {}
        )
        variation = try_decode_json(response.body, FormVariation)
        return [variation] if variation else []
    return [
        FormVariation(
            item.id,
            item.is_in_stock,
            item.is_purchasable,
            # A variation's permalink preselects its attributes, under the form's field names.
            dict(parse_qsl(item.permalink.partition("?")[2])),
        )
        for item in items
    ]
