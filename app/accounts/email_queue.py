"""The queue of transactional email. A worker sends it, so that no request waits for SMTP."""

from dataclasses import dataclass
from typing import Any

import structlog
from flask import flash, render_template
from flask_babel import gettext as _

from app.accounts.models import QueuedEmail
from app.core import clock, mail
from app.core.db import db
from app.core.http.errors import TransientError, UpstreamError
from app.core.tenancy import all_accounts
from app.core.work.leases import Claim, LeaseRunner
from app.core.work.queue import Task, enqueue_after_commit
from app.core.work.retries import Backoff

SEND_EMAIL_TASK = Task(
    "accounts.send_emails", "deliveries-account", "Send sign-in mail and invitations"
)
BACKOFF = Backoff(initial_seconds=5, max_seconds=600, max_attempts=30)  # about four hours

log = structlog.get_logger()


@dataclass(frozen=True)
class AccountEmail:
    to: str
    subject: str
    text: str
    action: str
    link: str
    footer: str


def describe_unsent_email() -> str | None:
    """Return the notice that replaces "we are sending…", or None if an SMTP server is set."""
    if mail.has_smtp_server():
        return None
    return _(
        "This installation has no mail server, so messages are saved in its mail folder and not "
        "sent. Ask whoever runs it for your link."
    )


def show_email_status(message: str, category: str = "message") -> None:
    """Flash `message`, which says that an email is being sent, only if that is true."""
    notice = describe_unsent_email()
    flash(notice or message, "warning" if notice else category)


def enqueue_email(email: AccountEmail | None) -> None:
    """Queue `email`. None queues an empty row, so that timing does not reveal unknown users."""
    contents = email and {
        "to": email.to,
        "subject": email.subject,
        "text": f"{email.text}\n\n{email.action}:\n{email.link}\n\n{email.footer}\n",
        "html": render_template("accounts/email_message.html", email=email),
    }
    with all_accounts():
        db.session.add(QueuedEmail(contents=contents, due_at=clock.now()))
    enqueue_after_commit(SEND_EMAIL_TASK)


def send_due_emails() -> int:
    return LeaseRunner(QueuedEmail, _process_claim, destination=QueuedEmail.id, max_threads=4).run()


def _process_claim(claim: Claim[QueuedEmail]) -> None:
    with all_accounts():
        row = claim.lock_row()
        db.session.commit()
        error = _attempt_send(row.contents) if row and row.contents else None
        if row := claim.lock_row():
            _record_attempt(row, error)
        db.session.commit()


def _attempt_send(contents: dict[str, Any]) -> UpstreamError | None:
    try:
        mail.send_email(mail.compose_email(**contents))
    except UpstreamError as error:
        log.warning("account_mail_failed", code=error.code)
        return error
    return None


def _record_attempt(row: QueuedEmail, error: UpstreamError | None) -> None:
    if isinstance(error, TransientError) and not BACKOFF.is_exhausted(row.attempts):
        row.release(clock.now() + BACKOFF.get_delay(row.attempts))
    else:
        db.session.delete(row)
