"""Enqueues RQ jobs. Pending work is stored in Postgres, so a lost job only delays it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache

import structlog
from redis import Redis, RedisError
from rq import Queue, get_current_job
from rq.serializers import JSONSerializer
from sqlalchemy import ColumnElement, event
from sqlalchemy.orm import Session

from app.core.db import db
from app.core.settings import get_settings

log = structlog.get_logger()

# Set by the worker process. Long jobs read them through `should_stop`.
shutdown_event = threading.Event()
paused_queues: set[str] = set()


@dataclass(frozen=True)
class Task:
    """An idempotent job. `args` holds only ids and names, never user data."""

    function: str  # dotted path under `jobs.tasks`
    # The part before the first hyphen names the worker group: checks, deliveries, sync,
    # imports or housekeeping.
    queue: str
    description: str
    args: tuple[int | str, ...] = ()
    timeout: int = 900
    is_worker_optional: bool = False  # readiness does not wait for a worker of its queue


@dataclass(frozen=True)
class TaskSchedule:
    """Makes the scheduler enqueue `task` every `interval`, or when `due_condition` is true.

    `due_condition` is called once, with a bind parameter for the current time. It may compare that
    or add a `timedelta` to it, and must not read the clock.
    """

    task: Task
    interval: timedelta | None = None
    due_condition: Callable[[datetime], ColumnElement[bool]] | None = None


def get_redis() -> Redis:
    return _create_redis_client(get_settings().redis_url)


def get_queue(name: str) -> Queue:
    return Queue(name, connection=get_redis(), serializer=JSONSerializer)


def enqueue_task(task: Task) -> None:
    """Enqueue `task` unless it is already queued. A Redis error is logged, not raised."""
    try:
        _enqueue_once(task)
    except RedisError as error:
        log.warning("enqueue_failed", task=task.function, error=type(error).__name__)


def enqueue_after_commit(task: Task) -> None:
    db.session.info.setdefault("tasks", set()).add(task)


def should_stop() -> bool:
    """Return whether the worker is shutting down or the current job's queue is paused."""
    job = get_current_job()
    return shutdown_event.is_set() or (job is not None and job.origin in paused_queues)


def _enqueue_once(task: Task) -> None:
    queue = get_queue(task.queue)
    dedupe_key = f"lojaviva:waiting:{task.function}:{task.args}"
    queued_job_id = get_redis().get(dedupe_key)
    if queued_job_id and get_redis().lpos(queue.key, queued_job_id) is not None:  # type: ignore[arg-type]
        return
    job = queue.enqueue(
        f"jobs.tasks.{task.function}",
        args=task.args,
        description=task.description,
        job_timeout=task.timeout,
        result_ttl=600,
        failure_ttl=7 * 86400,
    )
    get_redis().set(dedupe_key, job.id, ex=86400)


@event.listens_for(db.session, "after_commit")
def _enqueue_committed_tasks(session: Session) -> None:
    if not session.in_nested_transaction():
        for task in session.info.pop("tasks", ()):
            enqueue_task(task)


@cache
def _create_redis_client(url: str) -> Redis:
    return Redis.from_url(url, socket_connect_timeout=2, socket_timeout=5)
