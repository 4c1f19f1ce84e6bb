"""Parsing of amounts and dates in spreadsheet cells."""

from datetime import UTC, date, datetime

import pytest

from app.core.money import AmbiguousAmountError, allocate_cents, parse_cents
from app.demo.exports import as_xlsx
from tests.orders.imports.factories import (
    REFERENCE_TIME,
    RUG_LINE,
    ExportSheet,
    build_sale,
    get_only_order,
    get_rejected_rows,
)

DATE_HEADER = "Data de criação do pedido"


def build_shopee_sheet(header, *cells):
    sheet = ExportSheet(
        "shopee", *(build_sale(RUG_LINE, number=f"A{n}") for n in range(len(cells)))
    )
    return sheet.drop_column("Subtotal do produto").set_column(header, *cells)


def remove_other_amounts(sheet):
    for cells in sheet.data_rows:
        cells[:] = ["" if str(cell).count(".") and cell[-3] == "." else cell for cell in cells]
    return sheet


@pytest.mark.parametrize(
    ("raw_value", "cents"),
    [
        *[
            (raw_value, 123_456)
            for raw_value in ("R$ 1.234,56", "1,234.56", "1 234,56", "1234.56BRL")
        ],
        *[(raw_value, -500) for raw_value in ("-5", "(5,00)", "5,00-", "−R$\u00a05", "R$ -5")],
        ("1.234.567", 123_456_700),
        ("0,125", 13),
        ("１２.９", 1290),
    ],
)
def test_it_reads_money_as_people_write_it(raw_value, cents):
    assert parse_cents(raw_value) == cents


@pytest.mark.parametrize("raw_value", ["", "10 20", "1,2,3", "12%", "--5", "1e400", "9" * 30])
def test_it_rejects_what_is_no_amount(raw_value):
    with pytest.raises(ValueError, match="amount"):
        parse_cents(raw_value)


def test_it_never_guesses_at_one_separator_before_three_digits():
    with pytest.raises(AmbiguousAmountError):
        parse_cents("1.234")
    assert parse_cents("1.234", ",") == 123400


def test_it_shares_out_every_cent():
    assert (allocate_cents(100, [1, 1, 1]), allocate_cents(5, [0, 0])) == ([33, 33, 34], [2, 3])


@pytest.mark.parametrize(("other_cell", "cents"), [("12,90", 129_900), ("12.90", 130)])
def test_it_infers_the_decimal_mark_from_the_column(other_cell, cents):
    assert (
        build_shopee_sheet("Preço acordado", "1.299", other_cell)
        .parse()
        .orders[0]
        .order.total_cents
        == cents
    )


def test_it_prompts_for_an_ambiguous_amount():
    sheet = remove_other_amounts(build_shopee_sheet("Preço acordado", "1.299"))
    assert (sheet.parse().failure.cause, sheet.parse().failure.value) == (
        "ambiguous_amount",
        "1.299",
    )
    assert get_only_order(sheet.parse(decimal_mark=",")).total_cents == 129_900


def test_it_rejects_only_the_ambiguous_amount_in_a_mixed_column():
    result = build_shopee_sheet("Preço acordado", "1.299", "12,90", "12.90").parse()
    assert get_rejected_rows(result) == [(2, "ambiguous_amount")]


@pytest.mark.parametrize(
    "cell",
    [
        "20 de março de 2026 08:07 hs.",
        "20 MARÇO 2026 08:07",
        "20-mar-26 8:07",
        "20/03/2026 às 08h07",
        "20.03.26 08:07:00",
        "3/20/2026 8:07 AM",
        "Mar 20, 2026, 8:07 am",
        "2026/03/20 08:07",
        "2026-03-20T11:07:00.000Z",
        "2026-03-20 07:07:00 -0400",
        46101.338194444,
        datetime.fromisoformat("2026-03-20 08:07"),
    ],
)
def test_it_reads_a_date_in_brasilia_time(cell):
    assert (
        get_only_order(build_shopee_sheet(DATE_HEADER, cell).parse(as_xlsx)).placed_at
        == REFERENCE_TIME
    )


@pytest.mark.parametrize(("other_cell", "month"), [("25/03/2026", 4), ("03/25/2026", 3)])
def test_it_infers_day_and_month_from_the_column(other_cell, month):
    result = build_shopee_sheet(DATE_HEADER, "03/04/2026", other_cell).parse(day_first=month == 3)
    assert result.orders[0].order.placed_at.month == month


def test_it_prompts_for_an_ambiguous_date():
    sheet = build_shopee_sheet(DATE_HEADER, "03/04/2026 10:00")
    failure = sheet.parse().failure
    assert (failure.cause, failure.column, failure.row) == ("ambiguous_date", DATE_HEADER, 2)
    assert get_only_order(sheet.parse(day_first=True)).placed_at == datetime(
        2026, 4, 3, 13, tzinfo=UTC
    )


def test_it_rejects_only_the_ambiguous_date_in_a_mixed_column():
    result = build_shopee_sheet(DATE_HEADER, "03/04/2026", "25/03/2026", "03/25/2026").parse()
    assert get_rejected_rows(result) == [(2, "ambiguous_date")]


def test_it_rejects_the_dates_that_a_foreign_excel_converted():
    result = build_shopee_sheet(DATE_HEADER, date(2026, 3, 4), "25/04/2026").parse(as_xlsx)
    assert get_rejected_rows(result) == [(2, "swapped_date")]


def test_it_reads_a_nuvemshop_date_day_first_in_the_accounts_zone():
    sheet = ExportSheet("nuvemshop", build_sale()).set_column("Data", "03/04/2026 10:00:00")
    placed_at = get_only_order(sheet.parse(time_zone="America/Manaus")).placed_at
    assert placed_at == datetime(2026, 4, 3, 14, tzinfo=UTC)
