"""Models of accounts, users, memberships, tokens, stores and the audit log."""

from datetime import datetime
from enum import StrEnum
from typing import Any
from zoneinfo import ZoneInfo

from flask_login import UserMixin
from sqlalchemy import ARRAY, Computed, ForeignKey, Identity, Index, Text, UniqueConstraint, text
from sqlalchemy.orm import Mapped, mapped_column, relationship

from app.core import clock
from app.core.db import Model, TenantRow, build_enum_type, build_tenant_foreign_key
from app.core.i18n import DEFAULT_TIME_ZONE
from app.core.secrets import SECRET, EncryptedJSON, generate_token
from app.core.work.leases import LeasedRow

# Lowercases an SQL text expression and strips its accents.
FOLD_SQL = r"lower(regexp_replace(normalize({}, NFKD), '[\u0300-\u036f]', '', 'g'))"


class Role(StrEnum):
    OWNER = "owner"
    MANAGER = "manager"
    PACKER = "packer"


class StaffRole(StrEnum):
    SUPPORT = "support"
    OPERATOR = "operator"


class Account(Model):
    __tablename__ = "accounts"

    id: Mapped[int] = mapped_column(Identity(), primary_key=True)
    name: Mapped[str]
    time_zone: Mapped[str] = mapped_column(default=DEFAULT_TIME_ZONE)
    language: Mapped[str] = mapped_column(default="pt_BR")
    currency: Mapped[str] = mapped_column(default="BRL")
    plan: Mapped[str]
    # History from before `downgraded_at` is retained for `former_history_days`.
    downgraded_at: Mapped[datetime | None]
    former_history_days: Mapped[int | None]
    suspended_at: Mapped[datetime | None]
    created_at: Mapped[datetime] = mapped_column(default=clock.now)

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.time_zone)


class User(UserMixin, Model):  # type: ignore[misc]  # Flask-Login has no type annotations
    """A login identity. Users belong to no tenant; a `Membership` links one to an account."""

    __tablename__ = "users"
    __table_args__ = (
        Index(
            "users_verified_email_key",
            "email",
            unique=True,
            postgresql_where=text("email_verified_at IS NOT NULL"),
        ),
    )

    id: Mapped[int] = mapped_column(Identity(), primary_key=True)
    email: Mapped[str] = mapped_column(index=True)  # in lower case; unique once verified
    name: Mapped[str]
    password_hash: Mapped[str] = mapped_column(info=SECRET)
    # Session cookies store this instead of `id`, so that rotating it ends all sessions.
    session_key: Mapped[str] = mapped_column(unique=True, default=generate_token, info=SECRET)
    language: Mapped[str | None]
    email_verified_at: Mapped[datetime | None]
    totp_secret: Mapped[str | None] = mapped_column(EncryptedJSON)
    totp_last_step: Mapped[int | None]  # the last TOTP time step used; prevents replay
    recovery_digests: Mapped[list[str]] = mapped_column(ARRAY(Text), default=list, info=SECRET)
    staff_role: Mapped[StaffRole | None] = mapped_column(build_enum_type(StaffRole))
    created_at: Mapped[datetime] = mapped_column(default=clock.now)

    def get_id(self) -> str:
        return self.session_key


class Membership(TenantRow, Model):
    __tablename__ = "memberships"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        UniqueConstraint("account_id", "user_id"),
    )

    user_id: Mapped[int] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"), index=True)
    role: Mapped[Role] = mapped_column(build_enum_type(Role))

    account: Mapped[Account] = relationship()
    user: Mapped[User] = relationship()


class ApiToken(TenantRow, Model):
    __tablename__ = "api_tokens"
    __table_args__ = (build_tenant_foreign_key("memberships", "membership_id"),)

    membership_id: Mapped[int | None]  # the creator; None if created from the command line
    name: Mapped[str]
    digest: Mapped[str] = mapped_column(unique=True, info=SECRET)
    created_at: Mapped[datetime] = mapped_column(default=clock.now)

    account: Mapped[Account] = relationship()


class Invitation(TenantRow, Model):
    __tablename__ = "invitations"
    __table_args__ = (
        UniqueConstraint("account_id", "email"),
        build_tenant_foreign_key("memberships", "membership_id"),
    )

    membership_id: Mapped[int | None]  # the inviter
    email: Mapped[str]
    role: Mapped[Role] = mapped_column(build_enum_type(Role))
    digest: Mapped[str] = mapped_column(unique=True, info=SECRET)
    expires_at: Mapped[datetime]

    account: Mapped[Account] = relationship()


class RevokedSession(Model):
    """A logged-out session, kept until its cookie has expired."""

    __tablename__ = "revoked_sessions"

    id: Mapped[str] = mapped_column(primary_key=True)
    at: Mapped[datetime]


class QueuedEmail(LeasedRow, Model):
    """An unsent email. It is deleted after sending, since its link grants access."""

    __tablename__ = "account_mails"

    # Always NULL, so that row-level security hides it from every account: the recipient is a user.
    account_id: Mapped[int | None] = mapped_column()  # type: ignore[assignment]
    contents: Mapped[dict[str, str] | None] = mapped_column(EncryptedJSON)


class Store(TenantRow, Model):
    __tablename__ = "stores"
    __table_args__ = (UniqueConstraint("account_id", "id"),)

    name: Mapped[str]
    url: Mapped[str]  # as entered; `normalize_url` returns the form to request
    # Its collation sorts as Python does, so that the rows of several accounts can be merged.
    search_text: Mapped[str] = mapped_column(
        Text(collation="C"), Computed(FOLD_SQL.format("name || ' ' || url"), persisted=True)
    )
    platform: Mapped[str | None]  # None until detected
    postcode: Mapped[str | None]  # the destination of the checkout check's shipping quote
    confirmed_at: Mapped[datetime | None]  # when a member confirmed ownership
    # The fields of an `OriginHeaders`.
    crawler_signature: Mapped[dict[str, Any] | None] = mapped_column(EncryptedJSON, deferred=True)
    created_at: Mapped[datetime] = mapped_column(default=clock.now)


class AuditEntry(TenantRow, Model):
    __tablename__ = "audit_entries"
    __table_args__ = (Index(None, "account_id", "at"),)

    at: Mapped[datetime] = mapped_column(default=clock.now)
    actor: Mapped[str]  # copied, so that the entry outlives the user or token
    by_staff: Mapped[bool] = mapped_column(default=False)
    action: Mapped[str]  # a stable dotted name, such as `monitor.changed`
    subject_id: Mapped[int | None]
    summary: Mapped[dict[str, str]]  # in every language
    settings: Mapped[dict[str, Any]]  # the subject's settings after the action
