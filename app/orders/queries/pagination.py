"""Cursor and offset pagination of orders, newest first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

from flask_babel import gettext as _
from sqlalchemy import Select, select
from sqlalchemy.orm import selectinload

from app.core.db import db
from app.core.errors import ServiceError
from app.core.tenancy import select_for_account
from app.orders.models import Order
from app.orders.payloads import MIN_TIMESTAMP
from app.orders.queries.filters import OrderCursor, OrderFilters, apply_cursor, search_orders
from app.orders.queries.totals import OrderSummary, TotalsRow, build_totals_columns, to_totals_row

_CURSOR_PATTERN = re.compile(r"(older|newer)-([0-9]{1,16})-([0-9]{1,18})")


class InvalidCursorError(ServiceError):
    def __init__(self) -> None:
        super().__init__(_("This link to a page of orders is not valid."), "cursor")


@dataclass(frozen=True)
class OrderPage:
    orders: Sequence[Order]
    older_cursor: str | None  # cursors of the pages on either side
    newer_cursor: str | None


def parse_cursor(cursor: str | None) -> OrderCursor | None:
    if not cursor:
        return None
    match = _CURSOR_PATTERN.fullmatch(cursor)
    if not match:
        raise InvalidCursorError
    placed_at = MIN_TIMESTAMP + timedelta(microseconds=int(match[2]))
    return OrderCursor(placed_at, int(match[3]), match[1] == "older")


def query_order_page(
    filters: OrderFilters,
    summary: OrderSummary,
    limit: int,
    cursor: OrderCursor | None = None,
    offset: int = 0,
) -> OrderPage:
    """Return one page of orders.

    `summary` must be for the same `filters`: its `matched_ids` often avoid a second search.
    """
    if offset >= summary.total and not summary.capped:
        return OrderPage([], None, None)
    matched_ids = summary.matched_ids
    is_page_known = not summary.is_truncated or offset + limit < len(matched_ids or ())
    if matched_ids is not None and not cursor and is_page_known:
        ids = matched_ids[offset : offset + limit + 1]
    else:
        ids = _query_order_ids(filters, limit + 1, cursor, offset)
    orders, has_more = load_orders(ids[:limit]), len(ids) > limit
    if not orders:
        return OrderPage([], None, None)
    forward = cursor is None or cursor.newest_first
    has_older, has_newer = (has_more, bool(cursor or offset)) if forward else (True, has_more)
    return OrderPage(
        orders,
        _format_cursor("older", orders[-1]) if has_older else None,
        _format_cursor("newer", orders[0]) if has_newer else None,
    )


def iter_order_batches(
    filters: OrderFilters, batch_size: int = 1000, order_ids: Sequence[int] = ()
) -> Iterator[list[tuple[Order, TotalsRow]]]:
    """Yield every matching order with its contribution to the totals, newest first.

    If `order_ids` is not empty, it replaces `filters`.
    """
    if order_ids:
        yield _load_batch(list(order_ids))
        return
    cursor = None
    while ids := _query_order_ids(filters, batch_size, cursor):
        if batch := _load_batch(ids):
            cursor = OrderCursor(batch[-1][0].placed_at, batch[-1][0].id)
            yield batch


def _load_batch(ids: list[int]) -> list[tuple[Order, TotalsRow]]:
    query = _select_orders(ids).add_columns(*build_totals_columns())
    rows = db.session.execute(query.execution_options(populate_existing=True))
    return [(order, to_totals_row(values)) for order, *values in rows]


def _query_order_ids(
    filters: OrderFilters, limit: int, cursor: OrderCursor | None, offset: int = 0
) -> list[int]:
    if filters.search:
        return [row.id for row in search_orders(filters, offset + limit, cursor)[offset:]]
    query = select(Order.id).where(filters.to_condition()).limit(limit).offset(offset)
    return list(db.session.scalars(apply_cursor(cursor, query)))


def _select_orders(ids: list[int]) -> Select[Order]:
    query = select_for_account(Order).where(Order.id.in_(ids)).options(selectinload(Order.items))
    return apply_cursor(None, query)


def load_orders(ids: list[int]) -> Sequence[Order]:
    return db.session.scalars(_select_orders(ids)).all() if ids else []


def _format_cursor(direction: str, order: Order) -> str:
    return f"{direction}-{(order.placed_at - MIN_TIMESTAMP) // timedelta.resolution}-{order.id}"
