"""The lines of an account's latest pasted list."""

from enum import StrEnum
from typing import Any

from sqlalchemy import Index, UniqueConstraint, text
from sqlalchemy.orm import Mapped, mapped_column

from app.core.db import Model, build_enum_type, build_tenant_foreign_key
from app.core.work.leases import LeasedRow


class EntryStatus(StrEnum):
    PENDING = "pending"
    PROBED = "probed"  # it has `findings`, and waits for the entries before it
    ADDED = "added"
    EXISTING = "existing"
    DUPLICATE = "duplicate"
    HEADING = "heading"
    INVALID = "invalid"
    THIRD_PARTY = "third_party"
    UNREACHABLE = "unreachable"
    REJECTED = "rejected"  # by the plan or a rate limit


UNFINISHED_STATUSES = (EntryStatus.PENDING, EntryStatus.PROBED)
FAILED_STATUSES = (
    EntryStatus.INVALID,
    EntryStatus.THIRD_PARTY,
    EntryStatus.UNREACHABLE,
    EntryStatus.REJECTED,
)


class StoreListEntry(LeasedRow, Model):
    __tablename__ = "store_list_entries"
    __table_args__ = (
        UniqueConstraint("account_id", "position"),
        build_tenant_foreign_key("stores", "store_id", optional=True),
        Index(None, "due_at", postgresql_where=text("due_at IS NOT NULL")),
    )

    position: Mapped[int]
    line_number: Mapped[int]
    name: Mapped[str]  # empty if the line has none
    url: Mapped[str]  # as pasted; the line's text if it has no URL
    status: Mapped[EntryStatus] = mapped_column(build_enum_type(EntryStatus))
    findings: Mapped[dict[str, Any] | None]  # a `Findings`
    message: Mapped[dict[str, str] | None]  # in every language
    store_id: Mapped[int | None]
