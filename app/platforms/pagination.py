"""Pages through a platform's listing to a proven end.

A reported total, a short page and a "no more" flag are only hints. A listing ends at an empty page,
or at a page that neither claims more rows nor has a token with which to request them.
"""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto

import msgspec
from msgspec.structs import replace

from app.core.http.errors import PermanentError, TransientError
from app.platforms.base import OrderPage, OrderReference, WindowTooLargeError

MAX_PAGES = 2000  # per filter


class PagingMode(Enum):
    """The field of `Position` that a listing's requests use."""

    OFFSET = auto()
    PAGE_NUMBER = auto()
    TOKEN = auto()


class Position(msgspec.Struct, frozen=True, omit_defaults=True):
    """The page to request, followed by the state that detects shifted rows and cycles."""

    filter: str = ""
    offset: int = 0
    page_number: int = 1
    token: str | None = None

    request_count: int = 0
    max_row_count: int = 0  # the effective page size, which a server may cap
    total: int | None = None  # as reported by the previous page
    is_end_reported: bool = False
    is_restarted: bool = False
    digests: tuple[str, ...] = ()  # of the previous page and of a checkpoint page


@dataclass(frozen=True)
class Page[Row]:
    rows: Sequence[Row]
    total: int | None = None  # None if the response has none
    next_token: str | None = None  # set it even if `has_more` is false
    has_more: bool = False  # used only by `PagingMode.TOKEN`


@dataclass(frozen=True, kw_only=True)
class Listing[Row]:
    """A paginated endpoint. `fetch_page` makes one request, and `get_key` identifies a row."""

    fetch_page: Callable[[Position], Page[Row]]
    get_key: Callable[[Row], object]
    mode: PagingMode
    filters: Sequence[str] = ("",)  # one pass over the listing per value
    page_size: int = 1  # as requested; used only with `max_offset`
    max_offset: int | None = None  # the API rejects `offset + page_size` above this

    def fetch_order_page(
        self, cursor: str | None, to_reference: Callable[[Row], OrderReference]
    ) -> OrderPage:
        """Fetch the page at `cursor`, for `Adapter.list_orders`. An invalid cursor restarts."""
        position = Position(self.filters[0])
        with suppress(msgspec.DecodeError):
            position = msgspec.json.decode(cursor or "", type=Position)
        page = self.fetch_page(position)
        next_position = self._get_next_position(position, page) or self._get_next_filter(position)
        return OrderPage(
            [to_reference(row) for row in page.rows],
            msgspec.json.encode(next_position).decode() if next_position else None,
        )

    def fetch_all_rows(self) -> list[Row]:
        """Return the distinct rows of all pages. Raise `TransientError` if any is missing."""
        rows: dict[object, Row] = {}
        for filter_value in self.filters:
            position: Position | None = Position(filter_value)
            filter_rows: dict[object, Row] = {}
            expected_count = 0
            while position:
                page = self.fetch_page(position)
                filter_rows |= {self.get_key(row): row for row in page.rows}
                if page.rows or not filter_rows:
                    expected_count = page.total or 0
                position = self._get_next_position(position, page)
            if len(filter_rows) < expected_count:
                raise TransientError("catalogue_changed")
            rows |= filter_rows
        return list(rows.values())

    def _get_next_filter(self, position: Position) -> Position | None:
        remaining_filters = self.filters[self.filters.index(position.filter) + 1 :]
        return Position(remaining_filters[0]) if remaining_filters else None

    def _get_next_position(self, position: Position, page: Page[Row]) -> Position | None:
        """Return the position after `page`, or None at the end of `position.filter`."""
        if position.request_count >= MAX_PAGES:
            raise PermanentError("listing_too_long")
        position = replace(position, request_count=position.request_count + 1)
        if self.mode is PagingMode.TOKEN:
            if page.has_more and not page.next_token:
                raise TransientError("pagination_token_missing")
            if not page.has_more and not (page.rows and page.next_token):
                return None
        elif not page.rows:
            return _restart_if_incomplete(position, page.total)
        elif position.offset and page.total is not None and page.total < (position.total or 0):
            return self._get_shifted_position(position, page.total)
        return self._advance_position(position, page)

    def _get_shifted_position(self, position: Position, total: int) -> Position:
        """Move back by the number of rows that left the listing, as later rows have shifted."""
        offset = max(position.offset - ((position.total or 0) - total), 0)
        page_index = offset // position.max_row_count
        if self.mode is PagingMode.PAGE_NUMBER:
            offset = page_index * position.max_row_count
        return replace(position, offset=offset, page_number=page_index + 1, total=total, digests=())

    def _advance_position(self, position: Position, page: Page[Row]) -> Position | None:
        keys = [self.get_key(row) for row in page.rows]
        digest = hashlib.sha256(repr(keys or page.next_token).encode()).hexdigest()[:16]
        if digest in position.digests:
            if position.is_end_reported:  # the server repeats its last page
                return None
            raise PermanentError("pagination_cycle")
        offset = position.offset + len(keys)
        if self.max_offset and max(offset + self.page_size, page.total or 0) > self.max_offset:
            raise WindowTooLargeError
        # Brent's algorithm: a checkpoint at each power of two detects a cycle of any length.
        is_checkpoint = position.request_count.bit_count() == 1 or not position.digests
        return replace(
            position,
            offset=offset,
            page_number=position.page_number + 1,
            token=page.next_token,
            max_row_count=max(position.max_row_count, len(keys)),
            total=page.total,
            is_end_reported=(
                not page.has_more if self.mode is PagingMode.TOKEN else offset == page.total
            ),
            digests=(digest, digest if is_checkpoint else position.digests[1]),
        )


def parse_total(value: object) -> int | None:
    """Return the row count in a header or JSON field, or None if it is missing or invalid."""
    return int(str(value)) if str(value).isdecimal() else None


def _restart_if_incomplete(position: Position, total: int | None) -> Position | None:
    """Handle an empty page. If the total promised more rows, read the listing once more."""
    expected_count = (position.total if position.offset else total) or 0
    if position.offset >= expected_count or position.is_restarted:
        return None
    return Position(position.filter, request_count=position.request_count, is_restarted=True)
