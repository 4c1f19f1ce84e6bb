"""The import pages and their prompts."""

from io import BytesIO

from sqlalchemy import select

from app.accounts.models import Store
from app.core.db import db
from app.demo.exports import as_csv
from app.demo.scenarios.imports import create_samples_app
from app.orders.imports.worker import run_due_imports
from app.orders.models import Order
from app.orders.queries.filters import OrderFilters
from app.orders.queries.totals import summarize_orders
from app.platforms.types import Buyer
from tests.orders.imports.factories import (
    MUG_LINE,
    REFERENCE_TIME,
    RUG_LINE,
    ExportSheet,
    build_sale,
    get_orders_by_number,
    parse_file,
)
from tests.orders.imports.helpers import query_revenue
from tests.support.orders import build_order_version, save_orders


def upload_sheet(merchant, sheet):
    data = {"file": (BytesIO(as_csv(sheet.rows)), "vendas <março>.csv")}
    url = merchant.client.post("/imports", data=data).location
    run_due_imports()
    return url, merchant.client.get(url)


def submit_prompt(merchant, url, /, **fields):
    assert merchant.client.post(url, data=fields).status_code == 302
    run_due_imports()
    return merchant.client.get(url)


def get_selected_options(page):
    chosen = page.css("select option[selected]")
    return {option.parent.attributes["name"]: option.attributes["value"] or "" for option in chosen}


def test_it_requires_a_file(merchant):
    response = merchant.client.post("/imports", data={})
    assert response.status_code == 422
    assert "Choose a file." in response.page_text


def test_it_shows_counts_and_rejected_rows_in_the_users_language(merchant):
    merchant.user.language = "pt_BR"
    sheet = ExportSheet("shopee", build_sale(), build_sale(number="A2")).set_column(
        "Preço acordado", "<i>caro</i>"
    )
    url, response = upload_sheet(merchant, sheet)
    assert "Pedidos novos 1" in response.page_text
    assert "Linha 2 “<i>caro</i>” em “Preço acordado” não é um valor." in response.page_text
    merchant.client.post(f"{url}/discard")
    assert "caro" not in merchant.client.get(url).page_text


def test_it_reuses_a_saved_layout_until_it_is_deleted(merchant):
    url, prompt_response = upload_sheet(
        merchant, ExportSheet("other", build_sale(MUG_LINE, RUG_LINE))
    )
    suggestions = get_selected_options(prompt_response.page)
    assert (suggestions["order_id"], suggestions["status"]) == ("Pedido", "Situação")
    wrong = merchant.client.post(url, data=suggestions | {"sku": "Pedido"})
    assert "already chosen" in wrong.page_text
    assert "New orders 1" in submit_prompt(merchant, url, **suggestions, save_layout="y").page_text

    assert (
        "New orders 1"
        in upload_sheet(merchant, ExportSheet("other", build_sale(number="2")))[1].page_text
    )
    assert query_revenue() == 137_880 + 7980
    delete_form = merchant.client.get("/imports").page.css_first("form[action$=delete]")
    merchant.client.post(delete_form.attributes["action"])
    assert (
        "What does each column hold?"
        in upload_sheet(merchant, ExportSheet("other", build_sale()))[1].page_text
    )


def test_it_previews_a_mapping_and_allows_changing_it(merchant):
    url, prompt_response = upload_sheet(merchant, ExportSheet("other", build_sale()))
    assert "R$79.80" in prompt_response.page_text
    wrong = get_selected_options(prompt_response.page) | {"total": "Cliente", "buyer": ""}
    assert "is not an amount" in merchant.client.post(f"{url}/preview", data=wrong).page_text
    assert (
        "Choose the columns again"
        in submit_prompt(merchant, url, **wrong, save_layout="y").page_text
    )
    merchant.client.post(f"{url}/correct")
    run_due_imports()
    assert (
        "New orders 1"
        in submit_prompt(merchant, url, **get_selected_options(prompt_response.page)).page_text
    )


def reopen_import(merchant, url):
    merchant.client.post(f"{url}/correct")
    run_due_imports()
    return merchant.client.get(url)


def test_choosing_again_replaces_what_the_wrong_columns_saved(merchant):
    save_orders(
        build_order_version(
            "7",
            marketplace="other",
            placed_at=REFERENCE_TIME,
            total_cents=None,
            items=None,
            buyer=Buyer(),
        )
    )
    url, prompt_response = upload_sheet(
        merchant, ExportSheet("other", build_sale(number="7"), build_sale(number="8"))
    )
    right = get_selected_options(prompt_response.page)
    wrong = right | {"total": right["quantity"]}
    del wrong["quantity"]
    submit_prompt(merchant, url, **wrong, quantity="", save_layout="y")
    assert (query_revenue(), get_selected_options(reopen_import(merchant, url).page)) == (
        400,
        wrong,
    )

    submit_prompt(merchant, url, **right | {"total": "Cliente", "buyer": ""})
    assert query_revenue() == 400  # a run that parses no order reverts nothing
    reopen_import(merchant, url)
    submit_prompt(merchant, url, **right | {"marketplace": "shein"})
    assert summarize_orders(OrderFilters()).by_marketplace == {"shein": 2, "other": 1}
    reopen_import(merchant, url)
    assert "New orders 1 Updated orders 1" in submit_prompt(merchant, url, **right).page_text
    counts = summarize_orders(OrderFilters())
    assert (counts.by_marketplace, counts.revenue_cents) == ({"other": 2}, 2 * 7980)
    assert (
        "What does each column hold?"
        in upload_sheet(merchant, ExportSheet("other", build_sale()))[1].page_text
    )


def test_it_prompts_for_a_store_and_can_create_it(merchant):
    url, prompt_response = upload_sheet(
        merchant, ExportSheet("shopify", build_sale(number="#1001"))
    )
    assert "These are Shopify orders" in prompt_response.page_text
    assert "New orders 1" in submit_prompt(merchant, url, url="outra.example").page_text
    assert db.session.get(Store, db.session.scalar(select(Order.store_id))).url == "outra.example"
    reopen_import(merchant, url)
    submit_prompt(merchant, url, store_id=merchant.store.id)
    assert db.session.scalars(select(Order.store_id)).all() == [merchant.store.id]


def test_it_offers_both_readings_of_a_date(merchant):
    sheet = ExportSheet("shopee", build_sale())
    sheet.drop_column("Data prevista de envio").set_column(
        "Data de criação do pedido", "03/04/2026 10:00"
    )
    url, prompt_response = upload_sheet(merchant, sheet)
    assert "April 3, 2026 March 4, 2026" in prompt_response.page_text
    submit_prompt(merchant, url, locale_format="month")
    assert db.session.scalar(select(Order.placed_at)).month == 3


def test_it_offers_sample_files_in_the_demo():
    download = create_samples_app().test_client().get("/shopee")
    assert "exemplo" in download.headers["Content-Disposition"]
    assert len(get_orders_by_number(parse_file(download.data))) == 60
