"""Check runners that overlap, stall and stop."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import select

from app.core import clock
from app.core.db import count_rows, db
from app.core.work import queue
from app.monitoring.engine import runner
from app.monitoring.models import Check
from tests.monitoring.conftest import list_incident_events, list_incidents
from tests.support.monitors import check_monitor, make_monitor, run_due_checks
from tests.support.servers import wait_until


@pytest.fixture
def response_event(stub_storefront):
    """The storefront responds only once this event is set."""
    opened = threading.Event()
    stub_storefront.set_response(body=lambda: opened.wait(60) and "<p>Comprar")
    yield opened
    opened.set()


@pytest.fixture
def stopping():
    yield queue.shutdown_event
    queue.shutdown_event.clear()


def test_the_next_runner_leases_while_the_previous_one_drains(
    app, merchant, stub_storefront, response_event, serve, stopping, monkeypatch
):
    def run_job():
        with app.app_context():
            return runner.run_due_checks()

    monkeypatch.setattr(runner, "RUN_SECONDS", 0)
    make_monitor(
        merchant, stub_storefront.url, timeout_ms=60_000, slow_ms=60_000, interval_seconds=86_400
    )
    healthy_url = serve(type(stub_storefront)())
    with ThreadPoolExecutor(2) as workers:
        try:
            first = workers.submit(run_job)
            wait_until(lambda: stub_storefront.requests)
            second = workers.submit(run_job)
            make_monitor(merchant, healthy_url, interval_seconds=86_400)
            wait_until(lambda: count_rows(select(Check)) == 1)
            assert not first.done()
            response_event.set()
            wait_until(first.done)
        finally:
            stopping.set()
    assert sum(int(item.result().split()[0]) for item in (first, second)) == 2
    assert len(stub_storefront.requests) == 1


def test_it_keeps_its_lease_through_a_long_check(
    merchant, stub_storefront, response_event, time_machine
):
    monitor = make_monitor(merchant, stub_storefront.url, timeout_ms=60_000)
    with closing(runner.CheckRunner()) as long:
        for _ in range(3):
            long.run_while(lambda: not stub_storefront.requests)
            time_machine.move_to(clock.now() + timedelta(seconds=25))
        response_event.set()
        long.drain()
    db.session.expire_all()
    assert (len(stub_storefront.requests), long.outcomes.total(), monitor.state.checks) == (1, 1, 1)


def test_it_discards_a_timeout_that_spans_its_own_stall(
    merchant, stub_storefront, response_event, monkeypatch
):
    monkeypatch.setattr(runner, "_STALL_SECONDS", 0.6)
    monitor = make_monitor(merchant, stub_storefront.url, timeout_ms=600, failures_to_open=1)
    iterations = iter([True, False])
    with closing(runner.CheckRunner()) as frozen:
        frozen.run_while(lambda: next(iterations))
        time.sleep(0.7)
        frozen.drain()
    db.session.expire_all()
    assert (list_incidents(), monitor.state.last_checked_at, monitor.state.lease) == (
        [],
        None,
        None,
    )


def test_it_releases_its_leases_when_stopped(
    merchant, stub_storefront, response_event, stopping, monkeypatch
):
    monkeypatch.setattr(runner, "_SHUTDOWN_TIMEOUT_SECONDS", 0)
    make_monitor(merchant, stub_storefront.url)
    stopping.set()
    assert run_due_checks().startswith("0 checks")
    stopping.clear()
    response_event.set()
    assert run_due_checks().startswith("1 checks")


def test_a_restart_during_an_outage_repeats_nothing(monitor, stub_storefront, time_machine):
    stub_storefront.start_outage()
    check_monitor(monitor, 3)
    queue.get_redis().flushdb()
    time_machine.move_to(clock.now() + timedelta(minutes=10))
    assert check_monitor(monitor, 3).status == "down"
    stub_storefront.recover()
    check_monitor(monitor, 3)
    (incident,) = list_incidents()
    event_types = [
        item.type for item in list_incident_events(incident) if item.type in ("opened", "resolved")
    ]
    assert event_types == ["opened", "resolved"]
