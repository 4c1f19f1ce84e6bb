"""Queries of a monitor's history, whose cost does not grow with the number of raw checks."""

from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta
from typing import Any

from msgspec.structs import astuple
from sqlalchemy import ColumnElement, Date, cast, func, select

from app.core.db import db
from app.core.i18n import get_time_zone
from app.core.tenancy import get_current_account_id
from app.monitoring.history.counters import UptimeCounters, advance_counters
from app.monitoring.models import Check, CheckDay, CheckGap, CheckHour, Monitor


def list_recent_checks(monitor: Monitor, limit: int) -> list[Check]:
    """Oldest first."""
    latest = (
        select(Check)
        .where(*_build_monitor_filter(Check, monitor))
        .order_by(Check.at.desc())
        .limit(limit)
    )
    return list(reversed(db.session.scalars(latest).all()))


def list_gaps_since(monitor: Monitor, since: datetime, limit: int = 100) -> Sequence[CheckGap]:
    """Return finished gaps, newest first. An ongoing gap shows as `monitor.is_stale`."""
    gaps = select(CheckGap).where(
        *_build_monitor_filter(CheckGap, monitor), CheckGap.ended_at > since
    )
    return db.session.scalars(gaps.order_by(CheckGap.ended_at.desc()).limit(limit)).all()


def aggregate_by_hour(
    monitor: Monitor, hours: int, now: datetime
) -> dict[datetime, UptimeCounters]:
    """Every hour up to the present one, oldest first."""
    first = _truncate_to_hour(now) - timedelta(hours=hours - 1)
    totals = _query_grouped_counters(
        CheckHour,
        CheckHour.hour,
        *_build_monitor_filter(CheckHour, monitor),
        CheckHour.hour >= first,
    )
    totals |= get_pending_counters(monitor, now)
    return {
        (hour := first + timedelta(hours=offset)): totals.get(hour, UptimeCounters())
        for offset in range(hours)
    }


def aggregate_by_day(monitor: Monitor, days: int, now: datetime) -> dict[date, UptimeCounters]:
    """Every day in the reader's time zone up to today, oldest first; at most 34 of them."""
    zone, recent = get_time_zone(), CheckHour.hour >= now - timedelta(days=days + 1)
    local_day = cast(func.timezone(zone.key, CheckHour.hour), Date)
    totals = _query_grouped_counters(
        CheckHour, local_day, *_build_monitor_filter(CheckHour, monitor), recent
    )
    for hour, counters in get_pending_counters(monitor, now).items():
        day = hour.astimezone(zone).date()
        totals[day] = sum_counters([totals.get(day, UptimeCounters()), counters])
    first = now.astimezone(zone).date() - timedelta(days=days - 1)
    return {
        (day := first + timedelta(days=offset)): totals.get(day, UptimeCounters())
        for offset in range(days)
    }


def query_hourly_uptime(
    monitors: Sequence[Monitor], hour_count: int, now: datetime
) -> dict[int, list[UptimeCounters]]:
    """By monitor id, the up and down seconds of the last `hour_count` hours, oldest first."""
    hours = [_truncate_to_hour(now) - timedelta(hours=n) for n in reversed(range(hour_count))]
    query = select(
        CheckHour.monitor_id, CheckHour.hour, CheckHour.up_seconds, CheckHour.down_seconds
    ).where(
        CheckHour.account_id == get_current_account_id(),
        CheckHour.monitor_id.in_([monitor.id for monitor in monitors]),
        CheckHour.hour >= hours[0],
    )
    totals = {
        (monitor_id, hour): UptimeCounters(up_seconds=up_seconds, down_seconds=down_seconds)
        for monitor_id, hour, up_seconds, down_seconds in db.session.execute(query)
    }
    for monitor in monitors:
        for hour, pending in get_pending_counters(monitor, now).items():
            counters = totals.setdefault((monitor.id, hour), UptimeCounters())
            counters.up_seconds += pending.up_seconds
            counters.down_seconds += pending.down_seconds
    return {
        monitor.id: [totals.get((monitor.id, hour), UptimeCounters()) for hour in hours]
        for monitor in monitors
    }


def aggregate_since_day(monitor: Monitor, since: date, now: datetime) -> UptimeCounters:
    """From the daily roll-ups, which last as long as the plan's history."""
    days = _query_grouped_counters(
        CheckDay,
        CheckDay.monitor_id,
        *_build_monitor_filter(CheckDay, monitor),
        CheckDay.day >= since,
    )
    return sum_counters([*days.values(), *get_pending_counters(monitor, now).values()])


def sum_counters(all_counters: Iterable[UptimeCounters]) -> UptimeCounters:
    return UptimeCounters(*map(sum, zip(*map(astuple, all_counters), strict=True)))


def get_pending_counters(monitor: Monitor, now: datetime) -> dict[datetime, UptimeCounters]:
    """Return the counters not yet rolled up: the last check's hour and the time since."""
    state = monitor.state
    if state.last_checked_at is None:
        return {}
    counters = UptimeCounters(*(getattr(state, name) for name in UptimeCounters.__struct_fields__))
    until = state.last_checked_at if monitor.is_stale else now
    counters, finished = advance_counters(
        counters, monitor.reason, state.last_checked_at, until, now
    )
    hours = {
        datetime.fromtimestamp(unix, UTC): hour_counters for unix, hour_counters in finished.items()
    }
    return hours | {_truncate_to_hour(now): counters}


def _query_grouped_counters(
    model: Any, key: Any, *where: ColumnElement[bool]
) -> dict[Any, UptimeCounters]:
    sums = (func.sum(getattr(model, name)) for name in UptimeCounters.__struct_fields__)
    query = select(key.label("key"), *sums).where(
        model.account_id == get_current_account_id(), *where
    )
    return {row[0]: UptimeCounters(*row[1:]) for row in db.session.execute(query.group_by("key"))}


def _build_monitor_filter(model: Any, monitor: Monitor) -> tuple[ColumnElement[bool], ...]:
    return model.account_id == monitor.account_id, model.monitor_id == monitor.id


def _truncate_to_hour(timestamp: datetime) -> datetime:
    return timestamp.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
