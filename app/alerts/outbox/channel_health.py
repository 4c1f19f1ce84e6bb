"""Whether a channel is usable: skip reasons, quotas, error classification and fallback.

Errors are attributed to the provider or to the destination. They feed the channel's circuit
breaker, and open an incident when they persist.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, func, select, tuple_

from app.accounts.models import Account, Role
from app.accounts.plans import PLANS
from app.alerts.channel_incidents import open_channel_incident, resolve_channel_incident
from app.alerts.channels.base import PROVIDER_ERROR_PREFIX
from app.alerts.channels.registry import CHANNEL_KINDS, PROGRAM_KIND_NAMES
from app.alerts.models import Channel, ChannelUsage, Delivery, DeliveryEvent, DeliveryStatus
from app.alerts.outbox.deliveries import lock_deliveries, requeue_deliveries
from app.alerts.policy import DeliveryReason
from app.core import clock
from app.core.db import db
from app.core.http.errors import (
    PermanentError,
    RateLimitedError,
    TransientError,
    UnauthorizedError,
    UpstreamError,
)
from app.core.mail import RECIPIENT_REJECTED
from app.core.tenancy import account_scope, all_accounts, lock_account, select_for_account

# Transient errors open an incident only after this long.
FAILING_AFTER = timedelta(minutes=5)
# A rejection stops a channel only temporarily, since the operator's SMTP relay may be the cause.
REJECTION_COOLDOWN = timedelta(hours=1)
# A delivery that is overdue by this long, for any reason, is also sent by a fallback channel.
FALLBACK_DELAY = timedelta(seconds=15)
_FALLBACK_EVENTS = (DeliveryEvent.OPENED, DeliveryEvent.UPDATED, DeliveryEvent.RESOLVED)
_PROVIDER_ACCESS_ERRORS = ("address_refused", "http_401")


def get_skip_reason(
    channel: Channel, account: Account, event: DeliveryEvent, now: datetime
) -> DeliveryReason | None:
    """Return why `channel` must not get `event`, whatever its content, or None."""
    membership = channel.recipient.membership if channel.recipient else None
    is_interactive = event in (DeliveryEvent.TEST, DeliveryEvent.CODE)
    is_stopped = channel.stopped_until is not None and channel.stopped_until > now
    conditions = {
        DeliveryReason.SUSPENDED: account.suspended_at is not None,
        DeliveryReason.PLAN: channel.kind not in PLANS[account.plan].channels,
        DeliveryReason.NOT_CONFIGURED: not CHANNEL_KINDS[channel.kind].is_configured(),
        DeliveryReason.UNVERIFIED: channel.verified_at is None and event != DeliveryEvent.CODE,
        DeliveryReason.ROLE: membership is not None and membership.role == Role.PACKER,
        DeliveryReason.PAUSED: channel.paused and not is_interactive,
        DeliveryReason.STOPPED: is_stopped and not is_interactive,
    }
    return next((reason for reason, applies in conditions.items() if applies), None)


def is_usable(channel: Channel, account: Account, now: datetime) -> bool:
    """Return whether an alert sent to `channel` now can be expected to arrive."""
    return CHANNEL_KINDS[channel.kind].can_deliver() and not (
        channel.failing
        or channel.is_circuit_open
        or get_skip_reason(channel, account, DeliveryEvent.OPENED, now) is not None
    )


def is_dependable(channel: Channel, account: Account, now: datetime) -> bool:
    """Return whether `channel` is usable, and someone is known to receive its alerts.

    A provider accepts messages for a topic that has no subscriber, so a topic needs a seen test.
    """
    needs_test = CHANNEL_KINDS[channel.kind].subscription_link and not channel.test_seen_at
    return not needs_test and is_usable(channel, account, now)


def get_monthly_quota(account: Account, kind: str) -> int | None:
    """Return the plan's monthly message limit for `kind`, or None if there is none."""
    field = CHANNEL_KINDS[kind].monthly_quota_field
    return getattr(PLANS[account.plan], field) if field else None


def count_monthly_usage(
    account: Account, kind: str, now: datetime, *where: ColumnElement[bool]
) -> int:
    """Count this month's messages, including those in flight: the provider may bill them."""
    local_now = now.astimezone(account.zone)
    month_start = local_now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    is_billable = (Delivery.sent_at >= month_start) | (Delivery.status == DeliveryStatus.SENDING)
    query = select(func.count()).where(
        Delivery.account_id == account.id, Delivery.channel_kind == kind, is_billable, *where
    )
    return db.session.execute(query).scalar_one()


def is_over_quota(delivery: Delivery, account: Account, now: datetime) -> bool:
    quota = get_monthly_quota(account, delivery.channel_kind)
    if quota is None:
        return False
    with account_scope(account.id):
        lock_account(f"monthly cap {delivery.channel_kind}")
        used = count_monthly_usage(account, delivery.channel_kind, now, Delivery.id != delivery.id)
    return used >= quota


def classify_error(kind: str, failure: UpstreamError) -> UpstreamError:
    """Return `failure`, with `PROVIDER_ERROR_PREFIX` unless the destination caused it."""
    if not CHANNEL_KINDS[kind].has_provider or _is_destination_error(kind, failure):
        return failure
    code = PROVIDER_ERROR_PREFIX + failure.code
    if isinstance(failure, TransientError):
        return TransientError(code, failure.detail, failure.retry_after)
    # The operator can fix rejected credentials, so the delivery is retried.
    return (TransientError if isinstance(failure, UnauthorizedError) else PermanentError)(
        code, failure.detail
    )


def classify_receipt_error(kind: str, code: str) -> str:
    is_provider_code = code in CHANNEL_KINDS[kind].provider_error_codes
    return PROVIDER_ERROR_PREFIX + code if is_provider_code else code


def _is_destination_error(kind: str, failure: UpstreamError) -> bool:
    if isinstance(failure, UnauthorizedError):
        provider_codes = (*_PROVIDER_ACCESS_ERRORS, *CHANNEL_KINDS[kind].provider_error_codes)
        return failure.code not in provider_codes
    return isinstance(failure, RateLimitedError) or failure.detail == RECIPIENT_REJECTED


def record_channel_failure(
    channel_id: int, failure: UpstreamError, now: datetime, bounced: bool = False
) -> None:
    channel = _lock_channel(channel_id)
    if channel is None:
        return
    if isinstance(failure, TransientError):
        channel.record_failure(failure, now)
    if isinstance(failure, RateLimitedError):
        return
    channel.error, channel.failing_since = failure.code, channel.failing_since or now
    channel.bounced = bounced
    if isinstance(failure, UnauthorizedError):
        channel.stopped_until = now + REJECTION_COOLDOWN
    is_confirmed = (
        not isinstance(failure, TransientError) or now - channel.failing_since >= FAILING_AFTER
    )
    if is_confirmed and channel.verified_at and not channel.failing:
        channel.failing = True
        open_channel_incident(channel)


def record_channel_success(channel_id: int, by_receipt: bool = False) -> None:
    channel = _lock_channel(channel_id)
    if channel is None:
        return
    channel.record_success()
    if channel.bounced and not by_receipt:
        return
    channel.error = channel.failing_since = channel.stopped_until = None
    channel.bounced = False
    if channel.failing:
        channel.failing = False
        resolve_channel_incident(channel)


def reset_channel_health(channel: Channel) -> None:
    """Clear the failure state of `channel` after its address has changed."""
    record_channel_success(channel.id, by_receipt=True)
    channel.cooldown_until = None


def _lock_channel(channel_id: int) -> Channel | None:
    db.session.flush()
    lock = {"key_share": True}
    return db.session.get(Channel, channel_id, with_for_update=lock, populate_existing=True)


def request_fallback(channel: Channel | None, deliveries: Sequence[Delivery]) -> None:
    """Send the events of `deliveries`, which belong to `channel`, by its fallback channel.

    Every channel already has a delivery for each event, so this requeues the skipped ones.
    """
    events = [(d.incident_id, d.event) for d in deliveries if d.event in _FALLBACK_EVENTS]
    for delivery in deliveries:
        delivery.fallback_requested = True
    fallback_channel = _find_fallback_channel(channel) if channel and events else None
    if fallback_channel is None:
        return
    with account_scope(fallback_channel.account_id):
        fallback_deliveries = lock_deliveries(
            Delivery.channel_id == fallback_channel.id,
            tuple_(Delivery.incident_id, Delivery.event).in_(events),
            Delivery.fallback.is_(False),
        )
        requeue_deliveries(
            (
                fallback_delivery
                for fallback_delivery in fallback_deliveries
                if fallback_delivery.reason == DeliveryReason.BACKUP
            ),
            DeliveryReason.FALLBACK,
        )
        for fallback_delivery in fallback_deliveries:
            fallback_delivery.fallback = (
                fallback_delivery.fallback or fallback_delivery.status == DeliveryStatus.WAITING
            )


def is_overdue(now: datetime) -> ColumnElement[bool]:
    """Match deliveries that are `FALLBACK_DELAY` overdue and have had no fallback.

    The cause may be a hung provider, a paused queue, a cooldown or another delivery's retries.
    """
    late = Delivery.due_at <= now - FALLBACK_DELAY
    return (
        late
        & Delivery.event.in_(_FALLBACK_EVENTS)  # a backlog of reports has nothing to fail over
        & Delivery.channel_kind.not_in(PROGRAM_KIND_NAMES)
        & Delivery.fallback_requested.is_(False)
    )


def fail_over_overdue_deliveries() -> int:
    """Request fallbacks, committing per channel, and return the number of overdue deliveries."""
    now, overdue_count = clock.now(), 0
    with all_accounts():
        channels = (
            select(Delivery.account_id, Delivery.channel_id).where(is_overdue(now)).distinct()
        )
        rows = db.session.execute(channels).all()
    for account_id, channel_id in rows:
        with account_scope(account_id):
            query = select_for_account(Delivery).where(
                is_overdue(now), Delivery.channel_id == channel_id
            )
            overdue = db.session.scalars(
                query.with_for_update(key_share=True, skip_locked=True)
            ).all()
            request_fallback(db.session.get(Channel, channel_id or 0), overdue)
            db.session.commit()
        overdue_count += len(overdue)
    return overdue_count


def _find_fallback_channel(failed: Channel) -> Channel | None:
    """Return the recipient's next usable fallback channel.

    If `failed` is a backup, consider only ids above `failed.id`, which prevents cycles.
    """
    min_id = 0 if failed.usage != ChannelUsage.BACKUP else failed.id
    channels = failed.recipient.channels if failed.recipient else []
    candidates = (
        channel
        for channel in channels
        if channel.usage != ChannelUsage.ALWAYS and channel.id != failed.id and channel.id > min_id
    )
    now = clock.now()
    return next(
        (
            channel
            for channel in candidates
            if is_usable(channel, db.session.get_one(Account, channel.account_id), now)
        ),
        None,
    )
