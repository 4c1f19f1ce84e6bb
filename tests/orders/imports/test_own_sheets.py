"""A merchant's own sheets: their source, prompts, preview and undo."""

from io import BytesIO

from sqlalchemy import select

from app.core.db import count_rows, db
from app.orders import sources
from app.orders.imports.models import ImportChunk
from app.orders.imports.worker import run_due_imports
from app.orders.models import InboxEntry, Order
from app.orders.signals import buyer_erased
from tests.orders.imports.helpers import get_counts, import_file, query_revenue
from tests.orders.imports.test_pages import get_selected_options, submit_prompt

HEADER = "Pedido;Data;Cliente;Valor\n"
FIRST_SHEET = HEADER + "1;20/03/2026;Ana;10,00\n2;21/03/2026;Caio;20,00\n"
SECOND_SHEET = HEADER + "1;22/03/2026;Inês;100,00\n2;23/03/2026;Luís;200,00\n"


def upload_text(merchant, text):
    data = {"file": (BytesIO(text.encode()), "vendas.csv")}
    url = merchant.client.post("/imports", data=data).location
    run_due_imports()
    return url, merchant.client.get(url)


def import_with_suggestions(merchant, text, **fields):
    url, response = upload_text(merchant, text)
    choices = get_selected_options(response.page) | fields
    return url, submit_prompt(merchant, url, **choices, save_layout="y")


def test_second_sheet_with_the_same_numbers_prompts_for_its_source(merchant):
    import_with_suggestions(merchant, FIRST_SHEET)
    url, response = upload_text(merchant, SECOND_SHEET)
    assert "Which source is this file from?" in response.page_text
    assert "Other sources (last file: " in response.page_text
    assert query_revenue() == 3000
    assert merchant.client.post(url, data={"name": ""}).status_code == 422
    assert "New orders 2" in submit_prompt(merchant, url, name="Feira").page_text
    assert query_revenue() == 33_000

    # Each corrected sheet finds its own source.
    for sheet in (FIRST_SHEET.replace("10,00", "11,00"), SECOND_SHEET.replace("100,00", "101,00")):
        assert "Updated orders 1" in upload_text(merchant, sheet)[1].page_text
    assert query_revenue() == 33_200

    url, response = upload_text(merchant, HEADER + "3;24/03/2026;Ana;1,00\n")
    assert "Which source is this file from?" in response.page_text
    source = next(source for source in sources.list_sources() if source.name == "Feira")
    submit_prompt(merchant, url, source_id=source.id)
    assert db.session.scalar(select(Order.source).filter_by(original_order_id="3")) == source.key


def test_api_upload_gets_a_new_source_without_a_prompt(merchant):
    import_with_suggestions(merchant, FIRST_SHEET)
    job = import_file(merchant, SECOND_SHEET.encode())
    assert (job["status"], get_counts(job), query_revenue()) == ("done", (2, 0, 0, 0), 33_000)
    assert "new source" in job["notes"][0]
    assert get_counts(import_file(merchant, SECOND_SHEET.encode())) == (0, 0, 2, 0)
    replacement = import_file(merchant, FIRST_SHEET.encode(), sourceId=job["sourceId"])
    assert (get_counts(replacement), query_revenue()) == ((0, 2, 0, 0), 6000)


def test_repeated_amount_prompts_once_for_its_scope(merchant):
    sheet = "Pedido;Data;Produto;Valor\n1;20/03/2026;Vela;39,90\n1;20/03/2026;Caneca;39,90\n"
    url, response = import_with_suggestions(merchant, sheet)
    assert "What is that amount?" in response.page_text
    submit_prompt(merchant, url, total_scope="row")
    assert query_revenue() == 7980
    import_file(merchant, sheet.replace("\n1;", "\n2;").encode())
    assert query_revenue() == 2 * 7980


def test_status_texts_are_mapped_once(merchant):
    sheet = "Pedido;Data;Valor;Status\n1;20/03/2026;10,00;Recebido\n2;20/03/2026;20,00;Em aberto\n"
    url, response = import_with_suggestions(merchant, sheet)
    assert [label.text(strip=True) for label in response.page.css("label[for^=statuses]")] == [
        "Recebido",
        "Em aberto",
    ]
    assert merchant.client.post(url, data={"statuses-0": "delivered"}).status_code == 422
    submit_prompt(merchant, url, **{"statuses-0": "delivered", "statuses-1": "pending_payment"})
    assert (
        "New orders 1" in upload_text(merchant, sheet + "3;21/03/2026;5,00;RECEBIDO\n")[1].page_text
    )
    assert query_revenue() == 1500
    assert import_file(merchant, (sheet + "4;21/03/2026;5,00;Fiado\n").encode())["status"] == "done"


def test_sheet_without_numbers_has_an_order_per_row(merchant):
    sheet = "Data;Valor;Taxa;Canal\n20/03/2026;10,00;1,00;Feira\n20/03/2026;10,00;;Site\n"
    sheet += "Total;20,00;;\n"
    import_with_suggestions(merchant, sheet, name="Caderno")
    query = select(Order.original_order_id, Order.fees_cents, Order.channel).order_by(
        Order.original_order_id
    )
    assert db.session.execute(query).all() == [
        ("2026-03-20-1", 100, "Feira"),
        ("2026-03-20-2", None, "Site"),
    ]
    corrected = sheet.replace("10,00;;", "12,00;;") + "31/02/2026;5,00;;\n"
    assert get_counts(import_file(merchant, corrected.encode())) == (0, 1, 1, 1)
    assert [source.name for source in sources.list_sources()] == ["Caderno"]


def test_preview_includes_an_orders_distant_rows(merchant):
    rows = [f"{number};20/03/2026;Vela;10,00\n" for number in (*range(1, 80), 1)]
    _, response = upload_text(merchant, "Pedido;Data;Produto;Preço\n" + "".join(rows))
    assert "R$20.00" in response.page_text


def test_undo_restores_the_previous_orders(merchant, other_tenant):
    first_url, _ = import_with_suggestions(merchant, FIRST_SHEET)
    job = import_file(
        merchant, (FIRST_SHEET.replace("10,00", "15,00") + "3;22/03/2026;Ana;1,00\n").encode()
    )
    path = f"/api/v1/imports/{job['id']}/undo"
    assert other_tenant.api.post(path).status_code == 404
    for _ in range(2):
        assert merchant.api.post(path).json["undone"]
        run_due_imports()
        assert query_revenue() == 3000

    merchant.client.post(f"{first_url}/discard")
    merchant.client.post(f"{first_url}/undo")
    run_due_imports()
    assert "This import was undone" in merchant.client.get(first_url).page_text
    assert count_rows(select(Order)) == count_rows(select(InboxEntry)) == 0


def test_waiting_import_survives_an_erasure_until_it_finishes(merchant):
    url, response = upload_text(merchant, FIRST_SHEET)
    buyer_erased.send(merchant.account, order_numbers=["9"])
    db.session.commit()
    assert (
        "New orders 2"
        in submit_prompt(merchant, url, **get_selected_options(response.page)).page_text
    )
    assert count_rows(select(ImportChunk)) == 0
