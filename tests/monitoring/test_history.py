from collections import Counter
from datetime import timedelta

import pytest
from sqlalchemy import select, update
from werkzeug.utils import redirect

from app.core import clock
from app.core.db import count_rows, db
from app.core.tenancy import all_accounts
from app.incidents.models import StoreComponent
from app.monitoring import services
from app.monitoring.history import charts, queries, retention, store_uptime
from app.monitoring.models import Check, CheckDay, CheckHour, MonitorState
from app.monitoring.queries import measure_check_backlog
from app.monitoring.summary import summarize_monitor
from tests.support.monitors import check_monitor, make_monitor, run_due_checks


@pytest.fixture(autouse=True)
def advance_time(time_machine):
    time_machine.move_to(clock.now().replace(hour=23, minute=0, second=0), tick=False)
    return lambda **length: time_machine.shift(timedelta(**length))


def test_it_weighs_uptime_by_time_and_keeps_it_after_raw_checks_go(
    merchant, stub_storefront, advance_time
):
    monitor, start = (
        make_monitor(merchant, stub_storefront.url, interval_seconds=86_400),
        clock.now(),
    )

    def check_and_wait(seconds):
        check_monitor(monitor).state.fresh_until = clock.now() + timedelta(days=1)
        advance_time(seconds=seconds)

    check_and_wait(5400)
    stub_storefront.start_outage()
    for seconds in (15, 15, 570):
        check_and_wait(seconds)
    stub_storefront.recover()
    services.pause_monitor(check_monitor(monitor))
    day = queries.sum_counters(queries.aggregate_by_hour(monitor, 25, clock.now()).values())
    assert charts.query_recent_uptime([monitor], clock.now())[monitor.id].ratio == 0.9
    assert (day.up_seconds, day.down_seconds, day.checks, day.uptime) == (5400, 600, 5, 0.9)

    advance_time(days=9)
    assert retention.drop_old_partitions(clock.now().date()) >= 2
    assert count_rows(select(Check)) == 0
    assert queries.sum_counters(queries.aggregate_by_day(monitor, 30, clock.now()).values()) == day
    advance_time(days=40)
    retention.prune_roll_ups(clock.now())
    assert count_rows(select(CheckHour)) == 0
    assert queries.aggregate_since_day(monitor, start.date(), clock.now()) == day
    merchant.account.plan = "free"
    advance_time(days=50)
    retention.prune_roll_ups(clock.now())
    assert count_rows(select(CheckDay)) == 0


def test_it_shows_a_gap_in_our_checking_as_neither_up_nor_down(merchant, monitor, advance_time):
    start, due = clock.now(), check_monitor(monitor).state.due_at
    advance_time(hours=3)
    run_due_checks()
    (gap,) = queries.list_gaps_since(monitor, start)
    assert (gap.started_at, gap.ended_at) == (due, clock.now())
    counters = queries.sum_counters(
        queries.query_hourly_uptime([monitor], 25, clock.now())[monitor.id]
    )
    assert counters.up_seconds <= 60
    assert "When we were not watching" in merchant.client.get(f"/monitors/{monitor.id}").page_text


def test_a_pause_is_no_gap(monitor, advance_time):
    start = clock.now()
    services.pause_monitor(check_monitor(monitor))
    advance_time(hours=3)
    services.resume_monitor(monitor)
    run_due_checks()
    assert (monitor.status, queries.list_gaps_since(monitor, start)) == ("healthy", [])


def test_it_spreads_overdue_checks_after_a_stop(merchant, stub_storefront, advance_time):
    page = {"storeId": merchant.store.id, "url": stub_storefront.url}
    merchant.api.post("/api/v1/monitors", json=[page] * 120)
    db.session.execute(update(MonitorState).values(due_at=clock.now()))
    advance_time(minutes=10)
    with all_accounts():
        assert measure_check_backlog(clock.now()) == (120, 600)
    assert run_due_checks().startswith("0 checks")
    waits = [at - clock.now() for at in db.session.scalars(select(MonitorState.leased_until))]
    per_ten_seconds = Counter(wait.seconds // 10 for wait in waits)
    assert sorted(per_ten_seconds) == list(range(5))
    assert max(per_ten_seconds.values()) <= 27


def test_redirected_monitors_share_the_quota_of_the_host_they_land_on(
    merchant, stub_storefront, serve, configure, advance_time
):
    configure(LOJAVIVA_HOST_REQUESTS_PER_MINUTE=3)
    with all_accounts():
        merchant.account.plan = "free"
    front = serve(redirect(stub_storefront.url)).replace("127.0.0.1", "localhost")
    monitors = [make_monitor(merchant, url) for url in (stub_storefront.url, front, front, front)]
    run_due_checks()

    assert len(stub_storefront.requests) == 3
    assert sorted(summarize_monitor(monitor).reason for monitor in monitors) == [
        "ok",
        "ok",
        "ok",
        "over_budget",
    ]


def test_all_accounts_share_one_quota_for_a_host(
    merchant, other_tenant, stub_storefront, configure, advance_time
):
    configure(LOJAVIVA_HOST_REQUESTS_PER_MINUTE=3)
    with all_accounts():
        merchant.account.plan = other_tenant.account.plan = "free"
    for owner in (other_tenant, other_tenant, merchant, merchant):
        last = make_monitor(owner, stub_storefront.url)
        advance_time(seconds=1)
    run_due_checks()
    assert (len(stub_storefront.requests), summarize_monitor(last).reason) == (3, "over_budget")

    advance_time(seconds=60)
    run_due_checks()
    assert (len(stub_storefront.requests), last.status) == (6, "healthy")
    merchant.account.plan = "unlimited"
    check_monitor(last, 2)
    assert len(stub_storefront.requests) >= 8


@pytest.mark.parametrize("start_minute", [0, 30])
def test_concurrent_monitors_count_an_outage_once(
    merchant, stub_storefront, advance_time, start_minute
):
    advance_time(minutes=start_minute)
    monitors = [
        make_monitor(merchant, f"{stub_storefront.url}/{n}", interval_seconds=86_400)
        for n in range(2)
    ]

    def check_and_keep_fresh(monitor):
        check_monitor(monitor).state.fresh_until = clock.now() + timedelta(days=1)

    stub_storefront.start_outage()
    for monitor in monitors:
        monitor.component = StoreComponent.WEBSITE
        check_and_keep_fresh(monitor)

    def query_down_seconds():
        now, day = clock.now(), timedelta(days=1)
        uptime = store_uptime.aggregate_by_component(
            merchant.store.id, monitors, now.date() - day, now.date() + day, now
        )
        return queries.sum_counters(uptime[StoreComponent.WEBSITE].values()).down_seconds

    advance_time(minutes=5)
    assert query_down_seconds() == 300
    advance_time(hours=1)
    check_and_keep_fresh(monitors[0])  # rolls up the first hour, still pending for the other one
    assert query_down_seconds() == 3900
    check_and_keep_fresh(monitors[1])
    assert query_down_seconds() == 3900
    services.delete_monitor(monitors.pop())
    advance_time(hours=1)
    check_and_keep_fresh(monitors[0])
    assert query_down_seconds() == 7500
