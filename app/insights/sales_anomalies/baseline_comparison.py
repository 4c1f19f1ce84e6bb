"""Compares a period's sales with the seasonal baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cached_property
from typing import Literal, NamedTuple

from sqlalchemy import text

from app.accounts.permissions import get_current_account
from app.core.db import db
from app.insights.sales_anomalies import queries
from app.insights.sales_anomalies.seasonality import (
    DAILY_VARIANCE,
    TRAINING_WINDOW,
    HourlyCounts,
    SalesCalendar,
    fit_seasonal_model,
)
from app.insights.sales_anomalies.sources import DataAvailability, SalesSource, add_availability
from app.orders.queries.filters import get_period_end, get_period_start
from app.orders.rollups import PERIOD_TOTALS_SQL, SOLD_STATUSES, build_period_parameters
from app.orders.sources import SourceDetails

ONE_DAY = timedelta(days=1)
_SIGNIFICANT_Z_SCORE = 1.5  # standard deviations

_SALES_TOTALS_QUERY = text(f"""
SELECT source, sum(orders), sum(orders) FILTER (WHERE is_sold), sum(cents) FILTER (WHERE is_sold)
FROM {PERIOD_TOTALS_SQL},
    LATERAL (SELECT status = ANY(:sold) AND currency = :currency) sale (is_sold)
GROUP BY source
""")


class SalesTotals(NamedTuple):
    placed_count: int = 0
    sold_count: int = 0
    cents: int = 0


@dataclass(frozen=True)
class BaselineComparison:
    orders: int
    cents: int
    baseline_orders: float
    baseline_cents: int
    days: int
    holiday: bool
    partial: bool  # a source was excluded from both the actual and baseline figures

    @property
    def classification(self) -> Literal["below", "usual", "above"]:
        baseline = self.baseline_orders
        tolerance = (
            _SIGNIFICANT_Z_SCORE
            * (1 + baseline + DAILY_VARIANCE * baseline**2 / self.days**0.5) ** 0.5
        )
        if abs(self.orders - baseline) <= tolerance:
            return "usual"
        return "below" if self.orders < baseline else "above"


@dataclass
class SalesBaseline:
    """Compares periods that start on `first_day` or later. What they share is queried once."""

    first_day: date
    now: datetime
    calendar: SalesCalendar
    order_sources: Sequence[SourceDetails]

    def compare_days(self, first: date, last: date) -> BaselineComparison | None:
        """Return None if no source has both a model and complete data for the period."""
        start, end = get_period_start(first), min(get_period_end(last), self.now)
        training_start = first - TRAINING_WINDOW
        last_order_days = {key: max(days) for key, days in self._hourly_counts.items()}
        sources = [
            source
            for source in self._sources
            if last_order_days.get(source.key, date.min) >= training_start
        ]
        predicted_counts = {
            source.key: model.predict_orders(start, end)
            for source in sources
            if _is_period_covered(source, end, last_order_days[source.key] > last)
            and (model := fit_seasonal_model(self._hourly_counts[source.key], first, self.calendar))
        }
        if not predicted_counts:
            return None
        past_totals = query_sales_totals(training_start, first - ONE_DAY)
        period_totals = query_sales_totals(first, last)
        source_figures = []
        for key, predicted_count in predicted_counts.items():
            past, present = past_totals[key], period_totals.get(key, SalesTotals())
            share = predicted_count / past.placed_count
            source_figures.append(
                (present.sold_count, present.cents, share * past.sold_count, share * past.cents)
            )
        orders, cents, baseline_orders, baseline_cents = (
            sum(column) for column in zip(*source_figures, strict=True)
        )
        period = [first + ONE_DAY * n for n in range((last - first).days + 1)]
        holiday = any(map(self.calendar.is_holiday, period))
        partial = len(source_figures) < len(sources)
        return BaselineComparison(
            orders, cents, baseline_orders, round(baseline_cents), len(period), holiday, partial
        )

    @cached_property
    def _hourly_counts(self) -> dict[str, HourlyCounts]:
        today = self.calendar.to_local_date(self.now)
        return queries.query_hourly_counts(self.first_day - TRAINING_WINDOW, today)

    @cached_property
    def _sources(self) -> list[SalesSource]:
        return add_availability(self.order_sources, self.now)


def compare_today(
    now: datetime, order_sources: Sequence[SourceDetails]
) -> BaselineComparison | None:
    calendar = queries.get_account_calendar()
    today = calendar.to_local_date(now)
    return SalesBaseline(today, now, calendar, order_sources).compare_days(today, today)


def query_sales_totals(first: date, last: date) -> dict[str, SalesTotals]:
    """Return totals by source key. Only orders in the account's currency count as sold."""
    parameters = build_period_parameters(first, last) | {
        "currency": get_current_account().currency,
        "sold": [status.value for status in SOLD_STATUSES],
    }
    rows = db.session.execute(_SALES_TOTALS_QUERY, parameters)
    return {source: SalesTotals(*(int(n or 0) for n in sums)) for source, *sums in rows}


def _is_period_covered(source: SalesSource, end: datetime, has_later_orders: bool) -> bool:
    if source.known_until:
        return source.availability is DataAvailability.LIVE or source.known_until >= end
    return has_later_orders and source.availability is not DataAvailability.BACKFILLING
