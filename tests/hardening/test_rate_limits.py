"""The plan's limits on API calls and downloads."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from redis import Redis

from app.accounts.plans import PLANS
from app.core.db import db
from app.core.rate_limits import BatchedRateLimiter, TooManyAttemptsError
from tests.support.application import record_queries

ACCOUNT_PATH = "/api/v1/account"


@pytest.fixture
def small_plan(merchant, monkeypatch):
    small = replace(PLANS["free"], api_calls_per_minute=60, downloads_per_hour=2)
    monkeypatch.setitem(PLANS, "free", small)
    merchant.account.plan = "free"


def count_write_statements(statements):
    return sum("rate_counts" in statement for statement in statements)


def test_it_rejects_api_calls_past_the_rate_with_few_writes_and_no_redis(
    small_plan, alert_timeline, merchant, other_tenant, monkeypatch
):
    with other_tenant.enter_scope():
        other_tenant.account.plan = "free"
    with monkeypatch.context() as away, record_queries() as statements:
        away.delattr(Redis, "execute_command")
        responses = [merchant.api.get(ACCOUNT_PATH) for _ in range(70)]
    assert [response.status_code for response in responses] == [200] * 60 + [429] * 10
    assert (responses[-1].headers["Retry-After"], count_write_statements(statements)) == ("60", 3)
    assert "Try again in" in responses[-1].json["message"]
    assert other_tenant.api.get(ACCOUNT_PATH).status_code == 200
    assert merchant.client.get("/stores").status_code == 200
    alert_timeline.advance_time(seconds=60)
    assert merchant.api.get(ACCOUNT_PATH).status_code == 200


def test_it_shares_one_rate_among_processes_and_threads(app, alert_timeline):
    processes = [BatchedRateLimiter("calls", 1, "95/minute", 10) for _ in range(3)]

    def try_attempt(index):
        with app.app_context():
            try:
                processes[index % 3].consume_attempt()
            except TooManyAttemptsError:
                return False
            return True

    db.session.commit()
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(try_attempt, range(300))) == 95


def test_it_rejects_downloads_past_the_rate(small_plan, alert_timeline, merchant):
    responses = [merchant.client.get(f"/orders/export.{kind}") for kind in ("csv", "xlsx") * 2]
    assert [response.status_code for response in responses] == [200, 200, 429, 429]
    assert responses[-1].headers["Retry-After"] == "3600"


def test_it_counts_nothing_on_the_unlimited_plan(merchant):
    with record_queries() as statements:
        assert merchant.api.get(ACCOUNT_PATH).status_code == 200
        assert merchant.client.get("/orders/export.csv").status_code == 200
    assert count_write_statements(statements) == 0
