"""Amazon's authorization flow and order fetching.

Amazon publishes notifications only to AWS queues, so there are no webhooks.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from operator import attrgetter
from urllib.parse import quote, urlencode

from werkzeug import Request

from app.core import clock
from app.core.http.errors import PermanentError, RateLimitedError, UnauthorizedError, UpstreamError
from app.platforms.amazon import client, finances, health, orders, stock
from app.platforms.amazon.own_app import SELLER_ID_PATTERN
from app.platforms.base import (
    Adapter,
    AppKeys,
    AuthorizationRequest,
    InvalidSignatureError,
    Json,
    OrderPage,
    OrderReference,
    Seller,
    TimeWindow,
    WebhookEvent,
)
from app.platforms.pagination import Listing, Page, PagingMode, Position
from app.platforms.types import OrderStatus, OrderVersion

_ORDERS_PATH = "/orders/2026-01-01/orders"
_AUTHORIZATION_TTL = timedelta(days=365)  # of the operator's public app
_CLIENT_SECRET_TTL = timedelta(days=180)
# A search must end at least two minutes ago. Every window is shifted back by this.
_SEARCH_LAG = timedelta(minutes=3)
_TRANSACTION_LAG = timedelta(hours=48)  # between a transaction's `postedDate` and its listing
# The search's quota regains one call every 3 minutes, and polls use one every 5. After a 429 the
# history scan waits longer, which leaves the quota to polls.
_POLL_RETRY_SECONDS, _HISTORY_RETRY_SECONDS = 60, 600
_DELIVERY_RECHECK_PERIOD = timedelta(days=21)


class AmazonAdapter(Adapter):
    has_webhooks = False
    max_window = timedelta(days=15)

    parse_order = staticmethod(orders.parse_order)
    fetch_stock = staticmethod(stock.fetch_stock)

    def is_configured(self) -> bool:
        settings = client.get_settings()
        return bool(settings.application_id and settings.client_id and settings.client_secret)

    def build_authorization_url(self, authorization: AuthorizationRequest) -> str:
        query = {
            "application_id": client.get_settings().application_id,
            "redirect_uri": authorization.return_url,
            "state": authorization.state,
        }
        return f"{client.get_settings().consent_url}?{urlencode(query)}"

    def exchange_grant(self, authorization: AuthorizationRequest, request: Request) -> list[Seller]:
        if not (code := request.args.get("spapi_oauth_code")):
            return []
        if not SELLER_ID_PATTERN.fullmatch(seller_id := request.args["selling_partner_id"]):
            raise PermanentError("invalid_seller_id")
        seller = client.request_tokens(
            Seller(seller_id, {"authorized_at": clock.now().isoformat()}),
            grant_type="authorization_code",
            code=code,
            redirect_uri=authorization.return_url,
        )
        return [_add_seller_name(seller)]

    def exchange_app_keys(self, app_keys: AppKeys) -> list[Seller]:
        """Also try the essential roles and the seller id, so that a mistake shows on the form."""
        now = clock.now()
        credentials = {"refresh_token": app_keys["refresh_token"], "authorized_at": now.isoformat()}
        seller = self.refresh_credentials(
            Seller(app_keys["seller_id"], credentials, app_keys=app_keys)
        )
        try:
            stock.check_listing_access(seller)
        except PermanentError as error:
            error_code = "invalid_seller_id" if error.code == "http_400" else error.code
            raise UnauthorizedError(error_code) from None
        with suppress(RateLimitedError):  # a throttled search proves nothing about the keys
            self.list_orders(seller, TimeWindow(now - _SEARCH_LAG, now), None)
        return [replace(_add_seller_name(seller), app_keys=None)]

    def refresh_credentials(self, seller: Seller) -> Seller:
        token = seller.credentials["refresh_token"]
        return client.request_tokens(seller, grant_type="refresh_token", refresh_token=token)

    def fetch_authorization_expiry(self, seller: Seller) -> datetime | None:
        """Count from the authorization, as the API reports no expiry.

        An own app's grant does not expire, but its client secret does, by this time at the latest.
        """
        authorized_at = datetime.fromisoformat(seller.credentials["authorized_at"])
        return authorized_at + (_CLIENT_SECRET_TTL if seller.app_keys else _AUTHORIZATION_TTL)

    def parse_webhook(self, request: Request, seller: Seller | None) -> WebhookEvent:
        raise InvalidSignatureError

    def list_orders(self, seller: Seller, window: TimeWindow, cursor: str | None) -> OrderPage:
        """A poll also lists transactions, since a payout or refund need not modify its order."""
        window = replace(window, start=window.start - _SEARCH_LAG, end=window.end - _SEARCH_LAG)

        def fetch_page(position: Position) -> Page[OrderReference]:
            search = _search_orders if position.filter == "orders" else _search_transactions
            return search(seller, window, position.token)

        listing = Listing(
            fetch_page=fetch_page,
            get_key=attrgetter("key"),
            mode=PagingMode.TOKEN,
            filters=("orders",) if window.by_creation else ("orders", "transactions"),
        )
        return listing.fetch_order_page(cursor, lambda reference: reference)

    def fetch_orders(self, seller: Seller, keys: Sequence[str]) -> list[OrderReference]:
        """A key is an order's id, or `ORDER_ID:TRANSACTION_ID`."""
        return [
            OrderReference(payload["order"]["orderId"], payload=payload)
            for key in keys
            if (payload := _fetch_order_payload(seller, key.partition(":")[0]))
        ]

    def get_recheck_delay(self, order: OrderVersion, now: datetime) -> timedelta | None:
        """Refetch for a delivery and for an overdue payout, which may modify nothing listed."""
        awaits_delivery = (
            order.status is OrderStatus.SHIPPED
            and order.shipment.tracking_code
            and order.placed_at
            and now - order.placed_at < _DELIVERY_RECHECK_PERIOD
        )
        if awaits_delivery:
            return timedelta(days=2)
        if order.net_estimated and order.release_at:
            return max(order.release_at - now, timedelta()) + _TRANSACTION_LAG
        return None


def _add_seller_name(seller: Seller) -> Seller:
    with suppress(UpstreamError):  # the name is optional; keep the tokens
        return replace(seller, name=health.fetch_participation(seller).get("storeName"))
    return seller


def _search_orders(seller: Seller, window: TimeWindow, token: str | None) -> Page[OrderReference]:
    prefix = "created" if window.by_creation else "lastUpdated"
    query = {
        f"{prefix}After": client.format_timestamp(window.start),
        f"{prefix}Before": client.format_timestamp(window.end),
        "marketplaceIds": client.MARKETPLACE_ID,
        "includedData": "FULFILLMENT",
        "maxResultsPerPage": 100,
        "paginationToken": token,
    }
    retry_after = _HISTORY_RETRY_SECONDS if window.by_creation else _POLL_RETRY_SECONDS
    try:
        page = client.request_json(seller, _ORDERS_PATH, query, retry_after=retry_after)
    except PermanentError as error:
        if error.code == client.ACCESS_DENIED:  # no other operation's role is essential
            raise UnauthorizedError(error.code) from None
        raise
    references = [  # with the status, as two changes can share a second
        OrderReference(order["orderId"], f"{order['lastUpdatedTime']} {orders.get_status(order)}")
        for order in page["orders"]
    ]
    return client.build_page(references, client.get_next_token(page))


def _search_transactions(
    seller: Seller, window: TimeWindow, token: str | None
) -> Page[OrderReference]:
    query = {
        "postedAfter": client.format_timestamp(window.start - _TRANSACTION_LAG),
        "postedBefore": client.format_timestamp(window.end),
        "marketplaceId": client.MARKETPLACE_ID,
    }
    page = finances.fetch_transaction_page(seller, query, token)
    references = [
        OrderReference(f"{number}:{row['transactionId']}", str(row.get("transactionStatus")))
        for row in page.rows
        if orders.ORDER_NUMBER_PATTERN.fullmatch(
            number := finances.get_related_id(row, "ORDER_ID") or ""
        )
    ]
    return client.build_page(references, page.next_token)


def _fetch_order_payload(seller: Seller, number: str) -> Json | None:
    try:
        order = client.request_json(
            seller,
            f"{_ORDERS_PATH}/{quote(number, safe='')}",
            {"includedData": ",".join(orders.INCLUDED_DATA)},
            retry_after=finances.RETRY_SECONDS,
        )["order"]
    except PermanentError as error:
        if error.code == "http_404":
            return None
        raise
    is_shipped = orders.get_status(order) == "SHIPPED"  # a part's net would pass for the whole
    transactions = finances.fetch_order_transactions(seller, number) if is_shipped else []
    return {"order": order, "transactions": transactions}
