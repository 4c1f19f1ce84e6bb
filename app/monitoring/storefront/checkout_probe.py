"""Chooses the product and quantity of a checkout check, and converts its outcome to a result."""

import re
from dataclasses import dataclass, replace
from math import ceil

from msgspec import field

from app.core.http.probe_types import NetworkErrorCode, ProbeCoroutine, ProbeRequest
from app.monitoring.asset_changes import AssetHistory
from app.monitoring.kinds.base import KindState
from app.monitoring.reasons import storefront as reasons
from app.monitoring.results import CheckResult, Outcome
from app.monitoring.rules.responses import detect_page_error
from app.monitoring.storefront.cart_validation import (
    CartBaseline,
    evaluate_cart,
    list_missing_payments,
)
from app.monitoring.storefront.results import classify_storefront_error, is_page_missing
from app.platforms.registry import STOREFRONTS
from app.platforms.storefront.base import (
    DEFAULT_POSTCODE,
    Cart,
    CartVisit,
    CheckoutStep,
    Product,
    StorefrontError,
    StorefrontErrorCode,
    StorefrontSite,
    format_postcode,
)
from app.platforms.storefront.pages import StorefrontPage, is_same_page

MAX_PRODUCT_ATTEMPTS = 4
MAX_QUANTITY_ATTEMPTS = 4  # per check, over all products
MAX_QUANTITY = 200
_QUANTITY_FACTOR = 4

_REASON_BY_ERROR_CODE = {
    StorefrontErrorCode.PRODUCT_REJECTED: reasons.CART_REJECTS_PRODUCTS,
    StorefrontErrorCode.CART_EMPTIED: reasons.CART_EMPTIED,
    StorefrontErrorCode.POSTCODE_REJECTED: reasons.POSTCODE_REJECTED,
    StorefrontErrorCode.QUOTE_PENDING: reasons.QUOTE_PENDING,
    StorefrontErrorCode.NO_BUY_BUTTON: reasons.BUY_BUTTON_MISSING,
    StorefrontErrorCode.NO_CHECKOUT_FORM: reasons.CHECKOUT_FORM_MISSING,
    StorefrontErrorCode.CHECKOUT_CLOSED: reasons.CHECKOUT_CLOSED,
    StorefrontErrorCode.CHECKOUT_API_CLOSED: reasons.CHECKOUT_API_CLOSED,
    StorefrontErrorCode.SCRIPT_MISSING: reasons.SCRIPT_MISSING,
    StorefrontErrorCode.WOULD_CREATE_DRAFT: reasons.PATH_UNRECOGNIZED,
}
# After these errors, another product may succeed.
_PRODUCT_ERRORS = (
    StorefrontErrorCode.PRODUCT_REJECTED,
    StorefrontErrorCode.PRODUCT_MOVED,
    StorefrontErrorCode.PRODUCT_PAGE_MISSING,
    StorefrontErrorCode.NO_BUY_BUTTON,
    StorefrontErrorCode.WOULD_CREATE_DRAFT,
)
# These errors belong to no checkout step, and may come from the local network.
_UNREACHABLE_ERRORS = (NetworkErrorCode.DNS, NetworkErrorCode.CONNECT_TIMEOUT)
_AMOUNT_PATTERN = re.compile(r"\$\s?(\d{1,3}(?:[.,]\d{3}){1,2}|\d{1,7})")


class CheckoutState(KindState):
    site: StorefrontSite | None = field(default=None, name="shop")
    product: Product | None = None  # the last one that reached the cart
    baseline: CartBaseline | None = field(default=None, name="usual")
    verified_scripts: list[int] = field(default_factory=list)  # see `CartVisit`
    has_replaced_checkout: bool = False  # see `CartVisit`
    assets: AssetHistory | None = None  # of the home page

    def reset_baseline(self) -> None:
        self.baseline = None


@dataclass
class _Attempt:
    product: Product
    cart: Cart
    quantity: int = 1
    first_objection: str = ""  # to a single unit


def estimate_quantity(objection: str, price_cents: int | None, quantity: int) -> int:
    """Return the quantity to try after `quantity` met `objection`, which may state a minimum."""
    amounts = [int(re.sub(r"\D", "", amount)) for amount in _AMOUNT_PATTERN.findall(objection)]
    # The pattern drops the cents, so one more unit of currency covers them.
    required = ceil((max(amounts) + 1) * 100 / price_cents) if amounts and price_cents else 0
    return min(required if required > quantity else quantity * _QUANTITY_FACTOR, MAX_QUANTITY)


class CheckoutProbe:
    """Reuses one product, so that changes are visible, and tries others if that one fails."""

    def __init__(self, site: StorefrontSite, state: CheckoutState, postcode: str | None) -> None:
        self.site, self.state, self.postcode = site, state, postcode
        self.storefront = STOREFRONTS[site.platform]
        self.baseline = state.baseline or CartBaseline()
        self.product = state.product
        self.last_error: StorefrontError | None = None
        self.quantity_attempts_left = MAX_QUANTITY_ATTEMPTS

    def check_products(self) -> ProbeCoroutine[CheckResult]:
        try:
            attempt = yield from self._find_best_attempt()
        except StorefrontError as error:
            return self._classify_error(error)
        if attempt:
            return self._evaluate_attempt(attempt)
        if self.last_error:
            return self._classify_error(self.last_error)
        if self.storefront.depends_on_theme and not self.baseline.had_cart:
            return reasons.PATH_UNRECOGNIZED()
        return reasons.NO_BUYABLE_PRODUCT()

    def _find_best_attempt(self) -> ProbeCoroutine[_Attempt | None]:
        attempts = []
        if self.product and (attempt := (yield from self._probe_product(self.product))):
            if attempt.cart.objection is None:
                return attempt
            attempts.append(attempt)
        self.last_error = None
        tried_keys = [attempt.product.key for attempt in attempts]
        listed = yield from self.storefront.list_products(self.site)
        products = [item for item in listed if item.is_purchasable and item.key not in tried_keys]
        if attempts:  # the dearest reaches a minimum order with the fewest units
            products.sort(key=lambda product: -(product.price_cents or 0))
        for product in products[:MAX_PRODUCT_ATTEMPTS]:
            if attempt := (yield from self._probe_product(product)):
                attempts.append(attempt)
                if not any(self._list_drawbacks(attempt)):
                    break
        return min(attempts, key=self._list_drawbacks, default=None)

    def _list_drawbacks(self, attempt: _Attempt) -> tuple[bool, bool, bool]:
        """Return what makes another product worth trying, the most serious first."""
        cart = attempt.cart
        return (
            cart.objection is not None,
            # A gift card or an e-book would never show that shipping has broken.
            not cart.needs_shipping or (self.storefront.quotes_shipping and not cart.can_quote),
            # A method may apply to some products only, so it is lost only if none offers it.
            not set(list_missing_payments(cart, self.baseline)) <= set(self.baseline.missing),
        )

    def _probe_product(self, product: Product) -> ProbeCoroutine[_Attempt | None]:
        """Return None if another product may succeed."""
        self.product = product
        try:
            page = yield from self._fetch_buyable_page(product)
            return (yield from self._fill_cart(product, page)) if page else None
        except StorefrontError as error:
            is_page_gone = (
                error.step is CheckoutStep.PRODUCT
                and not error.error_code
                and is_page_missing(classify_storefront_error(error))
            )
            if error.error_code not in _PRODUCT_ERRORS and not is_page_gone:
                raise
            self.last_error = error
            return None

    def _fetch_buyable_page(self, product: Product) -> ProbeCoroutine[StorefrontPage | None]:
        response = yield ProbeRequest(url=product.url)
        page, page_error = StorefrontPage(response), detect_page_error(response, product.url)
        if page_error and not is_page_missing(page_error):
            raise StorefrontError(CheckoutStep.PRODUCT, response)
        # For a missing page, the platform may raise a more specific error.
        current = yield from self.storefront.fetch_product(self.site, page, product.key)
        if page_error:
            raise StorefrontError(CheckoutStep.PRODUCT, response)
        if current is None and is_same_page(page.url, product.url):  # its markup cannot be read
            raise StorefrontError(CheckoutStep.PRODUCT, None, StorefrontErrorCode.NO_BUY_BUTTON)
        return page if current and current.is_purchasable else None

    def _fill_cart(self, product: Product, page: StorefrontPage) -> ProbeCoroutine[_Attempt]:
        """Check the cart with one unit, and with more while the store objects."""
        check_cart = self.storefront.check_cart
        assert check_cart
        visit = CartVisit(
            self.site,
            product,
            page,
            self.postcode,
            verified_scripts=self.state.verified_scripts,
            has_replaced_checkout=self.state.has_replaced_checkout,
        )
        attempt = _Attempt(product, (yield from check_cart(visit)))
        self.state.has_replaced_checkout |= attempt.cart.is_checkout_replaced
        attempt.first_objection = attempt.cart.objection or ""
        while attempt.cart.objection is not None and self.quantity_attempts_left:
            self.quantity_attempts_left -= 1
            quantity = estimate_quantity(
                attempt.cart.objection, product.price_cents, attempt.quantity
            )
            try:
                attempt.cart = yield from check_cart(replace(visit, quantity=quantity))
            except StorefrontError as error:
                if error.error_code is not StorefrontErrorCode.PRODUCT_REJECTED:
                    raise
                break  # not enough stock
            attempt.quantity = quantity
        return attempt

    def _evaluate_attempt(self, attempt: _Attempt) -> CheckResult:
        result = evaluate_cart(attempt.cart, attempt.product, self.postcode, self.baseline)
        if result.reason is reasons.CAN_BUY and attempt.quantity > 1:
            result.detail |= {"quantity": attempt.quantity, "said": attempt.first_objection}
        self.state.product, self.state.baseline = attempt.product, self.baseline
        return result

    def _classify_error(self, error: StorefrontError) -> CheckResult:
        is_markup_missing = error.error_code in (
            StorefrontErrorCode.NO_CHECKOUT_FORM,
            StorefrontErrorCode.NO_BUY_BUTTON,
        )
        if is_markup_missing and error.response and detect_page_error(error.response):
            error = StorefrontError(error.step, error.response)  # an error page with status 200
        if self._is_inconclusive(error.error_code):
            return reasons.PATH_UNRECOGNIZED()
        if error.error_code in _REASON_BY_ERROR_CODE:
            return _REASON_BY_ERROR_CODE[error.error_code](
                product=self.product.title if self.product else "",
                postcode=format_postcode(self.postcode or DEFAULT_POSTCODE),
                said=error.storefront_message,
            )
        cause = classify_storefront_error(error, has_worked=self.state.product is not None)
        is_unreachable = error.response and error.response.error in _UNREACHABLE_ERRORS
        if (
            cause.outcome is not Outcome.FAIL
            or is_unreachable
            or error.error_code is StorefrontErrorCode.STOREFRONT_DISABLED
        ):
            return cause
        if error.step is CheckoutStep.PAYMENT and is_page_missing(cause):
            return reasons.CHECKOUT_FORM_MISSING()
        return reasons.REASON_BY_STEP[error.step](why=cause.reason.code, **cause.detail)

    def _is_inconclusive(self, error_code: StorefrontErrorCode | None) -> bool:
        """Absent markup is evidence of a failure only if this storefront used to have it."""
        if error_code is StorefrontErrorCode.NO_CHECKOUT_FORM:
            return not self.baseline.had_checkout_form
        is_read_from_markup = error_code is StorefrontErrorCode.NO_BUY_BUTTON or (
            self.storefront.depends_on_theme
            and error_code
            in (StorefrontErrorCode.PRODUCT_REJECTED, StorefrontErrorCode.CART_EMPTIED)
        )
        return is_read_from_markup and not self.baseline.had_cart
