"""Stores and discards uploaded files. They contain buyer data, so retention is limited."""

from collections.abc import Iterator
from datetime import timedelta
from typing import IO

from sqlalchemy import ColumnElement, delete, func, insert, select, update

from app.core import clock
from app.core.db import db
from app.core.tenancy import get_current_account_id
from app.orders.imports.models import Import, ImportChunk, RejectedRow
from app.platforms.spreadsheets.errors import USER_RESOLVABLE_CODES
from app.platforms.spreadsheets.limits import MAX_UPLOAD_BYTES, MEGABYTE

UPLOAD_RETENTION = timedelta(days=30)
RETENTION_AFTER_ERASURE = timedelta(days=7)
MAX_RETAINED_BYTES = 1024 * MEGABYTE  # per account; above it, the oldest files are discarded
_CHUNK_BYTES = 2 * MEGABYTE


def save_upload(job: Import, file: IO[bytes]) -> None:
    """Store `file` in chunks, stopping once `job.file_bytes` exceeds `MAX_UPLOAD_BYTES`."""
    while job.file_bytes <= MAX_UPLOAD_BYTES and (data := file.read(_CHUNK_BYTES)):
        chunk = {"account_id": job.account_id, "import_id": job.id, "data": data}
        db.session.execute(insert(ImportChunk), chunk)
        job.file_bytes += len(data)


def iter_chunks(job: Import) -> Iterator[bytes]:
    """Yield the file's chunks, then commit so that no transaction is open during parsing."""
    conditions = (ImportChunk.account_id == job.account_id, ImportChunk.import_id == job.id)
    for chunk_id in db.session.scalars(
        select(ImportChunk.id).where(*conditions).order_by("id")
    ).all():
        yield from db.session.scalars(select(ImportChunk.data).where(ImportChunk.id == chunk_id))
    db.session.commit()


def enforce_storage_limit() -> None:
    cumulative_bytes = (
        func.sum(Import.file_bytes).over(order_by=Import.id.desc()).label("cumulative_bytes")
    )
    retained = (
        select(Import.id, cumulative_bytes)
        .where(_build_account_filter(), Import.has_file)
        .subquery()
    )
    discard_uploads(
        Import.id.in_(select(retained.c.id).where(retained.c.cumulative_bytes > MAX_RETAINED_BYTES))
    )


def discard_expired_uploads() -> int:
    return discard_uploads(Import.retain_until <= clock.now())


def discard_account_uploads() -> None:
    """Discard the account's files. An unfinished import keeps its file until it finishes."""
    has_prompt = Import.failure["cause"].astext.in_(USER_RESOLVABLE_CODES).is_(True)
    is_unfinished = Import.due_at.is_not(None) | has_prompt
    db.session.execute(
        update(Import)
        .where(_build_account_filter(), Import.has_file, is_unfinished)
        .values(
            options=Import.options.concat({"buyer_erased": True}),
            retain_until=func.least(Import.retain_until, clock.now() + RETENTION_AFTER_ERASURE),
        ),
        execution_options={"synchronize_session": "fetch"},
    )
    discard_uploads(_build_account_filter() & ~is_unfinished)


def discard_uploads(condition: ColumnElement[bool]) -> int:
    """Delete the files and copied cell values of finished imports that match `condition`.

    Their counters are retained. Returns the number of files.
    """
    masked_failure = Import.failure.concat({"value": "•••"})
    statement = update(Import).where(condition, Import.has_file, Import.due_at.is_(None))
    ids = db.session.scalars(
        statement.values(has_file=False, sample=None, failure=masked_failure).returning(Import.id),
        execution_options={"synchronize_session": "fetch"},
    ).all()
    for model in (ImportChunk, RejectedRow) if ids else ():
        db.session.execute(delete(model).where(model.import_id.in_(ids)))
    return len(ids)


def _build_account_filter() -> ColumnElement[bool]:
    return Import.account_id == get_current_account_id()
