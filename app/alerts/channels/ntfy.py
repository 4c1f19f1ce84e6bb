"""ntfy. A topic needs no sign-up and is its own password, so it is generated."""

import secrets
from collections.abc import Iterator
from dataclasses import replace

from flask_babel import lazy_gettext as _l
from pydantic import Field
from pydantic_settings import SettingsConfigDict

from app.alerts.channels.base import (
    ChannelKind,
    Destination,
    Message,
    SendResult,
    SubscriptionLink,
    parse_json_object,
    truncate_utf16,
)
from app.alerts.channels.setup_checks import SetupContext, request_provider
from app.core.findings import Finding, Severity
from app.core.http import client
from app.core.http.errors import TransientError
from app.core.settings import BaseUrl, SettingsSection, load_settings
from app.core.text import to_single_line

# The limits are 1,024 and 4,096 bytes, and a UTF-16 unit takes at most three bytes in UTF-8.
MAX_TITLE_CHARS = 200
MAX_MESSAGE_CHARS = 1300
_DEFAULT_PRIORITY = 3
_MAX_PRIORITY = 5


class NtfySettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_NTFY_")

    url: BaseUrl = "https://ntfy.sh"
    token: str = Field("", repr=False)


def generate_topic() -> str:
    return f"lojaviva-{secrets.token_hex(12)}"


def send_message(destination: Destination, message: Message) -> SendResult:
    title = truncate_utf16(to_single_line(message.title), MAX_TITLE_CHARS)
    body: dict[str, object] = {
        "topic": destination.address,
        "title": title,
        "message": replace(message, title="", link=None).to_text(MAX_MESSAGE_CHARS).strip()
        or title,
        "priority": _MAX_PRIORITY if message.is_urgent else _DEFAULT_PRIORITY,
    }
    if message.link:
        body["click"] = message.link
    if message.acknowledge_label:
        body["actions"] = [_build_acknowledge_action(message)]
    response = client.send_request(
        "POST", f"{load_settings(NtfySettings).url}/", json=body, headers=_build_headers()
    )
    fields = parse_json_object(response)
    if response.ok and "id" in fields:
        return SendResult(fields["id"])
    # Rate limits and credentials belong to the installation, so no error concerns the topic.
    code = f"ntfy_{fields['code']}" if "code" in fields else f"http_{response.status}"
    raise TransientError(code, retry_after=response.retry_after)


def check_setup(context: SetupContext) -> Iterator[Finding]:
    url = f"{load_settings(NtfySettings).url}/v1/account"
    response = request_provider("GET", url, "LOJAVIVA_NTFY_URL", headers=_build_headers())
    if response.status in (401, 403):
        next_step = "Set LOJAVIVA_NTFY_TOKEN to an access token of that server."
        yield Finding(Severity.FAILED, "The server rejects the credentials.", next_step)
    elif "limits" not in parse_json_object(response):
        yield Finding(Severity.FAILED, "The server is not ntfy.", "Correct LOJAVIVA_NTFY_URL.")
    else:
        yield Finding(Severity.OK, "The server answers. No message was published.")


def _build_acknowledge_action(message: Message) -> dict[str, object]:
    return {
        "action": "http",
        "label": message.acknowledge_label,
        "url": message.link,
        "method": "POST",
        "headers": {"Content-Type": "application/x-www-form-urlencoded"},
        "body": "acknowledge=1",
        "clear": True,
    }


def _build_headers() -> dict[str, str]:
    token = load_settings(NtfySettings).token
    return {"Authorization": f"Bearer {token}"} if token else {}


KIND = ChannelKind(
    name="ntfy",
    label="ntfy",
    hint=_l("A free app that rings loudly when the shop cannot sell. It needs no sign-up."),
    icon="zap",
    address_input=None,
    generate_address=generate_topic,
    parse_address=str,
    format_address=lambda topic: f"…{topic[-4:]}",
    subscription_link=SubscriptionLink(
        build_url=lambda topic: f"{load_settings(NtfySettings).url}/{topic}",
        instructions=_l(
            "Install the ntfy app, tap + and subscribe to the topic below. Then send a test. "
            "Whoever knows the topic can read and answer your alerts, so keep it private."
        ),
    ),
    send=send_message,
    check_setup=check_setup,
    max_threads=8,
)
