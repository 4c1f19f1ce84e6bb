"""Each adapter sends to its provider's simulator."""

from dataclasses import replace

import pytest
import time_machine

from app.alerts.channels import webhook
from app.alerts.channels.base import Destination, Message
from app.alerts.channels.registry import CHANNEL_KINDS
from app.core.http.errors import RateLimitedError, TransientError, UnauthorizedError
from app.core.mail import get_mail_directory
from app.demo.simulators import channels as discord_simulator

SPECIAL_CHARACTERS_TEXT = 'TV 50" & Cia_* <!channel> @everyone 📺'
LINK = "https://lojaviva.example/a_b?x=1"
MESSAGE = Message(
    id="m1",
    language="pt_BR",
    title=f"{SPECIAL_CHARACTERS_TEXT}\nesgotou",
    lines=("Atenção.",),
    link=LINK,
)
PHONE_NUMBER = "+5511912345678"


@pytest.fixture(params=["sms", "whatsapp", "telegram", "slack", "discord"])
def channel(request):
    """A kind of channel, its simulator, and a way to send to a working address there."""
    kind = request.param
    provider = request.getfixturevalue({"sms": "twilio"}.get(kind, kind))
    address = {
        "telegram": "-1001",
        "slack": provider.url + discord_simulator.SLACK_WEBHOOK_PATH,
        "discord": provider.url + discord_simulator.DISCORD_WEBHOOK_PATH,
    }.get(kind, PHONE_NUMBER)
    provider.chats = {-1001}
    destination = Destination(CHANNEL_KINDS[kind].parse_address(address))
    return kind, provider, lambda message=MESSAGE: CHANNEL_KINDS[kind].send(destination, message)


def test_it_delivers_special_characters_as_plain_text(channel):
    kind, provider, send = channel
    send()
    [sent] = provider.messages
    # An emoji or an accent would more than double the price of a text message.
    expected = (
        SPECIAL_CHARACTERS_TEXT.removesuffix(" 📺") if kind == "sms" else SPECIAL_CHARACTERS_TEXT
    )
    assert f"{expected} esgotou" in sent.text
    assert ("Atencao." if kind == "sms" else "Atenção.") in sent.text
    assert LINK in sent.text
    assert not getattr(provider, "mentions", None)


def test_it_shortens_a_long_message_but_keeps_the_link(channel):
    _, provider, send = channel
    send(replace(MESSAGE, title="📺_" * 3000, lines=("word " * 3000,)))
    assert LINK in provider.messages[0].text


def test_server_error_is_transient(channel):
    _, provider, send = channel
    provider.failure_status = 503
    with pytest.raises(TransientError, match="http_503"):
        send()


def test_it_detects_a_deleted_destination(channel):
    _, provider, send = channel
    provider.min_send_interval_seconds = 0
    send()
    provider.unreachable_recipients.add(provider.messages[0].to)
    with pytest.raises(UnauthorizedError) as failure:
        send()
    assert provider.messages[0].to not in str(failure.value)


def test_it_parses_the_retry_delay_when_rate_limited(channel):
    kind, provider, send = channel
    provider.min_send_interval_seconds = 3600
    send()
    if kind == "sms":
        provider.queued_responses.append(({"code": 20429}, 429, {"Retry-After": "7"}))
    with pytest.raises(RateLimitedError) as failure:
        send()
    assert failure.value.retry_after >= 6


@pytest.mark.parametrize(
    ("kind", "provider", "setting"),
    [
        ("sms", "twilio", "TWILIO_AUTH_TOKEN"),
        ("whatsapp", "whatsapp", "WHATSAPP_ACCESS_TOKEN"),
        ("whatsapp", "whatsapp", "WHATSAPP_ALERT_TEMPLATE"),
        ("telegram", "telegram", "TELEGRAM_BOT_TOKEN"),
    ],
)
def test_invalid_credentials_are_not_a_destination_error(
    request, configure, kind, provider, setting
):
    request.getfixturevalue(provider)
    configure(**{f"LOJAVIVA_{setting}": "wrong"})
    with pytest.raises(TransientError):
        CHANNEL_KINDS[kind].send(Destination(PHONE_NUMBER), MESSAGE)


def test_whatsapp_sends_a_code_by_its_own_template(whatsapp):
    CHANNEL_KINDS["whatsapp"].send(Destination(PHONE_NUMBER), replace(MESSAGE, code="123456"))
    assert whatsapp.messages[0].text == "Seu código de verificação é 123456."


@pytest.mark.parametrize(("lines", "bullets"), [(1, 1), (2, 1), (3, 3), (5, 3), (6, 6), (11, 6)])
def test_whatsapp_keeps_a_summarys_lines_apart(whatsapp, lines, bullets):
    summary_lines = tuple(f"Line {number}." for number in range(lines))
    CHANNEL_KINDS["whatsapp"].send(Destination(PHONE_NUMBER), replace(MESSAGE, lines=summary_lines))
    shown = [line[2:] for line in whatsapp.messages[0].text.splitlines() if line.startswith("• ")]
    assert (len(shown), " ".join(shown)) == (bullets, " ".join(summary_lines))


@pytest.mark.parametrize("language", ["en", "pt_BR"])
def test_whatsapp_fits_the_longest_summary_in_its_template(whatsapp, language):
    long = replace(MESSAGE, language=language, title="t" * 300, lines=("word " * 20,) * 30)
    CHANNEL_KINDS["whatsapp"].send(Destination(PHONE_NUMBER), long)
    assert whatsapp.messages[0].text.count("•") == 6


def test_telegram_follows_a_group_that_moved(telegram):
    telegram.migrated[-5] = -1005
    telegram.chats.add(-1005)
    assert CHANNEL_KINDS["telegram"].send(Destination("-5"), MESSAGE).new_address == "-1005"
    assert telegram.messages[0].to == "-1005"


def test_a_webhook_is_signed(receiver):
    receiver.secret = webhook.generate_secret()
    message = replace(
        MESSAGE, event={"type": "incident.opened", "data": {"name": SPECIAL_CHARACTERS_TEXT}}
    )
    webhook.send_message(Destination(receiver.url, receiver.secret), message)
    assert receiver.events == [message.event | {"id": "m1"}]
    with pytest.raises(UnauthorizedError):
        webhook.send_message(Destination(receiver.url, webhook.generate_secret()), message)


@time_machine.travel(1700000000, tick=False)
def test_a_webhook_signature_matches_a_known_vector(serve):
    seen = {}

    def receive_webhook(environ, start_response):
        seen.update(environ)
        start_response("204 No Content", [])
        return []

    secret = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="
    webhook.send_message(
        Destination(serve(receive_webhook), secret), replace(MESSAGE, id="msg_1", event={"a": 1})
    )
    assert seen["HTTP_WEBHOOK_SIGNATURE"] == "v1,AMaOha7DUT/0J0JMycRuYOBSvbx3WtwLd2khXXbaVj4="


def test_email_has_both_parts_and_a_thread(mailbox):
    message = replace(MESSAGE, html="<p>Atenção</p>", thread_id="incident-7")
    accepted = CHANNEL_KINDS["email"].send(Destination("ana@example.com"), message)
    [email_message] = mailbox.messages
    assert email_message["Subject"] == f"{SPECIAL_CHARACTERS_TEXT} esgotou"
    assert email_message["Message-ID"] == accepted.provider_id == "<m1@localhost>"
    assert email_message["References"] == "<incident-7@localhost>"
    assert LINK in email_message.get_body(("plain",)).get_content()
    assert "<p>Atenção</p>" in email_message.get_body(("html",)).get_content()


@pytest.mark.parametrize(
    ("rejection", "failure"), [("550 no", UnauthorizedError), ("451 wait", TransientError)]
)
def test_email_distinguishes_a_rejected_address_from_a_busy_server(mailbox, rejection, failure):
    mailbox.rcpt_error = rejection
    with pytest.raises(failure):
        CHANNEL_KINDS["email"].send(Destination("ana@example.com"), MESSAGE)


def test_email_is_only_saved_when_there_is_no_server(configure, tmp_path):
    configure(LOJAVIVA_DATA_DIR=tmp_path)
    assert CHANNEL_KINDS["email"].send(Destination("ana@example.com"), MESSAGE).saved_locally
    assert len(list(get_mail_directory().glob("*.eml"))) == 1
