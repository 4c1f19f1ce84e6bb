"""RQ workers: one process per worker group and one thread per queue.

A blocked queue therefore delays no other.
"""

import logging
import math
import os
import signal
import threading
import time
import traceback
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import override

import psutil
import psycopg
import structlog
from flask import Flask
from psycopg.rows import TupleRow
from redis import Redis, RedisError
from rq import SimpleWorker, worker_registration
from rq.job import Job
from rq.serializers import JSONSerializer
from rq.timeouts import TimerDeathPenalty
from sqlalchemy import event
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.pool import ConnectionPoolEntry

from app.admin.operations import liveness, queues
from app.admin.operations.queues import get_provider_queues
from app.browser.settings import get_browser_settings
from app.browser.worker import RUN_BROWSER_CHECKS_TASK
from app.core.db import db
from app.core.settings import get_settings
from app.core.tenancy import SET_IDLE_TIMEOUT_SQL
from app.core.work.queue import paused_queues, shutdown_event
from jobs.supervisor import ChildProcess
from jobs.task_registry import get_queues_by_group

# The next check runner starts while the previous one waits for its slow requests.
THREAD_COUNT_BY_QUEUE = {"checks": 2}
# Parsing a spreadsheet holds the GIL, so two concurrent imports need two processes.
PROCESS_COUNT_BY_GROUP = {"imports": 2}
# Python rarely returns memory to the OS, so an idle process is replaced after this RSS growth.
MAX_GROWTH_BYTES_BY_GROUP = {"imports": 64 * 2**20}
_DEFAULT_MAX_GROWTH_BYTES = 400 * 2**20
# These groups never idle in a transaction unless frozen, so a short timeout frees their locks.
SHORT_TRANSACTION_GROUPS = ("checks", "deliveries", "sync")
SHUTDOWN_GRACE_SECONDS = 5
_ITERATIONS_PER_REGISTRATION = 3
_REGISTRATION_TTL_SECONDS = 20  # how long the dashboard shows a worker that was killed
_MAX_OVERRUN_SECONDS = 60

log = structlog.get_logger()
# RQ logs this per thread and second; `_report_liveness` logs it per process instead.
logging.getLogger("rq.worker").addFilter(lambda line: "could not connect" not in str(line.msg))


class JobFailedError(Exception):
    """Replaces a job's exception, whose text may contain a secret and which RQ would store."""


def refresh_paused_queues() -> set[str]:
    """Reload `paused_queues` from the database and return the names."""
    names = set(queues.get_paused_queues())
    db.session.close()
    paused_queues.intersection_update(names)
    paused_queues.update(names)
    return names


class _ThreadedWorker(SimpleWorker):
    death_penalty_class = TimerDeathPenalty  # alarm signals reach only the main thread
    max_connection_wait_time = 1.0

    @override
    def _install_signal_handlers(self) -> None:
        """Do nothing: only the main thread can install signal handlers."""

    @override
    def subscribe(self) -> None:
        """Skip RQ's command channel: it is unused, and unsubscribing can block for a minute."""


class WorkerThread(threading.Thread):
    """Serves one queue, and replaces its RQ worker whenever that exits."""

    def __init__(self, app: Flask, queue_name: str) -> None:
        super().__init__(name=queue_name, daemon=True)
        self._app = app
        self._worker: SimpleWorker | None = None
        self._deadline = math.inf

    @property
    def is_busy(self) -> bool:
        return self._deadline < math.inf

    @property
    def is_stuck(self) -> bool:
        """Whether the job has overrun its timeout, which cannot interrupt a call into C."""
        return time.monotonic() > self._deadline + _MAX_OVERRUN_SECONDS

    @override
    def run(self) -> None:
        execute_job = self._execute_job

        class AppJob(Job):
            @override
            def _execute(self) -> object:
                return execute_job(self)

        while not shutdown_event.is_set():
            try:
                self._worker = _ThreadedWorker(
                    [self.name],
                    # A dedicated connection, because RQ raises its socket timeout.
                    connection=Redis.from_url(get_settings().redis_url, socket_connect_timeout=2),
                    serializer=JSONSerializer,
                    job_class=AppJob,
                    worker_ttl=45,
                    maintenance_interval=60,
                )
                self._worker.work(logging_level="WARNING")
            except RedisError:
                pass
            except Exception:
                log.exception("worker_interrupted", queue=self.name)
            shutdown_event.wait(1)

    def refresh_registration(self) -> None:
        """Register the worker again: RQ does so only once, and a Redis flush erases it."""
        if (worker := self._worker) and worker.birth_date:
            with worker.connection.pipeline() as pipeline:
                pipeline.hset(worker.key, mapping=worker.serialize())
                worker_registration.register(worker, pipeline)
                pipeline.expire(worker.key, _REGISTRATION_TTL_SECONDS)
                pipeline.execute()

    def request_stop(self) -> None:
        if self._worker:
            self._worker._stop_requested = True

    def unregister_worker(self) -> None:
        if self._worker:
            self._worker.register_death()

    def _execute_job(self, job: Job) -> object:
        if not (job.func_name or "").startswith("jobs.tasks."):
            raise JobFailedError(f"function={job.func_name!r} is not in jobs.tasks")
        self._deadline = time.monotonic() + (job.timeout or 180)
        try:
            with self._app.app_context(), structlog.contextvars.bound_contextvars(job=job.id):
                if self.name in refresh_paused_queues():
                    return "Skipped: the queue is paused."
                return job.func(*job.args)
        except Exception as error:
            stack = "".join(traceback.format_tb(error.__traceback__))
            raise JobFailedError(f"{type(error).__name__}\n{stack}") from None
        finally:
            self._deadline = math.inf


def build_worker_processes(app: Flask, groups: Iterable[str]) -> list[ChildProcess]:
    return [
        ChildProcess(f"{group} worker {number + 1}", partial(run_worker_group, app, group))
        for group in groups
        for number in range(PROCESS_COUNT_BY_GROUP.get(group, 1))
    ]


def run_worker_group(app: Flask, group: str) -> None:
    """Serve the queues of `group` until the process should be replaced or stopped, then exit."""
    signal.signal(signal.SIGTERM, lambda *_: shutdown_event.set())
    if group in SHORT_TRANSACTION_GROUPS:
        with app.app_context():
            event.listen(db.engine, "connect", _set_short_idle_timeout)
    names = get_queues_by_group()[group]
    threads = [WorkerThread(app, name) for name in names for _ in range(_get_thread_count(name))]
    for thread in threads:
        thread.start()
    _watch_threads(app, threads, MAX_GROWTH_BYTES_BY_GROUP.get(group, _DEFAULT_MAX_GROWTH_BYTES))
    _stop_threads(threads)
    os._exit(0)  # skips joining the jobs' threads, whose leases will expire


def _get_thread_count(queue_name: str) -> int:
    if queue_name == RUN_BROWSER_CHECKS_TASK.queue:
        return max(1, get_browser_settings().browser_concurrency)
    return THREAD_COUNT_BY_QUEUE.get(queue_name, 1)


def _set_short_idle_timeout(
    connection: psycopg.Connection[TupleRow], _record: ConnectionPoolEntry
) -> None:
    connection.execute(SET_IDLE_TIMEOUT_SQL, ("15s", False))
    connection.commit()


def _watch_threads(app: Flask, threads: list[WorkerThread], max_growth_bytes: int) -> None:
    """Report liveness until shutdown, a stuck job, or idle RSS growth over `max_growth_bytes`."""
    process, iteration = psutil.Process(), 0
    max_rss_bytes = process.memory_info().rss + max_growth_bytes
    while not shutdown_event.is_set():
        _report_liveness(threads, should_register=iteration % _ITERATIONS_PER_REGISTRATION == 0)
        if stuck := [thread.name for thread in threads if thread.is_stuck]:
            log.error("job_stuck", queues=stuck)
            return
        if any(thread.is_busy and thread.name in get_provider_queues() for thread in threads):
            with app.app_context(), suppress(SQLAlchemyError):
                refresh_paused_queues()
        if (
            not any(thread.is_busy for thread in threads)
            and process.memory_info().rss > max_rss_bytes
        ):
            return
        iteration += 1
        shutdown_event.wait(liveness.LIVENESS_INTERVAL_SECONDS)


def _report_liveness(threads: list[WorkerThread], should_register: bool) -> None:
    try:
        liveness.record_worker_liveness({thread.name for thread in threads if thread.is_alive()})
        for thread in threads if should_register else ():
            thread.refresh_registration()
    except RedisError as error:
        if should_register:
            log.warning("redis_unreachable", error=type(error).__name__)


def _stop_threads(threads: list[WorkerThread]) -> None:
    shutdown_event.set()
    for thread in threads:
        thread.request_stop()
    deadline = time.monotonic() + SHUTDOWN_GRACE_SECONDS
    while any(thread.is_busy for thread in threads) and time.monotonic() < deadline:
        time.sleep(0.05)
    time.sleep(0.05)  # RQ records a job's result just after it returns
    with suppress(RedisError):
        for thread in threads:
            thread.unregister_worker()
