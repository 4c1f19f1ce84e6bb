"""Fixtures and helpers of the stock tests."""

import pytest

from app.core.db import db
from app.core.tenancy import select_for_account
from app.demo.scenarios.stock import FEED_MAPPING
from app.demo.simulators.erp import ErpSimulator
from app.incidents.models import Incident
from app.stock.models import PUBLIC_PROVIDER, StockItem
from tests.connections.stores.conftest import woocommerce  # noqa: F401
from tests.support.monitors import check_monitor, make_monitor, run_due_checks
from tests.support.stock import fetch_due_stock, make_source


def run_stock_check(monitor, check_count=1):
    """Run a check that requests a fetch, the fetch, and the check that reports its result."""
    for _ in range(check_count):
        check_monitor(monitor)
        fetch_due_stock(PUBLIC_PROVIDER)
        run_due_checks()
    return monitor


def get_items_by_sku():
    return {item.sku: item for item in db.session.scalars(select_for_account(StockItem))}


def get_states_by_sku():
    return {sku: item.state for sku, item in get_items_by_sku().items()}


def list_incidents(kind="stock"):
    return db.session.scalars(
        select_for_account(Incident).filter_by(kind=kind).order_by(Incident.id)
    ).all()


@pytest.fixture
def source(merchant):
    return make_source(merchant)


@pytest.fixture
def erp(serve):
    erp = ErpSimulator({"A": 10, "B": 20, "C": 30}, page_size=2)
    erp.url = serve(erp.app) + "/estoque"
    return erp


@pytest.fixture
def feed(merchant, erp):
    return make_monitor(merchant, erp.url, "stock_feed", name="Warehouse", **FEED_MAPPING)
