"""Probes that parse move to worker processes, under a CPU limit and a share per account."""

import os
import signal
from functools import partial

import pytest
from flask import Flask, request

from app.core.curl import ProbeLoop, step_pool
from app.core.curl.step_pool import ShareExceededError, StepPool
from app.core.html import HtmlTooComplexError
from tests.core.step_probes import (
    raise_after_parsing,
    read_headings,
    read_process_specific_url,
    search_body,
)

PAGES = {
    "small": "<h1>small</h1>",
    "themed": "<h1>themed</h1>" + "<p>Caneca de cerâmica</p>" * 1000,
    "large": "<h1>large</h1>" + " " * step_pool.MAX_INLINE_BYTES,
    "unclosed": "<h1>unclosed</h1>" + "<div>" * 100_000,
}


@pytest.fixture(scope="module")
def pool():
    pool = StepPool([read_headings.__module__])
    yield pool
    pool.close()


@pytest.fixture
def requested_paths():
    return []


@pytest.fixture
def url(serve, requested_paths):
    site = Flask(__name__)

    @site.get("/<name>")
    def get_page(name):
        requested_paths.append(request.path)
        return PAGES[name]

    return serve(site)


def start_probe(loop, pool, account_id, function, *urls, timeout=60):
    factory = partial(function, *urls)
    loop.start_probe(pool.run_probe(factory(), lambda: factory, account_id), timeout, account_id)


def collect_tasks(loop, task_count):
    tasks = []
    while len(tasks) < task_count:
        tasks += loop.poll(1)
    return tasks


def run_task(pool, function, *urls, account_id=1):
    loop = ProbeLoop()
    start_probe(loop, pool, account_id, function, *urls)
    return collect_tasks(loop, 1)[0]


def test_it_keeps_small_pages_and_byte_searches_on_the_loop(pool, url):
    assert run_task(pool, read_headings, f"{url}/small").result == (["small"], os.getpid())
    assert run_task(pool, search_body, f"{url}/themed").result[1] == os.getpid()


def test_it_moves_a_probe_with_a_large_body(pool, url):
    body_bytes, pid = run_task(pool, search_body, f"{url}/large").result
    assert body_bytes == len(PAGES["large"])
    assert pid != os.getpid()


def test_it_moves_a_parsing_probe_without_repeating_requests(pool, url, requested_paths):
    names = ["small", "themed", "small", "themed"]
    task = run_task(pool, read_headings, *(f"{url}/{name}" for name in names))
    assert task.result[0] == names
    assert task.result[1] != os.getpid()
    assert requested_paths == [f"/{name}" for name in names]
    assert task.last_response.url == f"{url}/themed"


def test_it_resends_a_request_that_differs_on_replay(pool, url):
    response_url, pid = run_task(pool, read_process_specific_url, f"{url}/themed").result
    assert response_url == f"{url}/themed?pid={pid}"


def test_it_reports_a_probes_exception(pool, url):
    task = run_task(pool, raise_after_parsing, f"{url}/themed")
    assert "KeyError: 'missing_field'" in str(task.exception)


def test_another_account_does_not_wait_for_pages_that_exceed_the_cpu_limit(pool, url):
    loop = ProbeLoop()
    for _ in range(4):
        start_probe(loop, pool, 2, read_headings, f"{url}/unclosed")
    tasks = collect_tasks(loop, 1)
    start_probe(loop, pool, 3, read_headings, f"{url}/themed", f"{url}/themed")
    tasks += collect_tasks(loop, 4)
    assert tasks[-1].owner == 2
    assert [task.result[0] for task in tasks if task.owner == 3] == [["themed", "themed"]]
    assert [type(task.exception) for task in tasks if task.owner == 2] == [HtmlTooComplexError] * 4


def test_it_has_a_backlog_only_when_many_accounts_wait(url, monkeypatch):
    stalled_pool = StepPool()
    monkeypatch.setattr(stalled_pool, "_start_workers", lambda: None)
    loop, backlog_flags = ProbeLoop(), []
    for account_id in [1] * 5 + [2, 3, 4]:
        start_probe(loop, stalled_pool, account_id, read_headings, f"{url}/themed")
        while loop._running_tasks:
            loop.poll(0.1)
        backlog_flags.append(stalled_pool.has_backlog())
    assert backlog_flags == [False] * 7 + [True]


def test_it_rejects_steps_beyond_the_accounts_queue_limit(pool, url, monkeypatch):
    monkeypatch.setattr(step_pool, "MAX_QUEUED_BYTES", 1000)
    loop = ProbeLoop()
    for _ in range(4):
        start_probe(loop, pool, 4, read_headings, f"{url}/unclosed")
    start_probe(loop, pool, 5, read_headings, f"{url}/themed")
    errors = {(task.owner, type(task.exception)) for task in collect_tasks(loop, 5)}
    assert errors == {(4, HtmlTooComplexError), (4, ShareExceededError), (5, type(None))}


def test_it_replaces_a_lost_worker(pool, url):
    _, pid = run_task(pool, read_headings, f"{url}/themed").result
    os.kill(pid, signal.SIGKILL)
    assert isinstance(run_task(pool, read_headings, f"{url}/themed").exception, EOFError | OSError)
    assert run_task(pool, read_headings, f"{url}/themed").result[0] == ["themed"]
