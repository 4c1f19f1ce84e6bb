"""Enqueueing tasks in RQ."""

from structlog.testing import capture_logs

from app.core.db import db
from app.core.work.queue import Task, enqueue_after_commit, enqueue_task, get_queue

TASK = Task("example.work", "housekeeping", "Do the work", args=(7,))


def test_it_deduplicates_a_queued_task(app):
    enqueue_task(TASK)
    enqueue_task(TASK)
    [job] = get_queue("housekeeping").jobs
    assert (job.func_name, list(job.args)) == ("jobs.tasks.example.work", [7])

    get_queue("housekeeping").pop_job_id()
    enqueue_task(TASK)
    assert get_queue("housekeeping").count == 1


def test_it_enqueues_only_after_the_outermost_commit(app):
    enqueue_after_commit(TASK)
    with db.session.begin_nested():
        pass
    assert get_queue("housekeeping").count == 0
    db.session.commit()
    assert get_queue("housekeeping").count == 1


def test_losing_redis_does_not_fail_the_caller(configure, tmp_path):
    configure(REDIS_URL=f"unix://{tmp_path}/gone")
    with capture_logs() as logs:
        enqueue_task(TASK)
    assert [entry["event"] for entry in logs] == ["enqueue_failed"]
