"""Tables of the order sync."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import Index, UniqueConstraint, text
from sqlalchemy.orm import Mapped, mapped_column

from app.core.db import Model, TenantRow, build_enum_type, build_tenant_foreign_key
from app.core.work.leases import LeasedRow
from app.platforms.types import Marketplace


class StreamKind(StrEnum):
    WEBHOOK = "webhook"  # orders named by webhooks; its scan renews the subscription
    POLL = "poll"  # orders changed since the last sync
    HISTORY = "history"  # the backfill, the daily reconciliation, and rechecks of open orders


class SyncStream(LeasedRow, Model):
    """One of a connection's three independent work queues, with the state of its scan.

    A scan lists orders from `range_end` back to `range_start`, in time windows. Each step fetches
    one page of the current window.
    """

    __tablename__ = "sync_streams"
    __table_args__ = (
        UniqueConstraint("connection_id", "kind"),
        build_tenant_foreign_key("connections", "connection_id"),
        Index(None, "marketplace", "due_at", postgresql_where=text("due_at IS NOT NULL")),
    )

    connection_id: Mapped[int]
    marketplace: Mapped[Marketplace] = mapped_column(build_enum_type(Marketplace))
    kind: Mapped[StreamKind] = mapped_column(build_enum_type(StreamKind))
    scan_at: Mapped[datetime | None]  # when the scan's next step is due
    range_end: Mapped[datetime | None]
    range_start: Mapped[datetime | None]
    window_start: Mapped[datetime | None]
    window_end: Mapped[datetime | None]  # None between scans
    cursor: Mapped[str | None]


class PendingFetch(TenantRow, Model):
    """An order to fetch. A completed row is retained so that an unchanged order is skipped."""

    __tablename__ = "pending_fetches"
    __table_args__ = (
        UniqueConstraint("connection_id", "key"),
        build_tenant_foreign_key("connections", "connection_id"),
        Index(
            None, "connection_id", "stream", "due_at", postgresql_where=text("due_at IS NOT NULL")
        ),
        Index(None, "requested_at", postgresql_where=text("due_at IS NULL")),
    )

    connection_id: Mapped[int]
    key: Mapped[str]
    change_token: Mapped[str | None]
    stream: Mapped[StreamKind] = mapped_column(build_enum_type(StreamKind))
    due_at: Mapped[datetime | None]  # None once completed
    failures: Mapped[int] = mapped_column(default=0)
    listed: Mapped[bool]  # the platform's API, not just a webhook, confirmed the key
    correlation_id: Mapped[str]  # replaced on every request
    requested_at: Mapped[datetime]


class SyncedOrder(TenantRow, Model):
    """An order that a connection has returned, with the digest of its latest version."""

    __tablename__ = "synced_orders"
    __table_args__ = (
        UniqueConstraint("connection_id", "key"),
        build_tenant_foreign_key("connections", "connection_id"),
    )

    connection_id: Mapped[int]
    key: Mapped[str]
    seen_at: Mapped[datetime] = mapped_column(index=True)  # by the latest history scan
    change_token: Mapped[str | None]  # as of that scan
    digest: Mapped[str | None]  # None until the order is parsed, and after its deletion
    fetched_at: Mapped[datetime | None]  # when `digest` last changed
    order_number: Mapped[str | None]
    placed_at: Mapped[datetime | None]
    occurred_at: Mapped[datetime | None]


class SellerStore(TenantRow, Model):
    """The store that a seller was last connected to. Outlives the store and the connection."""

    __tablename__ = "seller_stores"
    __table_args__ = (UniqueConstraint("account_id", "marketplace", "seller_id"),)

    marketplace: Mapped[Marketplace] = mapped_column(build_enum_type(Marketplace))
    seller_id: Mapped[str]
    store_id: Mapped[int]
