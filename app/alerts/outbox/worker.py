"""Sends due deliveries: prepares messages, calls the providers and records the attempts.

Each channel kind has its own queue and sender, so a hung provider delays no other kind. The lease
runner's thread prepares and records in batches; the pool's threads only call providers, with no
transaction open.
"""

import time
from datetime import datetime, timedelta
from functools import cache
from queue import SimpleQueue
from typing import NamedTuple

import structlog
from sqlalchemy import ColumnElement, exists, func, select

from app.accounts.models import Account
from app.alerts import rendering
from app.alerts.channels.base import (
    PROVIDER_ERROR_PREFIX,
    Destination,
    ExpiredDestinationError,
    Message,
    SendResult,
    is_provider_error,
)
from app.alerts.channels.registry import CHANNEL_KINDS, PROGRAM_KIND_NAMES
from app.alerts.models import Channel, Delivery, DeliveryEvent, DeliveryStatus
from app.alerts.outbox import channel_health, grouping
from app.alerts.outbox.channel_health import (
    FALLBACK_DELAY,
    get_skip_reason,
    is_over_quota,
    request_fallback,
)
from app.alerts.outbox.deliveries import release_without_attempt, set_status
from app.alerts.outbox.grouping import DeliveryBatch, process_batch
from app.alerts.policy import DeliveryReason
from app.alerts.services.channels import remove_if_redundant
from app.core import clock
from app.core.http.errors import RateLimitedError, TransientError, UpstreamError
from app.core.tenancy import account_scope
from app.core.work.leases import Claim, LeaseRunner, retry_transaction
from app.core.work.retries import Backoff

RETRY_BACKOFF = Backoff(initial_seconds=2, max_seconds=600, max_attempts=40)  # about five hours
# For tests and verification codes, whose result a user is waiting for.
INTERACTIVE_RETRY_BACKOFF = Backoff(initial_seconds=2, max_seconds=8, max_attempts=4)
MAX_ATTEMPTS_BEFORE_FALLBACK = 3
# Attempts are rare while a circuit breaker is open, so age also fails a delivery.
MAX_DELIVERY_AGE = timedelta(days=3)

_FAILURE_REASONS = (DeliveryReason.STOPPED, "internal_error")
_LINGER_SECONDS = 0.05

log = structlog.get_logger()


class OutboundMessage(NamedTuple):
    kind: str
    destination: Destination
    message: Message


class SendAttempt(NamedTuple):
    outcome: SendResult | UpstreamError
    duration_ms: int


class DeliverySender:
    """The callbacks of one `LeaseRunner`, and the messages and attempts passed between them."""

    def __init__(self) -> None:
        self._prepared_messages: dict[int, OutboundMessage] = {}
        self._completed_attempts: SimpleQueue[tuple[Claim[Delivery], SendAttempt]] = SimpleQueue()

    def prepare_messages(self, claims: list[Claim[Delivery]]) -> None:
        self._prepared_messages.update(process_batch(claims, prepare_message))

    def send_claimed(self, claim: Claim[Delivery]) -> None:
        outbound = self._prepared_messages.pop(claim.id, None)
        if outbound and claim.is_live():
            self._completed_attempts.put((claim, send_message(outbound)))

    def record_attempts(self) -> None:
        completed = [
            self._completed_attempts.get() for _ in range(self._completed_attempts.qsize())
        ]
        attempts = {claim.id: attempt for claim, attempt in completed}

        def record_one(batch: DeliveryBatch, delivery: Delivery) -> None:
            record_attempt(batch, delivery, attempts[delivery.id])

        retry_transaction(lambda: process_batch([claim for claim, _ in completed], record_one))


def send_due_deliveries(kind: str) -> int:
    channel_kind, sender = CHANNEL_KINDS[kind], DeliverySender()
    runner = LeaseRunner(
        Delivery,
        sender.send_claimed,
        destination=func.coalesce(Delivery.channel_id, 0),
        where=lambda now: is_sendable(kind, now),
        max_threads=channel_kind.max_threads,
        max_per_destination=channel_kind.max_threads_per_channel,
        linger_seconds=_LINGER_SECONDS,
        after_claim=sender.prepare_messages,
        after_work=sender.record_attempts,
        low_priority_filter=Delivery.event == DeliveryEvent.MESSAGE,  # reports are due in bursts
    )
    with channel_kind.pool_connections():
        return runner.run()


def is_sendable(kind: str, now: datetime) -> ColumnElement[bool]:
    """Match deliveries of `kind` whose channel has no cooldown and whose group is not blocked."""
    has_cooldown = func.greatest(Channel.cooldown_until, Channel.next_send_at) > now
    is_in_cooldown = exists().where(Channel.id == Delivery.channel_id, has_cooldown)
    return (Delivery.channel_kind == kind) & ~_is_blocked_by_group(kind) & ~is_in_cooldown


@cache
def _is_blocked_by_group(kind: str) -> ColumnElement[bool]:
    other = Delivery.__table__.alias().c
    is_blocking = (
        other.id < Delivery.id
        if kind in PROGRAM_KIND_NAMES
        else other.status == DeliveryStatus.SENDING
    )
    same_group = other.channel_id == Delivery.channel_id, other.topic == Delivery.topic
    # OFFSET 0 makes Postgres probe the index per candidate and stop at the limit. As a join it
    # would compare the whole backlog with itself, because statistics lag behind a burst.
    query = select(other.id).where(
        *same_group, other.due_at.is_not(None), other.id != Delivery.id, is_blocking
    )
    return query.offset(0).exists()


def prepare_message(batch: DeliveryBatch, delivery: Delivery) -> OutboundMessage | None:
    """Return the message to send now, or store the reason for not sending and return None."""
    channel, account = batch.get_channel(delivery), batch.accounts[delivery.account_id]
    now = clock.now()
    reason: str | None = get_skip_reason(channel, account, delivery.event, now) if channel else None
    if delivery.attempts > RETRY_BACKOFF.max_attempts:  # every attempt crashed before recording
        reason = "internal_error"
    if reason or channel is None:
        _reject_delivery(delivery, channel, reason or DeliveryReason.REMOVED)
        return None
    notification = None
    if grouping.is_groupable(delivery) and not (
        notification := grouping.evaluate_group(batch, delivery, channel, now)
    ):
        return None
    if not _admit_delivery(delivery, channel, account, now):
        return None
    delivery.status = DeliveryStatus.SENDING
    message = rendering.render_message(delivery, channel, account, notification)
    secret = batch.vapid_key if CHANNEL_KINDS[channel.kind].uses_vapid_key else channel.secret
    return OutboundMessage(channel.kind, Destination(channel.destination or "", secret), message)


def _admit_delivery(delivery: Delivery, channel: Channel, account: Account, now: datetime) -> bool:
    if delivery.event == DeliveryEvent.CODE and not (channel.code and channel.verified_at is None):
        set_status(delivery, DeliveryStatus.SKIPPED, DeliveryReason.ALREADY_RESOLVED)
    elif is_over_quota(delivery, account, now):
        _reject_delivery(delivery, channel, DeliveryReason.QUOTA_EXCEEDED)
    elif not _reserve_send_slot(channel, now):
        release_without_attempt(delivery, now)
    else:
        return True
    return False


def _reject_delivery(delivery: Delivery, channel: Channel | None, reason: str) -> None:
    release_without_attempt(delivery, clock.now())
    set_status(
        delivery,
        DeliveryStatus.FAILED if reason in _FAILURE_REASONS else DeliveryStatus.SKIPPED,
        reason,
    )
    request_fallback(channel, [delivery])


def _reserve_send_slot(channel: Channel, now: datetime) -> bool:
    """Enforce `min_send_interval_seconds`. `DeliveryBatch` has locked such a channel's row."""
    if channel.next_send_at and channel.next_send_at > now:
        return False
    if interval_seconds := CHANNEL_KINDS[channel.kind].min_send_interval_seconds:
        channel.next_send_at = now + timedelta(seconds=interval_seconds)
    return True


def send_message(outbound: OutboundMessage) -> SendAttempt:
    started = time.monotonic()
    outcome: SendResult | UpstreamError
    try:
        outcome = CHANNEL_KINDS[outbound.kind].send(outbound.destination, outbound.message)
    except UpstreamError as failure:
        outcome = channel_health.classify_error(outbound.kind, failure)
    except Exception:
        log.exception("sending_failed", kind=outbound.kind, message_id=outbound.message.id)
        outcome = TransientError(PROVIDER_ERROR_PREFIX + "internal_error")
    return SendAttempt(outcome, round((time.monotonic() - started) * 1000))


def record_attempt(batch: DeliveryBatch, delivery: Delivery, attempt: SendAttempt) -> None:
    deliveries = [
        delivery,
        *(
            member
            for member in batch.get_group(delivery)
            if member.primary_delivery_id == delivery.id
        ),
    ]
    if isinstance(attempt.outcome, SendResult):
        _record_accepted_attempt(batch, deliveries, attempt.outcome, attempt.duration_ms)
    else:
        _record_failed_attempt(batch, deliveries, attempt.outcome, attempt.duration_ms)


def _record_failed_attempt(
    batch: DeliveryBatch, deliveries: list[Delivery], failure: UpstreamError, duration_ms: int
) -> None:
    (delivery, *grouped_deliveries), now = deliveries, clock.now()
    if is_provider_error(failure.code) and _has_open_incident(batch, delivery):
        # A sending quota can last a day, so only `MAX_DELIVERY_AGE` ends these retries.
        delivery.attempts = min(delivery.attempts, RETRY_BACKOFF.max_attempts - 1)
    channel, until = batch.get_channel(delivery), _get_next_attempt_time(delivery, failure, now)
    status = DeliveryStatus.SENDING if until else DeliveryStatus.FAILED
    set_status(delivery, status, failure.code, until, failure.detail, duration_ms)
    for grouped_delivery in () if until else grouped_deliveries:
        set_status(grouped_delivery, DeliveryStatus.FAILED, failure.code)
    if is_provider_error(failure.code):
        log.warning("provider_failed", kind=delivery.channel_kind, error=failure.code)
    is_late = until is None or until - now + timedelta(milliseconds=duration_ms) > FALLBACK_DELAY
    if is_late or delivery.attempts >= MAX_ATTEMPTS_BEFORE_FALLBACK:
        request_fallback(channel, deliveries)
    if channel:
        with account_scope(channel.account_id):
            if not (isinstance(failure, ExpiredDestinationError) and remove_if_redundant(channel)):
                channel_health.record_channel_failure(channel.id, failure, now)


def _has_open_incident(batch: DeliveryBatch, delivery: Delivery) -> bool:
    return grouping.is_groupable(delivery) and batch.get_incident(delivery).resolved_at is None


def _get_next_attempt_time(
    delivery: Delivery, failure: UpstreamError, now: datetime
) -> datetime | None:
    backoff = (
        INTERACTIVE_RETRY_BACKOFF
        if delivery.event in (DeliveryEvent.TEST, DeliveryEvent.CODE)
        else RETRY_BACKOFF
    )
    is_exhausted = backoff.is_exhausted(delivery.attempts) or (
        now - delivery.created_at > MAX_DELIVERY_AGE
        and delivery.attempts > 1
        and not isinstance(failure, RateLimitedError)
    )
    if is_exhausted or not isinstance(failure, TransientError):
        return None
    return now + backoff.get_delay(delivery.attempts, failure.retry_after)


def _record_accepted_attempt(
    batch: DeliveryBatch, deliveries: list[Delivery], result: SendResult, duration_ms: int
) -> None:
    (delivery, *grouped_deliveries), now = deliveries, clock.now()
    channel = batch.get_channel(delivery)
    if grouping.is_groupable(delivery) and delivery.event != DeliveryEvent.RESOLVED:
        for member in deliveries:
            batch.schedule_reminder(member, now)
    if result.saved_locally:
        set_status(delivery, DeliveryStatus.SAVED, milliseconds=duration_ms)
        for grouped_delivery in grouped_deliveries:
            set_status(grouped_delivery, DeliveryStatus.SAVED)
        return
    set_status(delivery, DeliveryStatus.ACCEPTED, milliseconds=duration_ms)
    delivery.sent_at = now
    if CHANNEL_KINDS[delivery.channel_kind].parse_receipts:
        delivery.provider_id = result.provider_id
    for grouped_delivery in grouped_deliveries:
        set_status(grouped_delivery, DeliveryStatus.GROUPED, DeliveryReason.GROUPED)
    if channel and result.new_address:
        channel.destination = result.new_address
    if channel and channel.error:
        with account_scope(channel.account_id):
            channel_health.record_channel_success(channel.id)
