"""Deadlines derived from a source's handling time."""

from datetime import UTC, date, datetime, timedelta

import pytest

from app.core import clock
from app.core.business_days import add_business_days
from app.insights.models import InsightTopic
from app.orders import sources
from app.orders.source_settings import apply_source_settings
from app.orders.worker import process_inbox
from app.platforms.types import Marketplace, Shipment
from tests.insights.helpers import list_incidents, run_evaluations_for
from tests.support.orders import NOON, build_order_version, save_orders


@pytest.mark.parametrize(
    ("start", "day_count", "skips_holidays", "expected"),
    [
        ("2026-03-05", 1, True, "2026-03-06"),
        ("2026-03-06", 1, True, "2026-03-09"),  # Friday
        ("2026-03-07", 2, True, "2026-03-10"),  # Saturday
        ("2026-02-13", 1, True, "2026-02-18"),  # the Friday before Carnival
        ("2026-02-13", 1, False, "2026-02-16"),
        ("2026-04-20", 1, True, "2026-04-22"),  # Tiradentes
    ],
)
def test_add_business_days(start, day_count, skips_holidays, expected):
    assert str(add_business_days(date.fromisoformat(start), day_count, skips_holidays)) == expected


def save_store_order(merchant, number, *args, **fields):
    store_fields = {"marketplace": Marketplace.WOOCOMMERCE, "store_id": merchant.store.id}
    save_orders(build_order_version(number, *args, **store_fields, **fields))


def submit_handling_days(merchant, value):
    url = f"/orders/sources/{sources.list_sources()[0].id}"
    response = merchant.client.post(url, data={"handling_days": value})
    apply_source_settings()
    return response


def test_handling_time_applies_to_stored_and_new_orders_without_a_deadline(merchant):
    def get_deadlines():
        orders = merchant.api.get("/api/v1/orders").json["data"]
        return {
            order["originalOrderId"]: datetime.fromisoformat(order["shipBy"])
            for order in orders
            if order["shipBy"]
        }

    def build_deadline(day):
        return datetime(2026, 3, day, 21, tzinfo=UTC)  # 18:00 in São Paulo

    platform_deadline = NOON + timedelta(days=20)
    save_store_order(merchant, "stored", paid_at=NOON + timedelta(hours=11))  # Thursday, 23:00
    save_store_order(merchant, "dated", shipment=Shipment(ship_by=platform_deadline))
    save_store_order(merchant, "shipped", "shipped")
    save_store_order(merchant, "boleto", "pending_payment")
    for invalid_value in ("0", "61", "1.5", "soon"):
        assert submit_handling_days(merchant, invalid_value).status_code == 422
    submit_handling_days(merchant, "2")
    assert get_deadlines() == {"stored": build_deadline(9), "dated": platform_deadline}

    save_store_order(merchant, "boleto", minute=4 * 24 * 60)  # paid on Monday
    assert get_deadlines()["boleto"] == build_deadline(11)
    submit_handling_days(merchant, "1")
    assert get_deadlines() == {
        "stored": build_deadline(6),
        "boleto": build_deadline(10),
        "dated": platform_deadline,
    }
    submit_handling_days(merchant, "")
    assert get_deadlines() == {"dated": platform_deadline}


def test_new_handling_time_opens_the_ship_by_incident(merchant, alert_timeline):
    save_store_order(merchant, "1", placed_at=clock.now() - timedelta(days=10))
    submit_handling_days(merchant, "1")
    run_evaluations_for(alert_timeline, InsightTopic.SHIPPING, minutes=1)
    assert len(list_incidents("ship_by")) == 1


def test_derived_deadline_that_is_posted_back_stays_derived(merchant):
    def get_order():
        return merchant.api.get("/api/v1/orders").json["data"][0]

    save_store_order(merchant, "1")
    submit_handling_days(merchant, "1")
    order = get_order() | {"occurredAt": (NOON + timedelta(hours=1)).isoformat()}
    assert merchant.api.post("/api/v1/orders", json=[order]).status_code == 202
    process_inbox()
    submit_handling_days(merchant, "2")
    assert datetime.fromisoformat(get_order()["shipBy"]).date() == date(2026, 3, 9)
