"""The imports API."""

import pytest

from app.demo.exports import as_csv, as_xlsx
from app.orders.imports import services, uploads
from tests.orders.imports.factories import MUG_LINE, RUG_LINE, ExportSheet, build_sale
from tests.orders.imports.helpers import get_counts, import_file, query_revenue, upload_file


def build_shopee_sheet(*statuses):
    sales = (
        build_sale(MUG_LINE, RUG_LINE, number=f"A{n}", status=status)
        for n, status in enumerate(statuses)
    )
    return ExportSheet("shopee", *sales)


def test_it_queues_an_upload_that_only_its_account_sees(merchant, other_tenant):
    response = upload_file(merchant, b"a,b", "vendas.csv")
    assert (response.status_code, response.json["status"]) == (202, "queued")
    assert "error" not in response.json
    assert merchant.api.get("/api/v1/imports").json["data"] == [response.json]
    assert other_tenant.api.get(f"/api/v1/imports/{response.json['id']}").status_code == 404


def test_it_neither_duplicates_an_order_nor_moves_it_back(merchant):
    old = as_xlsx(build_shopee_sheet("ready_to_ship", "shipped").rows)
    new = as_csv(build_shopee_sheet("delivered", "shipped", "cancelled").rows)
    first = import_file(merchant, old)
    assert (first["status"], first["marketplaces"], get_counts(first)) == (
        "done",
        ["shopee"],
        (2, 0, 0, 0),
    )
    assert get_counts(import_file(merchant, new)) == (1, 1, 1, 0)
    assert get_counts(import_file(merchant, old)) == (0, 0, 2, 0)
    assert query_revenue() == 2 * 137_880


def test_it_lists_rejected_rows_in_the_callers_language(merchant):
    job = import_file(
        merchant,
        as_csv(build_shopee_sheet("shipped", "shipped").set_column("Quantidade", "dois").rows),
    )
    assert (job["status"], get_counts(job)) == ("done", (1, 0, 0, 2))
    url = f"/api/v1/imports/{job['id']}/refusals"
    rows = merchant.api.get(url, headers={"Accept-Language": "pt-BR"}).json["data"]
    assert [(row["row"], row["reason"]) for row in rows] == [
        (2, "“dois” em “Quantidade” não é uma quantidade."),
        (3, "Faz parte do mesmo pedido da linha 2, que foi recusada."),
    ]


@pytest.mark.parametrize(
    ("sheet", "expected_message"),
    [
        (ExportSheet("other"), "do not recognise these columns"),
        (ExportSheet("shopify"), "storeId"),
        (
            ExportSheet("mercadolivre", build_sale()).set_column("N.º de venda", "2E+15"),
            "Row 7: Excel rounded",
        ),
    ],
)
def test_it_fails_with_a_clear_error(merchant, sheet, expected_message):
    job = import_file(merchant, as_csv(sheet.rows))
    assert job["status"] == "failed"
    assert expected_message in job["error"]
    assert query_revenue() is None


def test_it_files_a_shops_export_under_the_given_store(merchant, other_tenant):
    data = as_csv(ExportSheet("nuvemshop", build_sale(number="101")).rows, ";", "cp1252")
    assert upload_file(merchant, data, storeId=other_tenant.store.id).status_code == 404
    job = import_file(merchant, data, storeId=merchant.store.id)
    assert (job["storeId"], get_counts(job), query_revenue()) == (
        merchant.store.id,
        (1, 0, 0, 0),
        7980,
    )


def test_it_names_the_field_of_a_bad_request(merchant):
    for response, field in (
        (merchant.api.post("/api/v1/imports"), "file"),
        (upload_file(merchant, b"a", storeId="x"), "storeId"),
    ):
        assert (response.status_code, response.json["errors"][0]["field"]) == (422, field)


def test_it_takes_a_large_file_but_not_one_over_the_limit(merchant, monkeypatch):
    assert upload_file(merchant, b"x" * 9 * 2**20).status_code == 202
    for module in (services, uploads):
        monkeypatch.setattr(module, "MAX_UPLOAD_BYTES", 1000)
    for size in (1001, 2 * 2**20):
        response = upload_file(merchant, b"x" * size)
        assert (response.status_code, response.json["errors"][0]["field"]) == (413, "file")
    assert merchant.api.get("/api/v1/imports").json["total"] == 1


def test_it_limits_the_files_that_wait(merchant, monkeypatch):
    monkeypatch.setattr(services, "MAX_PENDING_IMPORTS", 1)
    assert [upload_file(merchant, b"a").status_code for _ in range(2)] == [202, 429]
