"""Queries of an account's monitors by severity, and of the engine's health for the operator."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from sqlalchemy import ColumnElement, Select, case, func, select, union

from app.accounts.models import Account, Store
from app.accounts.stores import build_search_filter, select_stores
from app.core import clock
from app.core.db import count_rows, db, match_any_id
from app.core.pagination import Page
from app.core.tenancy import get_current_account_id
from app.monitoring.models import Monitor, MonitorState, NetworkFault, Status
from app.monitoring.reasons.common import HOST_QUOTA_EXCEEDED
from app.monitoring.services import select_monitors

PAUSED = "paused"
STATUS_GROUPS = (*Status, PAUSED)
HEALTHY_RANK = STATUS_GROUPS.index(Status.HEALTHY)
# Below this many monitors per candidate, sorting them all is cheaper than `_select_ids_by_store`.
_MIN_SPARSE_RATIO = 10


@dataclass(frozen=True)
class MonitorFilters:
    search: str = ""
    store_id: int | None = None

    def select_monitor_ids(self, joins_monitor: bool = False) -> Select[int]:
        """Select from the states of the matching monitors, joining `Monitor` only if needed."""
        query = select(MonitorState.monitor_id)
        query = query.where(MonitorState.account_id == get_current_account_id())
        if joins_monitor or self.search or self.store_id is not None:
            query = query.join(Monitor, Monitor.id == MonitorState.monitor_id)
            query = query.where(*self.build_conditions())
        return query

    def build_conditions(self) -> list[ColumnElement[bool]]:
        conditions = [Monitor.account_id == get_current_account_id()]
        if self.search:
            texts = (Monitor.name, Monitor.url)
            name, url = (text.icontains(self.search, autoescape=True) for text in texts)
            store_ids = select_stores().with_only_columns(Store.id).order_by(None)
            store_ids = store_ids.where(build_search_filter(self.search))
            # The cheapest condition comes first.
            conditions.append(Monitor.store_id.in_(store_ids) | name | url)
        if self.store_id is not None:
            conditions.append(Monitor.store_id == self.store_id)
        return conditions


def count_monitors_by_group(filters: MonitorFilters, now: datetime) -> dict[str, int]:
    """Down, degraded, unknown, healthy and paused, in that order."""
    columns = build_group_rank(now).label("rank"), func.count()
    query = filters.select_monitor_ids().with_only_columns(*columns, maintain_column_froms=True)
    counts_by_rank = dict(db.session.execute(query.group_by("rank")).all())
    return {group: counts_by_rank.get(rank, 0) for rank, group in enumerate(STATUS_GROUPS)}


def paginate_by_severity(
    filters: MonitorFilters,
    counts: dict[str, int],
    group: str | None,
    page: int,
    now: datetime,
    by_store: bool = False,
) -> Page[Monitor]:
    """Return a page of monitors, worst first. Only ids and ranks are sorted.

    With `by_store`, a store's monitors are adjacent, and stores are ordered by their worst one.
    """
    limit, rank, total = 50, build_group_rank(now), sum(counts.values())
    not_healthy_count = total - counts[Status.HEALTHY]
    is_sparse = not not_healthy_count or total > _MIN_SPARSE_RATIO * (not_healthy_count + limit)
    if by_store and is_sparse and group in (None, Status.HEALTHY):
        ranked = _select_ids_by_store(filters, not_healthy_count, page * limit, bool(group), now)
    else:
        ranked = filters.select_monitor_ids(joins_monitor=by_store)
        if by_store:
            store_rank = func.min(rank).over(partition_by=Monitor.store_id)
            ranked = ranked.order_by(store_rank, Monitor.store_id)
        if group:
            ranked = ranked.where(rank == STATUS_GROUPS.index(group))
        ranked = ranked.order_by(rank, MonitorState.monitor_id)
    ids = db.session.scalars(ranked.limit(limit).offset((page - 1) * limit)).all()
    monitors = db.session.scalars(select_monitors().where(Monitor.id.in_(ids))).all()
    total = counts[group] if group else total
    return Page(sorted(monitors, key=lambda monitor: ids.index(monitor.id)), total, page, limit)


def _select_ids_by_store(
    filters: MonitorFilters,
    not_healthy_count: int,
    row_count: int,
    is_healthy_only: bool,
    now: datetime,
) -> Select[int]:
    """Select monitor ids by store, worst store first. Only the first `row_count` are complete.

    Healthy stores sort by id, so only their first monitors are candidates, and an index has those.
    """
    matches = select(Monitor.id, Monitor.store_id).where(*filters.build_conditions())
    in_store_order = matches.order_by(Monitor.store_id, Monitor.id)
    if not not_healthy_count:
        return in_store_order.with_only_columns(Monitor.id)
    states = (
        select(MonitorState.monitor_id, build_group_rank(now).label("rank"))
        .where(MonitorState.account_id == get_current_account_id(), build_not_healthy_filter(now))
        .cte()
    )
    store_ids = select(Monitor.store_id).join(states, states.c.monitor_id == Monitor.id)
    candidates = union(
        in_store_order.limit(row_count + not_healthy_count),
        matches.where(match_any_id(Monitor.store_id, store_ids.distinct())),
    ).subquery()
    rank = func.coalesce(states.c.rank, HEALTHY_RANK)
    store_rank = func.min(rank).over(partition_by=candidates.c.store_id)
    query = select(candidates.c.id).outerjoin(states, states.c.monitor_id == candidates.c.id)
    if is_healthy_only:
        query = query.where(rank == HEALTHY_RANK)
    return query.order_by(store_rank, candidates.c.store_id, rank, candidates.c.id)


def group_by_store(monitors: Sequence[Monitor]) -> list[tuple[Store, list[Monitor]]]:
    """Pair each run of adjacent `monitors` that share a store with that store."""
    query = select_stores().where(Store.id.in_({monitor.store_id for monitor in monitors}))
    stores = {store.id: store for store in db.session.scalars(query)}
    runs = groupby(monitors, key=lambda monitor: monitor.store_id)
    return [(stores[store_id], list(run)) for store_id, run in runs if store_id in stores]


def build_group_rank(now: datetime) -> ColumnElement[int]:
    return case(
        (MonitorState.due_at.is_(None), STATUS_GROUPS.index(PAUSED)),
        (_build_stale_filter(now), STATUS_GROUPS.index(Status.UNKNOWN)),
        *(
            (MonitorState.status == status, STATUS_GROUPS.index(status))
            for status in reversed(Status)
        ),
    )


def build_not_healthy_filter(now: datetime) -> ColumnElement[bool]:
    """Match the states whose `build_group_rank` is not `HEALTHY_RANK`."""
    is_paused = MonitorState.due_at.is_(None)
    return (MonitorState.status != Status.HEALTHY) | is_paused | _build_stale_filter(now)


def _build_stale_filter(now: datetime) -> ColumnElement[bool]:
    """The SQL form of `Monitor.is_stale`."""
    is_future_dated = MonitorState.last_checked_at > now + clock.MAX_SKEW
    return (MonitorState.fresh_until < now) | is_future_dated


def count_stale_monitors(now: datetime) -> int:
    """Count the stale monitors that the engine should be checking. Call it under `all_accounts`."""
    return count_rows(
        select(MonitorState.monitor_id)
        .join(Account, Account.id == MonitorState.account_id)
        .where(MonitorState.due_at.is_not(None), Account.suspended_at.is_(None))
        .where(MonitorState.reason.is_distinct_from(HOST_QUOTA_EXCEEDED.code))
        .where(_build_stale_filter(now))
    )


def measure_check_backlog(now: datetime) -> tuple[int, float]:
    """Return the number of due monitors and the oldest one's delay in seconds.

    Call it under `all_accounts`.
    """
    ready_at = func.greatest(MonitorState.due_at, MonitorState.leased_until)
    waiting, oldest = db.session.execute(
        select(func.count(), func.min(ready_at))
        .join(Account, Account.id == MonitorState.account_id)
        .where(MonitorState.due_at <= now, ready_at <= now, Account.suspended_at.is_(None))
    ).one()
    return waiting, (now - oldest).total_seconds() if oldest else 0.0


def list_network_faults(since: datetime, until: datetime) -> Sequence[NetworkFault]:
    """Return the faults that overlap the period. Call it under `all_accounts`."""
    lasted = NetworkFault.ended_at.is_(None) | (NetworkFault.ended_at > since)
    overlapping = select(NetworkFault).where(NetworkFault.started_at <= until, lasted)
    return db.session.scalars(overlapping.order_by(NetworkFault.started_at)).all()
