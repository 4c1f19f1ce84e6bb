"""The times, deadlines and payout amounts that are read from exports."""

from datetime import UTC, datetime, timedelta

import pytest
import time_machine

from app.core import clock
from app.demo.exports import as_csv, as_xlsx
from tests.orders.imports.factories import (
    MUG_LINE,
    REFERENCE_TIME,
    RUG_LINE,
    ExportSheet,
    build_sale,
    get_only_order,
    get_orders_by_number,
)
from tests.orders.imports.helpers import import_file

UPLOAD_TIME = REFERENCE_TIME + timedelta(days=30)


@pytest.mark.parametrize(
    ("status", "details", "expected_deadline"),
    [
        ("Para enviar hoje", "", "2026-03-21T23:59:59-03:00"),
        ("Para enviar amanhã", "", "2026-03-22T23:59:59-03:00"),
        ("Para enviar no dia 2 de abril", "", "2026-04-02T23:59:59-03:00"),
        ("Está atrasado 2 dias", "", "2026-03-19T23:59:59-03:00"),
        ("Etiqueta impressa", "Despachar hoje antes das 16 h", "2026-03-21T16:00-03:00"),
        ("Etiqueta impressa", "", None),
        ("A caminho", "Vamos entregar hoje", None),
    ],
)
def test_mercadolivre_deadline_is_relative_to_the_export_time(status, details, expected_deadline):
    sheet = ExportSheet("mercadolivre", build_sale())
    sheet.header_rows[3] = ["Vendas  Status das suas vendas em 21 de março de 2026, às 22:30 hs."]
    sheet.set_column("Estado", status).set_column("Descrição do status", details)
    order = get_only_order(sheet.parse(uploaded_at=UPLOAD_TIME))
    assert order.as_of == datetime(2026, 3, 22, 1, 30, tzinfo=UTC)
    assert order.shipment.ship_by == (
        expected_deadline and datetime.fromisoformat(expected_deadline)
    )


@pytest.mark.parametrize("save", [as_csv, as_xlsx])
@pytest.mark.parametrize(
    "cell", ["22/03/2026", "2026-03-22 00:00:00", datetime.fromisoformat("2026-03-22").date()]
)
def test_deadline_without_a_time_is_the_end_of_the_day(cell, save):
    sheet = ExportSheet("shopee", build_sale()).set_column("Data prevista de envio", cell)
    assert get_only_order(sheet.parse(save)).shipment.ship_by == datetime(
        2026, 3, 23, 2, 59, 59, tzinfo=UTC
    )


def test_shipment_time_advances_the_as_of_time():
    sheet = ExportSheet("shopee", build_sale()).set_column("Tempo de Envio", "2026-03-25 10:00")
    assert get_only_order(sheet.parse(uploaded_at=UPLOAD_TIME)).as_of == datetime(
        2026, 3, 25, 13, tzinfo=UTC
    )


def test_mercadolivre_cart_shares_its_net_and_counts_freight_once():
    sheet = ExportSheet("mercadolivre", build_sale(MUG_LINE, RUG_LINE, freight=1590))
    sheet.set_column("Tarifas de envio (BRL)", -25.9).set_column("Total (BRL)", 1175.77)
    orders = get_orders_by_number(sheet.parse(as_xlsx)).values()
    assert sum(order.net_cents for order in orders) == 117_577
    assert [order.seller_freight_cents for order in orders] == [1000, 0]


def test_shopee_uses_gross_fees_and_shein_its_own_estimate():
    sheet = (
        ExportSheet("shopee", build_sale())
        .drop_column("Taxa de comissão")
        .drop_column("Taxa de serviço")
    )
    sheet.add_column("Taxa de comissão líquida", "8.00").add_column(
        "Taxa de comissão bruta", "10.00"
    )
    shopee = get_only_order(sheet.parse())
    assert (shopee.fees_cents, shopee.net_cents, shopee.net_estimated) == (1000, None, True)
    sheet = ExportSheet("shein", build_sale()).set_column(
        "Receita estimada de mercadorias", "29.25", "29.25"
    )
    shein = get_only_order(sheet.parse())
    assert (shein.net_cents, shein.net_estimated) == (5850, True)


def test_nuvemshop_row_from_mercadolivre_is_marked_as_a_copy():
    sheet = ExportSheet("nuvemshop", build_sale(number="1"), build_sale(number="2"))
    orders = get_orders_by_number(
        sheet.add_column("Canal", "Loja virtual", "Mercado Livre").parse()
    )
    assert [order.copy_of for order in orders.values()] == [None, "mercadolivre"]


def test_today_lists_a_files_orders_with_its_age(merchant):
    sale = build_sale(status="ready_to_ship", at=clock.now() - timedelta(hours=3))
    import_file(
        merchant,
        as_csv(ExportSheet("mercadolivre", sale).set_column("Estado", "Para enviar hoje").rows),
    )
    for hours in (0, 14):  # the second is past `CONFIRMATION_TTL`
        with time_machine.travel(clock.now() + timedelta(hours=hours)):
            for path in ("/", "/shipping"):
                text = merchant.client.get(path, follow_redirects=True).page_text
                assert MUG_LINE.title in text and "File data: " in text
    with time_machine.travel(clock.now() + timedelta(days=3)):
        text = merchant.client.get("/", follow_redirects=True).page_text
    assert "Not known" in text and "None due" not in text
