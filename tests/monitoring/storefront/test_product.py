import pytest
from flask import redirect, request

from tests.monitoring.storefront.helpers import (
    COFFEE_PATHS,
    PLATFORMS,
    get_incident_text,
    list_open_incidents,
)
from tests.support.monitors import check_monitor, make_monitor


@pytest.fixture
def start_monitor(merchant):
    def start(url):
        return check_monitor(
            make_monitor(merchant, url, "product", name="Café", failures_to_open=1)
        )

    return start


@pytest.mark.parametrize("platform", PLATFORMS)
def test_it_reports_each_product_event(start_monitor, start_storefront, platform):
    simulator = start_storefront(platform)
    coffee, monitor = simulator.catalog[0], start_monitor(simulator.url + COFFEE_PATHS[platform])
    assert (monitor.status, monitor.state.detail["price"]) == ("healthy", 3990)

    coffee.price_cents = 399
    assert "from R$39.90 to R$3.99" in get_incident_text(check_monitor(monitor))
    coffee.price_cents = 0
    assert "Its price is zero" in get_incident_text(check_monitor(monitor))
    coffee.set_stock(0)
    assert "Café is sold out" in get_incident_text(check_monitor(monitor))
    coffee.trashed = True
    assert "Café is no longer in the shop" in get_incident_text(check_monitor(monitor))
    assert (monitor.status, list_open_incidents()[0].kind) == ("degraded", "product")


def test_a_product_that_vtex_hides_is_sold_out_until_it_is_removed(start_monitor, start_storefront):
    simulator = start_storefront("vtex", faults={"hides_sold_out"})
    coffee, monitor = simulator.catalog[0], start_monitor(simulator.url + COFFEE_PATHS["vtex"])
    coffee.set_stock(0)
    assert "Café is sold out" in get_incident_text(check_monitor(monitor))
    coffee.trashed = True
    assert "no longer in the shop" in get_incident_text(check_monitor(monitor))


def test_a_large_price_change_fails_until_it_is_accepted(
    start_monitor, woocommerce_storefront, merchant
):
    monitor = start_monitor(woocommerce_storefront.url + COFFEE_PATHS["woocommerce"])
    for woocommerce_storefront.catalog[0].price_cents in (2800, 1900):
        assert check_monitor(monitor).status == "healthy"
    woocommerce_storefront.catalog[0].price_cents = 19000
    assert "from R$19.00 to R$190.00" in get_incident_text(check_monitor(monitor, 2))
    merchant.client.post(f"/monitors/{monitor.id}/accept-change")
    assert (check_monitor(monitor).status, list_open_incidents()) == ("healthy", [])


def test_it_calls_a_site_with_no_pages_left_down(start_monitor, start_storefront):
    simulator, wiped = start_storefront("other"), []
    simulator.app.before_request(lambda: ("Not Found", 404) if wiped else None)
    monitor = start_monitor(simulator.url + COFFEE_PATHS["other"])
    wiped.append(True)
    assert check_monitor(monitor).status == "down"


def test_it_sees_through_a_redirect_to_a_similar_product(start_monitor, woocommerce_storefront):
    @woocommerce_storefront.app.before_request
    def suggest_another():
        if (
            woocommerce_storefront.catalog[0].trashed
            and request.path == COFFEE_PATHS["woocommerce"]
        ):
            return redirect("/produto/pao-de-mel/")
        return None

    monitor = start_monitor(woocommerce_storefront.url + COFFEE_PATHS["woocommerce"])
    woocommerce_storefront.catalog[0].trashed = True
    assert "no longer in the shop" in get_incident_text(check_monitor(monitor))


def test_it_reads_the_page_while_the_api_is_closed_and_still_knows_the_product(
    start_monitor, woocommerce_storefront
):
    woocommerce_storefront.faults = {"api_closed"}
    monitor = start_monitor(woocommerce_storefront.url + COFFEE_PATHS["woocommerce"])
    assert monitor.state.detail["price"] == 3990
    woocommerce_storefront.faults = {"plain_permalinks"}
    assert check_monitor(monitor).reason.name == "link_broken"


def test_it_says_so_when_the_page_is_not_a_product(start_monitor, start_storefront):
    monitor = start_monitor(start_storefront("other").url + "/sobre")
    assert monitor.status == "unknown"
    assert "cannot find a product's price or stock" in get_incident_text(monitor)


def test_it_takes_a_challenge_for_unknown(start_monitor, start_storefront):
    simulator = start_storefront("shopify", faults={"challenge"})
    assert start_monitor(simulator.url + COFFEE_PATHS["shopify"]).status == "unknown"


def test_it_follows_a_meta_refresh(start_monitor, start_storefront):
    simulator = start_storefront("other")
    refresh = f'<meta http-equiv="refresh" content="0; url={COFFEE_PATHS["other"]}">'
    simulator.app.before_request(lambda: refresh if request.path == "/moved" else None)
    monitor = start_monitor(f"{simulator.url}/moved")
    assert (monitor.status, monitor.state.detail["price"]) == ("healthy", 3990)
