"""Creates and changes monitors, in the caller's transaction and account scope."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from blinker import Namespace
from flask_babel import gettext as _
from flask_babel import ngettext
from msgspec import convert, to_builtins
from msgspec.structs import asdict
from sqlalchemy import Select, delete, select, update
from sqlalchemy.orm.attributes import set_committed_value

from app.accounts import audit
from app.accounts.models import Store
from app.accounts.permissions import get_current_plan
from app.core import clock
from app.core.db import count_rows, db
from app.core.errors import PlanLimitError, ServiceError
from app.core.i18n import localize_text
from app.core.tenancy import get_current_account_id, lock_account, select_for_account
from app.incidents import groups
from app.incidents.models import Incident
from app.incidents.services import close_unwatched_incident
from app.monitoring.engine.incidents import rename_incidents
from app.monitoring.history.store_uptime import list_component_monitors, save_pending_uptime
from app.monitoring.kinds.base import KindState
from app.monitoring.models import Monitor, MonitorState
from app.monitoring.policy import compute_grace_period, compute_next_slot
from app.monitoring.transitions import HealthState
from app.monitoring.validation import apply_settings, get_kind, get_public_settings

# The sender is a monitor that its user has just paused or deleted.
monitor_stopped = Namespace().signal("monitor_stopped")

# Up to this many new monitors are checked at once; more are spread across their interval.
_MAX_IMMEDIATE_CHECKS = 20


def select_monitors() -> Select[Monitor]:
    return select_for_account(Monitor).order_by(Monitor.id)


def count_monitors() -> int:
    return count_rows(select_monitors().with_only_columns(Monitor.id))


def create_monitor(
    store: Store, kind: str, url: str | None, name: str | None = None, **settings: Any
) -> Monitor:
    """Create a monitor. `settings` are fields of `CheckPolicy` and of the kind's config."""
    return add_monitors([build_monitor(store, kind, {"url": url, "name": name} | settings)])[0]


def build_monitor(store: Store, kind: str, settings: dict[str, Any]) -> Monitor:
    monitor = Monitor(account_id=store.account_id, store_id=store.id, kind=get_kind(kind).name)
    apply_settings(monitor, store, get_current_plan(), settings)
    return monitor


def add_monitors(drafts: Sequence[Monitor]) -> Sequence[Monitor]:
    _enforce_monitor_limit(len(drafts))
    now = clock.now()
    db.session.add_all(drafts)
    db.session.flush()
    for monitor in drafts:
        slot = compute_next_slot(monitor.id, monitor.interval_seconds, now)
        set_committed_value(monitor, "state", None)  # avoids one query per monitor
        monitor.state = MonitorState(due_at=now if len(drafts) <= _MAX_IMMEDIATE_CHECKS else slot)
        _record_audit_event(
            "created", lambda name: _("Added the monitor %(name)s", name=name), monitor
        )
    db.session.flush()
    return drafts


def update_monitor(monitor: Monitor, **changes: Any) -> None:
    state, before = _lock_state(monitor), monitor.target
    old_name, old_component = monitor.name, monitor.component
    apply_settings(
        monitor, db.session.get_one(Store, monitor.store_id), get_current_plan(), changes
    )
    if old_component and monitor.component != old_component:
        save_pending_uptime(monitor, old_component, clock.now())
    if monitor.target != before:
        _reset_state(monitor, lambda: _("Closed, because the monitor's address was changed."))
        state.kind_state = {}
    elif monitor.name != old_name:
        rename_incidents(monitor, old_name)
    _restart_check(monitor)
    _record_audit_event(
        "changed", lambda name: _("Changed the monitor %(name)s", name=name), monitor
    )


def pause_monitor(monitor: Monitor) -> None:
    if not monitor.paused:
        monitor.paused = True
        _reset_state(monitor, lambda: _("Closed, because the monitor was paused."))
        _record_audit_event(
            "paused", lambda name: _("Paused the monitor %(name)s", name=name), monitor
        )
        apply_plan_limit()
        monitor_stopped.send(monitor)


def resume_monitor(monitor: Monitor) -> None:
    if monitor.paused:
        monitor.paused = False
        _lock_state(monitor).due_at = None if monitor.is_inactive else clock.now()
        _record_audit_event(
            "resumed", lambda name: _("Resumed the monitor %(name)s", name=name), monitor
        )
        apply_plan_limit()


def delete_monitor(monitor: Monitor) -> None:
    _lock_state(monitor)
    if monitor.component:
        save_pending_uptime(monitor, monitor.component, clock.now())
    _remove_incident_links([monitor.id])
    _reset_state(monitor, lambda: _("Closed, because the monitor was deleted."))
    _record_audit_event(
        "deleted", lambda name: _("Deleted the monitor %(name)s", name=name), monitor
    )
    db.session.delete(monitor)
    apply_plan_limit()
    monitor_stopped.send(monitor)


def delete_store_monitors(store: Store) -> None:
    store_monitor_ids = (
        select_monitors().with_only_columns(Monitor.id).where(Monitor.store_id == store.id)
    )
    ids = db.session.scalars(store_monitor_ids).all()
    # Deleting first waits for any runner that is opening an incident for one of them.
    db.session.execute(delete(Monitor).where(Monitor.id.in_(store_monitor_ids)))
    _remove_incident_links(ids)
    _close_incidents(ids, lambda: _("Closed, because the monitor was deleted."))
    apply_plan_limit()


def request_check(monitor: Monitor) -> None:
    if monitor.is_inactive:
        raise ServiceError(_("This monitor is paused. Resume it to check it."))
    state, now = _lock_state(monitor), clock.now()
    state.due_at, state.is_follow_up = min(state.due_at or now, now), False


def request_store_checks(store_id: int) -> int:
    """Request a check of the store's home page and checkout, and return the monitor count."""
    return _request_checks(list_component_monitors(store_id))


def request_incident_checks(incident: Incident) -> int:
    """Request a check by the monitors in the group of `incident`, or else by its store's."""
    monitor_ids = [member.monitor_id for member in groups.list_members(incident)]
    monitors = db.session.scalars(select_monitors().where(Monitor.id.in_(monitor_ids))).all()
    return _request_checks(monitors) or request_store_checks(incident.store_id or 0)


def _request_checks(monitors: Sequence[Monitor]) -> int:
    active_monitors = [monitor for monitor in monitors if not monitor.is_inactive]
    for monitor in active_monitors:
        request_check(monitor)
    return len(active_monitors)


@contextmanager
def edit_kind_state[State: KindState](monitor: Monitor, state_type: type[State]) -> Iterator[State]:
    """Lock and yield the kind's state, then store it and request a check."""
    row = _lock_state(monitor)
    kind_state = convert(row.kind_state, state_type)
    yield kind_state
    row.kind_state = to_builtins(kind_state)
    _restart_check(monitor)


def can_accept_change(monitor: Monitor) -> bool:
    """Whether the last check reported a change from the baseline that the user may accept."""
    kind = get_kind(monitor.kind)
    if not (kind.can_accept_change and monitor.reason):
        return False
    return kind.can_accept_change(monitor.reason, kind.config.model_validate(monitor.config))


def accept_change(monitor: Monitor) -> None:
    """Discard the baseline, so that the next check records a new one."""
    kind = get_kind(monitor.kind)
    if kind.reset_baseline:
        with edit_kind_state(monitor, kind.state) as kind_state:
            kind.reset_baseline(kind_state)
        audit.record_action(
            "monitor.change_accepted",
            lambda: _("Said that a change at %(name)s was on purpose", name=monitor.name),
            monitor.id,
        )


def apply_plan_limit() -> None:
    """Deactivate the newest monitors over the plan's limit, and reactivate those within it."""
    max_monitors, now = get_current_plan().monitors, clock.now()
    running = select_monitors().with_only_columns(Monitor.id).where(~Monitor.paused)
    over = Monitor.id.in_(running.offset(max_monitors) if max_monitors is not None else ())
    for monitor in db.session.scalars(select_monitors().where(Monitor.over_plan != over)).all():
        monitor.over_plan = not monitor.over_plan
        if monitor.over_plan:
            _reset_state(monitor, lambda: _("Closed, because the plan no longer covers it."))
        elif not monitor.paused:
            _lock_state(monitor).due_at = compute_next_slot(monitor.id, 60, now)
        _record_audit_event(
            "fitted", lambda name: _("Applied the plan to %(name)s", name=name), monitor
        )


def _close_incidents(monitor_ids: Sequence[int], format_note: Callable[[], str]) -> None:
    """Resolve the open incidents without a notification, since nothing recovered."""
    still_open = Incident.monitor_id.in_(monitor_ids), Incident.resolved_at.is_(None)
    for incident in db.session.scalars(select_for_account(Incident).where(*still_open)).all():
        close_unwatched_incident(incident, clock.now(), localize_text(format_note))


def _remove_incident_links(monitor_ids: Sequence[int]) -> None:
    incident_filter = Incident.account_id == get_current_account_id()
    statement = update(Incident).where(incident_filter, Incident.monitor_id.in_(monitor_ids))
    db.session.execute(statement.values(path=None))


def _reset_state(monitor: Monitor, format_note: Callable[[], str]) -> None:
    state, now = _lock_state(monitor), clock.now()
    for name, value in asdict(HealthState()).items():
        setattr(state, name, value)
    state.lease = state.leased_until = state.fresh_until = None
    state.detail = state.preceding_checks = None
    state.due_at, state.changed_at = None if monitor.is_inactive else now, now
    _close_incidents([monitor.id], format_note)


def _restart_check(monitor: Monitor) -> None:
    """Request a check, and revoke the lease of one in progress, whose input is out of date."""
    if not monitor.is_inactive:
        request_check(monitor)
        state, overdue_at = monitor.state, clock.now() + compute_grace_period(monitor.timeout_ms)
        state.lease = state.leased_until = None
        state.fresh_until = state.fresh_until and min(state.fresh_until, overdue_at)


def _lock_state(monitor: Monitor) -> MonitorState:
    """Lock and reload the state, waiting for any runner that is saving this monitor's check."""
    state = select(MonitorState).where(MonitorState.monitor_id == monitor.id)
    fresh = state.with_for_update().execution_options(populate_existing=True)
    return db.session.scalars(fresh).one()


def _enforce_monitor_limit(new_count: int) -> None:
    max_monitors = get_current_plan().monitors
    if max_monitors is None:
        return
    lock_account("monitors")
    if count_monitors() + new_count > max_monitors:
        message = ngettext(
            "Your plan has room for %(num)d monitor. Delete it or ask us for a larger plan.",
            "Your plan has room for %(num)d monitors. Delete one or ask us for a larger plan.",
            max_monitors,
        )
        raise PlanLimitError(message)


def _record_audit_event(action: str, summary: Callable[[str], str], monitor: Monitor) -> None:
    settings = get_public_settings(monitor) | {"over_plan": monitor.over_plan}
    audit.record_action(f"monitor.{action}", lambda: summary(monitor.name), monitor.id, **settings)
