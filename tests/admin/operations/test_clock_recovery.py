"""Recovery from a clock that ran ahead. The clock is simulated in this process."""

from datetime import timedelta
from itertools import count

import pytest
from sqlalchemy import func, select
from werkzeug import Response

from app.admin.operations import clock_recovery, liveness
from app.admin.operations.health_snapshot import collect_health_snapshot
from app.alerts.models import Delivery
from app.alerts.outbox.deliveries import enqueue_message
from app.connections.models import Connection
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.core.work.queue import Task, TaskSchedule, get_queue, get_redis
from app.monitoring.models import Check, CheckGap
from app.monitoring.queries import MonitorFilters, count_monitors_by_group
from app.platforms.types import Marketplace
from jobs.scheduler import enqueue_due_tasks
from tests.alerts.helpers import get_owner_email_channel
from tests.support.alerts import build_localized_text
from tests.support.monitors import check_monitor, make_monitor, run_due_checks

OFFSET = timedelta(hours=3)


@pytest.fixture
def poll_watermark(merchant, time_machine):
    time_machine.move_to(clock.now(), tick=False)
    watcher = clock_recovery.ClockWatcher()
    monotonic_times = count(0, clock_recovery.POLL_INTERVAL_SECONDS)

    def poll(poll_count=1):
        db.session.commit()
        for _ in range(poll_count):
            watcher.poll_watermark(next(monotonic_times))
        db.session.expire_all()

    return poll


def enqueue_delayed_message(delay):
    delivery = enqueue_message(get_owner_email_channel(), str(delay), build_localized_text("Hi"))
    delivery.due_at = clock.now() + delay
    db.session.commit()
    return delivery.id


def test_monitor_is_unknown_then_checked_again(merchant, serve, time_machine, poll_watermark):
    monitor = check_monitor(make_monitor(merchant, serve(Response("<html>Shop</html>"))))
    time_machine.shift(OFFSET)
    run_due_checks()
    assert monitor.status == "healthy"
    time_machine.shift(-OFFSET)
    assert monitor.status == "unknown"
    assert count_monitors_by_group(MonitorFilters(), clock.now())["unknown"] == 1
    assert run_due_checks().startswith("0 checks")
    poll_watermark()
    snapshot = collect_health_snapshot()
    assert (snapshot.stale_monitor_count, snapshot.is_clock_skewed) == (1, True)

    poll_watermark(2)
    time_machine.shift(1)
    assert monitor.status == "unknown"
    assert run_due_checks().startswith("1 checks")
    assert monitor.status == "healthy"
    with all_accounts():
        assert db.session.scalar(select(func.max(Check.at))) == clock.now()
        assert db.session.scalar(select(func.max(CheckGap.ended_at))) <= clock.now()
    assert collect_health_snapshot().stale_monitor_count == 0


def test_other_work_is_rewound_once(merchant, time_machine, poll_watermark):
    heartbeat = make_monitor(merchant, kind="heartbeat")
    time_machine.shift(OFFSET)
    delays = timedelta(minutes=5), timedelta(hours=4)
    delivery_ids = [enqueue_delayed_message(delay) for delay in delays]
    heartbeat.state.kind_state = {"pinged_at": clock.now().isoformat()}
    connection = Connection(
        account_id=merchant.store.account_id,
        marketplace=Marketplace("mercadolivre"),
        seller_id="1",
        credentials={},
        synced_at=clock.now(),
        cooldown_until=clock.now() + timedelta(minutes=1),
    )
    db.session.add(connection)
    poll_watermark()
    time_machine.shift(-OFFSET)
    poll_watermark(8)
    now = clock.now()
    assert tuple(db.session.get(Delivery, id_).due_at - now for id_ in delivery_ids) == delays
    assert connection.cooldown_until == now + timedelta(minutes=1)
    assert connection.synced_at < now
    assert connection.status == "active"
    assert now.fromisoformat(heartbeat.state.kind_state["pinged_at"]) == now


def test_repair_waits_while_a_worker_is_ahead(time_machine, poll_watermark):
    delivery_id = enqueue_delayed_message(timedelta(hours=4))
    due_at = db.session.get(Delivery, delivery_id).due_at
    for _ in range(5):
        time_machine.shift(OFFSET + timedelta(seconds=5))
        liveness.record_worker_liveness(["checks"])
        time_machine.shift(-OFFSET)
        poll_watermark()
    assert db.session.get(Delivery, delivery_id).due_at == due_at
    poll_watermark(2)
    assert db.session.get(Delivery, delivery_id).due_at < due_at


def test_small_correction_changes_nothing(time_machine, poll_watermark):
    delivery_id = enqueue_delayed_message(timedelta(hours=4))
    due_at = db.session.get(Delivery, delivery_id).due_at
    poll_watermark()
    time_machine.shift(-20)
    poll_watermark(5)
    assert db.session.get(Delivery, delivery_id).due_at == due_at


def test_redis_keys_that_expire_late_neither_delay_tasks_nor_prove_liveness(app, time_machine):
    schedule = TaskSchedule(Task("example.task", "sync-a", "a"), interval=timedelta(minutes=1))
    enqueue_due_tasks([schedule])
    get_queue("sync-a").empty()
    liveness.record_worker_liveness(["sync-a"])
    for key in (*get_redis().keys("lojaviva:schedule:*"), "lojaviva:liveness:queue:sync-a"):
        get_redis().expire(key, OFFSET)
    time_machine.move_to(clock.now() - OFFSET)
    readiness = liveness.check_readiness()
    assert (readiness["scheduler"], readiness["workers"]) == (False, False)
    enqueue_due_tasks([schedule])
    enqueue_due_tasks([schedule])
    assert get_queue("sync-a").count == 1
