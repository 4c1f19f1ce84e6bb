"""The stock pages and API."""

import random

import pytest
from playwright.sync_api import expect
from sqlalchemy import select

from app.accounts.models import Store
from app.core.db import db
from app.platforms.types import StopReason
from app.stock import services, summary, views
from app.stock.models import StockProduct
from app.stock.persistence import refresh_outdated_summaries
from app.stock.products import SORTS, ProductQuery
from app.stock.queries import StockFilters, get_default_threshold, paginate_items
from app.stock.source_list import MAX_LISTED_SOURCES
from tests.stock.conftest import get_items_by_sku
from tests.support.stock import build_stock_level, make_source, save_stock


@pytest.fixture
def stocked_source(merchant, source):
    save_stock(
        source,
        [
            build_stock_level("CAF-1", 9, title="Café Especial"),
            build_stock_level("PAO", None, title="Pão de Mel 100%"),
            build_stock_level("CAN", 0, title="Caneca <b>"),
        ],
    )
    other = make_source(merchant, "Warehouse")
    save_stock(other, [build_stock_level("ACU", 2, title="Açúcar")])
    return other


def extract_titles(response):
    return [node.text() for node in response.page.css("#stock-items .row-title")]


@pytest.mark.parametrize("max_resolved_matches", [0, 2000], ids=["many_matches", "few_matches"])
def test_it_searches_filters_and_sorts_by_severity(
    merchant, stocked_source, monkeypatch, max_resolved_matches
):
    monkeypatch.setattr("app.stock.products._MAX_RESOLVED_MATCHES", max_resolved_matches)
    for query, expected in (
        ({}, ["Caneca <b>", "Açúcar", "Café Especial", "Pão de Mel 100%"]),
        ({"q": "especial  CAFE"}, ["Café Especial"]),
        ({"q": "caf-1"}, ["Café Especial"]),
        ({"q": "%"}, ["Pão de Mel 100%"]),
        ({"q": "\x00nothing"}, []),
        ({"state": "out"}, ["Caneca <b>"]),
        ({"source_id": stocked_source.id}, ["Açúcar"]),
        ({"page": 9}, []),
        ({"sort": "name"}, ["Açúcar", "Café Especial", "Caneca <b>", "Pão de Mel 100%"]),
        ({"sort": "-quantity"}, ["Café Especial", "Açúcar", "Caneca <b>", "Pão de Mel 100%"]),
        ({"sort": "id;", "state": "x", "q": "mel"}, ["Pão de Mel 100%"]),
    ):
        assert extract_titles(merchant.client.get("/stock", query_string=query)) == expected


def test_many_shops_get_one_named_column_and_a_bounded_list(merchant):
    sources = [make_source(merchant, "Stock") for _ in range(MAX_LISTED_SOURCES + 2)]
    with merchant.enter_scope():
        for index, source in enumerate(sources):
            store = Store(
                account_id=source.account_id, name=f"Loja {index}", url=f"{index}.example"
            )
            db.session.add(store)
            db.session.flush()
            source.monitor.store_id = store.id
            save_stock(source, {f"SKU-{index:02}": 9, "SHARED": 9})
        sources[-1].frozen = True
        db.session.commit()
        selected_id = sources[-2].id
    response = merchant.client.get("/stock")
    assert len(response.page.css("#stock-items thead th")) == 4
    assert "Loja 0: Stock +11" in response.page_text
    assert "Loja 10: Stock" in response.page.css_first("#stock-items").text()
    assert "The numbers of Loja 11: Stock may be out of date" in response.page_text
    assert "Showing 10 of 12" in response.page_text
    response = merchant.client.get("/stock", query_string={"source_id": selected_id})
    assert extract_titles(response) == ["Product SHARED", "Product SKU-10"]
    assert response.page.css_first("#source_id [selected]").text() == "Loja 10: Stock"
    save_stock(sources[-2], {"SKU-10": 9, "SHARED": 0})
    assert "Loja 10: Stock +11" in merchant.client.get("/stock").page_text


def test_it_warns_of_stale_levels(merchant, alert_timeline, stocked_source):
    assert "Up to date" in merchant.client.get("/stock").page_text
    alert_timeline.traveller.shift(3600)
    assert (
        "The numbers of Shop, Warehouse may be out of date"
        in merchant.client.get("/stock").page_text
    )


def test_a_packer_has_read_only_access(merchant, stocked_source):
    packer = merchant.add_member("packer")
    response = packer.client.get("/stock")
    assert len(extract_titles(response)) == 4
    assert not response.page.css("#selection [name=action]")
    assert not packer.client.get(f"/stock/items/{get_items_by_sku()['CAN'].id}").page.css(
        "#threshold"
    )
    assert packer.client.post("/stock/rules", data={"action": "watch"}).status_code == 403
    assert (
        packer.client.post(f"/stock/items/{get_items_by_sku()['CAN'].id}/edit").status_code == 403
    )


def test_it_shows_nothing_of_another_account(stocked_source, other_tenant):
    assert "No stock is being watched yet" in other_tenant.client.get("/stock").page_text
    assert other_tenant.api.get("/api/v1/stock").json["total"] == 0


def test_it_changes_the_default_threshold(merchant, stocked_source):
    assert (
        merchant.client.post("/stock/settings", data={"default_threshold": -1}).status_code == 422
    )
    merchant.client.post("/stock/settings", data={"default_threshold": 0})
    assert (get_default_threshold(), get_items_by_sku()["ACU"].state) == (0, "normal")


def test_it_serves_stock_and_thresholds_as_json(merchant, stocked_source):
    api = merchant.api
    listing = api.get("/api/v1/stock?search=pao").json
    assert (listing["total"], listing["data"][0]["quantity"]) == (1, None)
    api.put("/api/v1/stock/thresholds", json={"sku": "caf-1", "threshold": 10})
    assert [row["sku"] for row in api.get("/api/v1/stock?state=low").json["data"]] == [
        "ACU",
        "CAF-1",
    ]
    changed = api.patch(
        f"/api/v1/stock/{get_items_by_sku()['CAF-1'].id}", json={"watched": False}
    ).json
    assert (changed["threshold"], changed["watched"]) == (10, False)
    rule = {"sku": "CAF-1", "threshold": 10, "watched": False}
    assert api.get("/api/v1/stock/thresholds").json["data"] == [rule]
    api.put("/api/v1/stock/thresholds", json={"sku": "CAF-1"})
    assert api.get("/api/v1/stock/thresholds").json["total"] == 0
    api.put("/api/v1/stock/settings", json={"defaultThreshold": 1})
    assert api.get("/api/v1/stock/settings").json == {"defaultThreshold": 1}
    assert [row["status"] for row in api.get("/api/v1/stock/sources").json["data"]] == ["fresh"] * 2
    rejected = api.put("/api/v1/stock/thresholds", json={"sku": "A", "threshold": -1})
    assert rejected.json["errors"][0]["field"] == "threshold"


def extract_table(merchant, **query):
    """Return the tabs' labels, and the levels of each row by source column."""
    page = merchant.client.get("/stock", query_string=query).page
    rows = [
        [
            [level.text() for level in cell.css(".level")]
            for cell in row.css("td.num:not(.cell-wide)")
        ]
        for row in page.css("#stock-items tbody tr")
    ]
    return [tab.text() for tab in page.css(".tabs a")], rows


def test_it_shows_a_number_only_if_it_can_be_sold(merchant, alert_timeline, source):
    other = make_source(merchant, "Warehouse")
    paused = build_stock_level("B", 40, on_sale=False, stop_reason=StopReason.PAUSED)
    without_sku = build_stock_level(None, 7, key="1", title="Z")
    levels = [build_stock_level("A", 9), build_stock_level("a", 8, key="2"), paused, without_sku]
    save_stock(source, levels)
    save_stock(other, [build_stock_level("A", 0), without_sku])
    assert extract_table(merchant, sort="name")[0] == [
        "All 4",
        "Out of stock 1",
        "In stock 2",
        "Not on sale 1",
    ]
    assert extract_table(merchant, q="product") == (
        ["All 2", "Out of stock 1", "Not on sale 1"],
        [[["9", "8"], ["0"]], [["Paused"], []]],
    )
    assert extract_table(merchant, source_id=source.id)[0] == [
        "All 3",
        "In stock 2",
        "Not on sale 1",
    ]
    alert_timeline.traveller.shift(3600)
    save_stock(source, levels)
    assert extract_table(merchant, q="product")[1][0] == [["9", "8"], ["Unknown"]]
    alert_timeline.traveller.shift(3600)
    before_rebuild = extract_table(merchant)
    assert (refresh_outdated_summaries(), refresh_outdated_summaries()) == (1, 0)
    assert extract_table(merchant) == before_rebuild
    assert before_rebuild[0] == ["All 4", "Unknown 4"]


def test_the_summary_equals_the_items_after_random_changes(merchant, source):
    rng, sources = random.Random(19), [source, make_source(merchant, "Warehouse")]
    for _ in range(12):
        levels = [
            build_stock_level(
                rng.choice([None, *"ABCDEFGH"]),
                rng.choice([None, 0, 2, 9]),
                key=str(key),
                on_sale=rng.random() < 0.8,
            )
            for key in rng.sample(range(12), 8)
        ]
        save_stock(rng.choice(sources), levels)
        services.set_rule_for_sku(rng.choice("ABC"), rng.choice([None, 10]), rng.random() < 0.7)
        source_set = summary.query_source_set()
        computed = summary.select_products(source_set)
        stored = select(
            *(StockProduct.__table__.c[column.name] for column in computed.selected_columns)
        )
        assert set(db.session.execute(stored)) == set(db.session.execute(computed))
        for state in (None, "out", "missing", "low", "recovered", "normal", "unwatched"):
            page = paginate_items(StockFilters(state=state), 1, 100)
            assert page.total == len(page.data)
            assert {item.state if item.watched else "unwatched" for item in page.data} <= {
                state
            } or not state
    query = ProductQuery(source_set, StockFilters())
    for sort in SORTS:
        pages = [query.paginate_products(sort, number, 3).data for number in range(1, 13)]
        assert [*page for page in pages] == query.paginate_products(sort, 1, 100).data


def test_it_downloads_a_selection_or_the_filtered_list(merchant, stocked_source, monkeypatch):
    save_stock(stocked_source, [build_stock_level("ACU", 2, title="=1+1", on_sale=False)])
    data = {"id": [get_items_by_sku()[sku].id for sku in ("ACU", "PAO")]}
    assert merchant.client.post("/stock/download", data=data).text.splitlines() == [
        "\ufeffSKU;Product;Status;Low at;Shop;Warehouse",
        "ACU;'=1+1;Not on sale;5;;Not on sale",
        "PAO;Pão de Mel 100%;In stock;5;In stock, not counted;",
    ]
    monkeypatch.setattr(views, "MAX_DOWNLOAD_ROWS", 3)
    assert merchant.client.get("/stock/download").status_code == 302
    rows = merchant.client.get("/stock/download?state=out").text.splitlines()[1:]
    assert rows == ["CAN;Caneca <b>;Out of stock;5;0;"]


def test_a_bulk_edit_ignores_other_accounts_and_invalid_input(
    merchant, stocked_source, other_tenant
):
    data = {"id": get_items_by_sku()["ACU"].id, "action": "threshold", "threshold": 1}
    other_tenant.client.post("/stock/rules", data=data)
    merchant.client.post("/stock/rules", data=data | {"threshold": -1})
    assert merchant.client.post("/stock/rules", data=data | {"id": 2**70}).status_code == 400
    assert merchant.api.get("/api/v1/stock/thresholds").json["total"] == 0


def test_it_edits_thresholds_in_a_browser(stocked_source, merchant_page, site_url):
    page = merchant_page
    page.goto(f"{site_url}/stock")
    page.fill("#q", "ca")
    expect(page.locator("#stock-items tbody tr")).to_have_count(3)
    page.get_by_label("Select all on this page").check()
    page.get_by_label("Low at").fill("10")
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".tabs")).to_contain_text("Running low 2")
    page.get_by_role("link", name="Café Especial").click()
    page.get_by_label("Alert me about this product").uncheck()
    page.get_by_role("button", name="Save").click()
    expect(page.locator(".tabs")).to_contain_text("Not watched")
    expect(page.locator("#q")).to_have_value("ca")
    db.session.expire_all()
    item = get_items_by_sku()["CAF-1"]
    assert (item.threshold, item.watched) == (10, False)
