"""Public status pages: publishing, notes, and the data that they display.

`StatusBoard` is all that a visitor sees. It must expose no monitor name, URL or failure cause.
"""

import re
import secrets
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from sqlalchemy import ColumnElement, Select, func, select

from app.accounts import audit
from app.accounts.models import Account, Store
from app.accounts.permissions import get_current_account
from app.core import formats
from app.core.db import db
from app.core.errors import ServiceError
from app.core.i18n import TranslatableText
from app.core.rate_limits import consume_attempt
from app.core.tenancy import all_accounts, lock_account, select_for_account
from app.core.text import fold_text, sanitize_text
from app.incidents import groups
from app.incidents.models import Incident, StoreComponent
from app.insights.models import NoteKind, StatusNote, StatusPage
from app.monitoring.history import queries as history
from app.monitoring.history import store_uptime
from app.monitoring.history.charts import build_day_cells, format_uptime
from app.monitoring.history.counters import UptimeCounters
from app.monitoring.models import Monitor, Status
from app.monitoring.results import DOWN, UNSTABLE, Outcome
from app.monitoring.storefront.coverage import get_checkout_coverage

MAX_NOTE_CHARS = 1000

COMPONENT_LABELS = {StoreComponent.WEBSITE: _l("Website"), StoreComponent.CHECKOUT: _l("Checkout")}

HISTORY_DAYS = 90
_MAX_EVENTS = 30
_NOTE_PIN_DURATION = timedelta(days=1)

NOTE_STYLES = {
    NoteKind.PROBLEM: (_l("We are looking into a problem"), "warn", "alert"),
    NoteKind.RESOLVED: (_l("The problem is solved"), "ok", "ok"),
    NoteKind.MAINTENANCE: (_l("Planned maintenance"), "info", "wrench"),
    NoteKind.NOTICE: (_l("Announcement"), "info", "info"),
}


def find_status_page(store: Store) -> StatusPage | None:
    return db.session.scalar(select_for_account(StatusPage).where(StatusPage.store_id == store.id))


def set_published(store: Store, published: bool) -> None:
    """Publish or unpublish the page. The slug is kept, so links work after republishing."""
    lock_account("status pages")
    page = find_status_page(store)
    if published == bool(page and page.published):
        return
    page = page or StatusPage(
        account_id=store.account_id, store_id=store.id, slug=_generate_slug(store)
    )
    page.published = published
    db.session.add(page)
    audit.record_action(
        "status_page.changed",
        lambda: (
            _("Published the status page of %(name)s", name=store.name)
            if published
            else _("Took down the status page of %(name)s", name=store.name)
        ),
        store.id,
        published=published,
    )


def find_published_page(slug: str) -> StatusPage | None:
    query = select(StatusPage).where(StatusPage.slug == sanitize_text(slug), StatusPage.published)
    with all_accounts():
        return db.session.scalar(query.join(Account).where(Account.suspended_at.is_(None)))


def select_notes(store: Store) -> Select[StatusNote]:
    query = select_for_account(StatusNote).where(StatusNote.store_id == store.id)
    return query.order_by(StatusNote.at.desc(), StatusNote.id.desc())


def add_note(store: Store, kind: NoteKind, text: str) -> StatusNote:
    if not text.strip():
        raise ServiceError(_("Write what your customers should know."), "text")
    consume_attempt("status_notes", str(store.account_id), "60/hour")
    note = StatusNote(account_id=store.account_id, store_id=store.id, kind=kind, text=text)
    db.session.add(note)
    db.session.flush()
    audit.record_action("status_note.created", lambda: _("Wrote a note on a status page"), note.id)
    return note


def delete_note(note: StatusNote) -> None:
    audit.record_action(
        "status_note.deleted", lambda: _("Deleted a note from a status page"), note.id
    )
    db.session.delete(note)


def _generate_slug(store: Store) -> str:
    """Generate a slug whose random suffix prevents guessing or taking another store's URL."""
    slug_parts = re.findall(r"[a-z0-9]+", fold_text(store.name)[:40])
    return "-".join([*slug_parts, secrets.token_hex(4)])


class PublicStatus(NamedTuple):
    tone: str
    label: TranslatableText
    headline: TranslatableText


DOWN_STATUS = PublicStatus("bad", _l("Down"), _l("The shop is having a problem"))
UNSTABLE_STATUS = PublicStatus("warn", _l("Unstable"), _l("The shop is unstable"))
UNKNOWN_STATUS = PublicStatus("unknown", _l("Unknown"), _l("We have no recent information"))
UNWATCHED_STATUS = PublicStatus(
    "unknown", _l("No longer watched"), _l("Part of the shop is no longer watched")
)
PAYMENT_UNTESTED_STATUS = PublicStatus(
    "ok", _l("Cart works"), _l("The shop opens and its cart works. Payment was not tested.")
)
ONLINE_STATUS = PublicStatus("ok", _l("Online"), _l("The website is online"))
OPERATIONAL_STATUS = PublicStatus("ok", _l("Working"), _l("The shop is working"))
_STATUS_SEVERITY_ORDER = (
    DOWN_STATUS,
    UNSTABLE_STATUS,
    UNKNOWN_STATUS,
    UNWATCHED_STATUS,
    PAYMENT_UNTESTED_STATUS,
    OPERATIONAL_STATUS,
)
# Among one component's monitors, an inconclusive check does not outweigh another's evidence.
_EVIDENCE_ORDER = (
    DOWN_STATUS,
    UNSTABLE_STATUS,
    UNWATCHED_STATUS,
    OPERATIONAL_STATUS,
    PAYMENT_UNTESTED_STATUS,
    UNKNOWN_STATUS,
)


class StatusComponent(NamedTuple):
    name: TranslatableText
    status: PublicStatus
    summary: str
    cells: list[tuple[str, str]]


class StatusEvent(NamedTuple):
    title: TranslatableText
    tone: str
    icon: str
    at: datetime
    text: str


@dataclass
class StatusBoard:
    store: Store
    now: datetime

    @cached_property
    def monitors(self) -> Sequence[Monitor]:
        return store_uptime.list_component_monitors(self.store.id)

    @property
    def status(self) -> PublicStatus:
        """The worst status among the components."""
        if all(monitor.is_inactive for monitor in self.monitors):
            return UNKNOWN_STATUS
        statuses = self._status_by_component
        worst = min(filter(None, statuses.values()), key=_STATUS_SEVERITY_ORDER.index)
        is_website_only = statuses[StoreComponent.CHECKOUT] is None
        return ONLINE_STATUS if worst is OPERATIONAL_STATUS and is_website_only else worst

    @cached_property
    def components(self) -> list[StatusComponent]:
        today = self.now.astimezone(get_current_account().zone).date()
        first_day = today - timedelta(days=HISTORY_DAYS - 1)
        uptime = store_uptime.aggregate_by_component(
            self.store.id, self.monitors, first_day, today, self.now
        )
        return [
            _build_component(component, status or UNWATCHED_STATUS, uptime.get(component, {}))
            for component, status in self._status_by_component.items()
            if status or component in uptime
        ]

    @cached_property
    def notes(self) -> list[StatusEvent]:
        recent = select_notes(self.store).where(
            StatusNote.at > self.now - timedelta(days=HISTORY_DAYS)
        )
        notes = db.session.scalars(recent.limit(_MAX_EVENTS))
        return [StatusEvent(*NOTE_STYLES[note.kind], note.at, note.text) for note in notes]

    @property
    def pinned_note(self) -> StatusEvent | None:
        return next((note for note in self.notes if self.now - note.at < _NOTE_PIN_DURATION), None)

    @property
    def events(self) -> list[StatusEvent]:
        """Notes and outages, newest first."""
        recent = groups.select_group_ids(*self._build_outage_filters())
        recent = recent.order_by(func.min(Incident.opened_at).desc()).limit(_MAX_EVENTS)
        group_ids = db.session.scalars(recent).all()
        members = groups.select_members(group_ids).where(*self._build_outage_filters())
        incidents_by_group = defaultdict(list)
        for incident in db.session.scalars(members):
            incidents_by_group[incident.group_id].append(incident)
        events = [_build_outage_event(incidents) for incidents in incidents_by_group.values()]
        return sorted(self.notes + events, key=lambda event: event.at, reverse=True)

    def _build_outage_filters(self) -> list[ColumnElement[bool]]:
        since = self.now - timedelta(days=HISTORY_DAYS)
        return [
            Incident.store_id == self.store.id,
            Incident.component.is_not(None),
            func.coalesce(Incident.resolved_at, self.now) > since,
        ]

    @cached_property
    def _status_by_component(self) -> dict[StoreComponent, PublicStatus | None]:
        return {component: self._get_component_status(component) for component in StoreComponent}

    @cached_property
    def _unwatched_components(self) -> set[StoreComponent | None]:
        query = store_uptime.select_unwatched_failures([self.store.account_id]).where(
            Monitor.store_id == self.store.id
        )
        deleted = store_uptime.select_deleted_failures([self.store.account_id], self.now).where(
            Incident.store_id == self.store.id
        )
        components = query.with_only_columns(Monitor.component).union(
            deleted.with_only_columns(Incident.component)
        )
        return set(db.session.scalars(components))

    def _get_component_status(self, component: StoreComponent) -> PublicStatus | None:
        """Return None if `component` has no monitor, unless one was deleted while it failed."""
        monitors = [monitor for monitor in self.monitors if monitor.component == component]
        statuses = [_get_public_status(monitor) for monitor in monitors if not monitor.is_inactive]
        if component in self._unwatched_components:
            statuses.append(UNWATCHED_STATUS)
        if statuses:
            return min(statuses, key=_EVIDENCE_ORDER.index)
        latest = select_for_account(Incident).with_only_columns(Incident.unwatched)
        latest = latest.where(*self._build_outage_filters(), Incident.component == component)
        if monitors or db.session.scalar(latest.order_by(Incident.resolved_at.desc()).limit(1)):
            return UNWATCHED_STATUS
        return None


def _build_component(
    component: StoreComponent, status: PublicStatus, days: dict[date, UptimeCounters]
) -> StatusComponent:
    summary = _("No history yet")
    if monitored_days := [day for day, counters in days.items() if counters.uptime is not None]:
        uptime = format_uptime(history.sum_counters(days.values()).uptime)
        since = formats.format_date(monitored_days[0])
        summary = _("%(uptime)s online since %(day)s", uptime=uptime, day=since)
    return StatusComponent(COMPONENT_LABELS[component], status, summary, build_day_cells(days))


def _get_public_status(monitor: Monitor) -> PublicStatus:
    """Map the monitor's status. Business events (a missing payment method) stay private.

    An open incident outranks an unknown result, or another monitor's pass would hide it.
    """
    if monitor.state.open_incident_kind == UNSTABLE:
        return UNSTABLE_STATUS
    if monitor.status == Status.DOWN or monitor.state.open_incident_kind == DOWN:
        return DOWN_STATUS
    if monitor.status == Status.UNKNOWN:
        return UNKNOWN_STATUS
    coverage = get_checkout_coverage(monitor.state.detail or {})
    if monitor.component != StoreComponent.CHECKOUT or coverage.is_payment_tested:
        return OPERATIONAL_STATUS
    has_failed = monitor.reason is not None and monitor.reason.outcome is Outcome.FAIL
    return UNKNOWN_STATUS if has_failed else PAYMENT_UNTESTED_STATUS


def _build_outage_event(incidents: Sequence[Incident]) -> StatusEvent:
    """Describe one group's `incidents` as a single outage."""
    is_unstable = all(incident.kind == UNSTABLE for incident in incidents)
    status = UNSTABLE_STATUS if is_unstable else DOWN_STATUS
    components = {incident.component for incident in incidents}
    names = ", ".join(str(label) for key, label in COMPONENT_LABELS.items() if key in components)
    started_at = min(incident.started_at for incident in incidents)
    ends = [
        (incident.resolved_at, incident.unwatched) for incident in incidents if incident.resolved_at
    ]
    text = _("It is still going on.")
    if len(ends) == len(incidents):
        resolved_at, is_unwatched = max(ends)
        length = formats.format_duration(resolved_at - started_at)
        text = _("It lasted %(length)s.", length=length)
        if is_unwatched:
            text = _("We stopped watching after %(length)s, before it recovered.", length=length)
    return StatusEvent(f"{names}: {status.label}", status.tone, "alert", started_at, text)
