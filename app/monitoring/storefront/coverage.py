"""What a passing checkout check tested, so that pages claim no more than that."""

from dataclasses import dataclass

from app.monitoring.results import Detail


@dataclass(frozen=True)
class CheckoutCoverage:
    """Every pass put a product into the cart. The fields are the steps after that."""

    is_shipping_tested: bool  # a rate was quoted, or the product needs none
    is_checkout_opened: bool  # the checkout page itself was fetched and had its form
    is_payment_tested: bool  # at least one payment method was seen


def get_checkout_coverage(detail: Detail) -> CheckoutCoverage:
    """Read the detail of a `can_buy` result. A missing key means that the step was not tested."""
    return CheckoutCoverage(
        is_shipping_tested=detail.get("shipping") in ("quoted", "needless"),
        is_checkout_opened=detail.get("reached") == "checkout",
        is_payment_tested=bool(detail.get("payments")),
    )
