"""Tables of background exports and their files."""

from datetime import datetime
from typing import Any

from sqlalchemy import Index, UniqueConstraint, text
from sqlalchemy.orm import Mapped, mapped_column

from app.core import clock
from app.core.db import Model, TenantRow, build_tenant_foreign_key
from app.core.work.leases import LeasedRow


class OrderExport(LeasedRow, Model):
    """A download that a worker builds: pending while `due_at` is set, then finished or failed."""

    __tablename__ = "order_exports"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        Index(None, "due_at", postgresql_where=text("due_at IS NOT NULL")),
    )

    spec: Mapped[dict[str, Any]]  # an `ExportSpec`
    order_count: Mapped[int | None]  # None for a search with too many matches to count
    processed_count: Mapped[int] = mapped_column(default=0)
    file_bytes: Mapped[int | None]  # None while pending, or if it failed
    error: Mapped[str | None]  # in the language of `spec`
    created_at: Mapped[datetime] = mapped_column(default=clock.now)
    finished_at: Mapped[datetime | None]  # set with `file_bytes`


class OrderExportChunk(TenantRow, Model):
    """A part of a file, in Postgres because the worker may run on another machine."""

    __tablename__ = "order_export_chunks"
    __table_args__ = (
        build_tenant_foreign_key("order_exports", "export_id"),
        Index(None, "account_id", "export_id"),
    )

    export_id: Mapped[int]
    data: Mapped[bytes]
