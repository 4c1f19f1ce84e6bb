"""Order counts, revenue and daily sales.

They are read from the rollups where possible, so their cost does not grow with the order count.
"""

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    func,
    literal,
    literal_column,
    select,
    text,
)

from app.accounts.permissions import get_current_account
from app.core.db import db, match_any_value
from app.orders import rollups
from app.orders.models import Order, OrderTotal, ReleaseTotal
from app.orders.queries.filters import (
    MAX_SEARCH_MATCHES,
    ONE_DAY,
    OrderFilters,
    get_period_start,
    get_search_start,
    search_orders,
    to_local_date,
)
from app.orders.rollups import SOLD_STATUSES
from app.platforms.types import OrderStatus


class TotalsRow(NamedTuple):
    """The key of a group of orders, then the sums of `rollups.MEASURES`."""

    marketplace: str
    source: str
    status: str
    currency: str
    orders: int
    cents: int
    gross_cents: int
    fees_cents: int
    fees_unknown_count: int
    seller_freight_cents: int
    net_cents: int
    net_unknown_count: int
    net_unknown_cents: int
    net_estimated_count: int
    scheduled_cents: int

    def add_measures(self, other: TotalsRow) -> TotalsRow:
        key_count = len(_KEY_NAMES)
        sums = map(operator.add, self[key_count:], other[key_count:], strict=True)
        return TotalsRow._make([*self[:key_count], *sums])


_KEY_NAMES = TotalsRow._fields[:4]
_MEASURE_NAMES = TotalsRow._fields[4:]

_ROLLUP_TOTALS_QUERY = text(f"""
SELECT {", ".join(_KEY_NAMES)}, {", ".join(f"sum({name})" for name in _MEASURE_NAMES)}
FROM {rollups.PERIOD_TOTALS_SQL}
WHERE orders <> 0 GROUP BY {", ".join(_KEY_NAMES)}
""")


@dataclass(frozen=True)
class OrderSummary:
    """Totals by source, status and currency. `currency` is the account's."""

    rows: list[TotalsRow]
    currency: str
    # The ids that a search found, newest first. None without a search.
    matched_ids: list[int] | None = None
    capped: bool = False  # the search may have more matches than were counted
    is_truncated: bool = False  # it found more than `matched_ids`

    def exclude_sources(self, source_keys: Collection[str]) -> OrderSummary:
        rows = [row for row in self.rows if row.source not in source_keys]
        return replace(self, rows=rows, matched_ids=None)

    def filter_rows(
        self, marketplace: str | None = None, status: str | None = None, source: str | None = None
    ) -> OrderSummary:
        filtered_rows = [
            row
            for row in self.rows
            if marketplace in (None, row.marketplace)
            and status in (None, row.status)
            and source in (None, row.source)
        ]
        return (
            self
            if filtered_rows == self.rows
            else replace(self, rows=filtered_rows, matched_ids=None)
        )

    @property
    def total(self) -> int:
        return sum(row.orders for row in self.rows)

    @property
    def by_status(self) -> dict[str, int]:
        return _sum_by_key(self.rows, lambda row: (row.status, row.orders))

    @property
    def by_marketplace(self) -> dict[str, int]:
        return _sum_by_key(self.rows, lambda row: (row.marketplace, row.orders))

    @property
    def by_source(self) -> dict[str, int]:
        return _sum_by_key(self.rows, lambda row: (row.source, row.orders))

    @property
    def revenue_rows(self) -> list[TotalsRow]:
        """The rows of the orders that make up revenue."""
        return [row for row in self._iter_sold_rows() if row.currency == self.currency]

    @property
    def fees_cents(self) -> int:
        return sum(row.fees_cents for row in self.revenue_rows)

    @property
    def seller_freight_cents(self) -> int:
        return sum(row.seller_freight_cents for row in self.revenue_rows)

    @property
    def net_cents(self) -> int:
        """The sum of the known nets. It excludes `net_unknown_count` orders."""
        return sum(row.net_cents for row in self.revenue_rows)

    @property
    def net_unknown_count(self) -> int:
        return sum(row.net_unknown_count for row in self.revenue_rows)

    @property
    def net_estimated_count(self) -> int:
        return sum(row.net_estimated_count for row in self.revenue_rows)

    @property
    def sale_count(self) -> int:
        """The number of orders included in `revenue_cents`."""
        return sum(row.orders for row in self.revenue_rows)

    @property
    def revenue_cents(self) -> int:
        return sum(row.cents for row in self.revenue_rows)

    @property
    def average_ticket_cents(self) -> int | None:
        return (
            (2 * self.revenue_cents + self.sale_count) // (2 * self.sale_count)
            if self.sale_count
            else None
        )

    @property
    def other_revenue_cents(self) -> dict[str, int]:
        foreign = (row for row in self._iter_sold_rows() if row.currency != self.currency)
        return _sum_by_key(foreign, lambda row: (row.currency, row.cents))

    @property
    def unknown_cents(self) -> dict[str, int]:
        unknown = self.filter_rows(status=OrderStatus.UNKNOWN).rows
        return _sum_by_key(unknown, lambda row: (row.currency, row.cents))

    def _iter_sold_rows(self) -> Iterable[TotalsRow]:
        return (row for row in self.rows if row.status in rollups.SOLD_STATUSES)


def summarize_orders(filters: OrderFilters, rollup_zone: ZoneInfo | None = None) -> OrderSummary:
    """Passing `rollup_zone`, the result of `rollups.get_rollup_time_zone`, saves a query."""
    currency = get_current_account().currency
    if not filters.search:
        rows = _query_period_totals(filters.since, filters.until, rollup_zone)
        return OrderSummary(rows, currency).filter_rows(
            filters.marketplace, filters.status, filters.source
        )
    matches = search_orders(filters, MAX_SEARCH_MATCHES + 1)
    ids = [match.id for match in matches[:MAX_SEARCH_MATCHES]]
    # A filter on the account would let the planner scan its index instead of the primary key.
    rows = _query_order_totals(match_any_value(Order.id, ids)) if ids else []
    is_truncated = len(matches) > MAX_SEARCH_MATCHES
    capped = is_truncated or get_search_start(filters) > filters.since
    return OrderSummary(rows, currency, ids, capped, is_truncated)


def _query_period_totals(
    since: datetime, until: datetime, zone: ZoneInfo | None
) -> list[TotalsRow]:
    """Read whole days from the rollups, and partial days at either end from `orders`."""
    if (since, until) == (OrderFilters.since, OrderFilters.until):
        return _query_rollup_totals(None, None)
    zone = zone or rollups.get_rollup_time_zone()
    first, last = to_local_date(since, zone), to_local_date(until, zone) - ONE_DAY
    if get_period_start(first, zone) < since:
        first += ONE_DAY
    if until == OrderFilters.until:
        last += ONE_DAY
    if first > last:
        return _query_partial_totals(since, until)
    before, after = get_period_start(first, zone), get_period_start(last + ONE_DAY, zone)
    return (
        _query_rollup_totals(first, last)
        + _query_partial_totals(since, before)
        + _query_partial_totals(after, until)
    )


def _query_rollup_totals(first: date | None, last: date | None) -> list[TotalsRow]:
    """Return the totals of whole days, which are in the rollups' time zone."""
    rows = db.session.execute(_ROLLUP_TOTALS_QUERY, rollups.build_period_parameters(first, last))
    return list(map(to_totals_row, rows))


def _query_partial_totals(since: datetime, until: datetime) -> list[TotalsRow]:
    if since >= until:
        return []
    return _query_order_totals(OrderFilters(since=since, until=until).to_condition())


def _query_order_totals(condition: ColumnElement[bool]) -> list[TotalsRow]:
    keys = [getattr(Order, name) for name in _KEY_NAMES]
    sums = [func.sum(literal_column(rollups.MEASURES[name], BigInteger)) for name in _MEASURE_NAMES]
    rows = db.session.execute(select(*keys, *sums).where(condition).group_by(*keys))
    return list(map(to_totals_row, rows))


def build_totals_columns() -> list[ColumnElement[Any]]:
    """Build the columns of a single order's `TotalsRow`, for a query over `orders` alone."""
    keys = [getattr(Order, name).label(f"totals_{name}") for name in _KEY_NAMES]
    return keys + [literal_column(rollups.MEASURES[name]) for name in _MEASURE_NAMES]


def to_totals_row(values: Sequence[Any]) -> TotalsRow:
    key_count = len(_KEY_NAMES)
    return TotalsRow._make([*map(str, values[:key_count]), *map(int, values[key_count:])])


def summarize_order(order: Order) -> OrderSummary:
    return OrderSummary(_query_order_totals(Order.id == order.id), order.currency)


class ReleaseSchedule(NamedTuple):
    """The known net of a period's revenue, by when it is released."""

    released_cents: int
    upcoming: list[tuple[date, int]]  # (local date, cents), earliest first
    undated_cents: int


def query_release_schedule(
    filters: OrderFilters, summary: OrderSummary, now: datetime
) -> ReleaseSchedule | None:
    """Return None if no order has a release time.

    `filters` must cover whole days, and `summary` must be for the same `filters`.
    """
    scheduled_cents = sum(row.scheduled_cents for row in summary.revenue_rows)
    if not scheduled_cents:
        return None
    zone, account_id = rollups.get_rollup_time_zone(), get_current_account().id
    today, source_keys = to_local_date(now, zone), {row.source for row in summary.revenue_rows}
    columns = Order.placed_at, Order.source, Order.status, Order.currency, Order.net_cents
    # Materialized, so that only the index on `release_at` is read, however long the period is.
    due_today = (
        select(*columns)
        .where(Order.account_id == account_id, Order.release_at > now)
        .where(Order.release_at < get_period_start(today + ONE_DAY, zone))
        .cte()
        .prefix_with("MATERIALIZED")
    ).c
    today_query = select(literal(today).label("day"), func.sum(due_today.net_cents)).where(
        due_today.placed_at >= filters.since,
        due_today.placed_at < filters.until,
        due_today.source.in_(source_keys),
        due_today.status.in_(SOLD_STATUSES),
        due_today.currency == summary.currency,
    )
    later_query = select(ReleaseTotal.release_day, func.sum(ReleaseTotal.cents)).where(
        ReleaseTotal.account_id == account_id,
        ReleaseTotal.release_day > today,
        ReleaseTotal.day >= to_local_date(filters.since),
        ReleaseTotal.day < to_local_date(filters.until),
        ReleaseTotal.source.in_(source_keys),
        ReleaseTotal.currency == summary.currency,
    )
    rows = db.session.execute(today_query.union_all(later_query.group_by(ReleaseTotal.release_day)))
    upcoming = sorted((release_day, int(cents)) for release_day, cents in rows if cents)
    released_cents = scheduled_cents - sum(cents for _, cents in upcoming)
    return ReleaseSchedule(released_cents, upcoming, summary.net_cents - scheduled_cents)


def _sum_by_key(
    rows: Iterable[TotalsRow], get_key_and_amount: Callable[[TotalsRow], tuple[str, int]]
) -> dict[str, int]:
    sums: Counter[str] = Counter()
    for name, amount in map(get_key_and_amount, rows):
        sums[name] += amount
    return dict(sorted(sums.items(), key=lambda entry: (-entry[1], entry[0])))


class DailySales(NamedTuple):
    day: date
    sales: int
    cents: int


def query_daily_sales(first: date, last: date) -> list[DailySales]:
    """Return one row per day from `first` to `last`, including days with no sales."""
    query = (
        select(OrderTotal.day, func.sum(OrderTotal.orders), func.sum(OrderTotal.cents))
        .where(OrderTotal.account_id == get_current_account().id, OrderTotal.span == 1)
        .where(OrderTotal.day.between(first, last), OrderTotal.status.in_(SOLD_STATUSES))
        .where(OrderTotal.currency == get_current_account().currency)
        .group_by(OrderTotal.day)
    )
    sold = {day: DailySales(day, int(n), int(cents)) for day, n, cents in db.session.execute(query)}
    days = (first + timedelta(days=n) for n in range((last - first).days + 1))
    return [sold.get(day) or DailySales(day, 0, 0) for day in days]
