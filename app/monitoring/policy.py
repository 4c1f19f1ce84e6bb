"""A monitor's check policy, and the schedule that follows from it."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache


@dataclass(frozen=True, slots=True)
class CheckPolicy:
    interval_seconds: int = 60
    failures_to_open: int = 3
    successes_to_recover: int = 2
    timeout_ms: int = 10_000  # for all of a check's requests
    slow_ms: int = 5_000


POLICY_LIMITS = {
    "interval_seconds": (5, 86_400),
    "failures_to_open": (1, 10),
    "successes_to_recover": (1, 10),
    "timeout_ms": (100, 60_000),
    "slow_ms": (100, 60_000),
}


def build_presets(default: CheckPolicy, min_interval_seconds: int) -> dict[str, CheckPolicy]:
    """Return the form's three presets around `default`, none faster than `min_interval_seconds`."""

    def scale_policy(factor: float, extra_failures: int) -> CheckPolicy:
        interval = max(min_interval_seconds, min(86_400, int(default.interval_seconds * factor)))
        failures = default.failures_to_open
        if failures > 1:
            failures = max(2, failures + extra_failures)
        return replace(default, interval_seconds=interval, failures_to_open=failures)

    return {
        "balanced": scale_policy(1, 0),
        "quick": scale_policy(0.5, -1),
        "calm": scale_policy(5, 2),
    }


CONFIRMATION_DELAY_SECONDS = 15
_STALE_GRACE_SECONDS = 60
# The fractional parts of its multiples are evenly distributed for any range of ids.
_GOLDEN_RATIO = 0.6180339887498949


def compute_next_slot(monitor_id: int, interval_seconds: int, now: datetime) -> datetime:
    """Return the next due time. Each monitor has its own phase, which spreads the load."""
    phase = monitor_id * _GOLDEN_RATIO % 1 * interval_seconds
    # The millisecond keeps a check that ends at once from landing in its own slot again.
    slot_index = (now.timestamp() + 0.001 - phase) // interval_seconds + 1
    return datetime.fromtimestamp(slot_index * interval_seconds + phase, UTC)


def compute_confirmation_time(interval_seconds: int, started: datetime, now: datetime) -> datetime:
    return max(now, started + timedelta(seconds=min(CONFIRMATION_DELAY_SECONDS, interval_seconds)))


@lru_cache(1024)
def compute_grace_period(timeout_ms: int) -> timedelta:
    """How long past its due time a result may come before the monitor shows as stale."""
    return timedelta(seconds=_STALE_GRACE_SECONDS, milliseconds=timeout_ms)
