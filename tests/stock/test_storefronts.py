"""Stock fetched from public storefront catalogues."""

from unittest.mock import Mock

import pytest
from werkzeug.utils import redirect

from app.core.db import db
from app.core.http.probe_types import ProbeRequest
from app.core.tenancy import all_accounts, select_for_account
from app.core.work.queue import shutdown_event
from app.monitoring.engine.leases import consume_host_quota
from app.monitoring.models import HostQuota, Monitor
from app.monitoring.services import delete_monitor, pause_monitor, update_monitor
from app.monitoring.summary import summarize_monitor
from app.stock.fetch import FetchInterruptedError, run_throttled
from app.stock.models import StockSource
from tests.stock.conftest import (
    get_items_by_sku,
    get_states_by_sku,
    list_incidents,
    run_stock_check,
)
from tests.support.monitors import check_monitor, make_monitor, run_due_checks
from tests.support.stock import fetch_due_stock
from tests.support.storefronts import SIMULATORS


@pytest.fixture
def monitor(merchant, woocommerce_storefront):
    return run_stock_check(make_monitor(merchant, woocommerce_storefront.url, "stock"))


@pytest.mark.parametrize("platform", SIMULATORS)
def test_it_monitors_a_storefront_with_only_its_url(merchant, start_storefront, platform):
    storefront = start_storefront(platform)
    body = {"storeId": merchant.store.id, "kind": "stock", "url": storefront.url}
    created = merchant.api.post("/api/v1/monitors", json=body).json
    monitor = run_stock_check(db.session.get(Monitor, created["id"]))
    assert (monitor.status, list_incidents()) == ("healthy", [])
    assert (get_states_by_sku()["CANECA-CERAMICA"], get_states_by_sku()["PAO-DE-MEL"]) == (
        "out",
        "normal",
    )
    storefront.get_product("cafe-especial").set_stock(0)
    run_stock_check(monitor)
    [incident] = list_incidents()
    assert incident.title["en"] == "Café Especial 250g is out of stock"
    assert (incident.store_id, incident.monitor_id) == (merchant.store.id, monitor.id)
    storefront.get_product("cafe-especial").set_stock(30)
    run_stock_check(monitor)
    assert incident.resolved_at
    assert get_states_by_sku()["CAFE-ESPECIAL"] == "recovered"


def test_it_fetches_once_per_check_outside_the_check_runner(woocommerce_storefront, monitor):
    served = woocommerce_storefront.requests_served
    fetch_due_stock()
    check_monitor(monitor)
    assert woocommerce_storefront.requests_served == served
    fetch_due_stock()
    assert woocommerce_storefront.requests_served > served


def test_it_detects_a_missing_product(woocommerce_storefront, monitor):
    woocommerce_storefront.get_product("mel-silvestre").trashed = True
    assert (run_stock_check(monitor), list_incidents()) == (monitor, [])
    run_stock_check(monitor)
    assert list_incidents()[0].title["en"] == "Mel Silvestre 300g is no longer listed"


@pytest.mark.parametrize("seller_id", ["1", "partner"])
def test_it_distinguishes_hidden_from_deleted_vtex_products(merchant, start_storefront, seller_id):
    storefront = start_storefront("vtex", faults={"hides_sold_out"})
    storefront.seller_id = seller_id
    product = check_monitor(make_monitor(merchant, f"{storefront.url}/cafe-especial/p", "product"))
    monitor = run_stock_check(make_monitor(merchant, storefront.url, "stock"))
    storefront.get_product("cafe-especial").set_stock(0)
    storefront.get_product("mel-silvestre").trashed = True
    run_stock_check(monitor, 2)
    assert (get_states_by_sku()["CAFE-ESPECIAL"], get_states_by_sku()["MEL-SILVESTRE"]) == (
        "out",
        "missing",
    )
    assert check_monitor(product).reason.name == "sold_out"


@pytest.mark.parametrize("fault", ["down", "challenge", "origin_dead", "plugin_off"])
def test_a_failed_fetch_is_not_zero_stock(woocommerce_storefront, monitor, fault):
    before = get_states_by_sku()
    woocommerce_storefront.faults.add(fault)
    run_stock_check(monitor, 3)
    assert (monitor.status, get_states_by_sku(), list_incidents()) == ("unknown", before, [])
    assert summarize_monitor(monitor).advice


def test_it_opens_no_incident_during_a_store_outage(
    merchant, alert_timeline, woocommerce_storefront, monitor
):
    home_monitor = make_monitor(
        merchant, woocommerce_storefront.url, failures_to_open=1, successes_to_recover=1
    )
    woocommerce_storefront.faults.add("down")
    check_monitor(home_monitor)
    for _ in range(4):
        alert_timeline.traveller.shift(3600)
        run_stock_check(monitor)
    woocommerce_storefront.faults.clear()
    check_monitor(home_monitor)
    run_stock_check(monitor)
    assert (len(list_incidents("down")), list_incidents(), monitor.status) == (1, [], "healthy")


def test_a_new_url_resets_the_baseline(start_storefront, monitor):
    other = start_storefront("shopify")
    other.catalog = other.catalog[:1]
    other.catalog[0].set_stock(0)
    update_monitor(monitor, url=other.url)
    run_stock_check(monitor, 2)
    assert (get_states_by_sku(), list_incidents()) == ({"CAFE-ESPECIAL": "out"}, [])


def test_it_stops_with_its_monitor(woocommerce_storefront, monitor):
    check_monitor(monitor)
    pause_monitor(monitor)
    served = woocommerce_storefront.requests_served
    fetch_due_stock()
    assert woocommerce_storefront.requests_served == served
    delete_monitor(monitor)
    db.session.commit()
    assert (get_items_by_sku(), db.session.scalar(select_for_account(StockSource))) == ({}, None)


def test_the_status_is_unknown_while_the_fetch_is_overdue(alert_timeline, monitor):
    check_monitor(monitor)
    alert_timeline.traveller.shift(2 * 3600)
    run_due_checks()
    assert (monitor.status, monitor.reason.name) == ("unknown", "stock_overdue")


def test_every_request_consumes_host_quota(merchant, alert_timeline, woocommerce_storefront):
    with all_accounts():
        merchant.account.plan = "free"
    run_stock_check(make_monitor(merchant, woocommerce_storefront.url, "stock"))
    with all_accounts():
        assert (
            db.session.get(HostQuota, "127.0.0.1").requests
            == woocommerce_storefront.requests_served
            > 1
        )


def test_a_redirect_consumes_the_target_host_quota(
    merchant, alert_timeline, woocommerce_storefront, serve
):
    with all_accounts():
        merchant.account.plan = "free"
    redirect_url = serve(redirect(woocommerce_storefront.url)).replace("127.0.0.1", "localhost")
    run_stock_check(make_monitor(merchant, redirect_url, "stock"))
    with all_accounts():
        assert (
            db.session.get(HostQuota, "127.0.0.1").requests
            == woocommerce_storefront.requests_served
            > 1
        )


def test_it_waits_when_the_redirect_target_quota_is_exhausted(
    alert_timeline, woocommerce_storefront, serve, configure, monkeypatch
):
    configure(LOJAVIVA_HOST_REQUESTS_PER_MINUTE=2)
    redirect_url = serve(redirect(woocommerce_storefront.url)).replace("127.0.0.1", "localhost")
    consume_host_quota("127.0.0.1", 1)
    monkeypatch.setattr(shutdown_event, "wait", Mock(side_effect=FetchInterruptedError))

    with pytest.raises(FetchInterruptedError):
        run_throttled((ProbeRequest(url=url) for url in [redirect_url]), 10, is_quota_limited=True)
    assert woocommerce_storefront.requests_served == 0
