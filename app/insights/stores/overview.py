"""The overview of the stores in all of a user's accounts.

Each account is queried in its own tenant scope, so row-level security stays in force. Postgres
counts, searches and sorts the stores, and returns only those that can be on the requested page.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, ColumnElement, Row, Subquery, case, cast, func, literal, select
from sqlalchemy.dialects.postgresql import distinct_on

from app.accounts.models import Account, Store
from app.accounts.permissions import ROLE_PERMISSIONS, Permission, Viewer, get_current_account
from app.accounts.services import list_memberships
from app.accounts.stores import build_search_filter, select_stores
from app.core.db import db
from app.core.pagination import Page, paginate_sequence
from app.core.tenancy import account_scope, get_current_account_id, select_for_account
from app.core.text import fold_text
from app.incidents import groups
from app.incidents.groups import IncidentGroup
from app.incidents.models import Incident, IncidentCategory, OutageScope
from app.insights.today import StoreHealth, decode_health, select_health_keys
from app.monitoring.history import store_uptime
from app.monitoring.history.charts import MonitorHistory, get_uptime_tone
from app.monitoring.history.counters import UptimeCounters
from app.monitoring.history.queries import sum_counters
from app.monitoring.models import HAS_DOWNTIME, Monitor, MonitorState, Status, StoreUptimeHour

PAGE_SIZE = 12
UPTIME_DAYS = 7
TONES = ("bad", "warn", "unknown", "neutral", "ok")  # worst first
SORT_KEYS = ("state", "name", "uptime", "incident")


@dataclass(frozen=True)
class StoreUptime:
    """The uptime of the store's worst component, overall and for each day."""

    ratio: float | None = None
    tones: Sequence[str] = ("unknown",) * UPTIME_DAYS
    downtime: timedelta = timedelta(0)
    partial_coverage: timedelta | None = None  # the monitored time, if `ratio` rests on little


class _Entry(NamedTuple):
    """A candidate for the requested page."""

    store_id: int
    account: Account
    health: StoreHealth
    search_text: str
    sort_value: int


class OverviewRow(NamedTuple):
    account: Account
    store: Store
    health: StoreHealth
    uptime: StoreUptime
    incident: IncidentGroup | None


@dataclass(frozen=True)
class Overview:
    page: Page[OverviewRow]
    counts_by_tone: Counter[str]  # of the stores that match the search
    account_count: int


def list_visible_accounts(viewer: Viewer) -> list[Account]:
    """Impersonation shows that account alone, not the staff member's own."""
    if viewer.is_support or viewer.user is None:
        return [viewer.account]
    return [
        membership.account
        for membership in list_memberships(viewer.user)
        if Permission.VIEW_STORE in ROLE_PERMISSIONS[membership.role]
    ]


def query_overview(
    accounts: Sequence[Account], search: str, tone: str | None, sort: str, page: int, now: datetime
) -> Overview:
    """`sort` is in `SORT_KEYS`, with a leading `-` for descending order."""
    entries: list[_Entry] = []
    counts_by_tone: Counter[str] = Counter()
    for account in accounts:
        with account_scope(account.id):
            rows = _query_first_stores(search, sort, page * PAGE_SIZE, now)
        rows_by_key = defaultdict(list)
        for row in rows:
            rows_by_key[row.store_mask, row.has_full_outage, row.has_unwatched_failure].append(row)
        for health_key, members in rows_by_key.items():
            health = decode_health(*health_key)
            counts_by_tone[health.tone] += members[0].store_count
            if tone in (None, health.tone):
                entries += [
                    _Entry(row.id, account, health, row.search_text, row.sort_value)
                    for row in members
                ]
    _sort_entries(entries, sort)
    page_rows = _load_rows(paginate_sequence(entries, page, PAGE_SIZE).data, now)
    total = counts_by_tone[tone] if tone else counts_by_tone.total()
    return Overview(Page(page_rows, total, page, PAGE_SIZE), counts_by_tone, len(accounts))


def _query_first_stores(
    search: str, sort: str, limit: int, now: datetime
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Return the first `limit` matching stores of each health key, with that key's store count."""
    query, sort_key = select_health_keys(now), sort.removeprefix("-")
    key_names = query.selected_columns.keys()
    if fold_text(search) not in fold_text(get_current_account().name):
        query = query.where(build_search_filter(search))
    sort_value: ColumnElement[int] = literal(0)
    if sort_key in ("uptime", "incident"):
        values = _select_negated_downtimes(now) if sort_key == "uptime" else _select_start_times()
        query = query.outerjoin(values, values.c.store_id == Store.id)
        sort_value = func.coalesce(values.c.value, 0)
    stores = query.add_columns(
        Store.id, Store.search_text, sort_value.label("sort_value")
    ).subquery()
    window: dict[str, Any] = {
        "partition_by": [stores.c[name] for name in key_names],
        "order_by": (
            stores.c.sort_value.desc() if sort.startswith("-") else stores.c.sort_value,
            stores.c.search_text.desc() if sort == "-name" else stores.c.search_text,
            stores.c.id,
        ),
        "rows": (None, None),
    }
    ranked = select(
        stores,
        func.count().over(**window).label("store_count"),
        func.row_number().over(**window).label("position"),
    ).subquery()
    return db.session.execute(select(ranked).where(ranked.c.position <= limit)).all()


def _sort_entries(entries: list[_Entry], sort: str) -> None:
    """Within one health key, this must give the order of `_query_first_stores`."""
    sort_key = sort.removeprefix("-")

    def get_primary_key(entry: _Entry) -> tuple[int, int]:
        is_by_state = sort_key in ("state", "uptime")
        return entry.sort_value, TONES.index(entry.health.tone) if is_by_state else 0

    entries.sort(key=lambda entry: entry.store_id)
    entries.sort(key=lambda entry: entry.search_text, reverse=sort == "-name")
    entries.sort(key=get_primary_key, reverse=sort.startswith("-"))


def _load_rows(entries: Sequence[_Entry], now: datetime) -> list[OverviewRow]:
    ids_by_account = defaultdict(list)
    for entry in entries:
        ids_by_account[entry.account.id].append(entry.store_id)
    stores: dict[int, Store] = {}
    uptimes: dict[int, StoreUptime] = {}
    incidents: dict[int | None, IncidentGroup] = {}
    for account_id, store_ids in ids_by_account.items():
        with account_scope(account_id):
            query = select_stores().where(Store.id.in_(store_ids))
            stores |= {store.id: store for store in db.session.scalars(query)}
            uptimes |= _query_uptimes(store_ids, now)
            incidents |= _query_last_incidents(store_ids)
    return [
        OverviewRow(
            account, stores[id_], health, uptimes.get(id_, StoreUptime()), incidents.get(id_)
        )
        for id_, account, health, *_ in entries
        if id_ in stores
    ]


def _query_uptimes(store_ids: Collection[int], now: datetime) -> dict[int, StoreUptime]:
    account = get_current_account()
    uptimes = store_uptime.aggregate_by_store(
        dict.fromkeys(store_ids, account),
        _list_worst_component_monitors(store_ids),
        _get_first_day(now),
        now.astimezone(account.zone).date(),
        now,
    )
    return {
        store_id: _build_uptime([list(days.values()) for days in days_by_component.values()])
        for store_id, days_by_component in uptimes.items()
        if days_by_component
    }


def _get_first_day(now: datetime) -> date:
    return now.astimezone(get_current_account().zone).date() - timedelta(days=UPTIME_DAYS - 1)


def _build_uptime(days_by_component: Sequence[Sequence[UptimeCounters]]) -> StoreUptime:
    totals = [sum_counters(days) for days in days_by_component]
    worst = min(totals, key=lambda total: total.uptime or 0)
    return StoreUptime(
        worst.uptime,
        [get_uptime_tone(_get_min_uptime(day)) for day in zip(*days_by_component, strict=True)],
        timedelta(seconds=max(total.down_seconds for total in totals)),
        MonitorHistory.get_partial_coverage(worst, UPTIME_DAYS - 1),  # today is incomplete
    )


def _get_min_uptime(all_counters: Sequence[UptimeCounters]) -> float | None:
    ratios = [ratio for counters in all_counters if (ratio := counters.uptime) is not None]
    return min(ratios, default=None)


def _list_worst_component_monitors(store_ids: Collection[int]) -> Sequence[Monitor]:
    """Return each component's monitor with the most downtime that is not rolled up yet."""
    keys = Monitor.store_id, Monitor.component
    worst_ids = (
        select_for_account(Monitor)
        .with_only_columns(Monitor.id)
        .join(Monitor.state)
        .where(Monitor.store_id.in_(store_ids), Monitor.component.is_not(None))
        .ext(distinct_on(*keys))
        .order_by(*keys, MonitorState.down_seconds.desc(), MonitorState.status != Status.DOWN)
        .order_by(MonitorState.last_checked_at.desc().nulls_last())
    )
    monitor_ids = db.session.scalars(worst_ids).all()
    return db.session.scalars(select_for_account(Monitor).where(Monitor.id.in_(monitor_ids))).all()


def _select_negated_downtimes(now: datetime) -> Subquery:
    """Select minus the down seconds of each store's worst component. Reads only hours with any."""
    account_id = get_current_account_id()
    since = datetime.combine(_get_first_day(now), time.min, get_current_account().zone)
    rolled_up = select(
        StoreUptimeHour.store_id,
        StoreUptimeHour.component,
        StoreUptimeHour.hour,
        StoreUptimeHour.down_seconds,
    ).where(StoreUptimeHour.account_id == account_id, HAS_DOWNTIME, StoreUptimeHour.hour >= since)
    is_down = MonitorState.status == Status.DOWN
    ongoing_seconds = case(
        (
            is_down & (MonitorState.fresh_until >= now),
            func.extract("epoch", now - MonitorState.last_checked_at),
        ),
        else_=0,
    )
    pending = (
        select(
            Monitor.store_id,
            Monitor.component,
            func.date_trunc("hour", MonitorState.last_checked_at),
            MonitorState.down_seconds + cast(ongoing_seconds, BigInteger),
        )
        .join(Monitor.state)
        .where(MonitorState.account_id == account_id, (MonitorState.down_seconds > 0) | is_down)
        .where(MonitorState.last_checked_at >= since, Monitor.component.is_not(None))
    )
    rows = rolled_up.union_all(pending).subquery().c
    hours = select(rows.store_id, rows.component, func.max(rows.down_seconds).label("seconds"))
    by_hour = hours.group_by(rows.store_id, rows.component, rows.hour).subquery().c
    totals = select(by_hour.store_id, func.sum(by_hour.seconds).label("seconds"))
    by_component = totals.group_by(by_hour.store_id, by_hour.component).subquery().c
    value = cast(-func.max(by_component.seconds), BigInteger).label("value")
    return select(by_component.store_id, value).group_by(by_component.store_id).subquery()


def _select_start_times() -> Subquery:
    """Select the Unix time at which each store's last incident started."""
    value = cast(
        func.extract("epoch", _build_last_incident_aggregate(Incident.started_at)), BigInteger
    )
    query = select_for_account(Incident).with_only_columns(Incident.store_id, value.label("value"))
    return query.group_by(Incident.store_id).subquery()


def _query_last_incidents(store_ids: Collection[int]) -> dict[int | None, IncidentGroup]:
    group_id = _build_last_incident_aggregate(groups.GROUP_ID)
    query = select_for_account(Incident).with_only_columns(group_id)
    query = query.where(Incident.store_id.in_(store_ids)).group_by(Incident.store_id)
    group_ids = db.session.scalars(query).all()
    last_groups = groups.load_groups(group_ids) if group_ids else []
    return {group.incident.store_id: group for group in last_groups}


def _build_last_incident_aggregate(column: Any) -> Any:
    """Return the greatest `column` among a store's most severe open incidents, else among all."""
    is_open = Incident.resolved_at.is_(None)
    conditions = (
        is_open & (Incident.outage == OutageScope.FULL),
        is_open & Incident.component.is_not(None),
        is_open & Incident.topic.endswith(IncidentCategory.SELLING),
        is_open,
    )
    return func.coalesce(
        *(func.max(column).filter(where) for where in conditions), func.max(column)
    )
