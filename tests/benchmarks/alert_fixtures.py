"""Synthetic accounts for the alerts benchmark, and the servers that receive their alerts."""

import asyncio
import re
import time
from contextlib import contextmanager
from typing import NamedTuple

from aiosmtpd.controller import Controller

from app.accounts.models import User
from app.accounts.services import create_account
from app.accounts.stores import create_store
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.services.channels import add_channel, insert_channel, mark_verified
from app.alerts.services.recipients import get_default_recipient
from app.core import clock
from app.core.db import db
from app.core.tenancy import account_scope
from app.monitoring.services import create_monitor
from jobs.local.environment import ensure_servers
from jobs.startup import load_app, override_settings
from tests.support.servers import find_free_port, wait_until

MESSAGE_ID = re.compile(rb"msg_([0-9a-f]{32})")
_ALERT_SQL = """
SELECT replace(message_id::text, '-', ''), extract(epoch FROM opened_at)::float
FROM deliveries JOIN incidents i ON i.id = incident_id WHERE event = 'opened' AND store_id = %s
"""


class AlertTimes(NamedTuple):
    opened_at: float
    arrived_at: float


class Arrivals(dict):
    """The first arrival time of each email or webhook, by message id.

    Parsing is minimal, because the receivers share the CPU that is being measured.
    """

    def record(self, data):
        self.setdefault(MESSAGE_ID.search(data)[1].decode(), time.time())

    async def handle_DATA(self, server, session, envelope):
        self.record(envelope.content)
        return "250 OK"

    async def receive_webhooks(self, session, writer):
        try:
            while head := await session.readuntil(b"\r\n\r\n"):
                await session.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
                self.record(head)
                writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()


@contextmanager
def run_receivers():
    """Yield the arrivals, the SMTP URL and the webhook URL."""
    arrivals, smtp_port, port = Arrivals(), find_free_port(), find_free_port()
    smtp = Controller(
        arrivals, "127.0.0.1", smtp_port, server_hostname="localhost", ready_timeout=60
    )
    smtp.start()
    try:
        listening = asyncio.start_server(arrivals.receive_webhooks, "127.0.0.1", port, backlog=512)
        asyncio.run_coroutine_threadsafe(listening, smtp.loop).result()
        yield arrivals, f"smtp://127.0.0.1:{smtp_port}", f"http://127.0.0.1:{port}"
    finally:
        smtp.stop()


def wait_for_alert(database, arrivals, store_id):
    """Wait for the message about the store's only incident, and return its Unix times."""
    message_id, opened_at = wait_until(
        lambda: database.execute(_ALERT_SQL, (store_id,)).fetchone(), 300
    )
    return AlertTimes(opened_at, wait_until(lambda: arrivals.get(message_id), 300))


def create_merchants(installation, accounts, shop_urls, hook_url, **policy):
    """Create accounts with email, SMS and webhook channels, in process for speed."""
    override_settings(installation.environment)
    with ensure_servers(), load_app().app_context():
        for n in range(accounts):
            credentials = {"password_hash": "none", "email_verified_at": clock.now()}
            owner = User(name=f"Merchant {n}", email=f"merchant{n}@example.com", **credentials)
            db.session.add(owner)
            db.session.flush()
            with account_scope(create_account(owner.name, owner, "unlimited").id):
                add_channel("webhook", hook_url)
                mark_verified(
                    insert_channel(CHANNEL_KINDS["sms"], f"+55119{n:08}", get_default_recipient())
                )
                for url in shop_urls[n::accounts]:
                    create_monitor(create_store(f"Shop {url[-4:]}", url), "page", url, **policy)
        db.session.commit()
