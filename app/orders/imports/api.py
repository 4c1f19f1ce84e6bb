"""The JSON API for spreadsheet imports."""

from datetime import datetime
from typing import Literal

from apiflask.fields import UploadFile
from pydantic import Field

from app.accounts.permissions import Permission, require_permission
from app.core.api import Id, PageQuery, PaginatedList, Schema, create_api_blueprint
from app.core.db import db
from app.core.pagination import Page, paginate_query
from app.core.tenancy import get_for_account_or_404
from app.orders.imports import messages, services
from app.orders.imports.models import Import, ImportStatus
from app.orders.imports.services import allow_uploads
from app.platforms.spreadsheets.errors import ImportErrorCode

blueprint = create_api_blueprint("imports", __name__)
allow_uploads(blueprint, "create_import")


class ImportIn(Schema):
    file: UploadFile
    store_id: Id | None = Field(None, description="For a Nuvemshop or Shopify export.")
    source_id: Id | None = Field(None, description="The order source; by default it is inferred.")
    day_first: bool | None = Field(None, description="For dates that could be read either way.")
    decimal_mark: Literal[",", "."] | None = Field(None, description="Likewise, for amounts.")


class ImportOut(Schema):
    id: int
    status: ImportStatus
    error: str | None = Field(None, exclude_if=lambda error: error is None)
    file_name: str
    store_id: int | None
    source_id: int | None
    undone: bool
    marketplaces: list[str]
    new: int
    updated: int
    unchanged: int
    refused: int = Field(description="Rows, where the other counts are of orders.")
    notes: list[str]
    created_at: datetime
    finished_at: datetime | None


class ImportList(PaginatedList[ImportOut]):
    pass


class RejectedRowOut(Schema):
    sheet: str
    row: int
    cause: ImportErrorCode
    reason: str


class RejectedRowList(PaginatedList[RejectedRowOut]):
    pass


@blueprint.post("/imports")
@require_permission(Permission.MANAGE)
@blueprint.input(ImportIn, "files")
@blueprint.output(ImportOut, 202)
def create_import(files_data: ImportIn) -> ImportOut:
    job = services.start_import(
        files_data.file.filename or "",
        files_data.file.stream,
        files_data.store_id,
        files_data.source_id,
        day_first=files_data.day_first,
        decimal_mark=files_data.decimal_mark,
    )
    db.session.commit()
    return _serialize_import(job)


@blueprint.get("/imports")
@require_permission(Permission.MANAGE)
@blueprint.input(PageQuery, "query")
@blueprint.output(ImportList)
def list_imports(query_data: PageQuery) -> Page[ImportOut]:
    page = paginate_query(services.select_imports(), query_data.page, query_data.limit)
    imports = [_serialize_import(job) for job in page.data]
    return Page(imports, page.total, page.current_page, page.limit)


@blueprint.get("/imports/<int:import_id>")
@require_permission(Permission.MANAGE)
@blueprint.output(ImportOut)
def get_import(import_id: int) -> ImportOut:
    return _serialize_import(get_for_account_or_404(Import, import_id))


@blueprint.post("/imports/<int:import_id>/undo")
@require_permission(Permission.MANAGE)
@blueprint.output(ImportOut, 202)
def undo_import(import_id: int) -> ImportOut:
    job = get_for_account_or_404(Import, import_id)
    services.undo_import(job)
    db.session.commit()
    return _serialize_import(job)


@blueprint.get("/imports/<int:import_id>/refusals")
@require_permission(Permission.MANAGE)
@blueprint.input(PageQuery, "query")
@blueprint.output(RejectedRowList)
def list_rejected_rows(import_id: int, query_data: PageQuery) -> Page[RejectedRowOut]:
    query = services.select_rejected_rows(get_for_account_or_404(Import, import_id))
    page = paginate_query(query, query_data.page, query_data.limit)
    rows = [
        RejectedRowOut(
            sheet=r.sheet, row=r.row, cause=r.cause, reason=messages.format_reason(r.error)
        )
        for r in page.data
    ]
    return Page(rows, page.total, page.current_page, page.limit)


def _serialize_import(job: Import) -> ImportOut:
    computed_fields = {
        "error": messages.format_error(job.error) if job.error else None,
        "notes": [messages.format_error(note) for note in job.notes],
        "undone": job.is_undone,
        "refused": job.rejected_row_count,
    }
    copied_fields = {
        name: getattr(job, name) for name in ImportOut.model_fields.keys() - computed_fields.keys()
    }
    return ImportOut.model_validate(copied_fields | computed_fields)
