"""The stored state of store discovery."""

from datetime import datetime
from typing import Any

from sqlalchemy import Index, UniqueConstraint, text
from sqlalchemy.orm import Mapped

from app.core.db import Model, build_tenant_foreign_key
from app.core.work.leases import LeasedRow


class Discovery(LeasedRow, Model):
    """The latest discovery of a store."""

    __tablename__ = "discoveries"
    __table_args__ = (
        UniqueConstraint("account_id", "store_id"),
        build_tenant_foreign_key("stores", "store_id"),
        Index(None, "due_at", postgresql_where=text("due_at IS NOT NULL")),
    )

    store_id: Mapped[int]
    accept_all: Mapped[bool]  # requested through the API: accept every proposal
    findings: Mapped[dict[str, Any] | None]  # a `Findings`; None while discovery runs
    accepted_at: Mapped[datetime | None]
