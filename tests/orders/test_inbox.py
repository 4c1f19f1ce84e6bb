"""Inbox processing, retries, dead letters and replays."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import time_machine
from sqlalchemy import select, text
from structlog.testing import capture_logs

from app.core import clock
from app.core.db import count_rows, db
from app.core.tenancy import account_scope, all_accounts
from app.core.work.queue import get_queue
from app.orders import dead_letters, inbox, worker
from app.orders.models import InboxEntry, Order, Origin
from app.orders.queries.filters import OrderFilters
from app.orders.queries.totals import summarize_orders
from app.platforms.registry import ADAPTERS
from app.platforms.types import Marketplace
from tests.support.orders import build_order_version, save_orders


def run_inbox_worker():
    db.session.commit()
    worker.process_inbox()
    db.session.expire_all()


def get_order_numbers():
    return sorted(db.session.scalars(select(Order.original_order_id)))


def execute_alter_orders(change):
    with all_accounts():
        db.session.execute(text(f"ALTER TABLE orders {change}"))
        db.session.commit()


def test_a_correlation_id_follows_an_order_from_receipt_to_row(merchant):
    with capture_logs() as logs:
        correlation_id = inbox.enqueue_orders([build_order_version(pack_id="9")], Origin.WEBHOOK)
        assert [e.state for e in dead_letters.trace_order("1001").entries] == ["waiting"]
        run_inbox_worker()
    assert get_queue(inbox.PROCESS_INBOX_TASK.queue).count == 1
    assert [log["event"] for log in logs if log.get("correlation_id") == correlation_id] == [
        "orders_received",
        "orders_saved",
    ]
    trace = dead_letters.trace_order(correlation_id)
    assert [order.correlation_id for order in trace.orders] == [correlation_id]
    assert [entry.state for entry in trace.entries] == ["processed"]
    assert dead_letters.trace_order("9").orders == trace.orders
    assert "Conceição" not in str(logs)


def test_a_bad_order_becomes_a_dead_letter_and_its_batch_goes_on(merchant):
    undatable = build_order_version("2", minute=None, placed_at=None)
    inbox.enqueue_orders(
        [build_order_version("1"), undatable, build_order_version("3", currency="R$")], Origin.POLL
    )
    run_inbox_worker()
    assert get_order_numbers() == ["1"]
    assert [(c.cause, c.entry_count) for c in dead_letters.group_by_cause()] == [
        ("bad_currency", 1),
        ("no_date", 1),
    ]
    payload = dead_letters.format_masked_payload(
        db.session.scalar(dead_letters.select_dead_letters("bad_currency"))
    )
    assert "R$" in payload and "Conceição" not in payload

    assert dead_letters.replay_dead_letters(dead_letters.select_dead_letters("no_date")) == 1
    run_inbox_worker()
    assert count_rows(dead_letters.select_dead_letters()) == 2


def test_a_value_of_the_wrong_type_stops_only_its_own_order(merchant):
    outcomes = save_orders(
        build_order_version("1"),
        build_order_version("2", total_cents="12.90"),
        build_order_version("3"),
    )
    assert [outcome.result for outcome in outcomes] == ["new", "refused", "new"]
    assert [cause.cause for cause in dead_letters.group_by_cause()] == ["wrong_type"]


def test_an_order_that_the_database_rejects_can_be_replayed(merchant):
    execute_alter_orders("ADD CONSTRAINT unlucky CHECK (original_order_id <> '3')")
    try:
        outcomes = save_orders(*(build_order_version(str(n)) for n in range(5)))
    finally:
        execute_alter_orders("DROP CONSTRAINT unlucky")
    assert [outcome.cause for outcome in outcomes] == [None, None, None, "not_saved", None]
    assert summarize_orders(OrderFilters()).total == 4

    assert [
        dead_letters.replay_dead_letters(dead_letters.select_dead_letters()) for _ in range(2)
    ] == [1, 0]
    run_inbox_worker()
    assert (get_order_numbers(), dead_letters.group_by_cause()) == (list("01234"), [])


def test_an_internal_error_is_retried_and_then_becomes_a_dead_letter(merchant):
    inbox.enqueue_orders([build_order_version()], Origin.API)
    execute_alter_orders("RENAME carrier TO gone")
    try:
        run_inbox_worker()
        entry = db.session.scalar(select(InboxEntry))
        assert (entry.state, entry.due_at > entry.received_at) == ("waiting", True)
        entry.attempts, entry.due_at = worker.RETRY_BACKOFF.max_attempts - 1, clock.now()
        run_inbox_worker()
    finally:
        execute_alter_orders("RENAME gone TO carrier")
    assert (entry.state, entry.cause) == ("dead", "kept_failing")
    dead_letters.replay_dead_letters(dead_letters.select_dead_letters())
    run_inbox_worker()
    assert get_order_numbers() == ["1001"]


def test_an_unreadable_payload_is_read_again_on_replay(merchant, monkeypatch):
    raw = json.dumps({"id": "55", "status": "paid", "buyer": {"cpf": 39053344705, "name": "Ana"}})
    dead_letter = inbox.save_unreadable_payload(
        Marketplace.OTHER, Origin.POLL, raw.encode(), "unreadable"
    )
    masked_payload = dead_letters.format_masked_payload(dead_letter)
    assert "paid" in masked_payload and "Ana" not in masked_payload and "3905" not in masked_payload
    dead_letters.replay_dead_letters(dead_letters.select_dead_letters())
    run_inbox_worker()
    assert dead_letter.state == "dead"

    class FixedAdapter:
        def parse_order(self, payload):
            return build_order_version(payload["id"])

    monkeypatch.setitem(ADAPTERS, Marketplace.OTHER, FixedAdapter())
    dead_letters.replay_dead_letters(dead_letters.select_dead_letters())
    run_inbox_worker()
    assert (dead_letter.state, get_order_numbers()) == ("processed", ["55"])


def test_only_processed_payloads_are_purged_after_30_days(merchant):
    save_orders(build_order_version("1"), build_order_version("2", total_cents=-1))
    inbox.enqueue_orders([build_order_version("3")], Origin.API)
    assert worker.purge_processed_entries(clock.now() + timedelta(days=29)) == 0
    assert worker.purge_processed_entries(clock.now() + timedelta(days=31)) == 1
    assert {entry.state for entry in db.session.scalars(select(InboxEntry))} == {"dead", "waiting"}


def test_a_backfill_lets_another_account_go_first(other_tenant, merchant):
    for number in range(30):
        inbox.enqueue_orders([build_order_version(str(number))], Origin.POLL)
    with other_tenant.enter_scope():
        inbox.enqueue_orders([build_order_version()], Origin.WEBHOOK)
    with time_machine.travel(clock.now() + timedelta(seconds=1)):
        run_inbox_worker()
    with all_accounts():
        done = db.session.scalars(select(InboxEntry.origin).order_by(InboxEntry.processed_at)).all()
    assert done[-1] == Origin.POLL


def test_writers_that_race_count_each_order_once(app, merchant):
    def write(status, account_id=merchant.account.id):
        with app.app_context(), account_scope(account_id):
            save_orders(*(build_order_version(str(n), status, len(status)) for n in range(20)))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(write, ["shipped", "ready_to_ship", "delivered"]))
    assert summarize_orders(OrderFilters()).by_status == {"ready_to_ship": 20}


def test_failing_entry_delays_only_the_claimed_entry_of_its_transaction(merchant):
    for number in "1234":
        inbox.enqueue_orders([build_order_version(number)], Origin.API)
    db.session.flush()
    db.session.scalars(select(InboxEntry).order_by(InboxEntry.id)).all()[2].payload = b"{"
    run_inbox_worker()
    assert get_order_numbers()[-2:] == ["2", "4"]  # the retry of "1" may or may not be due yet
    with time_machine.travel(clock.now() + timedelta(seconds=10)):
        run_inbox_worker()
    assert get_order_numbers() == ["1", "2", "4"]
    assert summarize_orders(OrderFilters()).total == 3


def test_rejected_order_among_several_entries_leaves_the_totals_exact(merchant):
    save_orders(build_order_version("stored"))
    execute_alter_orders("ADD CONSTRAINT rejects_order CHECK (original_order_id <> 'rejected')")
    try:
        inbox.enqueue_orders([build_order_version("new")], Origin.API)
        numbers = "stored", "new", "rejected", "other"
        inbox.enqueue_orders([build_order_version(n, "shipped", 1) for n in numbers], Origin.API)
        run_inbox_worker()
    finally:
        execute_alter_orders("DROP CONSTRAINT rejects_order")
    assert summarize_orders(OrderFilters()).by_status == {"shipped": 3}


def test_copy_counts_once_in_the_transaction_of_its_marketplaces_first_order(merchant):
    copy_fields = {"marketplace": Marketplace.NUVEMSHOP, "copy_of": Marketplace.MERCADOLIVRE}
    before, after = (build_order_version(number, **copy_fields) for number in "12")
    for version in (before, build_order_version(), after):
        inbox.enqueue_orders([version], Origin.API)
    run_inbox_worker()
    assert summarize_orders(OrderFilters()).by_status == {"cancelled": 2, "ready_to_ship": 1}
