"""Scenario with simulated alert providers and a page that lists the messages they received."""

import email
import email.policy
from pathlib import Path

from flask import Flask, render_template_string
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l

from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.models import ChannelUsage
from app.alerts.rendering import build_receipt_url
from app.alerts.services.channels import add_channel, insert_channel, mark_verified
from app.alerts.services.recipients import get_default_recipient, update_recipient
from app.core.mail import get_mail_directory
from app.demo.base import Button, Scenario, SimulatorRegistry
from app.demo.simulators.channels import (
    SLACK_WEBHOOK_PATH,
    ChannelSimulator,
    NtfySimulator,
    SlackSimulator,
    TwilioSimulator,
    WebhookReceiver,
    WhatsAppSimulator,
)

PHONE = "+5511912345678"  # synthetic; sent only to the simulators
MAX_SHOWN_MESSAGES = 20

_INBOX_TEMPLATE = """<!doctype html><html lang="pt-BR"><meta charset="utf-8">
<title>Lojaviva demo</title>
<link rel="icon" href="data:,">
<meta name="viewport" content="width=device-width"><meta http-equiv="refresh" content="5">
<style>
body { font: 16px/1.4 system-ui; margin: 1rem; display: grid; gap: 1rem; background: #f5f5f2;
       grid-template-columns: repeat(auto-fit, minmax(17rem, 1fr)); }
p { background: #fff; padding: .8rem; border-radius: .8rem; white-space: pre-wrap;
    overflow-wrap: anywhere; }
</style>
{% for name, texts in columns.items() %}<section><h2>{{ name }}</h2>
{% for text in texts | reverse %}<p>{{ text | urlize }}</p>
{% else %}<p>Nenhuma mensagem ainda.</p>{% endfor %}</section>{% endfor %}"""


def create_inbox_app(providers: dict[str, ChannelSimulator]) -> Flask:
    app = Flask(__name__)

    @app.get("/")
    def show_inbox() -> str:
        files = sorted(get_mail_directory().glob("*.eml"), key=lambda file: file.stat().st_mtime)
        columns = {"E-mail": [_format_saved_email(file) for file in files[-MAX_SHOWN_MESSAGES:]]}
        for name, provider in providers.items():
            columns[name] = [message.text for message in provider.messages[-MAX_SHOWN_MESSAGES:]]
        return render_template_string(_INBOX_TEMPLATE, columns=columns)

    return app


def _format_saved_email(file: Path) -> str:
    mail = email.message_from_bytes(file.read_bytes(), policy=email.policy.default)
    body = mail.get_body(["plain"])
    return f"Para: {mail['To']}\nAssunto: {mail['Subject']}\n\n{body.get_content() if body else ''}"


def build_scenario(simulators: SimulatorRegistry) -> Scenario:
    whatsapp, twilio, slack, receiver = (
        WhatsAppSimulator(),
        TwilioSimulator(),
        SlackSimulator(),
        WebhookReceiver(),
    )
    ntfy = NtfySimulator()
    providers = {
        "WhatsApp": whatsapp,
        "SMS": twilio,
        "Slack": slack,
        "Webhook": receiver,
        "ntfy": ntfy,
    }
    urls = {
        name: simulators.register_app(name.lower(), provider.app)
        for name, provider in providers.items()
    }
    receipted_ids: set[str] = set()

    def seed_channels() -> None:
        # Without quiet hours, every scenario sends its alert at any time of day.
        update_recipient(get_default_recipient(), quiet_from=None, quiet_until=None)
        for kind, usage in (("whatsapp", ChannelUsage.ALWAYS), ("sms", ChannelUsage.BACKUP)):
            channel = insert_channel(CHANNEL_KINDS[kind], PHONE, get_default_recipient())
            channel.usage = usage
            mark_verified(channel)
            channel.test_seen_at = channel.verified_at
        add_channel("slack", urls["Slack"] + SLACK_WEBHOOK_PATH)
        add_channel("webhook", urls["Webhook"])

    def send_receipts() -> None:
        for message in [sent for sent in whatsapp.messages if sent.id not in receipted_ids]:
            whatsapp.post_status(build_receipt_url("whatsapp"), message.id, "delivered")
            receipted_ids.add(message.id)

    return Scenario(
        title=_l("The merchant's phone"),
        description=_l(
            "Saved email, and simulated WhatsApp, SMS, Slack and webhook. "
            "If WhatsApp fails, SMS takes over."
        ),
        links={
            _l("Read the messages"): simulators.register_app("inbox", create_inbox_app(providers))
        },
        environment=(
            whatsapp.build_environment(urls["WhatsApp"])
            | twilio.build_environment(urls["SMS"])
            | ntfy.build_environment(urls["ntfy"])
            | slack.build_environment(urls["Slack"])
        ),
        buttons=[
            Button(_l("Break WhatsApp"), lambda: setattr(whatsapp, "failure_status", 503)),
            Button(_l("Mend WhatsApp"), whatsapp.clear_faults),
            Button(_l("Make the webhook refuse"), lambda: setattr(receiver, "failure_status", 400)),
            Button(_l("Mend the webhook"), receiver.clear_faults),
        ],
        get_status=lambda: (
            _("WhatsApp is failing.") if whatsapp.failure_status else _("WhatsApp works.")
        ),
        seed=seed_channels,
        tick=send_receipts,
    )
