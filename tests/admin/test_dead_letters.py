"""Listing and replaying dead letters."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from app.admin.support import dead_letters
from app.alerts.models import Delivery
from app.alerts.services.channels import add_channel
from app.core import clock
from app.core.db import db
from app.orders.dead_letters import select_dead_letters
from app.orders.inbox import enqueue_orders, mark_dead_letter
from app.orders.models import InboxEntry, Order, Origin
from app.orders.worker import process_inbox
from tests.admin.helpers import (
    build_account_path,
    create_order_dead_letter,
    list_staff_audit_entries,
)
from tests.support.orders import build_order_version


def replay_dead_letters(client, kind, **filters):
    path = f"/admin/dead-letters/{kind}/replay"
    return client.post(path, query_string=filters, data={}, follow_redirects=True)


def test_payload_page_masks_buyer(support_client, merchant):
    entry = create_order_dead_letter()
    assert (
        "could not read what the marketplace sent"
        in support_client.get("/admin/dead-letters").page_text
    )
    assert "BROKEN-1" in support_client.get("/admin/dead-letters/orders?cause=unreadable").page_text
    page = support_client.get(build_account_path(merchant, f"/inbox/{entry.id}"))
    assert "READY_TO_SHIP" in page.page_text and "Zuleide" not in page.text


def test_order_replay_is_idempotent(support_client, merchant):
    enqueue_orders([build_order_version("7")], Origin.API)
    entry = db.session.scalar(select(InboxEntry))
    mark_dead_letter(entry, "kept_failing")
    other = create_order_dead_letter()
    assert "1 is queued" in replay_dead_letters(support_client, "orders", id=entry.id).page_text
    assert "0 are queued" in replay_dead_letters(support_client, "orders", id=entry.id).page_text
    process_inbox()
    assert db.session.scalars(select(Order.original_order_id)).all() == ["7"]
    assert db.session.scalars(select_dead_letters()).all() == [other]
    assert list_staff_audit_entries() == [("support@example.com", "support.orders_replayed")]


def test_replay_batch_is_bounded_and_staggered(support_client, merchant, other_tenant, monkeypatch):
    monkeypatch.setattr(dead_letters, "MAX_REPLAY_BATCH_SIZE", 3)
    with other_tenant.enter_scope():
        create_order_dead_letter()
    entries = [create_order_dead_letter(str(number)) for number in range(3)]
    assert (
        "Still here: 1."
        in replay_dead_letters(support_client, "orders", cause="unreadable").page_text
    )
    assert entries[1].due_at - entries[0].due_at == timedelta(milliseconds=50)
    assert entries[2].state == "dead"
    with other_tenant.enter_scope():
        assert len(list_staff_audit_entries()) == 1


@pytest.mark.parametrize(
    "filters", [{"id": "x"}, {"id": ""}, {"account_id": "9" * 30}, {"source": "x"}]
)
def test_invalid_filter_replays_nothing(support_client, filters):
    entry = create_order_dead_letter()
    assert replay_dead_letters(support_client, "orders", **filters).status_code == 404
    assert entry.state == "dead"


def test_deliveries_are_replayed_unless_account_is_suspended(
    alert_timeline, support_client, merchant, receiver
):
    receiver.failure_status = 400
    channel = add_channel("webhook", receiver.url)
    alert_timeline.open_incident("One"), alert_timeline.open_incident("Two")
    receiver.clear_faults()
    merchant.account.suspended_at = clock.now()
    assert "Still here: 2." in replay_dead_letters(support_client, "messages").page_text
    merchant.account.suspended_at = None
    for queued in ("2 messages are", "0 messages are"):
        path = build_account_path(merchant, f"/channels/{channel.id}/resend")
        assert queued in support_client.post(path, data={}, follow_redirects=True).page_text
    due_times = db.session.scalars(select(Delivery.due_at).filter_by(channel_id=channel.id)).all()
    assert len(set(due_times)) == 2
    alert_timeline.advance_time(minutes=1)
    assert [event["data"]["title"] for event in receiver.events] == ["One", "Two"]
