"""Exposes the health snapshot as Prometheus metrics. No label identifies an account."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from sqlalchemy.exc import OperationalError

from app.admin.operations import latency, liveness
from app.admin.operations.health_snapshot import HealthSnapshot, collect_health_snapshot
from app.core import clock

# Each row has a metric name, the attribute that holds its value, and its help text.
_GLOBAL_GAUGES = (
    ("scheduler_age_seconds", "scheduler_seconds", "Time since a scheduler last ticked."),
    ("canary_age_seconds", "canary_seconds", "Time since the canary last passed."),
    ("check_lateness_seconds", "check_lateness", "Time since the oldest due check became due."),
    ("stale_monitors", "stale_monitor_count", "Active monitors whose next result is overdue."),
    ("clock_skew_seconds", "clock_skew_seconds", "Largest known difference between two clocks."),
    ("offline_machines", "offline_count", "Checking machines that cannot reach the internet."),
    ("database_bytes", "database_bytes", "Size of the database."),
    ("disk_free_bytes", "disk_free_bytes", "Free space on the disk of the data directory."),
)
_QUEUE_GAUGES = (
    ("queue_served", "served", "1 if a worker listens to the queue."),
    ("queue_paused", "is_paused", "1 if an operator paused the queue."),
    ("backlog", "backlog", "Rows of work that are due and that no worker has claimed."),
    ("backlog_age_seconds", "backlog_seconds", "Time since the oldest unclaimed row became due."),
    ("open_breakers", "open_breakers", "Channels or connections with an open circuit breaker."),
    ("failed_jobs", "failed_jobs", "RQ jobs that failed in the last week."),
)
_CHANNEL_GAUGES = (
    ("recent_deliveries", "sent", "Messages sent in the last 15 minutes."),
    ("recent_unsent_messages", "unsent", "Emails only saved to a file in the last 15 minutes."),
    ("recent_failed_attempts", "failed_attempts", "Failed attempts in the last 15 minutes."),
    (
        "provider_failing",
        "provider_failing",
        "1 if a provider error is newer than the last success.",
    ),
    (
        "delivery_latency_seconds",
        "latency_seconds",
        "From due to sent, 95th percentile over 15 minutes.",
    ),
)
_MARKETPLACE_GAUGES = (
    ("recent_orders", "orders", "Order versions processed in the last 15 minutes."),
    (
        "ingestion_lag_seconds",
        "lag_seconds",
        "From received to saved, 95th percentile over 15 minutes.",
    ),
    ("connections", "connections", "Connections with valid authorization."),
    ("stale_connections", "stale_connections", "Authorized connections whose sync is stale."),
)


class MetricsCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        try:
            snapshot = collect_health_snapshot()
        except OperationalError:
            yield _build_component_gauge(liveness.check_readiness())
            return
        yield _build_component_gauge(snapshot.components)
        yield GaugeMetricFamily(
            "lojaviva_time_seconds", "Unix time of the web process.", clock.now().timestamp()
        )
        yield _build_gauge(
            "dead_letters",
            "Orders and deliveries that failed permanently.",
            "kind",
            snapshot.dead_letters,
        )
        yield _build_gauge(
            "recent_result_problems",
            "Check results that were discarded, unsaved or late in the last 5 minutes.",
            "problem",
            snapshot.result_problems,
        )
        for name, attribute, description in _GLOBAL_GAUGES:
            yield GaugeMetricFamily(f"lojaviva_{name}", description, getattr(snapshot, attribute))
        yield from _build_gauges(_QUEUE_GAUGES, "queue", snapshot.queues)
        yield from _build_gauges(_CHANNEL_GAUGES, "channel", snapshot.channels)
        yield from _build_gauges(_MARKETPLACE_GAUGES, "marketplace", snapshot.marketplaces)
        yield from _build_request_metrics(snapshot)


def _build_component_gauge(components: dict[str, bool]) -> Metric:
    return _build_gauge("part_up", "1 if the component is up.", "part", components)


def _build_gauges(
    definitions: tuple[tuple[str, str, str], ...], label: str, rows: Mapping[str, object]
) -> Iterator[Metric]:
    for name, attribute, description in definitions:
        yield _build_gauge(
            name, description, label, {key: getattr(row, attribute) for key, row in rows.items()}
        )


def _build_gauge(
    name: str, description: str, label: str, values: Mapping[str, float | None]
) -> Metric:
    gauge = GaugeMetricFamily(f"lojaviva_{name}", description, labels=[label])
    for key, value in values.items():
        if value is not None:
            gauge.add_metric([key], value)
    return gauge


def _build_request_metrics(snapshot: HealthSnapshot) -> Iterator[Metric]:
    name, labels = "lojaviva_request", ["kind"]
    durations = HistogramMetricFamily(f"{name}_duration_seconds", "Response time.", labels=labels)
    errors = CounterMetricFamily(f"{name}_errors", "Responses with a 5xx status.", labels=labels)
    for kind, totals in snapshot.requests.items():
        counts = accumulate(totals[str(bound)] for bound in latency.BUCKET_BOUNDS_SECONDS)
        buckets = list(
            zip(map(floatToGoString, latency.BUCKET_BOUNDS_SECONDS), counts, strict=True)
        )
        durations.add_metric([kind], buckets, totals["seconds"])
        errors.add_metric([kind], totals["failed"])
    yield durations
    yield errors
