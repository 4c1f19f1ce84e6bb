"""JSON events for the account's own programs, signed by the Standard Webhooks scheme."""

import base64
import secrets
from urllib.parse import urlsplit

import msgspec
from flask_babel import lazy_gettext as _l
from standardwebhooks import Webhook

from app.alerts.channels.base import (
    URL_INPUT,
    Audience,
    ChannelKind,
    Destination,
    Message,
    SendResult,
)
from app.core import clock
from app.core.http import client
from app.core.http.errors import UnauthorizedError
from app.core.urls import normalize_url


def generate_secret() -> str:
    return "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()


def format_address(url: str) -> str:
    """Return the host of `url`. The path and query are omitted, as they often hold a token."""
    parts = urlsplit(url)
    return parts.netloc + ("/…" if parts.path != "/" or parts.query else "")


def send_message(destination: Destination, message: Message) -> SendResult:
    body, now = msgspec.json.encode(message.event), clock.now()
    headers = {
        "Content-Type": "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(destination.secret or "").sign(message.id, now, body),
    }
    response = client.send_request(
        "POST", destination.address, data=body, headers=headers, max_bytes=2**20
    )
    if response.status == 410:
        raise UnauthorizedError("http_410")
    if not response.ok:
        raise response.to_error()
    return SendResult()


KIND = ChannelKind(
    name="webhook",
    label="Webhook",
    hint=_l("For developers: every event, signed, to your own program."),
    icon="webhook",
    audience=Audience.PROGRAM,
    address_input=URL_INPUT,
    send=send_message,
    parse_address=normalize_url,
    format_address=format_address,
    generate_secret=generate_secret,
    max_threads_per_channel=24,
    has_provider=False,
)
