"""Web Push (RFC 8030), encrypted for the device (RFC 8291) and signed with VAPID (RFC 8292).

An address is the browser's `PushSubscription` as JSON, with a display name in `device`.
"""

import re
from dataclasses import replace
from datetime import timedelta
from urllib.parse import urlsplit

import http_ece
import msgspec
from cryptography.hazmat.primitives.asymmetric import ec
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from py_vapid import Vapid
from py_vapid.utils import b64urldecode

from app.alerts.channels.base import (
    AddressInput,
    ChannelKind,
    Destination,
    ExpiredDestinationError,
    Message,
    SendResult,
    parse_json_object,
    truncate_utf16,
)
from app.core import clock, mail
from app.core.errors import ServiceError
from app.core.http import client
from app.core.http.errors import UnauthorizedError
from app.core.settings import CommaSeparated, SettingsSection, get_settings, load_settings
from app.core.text import to_single_line

MAX_PAYLOAD_BYTES = 2600  # Firefox on Android accepts 2,641; other browsers accept 3,993
MAX_TITLE_CHARS = 150
MAX_BODY_CHARS = 1000
TIME_TO_LIVE = timedelta(days=1)
_TOKEN_LIFETIME = timedelta(hours=12)  # Apple rejects more than 24 hours
_AUTH_SECRET_BYTES = 16
_ENDPOINT_PATTERN = re.compile(r"(https?://[a-z0-9.-]+(?::[0-9]{1,5})?)/[!-~]*")


class PushSettings(SettingsSection):
    # An endpoint is user input, so it must be at one of these. `*` matches one DNS label.
    push_origins: CommaSeparated[str] = (
        "https://fcm.googleapis.com",
        "https://jmt17.google.com",
        "https://updates.push.services.mozilla.com",
        "https://*.push.apple.com",
        "https://*.notify.windows.com",
    )


class SubscriptionKeys(msgspec.Struct):
    p256dh: str
    auth: str


class Subscription(msgspec.Struct):
    endpoint: str
    keys: SubscriptionKeys
    device: str = ""


def get_allowed_origin(endpoint: str) -> str | None:
    """Return the origin of `endpoint`, or None if it is not in `push_origins`."""
    match = _ENDPOINT_PATTERN.fullmatch(endpoint)
    patterns = (
        re.escape(origin.rstrip("/")).replace(r"\*", "[a-z0-9-]+")
        for origin in load_settings(PushSettings).push_origins
    )
    return match[1] if match and any(re.fullmatch(p, match[1]) for p in patterns) else None


def parse_address(raw_address: str) -> str:
    try:
        subscription = msgspec.json.decode(raw_address, type=Subscription)
        _validate_keys(subscription.keys)
    except ValueError, msgspec.DecodeError:
        message = _("This browser did not give us a valid subscription. Try again.")
        raise ServiceError(message, "address") from None
    if get_allowed_origin(subscription.endpoint) is None:
        message = _("We cannot send to this browser. Use Chrome, Safari, Firefox or Edge.")
        raise ServiceError(message, "address")
    subscription.device = to_single_line(subscription.device, 60)
    return msgspec.json.encode(subscription).decode()


def format_address(address: str) -> str:
    return msgspec.json.decode(address, type=Subscription).device


def encrypt_payload(
    payload: bytes,
    keys: SubscriptionKeys,
    ephemeral_key: ec.EllipticCurvePrivateKey,
    salt: bytes | None = None,
) -> bytes:
    """Return the `aes128gcm` body. If `salt` is None, a random one is used."""
    body: bytes = http_ece.encrypt(
        payload,
        salt=salt,
        private_key=ephemeral_key,
        dh=b64urldecode(keys.p256dh.encode()),
        auth_secret=b64urldecode(keys.auth.encode()),
    )
    return body


def build_payload(message: Message) -> bytes:
    """Return a declarative push message, which Safari displays without the service worker."""
    link = message.link or get_settings().base_url
    actions = [{"action": "acknowledge", "title": message.acknowledge_label, "navigate": link}]
    notification = {
        "title": truncate_utf16(to_single_line(message.title), MAX_TITLE_CHARS),
        "navigate": link,
        "lang": message.language.replace("_", "-"),
        "tag": message.thread_id or message.id,  # a recovery replaces its alert
        "renotify": True,
        "requireInteraction": message.is_urgent,
        "actions": actions if message.acknowledge_label else [],
    }
    body = replace(message, title="", link=None).to_text(MAX_BODY_CHARS).strip()
    while True:
        fields = {"web_push": 8030, "notification": notification | {"body": body}}
        payload = msgspec.json.encode(fields)
        if len(payload) <= MAX_PAYLOAD_BYTES or len(body) < 2:
            return payload
        body = body[: len(body) * 3 // 4 - 1] + "…"


def send_message(destination: Destination, message: Message) -> SendResult:
    subscription = msgspec.json.decode(destination.address, type=Subscription)
    origin = get_allowed_origin(subscription.endpoint)
    if origin is None:  # the operator has changed `push_origins`
        raise UnauthorizedError("address_refused", "not in LOJAVIVA_PUSH_ORIGINS")
    headers = {
        "Content-Encoding": "aes128gcm",
        "Content-Type": "application/octet-stream",
        "TTL": str(int(TIME_TO_LIVE.total_seconds())),
        "Urgency": "high",  # a sleeping phone defers any lower urgency
        **_sign_request(origin, destination.secret or ""),
    }
    ephemeral_key = ec.generate_private_key(ec.SECP256R1())
    body = encrypt_payload(build_payload(message), subscription.keys, ephemeral_key)
    response = client.send_request(
        "POST", subscription.endpoint, data=body, headers=headers, max_bytes=2**16
    )
    if response.status in (404, 410):
        raise ExpiredDestinationError
    if not response.ok:
        raise response.to_error(
            to_single_line(str(parse_json_object(response).get("reason", "")), 60)
        )
    return SendResult()


def _sign_request(origin: str, private_key: str) -> dict[str, str]:
    base_url = urlsplit(get_settings().base_url)
    subject = (
        f"https://{base_url.hostname}"
        if base_url.scheme == "https"
        else f"mailto:{mail.get_sender_address()}"
    )
    signer = Vapid.from_raw(private_key.encode())
    signer.conf["no-strict"] = True  # its own pattern rejects a host name that has no dot
    expires_at = int((clock.now() + _TOKEN_LIFETIME).timestamp())
    return dict(signer.sign({"aud": origin, "sub": subject, "exp": expires_at}))


def _validate_keys(keys: SubscriptionKeys) -> None:
    ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), b64urldecode(keys.p256dh.encode()))
    if len(b64urldecode(keys.auth.encode())) != _AUTH_SECRET_BYTES:
        raise ValueError(f"keys.auth must be {_AUTH_SECRET_BYTES} bytes")


KIND = ChannelKind(
    name="push",
    label=_l("Notifications"),
    hint=_l("Free, on this phone or computer. One tap turns them on."),
    icon="bell",
    setup_endpoint="channels.add_device",
    address_input=AddressInput(_l("Notifications"), "none"),
    parse_address=parse_address,
    format_address=format_address,
    send=send_message,
    uses_vapid_key=True,
    provider_error_codes=("http_403",),  # the push service rejected the VAPID token
)
