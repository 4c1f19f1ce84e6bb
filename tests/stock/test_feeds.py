"""Stock fetched from JSON endpoints."""

import json
from datetime import timedelta

import pytest

from app.core import clock
from app.core.http.probe_types import ProbeResponse
from app.monitoring.summary import summarize_monitor
from app.stock import feeds
from app.stock.results import StockFetchError
from tests.stock.conftest import (
    get_items_by_sku,
    get_states_by_sku,
    list_incidents,
    run_stock_check,
)


def parse_feed(document, **config):
    probe = feeds.fetch_feed("https://erp.example/stock", feeds.FeedConfig(**config), "UTC")
    request = next(probe)
    with pytest.raises(StopIteration) as stop:
        probe.send(ProbeResponse(url=request.url, status=200, body=json.dumps(document).encode()))
    return {level.sku: (level.quantity, level.in_stock) for level in stop.value.value.levels}


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (12, (12, True)),
        (" 12 ", (12, True)),
        ("12,00", (12, True)),
        ("12.0000", (12, True)),
        ("0.000", (0, False)),
        (0.5, (1, True)),
        (-2, (-2, False)),
        (None, (None, True)),
        ("", (None, True)),
        (False, (None, False)),
    ],
)
def test_it_parses_quantity_formats(value, expected):
    assert parse_feed([{"sku": 7, "quantity": value}]) == {"7": expected}


def test_it_sums_repeated_skus_and_parses_objects_keyed_by_sku():
    rows = [{"sku": "A", "quantity": 0}, {"sku": "a", "quantity": 4}, {"quantity": 1}]
    assert (
        parse_feed(rows)
        == parse_feed({"A": 4})
        == parse_feed({"A": {"quantity": 4}})
        == {"A": (4, True)}
    )


@pytest.mark.parametrize(
    ("document", "config", "reason"),
    [
        ([{"sku": "A", "quantity": "1.200"}], {}, "stock_bad_value"),
        ([{"sku": "A", "quantity": "many"}], {}, "stock_bad_value"),
        ([{"sku": "A", "quantity": float("nan")}], {}, "stock_bad_value"),
        ([{"sku": "A", "saldo": 1}], {}, "stock_no_field"),
        ([{"codigo": "A", "quantity": 1}], {}, "stock_no_field"),
        ({"error": "try later"}, {}, "stock_no_list"),
        ({"a": [], "at": "soon"}, {"items_path": "a", "updated_at_path": "at"}, "stock_bad_value"),
        (
            {"a": [], "next": "https://other.example/"},
            {"items_path": "a", "next_page_path": "next"},
            "stock_bad_value",
        ),
    ],
)
def test_it_reports_the_reason_for_an_invalid_document(document, config, reason):
    with pytest.raises(StockFetchError, match=reason):
        parse_feed(document, **config)


def test_it_paginates_with_the_configured_headers(merchant, erp, feed):
    run_stock_check(feed)
    assert {sku: item.quantity for sku, item in get_items_by_sku().items()} == erp.stock
    erp.stock["C"] = 1
    run_stock_check(feed)
    assert list_incidents()[0].title["en"] == "C is running low · Warehouse"
    assert "invented-key" not in merchant.api.get(f"/api/v1/monitors/{feed.id}").text


def test_it_discards_partial_fetches_and_reports_persistent_failure(alert_timeline, erp, feed):
    run_stock_check(feed)
    erp.stock["A"], erp.failing_pages = 0, {2}
    run_stock_check(feed, 3)
    assert (set(get_states_by_sku().values()), list_incidents()) == ({"normal"}, [])
    alert_timeline.traveller.shift(3600)
    run_stock_check(feed, 2)
    [stale] = list_incidents()
    assert stale.title["en"] == "We cannot read the stock of Warehouse"
    assert "503" in stale.cause["en"]
    erp.failing_pages.clear()
    run_stock_check(feed)
    assert stale.resolved_at
    assert get_states_by_sku()["A"] == "out"


def test_an_empty_list_is_not_zero_stock(erp, feed):
    run_stock_check(feed)
    erp.stock.clear()
    run_stock_check(feed, 2)
    assert (set(get_states_by_sku().values()), list_incidents()) == ({"normal"}, [])
    assert "came back empty" in summarize_monitor(feed).cause


def test_it_detects_a_frozen_feed(erp, feed):
    erp.frozen_at = clock.now() - timedelta(days=2)
    run_stock_check(feed, 2)
    [frozen] = list_incidents()
    assert frozen.title["en"] == "The stock of Warehouse has stopped changing"
    assert feed.status == "unknown"
    erp.frozen_at = None
    run_stock_check(feed)
    assert frozen.resolved_at
