"""Records a storefront's responses once, then replays them offline with one mutated."""

from contextlib import suppress
from dataclasses import replace
from random import Random

import msgspec
import pytest

from app.core import clock
from app.core.curl import run_probe
from app.core.html import HtmlTooComplexError
from app.core.http.probe_types import ProbeResponse
from app.monitoring.discovery.detection import detect_storefront
from app.monitoring.kinds.base import CheckTarget
from app.monitoring.kinds.registry import KINDS
from app.monitoring.results import CheckResult
from app.platforms.storefront.base import StorefrontError
from app.stock import feeds
from app.stock.results import StockFetchError
from tests.hardening.mutations import mutate_bytes
from tests.monitoring.storefront.helpers import (
    COFFEE_PATHS,
    PLATFORMS,
    PLATFORMS_WITH_CART,
    detect_adapter,
)

ITERATION_COUNT = 30
MAX_REQUESTS = 1000


def record_responses(coroutine, responses):
    request = next(coroutine)
    with suppress(StopIteration):
        while True:
            response = yield request
            responses.append((request, response))
            request = coroutine.send(response)


def replay_responses(coroutine, responses):
    """Return each response once in order, then for any request with the same method and URL."""
    unused, response = list(responses), None
    for _request in range(MAX_REQUESTS):
        try:
            request = coroutine.send(response)
        except StopIteration as end:
            return end.value
        like = (
            p
            for p in unused + responses
            if (p[0].method, p[0].url) == (request.method, request.url)
        )
        pair = next(like, (request, ProbeResponse(url=request.url, status=404)))
        unused, response = [other for other in unused if other is not pair], pair[1]
    pytest.fail("probe did not end within MAX_REQUESTS requests")


def run_with_mutated_responses(start, responses=None):
    if responses is None:
        run_probe(record_responses(start(), responses := []))
    rng = Random(len(responses))
    for _round in range(ITERATION_COUNT):
        index, mutated = rng.randrange(len(responses)), list(responses)
        request, response = responses[index]
        mutated[index] = request, replace(response, body=mutate_bytes(response.body, rng))
        with suppress(StorefrontError, HtmlTooComplexError, StockFetchError):
            yield replay_responses(start(), mutated)


@pytest.mark.parametrize(
    ("kind", "platform"),
    [
        *(("product", item) for item in PLATFORMS),
        *(("checkout", item) for item in PLATFORMS_WITH_CART),
    ],
)
def test_result_is_serializable_and_has_a_message(app, start_storefront, kind, platform):
    url = start_storefront(platform).url + (COFFEE_PATHS[platform] if kind == "product" else "/")
    config = KINDS[kind].config(postcode="01310100")
    results = list(
        run_with_mutated_responses(
            lambda: KINDS[kind].check(CheckTarget(url, config, clock.now(), KINDS[kind].state()))
        )
    )
    assert results
    for result in results:
        assert isinstance(result, CheckResult)
        assert result.reason.format_cause(msgspec.json.decode(msgspec.json.encode(result.detail)))


@pytest.mark.parametrize("platform", PLATFORMS)
def test_detection_and_stock_fetch_terminate(app, start_storefront, platform):
    simulator = start_storefront(platform)
    assert all(list(run_with_mutated_responses(lambda: detect_storefront(simulator.url))))
    storefront, shop = detect_adapter(simulator)
    levels = [
        item
        for read in run_with_mutated_responses(lambda: storefront.fetch_stock(shop))
        for item in read
    ]
    assert levels
    assert all(isinstance(level.quantity, int | None) for level in levels)


def test_it_reads_a_stock_feed_or_names_the_fault(app):
    url = "https://erp.example/"
    config = feeds.FeedConfig(items_path="items", updated_at_path="at", next_page_path="next")
    body = b'{"items": [{"sku": "A", "name": "B", "quantity": 3}], "at": 1800000000, "next": null}'
    responses = [
        (next(feeds.fetch_feed(url, config, "UTC")), ProbeResponse(url=url, status=200, body=body))
    ]
    readings = list(
        run_with_mutated_responses(lambda: feeds.fetch_feed(url, config, "UTC"), responses)
    )
    assert 0 < len(readings) < ITERATION_COUNT
