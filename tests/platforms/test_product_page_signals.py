"""Weighing a page's structured data against what it shows, on invented pages."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.platforms.storefront.product_page import parse_product_page
from tests.platforms.test_product_pages import URL, build_json_ld, build_page

BUY = "<button>Comprar</button>"
SOLD_OUT = "<button disabled>Esgotado</button>"
OPENCART_FORM = '<div id="product"><form><button id="button-cart">Add to Cart</button></form></div>'


def build_node(price="39.90", availability="InStock", **fields):
    offer = {"price": price, "availability": f"https://schema.org/{availability}"}
    return {"@type": "Product", "name": "Café moído", "offers": offer, **fields}


def build_metadata(*args, **fields):
    return build_json_ld(build_node(*args, **fields))


def build_microdata(heading, price, availability):
    return (
        f'<div itemscope itemtype="http://schema.org/Product">{heading}'
        '<div itemprop="offers" itemscope itemtype="http://schema.org/Offer">'
        f'<b itemprop="price">{price}</b><link itemprop="availability" href="{availability}">'
        "</div></div>"
    )


def build_cards(control):
    card = f'<div class="card"><a href="/p/coador">Coador</a><p>R$ 9,00</p>{control}</div>'
    return f"<div>{card * 3}</div>"


def parse_page(markup, head=""):
    return parse_product_page(
        build_page(f"<title>Café moído</title>{head}<main><h1>Café moído</h1>{markup}</main>")
    )


def get_price_and_stock(product):
    return product and (product.price_cents, product.in_stock)


@pytest.mark.parametrize(
    "head",
    [
        build_metadata(availability="OutOfStock").replace("offers", "Offers"),
        build_metadata(availability="OutOfStock").replace("}}", "},}"),
        '<script type="application/ld+json">/*<![CDATA[*/'
        + json.dumps(build_node(availability="SoldOut"))
        + "/*]]>*/</script>",
        f'<link rel="canonical" href="/x">{build_metadata("39.90", "SoldOut", url="/x", name="X")}',
        build_json_ld(
            {
                "@graph": [
                    build_node(offers={"@id": "#offer"}),
                    {"@id": "#offer", "price": 39.9, "availability": "schema:OutOfStock"},
                ]
            }
        ),
    ],
)
def test_it_reads_irregular_json_ld(head):
    assert get_price_and_stock(parse_page("", head)) == (3990, False)


@pytest.mark.parametrize(
    ("markup", "head", "expected"),
    [
        (f"<p>R$ 39,90</p>{SOLD_OUT}", build_metadata(), (3990, False)),
        (f"<p>R$ 39,90</p>{BUY}<p>Esgotado</p>", build_metadata(), (3990, True)),
        (f"<p>R$ 39,90</p>{BUY}<p>Esgotado</p>", "", (3990, None)),
        (f'<p>R$ 39,90</p>{BUY}<p style="display: none">Esgotado</p>', "", (3990, True)),
        (
            f"<p>R$ 39,90</p>{BUY}",
            build_metadata(description='50"').replace("\\", ""),
            (3990, True),
        ),
        ("<p>R$ 39,90</p>", "", (3990, None)),
        ("<p>R$ 39,90</p><button disabled>Comprar</button>", "", (3990, None)),
        (f'<p class="price">R$ 45,00</p>{BUY}', build_metadata(), (4500, True)),
        (f"<del>R$ 39,90</del> <b>R$ 29,90</b>{BUY}", build_metadata(), (2990, True)),
        (f'<p class="price">R$ 37,90 no Pix</p> R$ 39,90{BUY}', build_metadata(), (3990, True)),
        (f'<p class="price">R$ 0,00</p>{BUY}', build_metadata(), (3990, True)),
        (f"<p>R$ 39,90</p>{BUY}{build_cards(SOLD_OUT)}", "", (3990, True)),
        (f"<p>R$ 39,90</p>{SOLD_OUT}{build_cards(BUY)}", build_metadata(), (3990, False)),
        (f"<p>R$ 39,90</p>{SOLD_OUT}<h2>Veja também</h2>{BUY}", "", (3990, False)),
        (build_cards(BUY), "", None),
        ("<p>Nossa história começou em 1990.</p>", "", None),
    ],
)
def test_it_weighs_metadata_against_the_visible_page(markup, head, expected):
    assert get_price_and_stock(parse_page(markup, head)) == expected


@pytest.mark.parametrize(
    ("markup", "price", "regular_price"),
    [
        ("R$ 1.090", 109000, None),
        ("<span>R$</span><span>1.249</span><sup>90</sup>", 124990, None),
        ("<span>R$ 49</span><span>,90</span>", 4990, None),
        ("De R$ 199,00 por R$ 149,00", 14900, 19900),
        ("<s>R$ 199,00</s> R$ 149,00 Economize R$ 50,00", 14900, 19900),
        ('<i class="price-old">R$ 199,00</i><i class="price-new">R$ 149,00</i>', 14900, 19900),
        ('<i class="regular-price">R$ 199,00</i>', 19900, None),
        ("<p>10x de R$ 14,90</p><p>R$ 149,00</p>", 14900, None),
        ("<p>Frete grátis acima de R$ 299</p><p>A partir de R$ 149,00</p>", 14900, None),
    ],
)
def test_it_reads_the_charged_price(markup, price, regular_price):
    product = parse_page(markup + BUY)
    assert (product.price_cents, product.regular_price_cents) == (price, regular_price)


def test_it_skips_a_list_price_in_json_ld():
    prices = [{"price": "199.00", "priceType": "https://schema.org/ListPrice"}, {"price": "149.00"}]
    product = parse_page("", build_metadata(offers={"priceSpecification": prices}))
    assert (product.price_cents, product.regular_price_cents) == (14900, 19900)


def test_it_considers_every_variation():
    sizes = [build_node("39.90", "OutOfStock", url=URL), build_node("44.90", url=URL)]
    product = parse_page(f"<p>R$ 44,90</p>{SOLD_OUT}", build_json_ld(sizes))
    assert get_price_and_stock(product) == (3990, True)
    selector = '<select name="size"><option>P (esgotado)<option>M</select>'
    product = parse_page(f"R$ 39,90{selector}{BUY}", build_metadata(availability="OutOfStock"))
    assert product.in_stock is None


@pytest.mark.parametrize("is_related_first", [False, True])
def test_it_reads_the_microdata_item_that_holds_the_heading(is_related_first):
    main = build_microdata('<h1 itemprop="name">Sofá</h1>', "R$ 1.090", "OutOfStock")
    related = build_microdata('<h3 itemprop="name">Almofada</h3>', "R$ 45", "InStock") * 2
    page = build_page(related + main if is_related_first else main + related)
    assert get_price_and_stock(parse_product_page(page)) == (109000, False)


@pytest.mark.parametrize(
    ("stock_text", "in_stock"),
    [("In Stock", True), ("Out Of Stock", False), ("12", True), ("2-3 Days", None)],
)
def test_it_reads_opencart(stock_text, in_stock):
    markup = (
        f"<ul><li>Product Code: 11</li><li>Availability: {stock_text}</li></ul>"
        '<ul><li><span class="price-old">$122.00</span></li>'
        '<li><h2><span class="price-new">$98.00</span></h2></li><li>Ex Tax: $80.00</li></ul>'
    )
    product = parse_page(markup + OPENCART_FORM)
    assert (product.price_cents, product.regular_price_cents) == (9800, 12200)
    assert product.in_stock is in_stock


FRAGMENTS = st.sampled_from(
    [
        *(
            BUY,
            SOLD_OUT,
            "<h1>",
            "</h1>",
            "<div class=price>",
            "</div>",
            "<li>",
            "<a href>",
            "<sup>",
        ),
        *("R$", "1.", ",9", "99", " ", "Estoque:", "9" * 30, "<form action=cart>", "<input type>"),
        *("<i itemtype=Product>", "<i itemprop=offers>", "<i itemprop=price>", "<i itemscope>"),
    ]
)


@settings(max_examples=200, derandomize=True)
@given(st.lists(FRAGMENTS, max_size=25))
def test_it_accepts_arbitrary_markup(fragments):
    product = parse_page("".join(fragments))
    assert product is None or (product.price_cents or 0) >= 0
