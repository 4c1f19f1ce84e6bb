"""Discord's webhooks."""

import re
from dataclasses import replace

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from pydantic_settings import SettingsConfigDict

from app.alerts.channels.base import (
    URL_INPUT,
    Audience,
    ChannelKind,
    Destination,
    Message,
    SendResult,
    parse_json_object,
)
from app.core.errors import ServiceError
from app.core.http import client
from app.core.http.errors import RateLimitedError, TransientError, UnauthorizedError, UpstreamError
from app.core.settings import BaseUrl, SettingsSection, get_settings, load_settings
from app.core.urls import normalize_url

MAX_MESSAGE_CHARS = 2000
_SUPPRESS_EMBEDS_FLAG = 4
_THREAD_REQUIRED_CODE = 220001
_FIREWALL_BLOCK_CODE = 40333
_MARKUP_PATTERN = re.compile(r"([\\*_~`|<>\[\]#]|^-)")
# Discord also issues webhook URLs on its legacy and preview hosts.
_ALTERNATE_HOST_PATTERN = re.compile(r"^https://(?:(?:ptb|canary)\.)?discord(?:app)?\.com/")


class DiscordSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_DISCORD_")

    api_url: BaseUrl = "https://discord.com/api"


def parse_address(raw_address: str) -> str:
    url = _ALTERNATE_HOST_PATTERN.sub("https://discord.com/", normalize_url(raw_address, "address"))
    prefix = f"{load_settings(DiscordSettings).api_url}/webhooks/"
    if not re.fullmatch(re.escape(prefix) + r"\d+/[\w-]+(\?thread_id=\d+)?", url):
        message = _("Paste the whole webhook address. It starts with %(start)s", start=prefix)
        raise ServiceError(message, "address")
    return url


def send_message(destination: Destination, message: Message) -> SendResult:
    escaped = replace(
        message,
        title=_escape_markup(message.title),
        lines=tuple(map(_escape_markup, message.lines)),
    )
    response = client.send_request(
        "POST",
        destination.address,
        params={"wait": "true"},  # otherwise a lost message gives no error
        headers={"User-Agent": f"DiscordBot ({get_settings().base_url}, 1.0) Lojaviva"},  # required
        json={
            "content": escaped.to_text(MAX_MESSAGE_CHARS),
            "allowed_mentions": {"parse": []},
            "flags": _SUPPRESS_EMBEDS_FLAG,
        },
    )
    if not response.ok:
        raise _classify_response(response)
    return SendResult(parse_json_object(response).get("id"))


def _escape_markup(text: str) -> str:
    return _MARKUP_PATTERN.sub(r"\\\1", text)


def _classify_response(response: client.HttpResponse) -> UpstreamError:
    fields = parse_json_object(response)
    if response.status == 429:
        return RateLimitedError(
            "http_429", retry_after=fields.get("retry_after") or response.retry_after
        )
    if response.status == 403 and fields.get("code", _FIREWALL_BLOCK_CODE) == _FIREWALL_BLOCK_CODE:
        return TransientError("discord_blocks_us")  # it blocks this server; the webhook is valid
    if response.status in (401, 404) or fields.get("code") == _THREAD_REQUIRED_CODE:
        return UnauthorizedError(f"discord_{fields.get('code', response.status)}")
    return response.to_error()


KIND = ChannelKind(
    name="discord",
    label="Discord",
    hint=_l("In the Discord channel's Integrations, create a webhook and paste its address."),
    audience=Audience.TEAM,
    address_input=URL_INPUT,
    send=send_message,
    parse_address=parse_address,
    format_address=lambda url: url.split("/")[-2],
    min_send_interval_seconds=0.5,
)
