"""Incident groups: the incidents with one cause, which pages list as one entry.

An incident that joins a group stores the id of the group's first incident. Groups never merge.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from flask_babel import gettext as _
from sqlalchemy import ColumnElement, Select, func, select, text
from sqlalchemy.dialects.postgresql import aggregate_order_by
from sqlalchemy.orm import joinedload

from app.core import clock
from app.core.db import count_rows, db
from app.core.i18n import get_localized_text
from app.core.pagination import Page
from app.core.tenancy import select_for_account
from app.incidents.models import Incident, IncidentCategory, OutageScope
from app.incidents.outages import can_share_outage, filter_same_outage

MAX_LISTED_MEMBERS = 30

GROUP_ID = func.coalesce(Incident.first_incident_id, Incident.id)
_IS_OPEN = Incident.resolved_at.is_(None)
_IS_CHECKOUT_CHANGE = Incident.kind == "checkout"  # customers can still buy
_SEVERITY_ORDER = (
    ~_IS_OPEN,
    Incident.outage != OutageScope.FULL,
    ~Incident.topic.endswith(IncidentCategory.SELLING),
    _IS_CHECKOUT_CHANGE,
    Incident.id,
)
# Stores share a fixed number of locks, so that a large batch cannot exhaust the lock table.
_LOCK_COUNT = 256
_LOCK_STORES_SQL = text("""
    SELECT pg_advisory_xact_lock(hashtext('lojaviva.incident_groups'), key)
    FROM unnest(CAST(:keys AS int[])) key
""")


@dataclass(frozen=True)
class IncidentGroup:
    """The aggregate of a group. It has the attributes of `Incident` that describe a state."""

    incident: Incident  # the most severe, preferring an open one
    incident_count: int
    monitor_count: int
    started_at: datetime
    resolved_at: datetime | None
    recovered: bool
    unwatched: bool

    @property
    def title(self) -> str:
        if self.incident.outage != OutageScope.FULL or self.monitor_count < 2:
            return get_localized_text(self.incident.title)
        if self.resolved_at:
            return _("The whole shop was down")
        return _("The whole shop seems to be down")

    @property
    def duration(self) -> timedelta:
        return (self.resolved_at or clock.now()) - self.started_at

    @property
    def acknowledged_at(self) -> datetime | None:
        return self.incident.acknowledged_at

    @property
    def active_snooze_end(self) -> datetime | None:
        return self.incident.active_snooze_end


def join_outage_groups(incidents: Sequence[Incident]) -> None:
    """Add each of `incidents` to the group of an earlier open incident of the same outage.

    Under `all_accounts`, they may belong to several accounts. The lock makes concurrent check
    runners see each other's incidents.
    """
    joining = [incident for incident in incidents if can_share_outage(incident)]
    if not joining:
        return
    store_ids = {incident.store_id or 0 for incident in joining}
    db.session.execute(_LOCK_STORES_SQL, {"keys": sorted({id_ % _LOCK_COUNT for id_ in store_ids})})
    query = select(Incident).where(
        Incident.account_id.in_({incident.account_id for incident in joining}),
        Incident.store_id.in_(store_ids),
        (Incident.outage != OutageScope.NONE)
        | Incident.component.is_not(None)
        | _IS_CHECKOUT_CHANGE,
        Incident.id.not_in([incident.id for incident in joining]),
        _IS_OPEN,
    )
    candidates_by_store = defaultdict(list)
    for candidate in db.session.scalars(query.order_by(*_SEVERITY_ORDER)):
        candidates_by_store[candidate.store_id].append(candidate)
    for incident in sorted(joining, key=lambda incident: -incident.outage.severity):
        candidates = candidates_by_store[incident.store_id]
        if related := _find_related_incident(incident, candidates):
            join_group(incident, related)
        candidates.append(incident)


def join_group(incident: Incident, member: Incident) -> None:
    """Add `incident`, which must be alone in its group, to the group of `member`."""
    incident.first_incident_id = member.group_id


def _find_related_incident(incident: Incident, candidates: Sequence[Incident]) -> Incident | None:
    """Match by the rule that groups messages, or else by the failing component or a symptom."""
    overlapping = (
        other
        for other in candidates
        if (other.component and other.component == incident.component)
        or other.symptoms & incident.symptoms
    )
    return next(filter_same_outage(incident, candidates), None) or next(overlapping, None)


def select_group_ids(*where: ColumnElement[bool]) -> Select[int]:
    """Select the ids of the groups that have an incident matching `where`."""
    return select_for_account(Incident).with_only_columns(GROUP_ID).where(*where).group_by(GROUP_ID)


def select_members(group_ids: Collection[int]) -> Select[Incident]:
    is_first = Incident.id.in_(group_ids) & Incident.first_incident_id.is_(None)
    return select_for_account(Incident).where(is_first | Incident.first_incident_id.in_(group_ids))


def list_members(incident: Incident) -> Sequence[Incident]:
    """Return the most severe incidents in the group of `incident`."""
    query = select_members([incident.group_id]).order_by(*_SEVERITY_ORDER)
    return db.session.scalars(query.limit(MAX_LISTED_MEMBERS)).all()


def load_groups(group_ids: Sequence[int]) -> list[IncidentGroup]:
    """Return the groups in the order of `group_ids`, with two queries whatever their size."""
    aggregates = select_members(group_ids).with_only_columns(
        GROUP_ID.label("group_id"),
        func.array_agg(aggregate_order_by(Incident.id, *_SEVERITY_ORDER))[1].label("incident_id"),
        func.count().label("incident_count"),
        func.count(Incident.monitor_id.distinct()).label("monitor_count"),
        func.min(Incident.started_at).label("started_at"),
        func.max(Incident.resolved_at).label("resolved_at"),
    )
    rows = {row.group_id: row for row in db.session.execute(aggregates.group_by(GROUP_ID))}
    query = select_for_account(Incident).options(joinedload(Incident.store))
    query = query.where(Incident.id.in_([row.incident_id for row in rows.values()]))
    incidents = {incident.id: incident for incident in db.session.scalars(query)}
    return [
        IncidentGroup(
            incident,
            row.incident_count,
            row.monitor_count,
            row.started_at,
            incident.resolved_at and row.resolved_at,
            incident.recovered,
            incident.unwatched,
        )
        for group_id in group_ids
        if (row := rows.get(group_id)) and (incident := incidents.get(row.incident_id))
    ]


def select_open_group_ids() -> Select[int]:
    return select_group_ids(_IS_OPEN)


def paginate_groups(
    state: str | None, page: int, limit: int, **filters: int | None
) -> Page[IncidentGroup]:
    """Return groups, newest first. `filters` may set `store_id` and `monitor_id`."""
    query = select_group_ids(
        *(getattr(Incident, name) == value for name, value in filters.items() if value is not None)
    )
    if state == "open":
        query = query.where(_IS_OPEN)
    elif state:
        query = query.having(~func.bool_or(_IS_OPEN))
    newest_first = query.order_by(func.min(Incident.opened_at).desc(), GROUP_ID.desc())
    group_ids = db.session.scalars(newest_first.limit(limit).offset((page - 1) * limit)).all()
    return Page(load_groups(group_ids), count_rows(query), page, limit)
