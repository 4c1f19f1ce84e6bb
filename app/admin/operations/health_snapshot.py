"""Collects the installation-wide data of the health page and the Prometheus metrics.

The `query_*` and `count_*` functions must be called under `all_accounts`.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from redis import RedisError
from sqlalchemy import ColumnElement, Float, Text, WithinGroup, cast, func, select
from sqlalchemy.dialects.postgresql import ARRAY, aggregate_order_by
from sqlalchemy.orm import aliased

from app.admin.operations import canary, disk_space, latency, liveness
from app.admin.operations.clock_recovery import measure_clock_skew
from app.admin.operations.queues import QueueState, get_queue_states
from app.alerts.channels.base import PROVIDER_ERROR_PREFIX
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.models import Delivery, DeliveryStatus, DeliveryStep
from app.alerts.outbox.deliveries import IS_DEAD_LETTER
from app.connections.models import Connection
from app.core import clock
from app.core.db import count_rows, db
from app.core.tenancy import all_accounts
from app.monitoring.engine.result_problems import count_recent_problems
from app.monitoring.queries import count_stale_monitors, list_network_faults
from app.orders.models import InboxEntry

THROUGHPUT_WINDOW = timedelta(minutes=15)
# `DeliveryStep.at` has no index, so only this many of the newest steps are scanned.
_MAX_SCANNED_STEPS = 50_000
_NON_CANARY_FILTER = Delivery.account_id != canary.ACCOUNT_ID


@dataclass
class ChannelThroughput:
    sent: int = 0
    unsent: int = 0  # saved to the mail directory, because no SMTP server is set
    failed_attempts: int = 0
    latency_seconds: float | None = None
    provider_error: str | None = None  # set if a provider error is newer than the last success

    @property
    def provider_failing(self) -> bool:
        return self.provider_error is not None


@dataclass
class MarketplaceThroughput:
    orders: int = 0
    lag_seconds: float | None = None
    connections: int = 0
    stale_connections: int = 0


def query_channel_throughput(now: datetime) -> dict[str, ChannelThroughput]:
    is_sent = DeliveryStep.status == DeliveryStatus.ACCEPTED
    is_saved = DeliveryStep.status == DeliveryStatus.SAVED
    # Latency starts when a deferral that the account chose, such as quiet hours, ends.
    earlier_step = aliased(DeliveryStep)
    deferred_until = select(func.max(earlier_step.until)).where(
        earlier_step.delivery_id == Delivery.id, earlier_step.status == DeliveryStatus.WAITING
    )
    due_at = func.least(
        func.greatest(Delivery.created_at, deferred_until.scalar_subquery()), DeliveryStep.at
    )
    newest_step_id = select(func.max(DeliveryStep.id)).correlate(None).scalar_subquery()
    errors = aggregate_order_by(
        func.replace(DeliveryStep.reason, PROVIDER_ERROR_PREFIX, ""), DeliveryStep.id.desc()
    )
    rows = db.session.execute(
        select(
            Delivery.channel_kind,
            func.count().filter(is_sent),
            func.count().filter(is_saved),
            func.count().filter(~is_sent, ~is_saved),
            _build_p95_seconds(DeliveryStep.at - due_at).filter(is_sent),
            func.array_agg(errors, type_=ARRAY(Text)).filter(
                is_sent | DeliveryStep.reason.startswith(PROVIDER_ERROR_PREFIX)
            )[1],
        )
        .join(Delivery, Delivery.id == DeliveryStep.delivery_id)
        .where(
            DeliveryStep.id.between(newest_step_id - _MAX_SCANNED_STEPS, newest_step_id),
            _NON_CANARY_FILTER,
        )
        .where(DeliveryStep.at > now - THROUGHPUT_WINDOW, DeliveryStep.milliseconds.is_not(None))
        .group_by(Delivery.channel_kind)
    )
    defaults = {kind: ChannelThroughput() for kind in CHANNEL_KINDS}
    return defaults | {row[0]: ChannelThroughput(*row[1:]) for row in rows}


def query_marketplace_throughput(now: datetime) -> dict[str, MarketplaceThroughput]:
    rows = db.session.execute(
        select(
            InboxEntry.marketplace,
            func.sum(func.cardinality(InboxEntry.order_numbers)),
            _build_p95_seconds(InboxEntry.processed_at - InboxEntry.received_at),
        )
        .where(InboxEntry.processed_at > now - THROUGHPUT_WINDOW)
        .group_by(InboxEntry.marketplace)
    )
    throughputs = {
        name.value: MarketplaceThroughput(order_count, lag_seconds)
        for name, order_count, lag_seconds in rows
    }
    for name, connection_count, stale_count in db.session.execute(
        select(Connection.marketplace, func.count(), func.count(Connection.stale_since))
        .where(Connection.auth_failed_at.is_(None))
        .group_by(Connection.marketplace)
    ):
        throughput = throughputs.setdefault(name.value, MarketplaceThroughput())
        throughput.connections, throughput.stale_connections = connection_count, stale_count
    return dict(sorted(throughputs.items()))


def count_dead_letters() -> dict[str, int]:
    return {
        "orders": count_rows(select(InboxEntry.id).where(InboxEntry.dead_at.is_not(None))),
        "alerts": count_rows(select(Delivery.id).where(IS_DEAD_LETTER, _NON_CANARY_FILTER)),
    }


def _build_p95_seconds(interval: ColumnElement[Any]) -> WithinGroup[float]:
    return func.percentile_disc(0.95).within_group(cast(func.extract("epoch", interval), Float))


@dataclass(frozen=True, kw_only=True)
class HealthSnapshot:
    components: dict[str, bool]
    scheduler_seconds: float | None
    canary_seconds: float | None
    offline_machines: list[str]
    queues: dict[str, QueueState]
    channels: dict[str, ChannelThroughput]
    marketplaces: dict[str, MarketplaceThroughput]
    dead_letters: dict[str, int]
    requests: dict[str, dict[str, float]]
    database_bytes: int
    disk_free_bytes: int
    clock_skew_seconds: float
    stale_monitor_count: int
    result_problems: dict[str, int]

    @property
    def is_clock_skewed(self) -> bool:
        return self.clock_skew_seconds > clock.MAX_SKEW.total_seconds()

    @property
    def disk_warning(self) -> str | None:
        is_low = self.disk_free_bytes < disk_space.LOW_FREE_BYTES
        return disk_space.format_disk_warning(self.disk_free_bytes) if is_low else None

    @property
    def check_lateness(self) -> float:
        return self.queues["checks"].backlog_seconds

    @property
    def offline_count(self) -> int:
        return len(self.offline_machines)


def collect_health_snapshot() -> HealthSnapshot:
    """Requires the database. If Redis is down, report that and return the remaining data."""
    now, process_liveness, requests = clock.now(), liveness.Liveness(None, {}), {}
    with suppress(RedisError):
        process_liveness, requests = liveness.get_liveness(), latency.get_totals()
    with all_accounts():
        passed_at = canary.get_last_pass_time()
        size_query = select(func.pg_database_size(func.current_database()))
        return HealthSnapshot(
            components=liveness.check_readiness(),
            scheduler_seconds=process_liveness.scheduler_age_seconds,
            canary_seconds=abs(now - passed_at).total_seconds() if passed_at else None,
            offline_machines=[fault.machine for fault in list_network_faults(now, now)],
            queues=get_queue_states(process_liveness.has_worker_by_queue, now),
            channels=query_channel_throughput(now),
            marketplaces=query_marketplace_throughput(now),
            dead_letters=count_dead_letters(),
            requests=requests,
            database_bytes=db.session.execute(size_query).scalar_one(),
            disk_free_bytes=disk_space.measure_free_bytes(),
            clock_skew_seconds=measure_clock_skew().total_seconds(),
            stale_monitor_count=count_stale_monitors(now),
            result_problems=count_recent_problems(now),
        )
