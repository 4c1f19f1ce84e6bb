"""Results for responses that lack a part: a loss is a failure, and unread markup is not."""

import re

import pytest
from flask import request

from app.core import clock
from app.core.curl import run_probe
from app.demo.simulators.storefronts.base import build_simple_product
from app.monitoring.kinds.base import CheckTarget
from app.monitoring.kinds.checkout import CheckoutConfig, CheckoutState, check_checkout
from app.monitoring.kinds.product import ProductBaseline, ProductState, evaluate_with_discount
from app.platforms.storefront.base import Product

CLASSIC_FORM_END = ("</form>", '<input name="billing_city"><button>Pagar</button></form>')
STOCK_WARNING = ("<h1>Carrinho</h1>", '<div class="alert-danger">Sem estoque</div>')


@pytest.fixture
def start_rewriter(app, start_storefront):
    """Start a simulator whose responses are rewritten by its `(pattern, replacement)` pairs."""

    def start(platform):
        simulator = start_storefront(platform)
        simulator.rewrites = []

        @simulator.app.after_request
        def rewrite_body(response):
            for pattern, replacement in simulator.rewrites:
                response.set_data(re.sub(pattern, replacement, response.get_data(as_text=True)))
            return response

        return simulator

    return start


def run_check(simulator, state=None):
    config = CheckoutConfig(postcode="01310100")
    target = CheckTarget(f"{simulator.url}/", config, clock.now(), state or CheckoutState())
    return run_probe(check_checkout(target))


@pytest.mark.parametrize(
    ("platform", "faults", "pattern", "part"),
    [
        ("woocommerce", {"classic_checkout"}, '<input name="billing_city">', "address"),
        ("woocommerce", {"classic_checkout"}, "<button>Pagar</button>", "order_button"),
        ("woocommerce", set(), "<script[^>]*checkout-frontend[^>]*></script>", "script"),
        ("opencart", set(), "<button disabled>.*?</button>", "order_button"),
    ],
)
def test_a_lost_checkout_part_fails_until_accepted(start_rewriter, platform, faults, pattern, part):
    simulator, state = start_rewriter(platform), CheckoutState()
    simulator.faults, simulator.rewrites = faults, [CLASSIC_FORM_END] if faults else []
    assert run_check(simulator, state).reason.name == "can_buy"
    simulator.rewrites.append((pattern, ""))
    result = run_check(simulator, state)
    assert (result.reason.name, result.detail["part"]) == ("checkout_part_missing", part)
    state.reset_baseline()
    assert run_check(simulator, state).reason.name == "can_buy"


@pytest.mark.parametrize(
    ("platform", "faults", "rewrite", "expected"),
    [
        ("vtex", set(), ("paymentData", "other"), {"payments": None}),
        ("vtex", set(), ("logisticsInfo", "other"), {"shipping": "untested"}),
        ("vtex", set(), ("AvailableQuantity", "Other"), "turned_away"),
        (
            "nuvemshop",
            set(),
            ("js-shipping-method", r'a\\" type=\\"radio'),
            {"shipping": "untested"},
        ),
        ("nuvemshop", set(), ("single-product", "other"), "path_unrecognised"),
        ("nuvemshop", set(), ("data-variants", "data-other"), "path_unrecognised"),
        ("woocommerce", set(), ("<script src=", "<script data-src="), {"reached": "checkout"}),
        ("woocommerce", set(), (r"(?s)\A(?://|/\*).*", ""), "script_missing"),
        ("opencart", set(), STOCK_WARNING, {"reached": "checkout"}),
        ("opencart", {"checkout_closed"}, STOCK_WARNING, "cart_refuses"),
        ("opencart", {"quick_checkout"}, STOCK_WARNING, "path_unrecognised"),
        (
            "opencart",
            set(),
            ('id="button-cart"', 'id="button-cart" disabled'),
            "buy_button_missing",
        ),
    ],
)
def test_a_result_claims_only_what_was_read(start_rewriter, platform, faults, rewrite, expected):
    simulator, state = start_rewriter(platform), CheckoutState()
    if platform == "opencart":
        assert run_check(simulator, state).reason.name == "can_buy"
    simulator.faults, simulator.rewrites = faults, [rewrite]
    result = run_check(simulator, state)
    if isinstance(expected, dict):
        assert result.reason.name == "can_buy" and expected.items() <= result.detail.items()
    else:
        assert result.reason.name == expected


def test_a_missing_shopify_checkout_fails(start_rewriter):
    simulator = start_rewriter("shopify")
    simulator.app.before_request(lambda: ("", 404) if request.path == "/checkout" else None)
    assert run_check(simulator).reason.name == "checkout_form_missing"


def test_nuvemshop_is_searched_past_a_sold_out_page(start_rewriter):
    simulator = start_rewriter("nuvemshop")
    simulator.catalog[:0] = [build_simple_product(100 + n, f"p{n}", "P", 100, 0) for n in range(30)]
    assert run_check(simulator).reason.name == "can_buy"


def test_a_hidden_variant_price_is_not_a_price_change():
    state = ProductState(baseline=ProductBaseline())

    def evaluate_prices(**prices):
        price = min(prices.values())
        product = Product(
            key="1", title="", url="", price_cents=price, in_stock=True, variant_prices=prices
        )
        return evaluate_with_discount(product, state, 50, None).reason.name

    assert evaluate_prices(small=3000, large=10000) == "on_sale"
    assert evaluate_prices(large=10000) == "on_sale"
    assert evaluate_prices(small=3000, large=10000) == "on_sale"
    assert evaluate_prices(large=1000) == "price_changed"
    assert evaluate_prices(small=3000, large=10000) == "on_sale"
