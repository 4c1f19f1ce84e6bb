"""Tables of imports, their uploaded files, rejected rows and saved column layouts."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import convert
from sqlalchemy import Index, Text, UniqueConstraint, text
from sqlalchemy.dialects.postgresql import ARRAY, JSONB
from sqlalchemy.orm import Mapped, mapped_column

from app.core import clock
from app.core.db import Model, TenantRow, build_enum_type, build_tenant_foreign_key
from app.core.work.leases import LeasedRow
from app.orders.changes import OrderChange
from app.platforms.spreadsheets.column_mapping import ColumnMapping
from app.platforms.spreadsheets.errors import (
    USER_RESOLVABLE_CODES,
    ImportErrorCode,
    ImportErrorDetails,
    SheetPreview,
)
from app.platforms.types import STORE_PLATFORMS


class ImportStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


class Import(LeasedRow, Model):
    """One uploaded file, with the state and result of the job that imports it."""

    __tablename__ = "imports"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        build_tenant_foreign_key("stores", "store_id", optional=True),
        build_tenant_foreign_key("order_sources", "source_id", optional=True),
        Index(None, "due_at", postgresql_where=text("due_at IS NOT NULL")),
        Index(None, "retain_until", postgresql_where=text("has_file")),
    )

    file_name: Mapped[str]
    file_bytes: Mapped[int] = mapped_column(default=0)
    has_file: Mapped[bool] = mapped_column(default=True)
    retain_until: Mapped[datetime]
    store_id: Mapped[int | None]
    source_id: Mapped[int | None]  # None for the default source of each order's marketplace
    # Fields of `ParseOptions` from the user or from saved layouts, and the keys that the properties
    # below read.
    options: Mapped[dict[str, Any]] = mapped_column(default=dict)
    status: Mapped[ImportStatus] = mapped_column(build_enum_type(ImportStatus))
    failure: Mapped[dict[str, Any] | None]
    sample: Mapped[dict[str, Any] | None]
    warnings: Mapped[list[Any]] = mapped_column(JSONB, default=list)
    # The first `OrderChange` values of the updated orders.
    changes: Mapped[list[Any]] = mapped_column(JSONB, default=list, server_default="[]")
    marketplaces: Mapped[list[str]] = mapped_column(ARRAY(Text), default=list)
    mapped: Mapped[bool] = mapped_column(default=False)  # parsed with a user-defined mapping
    order_count: Mapped[int | None]  # None until the file has been read
    # Committed with each batch, so that another worker can resume from this offset.
    processed_count: Mapped[int] = mapped_column(default=0)
    new: Mapped[int] = mapped_column(default=0)
    updated: Mapped[int] = mapped_column(default=0)
    unchanged: Mapped[int] = mapped_column(default=0)
    rejected_row_count: Mapped[int] = mapped_column(default=0)  # the others count orders
    created_at: Mapped[datetime] = mapped_column(default=clock.now)
    finished_at: Mapped[datetime | None]

    @property
    def is_in_progress(self) -> bool:
        return self.status in (ImportStatus.QUEUED, ImportStatus.RUNNING)

    @property
    def is_interactive(self) -> bool:
        """Whether a person uploaded the file on the page, and can answer optional prompts."""
        return bool(self.options.get("interactive"))

    @property
    def has_inferred_source(self) -> bool:
        """Whether nobody named the source, so that a row must not replace a dissimilar order."""
        return bool(self.options.get("inferred_source"))

    @property
    def is_undone(self) -> bool:
        """Whether the import's versions were removed, or are being removed."""
        return bool(self.options.get("undone"))

    @property
    def can_be_undone(self) -> bool:
        # A reopened import has the versions of its previous run.
        has_versions = self.processed_count > 0 or self.previous_mappings is not None
        is_removed = self.is_undone and not self.error
        return has_versions and not (self.is_in_progress or is_removed)

    @property
    def has_erased_buyer(self) -> bool:
        """Whether a buyer was erased since the upload, so the file must go once it is imported."""
        return bool(self.options.get("buyer_erased"))

    @property
    def signature(self) -> str | None:
        """The header signature of the mapping that parsed the file."""
        return self.options.get("signature")

    @property
    def mapping(self) -> ColumnMapping:
        mappings = convert(self.options["mappings"], list[ColumnMapping])
        return next(mapping for mapping in mappings if mapping.signature == self.signature)

    @property
    def unknown_statuses(self) -> list[str]:
        """The status texts that the `UNKNOWN_STATUS` prompt asks about."""
        return convert((self.sample or {}).get("statuses", []), list[str])

    @property
    def error(self) -> ImportErrorDetails | None:
        return convert(self.failure, ImportErrorDetails | None)

    @property
    def pending_prompt(self) -> ImportErrorCode | None:
        """The error code that user input could resolve, if the import failed with one."""
        error = self.error
        return (
            error.cause
            if error and error.cause in USER_RESOLVABLE_CODES and self.has_file
            else None
        )

    @property
    def can_be_corrected(self) -> bool:
        """Whether the import used user input, and its file and inbox entries still exist."""
        is_parsed = self.order_count is not None and not self.is_in_progress
        is_retained = self.has_file and self.retain_until > clock.now()
        has_user_input = self.mapped or self.is_store_export
        return is_parsed and is_retained and has_user_input and not self.is_undone

    @property
    def is_store_export(self) -> bool:
        return not STORE_PLATFORMS.isdisjoint(self.marketplaces)

    @property
    def previous_mappings(self) -> list[ColumnMapping] | None:
        """The mappings in use when the import was reopened, or None if it never was."""
        return convert(self.options.get("mistaken"), list[ColumnMapping] | None)

    @property
    def preview(self) -> SheetPreview:
        return convert(self.sample, SheetPreview)

    @property
    def order_changes(self) -> list[OrderChange]:
        return convert(self.changes, list[OrderChange])

    @property
    def notes(self) -> list[ImportErrorDetails]:
        return convert(self.warnings, list[ImportErrorDetails])


class ImportChunk(TenantRow, Model):
    """A chunk of an upload, in Postgres so that workers on any machine can stream it."""

    __tablename__ = "import_chunks"
    __table_args__ = (
        build_tenant_foreign_key("imports", "import_id"),
        Index(None, "account_id", "import_id"),
    )

    import_id: Mapped[int]
    data: Mapped[bytes]


class RejectedRow(TenantRow, Model):
    __tablename__ = "import_rejected_rows"
    __table_args__ = (
        build_tenant_foreign_key("imports", "import_id"),
        Index(None, "account_id", "import_id"),
    )

    import_id: Mapped[int]
    cause: Mapped[ImportErrorCode] = mapped_column(build_enum_type(ImportErrorCode))
    sheet: Mapped[str]
    row: Mapped[int]
    column: Mapped[str]
    value: Mapped[str]

    @property
    def error(self) -> ImportErrorDetails:
        return ImportErrorDetails(self.cause, self.column, self.value, self.sheet, self.row)


class SavedLayout(TenantRow, Model):
    """A column mapping that is reused for files with the same header `signature`."""

    __tablename__ = "import_layouts"
    __table_args__ = (UniqueConstraint("account_id", "signature"),)

    signature: Mapped[str]
    name: Mapped[str]  # the name of the file it was created for
    mapping: Mapped[dict[str, Any]]

    @property
    def parsed_mapping(self) -> ColumnMapping:
        return convert(self.mapping, ColumnMapping)
