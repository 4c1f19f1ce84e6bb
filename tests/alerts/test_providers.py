"""The provider fails, or rejects the operator's credentials."""

from datetime import time

import pytest

from app.admin.operations.health_snapshot import collect_health_snapshot
from app.alerts.models import ChannelUsage
from app.alerts.outbox import worker
from app.alerts.outbox.channel_health import FALLBACK_DELAY, fail_over_overdue_deliveries
from app.alerts.outbox.worker import send_due_deliveries
from app.alerts.services.channels import add_channel, update_channel
from app.core.db import db
from app.demo.simulators.channels import DISCORD_WEBHOOK_PATH
from app.incidents.services import find_open_incident
from tests.alerts.helpers import (
    PHONE_NUMBER,
    create_verified_channel,
    get_owner_email_channel,
    list_delivery_reasons,
    list_subjects,
    update_owner_policy,
)

DOWN_SUBJECT = "merchant shop: Home page is down"


def list_provider_errors():
    channels = collect_health_snapshot().channels.items()
    return {kind: item.provider_error for kind, item in channels if item.provider_failing}


@pytest.mark.parametrize("status", [401, 403, 503])
def test_provider_error_does_not_stop_the_channel_and_sending_resumes(
    alert_timeline, sms_channel, twilio, mailbox, status
):
    twilio.failure_status = status
    incident = alert_timeline.open_incident()
    alert_timeline.advance_time(seconds=10)
    assert (list_subjects(mailbox), sms_channel.status) == ([DOWN_SUBJECT], "active")
    assert f"provider:http_{status}" in list_delivery_reasons(incident)
    assert list_provider_errors() == {"sms": f"http_{status}"}
    twilio.clear_faults()
    alert_timeline.advance_time(seconds=12)
    assert (len(twilio.messages), sms_channel.error, list_provider_errors()) == (1, None, {})


def test_smtp_relay_rejection_does_not_stop_the_channel(alert_timeline, mailbox):
    mailbox.rcpt_error = "554 5.7.1 Relay access denied"
    alert_timeline.open_incident()
    mailbox.rcpt_error = None
    alert_timeline.advance_time(seconds=3)
    assert list_subjects(mailbox) == [DOWN_SUBJECT]


def test_suspended_provider_account_is_a_provider_error(
    site_url, alert_timeline, merchant, sms_channel, twilio
):
    alert_timeline.open_incident()
    twilio.post_status(twilio.messages[0].id, "failed", 30002)
    assert "on our side" in find_open_incident("channel", sms_channel.subject).advice["en"]
    assert "on our side" in merchant.client.get(f"/channels/{sms_channel.id}").page_text


def test_it_falls_back_at_once_on_a_long_retry_after(alert_timeline, sms_channel, twilio, mailbox):
    twilio.queued_responses.append(("", 429, {"Retry-After": "3600"}))
    alert_timeline.open_incident()
    assert list_subjects(mailbox) == [DOWN_SUBJECT]


def test_it_falls_back_when_the_queue_has_no_worker(app, alert_timeline, sms_channel, mailbox):
    alert_timeline.open_incident(send=False)
    db.session.commit()
    with app.app_context():
        send_due_deliveries("email")
        assert (fail_over_overdue_deliveries(), list_subjects(mailbox)) == (0, [])
        alert_timeline.traveller.shift(FALLBACK_DELAY)
        assert [fail_over_overdue_deliveries(), fail_over_overdue_deliveries()] == [1, 0]
        send_due_deliveries("email")
    assert list_subjects(mailbox) == [DOWN_SUBJECT]


def test_it_falls_back_when_the_channel_is_lost_during_quiet_hours(
    alert_timeline, merchant, sms_channel, mailbox
):
    update_owner_policy(quiet_from=time(11), quiet_until=time(13), wake_for=[])
    alert_timeline.open_incident()
    merchant.account.plan = "free"
    alert_timeline.advance_to(13)
    assert list_subjects(mailbox) == [DOWN_SUBJECT]


def test_it_tries_fallback_channels_in_order_until_one_works(
    alert_timeline, twilio, whatsapp, slack, discord
):
    update_channel(get_owner_email_channel(), paused=True)
    twilio.failure_status = whatsapp.failure_status = slack.failure_status = 503
    create_verified_channel("sms", PHONE_NUMBER)
    fallback_channels = {"whatsapp": PHONE_NUMBER, "slack": f"{slack.url}/services/A/B/C"}
    for kind, address in (
        fallback_channels | {"discord": discord.url + DISCORD_WEBHOOK_PATH}
    ).items():
        create_verified_channel(kind, address, usage=ChannelUsage.BACKUP)
    alert_timeline.open_incident()
    alert_timeline.advance_time(seconds=35)
    assert len(discord.messages) == 1


def test_it_notifies_a_discord_channel_in_plain_text(alert_timeline, discord):
    discord.min_send_interval_seconds = 0
    channel = add_channel("discord", discord.url + DISCORD_WEBHOOK_PATH)
    alert_timeline.resolve_incidents(
        alert_timeline.open_incident('TV 50" & Cia_* @everyone 📺\nis down')
    )
    alert_timeline.advance_time(seconds=1)
    down, up = (message.text.splitlines()[0] for message in discord.messages)
    assert down == 'merchant shop: TV 50" & Cia_* @everyone 📺 is down'
    assert (up, discord.mentions) == (f"Resolved. {down}", [])
    discord.unreachable_recipients.add("1000000001")
    alert_timeline.advance_time(seconds=1)
    alert_timeline.open_incident()
    assert "Check the address" in find_open_incident("channel", channel.subject).advice["en"]


def test_rendering_error_does_not_fail_the_rest_of_the_batch(
    alert_timeline, other_tenant, mailbox, monkeypatch
):
    real = worker.rendering.render_message

    def compose(delivery, channel, *arguments):
        assert channel.label != "merchant@example.com"
        return real(delivery, channel, *arguments)

    monkeypatch.setattr(worker.rendering, "render_message", compose)
    with other_tenant.enter_scope():
        alert_timeline.open_incident(store=other_tenant.store, send=False)
    alert_timeline.open_incident()
    assert [message["To"] for message in mailbox.messages] == ["outsider@example.com"]
    monkeypatch.setattr(worker.rendering, "render_message", real)
    alert_timeline.advance_time(seconds=31)
    assert list_subjects(mailbox) == [DOWN_SUBJECT]
