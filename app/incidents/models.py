"""Tables for incidents and their timeline events."""

from collections.abc import Collection
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from sqlalchemy import Index, UniqueConstraint, false, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.accounts.models import Store
from app.core import clock
from app.core.db import Model, TenantRow, build_enum_type, build_tenant_foreign_key
from app.core.secrets import SECRET, EncryptedJSON


class IncidentCategory(StrEnum):
    """The groups of incident kinds to which a recipient subscribes."""

    SELLING = "selling"
    ORDERS = "orders"
    STOCK = "stock"
    UPKEEP = "upkeep"
    LINKS = "links"


class OutageScope(StrEnum):
    """How much of a storefront gave no usable response. Only outages are grouped by cause."""

    NONE = "none"  # the server responded, and the incident has another cause
    PARTIAL = "part"  # one URL
    SPREADING = "spread"  # one URL, and the home page has an unconfirmed failure
    FULL = "whole"  # the home page

    @property
    def severity(self) -> int:
        return list(OutageScope).index(self)


class StoreComponent(StrEnum):
    """A part of a store whose uptime and outages its status page shows."""

    WEBSITE = "website"
    CHECKOUT = "checkout"


_KINDS_BY_CATEGORY = {
    IncidentCategory.SELLING: (
        "down",
        "page",
        "product",
        "checkout",
        "api",
        "unstable",
        "silence",
        "marketplace",
        "price",
    ),
    IncidentCategory.ORDERS: ("ship_by", "oversell", "claim", "reputation", "penalty"),
    IncidentCategory.STOCK: ("stock", "running_out", "listing"),
    IncidentCategory.LINKS: ("connection", "channel", "blocked"),
}


_CATEGORY_BY_KIND = {
    kind: category for category, kinds in _KINDS_BY_CATEGORY.items() for kind in kinds
}


def get_category(kind: str, outage: OutageScope = OutageScope.NONE) -> IncidentCategory:
    return (
        _CATEGORY_BY_KIND.get(kind, IncidentCategory.UPKEEP)
        if outage == OutageScope.NONE
        else IncidentCategory.SELLING
    )


_SYMPTOMS_SEPARATOR = ":symptoms:"


def build_monitor_subject(monitor_id: int, symptoms: Collection[str]) -> str:
    """Return a subject such as "monitor:7", or "monitor:7:symptoms:boleto,pix"."""
    suffix = _SYMPTOMS_SEPARATOR + ",".join(sorted(symptoms)) if symptoms else ""
    return f"monitor:{monitor_id}{suffix}"


def parse_symptoms(subject: str) -> frozenset[str]:
    if not subject.startswith("monitor:") or _SYMPTOMS_SEPARATOR not in subject:
        return frozenset()
    return frozenset(subject.partition(_SYMPTOMS_SEPARATOR)[2].split(","))


class IncidentEventType(StrEnum):
    CHECK_FAILED = "check_failed"
    CHECK_PASSED = "check_passed"
    OPENED = "opened"
    UPDATED = "updated"
    RESOLVED = "resolved"
    NOTE = "note"
    ACKNOWLEDGED = "acknowledged"
    SNOOZED = "snoozed"


class Incident(TenantRow, Model):
    """An incident of any kind. `title`, `cause` and `advice` are stored in every language."""

    __tablename__ = "incidents"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        build_tenant_foreign_key("stores", "store_id", optional=True),
        Index(
            "incidents_one_open_idx",
            "account_id",
            "kind",
            "subject",
            unique=True,
            postgresql_where=text("resolved_at IS NULL"),
        ),
        Index(None, "account_id", "topic", postgresql_where=text("resolved_at IS NULL")),
        Index(None, "account_id", "opened_at"),
        Index(None, "account_id", "monitor_id", "opened_at"),
        Index(
            None,
            "account_id",
            "first_incident_id",
            postgresql_where=text("first_incident_id IS NOT NULL"),
        ),
        Index(None, "share_digest", postgresql_where=text("share_digest IS NOT NULL")),
    )

    kind: Mapped[str]
    subject: Mapped[str]
    store_id: Mapped[int | None]
    monitor_id: Mapped[int | None]  # no foreign key, since an incident outlives its monitor
    title: Mapped[dict[str, str]]
    cause: Mapped[dict[str, str]]
    advice: Mapped[dict[str, str]]
    path: Mapped[str | None]
    started_at: Mapped[datetime]
    opened_at: Mapped[datetime]
    resolved_at: Mapped[datetime | None]
    # "STORE_ID:CATEGORY", fixed at opening. Incidents with one topic may share a message.
    topic: Mapped[str]
    outage: Mapped[OutageScope] = mapped_column(build_enum_type(OutageScope))
    recovered: Mapped[bool] = mapped_column(default=False)  # False if it ended with no recovery
    # It ended because monitoring stopped, so its cause may persist.
    unwatched: Mapped[bool] = mapped_column(server_default=false())
    component: Mapped[StoreComponent | None] = mapped_column(build_enum_type(StoreComponent))
    # None for the first incident of a group. No foreign key, since a group outlives that incident.
    first_incident_id: Mapped[int | None]
    acknowledged_at: Mapped[datetime | None]
    snoozed_until: Mapped[datetime | None]  # may be in the past
    share_digest: Mapped[str | None] = mapped_column(info=SECRET)
    share_token: Mapped[str | None] = mapped_column(EncryptedJSON)

    store: Mapped[Store | None] = relationship(viewonly=True)

    @property
    def group_id(self) -> int:
        return self.first_incident_id or self.id

    @property
    def symptoms(self) -> frozenset[str]:
        """The parts of the checkout that are lost, if the incident is about no more than those."""
        return parse_symptoms(self.subject)

    @property
    def duration(self) -> timedelta:
        return (self.resolved_at or clock.now()) - self.started_at

    @property
    def category(self) -> IncidentCategory:
        return get_category(self.kind, self.outage)

    @property
    def active_snooze_end(self) -> datetime | None:
        """`snoozed_until` while it is in the future, otherwise None."""
        until = self.snoozed_until
        return until if until and until > clock.now() else None


# The evidence of a stock incident's note that its latest change was a restock to a low level.
LOW_RESTOCK_EVIDENCE = {"low_restock": True}


class IncidentEvent(TenantRow, Model):
    """An entry of an incident's timeline."""

    __tablename__ = "incident_events"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        build_tenant_foreign_key("incidents", "incident_id"),
        Index(None, "account_id", "incident_id", "at"),
    )

    incident_id: Mapped[int]
    type: Mapped[IncidentEventType] = mapped_column(build_enum_type(IncidentEventType))
    at: Mapped[datetime]
    text: Mapped[dict[str, str]]
    evidence: Mapped[dict[str, Any]]
