"""Each queue's backlog and state, and pausing of provider queues.

A backlog is rows in Postgres; jobs in Redis only trigger workers. A paused queue's rows stay due
and use no retry attempts.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import structlog
from redis import RedisError
from sqlalchemy import ColumnElement, delete, func, select
from sqlalchemy.dialects.postgresql import insert

from app.admin.operations.models import PausedQueue
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.models import Channel, Delivery
from app.alerts.outbox.deliveries import build_sender_task
from app.alerts.outbox.worker import is_sendable
from app.connections.models import Connection
from app.core.db import db
from app.core.tenancy import all_accounts
from app.core.work.leases import LeasedRow
from app.core.work.queue import get_queue
from app.core.work.retries import CIRCUIT_FAILURE_THRESHOLD
from app.monitoring.queries import measure_check_backlog
from app.orders.imports.models import Import
from app.orders.imports.services import RUN_IMPORTS_TASK
from app.orders.inbox import PROCESS_INBOX_TASK
from app.orders.models import InboxEntry
from app.orders.sync import streams
from app.orders.sync.models import SyncStream
from app.platforms.registry import ADAPTERS

MAX_BACKLOG_AGE_SECONDS = 60

log = structlog.get_logger()


def get_paused_queues() -> dict[str, PausedQueue]:
    with all_accounts():
        return {row.name: row for row in db.session.scalars(select(PausedQueue))}


def pause_queue(queue_name: str, operator: str) -> None:
    with all_accounts():
        row = insert(PausedQueue).values(name=queue_name, paused_by=operator)
        db.session.execute(row.on_conflict_do_nothing())
    log.info("queue_paused", queue=queue_name, operator=operator)


def resume_queue(queue_name: str, operator: str) -> None:
    with all_accounts():
        db.session.execute(delete(PausedQueue).where(PausedQueue.name == queue_name))
    log.info("queue_resumed", queue=queue_name, operator=operator)


@dataclass
class QueueState:
    name: str
    backlog: int = 0
    backlog_seconds: float = 0  # how long the oldest work has been due
    open_breakers: int = 0
    failed_jobs: int = 0
    served: bool = False
    pause: PausedQueue | None = None

    @property
    def is_paused(self) -> bool:
        return self.pause is not None

    @property
    def is_late(self) -> bool:
        return self.backlog_seconds > MAX_BACKLOG_AGE_SECONDS

    @property
    def warning_flags(self) -> tuple[bool, ...]:
        """Flags in descending severity, usable as a sort key."""
        failing = bool(self.open_breakers or self.failed_jobs)
        return not self.served, self.is_paused, self.is_late, failing


def get_provider_queues() -> set[str]:
    """Return the names of the queues that an operator may pause."""
    return {
        task.queue
        for task in (
            *map(build_sender_task, CHANNEL_KINDS),
            *map(streams.build_sync_task, ADAPTERS),
        )
    }


def get_queue_states(has_worker_by_queue: dict[str, bool], now: datetime) -> dict[str, QueueState]:
    """Return the states by queue name. Call under `all_accounts`."""
    states = {state.name: state for state in _iter_table_backlogs(now)}
    with suppress(RedisError):
        for name in has_worker_by_queue:
            states[name] = states.get(name) or _get_job_backlog(name, now)
            states[name].failed_jobs = get_queue(name).failed_job_registry.get_job_count(
                cleanup=False
            )
    pauses, open_breaker_counts = get_paused_queues(), dict(_count_open_breakers())
    for name, state in states.items():
        state.served, state.pause = has_worker_by_queue.get(name, False), pauses.get(name)
        state.open_breakers = open_breaker_counts.get(name, 0)
    return dict(sorted(states.items()))


def _get_job_backlog(name: str, now: datetime) -> QueueState:
    """Measure a queue that has no table of its own by its enqueued RQ jobs."""
    jobs = get_queue(name).jobs
    oldest_enqueued_at = min((job.enqueued_at or now for job in jobs), default=now)
    return QueueState(name, len(jobs), max(0.0, (now - oldest_enqueued_at).total_seconds()))


def _iter_table_backlogs(now: datetime) -> Iterator[QueueState]:
    def measure_backlog(
        name: str, model: type[LeasedRow], *where: ColumnElement[bool]
    ) -> QueueState:
        query = select(func.count(), func.min(model.due_at)).where(model.due_at <= now, *where)
        row_count, oldest_due_at = db.session.execute(query).one()
        return QueueState(name, row_count, (now - (oldest_due_at or now)).total_seconds())

    yield QueueState("checks", *measure_check_backlog(now))
    yield measure_backlog(PROCESS_INBOX_TASK.queue, InboxEntry)
    yield measure_backlog(RUN_IMPORTS_TASK.queue, Import)
    # `is_sendable` excludes deliveries that wait for an account's own failing channel.
    for kind in CHANNEL_KINDS:
        yield measure_backlog(build_sender_task(kind).queue, Delivery, is_sendable(kind, now))
    for marketplace in ADAPTERS:
        yield measure_backlog(
            streams.build_sync_task(marketplace).queue,
            SyncStream,
            SyncStream.marketplace == marketplace,
        )


def _count_open_breakers() -> Iterator[tuple[str, int]]:
    for model, group_column, build_task in (
        (Channel, Channel.kind, build_sender_task),
        (Connection, Connection.marketplace, streams.build_sync_task),
    ):
        query = select(group_column, func.count()).where(
            model.consecutive_failures >= CIRCUIT_FAILURE_THRESHOLD
        )
        for name, open_count in db.session.execute(query.group_by(group_column)):
            yield build_task(name).queue, open_count
