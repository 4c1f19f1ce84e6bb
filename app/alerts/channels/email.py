"""Email, through the operator's SMTP server."""

from collections.abc import Iterator
from functools import partial

from flask_babel import lazy_gettext as _l

from app.accounts.credentials import normalize_email
from app.alerts.channels.base import (
    VERIFICATION_CODE_HINT,
    AddressInput,
    ChannelKind,
    Destination,
    Message,
    SendResult,
    VerificationMethod,
)
from app.alerts.channels.setup_checks import SetupContext
from app.core import mail
from app.core.findings import Finding, Severity
from app.core.http.errors import UpstreamError

MAX_MESSAGE_CHARS = 100_000


def send_message(destination: Destination, message: Message) -> SendResult:
    message_id = _build_message_id(message.id)
    email_message = mail.compose_email(
        destination.address,
        message.title,
        message.to_text(MAX_MESSAGE_CHARS),
        message.html,
        message_id,
        message.screenshot,
    )
    if message.thread_id:
        email_message["In-Reply-To"] = email_message["References"] = _build_message_id(
            message.thread_id
        )
    return SendResult(message_id, saved_locally=not mail.send_email(email_message))


def check_setup(context: SetupContext) -> Iterator[Finding]:
    if not mail.has_smtp_server():
        yield Finding(
            Severity.FAILED,
            "No email is sent: alerts, invitations and password resets are only saved to files.",
            "Set LOJAVIVA_SMTP_URL, as in smtp://user:password@host:587, and LOJAVIVA_MAIL_FROM.",
        )
        return
    sender_step = "Set LOJAVIVA_MAIL_FROM to an address that your mail service may send from."
    try:
        is_sender_accepted = mail.verify_server()
    except UpstreamError as error:
        is_login_error = error.code in ("smtp_530", "smtp_534", "smtp_535")
        parts = "user and password" if is_login_error else "scheme, host and port"
        detail = f"The SMTP session failed ({error})."
        yield Finding(Severity.FAILED, detail, f"Correct the {parts} in LOJAVIVA_SMTP_URL.")
        return
    if not is_sender_accepted:
        detail = "The server rejects the sender, or requires a login in LOJAVIVA_SMTP_URL."
        yield Finding(Severity.FAILED, detail, sender_step)
    elif "." not in mail.get_sender_domain():
        yield Finding(Severity.FAILED, "The sender has no public domain.", sender_step)
    else:
        yield Finding(Severity.OK, f"The server accepts the sender {mail.get_sender_address()}.")


def _build_message_id(name: str) -> str:
    return f"<{name}@{mail.get_sender_domain()}>"


KIND = ChannelKind(
    name="email",
    label=_l("Email"),
    hint=VERIFICATION_CODE_HINT,
    icon="mail",
    address_input=AddressInput(_l("Email"), "email"),
    send=send_message,
    parse_address=partial(normalize_email, field="address"),
    verification_method=VerificationMethod.CODE,
    trusts_login_email=True,
    can_deliver=mail.has_smtp_server,
    check_setup=check_setup,
    supports_html=True,
    max_threads=32,  # SMTP servers reject a client with many more connections
    max_threads_per_channel=24,
    pool_connections=mail.pool_connections,
)
