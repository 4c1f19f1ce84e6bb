"""Fallback, circuit breakers, receipts and quotas."""

import pytest
from sqlalchemy import select

from app.accounts import plans
from app.alerts.channels.base import DeliveryReceipt
from app.alerts.models import Delivery
from app.alerts.outbox import receipts, worker
from app.alerts.services.channels import add_channel, remove_channel, send_test_message
from app.alerts.timeline import build_timeline
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.incidents.models import OutageScope
from app.incidents.services import find_open_incident
from tests.alerts.helpers import (
    PHONE_NUMBER,
    create_verified_channel,
    list_delivery_reasons,
    list_subjects,
)

DOWN_SUBJECT = "merchant shop: Home page is down"


def list_sms_statuses(incident):
    return [line.status for line in build_timeline(incident) if line.channel_kind == "sms"]


def has_due_receipts():
    with all_accounts():
        return db.session.scalar(select(receipts.has_due_early_receipts(clock.now())))


def test_it_skips_the_backup_while_the_main_channel_works(
    alert_timeline, sms_channel, twilio, mailbox
):
    alert_timeline.resolve_incidents(alert_timeline.open_incident())
    alert_timeline.advance_time(seconds=5)
    assert (len(twilio.messages), list_subjects(mailbox)) == (2, [])


def test_it_falls_back_and_opens_an_incident_on_a_permanent_error(
    alert_timeline, sms_channel, twilio, mailbox
):
    twilio.unreachable_recipients.add(PHONE_NUMBER)
    incident = alert_timeline.open_incident()
    assert sms_channel.status == "failing"
    assert sorted(list_subjects(mailbox)) == [
        "merchant account: Alerts are not reaching SMS (11) 91234-5678",
        DOWN_SUBJECT,
    ]
    alert_timeline.advance_time(seconds=5)
    alert_timeline.resolve_incidents(incident)
    assert list_subjects(mailbox)[2:] == [f"Resolved. {DOWN_SUBJECT}"]
    assert list_delivery_reasons(incident).count("twilio_21610") == 1

    twilio.unreachable_recipients.clear()
    send_test_message(sms_channel)
    alert_timeline.advance_time(seconds=5)
    assert (sms_channel.status, find_open_incident("channel", sms_channel.subject)) == (
        "active",
        None,
    )


def test_it_falls_back_within_seconds_and_opens_an_incident_after_minutes(
    alert_timeline, sms_channel, twilio, mailbox
):
    twilio.failure_status = 503
    alert_timeline.open_incident()
    alert_timeline.advance_time(seconds=10)
    assert list_subjects(mailbox) == [DOWN_SUBJECT]
    alert_timeline.advance_time(minutes=4)
    assert find_open_incident("channel", sms_channel.subject) is None
    alert_timeline.advance_time(minutes=7)
    assert "on our side" in find_open_incident("channel", sms_channel.subject).advice["en"]
    remove_channel(sms_channel)
    assert find_open_incident("channel", sms_channel.subject) is None


def test_circuit_breaker_defers_a_webhook_and_then_sends_its_backlog(alert_timeline, receiver):
    hook = add_channel("webhook", receiver.url)
    receiver.queued_responses.extend([("", 500)] * 5)
    for n in range(7):
        alert_timeline.open_incident(f"Item {n}", "stock", OutageScope.NONE)
    assert (hook.is_circuit_open, receiver.events) == (True, [])
    alert_timeline.advance_time(seconds=13)
    assert (hook.is_circuit_open, len(receiver.events)) == (False, 7)


def test_it_extends_the_cooldown_of_a_channel_with_a_send_interval(
    alert_timeline, sms_channel, twilio
):
    twilio.failure_status = 503
    alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=3)
    assert sms_channel.consecutive_failures > 6


def test_it_rejects_a_webhook_on_a_network_that_is_not_allowed(
    alert_timeline, receiver, configure, mailbox
):
    add_channel("webhook", receiver.url)
    configure(LOJAVIVA_ALLOWED_NETWORKS="")
    assert "address_refused" in list_delivery_reasons(alert_timeline.open_incident())
    assert receiver.events == []


def test_it_enforces_the_minimum_send_interval(alert_timeline, whatsapp):
    create_verified_channel("whatsapp", PHONE_NUMBER)
    alert_timeline.open_incident()
    incident = alert_timeline.open_incident("Mug is low", "stock", OutageScope.NONE)
    assert len(whatsapp.messages) == 1
    alert_timeline.advance_time(seconds=6)
    assert (len(whatsapp.messages), list_delivery_reasons(incident)) == (2, [])


def test_it_moves_forward_on_receipts_in_any_order(
    site_url, alert_timeline, sms_channel, twilio, anonymous_client
):
    incident = alert_timeline.open_incident()
    (message,) = twilio.messages
    for status in ("delivered", "sent", "undelivered", "delivered"):
        assert twilio.post_status(message.id, status) == 200
    assert list_sms_statuses(incident) == ["accepted", "delivered"]
    unsigned = {"MessageSid": message.id, "MessageStatus": "failed"}
    assert anonymous_client.post("/callbacks/receipts/sms", data=unsigned).status_code == 403


def test_it_falls_back_on_a_failed_receipt_until_one_is_delivered(
    site_url, alert_timeline, sms_channel, twilio, mailbox
):
    incident = alert_timeline.open_incident()
    twilio.post_status(twilio.messages[0].id, "undelivered", 30003)
    alert_timeline.advance_time(seconds=5)
    assert list_sms_statuses(incident) == ["accepted", "failed"]
    assert DOWN_SUBJECT in list_subjects(mailbox)
    alert_timeline.resolve_incidents(incident)
    assert sms_channel.status == "failing"
    twilio.post_status(twilio.messages[1].id, "delivered")
    alert_timeline.advance_time(seconds=0)
    assert sms_channel.status == "active"


@pytest.mark.parametrize(
    ("reports", "expected_status"),
    [(["undelivered"], "failed"), (["delivered", "delivered"], "delivered")],
)
def test_it_applies_a_receipt_that_precedes_the_providers_response(
    site_url, alert_timeline, sms_channel, twilio, mailbox, monkeypatch, reports, expected_status
):
    def send_with_early_receipts(outbound, call=worker.send_message):
        attempt = call(outbound)
        for report in reports if outbound.kind == "sms" else ():
            callback_statuses.append(twilio.post_status(twilio.messages[0].id, report))
        return attempt

    callback_statuses = []
    monkeypatch.setattr(worker, "send_message", send_with_early_receipts)
    incident = alert_timeline.open_incident()
    assert (set(callback_statuses), list_sms_statuses(incident), has_due_receipts()) == (
        {200},
        ["accepted"],
        True,
    )
    assert receipts.apply_early_receipts() == 1
    alert_timeline.advance_time(seconds=5)
    assert (list_sms_statuses(incident), has_due_receipts()) == (
        ["accepted", expected_status],
        False,
    )
    assert (DOWN_SUBJECT in list_subjects(mailbox)) == (expected_status == "failed")


def test_it_deletes_an_unmatched_receipt_after_a_day(alert_timeline):
    receipts.apply_receipts("sms", [DeliveryReceipt("SM0", "delivered")])
    assert not has_due_receipts()
    alert_timeline.advance_time(days=1)
    assert (has_due_receipts(), receipts.apply_early_receipts(), has_due_receipts()) == (
        True,
        0,
        False,
    )


def test_it_falls_back_at_the_monthly_quota(
    alert_timeline, merchant, sms_channel, twilio, mailbox, monkeypatch
):
    small = plans.Plan(**vars(plans.PLANS["unlimited"]) | {"sms_per_month": 1})
    monkeypatch.setitem(plans.PLANS, "unlimited", small)
    alert_timeline.resolve_incidents(
        alert_timeline.open_incident("Mug is low", "stock", OutageScope.NONE), notify=False
    )
    alert_timeline.advance_time(seconds=5)
    incident = alert_timeline.open_incident()
    assert (len(twilio.messages), list_subjects(mailbox)) == (1, [DOWN_SUBJECT])
    assert "cap" in list_delivery_reasons(incident)
    alert_timeline.resolve_incidents(incident, notify=False)
    alert_timeline.advance_time(days=20)
    alert_timeline.open_incident()
    assert len(twilio.messages) == 2


def test_it_uses_the_backup_after_a_downgrade(
    alert_timeline, merchant, sms_channel, twilio, mailbox
):
    merchant.account.plan = "free"
    assert list_delivery_reasons(alert_timeline.open_incident()) == ["plan"]
    assert (twilio.messages, list_subjects(mailbox)) == ([], [DOWN_SUBJECT])


def test_it_sends_a_products_name_as_plain_text_everywhere(
    alert_timeline, mailbox, telegram, whatsapp, twilio
):
    telegram.chats.add(42)
    for kind, address in (("telegram", "42"), ("whatsapp", PHONE_NUMBER), ("sms", PHONE_NUMBER)):
        create_verified_channel(kind, address)
    alert_timeline.open_incident(
        'TV 50" & Cia_* <!channel> 📺\n{0} %s', "product", OutageScope.NONE
    )
    for provider in (telegram, whatsapp, twilio):
        assert 'TV 50" & Cia_* <!channel>' in provider.messages[0].text
    assert list_subjects(mailbox) == ['merchant shop: TV 50" & Cia_* <!channel> 📺 {0} %s']
    assert "&lt;!channel&gt;" in mailbox.messages[0].get_body(["html"]).get_content()
    assert set(db.session.scalars(select(Delivery.status).filter_by(event="opened"))) == {
        "accepted"
    }
