"""Starts and restarts a connection's sync."""

from collections.abc import Sequence
from datetime import datetime

from flask_babel import gettext as _
from sqlalchemy import update

from app.accounts import audit
from app.connections import services as connections
from app.connections.models import Connection
from app.core import clock
from app.core.db import db
from app.core.errors import ServiceError
from app.core.work.queue import enqueue_after_commit
from app.orders.models import InboxEntry
from app.orders.sync import ingestion, pending_fetches, polling, streams
from app.orders.sync.models import PendingFetch, StreamKind
from app.platforms.base import OrderReference


def start_sync(connection: Connection) -> None:
    """Start all streams. After a reconnection, the poll and any backfill resume."""
    now = clock.now()
    schedule_poll(connection, now)
    schedule_access_renewal(connection, now)
    history = streams.restart_stream(connection, StreamKind.HISTORY, now)
    if history.window_end:
        history.scan_at = now
    if not connection.synced_at:
        _start_backfill(connection, now)


def schedule_poll(connection: Connection, now: datetime) -> None:
    streams.restart_stream(connection, StreamKind.POLL, now).scan_at = now


def schedule_access_renewal(connection: Connection, now: datetime) -> None:
    streams.restart_stream(connection, StreamKind.WEBHOOK, now).scan_at = now


def schedule_fetches(
    connection: Connection,
    kind: StreamKind,
    references: Sequence[OrderReference],
    correlation_id: str,
) -> None:
    now = clock.now()
    pending_fetches.enqueue_references(connection, kind, references, correlation_id, now)
    if any(reference.payload is None for reference in references):
        streams.schedule_stream(connection, kind, now)
        enqueue_after_commit(streams.build_sync_task(connection.marketplace))


def refetch_dead_letter(entry: InboxEntry) -> None:
    """Fetch the entry's orders again. A payload that parses replaces the dead letter."""
    connection_id = ingestion.parse_connection_id(entry.reference)
    if connection_id and (connection := connections.reload_connection(connection_id, lock=True)):
        references = [OrderReference(key) for key in entry.order_numbers]
        schedule_fetches(connection, StreamKind.HISTORY, references, entry.correlation_id)


def resync_connection(connection: Connection) -> None:
    """Run the backfill again. The upsert is idempotent, so this is always safe."""
    connections.reload_connection(connection.id, lock=True)
    if connection.auth_failed_at:
        raise ServiceError(_("Reconnect %(name)s first.", name=connection.name))
    now = clock.now()
    db.session.execute(
        update(PendingFetch).filter_by(connection_id=connection.id).values(change_token=None)
    )
    schedule_poll(connection, now)
    _start_backfill(connection, now)
    audit.record_action(
        "connection.resynced",
        lambda: _("Asked to read the orders of %(name)s again", name=connection.name),
        connection.id,
    )


def _start_backfill(connection: Connection, now: datetime) -> None:
    stream = streams.restart_stream(connection, StreamKind.HISTORY, now)
    polling.begin_scan(stream, connection, now - connection.adapter.backfill_period, now)
    connection.backfill_percent = 0
