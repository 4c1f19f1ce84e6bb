"""The product check on invented pages: sales, unreadable pages and excerpts."""

import json
import random
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from app.core.html import ParseDeferred, ParseMode, set_parse_mode
from app.core.http.probe_types import ProbeResponse
from app.monitoring.kinds.base import CheckTarget
from app.monitoring.kinds.product import ProductConfig, ProductState, check_product
from app.platforms.storefront.pages import StorefrontPage
from app.platforms.storefront.product_page import parse_product_page

URL = "https://loja.example/products/cafe"
BUY, SOLD_OUT = "<button>Comprar</button>", "<button disabled>Esgotado</button>"
LONG_DESCRIPTION = f"<p>{'Torra média. ' * 4000}</p>"
IN_STOCK_METADATA = (
    '<script type="application/ld+json">'
    '{"@type": "Product", "offers": {"price": 49.9, "availability": "InStock"}}</script>'
)


def build_woocommerce_response(in_stock):
    item = {"id": 7, "name": "Café", "permalink": URL, "prices": {"price": "4990"}}
    return [item | {"is_purchasable": True, "is_in_stock": in_stock}]


def build_shopify_response(in_stock):
    variant = {"id": 70, "title": "250 g", "price": 4990, "available": in_stock}
    return {"id": 7, "title": "Café", "handle": "cafe", "variants": [variant]}


# By platform: markup that identifies it, and the builder of its API's response.
API_RESPONSES = {
    "woocommerce": (
        '<body class="single-product postid-7 woocommerce-no-js">',
        build_woocommerce_response,
    ),
    "shopify": ("<script>Shopify.theme = {}</script>", build_shopify_response),
}


class ProductMonitor:
    """Runs checks in this process, answering every other URL with `api_response` or 404."""

    api_response = None

    def __init__(self):
        now = datetime(2026, 3, 2, tzinfo=UTC)
        self.target = CheckTarget(URL, ProductConfig(), now, ProductState())

    def run_check(self, markup, head=""):
        body = f"<title>Café</title>{head}<body><main><h1>Café</h1>{markup}</main>".encode()
        self.response = ProbeResponse(url=URL, status=200, body=body)
        probe = check_product(self.target)
        try:
            request = next(probe)
            while True:
                other = ProbeResponse(url=request.url, status=404)
                if self.api_response:
                    other.status, other.body = 200, json.dumps(self.api_response).encode()
                request = probe.send(self.response if request.url == URL else other)
        except StopIteration as stop:
            return stop.value.reason.name


@pytest.fixture
def monitor():
    return ProductMonitor()


@pytest.mark.parametrize(
    ("prices", "expected"),
    [
        (["<del>R$ 49,90</del> R$ 24,90", "R$ 49,90"], ["on_sale", "on_sale"]),
        (["<del>R$ 49,90</del> R$ 4,99"], ["price_changed"]),
        (["R$ 24,90"], ["price_changed"]),
        (["<del>R$ 9,90</del> R$ 4,99"], ["price_changed"]),
        (["<del>R$ 49,90</del> R$ 24,90", "R$ 499,00"], ["on_sale", "price_changed"]),
    ],
)
def test_it_accepts_only_a_marked_sale_of_ordinary_depth(monitor, prices, expected):
    assert monitor.run_check(f"R$ 49,90{BUY}") == "on_sale"
    assert [monitor.run_check(price + BUY) for price in prices] == expected


def test_unreadable_stock_is_unknown_and_its_price_is_still_checked(monitor):
    assert monitor.run_check("R$ 49,90") == "stock_unknown"
    assert monitor.run_check("R$ 4,99") == "price_changed"


def test_unreadable_markup_is_unknown(monitor):
    assert monitor.run_check(f"R$ 49,90{BUY}") == "on_sale"
    assert monitor.run_check('<div id="app"></div>') == "no_product"


def test_it_confirms_an_unchanged_product_from_an_excerpt(monitor):
    def is_fully_parsed(markup, expected="on_sale"):
        assert monitor.run_check(markup + LONG_DESCRIPTION) == expected
        return monitor.response.tree is not None

    assert is_fully_parsed(f"R$ 49,90{BUY}")
    assert not is_fully_parsed(f"R$ 49,90{BUY}")
    monitor.target.now += timedelta(hours=6)
    assert is_fully_parsed(f"R$ 49,90{BUY}")
    assert is_fully_parsed(f"R$ 49,90{SOLD_OUT}", "sold_out")


@contextmanager
def defer_parses():
    """Raise `ParseDeferred` for a parse that would leave the event loop."""
    previous_mode = set_parse_mode(ParseMode.DEFERRED)
    try:
        yield
    finally:
        set_parse_mode(previous_mode)


def test_an_excerpt_that_differs_only_in_tokens_is_confirmed_without_a_parse(monitor):
    def run_check(markup, token):
        markup += f'<input name="form_key" type="hidden" value="{token}">{LONG_DESCRIPTION}'
        return monitor.run_check(markup, f'<meta name="csrf" content="{token}">')

    for token in range(2):
        assert run_check(f"R$ 49,90{BUY}", token) == "on_sale"
    with defer_parses():
        assert run_check(f"R$ 49,90{BUY}", 2) == "on_sale"
        with pytest.raises(ParseDeferred):
            run_check(f"R$ 4,90{BUY}", 3)
    assert run_check(f"R$ 49,90{SOLD_OUT}", 4) == "sold_out"


def test_dropping_hidden_values_changes_no_product():
    attributes = [
        *('type="hidden"', "type='hidden'", 'type="hidden"', 'type="submit"', "TYPE=submit"),
        *('type = "button"', 'data-type="hidden"', """title=' type="hidden"'""", "disabled"),
        *('value="Esgotado"', "value='Comprar'", 'value="a1"', 'data-value="x"', 'value="a>b"'),
        *('name="add-to-cart"', 'class="sold-out"', 'itemprop="price" content="9.90"'),
    ]
    rng, dropped_count = random.Random(20), 0
    for _ in range(1000):
        inputs = "".join(f"<input {' '.join(rng.sample(attributes, 4))}>" for _ in range(2))
        markup = f"<body><h1>Café</h1>R$ 49,90{inputs}".encode()
        page = StorefrontPage(ProbeResponse(url=URL, body=markup + b"<p>" + b" " * 32_000))
        excerpt = page.build_excerpt()
        unchanged = StorefrontPage(ProbeResponse(url=URL, body=markup), excerpt.head)
        assert parse_product_page(excerpt) == parse_product_page(unchanged), markup
        dropped_count += excerpt.response.body != markup
    assert dropped_count > 300


@pytest.mark.parametrize("platform", API_RESPONSES)
def test_a_product_with_an_api_is_confirmed_on_the_event_loop(monitor, platform):
    head, build_response = API_RESPONSES[platform]

    def run_check(token, in_stock=True):
        monitor.api_response = build_response(in_stock)
        return monitor.run_check(f'<p id="{token}">R$ 49,90{BUY}{LONG_DESCRIPTION}', head)

    assert run_check(0) == "on_sale"
    assert monitor.target.state.site.platform == platform
    with defer_parses():
        assert [run_check(token) for token in range(1, 7)] == ["on_sale"] * 6
    assert run_check(6, in_stock=False) == "sold_out"


def test_an_excerpt_that_differs_per_request_stops_changing_the_state(monitor):
    digests = []
    for token in range(6):
        markup = f'R$ 49,90<input id="quantity_{token}">{BUY}{LONG_DESCRIPTION}'
        assert monitor.run_check(markup) == "on_sale"
        digests.append(monitor.target.state.excerpt_digest)
    assert digests[2] != digests[3] == digests[4] == digests[5]


def test_it_finds_a_sold_out_button_beyond_the_excerpt(monitor):
    for control, expected in [(BUY, "on_sale"), (BUY, "on_sale"), (SOLD_OUT, "sold_out")]:
        markup = f"R$ 49,90{LONG_DESCRIPTION}{control}"
        assert monitor.run_check(markup, IN_STOCK_METADATA) == expected
