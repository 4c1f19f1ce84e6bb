"""The descriptor of the browser kind, and its settings."""

from collections.abc import Collection, Iterator
from typing import Annotated
from urllib.parse import urlsplit

import msgspec
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from pydantic import AfterValidator
from wtforms import SelectChoice, SelectField

from app.accounts.models import Store
from app.accounts.stores import confirm_ownership
from app.browser import reasons, runs
from app.browser.evaluation import BrowserState
from app.browser.settings import get_browser_settings
from app.browser.shopper.protocol import Device, Step, StepReport
from app.core.api import Schema
from app.core.errors import ServiceError
from app.core.forms import parse_postcode
from app.core.urls import normalize_url
from app.monitoring.discovery.findings import Findings, MonitorProposal
from app.monitoring.engine.leases import get_external_host
from app.monitoring.kinds.base import CheckTarget, MonitorKind
from app.monitoring.kinds.checkout import KIND as CHECKOUT_KIND
from app.monitoring.kinds.checkout import CheckoutFields
from app.monitoring.policy import CheckPolicy
from app.monitoring.results import CheckResult, Reason
from app.monitoring.storefront.symptoms import SHIPPING_SYMPTOMS, list_payment_symptoms
from app.platforms.registry import STOREFRONTS

BROWSER_EXECUTOR = "browser"
# Where an HTTP check sees the payment methods too. On other platforms it may stop at the cart.
SECONDARY_INTERVAL_SECONDS = 3600


class BrowserConfig(Schema):
    postcode: Annotated[str, AfterValidator(parse_postcode)] | None = None
    device: Device = Device.PHONE


class BrowserFields(CheckoutFields):
    device = SelectField(
        _l("Shop from"),
        choices=lambda: [
            SelectChoice(Device.PHONE.value, _("A phone")),
            SelectChoice(Device.DESKTOP.value, _("A computer")),
        ],
        default=Device.PHONE.value,
    )


def prepare_config(store: Store, url: str, config: BrowserConfig) -> BrowserConfig:
    """Accept only the store's own host, whose ownership creating this monitor asserts."""
    if get_external_host(url, urlsplit(normalize_url(store.url)).hostname or ""):
        raise ServiceError(_("Use this shop's own address: %(url)s", url=store.url), "url")
    confirm_ownership(store)
    return config.model_copy(update={"postcode": config.postcode or store.postcode})


def can_accept_change(reason: Reason, config: BrowserConfig) -> bool:
    """A redesign can remove a step or a part of any page on purpose."""
    return reason is reasons.PAYMENT_MISSING or reason in reasons.REASON_BY_STEP.values()


def _list_symptoms(result: CheckResult) -> Collection[str]:
    if result.reason is reasons.PAYMENT_MISSING:
        return list_payment_symptoms(result.detail["missing"])
    return SHIPPING_SYMPTOMS if result.reason is reasons.REASON_BY_STEP[Step.SHIPPING] else ()


def _propose_browser(findings: Findings) -> Iterator[MonitorProposal]:
    if not get_browser_settings().browser_concurrency:
        return
    storefront = STOREFRONTS.get(findings.platform or "")
    has_http_check = storefront and storefront.exposes_payment_methods
    yield MonitorProposal(
        KIND.name,
        findings.home,
        _("Shopping on a phone"),
        _("That a customer on a phone can press Buy and get to the checkout."),
        "cart",
        priority=25,
        settings={"interval_seconds": SECONDARY_INTERVAL_SECONDS} if has_http_check else {},
        companion_kind=CHECKOUT_KIND.name,
    )


def _save_run(target: CheckTarget[BrowserConfig, BrowserState], result: CheckResult) -> None:
    reports = msgspec.msgpack.decode(result.attachment, type=list[StepReport])
    runs.save_run(target.monitor_id, target.now, result, reports)


KIND: MonitorKind[BrowserConfig, BrowserState] = MonitorKind(
    name="browser",
    label=_l("Shop like a customer"),
    description=_l("Goes from the home page to the pay button in a real browser. It never orders."),
    position=35,
    reasons=reasons.ALL_REASONS,
    config=BrowserConfig,
    form=BrowserFields,
    policy=CheckPolicy(
        900, failures_to_open=2, successes_to_recover=1, timeout_ms=60_000, slow_ms=60_000
    ),
    min_interval_factor=15,
    prepare_config=prepare_config,
    propose=_propose_browser,
    executor=BROWSER_EXECUTOR,
    state=BrowserState,
    check=lambda target: reasons.BROWSER_UNAVAILABLE(),  # its executor has the check
    on_checked=_save_run,
    is_on_purchase_path=True,
    verifies_checkout=True,
    uses_postcode=True,
    can_accept_change=can_accept_change,
    reset_baseline=BrowserState.reset_baseline,
    list_symptoms=_list_symptoms,
    title=_l("Customers cannot buy"),
    panel_template="browser/_panel.html",
)
