"""Stored browser runs and their screenshots."""

from datetime import datetime
from typing import Any

from sqlalchemy import Index, LargeBinary, SmallInteger, UniqueConstraint
from sqlalchemy.dialects.postgresql import JSONB
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.core.db import Model, TenantRow, build_tenant_foreign_key


class BrowserRun(TenantRow, Model):
    __tablename__ = "browser_runs"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        build_tenant_foreign_key("monitors", "monitor_id"),
        Index(None, "account_id", "monitor_id", "started_at"),
    )

    monitor_id: Mapped[int]
    started_at: Mapped[datetime]
    reason: Mapped[int | None] = mapped_column(SmallInteger)  # None while it is in progress
    failed_step: Mapped[str | None]  # set if the outcome is a failure
    is_evidence: Mapped[bool] = mapped_column(default=False)  # not replaced by later runs
    steps: Mapped[list[dict[str, Any]]] = mapped_column(JSONB)  # as `runs.summarize_steps`

    screenshots: Mapped[list[BrowserScreenshot]] = relationship(
        lazy="selectin", cascade="all", passive_deletes=True
    )

    def get_screenshot(self, step: str | None) -> BrowserScreenshot | None:
        return next((image for image in self.screenshots if image.step == step), None)


class BrowserScreenshot(TenantRow, Model):
    __tablename__ = "browser_screenshots"
    __table_args__ = (
        build_tenant_foreign_key("browser_runs", "run_id"),
        Index(None, "account_id", "run_id"),
    )

    run_id: Mapped[int]
    step: Mapped[str]
    jpeg: Mapped[bytes] = mapped_column(LargeBinary, deferred=True)
