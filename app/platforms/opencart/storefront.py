"""OpenCart's public storefront, releases 3 and 4: buy form, cart, shipping estimate and checkout.

OpenCart 4 inserts an order when it renders the confirmation step for a session with a customer and
a payment method, and lists payment methods only for a customer. One-page extensions such as Ajax
Quick Checkout insert one as soon as the checkout opens. Where one may be installed, the checkout is
requested only with an empty cart, which shows that its controller runs.
"""

import re
from dataclasses import replace

from msgspec import Struct

from app.core.http.probe_types import ProbeCoroutine, ProbeRequest, ProbeResponse
from app.platforms.generic.themed import build_themed_storefront
from app.platforms.opencart import PLATFORM
from app.platforms.storefront.base import (
    DEFAULT_POSTCODE,
    Cart,
    CartVisit,
    CheckoutExtensionRule,
    CheckoutPart,
    CheckoutStep,
    StopReason,
    StorefrontError,
    StorefrontErrorCode,
    StorefrontSite,
    get_postcode_state,
)
from app.platforms.storefront.client import (
    build_form_post,
    build_json_get,
    decode_response,
    is_redirect,
    require_page,
)
from app.platforms.storefront.forms import raise_quantity, read_form_fields
from app.platforms.storefront.pages import StorefrontPage, strip_html
from app.platforms.storefront.scripts import list_scripts, verify_script

_AJAX_HEADERS = {"X-Requested-With": "XMLHttpRequest"}
# Releases separate a route's method with "/", "|" or ".", so each is read from the page's scripts.
_ADD_ROUTE_PATTERN = re.compile(rb"index\.php\?route=checkout/cart[./|]add[\w&;=-]{0,50}")
_REMOVE_ROUTE_PATTERN = re.compile(r"(?<=checkout/cart[./|])add")
_QUOTE_ROUTE_PATTERN = re.compile(
    rb"index\.php\?route=[\w/]{0,40}/shipping[./|]quote[\w&;=-]{0,50}"
)
_ZONES_ROUTE_PATTERN = re.compile(rb"index\.php\?route=[\w/]{0,40}/country(?=&country_id=)")
_REQUIRED_SCRIPT_PATTERN = re.compile(
    r"/javascript/(?:jquery/jquery-[\d.]+min|bootstrap/js/bootstrap[.\w]*|common)\.js"
)
_CART_URL_PATTERN = re.compile(r"/(?:cart|carrinho)/?(?:$|[?&])")
_LOGIN_URL_PATTERN = re.compile(r"route=account/login|/login/?(?:$|[?&])")
# No page but the checkout refers to this extension, which must serve this file to work.
QUICK_CHECKOUT_SCRIPT_PATH = (
    "extension/ajax_quick_checkout/catalog/view/javascript/ajax_quick_checkout/core/main.js"
)
_EXTENSION_RULE = CheckoutExtensionRule(
    platform_pattern="catalog/view/",
    # Release 3 has this route. It and Journal, which has its own checkout, have that directory.
    extension_pattern="route=checkout/cart/add|catalog/view/theme/"
    "|(?:quick|one_?page|one_?step|simple|fast|easy)_?checkout",
    script_path=QUICK_CHECKOUT_SCRIPT_PATH,
    stock_checkout_selector="#form-register",
)
_EXTENSION_PATTERN = re.compile(_EXTENSION_RULE.extension_pattern.encode())
_CHECKOUT_SELECTORS = (
    "#form-register input[name=email]",
    "#checkout-payment-method :is(button, select, input)",
    "#checkout-confirm",
)
# The shipping section is absent if the cart needs no shipping.
_SECTION_SELECTOR_BY_PART = {
    CheckoutPart.SHIPPING: "#checkout-shipping-method",
    CheckoutPart.ORDER_BUTTON: "#checkout-confirm",
}
_BUY_FORM_SELECTOR = ":is(#form-product, #product):has(#button-cart:not([disabled]))"
_EMAIL_SELECTOR = "input[type=email], input[name*=email]"
_CART_KEY_SELECTOR = '#checkout-cart input[name=key], #checkout-cart input[name^="quantity["]'


class AjaxResponse(Struct):
    success: str = ""
    error: dict[str, object] | str = ""
    # Release 3 names it in the singular.
    shipping_methods: dict[str, object] = {}
    shipping_method: dict[str, object] = {}


class Zone(Struct):
    zone_id: int
    code: str


class Country(Struct):
    zone: list[Zone] = []


def check_cart(visit: CartVisit) -> ProbeCoroutine[Cart]:
    form = visit.page.tree.css_first(_BUY_FORM_SELECTOR)
    add_url = _find_route(visit.site, visit.page, _ADD_ROUTE_PATTERN)
    if form is None or add_url is None:
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.NO_BUY_BUTTON)
    for url in list(filter(_REQUIRED_SCRIPT_PATTERN.search, list_scripts(visit.page)))[:3]:
        yield from verify_script(visit.page, url, CheckoutStep.CART)
    fields = read_form_fields(form)
    raise_quantity(fields, "quantity", visit.quantity)
    response = yield build_form_post(add_url, fields, _AJAX_HEADERS)
    added = decode_response(response, AjaxResponse, CheckoutStep.CART)
    if not added.success:
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.PRODUCT_REJECTED)
    page = yield from _fetch_cart_page(visit.site)
    if not (keys := _list_cart_keys(page)):
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.CART_EMPTIED)
    # For a product that is out of stock the cart shows a warning, even if backorders are allowed.
    # Only the checkout shows whether it blocks the order.
    warning = page.get_text("#checkout-cart .alert-danger")
    shipping = yield from _fetch_shipping_methods(visit, page)
    cart = Cart(shipping=shipping, can_quote=shipping is not None, stop_reason=StopReason.DRAFT)
    can_open_checkout = yield from _can_open_checkout(visit, page)
    if can_open_checkout:
        yield from _inspect_checkout(visit.site, page, cart)
    for key in keys:
        removal_url = f"{_REMOVE_ROUTE_PATTERN.sub('remove', add_url)}&key={key}"
        yield build_form_post(removal_url, {"key": key}, _AJAX_HEADERS)
    if warning and not cart.checkout_open:
        raise StorefrontError(
            CheckoutStep.CART, None, StorefrontErrorCode.PRODUCT_REJECTED, warning
        )
    if warning and not cart.is_checkout_opened and not cart.is_checkout_replaced:
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.WOULD_CREATE_DRAFT)
    if not can_open_checkout and not _list_cart_keys((yield from _fetch_cart_page(visit.site))):
        yield from _fetch_checkout(visit.site)
    return cart


def _can_open_checkout(visit: CartVisit, cart_page: StorefrontPage) -> ProbeCoroutine[bool]:
    """Return whether the store has release 4's own checkout, as far as can be seen from outside."""
    if visit.has_replaced_checkout or any(
        _EXTENSION_PATTERN.search(page.response.body) for page in (visit.page, cart_page)
    ):
        return False
    url = visit.site.url + _EXTENSION_RULE.script_path
    response = yield ProbeRequest(url=url, follow_redirects=False)
    return response.error is None and response.status == 404


def _inspect_checkout(
    site: StorefrontSite, cart_page: StorefrontPage, cart: Cart
) -> ProbeCoroutine[None]:
    """Open the checkout with the filled cart, and record in `cart` what it shows."""
    page = yield from _fetch_checkout(site)
    if is_redirect(page.response):
        target = page.resolve_link(page.get_header("location")) or ""
        cart.checkout_open = not _CART_URL_PATTERN.search(target)
        if _LOGIN_URL_PATTERN.search(target):
            cart.stop_reason = StopReason.LOGIN
    elif all(map(page.tree.css_first, _CHECKOUT_SELECTORS)):
        cart.is_checkout_opened, cart.stop_reason = True, None
        cart.checkout_parts = {
            part: bool(page.tree.css_first(f"{selector} :is(button, select, input, a.btn)"))
            for part, selector in _SECTION_SELECTOR_BY_PART.items()
            if cart.shipping or part is not CheckoutPart.SHIPPING
        }
    elif _has_other_checkout(page, cart_page):
        cart.is_checkout_replaced = True
    else:
        raise StorefrontError(
            CheckoutStep.PAYMENT, page.response, StorefrontErrorCode.NO_CHECKOUT_FORM
        )


def _has_other_checkout(page: StorefrontPage, cart_page: StorefrontPage) -> bool:
    """Return whether `page` has a script or an email field of its own, outside the stock form."""
    if page.tree.css_first(_EXTENSION_RULE.stock_checkout_selector):
        return False
    return bool(list_scripts(page).keys() - list_scripts(cart_page).keys()) or len(
        page.tree.css(_EMAIL_SELECTOR)
    ) > len(cart_page.tree.css(_EMAIL_SELECTOR))


def _fetch_cart_page(site: StorefrontSite) -> ProbeCoroutine[StorefrontPage]:
    """Follow a redirect only to a cart's URL: an extension may skip the cart for the checkout."""
    url = f"{site.url}index.php?route=checkout/cart"
    response = yield ProbeRequest(url=url, follow_redirects=False)
    target = StorefrontPage(response).resolve_link(response.headers.get("location"))
    if is_redirect(response) and target and _CART_URL_PATTERN.search(target):
        response = yield ProbeRequest(url=target, follow_redirects=False)
    if is_redirect(response):
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.WOULD_CREATE_DRAFT)
    return _require_rendered_page(response, CheckoutStep.CART)


def _list_cart_keys(page: StorefrontPage) -> list[str]:
    inputs = (node.attributes for node in page.tree.css(_CART_KEY_SELECTOR)[:3])
    texts = (item.get("value") if item["name"] == "key" else item["name"] for item in inputs)
    return [match[0] for text in texts if (match := re.search(r"[0-9]+", text or ""))]


def _fetch_checkout(site: StorefrontSite) -> ProbeCoroutine[StorefrontPage]:
    """Return the checkout page or its redirect, which may lead to an extension's checkout."""
    url = f"{site.url}index.php?route=checkout/checkout"
    response = yield ProbeRequest(url=url, follow_redirects=False)
    if is_redirect(response):
        return StorefrontPage(response)
    return _require_rendered_page(response, CheckoutStep.PAYMENT)


def _require_rendered_page(response: ProbeResponse, step: CheckoutStep) -> StorefrontPage:
    """OpenCart prints an uncaught error with status 200, in place of the page."""
    page = require_page(response, step)
    if not page.tree.css_first("title"):
        raise StorefrontError(step, response)
    return page


def _fetch_shipping_methods(
    visit: CartVisit, page: StorefrontPage
) -> ProbeCoroutine[list[str] | None]:
    """Return None if the cart has no estimator: it is disabled, or nothing is shipped."""
    quote_url = _find_route(visit.site, page, _QUOTE_ROUTE_PATTERN)
    zones_url = _find_route(visit.site, page, _ZONES_ROUTE_PATTERN)
    countries = page.tree.css("select[name=country_id] option")
    brazil = next((item for item in countries if item.text().strip() in ("Brasil", "Brazil")), None)
    if not (quote_url and zones_url and brazil):
        return None
    postcode, country_id = visit.postcode or DEFAULT_POSTCODE, brazil.attributes.get("value")
    response = yield build_json_get(f"{zones_url}&country_id={country_id}")
    zones = decode_response(response, Country, CheckoutStep.SHIPPING).zone
    zone_id = next((zone.zone_id for zone in zones if zone.code == get_postcode_state(postcode)), 0)
    fields = {"country_id": country_id, "zone_id": zone_id, "postcode": postcode}
    response = yield build_form_post(quote_url, fields, _AJAX_HEADERS)
    quote = decode_response(response, AjaxResponse, CheckoutStep.SHIPPING)
    if isinstance(quote.error, dict) and quote.error.keys() - {"warning"}:
        return None  # the store's own address rules rejected a field
    methods = quote.shipping_methods | quote.shipping_method
    return [
        strip_html(code)
        for code, method in methods.items()
        if isinstance(method, dict) and method.get("quote")
    ]


def _find_route(
    site: StorefrontSite, page: StorefrontPage, pattern: re.Pattern[bytes]
) -> str | None:
    match = pattern.search(page.response.body)
    return site.url + match[0].decode().replace("&amp;", "&") if match else None


def detect_storefront(page: StorefrontPage) -> StorefrontSite | None:
    has_signature = (
        b"catalog/view/" in page.response.body and b"index.php?route=" in page.response.body
    )
    if not has_signature and "OCSESSID=" not in page.get_header("set-cookie"):
        return None
    base_url = page.resolve_link(page.get_attribute('base[href$="/"]', "href"))
    return StorefrontSite(PLATFORM.name, base_url or page.origin)


OPENCART_STOREFRONT = replace(
    build_themed_storefront(
        PLATFORM,
        detect_storefront=detect_storefront,
        product_selector=".product-thumb h4 a, .product-thumb .name a",
        category_selector="#menu a",
        check_cart=check_cart,
        quotes_shipping=True,
    ),
    checkout_extension_rule=_EXTENSION_RULE,
)
