"""Deliveries are inserted with their incident, retried, kept in order and replayed."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from sqlalchemy import select

from app.alerts.models import Delivery, DeliveryStatus, DeliveryStep
from app.alerts.outbox.deliveries import enqueue_message, replay_dead_letters
from app.alerts.outbox.worker import RETRY_BACKOFF
from app.alerts.services.channels import add_channel, remove_channel
from app.core import clock
from app.core.db import count_rows, db
from app.core.mail import get_mail_directory
from app.core.work.queue import get_queue
from app.incidents.models import Incident
from app.incidents.services import open_incident
from tests.alerts.helpers import (
    get_owner_email_channel,
    get_text_body,
    list_delivery_reasons,
    list_subjects,
)
from tests.support.alerts import build_incident_details, build_localized_text, send_due_deliveries


@pytest.fixture
def webhook_channel(alert_timeline, receiver):
    channel = add_channel("webhook", receiver.url)
    receiver.secret = channel.secret
    return channel


def list_event_types(receiver):
    return [event["type"] for event in receiver.events]


def test_it_sends_one_alert_and_one_recovery_on_each_channel(
    alert_timeline, webhook_channel, receiver, mailbox
):
    incident = alert_timeline.open_incident(monitor_id=7)
    alert_timeline.advance_time(minutes=4)
    alert_timeline.resolve_incidents(incident)
    alert_timeline.advance_time(days=2)
    assert list_subjects(mailbox) == [
        "merchant shop: Home page is down",
        "Resolved. merchant shop: Home page is down",
    ]
    assert list_event_types(receiver) == ["incident.opened", "incident.resolved"]
    opened = receiver.events[0]
    assert opened["timestamp"] == "2031-03-12T15:00:00Z"
    expected = {
        "incidentId": incident.id,
        "kind": "down",
        "storeId": alert_timeline.store.id,
        "monitorId": 7,
    }
    assert expected.items() <= opened["data"].items()
    down, up = mailbox.messages
    assert "Since Mar 12, 2031 12:00." in get_text_body(down)
    assert "What to do: Call your host." in get_text_body(down)
    assert "Call your host." in down.get_body(["html"]).get_content()
    assert down["References"] == up["References"] != None  # noqa: E711
    assert down["Message-ID"] != up["Message-ID"]


def test_it_makes_one_delivery_per_channel_when_eight_connections_race(
    app, merchant, webhook_channel
):
    db.session.commit()
    ready, details = Barrier(8), build_incident_details(merchant.store)

    def open_concurrently(_):
        with app.app_context(), merchant.enter_scope():
            db.session.connection()
            ready.wait()
            opened_incident = open_incident(details, clock.now())
            db.session.commit()
            return opened_incident is not None

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(open_concurrently, range(8))) == 1
    assert sorted(db.session.scalars(select(Delivery.channel_kind))) == ["email", "webhook"]


def test_it_enqueues_each_kinds_sender_only_on_commit(alert_timeline, webhook_channel):
    db.session.commit()
    alert_timeline.open_incident(send=False)
    assert get_queue("deliveries-webhook").count == 0
    db.session.commit()
    assert [get_queue(f"deliveries-{kind}").count for kind in ("webhook", "email", "sms")] == [
        1,
        1,
        0,
    ]


def test_it_leaves_nothing_to_send_after_a_rollback(alert_timeline):
    alert_timeline.open_incident(send=False)
    db.session.rollback()
    assert count_rows(select(Delivery)) == 0


def test_recovery_is_never_sent_before_the_opening(alert_timeline, webhook_channel, receiver):
    receiver.queued_responses.extend([("", 503)] * 2)
    alert_timeline.resolve_incidents(alert_timeline.open_incident())
    assert list_event_types(receiver) == []
    alert_timeline.advance_time(seconds=10)
    assert list_event_types(receiver) == ["incident.opened", "incident.resolved"]
    attempts = (
        select(DeliveryStep)
        .join(DeliveryStep.delivery)
        .where(Delivery.channel_id == webhook_channel.id)
    )
    assert [step.reason for step in db.session.scalars(attempts.order_by(DeliveryStep.id))] == [
        "http_503",
        "http_503",
        None,
        None,
    ]


def test_it_honours_retry_after(alert_timeline, webhook_channel, receiver):
    receiver.queued_responses.append(("", 429, {"Retry-After": "90"}))
    alert_timeline.open_incident()
    alert_timeline.advance_time(seconds=89)
    assert list_event_types(receiver) == []
    alert_timeline.advance_time(seconds=2)
    assert list_event_types(receiver) == ["incident.opened"]
    assert webhook_channel.status == "active"


def test_it_retries_for_about_five_hours():
    waits = [
        RETRY_BACKOFF.get_delay(attempt_count).total_seconds()
        for attempt_count in range(1, RETRY_BACKOFF.max_attempts)
    ]
    assert waits[0] < 3
    assert 4 < sum(waits) / 3600 < 6.5


def test_it_sends_one_message_with_both_times_after_a_provider_outage(alert_timeline, mailbox):
    mailbox.rcpt_error = "451 try later"
    incident = alert_timeline.open_incident()
    alert_timeline.advance_time(seconds=60)
    alert_timeline.resolve_incidents(incident)
    mailbox.rcpt_error = None
    alert_timeline.advance_time(minutes=10)
    assert list_subjects(mailbox) == ["Already resolved. merchant shop: Home page is down"]
    assert "12:00 and ended at Mar 12, 2031 12:01" in get_text_body(mailbox.messages[0])
    assert count_rows(select(Incident)) == 1


def test_it_says_that_mail_was_only_saved_with_no_server(alert_timeline, merchant):
    incident = alert_timeline.open_incident()
    assert list(get_mail_directory().glob("*.eml"))
    assert (
        "Not sent: this server has no email"
        in merchant.client.get(f"/incidents/{incident.id}").page_text
    )


def test_it_records_that_there_was_no_channel(alert_timeline):
    remove_channel(get_owner_email_channel())
    assert list_delivery_reasons(alert_timeline.open_incident()) == ["no_channel"]


def test_it_keeps_the_deliveries_of_a_removed_channel(alert_timeline, webhook_channel, receiver):
    receiver.failure_status = 503
    incident = alert_timeline.open_incident()
    remove_channel(webhook_channel)
    alert_timeline.advance_time(minutes=1)
    assert list_delivery_reasons(incident) == ["http_503", "removed"]


def test_it_replays_dead_deliveries_in_order_under_the_same_id(
    alert_timeline, webhook_channel, receiver
):
    receiver.failure_status = 404
    incident = alert_timeline.open_incident()
    alert_timeline.resolve_incidents(incident)
    dead = db.session.scalars(
        select(Delivery).filter_by(status=DeliveryStatus.FAILED).order_by("id")
    ).all()
    receiver.clear_faults()
    assert replay_dead_letters(Delivery.id == dead[1].id) == 2
    send_due_deliveries()
    assert [event["id"] for event in receiver.events] == [f"msg_{d.message_id.hex}" for d in dead]
    assert replay_dead_letters() == 0


def test_it_does_not_replay_a_down_after_its_recovery(alert_timeline, webhook_channel, receiver):
    receiver.queued_responses.append(("", 404))
    alert_timeline.resolve_incidents(alert_timeline.open_incident())
    assert replay_dead_letters() == 0
    send_due_deliveries()
    assert list_event_types(receiver) == ["incident.resolved"]


def test_it_sends_a_plain_message_once_per_key(alert_timeline, webhook_channel, receiver, mailbox):
    for channel in (get_owner_email_channel(), get_owner_email_channel(), webhook_channel):
        enqueue_message(
            channel,
            "digest:1",
            build_localized_text("Good morning"),
            [build_localized_text("3 orders")],
            "/orders",
        )
    send_due_deliveries()
    assert list_subjects(mailbox) == ["Good morning"]
    assert get_text_body(mailbox.messages[0]).split()[2:] == [
        "3",
        "orders",
        "http://127.0.0.1:8000/orders",
    ]
    assert list_event_types(receiver) == ["channel.message"]
