"""Shein's authorization flow, webhooks and order fetching."""

import base64
import json
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from operator import itemgetter
from urllib.parse import urlencode

from werkzeug import Request

from app.core import clock
from app.core.secrets import is_matching_secret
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
from app.platforms.pagination import Listing, Page, PagingMode, Position, parse_total
from app.platforms.shein import client, finance, orders, stock
from app.platforms.types import OrderStatus, OrderVersion

PAGE_SIZE = 30
MAX_OFFSET = 9_990
_ORDER_NUMBER_PATTERN = re.compile(r"[0-9A-Za-z_-]{1,40}")
_ORDER_EVENTS = ("order_push_notice", "return_order_push_notice")
_ORDER_TYPE_ALL_WAREHOUSES = 4
_SIGNATURE_MAX_AGE_MS = 3_600_000


class SheinAdapter(Adapter):
    """Omits buyers' names and addresses, because requesting them can advance the order's status."""

    max_window = timedelta(hours=47)  # the API rejects exactly 48
    batch_size = 30

    parse_order = staticmethod(orders.parse_order)
    fetch_stock = staticmethod(stock.fetch_stock)

    def is_configured(self) -> bool:
        return bool(client.get_settings().app_id and client.get_settings().app_secret)

    def build_authorization_url(self, authorization: AuthorizationRequest) -> str:
        query = {
            "appid": client.get_settings().app_id,
            "redirectUrl": base64.b64encode(authorization.return_url.encode()).decode(),
            "state": authorization.state,
        }
        return f"{client.get_settings().consent_url}?{urlencode(query)}"

    def exchange_grant(self, authorization: AuthorizationRequest, request: Request) -> list[Seller]:
        if not (token := request.args.get("tempToken")):
            return []
        info = client.post_as_app("/auth/get-by-token", tempToken=token)
        return [Seller(info["openKeyId"], {"secret_key": client.decrypt_text(info["secretKey"])})]

    def parse_webhook(self, request: Request, seller: Seller | None) -> WebhookEvent:
        """Take only ids from the body, which the signature does not cover."""
        if "x-lt-signature" not in request.headers and "eventData" not in request.form:
            return WebhookEvent()  # the console's URL check
        _verify_signature(request)
        seller_id, event = request.headers["x-lt-openKeyId"], request.headers["x-lt-eventCode"]
        if event.strip("/") not in _ORDER_EVENTS:
            return WebhookEvent(seller_id, access_changed="authorization_change" in event)
        data = json.loads(client.decrypt_text(request.form["eventData"]))
        data = data.get("data", data)
        number = (json.loads(data) if isinstance(data, str) else data).get("orderNo", "")
        return WebhookEvent(
            seller_id, [OrderReference(number)] if _ORDER_NUMBER_PATTERN.fullmatch(number) else []
        )

    def list_orders(self, seller: Seller, window: TimeWindow, cursor: str | None) -> OrderPage:
        def fetch_page(position: Position) -> Page[Json]:
            info = client.post_as_seller(
                seller,
                "/order/order-list",
                queryType=1 if window.by_creation else 2,
                queryOrderType=_ORDER_TYPE_ALL_WAREHOUSES,
                startTime=f"{window.start.astimezone(orders.BEIJING_TIME_ZONE):%Y-%m-%d %H:%M:%S}",
                endTime=f"{window.end.astimezone(orders.BEIJING_TIME_ZONE):%Y-%m-%d %H:%M:%S}",
                page=position.page_number,
                pageSize=PAGE_SIZE,
            )
            return Page((info or {}).get("orderList") or (), parse_total((info or {}).get("count")))

        return Listing(
            fetch_page=fetch_page,
            get_key=itemgetter("orderNo"),
            mode=PagingMode.PAGE_NUMBER,
            page_size=PAGE_SIZE,
            max_offset=MAX_OFFSET,
        ).fetch_order_page(cursor, _to_order_reference)

    def fetch_orders(self, seller: Seller, keys: Sequence[str]) -> list[OrderReference]:
        details = client.post_as_seller(seller, "/order/order-detail", orderNoList=list(keys))
        release_times = finance.fetch_release_times(seller, details or ())
        return [
            OrderReference(
                order["orderNo"],
                payload={"order": order, "release_time": release_times.get(order["orderNo"])},
            )
            for order in details or ()
        ]

    def get_recheck_delay(self, order: OrderVersion, now: datetime) -> timedelta | None:
        """Refetch a delivered order until it has a payout date, which modifies no order."""
        awaits_payout = order.status is OrderStatus.DELIVERED and not order.release_at
        is_recent = order.occurred_at and now - order.occurred_at < finance.MAX_STATEMENT_DELAY
        return timedelta(days=1) if awaits_payout and is_recent else None


def _to_order_reference(order: Json) -> OrderReference:
    change_token = f"{order.get('orderUpdateTime')} {order.get('orderStatus')}"
    return OrderReference(order["orderNo"], change_token)


def _verify_signature(request: Request) -> None:
    settings, signature = client.get_settings(), request.headers["x-lt-signature"]
    timestamp, salt = request.headers["x-lt-timestamp"], signature[: client.SALT_LENGTH]
    expected = client.compute_signature(
        settings.app_id, settings.app_secret, timestamp, request.path, salt
    )
    age_ms = abs(clock.now().timestamp() * 1000 - int(timestamp))
    if age_ms > _SIGNATURE_MAX_AGE_MS or not is_matching_secret(expected, signature):
        raise InvalidSignatureError
