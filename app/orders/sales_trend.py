"""The Sales page's chart, and its comparison with the previous period."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from typing import NamedTuple

from flask_babel import gettext as _
from flask_babel import ngettext
from sqlalchemy import BigInteger, String, cast, func, literal_column, or_, select

from app.accounts.permissions import get_current_account
from app.core import formats
from app.core.charts import Chart, Series, SeriesShape
from app.core.db import db
from app.core.i18n import get_localized_text
from app.core.tenancy import select_for_account
from app.incidents.models import Incident, IncidentCategory
from app.orders.models import Order, OrderSource, OrderTotal
from app.orders.queries.filters import ONE_DAY, OrderFilters, get_period_start, to_local_date
from app.orders.queries.totals import OrderSummary, summarize_orders
from app.orders.rollups import MEASURES, SOLD_STATUSES
from app.orders.sources import SourceDetails
from app.stock.models import StockSource

MAX_CHART_DAYS = 366
MAX_INCIDENTS = 200
_MAX_COLORED_SOURCES = 5  # the `series-*` classes in charts.css
_MAX_INCIDENTS_PER_POINT = 3
_ONE_HOUR = timedelta(hours=1)


class Period(NamedTuple):
    """Naive local times. `end` is exclusive."""

    start: datetime
    end: datetime

    @classmethod
    def from_days(cls, first: date, last: date) -> Period:
        return cls(datetime.combine(first, time()), datetime.combine(last + ONE_DAY, time()))

    def to_filters(self) -> OrderFilters:
        return OrderFilters(since=get_period_start(self.start), until=get_period_start(self.end))


def get_previous_period(first: date, last: date, now: datetime) -> Period | None:
    """Return the period to compare with, cut to the time elapsed by the naive local `now`.

    A calendar month, whole or to date, is compared with the previous month. Returns None for a
    period that has not started or is longer than `MAX_CHART_DAYS`.
    """
    period = Period.from_days(first, last)
    if now <= period.start or (period.end - period.start).days > MAX_CHART_DAYS:
        return None
    is_month = first == last.replace(day=1) < last and (period.end.day == 1 or last == now.date())
    start = (
        (period.start - ONE_DAY).replace(day=1)
        if is_month
        else period.start - (period.end - period.start)
    )
    end = period.start if now >= period.end else min(start + (now - period.start), period.start)
    return Period(start, end)


def format_money_tick(cents: int) -> str:
    return formats.format_compact_money(cents, get_current_account().currency)


def _format_period(period: Period) -> str:
    first, last = period.start.date(), (period.end - timedelta.resolution).date()
    return " – ".join(map(formats.format_date, dict.fromkeys((first, last))))


@dataclass
class SalesTrend:
    """Revenue from `first` to `last`: by hour for one day, otherwise by day.

    `sources` are those that `filters` select. Only its `marketplace` and `source` are used.
    """

    first: date
    last: date
    filters: OrderFilters
    sources: Sequence[SourceDetails]
    now: datetime

    @cached_property
    def charted_period(self) -> Period:
        first = max(self.first, self.last - timedelta(days=MAX_CHART_DAYS - 1))
        return Period.from_days(first, self.last)

    @property
    def is_hourly(self) -> bool:
        return self.first == self.last

    @property
    def is_truncated(self) -> bool:
        return self.charted_period.start.date() != self.first

    @cached_property
    def previous_period(self) -> Period | None:
        """None unless the stored orders go back to its first day."""
        period = get_previous_period(self.first, self.last, self._to_local_time(self.now))
        first_day = min(self._first_order_days.values(), default=date.max)
        return period if period and first_day <= period.start.date() else None

    @property
    def previous_label(self) -> str:
        assert self.previous_period
        text, end = _format_period(self.previous_period), self.previous_period.end
        if end.time() == time():
            return text
        return _("%(dates)s, until %(time)s", dates=text, time=end.strftime("%H:%M"))

    @cached_property
    def previous_summary(self) -> OrderSummary | None:
        if not self.previous_period:
            return None
        summary = summarize_orders(self.previous_period.to_filters())
        return summary.filter_rows(self.filters.marketplace, source=self.filters.source)

    @cached_property
    def new_sources(self) -> dict[str, date]:
        """The first order's date by source key, for sources that distort the comparison."""
        if not self.previous_period:
            return {}
        return {
            key: day
            for key, day in self._first_order_days.items()
            if self.previous_period.start.date() < day <= self.last
        }

    @cached_property
    def incidents(self) -> Sequence[Incident]:
        """The latest incidents that hindered sales and opened in the chart, one per group."""
        period = self.charted_period.to_filters()
        query = select_for_account(Incident).where(
            Incident.opened_at >= period.since,
            Incident.opened_at < period.until,
            Incident.topic.endswith(f":{IncidentCategory.SELLING}"),
        )
        if self.filters.marketplace or self.filters.source:
            connection_ids = [c.id for source in self.sources for c in source.connections]
            stock_subjects = select("stock:" + cast(StockSource.id, String)).where(
                StockSource.connection_id.in_(connection_ids)
            )
            query = query.where(
                or_(
                    Incident.store_id.in_([s.store.id for s in self.sources if s.store]),
                    Incident.subject.in_(stock_subjects),
                    # The subject of a sales anomaly is "PREFIX:SOURCE_KEY".
                    func.regexp_replace(Incident.subject, "^[^:]*:", "").in_(self._source_keys),
                )
            )
        query = query.where(Incident.first_incident_id.is_(None))
        return db.session.scalars(
            query.order_by(Incident.opened_at.desc()).limit(MAX_INCIDENTS)
        ).all()

    def build_chart(self, by_source: bool) -> Chart:
        """Build bars stacked by source, or else a line beside the previous period's."""
        period = self.charted_period
        starts = self._list_point_starts(period)
        revenue = self._query_revenue(period)
        totals = self._sum_sources(revenue, list(revenue), period)
        series = [self._build_series(_format_period(period), totals)]
        if by_source:
            series = self._build_source_series(revenue)
        elif self.previous_period:
            series.append(self._build_previous_series(self.previous_period))
        return Chart(
            labels=list(map(self._format_point, starts)),
            axis_labels=[
                f"{start:%H:%M}" if self.is_hourly else formats.format_short_date(start.date())
                for start in starts
            ],
            series=series,
            format_tick=format_money_tick,
            markers=self._build_markers(),
            totals=self._build_series(_("Total"), totals, "bar", "total") if by_source else None,
        )

    @property
    def _step(self) -> timedelta:
        return _ONE_HOUR if self.is_hourly else ONE_DAY

    @property
    def _source_keys(self) -> list[str]:
        return [source.key for source in self.sources]

    @cached_property
    def _first_order_days(self) -> dict[str, date]:
        first_placed_at = (
            select(func.min(Order.placed_at))
            .where(OrderFilters().to_condition(), Order.source == OrderSource.key)
            .scalar_subquery()
        )
        query = select_for_account(OrderSource).where(OrderSource.key.in_(self._source_keys))
        rows = db.session.execute(query.with_only_columns(OrderSource.key, first_placed_at))
        return {key: to_local_date(placed_at) for key, placed_at in rows if placed_at}

    def _to_local_time(self, timestamp: datetime) -> datetime:
        return timestamp.astimezone(get_current_account().zone).replace(tzinfo=None)

    def _list_point_starts(self, period: Period) -> list[datetime]:
        """Return one start time per point of the chart, counted from `period.start`."""
        point_count = (self.charted_period.end - self.charted_period.start) // self._step
        return [period.start + index * self._step for index in range(point_count)]

    def _format_point(self, start: datetime) -> str:
        if self.is_hourly:
            return f"{start:%H:%M} – {start:%H}:59"
        return formats.format_weekday_date(start.date())

    def _query_revenue(self, period: Period) -> dict[str, dict[int, int]]:
        """Return cents by source key and point index. A day is summed whole, from the rollups."""
        account = get_current_account()
        if self.is_hourly:
            hour = func.date_part("hour", func.timezone(account.time_zone, Order.placed_at))
            revenue = func.sum(literal_column(MEASURES["cents"], BigInteger))
            query = select(Order.source, hour.label("point"), revenue).where(
                period.to_filters().to_condition(),
                Order.status.in_(SOLD_STATUSES),
                Order.currency == account.currency,
            )
        else:
            offset = OrderTotal.day - period.start.date()
            query = select(
                OrderTotal.source,
                cast(offset, BigInteger).label("point"),
                func.sum(OrderTotal.cents),
            ).where(
                OrderTotal.account_id == account.id,
                OrderTotal.span == 1,
                OrderTotal.day.between(period.start.date(), period.end.date()),
                OrderTotal.status.in_(SOLD_STATUSES),
                OrderTotal.currency == account.currency,
            )
        revenue_by_source: dict[str, dict[int, int]] = {key: {} for key in self._source_keys}
        for key, index, cents in db.session.execute(query.group_by("source", "point")):
            if key in revenue_by_source and period.start + int(index) * self._step < period.end:
                revenue_by_source[key][int(index)] = int(cents)
        return revenue_by_source

    def _sum_sources(
        self, revenue: dict[str, dict[int, int]], keys: Sequence[str], period: Period
    ) -> list[int | None]:
        """Return each point's sum. An empty point after `now` or `period.end` is None."""
        end = min(period.end, self._to_local_time(self.now))
        return [
            sum(revenue[key].get(index, 0) for key in keys) or (0 if start < end else None)
            for index, start in enumerate(self._list_point_starts(period))
        ]

    def _build_series(
        self,
        label: str,
        values: Sequence[int | None],
        shape: SeriesShape = "line",
        color_class: str = "tone-brand",
        point_labels: Sequence[str] = (),
    ) -> Series:
        currency = get_current_account().currency
        texts = ["" if cents is None else formats.format_money(cents, currency) for cents in values]
        if shape == "line":
            point_labels = [_("Revenue")] * len(values)
        return Series(label, values, texts, shape, color_class, point_labels)

    def _build_previous_series(self, period: Period) -> Series:
        assert self.previous_summary
        revenue, starts = self._query_revenue(period), self._list_point_starts(period)
        values = self._sum_sources(revenue, list(revenue), period)
        labels = [formats.format_weekday_date(start.date()) for start in starts]
        if period.end.time() != time():  # the last point is partial, like the current period's
            index = (period.end - period.start) // self._step
            values[index] = self.previous_summary.revenue_cents - sum(filter(None, values[:index]))
            labels[index] = _(
                "%(dates)s, until %(time)s", dates=labels[index], time=period.end.strftime("%H:%M")
            )
        return self._build_series(_format_period(period), values, "dashed", "tone-neutral", labels)

    def _build_source_series(self, revenue: dict[str, dict[int, int]]) -> list[Series]:
        names = {source.key: source.name for source in self.sources}
        keys = sorted(revenue, key=lambda key: -sum(revenue[key].values()))
        keys = [key for key in keys if any(revenue[key].values())] or keys[:1]
        groups = [
            (names[key], [key], f"series-{index}")
            for index, key in enumerate(keys[:_MAX_COLORED_SOURCES])
        ]
        if other_keys := keys[_MAX_COLORED_SOURCES:]:
            groups.append((_("The other sources"), other_keys, "tone-neutral"))
        return [
            self._build_series(
                name, self._sum_sources(revenue, group, self.charted_period), "bar", color_class
            )
            for name, group, color_class in groups
        ]

    def _build_markers(self) -> dict[int, list[str]]:
        markers: dict[int, list[str]] = defaultdict(list)
        for incident in reversed(self.incidents):
            offset = self._to_local_time(incident.started_at) - self.charted_period.start
            title, duration = (
                get_localized_text(incident.title),
                formats.format_duration(incident.duration),
            )
            markers[max(offset // self._step, 0)].append(f"{title} · {duration}")
        for texts in markers.values():
            if omitted_count := len(texts[_MAX_INCIDENTS_PER_POINT:]):
                texts[_MAX_INCIDENTS_PER_POINT:] = [
                    ngettext("And %(num)d more.", "And %(num)d more.", omitted_count)
                ]
        return dict(markers)
