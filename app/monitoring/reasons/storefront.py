"""Reasons of the product and checkout kinds: storefront access, products and checkout steps."""

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l

from app.core.formats import format_money
from app.core.i18n import TranslatableText
from app.monitoring.reasons.common import CANNOT_CHECK_TITLE, CONTACT_HOST_ADVICE
from app.monitoring.results import (
    BLOCKED,
    REASONS,
    Detail,
    MessageTemplate,
    Outcome,
    Reason,
    render_message,
)
from app.monitoring.storefront.coverage import get_checkout_coverage
from app.monitoring.storefront.payment_methods import format_payment_methods
from app.platforms.storefront.base import CheckoutPart, CheckoutStep, StopReason

STOREFRONT_DISABLED = Reason(
    290,
    "shop_switched_off",
    Outcome.FAIL,
    _l("Shop switched off"),
    _l("The site opens, but there is no shop in it: WooCommerce seems to be deactivated."),
    _l("In WordPress, open Plugins and activate WooCommerce."),
)
PRODUCT_LINK_BROKEN = Reason(
    291,
    "link_broken",
    Outcome.FAIL,
    _l("Product link broken"),
    _l("The product is still in the shop, but its link no longer leads to it."),
    _l(
        "In WordPress, open Settings, then Permalinks, and put the earlier format back. "
        "If you changed the link on purpose, edit this monitor."
    ),
)
PERMALINKS_BROKEN = Reason(
    294,
    "permalinks_broken",
    Outcome.FAIL,
    _l("Product link broken"),
    _l("The product is still in the shop, but its page answers “not found”."),
    _l("In WordPress, open Settings, then Permalinks, and tap Save Changes."),
)
ACCESS_DENIED = Reason(
    292,
    "turned_away",
    Outcome.UNKNOWN,
    _l("We are blocked"),
    _l("The shop's pages open, but it does not let us use its catalogue or cart."),
    _l(
        "Customers may be buying as usual. In your firewall or security plugin, allow visitors "
        "whose User-Agent contains “Lojaviva”."
    ),
    CANNOT_CHECK_TITLE,
    BLOCKED,
)
UNEXPECTED_RESPONSE = Reason(
    293,
    "odd_reply",
    Outcome.FAIL,
    _l("Unexpected answer"),
    _l("The shop answered with something other than what was asked for."),
    CONTACT_HOST_ADVICE,
)


def _define_product_reason(
    code: int,
    name: str,
    label: TranslatableText,
    title: MessageTemplate,
    cause: MessageTemplate,
    advice: MessageTemplate,
) -> Reason:
    return Reason(code, name, Outcome.FAIL, label, cause, advice, title, incident_kind="product")


def _format_on_sale(detail: Detail) -> str:
    if detail.get("price") is None:
        return _("It is on sale.")
    return _(
        "It is on sale for %(price)s.", price=format_money(detail["price"], detail["currency"])
    )


def _format_price_change(detail: Detail) -> str:
    before, after = (format_money(detail[name], detail["currency"]) for name in ("usual", "price"))
    return _("Its price went from %(before)s to %(after)s.", before=before, after=after)


ON_SALE = Reason(200, "on_sale", Outcome.PASS, _l("On sale"), _format_on_sale)
PRODUCT_REMOVED = _define_product_reason(
    201,
    "product_removed",
    _l("Removed from the shop"),
    _l("%(name)s is no longer in the shop"),
    _l(
        "The shop is working, but this product has been removed or unpublished. "
        "Some shops do that by themselves when a product sells out."
    ),
    _l("If that was a mistake, publish it again. If not, delete this monitor."),
)
SOLD_OUT = _define_product_reason(
    202,
    "sold_out",
    _l("Sold out"),
    _l("%(name)s is sold out"),
    _l("Customers see this product as out of stock."),
    _l("Restock it or correct its stock, and pause any advertising for it meanwhile."),
)
NOT_ON_SALE = _define_product_reason(
    203,
    "not_on_sale",
    _l("Cannot be bought"),
    _l("%(name)s cannot be bought"),
    _l("Its page opens, but there is no way to buy the product."),
    _l("See whether it still has a price and stock, and is set to be sold online."),
)
PRICE_ZERO = _define_product_reason(
    204,
    "price_zero",
    _l("Price is zero"),
    _l("%(name)s is being given away"),
    _l("Its price is zero, so customers can take it without paying."),
    _l("Correct the price now, then look through the latest orders."),
)
PRICE_CHANGED = _define_product_reason(
    205,
    "price_changed",
    _l("Price changed sharply"),
    _l("The price of %(name)s changed sharply"),
    _format_price_change,
    _l("If it was mistyped, correct it. If not, open this monitor and tap “It was on purpose”."),
)
NO_PRODUCT = Reason(
    206,
    "no_product",
    Outcome.UNKNOWN,
    _l("No product on the page"),
    _l("The page opens, but we cannot find a product's price or stock on it."),
    _l("See whether this is the address of a single product. If so, use a page monitor for it."),
    CANNOT_CHECK_TITLE,
    BLOCKED,
)


_TRY_PURCHASE_ADVICE = _l(
    "Try to buy it yourself, and send the incident's view-only link "
    "to whoever looks after your site."
)


def _define_checkout_reason(
    code: int, name: str, label: TranslatableText, cause: MessageTemplate, advice: MessageTemplate
) -> Reason:
    return Reason(code, name, Outcome.FAIL, label, cause, advice)


def _define_step_reason(
    code: int, name: str, label: TranslatableText, sentence: TranslatableText
) -> Reason:
    """Define a reason that names the step, followed by the reason whose code is in `why`."""
    return _define_checkout_reason(
        code,
        name,
        label,
        lambda detail: f"{sentence} {REASONS[detail['why']].format_cause(detail)}",
        lambda detail: render_message(REASONS[detail["why"]].advice, detail),
    )


def _append_storefront_message(sentence: TranslatableText) -> MessageTemplate:
    def format_cause(detail: Detail) -> str:
        quote = detail.get("said") and _("The shop says: “%(said)s”", said=detail["said"])
        return f"{render_message(sentence, detail)} {quote or ''}".strip()

    return format_cause


_MESSAGE_BY_STOP_REASON = {
    StopReason.DRAFT: _l("We stopped before the checkout page, which could create a draft order."),
    StopReason.LOGIN: _l("We stopped at the checkout page, which asks customers to log in."),
    StopReason.EXTERNAL: _l("We stopped before the checkout page, which is on another site."),
    StopReason.NO_LINK: _l("We found no link to the checkout page, so it was not tested."),
}
_MINIMUM_ORDER_MESSAGE = _l("The shop has a minimum order, so we tried %(quantity)s units.")


def _format_checkout_success(detail: Detail) -> str:
    shipping = {
        "quoted": _l("Shipping to %(postcode)s was quoted."),
        "unconfirmed": _l("Give us a postcode that you deliver to, so that we check shipping too."),
        "needless": _l("The shop asks for no shipping for it."),
        "untested": _l("Shipping was not tested."),
    }
    sentences = [_l("“%(product)s” went into the cart."), shipping[detail["shipping"]]]
    rendered = [render_message(sentence, detail) for sentence in sentences]
    if get_checkout_coverage(detail).is_payment_tested:
        rendered.append(_("Payment by %(ways)s.", ways=format_payment_methods(detail["payments"])))
    else:
        rendered.append(_("Payment was not tested."))
    if get_checkout_coverage(detail).is_checkout_opened:
        rendered.append(_("The checkout page opens."))
    elif detail.get("stopped") in _MESSAGE_BY_STOP_REASON:
        rendered.append(str(_MESSAGE_BY_STOP_REASON[detail["stopped"]]))
    if detail.get("quantity"):
        rendered.append(render_message(_append_storefront_message(_MINIMUM_ORDER_MESSAGE), detail))
    return " ".join(rendered)


CAN_BUY = Reason(300, "can_buy", Outcome.PASS, _l("Customers can buy"), _format_checkout_success)
REASON_BY_STEP = {
    CheckoutStep.PRODUCT: _define_step_reason(
        301, "product_step_failed", _l("Products do not open"), _l("Opening a product failed.")
    ),
    CheckoutStep.CART: _define_step_reason(
        302, "cart_step_failed", _l("Cart is broken"), _l("Adding to the cart failed.")
    ),
    CheckoutStep.SHIPPING: _define_step_reason(
        303, "shipping_step_failed", _l("Shipping quote fails"), _l("Quoting shipping failed.")
    ),
    CheckoutStep.PAYMENT: _define_step_reason(
        304, "payment_step_failed", _l("Checkout does not open"), _l("Going to payment failed.")
    ),
}
NO_BUYABLE_PRODUCT = _define_checkout_reason(
    310,
    "nothing_to_sell",
    _l("Nothing to buy"),
    _l("We found no product on sale with stock and a price."),
    _l("See whether the stock or prices were wiped, as by an import or your ERP."),
)
CART_REJECTS_PRODUCTS = _define_checkout_reason(
    311,
    "cart_refuses",
    _l("Cart refuses products"),
    _append_storefront_message(
        _l("Adding to the cart failed for every product that we tried, like “%(product)s”.")
    ),
    _TRY_PURCHASE_ADVICE,
)
CART_EMPTIED = _define_checkout_reason(
    312,
    "cart_emptied",
    _l("Cart empties itself"),
    _l("“%(product)s” goes into the cart, but the cart is empty a moment later."),
    _l(
        "This is often a cache or cookie setting. Send the incident's view-only link "
        "to whoever looks after your site."
    ),
)
CART_BLOCKED = _define_checkout_reason(
    313,
    "cart_barred",
    _l("Cart cannot go on"),
    _append_storefront_message(_l("A cart with “%(product)s” can no longer go on to payment.")),
    _l("If you have set a minimum order, open this monitor and tap “It was on purpose”."),
)
NO_SHIPPING = _define_checkout_reason(
    314,
    "no_shipping",
    _l("No shipping option"),
    _l("The cart works, but offers no shipping option to postcode %(postcode)s."),
    _l("Look at your shipping zones, and at whether your carrier's app is still connected."),
)
POSTCODE_REJECTED = _define_checkout_reason(
    315,
    "postcode_refused",
    _l("Postcode refused"),
    _l("Quoting shipping failed: the shop does not accept postcode %(postcode)s."),
    _l("See whether this monitor's postcode is right, and whether the shop still sells there."),
)
NO_PAYMENT = _define_checkout_reason(
    316,
    "no_payment",
    _l("No way to pay"),
    _l("The shop's pages open, but the checkout offers no payment method."),
    _l("In your shop's payment settings, switch the methods back on or reconnect them."),
)
CHECKOUT_CLOSED = _define_checkout_reason(
    317,
    "checkout_closed",
    _l("Checkout closed"),
    _l("The cart works, but going to payment sends the customer back."),
    _l("See whether your checkout page is still published, and your shop's plan is paid."),
)
BUY_BUTTON_MISSING = _define_checkout_reason(
    318,
    "buy_button_missing",
    _l("No buy button"),
    _l("The buy button is gone from every product that we tried, like “%(product)s”."),
    _l("See whether a catalogue or holiday mode is on, or the theme has changed."),
)
CHECKOUT_FORM_MISSING = _define_checkout_reason(
    319,
    "checkout_form_missing",
    _l("Checkout form is gone"),
    _l("The cart works, but no longer leads to a checkout form."),
    _l("See whether your cart and checkout pages were emptied, replaced or moved to the trash."),
)
_MESSAGE_BY_CHECKOUT_PART = {
    CheckoutPart.ADDRESS: _l("The checkout page opens, but its address fields are gone."),
    CheckoutPart.SHIPPING: _l("The checkout page opens, but its choice of shipping is gone."),
    CheckoutPart.ORDER_BUTTON: _l("The checkout page opens, but its order button is gone."),
    CheckoutPart.SCRIPT: _l("The checkout page opens, but without the script that makes it work."),
}
CHECKOUT_PART_MISSING = _define_checkout_reason(
    324,
    "checkout_part_missing",
    _l("Checkout is incomplete"),
    lambda detail: str(_MESSAGE_BY_CHECKOUT_PART[detail["part"]]),
    _l(
        "Try to buy something, and look at the latest changes to your theme and plugins. "
        "If buying works, open this monitor and tap “It was on purpose”."
    ),
)
SCRIPT_MISSING = _define_checkout_reason(
    322,
    "script_missing",
    _l("A script does not load"),
    _l("Customers need the file %(said)s to buy, and the shop no longer has it."),
    _l(
        "Clear your site's cache. If it goes on, send the incident's view-only link "
        "to whoever looks after your site."
    ),
)
CHECKOUT_API_CLOSED = _define_checkout_reason(
    323,
    "checkout_api_closed",
    _l("Checkout cannot send orders"),
    _append_storefront_message(
        _l("The checkout sends orders through WordPress's REST API, which is closed to visitors.")
    ),
    _l("In your security plugin, allow visitors to use the REST routes under wc/store."),
)
PAYMENT_MISSING = Reason(
    320,
    "payment_missing",
    Outcome.FAIL,
    _l("A way to pay is gone"),
    lambda detail: _(
        "The checkout no longer offers %(missing)s. It still offers %(ways)s.",
        missing=format_payment_methods(detail["missing"]),
        ways=format_payment_methods(detail["payments"]),
    ),
    _l(
        "Look at your shop's payment settings and latest updates. "
        "If you removed it yourself, open this monitor and tap “It was on purpose”."
    ),
    lambda detail: _(
        "Customers cannot pay by %(ways)s", ways=format_payment_methods(detail["missing"])
    ),
    incident_kind="checkout",
)
SHIPPING_SKIPPED = Reason(
    321,
    "shipping_skipped",
    Outcome.FAIL,
    _l("Shipping is not charged"),
    _l("“%(product)s” used to need shipping. Now the checkout offers and charges none."),
    _l(
        "See whether your shipping zones were deleted. "
        "If you changed this yourself, open this monitor and tap “It was on purpose”."
    ),
    _l("Orders are going through with no shipping"),
    incident_kind="checkout",
)
PLATFORM_UNSUPPORTED = Reason(
    330,
    "platform_unknown",
    Outcome.UNKNOWN,
    _l("Platform not recognised"),
    _l("We looked for a platform whose cart we can try, and saw none here."),
    _l("See whether the address is right. On another platform, use page and product monitors."),
    CANNOT_CHECK_TITLE,
    BLOCKED,
)
QUOTE_PENDING = Reason(
    331,
    "quote_pending",
    Outcome.UNKNOWN,
    _l("Shipping quote not ready"),
    _l("The cart works, but the carriers had not answered when we stopped waiting."),
)
PATH_UNRECOGNIZED = Reason(
    332,
    "path_unrecognised",
    Outcome.UNKNOWN,
    _l("We cannot follow this shop's checkout"),
    _l("The shop's pages open, but we could not get from a product to the checkout."),
    _l("Try to buy something yourself. If it works, your theme has steps that we cannot take."),
    CANNOT_CHECK_TITLE,
    BLOCKED,
)
CART_RULE_UNMET = Reason(
    333,
    "cart_rule_unmet",
    Outcome.UNKNOWN,
    _l("Our cart cannot go on"),
    _append_storefront_message(
        _l("The shop does not let a cart with “%(product)s” go on, even with more units.")
    ),
    _l("If this is a rule of your shop, customers who meet it may be buying as usual."),
    CANNOT_CHECK_TITLE,
    BLOCKED,
)

ALL_REASONS = (
    PERMALINKS_BROKEN,
    BUY_BUTTON_MISSING,
    CHECKOUT_FORM_MISSING,
    CHECKOUT_PART_MISSING,
    SCRIPT_MISSING,
    CHECKOUT_API_CLOSED,
    PATH_UNRECOGNIZED,
    CART_RULE_UNMET,
    STOREFRONT_DISABLED,
    PRODUCT_LINK_BROKEN,
    ACCESS_DENIED,
    UNEXPECTED_RESPONSE,
    ON_SALE,
    PRODUCT_REMOVED,
    SOLD_OUT,
    NOT_ON_SALE,
    PRICE_ZERO,
    PRICE_CHANGED,
    NO_PRODUCT,
    CAN_BUY,
    NO_BUYABLE_PRODUCT,
    CART_REJECTS_PRODUCTS,
    CART_EMPTIED,
    CART_BLOCKED,
    NO_SHIPPING,
    POSTCODE_REJECTED,
    NO_PAYMENT,
    CHECKOUT_CLOSED,
    PAYMENT_MISSING,
    SHIPPING_SKIPPED,
    PLATFORM_UNSUPPORTED,
    QUOTE_PENDING,
    *REASON_BY_STEP.values(),
)
