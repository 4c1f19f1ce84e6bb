"""Opens, updates, resolves, acknowledges, snoozes and shares incidents.

Every function runs in the caller's transaction and account scope. Changes are published through
`app.incidents.signals`.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import sqlalchemy
from flask_babel import gettext as _
from sqlalchemy import ColumnElement, Select, exists, select, update
from sqlalchemy.dialects.postgresql import insert

from app.accounts import audit
from app.accounts.permissions import get_current_account
from app.core import clock, formats
from app.core.db import db
from app.core.errors import ServiceError
from app.core.i18n import LocalizedText, localize_text
from app.core.secrets import generate_token, hash_token
from app.core.tenancy import (
    all_accounts,
    get_current_account_id,
    select_for_account,
    set_account_scope,
)
from app.core.urls import build_absolute_url
from app.incidents import groups
from app.incidents.models import (
    Incident,
    IncidentEvent,
    IncidentEventType,
    OutageScope,
    StoreComponent,
    get_category,
    parse_symptoms,
)
from app.incidents.outages import filter_same_outage
from app.incidents.signals import (
    incident_changed,
    incidents_opened,
    incidents_opening,
    incidents_resolved,
    links_revoked,
)

_KINDS_WITH_VARIABLE_TITLE = ("product", "checkout")
# Symptoms often change early in an incident, and one that keeps changing must not flood recipients.
_MIN_AGE_FOR_UPDATE = timedelta(minutes=15)
_MIN_UPDATE_INTERVAL = timedelta(hours=1)
_RESOLVE_SQL = sqlalchemy.text("""
    UPDATE incidents SET resolved_at = request.at, recovered = request.is_recovery
    FROM unnest(CAST(:ids AS bigint[]), CAST(:times AS timestamptz[]), CAST(:recoveries AS bool[]))
        AS request(id, at, is_recovery)
    WHERE incidents.id = ANY(:ids) AND incidents.id = request.id AND resolved_at IS NULL
    RETURNING incidents.*
""")

MAX_SNOOZE_MINUTES = 7 * 24 * 60


@dataclass(frozen=True, kw_only=True)
class IncidentDetails:
    """The content of an incident. It reaches channels and share links, so omit buyers' data."""

    kind: str
    subject: str  # such as "monitor:7"; one incident can be open per kind and subject
    title: LocalizedText  # what broke
    cause: LocalizedText  # the evidence
    advice: LocalizedText  # what to do
    store_id: int | None = None
    monitor_id: int | None = None
    path: str | None = None  # the page on which the user can act on it
    started_at: datetime | None = None  # if earlier than the confirmation
    outage: OutageScope = OutageScope.NONE  # incidents of one outage share a message
    component: StoreComponent | None = None  # the part of the store that is failing


@dataclass(frozen=True)
class TimelineEntry:
    """A timeline event. `evidence` is a copy, so that it outlives the raw checks."""

    type: IncidentEventType
    at: datetime
    text: LocalizedText
    # Shown when present: `url`, `status`, `timings` (milliseconds by phase), `excerpt`.
    evidence: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class OpenIncidentRequest:
    account_id: int
    details: IncidentDetails
    opened_at: datetime
    preceding_entries: Iterable[TimelineEntry] = ()


@dataclass(frozen=True)
class ResolveIncidentRequest:
    incident_id: int
    resolved_at: datetime
    text: LocalizedText
    is_recovery: bool = True


def open_incident(
    details: IncidentDetails, now: datetime, preceding_entries: Iterable[TimelineEntry] = ()
) -> Incident | None:
    """Open an incident. Return None, and notify nobody, if the same one is already open."""
    opened = open_incident_batch(
        [OpenIncidentRequest(get_current_account_id(), details, now, preceding_entries)]
    )
    return opened[0] if opened else None


def open_incident_batch(requests: Sequence[OpenIncidentRequest]) -> Sequence[Incident]:
    """Open and return the incidents that were not open yet.

    Under `all_accounts`, `requests` may belong to several accounts.
    """
    if not requests:
        return []
    requests_by_key = {
        (request.account_id, request.details.kind, request.details.subject): request
        for request in requests
    }
    statement = insert(Incident).on_conflict_do_nothing().returning(Incident)
    rows = list(map(_build_row, requests_by_key.values()))
    opened = db.session.scalars(statement, rows, execution_options={"render_nulls": True}).all()
    for incident in opened:
        request = requests_by_key[incident.account_id, incident.kind, incident.subject]
        opened_entry = TimelineEntry(IncidentEventType.OPENED, request.opened_at, incident.cause)
        for entry in (*request.preceding_entries, opened_entry):
            add_timeline_entry(incident, entry)
    if opened:
        groups.join_outage_groups(opened)
        incidents_opening.send(opened)
        incidents_opened.send(opened)
    return opened


def _build_row(request: OpenIncidentRequest) -> dict[str, object]:
    details = request.details
    return vars(details) | {
        "account_id": request.account_id,
        "topic": f"{details.store_id or ''}:{get_category(details.kind, details.outage)}",
        "opened_at": request.opened_at,
        "started_at": details.started_at or request.opened_at,
    }


def update_incident(
    incident: Incident, details: IncidentDetails, now: datetime, notify: bool = False
) -> None:
    """Store the text, subject and outage scope of `details`, if the text has changed.

    Recipients are notified if `notify` is true or the change is significant.
    """
    text = {"title": details.title, "cause": details.cause, "advice": details.advice}
    if all(getattr(incident, name) == value for name, value in text.items()):
        return
    if _has_new_symptom(incident, details):
        notify = not _is_reported_elsewhere(incident, details) and (
            bool(parse_symptoms(details.subject)) or not _has_recent_update(incident, now)
        )
    else:
        notify = notify or _is_significant_change(incident, details, now)
    event_type = IncidentEventType.UPDATED if notify else IncidentEventType.NOTE
    add_timeline_entry(incident, TimelineEntry(event_type, now, details.cause))
    is_new_outage = incident.outage == OutageScope.NONE != details.outage
    updated = _update_row(
        Incident.id == incident.id, subject=details.subject, outage=details.outage, **text
    )
    if updated and is_new_outage and len(groups.list_members(updated)) == 1:
        groups.join_outage_groups([updated])
    if updated and notify and updated.resolved_at is None:
        incident_changed.send(updated, event_type=event_type, at=now)


def _has_new_symptom(incident: Incident, details: IncidentDetails) -> bool:
    """Return whether `details` reports more than the symptoms to which `incident` was limited."""
    symptoms = parse_symptoms(details.subject)
    return bool(incident.symptoms) and not (symptoms and symptoms <= incident.symptoms)


def _is_reported_elsewhere(incident: Incident, details: IncidentDetails) -> bool:
    """Return whether another monitor's open incident covers what `details` reports."""
    query = select_open_incidents().where(
        Incident.topic == incident.topic, Incident.id != incident.id
    )
    symptoms = parse_symptoms(details.subject)
    return any(
        symptoms <= other.symptoms
        if symptoms
        else other.component == StoreComponent.CHECKOUT and not other.symptoms
        for other in db.session.scalars(query)
    )


def _is_significant_change(incident: Incident, details: IncidentDetails, now: datetime) -> bool:
    """Return whether an old notification would hide a new finding or a full outage."""
    is_retitled = incident.kind in _KINDS_WITH_VARIABLE_TITLE and details.title != incident.title
    if (
        incident.outage != OutageScope.NONE
        or now - incident.opened_at < _MIN_AGE_FOR_UPDATE
        or not (is_retitled or details.outage == OutageScope.FULL)
    ):
        return False
    return not _has_recent_update(incident, now)


def _has_recent_update(incident: Incident, now: datetime) -> bool:
    has_recent_update = exists().where(
        IncidentEvent.incident_id == incident.id,
        IncidentEvent.type == IncidentEventType.UPDATED,
        IncidentEvent.at > now - _MIN_UPDATE_INTERVAL,
    )
    return bool(db.session.scalar(select(has_recent_update)))


def resolve_incident(
    incident: Incident, now: datetime, text: LocalizedText, notify: bool = True
) -> bool:
    """Resolve `incident`, and return False if it was resolved already.

    Pass `notify=False` when the end is not a recovery, as when another incident replaces it.
    """
    return bool(resolve_incident_batch([ResolveIncidentRequest(incident.id, now, text, notify)]))


def resolve_incident_batch(requests: Sequence[ResolveIncidentRequest]) -> Sequence[Incident]:
    """Resolve and return the incidents that were still open.

    Under `all_accounts`, `requests` may belong to several accounts.
    """
    if not requests:
        return []
    requests_by_id = {request.incident_id: request for request in requests}
    columns = {
        "ids": list(requests_by_id),
        "times": [request.resolved_at for request in requests_by_id.values()],
        "recoveries": [request.is_recovery for request in requests_by_id.values()],
    }
    db.session.flush()  # reloading the rows would discard their pending changes
    statement = select(Incident).from_statement(_RESOLVE_SQL)
    resolved = db.session.scalars(
        statement, columns, execution_options={"populate_existing": True}
    ).all()
    for incident in resolved:
        request = requests_by_id[incident.id]
        evidence = {"recovered": request.is_recovery}
        add_timeline_entry(
            incident,
            TimelineEntry(IncidentEventType.RESOLVED, request.resolved_at, request.text, evidence),
        )
    if resolved:
        incidents_resolved.send(resolved)
    return resolved


def close_unwatched_incident(incident: Incident, now: datetime, text: LocalizedText) -> None:
    """End `incident` with no notification, because its subject is no longer monitored."""
    if resolve_incident(incident, now, text, notify=False):
        incident.unwatched = True


def _update_row(condition: ColumnElement[bool], **values: object) -> Incident | None:
    """Update the matching incident and reload it, since another writer may have changed it."""
    statement = update(Incident).where(condition).values(values).returning(Incident)
    return db.session.scalar(statement.execution_options(populate_existing=True))


def select_open_incidents() -> Select[Incident]:
    return select_for_account(Incident).where(Incident.resolved_at.is_(None))


def find_open_incident(kind: str, subject: str) -> Incident | None:
    query = select_open_incidents().where(Incident.kind == kind, Incident.subject == subject)
    return db.session.scalar(query)


def add_timeline_entry(incident: Incident, entry: TimelineEntry) -> IncidentEvent:
    event = IncidentEvent(account_id=incident.account_id, incident_id=incident.id, **vars(entry))
    db.session.add(event)
    return event


def acknowledge_incidents(incidents: Sequence[Incident], actor_name: str) -> None:
    """End reminders and escalation for `incidents` and their outage. The recovery is still sent."""
    now = clock.now()

    def format_text() -> str:
        return _("%(who)s is handling it.", who=actor_name)

    for incident in _require_open_incidents(incidents):
        if incident.acknowledged_at is None:
            incident.acknowledged_at, incident.snoozed_until = now, None
            _record_action(incident, IncidentEventType.ACKNOWLEDGED, format_text, now)


def snooze_incidents(incidents: Sequence[Incident], actor_name: str, minutes: int) -> None:
    """Defer reminders and escalation for `minutes`, after which every recipient is reminded."""
    if not 1 <= minutes <= MAX_SNOOZE_MINUTES:
        raise ServiceError(_("Snooze it for a minute at least and a week at most."), "minutes")
    now = clock.now()
    until = now + timedelta(minutes=minutes)

    def format_text() -> str:
        when = formats.format_datetime(until)
        return _("%(who)s snoozed it until %(when)s.", who=actor_name, when=when)

    for incident in _require_open_incidents(incidents):
        incident.acknowledged_at, incident.snoozed_until = None, until
        _record_action(incident, IncidentEventType.SNOOZED, format_text, now)


def list_outage_incidents(incident_ids: set[int]) -> list[Incident]:
    """Return the open incidents in `incident_ids`, and the open ones in the same outages."""
    topics = select_for_account(Incident).where(Incident.id.in_(incident_ids))
    query = select_open_incidents().where(
        Incident.topic.in_(topics.with_only_columns(Incident.topic).correlate(None))
    )
    candidates = db.session.scalars(query.execution_options(populate_existing=True)).all()
    related = {
        other
        for incident in candidates
        if incident.id in incident_ids
        for other in (incident, *filter_same_outage(incident, candidates))
    }
    return sorted(related, key=lambda incident: incident.id)


def _require_open_incidents(incidents: Sequence[Incident]) -> list[Incident]:
    open_incidents = list_outage_incidents({incident.id for incident in incidents})
    if not open_incidents:
        raise ServiceError(_("This is already resolved."))
    return open_incidents


def _record_action(
    incident: Incident, event_type: IncidentEventType, format_text: Callable[[], str], now: datetime
) -> None:
    text = localize_text(format_text, get_current_account().time_zone)
    add_timeline_entry(incident, TimelineEntry(event_type, now, text))
    incident_changed.send(incident, event_type=event_type, at=now)


def create_share_link(incident: Incident) -> None:
    db.session.refresh(incident, with_for_update={"key_share": True})
    if incident.share_token is None:
        incident.share_token = generate_token()
        incident.share_digest = hash_token(incident.share_token)
        audit.record_action("incident.shared", lambda: _("Made a link to an incident"), incident.id)


def revoke_share_link(incident: Incident) -> None:
    """Revoke the share link, and the links in the messages already sent, which may be forwarded."""
    incident.share_token = incident.share_digest = None
    links_revoked.send(incident)
    audit.record_action(
        "incident.unshared", lambda: _("Revoked the link to an incident"), incident.id
    )


def get_share_link(incident: Incident) -> str | None:
    return incident.share_token and build_absolute_url(
        "incident_links.show_shared_incident", token=incident.share_token
    )


def authenticate_share_link(token: str) -> Incident | None:
    """Return the incident for `token`, if any, and set the account scope to its account."""
    with all_accounts():
        query = select(Incident).where(Incident.share_digest == hash_token(token))
        incident = db.session.scalar(query)
    if incident:
        set_account_scope(incident.account_id)
    return incident
