"""Applies providers' delivery receipts to the deliveries that they name."""

from collections.abc import Iterable
from dataclasses import asdict
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, exists, select
from sqlalchemy.dialects.postgresql import insert

from app.alerts.channels.base import DeliveryReceipt
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.models import Delivery, DeliveryStatus, EarlyReceipt
from app.alerts.outbox import channel_health
from app.alerts.outbox.channel_health import request_fallback
from app.alerts.outbox.deliveries import is_grouped_under, lock_deliveries, set_status
from app.core import clock
from app.core.db import db
from app.core.http.errors import PermanentError
from app.core.tenancy import account_scope, all_accounts
from app.core.work.retries import Backoff

# Receipts arrive out of order and repeated, so a status only advances in this order.
_STATUS_ORDER = (
    DeliveryStatus.ACCEPTED,
    DeliveryStatus.FAILED,
    DeliveryStatus.DELIVERED,
    DeliveryStatus.READ,
)
# A receipt that has no delivery after this long names a message that was never recorded.
EARLY_RECEIPT_RETENTION = timedelta(days=1)
# For a message that the provider accepted and then lost to its own outage.
RESEND_BACKOFF = Backoff(initial_seconds=30, max_seconds=600, max_attempts=6)

_HAS_MATCHING_DELIVERY = exists().where(
    Delivery.channel_kind == EarlyReceipt.channel_kind,
    Delivery.provider_id == EarlyReceipt.provider_id,
)


def apply_receipts(kind: str, receipts: Iterable[DeliveryReceipt]) -> None:
    """Apply and commit each receipt. One with no delivery yet is stored as an `EarlyReceipt`."""
    for receipt in receipts:
        if not _apply_receipt(
            kind, receipt.provider_id, DeliveryStatus(receipt.status), receipt.error
        ):
            early_receipt = asdict(receipt) | {"channel_kind": kind, "received_at": clock.now()}
            with all_accounts():
                db.session.execute(
                    insert(EarlyReceipt).values(early_receipt).on_conflict_do_nothing()
                )
        db.session.commit()


def has_due_early_receipts(now: datetime) -> ColumnElement[bool]:
    return exists().where(_is_early_receipt_due(now))


def apply_early_receipts() -> int:
    """Apply or expire the due early receipts, committing each. Return how many matched."""
    due = (
        select(EarlyReceipt)
        .where(_is_early_receipt_due(clock.now()))
        .order_by(EarlyReceipt.received_at)
    )
    applied = 0
    with all_accounts():
        while early_receipt := db.session.scalar(due.limit(1).with_for_update(skip_locked=True)):
            applied += _apply_receipt(
                early_receipt.channel_kind,
                early_receipt.provider_id,
                early_receipt.status,
                early_receipt.error,
            )
            db.session.delete(early_receipt)
            db.session.commit()
    return applied


def _is_early_receipt_due(now: datetime) -> ColumnElement[bool]:
    return (EarlyReceipt.received_at + EARLY_RECEIPT_RETENTION <= now) | _HAS_MATCHING_DELIVERY


def _apply_receipt(kind: str, provider_id: str, status: DeliveryStatus, error: str | None) -> bool:
    """Advance the delivery with `provider_id`, and return False if there is none."""
    conditions = Delivery.channel_kind == kind, Delivery.provider_id == provider_id
    with all_accounts():
        account_id = db.session.scalar(select(Delivery.account_id).where(*conditions).limit(1))
    if account_id is None:
        return False
    with account_scope(account_id):
        for delivery in lock_deliveries(*conditions, Delivery.status.in_(_STATUS_ORDER)):
            if _STATUS_ORDER.index(status) > _STATUS_ORDER.index(delivery.status):
                _advance_status(delivery, status, error)
    return True


def _advance_status(delivery: Delivery, status: DeliveryStatus, code: str | None) -> None:
    error = (
        channel_health.classify_receipt_error(delivery.channel_kind, code or "undelivered")
        if status == DeliveryStatus.FAILED
        else None
    )
    set_status(delivery, status, error)
    if delivery.channel_id is None:
        return
    if error is None:
        channel_health.record_channel_success(delivery.channel_id, by_receipt=True)
        return
    grouped_deliveries = lock_deliveries(is_grouped_under(delivery))
    for grouped_delivery in grouped_deliveries:
        set_status(grouped_delivery, DeliveryStatus.FAILED, error)
    request_fallback(delivery.channel, [delivery, *grouped_deliveries])
    is_transient = code in CHANNEL_KINDS[delivery.channel_kind].transient_receipt_codes
    if is_transient and not RESEND_BACKOFF.is_exhausted(delivery.attempts):
        until = clock.now() + RESEND_BACKOFF.get_delay(delivery.attempts)
        for member in (delivery, *grouped_deliveries):
            member.sent_at = member.provider_id = member.primary_delivery_id = None
            set_status(member, DeliveryStatus.WAITING, error, until)
        return
    channel_health.record_channel_failure(
        delivery.channel_id, PermanentError(error), clock.now(), bounced=True
    )
