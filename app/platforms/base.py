"""The interface of a platform's authenticated API, and the data that crosses it.

Methods that make requests raise the errors of `app.core.http.errors`. `UnauthorizedError` means
that the seller's credentials were rejected. An error in the operator's app keys is a
`TransientError`, because reconnecting would not fix it; one in the seller's own app keys is an
`UnauthorizedError`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal

from werkzeug import Request

from app.platforms.descriptor import Platform, PlatformKind
from app.platforms.types import OrderVersion, StockLevel

Json = dict[str, Any]
AppKeys = dict[str, str]  # by `AppKeyField.name`


@dataclass(frozen=True)
class Seller:
    """One seller's credentials. `id` identifies the seller in the platform's webhooks."""

    id: str
    credentials: Json = field(repr=False)
    expires_at: datetime | None = None  # set if `refresh_credentials` must renew them
    name: str | None = None
    webhook_secret: str = field(default="", repr=False)  # set only for `parse_webhook`
    # The seller's own app. Set by the caller: adapters omit it from the sellers that they return.
    app_keys: AppKeys | None = field(default=None, repr=False)
    # Set by the caller. An adapter with a request interval calls it before each request.
    wait_for_rate_limit: Callable[[], None] = field(default=lambda: None, compare=False, repr=False)


@dataclass(frozen=True)
class AuthorizationRequest:
    """The parameters of one authorization flow."""

    state: str = field(repr=False)
    verifier: str = field(repr=False)  # a secret that never passes through the browser
    return_url: str  # the browser's redirect target
    grant_url: str  # the callback to which the platform may POST credentials
    store_url: str | None = None  # if the adapter `needs_store`
    app_keys: AppKeys | None = field(default=None, repr=False)  # None for the operator's app


@dataclass(frozen=True)
class TimeWindow:
    start: datetime
    end: datetime
    by_creation: bool = False  # False filters by modification time


@dataclass(frozen=True)
class OrderReference:
    """An order to ingest. `payload` is parsed if present; otherwise `key` is fetched."""

    key: str
    # Changes whenever the order does, so that an unchanged order is not fetched again.
    change_token: str | None = None
    payload: Json | None = field(default=None, repr=False)


@dataclass(frozen=True)
class OrderPage:
    references: Sequence[OrderReference]
    cursor: str | None = None  # None on the window's last page


@dataclass(frozen=True)
class PrivacyRequest:
    """A data subject request. `order_ids` are API ids, which orders store as aliases."""

    request_type: Literal["show", "erase", "erase_all"]
    order_ids: Sequence[str] = ()

    @classmethod
    def from_webhook_body(cls, body: Json, is_store_erasure: bool) -> PrivacyRequest | None:
        """Parse the privacy webhook format that Nuvemshop and Shopify share."""
        if ids := body.get("orders_to_redact"):
            return cls("erase", list(map(str, ids)))
        if ids := body.get("orders_requested"):
            return cls("show", list(map(str, ids)))
        return cls("erase_all") if is_store_erasure else None


@dataclass(frozen=True)
class WebhookEvent:
    """A parsed webhook. `references` may carry payloads only if the signature covered the body."""

    seller_id: str | None = None  # None for a ping or an ignored topic
    references: Sequence[OrderReference] = ()
    access_changed: bool = False  # triggers an immediate check of the credentials
    privacy_request: PrivacyRequest | None = None
    expiring_seller_ids: Sequence[str] = ()  # triggers `fetch_authorization_expiry` for each


class InvalidSignatureError(Exception):
    """The webhook's signature is invalid, or its body is malformed."""


class WindowTooLargeError(Exception):
    """The window exceeds the platform's pagination limit. The caller halves it and retries."""


class Adapter(ABC):
    """The client of a platform's authenticated API: authorization, webhooks, orders and stock."""

    grants_by_callback: bool = False  # credentials arrive at `grant_url`, not by redirect
    # The endpoint of a setup page that precedes authorization. It takes `store_id`.
    setup_endpoint: str | None = None
    # The endpoint of the instructions for adding webhooks manually. It takes `connection_id`.
    webhooks_endpoint: str | None = None
    has_webhooks: bool = True
    invalid_signature_status: int = 403
    max_window: timedelta = timedelta(days=7)
    backfill_period: timedelta = timedelta(days=90)
    batch_size: int = 1  # keys per `fetch_orders`
    # Whether an order younger than `backfill_period` that `fetch_orders` omits has been deleted.
    can_delete_orders: bool = False
    has_time_of_sale: bool = True  # False if `placed_at` is only a date, given as its midnight
    # The limit on token requests over the whole installation, such as `9/minute`.
    token_request_rate: str | None = None

    def __init__(self, platform: Platform) -> None:
        self.platform = platform
        self.marketplace = platform.marketplace
        self.name = platform.label
        # Whether each connection belongs to one of the account's stores.
        self.needs_store = platform.kind is PlatformKind.STORE

    def is_configured(self) -> bool:
        """Whether the operator has set the app keys that connecting without an own app needs."""
        return True

    def get_request_interval(self) -> timedelta:
        """Return the minimum time between requests for one seller, over all processes."""
        return timedelta()

    @abstractmethod
    def build_authorization_url(self, authorization: AuthorizationRequest) -> str: ...

    def get_authorization_state(self, request: Request) -> str:
        return request.args.get("state", "")

    def is_authorization_declined(self, request: Request) -> bool:
        """Return whether the redirect reports a denial. Used only if `grants_by_callback`."""
        return False

    @abstractmethod
    def exchange_grant(self, authorization: AuthorizationRequest, request: Request) -> list[Seller]:
        """Return the sellers that `request` authorizes: none if the user declined."""

    def exchange_app_keys(self, app_keys: AppKeys) -> list[Seller]:
        """Return the sellers of an own app, if the descriptor's needs no authorization."""
        raise NotImplementedError(f"platform={self.platform.name!r} needs an authorization")

    def refresh_credentials(self, seller: Seller) -> Seller | None:
        """Return `seller` with new credentials, or None if the platform cannot renew them."""
        return None

    def subscribe_webhooks(self, seller: Seller, webhook_url: str) -> None:  # noqa: B027
        """Register the seller's webhooks, if the platform does so per seller. Idempotent."""

    def fetch_authorization_expiry(self, seller: Seller) -> datetime | None:
        """Return when the seller must authorize again, or None if never. Called daily."""
        return None

    @abstractmethod
    def parse_webhook(self, request: Request, seller: Seller | None) -> WebhookEvent:
        """Verify and parse a webhook, without I/O. `seller` is set if the URL has a webhook key."""

    @abstractmethod
    def list_orders(self, seller: Seller, window: TimeWindow, cursor: str | None) -> OrderPage: ...

    @abstractmethod
    def fetch_orders(self, seller: Seller, keys: Sequence[str]) -> list[OrderReference]:
        """Return references with payloads, omitting missing orders and other sellers' orders."""

    @abstractmethod
    def parse_order(self, payload: Json, /) -> OrderVersion | None:
        """Parse `payload`, without I/O. Return None for a draft or a test order.

        Any exception means that the payload is malformed.
        """

    def get_recheck_delay(self, order: OrderVersion, now: datetime) -> timedelta | None:
        """Return when to refetch an order that can change without appearing in `list_orders`."""
        return None

    def fetch_stock(self, seller: Seller) -> list[StockLevel]:
        """Return every listing or raise: an omitted listing would be treated as removed.

        Called only if the descriptor sets `has_stock_api`.
        """
        raise NotImplementedError(f"platform={self.platform.name!r} has no stock API")
