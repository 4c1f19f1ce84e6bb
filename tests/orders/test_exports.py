"""Exports that a worker builds."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import time_machine
from sqlalchemy import select

from app.accounts.models import Role
from app.accounts.permissions import Viewer
from app.core import clock
from app.core.db import db
from app.core.tenancy import account_scope, lock_account
from app.core.work.leases import claim_due_rows
from app.orders.exports import files, services
from app.orders.exports.models import OrderExport, OrderExportChunk
from app.orders.exports.worker import build_due_exports
from tests.support.orders import build_order_version, save_orders

POLL_HEADERS = {"HX-Request": "true", "HX-Target": "export-progress"}


@pytest.fixture
def order_id(merchant, monkeypatch):
    """Save three orders, which is one more than a request may export. Return one's id."""
    monkeypatch.setattr(services, "MAX_INLINE_ORDERS", 2)
    return save_orders(*map(build_order_version, "123"))[0].order_id


@pytest.mark.parametrize("path", ["/orders/export.csv", "/orders/export.csv?search=caneca"])
def test_large_export_is_one_job_with_the_same_file(merchant, order_id, monkeypatch, path):
    [url] = {merchant.client.get(path).location for _ in range(3)}
    assert merchant.client.get(url).status_code == 202
    assert "Waiting its turn" in merchant.client.get(url, headers=POLL_HEADERS).page_text
    assert build_due_exports() == 1

    assert merchant.client.get(url, headers=POLL_HEADERS).headers["HX-Redirect"] == url
    assert merchant.client.get(url).page.css(f"a[href='{url}/file']")
    data = merchant.client.get(f"{url}/file").data
    assert merchant.client.get(path).data == data
    assert merchant.add_member(Role.PACKER).client.get(f"{url}/file").status_code == 404
    monkeypatch.setattr(services, "MAX_INLINE_ORDERS", 3)
    assert merchant.client.get(path).data == data


def test_small_export_is_a_job_while_another_is_built_in_a_request(app, merchant):
    save_orders(build_order_version())
    client, account_id = merchant.client, merchant.account.id
    db.session.commit()
    with app.app_context(), account_scope(account_id), ThreadPoolExecutor(1) as pool:
        lock_account("inline_export")
        assert pool.submit(client.get, "/orders/export.xlsx").result().status_code == 303


def test_account_has_one_running_export_and_a_bounded_queue(
    merchant, order_id, other_tenant, monkeypatch
):
    expected_claims = [[merchant.account.id], [other_tenant.account.id], []]
    monkeypatch.setattr(services, "MAX_PENDING_EXPORTS", 2)
    responses = [merchant.client.get(f"/orders/export.csv?from=2026-01-0{n}") for n in (1, 2, 3)]
    assert [response.status_code for response in responses] == [303, 303, 429]
    with other_tenant.enter_scope():
        save_orders(*map(build_order_version, "123"))
        other_tenant.client.get("/orders/export.csv")

    def claim_account_ids():
        where = OrderExport.build_account_idle_filter(clock.now())
        return [claim.account_id for claim in claim_due_rows(OrderExport, where, 1)]

    assert [claim_account_ids() for _ in range(3)] == expected_claims


def test_search_above_the_xlsx_limit_fails_with_its_reason(merchant, order_id, monkeypatch):
    monkeypatch.setattr(files, "MAX_XLSX_ORDERS", 2)
    url = merchant.client.get("/orders/export.xlsx?search=caneca").location
    build_due_exports()
    assert "download CSV" in merchant.client.get(url).page_text


def test_erasure_deletes_finished_files_and_pending_ones_omit_the_buyer(merchant, order_id):
    finished_url = merchant.client.get("/orders/export.xlsx").location
    build_due_exports()
    pending_url = merchant.client.get("/orders/export.csv").location
    merchant.client.post(f"/orders/{order_id}/erase-buyer", data={"understood": "y"})
    build_due_exports()
    assert merchant.client.get(f"{finished_url}/file").status_code == 404
    assert merchant.client.get(f"{pending_url}/file").text.count("Conceição") == 2


def test_support_gets_no_file_from_a_worker(merchant, order_id, monkeypatch):
    url = merchant.client.get("/orders/export.csv").location
    build_due_exports()
    monkeypatch.setattr(Viewer, "is_support", property(lambda _: True, lambda *_: None))
    assert merchant.client.get(f"{url}/file").status_code == 403
    assert merchant.client.get("/orders/export.csv").status_code == 422


def test_expired_files_are_deleted(merchant, order_id):
    merchant.client.get("/orders/export.csv")
    build_due_exports()
    services.purge_expired_exports()
    assert db.session.scalars(select(OrderExportChunk.id)).all()
    with time_machine.travel(clock.now() + services.EXPORT_RETENTION + timedelta(seconds=1)):
        services.purge_expired_exports()
    assert not db.session.scalars(select(OrderExportChunk.id)).all()
