"""The executor interface: serialization, no database access, and leasing by executor."""

import time
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest
from sqlalchemy import select
from werkzeug.utils import redirect

from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.monitoring.engine import leases
from app.monitoring.engine.executors.base import CheckRequest
from app.monitoring.engine.executors.http import HttpExecutor
from app.monitoring.engine.runner import CheckRunner
from app.monitoring.heartbeats.services import record_ping
from app.monitoring.kinds import page
from app.monitoring.kinds.registry import KINDS
from app.monitoring.models import HostQuota
from app.monitoring.reasons.common import OK
from app.monitoring.results import CheckResult
from tests.support.monitors import make_monitor, run_due_checks


class SerializingExecutor(HttpExecutor):
    """Passes requests and results through JSON, with the database session disabled."""

    def start_check(self, request):
        decoded = msgspec.json.decode(msgspec.json.encode(request), type=CheckRequest)
        assert decoded == request
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(db, "session", None)
            super().start_check(decoded)

    def poll_results(self, timeout_seconds):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(db, "session", None)
            results = super().poll_results(timeout_seconds)
        return [
            (request, CheckResult.decode_json(result.encode_json())) for request, result in results
        ]


class SlowExecutor:
    """Ends its checks only once `is_finished` is set."""

    name = "slow"
    max_concurrent_checks = 1

    def __init__(self, host_quotas):
        self.requests, self.is_finished = [], False

    def start_check(self, request):
        self.requests.append(request)

    def poll_results(self, timeout_seconds):
        if not self.is_finished:
            time.sleep(timeout_seconds)
            return []
        requests, self.requests = self.requests, []
        return [(request, OK()) for request in requests]

    def is_saturated(self):
        return False

    def close(self):
        self.requests.clear()


def test_checks_cross_a_json_boundary_with_no_database_access(
    merchant, stub_storefront, woocommerce_storefront, serve, time_machine
):
    with all_accounts():
        merchant.account.plan = "free"
    redirector_url = serve(redirect(stub_storefront.url)).replace("127.0.0.1", "localhost")
    heartbeat = make_monitor(merchant, kind="heartbeat")
    record_ping(heartbeat, failed=False)
    time_machine.move_to(clock.now() + timedelta(hours=2))
    checkout = make_monitor(merchant, woocommerce_storefront.url, "checkout")
    monitors = [
        heartbeat,
        checkout,
        make_monitor(merchant, redirector_url, keyword="Pix"),
        make_monitor(merchant, stub_storefront.url, "api", headers={"X-Key": "s3cret"}),
    ]
    with closing(CheckRunner(SerializingExecutor)) as runner:
        runner.run_while(lambda: False)
        runner.drain()
    db.session.expire_all()
    reasons = [monitor.reason.name for monitor in monitors]
    assert reasons == ["ping_late", "can_buy", "keyword_missing", "ok"]
    assert checkout.state.kind_state.keys() == {
        "shop",
        "product",
        "usual",
        "verified_scripts",
        "assets",
    }
    assert "s3cret" in [request.headers.get("X-Key") for request in stub_storefront.requests]


def test_redirect_quotas_are_shared_through_the_database(app, configure, time_machine):
    configure(LOJAVIVA_HOST_REQUESTS_PER_MINUTE=3)
    time_machine.move_to(clock.now(), tick=False)
    first, second = leases.HostQuotaCache(), leases.HostQuotaCache()
    assert [first.consume_quota("a.example", 1) for _ in range(2)] == [True, True]
    first.flush_pending()
    assert second.consume_quota("a.example", 1)
    second.flush_pending()
    with all_accounts():
        assert db.session.scalar(select(HostQuota.requests)) == 3
    assert not second.consume_quota("a.example", 1)
    second.flush_pending()
    time_machine.shift(timedelta(minutes=1))
    assert second.consume_quota("a.example", 1)


def test_a_runner_leases_only_its_executors_monitors_and_renews_their_leases(
    merchant, stub_storefront, monkeypatch, time_machine
):
    monkeypatch.setitem(KINDS, "slow", replace(page.KIND, name="slow", executor="slow"))
    leases._resolve_kind_and_policy.cache_clear()
    first, second = (make_monitor(merchant, stub_storefront.url, "slow") for _ in range(2))
    make_monitor(merchant, stub_storefront.url)
    assert run_due_checks().startswith("1 checks")
    make_monitor(merchant, stub_storefront.url)

    with closing(CheckRunner(SlowExecutor)) as runner:
        executor = runner._executor
        runner.run_while(lambda: not executor.requests)
        for _ in range(12):
            time_machine.move_to(clock.now() + timedelta(seconds=10))
            runner.run_while(lambda: False)
            db.session.expire_all()
            assert first.state.leased_until > clock.now()
        assert [request.monitor_id for request in executor.requests] == [first.id]
        executor.is_finished = True
        runner.drain()
    db.session.expire_all()
    assert (first.status, second.state.last_checked_at) == ("healthy", None)
    assert len(stub_storefront.requests) == 1
