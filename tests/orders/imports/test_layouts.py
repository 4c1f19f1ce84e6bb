"""Parsing of each platform's export layout."""

from dataclasses import replace
from datetime import timedelta

import pytest

from app.demo.exports import EXPORT_FORMATS, as_xlsx
from app.orders.rollups import SOLD_STATUSES
from app.platforms.types import Item
from tests.orders.imports.factories import (
    MUG_LINE,
    PLATFORMS,
    REFERENCE_TIME,
    RUG_LINE,
    ExportSheet,
    build_sale,
    build_sample_sales,
    get_only_order,
    get_orders_by_number,
    get_rejected_rows,
    parse_file,
)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_it_reads_each_export_to_the_cent(platform):
    sales = build_sample_sales(platform, 150)
    orders = get_orders_by_number(parse_file(EXPORT_FORMATS[platform].render_file(sales))).values()
    kept = [s for s in sales if s.status not in ("cancelled", "returned")]
    assert sum(
        o.total_cents - (o.refunded_cents or 0) for o in orders if o.status in SOLD_STATUSES
    ) == sum(s.subtotal - s.voucher - s.refunded for s in kept)
    assert {o.placed_at for o in orders} == {s.placed_at for s in sales}
    assert {(o.marketplace, o.occurred_at) for o in orders} == {(platform, None)}


def test_it_makes_an_order_of_each_child_of_a_cart():
    orders = get_orders_by_number(
        ExportSheet("mercadolivre", build_sale(MUG_LINE, RUG_LINE, freight=1590)).parse(as_xlsx)
    )
    assert {n: o.total_cents for n, o in orders.items()} == {
        MUG_LINE.number: 7980,
        RUG_LINE.number: 129_900,
    }
    assert {(o.pack_id, o.buyer.name, o.address.state) for o in orders.values()} == {
        ("2000099000000002", "Ana Exemplo", "São Paulo")
    }
    assert sum(o.freight_cents or 0 for o in orders.values()) == 1590
    assert sum(o.fees_cents for o in orders.values()) == 137_880 * 14 // 100


def test_it_charges_a_carts_refund_to_its_cancelled_child():
    sheet = ExportSheet("mercadolivre", build_sale(replace(MUG_LINE, refunded_units=2), RUG_LINE))
    sheet.data_rows[1][2] = "Cancelada pelo comprador"
    orders = get_orders_by_number(sheet.parse())
    assert (orders[MUG_LINE.number].status, orders[RUG_LINE.number].refunded_cents) == (
        "cancelled",
        None,
    )


def test_it_rejects_an_incomplete_cart_without_reassigning_its_buyer():
    lone = build_sale(
        number="2000099000000010", at=REFERENCE_TIME + timedelta(days=1), buyer="Caio Modelo"
    )
    sheet = ExportSheet("mercadolivre", build_sale(MUG_LINE, RUG_LINE), lone)
    del sheet.data_rows[2]
    result = sheet.parse()
    assert get_rejected_rows(result) == [(7, "incomplete_cart")]
    assert [parsed.order.buyer.name for parsed in result.orders] == [None, "Caio Modelo"]


@pytest.mark.parametrize(
    ("platform", "original_status", "status"),
    [
        ("mercadolivre", "Para enviar no dia 5 de março", "ready_to_ship"),
        ("mercadolivre", "Pronta para emitir NF-e de venda", "ready_to_ship"),
        ("mercadolivre", "Está atrasado 2 dias", "ready_to_ship"),
        ("mercadolivre", "Envio atrasado", "shipped"),
        ("mercadolivre", "Venda concretizada", "delivered"),
        ("mercadolivre", "Mediação finalizada. Te demos o dinheiro", "delivered"),
        ("mercadolivre", "Mediação finalizada com reembolso para o comprador", "returned"),
        ("mercadolivre", "Venda cancelada. Não envie.", "cancelled"),
        ("mercadolivre", "Você cancelou a venda", "cancelled"),
        ("mercadolivre", "Pacote cancelado pelo Mercado Livre", "cancelled"),
        ("mercadolivre", "Devolvido no dia 3 de abril", "returned"),
        ("mercadolivre", "Pacote não entregue", "returned"),
        ("mercadolivre", "Algo novo", "unknown"),
        ("shopee", "Não pago", "pending_payment"),
        ("shopee", "O comprador pode pedir uma devolução até 2026-04-01", "delivered"),
        ("shein", "Para ser enviado por SHEIN", "ready_to_ship"),
        ("shein", "A ser coletado pela SHEIN", "waiting_pickup"),
        ("shein", "Reembolsado por cliente", "cancelled"),
    ],
)
def test_it_reads_a_status_and_retains_the_original(platform, original_status, status):
    header = "Estado" if platform == "mercadolivre" else "Status do pedido"
    order = get_only_order(
        ExportSheet(platform, build_sale(RUG_LINE)).set_column(header, original_status).parse()
    )
    assert (order.status, order.original_status) == (status, original_status)


def test_it_counts_shopees_repeated_money_once():
    order = get_only_order(
        ExportSheet("shopee", build_sale(MUG_LINE, RUG_LINE, voucher=500, freight=1590)).parse()
    )
    assert (order.total_cents, order.freight_cents) == (137_380, 1590)
    assert (order.address.city, order.buyer.phone) == ("São Paulo", None)


def test_it_refunds_only_the_units_returned_to_shopee():
    sheet = ExportSheet("shopee", build_sale(replace(MUG_LINE, refunded_units=1), RUG_LINE))
    order = get_only_order(
        sheet.transform_column(
            "Status da Devolução / Reembolso", lambda _: "Solicitação aprovada"
        ).parse()
    )
    assert (order.status, order.refunded_cents) == ("delivered", 3990)


def test_it_takes_a_shopee_order_refunded_whole_as_returned():
    sheet = ExportSheet("shopee", build_sale(MUG_LINE, RUG_LINE, status="returned")).drop_column(
        "Returned quantity"
    )
    assert get_only_order(sheet.parse()).status == "returned"


def test_it_gathers_sheins_units_into_items():
    line = replace(MUG_LINE, quantity=3, coupon=150, promotion=40, refunded_units=1)
    order = get_only_order(ExportSheet("shein", build_sale(line)).parse(as_xlsx))
    assert order.items == (
        Item(title=MUG_LINE.title, quantity=3, unit_price_cents=3800, sku=MUG_LINE.sku),
    )
    assert (order.status, order.total_cents, order.refunded_cents) == ("delivered", 11_400, 3800)


def test_it_counts_no_revenue_for_a_shein_exchange():
    sheet = ExportSheet("shein", build_sale(RUG_LINE)).add_column(
        "Tipo de pedido", "Pedido de troca"
    )
    assert get_only_order(sheet.parse()).total_cents == 0


def test_it_unwraps_the_codes_that_shops_shield_from_excel():
    nuvemshop = get_only_order(ExportSheet("nuvemshop", build_sale(number="101")).parse())
    shopify = get_only_order(
        ExportSheet("shopify", build_sale(number="#1001")).add_column("Id", "5550001").parse()
    )
    assert (nuvemshop.shipment.tracking_code, nuvemshop.store_id) == ("EX101BR", 1)
    assert (shopify.address.postcode, shopify.aliases) == ("01310100", ("5550001",))


def test_a_store_export_requires_a_store_id():
    assert ExportSheet("shopify").parse(store_id=None).failure.cause == "which_store"
    assert {o.store_id for o in get_orders_by_number(ExportSheet("shopee").parse()).values()} == {
        None
    }
