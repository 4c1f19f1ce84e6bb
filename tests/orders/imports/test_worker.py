"""Import crash recovery, concurrency and file retention."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import time_machine
from sqlalchemy import select, text, true

from app.core import clock
from app.core.db import count_rows, db
from app.core.work.leases import LEASE_DURATION, claim_due_rows
from app.demo.exports import as_csv
from app.orders import erasure, inbox, rollups
from app.orders.imports import messages, uploads, worker
from app.orders.imports.models import Import, ImportChunk, RejectedRow
from app.orders.models import Order
from app.orders.signals import buyer_erased
from app.platforms.spreadsheets.errors import ImportErrorCode, ImportErrorDetails
from jobs.tasks.orders import delete_expired_uploads
from tests.orders.imports.factories import ExportSheet
from tests.orders.imports.helpers import import_file, upload_file
from tests.support.orders import build_order_version, save_orders
from tests.support.servers import wait_until

CSV_WITH_INVALID_ROW = as_csv(ExportSheet("shein").set_column("Preço do produto", "?").rows)


class SimulatedCrash(BaseException):
    pass


def claim_import():
    (claimed,) = claim_due_rows(Import, true(), 1)
    return claimed


def advance_past_lease():
    return time_machine.travel(clock.now() + LEASE_DURATION + timedelta(seconds=1))


def test_it_resumes_after_a_worker_crash(merchant, monkeypatch):
    job = db.session.get(Import, upload_file(merchant, CSV_WITH_INVALID_ROW).json["id"])
    ingest_orders = inbox.ingest_orders

    def crash_in_second_batch(*args):
        outcomes = ingest_orders(*args)
        if job.processed_count:
            raise SimulatedCrash
        return outcomes

    monkeypatch.setattr(inbox, "BATCH_SIZE", 10)
    monkeypatch.setattr(inbox, "ingest_orders", crash_in_second_batch)
    expired_claim = claim_import()
    with pytest.raises(SimulatedCrash):
        worker.run_import(expired_claim)
    db.session.rollback()
    rejected_row_count = job.rejected_row_count
    assert (job.status, job.processed_count, count_rows(select(Order))) == ("running", 10, 10)

    monkeypatch.setattr(inbox, "ingest_orders", ingest_orders)
    with advance_past_lease():
        new_claim = claim_import()
        worker.run_import(expired_claim)
        assert job.processed_count == 10
        worker.run_import(new_claim)
    assert (job.status, job.new, job.unchanged, count_rows(select(Order))) == ("done", 24, 0, 24)
    assert job.rejected_row_count == rejected_row_count == count_rows(select(RejectedRow))


def test_it_gives_up_on_a_file_that_keeps_killing_workers(merchant):
    job = db.session.get(Import, upload_file(merchant, CSV_WITH_INVALID_ROW).json["id"])
    job.attempts = worker.MAX_ATTEMPTS
    worker.run_import(claim_import())
    assert (job.status, job.error.cause, job.due_at) == ("failed", "interrupted", None)


def test_it_runs_one_import_at_a_time_for_each_account(merchant, other_tenant):
    for owner in (merchant, merchant, other_tenant):
        upload_file(owner, b"")
    claim_import()
    assert worker.run_due_imports() == 1
    assert merchant.api.get("/api/v1/imports").json["data"][0]["status"] == "queued"
    assert other_tenant.api.get("/api/v1/imports").json["data"][0]["status"] == "failed"


def test_it_deletes_a_file_after_thirty_days_and_keeps_the_counts(merchant):
    job = import_file(merchant, CSV_WITH_INVALID_ROW)
    for days, left in ((29, 1), (31, 0)):
        with time_machine.travel(clock.now() + timedelta(days=days)):
            delete_expired_uploads()
        assert count_rows(select(ImportChunk)) == left
    assert count_rows(select(RejectedRow)) == 0
    assert merchant.api.get(f"/api/v1/imports/{job['id']}").json == job


def test_it_deletes_files_over_the_storage_limit_and_on_erasure(merchant, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_RETAINED_BYTES", 5)
    for data in (b"1234", b"5678"):
        db.session.get(Import, upload_file(merchant, data).json["id"]).release()
    assert db.session.scalars(select(ImportChunk.data)).all() == [b"5678"]
    buyer_erased.send(merchant.account, order_numbers=["1"])
    assert count_rows(select(ImportChunk)) == 0


def test_every_error_code_has_a_message_that_can_mask_the_cell(app):
    for cause in set(ImportErrorCode) - {ImportErrorCode.SAME_ORDER}:
        message = messages.format_reason(
            ImportErrorDetails(cause, "no_date", "Ana Exemplo"), masked=True
        )
        assert message.endswith(".")
        assert "Ana" not in message


def test_erasure_during_a_running_import_does_not_deadlock(app, merchant):
    def run_imports():
        with app.app_context():
            worker.run_due_imports()

    save_orders(build_order_version())
    job = db.session.get(Import, upload_file(merchant, CSV_WITH_INVALID_ROW).json["id"])
    blocked_count = text(
        "SELECT count(*) FROM pg_locks"
        " WHERE NOT granted AND pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    )
    rollups.lock_orders()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(run_imports)
        try:
            wait_until(lambda: db.session.scalar(blocked_count))
            erasure.erase_buyer(db.session.scalar(select(Order)))
            db.session.commit()
        finally:
            db.session.rollback()
    db.session.refresh(job)
    assert (job.status, job.new, job.has_file) == ("done", 24, False)
