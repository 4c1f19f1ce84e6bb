"""Maintenance windows, during which checks continue and recipients' alerts are deferred."""

from collections.abc import Callable, Sequence
from datetime import datetime, time, timedelta

from flask_babel import gettext as _
from sqlalchemy import Select, or_

from app.accounts import audit
from app.accounts.permissions import get_current_account
from app.alerts.models import Delivery, MaintenanceWindow
from app.alerts.outbox.deliveries import reevaluate_deferred_deliveries
from app.alerts.policy import get_maintenance_end
from app.alerts.services.recipients import validate_store_ids
from app.core import clock
from app.core.db import count_rows, db
from app.core.errors import ServiceError
from app.core.tenancy import get_current_account_id, select_for_account
from app.core.text import to_single_line

MAX_WINDOWS = 100
MAX_WINDOW_DURATION = timedelta(days=31)
MAX_SCHEDULING_HORIZON = timedelta(days=366)
_AUDITED_FIELDS = (
    "store_id",
    "note",
    "starts_at",
    "ends_at",
    "weekdays",
    "from_time",
    "until_time",
)


def select_current_windows() -> Select[MaintenanceWindow]:
    """Select the weekly windows, and the one-off windows that have not ended."""
    has_not_ended = or_(
        MaintenanceWindow.ends_at.is_(None), MaintenanceWindow.ends_at > clock.now()
    )
    return select_for_account(MaintenanceWindow).where(has_not_ended).order_by(MaintenanceWindow.id)


def get_active_window_end(window: MaintenanceWindow) -> datetime | None:
    return get_maintenance_end([window], clock.now(), get_current_account().zone)


def add_one_off_window(
    starts_at: datetime | None, ends_at: datetime, store_id: int | None = None, note: str = ""
) -> MaintenanceWindow:
    now = clock.now()
    if ends_at - now > MAX_SCHEDULING_HORIZON:
        raise ServiceError(_("Choose a time within the next year."), "ends_at")
    starts_at = max(starts_at or now, now)
    if ends_at <= starts_at:
        raise ServiceError(_("The end must be in the future, and after the start."), "ends_at")
    if ends_at - starts_at > MAX_WINDOW_DURATION:
        raise ServiceError(
            _("Maintenance can last %(most)d days at most.", most=MAX_WINDOW_DURATION.days),
            "ends_at",
        )
    return _add_window(store_id, note, starts_at=starts_at, ends_at=ends_at)


def add_weekly_window(
    weekdays: Sequence[int],
    from_time: time | None,
    until_time: time | None,
    store_id: int | None = None,
    note: str = "",
) -> MaintenanceWindow:
    if not weekdays:
        raise ServiceError(_("Choose at least one day."), "weekdays")
    if from_time is None or until_time is None:
        missing = "from_time" if from_time is None else "until_time"
        raise ServiceError(_("Give both the start and the end."), missing)
    if from_time == until_time:
        raise ServiceError(_("The end must differ from the start."), "until_time")
    days = sorted(set(weekdays))
    return _add_window(store_id, note, weekdays=days, from_time=from_time, until_time=until_time)


def remove_window(window: MaintenanceWindow) -> None:
    _audit_window("maintenance.removed", lambda: _("Ended a maintenance window"), window)
    db.session.delete(window)
    reevaluate_deferred_deliveries(Delivery.incident_id.is_not(None))


def _add_window(store_id: int | None, note: str, **schedule: object) -> MaintenanceWindow:
    if store_id is not None:
        validate_store_ids([store_id], "store_id")
    if count_rows(select_current_windows()) >= MAX_WINDOWS:
        raise ServiceError(_("An account can have %(most)d maintenance windows.", most=MAX_WINDOWS))
    window = MaintenanceWindow(
        account_id=get_current_account_id(),
        store_id=store_id,
        note=to_single_line(note, 200),
        **schedule,
    )
    db.session.add(window)
    db.session.flush()
    _audit_window("maintenance.created", lambda: _("Planned a maintenance window"), window)
    return window


def _audit_window(action: str, summary: Callable[[], str], window: MaintenanceWindow) -> None:
    audit.record_action(
        action, summary, window.id, **{name: getattr(window, name) for name in _AUDITED_FIELDS}
    )
