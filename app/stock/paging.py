"""Recognizes that a stock feed's response is one page of several. No I/O."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from requests.utils import parse_header_links

# With no paging metadata, a page of exactly one of these sizes may have been cut by a limit.
COMMON_PAGE_SIZES = frozenset({10, 15, 20, 24, 25, 30, 40, 50, 100, 150, 200, 250, 500, 1000})
_PAGE_PARAMETERS = ("page", "pagina")
_OFFSET_PARAMETERS = ("offset", "skip")
_PAGE_NUMBER_PATTERN, _OFFSET_PATTERN, _LIMIT_PATTERN = (
    re.compile(rf"((?:^|&)(?:[_$]|%24)?(?:{'|'.join(names)})=)([0-9]{{1,9}})(?=&|$)", re.IGNORECASE)
    for names in (
        (
            *_PAGE_PARAMETERS,
            "pg",
            "page_?(?:num|number|no|index)",
            "current_?page",
            "n(?:um|umero)?_?pagina",
        ),
        (*_OFFSET_PARAMETERS, "start", "deslocamento"),
        ("limite?", "per_?page", "page_?size", "top", "take"),
    )
)
_MAX_METADATA_DEPTH = 3

# Field and header names, in lower case and without separators.
_NEXT_FIELDS = {
    *("next", "nextpage", "nexturl", "nextpageurl", "nextlink", "odatanextlink", "nextcursor"),
    *("nextpagetoken", "hasmore", "hasnext", "hasnextpage", "proxima", "proximapagina", "proximo"),
}
_PAGE_COUNT_FIELDS = {
    *("totalpages", "pagecount", "lastpage", "xwptotalpages", "xtotalpages"),
    *("numeropaginas", "totalpaginas", "totaldepaginas"),
}
_RECORD_COUNT_FIELDS = {
    *("totalcount", "totalelements", "totalrecords", "xwptotal", "xtotalcount"),
    *("totalregistros", "totalderegistros"),
}
# These could be a sum of units, so they count records only beside a field of `_POSITION_FIELDS`.
_AMBIGUOUS_COUNT_FIELDS = {"total", "count", "totalitems"}
_POSITION_FIELDS = {"offset", "limit", "limite", "perpage", "currentpage", *_PAGE_PARAMETERS}


@dataclass(frozen=True)
class PagingMetadata:
    """What one response says about its feed. None means that it does not say."""

    next_reference: str | None  # a URL, possibly relative
    has_next: bool | None
    page_count: int | None
    record_count: int | None
    is_total_count: bool  # False if `record_count` could be the size of this page

    def has_more(self, read_page_count: int, read_record_count: int) -> bool | None:
        claims = [
            self.has_next,
            None if self.page_count is None else read_page_count < self.page_count,
            None if self.record_count is None else read_record_count < self.record_count,
        ]
        if not (self.is_total_count or claims[2]):
            claims[2] = None
        return None if claims == [None] * 3 else any(claims)


def parse_paging_metadata(
    document: Any, container: Any, headers: Mapping[str, str]
) -> PagingMetadata:
    """Read `headers`, and the fields of `document` outside `container`, which has the records."""
    fields = {
        "".join(filter(str.isalpha, name.lower())): value
        for name, value in (*headers.items(), *_iter_fields(document, container))
    }
    next_values = [value for name, value in fields.items() if name in _NEXT_FIELDS]
    links = parse_header_links(headers.get("link", ""))
    next_values += [link["url"] for link in links if link.get("rel") == "next"]
    references = (
        value
        for value in next_values
        if isinstance(value, str) and value.startswith(("http://", "https://", "/", "?"))
    )
    has_position = not _POSITION_FIELDS.isdisjoint(fields)
    record_count_fields = _RECORD_COUNT_FIELDS | (
        _AMBIGUOUS_COUNT_FIELDS if has_position else set()
    )
    return PagingMetadata(
        next(references, None),
        any(next_values) if next_values else None,
        _find_max_count(fields, _PAGE_COUNT_FIELDS),
        _find_max_count(fields, record_count_fields),
        _find_max_count(fields, record_count_fields - {"count"}) is not None,
    )


def _iter_fields(node: Any, container: Any, depth: int = 1) -> Iterator[tuple[str, Any]]:
    if isinstance(node, dict) and node is not container and depth <= _MAX_METADATA_DEPTH:
        for name, value in node.items():
            yield name, value
            yield from _iter_fields(value, container, depth + 1)


def _find_max_count(fields: Mapping[str, Any], names: set[str]) -> int | None:
    texts = (str(fields[name]) for name in names if type(fields.get(name)) in (int, str))
    return max((int(text) for text in texts if text.isdecimal() and len(text) < 12), default=None)


def is_below_page_limit(page_size: int, max_page_size: int) -> bool:
    """Return whether a feed that does not state its end must have ended with this page.

    A truncated page has exactly the feed's limit, which is at least `max_page_size`, the largest
    that it has sent. A common size could be a lowered limit.
    """
    return page_size < max_page_size and page_size not in COMMON_PAGE_SIZES


def has_position_parameter(url: str) -> bool:
    query = urlsplit(url).query
    return bool(_PAGE_NUMBER_PATTERN.search(query) or _OFFSET_PATTERN.search(query))


def is_limit_reached(url: str, record_count: int) -> bool:
    """Return whether `url` has a limit parameter that equals `record_count`."""
    match = _LIMIT_PATTERN.search(urlsplit(url).query)
    return match is not None and 0 < int(match[2]) == record_count


def list_next_page_urls(url: str, record_count: int) -> list[str]:
    """Return the candidate URLs of the page after `url`, which had `record_count` records.

    A page number or offset in `url` is incremented. If there is neither, each is tried in turn.
    """
    parts = urlsplit(url)
    for pattern, step in ((_PAGE_NUMBER_PATTERN, 1), (_OFFSET_PATTERN, record_count)):
        if pattern.search(parts.query):
            return [
                parts._replace(query=_increment_parameters(parts.query, pattern, step)).geturl()
            ]
    additions = (
        [f"{name}=2" for name in _PAGE_PARAMETERS],
        [f"{name}={record_count}" for name in _OFFSET_PARAMETERS],
    )
    queries = ("&".join(filter(None, [parts.query, *added])) for added in additions)
    return [parts._replace(query=query).geturl() for query in queries]


def _increment_parameters(query: str, pattern: re.Pattern[str], step: int) -> str:
    return pattern.sub(lambda match: f"{match[1]}{int(match[2]) + step}", query)
