"""Magento 2's public storefront: buy form, cart contents and cart page.

Shipping and payment are computed in the JavaScript checkout, which is not opened.
"""

import secrets

from msgspec import Struct

from app.core.http.probe_types import ProbeCoroutine, ProbeRequest
from app.platforms.generic.themed import build_themed_storefront
from app.platforms.magento import PLATFORM
from app.platforms.storefront.base import (
    Cart,
    CartVisit,
    CheckoutStep,
    StorefrontError,
    StorefrontErrorCode,
    StorefrontSite,
)
from app.platforms.storefront.client import build_json_get, decode_response, require_page
from app.platforms.storefront.forms import submit_buy_form
from app.platforms.storefront.pages import StorefrontPage

_SIGNATURES = (b'type="text/x-magento-init"', b"Magento_Theme/")


class CartSection(Struct):
    summary_count: float | None = None


class CustomerSections(Struct):
    cart: CartSection


def check_cart(visit: CartVisit) -> ProbeCoroutine[Cart]:
    # A cached page has another session's key. Magento accepts any key that a cookie repeats, which
    # in a browser a script sets.
    form_key = visit.page.get_attribute("input[name=form_key]", "value")
    form_key = form_key if form_key.isalnum() and form_key.isascii() else secrets.token_hex(8)
    yield from submit_buy_form(
        visit,
        "form#product_addtocart_form:has(#product-addtocart-button)",
        "qty",
        {"form_key": form_key},
        cookie=f"form_key={form_key}",
    )
    response = yield build_json_get(f"{visit.site.url}customer/section/load/?sections=cart")
    if not decode_response(response, CustomerSections, CheckoutStep.CART).cart.summary_count:
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.PRODUCT_REJECTED)
    require_page((yield ProbeRequest(url=f"{visit.site.url}checkout/cart/")), CheckoutStep.CART)
    return Cart(can_quote=False)


def detect_storefront(page: StorefrontPage) -> StorefrontSite | None:
    has_signature = any(signature in page.response.body for signature in _SIGNATURES)
    if not has_signature and "X-Magento-Vary" not in page.get_header("set-cookie"):
        return None
    # The logo links to the store's root, which may be a directory.
    home_url = page.resolve_link(page.get_attribute('a.logo[href$="/"]', "href"))
    return StorefrontSite(PLATFORM.name, home_url or page.origin)


MAGENTO_STOREFRONT = build_themed_storefront(
    PLATFORM,
    detect_storefront=detect_storefront,
    product_selector="a.product-item-link",
    category_selector="nav.navigation a",
    check_cart=check_cart,
)
