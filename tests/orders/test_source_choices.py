"""Lists of order sources and connections stay bounded, and every entry stays reachable."""

from app.connections.services import select_connections
from app.connections.views import CONNECTION_PAGE_SIZE
from app.core import clock
from app.core.db import db
from app.orders import sources
from app.orders.source_choices import MAX_LISTED_SOURCES
from app.platforms.types import Marketplace
from tests.insights.stores.factories import add_connections
from tests.support.orders import build_order_version, save_orders


def test_a_search_or_a_selection_offers_a_source_beyond_the_listed_ones(merchant):
    records = [sources.create_source(f"Feira nº {n}.") for n in range(MAX_LISTED_SOURCES + 2)]
    *_, omitted, busiest = records
    version = build_order_version(marketplace=Marketplace.OTHER, placed_at=clock.now())
    save_orders(sources.assign_source(version, busiest))
    client = merchant.client

    def list_names(path):
        nodes = client.get(path).page.css(".tabs a, .chips a, .row-title")
        return " ".join(node.text() for node in nodes)

    for path in ("/orders", "/orders/sales", "/shipping", "/shipping/pick-list", "/orders/sources"):
        assert "2 more sources: search by name" in client.get(path).page_text, path
        assert omitted.name not in list_names(path), path
        assert omitted.name in list_names(f"{path}?source_search={MAX_LISTED_SOURCES}."), path
        assert "No source matches" in client.get(f"{path}?source_search=x").page_text, path
    assert busiest.name in list_names("/orders")
    for path in ("/orders", "/shipping"):
        assert omitted.name in list_names(f"{path}?source={omitted.id}"), path


def test_a_search_offers_a_source_whose_name_is_part_of_many_others(merchant):
    for n in range(MAX_LISTED_SOURCES):
        sources.create_source(f"Feira {n}")
    sources.create_source("Feira")
    page = merchant.client.get("/orders/sources?source_search=feira").page
    assert "Feira" in [node.text(strip=True) for node in page.css(".row-title")]


def test_connections_are_paginated_and_broken_ones_share_a_notice(merchant):
    add_connections(merchant.account, CONNECTION_PAGE_SIZE + 5)
    connections = db.session.scalars(select_connections()).all()
    for connection in connections[-4:]:
        connection.auth_failed_at = clock.now()
    new_connection = connections[-5]
    new_connection.synced_at, new_connection.last_error = None, "http_404"
    db.session.commit()

    first, second = (merchant.client.get(f"/connections?page={n}").page for n in (1, 2))
    assert [len(page.css("[id^=connection-]")) for page in (first, second)] == [20, 5]
    assert first.css_first("#connections").text().count("Disconnected") == 5
    assert "first attempt" in first.css_first(f"#connection-{new_connection.id}").text()
    assert second.css_first("#connections").attrs["hx-get"].endswith("page=2")
    page_text = merchant.client.get("/orders").page_text
    assert page_text.count("We are not receiving orders") == 1 and "and 2 more" in page_text
    assert merchant.client.get("/orders/watch?page=2").page.css(".pagination")
