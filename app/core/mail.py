"""Sends email over SMTP, or saves it to a local directory if no server is configured."""

import re
import smtplib
import ssl
import threading
import time
import uuid
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email import charset, policy
from email.header import Header
from email.headerregistry import Address
from email.message import Message
from email.mime.image import MIMEImage
from email.mime.multipart import MIMEMultipart
from email.mime.text import MIMEText
from email.utils import formataddr, formatdate, make_msgid, parseaddr
from functools import cache
from pathlib import Path
from typing import Annotated, Any, override
from urllib.parse import unquote

from pydantic import AfterValidator, AnyUrl, Field, UrlConstraints

from app.core.http.client import TIMEOUT_SECONDS, get_ca_bundle
from app.core.http.errors import TransientError, UnauthorizedError, UpstreamError
from app.core.settings import SettingsSection, get_settings, load_settings
from app.core.text import to_single_line

SmtpUrl = Annotated[AnyUrl, UrlConstraints(allowed_schemes=["smtp", "smtps"], host_required=True)]
RECIPIENT_REJECTED = "recipient refused"
# Responses to RCPT that concern the sender: relay denial, policy (5.7.x) or a sending limit.
_SENDER_ERROR_PATTERN = re.compile(
    rb"5\.7\.|5\.4\.5|relay|sender|sending|(?:daily|hourly|rate) (?:quota|limit)", re.IGNORECASE
)

# A pooled connection that has been idle for longer may have been dropped silently.
_MAX_IDLE_SECONDS = 5
_idle_connections: defaultdict[AnyUrl, deque[tuple[smtplib.SMTP, float]]] = defaultdict(deque)
# Longer than the socket timeout, and shorter than the remaining time of a lease.
MAX_COMMAND_INTERVAL_SECONDS = TIMEOUT_SECONDS + 3
_thread_state = threading.local()
_pooling_enabled = threading.Event()

# `EmailMessage` with the default policy parses every header, which is several times slower.
_SMTP_POLICY = policy.compat32.clone(linesep="\r\n")
_UTF8 = charset.Charset("utf-8")
_UTF8.body_encoding = charset.QP


def _validate_sender(value: str) -> str:
    mailbox, _, domain = parseaddr(value)[1].rpartition("@")
    if not (mailbox and domain and (mailbox + domain).isascii()):
        raise ValueError("it must look like Lojaviva <alerts@example.com>")
    return value


class MailSettings(SettingsSection):
    smtp_url: SmtpUrl | None = Field(None, repr=False)
    mail_from: Annotated[str, AfterValidator(_validate_sender)] = "Lojaviva <lojaviva@localhost>"


class _StallCheckingSMTP(smtplib.SMTP):
    """Aborts if more than `MAX_COMMAND_INTERVAL_SECONDS` pass between two commands.

    The process was then suspended, its lease may belong to another worker, and the message may be
    stale.
    """

    @override
    def send(self, line: Any) -> None:
        now = time.monotonic()
        if now - getattr(_thread_state, "last_command_at", now) > MAX_COMMAND_INTERVAL_SECONDS:
            raise TimeoutError(f"over {MAX_COMMAND_INTERVAL_SECONDS}s since the last SMTP command")
        _thread_state.last_command_at = now
        super().send(line)


class _StallCheckingSMTPSSL(_StallCheckingSMTP, smtplib.SMTP_SSL):
    pass


def get_mail_directory() -> Path:
    return get_settings().data_dir / "mail"


def has_smtp_server() -> bool:
    return load_settings(MailSettings).smtp_url is not None


def get_sender_address() -> str:
    return parseaddr(load_settings(MailSettings).mail_from)[1]


def get_sender_domain() -> str:
    return get_sender_address().rpartition("@")[2]


def compose_email(
    to: str,
    subject: str,
    text: str,
    html: str | None = None,
    message_id: str | None = None,
    screenshot: bytes | None = None,
) -> Message:
    """`html` may show the JPEG `screenshot` as `cid:screenshot`."""
    message: Message = _build_mime_part(text, "plain")
    if html:
        parts = [message, _build_mime_part(html, "html")]
        message = MIMEMultipart("alternative", f"=_{uuid.uuid4().hex}", parts)
    if screenshot:
        image = MIMEImage(screenshot, "jpeg")
        image["Content-ID"] = "<screenshot>"
        image.add_header("Content-Disposition", "inline", filename="screenshot.jpg")
        message = MIMEMultipart("related", None, [message, image], type=message.get_content_type())
    mailbox, _, domain = to.rpartition("@")
    message["From"] = formataddr(parseaddr(load_settings(MailSettings).mail_from))
    message["To"] = Address(username=mailbox, domain=domain).addr_spec
    # A mail client would decode an RFC 2047 encoded-word in user-supplied text.
    subject = to_single_line(subject, 200).replace("=?", "= ?")
    message["Subject"] = Header(subject, header_name="Subject").encode(maxlinelen=76)
    message["Date"] = formatdate(usegmt=True)
    message["Message-ID"] = message_id or make_msgid(domain=get_sender_domain())
    message["Auto-Submitted"] = "auto-generated"
    return message


def send_email(message: Message) -> bool:
    """Return True if a server accepted `message`, or False if it was saved to a file.

    Raises `UpstreamError` if the server is unreachable or rejects it.
    """
    url = load_settings(MailSettings).smtp_url
    if url is None:
        get_mail_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
        (get_mail_directory() / f"{uuid.uuid4()}.eml").write_bytes(message.as_bytes())
        return False
    _thread_state.last_command_at = time.monotonic()
    try:
        server = _pop_idle_connection(url) or _open_connection(url)
        _send_message(server, message)
    except OSError as error:
        raise _to_upstream_error(error) from None
    if _pooling_enabled.is_set():
        _idle_connections[url].append((server, time.monotonic()))
    else:
        _close_connection(server)
    return True


def verify_server() -> bool:
    """Log in and return whether the server accepts the sender, without sending a message.

    Raises `UpstreamError` if the server is unreachable or rejects the login.
    """
    url = load_settings(MailSettings).smtp_url
    assert url is not None
    _thread_state.last_command_at = time.monotonic()
    try:
        with _open_connection(url) as server:
            server.ehlo_or_helo_if_needed()  # STARTTLS resets the session
            return server.mail(get_sender_address())[0] == 250
    except OSError as error:
        raise _to_upstream_error(error) from None


@contextmanager
def pool_connections() -> Iterator[None]:
    """Within this block, all threads share a pool of open SMTP connections."""
    _pooling_enabled.set()
    try:
        yield
    finally:
        _pooling_enabled.clear()
        for url in list(_idle_connections):
            while server := _pop_idle_connection(url):
                _close_connection(server)


def _close_connection(server: smtplib.SMTP) -> None:
    """Close `server`. An error on QUIT is ignored, because the message is already accepted."""
    with suppress(OSError):
        server.quit()
    server.close()


def _build_mime_part(text: str, subtype: str) -> MIMEText:
    return MIMEText(text.rstrip("\n") + "\n", subtype, _UTF8)  # type: ignore[arg-type]


def _pop_idle_connection(url: AnyUrl) -> smtplib.SMTP | None:
    """Return a pooled connection that still responds to RSET, and close those that do not."""
    with suppress(IndexError):
        while True:
            server, idle_since = _idle_connections[url].popleft()
            with suppress(OSError):
                if time.monotonic() - idle_since < _MAX_IDLE_SECONDS and server.rset()[0] == 250:
                    return server
            server.close()
    return None


def _open_connection(url: AnyUrl) -> smtplib.SMTP:
    server = _connect_to_server(url)
    try:
        _start_tls_and_log_in(server, url)
    except OSError:
        server.close()
        raise
    return server


def _send_message(server: smtplib.SMTP, message: Message) -> None:
    sender = parseaddr(message["From"])[1]
    try:
        server.sendmail(sender, [message["To"]], message.as_bytes(policy=_SMTP_POLICY))
    except OSError:
        server.close()
        raise


def _get_tls_context() -> ssl.SSLContext:
    return _create_tls_context(get_ca_bundle())


@cache
def _create_tls_context(bundle: str) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=bundle)


def _connect_to_server(url: AnyUrl) -> smtplib.SMTP:
    host, local_hostname = (url.host or "").strip("[]"), get_sender_domain()
    if url.scheme == "smtps":
        return _StallCheckingSMTPSSL(
            host,
            url.port or 465,
            local_hostname,
            timeout=TIMEOUT_SECONDS,
            context=_get_tls_context(),
        )
    return _StallCheckingSMTP(host, url.port or 587, local_hostname, timeout=TIMEOUT_SECONDS)


def _start_tls_and_log_in(server: smtplib.SMTP, url: AnyUrl) -> None:
    server.ehlo()
    is_loopback = url.host in ("localhost", "127.0.0.1", "[::1]")
    # Never send a password unencrypted to a remote host: `starttls` raises if it is unsupported.
    if url.scheme == "smtp" and (server.has_extn("starttls") or (url.username and not is_loopback)):
        server.starttls(context=_get_tls_context())
    if url.username:
        server.login(unquote(url.username), unquote(url.password or ""))


def _to_upstream_error(error: OSError) -> UpstreamError:
    """Classify `error`. Only a rejected recipient is permanent.

    Other errors are transient, because the operator can fix the server or its settings. That
    includes a 5xx after DATA, with which relays report an exhausted sending quota.
    """
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        code, response = min(error.recipients.values())
        if code in (421, 530) or _SENDER_ERROR_PATTERN.search(response):
            return TransientError(f"smtp_{code}", "relaying refused")
        return (UnauthorizedError if code >= 500 else TransientError)(
            f"smtp_{code}", RECIPIENT_REJECTED
        )
    if isinstance(error, smtplib.SMTPResponseException):
        return TransientError(f"smtp_{error.smtp_code}")
    return TransientError("connection_failed", type(error).__name__)
