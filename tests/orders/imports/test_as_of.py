"""Which of two files wins, through the import pages."""

from datetime import timedelta

from app.demo.exports import as_csv
from tests.orders.imports.factories import (
    MUG_LINE,
    REFERENCE_TIME,
    RUG_LINE,
    ExportSheet,
    build_sale,
)
from tests.orders.imports.helpers import get_counts, import_file, query_revenue
from tests.orders.imports.test_pages import get_selected_options, submit_prompt, upload_sheet


def test_corrected_sheet_updates_the_order_and_shows_the_change(merchant):
    def upload_total(total):
        return upload_sheet(merchant, ExportSheet("other", build_sale()).set_column("Total", total))

    url, response = upload_total("R$ 2.450,00")
    submit_prompt(merchant, url, **get_selected_options(response.page), save_layout="y")
    assert "Order total: R$2,450.00 → R$24.50" in upload_total("R$ 24,50")[1].page_text
    assert query_revenue() == 2450
    assert "We already had every order" in upload_total("R$ 24,50")[1].page_text


def test_older_export_changes_nothing(merchant):
    sale = build_sale(MUG_LINE)
    later_sale = build_sale(number="A2", at=REFERENCE_TIME + timedelta(days=1))
    import_file(merchant, as_csv(ExportSheet("shopee", sale, later_sale).rows))
    expected_revenue = query_revenue()
    older_export = ExportSheet("shopee", build_sale(MUG_LINE, RUG_LINE))
    assert get_counts(import_file(merchant, as_csv(older_export.rows))) == (0, 0, 1, 0)
    assert query_revenue() == expected_revenue
