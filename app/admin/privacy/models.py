"""Models of account exports and pending account deletions."""

from datetime import datetime

from sqlalchemy import Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from app.core import clock
from app.core.db import Model, TenantRow, build_tenant_foreign_key


class AccountExport(TenantRow, Model):
    """An account's only export. It is pending while `due_at` is set."""

    __tablename__ = "account_exports"
    __table_args__ = (UniqueConstraint("account_id"), UniqueConstraint("account_id", "id"))

    requested_at: Mapped[datetime] = mapped_column(default=clock.now)
    due_at: Mapped[datetime | None]
    attempts: Mapped[int] = mapped_column(default=0)
    file_bytes: Mapped[int | None]  # None while pending, or if it failed


class AccountExportChunk(TenantRow, Model):
    """A part of an archive, in Postgres because the worker may run on another machine."""

    __tablename__ = "account_export_chunks"
    __table_args__ = (
        build_tenant_foreign_key("account_exports", "export_id"),
        Index(None, "account_id", "export_id"),
    )

    export_id: Mapped[int]
    data: Mapped[bytes]


class AccountDeletion(TenantRow, Model):
    """Marks an account whose access is revoked and whose rows are being purged."""

    __tablename__ = "account_deletions"
    __table_args__ = (UniqueConstraint("account_id"),)

    requested_at: Mapped[datetime] = mapped_column(default=clock.now)
