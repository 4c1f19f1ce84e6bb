"""The uptime of a store's components, which outlives the monitors that measured it."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta

from sqlalchemy import Select, func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import aliased

from app.accounts.models import Account
from app.accounts.permissions import get_current_account
from app.core.db import db
from app.incidents.models import Incident, StoreComponent
from app.monitoring.history.counters import SECONDS_PER_HOUR, UptimeCounters
from app.monitoring.history.queries import get_pending_counters
from app.monitoring.models import Monitor, MonitorState, StoreUptimeHour

MAX_COMPONENT_MONITORS = 30
# No check can end the failure of a deleted monitor, so it expires.
_DELETED_FAILURE_RETENTION = timedelta(days=1)

# Whether a monitor was deleted or left the component in the hour of `monitor_hours`.
_HAS_REMOVED_MONITOR_SQL = """EXISTS (
    SELECT FROM store_uptime_hours stored
    WHERE store_id = store.id AND component = name AND hour = monitor_hours.hour
        AND NOT EXISTS (
            SELECT FROM monitors WHERE id = stored.monitor_id AND component = stored.component)
        AND NOT EXISTS (
            SELECT FROM store_uptime_hours
            WHERE store_id = store.id AND component = name AND monitor_id = stored.monitor_id
                AND hour = monitor_hours.hour + interval '1 hour')
)"""
# Within an hour, a removed monitor and its replacement add up. Otherwise the monitors are
# concurrent, and the worst counts. Naming each component lets the primary key bound the hours.
_DAILY_SECONDS_SQL = text(f"""
WITH pending AS MATERIALIZED (
    SELECT * FROM json_to_recordset(CAST(:pending_rows AS json)) AS pending(
        store_id bigint, component text, hour timestamptz, up_seconds int, down_seconds int)
)
SELECT store.id, name, day, up, down
FROM unnest(CAST(:store_ids AS bigint[]), CAST(:account_ids AS bigint[]), CAST(:zones AS text[]),
            CAST(:starts AS timestamptz[])) AS store(id, account_id, zone, since),
    unnest(CAST(:components AS text[])) AS name,
    LATERAL (
        SELECT CAST(timezone(zone, hour) AS date) AS day,
            CAST(sum(total - greatest(max_down, total - up)) AS bigint) AS up,
            CAST(sum(greatest(max_down, total - up)) AS bigint) AS down
        FROM (
            SELECT hour, sum(up_seconds) AS up, max(down_seconds) AS max_down,
                CASE WHEN max(up_seconds + down_seconds) < {SECONDS_PER_HOUR}
                        AND {_HAS_REMOVED_MONITOR_SQL}
                    THEN least(sum(up_seconds + down_seconds), {SECONDS_PER_HOUR})
                    ELSE max(up_seconds + down_seconds) END AS total
            FROM (
                SELECT hour, up_seconds, down_seconds FROM store_uptime_hours
                WHERE account_id = store.account_id AND store_id = store.id AND component = name
                    AND hour >= since
                UNION ALL
                SELECT hour, up_seconds, down_seconds FROM pending
                WHERE store_id = store.id AND component = name
            ) monitor_hours
            GROUP BY hour
        ) hours GROUP BY 1
    ) days
""")


type UptimeByComponent = dict[StoreComponent, dict[date, UptimeCounters]]


def list_component_monitors(store_id: int) -> Sequence[Monitor]:
    """Return the monitors of the store's components, active ones first."""
    return query_component_monitors({store_id: get_current_account()})


def query_component_monitors(accounts_by_store: Mapping[int, Account]) -> Sequence[Monitor]:
    """Like `list_component_monitors`, for the stores whose ids are in `accounts_by_store`."""
    position = func.row_number().over(
        partition_by=Monitor.store_id, order_by=(Monitor.paused | Monitor.over_plan, Monitor.id)
    )
    ranked = (
        select(Monitor.id, position.label("position"))
        .where(
            Monitor.account_id.in_({account.id for account in accounts_by_store.values()}),
            Monitor.store_id.in_(list(accounts_by_store)),
            Monitor.component.is_not(None),
        )
        .subquery()
    )
    query = select(Monitor).join(ranked, ranked.c.id == Monitor.id)
    query = query.where(ranked.c.position <= MAX_COMPONENT_MONITORS)
    return db.session.scalars(query.order_by(ranked.c.position)).all()


_OTHER_MONITOR = aliased(Monitor)  # shared, because a new alias takes milliseconds to first use


def select_unwatched_failures(account_ids: Collection[int]) -> Select[Monitor]:
    """Select the component monitors that were stopped during an outage, and not checked since.

    Only an active monitor with the same kind, URL and config can show the recovery instead.
    """
    has_unwatched_outage = select(Incident.id).where(
        Incident.account_id == Monitor.account_id,
        Incident.monitor_id == Monitor.id,
        Incident.component == Monitor.component,
        Incident.unwatched,
        Incident.resolved_at >= MonitorState.last_checked_at,
    )
    other = _OTHER_MONITOR
    has_replacement = select(other.id).where(
        other.account_id == Monitor.account_id,
        other.store_id == Monitor.store_id,
        other.kind == Monitor.kind,
        other.target == Monitor.target,
        other.config == Monitor.config,
        other.id != Monitor.id,
        ~(other.paused | other.over_plan),
    )
    query = (
        select(Monitor)
        .join(Monitor.state)
        .where(Monitor.account_id.in_(account_ids), MonitorState.reason.is_(None))
    )
    return query.where(has_unwatched_outage.exists(), ~has_replacement.exists())


def select_deleted_failures(account_ids: Collection[int], now: datetime) -> Select[Incident]:
    """Select the recent outages whose monitor was deleted, and not replaced by a newer one.

    An older monitor of the component passed during the outage, so it cannot show the recovery.
    """
    has_own_or_newer_monitor = select(Monitor.id).where(
        Monitor.account_id == Incident.account_id,
        Monitor.store_id == Incident.store_id,
        (Monitor.id == Incident.monitor_id)
        | ((Monitor.component == Incident.component) & (Monitor.created_at > Incident.started_at)),
    )
    return select(Incident).where(
        Incident.account_id.in_(account_ids),
        Incident.unwatched,
        Incident.component.is_not(None),
        Incident.resolved_at > now - _DELETED_FAILURE_RETENTION,
        ~has_own_or_newer_monitor.exists(),
    )


def save_pending_uptime(monitor: Monitor, component: StoreComponent, now: datetime) -> None:
    """Store the counters that the next check would roll up, as `monitor` leaves `component`."""
    for hour, counters in get_pending_counters(monitor, now).items():
        seconds = {"up_seconds": counters.up_seconds, "down_seconds": counters.down_seconds}
        statement = insert(StoreUptimeHour).values(
            account_id=monitor.account_id,
            store_id=monitor.store_id,
            component=component,
            hour=hour,
            monitor_id=monitor.id,
            **seconds,
        )
        db.session.execute(
            statement.on_conflict_do_update(constraint="store_uptime_hours_pkey", set_=seconds)
        )


def aggregate_by_component(
    store_id: int, monitors: Iterable[Monitor], first_day: date, last_day: date, now: datetime
) -> UptimeByComponent:
    """Return each day's uptime in the account's zone, for the components with any history.

    `monitors` are the store's current ones, whose latest counters are not rolled up yet.
    """
    accounts_by_store = {store_id: get_current_account()}
    return aggregate_by_store(accounts_by_store, monitors, first_day, last_day, now)[store_id]


def aggregate_by_store(
    accounts_by_store: Mapping[int, Account],
    monitors: Iterable[Monitor],
    first_day: date,
    last_day: date,
    now: datetime,
) -> dict[int, UptimeByComponent]:
    """Like `aggregate_by_component`, by the store ids in `accounts_by_store`."""
    days = [first_day + timedelta(days=n) for n in range((last_day - first_day).days + 1)]
    totals: dict[tuple[int, StoreComponent], dict[date, UptimeCounters]] = defaultdict(
        lambda: {day: UptimeCounters() for day in days}
    )
    rows = _query_daily_seconds(accounts_by_store, first_day, _merge_pending_hours(monitors, now))
    for store_id, component, day, up_seconds, down_seconds in rows:
        if first_day <= day <= last_day and (up_seconds or down_seconds):
            counters = totals[store_id, component][day]
            counters.up_seconds += up_seconds
            counters.down_seconds += down_seconds
    return {
        store_id: {
            component: totals[store_id, component]
            for component in StoreComponent
            if (store_id, component) in totals
        }
        for store_id in accounts_by_store
    }


def _merge_pending_hours(monitors: Iterable[Monitor], now: datetime) -> list[dict[str, object]]:
    """Return one row per store, component and hour. `monitors` are concurrent: the worst counts."""
    counters_by_key = defaultdict(list)
    for monitor in monitors:
        if monitor.component:
            for hour, counters in get_pending_counters(monitor, now).items():
                counters_by_key[monitor.store_id, monitor.component, hour].append(counters)
    rows: list[dict[str, object]] = []
    for (store_id, component, hour), members in counters_by_key.items():
        down = max(counters.down_seconds for counters in members)
        total = max(counters.up_seconds + counters.down_seconds for counters in members)
        key = {"store_id": store_id, "component": component, "hour": hour.isoformat()}
        rows.append(key | {"up_seconds": total - down, "down_seconds": down})
    return rows


def _query_daily_seconds(
    accounts_by_store: Mapping[int, Account], first_day: date, pending_rows: list[dict[str, object]]
) -> list[tuple[int, StoreComponent, date, int, int]]:
    """Return `(store_id, component, day, up_seconds, down_seconds)` rows."""
    accounts = accounts_by_store.values()
    params = {
        "store_ids": list(accounts_by_store),
        "account_ids": [account.id for account in accounts],
        "zones": [account.time_zone for account in accounts],
        "starts": [datetime.combine(first_day, time.min, account.zone) for account in accounts],
        "components": [component.value for component in StoreComponent],
        "pending_rows": json.dumps(pending_rows),
    }
    rows = db.session.execute(_DAILY_SECONDS_SQL, params)
    return [
        (store_id, StoreComponent(name), day, up, down) for store_id, name, day, up, down in rows
    ]
