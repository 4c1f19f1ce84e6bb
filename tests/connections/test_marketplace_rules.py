"""Payouts, discounts, refunds and deadlines, as each marketplace's documentation defines them."""

from datetime import timedelta

import pytest
import requests
from sqlalchemy import select

from app.connections.adapter_calls import call_adapter
from app.core import clock
from app.core.db import db
from app.core.http.errors import TransientError
from app.demo.simulators.marketplaces import shein as shein_simulator
from app.demo.simulators.marketplaces.base import Line, Product
from app.demo.simulators.marketplaces.mercadolivre import get_shipment_id
from app.incidents.models import Incident
from app.platforms.registry import ADAPTERS
from tests.support.marketplaces import connect_marketplace, get_orders_by_number

LAMP, VASE = Product(30, "LUM", "Luminária", 12000), Product(31, "VAS", "Vaso", 10000)


def fetch_version(connection, sale_id):
    [reference] = call_adapter(
        connection.id, lambda adapter, seller: adapter.fetch_orders(seller, [sale_id])
    )
    return connection.adapter.parse_order(reference.payload)


def get_amounts(version):
    return version.total_cents, version.fees_cents, version.seller_freight_cents, version.net_cents


def test_mercado_livre_subtracts_only_the_sellers_coupon(merchant, mercadolivre):
    connection = connect_marketplace(merchant, mercadolivre)
    sale = mercadolivre.create_sale(Line(LAMP), voucher=1500, seller_freight=2000)
    discounted = mercadolivre.create_sale(Line(LAMP, discount=1000))

    version = fetch_version(connection, sale.id)

    assert get_amounts(version) == (10500, 1680, 2000, 6820)
    assert (version.release_at, version.net_estimated) == (sale.placed_at + timedelta(12), True)
    assert fetch_version(connection, discounted.id).total_cents == 11000


def test_a_packs_seller_freight_counts_once(merchant, mercadolivre):
    connection = connect_marketplace(merchant, mercadolivre)
    mercadolivre.create_sale(Line(LAMP), Line(VASE), seller_freight=2000)

    versions = [fetch_version(connection, sale_id) for sale_id in mercadolivre.sales]

    assert [version.seller_freight_cents for version in versions] == [2000, 0]


def test_a_mercado_pago_failure_leaves_only_the_net_unknown(merchant, mercadolivre):
    connection, sale = connect_marketplace(merchant, mercadolivre), mercadolivre.create_sale()
    mercadolivre.app.view_functions["payment"] = lambda order_id: ("", 500)

    assert get_amounts(fetch_version(connection, sale.id)) == (4990, 698, 0, None)


def test_an_exchange_counts_once_the_replaced_order_is_cancelled(merchant, mercadolivre):
    connection, replaced = connect_marketplace(merchant, mercadolivre), mercadolivre.create_sale()
    exchange = mercadolivre.create_sale(tags=("change",), stage="delivered")
    mercadolivre.exchanges[exchange.id] = replaced.id
    assert fetch_version(connection, exchange.id).total_cents == 0

    mercadolivre.advance_sale(replaced, "cancelled")
    assert fetch_version(connection, exchange.id).total_cents == 4990


def test_the_history_decides_whether_a_packing_list_follows_handover(merchant, mercadolivre):
    connection, sale = connect_marketplace(merchant, mercadolivre), mercadolivre.create_sale()
    statuses = []
    for previous in ("printed", "in_hub"):
        mercadolivre.substatus_histories[get_shipment_id(sale)] = [previous, "in_packing_list"]
        statuses.append(fetch_version(connection, sale.id).shipment.status)

    assert statuses == ["waiting_pickup", "shipped"]


def test_an_order_with_fraud_risk_is_not_to_be_shipped(merchant, mercadolivre):
    connection = connect_marketplace(merchant, mercadolivre)
    sales = [mercadolivre.create_sale(tags=tags) for tags in [(), ("fraud_risk_detected",)]]

    assert [fetch_version(connection, sale.id).do_not_ship for sale in sales] == [False, True]


def test_shopee_reports_its_refund_fees_and_payout(merchant, shopee):
    connection = connect_marketplace(merchant, shopee)
    sale = shopee.create_sale(
        Line(VASE), refunded_amount=3000, seller_freight=500, stage="delivered"
    )

    version = fetch_version(connection, sale.id)

    assert (version.refunded_cents, version.status) == (3000, "delivered")
    assert get_amounts(version) == (10000, 1400 + 400 + 150 + 49, 500, 4501)
    assert (version.release_at, version.net_estimated) == (sale.updated_at, False)


def test_a_shopee_error_with_a_module_prefix_is_transient(merchant, shopee):
    connection = connect_marketplace(merchant, shopee)
    shopee.forced_error = "product.error_system_busy", "Please try later."

    with pytest.raises(TransientError):
        call_adapter(connection.id, lambda adapter, seller: adapter.fetch_stock(seller))


@pytest.mark.usefixtures("short_backfill")
def test_a_shopee_return_push_updates_the_refund(merchant, shopee, sync):
    sale = shopee.create_sale(stage="delivered", at=clock.now() - timedelta(hours=39))
    connect_marketplace(merchant, shopee)
    sync()
    sale.refunded_amount = 1000

    requests.post(shopee.webhook_url, timeout=30, **shopee.build_push(29, order_sn=sale.id))
    sync()

    assert get_orders_by_number()[sale.id].refunded_cents == 1000


@pytest.mark.usefixtures("short_backfill")
def test_an_expiring_authorization_opens_one_incident_until_renewed(merchant, shopee, sync):
    connect_marketplace(merchant, shopee)
    sync()
    shopee.authorization_ttl_seconds = 3 * 86400
    for _ in range(2):
        push = shopee.build_push(12, shop_expire_soon=[int(shopee.seller_id)])
        requests.post(shopee.webhook_url, timeout=30, **push)
        sync()
    incident = db.session.scalars(select(Incident)).one()
    assert incident.resolved_at is None

    shopee.authorization_ttl_seconds = 365 * 86400
    connect_marketplace(merchant, shopee)
    sync()

    assert incident.resolved_at is not None


def test_shein_is_due_at_its_earliest_applicable_deadline():
    sale = shein_simulator.SheinSimulator().create_sale(Line(VASE))
    order = shein_simulator.serialize_order(sale)

    def get_days_after_ship_by(**changes):
        version = ADAPTERS["shein"].parse_order({"order": order | changes})
        return (version.shipment.ship_by - sale.ship_by).days

    late = shein_simulator.format_timestamp(sale.ship_by + timedelta(days=30))
    assert get_days_after_ship_by() == 0
    assert get_days_after_ship_by(needDeliveryTime=late) == 1
    assert get_days_after_ship_by(needDeliveryTime=late, requestHandoverTime="", orderStatus=7) == 4
    assert get_amounts(ADAPTERS["shein"].parse_order({"order": order})) == (10000, 2000, None, 8000)


def test_shein_release_date_is_optional_and_comes_from_the_statement(merchant, shein):
    def fetch_versions(adapter, seller):
        references = adapter.fetch_orders(seller, [sale.id for sale in sales])
        return [adapter.parse_order(reference.payload) for reference in references]

    now, connection = clock.now(), connect_marketplace(merchant, shein)
    sales = [shein.create_sale(Line(VASE), stage=stage) for stage in ("delivered",) * 2 + ("paid",)]
    sales[0].placed_at = sales[0].updated_at = now - timedelta(days=20)
    release_times = [(sale.updated_at + timedelta(days=7)).replace(microsecond=0) for sale in sales]
    versions = call_adapter(connection.id, fetch_versions)
    assert [version.release_at for version in versions] == [*release_times[:2], None]

    shein.has_finance_permission = False
    versions = call_adapter(connection.id, fetch_versions)
    assert not any(version.release_at for version in versions)
    delays = [connection.adapter.get_recheck_delay(version, now) for version in versions]
    assert delays == [None, timedelta(days=1), None]


def test_a_shein_sku_without_a_stock_record_fails_no_other(merchant, shein):
    shein.skus_without_stock_record = ("CAN-CER",)

    levels = call_adapter(
        connect_marketplace(merchant, shein).id, lambda adapter, seller: adapter.fetch_stock(seller)
    )

    by_sku = {level.sku: (level.quantity, level.in_stock) for level in levels}
    assert (by_sku["CAN-CER"], by_sku["BOL-PALHA"]) == ((None, False), (25, True))
