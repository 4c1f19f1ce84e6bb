"""The shopper's path through WooCommerce. The fixture fails any test that creates a draft order."""

from random import Random

import msgspec
import pytest

from app.core.curl import run_probe
from app.monitoring.storefront.cart_validation import CartBaseline, evaluate_cart
from app.monitoring.storefront.checkout_probe import MAX_QUANTITY, CheckoutState, estimate_quantity
from app.platforms.storefront.base import Cart, Product
from tests.monitoring.storefront.helpers import detect_adapter, run_checkout

pytestmark = pytest.mark.usefixtures("app")

BLOCK, CLASSIC = "block", "classic_checkout"


@pytest.mark.parametrize(
    ("checkouts", "faults", "expected_reason"),
    [
        ((BLOCK, CLASSIC), "checkout_fatal", "payment_step_failed"),
        ((BLOCK, CLASSIC), "checkout_trashed", "checkout_form_missing"),
        ((BLOCK, CLASSIC), "checkout_emptied", "checkout_form_missing"),
        ((BLOCK, CLASSIC), "catalogue_mode", "buy_button_missing"),
        ((BLOCK, CLASSIC), "no_session_cookie", "cart_emptied"),
        ((BLOCK, CLASSIC), "rates_need_city no_rate", "no_shipping"),
        ((BLOCK, CLASSIC), "rates_need_city", "can_buy"),
        ((BLOCK, CLASSIC), "missing:menu.js", "can_buy"),
        ((BLOCK, CLASSIC), "cart_skipped", "can_buy"),
        ((BLOCK, CLASSIC), "login_required", "can_buy"),
        ((BLOCK,), "missing:checkout-frontend.js", "script_missing"),
        ((BLOCK,), "classic_only_gateways", "no_payment"),
        ((BLOCK,), "api_closed", "checkout_api_closed"),
        ((BLOCK,), "routes_removed", "checkout_api_closed"),
        ((BLOCK,), "routes_removed old_release", "checkout_api_closed"),
        ((BLOCK,), "api_closed old_release", "turned_away"),
        ((CLASSIC,), "missing:checkout.min.js", "script_missing"),
        ((CLASSIC,), "review_fatal", "shipping_step_failed"),
        ((CLASSIC,), "api_closed no_rate", "no_shipping"),
        ((CLASSIC,), "api_closed no_session_cookie", "cart_emptied"),
        ((CLASSIC,), "api_closed minimum_order", "can_buy"),
        ((CLASSIC,), "classic_only_gateways", "can_buy"),
        ((CLASSIC,), "routes_removed", "can_buy"),
    ],
)
def test_it_classifies_a_change(start_storefront, checkouts, faults, expected_reason):
    for checkout in checkouts:
        simulator, state = start_storefront("woocommerce", faults={checkout}), CheckoutState()
        assert run_checkout(simulator, state).detail["reached"] == "checkout"
        simulator.faults |= set(faults.split())
        assert run_checkout(simulator, state).reason.name == expected_reason, checkout


@pytest.mark.parametrize("faults", ["old_release", "old_release cart_skipped", "version_hidden"])
def test_it_stops_before_a_block_checkout_that_may_create_a_draft(start_storefront, faults):
    result = run_checkout(start_storefront("woocommerce", faults=set(faults.split())))
    assert (result.reason.name, result.detail["reached"]) == ("can_buy", "cart")
    assert "could create a draft order" in result.reason.format_cause(result.detail)


@pytest.mark.parametrize("fault", ["old_release", "api_closed"])
def test_it_opens_a_classic_checkout_and_empties_the_cart(start_storefront, fault):
    simulator = start_storefront("woocommerce", faults={CLASSIC, fault})
    assert run_checkout(simulator).detail["reached"] == "checkout"
    assert not any(simulator.carts.values())


@pytest.mark.parametrize("fault", ["catalogue_mode", "checkout_emptied"])
def test_markup_that_was_never_seen_is_unknown(start_storefront, fault):
    result = run_checkout(start_storefront("woocommerce", faults={fault}))
    assert result.reason.name == "path_unrecognised"


def test_it_rotates_through_libraries_and_repeats_the_one_that_fails(start_storefront):
    simulator = start_storefront("woocommerce", faults={"missing:library-11.min.js"})
    state = CheckoutState()
    reasons = [run_checkout(simulator, state).reason.name for _ in range(3)]
    assert reasons == ["can_buy", "script_missing", "script_missing"]


@pytest.mark.parametrize("checkout", [BLOCK, CLASSIC])
def test_it_names_a_payment_method_by_its_title(start_storefront, checkout):
    simulator = start_storefront(
        "woocommerce", faults={checkout}, payments=["bacs=Pix", "cod=Moto"]
    )
    state = CheckoutState()
    assert run_checkout(simulator, state).detail["payments"] == ["Pix", "Moto"]
    simulator.payments = ["bacs=Pix", "cod=Na entrega"]
    assert run_checkout(simulator, state).reason.name == "can_buy"
    simulator.faults.add("login_required")
    assert run_checkout(simulator, state).detail["payments"] == ["Pix", "Na entrega"]
    simulator.payments = ["cod=Na entrega"]
    assert run_checkout(simulator, state).detail["missing"] == ["Pix"]


def test_a_stored_baseline_of_gateway_ids_matches_their_titles():
    baseline = msgspec.convert(
        {"payments": ["bacs", "card"], "paid_product_key": "1"}, CartBaseline
    )
    cart = Cart(shipping=["PAC"], payments={"bacs": "Pix", "stripe_cc": "Visa ou Elo"})
    product = Product(key="1", title="Café", url="")
    assert evaluate_cart(cart, product, None, baseline).reason.name == "can_buy"
    assert baseline.payments == ["Pix", "Visa ou Elo"]


def test_the_estimated_quantity_reaches_a_stated_minimum():
    rng = Random(14)
    for _ in range(200):
        price_cents = rng.randrange(100, 50_000)
        minimum_cents = rng.randrange(price_cents + 1, price_cents * 150)
        amount = f"{minimum_cents // 100:,}".replace(",", ".") + f",{minimum_cents % 100:02}"
        quantity = estimate_quantity(f"Pedido mínimo de R$ {amount}.", price_cents, 1)
        assert minimum_cents <= quantity * price_cents
        assert quantity <= MAX_QUANTITY


@pytest.mark.parametrize(
    ("faults", "expected"),
    [("order_limit", [35, None, 2]), ("order_limit old_release", [None, None, 2])],
)
def test_a_per_order_limit_is_not_stock(start_storefront, faults, expected):
    storefront, site = detect_adapter(start_storefront("woocommerce", faults=set(faults.split())))
    quantities = {level.sku: level.quantity for level in run_probe(storefront.fetch_stock(site))}
    assert [
        quantities[sku] for sku in ("CAFE-ESPECIAL", "PAO-DE-MEL", "COADOR-DE-PANO")
    ] == expected
