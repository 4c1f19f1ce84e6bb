"""Account exports: a worker writes a ZIP with one JSON Lines file per table.

The archive is built in bounded memory, stored in Postgres in chunks, and deleted after
`EXPORT_RETENTION`.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile

from flask_babel import gettext as _
from sqlalchemy import (
    Column,
    ColumnElement,
    LargeBinary,
    Select,
    Table,
    Text,
    cast,
    delete,
    exists,
    func,
    insert,
    select,
    update,
)

from app.accounts import audit
from app.accounts.models import Account, Membership, User
from app.admin.privacy.models import AccountExport, AccountExportChunk
from app.browser.models import BrowserScreenshot
from app.core import clock, rate_limits
from app.core.db import Model, db
from app.core.secrets import is_secret_column
from app.core.tenancy import (
    account_scope,
    all_accounts,
    get_current_account_id,
    lock_account,
    select_for_account,
)
from app.core.work.queue import Task, enqueue_after_commit, should_stop

BUILD_EXPORTS_TASK = Task(
    "admin.build_exports", "housekeeping-exports", "Export accounts for their owners"
)
EXPORT_RETENTION = timedelta(days=1)
MAX_ATTEMPTS = 3
_BUILD_TIMEOUT = timedelta(seconds=BUILD_EXPORTS_TASK.timeout)
_CHUNK_BYTES = 2 * 1024 * 1024
_FETCH_BATCH_ROWS = 2000
# Internal state, data that other tables duplicate, and staff notes.
_EXCLUDED_TABLES = frozenset({
    *("account_deletions", "account_export_chunks", "account_exports", "account_mails"),
    *("authorizations", "checks", "erased_buyers", "import_chunks", "monitor_states"),
    *("order_exports", "order_export_chunks"),
    *("stock_pictures", "stock_products", "stock_summaries"),
    *("order_inbox", "support_notes", "pending_fetches", "sync_streams", "synced_orders"),
})  # fmt: skip
_INTERNAL_COLUMNS = frozenset({"lease", "search_text", "versions"})


def get_current_export() -> AccountExport | None:
    return db.session.scalar(
        select_for_account(AccountExport).where(
            AccountExport.requested_at > clock.now() - EXPORT_RETENTION
        )
    )


def request_export() -> None:
    """Schedule an export that replaces the previous one, unless one is in progress."""
    lock_account("export")
    if (export := get_current_export()) and export.due_at:
        return
    rate_limits.consume_attempt("account export", get_current_account_id(), "5/day")
    delete_export()
    db.session.add(AccountExport(account_id=get_current_account_id(), due_at=clock.now()))
    audit.record_action("account.export_asked", lambda: _("Asked for a copy of the account's data"))
    enqueue_after_commit(BUILD_EXPORTS_TASK)


def delete_export() -> None:
    db.session.execute(delete(AccountExport).filter_by(account_id=get_current_account_id()))


def delete_export_after_erasure(_account: Account, **_details: object) -> None:
    """Receive `buyer_erased`: the stored archive still contains the buyer's data."""
    delete_export()


def purge_expired_exports() -> None:
    db.session.execute(
        delete(AccountExport).where(AccountExport.requested_at <= clock.now() - EXPORT_RETENTION)
    )


def stream_chunks(account_id: int, export_id: int) -> Iterator[bytes]:
    """Yield the archive's bytes, with no transaction open while the client reads a chunk."""
    with account_scope(account_id):
        chunk_ids = select(AccountExportChunk.id).filter_by(
            account_id=account_id, export_id=export_id
        )
        for chunk_id in db.session.scalars(chunk_ids.order_by(AccountExportChunk.id)).all():
            data = db.session.scalars(select(AccountExportChunk.data).filter_by(id=chunk_id)).one()
            db.session.commit()
            yield data


def has_due_exports(now: datetime) -> ColumnElement[bool]:
    return exists().where(AccountExport.due_at <= now)


def build_next_export() -> bool:
    """Build the oldest due export, and return whether there was one.

    If the worker dies, the export becomes due again after `_BUILD_TIMEOUT`.
    """
    export = None if should_stop() else _claim_export()
    if export and export.due_at:
        with account_scope(export.account_id):
            _build_export(export.id)
            db.session.commit()
    return export is not None


def _claim_export() -> AccountExport | None:
    oldest_due = (
        select(AccountExport)
        .where(AccountExport.due_at <= clock.now())
        .order_by(AccountExport.due_at)
        .limit(1)
    )
    with all_accounts():
        if export := db.session.scalar(oldest_due.with_for_update(skip_locked=True)):
            export.attempts += 1
            is_exhausted = export.attempts > MAX_ATTEMPTS
            export.due_at = None if is_exhausted else clock.now() + _BUILD_TIMEOUT
        db.session.commit()
    return export


def _build_export(export_id: int) -> None:
    with TemporaryFile() as file:
        write_archive(file)
        # A concurrent buyer erasure deletes the export row; the archive is then discarded.
        update_if_pending = update(AccountExport).where(
            AccountExport.id == export_id, AccountExport.due_at.is_not(None)
        )
        mark_finished = update_if_pending.values(due_at=None, file_bytes=file.tell()).returning(
            AccountExport.id
        )
        if db.session.scalar(mark_finished):
            file.seek(0)
            while data := file.read(_CHUNK_BYTES):
                chunk = {
                    "account_id": get_current_account_id(),
                    "export_id": export_id,
                    "data": data,
                }
                db.session.execute(insert(AccountExportChunk), chunk)


def write_archive(file: IO[bytes]) -> None:
    """Write the data of the account in scope to `file`."""
    with ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name, query in _iter_export_queries():
            as_json = select(cast(func.row_to_json(query.subquery().table_valued()), Text))
            lines = db.session.scalars(as_json.execution_options(yield_per=_FETCH_BATCH_ROWS))
            with archive.open(f"{name}.jsonl", "w", force_zip64=True) as member:
                for batch in lines.partitions():
                    member.write(("\n".join(batch) + "\n").encode())
        columns = BrowserScreenshot.id, BrowserScreenshot.jpeg
        screenshots = select_for_account(BrowserScreenshot).with_only_columns(*columns)
        for screenshot_id, jpeg in db.session.execute(screenshots.execution_options(yield_per=20)):
            archive.writestr(f"browser_screenshots/{screenshot_id}.jpg", jpeg, ZIP_STORED)


def _iter_export_queries() -> Iterator[tuple[str, Select[*tuple[Any, ...]]]]:
    account_id = get_current_account_id()
    yield "account", select(Account.__table__).where(Account.id == account_id)
    members = select(User.id, User.name, User.email, User.language, Membership.role)
    yield "people", members.join(Membership).where(Membership.account_id == account_id)
    for table in list_exported_tables():
        columns = filter(_is_exported_column, table.c)
        yield table.name, select(*columns).where(table.c.account_id == account_id)


def list_exported_tables() -> list[Table]:
    return [
        table
        for name, table in sorted(Model.metadata.tables.items())
        if "account_id" in table.c and name not in _EXCLUDED_TABLES
    ]


def _is_exported_column(column: Column[Any]) -> bool:
    is_internal = isinstance(column.type, LargeBinary) or column.name in _INTERNAL_COLUMNS
    return not (is_internal or is_secret_column(column))
