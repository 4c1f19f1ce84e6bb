"""Tasks that import spreadsheets, sync connections, process the inbox and rebuild roll-ups."""

from datetime import timedelta

from app.connections import health
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.core.work.queue import Task, TaskSchedule
from app.orders import inbox, rollups, source_settings
from app.orders import worker as orders_worker
from app.orders.exports import services as exports
from app.orders.exports import worker as exports_worker
from app.orders.imports import uploads, worker
from app.orders.imports.services import RUN_IMPORTS_TASK
from app.orders.models import InboxEntry, OrderSource
from app.orders.sync import pending_fetches, reconciliation, streams
from app.orders.sync import worker as sync_worker
from app.orders.sync.models import SyncStream
from app.platforms.registry import ADAPTERS


def run_imports() -> str:
    return f"Worked on {worker.run_due_imports()} imports"


def delete_expired_uploads() -> str:
    with all_accounts():
        discarded = uploads.discard_expired_uploads()
        db.session.commit()
    return f"Deleted {discarded} uploaded files"


def build_exports() -> str:
    return f"Worked on {exports_worker.build_due_exports()} exports"


def purge_exports() -> None:
    with all_accounts():
        exports.purge_expired_exports()
        db.session.commit()


def apply_fee_rates() -> str:
    return f"Applied the settings of {source_settings.apply_source_settings()} sources"


def sync_orders(marketplace: str) -> str:
    return f"{sync_worker.process_streams(marketplace)} steps taken"


def check_connections() -> str:
    return f"{health.check_stale_connections(clock.now())} stale connections"


def purge_completed_fetches() -> str:
    reconciliation.purge_expired_records(clock.now())
    return f"{pending_fetches.purge_completed_fetches(clock.now())} completed fetches purged"


def _build_sync_schedule(marketplace: str) -> TaskSchedule:
    return TaskSchedule(
        streams.build_sync_task(marketplace),
        due_condition=lambda now: SyncStream.has_due_rows(
            now, SyncStream.marketplace == marketplace
        ),
    )


def process_inbox() -> str:
    return f"{orders_worker.process_inbox()} batches handled"


def purge_inbox() -> str:
    return f"{orders_worker.purge_processed_entries(clock.now())} processed batches purged"


def rebuild_stale_rollups() -> str:
    return f"{rollups.update_time_zones()} accounts' roll-ups rebuilt"


SCHEDULES = [
    TaskSchedule(RUN_IMPORTS_TASK, due_condition=worker.build_due_condition),
    TaskSchedule(
        Task("orders.delete_expired_uploads", "housekeeping-imports", "Delete old uploaded files"),
        interval=timedelta(hours=1),
    ),
    TaskSchedule(exports.BUILD_EXPORTS_TASK, due_condition=exports_worker.build_due_condition),
    TaskSchedule(
        Task("orders.purge_exports", "housekeeping-orders", "Delete expired order exports"),
        interval=timedelta(hours=1),
    ),
    TaskSchedule(source_settings.APPLY_SETTINGS_TASK, due_condition=OrderSource.has_due_rows),
    *map(_build_sync_schedule, ADAPTERS),
    TaskSchedule(
        Task("orders.check_connections", "housekeeping", "Detect stale connections"),
        interval=timedelta(minutes=1),
    ),
    TaskSchedule(
        Task("orders.purge_completed_fetches", "housekeeping", "Purge completed order fetches"),
        interval=timedelta(hours=1),
    ),
    TaskSchedule(rollups.UPDATE_TIME_ZONES_TASK, interval=timedelta(minutes=1)),
    TaskSchedule(inbox.PROCESS_INBOX_TASK, due_condition=InboxEntry.has_due_rows),
    TaskSchedule(
        Task("orders.purge_inbox", "housekeeping-orders", "Purge processed order payloads"),
        interval=timedelta(hours=1),
    ),
]
