"""Bounded queries over order roll-ups, recent orders and store-wide incidents."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import ColumnElement, Select, case, exists, func, select, text

from app.accounts.permissions import get_current_account
from app.core.db import db
from app.core.tenancy import get_current_account_id, select_for_account
from app.incidents.models import Incident, OutageScope
from app.insights.sales_anomalies.detector import PAYMENT_GRACE_PERIOD, SURGE_WINDOW_ORDERS, Payment
from app.insights.sales_anomalies.seasonality import TRAINING_WINDOW, HourlyCounts, SalesCalendar
from app.monitoring.kinds.registry import list_kind_names
from app.monitoring.models import Monitor, is_home_page
from app.orders.models import Order, StatusChange
from app.orders.rollups import SOLD_STATUSES, get_rollup_time_zone
from app.platforms.types import OrderStatus

SAMPLE_ORDER_COUNT = 300

_IS_NEVER_PAID = Order.paid_at.is_(None) & Order.status.in_(
    [OrderStatus.PENDING_PAYMENT, OrderStatus.CANCELLED]
)
_HOURLY_COUNTS_QUERY = text("""
SELECT source, day, json_agg(hour), json_agg(orders) FROM hour_totals
WHERE account_id = :account AND day BETWEEN :first AND :last AND orders > 0 GROUP BY day, source
""")


def get_account_calendar(rollup_zone: ZoneInfo | None = None) -> SalesCalendar:
    """Passing `rollup_zone`, the result of `get_rollup_time_zone`, saves a query."""
    zone = rollup_zone or get_rollup_time_zone()
    return SalesCalendar(zone, brazilian=get_current_account().currency == "BRL")


def query_hourly_counts(first: date, last: date) -> dict[str, HourlyCounts]:
    """Return the hourly order counts from `first` to `last`, by source key."""
    parameters = {"account": get_current_account_id(), "first": first, "last": last}
    counts_by_source: dict[str, dict[date, list[int]]] = defaultdict(dict)
    for source, day, day_hours, day_counts in db.session.execute(_HOURLY_COUNTS_QUERY, parameters):
        by_hour = counts_by_source[source][day] = [0] * 24
        for hour, count in zip(day_hours, day_counts, strict=True):
            by_hour[hour] = count
    return dict(counts_by_source)


def select_placed_orders(
    source: str, start: datetime, end: datetime, *columns: Any
) -> Select[*tuple[Any, ...]]:
    """Select `columns` of the orders that `source` received from `start` to `end`."""
    return select(*columns).where(
        Order.account_id == get_current_account_id(),
        Order.source == source,
        Order.placed_at.between(start, end),
    )


def query_newest_orders(source: str, until: datetime, limit: int, *columns: Any) -> Sequence[Any]:
    query = select_placed_orders(source, until - TRAINING_WINDOW, until, *columns)
    return db.session.execute(query.order_by(Order.placed_at.desc()).limit(limit)).all()


def query_last_order_time(source: str, until: datetime) -> datetime | None:
    rows = query_newest_orders(source, until, 1, Order.placed_at)
    return rows[0].placed_at if rows else None


def query_latest_payments(source: str, known_until: datetime) -> list[Payment]:
    """Return the newest orders that are older than `PAYMENT_GRACE_PERIOD`."""
    rows = query_newest_orders(
        source,
        known_until - PAYMENT_GRACE_PERIOD,
        SURGE_WINDOW_ORDERS,
        Order.placed_at,
        _IS_NEVER_PAID,
    )
    return [Payment(*row) for row in rows]


def query_baseline_payments(source: str, before: datetime) -> list[Payment]:
    """Return earlier orders, counting those paid after `PAYMENT_GRACE_PERIOD` as unpaid."""
    is_paid_late = func.coalesce(
        _build_paid_at_column() > Order.placed_at + PAYMENT_GRACE_PERIOD, False
    )
    rows = query_newest_orders(
        source, before, SAMPLE_ORDER_COUNT, Order.placed_at, _IS_NEVER_PAID | is_paid_late
    )
    return [Payment(*row) for row in rows]


def _build_paid_at_column() -> ColumnElement[Any]:
    """Build the payment time, using the status history where the source reports none."""
    order_filter = StatusChange.order_id == Order.id
    was_pending = exists().where(order_filter, StatusChange.status == OrderStatus.PENDING_PAYMENT)
    first_sold_at = select(func.min(StatusChange.at)).where(
        order_filter, StatusChange.status.in_(SOLD_STATUSES)
    )
    return func.coalesce(Order.paid_at, case((was_pending, first_sold_at.scalar_subquery())))


def is_store_wide(incident: Incident) -> bool:
    """Return whether `incident` prevents all sales of its store, not just one page's."""
    query = _join_monitor(select_for_account(Incident).where(Incident.id == incident.id))
    return any(_is_store_wide_row(*row) for row in db.session.execute(query))


def query_downtime_intervals(
    store_id: int, since: datetime, now: datetime
) -> list[tuple[datetime, datetime]]:
    query = select_for_account(Incident).where(
        Incident.kind == "down", Incident.store_id == store_id
    )
    query = query.where(func.coalesce(Incident.resolved_at, now) > since)
    rows = db.session.execute(_join_monitor(query).order_by(Incident.started_at))
    outages = (row[0] for row in rows if _is_store_wide_row(*row))
    return [(incident.started_at, incident.resolved_at or now) for incident in outages]


def _join_monitor(query: Select[Incident]) -> Select[Incident, str, str, OutageScope]:
    return query.outerjoin(Monitor, Monitor.id == Incident.monitor_id).add_columns(
        Monitor.kind, Monitor.target, Incident.outage
    )


def _is_store_wide_row(
    incident: Incident, kind: str | None, url: str, outage: OutageScope | None
) -> bool:
    checkout_kinds = list_kind_names(lambda monitor_kind: monitor_kind.verifies_checkout)
    affects_store = (
        is_home_page(kind or "", url)
        or kind in checkout_kinds
        or incident.kind == "checkout"
        or outage == OutageScope.FULL
    )
    return affects_store and incident.kind in ("down", "unstable", "checkout")
