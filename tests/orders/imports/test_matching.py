"""Distinguishing a corrected row from another sale, with and without order numbers."""

from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import select

from app.core.db import db
from app.orders.imports.matching import (
    RowMatcher,
    Similarity,
    StoredSale,
    build_fingerprint,
    compare_sales,
)
from app.orders.imports.source_selection import Overlap
from app.orders.models import Order
from tests.orders.imports.helpers import get_counts, import_file, query_revenue
from tests.orders.imports.test_own_sheets import (
    FIRST_SHEET,
    HEADER,
    import_with_suggestions,
    upload_text,
)
from tests.orders.imports.test_pages import submit_prompt
from tests.support.orders import NOON


def build_sale(day=0, cents=1000, buyer="Ana", titles=("Vela",)):
    return build_fingerprint(NOON + timedelta(days=day), cents, buyer, titles)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"buyer": "ANA", "titles": ()}, Similarity.IDENTICAL),
        ({"cents": 1, "titles": ("Caneca",)}, Similarity.CORRECTED),
        ({"cents": 1, "buyer": None, "titles": ("Vela", "Caneca")}, Similarity.CORRECTED),
        ({"cents": 1, "buyer": None, "titles": ()}, Similarity.REPRICED),
        ({"day": 1}, Similarity.DOUBTFUL),
        ({"buyer": "Bia"}, Similarity.DOUBTFUL),
        ({"buyer": None, "titles": ("Caneca",)}, Similarity.DOUBTFUL),
        ({"cents": 1, "buyer": "Bia"}, Similarity.CONFLICTING),
    ],
)
def test_similarity_of_a_row_and_a_stored_order(changes, expected):
    assert compare_sales(build_sale(), build_sale(**changes)) is expected


def test_several_changed_totals_need_other_evidence_of_one_series():
    overlaps = Overlap(0, repriced=1), Overlap(0, repriced=2), Overlap(1, repriced=2)
    assert [overlap.is_same_series for overlap in overlaps] == [True, False, True]


sales = st.builds(build_sale, st.integers(0, 1), st.integers(1, 3), st.sampled_from(["Ana", "Bia"]))


@given(previous_rows=st.lists(sales, min_size=1, max_size=8), data=st.data())
def test_remaining_rows_match_an_equal_sale_after_sorting_and_deletion(previous_rows, data):
    stored = {str(index): StoredSale(row, [1]) for index, row in enumerate(previous_rows)}
    rows = data.draw(st.permutations(previous_rows))[data.draw(st.integers(0, 3)) :]
    matcher = RowMatcher(dict(enumerate(rows)), stored)
    matcher.match_corrections(import_id=2)
    assert [stored[matcher.numbers[index]].fingerprint for index in range(len(rows))] == rows
    assert len(set(matcher.numbers.values())) == len(rows)


def test_another_sale_with_a_used_number_replaces_nothing_unless_its_source_is_named(merchant):
    import_with_suggestions(merchant, FIRST_SHEET + "3;22/03/2026;Eva;1,00\n")
    sheet = FIRST_SHEET + "3;25/03/2026;Rui;7,00\n4;25/03/2026;Rui;100,00\n"
    job = import_file(merchant, sheet.encode())
    assert (get_counts(job), query_revenue()) == ((1, 0, 2, 1), 13_100)
    [rejected_row] = merchant.api.get(f"/api/v1/imports/{job['id']}/refusals").json["data"]
    assert (rejected_row["row"], rejected_row["cause"]) == (4, "number_in_use")

    other_buyer = HEADER + "1;20/03/2026;Bia;10,00\n"
    url, response = upload_text(merchant, other_buyer)
    assert "Which source is this file from?" in response.page_text
    source_id = db.session.scalar(select(Order)).source_id
    assert "Updated orders 1" in submit_prompt(merchant, url, source_id=source_id).page_text
    job = import_file(merchant, (HEADER + "2;29/03/2026;Caio;20,00\n").encode())
    assert (get_counts(job), query_revenue()) == ((1, 0, 0, 0), 15_100)


def test_rows_without_numbers_keep_their_orders_when_the_sheet_is_edited(merchant):
    def import_rows(*rows):
        return get_counts(import_file(merchant, (header + "\n".join(rows)).encode()))

    header = "Data;Cliente;Valor\n"
    ana, bia, caio = "20/03/2026;Ana;10,00", "20/03/2026;Bia;20,00", "21/03/2026;Caio;40,00"
    import_with_suggestions(merchant, header + "\n".join((ana, bia, caio)))
    assert import_rows("20/03/2026;Eva;1,00", bia, ana, caio) == (1, 0, 3, 0)
    assert import_rows("21/03/2026;Bia;20,00", ana, caio.replace("40", "41")) == (0, 2, 1, 0)
    assert import_rows("20/03/2026;Rui;10,00") == (1, 0, 0, 0)
    rows = db.session.execute(select(Order.original_order_id, Order.buyer))
    assert {number: buyer.name for number, buyer in rows} == {
        "2026-03-20-1": "Ana",
        "2026-03-20-2": "Bia",
        "2026-03-20-3": "Eva",
        "2026-03-20-4": "Rui",
        "2026-03-21-1": "Caio",
    }
    assert query_revenue() == 8200


def test_corrected_date_from_outside_the_sheets_period_keeps_its_order(merchant):
    def import_rows(*rows):
        return get_counts(import_file(merchant, (header + "\n".join(rows)).encode()))

    header, ana, bia = "Data;Cliente;Valor\n", "20/03/2026;Ana;10,00", "21/03/2026;Bia;20,00"
    import_with_suggestions(merchant, header + f"{ana}\n{bia}\n22/03/2025;Caio;40,00")
    assert import_rows(ana, bia, caio := "22/03/2026;Caio;40,00") == (0, 1, 2, 0)
    # The sheet drops its oldest rows, and one of their buyers returns.
    assert import_rows(caio, "23/03/2026;Ana;10,00") == (1, 0, 1, 0)
    assert query_revenue() == 8000


@pytest.mark.parametrize("number_column", ["", "Pedido"])
def test_sheet_matches_its_orders_after_a_time_zone_change(merchant, number_column):
    rows = [[number_column, "Data", "Cliente", "Valor"]]
    rows += [[str(n), f"2{n}/03/2026", name, "10,00"] for n, name in enumerate(["Ana", "Bia"], 1)]
    sheet = "\n".join(";".join(row if number_column else row[1:]) for row in rows)
    import_with_suggestions(merchant, sheet)
    merchant.account.time_zone = "America/Manaus"
    db.session.commit()
    assert (get_counts(import_file(merchant, sheet.encode())), query_revenue()) == (
        (0, 2, 0, 0),
        2000,
    )
