"""Deliveries read the incident itself, so they follow every change to it."""

from app.alerts.services.channels import add_channel
from tests.connections.stores.conftest import woocommerce  # noqa: F401
from tests.connections.stores.helpers import connect_store
from tests.stock.conftest import list_incidents, run_stock_check
from tests.support.alerts import send_due_deliveries
from tests.support.monitors import make_monitor
from tests.support.stock import fetch_due_stock


def test_webhook_matches_a_stock_incident_that_moved_to_another_source(
    merchant,
    woocommerce_storefront,
    woocommerce,  # noqa: F811
    sync,
    receiver,
):
    add_channel("webhook", receiver.url)
    product = woocommerce_storefront.get_product("cafe-especial")
    monitor = run_stock_check(make_monitor(merchant, woocommerce_storefront.url, "stock"))
    product.set_stock(0)
    run_stock_check(monitor)

    connect_store(merchant, woocommerce)
    fetch_due_stock()
    product.set_stock(30)
    sync.skip(minutes=15)
    fetch_due_stock()
    send_due_deliveries()

    [incident] = list_incidents()
    monitor_ids_by_type = {
        event["type"]: event["data"]["monitorId"]
        for event in receiver.events
        if event["data"].get("incidentId") == incident.id
    }
    assert incident.monitor_id is None
    assert monitor_ids_by_type["incident.opened"] == monitor.id
    assert monitor_ids_by_type["incident.resolved"] is None
