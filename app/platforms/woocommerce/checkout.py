"""Follows a WooCommerce shopper's path: buy form, cart page and checkout page, in one session.

Before release 10.8, rendering the block checkout for a filled cart creates a draft order, and
before 9.2 it also reserves stock. Unless the product's page shows a later release, no page is
opened with a filled cart until it is known not to be the block checkout, and no redirect is
followed. The checkout form is never submitted.
"""

from msgspec import Struct

from app.core.html import parse_html
from app.core.http.probe_types import ProbeCoroutine, ProbeRequest, ProbeResponse
from app.platforms.storefront.base import (
    DEFAULT_POSTCODE,
    Cart,
    CartVisit,
    CheckoutPart,
    CheckoutStep,
    StopReason,
    StorefrontError,
    StorefrontErrorCode,
)
from app.platforms.storefront.client import (
    build_form_post,
    build_response_error,
    decode_response,
    is_redirect,
    require_page,
    submit_form,
)
from app.platforms.storefront.pages import StorefrontPage, strip_html
from app.platforms.storefront.scripts import read_script_variable
from app.platforms.woocommerce import pages
from app.platforms.woocommerce.buy_form import build_buy_fields
from app.platforms.woocommerce.cart_api import StoreCart, build_address, empty_cart, quote_cart
from app.platforms.woocommerce.catalog import StoreApiClient, StoreApiClosedError
from app.platforms.woocommerce.checkout_scripts import (
    has_block_entry_script,
    verify_checkout_scripts,
)

MAX_REDIRECTS = 3

_SHIPPING_OPTION_SELECTOR = 'input[name^="shipping_method"], select[name^="shipping_method"] option'


class OrderReview(Struct):
    fragments: dict[str, object]


def check_cart(visit: CartVisit) -> ProbeCoroutine[Cart]:
    session = ShopperSession(visit)
    try:
        cart = yield from session.walk_to_checkout()
    except StorefrontError as error:
        if not (error.response and error.response.error):
            yield from session.empty_cart()
        raise
    yield from session.empty_cart()
    return cart


class ShopperSession:
    def __init__(self, visit: CartVisit) -> None:
        self.visit = visit
        self.api = StoreApiClient(visit.site)
        self.is_draft_free = pages.is_draft_free_version(visit.page)
        self.store_cart: StoreCart | None = None
        self.api_error: StorefrontError | None = None
        self.cart_page: StorefrontPage | None = None

    def walk_to_checkout(self) -> ProbeCoroutine[Cart]:
        action_url, fields = yield from build_buy_fields(self.visit)
        cart_url = pages.find_cart_url(self.visit.page)
        if not self.is_draft_free:
            # The form may post to the checkout. WooCommerce handles its fields at any URL.
            action_url = self.visit.page.url
            if self.visit.page.tree.css_first(pages.BLOCK_CHECKOUT_SELECTOR):
                raise StorefrontError(
                    CheckoutStep.CART, None, StorefrontErrorCode.WOULD_CREATE_DRAFT
                )
            if cart_url and not (yield from self._is_cart_page_safe(cart_url)):
                cart_url = None
        response = yield from submit_form(action_url, fields, self.visit.page)
        added_page = StorefrontPage(response)
        cart = yield from self._read_api_cart(added_page)
        if cart and cart.objection is not None:
            return cart
        if self.is_draft_free and not cart_url:
            cart_url = pages.find_cart_url(added_page)
        page = (yield from self._open_page(cart_url, CheckoutStep.CART)) if cart_url else None
        if page is None:
            return self._stop(cart, self._get_unopened_reason(cart_url))
        if _has_checkout_form(page):  # the store skips the cart
            return (yield from self._inspect_checkout(page, cart))
        self.cart_page = page
        if page.tree.css_first(".cart-empty") and not page.tree.css_first(
            f"{pages.CLASSIC_LINE_SELECTOR}, .wp-block-woocommerce-cart"
        ):
            raise _build_empty_cart_error(added_page)
        if cart and cart.payments:
            cart.payments = pages.apply_block_titles(page, cart.payments)
        return (yield from self._open_checkout(page, cart))

    def empty_cart(self) -> ProbeCoroutine[None]:
        if self.store_cart:
            yield from empty_cart(self.api, self.store_cart)
        elif self.cart_page:
            for url in self.cart_page.list_links('a[href*="remove_item="]')[:1]:
                yield ProbeRequest(url=url, follow_redirects=False)

    def _is_cart_page_safe(self, cart_url: str) -> ProbeCoroutine[bool]:
        """Open the cart's URL while the cart is empty: it may be the block checkout's.

        A store that skips the cart advertises the checkout's URL, which redirects an empty cart.
        """
        response = yield ProbeRequest(url=cart_url, follow_redirects=False)
        if is_redirect(response):
            return (yield from self._is_classic_checkout(cart_url))
        page = require_page(response, CheckoutStep.CART)
        return not page.tree.css_first(pages.BLOCK_CHECKOUT_SELECTOR)

    def _read_api_cart(self, added_page: StorefrontPage) -> ProbeCoroutine[Cart | None]:
        """Return None if the Store API fails, which matters only to the block checkout."""
        try:
            self.store_cart = yield from self.api.get_json("cart", StoreCart, CheckoutStep.CART)
            if self.store_cart.items:
                return (yield from quote_cart(self.api, self.store_cart, self.visit.postcode))
        except StorefrontError as error:
            is_postcode_rejected = error.error_code is StorefrontErrorCode.POSTCODE_REJECTED
            if error.response is None or error.response.error or is_postcode_rejected:
                raise
            self.api_error = error
            if notice := pages.find_error_notice(added_page.tree):
                raise _build_rejection(notice) from None
            return None
        raise _build_empty_cart_error(added_page)

    def _open_page(self, url: str, step: CheckoutStep) -> ProbeCoroutine[StorefrontPage | None]:
        """Return None at a redirect that leaves the site, or that could create a draft."""
        for _ in range(MAX_REDIRECTS + 1):
            response = yield ProbeRequest(url=url, follow_redirects=False)
            if not is_redirect(response):
                return require_page(response, step)
            target = StorefrontPage(response).resolve_link(response.headers["location"])
            if self.cart_page and target == self.cart_page.url:
                return self.cart_page
            if target is None or not self.is_draft_free:
                return None
            url = target
        raise StorefrontError(step, None, StorefrontErrorCode.CHECKOUT_CLOSED)

    def _open_checkout(self, cart_page: StorefrontPage, cart: Cart | None) -> ProbeCoroutine[Cart]:
        link = pages.find_checkout_url(cart_page)
        url = cart_page.resolve_link(link)
        if link and not url:
            return self._stop(cart, StopReason.EXTERNAL)
        is_block_cart = cart_page.tree.css_first(".wp-block-woocommerce-cart")
        if not link and is_block_cart and not pages.read_block_settings(cart_page):
            return self._stop(cart, StopReason.NO_LINK)  # a plugin has moved the inline scripts
        if url and not self.is_draft_free and not (yield from self._is_classic_checkout(url)):
            return self._stop(cart, StopReason.DRAFT)
        page = (yield from self._open_page(url, CheckoutStep.PAYMENT)) if url else cart_page
        if page is None:
            return self._stop(cart, self._get_unopened_reason(url))
        if _has_checkout_form(page):
            return (yield from self._inspect_checkout(page, cart))
        if page is not cart_page and pages.is_login_required(page):
            return self._stop(cart, StopReason.LOGIN)
        if notice := pages.find_error_notice(cart_page.tree) or pages.find_error_notice(page.tree):
            return Cart(objection=notice)
        is_sent_back = url and page is cart_page
        raise StorefrontError(
            CheckoutStep.PAYMENT,
            page.response,
            StorefrontErrorCode.CHECKOUT_CLOSED
            if is_sent_back
            else StorefrontErrorCode.NO_CHECKOUT_FORM,
        )

    def _is_classic_checkout(self, url: str) -> ProbeCoroutine[bool]:
        """Search the pages' source through WordPress's API, which does not render them."""
        try:
            if url in (yield from self.api.search_pages("wp:woocommerce/checkout")):
                self._require_api()
                return False
            # A block theme's template can hold the block whatever the page's source is.
            if self.visit.page.tree.css_first(".wp-site-blocks"):
                return False
            return url in (yield from self.api.search_pages("[woocommerce_checkout"))
        except StorefrontError as error:
            if error.error_code is StorefrontErrorCode.CHECKOUT_API_CLOSED:
                raise
            return False

    def _inspect_checkout(self, page: StorefrontPage, cart: Cart | None) -> ProbeCoroutine[Cart]:
        is_block = not page.tree.css_first(pages.CLASSIC_CHECKOUT_SELECTOR)
        if is_block:
            self._require_api()
            assert cart
            if cart.payments:
                payments = pages.drop_classic_only_gateways(page, cart.payments)
                cart.payments = pages.apply_block_titles(page, payments)
            if (has_script := has_block_entry_script(page)) is not None:
                cart.checkout_parts = {CheckoutPart.SCRIPT: has_script}
        else:
            cart = yield from self._update_order_review(page, cart)
            cart.checkout_parts = pages.inspect_classic_parts(page)
        yield from verify_checkout_scripts(page, is_block, self.visit.verified_scripts)
        cart.is_checkout_opened = True
        return cart

    def _update_order_review(
        self, page: StorefrontPage, api_cart: Cart | None
    ) -> ProbeCoroutine[Cart]:
        """Send the request with which the classic checkout refreshes shipping and payment."""
        nonce = read_script_variable(page, "wc_checkout_params").get("update_order_review_nonce")
        if nonce is None:  # an optimization plugin has moved the inline scripts
            cart = api_cart or Cart(can_quote=False)
            cart.payments = pages.parse_classic_payments(page.tree) or cart.payments
            return cart
        fields = {"security": nonce, "has_full_address": "true"}
        if api_cart is None or api_cart.shipping is not None or not api_cart.can_quote:
            address = build_address(self.visit.postcode or DEFAULT_POSTCODE)
            fields |= address | {f"s_{name}": value for name, value in address.items()}
        response = yield build_form_post(
            f"{self.visit.site.url}?wc-ajax=update_order_review",
            fields,
            {"X-Requested-With": "XMLHttpRequest", "Referer": page.url},
        )
        return _parse_order_review(response, api_cart)

    def _require_api(self) -> None:
        """Raise the Store API's error, because the block checkout depends on that API."""
        if isinstance(self.api_error, StoreApiClosedError):
            raise StorefrontError(
                CheckoutStep.PAYMENT,
                None,
                StorefrontErrorCode.CHECKOUT_API_CLOSED,
                self.api_error.storefront_message,
            )
        if self.api_error:
            raise self.api_error

    def _get_unopened_reason(self, url: str | None) -> StopReason:
        if not self.is_draft_free:
            return StopReason.DRAFT
        return StopReason.EXTERNAL if url else StopReason.NO_LINK

    def _stop(self, cart: Cart | None, reason: StopReason) -> Cart:
        if cart is None:
            assert self.api_error
            if isinstance(self.api_error, StoreApiClosedError):  # the checkout may not need it
                raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.FORBIDDEN)
            raise self.api_error
        cart.stop_reason = reason
        if reason is StopReason.EXTERNAL:  # that site has its own shipping and payment methods
            cart.payments, cart.shipping, cart.can_quote = None, None, False
        return cart


def _has_checkout_form(page: StorefrontPage) -> bool:
    return bool(
        page.tree.css_first(f"{pages.BLOCK_CHECKOUT_SELECTOR}, {pages.CLASSIC_CHECKOUT_SELECTOR}")
    )


def _parse_order_review(response: ProbeResponse, api_cart: Cart | None) -> Cart:
    if response.status == 403:  # also a nonce that a cache has kept too long
        raise build_response_error(response, CheckoutStep.SHIPPING)
    fragments = decode_response(response, OrderReview, CheckoutStep.SHIPPING).fragments
    if "form.woocommerce-checkout" in fragments:  # replaced by "your session has expired"
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.CART_EMPTIED)
    tree = parse_html("".join(html for html in fragments.values() if isinstance(html, str)))
    options = tree.css(_SHIPPING_OPTION_SELECTOR)
    rates = [strip_html(option.attributes.get("value") or "") for option in options]
    has_shipping_row = bool(rates or tree.css_first("tr.shipping"))
    cart = api_cart or Cart(needs_shipping=has_shipping_row, shipping=[])
    if rates:
        cart.shipping, cart.can_quote = rates, True
    payments = pages.parse_classic_payments(tree)
    if payments or tree.css_first(".wc_payment_methods"):
        cart.payments = payments
    return cart


def _build_empty_cart_error(added_page: StorefrontPage) -> StorefrontError:
    """Distinguish a product that the store rejected from one that it accepted and then lost."""
    response = added_page.response
    if notice := pages.find_error_notice(added_page.tree):
        return _build_rejection(notice)
    was_accepted = (
        is_redirect(response)
        or "woocommerce_items_in_cart=1" in response.headers.get("set-cookie", "")
        or added_page.tree.css_first(".woocommerce-message, .is-success")
    )
    if was_accepted:
        return StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.CART_EMPTIED)
    return _build_rejection("")


def _build_rejection(notice: str) -> StorefrontError:
    return StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.PRODUCT_REJECTED, notice)
