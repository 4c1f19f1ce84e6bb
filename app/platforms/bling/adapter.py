"""Bling's OAuth flow, webhooks and order listing."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache, partial
from operator import itemgetter
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from werkzeug import Request

from app.core import clock
from app.core.http.errors import TransientError
from app.platforms.adapter_helpers import verify_signature
from app.platforms.base import (
    Adapter,
    AuthorizationRequest,
    Json,
    OrderPage,
    OrderReference,
    Seller,
    TimeWindow,
    WebhookEvent,
)
from app.platforms.bling import client, orders, stock
from app.platforms.bling.classification import STANDARD_STATUS_NAMES
from app.platforms.pagination import Listing, PagingMode
from app.platforms.spreadsheets.layout import BRASILIA_TIME_ZONE

_SCOPED_PATHS = ("/pedidos/vendas", "/canais-venda", "/situacoes/modulos", "/produtos")
_SCOPE_CHECK_DELAY_SECONDS = 0.7


class BlingAdapter(Adapter):
    can_delete_orders = True
    has_time_of_sale = False
    # Bling blocks an IP address for an hour after 20 token requests in 60 seconds, and any 60
    # seconds span at most two windows.
    token_request_rate = "9/minute"

    parse_order = staticmethod(orders.parse_order)
    fetch_stock = staticmethod(stock.fetch_stock)

    def is_configured(self) -> bool:
        return all(client.get_app_keys(None))

    def get_request_interval(self) -> timedelta:
        return timedelta(milliseconds=client.get_settings().request_interval_ms)

    def build_authorization_url(self, authorization: AuthorizationRequest) -> str:
        """Bling takes the redirect URL and the scopes from the app's registration."""
        client_id, _secret = client.get_app_keys(authorization.app_keys)
        query = {"response_type": "code", "client_id": client_id, "state": authorization.state}
        return f"{client.get_settings().consent_url}?{urlencode(query)}"

    def exchange_grant(self, authorization: AuthorizationRequest, request: Request) -> list[Seller]:
        if not (code := request.args.get("code")):
            return []
        seller = client.request_tokens(
            "", authorization.app_keys, grant_type="authorization_code", code=code
        )
        company = client.get_data(seller, "/empresas/me/dados-basicos")
        _check_scopes(seller)
        return [replace(seller, id=str(company["id"]), name=company.get("nome"))]

    def refresh_credentials(self, seller: Seller) -> Seller:
        token = seller.credentials["refresh_token"]
        return client.request_tokens(
            seller.id, seller.app_keys, grant_type="refresh_token", refresh_token=token
        )

    def parse_webhook(self, request: Request, seller: Seller | None) -> WebhookEvent:
        """Take only the order id, because events arrive in any order."""
        _client_id, secret = client.get_app_keys(seller.app_keys if seller else None)
        verify_signature(request, "X-Bling-Signature-256", secret, is_hex=True, prefix="sha256=")
        body = json.loads(request.get_data())
        if not body["event"].startswith("order."):
            return WebhookEvent()
        return WebhookEvent(str(body["companyId"]), [OrderReference(str(int(body["data"]["id"])))])

    def list_orders(self, seller: Seller, window: TimeWindow, cursor: str | None) -> OrderPage:
        prefix, time_format = (
            ("data", "%Y-%m-%d") if window.by_creation else ("dataAlteracao", "%Y-%m-%d %H:%M:%S")
        )
        params = {
            prefix + suffix: timestamp.astimezone(ZoneInfo(BRASILIA_TIME_ZONE)).strftime(
                time_format
            )
            for suffix, timestamp in (("Inicial", window.start), ("Final", window.end))
        }
        listing = Listing(
            fetch_page=partial(client.fetch_page, seller, "/pedidos/vendas", params),
            get_key=itemgetter("id"),
            mode=PagingMode.PAGE_NUMBER,
        )
        return listing.fetch_order_page(cursor, _to_reference)

    def fetch_orders(self, seller: Seller, keys: Sequence[str]) -> list[OrderReference]:
        [key] = keys
        requested_at = clock.now()
        if not (order := client.get_data(seller, f"/pedidos/vendas/{int(key)}")):
            return []
        channel_id, status_id = orders.get_id(order, "loja"), orders.get_id(order, "situacao")
        is_custom_status = status_id and status_id not in STANDARD_STATUS_NAMES
        payload = {
            "order": order,
            "company_id": seller.id,
            "fetched_at": requested_at.isoformat(),
            "channel": channel_id and _fetch_definition(seller, f"/canais-venda/{channel_id}"),
            "status": is_custom_status and _fetch_definition(seller, f"/situacoes/{status_id}"),
        }
        return [replace(_to_reference(order), payload=payload)]


def _to_reference(order: Json) -> OrderReference:
    """Bling reports no modification time, so the change token is made of the listed fields."""
    fields = [order.get(name) for name in ("total", "data", "dataSaida", "numeroLoja")]
    fields += [orders.get_id(order, "situacao"), orders.get_id(order, "loja")]
    return OrderReference(str(order["id"]), json.dumps(fields))


def _check_scopes(seller: Seller) -> None:
    """Raise `UnauthorizedError` if a scope is missing, while the user is there to add it."""
    for path in _SCOPED_PATHS:
        time.sleep(
            min(client.get_settings().request_interval_ms / 1000, _SCOPE_CHECK_DELAY_SECONDS)
        )
        with suppress(TransientError):
            client.get_data(seller, path)


def _fetch_definition(seller: Seller, path: str) -> Json | None:
    """Return a sales channel or a custom status, or None if it was deleted."""
    hour = clock.now().replace(minute=0, second=0, microsecond=0)
    definitions = _get_definition_cache(seller.credentials["access_token"], hour)
    if path not in definitions:
        definitions[path] = client.get_data(seller, path)
    return definitions[path]


@lru_cache(maxsize=1024)
def _get_definition_cache(access_token: str, hour: datetime) -> dict[str, Json | None]:
    return {}
