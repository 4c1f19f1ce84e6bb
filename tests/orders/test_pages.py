"""The order list, sales page and exports."""

import csv
import io
import json
from datetime import timedelta

import pytest
import time_machine
from msgspec.structs import replace
from python_calamine import CalamineWorkbook

from app.accounts.models import Role
from app.accounts.permissions import Viewer
from app.connections.models import Connection
from app.core import clock
from app.core.db import db
from app.orders.exports import files
from app.orders.sources import register_connection
from app.platforms.types import Address, Buyer, Item, Marketplace, Shipment
from tests.support.application import record_queries
from tests.support.orders import NOON, build_order_version, save_orders

HTMX = {"HX-Request": "true"}
MARCH = "from=2026-03-01&to=2026-03-31"


def get_texts(response, selector):
    return [" ".join(node.text(separator=" ").split()) for node in response.page.css(selector)]


def download_csv_rows(client, query=""):
    text = client.get(f"/orders/export.csv?{query}").data.decode()
    assert text.startswith("\ufeff")
    return list(csv.DictReader(io.StringIO(text[1:]), delimiter=";"))


def download_xlsx_rows(client):
    file = io.BytesIO(client.get("/orders/export.xlsx").data)
    book = CalamineWorkbook.from_filelike(file)
    headings, *rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    return [dict(zip(headings, row, strict=True)) for row in rows]


def test_a_new_account_is_led_to_its_first_orders(merchant):
    assert "Import a spreadsheet" in merchant.client.get("/orders").page_text
    assert "Import a spreadsheet" in merchant.client.get("/orders/sales").page_text


def test_tabs_count_what_the_filters_leave(merchant):
    shopee = Marketplace.SHOPEE
    save_orders(
        build_order_version("1"),
        build_order_version("2", "shipped"),
        build_order_version("3", "shipped", marketplace=shopee),
    )
    assert get_texts(merchant.client.get("/orders"), "#order-list .tabs a") == [
        "All 3",
        "Mercado Livre 2",
        "Shopee 1",
    ]
    for search in ("", "conceicao"):
        url = f"/orders?marketplace=shopee&status=shipped&search={search}"
        fragment = merchant.client.get(url, headers=HTMX)
        assert get_texts(fragment, ".tabs a") == ["All 2", "Mercado Livre 1", "Shopee 1"]
        assert get_texts(fragment, ".order-who span") == ["3"]
        assert get_texts(fragment, "#orders .source-label span") == ["Shopee"]
        assert not fragment.page.css("h1")


def test_a_wrong_date_is_explained(merchant):
    save_orders(build_order_version())
    for path in ("/orders", "/orders/sales"):
        response = merchant.client.get(f"{path}?from=2026-03-05&to=2026-03-01", headers=HTMX)
        assert "The last day comes before the first." in response.page_text
    assert merchant.client.get("/orders/export.csv?from=soon").status_code == 422


def test_it_pages_both_ways_with_the_same_few_queries(merchant):
    def follow(response, rel):
        return merchant.client.get(response.page.css_first(f"[rel={rel}]").attributes["href"])

    save_orders(build_order_version("0"))
    merchant.client.get("/orders")
    with record_queries() as with_one:
        merchant.client.get("/orders")
    save_orders(*(build_order_version(str(n)) for n in range(1, 70)))
    with record_queries() as with_many:
        first = merchant.client.get("/orders")
    assert len(with_many) <= len(with_one) <= 16
    second = follow(first, "next")
    third = follow(second, "next")
    assert (
        len({text for page in (first, second, third) for text in get_texts(page, ".order-who")})
        == 70
    )
    assert not third.page.css("[rel=next]")
    assert follow(third, "prev").page_text == second.page_text
    assert follow(second, "prev").page_text == first.page_text


def test_each_source_says_how_fresh_it_is(merchant):
    with time_machine.travel(clock.now() - timedelta(hours=3)):
        save_orders(build_order_version(marketplace=Marketplace.OTHER))
    connection = Connection(
        account_id=merchant.account.id,
        marketplace=Marketplace.MERCADOLIVRE,
        seller_id="1",
        credentials={},
        synced_at=clock.now() - timedelta(days=2),
        auth_failed_at=clock.now(),
    )
    db.session.add(connection)
    register_connection(connection)
    for path in ("/orders", "/orders/sales"):
        page_text = merchant.client.get(path).page_text
        assert "Mercado Livre: synced 2 days ago" in page_text
        assert "Other sources: last received 3 hours ago" in page_text
        assert "We are not receiving orders from Mercado Livre" in page_text


def test_it_folds_healthy_connections_into_their_oldest_time(merchant):
    connections = [
        Connection(
            account_id=merchant.account.id,
            marketplace=marketplace,
            seller_id="1",
            credentials={},
            synced_at=clock.now() - timedelta(minutes=minutes),
        )
        for marketplace, minutes in ((Marketplace.MERCADOLIVRE, 2), (Marketplace.SHOPEE, 4))
    ]
    db.session.add_all(connections)
    for connection in connections:
        register_connection(connection)
    with time_machine.travel(clock.now(), tick=False):
        assert "Connections synced 4 minutes ago" in merchant.client.get("/orders").page_text
        connections[0].auth_failed_at = clock.now()
        assert "Connections synced" not in merchant.client.get("/orders").page_text


def test_the_sales_page_adds_up(merchant):
    renamed = Item(title="Caneca de louça", sku="CAN-1", quantity=1, unit_price_cents=3000)
    loose = [Item(title=title, quantity=1, unit_price_cents=10) for title in ("Laço", "Fita")]
    save_orders(
        build_order_version("1"),
        build_order_version(
            "2", marketplace=Marketplace.SHOPEE, total_cents=3020, items=(renamed, *loose)
        ),
        build_order_version("3", "cancelled"),
        build_order_version("4", currency="USD"),
        build_order_version("5", placed_at=NOON - timedelta(days=30)),
    )
    response = merchant.client.get(f"/orders/sales?{MARCH}")
    assert get_texts(response, ".stat strong") == ["R$80.20", "4", "R$40.10"]
    assert "Caneca azul 3 units · CAN-1 R$80.00 Fita 1 unit R$0.10 Laço" in response.page_text
    assert "$50.00 sold in another currency" in response.page_text
    assert len(json.loads(response.page.css_first("[data-chart]").attrs["data-chart"])) == 31


def test_a_packer_sees_no_money(merchant):
    [saved] = save_orders(
        build_order_version(total_cents=7777, fees_cents=7777), build_order_version("2", "unknown")
    )[:1]
    client = merchant.add_member(Role.PACKER).client
    for path in ("/orders", "/orders?search=caneca", f"/orders/{saved.order_id}"):
        response = client.get(path)
        assert "Caneca azul" in response.page_text and "R$" not in response.text
    assert "77,77" not in str(download_csv_rows(client)) and "77.77" not in str(
        download_xlsx_rows(client)
    )
    assert client.get("/orders/sales").status_code == 403


def test_support_sees_no_buyer(merchant, monkeypatch):
    buyer = Buyer(name="Zuleica", nickname="zuleica9", email="zuleica@example.com")
    [saved] = save_orders(build_order_version(buyer=buyer, address=Address(street="Rua Zuleica")))
    monkeypatch.setattr(Viewer, "is_support", property(lambda _: True, lambda *_: None))
    order = f"/orders/{saved.order_id}"
    for path in ("/orders", order, f"{order}/erase-buyer", "/orders/export.csv"):
        text = merchant.client.get(path).text
        assert "1001" in text and "uleica" not in text
    assert "uleica" not in str(download_xlsx_rows(merchant.client))


def test_support_cannot_guess_at_a_buyer_by_searching(merchant, monkeypatch):
    buyer = Buyer(name="Zuleica", document="123.456.789-09", email="segredo@example.com")
    save_orders(
        build_order_version(buyer=buyer, address=Address(street="Rua Oculta")),
        build_order_version("2002"),
    )
    guesses = "zule", "12345678909", "123.456.789-09", "segredo@", "oculta", "caneca zuleica"

    def search_order_numbers(search):
        listed = merchant.client.get("/orders", query_string={"search": search}).page
        numbers = {
            row["Order number"] for row in download_csv_rows(merchant.client, f"search={search}")
        }
        assert len(listed.css("#order-list .row-title")) == len(numbers)
        return numbers

    assert all("1001" in search_order_numbers(guess) for guess in guesses)
    monkeypatch.setattr(Viewer, "is_support", property(lambda _: True, lambda *_: None))
    assert not any(map(search_order_numbers, (*guesses, "_")))
    assert search_order_numbers("1001 CANECA") == {"1001"}
    assert search_order_numbers("can-1") == {"1001", "2002"}

    # An order older than the scanned ones is found only by a whole identifier.
    monkeypatch.setattr("app.orders.queries.filters.MAX_SCANNED_ORDERS", 1)
    older_fields = {"pack_id": "P7", "shipment": Shipment(tracking_code="BR7"), "buyer": buyer}
    save_orders(build_order_version("7A", placed_at=NOON - timedelta(days=1), **older_fields))
    for search in ("7a", "p7", "br7 caneca"):
        assert search_order_numbers(search) == {"7A"}, search
    assert search_order_numbers("can-1") == {"1001", "2002", "7A"}
    assert search_order_numbers("caneca") == {"1001", "2002"}
    assert not search_order_numbers("7a zuleica")


@pytest.mark.parametrize("search", ["algodao", "ALGODÃO", "cafe", "Café", "100%"])
def test_support_searches_whatever_the_case_and_accents(merchant, monkeypatch, search):
    [mug] = build_order_version().items
    save_orders(
        build_order_version(items=(replace(mug, title="Coador de CAFÉ 100% algodão"),)),
        build_order_version("2"),
    )
    monkeypatch.setattr(Viewer, "is_support", property(lambda _: True, lambda *_: None))
    listed = merchant.client.get("/orders", query_string={"search": search}).page
    assert len(listed.css("#order-list .row-title")) == 1


def test_csv_is_written_for_brazilian_excel(merchant):
    save_orders(
        build_order_version("2000012345678901", total_cents=123450),
        build_order_version("2", "shipped"),
    )
    [row] = download_csv_rows(merchant.client, "status=ready_to_ship")
    assert (row["Order total"], row["Order date"]) == ("1234,50", "05/03/2026 12:00")
    assert (row["Order number"], row["Buyer"]) == ("'2000012345678901", "Conceição Araújo")


def test_formulas_stay_text_in_both_formats(merchant):
    names = ["=1+1", "+55", "-2", "@SUM(A1)", " =1"]
    save_orders(
        *(build_order_version(str(n), buyer=Buyer(name=name)) for n, name in enumerate(names))
    )
    assert {row["Buyer"] for row in download_csv_rows(merchant.client)} == {
        f"'{name}" for name in names
    }
    rows = download_xlsx_rows(merchant.client)
    assert {row["Buyer"] for row in rows} == set(names)
    assert (rows[0]["Order total"], rows[0]["Order date"].hour) == (50, 12)


@pytest.mark.parametrize("query", ["", "search=caneca"])
def test_exports_go_past_one_batch_and_excel_has_a_stated_limit(merchant, monkeypatch, query):
    monkeypatch.setattr(files, "MAX_XLSX_ORDERS", 1000)
    save_orders(*(build_order_version(str(n)) for n in range(1003)))
    assert len({row["Order number"] for row in download_csv_rows(merchant.client, query)}) == 1003
    response = merchant.client.get(f"/orders/export.xlsx?{query}")
    assert (response.status_code, "download CSV" in response.page_text) == (422, True)
