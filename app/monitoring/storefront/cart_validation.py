"""Evaluates whether a cart can be paid for, compared with the storefront's baseline."""

from msgspec import Struct, field

from app.monitoring.reasons import storefront
from app.monitoring.results import CheckResult
from app.monitoring.storefront.payment_methods import list_payment_names, normalize_method
from app.platforms.storefront.base import (
    DEFAULT_POSTCODE,
    Cart,
    CheckoutPart,
    Product,
    format_postcode,
)

MAX_PAYMENT_METHODS = 50


class CartBaseline(Struct):
    """What has been seen working. It only grows, until a change is accepted."""

    product_key: str = ""
    needs_shipping: bool = False  # that product
    had_no_objection: bool = field(default=False, name="unopposed")
    had_cart: bool = False  # a product's own buy button led to a cart
    had_checkout_form: bool = False
    checkout_parts: list[CheckoutPart] = []
    delivers: bool = False  # to `DEFAULT_POSTCODE`
    payments: list[str] = []  # by name
    gateway_ids: dict[str, str] = {}  # of those, by name
    missing: list[str] = []  # of those, at the last check


def evaluate_cart(
    cart: Cart, product: Product, postcode: str | None, baseline: CartBaseline
) -> CheckResult:
    """Evaluate `cart`, and add what works in it to `baseline`."""
    if baseline.product_key != product.key:
        baseline.product_key, baseline.needs_shipping = product.key, False
    _restore_titles(cart, baseline)
    result = (
        _detect_checkout_failure(cart, postcode, baseline)
        or _detect_baseline_change(cart, baseline)
        or _build_success(cart)
    )
    result.detail |= {
        "product": product.title,
        "postcode": format_postcode(postcode or DEFAULT_POSTCODE),
    }
    baseline.had_cart = True
    if cart.objection is None:
        baseline.had_no_objection = True
        baseline.needs_shipping |= cart.needs_shipping
        baseline.had_checkout_form |= cart.is_checkout_opened
        present_parts = (part for part, is_present in cart.checkout_parts.items() if is_present)
        baseline.checkout_parts = sorted({*baseline.checkout_parts, *present_parts})
        baseline.delivers |= bool(cart.shipping) and postcode is None
        _record_payments(cart, baseline)
    return result


def list_missing_payments(cart: Cart, baseline: CartBaseline) -> list[str]:
    """Return the baseline's methods that `cart` lacks. A new title or gateway is no loss."""
    if cart.payments is None:
        return []
    offered = set(map(normalize_method, [*cart.payments, *cart.payments.values()]))
    return [
        name
        for name in baseline.payments
        if normalize_method(name) not in offered
        and baseline.gateway_ids.get(name) not in cart.payments
    ]


def _restore_titles(cart: Cart, baseline: CartBaseline) -> None:
    """Give a gateway that `cart` names only by id the title last seen for it."""
    titles = {id_: name for name, id_ in baseline.gateway_ids.items()}
    if cart.payments:
        cart.payments = {
            id_: titles.get(id_, title) if title == id_ else title
            for id_, title in cart.payments.items()
        }


def _record_payments(cart: Cart, baseline: CartBaseline) -> None:
    if not cart.payments:
        return
    names = list_payment_names(cart.payments) + list_missing_payments(cart, baseline)
    ids = baseline.gateway_ids | {
        list_payment_names({id_: title})[0]: id_ for id_, title in cart.payments.items()
    }
    baseline.payments = names[:MAX_PAYMENT_METHODS]
    baseline.gateway_ids = {name: ids[name] for name in baseline.payments if name in ids}


def _detect_checkout_failure(
    cart: Cart, postcode: str | None, baseline: CartBaseline
) -> CheckResult | None:
    if cart.objection is not None:
        reason = (
            storefront.CART_BLOCKED if baseline.had_no_objection else storefront.CART_RULE_UNMET
        )
        return reason(said=cart.objection)
    # Not shipping to the default postcode is a failure only if it is new.
    if cart.needs_shipping and cart.shipping == [] and (postcode or baseline.delivers):
        return storefront.NO_SHIPPING()
    if cart.payments == {}:
        return storefront.NO_PAYMENT()
    # A theme may render a part in a way that is not recognized, so only its loss is a failure.
    for part in baseline.checkout_parts:
        if cart.checkout_parts.get(part) is False:
            return storefront.CHECKOUT_PART_MISSING(part=part.value)
    return None if cart.checkout_open else storefront.CHECKOUT_CLOSED()


def _detect_baseline_change(cart: Cart, baseline: CartBaseline) -> CheckResult | None:
    if cart.payments is not None:
        previously_missing = baseline.missing
        baseline.missing = list_missing_payments(cart, baseline)
        if baseline.missing:
            return CheckResult(
                storefront.PAYMENT_MISSING,
                {"missing": baseline.missing, "payments": list_payment_names(cart.payments)},
                should_notify=not set(baseline.missing) <= set(previously_missing),
            )
    if baseline.needs_shipping and not cart.needs_shipping:
        return storefront.SHIPPING_SKIPPED()
    return None


def _build_success(cart: Cart) -> CheckResult:
    result = storefront.CAN_BUY(
        shipping=_get_shipping_status(cart),
        payments=None if cart.payments is None else list_payment_names(cart.payments),
        reached="checkout" if cart.is_checkout_opened else "cart",
    )
    if cart.stop_reason:
        result.detail["stopped"] = cart.stop_reason.value
    return result


def _get_shipping_status(cart: Cart) -> str:
    if cart.shipping:
        return "quoted"
    if not cart.needs_shipping:
        return "needless"
    return "unconfirmed" if cart.can_quote else "untested"
