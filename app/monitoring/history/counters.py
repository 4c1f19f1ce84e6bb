"""Uptime counters, updated as checks are saved so that no query scans the raw checks. Pure."""

from datetime import datetime

from msgspec import Struct

from app.monitoring.results import Outcome, Reason

SECONDS_PER_HOUR = 3600


class UptimeCounters(Struct, gc=False):
    up_seconds: int = 0
    down_seconds: int = 0
    checks: int = 0
    passes: int = 0
    passes_ms: int = 0

    @property
    def uptime(self) -> float | None:
        """The share of the monitored time that was up. Unknown time is excluded."""
        monitored_seconds = self.up_seconds + self.down_seconds
        return self.up_seconds / monitored_seconds if monitored_seconds else None

    @property
    def mean_response_ms(self) -> int | None:
        return round(self.passes_ms / self.passes) if self.passes else None

    def add_time(self, reason: Reason | None, seconds: int) -> None:
        if reason is None or reason.outcome is Outcome.UNKNOWN or seconds <= 0:
            return
        if reason.is_downtime:
            self.down_seconds += seconds
        else:
            self.up_seconds += seconds

    def add_check(self, reason: Reason, ms: int) -> None:
        self.checks += 1
        if reason.outcome <= Outcome.SLOW:
            self.passes += 1
            self.passes_ms += ms


def advance_counters(
    counters: UptimeCounters,
    reason: Reason | None,
    since: datetime,
    valid_until: datetime,
    now: datetime,
) -> tuple[UptimeCounters, dict[int, UptimeCounters]]:
    """Add the time from `since` to `valid_until`, during which `reason` applied.

    Return the current hour's counters, and those of finished hours by their Unix time.
    """
    start, end, current_time = (
        int(since.timestamp()),
        int(valid_until.timestamp()),
        int(now.timestamp()),
    )
    finished = {}
    while (hour := start - start % SECONDS_PER_HOUR) + SECONDS_PER_HOUR <= current_time:
        counters.add_time(reason, min(end, hour + SECONDS_PER_HOUR) - start)
        finished[hour], counters = counters, UptimeCounters()
        start = hour + SECONDS_PER_HOUR if end > hour + SECONDS_PER_HOUR else current_time
    counters.add_time(reason, end - start)
    return counters, finished
