"""Refunds, deletions and copies of marketplace orders in store platforms."""

from datetime import datetime, timedelta

import pytest
from msgspec.structs import replace

from app.core import clock
from app.core.db import db
from app.demo.simulators.store_apis import woocommerce as woocommerce_simulator
from app.platforms.nuvemshop import orders as nuvemshop_orders
from app.platforms.woocommerce import adapter as woocommerce_adapter
from tests.connections.stores.helpers import connect_store, create_sale, get_order_number
from tests.orders.imports.helpers import import_file, query_revenue
from tests.support.marketplaces import get_orders_by_number
from tests.support.orders import build_order_version, save_orders


@pytest.mark.parametrize("platform", ["woocommerce", "shopify"])
def test_a_deleted_order_is_cancelled_until_it_is_restored(merchant, sync, request, platform):
    def reconcile_and_get_statuses():
        sync.skip(days=1, minutes=1)
        sync(minutes=1)
        orders = get_orders_by_number()
        return [orders[get_order_number(simulator, sale)].status for sale in sales]

    simulator, placed_at = request.getfixturevalue(platform), clock.now() - timedelta(days=10)
    sales = [create_sale(simulator, at=placed_at, stage="shipped") for _ in range(2)]
    connect_store(merchant, simulator)
    sync()

    simulator.delete_sale(sales[0])
    assert reconcile_and_get_statuses() == ["cancelled", "shipped"]
    assert "We could not read" not in merchant.client.get("/connections").page_text

    simulator.record_sale(sales[0])
    assert reconcile_and_get_statuses() == ["shipped", "shipped"]


def test_an_unlisted_order_that_still_exists_is_not_cancelled(merchant, woocommerce, sync):
    sale = create_sale(woocommerce, at=clock.now() - timedelta(days=10), stage="shipped")
    connect_store(merchant, woocommerce)
    sync()
    woocommerce.list_sales = list

    sync.skip(days=1, minutes=1)
    sync(minutes=1)

    assert woocommerce.calls["order"] == 1
    assert get_orders_by_number()[sale.id].status == "shipped"


@pytest.mark.usefixtures("short_backfill")
def test_a_capped_page_size_and_a_missing_total_lose_no_order(
    merchant, woocommerce, sync, monkeypatch
):
    build_page = woocommerce_simulator._build_page

    def build_page_without_total(*args):
        response = build_page(*args)
        del response.headers["X-WP-Total"]
        return response

    monkeypatch.setattr(woocommerce_simulator, "_build_page", build_page_without_total)
    woocommerce.max_page_size = 10
    assert woocommerce.max_page_size < woocommerce_adapter.PAGE_SIZE
    sales = [create_sale(woocommerce) for _ in range(35)]
    connect_store(merchant, woocommerce)
    sync()

    assert set(get_orders_by_number()) == {sale.id for sale in sales}


@pytest.mark.usefixtures("short_backfill")
def test_refunded_freight_is_not_taken_off_goods(merchant, woocommerce, sync):
    sales = [
        create_sale(woocommerce, refunded_freight=1890, refunded_amount=cents) for cents in (0, 700)
    ]
    connect_store(merchant, woocommerce)
    sync()

    assert [get_orders_by_number()[sale.id].refunded_cents for sale in sales] == [0, 700]


@pytest.mark.usefixtures("short_backfill")
def test_the_secret_never_enters_a_url(merchant, woocommerce, sync):
    woocommerce.drops_authorization = True
    sale, connection = create_sale(woocommerce), connect_store(merchant, woocommerce)
    sync()

    assert list(get_orders_by_number()) == [sale.id]
    assert connection.credentials["secret"] not in "".join(woocommerce.query_strings)


@pytest.mark.usefixtures("short_backfill")
def test_nuvemshops_copy_counts_while_it_is_the_only_record(merchant, nuvemshop, sync):
    create_sale(nuvemshop, tags=("meli",))
    connect_store(merchant, nuvemshop)
    sync()

    assert [order.status for order in get_orders_by_number().values()] == ["ready_to_ship"]


@pytest.mark.usefixtures("short_backfill")
def test_nuvemshops_copy_of_a_mercado_livre_order_does_not_count(
    merchant, nuvemshop, sync, monkeypatch
):
    save_orders(build_order_version("77", placed_at=clock.now()))

    def parse_as_own_order(order):
        return replace(nuvemshop_orders.parse_order(order), copy_of=None)

    stored = create_sale(nuvemshop, tags=("meli",))
    connection = connect_store(merchant, nuvemshop)
    with monkeypatch.context() as patch:
        patch.setattr(connection.adapter, "parse_order", parse_as_own_order)
        sync()
    create_sale(nuvemshop, tags=("meli",))
    sync(minutes=6)

    statuses = {number: order.status for number, order in get_orders_by_number().items()}
    assert statuses == {"77": "ready_to_ship", get_order_number(nuvemshop, stored): "cancelled"}


@pytest.mark.usefixtures("short_backfill")
def test_a_stored_copy_is_cancelled_by_the_first_mercado_livre_order(merchant, nuvemshop, sync):
    own_sale, copy = create_sale(nuvemshop), create_sale(nuvemshop, tags=("meli",))
    connect_store(merchant, nuvemshop)
    sync()
    copy_id = get_orders_by_number()[get_order_number(nuvemshop, copy)].id

    save_orders(build_order_version("77", placed_at=clock.now(), total_cents=copy.total))

    db.session.expire_all()
    stored_copy = get_orders_by_number()[get_order_number(nuvemshop, copy)]
    assert (stored_copy.id, stored_copy.status) == (copy_id, "cancelled")
    assert query_revenue() == own_sale.total + copy.total


@pytest.mark.parametrize("is_copy_first", [True, False])
def test_an_imported_copy_counts_once_in_either_order(merchant, is_copy_first):
    export = (
        "Número do Pedido;Data;Status do Pedido;Status do Pagamento;"
        "Status do Envio;Subtotal;Canal\n"
        "1;20/03/2026;Aberto;Confirmado;Enviado;10,00;Loja\n"
        "2;20/03/2026;Aberto;Confirmado;Enviado;25,00;Mercado Livre\n"
    )
    placed_at = datetime.fromisoformat("2026-03-20T10:00-03:00")
    original = build_order_version("77", placed_at=placed_at, total_cents=2500)
    steps = [
        lambda: import_file(merchant, export.encode(), storeId=merchant.store.id),
        lambda: save_orders(original),
    ]
    for step in steps if is_copy_first else reversed(steps):
        step()

    assert query_revenue() == 3500


def test_an_archived_nuvemshop_order_is_not_to_be_shipped(nuvemshop):
    sales = [create_sale(nuvemshop, tags=tags) for tags in [(), ("archived",)]]
    versions = [nuvemshop_orders.parse_order(nuvemshop.handle_order(sale.id)) for sale in sales]

    assert [version.do_not_ship for version in versions] == [False, True]
