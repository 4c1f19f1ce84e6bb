"""Starts, resumes, reopens and undoes imports, and saves their column layouts."""

from typing import IO, TypedDict, Unpack

from flask import Blueprint, current_app, request
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from msgspec import convert, to_builtins
from sqlalchemy import Select, delete
from werkzeug.exceptions import RequestEntityTooLarge

from app.accounts import audit
from app.accounts.models import Store
from app.core import clock
from app.core.db import count_rows, db
from app.core.errors import ServiceError
from app.core.tenancy import (
    get_current_account_id,
    get_for_account_or_404,
    lock_account,
    select_for_account,
)
from app.core.text import to_single_line
from app.core.work.queue import Task, enqueue_after_commit
from app.orders.imports import uploads
from app.orders.imports.models import Import, ImportStatus, RejectedRow, SavedLayout
from app.orders.models import OrderSource
from app.platforms.spreadsheets.column_mapping import ColumnMapping
from app.platforms.spreadsheets.limits import MAX_UPLOAD_BYTES, MEGABYTE

RUN_IMPORTS_TASK = Task("orders.run_imports", "imports", "Import spreadsheets", timeout=3600)
MAX_PENDING_IMPORTS = 25
MAX_SAVED_LAYOUTS = 50


class ImportOptions(TypedDict, total=False):
    """The keys of `Import.options` that a caller can supply."""

    day_first: bool | None
    decimal_mark: str | None
    mappings: list[ColumnMapping]
    interactive: bool  # see `Import.is_interactive`


class UploadTooLargeError(ServiceError):
    status = 413

    def __init__(self) -> None:
        message = _(
            "The file is larger than %(size)d MB. Export a shorter period, or zip the file.",
            size=MAX_UPLOAD_BYTES // MEGABYTE,
        )
        super().__init__(message, "file")


class TooManyPendingImportsError(ServiceError):
    status = 429


def select_imports() -> Select[Import]:
    return select_for_account(Import).order_by(Import.id.desc())


def select_rejected_rows(job: Import) -> Select[RejectedRow]:
    return (
        select_for_account(RejectedRow)
        .where(RejectedRow.import_id == job.id)
        .order_by(RejectedRow.id)
    )


def select_saved_layouts() -> Select[SavedLayout]:
    return select_for_account(SavedLayout).order_by(SavedLayout.id.desc())


def start_import(
    name: str,
    file: IO[bytes],
    store_id: int | None = None,
    source_id: int | None = None,
    **options: Unpack[ImportOptions],
) -> Import:
    if (
        count_rows(select_for_account(Import).where(Import.due_at.is_not(None)))
        >= MAX_PENDING_IMPORTS
    ):
        raise TooManyPendingImportsError(
            _("Many of your files are still waiting. Send this one in a moment.")
        )
    job = Import(
        account_id=get_current_account_id(),
        file_name=to_single_line(name, 120) or "?",
        retain_until=clock.now() + uploads.UPLOAD_RETENTION,
        store_id=store_id and get_for_account_or_404(Store, store_id).id,
        source_id=source_id and get_for_account_or_404(OrderSource, source_id).id,
        options={key: value for key, value in options.items() if value is not None},
    )
    _enqueue_import(job)
    db.session.add(job)
    db.session.flush()
    uploads.save_upload(job, file)
    if job.file_bytes > MAX_UPLOAD_BYTES:
        raise UploadTooLargeError
    uploads.enforce_storage_limit()
    audit.record_action(
        "import.started", lambda: _("Sent the file %(name)s", name=job.file_name), job.id
    )
    return job


def resume_import(
    job: Import,
    store_id: int | None = None,
    source_id: int | None = None,
    **options: Unpack[ImportOptions],
) -> None:
    """Requeue an import that failed with a prompt, using the given input.

    Such an import has saved no orders, so there is nothing to revert.
    """
    db.session.refresh(job, with_for_update=True)
    if job.pending_prompt is None:
        return  # duplicate form submission
    if store_id:
        job.store_id = get_for_account_or_404(Store, store_id).id
    if source_id:
        job.source_id = get_for_account_or_404(OrderSource, source_id).id
    job.options = job.options | to_builtins(options) | {"interactive": True}
    _enqueue_import(job)


def map_columns(
    job: Import, mapping: ColumnMapping, save_layout: bool, source_id: int | None = None
) -> None:
    validate_mapping(mapping)
    lock_account("import_layouts")
    db.session.execute(
        delete(SavedLayout).filter_by(account_id=job.account_id, signature=mapping.signature)
    )
    if save_layout:
        _save_layout(mapping, job.file_name)
    resume_import(job, source_id=source_id, mappings=[mapping])


def update_mapping(job: Import, mapping: ColumnMapping) -> None:
    """Replace the mapping with the same signature in `job` and its saved layout, and resume."""
    query = select_for_account(SavedLayout).filter_by(signature=mapping.signature)
    if layout := db.session.scalar(query):
        layout.mapping = to_builtins(mapping)
    mappings = convert(job.options["mappings"], list[ColumnMapping])
    resume_import(
        job, mappings=[mapping if m.signature == mapping.signature else m for m in mappings]
    )


def undo_import(job: Import) -> None:
    """Queue the removal of the order versions that `job` saved. Repeating it has no effect."""
    db.session.refresh(job, with_for_update=True)
    if job.is_undone and not job.error:
        return
    if not job.can_be_undone:
        raise ServiceError(_("Only a finished import that saved orders can be undone."))
    job.options = job.options | {"undone": True}
    _enqueue_import(job)
    audit.record_action(
        "import.undone", lambda: _("Undid the import of %(name)s", name=job.file_name), job.id
    )


def reopen_import(job: Import) -> None:
    """Requeue a finished import without its mapping or store, so that it prompts again.

    Its orders remain until the file has been parsed again.
    """
    db.session.refresh(job, with_for_update=True)
    if not job.can_be_corrected:
        return
    db.session.execute(delete(RejectedRow).where(RejectedRow.import_id == job.id))
    job.options = {"mappings": [], "mistaken": job.options["mappings"], "interactive": True}
    job.store_id = None if job.is_store_export else job.store_id
    job.order_count, job.changes = None, []
    job.processed_count = job.new = job.updated = job.unchanged = job.rejected_row_count = 0
    _enqueue_import(job)
    audit.record_action(
        "import.corrected", lambda: _("Asked to read %(name)s again", name=job.file_name), job.id
    )


def delete_layout(layout: SavedLayout) -> None:
    db.session.delete(layout)
    audit.record_action(
        "import.layout_forgotten",
        lambda: _("Forgot the columns of %(name)s", name=layout.name),
        layout.id,
    )


def _enqueue_import(job: Import) -> None:
    job.status, job.due_at, job.attempts = ImportStatus.QUEUED, clock.now(), 0
    job.failure = job.sample = job.finished_at = None
    enqueue_after_commit(RUN_IMPORTS_TASK)


def validate_mapping(mapping: ColumnMapping) -> None:
    columns = mapping.columns
    if "placed_at" not in columns:
        raise ServiceError(_("Choose the column with the order's date."))
    if not {"total", "grand_total", "line_total", "price"} & columns.keys():
        raise ServiceError(
            _("Choose a column with the order's total, or with each product's price.")
        )
    if "grand_total" in columns and "freight" not in columns and "total" not in columns:
        raise ServiceError(
            _("Choose the freight column too, so that we can take it off."), "freight"
        )
    used_headers: set[str] = set()
    for name, header in columns.items():
        if header in used_headers:
            raise ServiceError(_("This column is already chosen for something else."), name)
        used_headers.add(header)


def _save_layout(mapping: ColumnMapping, name: str) -> None:
    oldest = select_saved_layouts().with_only_columns(SavedLayout.id).offset(MAX_SAVED_LAYOUTS - 1)
    db.session.execute(delete(SavedLayout).where(SavedLayout.id.in_(oldest)))
    layout = SavedLayout(
        account_id=get_current_account_id(),
        signature=mapping.signature,
        name=name,
        mapping=to_builtins(mapping),
    )
    db.session.add(layout)
    db.session.flush()
    audit.record_action(
        "import.layout_saved",
        lambda: _("Saved the columns of %(name)s", name=name),
        layout.id,
        **layout.mapping,
    )


def allow_uploads(blueprint: Blueprint, view: str) -> None:
    """Raise the request body limit of `blueprint`'s `view` to fit `MAX_UPLOAD_BYTES`."""

    # A preprocessor runs before the middleware, which parses the form for its CSRF token.
    @blueprint.url_value_preprocessor
    def raise_limit(endpoint: str | None, _values: object) -> None:
        if endpoint == f"{blueprint.name}.{view}":
            request.max_content_length = MAX_UPLOAD_BYTES + MEGABYTE

    @blueprint.errorhandler(RequestEntityTooLarge)
    def handle_too_large(_error: Exception) -> ResponseReturnValue:
        return current_app.handle_user_exception(UploadTooLargeError())
