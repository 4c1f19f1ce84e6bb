"""Storefront simulators on loopback. A request that would order or reserve stock fails the test."""

import pytest

from app.demo.simulators.storefronts.generic import GenericStorefrontSimulator
from app.demo.simulators.storefronts.nuvemshop import NuvemshopStorefrontSimulator
from app.demo.simulators.storefronts.shopify import ShopifyStorefrontSimulator
from app.demo.simulators.storefronts.themed import THEMED_SIMULATORS
from app.demo.simulators.storefronts.vtex import VtexStorefrontSimulator
from app.demo.simulators.storefronts.woocommerce import WooCommerceStorefrontSimulator

SIMULATORS = {
    "woocommerce": WooCommerceStorefrontSimulator,
    "nuvemshop": NuvemshopStorefrontSimulator,
    "shopify": ShopifyStorefrontSimulator,
    "vtex": VtexStorefrontSimulator,
    **THEMED_SIMULATORS,
    "other": GenericStorefrontSimulator,
}


@pytest.fixture
def start_storefront(serve):
    """`start_storefront("vtex")` returns a running simulator, with its URL in `.url`."""
    simulators = []

    def start(platform, **settings):
        simulator = SIMULATORS[platform](**settings)
        simulator.url = serve(simulator.app)
        simulators.append(simulator)
        return simulator

    yield start
    assert [call for simulator in simulators for call in simulator.forbidden_calls] == []


@pytest.fixture
def woocommerce_storefront(start_storefront):
    return start_storefront("woocommerce")
