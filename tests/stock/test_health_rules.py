"""The pure rules of marketplace health."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from app.platforms.health import Metric, MetricKind, Penalty, PenaltyKind
from app.platforms.mercadolivre.health import parse_metrics
from app.platforms.mercadolivre.stock import parse_stop_reason
from app.platforms.types import StopReason
from app.stock.comparison import compare_levels
from app.stock.health import rules
from app.stock.prices import PriceState, apply_price
from app.stock.queries import RuleSet
from tests.support.stock import build_stock_level

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def apply_snapshots(*snapshots):
    rows = {}
    for levels in snapshots:
        diff = compare_levels(1, rows.values(), levels, RuleSet(5, {}), NOW)
        current = rows | {row.key: row for row in diff.changed_rows}
        marked_rows = rules.mark_stopped_listings(rows, current.values(), NOW)
        rows = current | {row.key: row for row in marked_rows}
    return list(rows.values())


def build_listings(count, paused_count):
    return [build_stock_level(str(n), 9, on_sale=n >= paused_count) for n in range(count)]


def test_a_listing_with_one_variation_on_sale_is_not_stopped():
    def build_variations(*flags):
        return [
            build_stock_level(str(n), 9, listing_id="L", on_sale=flag)
            for n, flag in enumerate(flags)
        ]

    snapshots = [build_variations(*flags) for flags in ((1, 1), (0, 1), (0, 0), (1, 0))]
    counts = [rules.count_listings(apply_snapshots(*snapshots[:end])) for end in (2, 3, 4)]
    assert counts == [(1, 0), (0, 1), (1, 0)]


def test_a_relisted_sku_is_not_stopped():
    closed = build_stock_level("A", 9, on_sale=False, stop_reason=StopReason.CLOSED)
    relisted = build_stock_level("A", 9, key="new")
    rows = apply_snapshots([build_stock_level("A", 9)], [closed, relisted])
    assert rules.count_listings(rows) == (1, 0)


@pytest.mark.parametrize(("paused_count", "expected_count"), [(2, 2), (3, 0)])
def test_stops_expire_unless_they_are_an_outage(paused_count, expected_count):
    rows = apply_snapshots(build_listings(4, 0), build_listings(4, paused_count))
    assert rules.expire_stops(rows, NOW + timedelta(days=6)) == []
    assert len(rules.expire_stops(rows, NOW + timedelta(days=7))) == expected_count


def test_only_a_real_price_at_half_the_baseline_is_a_drop():
    generator, state = random.Random(1), PriceState()
    for _ in range(2000):
        price = generator.choice([None, 0, -5, 10**30, 499, 500, 501, 1000, 3000])
        quantity, on_sale = generator.choice([0, 9]), generator.random() < 0.8
        level = build_stock_level("A", quantity, price_cents=price, on_sale=on_sale)
        baseline = state.baseline_price_cents or state.price_cents
        before, state = state, apply_price(state, level, NOW)
        if not on_sale:
            assert state == PriceState(baseline)
        elif price in (None, -5, 10**30) or price == quantity == 0:
            assert state == before
        else:
            assert bool(state.price_dropped_at) == bool(baseline and price <= baseline / 2)


def test_a_metric_warning_does_not_flap():
    keys, key_counts = {}, []
    for percent in (7.9, 8, 7.5, 10.1, 9.9, 10.1, 6.9, 7.5):
        metric = Metric(MetricKind.LATE_DISPATCH, percent, 10, percent > 10)
        keys = rules.filter_metrics([metric], keys)
        key_counts.append(len(keys))
    assert key_counts == [0, 1, 1, 2, 2, 2, 0, 0]


def test_old_penalty_points_need_no_warning():
    points = Penalty("1", PenaltyKind.POINTS, NOW, points=2)
    assert rules.filter_penalties([points], NOW + timedelta(days=6)) == [points]
    assert rules.filter_penalties([points], NOW + timedelta(days=7)) == []


def test_a_protected_seller_is_rated_by_the_real_rate():
    entry = {"period": "365 days", "rate": 0, "excluded": {"real_rate": 0.0228}}
    metrics = dict.fromkeys(("claims", "cancellations", "delayed_handling_time"), entry)
    assert parse_metrics({"level_id": "5_green", "metrics": metrics}) == [
        Metric(MetricKind.CLAIMS, 2.28, 2, True),
        Metric(MetricKind.CANCELLATIONS, 2.28, 2.5, False),
        Metric(MetricKind.LATE_DISPATCH, 2.28, 13, False),
    ]
    assert parse_metrics({"level_id": None}) == []


@pytest.mark.parametrize(
    ("status", "sub_statuses", "tags", "expected"),
    [
        ("active", [], ["moderation_penalty"], None),
        ("paused", ["out_of_stock"], [], None),
        ("paused", ["out_of_stock", "paused_by_seller"], [], "paused"),
        ("paused", [], ["moderation_penalty"], "blocked"),
        ("under_review", ["warning"], [], None),
        ("under_review", ["held"], [], "under_review"),
        ("under_review", ["forbidden"], [], "blocked"),
        ("closed", ["expired"], [], "closed"),
    ],
)
def test_it_parses_mercadolivre_statuses(status, sub_statuses, tags, expected):
    assert (
        parse_stop_reason({"status": status, "sub_status": sub_statuses, "tags": tags}) == expected
    )
