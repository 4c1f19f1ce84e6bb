"""Loads the inputs of an alert diagnosis for the account in scope, including coverage gaps."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from sqlalchemy import func, select

from app.accounts.models import AuditEntry, Store
from app.admin.support.diagnostics import settings_history
from app.admin.support.diagnostics.delivery_history import build_delivery_snapshot
from app.admin.support.diagnostics.settings_history import AuditHistory
from app.admin.support.diagnostics.types import (
    CheckStreak,
    CoverageGap,
    DeliverySnapshot,
    DiagnosisCause,
    DiagnosisInput,
    IncidentSnapshot,
    MonitorSnapshot,
)
from app.alerts.models import Delivery, DeliveryEvent, DeliveryStep
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts, get_current_account_id, select_for_account
from app.incidents.models import Incident, IncidentCategory, get_category
from app.incidents.queries import select_incidents
from app.monitoring import policy
from app.monitoring.models import Check, CheckGap, Monitor
from app.monitoring.queries import list_network_faults
from app.monitoring.reasons import common
from app.monitoring.results import BLOCKED, REASONS, Outcome
from app.monitoring.settings import get_monitoring_settings

MAX_INCIDENTS = 200
_INTERNAL_ERROR_CAUSES = {
    common.LOCAL_NETWORK_ERROR: DiagnosisCause.LOCAL_NETWORK_FAULT,
    common.INTERNAL_ERROR: DiagnosisCause.GAP,
}


def find_monitor_histories(
    store: Store, category: IncidentCategory, at: datetime, since: datetime
) -> dict[int, AuditHistory]:
    """Return the histories of the store's monitors of `category`, including deleted ones."""
    return {
        id_: history
        for id_, history in settings_history.load_monitor_histories(store.id).items()
        if get_category(history[0].settings["kind"]) == category
        and history[0].at <= at
        and not (settings_history.is_deletion(history[-1]) and history[-1].at < since)
    }


def load_diagnosis_input(
    store: Store,
    category: IncidentCategory,
    target_time: datetime,
    margin: timedelta,
    recipient_id: int | None = None,
) -> tuple[DiagnosisInput, list[AuditHistory]]:
    now = clock.now()
    since, until = target_time - margin, min(target_time + margin, now)
    histories = find_monitor_histories(store, category, target_time, since)
    snapshots = {
        id_: build_monitor_snapshot(history, target_time) for id_, history in histories.items()
    }
    streaks = _query_check_streaks(snapshots, since, until)
    inputs = DiagnosisInput(
        store_name=store.name,
        target_time=target_time,
        since=since,
        until=until,
        needs_monitors=category == IncidentCategory.SELLING,
        has_raw_checks=bool(streaks)
        or until > now - timedelta(days=get_monitoring_settings().raw_check_days),
        monitors=list(snapshots.values()),
        streaks=streaks,
        coverage_gaps=find_coverage_gaps(histories, snapshots, streaks, since, until),
        incidents=load_incident_snapshots(
            _query_overlapping_incidents(store, category, list(histories), since, until),
            recipient_id,
        ),
    )
    return inputs, list(histories.values())


def build_monitor_snapshot(history: AuditHistory, target_time: datetime) -> MonitorSnapshot:
    settings = (settings_history.find_entry_at(history, target_time) or history[0]).settings
    return MonitorSnapshot(
        settings["name"], settings["interval_seconds"], settings["failures_to_open"]
    )


def load_incident_snapshots(
    incidents: Sequence[Incident], recipient_id: int | None = None
) -> list[IncidentSnapshot]:
    """Load each incident's opening deliveries, only to `recipient_id` if it is set."""
    incident_ids = [incident.id for incident in incidents]
    opening_query = select_for_account(Delivery).where(
        Delivery.incident_id.in_(incident_ids), Delivery.event == DeliveryEvent.OPENED
    )
    deliveries = db.session.scalars(opening_query.order_by(Delivery.created_at, Delivery.id)).all()
    first_queued_at = {row.incident_id: row.created_at for row in reversed(deliveries)}
    deliveries = [row for row in deliveries if recipient_id in (None, row.recipient_id)]
    primary_query = select_for_account(Delivery).where(
        Delivery.id.in_({delivery.primary_delivery_id for delivery in deliveries})
    )
    primaries_by_id: dict[int | None, Delivery] = {
        row.id: row for row in db.session.scalars(primary_query)
    }
    step_query = select_for_account(DeliveryStep).where(
        DeliveryStep.delivery_id.in_([delivery.id for delivery in deliveries]),
    )
    steps_by_delivery = defaultdict(list)
    for step in db.session.scalars(step_query.order_by(DeliveryStep.id)):
        steps_by_delivery[step.delivery_id].append(step)
    snapshots_by_incident: dict[int | None, list[DeliverySnapshot]] = {
        id_: [] for id_ in incident_ids
    }
    for delivery in deliveries:
        primary = primaries_by_id.get(delivery.primary_delivery_id, delivery)
        snapshots_by_incident[delivery.incident_id].append(
            build_delivery_snapshot(
                delivery,
                primary,
                steps_by_delivery[delivery.id],
                first_queued_at[delivery.incident_id],
                clock.now(),
            )
        )
    copied_fields = ("id", "title", "cause", "started_at", "opened_at", "resolved_at")
    return [
        IncidentSnapshot(
            **{name: getattr(incident, name) for name in copied_fields},
            deliveries=snapshots_by_incident[incident.id],
            is_for_recipient=recipient_id is not None,
        )
        for incident in incidents
    ]


def _query_overlapping_incidents(
    store: Store,
    category: IncidentCategory,
    monitor_ids: list[int],
    since: datetime,
    until: datetime,
) -> list[Incident]:
    overlapping = select_incidents().where(
        func.coalesce(Incident.store_id, store.id) == store.id,
        Incident.started_at <= until,
        func.coalesce(Incident.resolved_at, until) >= since,
    )
    return [
        incident
        for incident in db.session.scalars(overlapping.limit(MAX_INCIDENTS))
        if incident.category == category
        or (incident.monitor_id in monitor_ids and incident.kind != BLOCKED)
    ]


def _query_check_streaks(
    snapshots: dict[int, MonitorSnapshot], since: datetime, until: datetime
) -> list[CheckStreak]:
    """Group checks into streaks: `row_index - reason_index` is constant within a streak."""
    row_index = func.row_number().over(partition_by=Check.monitor_id, order_by=Check.at)
    reason_index = func.row_number().over(
        partition_by=(Check.monitor_id, Check.reason), order_by=Check.at
    )
    checks = (
        select(Check.monitor_id, Check.reason, Check.at, (row_index - reason_index).label("streak"))
        .where(Check.account_id == get_current_account_id(), Check.monitor_id.in_(snapshots))
        .where(Check.at.between(since, until))
        .subquery()
    ).c
    keys, first_at = (checks.monitor_id, checks.reason), func.min(checks.at)
    query = select(*keys, first_at, func.max(checks.at), func.count()).group_by(
        *keys, checks.streak
    )
    return [
        CheckStreak(snapshots[id_], REASONS[code], start, end, check_count)
        for id_, code, start, end, check_count in db.session.execute(query.order_by(first_at))
    ]


def find_coverage_gaps(
    histories: dict[int, AuditHistory],
    snapshots: dict[int, MonitorSnapshot],
    streaks: Sequence[CheckStreak],
    since: datetime,
    until: datetime,
) -> list[CoverageGap]:
    gaps = [
        *_find_suspension_gaps(),
        *(gap for history in histories.values() for gap in _find_inactive_gaps(history)),
        *(
            gap
            for id_, history in histories.items()
            for gap in _find_late_start_gaps(id_, history, since)
        ),
        *_find_missed_check_gaps(snapshots, since, clock.now()),
        *_find_inconclusive_gaps(streaks),
        *(_find_network_fault_gaps(streaks, since, until) if snapshots else ()),
    ]
    return [gap for gap in gaps if gap.since <= until and (gap.until or until) >= since]


def _find_late_start_gaps(
    monitor_id: int, history: AuditHistory, since: datetime
) -> Iterator[CoverageGap]:
    """Yield gaps before a new or resumed monitor's first check, which have no `CheckGap` row."""
    retention_start = clock.now() - timedelta(days=get_monitoring_settings().raw_check_days)
    active_intervals = settings_history.iter_intervals(
        history, lambda e: not (e.settings["paused"] or e.settings["over_plan"])
    )
    for start_entry, ended_at in active_intervals:
        if start_entry.at < max(retention_start, since - timedelta(days=1)):
            continue
        filters = Check.monitor_id == monitor_id, Check.at >= start_entry.at
        first_check_at = db.session.scalar(select(func.min(Check.at)).where(*filters))
        end, settings = (
            min(filter(None, (first_check_at, ended_at)), default=None),
            start_entry.settings,
        )
        max_delay = timedelta(seconds=settings["interval_seconds"]) + policy.compute_grace_period(
            settings["timeout_ms"]
        )
        if end and end - start_entry.at > max_delay:
            yield CoverageGap(DiagnosisCause.GAP, start_entry.at, end, settings["name"])


def _find_suspension_gaps() -> Iterator[CoverageGap]:
    action_filter = AuditEntry.action.in_(["account.suspended", "account.restored"])
    for history in settings_history.load_histories("account", action_filter).values():
        for start_entry, ended_at in settings_history.iter_intervals(
            history, lambda e: e.action == "account.suspended"
        ):
            yield CoverageGap(DiagnosisCause.SUSPENDED, start_entry.at, ended_at)


def _find_inactive_gaps(history: AuditHistory) -> Iterator[CoverageGap]:
    for start_entry, ended_at in settings_history.iter_intervals(
        history, lambda entry: entry.settings["paused"]
    ):
        yield CoverageGap(
            DiagnosisCause.PAUSED,
            start_entry.at,
            ended_at,
            start_entry.settings["name"],
            start_entry.actor,
        )
    for start_entry, ended_at in settings_history.iter_intervals(
        history, lambda entry: entry.settings["over_plan"]
    ):
        yield CoverageGap(
            DiagnosisCause.OVER_PLAN, start_entry.at, ended_at, start_entry.settings["name"]
        )


def _find_missed_check_gaps(
    snapshots: dict[int, MonitorSnapshot], since: datetime, now: datetime
) -> Iterator[CoverageGap]:
    """Yield ended gaps from `CheckGap` rows, and ongoing ones from overdue monitors."""
    ended_gaps = select(CheckGap).where(
        CheckGap.monitor_id.in_(snapshots), CheckGap.ended_at >= since
    )
    for gap in db.session.scalars(ended_gaps):
        yield CoverageGap(
            DiagnosisCause.GAP, gap.started_at, gap.ended_at, snapshots[gap.monitor_id].name
        )
    for monitor in db.session.scalars(select_for_account(Monitor).where(Monitor.id.in_(snapshots))):
        due_at = monitor.state.due_at
        if due_at and due_at + policy.compute_grace_period(monitor.timeout_ms) < now:
            yield CoverageGap(DiagnosisCause.GAP, due_at, None, snapshots[monitor.id].name)


def _find_inconclusive_gaps(streaks: Sequence[CheckStreak]) -> Iterator[CoverageGap]:
    for streak in streaks:
        if streak.reason.outcome is Outcome.UNKNOWN:
            default_cause = (
                DiagnosisCause.BLOCKED
                if streak.reason.incident_kind == BLOCKED
                else DiagnosisCause.INCONCLUSIVE
            )
            until = min(
                streak.last_at + timedelta(seconds=streak.monitor.interval_seconds), clock.now()
            )
            cause = _INTERNAL_ERROR_CAUSES.get(streak.reason, default_cause)
            yield CoverageGap(
                cause, streak.first_at, until, streak.monitor.name, reason=streak.reason
            )


def _find_network_fault_gaps(
    streaks: Sequence[CheckStreak], since: datetime, until: datetime
) -> Iterator[CoverageGap]:
    """Yield network faults only if `streaks` is empty: another machine may have run the checks."""
    with all_accounts():
        faults = () if streaks else list_network_faults(since, until)
    for fault in faults:
        yield CoverageGap(DiagnosisCause.LOCAL_NETWORK_FAULT, fault.started_at, fault.ended_at)
