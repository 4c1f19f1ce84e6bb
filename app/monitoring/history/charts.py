"""A monitor's history as the cells and points that the chart macros draw."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property

from flask_babel import gettext as _

from app.core import formats
from app.core.charts import Point
from app.monitoring.history import queries
from app.monitoring.history.counters import UptimeCounters
from app.monitoring.models import Check, CheckGap, Monitor
from app.monitoring.results import REASONS, Outcome

STRIP_LENGTH = 40
_MIN_HOURLY_POINTS = 4
_FULL_COVERAGE = 0.95
_TONE_BY_OUTCOME = {Outcome.PASS: "ok", Outcome.UNKNOWN: "unknown"}

Cell = tuple[str, str]


def format_uptime(ratio: float | None) -> str:
    """Round down, so that only a period with no downtime shows 100%."""
    return (
        "—" if ratio is None else f"{formats.format_number(math.floor(ratio * 10_000) / 100, 2)}%"
    )


def format_milliseconds(ms: int | None) -> str:
    if ms is None:
        return "—"
    return (
        f"{formats.format_number(ms)} ms"
        if ms < 1000
        else f"{formats.format_number(ms / 1000, 1)} s"
    )


@dataclass
class MonitorHistory:
    monitor: Monitor
    now: datetime
    retention_days: int

    @cached_property
    def checks(self) -> list[Check]:
        return queries.list_recent_checks(self.monitor, STRIP_LENGTH)

    @cached_property
    def hours(self) -> dict[datetime, UptimeCounters]:
        return queries.aggregate_by_hour(self.monitor, 25, self.now)

    @cached_property
    def days(self) -> dict[date, UptimeCounters]:
        return queries.aggregate_by_day(self.monitor, 30, self.now)

    @cached_property
    def gaps(self) -> Sequence[CheckGap]:
        return queries.list_gaps_since(self.monitor, self.now - timedelta(days=30), limit=10)

    @cached_property
    def last_day(self) -> UptimeCounters:
        return queries.sum_counters(self.hours.values())

    @cached_property
    def last_month(self) -> UptimeCounters:
        return queries.sum_counters(self.days.values())

    @cached_property
    def retention_total(self) -> UptimeCounters:
        since = self.now.date() - timedelta(days=self.retention_days)
        return queries.aggregate_since_day(self.monitor, since, self.now)

    @staticmethod
    def get_partial_coverage(counters: UptimeCounters, day_count: int) -> timedelta | None:
        """Return the monitored time of `counters`, unless it covers most of `day_count` days."""
        monitored = timedelta(seconds=counters.up_seconds + counters.down_seconds)
        return monitored if monitored < _FULL_COVERAGE * timedelta(days=day_count) else None

    def build_check_cells(self) -> list[Cell]:
        after_gap, cells = {gap.ended_at for gap in self.gaps}, []
        for check in self.checks:
            if check.at in after_gap:
                cells.append(("unknown", _("We missed checks here")))
            reason = REASONS[check.reason]
            tone = "bad" if reason.is_downtime else _TONE_BY_OUTCOME.get(reason.outcome, "warn")
            cells.append(
                (tone, f"{formats.format_datetime(check.at, seconds=True)}: {reason.label}")
            )
        return cells

    def build_day_cells(self) -> list[Cell]:
        return build_day_cells(self.days)

    @cached_property
    def latency_is_hourly(self) -> bool:
        return sum(counters.passes > 0 for counters in self.hours.values()) >= _MIN_HOURLY_POINTS

    def build_latency_points(self) -> list[Point]:
        if self.latency_is_hourly:
            times = {hour: counters.mean_response_ms for hour, counters in self.hours.items()}
        else:
            times = {
                check.at: check.ms if REASONS[check.reason].outcome <= Outcome.SLOW else None
                for check in self.checks
            }
        label = formats.format_datetime if self.latency_is_hourly else formats.format_time
        return [
            (label(at), ms, format_milliseconds(ms), formats.format_time(at))
            for at, ms in times.items()
        ]

    @staticmethod
    def format_latency_tick(ms: int) -> str:
        return format_milliseconds(ms)


@dataclass(frozen=True)
class RecentUptime:
    ratio: float | None
    hourly_tones: list[str]  # oldest first


def query_recent_uptime(monitors: Sequence[Monitor], now: datetime) -> dict[int, RecentUptime]:
    """Return each monitor's uptime in the current hour and the 24 before it, by monitor id."""
    return {
        monitor_id: RecentUptime(
            queries.sum_counters(hours).uptime, [get_uptime_tone(hour.uptime) for hour in hours]
        )
        for monitor_id, hours in queries.query_hourly_uptime(monitors, 25, now).items()
    }


def build_day_cells(days: dict[date, UptimeCounters]) -> list[Cell]:
    return [
        (
            get_uptime_tone(counters.uptime),
            f"{formats.format_date(day)}: {format_uptime(counters.uptime)}",
        )
        for day, counters in days.items()
    ]


def get_uptime_tone(uptime: float | None) -> str:
    if uptime is None:
        return "unknown"
    return "ok" if uptime >= 0.999 else "warn" if uptime >= 0.98 else "bad"
