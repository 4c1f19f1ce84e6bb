"""Background processing of the order inbox: retries, dead letters and purging."""

from datetime import datetime, timedelta

import msgspec
import structlog
from msgspec.structs import replace
from sqlalchemy import func, select, update

from app.accounts.permissions import get_current_account
from app.core import clock
from app.core.db import db
from app.core.tenancy import select_for_account
from app.core.work.batch_delete import delete_in_batches
from app.core.work.leases import Claim, LeaseRunner
from app.core.work.retries import Backoff
from app.orders import inbox, payloads, rollups
from app.orders.models import InboxEntry
from app.orders.signals import replay_parse_failed
from app.platforms.registry import ADAPTERS

RETRY_BACKOFF = Backoff(initial_seconds=2, max_seconds=3600, max_attempts=16)
PROCESSED_RETENTION = timedelta(days=30)
# Limits on what shares a claimed entry's transaction, which holds the account's order lock.
MAX_FOLLOWING_ENTRIES = 24
MAX_FOLLOWING_ORDERS = 5000

log = structlog.get_logger()


def process_inbox() -> int:
    """Process due entries in one thread per account, so a backfill delays no other account."""
    return LeaseRunner(InboxEntry, _handle_claim, InboxEntry.account_id, max_threads=8).run()


def purge_processed_entries(now: datetime) -> int:
    """Delete entries processed over `PROCESSED_RETENTION` ago. Others are never purged."""
    expired_ids = select(InboxEntry.id).where(InboxEntry.processed_at < now - PROCESSED_RETENTION)
    return delete_in_batches(InboxEntry, expired_ids)


def _handle_claim(claim: Claim[InboxEntry]) -> None:
    following_ids: list[int] = []
    try:
        rollups.lock_orders()  # lock order: account, then entry, as in an erasure
        _account = get_current_account()  # the session caches it only while it is referenced
        if entry := claim.lock_row():
            if following_entries := _lock_following_entries(entry):
                following_ids = [following.id for following in following_entries]
                inbox.process_entries([entry, *following_entries])
            else:
                _process_claimed_entry(entry)
        db.session.commit()
    except Exception as error:
        db.session.rollback()
        if entry := claim.lock_row():
            log.exception("orders_not_saved", correlation_id=entry.correlation_id)
            _schedule_retry(entry, type(error).__name__)
            _count_attempt(following_ids)
        db.session.commit()


def _process_claimed_entry(entry: InboxEntry) -> None:
    if entry.attempts > RETRY_BACKOFF.max_attempts:
        inbox.mark_dead_letter(entry, "worker_died")
    elif not entry.raw or _reparse_payload(entry):
        inbox.process_entry(entry)
    else:
        inbox.mark_dead_letter(entry, entry.cause or "unreadable", entry.detail or "")
        replay_parse_failed.send(entry)


def _lock_following_entries(claimed: InboxEntry) -> list[InboxEntry]:
    """Return the account's next new entries, to be saved in the transaction of `claimed`.

    A retry runs alone, so that it cannot fail again because of another entry.
    """
    if claimed.attempts > 1 or claimed.raw:
        return []
    query = (
        select_for_account(InboxEntry)
        .add_columns(func.cardinality(InboxEntry.order_numbers))
        .where(InboxEntry.due_at <= clock.now(), InboxEntry.attempts == 0, ~InboxEntry.raw)
        .order_by(InboxEntry.due_at, InboxEntry.id)
        .limit(MAX_FOLLOWING_ENTRIES)
        .with_for_update(skip_locked=True, key_share=True)
    )
    entries, order_count = [], 0
    for entry, entry_order_count in db.session.execute(query):
        order_count += entry_order_count
        if order_count <= MAX_FOLLOWING_ORDERS:
            entries.append(entry)
    return entries


def _count_attempt(entry_ids: list[int]) -> None:
    """Make each entry of a failed transaction a retry. They remain due."""
    unlocked_ids = (
        select(InboxEntry.id)
        .where(InboxEntry.id.in_(entry_ids), InboxEntry.attempts == 0)
        .with_for_update(skip_locked=True, key_share=True)
    )
    db.session.execute(update(InboxEntry).where(InboxEntry.id.in_(unlocked_ids)).values(attempts=1))


def _reparse_payload(entry: InboxEntry) -> bool:
    """Parse a raw payload again, as the adapter may have been fixed. Return whether it parsed."""
    try:
        version = ADAPTERS[entry.marketplace].parse_order(msgspec.json.decode(entry.payload))
    except Exception:
        return False
    if version and entry.store_id:
        version = replace(version, store_id=entry.store_id)
    entry.payload, entry.raw = payloads.encode_versions([version] if version else []), False
    return True


def _schedule_retry(entry: InboxEntry, error: str) -> None:
    if RETRY_BACKOFF.is_exhausted(entry.attempts):
        inbox.mark_dead_letter(entry, "kept_failing", error)
    else:
        entry.release(clock.now() + RETRY_BACKOFF.get_delay(entry.attempts))
        entry.detail = error
