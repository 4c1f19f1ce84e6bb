"""The check intervals during a campaign."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import case, func, select

from app.accounts.models import Account
from app.accounts.plans import PLANS, Plan
from app.core.db import db
from app.monitoring.kinds.base import AnyMonitorKind
from app.monitoring.kinds.registry import RUNNABLE_KINDS
from app.monitoring.models import Monitor
from app.monitoring.settings import get_monitoring_settings
from app.monitoring.validation import get_min_interval

MAX_SPEEDUP = 3
# The rest of a host's quota is left for confirmation checks and stock fetches.
_MAX_QUOTA_SHARE = 0.75


class MonitorGroup(NamedTuple):
    """An account's active monitors with the same host, kind and configured interval."""

    kind: AnyMonitorKind
    interval_seconds: int
    monitor_count: int


class HostSchedule(NamedTuple):
    plan: Plan
    speedup: int
    groups: Sequence[MonitorGroup]


def compute_interval(kind: AnyMonitorKind, interval_seconds: int, plan: Plan, speedup: int) -> int:
    """Divide the interval of a kind on the purchase path by `speedup`, within the plan."""
    divisor = speedup if kind.is_on_purchase_path else 1
    return max(interval_seconds // divisor, get_min_interval(kind, plan))


def choose_speedup(groups: Sequence[MonitorGroup], plan: Plan, requests_per_minute: int) -> int:
    """Return the largest speedup at which one host's `groups` fit in `requests_per_minute`.

    Checks over the quota would be deferred, and their monitors would become unknown.
    """
    for speedup in range(MAX_SPEEDUP, 1, -1):
        request_rate = sum(
            60 * count * kind.requests_per_check / compute_interval(kind, interval, plan, speedup)
            for kind, interval, count in groups
        )
        if plan.can_exceed_host_quota or request_rate <= requests_per_minute * _MAX_QUOTA_SHARE:
            return speedup
    return 1


def query_host_schedules(
    account_ids: Collection[int], hosts: Collection[str] | None = None
) -> dict[tuple[int, str], HostSchedule]:
    """Return the schedules by `(account_id, host)`, for `hosts` or for all of them.

    Without `hosts`, an account with no host quota has one schedule, whose host is empty.
    """
    exempt_plans = [name for name, plan in PLANS.items() if plan.can_exceed_host_quota]
    merged_host = case((Account.plan.in_(exempt_plans), ""), else_=Monitor.host).label("quota_host")
    host_key = merged_host if hosts is None else Monitor.host
    keys = Monitor.account_id, host_key, Account.plan, Monitor.kind, Monitor.interval_seconds
    query = (
        select(*keys, func.count())
        .join(Account, Account.id == Monitor.account_id)
        .where(Monitor.account_id.in_(account_ids), ~(Monitor.paused | Monitor.over_plan))
        .where(Monitor.kind.in_(RUNNABLE_KINDS))
        .group_by(*keys)
    )
    if hosts is not None:
        query = query.where(Monitor.host.in_(hosts))
    groups_by_host = defaultdict(list)
    for account_id, host, plan_name, kind_name, interval, count in db.session.execute(query):
        group = MonitorGroup(RUNNABLE_KINDS[kind_name], interval, count)
        groups_by_host[account_id, host, PLANS[plan_name]].append(group)
    quota = get_monitoring_settings().host_requests_per_minute
    return {
        (account_id, host): HostSchedule(plan, choose_speedup(groups, plan, quota), groups)
        for (account_id, host, plan), groups in groups_by_host.items()
    }
