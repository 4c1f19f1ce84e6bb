"""Upsert outcomes, and the identity of orders across stores and accounts."""

from datetime import timedelta

import time_machine
from msgspec.structs import replace
from sqlalchemy import delete, select

from app.accounts.models import Store
from app.accounts.stores import create_store, delete_store
from app.core.db import db
from app.insights.sales_anomalies.sources import list_sources
from app.orders.models import Order
from app.platforms.types import Buyer, Item, Marketplace
from tests.support.orders import NOON, build_order_version, save_orders


def list_orders():
    return db.session.scalars(select(Order).order_by(Order.original_order_id, Order.id)).all()


def upsert_and_get_statuses(*versions):
    return [outcome.result for outcome in save_orders(*versions)]


def test_it_distinguishes_new_updated_unchanged_and_rejected(merchant):
    save_orders(build_order_version("1"), build_order_version("2"), build_order_version("3"))
    assert upsert_and_get_statuses(
        build_order_version("1"),
        build_order_version("2", "shipped", 5),
        build_order_version("3", minute=5),
        build_order_version("4", marketplace=Marketplace.SHOPEE),
        build_order_version("5", total_cents=-1),
    ) == ["unchanged", "updated", "unchanged", "new", "refused"]
    assert [change.status for change in list_orders()[1].history] == ["ready_to_ship", "shipped"]


def test_an_order_keeps_its_row_when_the_api_names_what_an_export_called_by_its_pack(merchant):
    [first] = save_orders(build_order_version("900", minute=None))
    [second] = save_orders(build_order_version("1", pack_id="900"))
    [order] = list_orders()
    assert (order.id, order.id, order.original_order_id) == (first.order_id, second.order_id, "1")
    assert upsert_and_get_statuses(build_order_version("900", minute=None)) == ["unchanged"]


def test_two_shops_may_use_one_number_even_after_both_are_deleted(merchant):
    stores = [merchant.store, create_store("Second", "second.example")]
    versions = [
        build_order_version(marketplace=Marketplace.WOOCOMMERCE, store_id=s.id) for s in stores
    ]
    late = build_order_version(
        status="shipped", minute=1, marketplace="woocommerce", store_id=stores[0].id
    )
    save_orders(*versions)
    db.session.execute(delete(Store))
    assert upsert_and_get_statuses(late) == ["updated"]
    assert [(o.store_id, o.status) for o in list_orders()] == [
        (None, "shipped"),
        (None, "ready_to_ship"),
    ]


def test_an_old_or_undated_version_does_not_confirm_an_order(merchant):
    def save_and_get_confirmed_at(hours, sent):
        with time_machine.travel(NOON + timedelta(hours=hours), tick=False):
            save_orders(sent)
        return list_orders()[0].confirmed_at

    assert save_and_get_confirmed_at(1, build_order_version(minute=None)) is None
    assert save_and_get_confirmed_at(2, build_order_version(minute=5)) == NOON + timedelta(hours=2)
    assert save_and_get_confirmed_at(3, build_order_version(minute=5)) == NOON + timedelta(hours=3)
    assert save_and_get_confirmed_at(4, build_order_version(minute=1)) == NOON + timedelta(hours=3)
    assert save_and_get_confirmed_at(5, build_order_version(minute=None)) == NOON + timedelta(
        hours=3
    )


def test_control_characters_and_sql_are_stored_as_text(merchant):
    long = "".join(chr(0x1F300 + n % 700) for n in range(5000))
    item = Item(title=long, sku=long, quantity=1, unit_price_cents=1)
    awkward = build_order_version(buyer=Buyer(name="A\x00na \ud800'; --%s \\u0000"), items=(item,))
    assert upsert_and_get_statuses(awkward) == ["new"]
    assert upsert_and_get_statuses(awkward) == ["unchanged"]
    assert list_orders()[0].buyer.name == "Ana '; --%s \\u0000"


def test_accounts_do_not_share_orders(other_tenant, merchant):
    with other_tenant.enter_scope():
        save_orders(build_order_version(pack_id="9"))
    assert upsert_and_get_statuses(build_order_version(), build_order_version("9")) == [
        "new",
        "new",
    ]
    assert len(list_orders()) == 2


def test_a_shop_that_is_added_again_keeps_its_orders(merchant):
    def build_store_order(store, **fields):
        return build_order_version(marketplace=Marketplace.WOOCOMMERCE, store_id=store.id, **fields)

    store = merchant.store
    save_orders(build_store_order(store), build_store_order(store, number="1002"))
    for url in ("http://WWW.merchant.example/", "merchant.example"):
        delete_store(store)
        store = create_store("Again", url)
        assert upsert_and_get_statuses(build_store_order(store)) == ["unchanged"]
        assert [order.store_id for order in list_orders()] == [store.id] * 2
    assert upsert_and_get_statuses(build_store_order(store, status="shipped", minute=1)) == [
        "updated"
    ]
    assert list_orders()[0].store_id == store.id
    assert [source.store for source in list_sources(NOON)] == [store]
    delete_store(store)
    assert upsert_and_get_statuses(
        build_store_order(create_store("Another", "merchant.example/outlet"))
    ) == ["new"]


def test_a_newer_incomplete_version_erases_no_field(merchant):
    mug = Item(title="Caneca azul", quantity=1, unit_price_cents=1, sku="CAN-1")
    rug = Item(title="Tapete", quantity=1, unit_price_cents=1, sku="TAP")
    incomplete_items = replace(mug, sku=None), replace(rug, title="TAP")
    save_orders(build_order_version(items=(mug, rug)))
    assert upsert_and_get_statuses(
        build_order_version(minute=1, items=incomplete_items, buyer=Buyer(name="C*o"))
    ) == ["unchanged"]
