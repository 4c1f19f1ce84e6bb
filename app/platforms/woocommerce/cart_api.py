"""Reads the shopper's cart through the Store API, which shares the session cookie with the pages.

Its `checkout` route is never requested: that creates a draft order.
"""

from contextlib import suppress

from msgspec import Struct

from app.core.http.probe_types import ProbeCoroutine
from app.platforms.storefront.base import (
    DEFAULT_POSTCODE,
    Cart,
    CheckoutStep,
    StorefrontError,
    StorefrontErrorCode,
    format_postcode,
    get_postcode_state,
    get_state_capital,
)
from app.platforms.storefront.pages import strip_html
from app.platforms.woocommerce.catalog import StoreApiClient, StoreApiErrorResponse

MAX_REMOVED_LINES = 3


class ShippingRate(Struct):
    name: str


class ShippingPackage(Struct):
    shipping_rates: list[ShippingRate]


class CartLine(Struct):
    key: str


class ShippingAddress(Struct):
    country: str = ""


class StoreCart(Struct):
    items: list[CartLine]
    needs_payment: bool
    needs_shipping: bool
    shipping_address: ShippingAddress
    has_calculated_shipping: bool = True
    shipping_rates: list[ShippingPackage] = []
    errors: list[StoreApiErrorResponse] = []
    # Absent in old releases. PHP sends a list with gaps in it as an object.
    payment_methods: list[str] | dict[str, str] | None = None


def build_address(postcode: str) -> dict[str, str]:
    """Return a destination with no personal data.

    A store may hide its rates until there is a city. Rates depend on the postcode, so the state's
    capital stands in for it.
    """
    state = get_postcode_state(postcode)
    return {
        "country": "BR",
        "state": state,
        "city": get_state_capital(state),
        "postcode": format_postcode(postcode),
    }


def quote_cart(api: StoreApiClient, cart: StoreCart, postcode: str | None) -> ProbeCoroutine[Cart]:
    """Request shipping for `cart`, and return its options. Payment methods are named by id."""
    if not postcode and cart.shipping_address.country in ("BR", ""):
        postcode = DEFAULT_POSTCODE
    if postcode and cart.needs_shipping:
        cart = yield from api.post_json(
            "cart/update-customer",
            StoreCart,
            CheckoutStep.SHIPPING,
            shipping_address=build_address(postcode),
        )
    if not cart.items:
        raise StorefrontError(CheckoutStep.CART, None, StorefrontErrorCode.CART_EMPTIED)
    objection = strip_html(cart.errors[0].message) if cart.errors else None
    if any(error.error_code is StorefrontErrorCode.PRODUCT_REJECTED for error in cart.errors):
        raise StorefrontError(
            CheckoutStep.CART, None, StorefrontErrorCode.PRODUCT_REJECTED, objection or ""
        )
    methods = cart.payment_methods if cart.needs_payment else None
    ids = list(methods.values()) if isinstance(methods, dict) else methods
    rates = [
        strip_html(rate.name) for package in cart.shipping_rates for rate in package.shipping_rates
    ]
    # A real lack of rates is a package without any. No package means that none was calculated.
    is_calculated = cart.has_calculated_shipping or bool(cart.shipping_rates)
    return Cart(
        needs_shipping=cart.needs_shipping,
        shipping=rates if rates or (postcode and is_calculated) else None,
        can_quote=is_calculated or not postcode,
        payments=None if ids is None else {strip_html(id_): strip_html(id_) for id_ in ids},
        objection=objection,
    )


def empty_cart(api: StoreApiClient, cart: StoreCart) -> ProbeCoroutine[None]:
    """Empty the cart, ignoring errors: an abandoned cart reserves nothing and expires."""
    with suppress(StorefrontError):
        for line in cart.items[:MAX_REMOVED_LINES]:
            yield from api.post_json("cart/remove-item", StoreCart, CheckoutStep.CART, key=line.key)
