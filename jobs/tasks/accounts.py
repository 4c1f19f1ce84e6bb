"""Tasks that send account email and purge expired sessions and rate limit counters."""

from datetime import timedelta

from app.accounts import email_queue, sessions
from app.accounts.models import QueuedEmail
from app.core import rate_limits
from app.core.db import db
from app.core.work.queue import Task, TaskSchedule

PURGE_TASK = Task(
    "accounts.purge_expired_records", "housekeeping", "Purge expired sessions and rate counters"
)
SCHEDULES = [
    TaskSchedule(email_queue.SEND_EMAIL_TASK, due_condition=QueuedEmail.has_due_rows),
    TaskSchedule(PURGE_TASK, interval=timedelta(hours=1)),
]


def send_emails() -> str:
    return f"{email_queue.send_due_emails()} handled"


def purge_expired_records() -> str:
    sessions.purge_revoked_sessions()
    rate_limits.delete_expired_counters()
    db.session.commit()
    return "done"
