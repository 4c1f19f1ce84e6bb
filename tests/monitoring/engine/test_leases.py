from contextlib import closing
from datetime import timedelta

import time_machine

from app.core import clock
from app.core.db import db
from app.monitoring.engine import runner
from app.monitoring.engine.leases import LEASE_DURATION
from app.monitoring.services import update_monitor
from tests.monitoring.conftest import list_incidents
from tests.support.monitors import check_monitor, make_monitor, run_due_checks
from tests.support.servers import find_free_port


def test_an_edited_monitor_is_not_green_once_its_new_check_is_overdue(merchant, stub_storefront):
    monitor = check_monitor(make_monitor(merchant, stub_storefront.url, interval_seconds=86_400))
    update_monitor(monitor, interval_seconds=60)
    assert not monitor.is_stale
    with time_machine.travel(clock.now() + timedelta(minutes=2)):
        assert monitor.status == "unknown"


def test_a_check_keeps_its_lease_until_it_is_saved(merchant, monkeypatch):
    monitor = make_monitor(merchant, f"http://127.0.0.1:{find_free_port()}", failures_to_open=1)
    with (
        time_machine.travel(clock.now(), tick=False) as time,
        closing(runner.CheckRunner()) as slow,
    ):
        with monkeypatch.context() as backlog:
            backlog.setattr(slow, "_save_incident_batch", lambda: None)
            slow.run_while(lambda: not slow.outcomes)
            for _ in range(3):
                time.shift(LEASE_DURATION * 0.6)
                slow.run_while(lambda: False)
        slow.drain()
    db.session.expire_all()
    assert (slow.outcomes.total(), len(list_incidents()), monitor.status) == (1, 1, "down")


def test_an_evaluation_error_affects_only_its_check(merchant, stub_storefront, monkeypatch):
    poisoned, other = (make_monitor(merchant, f"{stub_storefront.url}/{n}") for n in range(2))
    evaluate_check, poisoned_id = runner.evaluate_check, poisoned.id
    monkeypatch.setattr(
        runner,
        "evaluate_check",
        lambda check: evaluate_check(None if check.monitor.id == poisoned_id else check),
    )
    run_due_checks()
    assert poisoned.state.last_checked_at is None
    assert other.state.last_checked_at
