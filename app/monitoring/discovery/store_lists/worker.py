"""Runs the discovery of pending list entries."""

from contextlib import suppress
from urllib.parse import urlsplit

from flask_babel import gettext as _
from msgspec import to_builtins

from app.accounts.permissions import get_current_account, get_current_plan
from app.core.curl import run_probe
from app.core.db import db
from app.core.errors import ServiceError
from app.core.html import HtmlTooComplexError
from app.core.i18n import LocalizedText, localize_text, override_locale
from app.core.rate_limits import consume_attempt
from app.core.tenancy import lock_account
from app.core.urls import normalize_url
from app.core.work.leases import Claim, LeaseRunner
from app.monitoring.discovery.detection import detect_storefront
from app.monitoring.discovery.findings import Findings
from app.monitoring.discovery.store_lists import services
from app.monitoring.discovery.store_lists.models import EntryStatus, StoreListEntry
from app.monitoring.discovery.worker import DISCOVERY_TIMEOUT_SECONDS, MAX_ATTEMPTS
from app.monitoring.reasons.common import INTERNAL_ERROR


def run_due_entries() -> int:
    return LeaseRunner(
        StoreListEntry, _run_entry, StoreListEntry.account_id, max_threads=12, max_per_destination=4
    ).run()


def _run_entry(claim: Claim[StoreListEntry]) -> None:
    entry = claim.lock_row()
    if entry is None:
        return
    url = normalize_url(entry.url)
    rejection = services.describe_plan_limit() or _consume_host_attempt(url)
    db.session.commit()
    findings = Findings(home=url, reason_code=INTERNAL_ERROR.code)
    if not rejection and entry.attempts <= MAX_ATTEMPTS:
        with suppress(HtmlTooComplexError):
            findings = run_probe(detect_storefront(entry.url), DISCOVERY_TIMEOUT_SECONDS)
    lock_account("stores")
    if claim.lock_row():
        entry.release()
        if rejection:
            entry.status, entry.message = EntryStatus.REJECTED, rejection
        else:
            entry.status, entry.findings = EntryStatus.PROBED, to_builtins(findings)
        with override_locale(get_current_account().language):
            services.add_probed_entries()
    db.session.commit()


def _consume_host_attempt(url: str) -> LocalizedText | None:
    """Return the rejection if the host's discovery limit is exceeded."""
    try:
        if not get_current_plan().can_exceed_host_quota:
            consume_attempt("discovery", urlsplit(url).netloc, "10/10 minutes")
    except ServiceError:
        return localize_text(lambda: _("We have just visited this site. Try again in 10 minutes."))
    return None
