"""Telegram, through the operator's bot. Text goes with no markup mode, so none can be injected."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import jmespath
from flask import Request
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from pydantic import Field
from pydantic_settings import SettingsConfigDict

from app.alerts.channels.base import (
    ChannelKind,
    Destination,
    InvalidSignatureError,
    Message,
    SendResult,
    StartCommand,
    StartLink,
    VerificationMethod,
    parse_json_object,
)
from app.alerts.channels.setup_checks import SetupContext, request_provider, require_settings
from app.core.errors import ServiceError
from app.core.findings import Finding, Severity
from app.core.http import client
from app.core.http.errors import RateLimitedError, TransientError, UnauthorizedError, UpstreamError
from app.core.secrets import is_matching_secret
from app.core.settings import BaseUrl, SettingsSection, load_settings

MAX_MESSAGE_CHARS = 4096
_START_COMMAND_PATTERN = re.compile(r"/start(?:@\w+)? ([\w-]{1,64})")
# A group that forbids the bot to write returns 400, like an invalid message, so match the text.
_WRITE_FORBIDDEN_PATTERN = re.compile(
    r"rights to send|TOPIC_CLOSED|CHAT_(?:RESTRICTED|\w+_FORBIDDEN)"
)


class TelegramSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_TELEGRAM_")

    bot_token: str = Field("", repr=False)
    bot_name: str = ""
    webhook_secret: str = Field("", repr=False)
    api_url: BaseUrl = "https://api.telegram.org"
    link_url: BaseUrl = "https://t.me"


def is_configured() -> bool:
    telegram = load_settings(TelegramSettings)
    return bool(telegram.bot_token and telegram.bot_name and telegram.webhook_secret)


def build_start_link(code: str, group: bool = False) -> str:
    """`code` is at most 64 letters, digits, `_` and `-`."""
    telegram = load_settings(TelegramSettings)
    return f"{telegram.link_url}/{telegram.bot_name}?{'startgroup' if group else 'start'}={code}"


def parse_start_commands(request: Request) -> list[StartCommand]:
    secret = load_settings(TelegramSettings).webhook_secret
    request_secret = request.headers.get("X-Telegram-Bot-Api-Secret-Token", "")
    if not is_matching_secret(secret, request_secret):
        raise InvalidSignatureError
    text, chat_id = jmespath.search("[message.text, message.chat.id]", request.get_json())
    start = _START_COMMAND_PATTERN.fullmatch(text or "")
    return [StartCommand(start[1], str(chat_id))] if start else []


def parse_address(raw_address: str) -> str:
    if not re.fullmatch(r"-?[0-9]{1,19}", raw_address.strip()):
        raise ServiceError(_("This is not the number of a Telegram chat."), "address")
    return raw_address.strip()


def send_message(destination: Destination, message: Message) -> SendResult:
    response = _post_message(destination.address, message)
    # A group that grows into a supergroup gets a new id.
    moved_to = jmespath.search("parameters.migrate_to_chat_id", parse_json_object(response))
    new_address = str(moved_to) if moved_to else None
    if new_address:
        response = _post_message(new_address, message)
    if not response.ok:
        raise _classify_response(response)
    message_id = jmespath.search("result.message_id", parse_json_object(response))
    return SendResult(str(message_id), new_address=new_address)


def _post_message(chat_id: str, message: Message) -> client.HttpResponse:
    telegram = load_settings(TelegramSettings)
    return client.send_request(
        "POST",
        f"{telegram.api_url}/bot{telegram.bot_token}/sendMessage",
        json={
            "chat_id": int(chat_id),
            "text": message.to_text(MAX_MESSAGE_CHARS),
            "link_preview_options": {"is_disabled": True},
        },
    )


def check_setup(context: SetupContext) -> Iterator[Finding]:
    telegram = load_settings(TelegramSettings)
    require_settings(telegram, "bot_token", "bot_name", "webhook_secret")
    bot_name = jmespath.search("result.username", _call_method("getMe"))
    if bot_name is None:
        next_step = "Copy LOJAVIVA_TELEGRAM_BOT_TOKEN from BotFather."
        yield Finding(Severity.FAILED, "Telegram rejects the bot token.", next_step)
    elif bot_name.lower() != telegram.bot_name.lower():
        next_step = f"Set LOJAVIVA_TELEGRAM_BOT_NAME to {bot_name}."
        yield Finding(Severity.FAILED, "The token belongs to another bot.", next_step)
    elif not re.fullmatch(r"[A-Za-z0-9_-]{1,256}", telegram.webhook_secret):
        next_step = "Use only letters, digits, _ and - in LOJAVIVA_TELEGRAM_WEBHOOK_SECRET."
        yield Finding(Severity.FAILED, "Telegram would reject the webhook secret.", next_step)
    else:
        yield _set_webhook(context, telegram.webhook_secret)


def _set_webhook(context: SetupContext, secret: str) -> Finding:
    """Set the webhook even if its URL is correct, because its secret cannot be read back."""
    current_url = jmespath.search("result.url", _call_method("getWebhookInfo"))
    if current_url and current_url != context.callback_url and not context.replace_webhook:
        return Finding(
            Severity.FAILED,
            f"The bot's webhook is another URL, at {urlsplit(current_url).hostname}.",
            "Run `lojaviva doctor --replace-webhook`, or set LOJAVIVA_TELEGRAM_BOT_TOKEN to a bot "
            "that no other installation uses.",
        )
    result = _call_method(
        "setWebhook", url=context.callback_url, secret_token=secret, allowed_updates=["message"]
    )
    if result.get("ok"):
        return Finding(Severity.OK, f"The bot's webhook is set to {context.callback_url}")
    return Finding(
        Severity.FAILED,
        f"Telegram rejects the webhook: {result.get('description')}.",
        "Set LOJAVIVA_BASE_URL to a public HTTPS address on port 443, 80, 88 or 8443.",
    )


def _call_method(method: str, **params: object) -> dict[str, Any]:
    telegram = load_settings(TelegramSettings)
    url = f"{telegram.api_url}/bot{telegram.bot_token}/{method}"
    return parse_json_object(
        request_provider("POST", url, "LOJAVIVA_TELEGRAM_API_URL", json=params)
    )


def _classify_response(response: client.HttpResponse) -> UpstreamError:
    fields = parse_json_object(response)
    if response.status == 429:
        retry_after = jmespath.search("parameters.retry_after", fields) or response.retry_after
        return RateLimitedError("http_429", retry_after=retry_after)
    if response.status in (401, 404):  # the operator's bot token is invalid
        return TransientError("telegram_bad_token")
    if "chat not found" in fields.get("description", ""):
        return UnauthorizedError("telegram_chat_not_found")
    if _WRITE_FORBIDDEN_PATTERN.search(fields.get("description", "")):
        return UnauthorizedError("telegram_may_not_write")
    return response.to_error()


KIND = ChannelKind(
    name="telegram",
    label="Telegram",
    hint=_l("You open our bot and press Start. It works for groups too."),
    icon="send",
    address_input=None,
    send=send_message,
    parse_address=parse_address,
    verification_method=VerificationMethod.START_LINK,
    min_send_interval_seconds=3,  # a group takes 20 a minute
    is_configured=is_configured,
    check_setup=check_setup,
    start_link=StartLink(
        build_url=build_start_link,
        parse_commands=parse_start_commands,
        supports_groups=True,
        instructions=_l("Open our bot in Telegram and press Start. The link works for 30 minutes."),
        button_label=_l("Open in Telegram"),
    ),
)
