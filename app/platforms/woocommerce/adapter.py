"""WooCommerce's key authorization flow, webhooks and order fetching."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from operator import itemgetter
from urllib.parse import urlencode

from werkzeug import Request

from app.core.http.errors import PermanentError
from app.platforms.adapter_helpers import verify_signature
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
from app.platforms.pagination import Listing, PagingMode
from app.platforms.woocommerce import client, orders, stock

PAGE_SIZE = 50
_STATUS_FILTERS = ("any", "trash")  # "any" excludes trashed orders
_ONE_SECOND = timedelta(seconds=1)


class WooCommerceAdapter(Adapter):
    grants_by_callback = True
    setup_endpoint = "store_connections.connect_woocommerce"
    webhooks_endpoint = "store_connections.show_webhook_setup"
    max_window = timedelta(days=30)
    can_delete_orders = True

    parse_order = staticmethod(orders.parse_order)
    fetch_stock = staticmethod(stock.fetch_stock)

    def build_authorization_url(self, authorization: AuthorizationRequest) -> str:
        query = {
            "app_name": "Lojaviva",
            "scope": "read",
            "user_id": authorization.state,
            "return_url": authorization.return_url,
            "callback_url": authorization.grant_url,
        }
        root = client.get_site_root(authorization.store_url or "")
        return f"{root}/wc-auth/v1/authorize?{urlencode(query)}"

    def get_authorization_state(self, request: Request) -> str:
        return str(json.loads(request.get_data())["user_id"])

    def is_authorization_declined(self, request: Request) -> bool:
        return request.args.get("success") != "1"

    def exchange_grant(self, authorization: AuthorizationRequest, request: Request) -> list[Seller]:
        grant = json.loads(request.get_data())
        key, secret = grant["consumer_key"], grant["consumer_secret"]
        if not (client.KEY_PATTERN.fullmatch(key) and client.SECRET_PATTERN.fullmatch(secret)):
            raise PermanentError("bad_keys")
        return [client.build_seller(authorization.store_url or "", key, secret)]

    def parse_webhook(self, request: Request, seller: Seller | None) -> WebhookEvent:
        if not seller:
            raise InvalidSignatureError
        if request.get_data().startswith(b"webhook_id="):  # the ping, which is unsigned
            return WebhookEvent()
        verify_signature(request, "X-WC-Webhook-Signature", seller.webhook_secret)
        if request.headers.get("X-WC-Webhook-Resource") != "order":
            return WebhookEvent()
        body = json.loads(request.get_data())
        # A deletion has only the id, and the legacy format nests the order under `order`.
        key = str(int(body.get("order", body)["id"]))
        is_complete = "date_modified_gmt" in body and not body.get("refunds")
        return WebhookEvent(seller.id, [OrderReference(key, payload=body if is_complete else None)])

    def list_orders(self, seller: Seller, window: TimeWindow, cursor: str | None) -> OrderPage:
        prefix = "" if window.by_creation else "modified_"
        query = {
            f"{prefix}after": _format_date_bound(window.start - _ONE_SECOND),
            f"{prefix}before": _format_date_bound(window.end + _ONE_SECOND),
            "dates_are_gmt": "true",
            "per_page": PAGE_SIZE,
            "_fields": orders.FIELDS,
        }
        return Listing(
            fetch_page=lambda position: client.fetch_page(
                seller, "/orders", query | {"status": position.filter, "page": position.page_number}
            ),
            get_key=itemgetter("id"),
            mode=PagingMode.PAGE_NUMBER,
            filters=_STATUS_FILTERS,
        ).fetch_order_page(cursor, _to_order_reference)

    def fetch_orders(self, seller: Seller, keys: Sequence[str]) -> list[OrderReference]:
        [key] = keys
        try:
            response = client.get_resource(seller, f"/orders/{key}", {"_fields": orders.FIELDS})
        except PermanentError as error:
            if error.code == "not_found":
                return []
            raise
        order = response.json()
        if order["refunds"]:
            order["refund_details"] = client.fetch_all_records(
                partial(client.fetch_page, seller), f"/orders/{key}/refunds", orders.REFUND_FIELDS
            )
        return [OrderReference(key, payload=order)]


def _to_order_reference(order: Json) -> OrderReference:
    if refunds := order.get("refunds"):  # only the refunds endpoint separates goods from freight
        change_token = f"{order['date_modified_gmt']} {order['status']} {len(refunds)}"
        return OrderReference(str(order["id"]), change_token)
    return OrderReference(str(order["id"]), payload=order)


def _format_date_bound(timestamp: datetime) -> str:
    """Format an exclusive bound with no offset, since WooCommerce would add the store's to it."""
    return f"{timestamp.astimezone(UTC):%Y-%m-%dT%H:%M:%S}"
