"""Builds the daily digest and the weekly report.

Both list required actions, then sales, then uptime.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property, partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

from flask_babel import gettext as _
from flask_babel import ngettext
from sqlalchemy import ColumnElement, func, select, true

from app.accounts.models import Account
from app.accounts.permissions import get_current_account
from app.alerts.models import Channel
from app.alerts.outbox.deliveries import MessageRequest
from app.connections.models import Connection
from app.connections.services import select_connections
from app.core import formats
from app.core.db import TenantRow, count_rows, db
from app.core.i18n import LANGUAGES, LocalizedText, override_locale
from app.core.text import to_single_line
from app.core.urls import build_path
from app.incidents import groups
from app.incidents.models import Incident, StoreComponent
from app.insights import status_pages
from app.insights.aggregate_incidents import MAX_LISTED_ITEMS, format_truncated_list
from app.insights.sales_anomalies.baseline_comparison import SalesBaseline
from app.insights.sales_anomalies.queries import get_account_calendar
from app.insights.shipping import query_workload
from app.insights.today import (
    COMPARISON_STYLES,
    IncidentItem,
    IncidentSummary,
    StoreSummary,
    query_incident_summary,
    query_store_summaries,
)
from app.monitoring.history import queries as history
from app.monitoring.history import store_uptime
from app.monitoring.history.charts import format_uptime
from app.monitoring.history.store_uptime import UptimeByComponent
from app.monitoring.models import Monitor
from app.orders.models import Order, RollupTimeZone
from app.orders.queries.filters import (
    ONE_DAY,
    OrderFilters,
    get_period_end,
    get_period_start,
)
from app.orders.queries.products import query_top_products
from app.orders.queries.totals import OrderSummary, summarize_orders
from app.orders.sources import SourceDetails, list_sources

ONE_WEEK = timedelta(days=7)
# A weekly report can be sent as late as Sunday, in a zone that is a day ahead of the recipient's.
_MAX_REPORTED_AGE = timedelta(days=16)

# A closure over figures that were queried once. It is called once per language.
LineFormatter = Callable[[], str]


class Report(NamedTuple):
    title: LocalizedText
    lines: list[LocalizedText]


@dataclass
class ReportInputs:
    """What the reports of one account share. `load_store_figures` fills `stores`."""

    account: Account
    now: datetime
    has_monitors: bool
    has_orders: bool
    has_incidents: bool  # open, or recent enough for a report
    has_connections: bool
    rollup_zone: ZoneInfo
    warning_margin: timedelta | None = None  # of shipping deadlines; queried if None
    stores: list[tuple[StoreSummary, UptimeByComponent]] = field(default_factory=list)

    @property
    def has_monitors_or_orders(self) -> bool:
        return self.has_monitors or self.has_orders

    @property
    def needs_queries(self) -> bool:
        """Whether building a report runs queries, and so needs the account's scope."""
        return self.has_orders or self.has_incidents

    @cached_property
    def action_lines(self) -> list[LineFormatter]:
        return list(_build_action_lines(self))

    @cached_property
    def sources(self) -> dict[str, SourceDetails]:
        return {source.key: source for source in list_sources(self.connections)}

    @cached_property
    def baseline(self) -> SalesBaseline:
        calendar, sources = get_account_calendar(self.rollup_zone), list(self.sources.values())
        return SalesBaseline((self.now - _MAX_REPORTED_AGE).date(), self.now, calendar, sources)

    @cached_property
    def connections(self) -> Sequence[Connection]:
        return db.session.scalars(select_connections()).all() if self.has_connections else []

    def summarize_days(self, first: date, last: date) -> OrderSummary:
        period = OrderFilters(since=get_period_start(first), until=get_period_end(last))
        return summarize_orders(period, self.rollup_zone)


# Its arguments are the inputs, the first day after the period, and the recipient's time zone.
type ReportBuilder = Callable[[ReportInputs, date, str], Report]


def load_report_inputs(accounts: Collection[Account], now: datetime) -> dict[int, ReportInputs]:
    """Return the inputs of `accounts` by id, with one query."""
    accounts_by_id = {account.id: account for account in accounts}

    def has_row(model: type[TenantRow], *where: ColumnElement[bool]) -> ColumnElement[bool]:
        # A scalar subquery stops at the first row. EXISTS may be planned as a hash of the table.
        first_row = select(true()).where(model.account_id == Account.id, *where).limit(1)
        return first_row.scalar_subquery().is_not(None)

    is_recent = Incident.opened_at >= now - _MAX_REPORTED_AGE
    has_incidents = has_row(Incident, Incident.resolved_at.is_(None)) | has_row(Incident, is_recent)
    rollup_zone = func.coalesce(RollupTimeZone.time_zone, Account.time_zone)
    query = select(
        Account.id,
        has_row(Monitor),
        has_row(Order),
        has_incidents,
        has_row(Connection),
        rollup_zone,
    ).outerjoin_from(Account, RollupTimeZone)
    rows = db.session.execute(query.where(Account.id.in_(list(accounts_by_id))))
    return {
        id_: ReportInputs(
            accounts_by_id[id_], now, monitors, orders, incidents, connections, ZoneInfo(zone)
        )
        for id_, monitors, orders, incidents, connections, zone in rows
    }


def load_store_figures(all_inputs: Sequence[ReportInputs], first_day: date) -> None:
    """Add the listed stores' health, and their uptime from `first_day` on, to `all_inputs`."""
    inputs_by_account, now = {inputs.account.id: inputs for inputs in all_inputs}, all_inputs[0].now
    summaries_by_account = defaultdict(list)
    for summary in query_store_summaries(list(inputs_by_account), now):
        summaries_by_account[summary.store.account_id].append(summary)
    listed = [
        (summary, inputs_by_account[account_id])
        for account_id, summaries in summaries_by_account.items()
        for summary in summaries[:MAX_LISTED_ITEMS]
    ]
    accounts_by_store = {summary.store.id: inputs.account for summary, inputs in listed}
    monitors = store_uptime.query_component_monitors(accounts_by_store)
    # `now` is in UTC, whose date is never before an account's yesterday.
    uptimes = store_uptime.aggregate_by_store(
        accounts_by_store, monitors, first_day, now.date(), now
    )
    for summary, inputs in listed:
        inputs.stores.append((summary, uptimes[summary.store.id]))


def load_current_inputs(now: datetime) -> ReportInputs:
    """Return the current account's inputs, with the store figures for any recent report."""
    (inputs,) = load_report_inputs([get_current_account()], now).values()
    load_store_figures([inputs], (now - _MAX_REPORTED_AGE).date())
    return inputs


def build_daily_digest(inputs: ReportInputs, day: date, zone: str) -> Report:
    yesterday, now, lines = day - ONE_DAY, inputs.now, list(inputs.action_lines)
    if inputs.has_orders:
        totals = inputs.summarize_days(yesterday, yesterday)
        total = _append_baseline_comparison(
            inputs,
            lambda: _("Yesterday: %(sales)s.", sales=_format_sales(totals)),
            yesterday,
            yesterday,
        )
        lines += [total, *_build_source_lines(inputs, totals)]
    # Incidents are counted up to `now`, so the digest includes those of last night.
    lines += [
        *_build_store_lines(inputs, yesterday, yesterday),
        _build_incident_line(inputs, now - ONE_DAY, now),
    ]
    return _localize_report(
        inputs.account,
        lambda: _("Your summary for %(day)s", day=formats.format_date(day)),
        lines,
        zone,
    )


def build_weekly_report(inputs: ReportInputs, monday: date, zone: str) -> Report:
    first, last, lines = monday - ONE_WEEK, monday - ONE_DAY, list(inputs.action_lines)
    if inputs.has_orders:
        totals, previous_totals = (
            inputs.summarize_days(first, last),
            inputs.summarize_days(first - ONE_WEEK, last - ONE_WEEK),
        )
        lines.append(
            _append_baseline_comparison(
                inputs,
                lambda: _("In the week: %(sales)s.", sales=_format_sales(totals)),
                first,
                last,
            )
        )
        lines += _build_source_lines(inputs, totals)
        lines.append(lambda: _("The week before: %(sales)s.", sales=_format_sales(previous_totals)))
        titles = (to_single_line(product.title, 60) for product in query_top_products(first, last))
        if best_sellers := list(dict.fromkeys(titles))[:3]:
            lines.append(
                lambda: _("Best sellers: %(names)s", names=format_truncated_list(best_sellers, str))
            )
    since, until = (get_period_start(day, inputs.account.zone) for day in (first, monday))
    lines += [*_build_store_lines(inputs, first, last), _build_incident_line(inputs, since, until)]

    def format_title() -> str:
        return _(
            "Your week, %(first)s to %(last)s",
            first=formats.format_date(first),
            last=formats.format_date(last),
        )

    return _localize_report(inputs.account, format_title, lines, zone)


def _localize_report(
    account: Account, title: LineFormatter, lines: list[LineFormatter], zone: str
) -> Report:
    name = to_single_line(account.name, 60)
    report = Report({}, [{} for _line in lines])
    for language in LANGUAGES:
        with override_locale(language, zone):
            report.title[language] = f"{name}: {title()}"
            for localized, format_line in zip(report.lines, lines, strict=True):
                localized[language] = str(format_line())
    return report


def _build_action_lines(inputs: ReportInputs) -> Iterator[LineFormatter]:
    incident_summary = query_incident_summary() if inputs.has_incidents else IncidentSummary([], 0)
    workload = (
        query_workload(inputs.now, margin=inputs.warning_margin) if inputs.has_orders else None
    )
    if incident_summary.items:
        yield partial(_format_action_line, incident_summary.items)
    if omitted_count := incident_summary.omitted_count:
        yield lambda: ngettext("And %(num)d more.", "And %(num)d more.", omitted_count)
    if workload and (deadline := workload.first_deadline):
        yield lambda: _(
            "To ship today: %(count)s. The first deadline is %(when)s.",
            count=formats.format_number(workload.due) + ("+" if workload.capped else ""),
            when=formats.format_datetime(deadline),
        )
    elif not incident_summary.total:
        yield lambda: _("Nothing needs you right now.")


def _format_action_line(items: list[IncidentItem]) -> str:
    return _("Needs you: %(what)s.", what="; ".join(item.title for item in items))


def _format_sales(totals: OrderSummary) -> str:
    amount = formats.format_money(totals.revenue_cents, totals.currency)
    return ngettext(
        "%(num)d order, %(sum)s", "%(num)d orders, %(sum)s", totals.sale_count, sum=amount
    )


def _append_baseline_comparison(
    inputs: ReportInputs, sales: LineFormatter, first: date, last: date
) -> LineFormatter:
    if comparison := inputs.baseline.compare_days(first, last):
        return lambda: f"{sales()} {COMPARISON_STYLES[comparison.classification].label}."
    return sales


def _build_source_lines(inputs: ReportInputs, totals: OrderSummary) -> Iterator[LineFormatter]:
    sold_keys = [key for key in totals.by_source if totals.filter_rows(source=key).sale_count]
    if sold_keys:
        sources = inputs.sources
        yield (
            lambda: (
                "; ".join(
                    f"{sources[key].name}: {_format_sales(totals.filter_rows(source=key))}"
                    for key in sold_keys
                )
                + "."
            )
        )
    if foreign_revenue := totals.other_revenue_cents:
        yield lambda: _(
            "Not in the revenue: %(amount)s sold in another currency.",
            amount=" + ".join(
                formats.format_money(cents, name) for name, cents in foreign_revenue.items()
            ),
        )
    if inactive_names := [c.name for c in inputs.connections if c.status != "active"]:
        yield lambda: _(
            "Orders may be missing from: %(names)s",
            names=format_truncated_list(inactive_names, str),
        )


def _build_store_lines(inputs: ReportInputs, first: date, last: date) -> Iterator[LineFormatter]:
    for summary, days_by_component in inputs.stores:
        uptimes = {
            component: history.sum_counters(
                counters for day, counters in days.items() if first <= day <= last
            ).uptime
            for component, days in days_by_component.items()
        }
        yield partial(_format_store_line, summary, uptimes)


def _build_incident_line(inputs: ReportInputs, since: datetime, until: datetime) -> LineFormatter:
    line = _build_incident_count_line(since, until, inputs.now) if inputs.has_incidents else None
    return line or (lambda: _("No new incidents."))


def _build_incident_count_line(
    since: datetime, until: datetime, now: datetime
) -> LineFormatter | None:
    opened_at = func.min(Incident.opened_at)
    opened = groups.select_group_ids().having(opened_at >= since, opened_at < until)
    if not (total := count_rows(opened)):
        return None
    duration = func.max(func.coalesce(Incident.resolved_at, now)) - func.min(Incident.started_at)
    max_duration_ids = db.session.scalars(opened.order_by(duration.desc()).limit(1)).all()
    if group := next(iter(groups.load_groups(max_duration_ids)), None):
        return lambda: ngettext(
            "%(num)d incident: %(what)s (%(length)s).",
            "%(num)d incidents. The longest: %(what)s (%(length)s).",
            total,
            what=group.title,
            length=formats.format_duration(group.duration),
        )
    return None


def _format_store_line(summary: StoreSummary, uptimes: dict[StoreComponent, float | None]) -> str:
    status_text = _(
        "%(shop)s now: %(state)s.",
        shop=to_single_line(summary.store.name, 60),
        state=summary.health.label,
    )
    parts = [
        f"{status_pages.COMPONENT_LABELS[component]} {format_uptime(uptime)}"
        for component, uptime in uptimes.items()
        if uptime is not None
    ]
    return (
        status_text + " " + _("Time online: %(parts)s.", parts=", ".join(parts))
        if parts
        else status_text
    )


def build_message(channel: Channel, key: str, report: Report) -> MessageRequest:
    return MessageRequest(channel, key, report.title, report.lines, build_path("today.show_today"))
