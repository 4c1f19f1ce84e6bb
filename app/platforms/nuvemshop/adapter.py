"""Nuvemshop's OAuth flow, webhooks and order fetching."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from operator import itemgetter
from urllib.parse import urlencode

from werkzeug import Request

from app.core.http.errors import UpstreamError
from app.platforms.adapter_helpers import (
    MALFORMED_JSON_ERRORS,
    strip_webhook_key,
    verify_signature,
)
from app.platforms.base import (
    Adapter,
    AuthorizationRequest,
    Json,
    OrderPage,
    OrderReference,
    PrivacyRequest,
    Seller,
    TimeWindow,
    WebhookEvent,
)
from app.platforms.nuvemshop import client, orders, stock
from app.platforms.pagination import Listing, PagingMode

MAX_OFFSET = 10_000
WEBHOOK_EVENTS = (
    *("order/created", "order/updated", "order/paid", "order/packed", "order/fulfilled"),
    *("order/edited", "order/cancelled", "app/uninstalled", "app/suspended", "app/resumed"),
)
# Older documentation says that "any" payment status means only authorized, pending and paid.
_PAYMENT_STATUS_FILTERS = ("any", "refunded", "voided", "abandoned")
_FULFILLMENT_PARAMS = {"aggregates": "fulfillment_orders"}


class NuvemshopAdapter(Adapter):
    max_window = timedelta(days=30)

    parse_order = staticmethod(orders.parse_order)
    fetch_stock = staticmethod(stock.fetch_stock)

    def is_configured(self) -> bool:
        return bool(client.get_settings().app_id and client.get_settings().client_secret)

    def build_authorization_url(self, authorization: AuthorizationRequest) -> str:
        """Omit the scopes and the redirect URL, which are configured on the app."""
        settings = client.get_settings()
        query = urlencode({"state": authorization.state})
        return f"{settings.apps_url}/{settings.app_id}/authorize?{query}"

    def exchange_grant(self, authorization: AuthorizationRequest, request: Request) -> list[Seller]:
        if not (code := request.args.get("code")):
            return []
        grant = client.request_token(code)
        seller = Seller(str(grant["user_id"]), {"access_token": grant["access_token"]})
        # The name is optional; keep the token.
        with suppress(UpstreamError, *MALFORMED_JSON_ERRORS):
            name = client.send_request(seller, "GET", "/store").json()["name"]
            seller = replace(seller, name=client.get_localized_text(name))
        return [seller]

    def subscribe_webhooks(self, seller: Seller, webhook_url: str) -> None:
        url = strip_webhook_key(webhook_url)
        response = client.send_request(
            seller, "GET", "/webhooks", params={"per_page": client.PAGE_SIZE}
        )
        subscribed_events = {
            hook["event"] for hook in (response.json() if response.ok else ()) if hook["url"] == url
        }
        for event in WEBHOOK_EVENTS:
            if event not in subscribed_events:
                client.send_request(seller, "POST", "/webhooks", json={"event": event, "url": url})

    def parse_webhook(self, request: Request, seller: Seller | None) -> WebhookEvent:
        """Set no change token: successive changes have identical bodies, and each needs a fetch."""
        secret = client.get_settings().client_secret
        verify_signature(request, "x-linkedstore-hmac-sha256", secret, is_hex=True)
        body = json.loads(request.get_data())
        store_id, event = str(body["store_id"]), body.get("event", "")
        if event.startswith("order/"):
            return WebhookEvent(store_id, [OrderReference(str(int(body["id"])))])
        if event.startswith("app/"):
            return WebhookEvent(store_id, access_changed=True)
        # Privacy webhooks have no `event`, and differ only in their keys.
        is_store_erasure = event == "store/redact" or body.keys() == {"store_id"}
        return WebhookEvent(
            store_id, privacy_request=PrivacyRequest.from_webhook_body(body, is_store_erasure)
        )

    def list_orders(self, seller: Seller, window: TimeWindow, cursor: str | None) -> OrderPage:
        field = "created" if window.by_creation else "updated"
        bounds = {"min": window.start, "max": window.end + timedelta(seconds=1)}
        query = {
            f"{field}_at_{end}": timestamp.isoformat(timespec="seconds")
            for end, timestamp in bounds.items()
        }
        query |= _FULFILLMENT_PARAMS
        return Listing(
            fetch_page=lambda position: client.fetch_page(
                seller,
                "/orders",
                payment_status=position.filter,
                page=position.page_number,
                **query,
            ),
            get_key=itemgetter("id"),
            mode=PagingMode.PAGE_NUMBER,
            filters=_PAYMENT_STATUS_FILTERS,
            page_size=client.PAGE_SIZE,
            max_offset=MAX_OFFSET,
        ).fetch_order_page(cursor, _to_order_reference)

    def fetch_orders(self, seller: Seller, keys: Sequence[str]) -> list[OrderReference]:
        [key] = keys
        response = client.send_request(seller, "GET", f"/orders/{key}", params=_FULFILLMENT_PARAMS)
        if not response.ok:
            return []
        order = response.json()
        if _is_partly_refunded(order):
            order["history"] = {
                part: _fetch_history(seller, key, part) for part in ("values", "editions")
            }
        return [OrderReference(key, payload=order)]


def _to_order_reference(order: Json) -> OrderReference:
    if _is_partly_refunded(order):  # the refunded amount is only in its history
        return OrderReference(str(order["id"]), order.get("updated_at"))
    return OrderReference(str(order["id"]), payload=order)


def _is_partly_refunded(order: Json) -> bool:
    return order.get("payment_status") == "partially_refunded"


def _fetch_history(seller: Seller, key: str, part: str) -> list[Json]:
    response = client.send_request(seller, "GET", f"/orders/{key}/history/{part}")
    return response.json() if response.ok else []
