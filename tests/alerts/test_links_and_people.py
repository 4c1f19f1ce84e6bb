"""Who can use a message's links, who gets alerts, and what the channel pages say about it."""

import re
from datetime import time
from urllib.parse import urlsplit

import pytest

from app.accounts import email_tokens, team
from app.accounts.models import Role
from app.accounts.services import create_user, list_memberships
from app.alerts.services.recipients import select_recipients
from app.core.db import db
from app.monitoring.results import REASONS
from tests.admin.helpers import build_account_path
from tests.alerts.helpers import (
    PHONE_NUMBER,
    create_partner_channel,
    create_verified_channel,
    extract_alert_link,
    get_owner_email_channel,
    list_subjects,
    update_owner_policy,
)
from tests.support.factories import PASSWORD
from tests.support.routes import make_staff_client

ACKNOWLEDGE_FORM = {"acknowledge": 1}


def join_team(email, role):
    user = create_user("Partner", email, PASSWORD)
    team.accept_invitation(team.create_invitation(email, role), user)
    return list_memberships(user)[0]


def test_email_change_revokes_the_links_in_the_old_mailbox(
    alert_timeline, merchant, mailbox, anonymous_client
):
    incident = alert_timeline.open_incident()
    old_link = extract_alert_link(mailbox.messages[0])
    assert anonymous_client.get(old_link).status_code == 200
    email_tokens.confirm_email_change(merchant.user, "new@example.com", PASSWORD)
    assert anonymous_client.get(old_link).status_code == 404
    assert anonymous_client.post(old_link, data=ACKNOWLEDGE_FORM).status_code == 404
    assert incident.acknowledged_at is None

    alert_timeline.advance_time(hours=5)
    reminder = mailbox.messages[-1]
    assert reminder["To"] == "new@example.com"
    assert anonymous_client.get(extract_alert_link(reminder)).status_code == 200


def test_view_link_only_shows_and_revoking_ends_both_links(
    alert_timeline, merchant, mailbox, anonymous_client
):
    incident = alert_timeline.open_incident()
    alert_link = extract_alert_link(mailbox.messages[0])
    view_url = anonymous_client.get(alert_link).page.css_first("#forward code").text()
    view_link = urlsplit(view_url).path
    response = anonymous_client.get(view_link)
    assert "Home page is down" in response.page_text
    assert "/a/" not in response.text
    assert anonymous_client.post(view_link, data=ACKNOWLEDGE_FORM).status_code == 405
    assert (
        anonymous_client.post(view_link.replace("/v/", "/a/"), data=ACKNOWLEDGE_FORM).status_code
        == 404
    )

    merchant.client.post(f"/incidents/{incident.id}/unshare", data={})
    assert anonymous_client.get(view_link).status_code == 404
    assert anonymous_client.post(alert_link, data=ACKNOWLEDGE_FORM).status_code == 404
    alert_timeline.advance_time(hours=5)
    assert list_subjects(mailbox)[-1].startswith("Still open.")
    assert anonymous_client.get(extract_alert_link(mailbox.messages[-1])).status_code == 200


@pytest.mark.parametrize("token", ["x", "².a", "9" * 30 + ".a", "-1.a", "1", "1.é"])
def test_malformed_token_is_not_found(alert_timeline, anonymous_client, mailbox, token):
    alert_timeline.open_incident()
    assert anonymous_client.get(f"/a/{token}").status_code == 404


def test_no_advice_says_to_forward_the_message(app):
    advice = [str(reason.advice) for reason in REASONS.values()]
    assert any("view-only link" in text for text in advice)
    assert [text for text in advice if re.search("(?i)(send|forward) this", text)] == []


@pytest.mark.parametrize("role", [Role.MANAGER, Role.PACKER])
def test_invited_person_keeps_one_recipient_and_receives_nothing_after_removal(
    alert_timeline, merchant, mailbox, role
):
    partner = create_partner_channel(quiet_from=time(20), quiet_until=time(9)).recipient
    create_verified_channel("email", "second@example.com", partner)
    create_verified_channel("whatsapp", PHONE_NUMBER, partner)
    membership = join_team("partner@example.com", role)
    db.session.expire_all()
    [_owner, recipient] = db.session.scalars(select_recipients())
    assert (recipient.membership_id, recipient.quiet_from) == (membership.id, time(20))
    assert len(recipient.channels) == 3

    team.remove_member(membership)
    alert_timeline.open_incident()
    assert [message["To"] for message in mailbox.messages] == ["merchant@example.com"]
    assert "WhatsApp" not in merchant.client.get("/channels").page_text


def test_member_who_takes_a_persons_email_gets_that_persons_channels(merchant):
    partner = create_partner_channel().recipient
    create_verified_channel("whatsapp", PHONE_NUMBER, partner)
    email_tokens.confirm_email_change(merchant.user, "partner@example.com", PASSWORD)
    db.session.expire_all()
    [recipient] = db.session.scalars(select_recipients())
    assert [channel.kind for channel in recipient.channels] == ["email", "whatsapp"]


def assert_channel_is_blocked(merchant, channel, reason_text):
    staff_client = make_staff_client("support")
    for client, path in (
        (merchant.client, "/channels"),
        (merchant.client, f"/channels/{channel.id}"),
        (staff_client, build_account_path(merchant)),
    ):
        page_text = client.get(path).page_text
        assert "Receives nothing" in page_text, path
        assert reason_text in page_text, path
    body = merchant.api.get(f"/api/v1/channels/{channel.id}").json
    assert body["status"] == "failing" and body["blockedReason"] and reason_text in body["error"]
    assert body in merchant.api.get("/api/v1/channels").json["data"]


def test_packers_channel_says_that_it_receives_nothing(merchant, mailbox):
    channel = create_partner_channel()
    membership = join_team("partner@example.com", Role.MANAGER)
    assert "Receives nothing" not in merchant.client.get("/channels").page_text
    body = merchant.api.get(f"/api/v1/channels/{channel.id}").json
    assert (body["status"], body["blockedReason"]) == ("active", None)
    team.change_role(membership, Role.PACKER)
    assert_channel_is_blocked(merchant, channel, "role does not include alerts")


def test_channel_dropped_by_a_downgrade_says_that_it_receives_nothing(merchant, mailbox):
    channel = create_verified_channel("sms", PHONE_NUMBER)
    merchant.account.plan = "free"
    assert_channel_is_blocked(merchant, channel, "your plan does not include this channel")


def test_reminder_shows_its_time_of_sending(alert_timeline, merchant, mailbox):
    update_owner_policy(remind_minutes=15)
    alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=18, seconds=1)
    page = merchant.client.get(f"/channels/{get_owner_email_channel().id}").page
    reminder, alert = (row.text() for row in page.css("[id^=delivery-]"))
    assert "Reminder" in reminder
    assert "3 minutes ago" in reminder
    assert "18 minutes ago" in alert
