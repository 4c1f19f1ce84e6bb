"""One browser check, from its settings and baseline to its result. It has no database access."""

import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import certifi
import msgspec

from app.browser.availability import build_sandbox_options
from app.browser.evaluation import BrowserState, evaluate_run
from app.browser.sandbox import RunReport, run_shopper
from app.browser.shopper.protocol import (
    ControlHints,
    Destination,
    Device,
    ExtensionRule,
    RunRequest,
    StepReport,
)
from app.core.http.client import USER_AGENT
from app.core.settings import get_settings
from app.monitoring.results import CheckResult
from app.platforms.registry import STOREFRONTS
from app.platforms.storefront.base import DEFAULT_POSTCODE, get_postcode_state

# A run may make several attempts, each of several page loads.
RUN_TIMEOUT_FACTOR = 5
_PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_STATE_NAMES = {
    **{"AC": "Acre", "AL": "Alagoas", "AP": "Amapá", "AM": "Amazonas", "BA": "Bahia"},
    **{"CE": "Ceará", "DF": "Distrito Federal", "ES": "Espírito Santo", "GO": "Goiás"},
    **{"MA": "Maranhão", "MT": "Mato Grosso", "MS": "Mato Grosso do Sul", "MG": "Minas Gerais"},
    **{"PA": "Pará", "PB": "Paraíba", "PR": "Paraná", "PE": "Pernambuco", "PI": "Piauí"},
    **{"RJ": "Rio de Janeiro", "RN": "Rio Grande do Norte", "RS": "Rio Grande do Sul"},
    **{"RO": "Rondônia", "RR": "Roraima", "SC": "Santa Catarina", "SP": "São Paulo"},
    **{"SE": "Sergipe", "TO": "Tocantins"},
}


@dataclass(frozen=True)
class BrowserCheck:
    url: str
    state: BrowserState  # updated in place
    device: Device = Device.PHONE
    postcode: str | None = None
    timeout_ms: int = 60_000
    signature_headers: Mapping[str, str] = field(default_factory=dict)
    niceness: int = 0


def run_check(
    check: BrowserCheck,
    on_step: Callable[[StepReport], None] = lambda step: None,
    cancel_event: threading.Event | None = None,
) -> tuple[CheckResult, RunReport]:
    state, postcode = check.state, check.postcode or DEFAULT_POSTCODE
    state.enter_scope(check.url, check.device, postcode)
    state_code = get_postcode_state(postcode)
    request = RunRequest(
        url=check.url,
        device=check.device,
        destination=Destination(postcode, state_code, _STATE_NAMES[state_code]),
        user_agent_token=USER_AGENT,
        timeout_ms=check.timeout_ms,
        path=state.path,
        known_steps=state.known_steps,
        known_payment_methods=state.payment_methods,
        signature_headers=dict(check.signature_headers),
        hints=_collect_control_hints(),
        extension_rules=list_extension_rules(),
        ca_certificates=_list_extra_certificates(),
    )
    options = build_sandbox_options(RUN_TIMEOUT_FACTOR * check.timeout_ms / 1000, check.niceness)
    report = run_shopper(request, options, on_step, cancel_event)
    result = evaluate_run(report, state, check.device, postcode)
    result.duration_ms = report.duration_ms
    return result, report


def _collect_control_hints() -> ControlHints:
    """Return the selectors of every platform, since the check does not detect the shop's."""
    hints = ControlHints()
    for storefront in STOREFRONTS.values():
        hints.buy_buttons += storefront.buy_button_selectors
        hints.checkout_buttons += storefront.checkout_button_selectors
        hints.pay_buttons += storefront.pay_button_selectors
    return hints


def list_extension_rules() -> list[ExtensionRule]:
    rules = filter(None, (item.checkout_extension_rule for item in STOREFRONTS.values()))
    return [msgspec.convert(rule, ExtensionRule, from_attributes=True) for rule in rules]


def _list_extra_certificates() -> list[str]:
    """Return the authorities in `LOJAVIVA_CA_BUNDLE` but the public ones, which Chromium has."""
    if not (path := get_settings().ca_bundle):
        return []
    public_certificates = set(_PEM_CERTIFICATE.findall(certifi.contents()))
    certificates = _PEM_CERTIFICATE.findall(path.read_text(errors="replace"))
    return [item for item in certificates if item not in public_certificates]
