"""Shipping deadlines and the `ship_by` incident."""

from datetime import timedelta

import pytest

from app.core import clock
from app.insights.models import InsightTopic
from app.orders.worker import process_inbox
from tests.alerts.helpers import get_text_body
from tests.insights.helpers import build_order, list_incidents, list_subjects, run_evaluations_for
from tests.support.orders import save_orders


def advance_time(timeline, **duration):
    return run_evaluations_for(timeline, InsightTopic.SHIPPING, **duration)


def test_it_warns_within_a_minute_of_orders_from_the_api(merchant, alert_timeline, mailbox):
    now = clock.now()
    fields = {
        "marketplace": "shopee",
        "status": "ready_to_ship",
        "occurredAt": now.isoformat(),
        "placedAt": now.isoformat(),
        "shipBy": (now + timedelta(hours=2)).isoformat(),
        "totalCents": 100,
        "currency": "BRL",
        "buyer": {"name": "Conceição"},
        "items": [{"sku": "A", "title": "Mug", "quantity": 1, "unitPriceCents": 100}],
    }
    body = [fields | {"originalOrderId": number} for number in ("S1", "S2")]
    assert merchant.api.post("/api/v1/orders", json=body).status_code == 202
    process_inbox()
    advance_time(alert_timeline, seconds=10)

    assert list_subjects(mailbox) == ["merchant account: 2 orders must ship now"]
    text = get_text_body(mailbox.messages[0])
    assert "Shopee S1" in text and "14:00" in text and "Conceição" not in text


def test_it_warns_as_orders_become_urgent_and_ends_when_they_ship(alert_timeline, mailbox):
    save_orders(build_order("1", 5), build_order("2", 7, "waiting_pickup"))
    advance_time(alert_timeline, minutes=59)
    assert not list_incidents("ship_by")
    advance_time(alert_timeline, minutes=1)
    assert len(list_incidents("ship_by")) == 1
    advance_time(alert_timeline, hours=2)
    save_orders(build_order("1", status="shipped"))
    advance_time(alert_timeline, minutes=1)
    assert list_incidents("ship_by")[0].title["en"] == "1 order must ship now"
    save_orders(build_order("2", status="shipped"))
    advance_time(alert_timeline, minutes=1)

    assert list_subjects(mailbox) == [
        "merchant account: 1 order must ship now",
        "merchant account: 2 orders must ship now",
        "Resolved. merchant account: 1 order must ship now",
    ]
    assert len(list_incidents("ship_by", "resolved")) == 1
    assert advance_time(alert_timeline, days=30) == 0


def test_it_notifies_of_a_new_order_when_the_count_is_unchanged(alert_timeline, mailbox):
    save_orders(*(build_order(f"A{n}", 1) for n in range(8)))
    advance_time(alert_timeline, minutes=1)
    save_orders(build_order("A7", status="shipped"), build_order("NEW", 3))
    advance_time(alert_timeline, minutes=1)
    save_orders(build_order("NEW", 3))
    advance_time(alert_timeline, minutes=1)

    assert ["NEW" in get_text_body(message) for message in mailbox.messages] == [False, True]


@pytest.mark.parametrize(
    "fields",
    [{"seller_ships": False}, {"status": "pending_payment"}],
    ids=["marketplace ships it", "unpaid"],
)
def test_it_ignores_unpaid_and_marketplace_fulfilled_orders(alert_timeline, fields):
    save_orders(build_order("1", 1, **fields))
    advance_time(alert_timeline, minutes=1)
    assert not list_incidents("ship_by")


@pytest.mark.parametrize(("hours_left", "expected_count"), [(1, 1), (-1, 0)])
def test_a_spreadsheet_confirms_only_a_deadline_that_is_still_ahead(
    alert_timeline, hours_left, expected_count
):
    save_orders(build_order("1", hours_left, occurred_at=None))
    advance_time(alert_timeline, minutes=1)
    assert len(list_incidents("ship_by")) == expected_count


def test_it_ignores_an_unconfirmed_order_until_reconfirmed(merchant, alert_timeline, mailbox):
    late = build_order("1", -1)
    save_orders(late)
    advance_time(alert_timeline, hours=11, minutes=59)
    assert list_incidents("ship_by")
    advance_time(alert_timeline, minutes=2)
    assert not list_incidents("ship_by")
    assert not [subject for subject in list_subjects(mailbox) if "Resolved" in subject]
    assert merchant.api.get("/api/v1/shipping").json["total"] == 0
    assert "Caneca" in merchant.client.get("/shipping?show=unconfirmed").page_text

    save_orders(late)
    advance_time(alert_timeline, minutes=1)
    assert list_incidents("ship_by")


def test_it_uses_the_configured_margin(merchant, alert_timeline):
    save_orders(build_order("1", 6))
    advance_time(alert_timeline, minutes=1)
    changed = merchant.api.patch("/api/v1/preferences", json={"shipByMarginMinutes": 390})
    assert changed.json["shipByMarginMinutes"] == 390
    advance_time(alert_timeline, seconds=1)
    assert list_incidents("ship_by")
    assert "390 minutes" in merchant.client.get("/settings/warnings").page_text

    form = {"ship_by_margin_minutes": 60, "cover_warning_days": 7, "report_time": "7h30"}
    saved = merchant.client.post("/settings/warnings", data=form | {"report_channel_id": 0})
    assert saved.status_code in (302, 303)
    advance_time(alert_timeline, seconds=1)
    assert not list_incidents("ship_by")
    assert merchant.api.get("/api/v1/preferences").json["reportTime"] == "07:30:00"


def test_it_reports_the_invalid_field(merchant):
    for body in ({"shipByMarginMinutes": 0}, {"reportTime": "25:00"}, {"reportChannelId": 999999}):
        rejected = merchant.api.patch("/api/v1/preferences", json=body)
        assert rejected.status_code == 422
        assert [error["field"] for error in rejected.json["errors"]] == list(body)


def test_it_lists_by_deadline(merchant, alert_timeline):
    save_orders(
        build_order("none"),
        build_order("later", 30),
        build_order("late", -1),
        build_order("soon", 2),
    )
    listed = merchant.api.get("/api/v1/shipping").json["data"]
    assert [row["originalOrderId"] for row in listed] == ["late", "soon", "later", "none"]
    page_text = merchant.client.get("/shipping").page_text
    assert (
        page_text.index("Late: 11:00")
        < page_text.index("By 14:00")
        < page_text.index("No deadline")
    )


def test_it_skips_a_suspended_account(merchant, alert_timeline):
    save_orders(build_order("1", 1))
    merchant.account.suspended_at = clock.now()
    advance_time(alert_timeline, minutes=1)
    assert not list_incidents("ship_by")
