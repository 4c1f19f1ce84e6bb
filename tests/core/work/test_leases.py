"""Leases, the lease runner, backoff and the circuit breaker."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import timedelta

from sqlalchemy import func, select, true

from app.alerts.models import Channel, Delivery
from app.alerts.outbox.deliveries import enqueue_message
from app.core import clock
from app.core.db import db
from app.core.http.errors import RateLimitedError, TransientError
from app.core.tenancy import all_accounts
from app.core.work.leases import (
    LEASE_DURATION,
    LeaseRunner,
    claim_due_rows,
    renew_leases,
    retry_transaction,
)
from app.core.work.retries import CIRCUIT_FAILURE_THRESHOLD, Backoff
from tests.alerts.helpers import get_owner_email_channel
from tests.support.alerts import build_localized_text


def create_due_deliveries(count):
    ids = [
        enqueue_message(get_owner_email_channel(), str(n), build_localized_text("Hello")).id
        for n in range(count)
    ]
    db.session.commit()
    return ids


def test_it_gives_each_row_to_one_of_several_claimers(app, merchant):
    ids = create_due_deliveries(20)

    def claim(_):
        with app.app_context():
            return [claim.id for claim in claim_due_rows(Delivery, true(), 5)]

    with ThreadPoolExecutor(6) as pool:
        assert sorted(id_ for claimed in pool.map(claim, range(6)) for id_ in claimed) == ids


def test_a_lease_expires_unless_it_is_renewed(alert_timeline):
    create_due_deliveries(2)
    renewed, expired = claim_due_rows(Delivery, true(), 2)
    alert_timeline.traveller.shift(LEASE_DURATION / 2)
    renew_leases([renewed])
    alert_timeline.traveller.shift(LEASE_DURATION / 2)
    (reclaimed,) = claim_due_rows(Delivery, true(), 2)
    assert (reclaimed.id, expired.lock_row(), reclaimed.lock_row().attempts) == (
        expired.id,
        None,
        2,
    )
    assert renewed.lock_row()


def test_it_caps_a_destination_and_survives_a_failing_row(app, merchant):
    failing_id, *_ = create_due_deliveries(6)
    concurrency, lock = Counter(), threading.Lock()

    def handle(claim):
        if claim.id == failing_id:
            raise ValueError
        with lock:
            concurrency["now"] += 1
            concurrency["peak"] = max(concurrency["peak"], concurrency["now"])
        claim.lock_row().release()
        db.session.commit()
        with lock:
            concurrency["now"] -= 1

    with app.app_context():
        assert LeaseRunner(Delivery, handle, Delivery.channel_id, max_per_destination=2).run() == 6
    assert concurrency["peak"] <= 2
    assert db.session.scalars(select(Delivery.id).where(Delivery.due_at > clock.now())).all() == [
        failing_id
    ]


def test_it_opens_a_breaker_and_doubles_its_cool_down():
    channel, now = Channel(consecutive_failures=0), clock.now()
    channel.record_failure(RateLimitedError("slow", retry_after=2), now)
    assert (channel.consecutive_failures, channel.cooldown_until) == (0, now + timedelta(seconds=2))
    for _ in range(CIRCUIT_FAILURE_THRESHOLD + 9):
        channel.record_failure(TransientError("timeout"), now)
    assert 8 <= (channel.cooldown_until - now).total_seconds() <= 12
    now = channel.cooldown_until
    channel.record_failure(TransientError("timeout"), now)
    assert 16 <= (channel.cooldown_until - now).total_seconds() <= 24
    channel.record_success()
    assert not channel.is_circuit_open


def test_it_backs_off_with_jitter_and_bounds_a_requested_wait():
    backoff = Backoff(initial_seconds=2, max_seconds=60, max_attempts=3)
    delays = {backoff.get_delay(1000).total_seconds() for _ in range(20)}
    assert len(delays) > 1
    assert all(48 <= delay <= 72 for delay in delays)
    assert backoff.get_delay(1, 1e18) == timedelta(days=1)
    assert [backoff.is_exhausted(attempt_count) for attempt_count in (2, 3)] == [False, True]


def test_a_claim_older_than_its_lease_is_not_live(merchant):
    create_due_deliveries(1)
    (claim,) = claim_due_rows(Delivery, true(), 1)
    assert replace(claim, claimed_at_monotonic=time.monotonic()).is_live()
    assert not replace(
        claim, claimed_at_monotonic=claim.claimed_at_monotonic - LEASE_DURATION.total_seconds()
    ).is_live()


def test_it_retries_a_transaction_after_a_disconnect(app):
    backend_pids = []

    def record():
        backend_pids.append(db.session.scalar(select(func.pg_backend_pid())))
        if len(backend_pids) == 1:
            with all_accounts():
                db.session.execute(select(func.pg_terminate_backend(backend_pids[0])))
        db.session.commit()

    retry_transaction(record)
    assert len(set(backend_pids)) == 2


def test_it_claims_low_priority_rows_last_and_keeps_threads_from_them(merchant):
    *low_priority_ids, urgent_id = create_due_deliveries(9)
    batches = []
    LeaseRunner(
        Delivery,
        lambda claim: None,
        destination=Delivery.id,
        max_threads=4,
        after_claim=lambda claims: batches.append([claim.id for claim in claims]),
        low_priority_filter=Delivery.id != urgent_id,
    ).run()
    assert batches[0] == [urgent_id, *low_priority_ids[:2]]
    assert sorted(id_ for batch in batches for id_ in batch) == [*low_priority_ids, urgent_id]
