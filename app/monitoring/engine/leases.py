"""Leases the due monitors of all accounts, within each host's quota of requests per minute.

It uses raw SQL because it runs for every check. A host that a check is redirected to has a quota
too, or many monitors could be pointed at one site through redirects.
"""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache
from urllib.parse import urlsplit

from app.accounts.plans import PLANS
from app.core import clock
from app.core.db import db, get_driver_connection
from app.core.tenancy import all_accounts
from app.monitoring.campaigns.discounts import ExpectedDiscount
from app.monitoring.engine.campaigns import apply_campaigns
from app.monitoring.engine.executors.base import CheckRequest
from app.monitoring.history.counters import UptimeCounters
from app.monitoring.kinds.base import AnyMonitorKind
from app.monitoring.kinds.registry import RUNNABLE_KINDS
from app.monitoring.models import CheckSample
from app.monitoring.policy import CheckPolicy
from app.monitoring.reasons.common import HOST_QUOTA_EXCEEDED
from app.monitoring.settings import get_monitoring_settings
from app.monitoring.transitions import HealthState
from app.monitoring.validation import get_min_interval

# Short, so that a dead runner's monitors are checked again within their interval plus 30 s.
LEASE_DURATION = timedelta(seconds=15)
# More than `_MAX_LATE_CHECKS` late checks indicate a stall, so they are spread out again.
_LATE_THRESHOLD, _MAX_LATE_CHECKS = timedelta(seconds=10), 50
# The rate is about a third of one worker's capacity. The rest is for checks that are on time.
_MIN_CATCH_UP_SECONDS, _CATCH_UP_REQUESTS_PER_SECOND = 45, 150
_MAX_CATCH_UP_INTERVAL_SHARE = 0.75
# When a runner has few free slots, a follow-up that has waited this long is leased in its turn.
FOLLOW_UP_AGING_DELAY = timedelta(seconds=45)

# Continues a query whose `due` clause has locked the rows to lease.
_LEASE_ROWS_SQL = f"""
leased AS (
    UPDATE monitor_states s SET lease = %(lease)s, leased_until = %(until)s
    FROM due WHERE s.monitor_id = due.monitor_id RETURNING s.*, ready_at
)
SELECT s.monitor_id, s.account_id, store_id, lease, name, target, host, config::text, secrets,
    (SELECT crawler_signature FROM stores WHERE id = store_id), kind_state::text, preceding_checks,
    ready_at, due_at, last_checked_at, fresh_until, changed_at, alerted_at, is_follow_up,
    kind, plan, interval_seconds, failures_to_open, successes_to_recover, timeout_ms, slow_ms,
    {", ".join(HealthState.__struct_fields__)}, {", ".join(UptimeCounters.__struct_fields__)}
FROM leased s, LATERAL (
    SELECT m.*, plan FROM monitors m JOIN accounts a ON a.id = m.account_id
    WHERE m.id = s.monitor_id OFFSET 0
) m ORDER BY due_at
"""
_IS_ACCOUNT_ACTIVE_SQL = (
    "s.account_id NOT IN (SELECT id FROM accounts WHERE suspended_at IS NOT NULL)"
)
# The kind is a subquery so that it is looked up for due rows only. A kind that this release does
# not know is left to the workers of the release that does.
_LEASE_DUE_SQL = f"""
WITH candidates AS (
    SELECT monitor_id, due_at, greatest(due_at, leased_until) AS ready_at, is_follow_up
    FROM monitor_states s
    WHERE due_at <= %(now)s AND (leased_until IS NULL OR leased_until <= %(now)s)
      AND {_IS_ACCOUNT_ACTIVE_SQL}
      AND (SELECT kind FROM monitors WHERE id = s.monitor_id) = ANY(%(kinds)s::text[])
    ORDER BY is_follow_up AND (due_at < %(aged_before)s) IS NOT TRUE, due_at
    LIMIT %(limit)s FOR NO KEY UPDATE SKIP LOCKED
), due AS (
    SELECT * FROM candidates WHERE NOT is_follow_up
    UNION ALL (SELECT * FROM candidates WHERE is_follow_up ORDER BY due_at LIMIT %(max_follow_ups)s)
), {_LEASE_ROWS_SQL}
"""
_TAKE_OVER_LEASE_SQL = f"""
WITH due AS (
    SELECT monitor_id, due_at AS ready_at FROM monitor_states
    WHERE monitor_id = %(monitor_id)s AND due_at IS NOT NULL FOR NO KEY UPDATE
), {_LEASE_ROWS_SQL}
"""
# Defers every late check, shortest interval first. The hash separates the monitors of one store.
_SPREAD_LATE_SQL = f"""
WITH late AS (
    SELECT monitor_id, interval_seconds,
        (%(request_counts)s::int[])[array_position(%(kinds)s::text[], kind)] AS request_count
    FROM monitor_states s JOIN monitors m ON m.id = monitor_id
    WHERE due_at IS NOT NULL AND greatest(due_at, leased_until) < %(on_time)s
      AND kind = ANY(%(kinds)s::text[]) AND {_IS_ACCOUNT_ACTIVE_SQL} AND NOT is_follow_up
    FOR NO KEY UPDATE OF s SKIP LOCKED
), delays AS (
    SELECT monitor_id, least(
        sum(request_count) OVER (ORDER BY interval_seconds, hashint8(monitor_id))::float / least(
            sum(request_count) OVER ()::float / {_MIN_CATCH_UP_SECONDS}, %(max_rate)s
        ),
        cume_dist() OVER (PARTITION BY interval_seconds ORDER BY hashint8(monitor_id))
            * interval_seconds * {_MAX_CATCH_UP_INTERVAL_SHARE}
    ) AS seconds FROM late
)
UPDATE monitor_states s SET lease = NULL, leased_until = %(now)s + make_interval(secs => seconds)
FROM delays WHERE s.monitor_id = delays.monitor_id
"""
_CONSUME_QUOTA_SQL = """
INSERT INTO host_quotas AS b
SELECT host, %s, requests FROM unnest(%s::text[], %s::int[]) AS added(host, requests) ORDER BY host
ON CONFLICT (host) DO UPDATE SET minute = excluded.minute,
    requests = excluded.requests + CASE b.minute WHEN excluded.minute THEN b.requests ELSE 0 END
RETURNING host, requests
"""
_UPDATE_LEASES_SQL = """
UPDATE monitor_states s SET leased_until = renewed.until, lease = CASE WHEN %s THEN s.lease END
FROM unnest(%s::bigint[], %s::bigint[], %s::timestamptz[]) AS renewed(id, lease, until)
WHERE s.monitor_id = renewed.id AND s.lease = renewed.lease
"""
_MARK_OVER_QUOTA_SQL = """
UPDATE monitor_states SET reason = %s, detail = NULL, status = 'unknown'
WHERE monitor_id = ANY(%s) AND (fresh_until IS NULL OR fresh_until < %s)
"""


@dataclass(slots=True)
class LeasedMonitor:
    """A monitor and its state as they were when leased."""

    id: int
    account_id: int
    store_id: int
    lease: int
    name: str
    url: str
    host: str
    config: str
    secrets: bytes | None
    crawler_signature: bytes | None
    kind_state: str
    preceding_checks: list[CheckSample] | None
    ready_at: datetime
    due_at: datetime
    last_checked_at: datetime | None
    fresh_until: datetime | None
    changed_at: datetime | None
    alerted_at: datetime | None
    is_follow_up: bool
    kind: AnyMonitorKind
    is_quota_limited: bool
    policy: CheckPolicy
    health: HealthState
    counters: UptimeCounters
    leased_until: datetime
    discount: ExpectedDiscount | None = None

    def build_request(self, now: datetime) -> CheckRequest:
        return CheckRequest(
            self.id,
            self.lease,
            self.kind.name,
            self.url,
            self.host,
            self.config,
            self.secrets,
            self.kind_state,
            now,
            self.policy.timeout_ms,
            self.is_quota_limited,
            account_id=self.account_id,
            discount=self.discount,
            crawler_signature=self.crawler_signature,
        )


class HostQuotaCache:
    """A runner's copy of this minute's request counts, so that a redirect needs no query.

    It is updated by each lease and by `flush_pending`, which the runner calls after each poll.
    Between two updates it misses what other workers consumed.
    """

    def __init__(self) -> None:
        self._minute: datetime | None = None
        self._request_counts: dict[str, int] = {}
        self._pending_counts: Counter[str] = Counter()

    def consume_quota(self, host: str, request_count: int) -> bool:
        """Count `request_count` requests to `host`, and return whether they may be sent."""
        self._advance_minute(clock.now())
        used_count = self._request_counts.get(host, 0) + self._pending_counts[host]
        self._pending_counts[host] += request_count
        return used_count < get_monitoring_settings().host_requests_per_minute

    def add_requests(self, request_counts: Counter[str], now: datetime) -> dict[str, int]:
        """Add `request_counts` in the caller's transaction, and return the hosts' new totals."""
        totals = _increment_host_counts(request_counts, now)
        self._advance_minute(now)
        self._request_counts |= totals
        return totals

    def flush_pending(self) -> None:
        """Commit the requests that `consume_quota` has counted."""
        if self._pending_counts:
            with all_accounts():
                self.add_requests(self._pending_counts, clock.now())
                db.session.commit()
            self._pending_counts.clear()

    def _advance_minute(self, now: datetime) -> None:
        if (minute := now.replace(second=0, microsecond=0)) != self._minute:
            self._minute, self._request_counts = minute, {}


def lease_due_monitors(
    now: datetime,
    limit: int,
    kind_names: list[str],
    host_quotas: HostQuotaCache,
    max_follow_ups: int | None = None,
) -> list[LeasedMonitor]:
    """Lease up to `limit` monitors of `kind_names`. Call it under `all_accounts`, and commit.

    Follow-ups are leased last, and at most `max_follow_ups` of them.
    """
    # Otherwise, aged follow-ups beyond `max_follow_ups` would displace the other candidates.
    has_few_slots = max_follow_ups is not None and limit <= max_follow_ups
    monitors = _acquire_leases(
        _LEASE_DUE_SQL,
        now,
        limit=limit,
        kinds=kind_names,
        max_follow_ups=max_follow_ups,
        aged_before=now - FOLLOW_UP_AGING_DELAY if has_few_slots else None,
    )
    return _apply_host_quotas(_spread_late_checks(monitors, kind_names, now), host_quotas, now)


def take_over_lease(monitor_id: int, now: datetime) -> LeasedMonitor | None:
    """Lease an active monitor even if it is leased or not due. Call it under `all_accounts`."""
    return next(iter(_acquire_leases(_TAKE_OVER_LEASE_SQL, now, monitor_id=monitor_id)), None)


def renew_leases(monitors: Sequence[LeasedMonitor], now: datetime) -> None:
    for monitor in monitors:
        monitor.leased_until = now + LEASE_DURATION
    _update_leases(monitors, keep_lease=True)


def release_leases(monitors: Sequence[LeasedMonitor], now: datetime) -> None:
    for monitor in monitors:
        monitor.leased_until = now
    _update_leases(monitors)


def get_external_host(url: str, own_host: str) -> str | None:
    """Return the host of `url`, or None if it is `own_host`, with or without `www.`."""
    host = urlsplit(url).hostname or ""
    return None if host.removeprefix("www.") == own_host.removeprefix("www.") else host


def consume_host_quota(host: str, request_count: int) -> int:
    """Count requests to `host`, commit, and return its earlier count for this minute."""
    with all_accounts():
        total = _increment_host_counts(Counter({host: request_count}), clock.now())[host]
        db.session.commit()
    return total - request_count


def _increment_host_counts(request_counts: Counter[str], now: datetime) -> dict[str, int]:
    minute = now.replace(second=0, microsecond=0)
    params = minute, list(request_counts), list(request_counts.values())
    return dict(get_driver_connection().execute(_CONSUME_QUOTA_SQL, params).fetchall())


def _acquire_leases(statement: str, now: datetime, **params: object) -> list[LeasedMonitor]:
    until = now + LEASE_DURATION
    params |= {"now": now, "until": until, "lease": random.getrandbits(62)}
    # Not prepared: a plan made while the table was small would be kept when it is large.
    cursor = get_driver_connection().execute(statement, params, prepare=False, binary=True)
    monitors = [
        LeasedMonitor(
            *row[:19],
            *_resolve_kind_and_policy(*row[19:26]),
            HealthState(*row[26:35]),
            UptimeCounters(*row[35:]),
            until,
        )  # type: ignore[call-arg]
        for row in cursor.fetchall()
    ]
    apply_campaigns(monitors, now)
    return monitors


@lru_cache(1024)
def _resolve_kind_and_policy(
    kind: str, plan_name: str, interval: int, *policy_values: int
) -> tuple[AnyMonitorKind, bool, CheckPolicy]:
    """Apply the plan at lease time, so that a downgrade slows monitors without rewriting them."""
    plan = PLANS[plan_name]
    is_quota_limited = (
        not plan.can_exceed_host_quota and RUNNABLE_KINDS[kind].requests_per_check > 0
    )
    return (
        RUNNABLE_KINDS[kind],
        is_quota_limited,
        CheckPolicy(max(interval, get_min_interval(RUNNABLE_KINDS[kind], plan)), *policy_values),
    )


def _spread_late_checks(
    monitors: list[LeasedMonitor], kind_names: list[str], now: datetime
) -> list[LeasedMonitor]:
    """Return the `monitors` to check now. After a stall, defer the whole backlog in one query."""
    on_time = now - _LATE_THRESHOLD

    def is_late(monitor: LeasedMonitor) -> bool:
        return monitor.ready_at < on_time and not monitor.is_follow_up

    late = list(filter(is_late, monitors))
    if len(late) <= _MAX_LATE_CHECKS:
        return monitors
    for monitor in late:
        monitor.leased_until = monitor.ready_at
    _update_leases(late)
    request_counts = [RUNNABLE_KINDS[name].requests_per_check or 1 for name in kind_names]
    params: dict[str, object] = {"now": now, "on_time": on_time, "kinds": kind_names}
    params |= {"request_counts": request_counts, "max_rate": _CATCH_UP_REQUESTS_PER_SECOND}
    get_driver_connection().execute(_SPREAD_LATE_SQL, params, prepare=False)
    return [monitor for monitor in monitors if not is_late(monitor)]


def _apply_host_quotas(
    monitors: list[LeasedMonitor], host_quotas: HostQuotaCache, now: datetime
) -> list[LeasedMonitor]:
    """Return the monitors within their host's quota, and defer the others to the next minute."""
    request_counts: Counter[str] = Counter()
    for monitor in monitors:
        if monitor.is_quota_limited:
            request_counts[monitor.host] += monitor.kind.requests_per_check
    if not request_counts:
        return monitors
    minute, settings = now.replace(second=0, microsecond=0), get_monitoring_settings()
    totals = host_quotas.add_requests(request_counts, now).items()
    remaining = {
        host: settings.host_requests_per_minute - total + request_counts[host]
        for host, total in totals
    }
    admitted, waiting = [], []
    for monitor in monitors:
        if monitor.is_quota_limited and remaining[monitor.host] <= 0:
            # Preserves their order without starting them all at the top of the minute.
            stagger = max(monitor.due_at - minute, timedelta()) / 4
            monitor.leased_until = minute + timedelta(minutes=1) + stagger
            waiting.append(monitor)
            continue
        if monitor.is_quota_limited:
            remaining[monitor.host] -= monitor.kind.requests_per_check
        admitted.append(monitor)
    if waiting:
        _update_leases(waiting)
        get_driver_connection().execute(
            _MARK_OVER_QUOTA_SQL,
            (HOST_QUOTA_EXCEEDED.code, [monitor.id for monitor in waiting], now),
        )
    return admitted


def _update_leases(monitors: Sequence[LeasedMonitor], keep_lease: bool = False) -> None:
    if monitors:
        columns = zip(
            *((monitor.id, monitor.lease, monitor.leased_until) for monitor in monitors),
            strict=True,
        )
        get_driver_connection().execute(
            _UPDATE_LEASES_SQL, (keep_lease, *map(list, columns)), prepare=False
        )
