"""Parsing any file returns orders or error codes, and never raises."""

from datetime import datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.money import parse_cents
from app.demo.exports import as_csv, as_xlsx
from app.orders import payloads
from tests.orders.imports.factories import (
    PLATFORMS,
    ExportSheet,
    build_sample_sales,
    build_zip,
    parse_file,
)

cells = st.one_of(
    st.text(max_size=12),
    st.text("0123456789/.,-:+ ER$", max_size=22),
    st.sampled_from(
        ["Pacote de 0 produtos", "Pacote de 2 produtos", "0", "", "-1", "ID do pedido"]
    ),
    st.floats(-1e17, 1e17),
    st.datetimes(datetime.fromisoformat("1900-03-01")),
    st.booleans(),
)
indexes = st.integers(0, 10_000)


def assert_valid_result(result):
    assert result.failure or result.orders or result.rejected_rows
    for parsed_order in result.orders:
        assert payloads.get_validation_error(parsed_order.order) in (None, "bad_items")
        assert 0 <= (parsed_order.order.refunded_cents or 0) <= parsed_order.order.total_cents
    assert all(error.row for error in result.rejected_rows)


@settings(max_examples=200)
@given(
    st.sampled_from(PLATFORMS),
    st.lists(st.tuples(indexes, indexes, cells), min_size=1, max_size=8),
    st.sampled_from([as_csv, as_csv, as_csv, as_xlsx]),
)
def test_it_survives_any_cells(platform, changes, save):
    rows = [row for row in ExportSheet(platform, *build_sample_sales(platform, 5)).rows if row]
    for row, column, cell in changes:
        changed = rows[row % len(rows)]
        changed[column % len(changed)] = cell
    assert_valid_result(parse_file(save(rows)))


_ROWS = ExportSheet("shopee", *build_sample_sales("shopee", 3)).rows
_FILES = [
    as_csv(_ROWS),
    as_csv(_ROWS, "\t", "utf-16"),
    as_xlsx(_ROWS),
    build_zip({"a": as_csv(_ROWS)}),
]


@settings(max_examples=200)
@given(st.sampled_from(_FILES), indexes, st.integers(0, 40), st.binary(max_size=8))
def test_it_survives_any_damage(data, start, length, patch):
    start %= len(data)
    assert_valid_result(parse_file(data[:start] + patch + data[start + length :]))


@given(st.integers(0, 10**12), st.sampled_from([".,", ",.", " ,"]))
def test_it_reads_back_any_amount_written_with_its_cents(cents, marks):
    written = f"{cents // 100:,}".replace(",", marks[0]) + f"{marks[1]}{cents % 100:02}"
    assert parse_cents(f"R$ {written}") == cents
