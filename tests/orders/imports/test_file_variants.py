"""However a file was saved or rearranged, it gives the same orders as the clean one."""

import random
from datetime import datetime
from functools import partial
from pathlib import Path

import pytest
from msgspec.structs import replace

from app.demo.exports import as_csv, as_xlsx
from tests.orders.imports.factories import (
    MUG_LINE,
    PLATFORMS,
    RUG_LINE,
    ExportSheet,
    build_sale,
    build_zip,
    get_only_order,
    get_orders_by_number,
    parse_file,
)


def shuffle_rows(sheet):
    random.Random(1).shuffle(sheet.data_rows)
    return as_xlsx(sheet.rows)


def reverse_columns(sheet):
    return as_csv([cells[::-1] for cells in [sheet.header_rows[-1], *sheet.data_rows]])


def convert_headers_to_uppercase(sheet):
    return as_csv(
        [
            *sheet.header_rows[:-1],
            [f" {name.upper()} " for name in sheet.header_rows[-1]],
            *sheet.data_rows,
        ]
    )


def add_titles_gaps_and_totals(sheet):
    body = [row for cells in sheet.data_rows for row in (cells, [])]
    return as_xlsx(
        [["Relatório, março"], [], *sheet.header_rows, *body, ["Total"], ["Gerado em 1 de abril"]]
    )


def repeat_rows(sheet):
    return as_csv([*sheet.rows, sheet.header_rows[-1], *sheet.data_rows])


def split_into_zip(sheet):
    parts = {f"part{n}.xlsx": as_xlsx(sheet.header_rows + sheet.data_rows[n::2]) for n in (0, 1)}
    return build_zip(parts | {"__MACOSX/._part0.xlsx": b"\0\5", "again.csv": as_csv(sheet.rows)})


def make_csv_writer(separator, encoding, start=b""):
    return lambda sheet: start + as_csv(sheet.rows, separator, encoding)


FILE_VARIANTS = {
    "xlsx": lambda sheet: as_xlsx(sheet.rows),
    "brazilian_csv": make_csv_writer(";", "cp1252"),
    "bom": make_csv_writer(";", "utf-8-sig"),
    "unicode_text": make_csv_writer("\t", "utf-16"),
    "pipes": make_csv_writer("|", "utf-8"),
    "sep_line": make_csv_writer("^", "utf-8", b"\xef\xbb\xbfsep=^\r\n"),
    "old_mac_lines": lambda sheet: as_csv(sheet.rows).replace(b"\r\n", b"\r"),
    "zip_in_a_zip": lambda sheet: build_zip({"a.zip": build_zip({"b.txt": as_csv(sheet.rows)})}),
} | {
    variant.__name__: variant
    for variant in (
        shuffle_rows,
        reverse_columns,
        convert_headers_to_uppercase,
        add_titles_gaps_and_totals,
        repeat_rows,
        split_into_zip,
    )
}


def normalize_result(result):
    """A cart's leftover cent and its freight go to whichever child comes first."""
    return {
        number: replace(order, items=set(order.items), fees_cents=None, freight_cents=None)
        for number, order in get_orders_by_number(result).items()
    }


@pytest.mark.parametrize("variant", FILE_VARIANTS)
@pytest.mark.parametrize("platform", PLATFORMS)
def test_it_reads_the_same_orders(platform, variant):
    assert normalize_result(
        parse_file(FILE_VARIANTS[variant](ExportSheet(platform)))
    ) == normalize_result(ExportSheet(platform).parse())


def test_it_reads_a_file_that_excel_gave_real_dates_and_numbers():
    sheet = ExportSheet("shopee").transform_column("CEP", int).transform_column("Quantidade", int)
    for header in ("Preço acordado", "Subtotal do produto", "Cupom do vendedor"):
        sheet.transform_column(header, float)
    sheet.transform_column("Data de criação do pedido", datetime.fromisoformat)
    assert get_orders_by_number(sheet.parse(as_xlsx)) == get_orders_by_number(
        ExportSheet("shopee").parse()
    )


def test_it_reads_an_xls_file():
    data = Path(__file__).with_name("shopee.xls").read_bytes()
    assert get_only_order(parse_file(data)) == get_only_order(
        ExportSheet("shopee", build_sale(MUG_LINE, RUG_LINE)).parse()
    )


def test_it_takes_the_later_state_of_an_order_that_appears_twice():
    earlier, later = (
        ExportSheet("shopee", build_sale(MUG_LINE, RUG_LINE, status=s))
        for s in ("shipped", "delivered")
    )
    for rows in (earlier.rows + later.data_rows, later.rows + earlier.data_rows):
        order = get_only_order(parse_file(as_csv(rows)))
        assert (order.status, order.total_cents) == ("delivered", 137_880)


def test_it_reads_several_platforms_from_one_zip_and_names_what_it_left_out():
    files = {f"{name}.csv": as_csv(ExportSheet(name).rows) for name in ("shopee", "shein")}
    result = parse_file(build_zip(files | {"nota.pdf": b"%PDF-1.7", "custos.csv": b"a,b\n1,2\n"}))
    assert (result.marketplaces, len(result.orders)) == (["shopee", "shein"], 50)
    assert {(note.sheet, note.cause) for note in result.warnings} == {
        ("nota.pdf", "not_a_spreadsheet"),
        ("custos.csv", "skipped_sheet"),
    }


def test_it_does_without_optional_columns_and_says_when_revenue_may_differ():
    result = (
        ExportSheet("shopee", build_sale())
        .drop_column("CEP")
        .drop_column("Cupom do vendedor")
        .parse()
    )
    assert get_only_order(result).total_cents == 7980
    assert [(n.cause, n.column) for n in result.warnings] == [
        ("absent_column", "Cupom do vendedor")
    ]


@pytest.mark.parametrize("save", [as_xlsx, partial(as_csv, encoding="cp1252"), as_csv])
def test_it_keeps_text_as_text(save):
    title = '=1+1 <b>TV 50"</b> & Cia; ação\x1b'
    order = get_only_order(
        ExportSheet("shopee", build_sale()).set_column("Nome do Produto", f"{title}\n2").parse(save)
    )
    assert order.items[0].title == f"{title} 2"
