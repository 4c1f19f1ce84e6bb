"""The migration that dates the versions from files that were stored without an as-of time."""

from datetime import timedelta

from alembic.migration import MigrationContext
from alembic.operations import Operations
from alembic.script import ScriptDirectory
from sqlalchemy import delete, select, update

from app.core.db import db
from app.core.migrate import build_alembic_config
from app.orders import inbox, upsert
from app.orders.imports.models import Import, ImportStatus
from app.orders.models import InboxEntry, Order, OrderSource, Origin
from app.orders.worker import process_inbox
from app.platforms.types import Item, Marketplace, Shipment
from tests.orders.imports.test_undo_without_import_id import undo_import
from tests.orders.test_file_merge import build_file_version
from tests.support.orders import NOON, build_order_version, save_orders


def build_row(number="1001", hours=0, status="ready_to_ship", **fields):
    placed_at = NOON + timedelta(hours=hours)
    return build_order_version(number, status, None, placed_at=placed_at, **fields)


def save_file(merchant, day, *rows):
    """Save `rows` with no `as_of` or `import_id`, as uploaded `day` days after `NOON`."""
    job = Import(
        account_id=merchant.account.id,
        file_name="vendas.csv",
        created_at=NOON + timedelta(days=day),
        retain_until=NOON,
        status=ImportStatus.DONE,
        marketplaces=[rows[0].marketplace],
        processed_count=len(rows),
        new=len(rows),
    )
    db.session.add(job)
    db.session.flush()
    inbox.ingest_orders(rows, Origin.SPREADSHEET, f"import:{job.id}")
    db.session.commit()
    return job.id


def run_migration():
    scripts = ScriptDirectory.from_config(build_alembic_config()).walk_revisions()
    [script] = [script for script in scripts if script.path.endswith("_stored_file_versions.py")]
    with Operations.context(MigrationContext.configure(db.session.connection())):
        script.module.upgrade()
    db.session.commit()
    process_inbox()


def query_value(column, number="1001"):
    return db.session.scalar(select(column).filter_by(original_order_id=number))


def test_only_a_newer_export_replaces_a_stored_one_whose_inbox_entry_expired(merchant):
    save_file(merchant, 1, build_row(status="shipped"), build_row("2", hours=5))
    db.session.execute(delete(InboxEntry))
    run_migration()
    save_orders(build_file_version(hour=4, import_id=8, total_cents=3000, refunded_cents=100))
    assert (query_value(Order.total_cents), query_value(Order.refunded_cents)) == (5000, 0)
    save_orders(build_file_version(hour=6, import_id=9, total_cents=4000))
    assert (query_value(Order.total_cents), query_value(Order.status)) == (4000, "shipped")


def test_stored_exports_are_ranked_again_and_midnight_deadlines_move(merchant):
    midnight = NOON + timedelta(hours=12)
    items = (Item(title="Vela", quantity=1, unit_price_cents=3000),)
    newer_row = build_row(total_cents=3000, items=items, shipment=Shipment(ship_by=midnight))
    newer_id = save_file(
        merchant, 1, newer_row, build_row("2", hours=5, shipment=Shipment(ship_by=NOON))
    )
    save_file(merchant, 2, build_row(total_cents=9000, shipment=Shipment(carrier="PAC")))
    save_orders(build_order_version("3", shipment=Shipment(ship_by=midnight)))
    assert query_value(Order.total_cents) == 9000
    run_migration()

    order = db.session.scalar(select(Order).filter_by(original_order_id="1001"))
    assert (order.total_cents, [item.title for item in order.items]) == (3000, ["Vela"])
    deadlines = [query_value(Order.ship_by, number) for number in ("1001", "2", "3")]
    assert deadlines == [midnight + timedelta(days=1, seconds=-1), NOON, midnight]
    assert undo_import(merchant, newer_id)["undone"]
    assert [query_value(Order.total_cents, number) for number in ("1001", "2")] == [9000, None]


def test_undo_removes_a_requeued_copy_and_restores_the_previous_upload(merchant):
    rows = [build_row(marketplace=Marketplace.OTHER, total_cents=cents) for cents in (900, 200, 50)]
    import_ids = [save_file(merchant, day, row) for day, row in enumerate(rows, start=1)]
    copy = build_row(marketplace=Marketplace.OTHER, total_cents=50, as_of=NOON + timedelta(days=3))
    inbox.enqueue_orders([copy], Origin.SPREADSHEET)  # as the `order_sources` migration does
    run_migration()
    totals = [query_value(Order.total_cents)]
    for import_id in reversed(import_ids):
        undo_import(merchant, import_id)
        totals.append(query_value(Order.total_cents))
    assert totals == [50, 200, 900, None]


def test_requeued_and_recomputed_rows_do_not_count_as_received(merchant):
    fields = {"marketplace": Marketplace.OTHER, "shipment": Shipment(ship_by=NOON)}
    for day, cents in enumerate((900, 200), start=1):
        save_file(merchant, day, build_row(total_cents=cents, **fields))
    db.session.execute(update(OrderSource).values(received_at=None))
    run_migration()
    assert query_value(Order.total_cents) == 200
    assert db.session.scalar(select(OrderSource.received_at)) is None
    upsert.recompute_orders([query_value(Order.id)], "recomputed")
    assert query_value(Order.confirmed_at) is None
    assert db.session.scalar(select(OrderSource.received_at)) is None
