"""The failures observed in a real WooCommerce, and the message of each one's incident."""

import pytest
from flask import request

from app.monitoring.services import request_check
from tests.monitoring.storefront.helpers import COFFEE_PATHS, get_incident_text, list_open_incidents
from tests.support.monitors import check_monitor, make_monitor, run_due_checks

NO_SHOP = "WooCommerce seems to be deactivated"
EVERYWHERE = ("page", "product", "checkout")


def build_fault_injector(name):
    return lambda shop: shop.faults.add(name)


BREAKAGES = {
    "gateways off": (lambda shop: shop.payments.clear(), {"checkout": "offers no payment method"}),
    "no zone for the address": (
        build_fault_injector("no_rate"),
        {"checkout": "no shipping option to postcode 01310-100"},
    ),
    "no zone at all": (
        build_fault_injector("no_zone"),
        {"checkout": "shipping zones were deleted"},
    ),
    "out of stock": (lambda shop: shop.catalog[0].set_stock(0), {"product": "Café is sold out"}),
    "trashed": (
        lambda shop: setattr(shop.catalog[0], "trashed", True),
        {"product": "has been removed or unpublished"},
    ),
    "plugin off": (build_fault_injector("plugin_off"), {"product": NO_SHOP, "checkout": NO_SHOP}),
    "PHP fatal": (
        build_fault_injector("php_fatal"),
        dict.fromkeys(EVERYWHERE, "a programming error"),
    ),
    "database down": (
        build_fault_injector("database_down"),
        dict.fromkeys(EVERYWHERE, "reach its database"),
    ),
    "maintenance": (
        build_fault_injector("maintenance"),
        dict.fromkeys(EVERYWHERE, "a maintenance notice"),
    ),
    "plain permalinks": (
        build_fault_injector("plain_permalinks"),
        {"product": "link no longer leads to it"},
    ),
    "rewrite rules lost": (
        build_fault_injector("rewrites_lost"),
        dict.fromkeys(("product", "checkout"), "Permalinks, and tap Save Changes"),
    ),
    "origin dead behind a CDN": (
        build_fault_injector("origin_dead"),
        {"checkout": "Adding to the cart failed. The server answered with error 521"},
    ),
    "coming soon on shop pages": (
        build_fault_injector("coming_soon"),
        {"product": "“coming soon” page", "checkout": "Opening a product failed. Customers see"},
    ),
    "sessions lost": (
        build_fault_injector("cart_forgets"),
        {"checkout": "the cart is empty a moment later"},
    ),
    "warnings before the JSON": (build_fault_injector("php_warnings"), {}),
}


def check_all(monitors):
    for monitor in monitors.values():
        request_check(monitor)
    run_due_checks()


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_it_names_the_cause_and_sees_the_recovery(merchant, woocommerce_storefront, breakage):
    inject_fault, expected = BREAKAGES[breakage]
    at_once = {"failures_to_open": 1, "successes_to_recover": 1}
    coffee = woocommerce_storefront.url + COFFEE_PATHS["woocommerce"]
    monitors = {
        "page": make_monitor(merchant, woocommerce_storefront.url, **at_once),
        "product": make_monitor(merchant, coffee, "product", name="Café", **at_once),
        "checkout": make_monitor(merchant, woocommerce_storefront.url, "checkout", **at_once),
    }
    check_all(monitors)
    assert {monitor.status for monitor in monitors.values()} == {"healthy"}

    inject_fault(woocommerce_storefront)
    check_all(monitors)
    for kind, monitor in monitors.items():
        if kind in expected:
            assert expected[kind] in get_incident_text(monitor)
        else:
            assert monitor.status == "healthy", kind

    healthy_simulator = type(woocommerce_storefront)()
    (
        woocommerce_storefront.catalog,
        woocommerce_storefront.payments,
        woocommerce_storefront.faults,
    ) = healthy_simulator.catalog, healthy_simulator.payments, healthy_simulator.faults
    check_all(monitors)
    assert list_open_incidents() == []


@pytest.mark.parametrize(
    ("death", "words"),
    [
        ("php_fatal", "programming error"),
        ("database_down", "database"),
        ("maintenance", "maintenance"),
    ],
)
def test_it_reads_the_cause_from_the_cart_when_pages_are_cached(
    merchant, woocommerce_storefront, death, words
):
    @woocommerce_storefront.app.after_request
    def cache(response):
        return (
            saved.setdefault(request.path, response)
            if woocommerce_storefront.is_cached_by_cdn()
            else response
        )

    saved = {}
    monitor = check_monitor(make_monitor(merchant, woocommerce_storefront.url, "checkout"))
    woocommerce_storefront.faults.add(death)
    assert "Adding to the cart failed" in get_incident_text(check_monitor(monitor, 2))
    assert words in get_incident_text(monitor)
