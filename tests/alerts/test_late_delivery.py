"""Alerts that must still arrive after a provider's error, or on a channel added late."""

import re
from datetime import time
from urllib.parse import unquote

import pytest

from app.alerts.services import maintenance
from app.alerts.services.channels import add_channel, verify_code
from app.core.db import db
from app.incidents.models import OutageScope
from app.incidents.services import find_open_incident
from tests.alerts.helpers import PHONE_NUMBER, create_verified_channel, list_subjects
from tests.support.alerts import send_due_deliveries

DOWN_SUBJECT = "merchant shop: Home page is down"


@pytest.mark.parametrize(
    ("stage", "response", "seconds"),
    [
        ("data_error", "552 daily sending quota exceeded", 45),
        ("data_error", "554 daily sending quota exceeded", 8 * 3600),
        ("rcpt_error", "550 5.4.5 Daily user sending limit exceeded", 45),
    ],
)
def test_email_is_retried_while_the_sending_quota_is_exhausted(
    alert_timeline, mailbox, stage, response, seconds
):
    setattr(mailbox, stage, response)
    alert_timeline.open_incident()
    alert_timeline.advance_time(seconds=seconds)
    assert list_subjects(mailbox) == []
    setattr(mailbox, stage, None)
    alert_timeline.advance_time(minutes=15)
    assert list_subjects(mailbox) == [DOWN_SUBJECT]


def test_channel_added_during_an_outage_gets_the_open_incidents(alert_timeline, mailbox, receiver):
    alert_timeline.resolve_incidents(alert_timeline.open_incident("Earlier outage"))
    alert_timeline.open_incident()
    channel = add_channel("email", "late@example.com")
    verify_code(channel, channel.code)
    add_channel("webhook", receiver.url)
    alert_timeline.advance_time(seconds=5)
    assert list_subjects(mailbox, "late@example.com") == [DOWN_SUBJECT]
    assert [event["type"] for event in receiver.events] == ["incident.opened"]
    assert list_subjects(mailbox).count(DOWN_SUBJECT) == 1


def test_maintenance_page_states_which_alerts_still_arrive(alert_timeline, merchant, mailbox):
    maintenance.add_weekly_window([2], time(11), time(13))
    text = merchant.client.get("/maintenance").page_text
    assert "orders, stock, marketplaces and renewals still arrive" in text
    alert_timeline.open_incident()
    for kind in ("ship_by", "stock", "domain"):
        alert_timeline.open_incident(kind, kind, OutageScope.NONE)
    assert [subject.rpartition(" ")[2] for subject in list_subjects(mailbox)] == [
        "ship_by",
        "stock",
        "domain",
    ]


def test_whatsapp_number_is_verified_by_starting_the_chat(site_url, merchant, whatsapp, configure):
    configure(LOJAVIVA_WHATSAPP_NUMBER="+55 11 4000-0000")
    body = {"kind": "whatsapp", "address": PHONE_NUMBER}
    created = merchant.api.post("/api/v1/channels", json=body).json
    text = unquote(re.fullmatch(r".*/551140000000\?text=(.+)", created["startLink"])[1])
    assert "Open in WhatsApp" in merchant.client.get(f"/channels/{created['id']}").page_text
    for sent_text, expected_status in (("Oi", "unverified"), (text, "active")):
        # A Brazilian WhatsApp id may lack the ninth digit.
        whatsapp.post_message(f"{site_url}/callbacks/receipts/whatsapp", "551181234567", sent_text)
        channel = merchant.api.get(f"/api/v1/channels/{created['id']}").json
        assert channel["status"] == expected_status
    send_due_deliveries()
    assert [message.to for message in whatsapp.messages] == ["+5511981234567"]


@pytest.mark.parametrize(("code", "message_count"), [(131000, 2), (131016, 2), (131049, 1)])
def test_failed_receipt_caused_by_meta_is_not_attributed_to_the_number(
    site_url, alert_timeline, whatsapp, code, message_count
):
    channel = create_verified_channel("whatsapp", PHONE_NUMBER)
    alert_timeline.open_incident()
    db.session.commit()
    url = f"{site_url}/callbacks/receipts/whatsapp"
    whatsapp.post_status(url, whatsapp.messages[0].id, "failed", code)
    alert_timeline.advance_time(minutes=2)
    assert [DOWN_SUBJECT in message.text for message in whatsapp.messages] == [True] * message_count
    incident = find_open_incident("channel", channel.subject)
    assert "on our side" in incident.advice["en"] if message_count == 1 else incident is None
