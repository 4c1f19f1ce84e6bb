import random
from datetime import timedelta

import pytest
from sqlalchemy import select

from app.accounts.plans import PLANS
from app.core import clock
from app.core.db import db
from app.insights.campaigns.demand import DemandForecast, DemandPeriod
from app.monitoring.campaigns.discounts import ExpectedDiscount
from app.monitoring.campaigns.intervals import MonitorGroup, choose_speedup
from app.monitoring.campaigns.models import Campaign
from app.monitoring.kinds import product
from app.monitoring.results import Outcome
from app.monitoring.services import update_monitor
from app.platforms.storefront.base import Product
from app.stock.prices import PriceState, apply_price
from tests.insights.helpers import list_incidents, record_sale, run_stock_evaluation
from tests.monitoring.storefront.helpers import COFFEE_PATHS
from tests.support.monitors import check_monitor, make_monitor
from tests.support.stock import build_stock_level, make_source, save_stock

SIXTY, THIRTY = ExpectedDiscount(1, 60), ExpectedDiscount(2, 30)


def submit_campaign(merchant, start_hours=None, end_hours=24, path="/campaigns/new", **fields):
    def format_time(hours):
        timestamp = clock.now() + timedelta(hours=hours)
        return f"{timestamp.astimezone(merchant.account.zone):%Y-%m-%dT%H:%M}"

    defaults = {"name": "Black Friday", "has_faster_checks": "y", "demand_multiplier": 1}
    period = {"starts_at": format_time(start_hours) if start_hours else ""}
    period["ends_at"] = format_time(end_hours)
    return merchant.client.post(path, data=defaults | period | fields)


# Each step is (price, discount, whether it alerts).
@pytest.mark.parametrize(
    "steps",
    [
        [(100, None, False), (40, SIXTY, False), (40, None, False), (100, None, False)],
        [(100, None, False), (50, SIXTY, False), (30, SIXTY, True), (45, SIXTY, False)],
        [(100, None, False), (0, SIXTY, True), (100, SIXTY, False), (40, None, True)],
        [(9990, None, False), (6990, THIRTY, False), (6000, THIRTY, True), (6000, None, True)],
        [(40, SIXTY, False), (100, None, False), (40, None, True)],
        [(100, None, False), (40, SIXTY, False), (40, None, False), (30, THIRTY, False)],
        [(100, None, False), (40, SIXTY, False), (40, THIRTY, False), (110, None, False)],
        [(100, None, False), (40, SIXTY, False), (40, None, False), (4, None, True)],
    ],
)
def test_both_price_rules_alert_only_beyond_the_expected_discount(steps):
    state, price_state = product.ProductState(baseline=product.ProductBaseline()), PriceState()
    for price, discount, should_alert in steps:
        observed = Product(key="1", title="", url="", price_cents=price, in_stock=True)
        result = product.evaluate_with_discount(observed, state, 50, discount)
        level = build_stock_level("A", 9, price_cents=price)
        price_state = apply_price(price_state, level, clock.now(), discount)
        assert (result.outcome is Outcome.FAIL) == should_alert, price
        assert bool(price_state.price_dropped_at) == should_alert, price


def test_the_speedup_keeps_a_host_within_its_quota():
    speedups = [
        choose_speedup([MonitorGroup(product.KIND, 300, count)], PLANS[plan], 120)
        for plan, count in (("pro", 75), ("pro", 100), ("pro", 200), ("unlimited", 200))
    ]
    assert speedups == [3, 2, 1, 3]


def test_cover_is_the_inverse_of_demand():
    generator = random.Random(19)
    for _ in range(200):
        days = sorted(generator.uniform(0, 30) for _ in range(4))
        periods = (DemandPeriod(*days[i : i + 2], generator.uniform(1, 20)) for i in (0, 2))
        forecast, normal_days = DemandForecast(tuple(periods)), generator.uniform(0, 200)
        cover_days = forecast.compute_cover_days(normal_days)
        assert forecast.compute_demand_days(cover_days) == pytest.approx(normal_days)


def test_a_campaign_applies_between_its_dates_and_leaves_an_edit_intact(
    merchant, alert_timeline, woocommerce_storefront
):
    def measure_interval():
        alert_timeline.traveller.move_to(check_monitor(monitor).state.due_at.timestamp() + 0.01)
        started_at = clock.now()
        return round((check_monitor(monitor).state.due_at - started_at).total_seconds(), -1)

    def set_price(cents):
        coffee.price_cents = cents
        save_stock(source, [build_stock_level("A", 99, price_cents=cents)])
        return check_monitor(monitor).status, len(list_incidents("price"))

    merchant.account.plan, coffee = "free", woocommerce_storefront.catalog[0]
    url = woocommerce_storefront.url + COFFEE_PATHS["woocommerce"]
    monitor = make_monitor(merchant, url, "product", failures_to_open=1)
    source = make_source(merchant)
    set_price(4000)
    path = submit_campaign(merchant, 2, discount_percent=70).location
    assert "normally every 5 minutes" in merchant.client.get(path).page_text
    assert measure_interval() == 300

    alert_timeline.traveller.shift(timedelta(hours=3))
    assert measure_interval() == 100
    assert "Black Friday" in merchant.client.get("/today").page.css_first("#campaign").text()
    assert [set_price(cents) for cents in (1200, 800, 1200)] == [
        ("healthy", 0),
        ("degraded", 1),
        ("healthy", 0),
    ]
    update_monitor(monitor, interval_seconds=120)
    assert measure_interval() == 60  # the plan's minimum

    alert_timeline.traveller.shift(timedelta(days=2))  # no process runs at the end
    assert (measure_interval(), monitor.interval_seconds) == (120, 120)
    assert [set_price(cents) for cents in (1200, 4000, 1200)] == [
        ("healthy", 0),
        ("healthy", 0),
        ("degraded", 1),
    ]
    assert not merchant.client.get("/today").page.css("#campaign")


def test_stock_cover_uses_the_campaign_demand_until_it_is_ended(merchant, alert_timeline):
    record_sale("A", 56)
    save_stock(make_source(merchant), {"A": 30})
    run_stock_evaluation(alert_timeline)
    assert not list_incidents("running_out")

    path = submit_campaign(merchant, 48, 48 + 72, demand_multiplier=5).location
    run_stock_evaluation(alert_timeline)
    assert "about 4 days" in list_incidents("running_out")[0].cause["en"]
    assert merchant.client.get(path).page.css_first("#campaign-stock strong").text() == "4"
    merchant.client.post(f"{path}/end")
    run_stock_evaluation(alert_timeline)
    assert not list_incidents("running_out")


def test_invalid_periods_are_rejected_and_an_edit_keeps_the_start(merchant):
    path = submit_campaign(merchant).location
    starts_at = db.session.scalar(select(Campaign.starts_at))
    for start_hours, end_hours, message in (
        (5, 30, "overlap Black Friday"),
        (40, 30, "after the start"),
        (40, 2000, "45 days at most"),
        (9000, 9001, "within the next year"),
    ):
        assert message in submit_campaign(merchant, start_hours, end_hours).page_text
    assert submit_campaign(merchant, None, 48, f"{path}/edit").status_code == 302
    assert db.session.scalars(select(Campaign.starts_at)).all() == [starts_at]
