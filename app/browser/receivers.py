"""Runs a store's browser checks sooner when a cheaper check fails, changes or is stopped."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import case, exists, func, select, update

from app.accounts.models import Account, Store
from app.accounts.plans import PLANS
from app.browser.kind import KIND, SECONDARY_INTERVAL_SECONDS
from app.core import clock
from app.core.db import db, match_any_id
from app.core.errors import ServiceError
from app.incidents.models import Incident, IncidentCategory, StoreComponent
from app.monitoring.kinds.checkout import KIND as CHECKOUT_KIND
from app.monitoring.models import Monitor, MonitorState
from app.monitoring.services import select_monitors, update_monitor

# Bounds the runs of a shop whose signals keep changing: four minutes on the free plan.
_MIN_SPACING_BY_PLAN = {
    name: timedelta(seconds=4 * plan.min_interval_seconds) for name, plan in PLANS.items()
}


def request_browser_checks(store_ids: Collection[int]) -> None:
    """Make the stores' active browser monitors due. It works in any account scope.

    A running check may have loaded its pages already. Its `due_at` moves into the future, and the
    worker schedules the next run by that time.
    """
    account_ids = select(Store.account_id).where(Store.id.in_(store_ids))
    monitor_ids = select(Monitor.id).where(
        match_any_id(Monitor.account_id, account_ids),  # the first column of the stores' index
        Monitor.store_id.in_(store_ids),
        Monitor.kind == KIND.name,
    )
    spacing = select(case(_MIN_SPACING_BY_PLAN, value=Account.plan))
    spacing = spacing.where(Account.id == MonitorState.account_id).correlate(MonitorState)
    now = clock.now()
    is_running = MonitorState.lease.is_not(None) & (MonitorState.due_at <= now)
    last_run_at = case((is_running, now), else_=MonitorState.last_checked_at)
    due_at = func.greatest(now, last_run_at + spacing.scalar_subquery())
    locked_ids = (
        select(MonitorState.monitor_id)
        .where(
            MonitorState.monitor_id.in_(monitor_ids), is_running | (MonitorState.due_at > due_at)
        )
        .correlate(None)
        .with_for_update(key_share=True, skip_locked=True)
    )
    statement = update(MonitorState).where(MonitorState.monitor_id.in_(locked_ids))
    db.session.execute(
        statement.values(due_at=due_at), execution_options={"synchronize_session": False}
    )


def check_after_incidents(incidents: Sequence[Incident]) -> None:
    """Receive `incidents_opened`: a failed HTTP check or a gap in sales."""
    store_ids = {
        incident.store_id
        for incident in incidents
        if incident.store_id and incident.category == IncidentCategory.SELLING
    }
    if store_ids:
        request_browser_checks(store_ids)


def check_after_recoveries(incidents: Sequence[Incident]) -> None:
    """Receive `incidents_resolved`: a recovery's message waits for the browser's incident too."""
    recovered = [
        incident
        for incident in incidents
        if incident.recovered
        and (incident.symptoms or incident.component == StoreComponent.CHECKOUT)
    ]
    if not recovered:
        return
    query = select(Incident.store_id).where(
        Incident.account_id.in_({incident.account_id for incident in recovered}),
        Incident.topic.in_({incident.topic for incident in recovered}),
        Incident.resolved_at.is_(None),
        exists().where(Monitor.id == Incident.monitor_id, Monitor.kind == KIND.name),
    )
    if store_ids := set(filter(None, db.session.scalars(query))):
        request_browser_checks(store_ids)


def restore_default_interval(stopped: Monitor) -> None:
    """Receive `monitor_stopped`: an hourly browser monitor relies on a checkout monitor."""
    if stopped.kind != CHECKOUT_KIND.name:
        return
    query = select_monitors().where(
        Monitor.store_id == stopped.store_id, Monitor.kind.in_([KIND.name, CHECKOUT_KIND.name])
    )
    monitors = db.session.scalars(query).all()
    if any(item.kind == CHECKOUT_KIND.name and not item.is_inactive for item in monitors):
        return
    for monitor in monitors:
        if (monitor.kind, monitor.interval_seconds) == (KIND.name, SECONDARY_INTERVAL_SECONDS):
            with suppress(ServiceError):  # its URL is on a host that the store has left
                update_monitor(monitor, interval_seconds=None)
