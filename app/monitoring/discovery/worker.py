"""Runs the pending discoveries."""

from contextlib import suppress
from datetime import datetime
from urllib.parse import urlsplit

from msgspec import to_builtins

from app.accounts.models import Store
from app.accounts.permissions import get_current_account
from app.accounts.stores import get_crawler_signature, update_store
from app.core import clock
from app.core.curl import run_probe
from app.core.db import db
from app.core.html import HtmlTooComplexError
from app.core.i18n import override_locale
from app.core.urls import normalize_url
from app.core.work.leases import Claim, LeaseRunner
from app.monitoring.discovery import services
from app.monitoring.discovery.detection import detect_storefront
from app.monitoring.discovery.findings import Findings
from app.monitoring.discovery.models import Discovery
from app.monitoring.reasons.common import INTERNAL_ERROR
from app.monitoring.services import pause_monitor, select_monitors

DISCOVERY_TIMEOUT_SECONDS = 25  # the user is waiting on the page
MAX_ATTEMPTS = 2
_RETRY_DELAY_RATIO = 0.1  # of the time for which the store has been unreachable


def run_due_discoveries() -> int:
    return LeaseRunner(
        Discovery, _run_discovery, Discovery.account_id, max_threads=16, max_per_destination=4
    ).run()


def _run_discovery(claim: Claim[Discovery]) -> None:
    discovery = claim.lock_row()
    if discovery is None:
        return
    store = db.session.get_one(Store, discovery.store_id)
    signature = get_crawler_signature(store)
    db.session.commit()
    findings = Findings(home=normalize_url(store.url), reason_code=INTERNAL_ERROR.code)
    if discovery.attempts <= MAX_ATTEMPTS:
        with suppress(HtmlTooComplexError):
            probe = detect_storefront(store.url)
            findings = run_probe(probe, DISCOVERY_TIMEOUT_SECONDS, origin_headers=signature)
    if claim.lock_row():
        discovery.findings = to_builtins(findings)
        discovery.release()
        with override_locale(get_current_account().language):
            if discovery.accepted_at:
                _apply_retry(discovery, discovery.accepted_at, store, findings)
            else:
                _apply_findings(store, findings)
                if discovery.accept_all:
                    services.accept_proposals(store, None)
    db.session.commit()


def _apply_retry(
    discovery: Discovery, accepted_at: datetime, store: Store, findings: Findings
) -> None:
    """Move the monitors of a store that was down at setup to the URL at which it responds."""
    db.session.refresh(store)
    discovery.attempts = 0
    store_monitors = db.session.scalars(select_monitors().filter_by(store_id=store.id)).all()
    if "://" in store.url or not store_monitors:  # the user has since changed the store
        return
    if services.has_unconfirmed_scheme(store, findings):
        delay = (clock.now() - accepted_at) * _RETRY_DELAY_RATIO
        delay = min(max(delay, services.MIN_RETRY_DELAY), services.MAX_RETRY_DELAY)
        discovery.due_at = clock.now() + delay
        return
    old_url = normalize_url(store.url)
    if findings.home != old_url:
        update_store(store, store.name, findings.home, store.postcode)
    _apply_findings(store, findings)
    # An HTTP-only store has no certificate to monitor.
    obsolete_kinds = _list_proposed_kinds(old_url) - _list_proposed_kinds(findings.home)
    for monitor in store_monitors:
        if monitor.kind in obsolete_kinds and monitor.target == findings.home:
            pause_monitor(monitor)


def _list_proposed_kinds(home_url: str) -> set[str]:
    return {proposal.kind for proposal in services.propose_monitors(Findings(home=home_url))}


def _apply_findings(store: Store, findings: Findings) -> None:
    """Fill in the store's platform and default name, and replace its URL with the home page's."""
    db.session.refresh(store)
    normalized_url = normalize_url(store.url)
    store.platform = findings.platform or store.platform
    if findings.name and store.name == urlsplit(normalized_url).netloc:
        store.name = findings.name
    if findings.home != normalized_url:
        store.url = findings.home
