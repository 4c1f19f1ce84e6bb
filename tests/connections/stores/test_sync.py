"""Order sync and stock fetches against each store platform's simulator."""

import random
from datetime import timedelta

import pytest

from app.connections.adapter_calls import call_adapter
from app.core import clock
from app.core.curl import run_probe
from app.core.db import db
from app.demo import exports as exported
from app.demo.exports import EXPORT_FORMATS
from app.demo.simulators.marketplaces.base import Line
from app.demo.simulators.storefronts.base import build_simple_product
from app.incidents.services import select_open_incidents
from app.platforms.registry import STOREFRONTS
from app.platforms.storefront.base import StorefrontSite
from tests.connections.stores.helpers import connect_store, create_sale, get_order_number
from tests.orders.imports.helpers import import_file, query_revenue
from tests.orders.sync.test_convergence import (
    EXPECTED_STATUSES,
    STATE_TRANSITIONS,
    create_random_sale,
)
from tests.support.marketplaces import get_orders_by_number


def get_expected_order(simulator, sale):
    status = EXPECTED_STATUSES["paid" if sale.stage == "packed" else sale.stage]
    if (simulator.slug, status) == ("woocommerce", "delivered"):
        status = "shipped"
    in_full = (
        0 if simulator.slug == "nuvemshop" else sale.total
    )  # its status takes it out of revenue
    return status, sale.total, in_full if sale.stage == "returned" else sale.refunded


def get_stored_orders():
    return {
        n: (o.status, o.total_cents, o.refunded_cents) for n, o in get_orders_by_number().items()
    }


def get_expected_orders(simulator):
    return {
        get_order_number(simulator, sale): get_expected_order(simulator, sale)
        for sale in simulator.list_sales()
    }


def test_it_converges_on_the_shops_orders_through_every_fault(merchant, store_api, sync):
    rng = random.Random(3)
    for days, stage in [(59, "delivered"), (45, "cancelled"), (14, "returned"), (1, "paid")]:
        create_random_sale(store_api, rng, stage=stage, at=clock.now() - timedelta(days=days))
    store_api.outbox.clear()
    connection = connect_store(merchant, store_api)

    for _ in range(3):
        for sale in store_api.list_sales():
            if sale.stage in STATE_TRANSITIONS and rng.random() < 0.7:
                store_api.advance_sale(sale, rng.choice(STATE_TRANSITIONS[sale.stage]))
        create_random_sale(store_api, rng, stage="unpaid")
        store_api.refund_sale(create_sale(store_api))
        store_api.failures.extend([None, 429, None, 500])
        assert set(store_api.deliver_webhooks(drop=0.4, repeat=0.4, reorder=True)) <= {200}
        sync(minutes=2)
    sync.skip(hours=2)
    sync(minutes=6)

    assert get_stored_orders() == get_expected_orders(store_api)
    assert not store_api.failures
    assert (connection.status, connection.backfill_percent) == ("active", None)
    assert {order.store_id for order in get_orders_by_number().values()} == {merchant.store.id}
    assert store_api.name in merchant.client.get("/orders").page.css_first(".tabs").text()


def test_a_webhook_needs_no_poll_and_an_invalid_signature_is_rejected(
    merchant, store_api, sync, short_backfill
):
    connect_store(merchant, store_api)
    sync()
    sale = create_sale(store_api)
    assert store_api.deliver_webhooks() == [200]
    sync()
    assert get_stored_orders() == get_expected_orders(store_api)

    store_api.app_secret = store_api.webhook_secret = "another"
    store_api.advance_sale(sale, "cancelled")
    assert store_api.deliver_webhooks() == [401 if store_api.slug == "shopify" else 403]
    sync()
    assert get_stored_orders()[get_order_number(store_api, sale)][0] == "ready_to_ship"


def test_it_asks_to_reconnect_and_then_fetches_what_it_missed(
    merchant, store_api, sync, short_backfill
):
    connection = connect_store(merchant, store_api)
    sync()
    webhook, subscribed = store_api.webhook_url, list(store_api.subscriptions)
    store_api.revoke_access()
    create_sale(store_api)
    sync(minutes=6)
    assert (connection.status, get_stored_orders()) == ("needs_reconnect", {})
    assert [incident.kind for incident in db.session.scalars(select_open_incidents())] == [
        "connection"
    ]

    sync.skip(hours=5)
    connect_store(merchant, store_api)
    sync()

    assert (connection.status, connection.last_error) == ("active", None)
    assert get_stored_orders() == get_expected_orders(store_api)
    assert (store_api.webhook_url, store_api.subscriptions) == (webhook, subscribed)


def test_it_reads_a_history_of_several_pages(merchant, store_api, sync, short_backfill):
    for minutes in range(210 if store_api.slug == "nuvemshop" else 55):
        create_sale(store_api, stage="shipped", at=clock.now() - timedelta(days=1, minutes=minutes))
    connect_store(merchant, store_api)
    sync()

    assert get_stored_orders() == get_expected_orders(store_api)


def as_exported(simulator, sale):
    lines = [
        exported.Line(x.sku or "", x.product.title, x.quantity, x.price, refunded_units=x.refunded)
        for x in sale.lines
    ]
    number, status = get_order_number(simulator, sale), get_expected_order(simulator, sale)[0]
    return exported.Sale(number, sale.placed_at, status, tuple(lines), sale.voucher, sale.freight)


@pytest.mark.parametrize("first", ["import", "connect"])
def test_the_export_and_the_api_agree_to_the_cent(
    merchant, hosted_store_api, sync, short_backfill, first
):
    rng = random.Random(5)
    for stage in EXPECTED_STATUSES:
        create_random_sale(hosted_store_api, rng, stage=stage, at=clock.now() - timedelta(hours=3))
    refunded = int(hosted_store_api.slug == "shopify")  # Nuvemshop's export gives no amount for it
    hosted_store_api.create_sale(
        Line(hosted_store_api.products[2], 3, 333, refunded), voucher=501, stage="shipped"
    )
    file = EXPORT_FORMATS[hosted_store_api.slug].render_file(
        as_exported(hosted_store_api, sale) for sale in hosted_store_api.list_sales()
    )
    steps = {
        "import": lambda: import_file(merchant, file, storeId=merchant.store.id),
        "connect": lambda: (connect_store(merchant, hosted_store_api), sync()),
    }

    def query_amounts():
        orders = get_orders_by_number().items()
        return {n: (o.id, o.total_cents, o.refunded_cents) for n, o in orders}, query_revenue()

    steps.pop(first)()
    before = query_amounts()
    steps.popitem()[1]()

    assert query_amounts() == before
    assert get_stored_orders() == get_expected_orders(hosted_store_api)


def test_stock_has_the_keys_of_the_public_catalogue(merchant, store_api, start_storefront):
    shop = start_storefront(store_api.slug)
    public = run_probe(
        STOREFRONTS[store_api.slug].fetch_stock(StorefrontSite(store_api.slug, f"{shop.url}/"))
    )
    store_api.catalog += [
        build_simple_product(n, f"extra-{n}", "Extra", 100, 1) for n in range(100, 360)
    ]
    connection = connect_store(merchant, store_api)
    store_api.failures.extend([None, 429] if store_api.slug == "shopify" else [])

    levels = call_adapter(connection.id, lambda adapter, seller: adapter.fetch_stock(seller))

    def get_public_fields(levels):
        return {x.key: (x.sku, x.title, x.in_stock, x.on_sale) for x in levels if int(x.key) < 100}

    assert get_public_fields(levels) == get_public_fields(public)
    assert {x.key: x.quantity for x in levels} == {
        str(variant.id): variant.stock
        for product in store_api.catalog
        for variant in product.variants
    }
