"""Shopee's authorization flow, webhooks and order fetching."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from operator import itemgetter
from urllib.parse import urlencode

from werkzeug import Request

from app.core import clock
from app.core.http.errors import PermanentError, UnauthorizedError, UpstreamError
from app.core.secrets import is_matching_secret
from app.core.settings import get_settings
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
from app.platforms.shopee import client, orders, stock
from app.platforms.types import OrderStatus, OrderVersion

_ORDER_NUMBER_PATTERN = re.compile(r"[0-9A-Za-z]{1,40}")
_PUSH_CODE_REVOKED, _PUSH_CODE_EXPIRING = 2, 12
_ORDER_PUSH_CODES = (3, 4, 29)  # status, tracking number, return
# Offsets from an order's completion in which to search for its payout, narrowest first.
_RELEASE_WINDOWS_SECONDS = ((-600, 600), (-86400, 3 * 86400))
_PAYOUT_RECHECK_PERIOD = timedelta(days=7)
_STATUSES_WITHOUT_ESCROW = ("UNPAID", "PENDING", "CANCELLED")
_STATUSES_WITHOUT_TRACKING = (*_STATUSES_WITHOUT_ESCROW, "READY_TO_SHIP")


class ShopeeAdapter(Adapter):
    max_window = timedelta(days=14)
    batch_size = 10  # the API takes 50, but each order needs two more calls

    parse_order = staticmethod(orders.parse_order)
    fetch_stock = staticmethod(stock.fetch_stock)

    def is_configured(self) -> bool:
        return bool(client.get_settings().partner_id and client.get_settings().partner_key)

    def build_authorization_url(self, authorization: AuthorizationRequest) -> str:
        query = {
            "partner_id": client.get_settings().partner_id,
            "auth_type": "seller",
            "redirect_uri": authorization.return_url,
            "response_type": "code",
            "state": authorization.state,
        }
        return f"{client.get_settings().consent_url}?{urlencode(query)}"

    def exchange_grant(self, authorization: AuthorizationRequest, request: Request) -> list[Seller]:
        """Return one seller per shop. A main account can authorize several."""
        if not (code := request.args.get("code")):
            return []
        id_parameter = "shop_id" if "shop_id" in request.args else "main_account_id"
        account_id = int(request.args.get(id_parameter, ""))
        tokens = client.request_tokens("/auth/token/get", code=code, **{id_parameter: account_id})
        shop_ids = [account_id] if id_parameter == "shop_id" else tokens["shop_id_list"]
        return [_add_seller_name(client.build_seller(tokens, shop_id)) for shop_id in shop_ids]

    def refresh_credentials(self, seller: Seller) -> Seller:
        grant = {"refresh_token": seller.credentials["refresh_token"], "shop_id": int(seller.id)}
        tokens = client.request_tokens("/auth/access_token/get", **grant)
        return client.build_seller(tokens, seller.id)

    def fetch_authorization_expiry(self, seller: Seller) -> datetime | None:
        shop = client.get_json(seller, "/shop/get_shop_info")
        return orders.parse_unix_timestamp(shop.get("expire_time"))

    def parse_webhook(self, request: Request, seller: Seller | None) -> WebhookEvent:
        signed_message = f"{get_settings().base_url}{request.path}|".encode() + request.get_data()
        expected = client.compute_signature(
            client.get_settings().push_key or client.get_settings().partner_key, signed_message
        )
        push = json.loads(request.get_data())
        if push["code"] == 0:  # the console's URL check, sent before a key exists
            return WebhookEvent()
        if not is_matching_secret(expected, request.headers.get("Authorization", "")):
            raise InvalidSignatureError
        data = push.get("data") or {}
        shop_id = str(push.get("shop_id") or data.get("shop_id"))
        if push["code"] in _ORDER_PUSH_CODES:
            number = data.get("ordersn") or data["order_sn"]
            if _ORDER_NUMBER_PATTERN.fullmatch(number):
                return WebhookEvent(shop_id, [OrderReference(number)])
        if push["code"] == _PUSH_CODE_EXPIRING:
            shop_ids = map(str, data.get("shop_expire_soon") or ())
            return WebhookEvent(expiring_seller_ids=sorted(set(shop_ids)))
        return (
            WebhookEvent(shop_id, access_changed=True)
            if push["code"] == _PUSH_CODE_REVOKED
            else WebhookEvent()
        )

    def list_orders(self, seller: Seller, window: TimeWindow, cursor: str | None) -> OrderPage:
        def fetch_page(position: Position) -> Page[str]:
            page = client.get_json(
                seller,
                "/order/get_order_list",
                time_range_field="create_time" if window.by_creation else "update_time",
                time_from=int(window.start.timestamp()),
                time_to=int(window.end.timestamp()) + 1,
                page_size=100,
                cursor=position.token,
                request_order_status_pending="true",
            )
            numbers = [order["order_sn"] for order in page.get("order_list") or ()]
            return Page(numbers, next_token=page.get("next_cursor"), has_more=page["more"])

        listing = Listing(fetch_page=fetch_page, get_key=str, mode=PagingMode.TOKEN)
        return listing.fetch_order_page(cursor, OrderReference)

    def fetch_orders(self, seller: Seller, keys: Sequence[str]) -> list[OrderReference]:
        details = _get_or_empty(
            seller,
            "/order/get_order_detail",
            order_sn_list=",".join(keys),
            response_optional_fields=",".join(orders.OPTIONAL_FIELDS),
            request_order_status_pending="true",
        )
        release_times: dict[str, int] = {}
        return [
            OrderReference(
                order["order_sn"], payload=_fetch_order_payload(seller, order, release_times)
            )
            for order in details.get("order_list") or ()
        ]

    def get_recheck_delay(self, order: OrderVersion, now: datetime) -> timedelta | None:
        """Refetch until there are a tracking number and a payout, which modify no order."""
        if order.status is OrderStatus.WAITING_PICKUP and not order.shipment.tracking_code:
            return timedelta(minutes=30)
        awaits_payout = order.original_status == "COMPLETED" and not order.release_at
        is_recent = order.occurred_at and now - order.occurred_at < _PAYOUT_RECHECK_PERIOD
        return timedelta(days=1) if awaits_payout and is_recent else None


def _add_seller_name(seller: Seller) -> Seller:
    with suppress(UpstreamError):  # the name is optional; keep the tokens
        return replace(seller, name=client.get_json(seller, "/shop/get_shop_info").get("shop_name"))
    return seller


def _fetch_order_payload(seller: Seller, order: Json, release_times: dict[str, int]) -> Json:
    """Add the escrow and tracking details to `order`.

    Only the escrow has the seller's voucher, so it is required for a paid order: without it the
    total would be too high.
    """
    number, status = order["order_sn"], order.get("order_status")
    get_json = _get_or_empty if status in _STATUSES_WITHOUT_ESCROW else client.get_json
    payload: Json = {
        "order": order,
        "escrow": get_json(seller, "/payment/get_escrow_detail", order_sn=number),
    }
    if status not in _STATUSES_WITHOUT_TRACKING:
        packages = order.get("package_list") or []
        package_number = packages[0]["package_number"] if len(packages) > 1 else None
        path = "/logistics/get_tracking_number"
        payload["tracking"] = _get_or_empty(
            seller, path, order_sn=number, package_number=package_number
        )
    if status == "COMPLETED":
        with suppress(UpstreamError):  # the date is optional, and the order is rechecked
            for start, end in _RELEASE_WINDOWS_SECONDS:
                if number not in release_times:
                    completed_at = order["update_time"]
                    release_times |= _fetch_release_times(
                        seller, completed_at + start, completed_at + end
                    )
        payload["release_time"] = release_times.get(number)
    return payload


def _fetch_release_times(seller: Seller, start: int, end: int) -> dict[str, int]:
    """Return the Unix times of the payouts between `start` and `end`, by order number."""

    def fetch_page(position: Position) -> Page[Json]:
        page = client.get_json(
            seller,
            "/payment/get_escrow_list",
            release_time_from=start,
            release_time_to=min(end, int(clock.now().timestamp()) + 1),
            page_size=100,
            page_no=position.token or 1,
        )
        next_token = str(position.page_number + 1) if page["more"] else None
        return Page(page.get("escrow_list") or (), next_token=next_token, has_more=page["more"])

    listing = Listing(fetch_page=fetch_page, get_key=itemgetter("order_sn"), mode=PagingMode.TOKEN)
    return {row["order_sn"]: row["escrow_release_time"] for row in listing.fetch_all_rows()}


def _get_or_empty(seller: Seller, path: str, **params: str | None) -> Json:
    try:
        return client.get_json(seller, path, **params)
    except UnauthorizedError:
        raise
    except PermanentError:
        return {}
