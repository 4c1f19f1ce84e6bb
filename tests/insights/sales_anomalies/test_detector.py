"""The seasonal model and the anomaly detectors."""

from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.core.business_days import is_holiday
from app.insights.sales_anomalies.detector import (
    AnomalyKind,
    Payment,
    SourceActivity,
    compute_intraday_factor,
    detect_sales_gaps,
    detect_unpaid_surge,
    get_next_evaluation_time,
    has_surge_ended,
)
from app.insights.sales_anomalies.seasonality import (
    ONE_HOUR,
    SalesCalendar,
    fit_seasonal_model,
)
from tests.benchmarks.sales_anomalies import SyntheticStore

ZONE = ZoneInfo("America/Sao_Paulo")
TODAY = date(2026, 8, 20)
WORKING_DAY = [0] * 8 + [5] * 12 + [0] * 4
# Five orders an hour from 08:00 to 20:00, and none on Sundays.
DAYS = {day: WORKING_DAY for n in range(1, 57) if (day := TODAY - timedelta(n)).weekday() != 6}
SEASONAL_MODEL = fit_seasonal_model(DAYS, TODAY, SalesCalendar(ZONE))


def build_time(hour, day=20, month=8):
    return datetime(2026, month, day, tzinfo=ZONE) + ONE_HOUR * hour


def build_activity(source, last, now, **fields):
    fields = {"model": SEASONAL_MODEL, "known_until": now} | fields
    return SourceActivity(source=source, last_order_at=last, **fields)


@pytest.mark.parametrize(
    ("last", "now", "is_gap_expected"),
    [
        (build_time(10), build_time(11.5), False),
        (build_time(10), build_time(12.5), True),
        (build_time(19.5), build_time(8.5, day=21), False),  # the night
        (build_time(19.5, day=22), build_time(8, day=24), False),  # no orders on Sundays
        (
            build_time(19.5, day=5, month=9),
            build_time(20, day=7, month=9),
            False,
        ),  # and Independence Day
        (build_time(19.5, day=12, month=9), build_time(20, day=14, month=9), True),
    ],
)
def test_it_uses_the_hourly_and_weekly_profile(last, now, is_gap_expected):
    assert bool(detect_sales_gaps([build_activity("shop", last, now)], now)) is is_gap_expected


@pytest.mark.parametrize(
    ("source_fields", "control_fields", "expected_kind"),
    [
        ({"is_store": True}, {"last": build_time(14.9)}, AnomalyKind.STORE_GAP),
        ({}, {"last": build_time(14.9), "model": None}, AnomalyKind.MARKETPLACE_GAP),
        ({}, {"last": build_time(10.2)}, AnomalyKind.ALL_SOURCES_GAP),
        ({}, {"last": build_time(9), "model": None}, AnomalyKind.UNCOMPARED_GAP),
        (
            {"is_stale": True, "known_until": build_time(10)},
            {"last": build_time(14.9)},
            AnomalyKind.STALE_DATA,
        ),
    ],
)
def test_it_classifies_the_gap(source_fields, control_fields, expected_kind):
    now = build_time(15)
    anomalies = detect_sales_gaps(
        [
            build_activity("a", build_time(10), now, **source_fields),
            build_activity("b", now=now, **control_fields),
        ],
        now,
    )
    assert [anomaly.kind for anomaly in anomalies] == [expected_kind]


def test_it_detects_a_shared_gap_sooner():
    now = build_time(11.5)
    [anomaly] = detect_sales_gaps(
        [build_activity(name, build_time(10), now) for name in "abc"], now
    )
    assert anomaly.affected_sources == ["a", "b", "c"]


def test_a_gap_is_measured_only_until_the_last_sync():
    assert not detect_sales_gaps(
        [build_activity("shop", build_time(10), build_time(13), known_until=build_time(11))],
        build_time(13),
    )


@settings(max_examples=40, derandomize=True)
@given(st.floats(0, 7 * 24), st.floats(0, 3))
def test_the_next_evaluation_is_never_after_the_threshold(hour, gap_hours):
    last, now = build_time(hour), build_time(hour + gap_hours)
    then = get_next_evaluation_time([build_activity("shop", last, now)], now) - ONE_HOUR / 60
    assert detect_sales_gaps([build_activity("shop", last, now)], now) or not detect_sales_gaps(
        [build_activity("shop", last, then)], then
    )


def test_a_promotion_barely_raises_the_baseline():
    promotion = {TODAY - timedelta(1): [10 * count for count in WORKING_DAY]}
    assert (
        fit_seasonal_model(DAYS | promotion, TODAY, SalesCalendar(ZONE)).orders_per_day
        < 1.1 * SEASONAL_MODEL.orders_per_day
    )


def test_a_slow_morning_lowers_the_intraday_factor():
    assert (
        compute_intraday_factor(
            SEASONAL_MODEL, {TODAY: [0] * 8 + [1] * 7 + [0] * 9}, build_time(14.9)
        )
        < 0.6
    )


def test_it_counts_the_hours_of_a_day_whose_clocks_change():
    lisbon = ZoneInfo("Europe/Lisbon")
    start, end = (datetime(2026, 10, day, tzinfo=lisbon) for day in (25, 26))
    assert sum(share for _, share in SalesCalendar(lisbon).split_into_hours(start, end)) == 25


def test_it_computes_movable_holidays():
    assert [day for day in range(1, 29) if is_holiday(date(2027, 2, day))] == [8, 9]


def build_payments(pattern):
    return [Payment(build_time(-n), mark == "u") for n, mark in enumerate(pattern)]


@pytest.mark.parametrize(
    ("latest", "earlier", "is_surge_expected"),
    [
        ("u" * 8, "upppp" * 20, False),
        ("u" * 10, "upppp" * 20, True),
        ("uuup" * 15, "upppp" * 20, True),  # cards fail and Pix works
        ("u" * 10, "uup" * 30, False),
        ("u" * 30, "p" * 30, False),  # too few orders for a baseline
    ],
)
def test_it_compares_unpaid_orders_with_the_baseline_share(latest, earlier, is_surge_expected):
    assert (
        bool(detect_unpaid_surge("shop", build_payments(latest), build_payments(earlier)))
        is is_surge_expected
    )


def test_a_surge_outlasts_a_few_paid_orders():
    assert not has_surge_ended(build_payments("ppp" + "u" * 20))
    assert has_surge_ended(build_payments("ppppp" + "u" * 20))


def test_it_meets_its_target_in_a_simulated_store():
    store = SyntheticStore(seed=1, per_day=50)
    assert store.count_false_gaps() + store.count_false_surges() <= 1
    assert sorted(store.measure_detection_delay() for _ in range(5))[2] < 4 * ONE_HOUR
