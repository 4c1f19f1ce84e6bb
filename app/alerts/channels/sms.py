"""Text messages through Twilio."""

import base64
import hmac
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from flask import Request
from pydantic import Field
from pydantic_settings import SettingsConfigDict

from app.alerts.channels.base import (
    VERIFICATION_CODE_HINT,
    ChannelKind,
    DeliveryReceipt,
    Destination,
    InvalidSignatureError,
    Message,
    SendResult,
    VerificationMethod,
    parse_json_object,
)
from app.alerts.channels.phone_numbers import MOBILE_INPUT, format_mobile, parse_mobile
from app.alerts.channels.setup_checks import SetupContext, request_provider, require_settings
from app.core.findings import Finding, Severity
from app.core.http import client
from app.core.http.errors import PermanentError, TransientError, UnauthorizedError, UpstreamError
from app.core.secrets import is_matching_secret
from app.core.settings import BaseUrl, SettingsSection, load_settings

# Three parts of 153 characters. One accent or emoji would cut each part to 67.
MAX_MESSAGE_CHARS = 459
_NON_GSM_PATTERN = re.compile(r"[^A-Za-z0-9 \n@$_!\"#%&'()*+,./:;<=>?-]")
_GSM_SUBSTITUTIONS = str.maketrans("“”‘’–—[]{}|\\", "\"\"''--()()//")

_INVALID_RECIPIENT_CODES = {21211, 21610, 21614, 21635}
# Errors in the operator's credentials, sender or country permissions.
_CONFIGURATION_ERROR_CODES = {20003, 20404, 21408, 21601, 21603, 21606, 21608, 21612, 21616, 21659}
_INVALID_CALLBACK_CODE = 21609
_FINAL_STATUSES = {"delivered", "undelivered", "failed"}


class TwilioSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_TWILIO_")

    account_sid: str = ""
    auth_token: str = Field("", repr=False)
    sender: str = ""  # a number, or a messaging service's id
    api_url: BaseUrl = "https://api.twilio.com"


def is_configured() -> bool:
    twilio = load_settings(TwilioSettings)
    return bool(twilio.account_sid and twilio.auth_token and twilio.sender)


def send_message(destination: Destination, message: Message) -> SendResult:
    response = _post_message(destination, message)
    # Twilio rejects a callback URL that is not public, so send again without a receipt.
    if parse_json_object(response).get("code") == _INVALID_CALLBACK_CODE:
        response = _post_message(destination, replace(message, receipt_url=None))
    if not response.ok:
        raise _classify_response(response)
    return SendResult(parse_json_object(response).get("sid"))


def _post_message(destination: Destination, message: Message) -> client.HttpResponse:
    twilio = load_settings(TwilioSettings)
    return client.send_request(
        "POST",
        f"{twilio.api_url}/2010-04-01/Accounts/{twilio.account_sid}/Messages.json",
        auth=(twilio.account_sid, twilio.auth_token),
        data={
            "To": destination.address,
            "MessagingServiceSid" if twilio.sender.startswith("MG") else "From": twilio.sender,
            "Body": _build_body(message),
            "StatusCallback": message.receipt_url,
        },
    )


def parse_receipts(request: Request, url: str) -> list[DeliveryReceipt]:
    signed = url + "".join(name + value for name, value in sorted(request.form.items(multi=True)))
    token = load_settings(TwilioSettings).auth_token
    expected = base64.b64encode(hmac.digest(token.encode(), signed.encode(), "sha1"))
    signature = request.headers.get("X-Twilio-Signature", "")
    if not token or not is_matching_secret(expected, signature):
        raise InvalidSignatureError
    form = request.form
    if form.get("MessageStatus") not in _FINAL_STATUSES:
        return []
    if form["MessageStatus"] == "delivered":
        return [DeliveryReceipt(form["MessageSid"], "delivered")]
    return [
        DeliveryReceipt(form["MessageSid"], "failed", f"twilio_{form.get('ErrorCode', 'unknown')}")
    ]


def check_setup(context: SetupContext) -> Iterator[Finding]:
    twilio = load_settings(TwilioSettings)
    require_settings(twilio, "account_sid", "auth_token", "sender")
    account = _fetch_account_resource(".json")
    if account.get("status") != "active":
        yield Finding(
            Severity.FAILED,
            "Twilio rejects the credentials, or the account is not active.",
            "Copy LOJAVIVA_TWILIO_ACCOUNT_SID and LOJAVIVA_TWILIO_AUTH_TOKEN from the console.",
        )
        return
    yield Finding(
        Severity.OK, f"Twilio accepts the credentials. Receipts go to {context.callback_url}"
    )
    if account.get("type") == "Trial":
        next_step = "Upgrade the account in LOJAVIVA_TWILIO_ACCOUNT_SID."
        yield Finding(Severity.FAILED, "A trial account sends only to its own numbers.", next_step)
    if not twilio.sender.startswith("+"):
        yield Finding(
            Severity.UNTESTED, "LOJAVIVA_TWILIO_SENDER is not a number, so it was not tested."
        )
        return
    numbers = _fetch_account_resource("/IncomingPhoneNumbers.json", PhoneNumber=twilio.sender)
    if not numbers.get("incoming_phone_numbers"):
        next_step = "Set LOJAVIVA_TWILIO_SENDER to one of the account's numbers."
        yield Finding(Severity.FAILED, "The account does not own the sender.", next_step)


def _fetch_account_resource(path: str, **params: str) -> dict[str, Any]:
    twilio = load_settings(TwilioSettings)
    url = f"{twilio.api_url}/2010-04-01/Accounts/{twilio.account_sid}{path}"
    auth = twilio.account_sid, twilio.auth_token
    response = request_provider("GET", url, "LOJAVIVA_TWILIO_API_URL", auth=auth, params=params)
    return parse_json_object(response)


def _build_body(message: Message) -> str:
    gsm_message = replace(
        message, title=_to_gsm(message.title), lines=tuple(map(_to_gsm, message.lines))
    )
    return gsm_message.to_text(MAX_MESSAGE_CHARS - 2).replace("…", "...")


def _to_gsm(text: str) -> str:
    return _NON_GSM_PATTERN.sub(
        "", unicodedata.normalize("NFKD", text.translate(_GSM_SUBSTITUTIONS))
    )


def _classify_response(response: client.HttpResponse) -> UpstreamError:
    # Twilio's own text quotes the phone number, so only its code is kept.
    code = parse_json_object(response).get("code")
    if code in _INVALID_RECIPIENT_CODES:
        return UnauthorizedError(f"twilio_{code}")
    if code in _CONFIGURATION_ERROR_CODES:
        return TransientError(f"twilio_{code}")
    return (
        PermanentError(f"twilio_{code}") if code and response.status == 400 else response.to_error()
    )


KIND = ChannelKind(
    name="sms",
    label="SMS",
    hint=VERIFICATION_CODE_HINT,
    icon="phone",
    address_input=MOBILE_INPUT,
    send=send_message,
    parse_address=parse_mobile,
    format_address=format_mobile,
    verification_method=VerificationMethod.CODE,
    min_send_interval_seconds=1,
    is_configured=is_configured,
    check_setup=check_setup,
    parse_receipts=parse_receipts,
    monthly_quota_field="sms_per_month",
    # Twilio reports a recipient error with a code of its own, never with a bare 403.
    # 30002 means that the operator's account is suspended.
    provider_error_codes=("http_403", "twilio_30002"),
)
