"""Schedules sync streams.

Callers lock the connection's row first, so that concurrent updates of `due_at` are not lost.
"""

from datetime import datetime

from sqlalchemy import func, select, update

from app.connections.models import Connection
from app.core.db import db
from app.core.tenancy import select_for_account
from app.core.work.queue import Task, enqueue_after_commit
from app.orders.sync.models import PendingFetch, StreamKind, SyncStream
from app.platforms.registry import ADAPTERS


def build_sync_task(marketplace: str) -> Task:
    description = f"Read orders from {ADAPTERS[marketplace].name}"
    return Task("orders.sync_orders", f"sync-{marketplace}", description, (str(marketplace),))


def restart_stream(connection: Connection, kind: StreamKind, now: datetime) -> SyncStream:
    """Make the stream due at `now`, creating it if needed. A step in progress is discarded."""
    query = (
        select_for_account(SyncStream)
        .filter_by(connection_id=connection.id, kind=kind)
        .with_for_update()
    )
    stream = db.session.scalar(query.execution_options(populate_existing=True)) or SyncStream(
        account_id=connection.account_id,
        connection_id=connection.id,
        marketplace=connection.marketplace,
        kind=kind,
    )
    stream.release(now)
    stream.attempts = 0
    db.session.add(stream)
    enqueue_after_commit(build_sync_task(connection.marketplace))
    return stream


def schedule_stream(connection: Connection, kind: StreamKind, at: datetime) -> None:
    """Make the stream due no later than `at`. A leased stream is rescheduled on release."""
    db.session.execute(
        update(SyncStream)
        .where(
            SyncStream.connection_id == connection.id,
            SyncStream.kind == kind,
            SyncStream.lease.is_(None),
        )
        .values(due_at=func.least(SyncStream.due_at, at))
        .execution_options(synchronize_session=False)
    )


def schedule_first_reconciliation(connection: Connection, now: datetime) -> None:
    """Schedule a history scan if none is. With no `SyncedOrder` rows, it refetches every order."""
    db.session.execute(
        update(SyncStream)
        .filter_by(connection_id=connection.id, kind=StreamKind.HISTORY, scan_at=None, lease=None)
        .values(scan_at=now, due_at=func.least(SyncStream.due_at, now))
        .execution_options(synchronize_session=False)
    )


def get_next_due_time(stream: SyncStream) -> datetime | None:
    next_fetch_query = select(func.min(PendingFetch.due_at)).filter_by(
        connection_id=stream.connection_id, stream=stream.kind
    )
    return min(filter(None, (db.session.scalar(next_fetch_query), stream.scan_at)), default=None)
