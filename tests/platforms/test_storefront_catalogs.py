"""Storefront adapters' detection, product listing and stock, against the simulators."""

import msgspec
import pytest

from app.core.curl import run_probe
from app.demo.simulators.storefronts.base import build_simple_product
from app.platforms.nuvemshop import storefront as nuvemshop
from app.platforms.shopify import storefront as shopify
from app.platforms.storefront.base import StorefrontError, StorefrontErrorCode, StorefrontSite
from app.platforms.vtex import storefront as vtex
from tests.monitoring.storefront.helpers import PLATFORMS, PLATFORMS_WITH_CART, detect_adapter


def build_products(count):
    return [
        build_simple_product(100 + n, f"item-{n}", f"Item {n}", 1000, n % 7) for n in range(count)
    ]


def fetch_stock(simulator):
    storefront, site = detect_adapter(simulator)
    return run_probe(storefront.fetch_stock(site))


@pytest.mark.parametrize("platform", PLATFORMS)
def test_detects_platform_and_lists_products(start_storefront, platform):
    storefront, site = detect_adapter(start_storefront(platform))
    products = {product.title: product for product in run_probe(storefront.list_products(site))}
    assert site.platform == platform
    assert products["Pão de Mel & Açaí"].price_cents == 2450
    assert {title for title, product in products.items() if product.is_purchasable} == {
        "Café Especial 250g",
        "Camiseta de Algodão",
        "Pão de Mel & Açaí",
        "Coador de Pano",
        "Mel Silvestre 300g",
    }


@pytest.mark.parametrize("platform", PLATFORMS_WITH_CART)
def test_fetches_stock_per_variant(start_storefront, platform):
    levels = {level.sku: level for level in fetch_stock(start_storefront(platform))}
    assert len(levels) == 8
    assert {sku for sku, level in levels.items() if not level.in_stock} == {
        "CAM-P",
        "CANECA-CERAMICA",
    }
    assert levels["PAO-DE-MEL"].quantity is None
    quantities = [levels[sku].quantity for sku in ("CAM-P", "COADOR-DE-PANO", "CAM-M")]
    shows_quantities = platform in ("woocommerce", "nuvemshop")
    assert quantities == ([0, 2, 20] if shows_quantities else [None] * 3)


MULTI_PAGE_CATALOG_SIZES = [
    ("woocommerce", 200),
    ("nuvemshop", 30),
    ("shopify", 260),
    ("vtex", 100),
    ("other", 9),
]


@pytest.mark.parametrize(("platform", "size"), MULTI_PAGE_CATALOG_SIZES)
def test_fetches_every_catalog_page(start_storefront, platform, size):
    levels = fetch_stock(start_storefront(platform, catalog=build_products(size)))
    assert sorted((level.sku, level.in_stock) for level in levels) == sorted(
        (f"ITEM-{n}", n % 7 > 0) for n in range(size)
    )


@pytest.mark.parametrize(("platform", "size"), MULTI_PAGE_CATALOG_SIZES)
def test_raises_instead_of_returning_partial_catalog(start_storefront, platform, size):
    simulator, fail_at = start_storefront(platform, catalog=build_products(size)), []
    simulator.app.before_request(
        lambda: ("Too many", 429) if simulator.requests_served in fail_at else None
    )
    fetch_stock(simulator)
    fail_at.append(2 * simulator.requests_served)  # the last request of a second fetch
    with pytest.raises(StorefrontError):
        fetch_stock(simulator)


@pytest.mark.parametrize("platform", ["woocommerce", "vtex"])
def test_detects_catalog_change_during_pagination(start_storefront, platform):
    simulator = start_storefront(platform, catalog=build_products(120))

    @simulator.app.before_request
    def delete_one_after_the_first_page():
        simulator.catalog[0].trashed = simulator.requests_served > 2

    with pytest.raises(StorefrontError) as raised:
        fetch_stock(simulator)
    assert raised.value.error_code is StorefrontErrorCode.CATALOG_CHANGED


@pytest.mark.parametrize(("platform", "size"), [("vtex", 2551), ("other", 301)])
def test_rejects_oversized_catalog_early(start_storefront, platform, size):
    simulator = start_storefront(platform, catalog=build_products(size))
    with pytest.raises(StorefrontError) as raised:
        fetch_stock(simulator)
    assert raised.value.error_code is StorefrontErrorCode.CATALOG_TOO_LARGE
    assert simulator.requests_served < 6


def test_fetches_product_pages_when_nuvemshop_cards_lack_variants(start_storefront):
    simulator = start_storefront("nuvemshop", faults={"bare_cards"})
    storefront, site = detect_adapter(simulator)
    assert len(run_probe(storefront.list_products(site))) == 6
    assert len(fetch_stock(simulator)) == 8


def test_follows_non_cart_links_without_sitemap(start_storefront):
    storefront, site = detect_adapter(start_storefront("other", faults={"no_sitemap"}))
    assert len(run_probe(storefront.list_products(site))) == 6
    with pytest.raises(StorefrontError):
        run_probe(storefront.fetch_stock(site))


def test_detects_woocommerce_by_request_without_signatures(woocommerce_storefront):
    @woocommerce_storefront.app.after_request
    def strip_signatures(response):
        response.data = response.data.replace(b"WooCommerce", b"").replace(b"woocommerce-", b"")
        return response

    assert detect_adapter(woocommerce_storefront)[1].platform == "woocommerce"


def parse_shopify_level(site, variant_fields, product_fields):
    variant = {"id": 1, "available": True, "price": "1.00"} | variant_fields
    product = {"id": 1, "title": "A", "handle": "a", "variants": [variant]} | product_fields
    item = msgspec.convert(product, shopify.CatalogItem)
    return shopify._to_stock_level(site, item, item.variants[0])


def parse_nuvemshop_level(site, variant_fields, _product_fields):
    fields = {"id": 1, "product_id": 1, "available": True} | variant_fields
    variant = msgspec.convert(fields, nuvemshop.Variant)
    return nuvemshop._to_stock_level(nuvemshop.CatalogItem(site.url, "A", [variant]), variant)


def parse_vtex_level(site, variant_fields, _product_fields):
    sku = msgspec.convert({"itemId": "1", "sellers": []} | variant_fields, vtex.Sku)
    return vtex._to_stock_level(site, vtex.CatalogItem("1", "A", "a", [sku]), sku)


@pytest.mark.parametrize(
    ("parse_level", "variant_fields", "product_fields", "expected"),
    [
        (parse_shopify_level, {"featured_image": {"src": "//v"}}, {"images": ["//p"]}, "https://v"),
        (parse_shopify_level, {"featured_image": None}, {"images": [{"src": "//p"}]}, "https://p"),
        (parse_shopify_level, {}, {"images": ["//p"]}, "https://p"),
        (parse_shopify_level, {"featured_image": 7}, {"images": [{}]}, None),
        (parse_nuvemshop_level, {"image_url": "//v"}, {}, "https://v"),
        (parse_nuvemshop_level, {"image_url": False}, {}, None),
        (parse_vtex_level, {"images": [{"imageUrl": "https://v"}]}, {}, "https://v"),
        (parse_vtex_level, {"images": "none"}, {}, None),
    ],
)
def test_a_picture_is_the_variants_or_else_the_products(
    parse_level, variant_fields, product_fields, expected
):
    site = StorefrontSite(platform="generic", url="https://shop.example/")
    assert parse_level(site, variant_fields, product_fields).picture_url == expected
