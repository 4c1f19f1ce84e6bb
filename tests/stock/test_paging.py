"""A paged feed is read to its end, or not used."""

import json
from urllib.parse import parse_qsl, urlsplit

import pytest
from flask import Flask

from app.core.http.probe_types import ProbeResponse
from app.stock import feeds
from app.stock.results import StockFetchError
from tests.stock.conftest import list_incidents, run_stock_check
from tests.support.monitors import make_monitor


def fetch_item_count(respond, query=""):
    """Drive a fetch. `respond` maps query parameters to `(document, status?, headers?)`."""
    config = feeds.FeedConfig(items_path="data")
    probe = feeds.fetch_feed(f"https://erp.example/stock{query}", config, "UTC")
    request = next(probe)
    try:
        while True:
            document, *rest = respond(dict(parse_qsl(urlsplit(request.url).query)))
            status, headers = (*rest, *(200, {})[len(rest) :])
            body = json.dumps(document).encode()
            request = probe.send(
                ProbeResponse(url=request.url, status=status, headers=headers, body=body)
            )
    except StopIteration as stop:
        assert {level.quantity for level in stop.value.levels} == {1}
        return len(stop.value.levels)
    except StockFetchError as error:
        return error.result.reason.name


def build_page(total, size, number=1):
    return {
        "data": [{"sku": f"S{n}", "quantity": 1} for n in range(total)][(int(number) - 1) * size :][
            :size
        ]
    }


@pytest.mark.parametrize("total", [7, 100, 101, 200, 257])
@pytest.mark.parametrize("query", ["", "?pagina=1&limite=100"])
def test_it_reads_numbered_pages_with_no_metadata(total, query):
    assert fetch_item_count(lambda q: [build_page(total, 100, q.get("pagina", 1))], query) == total


@pytest.mark.parametrize(
    "metadata",
    [
        {"numero_paginas": "3"},
        {"total_de_registros": 7},
        {"meta": {"current_page": 1, "total": 7}},
    ],
)
def test_it_reads_as_many_pages_as_the_metadata_declares(metadata):
    assert fetch_item_count(lambda q: [build_page(7, 3, q.get("page", 1)) | metadata]) == 7


@pytest.mark.parametrize("total", [7, 100, 101, 200, 257])
@pytest.mark.parametrize(
    ("query", "name", "size", "first_offset"),
    [
        ("", "offset", 100, 0),
        ("", "offset", 100, 1),
        ("?offset=0&limit=7", "offset", 7, 0),
        ("?$skip=0&$top=64", "$skip", 64, 0),
    ],
)
def test_it_reads_offset_pages_with_no_metadata(total, query, name, size, first_offset):
    def respond(parameters):
        start = int(parameters.get(name, first_offset)) - first_offset
        return [{"data": build_page(total, total)["data"][start : start + size]}]

    assert fetch_item_count(respond, query) == total


@pytest.mark.parametrize(("total", "expected"), [(6, 6), (9, "stock_paged")])
def test_it_rejects_a_feed_truncated_by_its_limit_parameter(total, expected):
    assert fetch_item_count(lambda _: [build_page(total, 7)], "?limit=7") == expected


def test_it_follows_a_link_header():
    def respond(query):
        number = int(query.get("p", 1))
        links = {"link": f'</stock?p={number + 1}>; rel="next"'} if number < 3 else {}
        return build_page(7, 3, number), 200, links

    assert fetch_item_count(respond) == 7


@pytest.mark.parametrize(
    "metadata",
    [{"has_more": True}, {"nextCursor": "abc"}, {"paginacao": {"offset": 0, "total": 7}}],
)
def test_it_rejects_a_feed_whose_other_pages_it_cannot_request(metadata):
    assert fetch_item_count(lambda _: [build_page(7, 3) | metadata]) == "stock_paged"


@pytest.mark.parametrize(("status", "expected"), [(200, 50), (400, 50), (503, "stock_unreachable")])
def test_an_unpaged_feed_may_have_a_round_size(status, expected):
    document = build_page(50, 50) | {"total": 999}
    assert fetch_item_count(lambda query: (document, status if query else 200)) == expected


def test_it_follows_no_link_to_another_origin():
    document = build_page(7, 3) | {"next": "https://other.example/stock?page=2"}
    assert fetch_item_count(lambda _: [document]) == "stock_bad_value"


@pytest.mark.parametrize("total", [37, 38, 111])
@pytest.mark.parametrize(
    ("query", "name"), [("", "page"), ("?pageNumber=1", "pageNumber"), ("?nPagina=1", "nPagina")]
)
def test_it_reads_pages_of_an_uncommon_size(total, query, name):
    def respond(parameters):
        page = build_page(total, 37, parameters.get(name, 1))
        return [page | {"limit": 37, "count": len(page["data"])}]

    assert fetch_item_count(respond, query) == total


def test_an_item_is_missing_only_if_the_feed_is_known_to_be_complete(merchant, serve):
    skus, app = list("BCDEFGHI"), Flask(__name__)
    app.get("/stock")(lambda: [{"sku": sku, "quantity": 9} for sku in skus[:7]])
    feed = run_stock_check(make_monitor(merchant, serve(app) + "/stock?lote=1", "stock_feed"))
    skus.insert(0, "A")  # moves H to a page that cannot be requested
    run_stock_check(feed, 2)
    page_text = merchant.client.get("/stock").page_text
    assert list_incidents() == []
    assert "Unknown 1" in page_text and "May be partial" in page_text
    del skus[-3:]
    run_stock_check(feed, 2)
    [incident] = list_incidents()
    assert incident.title["en"].startswith("2 products no longer listed")
