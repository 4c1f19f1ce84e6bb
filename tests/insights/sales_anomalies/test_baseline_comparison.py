"""Comparison of a period's sales with the baseline."""

from datetime import date

import pytest

from app.core.db import db
from app.insights.sales_anomalies import queries
from app.insights.sales_anomalies.baseline_comparison import SalesBaseline, compare_today
from app.orders.models import Origin
from app.orders.sources import list_sources
from tests.insights.sales_anomalies.factories import (
    NOW,
    ONE_HOUR,
    create_connection,
    generate_order_times,
    record_sales,
)


def test_it_counts_an_order_once_in_its_local_hour(merchant):
    record_sales([NOW], status="pending_payment")
    record_sales([NOW], occurred_at=NOW + ONE_HOUR)
    today = date(2026, 8, 20)
    assert queries.query_hourly_counts(today, today) == {
        "shopee": {today: [0] * 15 + [1] + [0] * 8}
    }


def test_it_compares_today_with_the_same_baseline_hours(merchant):
    create_connection()
    record_sales(generate_order_times(NOW - 16 * ONE_HOUR), origin=Origin.POLL)
    without_orders = compare_today(NOW, list_sources())
    assert (without_orders.orders, without_orders.classification) == (0, "below")
    assert without_orders.baseline_cents == pytest.approx(7 * 5000, rel=0.1)

    record_sales([NOW - 2 * n * ONE_HOUR for n in range(7)], origin=Origin.POLL)
    today = compare_today(NOW, list_sources())
    assert (today.orders, today.cents, today.classification, today.partial) == (
        7,
        35000,
        "usual",
        False,
    )


def test_it_excludes_sources_with_incomplete_data(merchant):
    connection = create_connection()
    record_sales(generate_order_times(NOW), origin=Origin.POLL)
    record_sales(generate_order_times(NOW - 14 * ONE_HOUR, days=18), "shein", Origin.SPREADSHEET)
    assert (
        compare_today(NOW, list_sources()).partial,
        compare_today(NOW, list_sources()).orders,
    ) == (True, 8)

    connection.synced_at = NOW - 5 * ONE_HOUR
    db.session.commit()
    assert compare_today(NOW, list_sources()) is None
    day, calendar = date(2026, 8, 19), queries.get_account_calendar()
    yesterday = SalesBaseline(day, NOW, calendar, list_sources()).compare_days(day, day)
    assert (yesterday.orders, yesterday.classification, yesterday.partial) == (24, "usual", False)


def test_it_requires_the_minimum_training_days(merchant):
    create_connection()
    record_sales(generate_order_times(NOW, days=10), origin=Origin.POLL)
    assert compare_today(NOW, list_sources()) is None
