"""Tables for recipients, channels, maintenance windows and the outbox's deliveries."""

from datetime import datetime, time
from enum import StrEnum
from typing import Any
from uuid import UUID

from flask_babel import lazy_gettext as _l
from sqlalchemy import BigInteger, Index, SmallInteger, Text, UniqueConstraint, false, func, text
from sqlalchemy.dialects.postgresql import ARRAY
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.accounts.models import Membership
from app.core import clock
from app.core.db import Model, TenantRow, build_enum_type, build_tenant_foreign_key
from app.core.secrets import SECRET, EncryptedJSON
from app.core.work.leases import LeasedRow
from app.core.work.retries import CircuitBreaker
from app.incidents.models import IncidentCategory

CATEGORY_LABELS = {
    IncidentCategory.SELLING: _l("The shop cannot sell"),
    IncidentCategory.ORDERS: _l("Orders that need you"),
    IncidentCategory.STOCK: _l("Stock running out"),
    IncidentCategory.UPKEEP: _l("Renewals and routine tasks"),
    IncidentCategory.LINKS: _l("Connections and alert channels"),
}


class ChannelUsage(StrEnum):
    """Which of its recipient's alerts a channel receives."""

    ALWAYS = "always"
    SELLING = "selling"  # only incidents of `IncidentCategory.SELLING`, or as a fallback
    BACKUP = "backup"  # only as a fallback, when the recipient's other channels fail


class Recipient(TenantRow, Model):
    """A person or a team's chat, with a notification policy. A login is optional."""

    __tablename__ = "recipients"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        UniqueConstraint("account_id", "membership_id"),
        build_tenant_foreign_key("memberships", "membership_id"),
    )

    membership_id: Mapped[int | None]
    name: Mapped[str]
    language: Mapped[str | None]  # None: the user's language, then the account's
    time_zone: Mapped[str | None]
    store_ids: Mapped[list[int] | None] = mapped_column(ARRAY(BigInteger))  # None is every store
    categories: Mapped[list[str]] = mapped_column(
        ARRAY(Text), default=lambda: list(IncidentCategory)
    )
    quiet_from: Mapped[time | None]
    quiet_until: Mapped[time | None]
    quiet_weekdays: Mapped[list[int]] = mapped_column(ARRAY(SmallInteger), default=list)
    wake_for: Mapped[list[str]] = mapped_column(
        ARRAY(Text), default=lambda: [IncidentCategory.SELLING]
    )
    remind_minutes: Mapped[int] = mapped_column(default=240)  # 0 disables reminders
    # Notify only if the incident is still unacknowledged after this delay; 0 disables the delay.
    escalate_minutes: Mapped[int] = mapped_column(default=0)

    membership: Mapped[Membership | None] = relationship(viewonly=True)
    channels: Mapped[list[Channel]] = relationship(viewonly=True, order_by="Channel.id")


class Channel(CircuitBreaker, TenantRow, Model):
    """One destination for messages, with its verification and health state."""

    __tablename__ = "channels"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        UniqueConstraint("account_id", "destination_digest"),
        build_tenant_foreign_key("recipients", "recipient_id"),
        Index(None, "start_digest"),
    )

    recipient_id: Mapped[int | None]  # None for `Audience.PROGRAM`, which has no policy
    kind: Mapped[str]
    label: Mapped[str]  # `destination` without its secrets, for display
    destination: Mapped[str | None] = mapped_column(EncryptedJSON)  # None until a chat is started
    destination_digest: Mapped[str | None] = mapped_column(info=SECRET)
    secret: Mapped[str | None] = mapped_column(EncryptedJSON)
    usage: Mapped[ChannelUsage] = mapped_column(
        build_enum_type(ChannelUsage), default=ChannelUsage.ALWAYS
    )
    paused: Mapped[bool] = mapped_column(default=False)
    created_at: Mapped[datetime] = mapped_column(default=clock.now)
    # Set by the kind's `min_send_interval_seconds`, or after evaluating a very large group.
    next_send_at: Mapped[datetime | None]

    verified_at: Mapped[datetime | None]
    code: Mapped[str | None] = mapped_column(EncryptedJSON)
    code_expires_at: Mapped[datetime | None]
    wrong_codes: Mapped[int] = mapped_column(default=0)
    start_digest: Mapped[str | None] = mapped_column(info=SECRET)
    test_seen_at: Mapped[datetime | None]  # when a user confirmed that a test message arrived

    error: Mapped[str | None]  # of the last attempt, if it failed
    failing_since: Mapped[datetime | None]
    failing: Mapped[bool] = mapped_column(default=False)  # True while it has an open incident
    # a receipt failed; only a receipt clears it
    bounced: Mapped[bool] = mapped_column(default=False)
    stopped_until: Mapped[datetime | None]  # set when the destination rejects messages

    recipient: Mapped[Recipient | None] = relationship(viewonly=True)

    @property
    def status(self) -> str:
        if self.verified_at is None:
            return "unverified"
        return "paused" if self.paused else "failing" if self.failing else "active"

    @property
    def subject(self) -> str:
        """The `Incident.subject` of the incident that is open while this channel fails."""
        return f"channel:{self.id}"


class MaintenanceWindow(TenantRow, Model):
    """One-off from `starts_at` to `ends_at`, or weekly on `weekdays` in the account's zone."""

    __tablename__ = "maintenance_windows"
    __table_args__ = (build_tenant_foreign_key("stores", "store_id"), Index(None, "account_id"))

    store_id: Mapped[int | None]  # None is every store
    note: Mapped[str] = mapped_column(default="")
    starts_at: Mapped[datetime | None]
    ends_at: Mapped[datetime | None]
    weekdays: Mapped[list[int]] = mapped_column(ARRAY(SmallInteger), default=list)  # Monday is 0
    from_time: Mapped[time | None]
    until_time: Mapped[time | None]


class DeliveryEvent(StrEnum):
    OPENED = "opened"
    UPDATED = "updated"
    RESOLVED = "resolved"
    REMINDER = "reminder"
    ACKNOWLEDGED = "acknowledged"  # this and SNOOZED go only to `Audience.PROGRAM` channels
    SNOOZED = "snoozed"
    MESSAGE = "message"  # this, TEST and CODE have no incident
    TEST = "test"
    CODE = "code"


class DeliveryStatus(StrEnum):
    WAITING = "waiting"
    SENDING = "sending"  # attempted at least once, and will be retried if it fails
    ACCEPTED = "accepted"
    DELIVERED = "delivered"
    READ = "read"
    SAVED = "saved"  # written to the mail directory, because no SMTP server is set
    GROUPED = "grouped"  # covered by another delivery's message
    SKIPPED = "skipped"
    FAILED = "failed"


SENT_STATUSES = (DeliveryStatus.ACCEPTED, DeliveryStatus.DELIVERED, DeliveryStatus.READ)


class Delivery(LeasedRow, Model):
    """One event for one channel. It outlives the channel, for timelines and monthly quotas."""

    __tablename__ = "deliveries"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        build_tenant_foreign_key("channels", "channel_id", optional=True),
        build_tenant_foreign_key("incidents", "incident_id"),
        Index(
            "deliveries_once_idx",
            "incident_id",
            "channel_id",
            "event",
            unique=True,
            postgresql_where=text(
                "event IN ('opened', 'resolved') OR (event = 'reminder' AND due_at IS NOT NULL)"
            ),
        ),
        Index(
            "deliveries_message_once_idx",
            "channel_id",
            "topic",
            unique=True,
            postgresql_where=text("event = 'message'"),
        ),
        Index(None, "channel_kind", "due_at", postgresql_where=text("due_at IS NOT NULL")),
        Index(
            "deliveries_group_idx",
            "channel_id",
            "topic",
            "status",  # finds the `sending` row among thousands of waiting ones
            postgresql_where=text("due_at IS NOT NULL"),
        ),
        Index(None, "reason", postgresql_where=text("status = 'failed'")),
        Index(None, "incident_id"),
        Index(None, "channel_id", "id"),
        Index(None, "account_id", "created_at"),
        Index(None, "provider_id", postgresql_where=text("provider_id IS NOT NULL")),
        Index(None, "destination_digest", postgresql_where=text("destination_digest IS NOT NULL")),
    )

    channel_id: Mapped[int | None]
    channel_kind: Mapped[str]  # empty when the account had no channel
    label: Mapped[str]
    incident_id: Mapped[int | None]
    event: Mapped[DeliveryEvent] = mapped_column(build_enum_type(DeliveryEvent))
    topic: Mapped[str]  # a channel's deliveries with one topic are sent one at a time
    content: Mapped[dict[str, Any] | None]  # a webhook's JSON body, or the text of a MESSAGE
    message_id: Mapped[UUID] = mapped_column(server_default=func.gen_random_uuid())
    status: Mapped[DeliveryStatus] = mapped_column(
        build_enum_type(DeliveryStatus), default=DeliveryStatus.WAITING
    )
    reason: Mapped[str | None]  # a `DeliveryReason`, or the code of the last error
    primary_delivery_id: Mapped[int | None]  # the delivery whose message includes this one
    fallback: Mapped[bool] = mapped_column(default=False)  # it replaces another channel's delivery
    # It was overdue or failed, and `request_fallback` has run for it.
    fallback_requested: Mapped[bool] = mapped_column(server_default=false())
    provider_id: Mapped[str | None]  # for kinds that give receipts
    # Set for CODE, to rate-limit across accounts.
    destination_digest: Mapped[str | None] = mapped_column(info=SECRET)
    # Part of its links' signatures, so replacing it revokes them. None in rows that predate it.
    link_key: Mapped[UUID | None] = mapped_column(
        server_default=func.gen_random_uuid(), info=SECRET
    )
    # The channel's recipient when the incident's event was enqueued. It outlives both.
    recipient_id: Mapped[int | None]
    created_at: Mapped[datetime] = mapped_column(default=clock.now)
    sent_at: Mapped[datetime | None]

    channel: Mapped[Channel | None] = relationship(viewonly=True)


class DeliveryStep(TenantRow, Model):
    """A status change of a delivery: an attempt, a receipt or a decision not to send."""

    __tablename__ = "delivery_steps"
    __table_args__ = (
        build_tenant_foreign_key("deliveries", "delivery_id"),
        Index(None, "delivery_id"),
    )

    delivery_id: Mapped[int]
    at: Mapped[datetime]
    status: Mapped[DeliveryStatus] = mapped_column(build_enum_type(DeliveryStatus))
    reason: Mapped[str | None]
    detail: Mapped[str | None]
    until: Mapped[datetime | None]  # when the delivery is due again
    milliseconds: Mapped[int | None]  # only an attempt has a duration

    delivery: Mapped[Delivery] = relationship(viewonly=True)


class EarlyReceipt(Model):
    """A receipt that arrived before its `provider_id` was stored, so its account is unknown."""

    __tablename__ = "early_receipts"

    channel_kind: Mapped[str] = mapped_column(primary_key=True)
    provider_id: Mapped[str] = mapped_column(primary_key=True)
    status: Mapped[DeliveryStatus] = mapped_column(
        build_enum_type(DeliveryStatus), primary_key=True
    )
    error: Mapped[str | None]
    received_at: Mapped[datetime]


class VapidKey(Model):
    """The installation's Web Push signing key, in one row. The restricted role has no grant."""

    __tablename__ = "vapid_keys"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    private_key: Mapped[str] = mapped_column(EncryptedJSON)
