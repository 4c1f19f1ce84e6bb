"""The reasons of the browser check, and the merchant's words for each step and fault."""

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l

from app.browser.shopper.protocol import Device, Fault, Step
from app.core.i18n import TranslatableText
from app.monitoring.reasons.common import CANNOT_CHECK_TITLE
from app.monitoring.results import BLOCKED, REASONS, Detail, Outcome, Reason
from app.monitoring.storefront.payment_methods import format_payment_methods

STEP_LABELS = {
    Step.HOME: _l("Home page"),
    Step.PRODUCT: _l("Product page"),
    Step.VARIATION: _l("Size, colour or other option"),
    Step.ADD_TO_CART: _l("Buy button"),
    Step.CART: _l("Cart"),
    Step.SHIPPING: _l("Shipping quote"),
    Step.CHECKOUT: _l("Checkout"),
    Step.PAYMENT: _l("Ways to pay"),
    Step.PAY_BUTTON: _l("Pay button"),
}
DEVICE_LABELS = {Device.PHONE: _l("on phones"), Device.DESKTOP: _l("on computers")}

# By step, and by fault where it says more than the step's default under None.
_FAILURE_MESSAGES: dict[Step, dict[Fault | None, TranslatableText]] = {
    Step.HOME: {
        None: _l("The home page does not open %(device)s."),
        Fault.COVERED: _l("Something covers the home page %(device)s, so nothing can be pressed."),
        Fault.DISABLED: _l("The links on the home page cannot be pressed %(device)s."),
    },
    Step.PRODUCT: {
        None: _l("Products do not open %(device)s."),
        Fault.MISSING: _l("The shop shows no products %(device)s."),
        Fault.SOLD_OUT: _l("Every product that we found is sold out."),
    },
    Step.VARIATION: {
        None: _l("Choosing a size, colour or other option does not work %(device)s."),
        Fault.COVERED: _l("Something covers the product's options %(device)s."),
    },
    Step.ADD_TO_CART: {
        None: _l("The Buy button gives an error %(device)s."),
        Fault.MISSING: _l("Products have no Buy button %(device)s."),
        Fault.HIDDEN: _l("The Buy button is hidden %(device)s."),
        Fault.COVERED: _l("Something covers the Buy button %(device)s."),
        Fault.DISABLED: _l("The Buy button cannot be pressed %(device)s."),
        Fault.UNRESPONSIVE: _l("The Buy button does nothing %(device)s."),
    },
    Step.CART: {
        None: _l("The cart does not open %(device)s."),
        Fault.HIDDEN: _l("The link to the cart is hidden %(device)s."),
        Fault.CART_EMPTY: _l("The cart is empty after a product is added %(device)s."),
    },
    Step.SHIPPING: {
        None: _l("The shipping quote does not work %(device)s."),
        Fault.MISSING: _l("The shop no longer quotes shipping %(device)s."),
        Fault.REJECTED: _l("The shop offers no shipping to postcode %(postcode)s."),
    },
    Step.CHECKOUT: {
        None: _l("The checkout does not open %(device)s."),
        Fault.HIDDEN: _l("The button that leads to the checkout is hidden %(device)s."),
        Fault.COVERED: _l("Something covers the way to the checkout %(device)s."),
        Fault.REJECTED: _l("The shop shows an error instead of taking the order %(device)s."),
        Fault.UNRESPONSIVE: _l("The checkout button leads nowhere %(device)s."),
        Fault.PAY_BUTTON_COVERED: _l("Something covers the pay button %(device)s."),
        Fault.FORM_UNUSABLE: _l("The checkout form cannot be filled in %(device)s."),
        Fault.NO_SUBMIT_BUTTON: _l("The checkout form has no button to continue %(device)s."),
        Fault.INCOMPLETE: _l("The checkout has lost its payment step %(device)s."),
        Fault.CART_EMPTY: _l("The cart is emptied on the way to the checkout %(device)s."),
    },
    Step.PAYMENT: {
        None: _l("The checkout shows no way to pay %(device)s."),
        Fault.COVERED: _l("Something covers the ways to pay %(device)s."),
    },
    Step.PAY_BUTTON: {
        None: _l("The checkout has no pay button %(device)s."),
        Fault.COVERED: _l("Something covers the pay button %(device)s."),
        Fault.DISABLED: _l("The pay button cannot be pressed %(device)s."),
    },
}
# For faults that any page can have. `page` is the step's label.
_PAGE_FAILURE_MESSAGES: dict[Fault | None, TranslatableText] = {
    Fault.FROZEN: _l("%(page)s: the page freezes %(device)s."),
    Fault.SCROLL_LOCKED: _l("%(page)s: the page cannot be scrolled %(device)s."),
    Fault.UNSTYLED: _l("%(page)s: the page has lost its layout %(device)s."),
    Fault.INVALID_PRICE: _l("%(page)s: the amount to pay is missing or invalid %(device)s."),
}
_INCONCLUSIVE_MESSAGES = {
    Fault.BOT_BLOCKED: _l("The shop's firewall then refuses our browser."),
    Fault.HOST_UNREACHABLE: _l("We then could not reach another site that the page depends on."),
    Fault.OVERLOADED: _l("Our server was then too busy to finish the visit."),
    Fault.LOGIN_REQUIRED: _l("The shop then asks who we are, and we never log in."),
    Fault.CAPTCHA: _l("The shop then shows a captcha, which we do not solve."),
    Fault.RATE_LIMITED: _l("The shop then refuses our requests as too many."),
    Fault.MINIMUM_ORDER: _l("We could not reach the shop's minimum order."),
    Fault.NO_SUITABLE_PRODUCT: _l("The products that we tried are sold out or made to order."),
    Fault.UNSAFE: _l("Going further could create an order in your shop, so we stop there."),
}
_PROGRESS_MESSAGES = {
    None: _l("We could not test the shop."),
    Step.HOME: _l("Tested as far as the home page."),
    Step.PRODUCT: _l("Tested as far as a product's page."),
    Step.CART: _l("Tested as far as the cart."),
    Step.CHECKOUT: _l("Tested as far as the checkout."),
}
_DEVELOPER_ADVICE = _l(
    "Undo the latest change to the theme, a plugin or an app, or send the incident's view-only "
    "link to whoever looks after your site."
)


def _format_failure(detail: Detail) -> str:
    messages = {**_PAGE_FAILURE_MESSAGES, **_FAILURE_MESSAGES[detail["step"]]}
    values = {
        "device": DEVICE_LABELS[detail["device"]],
        "postcode": detail.get("postcode"),
        "page": STEP_LABELS[detail["step"]],
    }
    sentences = [str(messages.get(detail["fault"], messages[None])) % values]
    if detail.get("only_options"):
        sentences.append(_("A product without options can still be bought."))
    if "why" in detail:
        sentences.append(REASONS[detail["why"]].format_cause(detail))
    if detail.get("said"):
        sentences.append(_("The shop says: “%(said)s”", said=detail["said"]))
    return " ".join(sentences)


def _format_success(detail: Detail) -> str:
    device = DEVICE_LABELS[detail["device"]]
    if Step.PAY_BUTTON in detail["steps"]:
        sentences = [_("Customers get as far as the pay button %(device)s.", device=device)]
    else:
        sentences = [_("Customers get as far as the checkout %(device)s.", device=device)]
    if Step.SHIPPING not in detail["steps"]:
        sentences.append(_("Shipping was not tested."))
    if methods := detail.get("payments"):
        sentences.append(_("Payment by %(ways)s.", ways=format_payment_methods(methods)))
    else:
        sentences.append(_("The ways to pay were not tested."))
    return " ".join(sentences)


def _format_progress(detail: Detail) -> str:
    cause = _INCONCLUSIVE_MESSAGES.get(detail["fault"]) or _("We could not find the way onward.")
    if "step" in detail:
        cause = _format_failure(detail)
    return f"{_PROGRESS_MESSAGES[detail['reached']]} {cause}"


def _format_progress_advice(detail: Detail) -> str:
    if "step" in detail:
        return _("This step has never worked for us, so we sent no alert. Try it in your shop.")
    return _(
        "This is not a sign of a problem. We will tell you if a step that worked stops working."
    )


CAN_BUY = Reason(900, "browser_can_buy", Outcome.PASS, _l("Customers can buy"), _format_success)
PARTLY_TESTED = Reason(
    901,
    "partly_tested",
    Outcome.UNKNOWN,
    _l("Partly tested"),
    _format_progress,
    _format_progress_advice,
)
# The normal result of a shop with a login wall, or with a checkout that must not be opened.
KNOWN_STEPS_PASSED = Reason(
    907,
    "known_steps_passed",
    Outcome.UNKNOWN,
    _l("Partly tested"),
    _format_progress,
    _format_progress_advice,
    clears_failures=True,
)
PAYMENT_MISSING = Reason(
    902,
    "browser_payment_missing",
    Outcome.FAIL,
    _l("A way to pay is missing"),
    lambda detail: _(
        "The checkout no longer shows: %(ways)s.", ways=format_payment_methods(detail["missing"])
    ),
    _l("See your payment settings. If you removed it on purpose, accept the change."),
    title=_l("A way to pay is missing"),
    incident_kind="checkout",
)
BROWSER_UNAVAILABLE = Reason(
    903,
    "browser_unavailable",
    Outcome.UNKNOWN,
    _l("Browser check is off"),
    _l("This Lojaviva server has no working browser, so this check cannot run."),
    _l("Your other checks are not affected. Ask whoever runs this server to set the browser up."),
)
BROWSER_FAILED = Reason(
    904,
    "browser_failed",
    Outcome.UNKNOWN,
    _l("Our browser failed"),
    _l("Our browser could not finish the visit, so we cannot say how the shop is."),
    _l("There is nothing for you to do. We keep trying."),
)
CAPTCHA = Reason(
    905,
    "captcha",
    Outcome.UNKNOWN,
    _l("We are blocked"),
    _format_progress,
    _l("In your bot protection, allow visitors whose User-Agent contains “Lojaviva”."),
    CANNOT_CHECK_TITLE,
    BLOCKED,
)
PLAN_QUOTA_EXCEEDED = Reason(
    906,
    "browser_quota_exceeded",
    Outcome.UNKNOWN,
    _l("Waiting its turn"),
    lambda detail: _(
        "Your plan's %(limit)s browser visits for this hour are used up.", limit=detail["limit"]
    ),
    _l("Check less often, or remove monitors that you do not need."),
)
REASON_BY_STEP = {
    step: Reason(code, f"browser_{step}_failed", Outcome.FAIL, label, _format_failure, advice)
    for code, step, label, advice in (
        (910, Step.HOME, _l("Home page does not work"), _DEVELOPER_ADVICE),
        (911, Step.PRODUCT, _l("Products do not open"), _DEVELOPER_ADVICE),
        (912, Step.VARIATION, _l("Options cannot be chosen"), _DEVELOPER_ADVICE),
        (913, Step.ADD_TO_CART, _l("Buy button does not work"), _DEVELOPER_ADVICE),
        (914, Step.CART, _l("Cart does not work"), _DEVELOPER_ADVICE),
        (
            915,
            Step.SHIPPING,
            _l("Shipping quote does not work"),
            _l("See your shipping settings, and the plugin or app that quotes shipping."),
        ),
        (916, Step.CHECKOUT, _l("Checkout does not open"), _DEVELOPER_ADVICE),
        (
            917,
            Step.PAYMENT,
            _l("No way to pay"),
            _l("See your payment settings, and the plugin or app that takes payments."),
        ),
        (918, Step.PAY_BUTTON, _l("Pay button does not work"), _DEVELOPER_ADVICE),
    )
}
ALL_REASONS = (
    CAN_BUY,
    PARTLY_TESTED,
    KNOWN_STEPS_PASSED,
    PAYMENT_MISSING,
    BROWSER_UNAVAILABLE,
    BROWSER_FAILED,
    CAPTCHA,
    PLAN_QUOTA_EXCEEDED,
    *REASON_BY_STEP.values(),
)
