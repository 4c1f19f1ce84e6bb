"""Mercado Livre's OAuth flow, webhooks and order fetching."""

import base64
import hashlib
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from operator import itemgetter
from urllib.parse import urlencode

from werkzeug import Request

from app.core.http.errors import UpstreamError
from app.platforms.adapter_helpers import MALFORMED_JSON_ERRORS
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
from app.platforms.mercadolivre import client, orders, stock
from app.platforms.pagination import Listing, Page, PagingMode, Position, parse_total
from app.platforms.types import OrderStatus, OrderVersion

PAGE_SIZE = 50
MAX_OFFSET = 10_000
_RESOURCE_PATTERN = re.compile(r"/(orders|shipments)/([0-9]{1,20})")
_SHIPMENT_KEY_PREFIX = "shipment:"
_PAYOUT_FIELDS = ("transaction_details", "money_release_date", "money_release_status")
_FINAL_SHIPMENT_STATUSES = (OrderStatus.DELIVERED, OrderStatus.RETURNED)


class MercadoLivreAdapter(Adapter):
    parse_order = staticmethod(orders.parse_order)
    fetch_stock = staticmethod(stock.fetch_stock)

    def is_configured(self) -> bool:
        return bool(client.get_settings().client_id and client.get_settings().client_secret)

    def build_authorization_url(self, authorization: AuthorizationRequest) -> str:
        challenge = base64.urlsafe_b64encode(
            hashlib.sha256(authorization.verifier.encode()).digest()
        )
        query = {
            "response_type": "code",
            "client_id": client.get_settings().client_id,
            "redirect_uri": authorization.return_url,
            "state": authorization.state,
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        return f"{client.get_settings().consent_url}?{urlencode(query)}"

    def exchange_grant(self, authorization: AuthorizationRequest, request: Request) -> list[Seller]:
        if not (code := request.args.get("code")):
            return []
        seller = client.request_tokens(
            grant_type="authorization_code",
            code=code,
            redirect_uri=authorization.return_url,
            code_verifier=authorization.verifier,
        )
        with suppress(UpstreamError):  # the name is optional; keep the tokens
            seller = replace(seller, name=client.get_json(seller, "/users/me").get("nickname"))
        return [seller]

    def refresh_credentials(self, seller: Seller) -> Seller:
        token = seller.credentials["refresh_token"]
        return client.request_tokens(grant_type="refresh_token", refresh_token=token)

    def parse_webhook(self, request: Request, seller: Seller | None) -> WebhookEvent:
        """Take only ids from the body, which is unsigned."""
        body = json.loads(request.get_data())
        if str(body["application_id"]) != client.get_settings().client_id:
            raise InvalidSignatureError
        if not (resource := _RESOURCE_PATTERN.fullmatch(body["resource"])):
            return WebhookEvent()
        key = resource[2] if resource[1] == "orders" else _SHIPMENT_KEY_PREFIX + resource[2]
        return WebhookEvent(str(body["user_id"]), [OrderReference(key)])

    def list_orders(self, seller: Seller, window: TimeWindow, cursor: str | None) -> OrderPage:
        """List in two passes, because an unfiltered search may omit cancelled orders."""
        query = _build_date_filters(window) | {
            "seller": seller.id,
            "sort": "date_asc",
            "limit": PAGE_SIZE,
        }

        def fetch_page(position: Position) -> Page[Json]:
            params = query | {"offset": position.offset, "order.status": position.filter or None}
            page = client.get_json(seller, "/orders/search", params)
            return Page(page["results"], parse_total((page.get("paging") or {}).get("total")))

        return Listing(
            fetch_page=fetch_page,
            get_key=itemgetter("id"),
            mode=PagingMode.OFFSET,
            filters=("", "cancelled"),
            page_size=PAGE_SIZE,
            max_offset=MAX_OFFSET,
        ).fetch_order_page(cursor, _to_order_reference)

    def fetch_orders(self, seller: Seller, keys: Sequence[str]) -> list[OrderReference]:
        [key] = keys
        ids = (
            _fetch_shipment_order_ids(seller, key.removeprefix(_SHIPMENT_KEY_PREFIX))
            if _SHIPMENT_KEY_PREFIX in key
            else [key]
        )
        return [
            OrderReference(order_id, payload=payload)
            for order_id in ids
            if (payload := _fetch_order_payload(seller, order_id))
        ]

    def get_recheck_delay(self, order: OrderVersion, now: datetime) -> timedelta | None:
        """Refetch until delivery and payout, since neither modifies the order."""
        if order.status not in (OrderStatus.READY_TO_SHIP, OrderStatus.DELIVERED):
            return None
        if order.status is OrderStatus.DELIVERED or (
            order.shipment.status in _FINAL_SHIPMENT_STATUSES
        ):
            return _get_payout_recheck_delay(order, now)
        awaits_dispatch = (
            order.shipment.occurred_at and order.shipment.status != OrderStatus.SHIPPED
        )
        return timedelta(minutes=30) if awaits_dispatch else timedelta(hours=6)


def _get_payout_recheck_delay(order: OrderVersion, now: datetime) -> timedelta | None:
    if order.release_at and order.net_estimated:
        return max(order.release_at - now, timedelta(days=1))
    # An exchange has no total, and so no net, until the order that it replaces is cancelled.
    return timedelta(days=1 if order.total_cents == 0 else 7) if order.net_cents is None else None


def _to_order_reference(order: Json) -> OrderReference:
    change_token = f"{order.get('last_updated')} {order.get('date_last_updated')}"
    return OrderReference(str(order["id"]), change_token)


def _build_date_filters(window: TimeWindow) -> Json:
    """Widen `window` to whole hours, because the API ignores minutes."""
    field = "order.date_created" if window.by_creation else "order.date_last_updated"
    hours = {"from": window.start, "to": window.end + timedelta(hours=1)}
    return {
        f"{field}.{side}": timestamp.replace(minute=0, second=0, microsecond=0).isoformat(
            timespec="milliseconds"
        )
        for side, timestamp in hours.items()
    }


def _fetch_order_payload(seller: Seller, order_id: str) -> Json | None:
    order = client.get_json_or_none(seller, f"/orders/{order_id}")
    if not order or not _is_sold_by(seller, order):
        return None
    payload = {
        "order": order,
        "discounts": client.get_json_or_none(seller, f"/orders/{order_id}/discounts"),
        "payments": _fetch_payments(seller, order),
    }
    if orders.is_exchange(order):
        payload["replaced_status"] = _fetch_replaced_order_status(seller, order)
    return payload | _fetch_shipment_payload(seller, order)


def _fetch_shipment_payload(seller: Seller, order: Json) -> Json:
    shipment_id = str((order.get("shipping") or {}).get("id") or "")
    path, headers = f"/shipments/{shipment_id}", {"x-format-new": "true"}
    shipment = shipment_id and client.get_json_or_none(seller, path, headers)
    if not shipment:
        return {}
    payload = {"shipment": shipment}
    if shipment.get("status") in ("pending", "handling", "ready_to_ship"):
        payload["sla"] = client.get_json_or_none(seller, f"{path}/sla")
    if orders.is_handover_ambiguous(shipment):
        payload["history"] = client.get_json_or_none(seller, f"{path}/history", headers)
    # The orders of a cart share one freight charge, which is assigned to the lowest order id.
    pack_order_ids = _fetch_shipment_order_ids(seller, shipment_id) if order.get("pack_id") else []
    if not order.get("pack_id") or str(order["id"]) == min(pack_order_ids, default=""):
        payload["costs"] = client.get_json_or_none(seller, f"{path}/costs", headers)
    elif pack_order_ids:
        payload["costs"] = {"senders": []}
    return payload


def _fetch_payments(seller: Seller, order: Json) -> list[Json] | None:
    """Return the payout fields of the approved payments, or None if Mercado Pago fails.

    Its failure must not delay the order, which `get_recheck_delay` fetches again.
    """
    approved = [p for p in order.get("payments") or () if p.get("status") == "approved"]
    try:
        payments = [client.fetch_payment(seller, int(payment["id"])) for payment in approved]
        return [{name: payment.get(name) for name in _PAYOUT_FIELDS} for payment in payments]
    except (UpstreamError, *MALFORMED_JSON_ERRORS):
        return None


def _fetch_replaced_order_status(seller: Seller, order: Json) -> str | None:
    """Return the status of the order that exchange `order` replaces, or None if it is not found.

    Only the buyer's claim links the two, and reading claims needs an optional app permission.
    """
    query = {"player_role": "complainant", "player_user_id": (order.get("buyer") or {}).get("id")}
    try:
        claims = client.get_json(seller, "/post-purchase/v1/claims/search", query)
        for claim in claims["data"]:
            changes = client.get_json_or_none(
                seller, f"/post-purchase/v1/claims/{int(claim['id'])}/changes"
            )
            for change in (changes or {}).get("data") or ():
                if any(new["id"] == order["id"] for new in change.get("new_orders_ids") or ()):
                    path = f"/orders/{int(change['resource_id'])}"
                    return str(client.get_json(seller, path)["status"])
    except UpstreamError as error:
        if error.code not in ("app_refused", "forbidden", "http_400", "http_404"):
            raise
    return None


def _is_sold_by(seller: Seller, order: Json) -> bool:
    """Exclude the seller's own purchases, which the same token can read."""
    sold_by, bought_by = ((order.get(side) or {}).get("id") for side in ("seller", "buyer"))
    return str(sold_by) == seller.id if sold_by else str(bought_by) != seller.id


def _fetch_shipment_order_ids(seller: Seller, shipment_id: str) -> list[str]:
    entries = client.get_json_or_none(
        seller, f"/shipments/{shipment_id}/orders", {"X-New-Domain": "true"}
    )
    return [str(entry["order_id"]) for entry in entries or ()]
