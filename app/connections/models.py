"""Tables of connections, removed connections and pending authorizations."""

import hmac
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ForeignKey, Index, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from app.core import clock
from app.core.db import Model, TenantRow, build_enum_type, build_tenant_foreign_key
from app.core.secrets import SECRET, EncryptedJSON, generate_token
from app.core.signing_key import get_signing_key
from app.core.urls import build_absolute_url
from app.core.work.retries import CircuitBreaker
from app.platforms.base import Adapter, AppKeys, Seller
from app.platforms.descriptor import SetupStep
from app.platforms.registry import ADAPTERS
from app.platforms.types import Marketplace

STALE_AFTER = timedelta(minutes=20)


class Connection(TenantRow, CircuitBreaker, Model):
    """Credentials and sync status for one marketplace seller or one of the account's stores."""

    __tablename__ = "connections"
    __table_args__ = (
        UniqueConstraint("account_id", "id"),
        UniqueConstraint("marketplace", "seller_id", "account_id"),
        build_tenant_foreign_key("stores", "store_id"),
        Index(None, "webhook_key", unique=True),
    )

    marketplace: Mapped[Marketplace] = mapped_column(build_enum_type(Marketplace))
    seller_id: Mapped[str]
    seller_name: Mapped[str | None]
    store_id: Mapped[int | None]
    credentials: Mapped[dict[str, Any]] = mapped_column(EncryptedJSON)
    app_keys: Mapped[AppKeys | None] = mapped_column(EncryptedJSON)  # None for the operator's app
    expires_at: Mapped[datetime | None]
    # Part of its webhook URL.
    webhook_key: Mapped[str] = mapped_column(default=generate_token, info=SECRET)
    connected_at: Mapped[datetime] = mapped_column(default=clock.now)
    auth_failed_at: Mapped[datetime | None]  # cleared on reconnection
    synced_at: Mapped[datetime | None]  # all earlier changes have been fetched
    stale_since: Mapped[datetime | None]  # when the sync was first detected as stale
    backfill_percent: Mapped[int | None]  # None unless a backfill is running
    last_error: Mapped[str | None]

    @property
    def adapter(self) -> Adapter:
        return ADAPTERS[self.marketplace]

    @property
    def seller(self) -> Seller:
        return Seller(
            self.seller_id,
            self.credentials,
            self.expires_at,
            self.seller_name,
            app_keys=self.app_keys,
        )

    @property
    def webhook_url(self) -> str:
        return build_absolute_url(
            "webhooks.receive_webhook", marketplace=self.marketplace, webhook_key=self.webhook_key
        )

    @property
    def webhook_steps(self) -> Sequence[SetupStep]:
        """The instructions for adding webhooks to the merchant's own app, if it needs any."""
        own_app = self.adapter.platform.own_app
        return own_app.webhook_steps if own_app and self.app_keys else ()

    @property
    def webhook_secret(self) -> str:
        """Independent of the credentials, so that webhooks survive a new API key.

        It is hexadecimal because WooCommerce unescapes HTML in secrets.
        """
        message = f"{self.marketplace} webhook {self.webhook_key}".encode()
        return hmac.digest(get_signing_key().encode(), message, "sha256").hex()[:40]

    @property
    def name(self) -> str:
        platform = self.adapter.name
        return f"{platform} ({self.seller_name})" if self.seller_name else platform

    @property
    def status(self) -> str:
        if self.auth_failed_at:
            return "needs_reconnect"
        # Also computed on read, because the worker that sets `stale_since` may be down.
        last_activity_at = max(self.synced_at or self.connected_at, self.connected_at)
        if self.stale_since or clock.now() - last_activity_at > STALE_AFTER:
            return "stale"
        return "active" if self.synced_at else "starting"


class RemovedConnection(TenantRow, Model):
    """The identity of a store's deleted connection, for privacy requests that arrive later."""

    __tablename__ = "removed_connections"

    marketplace: Mapped[Marketplace] = mapped_column(build_enum_type(Marketplace))
    seller_id: Mapped[str] = mapped_column(index=True)
    store_id: Mapped[int | None]  # outlives the store; None if the migration could not infer it
    removed_at: Mapped[datetime] = mapped_column(default=clock.now)


class Authorization(TenantRow, Model):
    """A pending authorization request. It is deleted when its state token is used."""

    __tablename__ = "authorizations"
    __table_args__ = (build_tenant_foreign_key("stores", "store_id"),)

    user_id: Mapped[int] = mapped_column(ForeignKey("users.id", ondelete="CASCADE"))
    marketplace: Mapped[Marketplace] = mapped_column(build_enum_type(Marketplace))
    store_id: Mapped[int | None]
    state_digest: Mapped[str] = mapped_column(unique=True, info=SECRET)
    verifier: Mapped[str] = mapped_column(EncryptedJSON)
    app_keys: Mapped[AppKeys | None] = mapped_column(EncryptedJSON)
    expires_at: Mapped[datetime]
