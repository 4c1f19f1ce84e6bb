"""Tests of `WorkerThread`, with real RQ workers."""

import sys
import threading
from types import SimpleNamespace

import pytest
from rq import Worker

from app.admin.operations import queues
from app.core.db import db
from app.core.work.queue import (
    Task,
    enqueue_task,
    get_queue,
    get_redis,
    paused_queues,
    shutdown_event,
)
from jobs.worker import WorkerThread
from tests.support.servers import wait_until


@pytest.fixture
def tasks(monkeypatch):
    module = SimpleNamespace(greet=lambda: "Hello")
    monkeypatch.setitem(sys.modules, "jobs.tasks.example", module)
    return module


@pytest.fixture
def start_worker(app, tasks):
    threads = []

    def start(name):
        threads.append(WorkerThread(app, name))
        threads[-1].start()
        return threads[-1]

    yield start
    shutdown_event.set()
    for thread in threads:
        thread.request_stop()
        submit_job(thread.name, "greet")  # ends its wait for a job
        thread.join()
    shutdown_event.clear()
    paused_queues.clear()


def submit_job(name, function):
    return get_queue(name).enqueue(f"jobs.tasks.example.{function}")


def wait_for_job(job):
    return wait_until(job.latest_result)


def test_it_serves_one_queue_while_another_hangs(start_worker, tasks):
    release = threading.Event()
    tasks.hang = release.wait
    hung = submit_job("deliveries-sms", "hang")
    sms = start_worker("deliveries-sms")
    wait_until(lambda: sms.is_busy)
    start_worker("deliveries-email")
    try:
        assert wait_for_job(submit_job("deliveries-email", "greet")).return_value == "Hello"
        assert hung.get_status() == "started"
    finally:
        release.set()


def test_the_dashboard_shows_what_a_worker_is_doing(app, operator, start_worker, tasks):
    release = threading.Event()
    tasks.hang = release.wait
    enqueue_task(Task("example.hang", "housekeeping", "Wait for the test"))
    thread = start_worker("housekeeping")
    wait_until(lambda: thread.is_busy)
    response = app.test_client().log_in(operator).get("/admin/rq/0/data/workers.json")
    release.set()
    [worker] = response.json["workers"]
    assert worker["current_job"]["description"] == "Wait for the test"


def test_it_gives_each_job_a_session_of_its_own(start_worker, tasks):
    tasks.mark = lambda: db.session.info.setdefault("seen", []).append(1) or db.session.info["seen"]
    start_worker("housekeeping")
    assert [wait_for_job(submit_job("housekeeping", "mark")).return_value for _ in "ab"] == [
        [1],
        [1],
    ]


def test_it_keeps_an_errors_text_out_of_redis_and_the_log(start_worker, tasks, caplog):
    secret = "token-" + "0123"

    def fail():
        raise KeyError(secret)

    tasks.fail = fail
    start_worker("housekeeping")
    stored = wait_for_job(submit_job("housekeeping", "fail")).exc_string
    wait_until(lambda: "KeyError" in caplog.text)
    assert "KeyError" in stored
    assert "in fail" in stored
    assert secret not in stored + caplog.text


def test_it_rejects_a_function_outside_jobs_tasks(start_worker):
    start_worker("housekeeping")
    assert (
        "'os.getpid' is not in jobs.tasks"
        in wait_for_job(get_queue("housekeeping").enqueue("os.getpid")).exc_string
    )


def test_it_skips_the_jobs_of_a_paused_queue(start_worker):
    queues.pause_queue("sync-shopee", "operator@example.com")
    db.session.commit()
    start_worker("sync-shopee")
    assert "paused" in wait_for_job(submit_job("sync-shopee", "greet")).return_value


def test_it_keeps_working_and_registers_again_after_a_redis_flush(start_worker, tasks):
    ran = threading.Event()
    tasks.note = ran.set
    thread = start_worker("housekeeping")
    wait_until(lambda: [w for w in Worker.all(get_redis()) if w.get_state() == "idle"])
    get_redis().flushdb()
    thread.refresh_registration()
    assert [worker.queue_names() for worker in Worker.all(get_redis())] == [["housekeeping"]]
    enqueue_task(Task("example.note", "housekeeping", "Note"))
    wait_until(ran.is_set)
