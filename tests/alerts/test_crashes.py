"""A sender is killed or frozen before or after a provider call, and its lease expires."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace

import psycopg
import pytest
from sqlalchemy import select
from sqlalchemy.exc import OperationalError

from app.accounts.stores import create_store
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.models import Delivery
from app.alerts.outbox import worker as outbox_worker
from app.alerts.outbox.grouping import process_batch
from app.alerts.outbox.worker import DeliverySender, send_due_deliveries
from app.alerts.services.channels import add_channel
from app.core import clock
from app.core.db import db
from app.core.http.client import _get_shared_session
from app.core.signing_key import get_signing_key
from app.core.work.leases import claim_due_rows
from app.core.work.queue import get_redis
from app.incidents.models import OutageScope
from app.incidents.services import resolve_incident
from tests.alerts.helpers import list_subjects
from tests.support.alerts import build_localized_text
from tests.support.application import record_queries


def kill_sender(app, kind, after_sending):
    real = outbox_worker.send_message

    def call(*arguments):
        if after_sending:
            real(*arguments)
        os.kill(os.getpid(), signal.SIGKILL)

    def run_sender():
        _get_shared_session.cache_clear()
        with app.app_context():
            db.engine.dispose(close=False)
            outbox_worker.send_message = call
            send_due_deliveries(kind)

    db.session.commit()
    worker = multiprocessing.get_context("fork").Process(target=run_sender)
    worker.start()
    worker.join(60)
    assert worker.exitcode == -signal.SIGKILL


@pytest.mark.parametrize("after_sending", [False, True])
def test_it_loses_no_webhook_and_keeps_its_id(app, alert_timeline, receiver, after_sending):
    add_channel("webhook", receiver.url)
    incident = alert_timeline.open_incident(send=False)
    kill_sender(app, "webhook", after_sending)
    get_redis().flushdb()
    alert_timeline.resolve_incidents(incident)
    alert_timeline.advance_time(seconds=31)
    *downs, up = receiver.events
    assert [event["type"] for event in downs] == ["incident.opened"] * (1 + after_sending)
    assert len({event["id"] for event in downs}) == 1
    assert up["type"] == "incident.resolved"


@pytest.mark.parametrize("after_sending", [False, True])
def test_it_loses_no_email_and_adds_no_content_under_one_id(
    app, alert_timeline, mailbox, after_sending
):
    alert_timeline.open_incident("Pix is missing", "checkout", OutageScope.NONE, send=False)
    kill_sender(app, "email", after_sending)
    alert_timeline.open_incident("Price is wrong", "product", OutageScope.NONE)
    alert_timeline.advance_time(minutes=2)
    *first, second = mailbox.messages
    assert {message["Subject"] for message in first} == {"merchant shop: Pix is missing"}
    assert (len(first), len({message["Message-ID"] for message in first})) == (1 + after_sending, 1)
    assert second["Subject"] == "merchant shop: Price is wrong"


def test_it_ignores_a_worker_that_resumes_after_its_lease(app, alert_timeline, mailbox):
    alert_timeline.open_incident(send=False)
    (frozen,) = claim_due_rows(Delivery, Delivery.channel_kind == "email", 1)
    alert_timeline.advance_time(seconds=31)
    with app.app_context():
        assert process_batch([frozen], outbox_worker.prepare_message) == {}
    assert len(list_subjects(mailbox)) == 1


def test_it_lets_hung_webhooks_delay_no_other(app, alert_timeline, receiver, serve, monkeypatch):
    monkeypatch.setitem(CHANNEL_KINDS, "webhook", replace(CHANNEL_KINDS["webhook"], max_threads=24))
    hung = type(receiver)()
    hung.block_requests()
    for _ in range(2):
        add_channel("webhook", serve(hung.app))
    add_channel("webhook", receiver.url)
    receiver.app.after_request(
        lambda response: (len(receiver.events) == 30 and hung.clear_faults(), response)[1]
    )
    for n in range(30):
        alert_timeline.open_incident(f"Item {n}", "stock", OutageScope.NONE, send=False)
    db.session.commit()
    with app.app_context():
        send_due_deliveries("webhook")
    assert len(receiver.events) == 30
    assert "timeout" not in db.session.scalars(select(Delivery.reason)).all()


def test_it_sends_a_reopening_when_the_recovery_may_have_arrived(app, alert_timeline, mailbox):
    resolve_incident(
        alert_timeline.open_incident(), clock.now(), build_localized_text("It works again.")
    )
    kill_sender(app, "email", after_sending=True)
    alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=1)
    assert [subject.startswith("Resolved") for subject in list_subjects(mailbox)] == [
        False,
        True,
        False,
    ]


def test_it_sends_each_incident_once_when_senders_race(app, alert_timeline, mailbox):
    stores = [create_store(f"Shop {n}", f"shop{n}.example") for n in range(30)]
    for title in ("Home", "Cart", "Product"):
        for store in stores:
            alert_timeline.open_incident(title, store=store, send=False)
    db.session.commit()

    def send(_):
        with app.app_context():
            send_due_deliveries("email")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(send, range(4)))
    alert_timeline.advance_time(minutes=1)
    assert sorted(subject.partition(":")[0] for subject in list_subjects(mailbox)) == sorted(
        store.name for store in stores
    )


def test_it_prepares_and_records_many_accounts_in_a_few_queries(
    app, alert_timeline, other_tenant, mailbox
):
    for who in (nullcontext(), other_tenant.enter_scope()):
        with who:
            for n in range(10):
                alert_timeline.open_incident(
                    store=create_store(f"Shop {n}", f"shop{n}.example"), send=False
                )
    get_signing_key()  # an installation has created its key by then
    db.session.commit()
    claims = claim_due_rows(Delivery, Delivery.channel_kind == "email", 20)
    with app.app_context(), record_queries() as queries:
        sender = DeliverySender()
        sender.prepare_messages(claims)
        for claim in claims:
            sender.send_claimed(claim)
        sender.record_attempts()
    assert (len(list_subjects(mailbox)), len(mailbox.messages)) == (10, 20)
    assert len(queries) <= 20


def test_it_sends_nothing_after_freezing_past_its_lease(app, alert_timeline, mailbox):
    alert_timeline.open_incident(send=False)
    db.session.commit()
    (claim,) = claim_due_rows(Delivery, Delivery.channel_kind == "email", 1)
    with app.app_context():
        sender = DeliverySender()
        sender.prepare_messages([claim])
        sender.send_claimed(replace(claim, claimed_at_monotonic=claim.claimed_at_monotonic - 31))
    assert mailbox.messages == []


def test_it_records_a_sent_message_once_the_database_is_back(alert_timeline, mailbox, monkeypatch):
    real, outages = (
        outbox_worker.record_attempt,
        [OperationalError("", None, psycopg.errors.AdminShutdown())],
    )

    def record(*arguments):
        if outages:
            raise outages.pop()
        real(*arguments)

    monkeypatch.setattr(outbox_worker, "record_attempt", record)
    alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=1)
    assert (len(mailbox.messages), outages) == (1, [])
