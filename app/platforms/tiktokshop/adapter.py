"""TikTok Shop's authorization flow, webhooks and order fetching."""

import hmac
import json
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import partial
from operator import itemgetter
from urllib.parse import urlencode

import structlog
from werkzeug import Request

from app.core.http.errors import PermanentError, UnauthorizedError
from app.core.secrets import is_matching_secret
from app.platforms.adapter_helpers import strip_webhook_key
from app.platforms.base import (
    Adapter,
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
from app.platforms.tiktokshop import client, finances, orders, returns, stock
from app.platforms.types import OrderStatus, OrderVersion

_WEBHOOKS_PATH = "/event/202309/webhooks"
_ORDER_NUMBER_PATTERN = re.compile(r"[0-9]{1,19}")
_ORDER_WEBHOOK_TYPES = {
    1: "ORDER_STATUS_CHANGE",
    3: "RECIPIENT_ADDRESS_UPDATE",
    11: "CANCELLATION_STATUS_CHANGE",
    12: "RETURN_STATUS_CHANGE",
}
_REVOKED_WEBHOOK_TYPE, _EXPIRING_WEBHOOK_TYPE = 6, 7
_EVENT_TYPES = (
    *_ORDER_WEBHOOK_TYPES.values(),
    *("SELLER_DEAUTHORIZATION", "UPCOMING_AUTHORIZATION_EXPIRATION"),
)

log = structlog.get_logger()


class TikTokShopAdapter(Adapter):
    max_window = timedelta(days=15)
    batch_size = 20  # the API takes 50, but each delivered order needs another call

    parse_order = staticmethod(orders.parse_order)
    fetch_stock = staticmethod(stock.fetch_stock)

    def is_configured(self) -> bool:
        return all(client.get_app_keys(None).values())

    def build_authorization_url(self, authorization: AuthorizationRequest) -> str:
        """The redirect URL is no parameter: it is registered with the app."""
        service_id = client.get_app_keys(authorization.app_keys)["service_id"]
        query = urlencode({"service_id": service_id, "state": authorization.state})
        return f"{client.get_settings().consent_url}?{query}"

    def exchange_grant(self, authorization: AuthorizationRequest, request: Request) -> list[Seller]:
        """Return one seller per authorized shop."""
        if "error" in request.args or not (code := request.args.get("code")):
            return []
        account = client.request_tokens(
            Seller("", {}, app_keys=authorization.app_keys),
            "/get",
            auth_code=code,
            grant_type="authorized_code",
        )
        try:
            shops = client.request_json(account, "GET", "/authorization/202309/shops")["shops"]
        except PermanentError as error:
            raise UnauthorizedError(error.code, error.detail) from None
        return [
            Seller(
                str(shop["id"]),
                account.credentials | {"shop_cipher": shop["cipher"]},
                account.expires_at,
                shop.get("name"),
            )
            for shop in shops
        ]

    def refresh_credentials(self, seller: Seller) -> Seller:
        token = seller.credentials["refresh_token"]
        return client.request_tokens(
            seller, "/refresh", refresh_token=token, grant_type="refresh_token"
        )

    def fetch_authorization_expiry(self, seller: Seller) -> datetime | None:
        """The refresh token lasts as long as the authorization that the seller chose."""
        return client.parse_unix_timestamp(int(seller.credentials["refresh_token_expire_in"]))

    def subscribe_webhooks(self, seller: Seller, webhook_url: str) -> None:
        """A rejection is only logged: polling suffices, and the expiry must still be checked.

        An app has one URL per shop and event. The operator's has no key, so that it serves every
        account that connects the shop.
        """
        address = webhook_url if seller.app_keys else strip_webhook_key(webhook_url)
        try:
            webhooks = client.request_json(seller, "GET", _WEBHOOKS_PATH).get("webhooks") or ()
            subscribed = {row["event_type"] for row in webhooks if row["address"] == address}
            for event_type in _EVENT_TYPES:
                if event_type not in subscribed:
                    body = {"address": address, "event_type": event_type}
                    client.request_json(seller, "PUT", _WEBHOOKS_PATH, body=body)
        except UnauthorizedError:
            raise
        except PermanentError as error:
            log.warning("webhook_subscription_rejected", marketplace=self.name, cause=error.code)

    def parse_webhook(self, request: Request, seller: Seller | None) -> WebhookEvent:
        keys = client.get_app_keys(seller.app_keys if seller else None)
        message = keys["app_key"].encode() + request.get_data()
        expected = hmac.digest(keys["app_secret"].encode(), message, "sha256").hex()
        if not is_matching_secret(expected, request.headers.get("Authorization", "")):
            raise InvalidSignatureError
        event = json.loads(request.get_data())
        shop_id = str(event.get("shop_id"))
        if event["type"] in _ORDER_WEBHOOK_TYPES:
            number = event["data"]["order_id"]
            if _ORDER_NUMBER_PATTERN.fullmatch(number):
                return WebhookEvent(shop_id, [OrderReference(number)])
        if event["type"] == _EXPIRING_WEBHOOK_TYPE:
            return WebhookEvent(expiring_seller_ids=[shop_id])
        if event["type"] == _REVOKED_WEBHOOK_TYPE:
            return WebhookEvent(shop_id, access_changed=True)
        return WebhookEvent()

    def list_orders(self, seller: Seller, window: TimeWindow, cursor: str | None) -> OrderPage:
        """A poll also lists returns, since a refund does not change its order's `update_time`."""
        field = "create_time" if window.by_creation else "update_time"
        body = {
            f"{field}_ge": int(window.start.timestamp()),
            f"{field}_lt": int(window.end.timestamp()) + 1,
        }

        def fetch_page(position: Position) -> Page[tuple[str, OrderReference]]:
            if position.filter == "returns":
                page = returns.fetch_page(seller, body, position)
                rows = [(row["return_id"], OrderReference(row["order_id"])) for row in page.rows]
            else:
                page = _fetch_order_page(seller, body, position)
                rows = [(row["id"], _build_reference(row)) for row in page.rows]
            return Page(rows, page.total, page.next_token, page.has_more)

        listing = Listing(
            fetch_page=fetch_page,
            get_key=itemgetter(0),
            mode=PagingMode.TOKEN,
            filters=("orders",) if window.by_creation else ("orders", "returns"),
        )
        return listing.fetch_order_page(cursor, itemgetter(1))

    def fetch_orders(self, seller: Seller, keys: Sequence[str]) -> list[OrderReference]:
        page = client.request_json(seller, "GET", "/order/202507/orders", {"ids": ",".join(keys)})
        rows = page.get("orders") or []
        paid_rows = [row for row in rows if row["status"] not in ("UNPAID", "CANCELLED")]
        refunds = returns.fetch_refunds(seller, [row["id"] for row in paid_rows])
        payouts = finances.fetch_payouts(seller, paid_rows)
        return [
            OrderReference(
                row["id"],
                payload={
                    "order": row,
                    "refunds": refunds.get(row["id"]),
                    "payout": payouts.get(row["id"]),
                },
            )
            for row in rows
        ]

    def get_recheck_delay(self, order: OrderVersion, now: datetime) -> timedelta | None:
        """Refetch until the payout is final, which does not change the order's `update_time`."""
        is_final = order.net_cents is not None and not order.net_estimated
        if is_final or order.status not in (OrderStatus.DELIVERED, OrderStatus.RETURNED):
            return None
        return max((order.release_at or now) - now, timedelta()) + timedelta(days=1)


def _fetch_order_page(seller: Seller, body: Json, position: Position) -> Page[Json]:
    """Sort by creation time, so that an update does not move an order between pages."""
    call, query = partial(client.request_json, seller), {"sort_field": "create_time"}
    try:
        return client.fetch_page(
            call, "/order/202309/orders/search", "orders", query, body, position
        )
    except PermanentError as error:
        if error.code == client.ACCESS_DENIED:  # a new scope needs a new authorization
            raise UnauthorizedError(error.code, error.detail) from None
        raise


def _build_reference(order: Json) -> OrderReference:
    """The token includes the status, as two changes can share a second."""
    return OrderReference(order["id"], f"{order['update_time']} {order['status']}")
