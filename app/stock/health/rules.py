"""Decides which listings, prices, metrics, penalties and claims need a warning. No I/O."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from app.platforms.health import BuyerClaim, Metric, Penalty, PenaltyKind
from app.platforms.types import StopReason
from app.stock.bulk_items import ItemRow
from app.stock.states import State

# After this period a stop counts as intentional, so that old pauses never add up to an outage.
STOP_WARNING_PERIOD = timedelta(days=7)
POINTS_WARNING_PERIOD = timedelta(days=7)
CLAIM_WARNING_PERIOD = timedelta(hours=24)
# Fractions of a metric's limit. The gap between them prevents flapping.
_METRIC_OPEN_RATIO, _METRIC_RESOLVE_RATIO = 0.8, 0.7
MODERATED_REASONS = (StopReason.UNDER_REVIEW, StopReason.BLOCKED)


def mark_stopped_listings(
    stored_by_key: Mapping[str, ItemRow], rows: Collection[ItemRow], now: datetime
) -> list[ItemRow]:
    """Return the `rows` whose `stopped_at` must change, with the new value.

    A listing is stopped when none of its variations is offered. `rows` is the whole catalogue.
    """
    offered_listings = {row.listing_key for row in rows if row.is_offered}
    new_codes = {row.code for row in rows if row.is_offered and row.key not in stored_by_key}
    changed_rows = []
    for row in rows:
        before = stored_by_key.get(row.key)
        is_relisted = row.code in new_codes and row.stop_reason is StopReason.CLOSED
        if row.listing_key in offered_listings or is_relisted:
            if row.stopped_at:
                changed_rows.append(replace(row, stopped_at=None))
        elif (
            before
            and before.is_offered
            and (before.in_stock or row.stop_reason in MODERATED_REASONS)
        ):
            # The stock incident must not also report a removed listing.
            changed_rows.append(replace(row, stopped_at=now, alerted=False))
    return changed_rows


def count_listings(rows: Collection[ItemRow]) -> tuple[int, int]:
    """Return the numbers of buyable listings and of unacknowledged stopped ones."""
    return (
        len({row.listing_key for row in rows if row.is_offered and row.in_stock}),
        len({row.listing_key for row in rows if row.stopped_at}),
    )


def is_mostly_stopped(buyable_count: int, stopped_count: int) -> bool:
    return stopped_count > buyable_count


def expire_stops(rows: Collection[ItemRow], now: datetime) -> list[ItemRow]:
    """Return the `rows` stopped for `STOP_WARNING_PERIOD`, unmarked. An outage never expires."""
    expired_rows = [
        replace(row, stopped_at=None)
        for row in rows
        if row.stopped_at and now - row.stopped_at >= STOP_WARNING_PERIOD
    ]
    return [] if not expired_rows or is_mostly_stopped(*count_listings(rows)) else expired_rows


def get_stop_reason(row: ItemRow) -> StopReason:
    if row.state is State.MISSING:
        return StopReason.REMOVED
    return row.stop_reason or StopReason.PAUSED


def filter_metrics(metrics: Iterable[Metric], alerted_keys: Collection[str]) -> dict[str, Metric]:
    """Return the metrics near or over their limit. Exceeding the limit adds a second key."""
    warnings: dict[str, Metric] = {}
    for metric in metrics:
        ratio = _METRIC_RESOLVE_RATIO if metric.kind in alerted_keys else _METRIC_OPEN_RATIO
        threshold = round(ratio * metric.limit_percent, 4)
        if metric.percent > 0 and metric.percent >= threshold:
            warnings[metric.kind.value] = metric
            exceeded_key = f"{metric.kind}:exceeded"
            if metric.is_exceeded or exceeded_key in alerted_keys:
                warnings[exceeded_key] = metric
    return warnings


def filter_penalties(penalties: Iterable[Penalty], now: datetime) -> list[Penalty]:
    """Return recent points and all sanctions except a suspension, which has its own incident."""
    return [
        penalty
        for penalty in penalties
        if penalty.kind is not PenaltyKind.SUSPENSION
        and not (
            penalty.kind is PenaltyKind.POINTS
            and penalty.starts_at
            and now - penalty.starts_at >= POINTS_WARNING_PERIOD
        )
    ]


def filter_claims(claims: Sequence[BuyerClaim], now: datetime) -> list[BuyerClaim]:
    """Return the claims that are overdue or due within `CLAIM_WARNING_PERIOD`, earliest first."""
    due_claims = (claim for claim in claims if claim.due_at - now <= CLAIM_WARNING_PERIOD)
    return sorted(due_claims, key=lambda claim: claim.due_at)
