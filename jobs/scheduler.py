"""Enqueues the tasks that are due. Its state is shared, so any number of schedulers may run."""

import time
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache
from itertools import batched
from typing import cast

import structlog
from flask import Flask
from redis import RedisError
from sqlalchemy import DateTime, Select, bindparam, select, text
from sqlalchemy.exc import OperationalError

from app.admin.operations import liveness, queues
from app.admin.operations.clock_recovery import ClockWatcher
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.core.work.queue import TaskSchedule, enqueue_task, get_redis
from jobs.task_registry import list_schedules

TICK_SECONDS = 1

log = structlog.get_logger()


def run_scheduler(app: Flask) -> None:
    clock_watcher = ClockWatcher()
    steps: list[Callable[[], None]] = [
        lambda: enqueue_due_tasks(list_schedules()),
        clock_watcher.poll_watermark,
    ]
    while True:
        for run_step in steps:
            try:
                with app.app_context():
                    run_step()
            except (RedisError, OperationalError) as error:
                log.warning("tick_failed", error=type(error).__name__)
            except Exception:
                log.exception("tick_failed")
        time.sleep(TICK_SECONDS - time.monotonic() % TICK_SECONDS)


def enqueue_due_tasks(schedules: Sequence[TaskSchedule]) -> None:
    with all_accounts():
        paused = queues.get_paused_queues()
        active = [schedule for schedule in schedules if schedule.task.queue not in paused]
        due_schedules = _filter_due_schedules(
            [schedule for schedule in active if schedule.due_condition]
        )
    for schedule in due_schedules + _claim_periodic_schedules(active):
        enqueue_task(schedule.task)
    tasks = [schedule.task for schedule in schedules]
    liveness.record_scheduler_liveness(
        {task.queue for task in tasks}, {task.queue for task in tasks if task.is_worker_optional}
    )


def _filter_due_schedules(schedules: list[TaskSchedule]) -> list[TaskSchedule]:
    """Return the `schedules` whose due condition is true, using one query.

    If that query fails, evaluate each condition separately, so that one cannot block the others.
    """
    try:
        with all_accounts():
            db.session.execute(text("SET LOCAL statement_timeout = '5s'"))
            due_flags = db.session.execute(
                _build_due_query(tuple(schedules)), {"now": clock.now()}
            ).one()
            db.session.commit()
    except Exception as error:
        # No SQLSTATE means a connection failure, which no condition caused.
        if isinstance(error, OperationalError) and not getattr(error.orig, "sqlstate", None):
            raise
        if len(schedules) > 1:
            return [
                due_schedule
                for schedule in schedules
                for due_schedule in _filter_due_schedules([schedule])
            ]
        log.exception(
            "due_condition_failed", tasks=[schedule.task.function for schedule in schedules]
        )
        return []
    return [schedule for schedule, due in zip(schedules, due_flags, strict=True) if due]


@lru_cache
def _build_due_query(schedules: tuple[TaskSchedule, ...]) -> Select[*tuple[bool, ...]]:
    """Select every due condition. Cached, because building costs much more than executing."""
    now = cast(datetime, bindparam("now", type_=DateTime(timezone=True)))
    return select(
        *(
            schedule.due_condition(now).label(f"due_{n}")
            for n, schedule in enumerate(schedules)
            if schedule.due_condition
        )
    )


def _claim_periodic_schedules(schedules: Sequence[TaskSchedule]) -> list[TaskSchedule]:
    """Return the periodic `schedules` whose interval has elapsed.

    A Redis key that expires after the interval assigns each run to a single scheduler.
    """
    periodic = []
    pipeline = get_redis().pipeline(transaction=False)
    for schedule in schedules:
        if schedule.interval:
            # Expire half a tick early: a key that just outlives a tick would delay the run by a
            # whole one.
            milliseconds = max(
                1, int((schedule.interval.total_seconds() - TICK_SECONDS / 2) * 1000)
            )
            key = f"lojaviva:schedule:{schedule.task.function}:{schedule.task.args}"
            pipeline.set(key, 1, nx=True, px=milliseconds)
            pipeline.pttl(key)
            periodic.append((schedule, key, milliseconds))
    responses = batched(pipeline.execute(), 2, strict=True)
    claimed = []
    for (schedule, key, milliseconds), (is_claimed, ttl) in zip(periodic, responses, strict=True):
        if is_claimed:
            claimed.append(schedule)
        elif ttl > milliseconds:  # Redis's clock was set back, so the key would expire late
            get_redis().delete(key)
    return claimed
