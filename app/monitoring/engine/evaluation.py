"""Computes everything that follows from a check result. Pure: `persistence` stores it."""

import dataclasses
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from app.core.text import sanitize_json
from app.monitoring import policy
from app.monitoring.engine.leases import LeasedMonitor
from app.monitoring.history.counters import UptimeCounters, advance_counters
from app.monitoring.models import CheckSample
from app.monitoring.reasons.common import HTML_TOO_DEEP, OK, SLOW
from app.monitoring.results import BLOCKED, REASONS, CheckResult, Outcome, Reason
from app.monitoring.transitions import FLAP_WINDOW_CHECKS, HealthState, advance_state, is_confirming

# The maximum interval after an unknown outcome, so that a daily check is retried the same day.
_RETRY_UNKNOWN_SECONDS = 3600
# The minimum interval for a page too nested to parse, once its incident is open: each attempt
# briefly blocks every other check.
_RETRY_TOO_NESTED_SECONDS = 900


@dataclass(slots=True, eq=False)
class CompletedCheck:
    """A result with the monitor that it belongs to. A pass over `slow_ms` becomes `SLOW`."""

    monitor: LeasedMonitor
    result: CheckResult
    started_at: datetime
    ended_at: datetime

    def __post_init__(self) -> None:
        result = self.result
        if result.reason is OK and result.duration_ms > self.monitor.policy.slow_ms:
            self.result = replace(result, reason=SLOW, detail={"ms": result.duration_ms})

    def override_reason(self, reason: Reason) -> None:
        """Attribute the result to an error on this side, and discard its kind state."""
        self.result = replace(
            self.result, reason=reason, detail={}, should_notify=False, kind_state=None
        )

    def build_sample(self) -> CheckSample:
        evidence: dict[str, object] = {"excerpt": self.result.detail.get("excerpt")}
        if response := self.result.response:
            evidence |= {
                # The query string may contain a key, and timelines can be shared.
                "url": response.url.partition("?")[0],
                "status": response.status,
                "timings": dataclasses.asdict(response.timings),
            }
        return {
            "at": self.ended_at.isoformat(),
            "reason": self.result.reason.code,
            "detail": self.result.detail,
            "evidence": sanitize_json({name: value for name, value in evidence.items() if value}),
        }


@dataclass(slots=True)
class EvaluatedCheck:
    check: CompletedCheck
    new_health: HealthState
    row: dict[str, object]  # the columns of `monitor_states` and `checks`
    finished_hours: dict[int, UptimeCounters]
    gap_since: datetime | None
    kind_state: dict[str, Any] | None  # None if unchanged

    @property
    def affects_incidents(self) -> bool:
        before, after = self.check.monitor.health, self.new_health
        return bool(
            before.open_incident_kind
            or after.open_incident_kind
            or before.blocked_for
            or after.blocked_for
        )


def evaluate_check(check: CompletedCheck) -> EvaluatedCheck:
    monitor, result, now = check.monitor, check.result, check.ended_at
    result.detail = sanitize_json(result.detail) if result.detail else result.detail
    before, after = monitor.health, advance_state(monitor.health, result.reason, monitor.policy)
    counters, finished_hours, gap_since = _update_counters(check)
    due_at = _compute_next_due(check, after)
    is_alerting = (
        after.open_incident_kind != before.open_incident_kind or after.escalated > before.escalated
    )
    row = {
        "monitor_id": monitor.id,
        "lease": monitor.lease,
        "due_at": due_at,
        "is_follow_up": monitor.is_follow_up and is_confirming(after, monitor.policy),
        "fresh_until": due_at + policy.compute_grace_period(monitor.policy.timeout_ms),
        "last_checked_at": now,
        "changed_at": monitor.changed_at if after.status == before.status else now,
        "alerted_at": now if is_alerting else monitor.alerted_at,
        "detail": result.detail or None,
        "preceding_checks": _collect_preceding_checks(check, after),
        "ms": result.duration_ms,
        "http_status": result.response.status if result.response else 0,
        **asdict(after),
        **asdict(counters),
    }
    kind_state = _get_changed_kind_state(check)
    return EvaluatedCheck(check, after, row, finished_hours, gap_since, kind_state)


def _update_counters(
    check: CompletedCheck,
) -> tuple[UptimeCounters, dict[int, UptimeCounters], datetime | None]:
    """Return the current hour's counters, the finished hours', and the start of any gap."""
    monitor, now = check.monitor, check.ended_at
    counters, finished_hours, gap_since = monitor.counters, dict[int, UptimeCounters](), None
    if monitor.fresh_until and now > monitor.fresh_until:
        gap_since = monitor.fresh_until - policy.compute_grace_period(monitor.policy.timeout_ms)
    if monitor.last_checked_at:
        previous_reason = None if monitor.health.reason is None else REASONS[monitor.health.reason]
        counters, finished_hours = advance_counters(
            counters, previous_reason, monitor.last_checked_at, gap_since or now, now
        )
    counters.add_check(check.result.reason, check.result.duration_ms)
    return counters, finished_hours, gap_since


def _compute_next_due(check: CompletedCheck, after: HealthState) -> datetime:
    monitor, interval = check.monitor, check.monitor.policy.interval_seconds
    if is_confirming(after, monitor.policy):
        return policy.compute_confirmation_time(interval, check.started_at, check.ended_at)
    if check.result.outcome is Outcome.UNKNOWN:
        interval = min(interval, _RETRY_UNKNOWN_SECONDS)
    if check.result.reason is HTML_TOO_DEEP and after.blocked_for:
        interval = max(interval, _RETRY_TOO_NESTED_SECONDS)
    slot = policy.compute_next_slot(monitor.id, interval, check.ended_at)
    if max_due_at := check.result.max_due_at:
        return min(slot, max(max_due_at, check.ended_at))
    return slot


def _collect_preceding_checks(
    check: CompletedCheck, after: HealthState
) -> list[CheckSample] | None:
    """Return the failed checks that may yet start the timeline of an incident."""
    monitor, reason = check.monitor, check.result.reason
    incident_changed = (
        monitor.health.open_incident_kind != after.open_incident_kind
        or after.blocked_for > monitor.health.blocked_for
    )
    if incident_changed or not (after.recent_failures_mask or after.failures or after.blocks):
        return None
    is_unconfirmed_block = reason.incident_kind == BLOCKED and not after.blocked_for
    if is_unconfirmed_block or (reason.outcome is Outcome.FAIL and not after.open_incident_kind):
        return [*(monitor.preceding_checks or ()), check.build_sample()][-FLAP_WINDOW_CHECKS:]
    return monitor.preceding_checks


def _get_changed_kind_state(check: CompletedCheck) -> dict[str, Any] | None:
    kind_state = check.result.kind_state
    if kind_state is None or kind_state == msgspec.json.decode(check.monitor.kind_state):
        return None
    sanitized_state: dict[str, Any] = sanitize_json(kind_state)
    return sanitized_state
