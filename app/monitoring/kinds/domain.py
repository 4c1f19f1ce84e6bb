"""The domain kind: finds the registry through IANA and queries its expiry by RDAP (RFC 9083)."""

from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache
from urllib.parse import urlsplit

import msgspec
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from msgspec import field
from publicsuffixlist import PublicSuffixList
from pydantic import Field
from wtforms import Form
from wtforms.validators import Optional

from app.accounts.models import Store
from app.core.api import Schema
from app.core.errors import ServiceError
from app.core.forms import GroupedIntegerField
from app.core.http.probe_types import ProbeCoroutine, ProbeRequest
from app.core.i18n import TranslatableText
from app.core.settings import BaseUrl, SettingsSection, load_settings
from app.monitoring.discovery.findings import Findings, MonitorProposal
from app.monitoring.kinds.base import CheckTarget, KindState, MonitorKind
from app.monitoring.kinds.expiry import ExpiryReasons, build_expiry_placeholders
from app.monitoring.policy import CheckPolicy
from app.monitoring.results import CheckResult, Detail, Outcome, Reason

# Domains that a platform owns and renews for the stores that it hosts.
_PLATFORM_DOMAINS = frozenset(
    {
        "commercesuite.com.br",
        "lojaintegrada.com.br",
        "lojavirtualnuvem.com.br",
        "mitiendanube.com",
        "myshopify.com",
        "myvtex.com",
        "vtexcommercestable.com.br",
        "wixsite.com",
        "wordpress.com",
    }
)
_RENEWAL_ADVICE = _l(
    "Pay its renewal where you registered it (registro.br for most .br domains). "
    "Without it, your shop and your email stop working."
)


def _format_expiry(detail: Detail) -> str:
    return _("The domain %(host)s is paid for until %(day)s.", **build_expiry_placeholders(detail))


def _define_warning_reason(code: int, name: str, title: TranslatableText) -> Reason:
    label = _l("Domain needs renewing")
    return Reason(
        code, name, Outcome.FAIL, label, _format_expiry, _RENEWAL_ADVICE, title, "domain", True
    )


EXPIRY_REASONS = ExpiryReasons(
    valid=Reason(500, "domain_paid", Outcome.PASS, _l("Domain paid for"), _format_expiry),
    expiring=_define_warning_reason(501, "domain_expiring", _l("The domain %(host)s expires soon")),
    final_warning=_define_warning_reason(
        502, "domain_last_days", _l("Renew the domain %(host)s today")
    ),
)
LOOKUP_FAILED = Reason(
    503,
    "domain_look_up_failed",
    Outcome.UNKNOWN,
    _l("Expiry not found"),
    _l("The domain's registry did not tell us when it expires. We will ask again."),
)


class DomainConfig(Schema):
    warn_days: int = Field(20, ge=1, le=90)


class DomainState(KindState):
    registry_url: str | None = field(default=None, name="registry")


class DomainFields(Form):
    warn_days = GroupedIntegerField(
        _l("Days of warning before it expires"), [Optional()], default=20
    )


def get_renewable_domain(url: str) -> str | None:
    return get_registered_domain(urlsplit(url).hostname or "")


def prepare_config(store: Store, url: str, config: DomainConfig) -> DomainConfig:
    if get_renewable_domain(url) is None:
        raise ServiceError(_("This address has no domain of its own for you to renew."), "url")
    return config


def check_domain(target: CheckTarget[DomainConfig, DomainState]) -> ProbeCoroutine[CheckResult]:
    domain = get_renewable_domain(target.url) or ""
    expiry = yield from fetch_domain_expiry(domain, target.state)
    if expiry is None:
        return LOOKUP_FAILED()
    return EXPIRY_REASONS.evaluate_expiry(domain, expiry, target.now, target.config.warn_days)


class RdapSettings(SettingsSection):
    rdap_bootstrap_url: BaseUrl = "https://data.iana.org/rdap/dns.json"


class _RdapBootstrap(msgspec.Struct):
    services: list[tuple[list[str], list[str]]]


class _RdapEvent(msgspec.Struct, rename="camel"):
    event_action: str
    event_date: str = ""


class _RdapDomain(msgspec.Struct):
    events: list[_RdapEvent] = []


def get_registered_domain(host: str) -> str | None:
    """`www.shop.com.br` gives `shop.com.br`. None if the merchant has nothing to renew."""
    domain = _load_public_suffixes().privatesuffix(host)
    return None if domain in _PLATFORM_DOMAINS else domain


def fetch_domain_expiry(domain: str, state: DomainState) -> ProbeCoroutine[datetime | None]:
    """Query the registry, whose URL is cached in `state` until a lookup fails."""
    registry, state.registry_url = state.registry_url, None
    registry = registry or (yield from _find_registry(domain))
    if registry is None:
        return None
    record = yield from _fetch_rdap_document(f"{registry.rstrip('/')}/domain/{domain}", _RdapDomain)
    expiry = _parse_expiry(record) if record else None
    if expiry:
        state.registry_url = registry
    return expiry


def _parse_expiry(record: _RdapDomain) -> datetime | None:
    dates = (event.event_date for event in record.events if event.event_action == "expiration")
    try:
        expiry = datetime.fromisoformat(next(dates, ""))
    except ValueError:
        return None
    return expiry if expiry.tzinfo else expiry.replace(tzinfo=UTC)


def _find_registry(domain: str) -> ProbeCoroutine[str | None]:
    bootstrap = yield from _fetch_rdap_document(
        load_settings(RdapSettings).rdap_bootstrap_url, _RdapBootstrap
    )
    for suffixes, urls in bootstrap.services if bootstrap else ():
        if domain.rpartition(".")[2] in suffixes:
            return max(urls, key=lambda url: url.startswith("https"), default=None)
    return None


def _fetch_rdap_document[Document](
    url: str, document_type: type[Document]
) -> ProbeCoroutine[Document | None]:
    response = yield ProbeRequest(
        url=url, headers={"Accept": "application/rdap+json, application/json"}
    )
    try:
        return (
            msgspec.json.decode(response.body, type=document_type)
            if response.status == 200
            else None
        )
    except ValueError, RecursionError:
        return None


@cache
def _load_public_suffixes() -> PublicSuffixList:
    return PublicSuffixList(only_icann=True, accept_unknown=False)


def _propose_domain(findings: Findings) -> Iterator[MonitorProposal]:
    if domain := get_renewable_domain(findings.home):
        description = _("A warning well before %(domain)s expires.", domain=domain)
        yield MonitorProposal(
            "domain", findings.home, _("Domain"), description, "calendar", priority=60
        )


KIND = MonitorKind(
    name="domain",
    label=_l("Domain"),
    description=_l("Warns you before your shop's address expires."),
    position=60,
    check=check_domain,
    config=DomainConfig,
    form=DomainFields,
    policy=CheckPolicy(
        interval_seconds=43_200, successes_to_recover=1, timeout_ms=30_000, slow_ms=60_000
    ),
    needs_url=False,
    prepare_config=prepare_config,
    state=DomainState,
    reasons=[*EXPIRY_REASONS.list_reasons(), LOOKUP_FAILED],
    propose=_propose_domain,
)
