"""The `ChannelKind` descriptor and the types that adapters take and return."""

from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Literal

from flask import Request
from flask_babel import lazy_gettext as _l

from app.alerts.channels.setup_checks import SetupContext
from app.core.findings import Finding
from app.core.http.client import HttpResponse
from app.core.http.errors import TransientError, UnauthorizedError
from app.core.i18n import TranslatableText
from app.core.text import to_single_line

# Prefix of a stored error code whose cause is the provider or the operator's credentials.
PROVIDER_ERROR_PREFIX = "provider:"
EXPIRED_DESTINATION_CODE = "device_expired"


@dataclass(frozen=True, kw_only=True)
class Message:
    """Plain text in the recipient's language. Each adapter escapes and truncates it."""

    id: str  # the same on every attempt
    language: str
    title: str
    lines: tuple[str, ...] = ()
    link: str | None = None
    html: str | None = None  # set if the kind has `supports_html`
    screenshot: bytes | None = field(default=None, repr=False)  # a JPEG that `html` shows
    thread_id: str | None = None  # messages with the same id form one email thread
    event: dict[str, object] | None = None  # the body for a webhook
    code: str | None = None  # set if the message is a verification code
    receipt_url: str | None = None
    is_urgent: bool = False  # the store cannot sell
    acknowledge_label: str | None = None  # set if a POST of `acknowledge` to `link` applies

    def to_text(self, max_length: int) -> str:
        """Return at most `max_length` UTF-16 units, as providers count, keeping the whole link."""
        tail = f"\n{self.link}" if self.link else ""
        body = "\n".join(to_single_line(line) for line in (self.title, *self.lines))
        return truncate_utf16(body, max_length - len(tail)) + tail


@dataclass(frozen=True)
class Destination:
    address: str  # the result of `parse_address`; it may itself be a secret
    secret: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class SendResult:
    provider_id: str | None = None
    saved_locally: bool = False  # written to the mail directory, as no SMTP server is set
    new_address: str | None = None  # replaces the channel's address, which has changed


@dataclass(frozen=True)
class DeliveryReceipt:
    provider_id: str
    status: Literal["delivered", "read", "failed"]
    error: str | None = None


class InvalidSignatureError(Exception):
    """The request does not carry the provider's signature."""


class ExpiredDestinationError(UnauthorizedError):
    """The address has expired in normal use, and will never be valid again."""

    def __init__(self) -> None:
        super().__init__(EXPIRED_DESTINATION_CODE)


class VerificationMethod(Enum):
    """How a destination confirms that it accepts messages."""

    NONE = auto()  # the address is a secret that only its owner has, or the account's own server
    CODE = auto()  # the user enters a code that was sent to the address
    START_LINK = auto()  # the user opens a chat through a link; see `ChannelKind.start_link`


class Audience(Enum):
    """Who reads a channel, which decides its default recipient and whether a policy applies."""

    PERSON = auto()  # by default, the member who adds the channel
    TEAM = auto()  # by default, a recipient of its own, so that it outlives any membership
    PROGRAM = auto()  # no recipient or policy: it gets every event as JSON, ungrouped and in order


@dataclass(frozen=True)
class AddressInput:
    """The form field in which the user enters an address."""

    label: TranslatableText
    input_mode: str
    placeholder: str = ""


@dataclass(frozen=True)
class StartCommand:
    """A provider's notification that a chat was opened through the start link for `code`."""

    code: str
    chat_id: str


@dataclass(frozen=True, kw_only=True)
class StartLink:
    """Verification by a link that opens a chat.

    The provider calls `POST /callbacks/KIND`, or the kind's receipt URL if it has one.
    """

    build_url: Callable[[str, bool], str]  # takes the code, and whether the chat is a group
    parse_commands: Callable[[Request], list[StartCommand]]  # or raises `InvalidSignatureError`
    instructions: TranslatableText
    button_label: TranslatableText
    supports_groups: bool = False
    is_enabled: Callable[[], bool] = lambda: True  # if False, `verification_method` applies


@dataclass(frozen=True, kw_only=True)
class SubscriptionLink:
    """How the user subscribes to a generated address in another app."""

    build_url: Callable[[str], str]  # takes the address
    instructions: TranslatableText


URL_INPUT = AddressInput(_l("Webhook address"), "url", "https://")
VERIFICATION_CODE_HINT = _l("We send a code to confirm that it is yours.")


@dataclass(frozen=True, kw_only=True)
class ChannelKind:
    """Everything that other modules know about a kind of channel. None of them tests `name`."""

    name: str

    # Pages
    label: TranslatableText
    hint: TranslatableText  # one sentence on the set-up
    icon: str = "message"
    audience: Audience = Audience.PERSON
    setup_endpoint: str | None = None  # a page that replaces the form for a new channel
    subscription_link: SubscriptionLink | None = None

    # Address and verification
    address_input: AddressInput | None  # None if the user enters no address
    generate_address: Callable[[], str] | None = None
    parse_address: Callable[[str], str]  # or raises `ServiceError`
    format_address: Callable[[str], str] = field(default=str)  # must omit any secret in it
    verification_method: VerificationMethod = VerificationMethod.NONE
    start_link: StartLink | None = None  # required by `VerificationMethod.START_LINK`
    trusts_login_email: bool = False  # a member's verified login address needs no code
    generate_secret: Callable[[], str] | None = None  # creates `Destination.secret`

    # Sending
    send: Callable[[Destination, Message], SendResult]  # or raises `UpstreamError`
    is_configured: Callable[[], bool] = lambda: True  # whether the operator set its credentials
    can_deliver: Callable[[], bool] = lambda: True  # False if `send` would only save a file
    uses_vapid_key: bool = False  # `Destination.secret` is the installation's VAPID key
    # For `lojaviva doctor`: tests the settings, sending no message. May raise `SetupError`.
    check_setup: Callable[[SetupContext], Iterable[Finding]] | None = None
    supports_html: bool = False
    monthly_quota_field: str | None = None  # the `Plan` attribute that limits messages per month
    min_send_interval_seconds: float = 0  # per destination
    max_threads: int = 128  # per sender
    max_threads_per_channel: int = 1
    pool_connections: Callable[[], AbstractContextManager[object]] = nullcontext  # wraps a sender

    # Errors and receipts
    has_provider: bool = True  # False if every error is the destination's own
    # Codes of `UnauthorizedError` or of a receipt that concern the operator's provider account.
    provider_error_codes: Collection[str] = ()
    # Codes of a failed receipt that report a brief outage, after which the message is sent again.
    transient_receipt_codes: Collection[str] = ()
    # `POST /callbacks/receipts/KIND`. Takes the request and the URL that the provider was given.
    parse_receipts: Callable[[Request, str], list[DeliveryReceipt]] | None = None
    # `GET /callbacks/receipts/KIND`. Returns the response body for the provider's URL check.
    verify_challenge: Callable[[Request], str] | None = None

    def get_verification_method(self) -> VerificationMethod:
        if self.start_link and self.start_link.is_enabled():
            return VerificationMethod.START_LINK
        return self.verification_method


def truncate_utf16(text: str, max_length: int) -> str:
    units = text.encode("utf-16-le")
    if len(units) <= 2 * max_length:
        return text
    return units[: 2 * (max_length - 1)].decode("utf-16-le", errors="ignore") + "…"


def parse_json_object(response: HttpResponse) -> dict[str, Any]:
    """Return the body's JSON object, or {} for any other body, such as a proxy's error page."""
    try:
        fields = response.json()
    except TransientError:
        return {}
    return fields if isinstance(fields, dict) else {}


def is_provider_error(code: str | None) -> bool:
    return (code or "").startswith(PROVIDER_ERROR_PREFIX)
