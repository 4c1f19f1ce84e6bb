"""The Sales page's chart and its comparison with the previous period."""

import json
from datetime import date, datetime, timedelta

import pytest
import time_machine

from app.incidents.models import OutageScope
from app.incidents.services import open_incident
from app.orders.sales_trend import get_previous_period
from app.orders.sources import list_sources
from app.platforms.types import Marketplace
from tests.orders.test_pages import get_texts
from tests.support.alerts import build_incident_details
from tests.support.orders import NOON, build_order_version, save_orders


@pytest.mark.parametrize(
    ("first", "last", "now", "expected"),
    [
        ("03-05", "03-05", "03-05T09:30", ("03-04", "03-04T09:30")),
        ("03-01", "03-01", "03-01T09:30", ("02-28", "02-28T09:30")),
        ("03-09", "03-15", "03-15T09:30", ("03-02", "03-08T09:30")),
        ("03-09", "03-15", "03-11T09:30", ("03-02", "03-04T09:30")),
        ("03-09", "03-15", "04-01T09:30", ("03-02", "03-09")),
        ("03-01", "03-10", "03-10T09:30", ("02-01", "02-10T09:30")),
        ("03-01", "03-30", "03-30T09:30", ("02-01", "03-01")),
        ("02-01", "02-28", "03-10T09:30", ("01-01", "02-01")),
        ("03-09", "03-15", "03-08T09:30", None),
    ],
)
def test_previous_period_covers_the_same_elapsed_time(first, last, now, expected):
    def parse_time(text):
        return datetime.fromisoformat(f"2026-{text}")

    period = get_previous_period(parse_time(first).date(), parse_time(last).date(), parse_time(now))
    assert period == (expected and tuple(map(parse_time, expected)))


def save_sale(hours_ago, cents, **fields):
    placed_at = NOON - timedelta(hours=hours_ago)
    number = f"{hours_ago}-{cents}"
    save_orders(build_order_version(number, placed_at=placed_at, total_cents=cents, **fields))


def get_tooltips(response):
    points = json.loads(response.page.css_first("[data-chart]").attrs["data-chart"])
    return [[(label, text) for _, label, text in rows] for _, rows in points]


@time_machine.travel(NOON + timedelta(minutes=30), tick=False)
def test_sales_page_compares_splits_and_marks_incidents(merchant):
    def get_sales(first, query=""):
        return merchant.client.get(f"/orders/sales?from={first}&to={date(2026, 3, 5)}&{query}")

    for hours_ago, cents in ((1, 3000), (25, 2000), (23, 50_000), (49, 100), (47, 700), (72, 900)):
        save_sale(hours_ago, cents)
    save_sale(2, 1000, marketplace=Marketplace.WOOCOMMERCE, store_id=merchant.store.id)
    save_sale(2, 9999, status="cancelled")
    open_incident(build_incident_details(merchant.store), NOON - timedelta(hours=2))
    open_incident(build_incident_details(None, "Low stock", "stock", OutageScope.NONE), NOON)

    today = get_sales("2026-03-05")
    assert get_texts(today, ".stat .change") == ["+50%", "+100%", "+50%"]
    assert "Compared with Mar 4, 2026, until 12:30: R$20.00." in today.page_text
    assert "whose orders start later: WooCommerce." in today.page_text
    assert get_texts(today, "#sales-by-source .change") == ["+50%"]
    hours = get_tooltips(today)
    assert hours[11] == [("Revenue", "R$30.00"), ("Wed, Mar 4, 2026", "R$20.00")]
    assert hours[10][-1] == ("Home page is down · 2 h 30 min", "") and hours[13] == []
    assert len(today.page.css("svg.marker")) == 1

    days = get_tooltips(get_sales("2026-03-04"))
    assert days[0] == [("Revenue", "R$520.00"), ("Mon, Mar 2, 2026", "R$9.00")]
    assert days[1][1] == ("Tue, Mar 3, 2026, until 12:30", "R$1.00")
    assert get_tooltips(get_sales("2026-03-04", "split=source"))[1][:3] == [
        ("Total", "R$40.00"),
        ("Mercado Livre", "R$30.00"),
        ("WooCommerce", "R$10.00"),
    ]
    marker_counts = [
        len(get_sales("2026-03-04", f"source={source.id}").page.css("svg.marker"))
        for source in list_sources()
    ]
    assert marker_counts == [0, 1]
    assert not get_sales("2026-03-03").page.css(".change")  # orders start inside that period
    assert "the last year of this period" in get_sales("1970-01-01").page_text
