"""Polling, backfills and fetch retries."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from app.core import clock
from app.core.db import db
from app.core.work.leases import claim_due_rows
from app.demo.simulators.marketplaces.base import CATALOG, Line
from app.orders.models import InboxEntry
from app.orders.sync import pending_fetches, worker
from app.orders.sync.models import StreamKind, SyncStream
from app.platforms.mercadolivre import adapter as mercadolivre_adapter
from tests.support.marketplaces import connect_marketplace, get_orders_by_number

pytestmark = pytest.mark.usefixtures("short_backfill")


def get_past_time(**time):
    return clock.now() - timedelta(**time)


def list_dead_letters():
    return db.session.scalars(select(InboxEntry).where(InboxEntry.dead_at.is_not(None))).all()


def run_step(kind):
    db.session.commit()
    [claim] = claim_due_rows(SyncStream, SyncStream.kind == kind, 1)
    worker._run_step(claim)
    db.session.expire_all()


def test_it_finds_an_order_whose_webhook_was_lost(merchant, marketplace_simulator, sync):
    connection = connect_marketplace(merchant, marketplace_simulator)
    sync()
    sale = marketplace_simulator.create_sale(at=get_past_time(minutes=10))  # listed late

    sync(minutes=6)

    assert list(get_orders_by_number()) == [sale.id]
    assert connection.synced_at > get_past_time(minutes=2)


def test_it_catches_up_after_a_stop_longer_than_a_window(merchant, shein, sync, monkeypatch):
    connection = connect_marketplace(merchant, shein)
    sync()
    monkeypatch.setattr(connection.adapter, "backfill_period", timedelta(days=8))
    sync.skip(days=7)
    sales = [shein.create_sale(at=get_past_time(days=days)) for days in (6, 3, 1)]

    sync()

    assert set(get_orders_by_number()) == {sale.id for sale in sales}


def test_it_does_not_fetch_an_unchanged_order_again(merchant, mercadolivre, sync):
    connect_marketplace(merchant, mercadolivre)
    mercadolivre.create_sale(stage="delivered")
    sync()
    mercadolivre.calls.clear()

    sync(minutes=11)

    assert set(mercadolivre.calls) == {"search"}


def test_it_detects_a_shipment_change_on_an_unchanged_order(merchant, mercadolivre, sync):
    sale = mercadolivre.create_sale(at=get_past_time(hours=30))
    connect_marketplace(merchant, mercadolivre)
    sync()
    mercadolivre.advance_sale(sale, "shipped")

    sync.skip(minutes=31)
    sync()

    order = get_orders_by_number()[sale.id]
    assert (order.status, order.occurred_at) == ("shipped", sale.placed_at)
    assert order.tracking_code == sale.tracking_code


def test_it_keeps_confirming_an_order_that_has_not_shipped(merchant, shein, sync):
    sale = shein.create_sale(at=get_past_time(hours=39))
    connect_marketplace(merchant, shein)
    sync()

    sync.skip(hours=6)
    sync()

    assert get_orders_by_number()[sale.id].confirmed_at > get_past_time(minutes=5)


def test_it_pages_through_a_busy_day(merchant, shein, sync):
    sales = [shein.create_sale(at=get_past_time(hours=5), stage="delivered") for _ in range(65)]
    connect_marketplace(merchant, shein)

    sync()

    assert set(get_orders_by_number()) == {sale.id for sale in sales}
    assert shein.calls["order"] == 3


def test_it_splits_a_window_that_is_too_full(merchant, mercadolivre, sync, monkeypatch):
    monkeypatch.setattr(mercadolivre_adapter, "PAGE_SIZE", 2)
    monkeypatch.setattr(mercadolivre_adapter, "MAX_OFFSET", 4)
    mercadolivre.max_offset = 4
    sales = [
        mercadolivre.create_sale(at=get_past_time(hours=5 * n), stage="delivered")
        for n in range(1, 8)
    ]
    connect_marketplace(merchant, mercadolivre)

    sync()

    assert set(get_orders_by_number()) == {sale.id for sale in sales}


def test_a_backfill_resumes_where_its_worker_died(merchant, shopee, sync, monkeypatch):
    monkeypatch.setattr(
        connect_marketplace(merchant, shopee).adapter, "backfill_period", timedelta(days=90)
    )
    sale = shopee.create_sale(at=get_past_time(days=80), stage="delivered")
    connection = connect_marketplace(merchant, shopee)
    for _ in range(3):
        run_step(StreamKind.HISTORY)
    assert merchant.client.get("/connections").page.css_first("progress").attrs["value"] == "46"
    claim_due_rows(SyncStream, SyncStream.kind == StreamKind.HISTORY, 1)

    sync(seconds=31)

    assert list(get_orders_by_number()) == [sale.id]
    assert shopee.calls["search"] == 7 + 1  # each window once, and one poll
    assert connection.backfill_percent is None


def test_a_backfill_blocks_neither_new_orders_nor_other_accounts(
    merchant, other_tenant, shopee, sync
):
    old = shopee.create_sale(at=get_past_time(hours=39), stage="delivered")
    connect_marketplace(merchant, shopee)
    # Simulates a worker that is stuck in the first account's backfill.
    claim_due_rows(SyncStream, SyncStream.kind == StreamKind.HISTORY, 1)
    connect_marketplace(other_tenant, shopee)
    shopee.outbox.clear()
    fresh = shopee.create_sale()
    shopee.deliver_webhooks()

    sync()

    assert set(get_orders_by_number()) == {fresh.id}
    with other_tenant.enter_scope():
        assert set(get_orders_by_number()) == {old.id, fresh.id}


def test_an_unparsable_order_is_one_dead_letter_until_it_parses(merchant, shopee, sync):
    good, bad = shopee.create_sale(), shopee.create_sale(has_invalid_prices=True)
    connection = connect_marketplace(merchant, shopee)

    sync(minutes=6)

    [dead_letter] = list_dead_letters()
    assert (dead_letter.cause, dead_letter.order_numbers) == ("unreadable", [bad.id])
    assert b"n/a" in dead_letter.payload
    assert list(get_orders_by_number()) == [good.id]
    assert connection.status == "active"

    bad.has_invalid_prices = False
    dead_letter.dead_at, dead_letter.due_at = None, clock.now()  # replayed
    sync()
    sync()

    assert set(get_orders_by_number()) == {good.id, bad.id}
    assert not list_dead_letters()


def test_a_failed_fetch_does_not_fail_its_batch(merchant, shopee, sync):
    sales = [shopee.create_sale(at=get_past_time(hours=39), stage="delivered") for _ in range(3)]
    connection = connect_marketplace(merchant, shopee)
    run_step(StreamKind.HISTORY)
    missing = shopee.sales.pop(sales[0].id)

    sync(seconds=30)

    assert set(get_orders_by_number()) == set(shopee.sales)
    assert [(x.cause, x.order_numbers) for x in list_dead_letters()] == [
        ("not_fetched", [missing.id])
    ]
    assert connection.backfill_percent is None
    assert "We could not read 1 order" in merchant.client.get("/connections").page_text

    shopee.sales[missing.id] = missing
    sync.skip(hours=4)
    sync()
    assert missing.id in get_orders_by_number() and not list_dead_letters()


def test_it_reads_everything_again_on_request(merchant, mercadolivre, sync):
    sale = mercadolivre.create_sale(
        Line(CATALOG[1], 2), at=get_past_time(hours=39), stage="delivered"
    )
    connection = connect_marketplace(merchant, mercadolivre)
    sync()
    sale.lines[0].refunded = 1  # with no sign of it in any listing

    merchant.client.post(f"/connections/{connection.id}/resync")
    sync()

    assert get_orders_by_number()[sale.id].refunded_cents == 4990


def test_it_purges_only_completed_fetches(merchant, shein, sync):
    shein.create_sale(stage="delivered"), shein.create_sale(stage="paid")
    connect_marketplace(merchant, shein)
    sync()

    assert pending_fetches.purge_completed_fetches(clock.now()) == 0
    assert pending_fetches.purge_completed_fetches(clock.now() + timedelta(days=5)) == 1


def test_it_leaves_a_suspended_account_alone(merchant, shein, sync):
    connect_marketplace(merchant, shein)
    merchant.account.suspended_at = clock.now()
    shein.calls.clear()

    sync(minutes=6)

    assert not shein.calls
