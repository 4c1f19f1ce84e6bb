"""Marketplace health warnings, from the simulators through the stock worker to the pages."""

import re
from datetime import timedelta
from html import unescape

import pytest

from app.connections.services import delete_connection
from app.core import clock
from app.core.db import db
from app.core.tenancy import select_for_account
from app.demo.scenarios.marketplaces import build_health_buttons
from app.demo.simulators.marketplaces.base import CATALOG, Claim, Line, Product
from app.incidents.models import Incident
from app.stock.health.summaries import list_marketplace_summaries
from app.stock.models import StockSource
from jobs.tasks.stock import close_orphaned_incidents
from tests.insights.helpers import list_subjects
from tests.stock.conftest import list_incidents, run_stock_check
from tests.support.marketplaces import connect_marketplace
from tests.support.monitors import check_monitor, make_monitor
from tests.support.stock import build_stock_level, fetch_due_stock, save_stock


@pytest.fixture
def fetch_after(sync):
    def fetch(minutes=15):
        sync.skip(minutes=minutes)
        fetch_due_stock()

    return fetch


def connect_and_fetch(merchant, simulator):
    connection = connect_marketplace(merchant, simulator)
    fetch_due_stock()
    return connection


def list_open_kinds():
    query = select_for_account(Incident).filter_by(resolved_at=None).order_by(Incident.kind)
    return [incident.kind for incident in db.session.scalars(query)]


def get_status():
    [summary] = list_marketplace_summaries()
    return summary.status


def get_acknowledgement_forms(merchant, path):
    """Return the fields of each form on the page that acknowledges a change."""
    forms = re.findall(r'/acknowledge".*?</form>', merchant.client.get(path).text, re.DOTALL)
    pattern = r'name="(change|until|key)" value="([^"]*)"'
    return [{name: unescape(value) for name, value in re.findall(pattern, form)} for form in forms]


def test_pausing_10_of_11_listings_is_an_outage(merchant, marketplace_simulator, fetch_after):
    simulator = marketplace_simulator
    simulator.products += [Product(n, f"SKU-{n}", f"Produto {n}", 1000) for n in (9, 10, 11)]
    connection = connect_marketplace(merchant, simulator)
    assert get_status() == "unknown"
    fetch_due_stock()
    assert get_status() == "selling"
    simulator.paused.update(product.sku for product in simulator.products[:10])
    fetch_after()
    fetch_after()
    [incident] = list_incidents("marketplace")
    assert (list_open_kinds(), incident.category) == (["marketplace"], "selling")
    assert incident.title["en"] == f"You cannot sell on {connection.name}"
    assert "10 of 11" in incident.cause["en"]
    assert get_status() == "cannot_sell"
    today_cell = merchant.client.get("/today").page.css_first(f"#marketplace-{connection.id}")
    assert "Cannot sell" in today_cell.text()
    stock_text = merchant.client.get("/stock").page_text
    assert "10 of 11" in stock_text
    assert "Up to date" not in stock_text
    simulator.paused.clear()
    fetch_after()
    assert (incident.recovered, list_open_kinds(), get_status()) == (True, [], "selling")


@pytest.mark.parametrize("platform", ["mercadolivre", "shopee"])
def test_it_reports_the_reason_sales_and_link(
    request, merchant, platform, short_backfill, sync, fetch_after
):
    simulator = request.getfixturevalue(platform)
    simulator.create_sale(Line(CATALOG[0], 3), at=clock.now() - timedelta(hours=2))
    connect_and_fetch(merchant, simulator)
    sync(minutes=1)
    simulator.moderations["CAM-LINHO"] = "Foto com texto"
    fetch_after()
    fetch_after()
    [incident] = list_incidents("listing")
    assert incident.title["en"].startswith("1 listing stopped selling on")
    expected = r"Camisa de linho: .*“Foto com texto”\. 3 units sold in the last 28 days\. https://"
    assert re.match(expected, incident.cause["en"])
    assert "Foto com texto" in merchant.client.get(incident.path).page_text
    assert simulator.calls["moderation"] + simulator.calls["violations"] == 1
    assert get_status() == "degraded"


def test_it_ignores_sold_out_and_initially_paused_listings(merchant, mercadolivre, fetch_after):
    mercadolivre.paused.update(product.sku for product in CATALOG[2:])
    connect_and_fetch(merchant, mercadolivre)
    mercadolivre.stock["CAN-CER"] = 0
    fetch_after()
    assert (list_open_kinds(), get_status()) == (["stock"], "selling")


def test_a_removed_listing_is_reported_once(merchant, shopee, fetch_after):
    connection = connect_and_fetch(merchant, shopee)
    del shopee.products[0]
    fetch_after()
    assert list_open_kinds() == []
    fetch_after()
    assert list_open_kinds() == ["listing"]
    assert "Listing removed" in list_incidents("listing")[0].cause["en"]
    delete_connection(connection)
    db.session.commit()
    close_orphaned_incidents()
    assert list_open_kinds() == []


def test_an_acknowledgement_covers_only_the_listings_shown(merchant, shein, fetch_after):
    connect_and_fetch(merchant, shein)
    shein.paused.update({"CAN-CER", "BOL-PALHA"})
    fetch_after()
    [incident] = list_incidents("listing")
    all_listings, *_ = get_acknowledgement_forms(merchant, incident.path)
    shein.paused.add("REDE-ALG")
    fetch_after()
    url = f"{incident.path}/acknowledge"
    assert merchant.client.post(url, data=all_listings | {"until": "x"}).status_code == 400
    merchant.client.post(url, data=all_listings)
    [last_listing] = get_acknowledgement_forms(merchant, incident.path)
    merchant.client.post(url, data=last_listing)
    fetch_after()
    assert (list_open_kinds(), incident.recovered, get_status()) == ([], False, "selling")


def test_it_alerts_once_for_a_catalogue_price_drop(source, merchant, alert_timeline, mailbox):
    def save_prices(*prices):
        levels = [build_stock_level(f"S{n}", 20, price_cents=p) for n, p in enumerate(prices)]
        save_stock(source, levels)
        alert_timeline.advance_time(minutes=15)

    for prices in ((10000, 5000), (1000, 0), (1000, 0), (10000, 5000), (4000, 5000)):
        save_prices(*prices)
    assert list_subjects(mailbox) == [
        "merchant shop: 2 prices fell sharply · Shop",
        "Resolved. merchant shop: 2 prices fell sharply · Shop",
        "merchant shop: 1 price fell sharply · Shop",
    ]
    path = list_incidents("price")[-1].path
    [form] = get_acknowledgement_forms(merchant, path)
    merchant.client.post(f"{path}/acknowledge", data=form)
    save_prices(4000, 5000)
    assert list_open_kinds() == []


def test_it_leaves_a_price_drop_to_the_product_monitor(merchant, woocommerce_storefront):
    storefront = woocommerce_storefront
    product = storefront.get_product("cafe-especial")
    check_monitor(make_monitor(merchant, f"{storefront.url}/produto/{product.slug}/", "product"))
    monitor = run_stock_check(make_monitor(merchant, storefront.url, "stock"))
    other = next(other for other in storefront.published if other is not product)
    product.price_cents = other.price_cents = 100
    run_stock_check(monitor)
    [incident] = list_incidents("price")
    assert other.name in incident.cause["en"]
    assert product.name not in incident.cause["en"]


def test_each_demo_warning_opens_once_and_resolves(
    merchant, mercadolivre, shopee, shein, short_backfill, sync, fetch_after
):
    mercadolivre.create_sale()
    for simulator in (mercadolivre, shopee, shein):
        connect_marketplace(merchant, simulator)
    fetch_due_stock()
    review, *buttons, reset = build_health_buttons(mercadolivre, shopee, shein)
    review.action()
    fetch_after()
    assert list_open_kinds() == ["listing"]
    db.session.commit()
    for button in buttons:
        button.action()
    sync()
    fetch_after(60)
    fetch_after(60)
    expected = [
        "claim",
        "connection",
        "marketplace",
        "marketplace",
        "penalty",
        "price",
        "reputation",
    ]
    assert list_open_kinds() == expected
    for summary in list_marketplace_summaries():
        assert summary.description in merchant.client.get(summary.path).page_text
    db.session.commit()
    reset.action()
    sync()
    fetch_after(60)
    assert list_open_kinds() == []
    recovered = db.session.scalars(select_for_account(Incident).filter_by(recovered=True))
    assert sorted(incident.kind for incident in recovered) == expected


@pytest.mark.parametrize("platform", ["mercadolivre", "shopee"])
def test_a_missing_permission_changes_neither_incidents_nor_the_connection(
    request, merchant, platform, fetch_after
):
    simulator = request.getfixturevalue(platform)
    simulator.claims = [Claim(simulator.create_sale(), clock.now() + timedelta(hours=25))]
    connection = connect_and_fetch(merchant, simulator)
    fetch_after()
    assert list_open_kinds() == []
    assert simulator.calls["reputation"] + simulator.calls["performance"] == 1
    fetch_after(60)
    assert list_open_kinds() == ["claim"]
    [summary] = list_marketplace_summaries()
    assert merchant.client.get(summary.path).page.css("#claims a[target=_blank]")
    simulator.has_claims_permission = False
    fetch_after(60)
    assert list_open_kinds() == ["claim"]
    assert (connection.consecutive_failures, connection.last_error) == (0, None)
    assert db.session.scalar(select_for_account(StockSource)).failure is None


def test_a_ban_that_rejects_every_call_is_an_outage(merchant, shopee, fetch_after):
    connect_and_fetch(merchant, shopee)
    shopee.forced_error = "shop_banned", "The shop is banned."
    fetch_after()
    assert "marketplace" in list_open_kinds()
    assert get_status() == "cannot_sell"
    assert merchant.client.get("/today").page.css(
        ".incident [href='https://seller.shopee.com.br/']"
    )
    shopee.forced_error = None
    connect_and_fetch(merchant, shopee)
    assert (list_open_kinds(), get_status()) == ([], "selling")


def test_the_status_is_unknown_without_a_recent_fetch(merchant, shopee, fetch_after):
    connect_and_fetch(merchant, shopee)
    shopee.failure_rate = 1
    fetch_after(50)
    assert get_status() == "unknown"
