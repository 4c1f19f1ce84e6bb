"""Misleading listings, and the daily scan that finds missed, deleted and misread orders."""

from datetime import timedelta

import pytest
from flask import request
from msgspec.structs import replace
from sqlalchemy import delete, update

from app.core import clock
from app.core.db import db
from app.demo.simulators.marketplaces.base import CATALOG, Line
from app.orders.payloads import decode_versions
from app.orders.sync import reconciliation
from app.orders.sync.models import StreamKind, SyncedOrder, SyncStream
from app.platforms.registry import ADAPTERS
from tests.support.marketplaces import connect_marketplace, get_orders_by_number


@pytest.fixture
def one_week_backfill(monkeypatch):
    """Limit scans to one window that still reaches beyond any poll's overlap."""
    for adapter in ADAPTERS.values():
        monkeypatch.setattr(adapter, "backfill_period", timedelta(days=7))


def get_days_ago(days):
    return clock.now() - timedelta(days=days)


@pytest.mark.usefixtures("short_backfill")
def test_a_total_that_is_too_low_loses_no_order(merchant, shein, sync):
    handle_search = shein.handle_search

    def report_low_total():
        response = handle_search()
        response["info"]["count"] = 1
        return response

    shein.app.view_functions["search"] = report_low_total
    sales = [shein.create_sale(at=get_days_ago(1), stage="delivered") for _ in range(35)]
    connect_marketplace(merchant, shein)
    sync()

    assert set(get_orders_by_number()) == {sale.id for sale in sales}


@pytest.mark.usefixtures("short_backfill")
def test_a_cursor_cycle_is_reported(merchant, shopee, sync):
    sale = shopee.create_sale()

    def list_in_cycle():
        cursor = "b" if request.args.get("cursor") == "a" else "a"
        page = {"order_list": [{"order_sn": sale.id}], "more": True, "next_cursor": cursor}
        return {"error": "", "response": page}

    shopee.app.view_functions["search"] = list_in_cycle
    connection = connect_marketplace(merchant, shopee)
    sync()

    assert (connection.last_error, connection.synced_at) == ("pagination_cycle", None)
    assert list(get_orders_by_number()) == [sale.id]


@pytest.mark.usefixtures("one_week_backfill")
def test_it_finds_a_missed_order_and_refetches_no_other(merchant, shopee, sync):
    known = shopee.create_sale(at=get_days_ago(4), stage="delivered")
    connect_marketplace(merchant, shopee)
    sync()
    missed = shopee.create_sale(at=get_days_ago(5), stage="delivered")
    shopee.calls.clear()

    sync.skip(days=1, minutes=1)
    sync()

    assert set(get_orders_by_number()) == {known.id, missed.id}
    assert shopee.calls["escrow"] == 1


@pytest.mark.usefixtures("one_week_backfill")
def test_it_corrects_an_order_stored_before_the_first_reconciliation(
    merchant, mercadolivre, sync, monkeypatch
):
    def record_misread_versions(connection, versions):
        return {key: replace(version, total_cents=12900) for key, version in versions.items()}

    sale = mercadolivre.create_sale(
        Line(CATALOG[2]), voucher=1500, at=get_days_ago(4), stage="delivered"
    )
    with monkeypatch.context() as patch:
        patch.setattr(reconciliation, "record_versions", record_misread_versions)
        connect_marketplace(merchant, mercadolivre)
        sync()
    assert get_orders_by_number()[sale.id].total_cents == 12900
    db.session.execute(delete(SyncedOrder))
    history_stream = update(SyncStream).filter_by(kind=StreamKind.HISTORY)
    db.session.execute(history_stream.values(scan_at=None, due_at=None))

    sync(minutes=6)

    assert get_orders_by_number()[sale.id].total_cents == 11400


@pytest.mark.usefixtures("short_backfill")
def test_a_refetch_stores_a_version_only_if_it_differs(merchant, shopee, sync):
    sale = shopee.create_sale()
    connect_marketplace(merchant, shopee)
    stored_versions = []
    for sale.seller_freight in (900, 900, 500, 900):
        sync(minutes=5)
        stored_versions.append(decode_versions(get_orders_by_number()[sale.id].versions))

    assert [len(versions) for versions in stored_versions] == [1, 1, 2, 3]
    order = get_orders_by_number()[sale.id]
    assert (order.seller_freight_cents, order.net_cents) == (900, 4990 - 1297 - 900)
