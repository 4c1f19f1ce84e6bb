"""Parses WooCommerce's product, cart and checkout pages. Nothing here sends a request."""

import re
from typing import Any
from urllib.parse import unquote

from selectolax.lexbor import LexborHTMLParser

from app.platforms.storefront.base import CheckoutPart
from app.platforms.storefront.client import try_decode_json
from app.platforms.storefront.pages import StorefrontPage, strip_html
from app.platforms.storefront.scripts import read_script_variable

BLOCK_CHECKOUT_SELECTOR = ".wp-block-woocommerce-checkout"
CLASSIC_CHECKOUT_SELECTOR = "form.woocommerce-checkout, form.checkout"
CLASSIC_LINE_SELECTOR = ".woocommerce-cart-form .cart_item"

_CHECKOUT_LINK_SELECTOR = 'a[href*="/checkout"], a[href*="/finaliza"]'
_SELECTOR_BY_CLASSIC_PART = {
    CheckoutPart.ADDRESS: 'input[name^="billing_"]',
    CheckoutPart.ORDER_BUTTON: (
        ":is(#place_order, button, input[type=submit])"
        ":not([name=woocommerce_checkout_update_totals])"
    ),
}
_FIRST_VERSION_WITHOUT_DRAFTS = (10, 8)
_VERSION_PATTERNS = (
    re.compile(rb'content="WooCommerce (\d{1,2})\.(\d{1,2})\.'),
    re.compile(rb"/frontend/woocommerce(?:\.min)?\.js\?ver=(\d{1,2})\.(\d)\.\d"),
)
_SETTINGS_PATTERN = re.compile(rb"var wcSettings ?=[^']{0,80}'([^']*)'")
_ERROR_NOTICE_SELECTOR = ".woocommerce-error, .wc-block-components-notice-banner.is-error"
_GENERIC_ID_WORDS = frozenset({"", "wc", "woo", "woocommerce"})


def is_draft_free_version(page: StorefrontPage) -> bool:
    """Whether `page` shows a release whose block checkout opens without creating a draft order."""
    matches = (pattern.search(page.response.body) for pattern in _VERSION_PATTERNS)
    versions = [(int(match[1]), int(match[2])) for match in matches if match]
    return min(versions, default=(0, 0)) >= _FIRST_VERSION_WITHOUT_DRAFTS


def read_block_settings(page: StorefrontPage) -> dict[str, Any]:
    """Return `wcSettings`, which pages with WooCommerce blocks embed, or an empty object."""
    match = _SETTINGS_PATTERN.search(page.response.body)
    return (match and try_decode_json(unquote(match[1]), dict[str, Any])) or {}


def find_cart_url(page: StorefrontPage) -> str | None:
    link = read_script_variable(page, "wc_add_to_cart_params").get("cart_url")
    return (
        (page.resolve_link(link) if isinstance(link, str) else None)
        or _find_store_page_url(page, "cart")
        or _find_link(page, "a.cart-contents, a.wc-forward:not(.checkout)")
    )


def find_checkout_url(cart_page: StorefrontPage) -> str | None:
    """Return the target of the cart's checkout button, which may be on another site."""
    return (
        cart_page.get_attribute("a.checkout-button, .wc-proceed-to-checkout a[href]", "href")
        or (
            _find_store_page_url(cart_page, "checkout")
            if cart_page.tree.css_first(".wp-block-woocommerce-cart")
            else None
        )
        or cart_page.get_attribute("a.checkout.wc-forward", "href")
        or (
            _find_link(cart_page, _CHECKOUT_LINK_SELECTOR)
            if cart_page.tree.css_first(CLASSIC_LINE_SELECTOR)
            else None
        )
    )


def find_error_notice(tree: LexborHTMLParser) -> str | None:
    notices = (strip_html(node.text(), 200) for node in tree.css(_ERROR_NOTICE_SELECTOR))
    return next(filter(None, notices), None)


def is_login_required(page: StorefrontPage) -> bool:
    """Whether `page`, which has no checkout form, asks the shopper to log in instead."""
    params = read_script_variable(page, "wc_checkout_params")
    return bool(
        page.tree.css_first("body.woocommerce-account, body.login, .woocommerce-form-login-toggle")
        or (params.get("option_guest_checkout") == "no" and page.get_text("div.woocommerce"))
    )


def parse_classic_payments(tree: LexborHTMLParser) -> dict[str, str]:
    """Return the titles of the classic checkout's payment methods, by gateway id."""
    titles = {label.attributes.get("for"): label.text() for label in tree.css("label[for]")}
    ids = (node.attributes.get("value") or "" for node in tree.css("input[name=payment_method]"))
    return {
        strip_html(id_): strip_html(titles.get(f"payment_method_{id_}", "")) or strip_html(id_)
        for id_ in ids
    }


def inspect_classic_parts(page: StorefrontPage) -> dict[CheckoutPart, bool]:
    form = page.tree.css_first(CLASSIC_CHECKOUT_SELECTOR)
    return {
        part: bool(form and form.css_first(selector))
        for part, selector in _SELECTOR_BY_CLASSIC_PART.items()
    }


def apply_block_titles(page: StorefrontPage, payments: dict[str, str]) -> dict[str, str]:
    """Return `payments` with the titles that the block settings of `page` give them."""
    data = _as_dict(read_block_settings(page).get("paymentMethodData"))
    titles = {id_: _as_dict(data.get(id_)).get("title") for id_ in payments}
    return {
        id_: (strip_html(title) if isinstance(title, str) else "") or payments[id_]
        for id_, title in titles.items()
    }


def drop_classic_only_gateways(page: StorefrontPage, payments: dict[str, str]) -> dict[str, str]:
    """Remove the gateways that the Store API lists but the block checkout `page` cannot show.

    An integration's name need not be its gateway's id, so a gateway is removed only if no setting
    or script bears its vendor's name, and every integration belongs to another gateway.
    """
    settings = read_block_settings(page)
    enabled_ids = settings.get("paymentMethodSortOrder")
    integrations = _as_dict(settings.get("paymentMethodData"))
    if not isinstance(enabled_ids, list) or any(name not in enabled_ids for name in integrations):
        return payments
    names = [*integrations, *(key for key in settings if key.endswith("_data"))]
    for script in page.tree.css("script[src]"):
        names += [script.attributes.get("id") or "", script.attributes.get("src") or ""]
    words = set(_split_words(" ".join(names)))
    return {
        id_: title
        for id_, title in payments.items()
        if next((word for word in _split_words(id_) if word not in _GENERIC_ID_WORDS), "wc")
        in words
    }


def _split_words(text: str) -> list[str]:
    return re.split(r"[^a-z0-9]+", text.lower())


def _find_store_page_url(page: StorefrontPage, name: str) -> str | None:
    store_pages = _as_dict(read_block_settings(page).get("storePages"))
    link = _as_dict(store_pages.get(name)).get("permalink")
    return page.resolve_link(link) if isinstance(link, str) else None


def _find_link(page: StorefrontPage, selector: str) -> str | None:
    return page.resolve_link(page.get_attribute(selector, "href"))


def _as_dict(value: object) -> dict[str, Any]:
    """PHP encodes an empty map as a list."""
    return value if isinstance(value, dict) else {}
