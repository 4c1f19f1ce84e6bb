"""Schedules and runs sales anomaly detection, only when its result could have changed."""

from datetime import datetime, timedelta

from sqlalchemy import case, func, or_
from sqlalchemy.dialects.postgresql import insert

from app.accounts.permissions import get_current_account
from app.core import clock
from app.core.db import db
from app.core.tenancy import get_current_account_id
from app.core.work.leases import Claim, LeaseRunner
from app.insights.models import SalesAnomalyState
from app.insights.sales_anomalies.detector import detect_sales_gaps, get_next_evaluation_time
from app.insights.sales_anomalies.incidents import IncidentReconciler
from app.insights.sales_anomalies.seasonality import ONE_HOUR
from app.insights.sales_anomalies.sources import (
    UNPAID_PREFIX,
    DataAvailability,
    evaluate_unpaid_orders,
    load_detector_inputs,
    query_open_anomaly_incidents,
)

SHORT_RECHECK_INTERVAL = timedelta(seconds=30)
_TRAINING_RECHECK_INTERVAL = timedelta(minutes=5)


def schedule_evaluation(now: datetime) -> None:
    """Schedule detection after new orders.

    A new order can only postpone a gap, so an existing `due_at` is advanced only if the account has
    a notified anomaly that may have ended.
    """
    statement = insert(SalesAnomalyState).values(
        account_id=get_current_account_id(), due_at=now + SHORT_RECHECK_INTERVAL
    )
    is_unscheduled = SalesAnomalyState.due_at.is_(None)
    has_anomaly = SalesAnomalyState.notified_state != func.jsonb_build_object()
    db.session.execute(
        statement.on_conflict_do_update(
            index_elements=[SalesAnomalyState.account_id],
            set_={
                "due_at": case(
                    (has_anomaly, now + SHORT_RECHECK_INTERVAL),
                    else_=now + _TRAINING_RECHECK_INTERVAL,
                )
            },
            where=or_(
                is_unscheduled,
                has_anomaly & (SalesAnomalyState.due_at > now + SHORT_RECHECK_INTERVAL),
            ),
        )
    )


def evaluate_due_accounts() -> int:
    return LeaseRunner(
        SalesAnomalyState, _process_claim, SalesAnomalyState.account_id, max_threads=2
    ).run()


def evaluate_account(state: SalesAnomalyState, now: datetime) -> datetime | None:
    """Open and resolve the account's anomaly incidents, and return the next due time."""
    open_incidents = query_open_anomaly_incidents()
    inputs = load_detector_inputs(open_incidents, now)
    reconciler = IncidentReconciler(
        {entry.source.key: entry.source for entry in inputs},
        open_incidents,
        state.notified_state,
        now,
    )
    activities = [detector_input.activity for detector_input in inputs if detector_input.activity]
    evaluated = [
        detector_input.activity
        for detector_input in inputs
        if detector_input.activity and detector_input.can_evaluate(now)
    ]
    for anomaly in detect_sales_gaps(activities, now):
        reconciler.add_anomaly(anomaly)
    for activity in evaluated:
        subject = f"{UNPAID_PREFIX}:{activity.source}"
        surge, is_ongoing = evaluate_unpaid_orders(activity, open_incidents.get(subject))
        if surge:
            reconciler.add_anomaly(surge)
        elif is_ongoing:
            reconciler.mark_ongoing(subject)
    backfilling_keys = {
        detector_input.source.key
        for detector_input in inputs
        if detector_input.source.availability is DataAvailability.BACKFILLING
    }
    for subject in open_incidents:
        if subject.partition(":")[2] in backfilling_keys:
            reconciler.mark_ongoing(subject)
    reconciler.resolve_remaining_incidents({activity.source for activity in evaluated})
    state.notified_state = reconciler.notified_state
    if reconciler.is_checkout_pending:
        return now + SHORT_RECHECK_INTERVAL
    if backfilling_keys:
        return now + _TRAINING_RECHECK_INTERVAL
    if evaluated:
        return max(get_next_evaluation_time(activities, now), now + 2 * SHORT_RECHECK_INTERVAL)
    # A feed's next order schedules an evaluation, but a connection can recover without one.
    return (
        now + ONE_HOUR
        if any(detector_input.source.connection for detector_input in inputs)
        else None
    )


def _process_claim(claim: Claim[SalesAnomalyState]) -> None:
    if state := claim.lock_row():
        now = clock.now()
        account = get_current_account()  # the session caches it only while it is referenced
        state.release(now + ONE_HOUR if account.suspended_at else evaluate_account(state, now))
    db.session.commit()
