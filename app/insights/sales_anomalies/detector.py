"""Detects and classifies sales gaps and surges of unpaid orders. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum
from math import expm1, log
from typing import NamedTuple

from app.insights.sales_anomalies.seasonality import (
    MIN_TRAINING_ORDERS,
    ONE_HOUR,
    HourlyCounts,
    SeasonalModel,
)

# Expected false positives per account if orders followed the model exactly. Real orders are
# burstier, so this is a quarter of the target. Tuned with tests/benchmarks/sales_anomalies.py.
FALSE_POSITIVES_PER_90_DAYS = 0.25
DORMANT_AFTER = timedelta(days=14)

_INTRADAY_WINDOW = timedelta(hours=8)
_HOURLY_VARIANCE = 0.01  # relative variance left after the intraday factor is applied
_MAX_INTRADAY_FACTOR = 1.2  # capped, because a burst can end at any time
_MIN_CONTROL_ORDERS = 2  # control sources share a gap if they missed at least this many

PAYMENT_GRACE_PERIOD = timedelta(minutes=20)
SURGE_WINDOW_ORDERS = 60  # how many of the newest orders are searched for a surge
_MIN_UNPAID_ORDERS = 6
_SURPRISAL_THRESHOLD = 11  # the probability under the baseline is below e ** -11


class AnomalyKind(StrEnum):
    STORE_GAP = "shop_quiet"  # while other sources have orders
    MARKETPLACE_GAP = "channel_quiet"  # the same, for a marketplace
    ALL_SOURCES_GAP = "all_quiet"
    UNCOMPARED_GAP = "quiet"  # no other source has enough volume to compare
    STALE_DATA = "blind"  # our sync is stale
    UNPAID = "unpaid"


@dataclass(frozen=True, kw_only=True)
class SourceActivity:
    """The recent activity of an order source whose orders arrive in near real time."""

    source: str
    model: SeasonalModel | None  # None with too few orders: only a control source then
    last_order_at: datetime
    known_until: datetime  # every order placed before this has reached us
    is_store: bool = False
    is_stale: bool = False
    intraday_factor: float = 1
    outages: Sequence[tuple[datetime, datetime]] = ()  # known downtime, sorted by start
    is_notified: bool = False  # the current gap already has an incident

    def predict_orders(self, start: datetime, end: datetime) -> float:
        if not self.model:
            return 0
        total = 0.0
        for outage_start, outage_end in [*self.outages, (end, end)]:
            total += self.model.predict_orders(start, min(outage_start, end))
            start = max(start, outage_end)
        return total * self.intraday_factor


@dataclass(frozen=True)
class Anomaly:
    source: str
    kind: AnomalyKind
    since: datetime
    expected: float  # order count; for `UNPAID`, the baseline unpaid share
    other_sources: Sequence[str] = ()  # the sources that have orders, or that share the gap
    unpaid_count: int = 0
    order_count: int = 0

    @property
    def affected_sources(self) -> Sequence[str]:
        return self.other_sources if self.kind is AnomalyKind.ALL_SOURCES_GAP else [self.source]


def detect_sales_gaps(activities: Sequence[SourceActivity], now: datetime) -> list[Anomaly]:
    """Return an anomaly for each source, or for all together, whose gap exceeds the threshold."""
    activities = _exclude_dormant(activities, now)
    gap_sources = [
        activity
        for activity in activities
        if activity.model
        and (activity.is_notified or _compute_threshold_margin([activity], activities, now) <= 0)
    ]
    anomalies = [_classify_gap(activity, activities, now) for activity in gap_sources]
    observable = _filter_observable(activities)
    if (
        len(observable) > 1
        and all(activity.is_stale for activity in gap_sources)
        and _compute_threshold_margin(observable, activities, now) <= 0
    ):
        anomalies.append(
            _build_all_sources_anomaly(max(observable, key=_get_daily_volume), observable, now)
        )
    return _deduplicate_anomalies(anomalies, activities)


def get_next_evaluation_time(activities: Sequence[SourceActivity], now: datetime) -> datetime:
    """Return the earliest time a gap could reach its threshold, at most an hour after `now`."""
    activities = _exclude_dormant(activities, now)
    groups = [[activity] for activity in activities if activity.model and not activity.is_notified]
    if len(observable := _filter_observable(activities)) > 1 and not any(
        activity.is_notified for activity in observable
    ):
        groups.append(observable)
    next_time = now + ONE_HOUR
    for group in groups:
        start = min(_get_observation_end(activity, now) for activity in group)
        margin = _compute_threshold_margin(group, activities, now)
        hourly_rate = max(
            _predict_group_orders(group, at, at + ONE_HOUR)
            for at in (start - ONE_HOUR / 2, now + ONE_HOUR / 2)
        )
        if 0 < margin < hourly_rate * (next_time - start) / ONE_HOUR:
            next_time = start + ONE_HOUR * margin / hourly_rate
    return next_time


def compute_intraday_factor(
    model: SeasonalModel, days: HourlyCounts, last_order_at: datetime
) -> float:
    """Return the smoothed ratio of actual to predicted orders just before `last_order_at`."""
    local = last_order_at.astimezone(model.calendar.zone)
    start = local.replace(minute=0, second=0, microsecond=0) - _INTRADAY_WINDOW
    hours = (
        at for at, _ in model.calendar.split_into_hours(start, last_order_at + timedelta.resolution)
    )
    observed_count = sum(days[at.date()][at.hour] for at in hours if at.date() in days)
    weight = 1 / model.relative_variance
    return min(
        _MAX_INTRADAY_FACTOR,
        (weight + observed_count) / (weight + model.predict_orders(start, last_order_at)),
    )


def compute_threshold(
    group: Sequence[SourceActivity], activities: Sequence[SourceActivity]
) -> float:
    """Return how many expected orders `group` must miss for a gap to be an anomaly.

    Every order starts a gap, so the probability allowed per gap is `FALSE_POSITIVES_PER_90_DAYS`
    divided by the number of gaps. If the rate has relative variance v and n orders are expected,
    the probability of zero orders is (1 + v n) ** (-1 / v).
    """
    test_count = 2 if len(_filter_observable(activities)) > 1 else 1  # each alone, and all together
    gap_count = max(test_count * 90 * sum(map(_get_daily_volume, activities)), 100)
    variance = _HOURLY_VARIANCE + max(
        activity.model.sampling_variance for activity in group if activity.model
    )
    return expm1(variance * log(gap_count / FALSE_POSITIVES_PER_90_DAYS)) / variance


def _compute_threshold_margin(
    group: Sequence[SourceActivity], activities: Sequence[SourceActivity], now: datetime
) -> float:
    return compute_threshold(group, activities) - _estimate_missed_orders(group, now)


def _estimate_missed_orders(group: Sequence[SourceActivity], now: datetime) -> float:
    since = max(activity.last_order_at for activity in group)
    return sum(
        activity.predict_orders(since, _get_observation_end(activity, now)) for activity in group
    )


def _estimate_baseline_orders(group: Sequence[SourceActivity], now: datetime) -> float:
    """Return missed orders without the intraday factor, to match the incident's cost estimate."""
    return _estimate_missed_orders(
        [replace(activity, intraday_factor=1) for activity in group], now
    )


def _predict_group_orders(group: Sequence[SourceActivity], start: datetime, end: datetime) -> float:
    return sum(
        activity.model.predict_orders(start, end) * activity.intraday_factor
        for activity in group
        if activity.model
    )


def _get_observation_end(activity: SourceActivity, now: datetime) -> datetime:
    return now if activity.is_stale else activity.known_until


def _get_daily_volume(activity: SourceActivity) -> float:
    return activity.model.orders_per_day if activity.model else 0


def _exclude_dormant(activities: Sequence[SourceActivity], now: datetime) -> list[SourceActivity]:
    return [activity for activity in activities if now - activity.last_order_at < DORMANT_AFTER]


def _filter_observable(activities: Sequence[SourceActivity]) -> list[SourceActivity]:
    return [activity for activity in activities if activity.model and not activity.is_stale]


def _classify_gap(
    activity: SourceActivity, activities: Sequence[SourceActivity], now: datetime
) -> Anomaly:
    since, missed = activity.last_order_at, _estimate_baseline_orders([activity], now)
    if activity.is_stale:
        return Anomaly(activity.source, AnomalyKind.STALE_DATA, since, missed)
    others = [other for other in activities if other is not activity and not other.is_stale]
    # Require an order in the gap's second half: in a shared gap, some source still has the last
    # one.
    halfway = since + (now - since) / 2
    if active_sources := [other.source for other in others if other.last_order_at > halfway]:
        kind = AnomalyKind.STORE_GAP if activity.is_store else AnomalyKind.MARKETPLACE_GAP
        return Anomaly(activity.source, kind, since, missed, active_sources)
    if others and _estimate_missed_orders(others, now) >= _MIN_CONTROL_ORDERS:
        return _build_all_sources_anomaly(activity, [activity, *others], now)
    return Anomaly(activity.source, AnomalyKind.UNCOMPARED_GAP, since, missed)


def _build_all_sources_anomaly(
    activity: SourceActivity, group: Sequence[SourceActivity], now: datetime
) -> Anomaly:
    since = max(member.last_order_at for member in group)
    sources = sorted(member.source for member in group)
    return Anomaly(
        activity.source,
        AnomalyKind.ALL_SOURCES_GAP,
        since,
        _estimate_baseline_orders(group, now),
        sources,
    )


def _deduplicate_anomalies(
    anomalies: list[Anomaly], activities: Sequence[SourceActivity]
) -> list[Anomaly]:
    """Keep the already notified `ALL_SOURCES_GAP` anomalies, or else only the busiest source's."""
    by_source = {activity.source: activity for activity in activities}
    shared_gaps = [anomaly for anomaly in anomalies if anomaly.kind is AnomalyKind.ALL_SOURCES_GAP]
    shared_gaps.sort(key=lambda anomaly: _get_daily_volume(by_source[anomaly.source]), reverse=True)
    notified = [anomaly for anomaly in shared_gaps if by_source[anomaly.source].is_notified]
    return [anomaly for anomaly in anomalies if anomaly not in shared_gaps] + (
        notified or shared_gaps[:1]
    )


class Payment(NamedTuple):
    placed_at: datetime
    unpaid: bool


def is_surge_candidate(latest: Sequence[Payment]) -> bool:
    """Run a cheap precheck on `latest`. Payment sequences in this module are newest first."""
    return _count_unpaid(latest[:10]) >= _MIN_UNPAID_ORDERS


def has_surge_ended(latest: Sequence[Payment]) -> bool:
    """Apply a threshold well below the opening one, so that a partial failure does not flap."""
    return _count_unpaid(latest[:10]) <= 3 or not _count_unpaid(latest[:5])


def detect_unpaid_surge(
    source: str, latest: Sequence[Payment], earlier: Sequence[Payment]
) -> Anomaly | None:
    """`earlier` must count an order that was paid late, such as by boleto, as unpaid."""
    if len(earlier) < MIN_TRAINING_ORDERS or not is_surge_candidate(latest):
        return None
    baseline_share = _count_unpaid(earlier) / len(earlier)
    # The mix of payment methods drifts, so a surge must exceed `baseline_share` by a margin.
    tolerated_share = baseline_share + 0.15 * (1 - baseline_share)
    runs = [latest[:length] for length in range(_MIN_UNPAID_ORDERS, len(latest) + 1)]
    worst_run = max(
        runs, key=lambda run: _compute_surprisal(_count_unpaid(run), len(run), tolerated_share)
    )
    if (
        _compute_surprisal(_count_unpaid(worst_run), len(worst_run), tolerated_share)
        < _SURPRISAL_THRESHOLD
    ):
        return None
    since = worst_run[-1].placed_at
    return Anomaly(
        source,
        AnomalyKind.UNPAID,
        since,
        baseline_share,
        unpaid_count=_count_unpaid(worst_run),
        order_count=len(worst_run),
    )


def _count_unpaid(payments: Sequence[Payment]) -> int:
    return sum(payment.unpaid for payment in payments)


def _compute_surprisal(unpaid: int, orders: int, share: float) -> float:
    """Chernoff's bound on the binomial tail, as a negative logarithm."""
    if unpaid <= share * orders:
        return 0
    sides = (unpaid, share), (orders - unpaid, 1 - share)
    return sum(
        observed_count * log(observed_count / (orders * probability))
        for observed_count, probability in sides
        if observed_count
    )
