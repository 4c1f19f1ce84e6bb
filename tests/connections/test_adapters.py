"""How the marketplace adapters parse orders and fetch stock."""

from datetime import timedelta
from types import SimpleNamespace
from urllib.parse import quote

import pytest

from app.connections.adapter_calls import call_adapter
from app.core import clock
from app.core.http.errors import RateLimitedError, TransientError, UpstreamError
from app.demo.simulators.marketplaces import mercadolivre, shein, shopee
from app.demo.simulators.marketplaces.base import CATALOG, Line, Product
from app.demo.simulators.marketplaces.mercadolivre import MercadoLivreSimulator
from app.demo.simulators.marketplaces.shein import SheinSimulator
from app.demo.simulators.marketplaces.shopee import ShopeeSimulator
from app.platforms import adapter_helpers
from app.platforms.registry import ADAPTERS
from app.platforms.shopee.orders import OPTIONAL_FIELDS
from tests.support.marketplaces import (
    connect_marketplace,
    get_orders_by_number,
    on_every_marketplace,
)

SHIRT, MUG, BAG = CATALOG[:3]


def parse_sale(simulator, sale, **changes):
    """Parse the simulator's JSON for `sale` with the adapter, without an HTTP call."""
    if simulator.slug == "mercadolivre":
        shipment = mercadolivre.serialize_shipment(sale) | changes.pop("shipment", {})
        payload = {"order": mercadolivre.serialize_order(sale, "1") | changes, "shipment": shipment}
    elif simulator.slug == "shopee":
        order = shopee.serialize_order(sale, OPTIONAL_FIELDS) | changes
        payload = {"order": order, "escrow": {"order_income": shopee.serialize_income(sale)}}
    else:
        payload = {"order": shein.serialize_order(sale) | changes}
    return ADAPTERS[simulator.slug].parse_order(payload)


@pytest.mark.parametrize(
    "simulator_class", [MercadoLivreSimulator, ShopeeSimulator, SheinSimulator]
)
def test_it_reads_money_times_and_items(simulator_class):
    simulator = simulator_class()
    sale = simulator.create_sale(Line(SHIRT, 3, discount=1001, refunded=1, variant=1))

    order = parse_sale(simulator, sale)

    assert (order.total_cents, order.refunded_cents, order.currency) == (41967, 13989, "BRL")
    assert order.placed_at == order.paid_at == order.occurred_at == sale.placed_at
    assert [(i.sku, i.quantity, i.unit_price_cents) for i in order.items] == [
        ("CAM-LINHO-M", 3, 13989)
    ]


@pytest.mark.parametrize(
    "simulator_class", [MercadoLivreSimulator, ShopeeSimulator, SheinSimulator]
)
def test_it_keeps_a_status_that_it_has_never_seen(simulator_class):
    simulator = simulator_class()
    order = parse_sale(
        simulator, simulator.create_sale(Line(CATALOG[-1]), status_override="teleported")
    )

    assert (order.status, order.original_status, order.items[0].sku) == (
        "unknown",
        "teleported",
        None,
    )


def test_a_shopee_total_subtracts_only_seller_funded_discounts():
    simulator = ShopeeSimulator()
    sale = simulator.create_sale(Line(MUG, 2, discount=490, bundle=True), Line(BAG), voucher=700)

    assert parse_sale(simulator, sale).total_cents == 2 * 4500 + 12900 - 700


def test_a_shein_exchange_is_no_new_revenue():
    simulator = SheinSimulator()
    assert parse_sale(simulator, simulator.create_sale(), orderType=2).total_cents == 0


def test_it_skips_a_shein_package_with_no_waybill():
    simulator, packages = (
        SheinSimulator(),
        [{"waybillNo": ""}, {"waybillNo": "BR1", "carrier": "Correios"}],
    )
    assert (
        parse_sale(
            simulator, simulator.create_sale(), packageWaybillList=packages
        ).shipment.tracking_code
        == "BR1"
    )


def test_a_certified_warehouse_order_is_not_shipped_by_the_seller():
    simulator = SheinSimulator()
    assert [
        parse_sale(simulator, simulator.create_sale(), orderType=n).shipment.seller_ships
        for n in (4, 5)
    ] == [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("status", "substatus", "expected"),
    [
        ("ready_to_ship", "invoice_pending", "ready_to_ship"),
        ("ready_to_ship", "in_hub", "shipped"),
        ("shipped", "never_seen", "shipped"),
        ("not_delivered", "returning_to_sender", "returned"),
        ("not_delivered", "returning_to_hub", "returned"),
        ("not_delivered", "lost", "returned"),
        ("cancelled", "shipped_outside_me", "shipped"),
        ("to_be_agreed", None, None),
    ],
)
def test_it_reads_mercado_livres_shipments(status, substatus, expected):
    simulator = MercadoLivreSimulator()
    order = parse_sale(
        simulator, simulator.create_sale(), shipment={"status": status, "substatus": substatus}
    )

    assert order.shipment.status == expected


def test_a_sale_marked_unfulfilled_is_cancelled():
    simulator = MercadoLivreSimulator()
    assert (
        parse_sale(simulator, simulator.create_sale(), status="confirmed", fulfilled=False).status
        == "cancelled"
    )


@pytest.mark.usefixtures("short_backfill")
class TestThroughTheSync:
    def test_masked_and_partial_responses_erase_nothing(self, merchant, mercadolivre, shopee, sync):
        sales = {simulator: simulator.create_sale() for simulator in (mercadolivre, shopee)}
        for simulator in sales:
            connect_marketplace(merchant, simulator)
        sync()
        mercadolivre.partial = True
        for simulator, sale in sales.items():
            simulator.advance_sale(sale, "cancelled")
            simulator.deliver_webhooks()
        sync()

        assert [
            (order.status, order.buyer.name, order.address.street, order.ship_by)
            for order in map(get_orders_by_number().get, [sale.id for sale in sales.values()])
        ] == [
            ("cancelled", "Conceição Exemplo", "Rua Inventada, 10", sale.ship_by)
            for sale in sales.values()
        ]

    def test_a_carts_freight_counts_once(self, merchant, mercadolivre, sync):
        sale = mercadolivre.create_sale(Line(MUG), Line(BAG))
        connect_marketplace(merchant, mercadolivre)
        sync()

        orders = get_orders_by_number().values()
        assert {order.pack_id for order in orders} == {sale.pack_id}
        assert sum(order.freight_cents or 0 for order in orders) == sale.freight

    def test_a_paid_shopee_order_waits_for_its_voucher(self, merchant, shopee, sync):
        then = clock.now() - timedelta(hours=39)
        paid, unpaid = (
            shopee.create_sale(voucher=990, at=then),
            shopee.create_sale(stage="unpaid", at=then),
        )
        shopee.escrow_late = True
        connect_marketplace(merchant, shopee)
        sync(seconds=3)
        assert list(get_orders_by_number()) == [unpaid.id]

        shopee.escrow_late = False
        sync(seconds=10)
        assert get_orders_by_number()[paid.id].total_cents == 4000


def test_it_ignores_orders_in_which_the_seller_is_the_buyer(merchant, mercadolivre, monkeypatch):
    connection, sale = connect_marketplace(merchant, mercadolivre), mercadolivre.create_sale()
    monkeypatch.setattr(mercadolivre, "seller_id", "5")

    assert (
        call_adapter(connection.id, lambda adapter, seller: adapter.fetch_orders(seller, [sale.id]))
        == []
    )


@on_every_marketplace
def test_it_reads_the_whole_stock(merchant, marketplace_simulator):
    marketplace_simulator.scroll_size = marketplace_simulator.max_page_size = 3
    marketplace_simulator.products += [Product(n, f"SKU-{n}", "Brinde", 100) for n in range(20, 63)]
    marketplace_simulator.stock |= {"CAM-LINHO-M": 4, "CAN-CER": 0}
    marketplace_simulator.paused.add("BOL-PALHA")

    levels = call_adapter(
        connect_marketplace(merchant, marketplace_simulator).id,
        lambda adapter, seller: adapter.fetch_stock(seller),
    )

    by_sku = {level.sku: (level.quantity, level.in_stock, level.on_sale) for level in levels}
    assert len(by_sku) == len({level.key for level in levels}) == 54
    assert by_sku["CAM-LINHO-M"] == (4, True, True)
    assert len({level.title for level in levels if level.title.startswith("Camisa")}) == 3
    assert by_sku["CAN-CER"] == (0, False, True)
    assert by_sku["BOL-PALHA"] == (25, True, False)
    if marketplace_simulator.slug != "tiktokshop":  # its product search has no pictures
        [picture_url] = [level.picture_url for level in levels if level.sku == "CAN-CER"]
        assert picture_url.endswith(f"/invented-pictures/{quote(MUG.title)}.png")


def test_a_stock_fetch_retries_rate_limits_and_is_never_partial(
    merchant, marketplace_simulator, monkeypatch
):
    def read():
        return call_adapter(connection.id, lambda adapter, seller: adapter.fetch_stock(seller))

    connection, delays = connect_marketplace(merchant, marketplace_simulator), []
    monkeypatch.setattr(
        adapter_helpers, "time", SimpleNamespace(sleep=delays.append, monotonic=float)
    )
    marketplace_simulator.calls.clear()
    expected_levels, later_calls = read(), marketplace_simulator.calls.total() - 1
    marketplace_simulator.retry_after = 5
    marketplace_simulator.failures.extend([None] + [429, None] * later_calls)
    assert (read(), delays) == (expected_levels, [5] * later_calls)

    marketplace_simulator.failures.extend(
        [None] * later_calls + [500] * adapter_helpers.RETRY_BACKOFF.max_attempts
    )
    with pytest.raises(UpstreamError):
        read()
    marketplace_simulator.retry_after = 3600
    marketplace_simulator.failures.extend([None, 429])
    with pytest.raises(RateLimitedError):
        read()
    assert max(delays) < 60


def test_a_malformed_response_is_a_transient_error(merchant, mercadolivre):
    connection = connect_marketplace(merchant, mercadolivre)
    mercadolivre.app.view_functions["item_ids"] = lambda: {"surprise": True}

    with pytest.raises(TransientError, match="bad_reply"):
        call_adapter(connection.id, lambda adapter, seller: adapter.fetch_stock(seller))
