"""Queries for lists of incidents and for an incident's timeline."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import groupby
from typing import Any, Literal

from sqlalchemy import Select
from sqlalchemy.orm import InstrumentedAttribute, selectinload

from app.core.db import db
from app.core.i18n import get_localized_text
from app.core.tenancy import select_for_account
from app.incidents.models import Incident, IncidentEvent, IncidentEventType

MAX_EVENTS = 300
MAX_REPEATED_ROWS = 3

IncidentState = Literal["open", "resolved"]

_EVENT_TONES = {
    IncidentEventType.CHECK_FAILED: "warn",
    IncidentEventType.OPENED: "bad",
    IncidentEventType.UPDATED: "warn",
    IncidentEventType.CHECK_PASSED: "ok",
    IncidentEventType.RESOLVED: "ok",
}


@dataclass(frozen=True, kw_only=True)
class TimelineRow:
    at: datetime
    type: str  # an `IncidentEventType`, or "notification"
    text: str
    tone: str
    key: str
    evidence: dict[str, Any] = field(default_factory=dict)
    href: str | None = None  # a link to the row's subject
    repeated_until: datetime | None = None
    # Set by `app.alerts.timeline` for deliveries
    heading: str | None = None
    channel_id: int | None = None
    channel_kind: str | None = None
    event: str | None = None
    status: str | None = None
    reason: str | None = None


def select_incidents(
    state: IncidentState | None = None, **filters: int | str | None
) -> Select[Incident]:
    """Select newest first. `filters` may set `store_id`, `monitor_id` and `kind`."""
    query = select_for_account(Incident).filter_by(
        **{column: value for column, value in filters.items() if value is not None}
    )
    if state:
        is_open = Incident.resolved_at.is_(None)
        query = query.where(is_open if state == "open" else ~is_open)
    query = query.options(selectinload(Incident.store))
    return query.order_by(Incident.opened_at.desc(), Incident.id.desc())


def list_event_rows(incident: Incident) -> list[TimelineRow]:
    """Return the incident's events as timeline rows, oldest first."""
    query = select_for_account(IncidentEvent).where(IncidentEvent.incident_id == incident.id)
    return [
        TimelineRow(
            at=event.at,
            type=event.type,
            text=get_localized_text(event.text),
            tone=_get_event_tone(event),
            key=f"event-{event.id}",
            evidence=event.evidence,
        )
        for event in query_head_and_tail(query, IncidentEvent.at, IncidentEvent.id, MAX_EVENTS)
    ]


def _get_event_tone(event: IncidentEvent) -> str:
    if event.evidence.get("recovered") is False:
        return "neutral"
    return _EVENT_TONES.get(event.type, "info")


def build_public_timeline(incident: Incident) -> list[TimelineRow]:
    """Return the events for a page with no login: no names, excerpts or query strings."""
    user_actions = IncidentEventType.ACKNOWLEDGED, IncidentEventType.SNOOZED
    rows = (row for row in list_event_rows(incident) if row.type not in user_actions)
    return [replace(row, evidence=_redact_evidence(row.evidence)) for row in rows]


def collapse_repeats(rows: Iterable[TimelineRow]) -> Iterator[TimelineRow]:
    """Replace a long run of identical check failures by one row with the latest evidence."""
    for (type_, _text), identical_rows in groupby(rows, key=lambda row: (row.type, row.text)):
        run = list(identical_rows)
        if type_ == IncidentEventType.CHECK_FAILED and len(run) > MAX_REPEATED_ROWS:
            yield replace(run[0], repeated_until=run[-1].at, evidence=run[-1].evidence)
        else:
            yield from run


def _redact_evidence(evidence: dict[str, Any]) -> dict[str, Any]:
    url = (evidence.get("url") or "").partition("?")[0]
    return {"url": url, "status": evidence.get("status"), "timings": evidence.get("timings")}


def query_head_and_tail[Row](
    query: Select[Row],
    time_column: InstrumentedAttribute[datetime],
    id_column: InstrumentedAttribute[int],
    max_rows: int,
) -> Sequence[Row]:
    """Return the rows oldest first. Beyond `max_rows`, the middle ones are omitted."""
    rows = db.session.scalars(query.order_by(time_column, id_column).limit(max_rows + 1)).all()
    if len(rows) <= max_rows:
        return rows
    newest_first = query.order_by(time_column.desc(), id_column.desc()).limit(max_rows // 2)
    return [*rows[: max_rows // 2], *reversed(db.session.scalars(newest_first).all())]
