"""Tests of the scheduler and the task registry."""

from datetime import timedelta

from rq.utils import import_attribute
from sqlalchemy import exists, false, text, true
from structlog.testing import capture_logs

from app.accounts.models import Store
from app.admin.operations import liveness, queues
from app.core import clock
from app.core.work.queue import Task, TaskSchedule, get_queue, get_redis
from jobs.scheduler import enqueue_due_tasks
from jobs.task_registry import get_queues_by_group, list_schedules
from tests.support.application import record_queries


def build_schedule(name, **trigger):
    return TaskSchedule(Task(f"example.{name}", f"sync-{name}", name), **trigger)


def count_queued_jobs(*schedules):
    return [get_queue(schedule.task.queue).count for schedule in schedules]


def test_it_enqueues_only_schedules_with_work_in_any_account(other_tenant):
    busy = build_schedule("busy", due_condition=lambda now: exists().where(Store.created_at <= now))
    idle = build_schedule("idle", due_condition=lambda now: exists().where(Store.created_at > now))
    with record_queries() as statements:
        enqueue_due_tasks([busy, idle])
    assert count_queued_jobs(busy, idle) == [1, 0]
    assert len([sql for sql in statements if "stores" in sql]) == 1


def test_it_uses_the_current_time_on_each_tick(other_tenant, time_machine):
    old = build_schedule(
        "old", due_condition=lambda now: exists().where(Store.created_at < now - timedelta(hours=1))
    )
    enqueue_due_tasks([old])
    assert count_queued_jobs(old) == [0]
    time_machine.move_to(clock.now() + timedelta(hours=2))
    enqueue_due_tasks([old])
    assert count_queued_jobs(old) == [1]


def test_it_enqueues_once_with_several_schedulers(app):
    hourly, due = (
        build_schedule("hourly", interval=timedelta(hours=1)),
        build_schedule("due", due_condition=lambda now: true()),
    )
    enqueue_due_tasks([hourly, due])
    get_queue(hourly.task.queue).empty()  # a worker took it
    enqueue_due_tasks([hourly, due])
    assert count_queued_jobs(hourly, due) == [0, 1]


def test_it_enqueues_again_after_a_redis_flush(app):
    due = build_schedule("due", due_condition=lambda now: true())
    enqueue_due_tasks([due])
    get_redis().flushdb()
    enqueue_due_tasks([due])
    assert count_queued_jobs(due) == [1]


def test_it_enqueues_the_others_when_one_condition_fails(app):
    broken = build_schedule(
        "broken", due_condition=lambda now: exists().select_from(text("no_such_table"))
    )
    valid = build_schedule("valid", due_condition=lambda now: true())
    with capture_logs() as logs:
        enqueue_due_tasks([broken, valid])
    assert [line["tasks"] for line in logs] == [["example.broken"]]
    assert count_queued_jobs(broken, valid) == [0, 1]


def test_it_skips_a_paused_queue_until_resumed(app):
    due = build_schedule("due", due_condition=lambda now: true())
    queues.pause_queue("sync-due", "operator@example.com")
    enqueue_due_tasks([due])
    assert count_queued_jobs(due) == [0]
    queues.resume_queue("sync-due", "operator@example.com")
    enqueue_due_tasks([due])
    assert count_queued_jobs(due) == [1]


def test_it_is_ready_only_with_a_scheduler_and_a_worker_per_queue(
    app, anonymous_client, time_machine
):
    schedules = [build_schedule(name, due_condition=lambda now: false()) for name in ("a", "b")]
    assert anonymous_client.get("/healthz").status_code == 200
    assert anonymous_client.get("/readyz").json["scheduler"] is False
    time_machine.move_to(1_800_000_000, tick=False)
    enqueue_due_tasks(schedules)
    liveness.record_worker_liveness(["sync-a"])
    assert anonymous_client.get("/readyz").status_code == 503
    liveness.record_worker_liveness(["sync-a", "sync-b"])
    assert anonymous_client.get("/readyz").status_code == 200
    time_machine.shift(liveness.LIVENESS_TIMEOUT_SECONDS)
    assert anonymous_client.get("/readyz").status_code == 503


def test_readiness_does_not_require_a_browser_worker(app, anonymous_client):
    liveness.record_scheduler_liveness(["checks", "browser"], ["browser"])
    liveness.record_worker_liveness(["checks"])
    assert anonymous_client.get("/readyz").status_code == 200


def test_every_schedule_has_a_task_a_valid_condition_and_a_known_group(app):
    assert set(get_queues_by_group()) <= {
        "browser",
        "checks",
        "deliveries",
        "sync",
        "imports",
        "housekeeping",
    }
    for schedule in list_schedules():
        assert callable(import_attribute(f"jobs.tasks.{schedule.task.function}"))
        assert schedule.interval or schedule.due_condition
    with capture_logs() as logs:
        enqueue_due_tasks(list_schedules())
    assert logs == []
