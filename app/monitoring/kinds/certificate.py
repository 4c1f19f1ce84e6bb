"""The certificate kind: checks the TLS certificate of every host in a URL's redirect chain."""

from collections.abc import Iterator
from datetime import datetime
from urllib.parse import urljoin, urlsplit

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from msgspec import field
from pydantic import Field
from wtforms import Form
from wtforms.validators import Optional

from app.core.api import Schema
from app.core.curl.loop import MAX_REDIRECTS, build_redirect_request
from app.core.curl.transfer import REDIRECT_STATUSES
from app.core.forms import GroupedIntegerField
from app.core.http.probe_types import NetworkErrorCode, ProbeCoroutine, ProbeRequest
from app.core.i18n import TranslatableText
from app.monitoring.discovery.findings import Findings, MonitorProposal
from app.monitoring.kinds.base import CheckTarget, KindState, MonitorKind
from app.monitoring.kinds.expiry import ExpiryReasons, build_expiry_placeholders
from app.monitoring.policy import CheckPolicy
from app.monitoring.reasons.common import REASON_BY_NETWORK_ERROR
from app.monitoring.results import CheckResult, Detail, Outcome, Reason

_CERTIFICATE_ERRORS = {error for error in NetworkErrorCode if error.startswith("certificate_")}
_RENEWAL_ADVICE = _l(
    "Ask your hosting company to renew it. After that day, browsers warn customers away."
)


def _format_expiry(detail: Detail) -> str:
    return _(
        "The security certificate of %(host)s expires on %(day)s.",
        **build_expiry_placeholders(detail),
    )


def _define_warning_reason(code: int, name: str, title: TranslatableText) -> Reason:
    label = _l("Certificate about to expire")
    return Reason(
        code, name, Outcome.FAIL, label, _format_expiry, _RENEWAL_ADVICE, title, "certificate", True
    )


EXPIRY_REASONS = ExpiryReasons(
    valid=Reason(400, "certificate_valid", Outcome.PASS, _l("Certificate valid"), _format_expiry),
    expiring=_define_warning_reason(
        401, "certificate_expiring", _l("The security certificate expires soon")
    ),
    final_warning=_define_warning_reason(
        402, "certificate_last_days", _l("The security certificate expires within two days")
    ),
)
CERTIFICATE_UNAVAILABLE = Reason(
    403,
    "certificate_not_seen",
    Outcome.UNKNOWN,
    _l("Certificate not seen"),
    _l("We could not make a secure connection to read the certificate."),
)


class CertificateConfig(Schema):
    # Automatic renewal happens at least two weeks ahead, so an earlier warning would be noise.
    warn_days: int = Field(10, ge=1, le=90)


class CertificateState(KindState):
    expiries: dict[str, datetime] = field(default_factory=dict)  # by host


class CertificateFields(Form):
    warn_days = GroupedIntegerField(
        _l("Days of warning before it expires"), [Optional()], default=10
    )


def check_certificate(
    target: CheckTarget[CertificateConfig, CertificateState],
) -> ProbeCoroutine[CheckResult]:
    expiries = yield from _fetch_certificate_expiries(target.url)
    if not expiries:
        return CERTIFICATE_UNAVAILABLE()
    target.state.expiries = expiries
    for host in expiries:
        verified_response = yield ProbeRequest(
            url=f"https://{host}/", method="HEAD", follow_redirects=False
        )
        if verified_response.error in _CERTIFICATE_ERRORS:
            return REASON_BY_NETWORK_ERROR[verified_response.error](excerpt=host)
    host = min(expiries, key=expiries.__getitem__)
    return EXPIRY_REASONS.evaluate_expiry(host, expiries[host], target.now, target.config.warn_days)


def _fetch_certificate_expiries(url: str) -> ProbeCoroutine[dict[str, datetime]]:
    """Return expiries by host, without verification, so that an invalid certificate has one too."""
    expiries = {}
    request: ProbeRequest | None = ProbeRequest(
        url=url, follow_redirects=False, inspect_certificate=True
    )
    for _hop in range(MAX_REDIRECTS):
        if request is None:
            break
        response = yield request
        if response.certificate_expires_at:
            expiries[urlsplit(request.url).netloc] = response.certificate_expires_at
        elif response.error:
            return {}  # the unread certificate may be the one about to expire
        if response.status not in REDIRECT_STATUSES or "location" not in response.headers:
            break
        request = build_redirect_request(
            request, response.status, urljoin(request.url, response.headers["location"])
        )
    return expiries


def _propose_certificate(findings: Findings) -> Iterator[MonitorProposal]:
    if findings.home.startswith("https://"):
        description = _("A warning well before the padlock in the browser stops working.")
        yield MonitorProposal(
            "certificate",
            findings.home,
            _("Security certificate"),
            description,
            "lock",
            priority=50,
        )


KIND = MonitorKind(
    name="certificate",
    label=_l("Security certificate"),
    description=_l("Warns you before the padlock in your customers' browsers stops working."),
    position=50,
    check=check_certificate,
    config=CertificateConfig,
    form=CertificateFields,
    policy=CheckPolicy(
        interval_seconds=3600, successes_to_recover=1, timeout_ms=30_000, slow_ms=60_000
    ),
    title=_l("The security certificate has a problem"),
    needs_url=False,
    requests_per_check=4,
    panel_template="monitoring/kinds/_certificate.html",
    state=CertificateState,
    reasons=[*EXPIRY_REASONS.list_reasons(), CERTIFICATE_UNAVAILABLE],
    propose=_propose_certificate,
)
