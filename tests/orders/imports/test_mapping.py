"""Column detection and mappings for unknown layouts."""

import pytest

from app.demo.exports import as_csv
from app.platforms.spreadsheets.column_mapping import (
    ColumnMapping,
    compute_header_signature,
    suggest_columns,
)
from app.platforms.types import Marketplace, OrderStatus
from tests.orders.imports.factories import (
    MUG_LINE,
    RUG_LINE,
    ExportSheet,
    build_sale,
    get_only_order,
    get_rejected_rows,
    parse_file,
)


def parse_with_detected_columns(rows, **changes):
    headers = parse_file(as_csv(rows, ";")).preview.headers
    mapping = ColumnMapping(
        signature=compute_header_signature(headers),
        marketplace=Marketplace.OTHER,
        columns=suggest_columns(headers),
        **changes,
    )
    return parse_file(as_csv(rows, ";"), mappings=(mapping,))


def test_it_previews_an_unknown_layout_from_its_header_down():
    result = ExportSheet("other", build_sale()).parse()
    assert result.failure.cause == "unknown_layout"
    assert result.preview.headers[:2] == ["Pedido", "Data"]
    assert [row[:2] for row in result.preview.rows] == [["2000099000000002", "20/03/2026 08:07"]]


def test_it_guesses_a_sheet_kept_by_hand():
    order = get_only_order(
        parse_with_detected_columns(
            ExportSheet("other", build_sale(MUG_LINE, RUG_LINE, voucher=500)).rows
        )
    )
    assert (order.total_cents, order.status, order.buyer.name) == (
        137_380,
        "delivered",
        "Ana Exemplo",
    )
    assert [(item.quantity, item.unit_price_cents) for item in order.items] == [
        (2, 3990),
        (1, 129_900),
    ]


def test_it_takes_freight_off_a_total_that_includes_it():
    rows = [["Order ID", "Date", "Shipping", "Total"], ["7", "2026-03-20", "15.90", "115.90"]]
    order = get_only_order(parse_with_detected_columns(rows, status=OrderStatus.SHIPPED))
    assert (order.total_cents, order.status) == (10_000, "shipped")


def test_it_adds_up_rows_when_there_is_no_order_total():
    header = [
        "Nº do pedido",
        "Data da venda",
        "Produto",
        "Qtd",
        "Valor unitário",
        "Desconto",
        "",
        "Qtd",
    ]
    row = ["7", "20/03/2026", "Vela", "2", "10,00", "1,00", "x", "9"]
    assert get_only_order(parse_with_detected_columns([header, row, row])).total_cents == 3800


def test_it_does_not_drop_a_product_whose_number_and_date_were_left_blank():
    header = ["Pedido", "Data", "Produto", "Preço"]
    rows = [header, ["7", "20/03/2026", "Vela", "10,00"], ["", "", "Jogo de pratos", "90,00"]]
    assert get_rejected_rows(parse_with_detected_columns(rows)) == [
        (2, "same_order"),
        (3, "empty_cell"),
    ]


def test_it_rejects_amounts_split_by_an_unquoted_comma():
    rows = [["Pedido", "Data", "Total"], *([n, "20/03/2026", "12", "50"] for n in (1, 2))]
    assert get_rejected_rows(parse_with_detected_columns(rows)) == [
        (2, "shifted_row"),
        (3, "shifted_row"),
    ]


def test_it_rejects_an_order_whose_rows_disagree_on_its_total():
    sheet = ExportSheet("other", build_sale(MUG_LINE, RUG_LINE)).set_column(
        "Total", "79,80", "1.299,00"
    )
    assert get_rejected_rows(parse_with_detected_columns(sheet.rows)) == [
        (3, "same_order"),
        (4, "conflict"),
    ]


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("Não pago", "pending_payment"),
        ("PAGO", "ready_to_ship"),
        ("ready_to_ship", "ready_to_ship"),
        ("Não entregue", "unknown"),
        ("Cancelamento solicitado", "unknown"),
        ("Em trânsito", "shipped"),
        ("Cancelado pelo cliente", "cancelled"),
    ],
)
def test_it_reads_everyday_words_for_a_status(words, status):
    assert (
        get_only_order(
            parse_with_detected_columns(
                ExportSheet("other", build_sale()).set_column("Situação", words).rows
            )
        ).status
        == status
    )


def test_it_knows_the_same_columns_in_another_order_and_case():
    assert compute_header_signature(["Pedido", "Situação"]) == compute_header_signature(
        ["SITUACAO", "pedido", "(3)"]
    )


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/D", "#REF!", "#NOME?"])
def test_it_takes_a_failed_formula_for_no_order_number_and_no_name(error):
    sheet = ExportSheet("other", build_sale(number="#7"), build_sale(number="8")).set_column(
        "Cliente", error
    )
    result = parse_with_detected_columns(sheet.set_column("Pedido", "#7", error).rows)
    assert get_rejected_rows(result) == [(4, "bad_id")]
    assert [(f.order.original_order_id, f.order.buyer.name) for f in result.orders] == [
        ("#7", None)
    ]
    assert [(note.cause, note.column) for note in result.warnings] == [("left_blank", "Cliente")]


@pytest.mark.parametrize(
    ("platform", "header"),
    [("other", "Qtde"), ("shopify", "Lineitem quantity"), ("nuvemshop", "Quantidade Comprada")],
)
def test_it_neither_drops_nor_guesses_a_product_with_a_blank_quantity(platform, header):
    sheet = ExportSheet(platform, build_sale(number="7"), build_sale(number="8")).set_column(
        header, ""
    )
    result = parse_with_detected_columns(sheet.rows) if platform == "other" else sheet.parse()
    assert [(p.cause, p.column) for p in result.rejected_rows] == [("empty_cell", header)]
    assert len(result.orders) == 1


def test_it_guesses_shopify_style_headers():
    expected = {
        "order_id": "Name",
        "placed_at": "Created at",
        "status": "Financial Status",
        "total": "Subtotal",
        "title": "Lineitem name",
        "quantity": "Lineitem quantity",
        "price": "Lineitem price",
        "buyer": "Billing Name",
    }
    assert suggest_columns(["Total", *expected.values()]) == expected
