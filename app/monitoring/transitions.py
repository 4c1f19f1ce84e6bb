"""The incident policy: how check results move a monitor between states. Pure."""

from copy import copy

from msgspec import Struct

from app.monitoring.models import Status
from app.monitoring.policy import CheckPolicy
from app.monitoring.results import BLOCKED, DOWN, REASONS, UNSTABLE, Outcome, Reason

# A monitor is unstable after `FLAP_THRESHOLD` separate failure runs within the window, until
# `STABLE_AFTER_CHECKS` consecutive passes.
FLAP_WINDOW_CHECKS, FLAP_THRESHOLD, STABLE_AFTER_CHECKS = 20, 4, 6
UNBLOCKED_AFTER_CHECKS = 3


class HealthState(Struct, gc=False):
    status: str = Status.UNKNOWN
    reason: int | None = None
    failures: int = 0  # consecutive; unknown outcomes are ignored
    successes: int = 0
    # One bit per recent conclusive check, set for an outage.
    recent_failures_mask: int = 0
    blocks: int = 0  # consecutive
    blocked_for: int = 0  # unblocked checks still needed to resolve a `blocked` incident
    escalated: bool = False  # the `unstable` incident was updated to report an outage
    open_incident_kind: str | None = None


def advance_state(before: HealthState, reason: Reason, policy: CheckPolicy) -> HealthState:
    after = copy(before)
    after.reason = reason.code
    if reason.outcome is Outcome.UNKNOWN and not reason.clears_failures:
        _apply_unknown(after, reason, policy)
        return after
    after.blocks, after.blocked_for = 0, max(0, before.blocked_for - 1)
    after.recent_failures_mask = (
        before.recent_failures_mask << 1 | is_outage(reason)
    ) % 2**FLAP_WINDOW_CHECKS
    if reason.outcome is Outcome.FAIL:
        _apply_failure(after, reason, policy, REASONS.get(before.reason or 0))
    else:
        _apply_success(after, reason, policy)
    return after


def is_outage(reason: Reason) -> bool:
    """Whether `reason` is a failure other than a business event."""
    return reason.outcome is Outcome.FAIL and reason.incident_kind is None


def is_confirming(health: HealthState, policy: CheckPolicy) -> bool:
    """Whether the next result can open or resolve an incident, and so is due early."""
    if REASONS[health.reason or 0].outcome is Outcome.UNKNOWN:
        return False
    if health.failures:
        return health.failures < policy.failures_to_open and health.status != Status.DOWN
    return health.open_incident_kind is not None and health.successes < policy.successes_to_recover


def count_failure_runs(failures_mask: int) -> int:
    return (failures_mask & ~(failures_mask >> 1)).bit_count()


def _apply_unknown(after: HealthState, reason: Reason, policy: CheckPolicy) -> None:
    after.status = Status.UNKNOWN
    if reason.incident_kind == BLOCKED:
        after.blocks += 1
        if after.blocked_for or after.blocks >= policy.failures_to_open:
            after.blocked_for = UNBLOCKED_AFTER_CHECKS


def _apply_failure(
    after: HealthState, reason: Reason, policy: CheckPolicy, previous: Reason | None
) -> None:
    kind = reason.incident_kind or DOWN
    previous_kind = DOWN if after.open_incident_kind == UNSTABLE else after.open_incident_kind
    if (
        previous
        and previous.outcome is Outcome.FAIL
        and (previous.incident_kind or DOWN) == previous_kind != kind
    ):
        after.failures = 0  # another kind of incident needs its own confirmation
    after.failures, after.successes = after.failures + 1, 0
    confirmed = reason.skips_confirmation or after.failures >= policy.failures_to_open
    if (
        kind == DOWN != previous_kind
        and count_failure_runs(after.recent_failures_mask) >= FLAP_THRESHOLD
    ):
        after.open_incident_kind, after.escalated = UNSTABLE, False
    elif confirmed and kind != previous_kind:
        after.open_incident_kind, after.escalated = kind, False
    elif confirmed and after.open_incident_kind == UNSTABLE and after.failures > 1:
        after.escalated = True
    down = after.open_incident_kind == DOWN or (after.escalated and confirmed)
    after.status = Status.DOWN if down else Status.DEGRADED


def _apply_success(after: HealthState, reason: Reason, policy: CheckPolicy) -> None:
    after.failures, after.successes = 0, after.successes + 1
    is_unstable = after.open_incident_kind == UNSTABLE
    if after.open_incident_kind and after.successes >= max(
        policy.successes_to_recover, STABLE_AFTER_CHECKS if is_unstable else 0
    ):
        after.open_incident_kind, after.escalated = None, False
        after.recent_failures_mask = 0 if is_unstable else after.recent_failures_mask
    if after.open_incident_kind == DOWN:
        after.status = Status.DOWN
    elif after.open_incident_kind or reason.outcome is Outcome.SLOW:
        after.status = Status.DEGRADED
    else:
        after.status = Status.UNKNOWN if reason.clears_failures else Status.HEALTHY
