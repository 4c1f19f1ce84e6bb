"""PrestaShop's public storefront, from release 1.7: buy form and cart page.

Shipping and payment methods appear only after personal data, so they are not checked.
"""

from contextlib import suppress

from msgspec import Struct, ValidationError, convert

from app.core.http.probe_types import ProbeCoroutine, ProbeRequest
from app.platforms.generic.themed import build_themed_storefront
from app.platforms.prestashop import PLATFORM
from app.platforms.storefront.base import (
    Cart,
    CartVisit,
    CheckoutStep,
    StorefrontError,
    StorefrontErrorCode,
    StorefrontSite,
)
from app.platforms.storefront.client import require_page
from app.platforms.storefront.forms import submit_buy_form
from app.platforms.storefront.pages import StorefrontPage, strip_html
from app.platforms.storefront.scripts import read_script_variable

_FORM_SELECTOR = (
    'form#add-to-cart-or-refresh:has([data-button-action="add-to-cart"]:not([disabled]))'
)


class CartLine(Struct):
    remove_from_cart_url: str = ""


class PageCart(Struct, rename={"minimum_message": "minimalPurchaseRequired"}):
    products: list[CartLine] = []
    minimum_message: str = ""


class PageUrls(Struct):
    base_url: str = ""


class PageData(Struct):
    """The variable `prestashop`, which every page defines."""

    cart: PageCart | None = None
    urls: PageUrls | None = None


def check_cart(visit: CartVisit) -> ProbeCoroutine[Cart]:
    yield from submit_buy_form(visit, _FORM_SELECTOR, "qty", {"add": "1", "action": "update"})
    response = yield ProbeRequest(url=f"{visit.site.url}index.php?controller=cart&action=show")
    page = require_page(response, CheckoutStep.CART)
    cart = _read_page_data(page).cart
    if cart is None or not cart.products:
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.PRODUCT_REJECTED)
    if removal_url := page.resolve_link(cart.products[0].remove_from_cart_url):
        yield ProbeRequest(url=removal_url, follow_redirects=False)
    return Cart(can_quote=False, objection=strip_html(cart.minimum_message, 200) or None)


def detect_storefront(page: StorefrontPage) -> StorefrontSite | None:
    if b"var prestashop" not in page.response.body and b"/modules/ps_" not in page.response.body:
        return None
    urls = _read_page_data(page).urls
    return StorefrontSite(
        PLATFORM.name, page.resolve_link(urls.base_url if urls else None) or page.origin
    )


def _read_page_data(page: StorefrontPage) -> PageData:
    with suppress(ValidationError):
        return convert(read_script_variable(page, "var prestashop"), PageData)
    return PageData()


PRESTASHOP_STOREFRONT = build_themed_storefront(
    PLATFORM,
    detect_storefront=detect_storefront,
    product_selector=".product-miniature .product-title a, a.product-miniature__title",
    category_selector="#top-menu .category > a",
    check_cart=check_cart,
)
