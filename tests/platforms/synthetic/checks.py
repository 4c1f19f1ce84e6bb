"""Tests that `test_descriptors.py` runs in a copy of the project with the synthetic platforms."""

from urllib.parse import urlsplit

import pytest
from sqlalchemy import select

from app.core.curl import run_probe
from app.core.db import db
from app.core.http.probe_types import ProbeResponse
from app.platforms.registry import detect_storefront
from app.platforms.storefront.pages import StorefrontPage
from app.stock.models import StockSource
from jobs.tasks import orders, stock
from tests.orders.imports.helpers import import_file


@pytest.fixture(scope="session")
def servers():
    """Use the parent process's migrated servers, whose URLs are already in the environment."""
    return {}


def test_export_is_imported_listed_and_labelled(merchant):
    job = import_file(merchant, b"Ledger id,Ledger date,Ledger amount\nA1,2026-03-05,12.50\n")
    assert (job["status"], job["marketplaces"]) == ("done", ["exportonly"])
    [order] = merchant.api.get("/api/v1/orders?marketplace=exportonly").json["data"]
    assert (order["marketplace"], order["totalCents"]) == ("exportonly", 1250)
    assert "Export Only" in merchant.client.get(f"/orders/{order['id']}").page_text
    assert "Download the ledger." in merchant.client.get("/imports").page_text
    assert "Export Only" not in merchant.client.get("/connections").page_text


def test_only_platforms_with_orders_are_marketplace_values(merchant):
    specification = merchant.api.get("/api/v1/openapi.json").text
    assert '"exportonly"' in specification
    assert '"apionly"' in specification
    assert "storefrontonly" not in specification
    for name in ("storefrontonly", "vtex", "unknown"):
        assert merchant.api.get(f"/api/v1/orders?marketplace={name}").status_code == 422


def test_storefront_is_detected():
    response = ProbeResponse(url="http://127.0.0.1/", status=200, headers={"x-synthetic": "1"})
    assert run_probe(detect_storefront(StorefrontPage(response))).platform == "storefrontonly"


def test_adapter_connects_and_syncs_orders_but_not_stock(merchant):
    assert "API Only" in merchant.client.get("/connections").page_text
    return_url = urlsplit(merchant.client.post("/connections/apionly/connect").location)
    merchant.client.get(f"{return_url.path}?{return_url.query}")
    [connection] = merchant.api.get("/api/v1/connections").json["data"]
    assert connection["marketplace"] == "apionly"
    queues = {schedule.task.queue for schedule in (*orders.SCHEDULES, *stock.SCHEDULES)}
    assert {queue for queue in queues if "only" in queue} == {"sync-apionly"}
    assert not db.session.scalars(select(StockSource)).all()
