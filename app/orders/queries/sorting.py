"""The sort orders of the order list, with keyset pagination in both directions."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from sqlalchemy import BigInteger, cast, literal_column, select, tuple_

from app.core.db import db, match_any_value
from app.orders.models import TOTAL_SORT_KEY_SQL, Order
from app.orders.payloads import MIN_TIMESTAMP
from app.orders.queries.filters import MAX_SEARCH_MATCHES, OrderCursor, OrderFilters, search_orders
from app.orders.queries.pagination import (
    InvalidCursorError,
    load_orders,
    parse_cursor,
    query_order_page,
)
from app.orders.queries.totals import OrderSummary

_TOTAL_CURSOR_PATTERN = re.compile(r"(lower|higher)-(-1|[0-9]{1,18})-([0-9]{1,18})")
_TOTAL_SORT_KEY = literal_column(TOTAL_SORT_KEY_SQL, BigInteger)


class OrderSort(StrEnum):
    NEWEST = "-date"
    OLDEST = "date"
    HIGHEST = "-total"
    LOWEST = "total"

    @property
    def is_by_total(self) -> bool:
        return self in (OrderSort.HIGHEST, OrderSort.LOWEST)


@dataclass(frozen=True)
class SortedPage:
    orders: Sequence[Order]
    previous_cursor: str | None
    next_cursor: str | None


def is_total_cursor(cursor: str) -> bool:
    return bool(_TOTAL_CURSOR_PATTERN.fullmatch(cursor))


def query_sorted_page(
    filters: OrderFilters, summary: OrderSummary, limit: int, sort: OrderSort, cursor: str | None
) -> SortedPage:
    """Return one page. `summary` must be for `filters`, and not capped if `sort.is_by_total`."""
    if sort.is_by_total:
        return _query_page_by_total(filters, summary, limit, sort is OrderSort.HIGHEST, cursor)
    position = parse_cursor(cursor)
    if sort is OrderSort.NEWEST:
        page = query_order_page(filters, summary, limit, position)
        return SortedPage(page.orders, page.newer_cursor, page.older_cursor)
    start = OrderCursor(MIN_TIMESTAMP - timedelta.resolution, 0, newest_first=False)
    page = query_order_page(filters, summary, limit, position or start)
    return SortedPage(page.orders[::-1], page.older_cursor if position else None, page.newer_cursor)


def _query_page_by_total(
    filters: OrderFilters, summary: OrderSummary, limit: int, descending: bool, cursor: str | None
) -> SortedPage:
    if not summary.total:
        return SortedPage([], None, None)
    query, scans_down = select(_TOTAL_SORT_KEY, Order.id), descending
    if filters.search:
        ids = summary.matched_ids
        if ids is None:  # `summary` was narrowed from a search of every source
            ids = [match.id for match in search_orders(filters, MAX_SEARCH_MATCHES)]
        query = query.where(match_any_value(Order.id, ids))
    else:
        query = query.where(filters.to_condition(), _TOTAL_SORT_KEY.is_not(None))
    if cursor:
        if not (match := _TOTAL_CURSOR_PATTERN.fullmatch(cursor)):
            raise InvalidCursorError
        scans_down, sort_key = match[1] == "lower", tuple_(_TOTAL_SORT_KEY, Order.id)
        bound = tuple_(cast(int(match[2]), BigInteger), cast(int(match[3]), BigInteger))
        query = query.where(sort_key < bound if scans_down else sort_key > bound)
    ordering = (c.desc() if scans_down else c.asc() for c in (_TOTAL_SORT_KEY, Order.id))
    rows = db.session.execute(query.order_by(*ordering).limit(limit + 1)).all()
    if not rows:
        return SortedPage([], None, None)
    has_more, rows = len(rows) > limit, rows[:limit]
    has_previous, has_next = bool(cursor), has_more
    if scans_down != descending:
        rows, has_previous, has_next = rows[::-1], has_more, True
    orders_by_id = {order.id: order for order in load_orders([row.id for row in rows])}
    backward, forward = ("higher", "lower") if descending else ("lower", "higher")
    return SortedPage(
        [orders_by_id[row.id] for row in rows if row.id in orders_by_id],
        f"{backward}-{rows[0][0]}-{rows[0].id}" if has_previous else None,
        f"{forward}-{rows[-1][0]}-{rows[-1].id}" if has_next else None,
    )
