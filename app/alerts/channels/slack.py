"""Slack's incoming webhooks."""

import html
import re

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
)
from app.core.errors import ServiceError
from app.core.http import client
from app.core.http.errors import UnauthorizedError
from app.core.settings import BaseUrl, SettingsSection, load_settings
from app.core.urls import normalize_url

MAX_MESSAGE_CHARS = 3000


class SlackSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_SLACK_")

    hooks_url: BaseUrl = "https://hooks.slack.com"


def parse_address(raw_address: str) -> str:
    url, prefix = (
        normalize_url(raw_address, "address"),
        f"{load_settings(SlackSettings).hooks_url}/services/",
    )
    if not re.fullmatch(re.escape(prefix) + r"\w+/\w+/\w+", url):
        message = _("Paste the whole webhook address. It starts with %(start)s", start=prefix)
        raise ServiceError(message, "address")
    return url


def send_message(destination: Destination, message: Message) -> SendResult:
    # Escaping disables mentions such as <!channel>, and `mrkdwn: False` keeps `*` and `_` literal.
    text = html.escape(message.to_text(MAX_MESSAGE_CHARS), quote=False)
    body = {"text": text, "mrkdwn": False, "unfurl_links": False}
    response = client.send_request("POST", destination.address, json=body)
    if response.status in (403, 404, 410):
        reason = response.text if re.fullmatch(r"\w{1,40}", response.text) else response.status
        raise UnauthorizedError(f"slack_{reason}")
    if not response.ok:
        raise response.to_error()
    return SendResult()


KIND = ChannelKind(
    name="slack",
    label="Slack",
    hint=_l("In Slack, create an incoming webhook for a channel and paste its address."),
    audience=Audience.TEAM,
    address_input=URL_INPUT,
    send=send_message,
    parse_address=parse_address,
    format_address=lambda url: url.split("/")[-2],
    min_send_interval_seconds=1,
)
