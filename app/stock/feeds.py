"""Fetches stock from a JSON endpoint, using the JSON paths configured on the monitor."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import urljoin, urlsplit
from zoneinfo import ZoneInfo

from msgspec.structs import replace
from pydantic import Field, TypeAdapter

from app.core.api import Schema, Text
from app.core.errors import ServiceError
from app.core.http.probe_types import ProbeCoroutine, ProbeRequest, ProbeResponse
from app.core.json_bodies import decode_json_body
from app.core.request_fields import Headers
from app.core.text import fold_text, to_single_line
from app.core.urls import normalize_url
from app.monitoring.rules.json_assertions import MISSING, resolve_json_path
from app.monitoring.rules.responses import detect_response_error
from app.platforms.types import StockLevel
from app.stock import paging, results
from app.stock.paging import COMMON_PAGE_SIZES
from app.stock.results import MAX_ITEMS, StockFetchError, StockSnapshot

MAX_PAGES = 500
# The statuses with which a feed rejects an unknown parameter, or a page past its last.
_NO_SUCH_PAGE_STATUSES = (400, 404, 416, 422)
_FORBIDDEN_STATUSES = (401, 403)  # a signed URL rejects any added parameter
_MIN_PAGE_SIZE = 5  # no next page is requested after a smaller one, unless the feed declares it

JsonPath = Annotated[Text, Field(max_length=200)]
_NUMBER_PATTERN = re.compile(r"-?[0-9]{1,12}(?:[.,][0-9]{1,10})?")
_AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_DATETIME_ADAPTER = TypeAdapter(datetime)


class StockConfig(Schema):
    stale_after_minutes: int = Field(default=60, ge=1, le=10_080)
    frozen_after_hours: int | None = Field(default=None, ge=1, le=8760)


class FeedConfig(StockConfig):
    headers: Headers = Field(default_factory=dict)
    items_path: JsonPath = ""
    sku_path: JsonPath = "sku"
    quantity_path: JsonPath = "quantity"
    title_path: JsonPath = "name"
    updated_at_path: JsonPath = ""
    next_page_path: JsonPath = ""


@dataclass(frozen=True)
class _FeedPage:
    url: str
    document: Any
    records: list[tuple[str | None, Any]]
    metadata: paging.PagingMetadata


def fetch_feed(url: str, config: FeedConfig, time_zone: str) -> ProbeCoroutine[StockSnapshot]:
    """Fetch every page. Raise `StockFetchError` if the feed declares more than could be read."""
    page = first_page = _parse_page((yield _build_request(url, config)), url, config)
    records, visited_urls = list(page.records), {url}
    while True:
        has_more = page.metadata.has_more(len(visited_urls), len(records))
        next_url = _get_next_page_url(page, config.next_page_path, visited_urls)
        if len(records) > MAX_ITEMS or (next_url and len(visited_urls) >= MAX_PAGES):
            raise StockFetchError(results.TOO_LARGE())
        if next_url:
            page = _parse_page((yield _build_request(next_url, config)), next_url, config)
        else:
            has_ended = has_more is False or _is_last_page(page, first_page, config)
            next_page = None
            if has_more or not (has_ended or len(page.records) < _MIN_PAGE_SIZE):
                next_page, has_ended = yield from _fetch_next_unlinked_page(
                    page, config, is_first=page is first_page
                )
            if next_page is None and has_more:
                raise StockFetchError(results.PAGED())
            if next_page is None:
                break
            page = next_page
        visited_urls.add(page.url)
        # An offset that counts from 1 repeats a record, whose quantity would be summed twice.
        is_overlapping = not next_url and page.records[:1] == records[-1:]
        records += page.records[1:] if is_overlapping else page.records
        if len(visited_urls) > MAX_PAGES:
            raise StockFetchError(results.TOO_LARGE())
    path = config.updated_at_path
    updated_at = _parse_timestamp(first_page.document, path, time_zone) if path else None
    unconfirmed_page_size = None if has_ended else len(page.records)
    return StockSnapshot(parse_levels(records, config), updated_at, unconfirmed_page_size)


def _build_request(url: str, config: FeedConfig) -> ProbeRequest:
    return ProbeRequest(url=url, headers={"Accept": "application/json"} | config.headers)


def _parse_page(response: ProbeResponse, url: str, config: FeedConfig) -> _FeedPage:
    if error_result := detect_response_error(response):
        raise StockFetchError(error_result)
    try:
        document = decode_json_body(response.body, response.headers.get("content-type"))
    except ValueError:
        raise StockFetchError(results.NOT_JSON()) from None
    container = resolve_json_path(document, config.items_path)
    metadata = paging.parse_paging_metadata(document, container, response.headers)
    return _FeedPage(url, document, list(_extract_records(container)), metadata)


def _is_last_page(page: _FeedPage, first_page: _FeedPage, config: FeedConfig) -> bool:
    """Return whether `page`, which links to no other, is evidence of the feed's end."""
    path = config.next_page_path
    has_empty_link = bool(path) and resolve_json_path(page.document, path) is not MISSING
    is_last_linked = page is not first_page and not paging.has_position_parameter(page.url)
    is_short = len(page.records) < len(first_page.records)
    return has_empty_link or is_last_linked or is_short or not page.records


def _fetch_next_unlinked_page(
    page: _FeedPage, config: FeedConfig, is_first: bool
) -> ProbeCoroutine[tuple[_FeedPage | None, bool]]:
    """Return the next page, or else None and whether the responses show that there is none.

    Raise `StockFetchError` if the feed ignores page numbers and offsets although `page` has reached
    the limit in its URL.
    """
    size = len(page.records)
    is_at_limit = paging.is_limit_reached(page.url, size)
    is_likely_paged = not is_first or is_at_limit or size in COMMON_PAGE_SIZES
    has_ended, is_ignored = False, True
    for url in paging.list_next_page_urls(page.url, size):
        response = yield _build_request(url, config)
        try:
            next_page = _parse_page(response, url, config)
        except StockFetchError as error:
            is_rejected = error.result.reason is results.NO_LIST or (
                response.status in _NO_SUCH_PAGE_STATUSES
            )
            if is_likely_paged and not (is_rejected or response.status in _FORBIDDEN_STATUSES):
                raise
            # After the first page only: there, the parameter itself may have been rejected.
            has_ended, is_ignored = has_ended or (is_rejected and not is_first), False
            continue
        if _has_new_skus(page, next_page, config):
            return next_page, False
        if len(next_page.records) <= 1 or not is_first:
            has_ended, is_ignored = True, False
    if is_ignored and is_at_limit:
        raise StockFetchError(results.PAGED())
    return None, has_ended


def _has_new_skus(page: _FeedPage, next_page: _FeedPage, config: FeedConfig) -> bool:
    skus, next_skus = (
        [_get_sku(key, record, config) for key, record in candidate.records]
        for candidate in (page, next_page)
    )
    new_skus = set(next_skus).difference(skus)
    # A feed that ignores the parameter repeats its page, perhaps with a product added meanwhile.
    return 2 * len(new_skus) >= len(set(next_skus)) and bool(new_skus)


def _get_sku(key: str | None, record: Any, config: FeedConfig) -> str | None:
    return _parse_text(resolve_json_path(record, config.sku_path)) or key


def parse_levels(records: list[tuple[str | None, Any]], config: FeedConfig) -> list[StockLevel]:
    """Parse `(object key, record)` pairs, summing a repeated SKU (one record per warehouse)."""
    levels: dict[str, StockLevel] = {}
    has_quantity_field = False
    for key, record in records:
        sku = _get_sku(key, record, config)
        value = (
            resolve_json_path(record, config.quantity_path)
            if isinstance(record, dict | list)
            else record
        )
        has_quantity_field |= value is not MISSING
        if sku:
            quantity, in_stock = _parse_quantity(value, config.quantity_path)
            title = _parse_text(resolve_json_path(record, config.title_path)) or sku
            level = StockLevel(
                key=fold_text(sku), sku=sku, title=title, quantity=quantity, in_stock=in_stock
            )
            existing = levels.get(level.key)
            levels[level.key] = _merge_levels(existing, level) if existing else level
    if records and not (levels and has_quantity_field):
        raise StockFetchError(
            results.NO_FIELD(field=config.quantity_path if levels else config.sku_path)
        )
    return list(levels.values())


def _extract_records(container: Any) -> Iterable[tuple[str | None, Any]]:
    """Return `(key, record)` pairs from a list (key is None) or an object keyed by SKU."""
    if isinstance(container, list):
        return ((None, record) for record in container)
    if isinstance(container, dict) and all(map(_is_stock_value, container.values())):
        return ((to_single_line(key), record) for key, record in container.items())
    raise StockFetchError(results.NO_LIST())


def _is_stock_value(value: Any) -> bool:
    if isinstance(value, str):
        return _NUMBER_PATTERN.fullmatch(value) is not None
    return not isinstance(value, list | bool)


def _parse_quantity(value: Any, path: str) -> tuple[int | None, bool]:
    """Return `(quantity, in_stock)`. The quantity is None if the item is not counted."""
    if isinstance(value, bool):
        return None, value
    if isinstance(value, str):
        value = value.strip() or None
        if (
            value
            and _NUMBER_PATTERN.fullmatch(value)
            and not _AMBIGUOUS_NUMBER_PATTERN.fullmatch(value)
        ):
            value = float(value.replace(",", "."))
    if value is None or value is MISSING:
        return None, True
    if not isinstance(value, int | float) or not -1e18 < value < 1e18:
        raise _build_value_error(value, path)
    return math.ceil(value), value > 0  # round up: a fractional quantity is in stock


def _merge_levels(first: StockLevel, second: StockLevel) -> StockLevel:
    if first.quantity is None or second.quantity is None:
        return replace(first, quantity=None, in_stock=first.in_stock or second.in_stock)
    total = first.quantity + second.quantity
    return replace(first, quantity=total, in_stock=total > 0)


def _parse_text(value: Any) -> str | None:
    return to_single_line(str(value)) if type(value) in (str, int) else None


def _parse_timestamp(document: Any, path: str, time_zone: str) -> datetime:
    value = resolve_json_path(document, path)
    if value is MISSING:
        raise StockFetchError(results.NO_FIELD(field=path))
    try:
        timestamp = _DATETIME_ADAPTER.validate_python(value)
    except ValueError:
        raise _build_value_error(value, path) from None
    if timestamp.year < 1970 or timestamp.year > 9000:
        raise _build_value_error(value, path)
    return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=ZoneInfo(time_zone))


def _get_next_page_url(page: _FeedPage, path: str, visited_urls: set[str]) -> str | None:
    """Return the URL at `path`, or else the one in the paging metadata."""
    value, page_url = resolve_json_path(page.document, path) if path else MISSING, page.url
    if value is MISSING:
        value, path = page.metadata.next_reference, "next"
    if not value:
        return None
    try:
        next_url = normalize_url(urljoin(page_url, value)) if isinstance(value, str) else ""
    except ServiceError, ValueError:
        next_url = ""
    # The configured headers are sent with every page, so `next_url` must be same-origin.
    if urlsplit(next_url)[:2] != urlsplit(page_url)[:2] or next_url in visited_urls:
        raise _build_value_error(str(value).partition("?")[0], path)
    return next_url


def _build_value_error(value: Any, path: str) -> StockFetchError:
    """Build a `BAD_VALUE` error. Only scalars are quoted: a record may hold personal data."""
    quoted_value = "…" if isinstance(value, dict | list) else to_single_line(str(value), 40)
    return StockFetchError(results.BAD_VALUE(value=quoted_value, field=path))
