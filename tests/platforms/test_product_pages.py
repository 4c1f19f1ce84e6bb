"""Product parsing, platform signatures, link resolution and postcodes, on literal pages."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.http.probe_types import ProbeResponse
from app.platforms.registry import STOREFRONTS
from app.platforms.storefront.base import get_postcode_state
from app.platforms.storefront.pages import StorefrontPage, resolve_same_site_url
from app.platforms.storefront.product_page import parse_product_page
from app.platforms.storefront.structured_data import parse_structured_product

URL = "https://loja.example/cafe"


def build_page(html, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return StorefrontPage(ProbeResponse(url=URL, status=200, headers=headers, body=html.encode()))


def build_json_ld(data):
    return f'<script type="application/ld+json">{json.dumps(data)}</script>'


def build_product_node(**fields):
    return {"@type": "Product", "name": "Café", **fields}


OFFER = {"price": "39.90", "availability": "http://schema.org/InStock"}
SOLD_OUT = {"price": 39.9, "availability": "OutOfStock"}


@pytest.mark.parametrize(
    ("html", "price", "in_stock"),
    [
        (build_json_ld(build_product_node(offers=OFFER)), 3990, True),
        (build_json_ld([{"@type": "WebSite"}, build_product_node(offers=[SOLD_OUT])]), 3990, False),
        (
            build_json_ld(
                {"@graph": [build_product_node(offers=[SOLD_OUT, OFFER | {"price": 50}])]}
            ),
            3990,
            True,
        ),
        (
            build_json_ld(build_product_node(offers={"@type": "AggregateOffer", "lowPrice": 10})),
            1000,
            None,
        ),
        (
            build_json_ld(
                build_product_node(offers={"priceSpecification": [{"price": "1.234,50"}]})
            ),
            123450,
            None,
        ),
        (
            build_json_ld(
                {"@type": ["ProductGroup"], "hasVariant": [build_product_node(offers=OFFER)]}
            ),
            3990,
            True,
        ),
        (build_json_ld(build_product_node(offers=OFFER)).replace("Caf", "Caf\n"), 3990, True),
        (
            '<script type="application/ld+json">{,</script>' + build_json_ld(build_product_node()),
            None,
            None,
        ),
        (
            build_json_ld(build_product_node(url="/outro", offers=SOLD_OUT))
            + build_json_ld(build_product_node(url=URL, offers=OFFER)),
            3990,
            True,
        ),
        (
            '<meta property="og:type" content="product"><meta property="product:price:amount" '
            'content="5"><meta property="product:availability" content="out of stock">',
            500,
            False,
        ),
        (
            '<div itemtype="https://schema.org/Product"><b itemprop="price">R$ 7,50</b>'
            '<link itemprop="availability" href="https://schema.org/PreOrder"></div>',
            750,
            True,
        ),
    ],
)
def test_parses_structured_data(html, price, in_stock):
    product = parse_structured_product(build_page(html))
    assert (product.price_cents, product.in_stock) == (price, in_stock)


def test_ignores_related_products():
    assert (
        parse_structured_product(build_page(build_json_ld(build_product_node(url="/outro"))))
        is None
    )
    assert (
        parse_structured_product(
            build_page(build_json_ld([build_product_node(), build_product_node()]))
        )
        is None
    )


KEYS = st.sampled_from(
    [
        "@type",
        "@graph",
        "@id",
        "url",
        "name",
        "offers",
        "price",
        "availability",
        "hasVariant",
        "priceCurrency",
    ]
)
LEAVES = (
    st.none() | st.floats() | st.text(max_size=9) | st.sampled_from(["Product", "//[", "1e999"])
)
TREES = st.recursive(
    LEAVES, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner), max_leaves=9
)


@given(st.dictionaries(KEYS, TREES))
def test_accepts_arbitrary_json_ld(fields):
    product = parse_structured_product(build_page(build_json_ld(fields | {"@type": "Product"})))
    assert product is None or isinstance(product.price_cents, int | None)


BUY = '<form action="/basket/add/1/"></form>'


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (f'<p class="price_color">R$39.90</p>{BUY}', (3990, True)),
        ('<p class="price">R$ 1.059,00</p><p class="outofstock"></p>', (105900, False)),
        (f'<p class="price">R$ 30,00 ou 3x de R$ 10,00</p>{BUY}', (3000, True)),
        (f'<ol><li><p class="price">R$ 9,00</p>{BUY}</li></ol>', None),
        ('<p class="esgotado" hidden></p>', None),
    ],
)
def test_parses_markup_without_structured_data(markup, expected):
    product = parse_product_page(build_page(f"<div><h1>Café</h1>{markup}</div>"))
    assert (product and (product.price_cents, product.in_stock)) == expected


@pytest.mark.parametrize(
    "lookalike",
    [
        build_page("", powered_by="Shopify, Oxygen, Hydrogen"),
        build_page('<img src="//cdn.shopify.com/a.png"><img src="//x.vteximg.com.br/a.png">'),
        build_page(
            '<p>Saímos do WooCommerce</p><img src="//acdn.mitiendanube.com/stores/1/a.png">'
        ),
    ],
)
def test_ignores_misleading_signatures(lookalike):
    assert not any(storefront.detect_storefront(lookalike) for storefront in STOREFRONTS.values())


def test_the_loja_integrada_header_is_not_vtex():
    page = build_page("", x_powered_by="vtex-integrated-store", server="VTEX")
    detected = [name for name, adapter in STOREFRONTS.items() if adapter.detect_storefront(page)]
    assert detected == ["lojaintegrada"]


def test_resolves_only_same_site_links():
    assert resolve_same_site_url(URL, "//www.loja.example/a#b") == "https://www.loja.example/a"
    assert resolve_same_site_url(URL, "/pão de mel") == "https://loja.example/p%C3%A3o%20de%20mel"
    for link in ("https://outra.example/", "//loja.example:81/", "javascript:x()", "//[", None):
        assert resolve_same_site_url(URL, link) is None


@pytest.mark.parametrize(
    ("postcode", "state"),
    [
        ("01310100", "SP"),
        ("28999999", "RJ"),
        ("69301000", "RR"),
        ("73010000", "DF"),
        ("99990000", "RS"),
    ],
)
def test_maps_postcode_to_state(postcode, state):
    assert get_postcode_state(postcode) == state
