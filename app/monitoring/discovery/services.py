"""Requests the discovery of a store, and creates monitors from its proposals."""

from collections.abc import Collection
from datetime import timedelta
from urllib.parse import urlsplit

from flask_babel import gettext as _
from msgspec import convert
from sqlalchemy.dialects.postgresql import insert

from app.accounts import stores
from app.accounts.models import Store
from app.accounts.permissions import get_current_plan
from app.core import clock
from app.core.db import count_rows, db
from app.core.errors import ServiceError
from app.core.http.probe_types import NetworkErrorCode
from app.core.rate_limits import consume_attempt
from app.core.tenancy import lock_account, select_for_account
from app.core.urls import get_site_host, normalize_url
from app.core.work.queue import Task, enqueue_after_commit
from app.monitoring import services as monitors
from app.monitoring.discovery.detection import NO_HTTPS_ERRORS
from app.monitoring.discovery.findings import Findings, MonitorProposal
from app.monitoring.discovery.models import Discovery
from app.monitoring.kinds.registry import KINDS
from app.monitoring.models import Monitor, is_root_url
from app.monitoring.reasons.common import REASON_BY_NETWORK_ERROR

MIN_RETRY_DELAY, MAX_RETRY_DELAY = timedelta(minutes=1), timedelta(minutes=15)

DISCOVERY_TASK = Task("monitoring.run_discoveries", "sync-discovery", "Look at newly added shops")

_UNREACHABLE_REASON_CODES = frozenset(
    REASON_BY_NETWORK_ERROR[error].code
    for error in (*NO_HTTPS_ERRORS, NetworkErrorCode.DNS, NetworkErrorCode.CONNECT_TIMEOUT)
)


def propose_monitors(findings: Findings) -> list[MonitorProposal]:
    """Return every kind's proposals, the most valuable first."""
    proposals = (
        proposal for kind in KINDS.values() if kind.propose for proposal in kind.propose(findings)
    )
    return sorted(proposals, key=lambda proposal: proposal.priority)


def is_same_store(store_url: str, url: str, is_home_known: bool) -> bool:
    """Whether `url` belongs to the store at `store_url`, whatever its scheme and `www.` prefix.

    One host may have a store in each directory. Unless `is_home_known`, `store_url` is any page.
    """
    if get_site_host(store_url) != get_site_host(url):
        return False
    shorter, longer = sorted(
        (f"{urlsplit(item).path.rstrip('/')}/" for item in (store_url, url)), key=len
    )
    return not is_home_known or longer.startswith(shorter)


def has_unconfirmed_scheme(store: Store, findings: Findings) -> bool:
    """Whether HTTPS was only assumed: the user typed no scheme, and no server has responded."""
    return "://" not in store.url and findings.reason_code in _UNREACHABLE_REASON_CODES


def add_store(url: str) -> Store:
    """Create a store, or reuse the one that `url` is a page of, and request its discovery."""
    normalized_url = normalize_url(url)
    lock_account("stores")
    matching_stores = (
        store
        for store in db.session.scalars(stores.select_stores()).all()
        if is_same_store(normalize_url(store.url), normalized_url, store.platform is not None)
    )
    store = next(matching_stores, None)
    if store is None:
        store = stores.create_store(None, url)
    elif not (store.platform and is_root_url(normalized_url)) and not count_rows(
        monitors.select_monitors().where(Monitor.store_id == store.id)
    ):
        # Nothing depends on the earlier URL, and this one may correct it.
        store.url = url.strip()
    request_discovery(store)
    return store


def request_discovery(store: Store, accept_all: bool = False) -> None:
    if not get_current_plan().can_exceed_host_quota:
        consume_attempt("discovery", urlsplit(normalize_url(store.url)).netloc, "10/10 minutes")
    # A discovery in progress loses its lease: the URL may have changed since it started.
    initial_values = {"due_at": clock.now(), "lease": None, "attempts": 0, "accept_all": accept_all}
    initial_values |= {"findings": None, "accepted_at": None}
    db.session.execute(
        insert(Discovery)
        .values(account_id=store.account_id, store_id=store.id, **initial_values)
        .on_conflict_do_update(index_elements=["account_id", "store_id"], set_=initial_values)
    )
    enqueue_after_commit(DISCOVERY_TASK)


def get_discovery(store: Store) -> Discovery | None:
    return db.session.scalar(select_for_account(Discovery).where(Discovery.store_id == store.id))


def get_findings(discovery: Discovery | None) -> Findings | None:
    return convert(discovery.findings if discovery else None, Findings | None)


def list_open_proposals(store: Store, findings: Findings) -> list[MonitorProposal]:
    """Return the proposals that no monitor of `store` covers yet."""
    proposals = propose_monitors(findings)
    existing_query = (
        monitors.select_monitors()
        .with_only_columns(Monitor.kind, Monitor.target)
        .where(Monitor.store_id == store.id)
        .where(Monitor.target.in_([normalize_url(proposal.url) for proposal in proposals]))
    )
    covered = {(kind, target) for kind, target in db.session.execute(existing_query)}
    return [
        proposal
        for proposal in proposals
        if (proposal.kind, normalize_url(proposal.url)) not in covered
    ]


def accept_proposals(
    store: Store, keys: Collection[str] | None, postcode: str | None = None
) -> None:
    """Create the monitors in `keys`, or all if it is None, and confirm the store's ownership."""
    lock_account("discovery")  # a double submit must not create them twice
    discovery = get_discovery(store)
    findings = get_findings(discovery)
    if discovery is None or findings is None:
        raise ServiceError(_("We are still looking at this shop. Try again in a moment."))
    if keys is not None and not keys:
        raise ServiceError(_("Choose at least one thing to watch."))
    proposals = list_open_proposals(store, findings)
    chosen = [proposal for proposal in proposals if keys is None or proposal.key in keys]
    if keys is None and (max_monitors := get_current_plan().monitors) is not None:
        chosen = chosen[: max(0, max_monitors - count_rows(monitors.select_monitors()))]
    if postcode:
        stores.update_store(store, store.name, store.url, postcode)
    stores.confirm_ownership(store)
    declined_kinds = {item.kind for item in proposals} - {item.kind for item in chosen}
    drafts = []
    for proposal in chosen:
        settings = {} if proposal.companion_kind in declined_kinds else proposal.settings
        fields = {"url": proposal.url, "name": proposal.name, **settings}
        drafts.append(monitors.build_monitor(store, proposal.kind, fields))
    if drafts:
        monitors.add_monitors(drafts)
    discovery.accepted_at = clock.now()
    if has_unconfirmed_scheme(store, findings):
        discovery.due_at = discovery.accepted_at + MIN_RETRY_DELAY
