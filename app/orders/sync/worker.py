"""Runs one marketplace's sync streams in short steps, so that accounts share workers fairly."""

from contextlib import suppress
from datetime import datetime, timedelta

from app.accounts.permissions import get_current_account
from app.connections import health, services
from app.connections.models import Connection
from app.core import clock
from app.core.db import POOL_CAPACITY, db
from app.core.http.errors import EndpointRateLimitedError
from app.core.work.leases import Claim, LeaseRunner, ThreadQuota
from app.orders.sync import pending_fetches, polling, streams
from app.orders.sync.models import StreamKind, SyncStream

THREADS_PER_KIND = 8
# Shared by all platforms. A thread holds no database connection while it waits for a platform.
THREAD_QUOTA = ThreadQuota(shared_threads=POOL_CAPACITY, reserved_per_runner=len(StreamKind))
MAX_FETCHES_PER_STEP = 30
# Extra cooldown of the history stream, so that new orders go first after a rate limit.
HISTORY_COOLDOWN_DELAY = timedelta(seconds=3)


def process_streams(marketplace: str) -> int:
    return LeaseRunner(
        SyncStream,
        _run_step,
        destination=SyncStream.kind,
        where=lambda now: SyncStream.marketplace == marketplace,
        max_threads=THREADS_PER_KIND * len(StreamKind),
        max_per_destination=THREADS_PER_KIND,
        thread_quota=THREAD_QUOTA,
    ).run()


class _LeaseLostError(Exception):
    """The connection was deleted, or this worker lost the stream's lease."""


def _run_step(claim: Claim[SyncStream]) -> None:
    stream = db.session.get(SyncStream, claim.id)
    if not stream or not (connection := services.reload_connection(stream.connection_id)):
        return
    with suppress(_LeaseLostError):
        min_delay = _fetch_or_scan(claim, stream, connection, clock.now())
        _release_stream(stream, connection, clock.now(), min_delay)
        db.session.commit()


def _fetch_or_scan(
    claim: Claim[SyncStream], stream: SyncStream, connection: Connection, now: datetime
) -> timedelta:
    """Run due fetches, or else one scan step, so that a scan cannot outrun its fetches.

    Return the minimum delay of the stream's next step: nonzero if the fetches' quota ran out.
    """
    can_call = not connection.auth_failed_at and _get_earliest_start(stream, connection, now) <= now
    if can_call and (
        due_fetches := pending_fetches.list_due_fetches(stream, now, MAX_FETCHES_PER_STEP)
    ):
        results = pending_fetches.fetch_orders(connection, due_fetches)
        _lock_rows(claim, connection)
        pending_fetches.record_results(connection, stream.kind, results, clock.now())
        stream.attempts = 0
        if results and isinstance(error := results[-1].error, EndpointRateLimitedError):
            return pending_fetches.RETRY_BACKOFF.get_delay(1, error.retry_after)
    elif can_call and stream.scan_at and stream.scan_at <= now:
        _scan_page(claim, stream, connection, now)
    else:
        _lock_rows(claim, connection)
    return timedelta()


def _scan_page(
    claim: Claim[SyncStream], stream: SyncStream, connection: Connection, now: datetime
) -> None:
    if stream.kind is not StreamKind.WEBHOOK and not stream.window_end:
        _lock_rows(claim, connection)
        if stream.kind is StreamKind.POLL:
            polling.begin_poll(stream, connection, now)
            streams.schedule_first_reconciliation(connection, now)
        else:
            polling.begin_reconciliation(stream, connection, now)
        db.session.commit()
    result = polling.fetch_scan_page(stream, connection)
    _lock_rows(claim, connection)
    polling.advance_scan(stream, connection, result, clock.now())


def _lock_rows(claim: Claim[SyncStream], connection: Connection) -> None:
    """Lock and reload the connection and the stream, or raise `_LeaseLostError`."""
    if not (services.reload_connection(connection.id, lock=True) and claim.lock_row()):
        raise _LeaseLostError


def _release_stream(
    stream: SyncStream, connection: Connection, now: datetime, min_delay: timedelta
) -> None:
    """Update the connection's progress and release the lease with the next due time."""
    if stream.kind is StreamKind.POLL and stream.range_end and _is_caught_up(stream, now):
        health.mark_synced(connection, stream.range_end, now)
    if stream.kind is StreamKind.HISTORY and connection.backfill_percent is not None:
        connection.backfill_percent = (
            None if _is_caught_up(stream, now) else polling.get_progress_percent(stream)
        )
    due_at = None if connection.auth_failed_at else streams.get_next_due_time(stream)
    stream.release(
        due_at and max(due_at, now + min_delay, _get_earliest_start(stream, connection, now))
    )


def _is_caught_up(stream: SyncStream, now: datetime) -> bool:
    return not stream.window_end and not pending_fetches.has_outstanding_fetches(stream, now)


def _get_earliest_start(stream: SyncStream, connection: Connection, now: datetime) -> datetime:
    if get_current_account().suspended_at:
        return now + polling.POLL_INTERVAL
    if not connection.cooldown_until:
        return now
    extra_delay = HISTORY_COOLDOWN_DELAY if stream.kind is StreamKind.HISTORY else timedelta()
    return max(connection.cooldown_until + extra_delay, now)
