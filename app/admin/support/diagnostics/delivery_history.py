"""Derives a delivery's deferrals and delay from its stored steps, never from current settings."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from app.admin.support.diagnostics.types import DeliveryDeferral, DeliverySnapshot, DiagnosisCause
from app.alerts.models import Delivery, DeliveryStatus, DeliveryStep
from app.alerts.policy import DeliveryReason

DEFERRAL_CAUSES: dict[str | None, DiagnosisCause] = {
    DeliveryReason.QUIET_HOURS: DiagnosisCause.QUIET_HOURS,
    DeliveryReason.MAINTENANCE: DiagnosisCause.MAINTENANCE,
    DeliveryReason.ESCALATION: DiagnosisCause.ESCALATION,
    DeliveryReason.PAUSED: DiagnosisCause.CHANNEL_PAUSED,
    DeliveryReason.UNVERIFIED: DiagnosisCause.UNVERIFIED,
    DeliveryReason.NO_CHANNEL: DiagnosisCause.CHANNEL_ADDED_LATER,
}
_PENDING_STATUSES = (DeliveryStatus.WAITING, DeliveryStatus.SENDING)


def build_delivery_snapshot(
    delivery: Delivery,
    primary: Delivery,
    steps: Sequence[DeliveryStep],
    first_queued_at: datetime,
    now: datetime,
) -> DeliverySnapshot:
    """Summarize `delivery`, whose `steps` are oldest first.

    It takes the status of `primary`, which carries its message. `first_queued_at` is when the
    incident's first delivery was created: a later one is for a channel that was added later.
    """
    is_pending = primary.status in _PENDING_STATUSES
    ended_at = now if is_pending or not steps else primary.sent_at or steps[-1].at
    deferrals = [DeliveryDeferral(DeliveryReason.NO_CHANNEL, first_queued_at, delivery.created_at)]
    for index, step in enumerate(steps):
        if step.reason and step.reason in DEFERRAL_CAUSES:
            next_at = steps[index + 1].at if index + 1 < len(steps) else ended_at
            deferrals.append(
                DeliveryDeferral(step.reason, step.at, min(next_at, step.until or next_at))
            )
    deferrals = [deferral for deferral in deferrals if deferral.until > deferral.since]
    deferred_duration = sum(
        (deferral.until - deferral.since for deferral in deferrals), timedelta()
    )
    return DeliverySnapshot(
        kind=delivery.channel_kind,
        label=delivery.label,
        status=primary.status,
        reason=primary.reason,
        deferrals=deferrals,
        delay=ended_at - first_queued_at - deferred_duration,
        sent_at=primary.sent_at,
    )
