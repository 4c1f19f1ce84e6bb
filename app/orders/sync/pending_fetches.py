"""The queue of orders to fetch: enqueuing, fetching outside a transaction, and retries."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import batched

import structlog
from sqlalchemy import Select, case, func, select
from sqlalchemy.dialects.postgresql import insert

from app.connections import adapter_calls
from app.connections.models import Connection
from app.core.db import count_rows, db
from app.core.http.errors import (
    PermanentError,
    RateLimitedError,
    TransientError,
    UnauthorizedError,
    UpstreamError,
)
from app.core.tenancy import select_for_account
from app.core.work.batch_delete import delete_in_batches
from app.core.work.retries import Backoff
from app.orders.sync import ingestion, streams
from app.orders.sync.models import PendingFetch, StreamKind, SyncStream
from app.platforms.base import OrderReference
from app.platforms.types import OrderStatus, OrderVersion

# Anyone can send an unsigned webhook. Above this limit webhooks are ignored, and polling finds the
# orders.
MAX_PENDING_WEBHOOK_FETCHES = 1000
FETCH_RETENTION = timedelta(days=4)

RETRY_BACKOFF = Backoff(initial_seconds=2, max_seconds=1800, max_attempts=14)
# A webhook can arrive before its order is readable, so permanent errors are retried too.
MAX_PERMANENT_FAILURES = 4
# A fetch that became a dead letter is retried at this interval for `FETCH_RETENTION`.
DEAD_LETTER_RETRY_INTERVAL = timedelta(hours=3)
MAX_STEP_SECONDS = 1.0
# Unshipped orders are fetched again, because shipping deadline alerts need a recent status.
RECHECK_INTERVAL = timedelta(hours=5)
MAX_RECHECK_AGE = timedelta(days=60)

log = structlog.get_logger()


def enqueue_references(
    connection: Connection,
    kind: StreamKind,
    references: Sequence[OrderReference],
    correlation_id: str,
    now: datetime,
) -> None:
    """Ingest references that have a payload, and queue a fetch for the others.

    A reference whose `change_token` is unchanged is skipped.
    """
    complete_references = [reference for reference in references if reference.payload is not None]
    ingestion.ingest_payloads(connection, kind, complete_references, correlation_id)
    change_tokens = {
        reference.key: reference.change_token
        for reference in references
        if reference.payload is None
    }
    listed = kind is not StreamKind.WEBHOOK
    if not change_tokens or (
        not listed
        and count_rows(_select_pending_fetches(connection.id, kind)) >= MAX_PENDING_WEBHOOK_FETCHES
    ):
        return
    common_values = {
        "stream": kind,
        "due_at": now,
        "correlation_id": correlation_id,
        "requested_at": now,
    }
    owner = {"account_id": connection.account_id, "connection_id": connection.id}
    statement = insert(PendingFetch).values(
        [
            owner | common_values | {"key": key, "change_token": token, "listed": listed}
            for key, token in change_tokens.items()
        ]
    )
    changes = common_values | {
        "change_token": func.coalesce(statement.excluded.change_token, PendingFetch.change_token),
        "listed": PendingFetch.listed | statement.excluded.listed,
    }
    if kind is StreamKind.HISTORY:  # a backfill must not take a pending fetch from another stream
        changes["stream"] = case(
            (PendingFetch.due_at.is_(None), statement.excluded.stream), else_=PendingFetch.stream
        )
    is_changed = statement.excluded.change_token.is_(
        None
    ) | statement.excluded.change_token.is_distinct_from(PendingFetch.change_token)
    db.session.execute(
        statement.on_conflict_do_update(
            index_elements=[PendingFetch.connection_id, PendingFetch.key],
            set_=changes,
            where=is_changed,
        )
    )


def list_due_fetches(stream: SyncStream, now: datetime, limit: int) -> Sequence[PendingFetch]:
    query = _select_pending_fetches(stream.connection_id, stream.kind).where(
        PendingFetch.due_at <= now
    )
    return db.session.scalars(
        query.order_by(PendingFetch.due_at, PendingFetch.id).limit(limit)
    ).all()


def has_outstanding_fetches(stream: SyncStream, now: datetime) -> bool:
    """Return whether `stream` has a fetch that is due or waiting for a retry."""
    pending = _select_pending_fetches(stream.connection_id, stream.kind)
    outstanding = pending.where((PendingFetch.due_at <= now) | (PendingFetch.failures > 0))
    return bool(db.session.scalar(select(outstanding.exists())))


def purge_completed_fetches(now: datetime) -> int:
    expired_ids = select(PendingFetch.id).where(
        PendingFetch.due_at.is_(None), PendingFetch.requested_at < now - FETCH_RETENTION
    )
    return delete_in_batches(PendingFetch, expired_ids.with_for_update(skip_locked=True))


def _select_pending_fetches(connection_id: int, kind: StreamKind) -> Select[PendingFetch]:
    query = select_for_account(PendingFetch).filter_by(connection_id=connection_id, stream=kind)
    return query.where(PendingFetch.due_at.is_not(None))


@dataclass(frozen=True)
class FetchResult:
    """The outcome of one `PendingFetch`: the fetched references, or an error."""

    fetch_id: int
    correlation_id: str
    references: Sequence[OrderReference] = ()
    error: UpstreamError | None = None


def fetch_orders(connection: Connection, fetches: Sequence[PendingFetch]) -> list[FetchResult]:
    """Fetch in batches. Stop after `MAX_STEP_SECONDS`, or on an error that would recur."""
    results: list[FetchResult] = []
    started = time.monotonic()
    for batch in _split_into_batches(fetches, connection.adapter.batch_size):
        try:
            results += _fetch_batch(connection, batch)
        except adapter_calls.CooldownError, UnauthorizedError:
            break
        except UpstreamError as error:
            results += [FetchResult(fetch.id, fetch.correlation_id, error=error) for fetch in batch]
            if isinstance(error, TransientError):
                break
        if time.monotonic() - started > MAX_STEP_SECONDS:
            break
    return results


def record_results(
    connection: Connection, kind: StreamKind, results: list[FetchResult], now: datetime
) -> None:
    """Ingest the fetched orders, and complete or reschedule their `PendingFetch` rows."""
    references_by_correlation_id: dict[str, list[OrderReference]] = defaultdict(list)
    for result in results:
        references_by_correlation_id[result.correlation_id] += result.references
    orders: dict[str, OrderVersion] = {}
    for correlation_id, references in references_by_correlation_id.items():
        orders |= ingestion.ingest_payloads(connection, kind, references, correlation_id)
    results_by_id = {result.fetch_id: result for result in results}
    query = (
        select_for_account(PendingFetch)
        .where(PendingFetch.id.in_(results_by_id))
        .execution_options(populate_existing=True)
    )
    fetches = db.session.scalars(query).all()
    for fetch in fetches:
        result = results_by_id[fetch.id]
        if result.error:
            _schedule_retry(connection, fetch, result.error, now)
        elif fetch.correlation_id == result.correlation_id:  # not requested again since
            _mark_completed(connection, fetch, orders.get(fetch.key), now)
            # Otherwise a listing would miss an order that returns to its previously listed state.
            fetch.change_token = result.references[0].change_token or fetch.change_token
    if rechecks := [
        fetch.due_at for fetch in fetches if fetch.due_at and fetch.stream is StreamKind.HISTORY
    ]:
        streams.schedule_stream(connection, StreamKind.HISTORY, min(rechecks))


def _split_into_batches(
    fetches: Sequence[PendingFetch], size: int
) -> Iterator[Sequence[PendingFetch]]:
    """Yield batches of `size`, then previously failed fetches singly, to isolate them."""
    yield from batched([fetch for fetch in fetches if not fetch.failures], size)
    yield from batched([fetch for fetch in fetches if fetch.failures], 1)


def _fetch_batch(connection: Connection, batch: Sequence[PendingFetch]) -> list[FetchResult]:
    keys = [fetch.key for fetch in batch]
    references = adapter_calls.call_adapter(
        connection.id, lambda adapter, seller: adapter.fetch_orders(seller, keys)
    )
    results = []
    for fetch in batch:
        # A single key may resolve to other keys: a shipment id returns the shipment's orders.
        matches = [
            reference for reference in references if reference.key == fetch.key or len(batch) == 1
        ]
        error = None if matches else PermanentError("not_found")
        results.append(FetchResult(fetch.id, fetch.correlation_id, matches, error))
    return results


def _mark_completed(
    connection: Connection, fetch: PendingFetch, order: OrderVersion | None, now: datetime
) -> None:
    fetch.failures, fetch.stream, fetch.listed = 0, StreamKind.HISTORY, True
    fetch.requested_at = now
    fetch.due_at = _get_recheck_time(connection, order, now) if order else None


def _get_recheck_time(
    connection: Connection, order: OrderVersion, now: datetime
) -> datetime | None:
    """Return when to fetch `order` again, or None if it needs no recheck."""
    unshipped = (OrderStatus.READY_TO_SHIP, OrderStatus.WAITING_PICKUP)
    is_unshipped = order.status in unshipped and order.shipment.status in (None, *unshipped)
    delays = [
        connection.adapter.get_recheck_delay(order, now),
        RECHECK_INTERVAL if is_unshipped else None,
    ]
    delay = min(filter(None, delays), default=None)
    placed_at = order.placed_at
    is_recent = placed_at and placed_at.tzinfo and now - placed_at < MAX_RECHECK_AGE
    return now + delay if delay and is_recent else None


def _schedule_retry(
    connection: Connection, fetch: PendingFetch, error: UpstreamError, now: datetime
) -> None:
    log.info("order_not_fetched", correlation_id=fetch.correlation_id, cause=error.code)
    # A rate limit or a platform outage does not count toward this order's attempts.
    is_platform_error = isinstance(error, RateLimitedError) or connection.is_circuit_open
    fetch.failures = max(fetch.failures, 1) if is_platform_error else fetch.failures + 1
    limit = (
        RETRY_BACKOFF.max_attempts if isinstance(error, TransientError) else MAX_PERMANENT_FAILURES
    )
    if is_platform_error or fetch.failures < limit:
        fetch.due_at = now + RETRY_BACKOFF.get_delay(
            fetch.failures, getattr(error, "retry_after", None)
        )
        return
    is_deleted = error.code == "not_found" and ingestion.ingest_deletion(
        connection, fetch.stream, fetch.key, fetch.correlation_id
    )
    if is_deleted:
        fetch.listed, fetch.change_token = False, None
    if fetch.listed:
        ingestion.record_fetch_failure(
            connection, fetch.stream, fetch.key, fetch.correlation_id, str(error)
        )
    should_retry = fetch.listed and now - fetch.requested_at < FETCH_RETENTION
    fetch.failures, fetch.stream = 0, StreamKind.HISTORY
    fetch.due_at = now + DEAD_LETTER_RETRY_INTERVAL if should_retry else None
