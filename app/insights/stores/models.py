"""The table of shared monthly reports."""

from datetime import date
from typing import Any

from sqlalchemy import UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from app.core.db import Model, TenantRow, build_tenant_foreign_key
from app.core.secrets import SECRET, EncryptedJSON


class SharedReport(TenantRow, Model):
    """A copy of a report, so that its link outlives the history. Revoking deletes it."""

    __tablename__ = "shared_reports"
    __table_args__ = (
        UniqueConstraint("account_id", "store_id", "month"),
        build_tenant_foreign_key("stores", "store_id"),
    )

    store_id: Mapped[int]
    month: Mapped[date]  # its first day
    report: Mapped[dict[str, Any]]  # a `MonthlyReport`
    digest: Mapped[str] = mapped_column(unique=True, info=SECRET)
    token: Mapped[str] = mapped_column(EncryptedJSON)
