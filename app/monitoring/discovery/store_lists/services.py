"""Stores a pasted list, and turns its discovered entries into stores with monitors."""

from collections.abc import Sequence
from itertools import islice
from urllib.parse import urlsplit

from flask_babel import gettext as _
from flask_babel import ngettext
from msgspec import convert
from sqlalchemy import Select, delete

from app.accounts import audit, quotas, stores
from app.accounts.models import Store
from app.accounts.permissions import get_current_plan
from app.core import clock
from app.core.db import db
from app.core.errors import ServiceError
from app.core.i18n import LocalizedText, localize_text
from app.core.rate_limits import consume_attempt
from app.core.tenancy import get_current_account_id, lock_account, select_for_account
from app.core.urls import normalize_url
from app.core.work.queue import Task, enqueue_after_commit
from app.monitoring.discovery import services as discovery
from app.monitoring.discovery.findings import Findings
from app.monitoring.discovery.models import Discovery
from app.monitoring.discovery.store_lists import parsing
from app.monitoring.discovery.store_lists.models import (
    UNFINISHED_STATUSES,
    EntryStatus,
    StoreListEntry,
)
from app.monitoring.reasons.common import INTERNAL_ERROR, REASON_BY_NETWORK_ERROR
from app.monitoring.results import REASONS
from app.monitoring.services import count_monitors

MAX_ENTRIES = 100
MAX_TEXT_LENGTH = 50_000
STORE_LIST_TASK = Task("monitoring.add_listed_stores", "sync-lists", "Add shops from pasted lists")

_NO_RESPONSE_CODES = {reason.code for reason in (*REASON_BY_NETWORK_ERROR.values(), INTERNAL_ERROR)}


def select_entries() -> Select[StoreListEntry]:
    return select_for_account(StoreListEntry).order_by(StoreListEntry.position)


def submit_list(text: str) -> None:
    """Replace the account's finished list with the entries of `text`, and enqueue them."""
    parsed_entries = list(islice(parsing.parse_store_list(text), MAX_ENTRIES + 2))
    if not any(entry.url for entry in parsed_entries):
        raise ServiceError(_("We found no address here. Type them like myshop.com.br."), "text")
    has_heading = not parsed_entries[0].url and parsing.is_heading(parsed_entries[0].name)
    if len(parsed_entries) - has_heading > MAX_ENTRIES:
        raise ServiceError(_("Paste up to %(most)d shops at a time.", most=MAX_ENTRIES), "text")
    lock_account("stores")
    if db.session.scalar(select_entries().where(StoreListEntry.status.in_(UNFINISHED_STATUSES))):
        raise ServiceError(_("We are still adding your last list. Try again in a moment."))
    account_id = get_current_account_id()
    consume_attempt("store_lists", account_id, "20/hour")
    db.session.execute(delete(StoreListEntry).where(StoreListEntry.account_id == account_id))
    known_stores, pending_urls = _list_known_stores(), list[str]()
    for position, (line_number, name, url) in enumerate(parsed_entries):
        entry = StoreListEntry(
            account_id=account_id,
            position=position,
            line_number=line_number,
            name=name if url else "",
            url=url or name,
        )
        if url:
            entry.status = _classify_entry(entry, known_stores, pending_urls)
        else:
            entry.status = EntryStatus.HEADING if parsing.is_heading(name) else EntryStatus.INVALID
        entry.due_at = clock.now() if entry.status is EntryStatus.PENDING else None
        db.session.add(entry)
    audit.record_action(
        "store_list.submitted", lambda: _("Pasted a list of shops"), entry_count=len(parsed_entries)
    )
    enqueue_after_commit(STORE_LIST_TASK)


def _classify_entry(
    entry: StoreListEntry, known_stores: Sequence[tuple[str, Store]], pending_urls: list[str]
) -> EntryStatus:
    try:
        url = normalize_url(entry.url)
    except ServiceError:
        return EntryStatus.INVALID
    if parsing.is_third_party_url(url):
        return EntryStatus.THIRD_PARTY
    if store := _find_store(url, known_stores):
        entry.store_id = store.id
        return EntryStatus.EXISTING
    if any(discovery.is_same_store(other, url, is_home_known=True) for other in pending_urls):
        return EntryStatus.DUPLICATE
    pending_urls.append(url)
    return EntryStatus.PENDING


def _list_known_stores() -> list[tuple[str, Store]]:
    all_stores = db.session.scalars(stores.select_stores())
    return [(normalize_url(store.url), store) for store in all_stores]


def _find_store(url: str, known_stores: Sequence[tuple[str, Store]]) -> Store | None:
    host = (urlsplit(url).hostname or "").removeprefix("www.")
    matches = (
        store
        for store_url, store in known_stores
        if host in store_url and discovery.is_same_store(store_url, url, store.platform is not None)
    )
    return next(matches, None)


def describe_plan_limit() -> LocalizedText | None:
    """Return why the plan allows no further store, or None if it allows one."""
    plan = get_current_plan()
    if plan.stores is not None and quotas.count_stores() >= plan.stores:
        return localize_text(lambda: _("Your plan has no room for another shop."))
    if plan.monitors is not None and count_monitors() >= plan.monitors:
        return localize_text(lambda: _("Your plan has no room for another monitor."))
    return None


def add_probed_entries() -> None:
    """Add the probed entries up to the first pending one, so that the plan fills in list order.

    The caller holds the account's `stores` lock.
    """
    query = select_entries().where(StoreListEntry.status.in_(UNFINISHED_STATUSES))
    for entry in db.session.scalars(query.execution_options(populate_existing=True)).all():
        if entry.status is EntryStatus.PENDING:
            return
        entry.status = _add_entry(entry, convert(entry.findings, Findings))
        entry.findings = None
        db.session.flush()


def _add_entry(entry: StoreListEntry, findings: Findings) -> EntryStatus:
    reason = None if findings.reason_code is None else REASONS[findings.reason_code]
    if reason and reason.code in _NO_RESPONSE_CODES:
        entry.message = localize_text(lambda: reason.format_cause(findings.detail))
        return EntryStatus.UNREACHABLE
    if parsing.is_third_party_url(findings.home):
        return EntryStatus.THIRD_PARTY
    if store := _find_store(findings.home, _list_known_stores()):
        entry.store_id = store.id
        return EntryStatus.EXISTING
    if limit_message := describe_plan_limit():
        entry.message = limit_message
        return EntryStatus.REJECTED
    store = stores.create_store(entry.name or findings.name, findings.home)
    store.platform, entry.store_id, entry.name = findings.platform, store.id, store.name
    db.session.add(
        Discovery(
            account_id=store.account_id, store_id=store.id, accept_all=True, findings=entry.findings
        )
    )
    count_before = count_monitors()
    discovery.accept_proposals(store, None)
    added_count = count_monitors() - count_before
    is_incomplete = bool(discovery.list_open_proposals(store, findings))

    def format_message() -> str:
        sentences = [ngettext("Added %(num)d monitor.", "Added %(num)d monitors.", added_count)]
        if is_incomplete:
            sentences.append(_("Your plan has no room for another monitor."))
        if reason:
            sentences.append(reason.format_cause(findings.detail))
        return " ".join(sentences)

    entry.message = localize_text(format_message)
    return EntryStatus.ADDED
