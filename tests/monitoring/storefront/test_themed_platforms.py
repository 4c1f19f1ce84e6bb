"""The platforms whose products and cart are read from their theme's markup."""

import pytest

from app.core.curl import run_probe
from app.demo.simulators.storefronts.themed import THEMED_SIMULATORS
from app.monitoring.discovery.detection import detect_storefront
from app.monitoring.storefront.checkout_probe import CheckoutState
from tests.monitoring.storefront.helpers import run_checkout

pytestmark = pytest.mark.usefixtures("app")

PLATFORMS_WITH_QUOTE = ["tray", "lojaintegrada", "opencart"]
PLATFORMS_WITH_CART = [*PLATFORMS_WITH_QUOTE, "magento", "prestashop"]


@pytest.mark.parametrize("platform", THEMED_SIMULATORS)
def test_it_detects_the_platform_and_its_products(start_storefront, platform):
    findings = run_probe(detect_storefront(start_storefront(platform, faults={"no_sitemap"}).url))
    assert (findings.platform, findings.name) == (platform, "Loja Inventada")
    assert [product.price_cents for product in findings.products] == [3990, 7990, 2450]
    assert not findings.has_catalog


@pytest.mark.parametrize("platform", PLATFORMS_WITH_CART)
def test_it_checks_the_cart_and_reports_what_it_did_not_test(start_storefront, platform):
    simulator, state = start_storefront(platform), CheckoutState()
    result = run_checkout(simulator, state)
    assert result.detail["shipping"] == (
        "quoted" if platform in PLATFORMS_WITH_QUOTE else "untested"
    )
    assert "Payment was not tested." in result.reason.format_cause(result.detail)

    expected_reasons = {
        "catalogue_mode": "buy_button_missing",
        "cart_fatal": "cart_step_failed",
        "cart_forgets": "cart_emptied" if platform == "opencart" else "cart_refuses",
        "no_rate": "no_shipping" if platform in PLATFORMS_WITH_QUOTE else "can_buy",
    }
    for fault, expected_reason in expected_reasons.items():
        simulator.faults = {fault}
        assert run_checkout(simulator, state).reason.name == expected_reason, fault


@pytest.mark.parametrize("platform", PLATFORMS_WITH_CART)
def test_a_cart_that_has_never_worked_is_unknown(start_storefront, platform):
    result = run_checkout(start_storefront(platform, faults={"cart_forgets"}))
    assert result.reason.name == "path_unrecognised"


def test_wix_has_no_cart_over_http(start_storefront):
    assert run_checkout(start_storefront("wix")).reason.name == "platform_unknown"


def test_opencarts_own_checkout_is_opened(start_storefront):
    simulator, state = start_storefront("opencart"), CheckoutState()
    assert run_checkout(simulator, state).detail["reached"] == "checkout"
    for fault, expected_reason in [
        ("empty_checkout", "checkout_form_missing"),
        ("checkout_closed", "checkout_closed"),
    ]:
        simulator.faults = {fault}
        assert run_checkout(simulator, state).reason.name == expected_reason, fault


@pytest.mark.parametrize(
    ("extension", "expected_draft_count"), [("quick_checkout", 0), ("other_checkout", 1)]
)
def test_an_opencart_checkout_extension_stops_the_check_at_the_cart(
    start_storefront, extension, expected_draft_count
):
    simulator, state = start_storefront("opencart"), CheckoutState()
    run_checkout(simulator, state)
    simulator.faults = {extension}
    for _ in range(3):
        result = run_checkout(simulator, state)
        assert (result.reason.name, result.detail["stopped"]) == ("can_buy", "draft")
    assert len(simulator.forbidden_calls) == expected_draft_count
    simulator.forbidden_calls.clear()
