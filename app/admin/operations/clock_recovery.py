"""Repairs the stored times after a clock that ran ahead has been corrected.

Work that was scheduled under such a clock would wait until the real time caught up. The scheduler
therefore stores a watermark: the latest time that any process has reported. A watermark in the
future that no longer advances means that the clock was set back.
"""

import time
from datetime import datetime, timedelta

import structlog
from sqlalchemy import Column, delete, func, select, text, update
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import InstrumentedAttribute

from app.admin.operations import liveness
from app.admin.operations.models import ClockWatermark
from app.alerts.models import Delivery
from app.connections.models import STALE_AFTER, Connection
from app.core import clock
from app.core.db import Model, db
from app.core.models import RateLimitCounter
from app.core.tenancy import all_accounts
from app.core.work.leases import LEASE_DURATION
from app.incidents.models import Incident
from app.monitoring.history.retention import create_partitions
from app.monitoring.models import Check, CheckGap, MonitorState, NetworkFault, WebUptimeInterval
from app.orders.sync.models import StreamKind, SyncStream
from app.stock.models import StockSource

POLL_INTERVAL_SECONDS = 5
# Longer than any process's reporting interval. While one machine's clock is still ahead, each
# repair would move the same deadlines again.
STABLE_SECONDS = 10

# In every table, a column with one of these names delays work until its time.
_DEADLINE_COLUMN_NAMES = ("due_at", "scan_at", "leased_until", "cooldown_until", "next_send_at")
# Times of past events that schedules, statuses or health are derived from.
_EVENT_TIME_COLUMNS: tuple[InstrumentedAttribute[datetime | None], ...] = (
    MonitorState.last_checked_at,
    MonitorState.changed_at,
    MonitorState.alerted_at,
    Check.at,
    NetworkFault.started_at,
    NetworkFault.ended_at,
    NetworkFault.confirmed_at,
    Incident.resolved_at,
    Connection.connected_at,
    StockSource.read_at,
    Delivery.created_at,
    Delivery.sent_at,
)
_CLAMP_PING_TIME_SQL = text("""
UPDATE monitor_states SET kind_state = jsonb_set(kind_state, ARRAY[:key], to_jsonb(:now))
WHERE (kind_state ->> :key)::timestamptz > :now
""")

log = structlog.get_logger()


class ClockWatcher:
    """One scheduler's view of the watermark. Its own timing uses the monotonic clock."""

    def __init__(self) -> None:
        self._watermark: datetime | None = None
        self._changed_at = self._next_poll_at = 0.0

    def poll_watermark(self, monotonic_time: float | None = None) -> None:
        """Advance the watermark, and repair the stored times once it is stable in the future."""
        monotonic_time = time.monotonic() if monotonic_time is None else monotonic_time
        if monotonic_time < self._next_poll_at:
            return
        self._next_poll_at = monotonic_time + POLL_INTERVAL_SECONDS
        watermark = _advance_watermark()
        if watermark != self._watermark:
            self._watermark, self._changed_at = watermark, monotonic_time
        elif (
            monotonic_time - self._changed_at >= STABLE_SECONDS
            and watermark > clock.now() + clock.MAX_SKEW
        ):
            _repair_stored_times(watermark)


def measure_clock_skew() -> timedelta:
    """Return the larger of the watermark's lead and the difference from the database's clock.

    Call it under `all_accounts`.
    """
    query = select(func.clock_timestamp(), select(ClockWatermark.latest_at).scalar_subquery())
    database_time, watermark = db.session.execute(query).one()
    now = clock.now()
    skew: timedelta = max(abs(now - database_time), (watermark or now) - now)
    return skew


def _advance_watermark() -> datetime:
    latest_at = func.greatest(
        max(clock.now(), liveness.pop_latest_worker_time() or clock.now()),
        select(func.max(MonitorState.last_checked_at)).scalar_subquery(),
        select(func.max(WebUptimeInterval.seen_at)).scalar_subquery(),
    )
    statement = insert(ClockWatermark).values(id=1, latest_at=latest_at)
    upsert = statement.on_conflict_do_update(
        index_elements=["id"],
        set_={"latest_at": func.greatest(ClockWatermark.latest_at, statement.excluded.latest_at)},
    )
    with all_accounts():
        _limit_lock_duration()
        watermark = db.session.execute(upsert.returning(ClockWatermark.latest_at)).scalar_one()
        db.session.commit()
    return watermark


def _limit_lock_duration() -> None:
    """Keep a frozen scheduler, or a frozen holder of a row lock, from blocking the others."""
    db.session.execute(
        text("SET LOCAL lock_timeout = '1s'; SET LOCAL idle_in_transaction_session_timeout = '5s'")
    )


def _repair_stored_times(watermark: datetime) -> None:
    """Repair in one transaction, unless another scheduler has already replaced `watermark`."""
    create_partitions(clock.now().date())
    with all_accounts():
        _limit_lock_duration()
        now = clock.now()
        reset = update(ClockWatermark).filter_by(latest_at=watermark).values(latest_at=now)
        if db.session.scalar(reset.returning(ClockWatermark.id)):
            offset = watermark - now
            _expire_future_results(now, offset)
            _shift_deadlines(now, offset)
            _clamp_event_times(now)
            log.warning("clock_set_back", seconds=round(offset.total_seconds()))
        db.session.commit()


def _expire_future_results(now: datetime, offset: timedelta) -> None:
    """Make the checks and polls that are dated after `now` count as unknown, and repeat them."""
    horizon = now + clock.MAX_SKEW
    # A running check would compute its next due time from its start.
    is_running = MonitorState.lease.is_not(None) & (MonitorState.leased_until > horizon)
    db.session.execute(
        update(MonitorState)
        .where((MonitorState.last_checked_at > horizon) | is_running)
        .where(MonitorState.due_at.is_not(None))
        .values(due_at=now, fresh_until=now, lease=None, leased_until=None)
    )
    db.session.execute(delete(CheckGap).where(CheckGap.ended_at > horizon))
    # An interval that ends in the future would hide the web processes' next downtime.
    db.session.execute(delete(WebUptimeInterval).where(WebUptimeInterval.seen_at > horizon))
    # `offset` is a lower bound, and a `synced_at` that is too late would skip orders.
    synced_at = func.least(Connection.synced_at - offset, now) - STALE_AFTER / 2
    db.session.execute(
        update(Connection).where(Connection.synced_at > horizon).values(synced_at=synced_at)
    )
    db.session.execute(
        update(SyncStream)
        .where(SyncStream.kind == StreamKind.POLL, SyncStream.range_end > horizon)
        .values(range_end=None, window_end=None, cursor=None, lease=None, scan_at=now, due_at=now)
    )


def _shift_deadlines(now: datetime, offset: timedelta) -> None:
    """Move deadlines back by `offset`.

    One that was set before the clock ran ahead becomes early, which is safer than late. A lease
    that was taken since the correction keeps its full duration.
    """
    columns: list[Column[datetime]] = [
        table.c[name]
        for table in Model.metadata.tables.values()
        for name in _DEADLINE_COLUMN_NAMES
        if name in table.c
    ]
    columns += RateLimitCounter.__table__.c.ends_at, StockSource.__table__.c.fresh_until  # type: ignore[arg-type]
    earliest = now + LEASE_DURATION
    for column in columns:
        rewound = func.greatest(column - offset, earliest)
        db.session.execute(update(column.table).where(column > earliest).values({column: rewound}))


def _clamp_event_times(now: datetime) -> None:
    for column in _EVENT_TIME_COLUMNS:
        statement = update(column.class_).where(column > now + clock.MAX_SKEW).values({column: now})
        db.session.execute(statement.execution_options(synchronize_session=False))
    for column in (Incident.started_at, Incident.opened_at):
        latest_at = func.least(Incident.resolved_at, now)
        db.session.execute(
            update(Incident).where(column > now + clock.MAX_SKEW).values({column: latest_at})
        )
    for key in ("pinged_at", "waiting_since"):
        db.session.execute(_CLAMP_PING_TIME_SQL, {"key": key, "now": now})
