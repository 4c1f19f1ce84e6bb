import pytest
from flask import request

from app.accounts.stores import update_store
from app.monitoring.storefront.payment_methods import list_payment_names
from tests.monitoring.storefront.helpers import (
    PLATFORMS_WITH_CART,
    get_incident_text,
    list_open_incidents,
)
from tests.support.monitors import check_monitor, make_monitor, run_due_checks


@pytest.fixture
def start_monitor(merchant):
    def start(simulator, **settings):
        return check_monitor(
            make_monitor(merchant, simulator.url, "checkout", failures_to_open=1, **settings)
        )

    return start


@pytest.mark.parametrize("platform", PLATFORMS_WITH_CART)
def test_it_walks_the_cart_and_takes_another_product_when_its_own_goes(
    start_monitor, start_storefront, platform
):
    simulator = start_storefront(platform)
    monitor = start_monitor(simulator)
    assert (monitor.status, monitor.state.detail["product"]) == ("healthy", "Café Especial 250g")
    assert monitor.state.detail["shipping"] == "quoted"

    simulator.get_product("cafe-especial").set_stock(0)
    assert check_monitor(monitor).state.detail["product"] == "Camiseta de Algodão"
    simulator.get_product("camiseta-algodao").trashed = True
    assert check_monitor(monitor).state.detail["product"] == "Pão de Mel & Açaí"
    assert (monitor.status, list_open_incidents()) == ("healthy", [])
    assert not any(simulator.carts.values()), "a cart was left filled"

    for product in simulator.catalog:
        product.set_stock(0)
    assert "no product on sale" in get_incident_text(check_monitor(monitor))


@pytest.mark.parametrize("platform", PLATFORMS_WITH_CART)
def test_it_requests_shipping_to_the_configured_postcode(start_monitor, start_storefront, platform):
    simulator = start_storefront(platform, delivers_to=("9",))
    monitor = start_monitor(simulator, postcode="90.010-000")
    assert monitor.status == "healthy"
    simulator.delivers_to = ("0",)
    assert "no shipping option to postcode 90010-000" in get_incident_text(check_monitor(monitor))
    assert monitor.status == "down"


@pytest.mark.parametrize("platform", ["woocommerce", "shopify"])
def test_it_passes_over_a_gift_card_to_see_shipping(start_monitor, start_storefront, platform):
    simulator = start_storefront(platform)
    simulator.get_product("cafe-especial").needs_shipping = False
    detail = start_monitor(simulator).state.detail
    assert (detail["product"], detail["shipping"]) == ("Camiseta de Algodão", "quoted")


def test_it_uses_a_download_if_no_product_is_shipped(start_monitor, woocommerce_storefront):
    for product in woocommerce_storefront.catalog:
        product.needs_shipping = False
    detail = start_monitor(woocommerce_storefront).state.detail
    assert (detail["product"], detail["shipping"]) == ("Café Especial 250g", "needless")


def test_no_shipping_to_the_default_postcode_passes(
    start_monitor, woocommerce_storefront, merchant
):
    woocommerce_storefront.delivers_to = ("9",)
    monitor = start_monitor(woocommerce_storefront)
    assert (monitor.status, monitor.state.detail["shipping"]) == ("healthy", "unconfirmed")
    update_store(merchant.store, "Shop", merchant.store.url, "90010000")
    assert check_monitor(monitor).state.detail["shipping"] == "quoted"


@pytest.mark.parametrize("platform", ["woocommerce", "vtex"])
def test_it_notices_one_way_to_pay_vanishing(start_monitor, start_storefront, merchant, platform):
    simulator = start_storefront(platform)
    monitor = start_monitor(simulator)
    simulator.payments.remove("pix")
    assert "Customers cannot pay by Pix" in get_incident_text(check_monitor(monitor, 2))
    assert monitor.status == "degraded"

    merchant.client.post(f"/monitors/{monitor.id}/accept-change")
    assert (check_monitor(monitor).status, list_open_incidents()) == ("healthy", [])
    simulator.payments.clear()
    assert "offers no payment method" in get_incident_text(check_monitor(monitor))


def test_it_notices_a_payment_method_that_vanishes_as_the_product_changes(
    start_monitor, woocommerce_storefront
):
    monitor = start_monitor(woocommerce_storefront)
    woocommerce_storefront.get_product("cafe-especial").set_stock(0)
    woocommerce_storefront.payments.remove("pix")
    assert "Customers cannot pay by Pix" in get_incident_text(check_monitor(monitor))
    woocommerce_storefront.get_product("camiseta-algodao").set_stock(0)
    assert "Customers cannot pay by Pix" in get_incident_text(check_monitor(monitor))
    woocommerce_storefront.payments.append("pix")
    assert check_monitor(monitor).status == "healthy"


def test_a_payment_method_that_only_some_products_lack_is_no_loss(
    start_monitor, woocommerce_storefront
):
    @woocommerce_storefront.app.before_request
    def restrict_boleto():
        is_shirt_in_cart = 21 in woocommerce_storefront.get_session_cart()
        woocommerce_storefront.payments = ["pix"] if is_shirt_in_cart else ["pix", "boleto"]

    monitor = start_monitor(woocommerce_storefront)
    woocommerce_storefront.get_product("cafe-especial").set_stock(0)
    assert check_monitor(monitor).state.detail["product"] == "Pão de Mel & Açaí"
    assert monitor.status == "healthy"


def test_it_offers_the_on_purpose_button_only_for_a_change(
    start_monitor, woocommerce_storefront, merchant
):
    monitor = start_monitor(woocommerce_storefront)
    woocommerce_storefront.payments.remove("pix")
    assert (
        "Did you make this change?"
        in merchant.client.get(f"/monitors/{check_monitor(monitor).id}").page_text
    )
    woocommerce_storefront.payments.clear()
    assert (
        "Did you make"
        not in merchant.client.get(f"/monitors/{check_monitor(monitor).id}").page_text
    )


def test_changing_the_pix_gateway_passes(start_monitor, woocommerce_storefront):
    monitor = start_monitor(woocommerce_storefront)
    woocommerce_storefront.payments[0] = "pagarme-pix"
    assert check_monitor(monitor).status == "healthy"


def test_it_keeps_card_brands_apart():
    names = ["Visa", "Mastercard", "Hipercard", "stripe_cc", "woo-pagarme-payments-credit_card"]
    assert list_payment_names({name: name for name in names}) == [
        "Visa",
        "Mastercard",
        "Hipercard",
        "card",
    ]


@pytest.mark.parametrize("platform", ["woocommerce", "nuvemshop"])
def test_it_meets_a_minimum_order_and_mentions_it(start_monitor, start_storefront, platform):
    simulator = start_storefront(platform)
    monitor = start_monitor(simulator)
    simulator.faults.add("minimum_order")
    assert check_monitor(monitor).status == "healthy"
    assert "has a minimum order" in monitor.reason.format_cause(monitor.state.detail)


@pytest.mark.parametrize("platform", ["woocommerce", "nuvemshop"])
def test_a_barred_cart_fails_only_when_it_is_new(start_monitor, start_storefront, platform):
    simulator = start_storefront(platform, faults={"cart_barred"})
    monitor = start_monitor(simulator)
    assert (monitor.status, monitor.reason.name) == ("unknown", "cart_rule_unmet")
    simulator = start_storefront(platform)
    monitor = start_monitor(simulator)
    simulator.faults.add("cart_barred")
    assert "can no longer go on to payment" in get_incident_text(check_monitor(monitor))


@pytest.mark.parametrize("platform", PLATFORMS_WITH_CART)
def test_it_says_whether_payment_was_tested(start_monitor, start_storefront, platform):
    monitor = start_monitor(start_storefront(platform))
    cause = monitor.reason.format_cause(monitor.state.detail)
    assert ("Payment was not tested." in cause) == (platform in ("nuvemshop", "shopify"))


@pytest.mark.parametrize(
    ("platform", "fault", "status", "expected_text"),
    [
        ("shopify", "password", "down", "asked for a password"),
        ("shopify", "unpaid", "down", "suspended"),
        ("shopify", "paused_plan", "down", "going to payment sends the customer back"),
        ("shopify", "throttled", "unknown", "too many visits"),
        ("nuvemshop", "password", "down", "asked for a password"),
        ("nuvemshop", "catalogue_only", "down", "no product on sale"),
        ("nuvemshop", "cart_refuses_robots", "unknown", "Customers may be buying as usual"),
        ("vtex", "origin_dead", "down", "Opening a product failed"),
        ("vtex", "challenge", "unknown", "bot protection (Cloudflare)"),
        ("woocommerce", "api_closed", "down", "REST API, which is closed to visitors"),
        ("woocommerce", "rate_limited", "unknown", "too many visits"),
        ("other", "", "unknown", "saw none here"),
    ],
)
def test_it_classifies_a_closed_or_blocking_storefront(
    start_monitor, start_storefront, platform, fault, status, expected_text
):
    monitor = start_monitor(start_storefront(platform, faults={fault}))
    assert monitor.status == status
    assert expected_text in get_incident_text(monitor)


def test_it_waits_for_a_slow_carrier(start_monitor, start_storefront):
    assert (
        start_monitor(start_storefront("shopify", faults={"slow_carrier"})).state.detail["shipping"]
        == "quoted"
    )


def test_rates_that_shopify_keeps_for_the_checkout_are_no_outage(start_monitor, start_storefront):
    monitor = start_monitor(
        start_storefront("shopify", faults={"no_estimate"}), postcode="01310-100"
    )
    assert (monitor.status, monitor.reason.name) == ("unknown", "quote_pending")


def test_it_needs_only_the_address_in_the_api(merchant, woocommerce_storefront):
    body = {"storeId": merchant.store.id, "kind": "checkout", "url": woocommerce_storefront.url}
    created = merchant.api.post("/api/v1/monitors", json=body)
    assert (created.status_code, created.json["intervalSeconds"]) == (201, 900)
    assert merchant.store.confirmed_at is not None
    run_due_checks()
    assert merchant.api.get(f"/api/v1/monitors/{created.json['id']}").json["status"] == "healthy"

    refused = merchant.api.post("/api/v1/monitors", json=body | {"postcode": "123"})
    assert refused.status_code == 422
    assert "postcode" in refused.json["errors"][0]["field"]


def test_it_calls_a_missing_route_broken_only_if_it_used_to_answer(start_monitor, start_storefront):
    simulator, headless = start_storefront("vtex"), [True]
    simulator.app.before_request(
        lambda: ("", 404) if headless and "/api/" in request.path else None
    )
    monitor = start_monitor(simulator)
    assert monitor.status == "unknown"
    headless.clear()
    assert check_monitor(monitor).status == "healthy"
    headless.append(True)
    assert check_monitor(monitor).status == "down"
