"""Undoing imports whose stored versions have no `import_id`."""

from collections import Counter

import pytest
from sqlalchemy import delete, select

from app.core import clock
from app.core.db import db
from app.orders import inbox
from app.orders.imports.models import Import, ImportStatus
from app.orders.imports.worker import run_due_imports
from app.orders.models import InboxEntry, Order, Origin
from app.orders.upsert import UpsertStatus
from tests.support.orders import build_order_version


def create_import(merchant, *numbers):
    job = Import(
        account_id=merchant.account.id,
        file_name="vendas.csv",
        retain_until=clock.now(),
        status=ImportStatus.DONE,
        processed_count=len(numbers),
    )
    db.session.add(job)
    db.session.flush()
    versions = [build_order_version(number, minute=None) for number in numbers]
    outcomes = inbox.ingest_orders(versions, Origin.SPREADSHEET, f"import:{job.id}")
    counts = Counter(outcome.result for outcome in outcomes)
    job.new, job.unchanged = counts[UpsertStatus.NEW], counts[UpsertStatus.UNCHANGED]
    db.session.commit()
    return job.id


def undo_import(merchant, import_id):
    merchant.api.post(f"/api/v1/imports/{import_id}/undo")
    run_due_imports()
    return merchant.api.get(f"/api/v1/imports/{import_id}").json


def list_order_numbers():
    return sorted(db.session.scalars(select(Order.original_order_id)))


def test_undo_deletes_only_the_orders_of_its_import(merchant):
    create_import(merchant, "1")
    assert undo_import(merchant, create_import(merchant, "2", "3"))["undone"]
    assert list_order_numbers() == ["1"]


@pytest.mark.parametrize("index", [0, 1])
def test_undo_is_rejected_if_another_import_has_the_same_row(merchant, index):
    import_ids = create_import(merchant, "1", "2"), create_import(merchant, "2", "3")
    job = undo_import(merchant, import_ids[index])
    assert list_order_numbers() == ["1", "2", "3"]
    assert not job["undone"]
    assert "could not undo" in job["notes"][0]


def test_undo_of_a_duplicate_keeps_the_orders_of_an_expired_import(merchant):
    create_import(merchant, "1", "2")
    db.session.execute(delete(InboxEntry))
    undo_import(merchant, create_import(merchant, "1", "2"))
    assert list_order_numbers() == ["1", "2"]
