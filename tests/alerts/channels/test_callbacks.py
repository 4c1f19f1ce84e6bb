"""Parsing and signature checks of providers' callbacks."""

import pytest
from flask import Flask, request

from app.alerts.channels.base import DeliveryReceipt, Destination, InvalidSignatureError, Message
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.channels.telegram import StartCommand, parse_start_commands


@pytest.fixture
def listen(serve):
    """Serve a callback parser, and return its URL and the list of its results."""

    def start(reader):
        app, read = Flask("callbacks"), []
        app.post("/")(lambda: read.append(reader(request, request.url)) or "")
        app.register_error_handler(InvalidSignatureError, lambda error: ("", 403))
        return serve(app) + "/", read

    return start


def test_it_reads_twilios_signed_receipts(twilio, listen, configure):
    url, read = listen(CHANNEL_KINDS["sms"].parse_receipts)
    message = Message(id="m1", language="en", title="Down", receipt_url=url)
    sid = CHANNEL_KINDS["sms"].send(Destination("+5511912345678"), message).provider_id
    for report in [("sent",), ("delivered",), ("undelivered", 30003)]:
        twilio.post_status(sid, *report)
    assert read == [
        [],
        [DeliveryReceipt(sid, "delivered")],
        [DeliveryReceipt(sid, "failed", "twilio_30003")],
    ]

    configure(LOJAVIVA_TWILIO_AUTH_TOKEN="another")
    assert twilio.post_status(sid, "delivered") == 403


def test_it_reads_whatsapps_signed_receipts(whatsapp, listen, configure):
    url, read = listen(CHANNEL_KINDS["whatsapp"].parse_receipts)
    for report in [("sent",), ("read",), ("failed", 131026)]:
        whatsapp.post_status(url, "w1", *report)
    assert read == [
        [],
        [DeliveryReceipt("w1", "read")],
        [DeliveryReceipt("w1", "failed", "whatsapp_131026")],
    ]

    configure(LOJAVIVA_WHATSAPP_APP_SECRET="")
    assert whatsapp.post_status(url, "w1", "read") == 403


def test_it_parses_the_chat_id_of_a_start_command(telegram, listen, configure):
    url, read = listen(lambda request, url: parse_start_commands(request))
    telegram.send_start_command(url, "a-Code_1", chat=2**40)
    assert read == [[StartCommand("a-Code_1", str(2**40))]]

    configure(LOJAVIVA_TELEGRAM_WEBHOOK_SECRET="another")
    assert telegram.send_start_command(url, "a-Code_1", chat=1) == 403
