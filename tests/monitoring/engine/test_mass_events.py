"""Many accounts' monitors that recover, or are overdue, at the same time."""

from collections import Counter
from contextlib import closing
from datetime import timedelta
from unittest.mock import patch

import psutil
import pytest
from msgspec.structs import replace
from sqlalchemy import func, select, text, update

from app.alerts.models import Delivery
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.incidents.models import Incident
from app.incidents.services import create_share_link
from app.incidents.signals import incidents_opened
from app.monitoring.engine import leases, runner
from app.monitoring.engine.evaluation import CompletedCheck, evaluate_check
from app.monitoring.engine.persistence import save_checks
from app.monitoring.history.retention import create_partitions
from app.monitoring.models import Monitor, MonitorState
from app.monitoring.reasons.common import KEYWORD_MISSING, OK, SERVER_ERROR
from app.monitoring.services import request_check
from app.stock.models import StockSource
from app.stock.results import FETCHED
from tests.support.application import record_queries
from tests.support.factories import make_merchant
from tests.support.monitors import make_monitor


def save_results(monitors, result):
    """Save `result` for `monitors` in one batch, and return the number of queries."""
    with all_accounts():
        now = clock.now()
        leased = [leases.take_over_lease(monitor.id, now) for monitor in monitors]
        batch = [evaluate_check(CompletedCheck(monitor, result, now, now)) for monitor in leased]
        with record_queries() as statements:
            assert save_checks(batch) == len(batch)
    return len(statements)


def test_a_batch_of_recoveries_takes_as_many_queries_as_one(merchant):
    create_partitions(clock.now().date())
    merchants = [merchant, *(make_merchant(f"other{number}") for number in range(3))]
    policy = {"failures_to_open": 1, "successes_to_recover": 1}
    monitors = [make_monitor(owner, **policy) for owner in merchants]
    with all_accounts():
        db.session.execute(update(MonitorState).values(due_at=clock.now()))
    save_results(monitors, KEYWORD_MISSING(keyword="Comprar"))
    shared = db.session.scalars(select(Incident)).one()
    create_share_link(shared)
    share_token = shared.share_token

    assert save_results(monitors[:1], OK()) == save_results(monitors[1:], OK())
    assert (shared.recovered, shared.share_token) == (True, share_token)
    with all_accounts():
        recoveries = select(Delivery.account_id, Incident.monitor_id).join(
            Incident, (Incident.id == Delivery.incident_id) & Incident.recovered
        )
        assert sorted(db.session.execute(recoveries.where(Delivery.event == "resolved"))) == [
            (monitor.account_id, monitor.id) for monitor in monitors
        ]


def test_the_first_incidents_are_saved_without_scanning_their_table(merchant):
    create_partitions(clock.now().date())
    monitors = [make_monitor(merchant, merchant.store.url, failures_to_open=1) for _ in range(3)]
    query, scan_counts = text("SELECT pg_stat_get_xact_numscans('incidents'::regclass)"), []

    def record_scan_count(_incidents=None):
        scan_counts.append(db.session.scalar(query))

    with all_accounts(), incidents_opened.connected_to(record_scan_count):
        db.session.execute(text("ANALYZE incidents"))
        record_scan_count()
        save_results(monitors, SERVER_ERROR(status=503))
    before, after = scan_counts
    assert after == before


def test_one_lease_query_defers_the_whole_backlog_shortest_interval_first(merchant):
    pages = [
        {"storeId": merchant.store.id, "url": merchant.store.url, "intervalSeconds": interval}
        for interval in (900, 60, 10)
    ]
    merchant.api.post("/api/v1/monitors", json=pages * 40)
    now = clock.now()
    with all_accounts():
        db.session.execute(update(MonitorState).values(due_at=now - timedelta(days=3)))
        assert leases.lease_due_monitors(now, 60, ["page"], leases.HostQuotaCache()) == []
        delay = func.extract("epoch", MonitorState.leased_until - now)
        query = select(Monitor.interval_seconds, func.count(delay), func.max(delay))
        rows = db.session.execute(query.join(Monitor.state).group_by(Monitor.interval_seconds))
        assert sorted(rows) == [(10, 40, 7.5), (60, 40, 30), (900, 40, 45)]


def test_the_backlog_is_spread_by_its_requests(merchant, monkeypatch):
    monkeypatch.setattr(leases, "_MAX_LATE_CHECKS", 0)
    monkeypatch.setattr(leases, "_CATCH_UP_REQUESTS_PER_SECOND", 0.1)
    for kind, interval in (("page", 60), ("checkout", 900), ("heartbeat", 1800)):
        make_monitor(merchant, merchant.store.url, kind, interval_seconds=interval)
    now, kinds = clock.now(), ["heartbeat", "page", "checkout"]
    with all_accounts():
        db.session.execute(update(MonitorState).values(due_at=now - timedelta(days=3)))
        leases.lease_due_monitors(now, 60, kinds, leases.HostQuotaCache())
        delays = db.session.scalars(select(func.extract("epoch", MonitorState.leased_until - now)))
        assert sorted(delays) == [10, 130, 140]  # 1, 12 and 0 requests; a check counts at least 1


class RecordingExecutor:
    """Ends every check at the next poll, and records which monitors each poll had."""

    name, max_concurrent_checks = "http", 100

    def __init__(self, host_quotas):
        self.requests, self.batches = [], []

    def start_check(self, request):
        self.requests.append(request)

    def poll_results(self, timeout_seconds):
        requests, self.requests = self.requests, []
        if requests:
            self.batches.append([request.monitor_id for request in requests])
        return [(request, OK()) for request in requests]

    def is_saturated(self):
        return False

    def close(self):
        pass


def create_due_monitors(merchant, follow_up_count, other_count, follow_up_delay):
    """Return the ids of follow-ups that are `follow_up_delay` overdue, and of monitors due now."""
    page = {"storeId": merchant.store.id, "url": merchant.store.url}
    merchant.api.post("/api/v1/monitors", json=[page] * (follow_up_count + other_count))
    ids = db.session.scalars(select(Monitor.id).order_by(Monitor.id)).all()
    db.session.execute(update(MonitorState).values(due_at=clock.now()))
    db.session.execute(
        update(MonitorState)
        .where(MonitorState.monitor_id.in_(ids[:follow_up_count]))
        .values(due_at=clock.now() - follow_up_delay, is_follow_up=True)
    )
    db.session.commit()
    return set(ids[:follow_up_count]), set(ids[follow_up_count:])


def list_follow_up_ids():
    return set(db.session.scalars(select(MonitorState.monitor_id).filter_by(is_follow_up=True)))


def test_follow_ups_exclude_the_first_failing_monitor_and_the_home_page(merchant, time_machine):
    create_partitions(clock.now().date())
    _home, first, second, third = monitors = [
        make_monitor(merchant, f"{merchant.store.url}/{path}", interval_seconds=86_400)
        for path in ("", "a", "b", "c")
    ]
    db.session.execute(update(MonitorState).values(due_at=clock.now() + timedelta(hours=1)))
    save_results([first], SERVER_ERROR(status=503))
    assert list_follow_up_ids() == {second.id, third.id}
    request_check(third)
    assert list_follow_up_ids() == {second.id}

    states = []
    for _ in range(monitors[0].failures_to_open):
        with all_accounts():
            now = clock.now()
            leased = leases.lease_due_monitors(now, 10, ["page"], leases.HostQuotaCache())
            checks = [CompletedCheck(item, SERVER_ERROR(status=503), now, now) for item in leased]
            save_checks(list(map(evaluate_check, checks)))
        states.append(list_follow_up_ids())
        time_machine.move_to(now + timedelta(seconds=16))
    assert states == [{second.id}, {second.id}, set()]  # until its incident opens


def test_follow_ups_are_leased_last_and_age_only_when_slots_are_few(merchant):
    follow_up_ids, other_ids = create_due_monitors(merchant, 60, 3, timedelta(seconds=20))

    def lease_monitors(now, limit, max_follow_ups):
        with all_accounts():
            quotas = leases.HostQuotaCache()
            monitors = leases.lease_due_monitors(now, limit, ["page"], quotas, max_follow_ups)
            db.session.rollback()
        return {monitor.id: monitor.is_follow_up for monitor in monitors}

    now = clock.now()
    assert lease_monitors(now, 3, 60) == dict.fromkeys(other_ids, False)
    assert sorted(lease_monitors(now, 100, 2).values()) == [False] * 3 + [True] * 2
    assert len(lease_monitors(now, 100, 60)) == 63  # their backlog does not count as a stall
    later = now + leases.FOLLOW_UP_AGING_DELAY
    assert lease_monitors(later, 3, 2).keys() == other_ids
    assert len(lease_monitors(later, 3, 3).keys() & follow_up_ids) == 3


def test_a_runner_starts_other_checks_first_and_follow_ups_in_small_batches(merchant, monkeypatch):
    monkeypatch.setattr(runner, "_FOLLOW_UP_BATCH_SIZE", 2)
    follow_up_ids, other_ids = create_due_monitors(merchant, 5, 4, timedelta(seconds=5))
    with closing(runner.CheckRunner(RecordingExecutor)) as check_runner:
        check_runner.run_while(lambda: False)
        check_runner.drain()
    batches = check_runner._executor.batches
    assert set(batches[0][:4]) == other_ids
    assert [len(follow_up_ids.intersection(batch)) for batch in batches] == [2, 2, 1]
    assert list_follow_up_ids() == set()


@pytest.mark.parametrize("load", [None, "saturated", "busy poll", "unsaved incidents"])
def test_follow_ups_overlap_only_while_the_runner_has_capacity(merchant, monkeypatch, load):
    """No check ends, and each iteration takes 0.1 s on the runner's clock."""
    create_due_monitors(merchant, 3, 0, timedelta())
    seconds = Counter()

    def poll_results(timeout_seconds):
        seconds.update(wall=0.1, cpu=0.1 if load == "busy poll" else 0)
        return []

    monkeypatch.setattr(runner, "_FOLLOW_UP_BATCH_SIZE", 1)
    monkeypatch.setattr(runner, "monotonic", lambda: seconds["wall"])
    monkeypatch.setattr(runner, "thread_time", lambda: seconds["cpu"])
    with closing(runner.CheckRunner(RecordingExecutor)) as check_runner:
        executor = check_runner._executor
        executor.poll_results, executor.is_saturated = poll_results, lambda: load == "saturated"
        check_runner.run_while(lambda: not executor.requests)
        if load == "unsaved incidents":
            monkeypatch.setattr(runner, "_INCIDENT_BATCH_SIZE", 0)
        check_runner.run_while(lambda: seconds["wall"] < 1)
        assert len(executor.requests) == (1 if load else 3)
        check_runner.run_while(lambda: seconds["wall"] < 3)
        assert len(executor.requests) == (2 if load else 3)


def test_a_check_that_only_runs_its_kinds_hook_reads_no_incident(merchant):
    create_partitions(clock.now().date())
    monitor = make_monitor(merchant, merchant.store.url, "stock")
    result = replace(FETCHED(items=1), kind_state={"asked_at": clock.now().isoformat()})
    with record_queries() as statements:
        save_results([monitor], result)
    assert db.session.scalar(select(StockSource.due_at))
    assert [statement for statement in statements if "incidents" in statement] == []


def test_a_run_returns_freed_memory_to_the_system(app, monkeypatch):
    monkeypatch.setattr(runner, "_MAX_RUN_SECONDS", 0)
    with patch("psutil.heap_trim", wraps=psutil.heap_trim) as heap_trim:
        assert runner.run_due_checks().startswith("0 checks")
    heap_trim.assert_called_once()
