"""Token refresh, the circuit breaker and connection incidents."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from app.connections import health
from app.connections.adapter_calls import MAX_CONCURRENT_REFRESHES, CooldownError, call_adapter
from app.connections.services import connect_seller
from app.core import clock
from app.core.db import db
from app.core.http.errors import RateLimitedError, TransientError, UnauthorizedError
from app.incidents.models import Incident
from app.platforms.base import Seller
from app.platforms.registry import ADAPTERS
from tests.support.marketplaces import (
    connect_marketplace,
    get_orders_by_number,
    on_every_marketplace,
)
from tests.support.servers import wait_until

pytestmark = pytest.mark.usefixtures("short_backfill")
with_refresh_tokens = pytest.mark.parametrize(
    "marketplace_simulator", ["mercadolivre", "shopee"], indirect=True
)


def fetch_stock(connection):
    return call_adapter(connection.id, lambda adapter, seller: adapter.fetch_stock(seller))


def list_incidents():
    return [
        (incident.kind, incident.title["en"], incident.resolved_at is not None)
        for incident in db.session.scalars(select(Incident))
    ]


@with_refresh_tokens
def test_two_workers_refreshing_at_once_make_one_refresh(app, merchant, marketplace_simulator):
    connection = connect_marketplace(merchant, marketplace_simulator)
    old, barrier = connection.credentials, threading.Barrier(2)
    marketplace_simulator.expire_tokens()

    def fetch_stock_concurrently(adapter, seller):
        if seller.credentials == old:
            barrier.wait(60)
        return adapter.fetch_stock(seller)

    def run_worker(_):
        with app.app_context(), merchant.enter_scope():
            return call_adapter(connection.id, fetch_stock_concurrently)

    with ThreadPoolExecutor(2) as pool:
        assert all(pool.map(run_worker, range(2)))
    assert marketplace_simulator.refresh_count == 1
    db.session.refresh(connection)
    assert not connection.auth_failed_at


@with_refresh_tokens
def test_it_saves_new_tokens_before_using_them(merchant, marketplace_simulator, sync):
    connection = connect_marketplace(merchant, marketplace_simulator)
    sync.skip(hours=6)

    def crash(adapter, seller):
        raise SystemExit

    with pytest.raises(SystemExit):
        call_adapter(connection.id, crash)
    db.session.rollback()

    assert fetch_stock(connection)
    assert marketplace_simulator.refresh_count == 1


@with_refresh_tokens
def test_a_token_endpoint_failure_is_transient(merchant, marketplace_simulator):
    connection = connect_marketplace(merchant, marketplace_simulator)
    marketplace_simulator.expire_tokens()
    marketplace_simulator.failures.extend([None, 500])

    with pytest.raises(TransientError):
        fetch_stock(connection)

    assert fetch_stock(connection)


def test_invalid_app_keys_or_a_blocked_ip_open_no_incident(merchant, mercadolivre, shopee, shein):
    connections = [
        connect_marketplace(merchant, simulator) for simulator in (mercadolivre, shopee, shein)
    ]
    mercadolivre.expire_tokens()
    mercadolivre.app_secret = shopee.app_secret = "rotated"
    shein.is_ip_allowed = False

    for connection in connections:
        with pytest.raises(TransientError):
            fetch_stock(connection)

    assert not list_incidents()


@pytest.mark.parametrize(
    ("error", "message", "failure"),
    [
        ("error_auth", "System error, please try again later.", TransientError),
        ("error_auth", "partner_id is invalid", TransientError),
        ("error_param", "Timestamp is expired.", TransientError),
        ("error_auth", "Invalid access_token.", UnauthorizedError),
    ],
)
def test_it_classifies_shopee_errors_by_message(merchant, shopee, error, message, failure):
    connection, shopee.forced_error = connect_marketplace(merchant, shopee), (error, message)

    with pytest.raises(failure):
        fetch_stock(connection)

    assert bool(list_incidents()) is (failure is UnauthorizedError)


def test_a_hanging_token_endpoint_does_not_exhaust_the_pool(app, merchant, shopee):
    blocked_calls, release_event = [], threading.Event()
    shopee.app.view_functions["refresh"] = lambda: (
        (blocked_calls.append(release_event) or release_event.wait(60)) and ("", 500)
    )
    expired = [Seller(str(n), {"refresh_token": "r"}, clock.now()) for n in range(8)]
    connections = [connect_seller(ADAPTERS["shopee"], seller) for seller in expired]
    db.session.commit()
    started = threading.Barrier(len(connections) + 1)

    def run_worker(connection):
        with app.app_context(), merchant.enter_scope(), pytest.raises(TransientError):
            started.wait(60)
            fetch_stock(connection)

    with ThreadPoolExecutor(len(connections)) as pool:
        outcomes = pool.map(run_worker, connections)
        try:
            started.wait(60)
            wait_until(
                lambda: (
                    len(blocked_calls) == db.engine.pool.checkedout() == MAX_CONCURRENT_REFRESHES
                ),
                10,
            )
        finally:
            release_event.set()
    assert len(list(outcomes)) == len(blocked_calls) == 8


def test_it_respects_retry_after(merchant, marketplace_simulator, sync):
    connection = connect_marketplace(merchant, marketplace_simulator)
    marketplace_simulator.retry_after = 120
    marketplace_simulator.failures.append(429)
    with pytest.raises(RateLimitedError):
        fetch_stock(connection)
    marketplace_simulator.calls.clear()

    sync(seconds=60)
    assert not marketplace_simulator.calls

    sync(seconds=70)
    assert connection.status == "active"


def test_the_breaker_opens_for_one_connection_and_closes_again(merchant, other_tenant, shein, sync):
    connection, other = (
        connect_marketplace(merchant, shein),
        connect_marketplace(other_tenant, shein),
    )
    shein.failures.extend([500] * 5)
    for _ in range(5):
        with pytest.raises(TransientError, match="http_500"):
            fetch_stock(connection)

    with pytest.raises(CooldownError):
        fetch_stock(connection)
    with other_tenant.enter_scope():
        assert fetch_stock(other)

    sync.skip(seconds=13)
    assert fetch_stock(connection)
    assert connection.consecutive_failures == 0


@on_every_marketplace
def test_revoked_access_stops_calls_until_reconnection(merchant, marketplace_simulator, sync):
    connection = connect_marketplace(merchant, marketplace_simulator)
    sync()
    marketplace_simulator.revoke_access()
    sync(minutes=6)
    assert list_incidents() == [("connection", f"{connection.name} is disconnected", False)]
    assert "Reconnect" in merchant.client.get("/connections").page_text

    marketplace_simulator.calls.clear()
    missed = marketplace_simulator.create_sale()
    marketplace_simulator.deliver_webhooks()
    sync.skip(hours=5)
    sync()
    with pytest.raises(UnauthorizedError):
        fetch_stock(connection)
    assert not marketplace_simulator.calls

    assert connect_marketplace(merchant, marketplace_simulator).id == connection.id
    sync()
    assert list(get_orders_by_number()) == [missed.id]
    assert list_incidents() == [("connection", f"{connection.name} is disconnected", True)]


def test_a_stale_sync_opens_one_incident_and_resolves_it(merchant, shopee, sync):
    connection = connect_marketplace(merchant, shopee)
    sync()
    shopee.failure_rate = 1
    for _ in range(5):
        sync.skip(minutes=11)
        sync()
        health.check_stale_connections(clock.now())
    title = f"Orders from {connection.name} may be missing"
    assert list_incidents() == [("connection", title, False)]

    shopee.failure_rate = 0
    sync(minutes=12)

    assert list_incidents() == [("connection", title, True)]
    assert connection.status == "active"


def test_lojaviva_downtime_opens_no_incident(merchant, shopee, sync):
    connection = connect_marketplace(merchant, shopee)
    sync()
    sync.skip(hours=8)

    assert connection.status == "stale"
    assert health.check_stale_connections(clock.now()) == 1
    sync()
    assert health.check_stale_connections(clock.now()) == 0

    assert (list_incidents(), connection.status) == ([], "active")
