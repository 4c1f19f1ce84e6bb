"""Helpers that send queued account email and extract its links."""

import re
from urllib.parse import urlsplit

from app.accounts import email_queue
from app.core.db import db


def deliver_queued_emails(mailbox):
    db.session.commit()
    email_queue.send_due_emails()
    return mailbox.messages


def extract_link(message):
    return re.search(r"http\S+", message.get_body(["plain"]).get_content())[0]


def get_latest_link_path(mailbox):
    return urlsplit(extract_link(deliver_queued_emails(mailbox)[-1])).path
