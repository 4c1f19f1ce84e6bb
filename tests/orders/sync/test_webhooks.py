"""Verification and handling of order webhooks."""

import pytest
from sqlalchemy import select
from structlog.testing import capture_logs

from app.core.db import db
from app.core.work.queue import get_queue, get_redis
from app.demo.simulators.marketplaces.base import CATALOG, Line
from app.orders.models import InboxEntry
from app.orders.sync import pending_fetches
from app.orders.sync.models import PendingFetch
from tests.support.marketplaces import connect_marketplace, get_orders_by_number

pytestmark = pytest.mark.usefixtures("short_backfill")


def post_unsigned_webhook(client, simulator, **changes):
    ids = {"user_id": simulator.seller_id, "application_id": simulator.app_id}
    return client.post("/webhooks/mercadolivre", json=ids | {"resource": "/orders/1"} | changes)


def list_pending_keys():
    return db.session.scalars(select(PendingFetch.key)).all()


def test_it_responds_without_api_calls_and_fetches_once(merchant, marketplace_simulator, sync):
    connect_marketplace(merchant, marketplace_simulator)
    sync()
    marketplace_simulator.calls.clear()
    get_redis().flushdb()
    sale = marketplace_simulator.create_sale()
    marketplace_simulator.outbox *= 5

    with capture_logs() as logs:
        assert marketplace_simulator.deliver_webhooks() == [200] * 5
    assert not marketplace_simulator.calls
    assert get_queue(f"sync-{marketplace_simulator.slug}").count == 1

    sync()
    order = get_orders_by_number()[sale.id]
    assert (marketplace_simulator.calls["order"], len(order.history)) == (1, 1)
    assert order.correlation_id == logs[-1]["correlation_id"]


def test_a_shipment_webhook_updates_every_order_of_its_pack(merchant, mercadolivre, sync):
    sale = mercadolivre.create_sale(Line(CATALOG[1]), Line(CATALOG[2]))
    connect_marketplace(merchant, mercadolivre)
    sync()
    mercadolivre.advance_sale(sale, "shipped")
    mercadolivre.outbox = mercadolivre.outbox[-1:]

    mercadolivre.deliver_webhooks()
    sync()

    assert [order.status for order in get_orders_by_number().values()] == ["shipped", "shipped"]


def test_it_rejects_a_webhook_made_with_other_keys(merchant, marketplace_simulator):
    connect_marketplace(merchant, marketplace_simulator)
    marketplace_simulator.create_sale()
    (
        marketplace_simulator.app_id,
        marketplace_simulator.app_secret,
        marketplace_simulator.push_key,
    ) = "1", "ANOTHERAPPSECRET0123", "another"

    assert marketplace_simulator.deliver_webhooks() == [403]
    assert not list_pending_keys()


def test_it_rejects_an_old_shein_signature(merchant, shein, sync, anonymous_client):
    connect_marketplace(merchant, shein)
    signed = shein.build_webhook("order", shein.create_sale())
    body = {"eventData": signed["files"]["eventData"][1]}
    assert (
        anonymous_client.post("/webhooks/shein", headers=signed["headers"], data=body).status_code
        == 200
    )

    sync.skip(hours=2)

    assert (
        anonymous_client.post("/webhooks/shein", headers=signed["headers"], data=body).status_code
        == 403
    )


@pytest.mark.parametrize("slug", ["mercadolivre", "shopee"])
def test_it_rejects_a_malformed_body(slug, mercadolivre, shopee, anonymous_client):
    for body in (b"", b"[]", b"null", b'{"code": 3}', b"\xff\x00", b"[" * 100_000):
        assert anonymous_client.post(f"/webhooks/{slug}", data=body).status_code == 403
    assert anonymous_client.post(f"/webhooks/{slug}", data=b" " * 2**21).status_code == 413


def test_it_accepts_the_platforms_url_verification_requests(shopee, shein, anonymous_client):
    for response in (
        anonymous_client.post("/webhooks/shopee", json={"code": 0}),
        anonymous_client.post("/webhooks/shein"),
    ):
        assert (response.status_code, response.data) == (200, b"")


def test_it_ignores_other_sellers_topics_and_paths(merchant, mercadolivre, anonymous_client):
    connect_marketplace(merchant, mercadolivre)
    others = [{"user_id": "5\0"}, {"resource": "/items/MLB1"}, {"resource": "/orders/1/../../me"}]

    assert [
        post_unsigned_webhook(anonymous_client, mercadolivre, **other).status_code
        for other in others
    ] == [200] * 3
    assert not list_pending_keys()


def test_a_webhook_for_a_nonexistent_order_stores_nothing(
    merchant, mercadolivre, anonymous_client, sync
):
    connection = connect_marketplace(merchant, mercadolivre)
    post_unsigned_webhook(anonymous_client, mercadolivre)

    sync(seconds=30)

    assert not db.session.scalars(select(InboxEntry)).all()
    assert not db.session.scalars(
        select(PendingFetch).where(PendingFetch.due_at.is_not(None))
    ).all()
    assert connection.status == "active"


def test_it_limits_pending_webhook_fetches(merchant, mercadolivre, anonymous_client, monkeypatch):
    monkeypatch.setattr(pending_fetches, "MAX_PENDING_WEBHOOK_FETCHES", 2)
    connect_marketplace(merchant, mercadolivre)

    for number in range(4):
        post_unsigned_webhook(anonymous_client, mercadolivre, resource=f"/orders/{number}")

    assert len(list_pending_keys()) == 2


def test_a_keyed_webhook_url_accepts_only_its_sellers_events(merchant, mercadolivre):
    connection = connect_marketplace(merchant, mercadolivre)
    shared, sale = mercadolivre.webhook_url, mercadolivre.create_sale()

    def send(key):
        mercadolivre.webhook_url, mercadolivre.outbox = f"{shared}/{key}", [("order", sale)]
        return mercadolivre.deliver_webhooks(), list_pending_keys()

    assert send("unknown") == ([403], [])
    real, mercadolivre.seller_id = mercadolivre.seller_id, "5"
    assert send(connection.webhook_key) == ([200], [])
    mercadolivre.seller_id = real
    assert send(connection.webhook_key) == ([200], [sale.id])
