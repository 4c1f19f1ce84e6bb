"""Estimates an incident's lost sales, and lists the related orders on its timeline.

The loss is a prediction interval of baseline sales for the period, less actual sales.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from math import ceil, exp, floor
from statistics import NormalDist, fmean, pvariance
from typing import Any, NamedTuple

from flask import url_for
from flask_babel import gettext as _
from sqlalchemy import ColumnElement, Select, func

from app.accounts.permissions import Permission, get_current_account, get_viewer
from app.core import clock, formats
from app.core.db import db
from app.core.tenancy import select_for_account
from app.incidents.models import Incident, IncidentCategory, IncidentEvent, get_category
from app.incidents.queries import TimelineRow
from app.insights.sales_anomalies import queries
from app.insights.sales_anomalies.baseline_comparison import (
    ONE_DAY,
    SalesTotals,
    query_sales_totals,
)
from app.insights.sales_anomalies.detector import DORMANT_AFTER
from app.insights.sales_anomalies.queries import is_store_wide
from app.insights.sales_anomalies.seasonality import (
    TRAINING_WINDOW,
    SeasonalModel,
    fit_seasonal_model,
)
from app.insights.sales_anomalies.sources import ANOMALY_INCIDENT_KIND, SalesSource, list_sources
from app.orders.models import Order
from app.orders.rollups import SOLD_STATUSES

_Z_SCORE = NormalDist().inv_cdf(0.9)  # an 80% prediction interval

MAX_TIMELINE_ORDERS = 10
_MAX_PAYMENT_DELAY = timedelta(days=4)  # a boleto over a weekend

_PAID_AT_COLUMN = func.coalesce(Order.paid_at, Order.placed_at).label("at")
_ORDER_COLUMNS = (
    Order.id,
    Order.original_order_id,
    Order.total_cents,
    Order.currency,
    _PAID_AT_COLUMN,
)


@dataclass(frozen=True)
class SalesBaseline:
    """Expected sales in a period. Baselines of several sources can be added."""

    orders: float = 0
    cents: float = 0
    variance: float = 0

    def __add__(self, other: SalesBaseline) -> SalesBaseline:
        return SalesBaseline(
            self.orders + other.orders, self.cents + other.cents, self.variance + other.variance
        )

    def get_prediction_interval(self) -> tuple[float, float]:
        """The 10th and 90th percentiles of a gamma of this mean and variance (Wilson-Hilferty)."""
        if not self.cents:
            return 0, 0
        # With about one expected order or fewer, the gamma fit fails: the bounds become 0 and one
        # order.
        skew = min(self.variance / self.cents**2, 1.5) / 9
        low, high = (
            self.cents * max(1 - skew + z * skew**0.5, 0) ** 3 for z in (-_Z_SCORE, _Z_SCORE)
        )
        return (low if exp(-self.orders) < 0.1 else 0), max(high, self.cents / self.orders)


def compute_baseline(
    orders: float, mean_order_cents: float, order_cents_variance: float, relative_variance: float
) -> SalesBaseline:
    """Combine the variance of the order count, the order value and the daily level."""
    cents = orders * mean_order_cents
    return SalesBaseline(
        orders,
        cents,
        orders * (mean_order_cents**2 + order_cents_variance) + relative_variance * cents**2,
    )


class MissingData(StrEnum):
    ORDERS = "orders"  # no orders are received for this store
    HISTORY = "history"
    PERIOD_ORDERS = "period_orders"  # the incident period's orders have not arrived yet


@dataclass(frozen=True)
class CostEstimate:
    until: datetime
    baseline: SalesBaseline
    sold_count: int
    sold_cents: int
    training_order_count: int

    @property
    def baseline_cents(self) -> tuple[int, int]:
        """The interval, widened to whole currency units to avoid false precision."""
        low, high = self.baseline.get_prediction_interval()
        return floor(low / 100) * 100, ceil(high / 100) * 100

    @property
    def low_cents(self) -> int:
        return max(self.baseline_cents[0] - self.sold_cents, 0) // 100 * 100

    @property
    def high_cents(self) -> int:
        return ceil(max(self.baseline_cents[1] - self.sold_cents, 0) / 100) * 100


def list_affected_sources(incident: Incident) -> list[SalesSource]:
    """Return the order sources whose sales `incident` affects."""
    if get_category(incident.kind) is not IncidentCategory.SELLING:
        return []
    sources = list_sources(clock.now())
    if incident.kind != ANOMALY_INCIDENT_KIND:
        return [
            source for source in sources if source.store and source.store.id == incident.store_id
        ]
    events = (
        select_for_account(IncidentEvent)
        .filter_by(incident_id=incident.id)
        .order_by(IncidentEvent.id)
    )
    first_event = db.session.scalar(events.limit(1))
    return [
        source
        for source in sources
        if first_event and source.key in first_event.evidence.get("sources", ())
    ]


def estimate_cost(
    incident: Incident, sources: list[SalesSource]
) -> CostEstimate | MissingData | None:
    """Return the estimate, or what it lacks. None if `incident` does not prevent all sales."""
    if not (sources if incident.kind == ANOMALY_INCIDENT_KIND else is_store_wide(incident)):
        return None
    if not sources:
        return MissingData.ORDERS
    # A sales gap starts at the last order's timestamp; exclude that order from the period.
    start, calendar = incident.started_at + timedelta.resolution, queries.get_account_calendar()
    day = calendar.to_local_date(start)
    hourly_counts, past_totals = (
        queries.query_hourly_counts(day - TRAINING_WINDOW, day),
        query_sales_totals(day - TRAINING_WINDOW, day - ONE_DAY),
    )
    fitted_models = [
        (source, fit_seasonal_model(hourly_counts.get(source.key, {}), day, calendar))
        for source in sources
    ]
    modeled_sources = [
        (source, model)
        for source, model in fitted_models
        if model and past_totals[source.key].sold_count
    ]
    if not modeled_sources:
        return MissingData.HISTORY
    end = incident.resolved_at or clock.now()
    until = min(_get_coverage_end(source, start, end) for source, _model in modeled_sources)
    if until <= start:
        return MissingData.PERIOD_ORDERS
    baselines = (
        _estimate_source_baseline(source.key, model, past_totals[source.key], start, until)
        for source, model in modeled_sources
    )
    actual_sales = [
        _query_actual_sales(source.key, start, until) for source, _model in modeled_sources
    ]
    return CostEstimate(
        until,
        sum(baselines, SalesBaseline()),
        sum(orders for orders, _cents in actual_sales),
        sum(cents for _orders, cents in actual_sales),
        sum(model.training_order_count for _source, model in modeled_sources),
    )


def _get_coverage_end(source: SalesSource, start: datetime, end: datetime) -> datetime:
    """Return how far orders are complete. A spreadsheet needs an order placed after `end`."""
    if source.known_until:
        return min(source.known_until, end)
    later_orders = queries.select_placed_orders(source.key, end, end + DORMANT_AFTER, Order.id)
    return end if db.session.scalar(later_orders.order_by(Order.placed_at).limit(1)) else start


def _estimate_source_baseline(
    source: str, model: SeasonalModel, past_totals: SalesTotals, start: datetime, end: datetime
) -> SalesBaseline:
    rows = queries.query_newest_orders(
        source,
        start,
        queries.SAMPLE_ORDER_COUNT,
        _build_revenue_column().label("cents"),
        _is_counted_as_revenue(),
    )
    amounts = [cents for cents, is_revenue in rows if is_revenue] or [0]
    mean_order_cents = past_totals.cents / past_totals.sold_count
    relative_value_variance = pvariance(amounts) / (fmean(amounts) or 1) ** 2
    orders = model.predict_orders(start, end) * past_totals.sold_count / past_totals.placed_count
    return compute_baseline(
        orders,
        mean_order_cents,
        relative_value_variance * mean_order_cents**2,
        model.relative_variance,
    )


def _query_actual_sales(source: str, start: datetime, end: datetime) -> tuple[int, int]:
    query = queries.select_placed_orders(
        source, start, end, func.count(), func.sum(_build_revenue_column())
    )
    orders, cents = db.session.execute(query.where(_is_counted_as_revenue())).one()
    return orders, int(cents or 0)


def _build_revenue_column() -> ColumnElement[int]:
    return func.greatest(Order.total_cents - Order.refunded_cents, 0)


def _is_counted_as_revenue() -> ColumnElement[bool]:
    return Order.status.in_(SOLD_STATUSES) & (Order.currency == get_current_account().currency)


class _PaidOrder(NamedTuple):
    """A row of `_ORDER_COLUMNS`."""

    id: int
    original_order_id: str
    total_cents: int | None
    currency: str
    at: datetime


def build_order_rows(incident: Incident, sources: list[SalesSource]) -> list[TimelineRow]:
    """Return timeline rows for orders paid during `incident` and the first one after it."""
    start, end = incident.started_at, incident.resolved_at or clock.now()
    during, after = [], []
    for source in sources:
        paid = queries.select_placed_orders(
            source.key, start - _MAX_PAYMENT_DELAY, end, *_ORDER_COLUMNS
        )
        during += _query_sold_orders(
            MAX_TIMELINE_ORDERS + 1,
            paid.where(start < _PAID_AT_COLUMN, end >= _PAID_AT_COLUMN).order_by(_PAID_AT_COLUMN),
        )
        if incident.resolved_at:
            later_orders = queries.select_placed_orders(
                source.key, end, end + DORMANT_AFTER, *_ORDER_COLUMNS
            )
            after += _query_sold_orders(
                1, later_orders.where(Order.placed_at > end).order_by(Order.placed_at)
            )
    during.sort(key=lambda order: order.at)
    rows = [
        _build_order_row(order, _("Order paid during the incident"))
        for order in during[:MAX_TIMELINE_ORDERS]
    ]
    if len(during) > MAX_TIMELINE_ORDERS:
        text = _("More orders were paid during the incident. Only the first are listed.")
        rows.append(
            TimelineRow(
                at=during[MAX_TIMELINE_ORDERS].at,
                type="order",
                text=text,
                tone="info",
                key="orders",
            )
        )
    if after:
        first = min(after, key=lambda order: order.at)
        rows.append(_build_order_row(first, _("First order after the incident")))
    return rows


def _query_sold_orders(limit: int, query: Select[*tuple[Any, ...]]) -> list[_PaidOrder]:
    rows = db.session.execute(query.where(Order.status.in_(SOLD_STATUSES)).limit(limit))
    return [_PaidOrder(*row) for row in rows]


def _build_order_row(order: _PaidOrder, heading: str) -> TimelineRow:
    text = _("Order %(number)s", number=order.original_order_id)
    if get_viewer().has_permission(Permission.VIEW_REVENUE) and order.total_cents is not None:
        text += f" · {formats.format_money(order.total_cents, order.currency)}"
    return TimelineRow(
        at=order.at,
        type="order",
        heading=heading,
        text=text,
        tone="brand",
        key=f"order-{order.id}",
        href=url_for("orders.show_order", order_id=order.id),
    )
