"""Decides whether an export is built in the request or by a worker, and stores the workers' files.

The files contain buyer data, so they expire after `EXPORT_RETENTION`.
"""

from collections.abc import Iterator
from datetime import timedelta
from typing import IO

import msgspec
from flask_babel import gettext as _
from sqlalchemy import Select, delete, func, insert, select, update

from app.accounts.models import Account
from app.core import clock
from app.core.db import count_rows, db
from app.core.errors import ServiceError
from app.core.tenancy import (
    account_scope,
    get_current_account_id,
    lock_account,
    select_for_account,
    try_lock_account,
)
from app.core.work.queue import Task, enqueue_after_commit
from app.orders.exports.files import ExportSpec
from app.orders.exports.models import OrderExport, OrderExportChunk
from app.orders.queries.filters import OrderFilters, search_orders
from app.orders.queries.totals import summarize_orders

BUILD_EXPORTS_TASK = Task("orders.build_exports", "imports-exports", "Export orders", timeout=3600)
MAX_INLINE_ORDERS = 2000
MAX_PENDING_EXPORTS = 25
MAX_RETAINED_BYTES = 2**30  # per account; above it, the oldest files are deleted
EXPORT_RETENTION = timedelta(days=1)
# For this long, a repeated request gets a finished file even if orders have arrived since.
_REUSE_PERIOD = timedelta(minutes=1)
_CHUNK_BYTES = 2 * 2**20


class TooManyPendingExportsError(ServiceError):
    status = 429


def count_orders(filters: OrderFilters) -> int | None:
    """Return the number of matching orders, or None if a search exceeds `MAX_INLINE_ORDERS`."""
    if not filters.search:
        return summarize_orders(filters).total
    match_count = len(search_orders(filters, MAX_INLINE_ORDERS + 1))
    return match_count if match_count <= MAX_INLINE_ORDERS else None


def acquire_inline_slot(order_count: int | None) -> bool:
    """Return whether the request may build the file: it is small, and the account's only one."""
    is_small = order_count is not None and order_count <= MAX_INLINE_ORDERS
    return is_small and try_lock_account("inline_export")


def get_spec(export: OrderExport) -> ExportSpec:
    return msgspec.convert(export.spec, ExportSpec)


def select_exports() -> Select[OrderExport]:
    cutoff = clock.now() - EXPORT_RETENTION
    return select_for_account(OrderExport).where(OrderExport.created_at > cutoff)


def request_export(spec: ExportSpec, order_count: int | None) -> OrderExport:
    """Return a pending or just finished export of `spec`, or else schedule a new one."""
    lock_account("order_exports")
    encoded_spec = msgspec.json.decode(msgspec.json.encode(spec))
    is_pending = OrderExport.due_at.is_not(None)
    is_fresh = OrderExport.finished_at > clock.now() - _REUSE_PERIOD
    identical = select_exports().where(OrderExport.spec == encoded_spec, is_pending | is_fresh)
    if export := db.session.scalar(identical.limit(1)):
        return export
    if count_rows(select_exports().where(is_pending)) >= MAX_PENDING_EXPORTS:
        raise TooManyPendingExportsError(
            _("Many of your downloads are still being prepared. Try again in a moment.")
        )
    export = OrderExport(
        account_id=get_current_account_id(),
        spec=encoded_spec,
        order_count=order_count,
        due_at=clock.now(),
    )
    db.session.add(export)
    enqueue_after_commit(BUILD_EXPORTS_TASK)
    return export


def save_file(export: OrderExport, file: IO[bytes]) -> None:
    """Finish `export` with `file`, and delete older files above `MAX_RETAINED_BYTES`."""
    export.file_bytes, export.finished_at = file.tell(), clock.now()
    export.release()
    file.seek(0)
    while data := file.read(_CHUNK_BYTES):
        chunk = {"account_id": export.account_id, "export_id": export.id, "data": data}
        db.session.execute(insert(OrderExportChunk), chunk)
    cumulative_bytes = func.sum(OrderExport.file_bytes).over(order_by=OrderExport.id.desc())
    sizes = (
        select(OrderExport.id, cumulative_bytes.label("cumulative_bytes"))
        .where(OrderExport.account_id == export.account_id, OrderExport.file_bytes.is_not(None))
        .subquery()
    )
    excess_ids = select(sizes.c.id).where(sizes.c.cumulative_bytes > MAX_RETAINED_BYTES)
    db.session.execute(
        delete(OrderExport).where(OrderExport.id.in_(excess_ids), OrderExport.id != export.id)
    )


def stream_file(account_id: int, export_id: int) -> Iterator[bytes]:
    """Yield the file's bytes, with no transaction open while the client reads a chunk."""
    with account_scope(account_id):  # streaming outlives the request's account scope
        chunks = select_for_account(OrderExportChunk).filter_by(export_id=export_id)
        ids = chunks.with_only_columns(OrderExportChunk.id).order_by(OrderExportChunk.id)
        for chunk_id in db.session.scalars(ids).all():
            data = db.session.scalars(select(OrderExportChunk.data).filter_by(id=chunk_id)).one()
            db.session.commit()
            yield data


def discard_exports(account: Account, **_details: object) -> None:
    """Receive `buyer_erased`: restart the pending exports, and delete the others."""
    is_own = OrderExport.account_id == account.id
    restart = update(OrderExport).values(lease=None, due_at=clock.now(), attempts=0)
    db.session.execute(restart.where(is_own, OrderExport.due_at.is_not(None)))
    db.session.execute(delete(OrderExport).where(is_own, OrderExport.due_at.is_(None)))


def purge_expired_exports() -> None:
    cutoff = clock.now() - EXPORT_RETENTION
    db.session.execute(delete(OrderExport).where(OrderExport.created_at <= cutoff))
