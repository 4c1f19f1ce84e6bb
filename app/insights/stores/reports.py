"""A store's monthly report, in the account's days, and its share link.

`MonthlyReport` is all that a link exposes. It must contain no order, stock or buyer data.
"""

import calendar
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta

from flask_babel import gettext as _
from msgspec import Struct, convert, to_builtins
from sqlalchemy import delete, func, select

from app.accounts import audit
from app.accounts.models import Account, Membership, Store
from app.accounts.permissions import get_current_account
from app.core.db import count_rows, db
from app.core.i18n import LocalizedText
from app.core.secrets import generate_token, hash_token
from app.core.tenancy import all_accounts, get_current_account_id, lock_account, select_for_account
from app.incidents import groups
from app.incidents.models import Incident, StoreComponent
from app.insights.stores.models import SharedReport
from app.monitoring.history import store_uptime
from app.monitoring.history.counters import UptimeCounters
from app.monitoring.history.queries import get_pending_counters, sum_counters
from app.monitoring.kinds.registry import KINDS
from app.monitoring.models import CheckDay, CheckHour, Monitor, MonitorState
from app.monitoring.results import UNSTABLE
from app.monitoring.storefront.coverage import get_checkout_coverage

# Both store uptime and the smallest plan's incidents cover this many whole days before today.
HISTORY_DAYS = 89
MAX_LISTED_OUTAGES = 50
_MAX_MONITORS = 100


class ComponentReport(Struct):
    component: StoreComponent
    days: dict[date, UptimeCounters]

    @property
    def total(self) -> UptimeCounters:
        return sum_counters(self.days.values())

    @property
    def downtime(self) -> timedelta:
        return timedelta(seconds=self.total.down_seconds)


class Outage(Struct):
    components: list[StoreComponent]
    cause: LocalizedText
    started_at: datetime
    ended_at: datetime | None
    seconds: int  # within the report's period
    is_intermittent: bool
    is_unwatched: bool  # monitoring stopped before a recovery

    @property
    def duration(self) -> timedelta:
        return timedelta(seconds=self.seconds)


class CheckSummary(Struct):
    """The checks of the existing monitors with one kind and component."""

    kind: str
    component: StoreComponent | None
    monitor_count: int
    counters: UptimeCounters


class MonthlyReport(Struct):
    store_name: str
    host: str
    time_zone: str
    month: date
    starts_at: datetime  # later than the month's start if older history is not retained
    ends_at: datetime  # the time of building, until the month has ended
    month_seconds: int  # from the month's start to `ends_at`
    is_month_over: bool
    components: list[ComponentReport]
    outages: list[Outage]
    outage_count: int
    checks: list[CheckSummary]
    has_omitted_monitors: bool
    # From the checkout's latest check, if it was in the period. Earlier details are not stored.
    is_payment_tested: bool | None

    @property
    def is_truncated(self) -> bool:
        return (self.ends_at - self.starts_at).total_seconds() < self.month_seconds - 1

    def compute_coverage(self, component: ComponentReport) -> float:
        """Return the share of the month so far in which `component` had a known state."""
        total = component.total
        return min((total.up_seconds + total.down_seconds) / max(self.month_seconds, 1), 1)


def list_months(store: Store, now: datetime) -> list[date]:
    """Return the months with retained history since the store was added, newest first."""
    zone = get_current_account().zone
    today = now.astimezone(zone).date()
    first_day = max(today - timedelta(days=HISTORY_DAYS), store.created_at.astimezone(zone).date())
    days = (today - timedelta(days=n) for n in range(max((today - first_day).days, 0) + 1))
    return list(dict.fromkeys(day.replace(day=1) for day in days))


def build_report(store: Store, month: date, now: datetime) -> MonthlyReport:
    """Build the report of `month`, which must be in `list_months`."""
    zone = get_current_account().zone

    def to_midnight(day: date) -> datetime:
        return datetime.combine(day, time.min, zone).astimezone(UTC)

    today = now.astimezone(zone).date()
    month_last_day = month.replace(day=calendar.monthrange(month.year, month.month)[1])
    first_day, last_day = (
        max(month, today - timedelta(days=HISTORY_DAYS)),
        min(month_last_day, today),
    )
    starts_at, ends_at = to_midnight(first_day), min(to_midnight(last_day + timedelta(days=1)), now)
    component_monitors = store_uptime.list_component_monitors(store.id)
    uptime = store_uptime.aggregate_by_component(
        store.id, component_monitors, first_day, last_day, now
    )
    monitor_query = select_for_account(Monitor).where(Monitor.store_id == store.id)
    monitor_query = monitor_query.order_by(Monitor.component.is_(None), Monitor.id)
    monitors = db.session.scalars(monitor_query.limit(_MAX_MONITORS + 1)).all()
    outages, outage_count = _query_outages(store, starts_at, ends_at)
    return MonthlyReport(
        store_name=store.name,
        host=store.url.split("://")[-1].partition("?")[0].rstrip("/"),
        time_zone=zone.key,
        month=month,
        starts_at=starts_at,
        ends_at=ends_at,
        month_seconds=int((ends_at - to_midnight(month)).total_seconds()),
        is_month_over=today > month_last_day,
        components=[ComponentReport(component, days) for component, days in uptime.items()],
        outages=outages,
        outage_count=outage_count,
        checks=_summarize_checks(monitors[:_MAX_MONITORS], starts_at, ends_at, now),
        has_omitted_monitors=len(monitors) > _MAX_MONITORS,
        is_payment_tested=_is_payment_tested(component_monitors, starts_at, ends_at),
    )


def _query_outages(
    store: Store, starts_at: datetime, ends_at: datetime
) -> tuple[list[Outage], int]:
    """Return the longest outages that overlap the period, chronologically, and their total."""
    end = func.least(func.coalesce(Incident.resolved_at, ends_at), ends_at)
    filters = (
        Incident.store_id == store.id,
        Incident.component.is_not(None),
        Incident.started_at < ends_at,
        end > starts_at,
    )
    query = groups.select_group_ids(*filters)
    by_duration = query.order_by((func.max(end) - func.min(Incident.started_at)).desc())
    group_ids = db.session.scalars(by_duration.limit(MAX_LISTED_OUTAGES)).all()
    incidents_by_group = defaultdict(list)
    members = groups.select_members(group_ids).where(*filters).order_by(Incident.id)
    for incident in db.session.scalars(members):
        incidents_by_group[incident.group_id].append(incident)
    outages = [_build_outage(group, starts_at, ends_at) for group in incidents_by_group.values()]
    return sorted(outages, key=lambda outage: outage.started_at), count_rows(query)


def _build_outage(incidents: Sequence[Incident], starts_at: datetime, ends_at: datetime) -> Outage:
    started_at = min(incident.started_at for incident in incidents)
    last = max(
        incidents, key=lambda incident: (not incident.resolved_at, incident.resolved_at or 0)
    )
    duration = min(last.resolved_at or ends_at, ends_at) - max(started_at, starts_at)
    components = {incident.component for incident in incidents}
    return Outage(
        components=[component for component in StoreComponent if component in components],
        cause=max(incidents, key=lambda incident: incident.outage.severity).cause,
        started_at=started_at,
        ended_at=last.resolved_at,
        seconds=int(duration.total_seconds()),
        is_intermittent=all(incident.kind == UNSTABLE for incident in incidents),
        is_unwatched=last.unwatched,
    )


def _summarize_checks(
    monitors: Sequence[Monitor], starts_at: datetime, ends_at: datetime, now: datetime
) -> list[CheckSummary]:
    counters_by_monitor = _query_counters([monitor.id for monitor in monitors], starts_at, ends_at)
    totals_by_key = defaultdict(list)
    for monitor in monitors:
        pending = get_pending_counters(monitor, now).items()
        in_period = [counters for hour, counters in pending if starts_at <= hour < ends_at]
        total = sum_counters([*counters_by_monitor[monitor.id], *in_period])
        # A monitor whose checks were all inconclusive has tested nothing.
        if monitor.kind in KINDS and total.checks and (total.passes or total.uptime is not None):
            totals_by_key[monitor.kind, monitor.component].append(total)
    return [
        CheckSummary(kind, component, len(totals), sum_counters(totals))
        for (kind, component), totals in totals_by_key.items()
    ]


def _query_counters(
    monitor_ids: Sequence[int], starts_at: datetime, ends_at: datetime
) -> dict[int, list[UptimeCounters]]:
    """Add the whole UTC days within the period and the retained hours at its two edges."""
    first_day = (starts_at - timedelta(microseconds=1)).date() + timedelta(days=1)
    end_day = max(ends_at.date(), first_day)
    days_start, days_end = (datetime.combine(day, time.min, UTC) for day in (first_day, end_day))
    is_edge_hour = (CheckHour.hour >= starts_at) & (CheckHour.hour < min(days_start, ends_at))
    is_edge_hour |= (CheckHour.hour >= days_end) & (CheckHour.hour < ends_at)
    is_whole_day = (CheckDay.day >= first_day) & (CheckDay.day < end_day)
    counters_by_monitor = defaultdict(list)
    for table, period_filter in (
        (CheckDay.__table__, is_whole_day),
        (CheckHour.__table__, is_edge_hour),
    ):
        sums = (func.sum(table.c[name]) for name in UptimeCounters.__struct_fields__)
        query = select(table.c.monitor_id, *sums).where(
            table.c.account_id == get_current_account_id(),
            table.c.monitor_id.in_(monitor_ids),
            period_filter,
        )
        for monitor_id, *values in db.session.execute(query.group_by(table.c.monitor_id)):
            counters_by_monitor[monitor_id].append(UptimeCounters(*values))
    return counters_by_monitor


def _is_payment_tested(
    monitors: Sequence[Monitor], starts_at: datetime, ends_at: datetime
) -> bool | None:
    states: list[MonitorState] = [
        monitor.state
        for monitor in monitors
        if monitor.component == StoreComponent.CHECKOUT
        and (checked_at := monitor.state.last_checked_at)
        and starts_at <= checked_at <= ends_at
    ]
    if not states:
        return None
    return any(get_checkout_coverage(state.detail or {}).is_payment_tested for state in states)


def list_shared_reports(store: Store) -> dict[date, SharedReport]:
    query = select_for_account(SharedReport).where(SharedReport.store_id == store.id)
    return {shared.month: shared for shared in db.session.scalars(query)}


def load_report(shared: SharedReport) -> MonthlyReport:
    return convert(shared.report, MonthlyReport)


def share_report(store: Store, report: MonthlyReport) -> None:
    """Create the month's link, or update the report that its existing link shows."""
    lock_account("shared reports")
    shared = list_shared_reports(store).get(report.month)
    if shared is None:
        token = generate_token()
        shared = SharedReport(
            account_id=store.account_id,
            store_id=store.id,
            month=report.month,
            token=token,
            digest=hash_token(token),
        )
        db.session.add(shared)
    shared.report = to_builtins(report)
    audit.record_action(
        "report.shared", lambda: _("Shared a report of %(name)s", name=store.name), store.id
    )


def revoke_report(store: Store, month: date) -> None:
    if shared := list_shared_reports(store).get(month):
        db.session.delete(shared)
        audit.record_action(
            "report.unshared",
            lambda: _("Revoked the link to a report of %(name)s", name=store.name),
            store.id,
        )


def revoke_all_reports(membership: Membership) -> None:
    """Receive `account_reclaimed`."""
    db.session.execute(delete(SharedReport).where(SharedReport.account_id == membership.account_id))


def find_shared_report(token: str) -> MonthlyReport | None:
    query = select(SharedReport).join(Account).where(SharedReport.digest == hash_token(token))
    with all_accounts():
        shared = db.session.scalar(query.where(Account.suspended_at.is_(None)))
    return load_report(shared) if shared else None
