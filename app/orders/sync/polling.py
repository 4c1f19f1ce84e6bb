"""Scans a time range for orders, newest first, one page per step.

The scan's position is stored in its `SyncStream`.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import batched

from app.connections import adapter_calls, health
from app.connections.models import Connection
from app.core.http.errors import PermanentError, TransientError, UpstreamError
from app.core.work.retries import Backoff
from app.orders import inbox
from app.orders.sync import pending_fetches, reconciliation
from app.orders.sync.models import StreamKind, SyncStream
from app.platforms.base import (
    Adapter,
    OrderPage,
    OrderReference,
    Seller,
    TimeWindow,
    WindowTooLargeError,
)

POLL_INTERVAL = timedelta(minutes=5)
# Polls overlap because platforms' listings lag behind changes. The first poll of a day overlaps
# more.
POLL_OVERLAP = timedelta(minutes=15)
DAILY_POLL_OVERLAP = timedelta(hours=36)
SUBSCRIPTION_INTERVAL = timedelta(days=1)
MIN_WINDOW_DURATION = timedelta(minutes=1)
RETRY_BACKOFF = Backoff(initial_seconds=2, max_seconds=300, max_attempts=0)


@dataclass(frozen=True)
class AccessRenewal:
    """The result of the webhook stream's scan."""

    authorization_expires_at: datetime | None


ScanResult = OrderPage | AccessRenewal | WindowTooLargeError | UpstreamError


def begin_scan(
    stream: SyncStream, connection: Connection, range_start: datetime, now: datetime
) -> None:
    stream.range_end, stream.range_start = (
        now,
        max(range_start, now - connection.adapter.backfill_period),
    )
    stream.scan_at = now
    _open_window(stream, connection, now)


def begin_poll(stream: SyncStream, connection: Connection, now: datetime) -> None:
    since = min(connection.synced_at or connection.connected_at, now)
    begin_scan(
        stream,
        connection,
        since - (POLL_OVERLAP if since.date() == now.date() else DAILY_POLL_OVERLAP),
        now,
    )


def begin_reconciliation(stream: SyncStream, connection: Connection, now: datetime) -> None:
    begin_scan(stream, connection, now - connection.adapter.backfill_period, now)


def fetch_scan_page(stream: SyncStream, connection: Connection) -> ScanResult:
    """Make the scan's next API call. Errors are returned, for `advance_scan` to handle."""
    try:
        return (
            _renew_access(connection)
            if stream.kind is StreamKind.WEBHOOK
            else _list_orders(stream, connection)
        )
    except (WindowTooLargeError, UpstreamError) as error:
        return error


def advance_scan(
    stream: SyncStream, connection: Connection, result: ScanResult, now: datetime
) -> None:
    """Apply the `result` of `fetch_scan_page` and schedule the next step."""
    if isinstance(result, UpstreamError):
        return _schedule_retry(stream, result, now)
    if isinstance(result, WindowTooLargeError):
        return _narrow_window(stream, now)
    stream.attempts = 0
    if isinstance(result, AccessRenewal):
        health.check_authorization_expiry(connection, result.authorization_expires_at, now)
        stream.scan_at = now + SUBSCRIPTION_INTERVAL
        return None
    references = result.references
    if stream.kind is StreamKind.HISTORY:
        outdated_references = reconciliation.record_listing(connection, references, now)
        if connection.backfill_percent is None:  # a backfill reads every order
            references = outdated_references
    pending_fetches.enqueue_references(
        connection, stream.kind, references, inbox.generate_correlation_id(), now
    )
    stream.cursor = result.cursor
    if result.cursor is None:
        _close_window(stream, connection, now)
    return None


def get_progress_percent(stream: SyncStream) -> int:
    """Return the scanned share of the range, at most 99 as fetches may still be pending."""
    if not (stream.range_end and stream.range_start and stream.window_end):
        return 99
    return int(
        99 * ((stream.range_end - stream.window_end) / (stream.range_end - stream.range_start))
    )


def _renew_access(connection: Connection) -> AccessRenewal:
    url = connection.webhook_url

    def renew(adapter: Adapter, seller: Seller) -> AccessRenewal:
        adapter.subscribe_webhooks(seller, url)
        return AccessRenewal(adapter.fetch_authorization_expiry(seller))

    return adapter_calls.call_adapter(connection.id, renew)


def _list_orders(stream: SyncStream, connection: Connection) -> OrderPage:
    window, cursor = _get_window(stream), stream.cursor
    return adapter_calls.call_adapter(
        connection.id, lambda adapter, seller: adapter.list_orders(seller, window, cursor)
    )


def _get_window(stream: SyncStream) -> TimeWindow:
    assert stream.window_start and stream.window_end
    return TimeWindow(
        stream.window_start, stream.window_end, by_creation=stream.kind is StreamKind.HISTORY
    )


def _open_window(stream: SyncStream, connection: Connection, end: datetime) -> None:
    assert stream.range_start
    stream.window_start = max(end - connection.adapter.max_window, stream.range_start)
    stream.window_end, stream.cursor = end, None


def _close_window(stream: SyncStream, connection: Connection, now: datetime) -> None:
    """Open the next older window, or end the scan.

    The next poll is scheduled from `range_end`, so it is due immediately after a delayed one.
    """
    assert stream.range_end
    if stream.window_start != stream.range_start:
        _open_window(stream, connection, _get_window(stream).start)
        return
    stream.window_start = stream.window_end = None
    if stream.kind is StreamKind.POLL:
        stream.scan_at = stream.range_end + POLL_INTERVAL
        return
    stream.scan_at = now + reconciliation.RECONCILIATION_INTERVAL
    # Absence from a listing is only a suspicion. The fetch decides whether the order was deleted.
    unlisted_keys = reconciliation.list_unlisted_keys(connection, stream.range_end)
    for keys in batched(unlisted_keys, inbox.BATCH_SIZE):
        references = [OrderReference(key) for key in keys]
        pending_fetches.enqueue_references(
            connection, stream.kind, references, inbox.generate_correlation_id(), now
        )


def _narrow_window(stream: SyncStream, now: datetime) -> None:
    """Halve a window that has more orders than the platform can list."""
    window = _get_window(stream)
    half = (window.end - window.start) / 2
    if half < MIN_WINDOW_DURATION:
        _schedule_retry(stream, PermanentError("window_too_full"), now)
    else:
        stream.window_start, stream.cursor = window.end - half, None


def _schedule_retry(stream: SyncStream, error: UpstreamError, now: datetime) -> None:
    if isinstance(error, TransientError):
        stream.scan_at = now + RETRY_BACKOFF.get_delay(stream.attempts, error.retry_after)
    else:
        stream.cursor = None  # the cursor may have expired
        stream.scan_at = now + (
            SUBSCRIPTION_INTERVAL if stream.kind is StreamKind.WEBHOOK else POLL_INTERVAL
        )
