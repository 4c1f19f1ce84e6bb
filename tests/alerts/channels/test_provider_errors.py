"""Providers' errors are attributed to the operator's account or to the destination."""

from dataclasses import replace

import pytest

from app.alerts.channels.base import Destination
from app.alerts.channels.registry import CHANNEL_KINDS
from app.core.http.errors import TransientError, UnauthorizedError
from app.demo.simulators.channels import DISCORD_WEBHOOK_PATH
from tests.alerts.channels.test_sending import MESSAGE, PHONE_NUMBER


@pytest.mark.parametrize(
    ("code", "failure"),
    [(21612, TransientError), (21659, TransientError), (21635, UnauthorizedError)],
)
def test_it_distinguishes_sender_errors_from_recipient_errors(twilio, code, failure):
    twilio.queued_responses.append(({"code": code}, 400))
    with pytest.raises(failure):
        CHANNEL_KINDS["sms"].send(Destination(PHONE_NUMBER), MESSAGE)


def test_it_sends_a_text_when_twilio_cannot_call_back(twilio):
    CHANNEL_KINDS["sms"].send(
        Destination(PHONE_NUMBER), replace(MESSAGE, receipt_url="http://localhost/sms")
    )
    assert list(twilio.callbacks.values()) == [""]


def test_whatsapp_test_list_is_not_a_destination_error(whatsapp):
    whatsapp.queued_responses.append(({"error": {"code": 131030}}, 400))
    with pytest.raises(TransientError):
        CHANNEL_KINDS["whatsapp"].send(Destination(PHONE_NUMBER), MESSAGE)


def test_it_detects_a_telegram_group_that_muted_the_bot(telegram):
    telegram.chats = telegram.muted = {-5}
    with pytest.raises(UnauthorizedError):
        CHANNEL_KINDS["telegram"].send(Destination("-5"), MESSAGE)


@pytest.mark.parametrize("body", ["error code: 1010", {"code": 40333}])
def test_discord_firewall_is_not_a_destination_error(discord, body):
    discord.queued_responses.append((body, 403))
    with pytest.raises(TransientError):
        CHANNEL_KINDS["discord"].send(Destination(discord.url + DISCORD_WEBHOOK_PATH), MESSAGE)
