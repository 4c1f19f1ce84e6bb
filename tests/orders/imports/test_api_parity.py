"""The simulators' orders, once through their APIs and once as export files."""

from collections import defaultdict
from datetime import timedelta

from app.core import clock
from app.demo import exports as exported
from app.demo.exports import EXPORT_FORMATS
from app.demo.simulators.marketplaces.base import CATALOG, Line
from tests.orders.imports.helpers import import_file
from tests.support.marketplaces import connect_marketplace

STATUSES = {"unpaid": "pending_payment", "paid": "ready_to_ship", "packed": "waiting_pickup"}


def create_sales(simulator):
    shirt, mug, bag = CATALOG[:3]
    at = clock.now() - timedelta(hours=5)
    # Mercado Livre's export has no known column for the seller's coupons.
    vouchers = (0, 0) if simulator.slug == "mercadolivre" else (500, 777)
    stages = ["paid", "packed", "shipped", "delivered", "cancelled", "returned"]
    for n, stage in enumerate(stages if simulator.slug == "shein" else ["unpaid", *stages]):
        simulator.create_sale(Line(mug, 1 + n % 3, discount=333), at=at, stage=stage)
    simulator.create_sale(
        Line(shirt, 3, discount=1499, refunded=1), at=at, stage="delivered", voucher=vouchers[0]
    )
    simulator.create_sale(
        Line(shirt, 2, refunded=1), Line(bag), at=at, stage="delivered", voucher=vouchers[1]
    )
    simulator.create_sale(
        Line(mug, 2, discount=501, bundle=True), Line(bag, 2), at=at, stage="shipped"
    )
    simulator.create_sale(Line(bag), Line(mug), at=at, stage="cancelled")


def build_export(simulator):
    carts = defaultdict(list)
    for sale in simulator.list_sales():
        carts[sale.pack_id or sale.id].append(sale)
    return EXPORT_FORMATS[simulator.slug].render_file(
        exported.Sale(
            number,
            first.placed_at,
            STATUSES.get(first.stage, first.stage),
            tuple(
                build_export_line(simulator, sale, line)
                for sale in (first, *rest)
                for line in sale.lines
            ),
            voucher=first.voucher,
            freight=first.freight,
        )
        for number, (first, *rest) in carts.items()
    )


def build_export_line(simulator, sale, line):
    shown_apart = simulator.slug == "shein" or (simulator.slug == "shopee" and line.bundle)
    return exported.Line(
        line.sku,
        line.product.title,
        line.quantity,
        line.product.price if shown_apart else line.price,
        promotion=line.discount if shown_apart else 0,
        refunded_units=line.refunded,
        number=sale.id,
    )


def get_order_stats(merchant):
    stats = merchant.api.get("/api/v1/orders/stats").json
    orders = merchant.api.get("/api/v1/orders").json["data"]
    totals = {order["originalOrderId"]: order["totalCents"] for order in orders}
    return stats["revenueCents"], stats["total"], totals


def test_it_gives_the_same_revenue_as_the_api(
    merchant, other_tenant, marketplace_simulator, short_backfill, sync
):
    create_sales(marketplace_simulator)
    sold = [
        s
        for s in marketplace_simulator.list_sales()
        if s.stage not in ("unpaid", "cancelled", "returned")
    ]
    connect_marketplace(merchant, marketplace_simulator)
    sync()
    by_api = get_order_stats(merchant)
    assert by_api[:2] == (
        sum(s.total - s.refunded for s in sold),
        len(marketplace_simulator.list_sales()),
    )

    import_file(other_tenant, build_export(marketplace_simulator))
    assert get_order_stats(other_tenant) == by_api

    on_top = import_file(merchant, build_export(marketplace_simulator))
    assert (on_top["new"], on_top["refused"], get_order_stats(merchant)) == (0, 0, by_api)


def test_connection_deducts_a_coupon_that_mercado_livres_export_lacks(
    merchant, mercadolivre, short_backfill, sync
):
    sale = mercadolivre.create_sale(
        Line(CATALOG[0]), at=clock.now() - timedelta(hours=5), voucher=1500
    )
    job = import_file(merchant, build_export(mercadolivre))
    assert get_order_stats(merchant)[0] == sale.total + 1500
    assert "your own coupons" in merchant.client.get(f"/imports/{job['id']}").page_text
    connect_marketplace(merchant, mercadolivre)
    sync()
    import_file(merchant, build_export(mercadolivre))
    assert get_order_stats(merchant)[0] == sale.total
