"""Fixtures of the store platforms' API simulators."""

import pytest

from app.core.db import db
from app.demo.simulators.store_apis.nuvemshop import NuvemshopApiSimulator
from app.demo.simulators.store_apis.shopify import ShopifyApiSimulator
from app.demo.simulators.store_apis.woocommerce import WooCommerceApiSimulator
from app.platforms.shopify.client import get_settings


@pytest.fixture
def woocommerce(site_url, woocommerce_storefront, merchant):
    simulator = WooCommerceApiSimulator(woocommerce_storefront)
    simulator.mount_on_storefront(woocommerce_storefront)
    merchant.store.url = woocommerce_storefront.url
    db.session.commit()
    return simulator


@pytest.fixture
def nuvemshop(start_marketplace, site_url):
    simulator = start_marketplace(NuvemshopApiSimulator())
    simulator.return_url = f"{site_url}/connections/nuvemshop/return"
    return simulator


@pytest.fixture
def shopify(start_marketplace):
    simulator = start_marketplace(ShopifyApiSimulator())
    simulator.url = get_settings().admin_url.partition("/{shop}")[0]
    return simulator


@pytest.fixture(params=["woocommerce", "nuvemshop", "shopify"])
def store_api(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["nuvemshop", "shopify"])
def hosted_store_api(request):
    return request.getfixturevalue(request.param)
