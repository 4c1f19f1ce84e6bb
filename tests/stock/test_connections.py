"""Stock fetched through marketplace and store connections."""

from app.admin.operations import queues
from app.connections.services import delete_connection
from app.core.db import db
from app.core.tenancy import select_for_account
from app.stock.models import StockSource
from jobs.tasks.stock import close_orphaned_incidents
from tests.connections.stores import helpers
from tests.stock.conftest import (
    get_items_by_sku,
    get_states_by_sku,
    list_incidents,
    run_stock_check,
)
from tests.support.marketplaces import connect_marketplace
from tests.support.monitors import make_monitor
from tests.support.stock import fetch_due_stock


def test_it_fetches_marketplace_stock_once_connected(merchant, marketplace_simulator, sync):
    connection = connect_marketplace(merchant, marketplace_simulator)
    fetch_due_stock()
    assert get_states_by_sku()["BOL-PALHA"] == "normal"
    marketplace_simulator.stock["BOL-PALHA"] = 0
    fetch_due_stock()
    assert list_incidents() == []
    sync.skip(minutes=15)
    fetch_due_stock()
    [incident] = list_incidents()
    assert incident.title["en"].endswith(f"is out of stock · {connection.name}")
    close_orphaned_incidents()
    assert incident.resolved_at is None
    delete_connection(connection)
    db.session.commit()
    close_orphaned_incidents()
    assert list_incidents()[0].resolved_at
    assert get_items_by_sku() == {}


def test_it_retains_levels_when_the_marketplace_fails(merchant, shopee, sync):
    connect_marketplace(merchant, shopee)
    fetch_due_stock()
    before, shopee.failure_rate = get_states_by_sku(), 1
    for _ in range(5):
        sync.skip(minutes=15)
        fetch_due_stock()
    assert get_states_by_sku() == before
    assert not db.session.scalar(select_for_account(StockSource)).fresh
    assert [incident.title["en"][:29] for incident in list_incidents()] == [
        "We cannot read the stock of S"
    ]


def test_the_page_warns_after_the_first_failed_fetch(merchant, shopee, sync):
    connect_marketplace(merchant, shopee)
    fetch_due_stock()
    shopee.failure_rate = 1
    sync.skip(minutes=16)
    fetch_due_stock()
    assert db.session.scalar(select_for_account(StockSource)).fresh
    assert "may be out of date" in merchant.client.get("/stock").page_text


def test_it_waits_while_the_operator_has_paused_the_provider(merchant, shopee):
    connect_marketplace(merchant, shopee)
    queues.pause_queue("sync-shopee", "operator@example.com")
    fetch_due_stock()
    assert get_items_by_sku() == {}
    queues.resume_queue("sync-shopee", "operator@example.com")
    fetch_due_stock()
    assert get_items_by_sku()


def test_a_store_connection_replaces_the_storefront_source(
    merchant, woocommerce_storefront, woocommerce, sync
):
    monitor = run_stock_check(make_monitor(merchant, woocommerce_storefront.url, "stock"))
    connection = helpers.connect_store(merchant, woocommerce)
    fetch_due_stock()
    assert {item.source.kind for item in get_items_by_sku().values()} == {"connection"}
    woocommerce_storefront.get_product("cafe-especial").set_stock(0)
    served = woocommerce_storefront.requests_served
    run_stock_check(monitor)
    assert (woocommerce_storefront.requests_served, monitor.reason.name) == (
        served,
        "stock_connected",
    )
    sync.skip(minutes=15)
    fetch_due_stock()
    [incident] = list_incidents()
    assert incident.title["en"].startswith("Café Especial 250g is out of stock · WooCommerce")
    delete_connection(connection)
    run_stock_check(monitor)
    assert {item.source.kind for item in get_items_by_sku().values()} == {"shop"}
    assert list_incidents() == [incident]


def test_it_opens_no_incident_during_a_store_outage(
    merchant, woocommerce_storefront, woocommerce, alert_timeline
):
    helpers.connect_store(merchant, woocommerce)
    woocommerce_storefront.faults.add("down")
    alert_timeline.open_incident(send=False)
    for _ in range(4):
        fetch_due_stock()
        alert_timeline.traveller.shift(3600)
    assert db.session.scalar(select_for_account(StockSource)).failure
    assert list_incidents() == []
