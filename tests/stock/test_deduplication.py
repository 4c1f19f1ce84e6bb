"""One alert per stock event, across product monitors, storefronts and connections."""

from datetime import timedelta

import pytest

from app.alerts.models import Recipient
from app.core import clock
from app.core.db import db
from app.core.tenancy import select_for_account
from app.monitoring.services import pause_monitor, resume_monitor
from tests.connections.stores import helpers
from tests.connections.stores.conftest import (
    hosted_store_api,  # noqa: F401
    nuvemshop,  # noqa: F401
    shopify,  # noqa: F401
)
from tests.monitoring.storefront.helpers import COFFEE_PATHS, PLATFORMS
from tests.stock.conftest import (
    get_items_by_sku,
    get_states_by_sku,
    list_incidents,
    run_stock_check,
)
from tests.support.alerts import send_due_deliveries
from tests.support.monitors import check_monitor, make_monitor
from tests.support.stock import fetch_due_stock


def create_monitors(merchant, storefront, page):
    product = make_monitor(
        merchant, storefront.url + page, "product", name="It", failures_to_open=1
    )
    return check_monitor(product), run_stock_check(make_monitor(merchant, storefront.url, "stock"))


@pytest.mark.parametrize("platform", PLATFORMS)
def test_only_the_product_monitor_reports_its_product(merchant, start_storefront, platform):
    storefront = start_storefront(platform)
    product, stock = create_monitors(merchant, storefront, COFFEE_PATHS[platform])
    storefront.get_product("cafe-especial").set_stock(0)
    run_stock_check(stock)
    check_monitor(product)
    assert (get_states_by_sku()["CAFE-ESPECIAL"], list_incidents()) == ("out", [])
    assert [incident.title["en"] for incident in list_incidents("product")] == ["It is sold out"]


@pytest.mark.parametrize("quantities", [(3, 0, 2, 30), (0, 2, 30), (3, 0, 30)])
@pytest.mark.parametrize("is_stock_first", [True, False])
def test_one_product_is_one_entry(merchant, woocommerce_storefront, quantities, is_stock_first):
    product, stock = create_monitors(merchant, woocommerce_storefront, COFFEE_PATHS["woocommerce"])
    expected_titles = {0: "It is sold out", 2: "running low", 3: "running low", 30: "Resolved"}
    for quantity in quantities:
        woocommerce_storefront.get_product("cafe-especial").set_stock(quantity)
        if not is_stock_first:
            check_monitor(product)
        run_stock_check(stock)
        check_monitor(product)
        [entry] = merchant.client.get("/incidents").page.css("#incidents .row")
        assert expected_titles[quantity] in entry.text()
        assert ("Resolved" in entry.text()) == (quantity == 30)


@pytest.mark.parametrize(
    ("is_stock_first", "categories"),
    [(True, ["selling", "stock"]), (False, ["selling", "stock"]), (True, ["stock"])],
)
@pytest.mark.parametrize("quantities", [(3, 0, 30), (3, 0, 2), (0, 2)])
def test_a_restock_is_notified_once_with_its_level(
    merchant, woocommerce_storefront, mailbox, time_machine, is_stock_first, categories, quantities
):
    recipient = db.session.scalars(select_for_account(Recipient)).one()
    recipient.categories = recipient.wake_for = categories
    product, stock = create_monitors(merchant, woocommerce_storefront, COFFEE_PATHS["woocommerce"])
    checks = [lambda: run_stock_check(stock), lambda: check_monitor(product)]
    for quantity in quantities:
        previous_count = len(mailbox.messages)
        woocommerce_storefront.get_product("cafe-especial").set_stock(quantity)
        for run_check in checks if is_stock_first else reversed(checks):
            run_check()
            time_machine.move_to(clock.now() + timedelta(minutes=6))
            send_due_deliveries()
    # A recovery that was sent before the quantity was known is followed by the low-stock alert.
    is_low = quantities[-1] == 2
    message_count = previous_count + (2 if is_low and not is_stock_first else 1)
    assert len(mailbox.messages) == message_count
    assert (
        not is_low
        or "running low" in mailbox.messages[-1].get_body(("plain",)).get_content().lower()
    )
    woocommerce_storefront.get_product("mel-silvestre").set_stock(0)
    run_stock_check(stock)
    time_machine.move_to(clock.now() + timedelta(minutes=6))
    send_due_deliveries()
    assert len(mailbox.messages) == message_count + 1


@pytest.mark.parametrize("is_monitor_added_later", [False, True])
def test_a_sell_out_is_one_entry_beside_other_products(
    merchant, woocommerce_storefront, is_monitor_added_later
):
    def create_product_monitor():
        url = woocommerce_storefront.url + COFFEE_PATHS["woocommerce"]
        return check_monitor(make_monitor(merchant, url, "product", name="It", failures_to_open=1))

    product = None if is_monitor_added_later else create_product_monitor()
    stock = run_stock_check(make_monitor(merchant, woocommerce_storefront.url, "stock"))
    woocommerce_storefront.get_product("mel-silvestre").set_stock(0)
    woocommerce_storefront.get_product("cafe-especial").set_stock(3)
    run_stock_check(stock)
    product = product or create_product_monitor()
    woocommerce_storefront.get_product("cafe-especial").set_stock(0)
    check_monitor(product)
    run_stock_check(stock)
    entries = merchant.client.get("/incidents").page.css("#incidents .row-title")
    assert sorted(entry.text() for entry in entries) == [
        "It is sold out",
        "Mel Silvestre 300g is out of stock",
    ]


@pytest.mark.parametrize("is_restocked_while_paused", [False, True])
def test_it_notifies_a_restock_after_a_pause(
    merchant, woocommerce_storefront, mailbox, is_restocked_while_paused
):
    stock = run_stock_check(make_monitor(merchant, woocommerce_storefront.url, "stock"))
    coffee = woocommerce_storefront.get_product("cafe-especial")
    coffee.set_stock(0)
    pause_monitor(run_stock_check(stock))
    resume_monitor(stock)
    if not is_restocked_while_paused:
        run_stock_check(stock)
        assert [incident.resolved_at is None for incident in list_incidents()] == [False, True]
    coffee.set_stock(30)
    run_stock_check(stock)
    send_due_deliveries()
    [message] = mailbox.messages
    assert [incident.recovered for incident in list_incidents()] == [False, True]
    assert "Café Especial" in message["Subject"]


def test_it_reports_a_product_whose_monitor_is_paused(merchant, woocommerce_storefront):
    product, stock = create_monitors(merchant, woocommerce_storefront, COFFEE_PATHS["woocommerce"])
    pause_monitor(product)
    woocommerce_storefront.get_product("cafe-especial").set_stock(0)
    run_stock_check(stock)
    assert len(list_incidents()) == 1


def test_it_reports_a_single_sold_out_variation(merchant, woocommerce_storefront):
    catalog_product = next(
        catalog_product
        for catalog_product in woocommerce_storefront.catalog
        if catalog_product.has_options
    )
    catalog_product.set_stock(20)
    product, stock = create_monitors(
        merchant, woocommerce_storefront, f"/produto/{catalog_product.slug}/"
    )
    catalog_product.variants[0].stock = 0
    run_stock_check(stock)
    assert (len(list_incidents()), check_monitor(product).status) == (1, "healthy")


def test_it_detects_sold_out_products_that_woocommerce_hides(merchant, woocommerce_storefront):
    woocommerce_storefront.faults.add("hides_sold_out")
    product, stock = create_monitors(merchant, woocommerce_storefront, COFFEE_PATHS["woocommerce"])
    woocommerce_storefront.get_product("cafe-especial").set_stock(0)
    woocommerce_storefront.get_product("mel-silvestre").set_stock(0)
    run_stock_check(stock)
    assert list_incidents()[0].title["en"] == "Mel Silvestre 300g is out of stock"
    assert check_monitor(product).reason.name == "sold_out"


def test_it_reports_a_change_during_the_switch_to_a_connection(
    merchant, woocommerce_storefront, woocommerce
):
    run_stock_check(make_monitor(merchant, woocommerce_storefront.url, "stock"))
    woocommerce_storefront.get_product("cafe-especial").set_stock(0)
    helpers.connect_store(merchant, woocommerce)
    fetch_due_stock()
    [incident] = list_incidents()
    assert incident.cause["en"] == "Out of stock: Café Especial 250g (CAFE-ESPECIAL)."


def test_it_moves_an_open_incident_to_the_connection(
    merchant, woocommerce_storefront, woocommerce, sync
):
    monitor = run_stock_check(make_monitor(merchant, woocommerce_storefront.url, "stock"))
    woocommerce_storefront.get_product("cafe-especial").set_stock(0)
    run_stock_check(monitor)
    helpers.connect_store(merchant, woocommerce)
    fetch_due_stock()
    [incident] = list_incidents()
    assert incident.resolved_at is None
    woocommerce_storefront.get_product("cafe-especial").set_stock(30)
    sync.skip(minutes=15)
    fetch_due_stock()
    assert (list_incidents(), incident.resolved_at is not None) == ([incident], True)


def test_a_first_quantity_opens_no_incident(merchant, start_storefront, shopify):  # noqa: F811
    storefront = start_storefront("shopify")
    shopify.catalog = storefront.catalog
    storefront.get_product("cafe-especial").set_stock(2)
    run_stock_check(make_monitor(merchant, storefront.url, "stock"))
    helpers.connect_store(merchant, shopify)
    fetch_due_stock()
    assert (get_states_by_sku()["CAFE-ESPECIAL"], list_incidents()) == ("low", [])


def test_it_fetches_a_hosted_store_through_its_connection(merchant, hosted_store_api, sync):  # noqa: F811
    helpers.connect_store(merchant, hosted_store_api)
    fetch_due_stock()
    assert (get_states_by_sku()["CANECA-CERAMICA"], get_items_by_sku()["PAO-DE-MEL"].in_stock) == (
        "out",
        True,
    )
    for quantity, title in ((3, "is running low"), (0, "is out of stock")):
        hosted_store_api.catalog[0].set_stock(quantity)
        sync.skip(minutes=15)
        fetch_due_stock()
        [incident] = list_incidents()
        assert incident.title["en"].startswith(f"Café Especial 250g {title}")
