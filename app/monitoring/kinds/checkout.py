"""The checkout kind: goes from the home page to the payment methods, and places no order."""

from collections.abc import Collection, Iterator
from typing import Annotated

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from pydantic import AfterValidator
from wtforms import Form

from app.accounts.models import Store
from app.accounts.stores import confirm_ownership
from app.core.api import Schema
from app.core.forms import PostcodeField, parse_postcode
from app.core.http.probe_types import ProbeCoroutine, ProbeRequest
from app.monitoring.asset_changes import scan_assets
from app.monitoring.discovery.findings import Findings, MonitorProposal
from app.monitoring.kinds.base import CheckTarget, MonitorKind
from app.monitoring.policy import CheckPolicy
from app.monitoring.reasons import storefront as reasons
from app.monitoring.results import CheckResult, Reason
from app.monitoring.rules.responses import detect_page_error
from app.monitoring.storefront.checkout_probe import CheckoutProbe, CheckoutState
from app.monitoring.storefront.location import locate_storefront
from app.monitoring.storefront.symptoms import SHIPPING_SYMPTOMS, list_payment_symptoms
from app.platforms.registry import STOREFRONTS
from app.platforms.storefront.pages import StorefrontPage


class CheckoutConfig(Schema):
    postcode: Annotated[str, AfterValidator(parse_postcode)] | None = None


class CheckoutFields(Form):
    postcode = PostcodeField(
        _l("A postcode that you deliver to (optional)"),
        description=_l("By saving, you confirm that the shop is yours. We never place an order."),
    )


def check_checkout(
    target: CheckTarget[CheckoutConfig, CheckoutState],
) -> ProbeCoroutine[CheckResult]:
    home = yield ProbeRequest(url=target.url)
    if error_result := detect_page_error(home, target.url):
        return error_result
    target.state.assets = scan_assets(home.body, target.state.assets)
    site = target.state.site = yield from locate_storefront(StorefrontPage(home), target.state.site)
    if STOREFRONTS[site.platform].check_cart is None:
        return reasons.PLATFORM_UNSUPPORTED()
    return (yield from CheckoutProbe(site, target.state, target.config.postcode).check_products())


def prepare_config(store: Store, url: str, config: CheckoutConfig) -> CheckoutConfig:
    """Confirm the store's ownership, which creating this monitor asserts; default the postcode."""
    confirm_ownership(store)
    return config.model_copy(update={"postcode": config.postcode or store.postcode})


def can_accept_change(reason: Reason, config: CheckoutConfig) -> bool:
    """These reasons compare with the baseline, so only the user knows whether they are errors."""
    if reason is reasons.NO_SHIPPING:
        return not config.postcode
    return reason in (
        reasons.PAYMENT_MISSING,
        reasons.SHIPPING_SKIPPED,
        reasons.CART_BLOCKED,
        reasons.BUY_BUTTON_MISSING,
        reasons.CHECKOUT_FORM_MISSING,
        reasons.CHECKOUT_PART_MISSING,
    )


def _list_symptoms(result: CheckResult) -> Collection[str]:
    if result.reason is reasons.PAYMENT_MISSING:
        return list_payment_symptoms(result.detail["missing"])
    return SHIPPING_SYMPTOMS if result.reason is reasons.SHIPPING_SKIPPED else ()


def _propose_checkout(findings: Findings) -> Iterator[MonitorProposal]:
    storefront = STOREFRONTS.get(findings.platform or "")
    if storefront is None:
        description = _(
            "That customers can buy, as soon as we can get in and recognise your platform."
        )
    elif storefront.check_cart is None:
        return
    elif storefront.exposes_payment_methods:
        description = _("That the cart works, shipping is quoted and every way to pay is there.")
    elif storefront.quotes_shipping:
        description = _("That the cart works and shipping is quoted.")
    else:
        description = _("That the cart works.")
    yield MonitorProposal(
        "checkout", findings.home, _("Checkout"), description, "cart", priority=20
    )


KIND = MonitorKind(
    name="checkout",
    label=_l("Checkout"),
    description=_l("Fills a cart, asks for shipping and sees the ways to pay. It never orders."),
    position=30,
    check=check_checkout,
    config=CheckoutConfig,
    form=CheckoutFields,
    policy=CheckPolicy(
        900, failures_to_open=2, successes_to_recover=1, timeout_ms=60_000, slow_ms=30_000
    ),
    title=_l("Customers cannot buy"),
    requests_per_check=12,
    prepare_config=prepare_config,
    panel_template="monitoring/kinds/_accept_change.html",
    state=CheckoutState,
    is_on_purchase_path=True,
    verifies_checkout=True,
    uses_postcode=True,
    can_accept_change=can_accept_change,
    reset_baseline=CheckoutState.reset_baseline,
    list_symptoms=_list_symptoms,
    propose=_propose_checkout,
)
