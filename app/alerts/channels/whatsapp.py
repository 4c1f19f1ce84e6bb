"""WhatsApp through Meta's Cloud API. Only approved templates reach someone unprompted."""

import hmac
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import jmespath
from flask import Request
from flask_babel import lazy_gettext as _l

from app.alerts.channels.base import (
    ChannelKind,
    DeliveryReceipt,
    Destination,
    InvalidSignatureError,
    Message,
    SendResult,
    StartCommand,
    StartLink,
    VerificationMethod,
    parse_json_object,
    truncate_utf16,
)
from app.alerts.channels.phone_numbers import MOBILE_INPUT, format_mobile, parse_mobile
from app.alerts.channels.whatsapp_setup import (
    TEMPLATE_SUFFIXES,
    WhatsAppSettings,
    check_setup,
    has_start_link,
)
from app.core.errors import ServiceError
from app.core.http import client
from app.core.http.errors import (
    PermanentError,
    RateLimitedError,
    TransientError,
    UnauthorizedError,
    UpstreamError,
)
from app.core.secrets import is_matching_secret
from app.core.settings import get_settings, load_settings
from app.core.text import extract_digits, to_single_line

# A filled template is limited to 1,024 characters, including its fixed text.
MAX_PARAMETERS_CHARS = 820
MAX_TITLE_CHARS = 200

# Throttling often comes as HTTP 400, so the code decides and not the status.
_RATE_LIMIT_CODES = {4, 80007, 130429, 131056}
_UNDELIVERABLE_CODE = 131026
_INVALID_MESSAGE_CODES = {100, 131047, 132000, 132005, 132012, 132018}
# The operator's account is locked, limited or unpaid, or its template is paused or disabled.
# The last four affect only a template that Meta has classed as marketing.
_ACCOUNT_RECEIPT_CODES = (
    *(368, 130497, 131005, 131031, 131037, 131042, 131045, 131048, 133010),
    *(132001, 132007, 132015, 132016),
    *(130472, 131049, 131050, 131063),
)
# An unknown error, an outage or maintenance at Meta.
_OUTAGE_RECEIPT_CODES = (1, 2, 131000, 131016, 131057, 133004)

_STATUSES_QUERY = jmespath.compile("entry[].changes[].value.statuses[]")
_MESSAGES_QUERY = jmespath.compile('entry[].changes[].value.messages[].["from", text.body]')
_START_TEXT_PATTERN = re.compile(r"Lojaviva ([\w-]{20,64})")


def is_configured() -> bool:
    whatsapp = load_settings(WhatsAppSettings)
    return bool(whatsapp.phone_number_id and whatsapp.access_token)


def send_message(destination: Destination, message: Message) -> SendResult:
    whatsapp = load_settings(WhatsAppSettings)
    template = (
        _build_code_template(message.code) if message.code else _build_alert_template(message)
    )
    response = client.send_request(
        "POST",
        f"{whatsapp.api_url}/{whatsapp.phone_number_id}/messages",
        headers={"Authorization": f"Bearer {whatsapp.access_token}"},
        json={
            "messaging_product": "whatsapp",
            "to": destination.address,
            "type": "template",
            "template": template | {"language": {"code": message.language}},
        },
    )
    if not response.ok:
        raise _classify_response(response)
    return SendResult(jmespath.search("messages[0].id", parse_json_object(response)))


def verify_challenge(request: Request) -> str:
    """Return the challenge of the GET with which Meta verifies the callback URL."""
    token = load_settings(WhatsAppSettings).verify_token
    request_value = request.args.get("hub.verify_token", "")
    if not is_matching_secret(token, request_value):
        raise InvalidSignatureError
    return request.args.get("hub.challenge", "")


def build_start_link(code: str, group: bool = False) -> str:
    whatsapp = load_settings(WhatsAppSettings)
    return f"{whatsapp.link_url}/{extract_digits(whatsapp.number)}?text={quote(f'Lojaviva {code}')}"


def parse_start_commands(request: Request) -> list[StartCommand]:
    _verify_signature(request)
    commands = []
    for sender, text in _MESSAGES_QUERY.search(request.get_json(force=True)) or ():
        if match := _START_TEXT_PATTERN.search(text or ""):
            with suppress(ServiceError):  # the sender has no mobile number
                commands.append(StartCommand(match[1], parse_mobile(f"+{sender}")))
    return commands


def _verify_signature(request: Request) -> None:
    secret = load_settings(WhatsAppSettings).app_secret
    expected = "sha256=" + hmac.digest(secret.encode(), request.get_data(), "sha256").hex()
    request_value = request.headers.get("X-Hub-Signature-256", "")
    if not secret or not is_matching_secret(expected, request_value):
        raise InvalidSignatureError


def parse_receipts(request: Request, url: str) -> list[DeliveryReceipt]:
    _verify_signature(request)
    return [
        DeliveryReceipt(item["id"], item["status"], _get_receipt_error(item))
        for item in _STATUSES_QUERY.search(request.get_json(force=True)) or ()
        if item.get("status") in ("delivered", "read", "failed")
    ]


def _get_receipt_error(item: dict[str, Any]) -> str | None:
    code = jmespath.search("errors[0].code", item)
    return None if code is None else f"whatsapp_{code}"


def _build_alert_template(message: Message) -> dict[str, object]:
    title = truncate_utf16(to_single_line(message.title), MAX_TITLE_CHARS)
    link = message.link or get_settings().base_url
    remaining_chars = MAX_PARAMETERS_CHARS - len(title) - len(link)
    details = (
        truncate_utf16("\n".join(filter(None, map(to_single_line, message.lines))), remaining_chars)
        or "-"
    )
    lines = details.split("\n")
    size = max(size for size in TEMPLATE_SUFFIXES if size <= len(lines))
    body = {
        "type": "body",
        "parameters": _build_parameters(title, *_merge_lines(lines, size), link),
    }
    name = load_settings(WhatsAppSettings).alert_template + TEMPLATE_SUFFIXES[size]
    return {"name": name, "components": [body]}


def _merge_lines(lines: list[str], size: int) -> list[str]:
    """Join the shortest adjacent lines until `size` lines are left."""
    while len(lines) > size:
        index = min(range(len(lines) - 1), key=lambda index: len(lines[index] + lines[index + 1]))
        lines = [*lines[:index], f"{lines[index]} {lines[index + 1]}", *lines[index + 2 :]]
    return lines


def _build_code_template(code: str) -> dict[str, object]:
    """An authentication template takes the code twice: for its text and for its copy button."""
    body = {"type": "body", "parameters": _build_parameters(code)}
    button = {
        "type": "button",
        "sub_type": "url",
        "index": "0",
        "parameters": _build_parameters(code),
    }
    return {"name": load_settings(WhatsAppSettings).code_template, "components": [body, button]}


def _build_parameters(*texts: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text} for text in texts]


def _classify_response(response: client.HttpResponse) -> UpstreamError:
    code = jmespath.search("error.code", parse_json_object(response))
    if code is None:
        return response.to_error()
    if code in _RATE_LIMIT_CODES:
        return RateLimitedError(f"whatsapp_{code}", retry_after=response.retry_after or 6)
    if code == _UNDELIVERABLE_CODE:
        return UnauthorizedError(f"whatsapp_{code}")
    if code in _INVALID_MESSAGE_CODES:
        return PermanentError(f"whatsapp_{code}")
    # An outage, or the operator's token, billing, templates or test list. The number is valid.
    return TransientError(f"whatsapp_{code}")


KIND = ChannelKind(
    name="whatsapp",
    label="WhatsApp",
    hint=_l("Type your number, then confirm that it is yours."),
    address_input=MOBILE_INPUT,
    send=send_message,
    parse_address=parse_mobile,
    format_address=format_mobile,
    verification_method=VerificationMethod.CODE,
    start_link=StartLink(
        build_url=build_start_link,
        parse_commands=parse_start_commands,
        instructions=_l(
            "Open WhatsApp on that phone and send us the message that is already typed. "
            "The link works for 30 minutes."
        ),
        button_label=_l("Open in WhatsApp"),
        is_enabled=has_start_link,
    ),
    min_send_interval_seconds=6,
    is_configured=is_configured,
    check_setup=check_setup,
    parse_receipts=parse_receipts,
    verify_challenge=verify_challenge,
    monthly_quota_field="whatsapp_per_month",
    # Meta reports a recipient error with a code of its own, never with a bare 403.
    provider_error_codes=(
        "http_403",
        *(f"whatsapp_{code}" for code in _ACCOUNT_RECEIPT_CODES + _OUTAGE_RECEIPT_CODES),
    ),
    transient_receipt_codes=[f"whatsapp_{code}" for code in _OUTAGE_RECEIPT_CODES],
)
