"""Shopify's OAuth flow, webhooks and order listing."""

import hmac
import json
from collections.abc import Sequence
from datetime import UTC, timedelta
from operator import itemgetter
from urllib.parse import quote, urlencode, urlsplit

from werkzeug import Request

from app.core.http.errors import PermanentError, UnauthorizedError
from app.core.secrets import is_matching_secret
from app.platforms.adapter_helpers import strip_webhook_key, verify_signature
from app.platforms.base import (
    Adapter,
    AppKeys,
    AuthorizationRequest,
    Json,
    OrderPage,
    OrderReference,
    PrivacyRequest,
    Seller,
    TimeWindow,
    WebhookEvent,
)
from app.platforms.pagination import Listing, Page, PagingMode, Position
from app.platforms.shopify import client, orders, stock
from app.platforms.shopify.own_app import SCOPES

WEBHOOK_TOPICS = ("ORDERS_CREATE", "ORDERS_UPDATED", "APP_UNINSTALLED")
_PRIVACY_TOPICS = ("customers/data_request", "customers/redact", "shop/redact")
_LIST_ORDERS_QUERY = """
query Changes($filter: String, $sort: OrderSortKeys, $after: String) {
  orders(first: 250, query: $filter, sortKey: $sort, after: $after) {
    pageInfo { hasNextPage endCursor }
    nodes { id updatedAt }
  }
}
"""
_SUBSCRIPTIONS_QUERY = (
    "query Subscriptions { webhookSubscriptions(first: 100) { nodes { topic uri } } }"
)
_SUBSCRIBE_MUTATION = """
mutation Subscribe($topic: WebhookSubscriptionTopic!, $to: WebhookSubscriptionInput!) {
  webhookSubscriptionCreate(topic: $topic, webhookSubscription: $to) { userErrors { message } }
}
"""


class ShopifyAdapter(Adapter):
    setup_endpoint = "store_connections.connect_shopify"
    invalid_signature_status = 401  # required by Shopify's app review
    backfill_period = timedelta(days=60)  # the limit of the `read_orders` scope
    max_window = timedelta(days=30)
    batch_size = orders.BATCH_SIZE
    can_delete_orders = True

    fetch_orders = staticmethod(orders.fetch_orders)
    parse_order = staticmethod(orders.parse_order)
    fetch_stock = staticmethod(stock.fetch_stock)

    def is_configured(self) -> bool:
        return bool(client.get_settings().client_id and client.get_settings().client_secret)

    def build_authorization_url(self, authorization: AuthorizationRequest) -> str:
        """`authorization.store_url` must be the store's myshopify.com URL."""
        query = {
            "client_id": client.get_settings().client_id,
            "scope": ",".join(SCOPES),
            "redirect_uri": authorization.return_url,
            "state": authorization.state,
        }
        admin_url = client.build_admin_url(urlsplit(authorization.store_url or "").netloc)
        return f"{admin_url}/oauth/authorize?{urlencode(query)}"

    def exchange_grant(self, authorization: AuthorizationRequest, request: Request) -> list[Seller]:
        if not (code := request.args.get("code")):
            return []
        signed_params = [
            pair for pair in request.args.items() if pair[0] not in ("hmac", "signature")
        ]
        signed_message = urlencode(sorted(signed_params), quote_via=quote)
        expected = hmac.digest(
            client.get_settings().client_secret.encode(), signed_message.encode(), "sha256"
        )
        if not is_matching_secret(expected.hex(), request.args.get("hmac", "")):
            raise UnauthorizedError("bad_signature")
        return [client.request_tokens(request.args["shop"], None, code=code, expiring="1")]

    def exchange_app_keys(self, app_keys: AppKeys) -> list[Seller]:
        return [
            client.request_tokens(app_keys["address"], app_keys, grant_type="client_credentials")
        ]

    def refresh_credentials(self, seller: Seller) -> Seller:
        if seller.app_keys:  # the client credentials grant has no refresh token
            return self.exchange_app_keys(seller.app_keys)[0]
        token = seller.credentials["refresh_token"]
        return client.request_tokens(
            seller.id, None, grant_type="refresh_token", refresh_token=token
        )

    def subscribe_webhooks(self, seller: Seller, webhook_url: str) -> None:
        """Create missing subscriptions. Shopify deletes those that keep failing, so run daily."""
        # Without `updated_at`, Shopify would drop successive changes as duplicates.
        subscription = {
            "uri": webhook_url if seller.app_keys else strip_webhook_key(webhook_url),
            "includeFields": ["id", "updated_at"],
        }
        subscriptions = client.execute_query(seller, _SUBSCRIPTIONS_QUERY)["webhookSubscriptions"][
            "nodes"
        ]
        subscribed_topics = {
            hook["topic"] for hook in subscriptions if hook["uri"] == subscription["uri"]
        }
        for topic in (topic for topic in WEBHOOK_TOPICS if topic not in subscribed_topics):
            result = client.execute_query(seller, _SUBSCRIBE_MUTATION, topic=topic, to=subscription)
            if errors := result["webhookSubscriptionCreate"]["userErrors"]:
                raise PermanentError("webhook_refused", errors[0]["message"])

    def parse_webhook(self, request: Request, seller: Seller | None) -> WebhookEvent:
        """Take only the order id, because a redelivery can carry an outdated order."""
        keys = (seller and seller.app_keys) or client.get_settings().model_dump()
        verify_signature(request, "X-Shopify-Hmac-Sha256", keys["client_secret"])
        body, topic = json.loads(request.get_data()), request.headers["X-Shopify-Topic"]
        if topic in _PRIVACY_TOPICS:
            privacy_request = PrivacyRequest.from_webhook_body(
                body, is_store_erasure=topic == "shop/redact"
            )
            return WebhookEvent(body["shop_domain"], privacy_request=privacy_request)
        references: Sequence[OrderReference] = (
            [OrderReference(str(int(body["id"])))] if topic.startswith("orders/") else ()
        )
        store_domain = request.headers["X-Shopify-Shop-Domain"]
        return WebhookEvent(store_domain, references, access_changed=topic == "app/uninstalled")

    def list_orders(self, seller: Seller, window: TimeWindow, cursor: str | None) -> OrderPage:
        field = "created_at" if window.by_creation else "updated_at"
        start, end = (
            f"{timestamp.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
            for timestamp in (window.start, window.end)
        )
        date_filter = f"{field}:>='{start}' {field}:<='{end}'"

        def fetch_page(position: Position) -> Page[Json]:
            variables = {"filter": date_filter, "sort": field.upper(), "after": position.token}
            data = client.execute_query(seller, _LIST_ORDERS_QUERY, **variables)
            return client.parse_page(data["orders"])

        listing = Listing(fetch_page=fetch_page, get_key=itemgetter("id"), mode=PagingMode.TOKEN)
        return listing.fetch_order_page(
            cursor,
            lambda order: OrderReference(client.parse_global_id(order["id"]), order["updatedAt"]),
        )
