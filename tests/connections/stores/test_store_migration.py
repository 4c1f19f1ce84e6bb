"""A seller that is connected again to a store with another URL."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from app.accounts.stores import create_store, delete_store
from app.connections import services
from app.connections.services import delete_connection
from app.core.db import db
from app.core.errors import ServiceError
from app.orders.models import Order
from app.platforms.base import Seller
from app.platforms.registry import ADAPTERS
from tests.connections.stores.helpers import connect_store, create_sale
from tests.orders.imports.helpers import query_revenue
from tests.support.marketplaces import get_orders_by_number


@pytest.mark.parametrize(
    ("hosted_store_api", "deleted"),
    [("nuvemshop", 1), ("shopify", 0)],
    indirect=["hosted_store_api"],
)
def test_orders_follow_a_seller_to_a_new_store(
    merchant, hosted_store_api, sync, short_backfill, deleted
):
    def connect_as(store):
        merchant.store = store
        db.session.commit()
        hosted_store_api.advance_sale(sale, "shipped")
        connect_store(merchant, hosted_store_api)
        sync()
        db.session.expire_all()
        return [order.store_id for order in get_orders_by_number().values()], query_revenue()

    sale, old, new = (
        create_sale(hosted_store_api),
        merchant.store,
        create_store(None, "nova.example"),
    )
    _, before = connect_as(old)
    if deleted:
        delete_store(old)

    assert connect_as(new) == ([new.id], before)
    if not deleted:
        assert connect_as(old) == ([old.id], before)


@pytest.mark.parametrize("deleted", [True, False])
def test_woocommerce_orders_are_known_by_number_and_time(
    merchant, woocommerce, woocommerce_storefront, serve, sync, short_backfill, deleted
):
    earlier, same_number = create_sale(woocommerce), create_sale(woocommerce)
    connection = connect_store(merchant, woocommerce)
    sync()
    delete_store(merchant.store) if deleted else delete_connection(connection)
    merchant.store = create_store(None, serve(woocommerce_storefront.app))
    db.session.commit()
    woocommerce.advance_sale(earlier, "shipped")
    same_number.placed_at -= timedelta(seconds=1)  # as another shop's order of that number would be
    later = create_sale(woocommerce)
    connect_store(merchant, woocommerce)
    sync()

    stored_orders = db.session.execute(select(Order.original_order_id, Order.status)).all()
    assert sorted(stored_orders) == [
        (earlier.id, "shipped"),
        *[(sale.id, "ready_to_ship") for sale in (same_number, same_number, later)],
    ]


def test_a_transfer_excludes_stores_with_orders_of_another_platform(
    merchant, woocommerce, shopify, sync, short_backfill
):
    first = merchant.store
    for simulator in (woocommerce, shopify):
        create_sale(simulator)
        connection = connect_store(merchant, simulator)
        sync()
        delete_connection(connection)
        db.session.commit()
    merchant.store = create_store(None, "nova.example")
    db.session.commit()
    connect_store(merchant, shopify)
    sync()

    stored_orders = db.session.execute(select(Order.marketplace, Order.store_id)).all()
    assert sorted(stored_orders) == [("shopify", first.id), ("woocommerce", first.id)]


def test_a_transfer_excludes_stores_with_another_seller(
    merchant, hosted_store_api, sync, short_backfill
):
    first, adapter, mistaken = merchant.store, ADAPTERS[hosted_store_api.slug], Seller("outra", {})
    delete_connection(services.connect_seller(adapter, mistaken, first.id))
    db.session.commit()
    create_sale(hosted_store_api)
    connect_store(merchant, hosted_store_api)
    sync()
    services.connect_seller(adapter, mistaken, create_store(None, "outra.example").id)

    assert db.session.scalars(select(Order.store_id)).all() == [first.id]


@pytest.mark.parametrize("disconnected", [True, False])
def test_a_store_rejects_a_second_seller_of_the_same_platform(
    merchant, hosted_store_api, sync, short_backfill, disconnected
):
    create_sale(hosted_store_api)
    connection = connect_store(merchant, hosted_store_api)
    sync()
    if disconnected:
        delete_connection(connection)
        db.session.commit()
    with pytest.raises(ServiceError, match="already gets its orders from another"):
        services.connect_seller(
            ADAPTERS[hosted_store_api.slug], Seller("outra", {}), merchant.store.id
        )
    db.session.rollback()

    assert connect_store(merchant, hosted_store_api).seller_id == str(hosted_store_api.seller_id)
