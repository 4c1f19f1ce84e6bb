"""Shipment data of orders from store platforms."""

from tests.connections.stores.helpers import connect_store, create_sale, get_order_number
from tests.support.marketplaces import get_orders_by_number


def test_it_finds_nuvemshops_freight_and_tracking_without_the_old_fields(
    merchant, nuvemshop, sync, short_backfill
):
    sale = create_sale(nuvemshop, stage="shipped", voucher=500)
    connect_store(merchant, nuvemshop)
    sync()
    order = get_orders_by_number()[get_order_number(nuvemshop, sale)]
    assert sale.freight > 0
    assert (order.freight_cents, order.tracking_code) == (sale.freight, sale.tracking_code)
    assert order.carrier == "Correios PAC"
