"""Preferences, evaluation schedules, pick list ticks, status pages and sales anomaly state."""

from datetime import datetime, time
from enum import StrEnum
from typing import Any

from sqlalchemy import ARRAY, Index, Text, UniqueConstraint, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.accounts.models import Store
from app.core import clock
from app.core.db import Model, TenantRow, build_enum_type, build_tenant_foreign_key
from app.core.secrets import NOT_SECRET
from app.core.work.leases import LeasedRow


class InsightPreferences(TenantRow, Model):
    """An account that has changed nothing has no row."""

    __tablename__ = "insight_preferences"
    __table_args__ = (
        UniqueConstraint("account_id"),
        build_tenant_foreign_key("channels", "report_channel_id", optional=True),
    )

    ship_by_margin_minutes: Mapped[int]
    cover_warning_days: Mapped[int]
    daily_digest: Mapped[bool] = mapped_column(info=NOT_SECRET)
    weekly_report: Mapped[bool]
    report_time: Mapped[time]
    report_channel_id: Mapped[int | None]  # None is an owner's email
    declined_proposals: Mapped[list[str]] = mapped_column(ARRAY(Text))


class InsightTopic(StrEnum):
    SHIPPING = "shipping"
    STOCK = "stock"
    REPORTS = "reports"


class InsightEvaluation(LeasedRow, Model):
    """When to evaluate one topic of an account next, and the state of the last evaluation."""

    __tablename__ = "insight_evaluations"
    __table_args__ = (
        UniqueConstraint("account_id", "topic"),
        Index(None, "topic", "due_at", postgresql_where=text("due_at IS NOT NULL")),
    )

    topic: Mapped[InsightTopic] = mapped_column(build_enum_type(InsightTopic))
    state: Mapped[dict[str, Any]] = mapped_column(default=dict)


class PickedItem(TenantRow, Model):
    """The units of one pick list line that have been picked for one order."""

    __tablename__ = "picked_items"
    __table_args__ = (
        UniqueConstraint("account_id", "order_id", "line_key"),
        build_tenant_foreign_key("orders", "order_id"),
    )

    order_id: Mapped[int]
    line_key: Mapped[str] = mapped_column(info=NOT_SECRET)  # see `pick_list.build_line_key`
    quantity: Mapped[int]


class StatusPage(TenantRow, Model):
    __tablename__ = "status_pages"
    __table_args__ = (
        UniqueConstraint("account_id", "store_id"),
        build_tenant_foreign_key("stores", "store_id"),
    )

    store_id: Mapped[int]
    slug: Mapped[str] = mapped_column(unique=True)
    published: Mapped[bool]

    store: Mapped[Store] = relationship(viewonly=True)


class NoteKind(StrEnum):
    PROBLEM = "problem"
    RESOLVED = "resolved"
    MAINTENANCE = "maintenance"
    NOTICE = "notice"


class StatusNote(TenantRow, Model):
    """A message to customers on a store's status page."""

    __tablename__ = "status_notes"
    __table_args__ = (
        build_tenant_foreign_key("stores", "store_id"),
        Index(None, "account_id", "store_id", "at"),
    )

    store_id: Mapped[int]
    kind: Mapped[NoteKind] = mapped_column(build_enum_type(NoteKind))
    text: Mapped[str]
    at: Mapped[datetime] = mapped_column(default=clock.now)


class SalesAnomalyState(LeasedRow, Model):
    """When to evaluate an account's sales next. If `due_at` is None, a new order sets it."""

    __tablename__ = "sales_anomaly_states"
    __table_args__ = (
        UniqueConstraint("account_id"),
        Index(None, "due_at", postgresql_where=text("due_at IS NOT NULL")),
    )

    # The notified `[kind, checkout status]` by incident subject. Counts are left out, so that a
    # growing count sends no update.
    notified_state: Mapped[dict[str, Any]] = mapped_column(default=dict)


class ApiFeed(TenantRow, Model):
    """An order source that another system posts to the API, possibly in batches."""

    __tablename__ = "api_feeds"
    __table_args__ = (UniqueConstraint("account_id", "source"),)

    source: Mapped[str]
    received_at: Mapped[datetime]
    delay_seconds: Mapped[float]  # maximum ingestion delay, decayed over time
