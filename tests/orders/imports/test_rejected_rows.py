"""Rows that cannot be parsed unambiguously are rejected, with their row number and error code."""

import gzip
import io
import random
import zipfile
from datetime import date

import pytest

from app.core.paths import STATIC_DIRECTORY
from app.demo.exports import as_csv, as_xlsx
from app.platforms.spreadsheets import parser
from app.platforms.spreadsheets.parser_process import parse_in_subprocess
from tests.orders.imports.factories import (
    MUG_LINE,
    RUG_LINE,
    ExportSheet,
    build_sale,
    build_zip,
    get_only_order,
    get_rejected_rows,
    parse_file,
)


@pytest.mark.parametrize(
    "number", [2000099000000002.0, "2,0001E+15", "2E+15", "2000099000000000.0"]
)
def test_it_rejects_an_id_that_excel_rounded(number):
    sheet = ExportSheet("mercadolivre", build_sale(), build_sale(number="2000099000000010"))
    result = sheet.set_column("N.º de venda", number).parse(as_xlsx)
    assert get_rejected_rows(result) == [(7, "damaged_id")]
    assert [parsed_order.order.original_order_id for parsed_order in result.orders] == [
        "2000099000000010"
    ]


def test_it_sees_that_every_long_id_of_a_csv_was_rounded():
    result = (
        ExportSheet("mercadolivre")
        .transform_column("N.º de venda", lambda number: number[:15] + "0")
        .parse()
    )
    assert (result.orders, {p.cause for p in result.rejected_rows}) == ([], {"damaged_id"})


@pytest.mark.parametrize("number", [1001.0, "1001.0", "1.001", " 1001 "])
def test_it_accepts_a_short_id_that_became_a_number(number):
    sheet = ExportSheet("nuvemshop", build_sale()).set_column("Número do Pedido", number)
    assert get_only_order(sheet.parse(as_xlsx)).original_order_id == "1001"


def test_it_counts_every_unit_when_excel_rounded_their_ids():
    result = ExportSheet("shein", build_sale()).transform_column("ID do item", float).parse(as_xlsx)
    assert get_only_order(result).total_cents == 7980


@pytest.mark.parametrize(
    ("header", "cell", "cause"),
    [
        ("Preço acordado", "uns 40", "bad_amount"),
        ("Preço acordado", date(2026, 5, 12), "bad_amount"),
        ("Preço acordado", "1.30E+03", "bad_amount"),
        ("Preço acordado", "US$ 39.90", "other_currency"),
        ("Cupom do vendedor", "#VALUE!", "bad_amount"),
        ("Quantidade", "1,5", "bad_quantity"),
        ("Quantidade", "", "empty_cell"),
        ("Data de criação do pedido", "31/02/2026", "bad_date"),
        ("ID do pedido", "", "empty_cell"),
    ],
)
def test_it_rejects_the_whole_order_for_one_bad_row(header, cell, cause):
    result = (
        ExportSheet("shopee", build_sale(MUG_LINE, RUG_LINE))
        .set_column(header, cell)
        .parse(as_xlsx)
    )
    assert (result.orders, get_rejected_rows(result)) == ([], [(2, cause), (3, "same_order")])
    assert result.rejected_rows[0].column == header


def test_it_does_not_take_a_formulas_error_for_no_discount():
    data = as_xlsx(ExportSheet("shopee", build_sale()).set_column("Cupom do vendedor", 987654).rows)
    broken = replace_in_workbook(data, b"><v>987654</v>", b' t="e"><v>#REF!</v>')
    assert get_rejected_rows(parse_file(broken)) == [(2, "bad_amount")]


def test_it_numbers_rows_as_excel_does():
    sheet = ExportSheet("shopee", build_sale()).set_column("Quantidade", "x1y")
    for save in (as_xlsx, as_csv):
        assert get_rejected_rows(
            parse_file(save([[], [], *sheet.header_rows, [], *sheet.data_rows]))
        ) == [(5, "bad_quantity")]


def test_it_keeps_an_order_whose_bad_cell_changes_no_number():
    result = (
        ExportSheet("shopee", build_sale()).set_column("Data prevista de envio", "logo").parse()
    )
    assert get_only_order(result).shipment.ship_by is None
    assert [(note.cause, note.row) for note in result.warnings] == [("left_blank", 2)]


def test_it_rejects_a_row_that_is_cut_short_or_shifted():
    sheet = ExportSheet("shopee", *(build_sale(number=f"A{n}") for n in range(4)))
    sheet.data_rows[0].insert(12, "azul")
    del sheet.data_rows[3][20:]
    assert get_rejected_rows(sheet.parse()) == [(2, "shifted_row"), (5, "shifted_row")]


def test_it_stops_at_a_quotation_mark_that_swallows_rows():
    sheet = ExportSheet("shein", build_sale(RUG_LINE), build_sale(RUG_LINE, number="B2"))
    failure = parse_file(as_csv(sheet.rows).replace(b"Tapete", b'"Tapete', 1)).failure
    assert (failure.cause, failure.row) == ("broken_quotes", 3)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty_file"),
        (b"%PDF-1.7 ...", "not_a_spreadsheet"),
        (b"<!doctype html><title>Login</title>", "not_a_spreadsheet"),
        (bytes(range(256)) * 9, "not_a_spreadsheet"),
        (b"\x89PNG\r\x0a\x1a\x0a" + bytes(300), "not_a_spreadsheet"),
        ((STATIC_DIRECTORY / "icon-192.png").read_bytes(), "not_a_spreadsheet"),
        (gzip.compress(b"Pedido;Data;Total", mtime=0), "not_a_spreadsheet"),
        ("Olá, segue o arquivo.".encode(), "not_a_spreadsheet"),
        (b"Pedido;Data;Total", "no_orders"),
        ("订单号,商品名称\x0a一,杯子".encode("utf-16"), "unknown_layout"),
        (as_xlsx(ExportSheet("shopee").rows)[:900], "not_a_spreadsheet"),
        (as_xlsx(ExportSheet("shopee").header_rows), "no_orders"),
        (as_xlsx(ExportSheet("shein").drop_column("Preço do produto").rows), "missing_column"),
        (build_zip({"orders.csv": b"0" * 30_000_000}), "too_large"),
        (build_zip({f"{n}.csv": b"a,b" for n in range(201)}), "too_large"),
        (b"," * 600, "too_large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_names_why_a_file_cannot_be_read(data, cause):
    assert parse_file(data).failure.cause == cause


def test_random_bytes_are_not_a_spreadsheet():
    generator = random.Random(0)
    for length in range(100, 3000, 59):
        assert parse_file(generator.randbytes(length)).failure.cause == "not_a_spreadsheet", length


def test_it_rejects_more_rows_than_the_limit(monkeypatch):
    monkeypatch.setattr(parser, "MAX_ROWS", 10)
    assert ExportSheet("shopee").parse().failure.cause == "too_many_rows"


@pytest.mark.parametrize("corner", [b"XFD1048576", b"CU1000000"])
def test_it_survives_a_sheet_with_a_cell_in_its_far_corner(corner):
    data = replace_in_workbook(as_xlsx([["a"], ["b"]]), b'<c r="A2"', b'<c r="%s"' % corner)
    with parse_in_subprocess([data], parser.ParseOptions()) as spooled:
        assert spooled.result.failure.cause == "too_large"


@pytest.mark.parametrize("declared", [b"A1", b"A1:XFD1048576"])
def test_it_ignores_the_size_that_a_sheet_declares(declared):
    data = replace_in_workbook(
        as_xlsx(ExportSheet("shopee", build_sale()).rows), b'"A1:AO2"', b'"%s"' % declared
    )
    with parse_in_subprocess([data], parser.ParseOptions()) as spooled:
        assert (spooled.result.failure, spooled.order_count) == (None, 1)


def replace_in_workbook(workbook, old, new):
    archive, sheet = zipfile.ZipFile(io.BytesIO(workbook)), "xl/worksheets/sheet1.xml"
    parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts[sheet]
    return build_zip(parts | {sheet: parts[sheet].replace(old, new)})
