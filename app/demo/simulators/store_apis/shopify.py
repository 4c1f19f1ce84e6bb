"""Simulator of Shopify's OAuth, GraphQL Admin API and webhooks.

Queries are not parsed: they are dispatched on their root field.
"""

import base64
import hmac
import re
import time
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from flask import Response, abort, jsonify, request
from flask.typing import ResponseReturnValue

from app.demo.simulators.marketplaces.base import Line, Routes, Sale, abort_with_json
from app.demo.simulators.store_apis.base import StoreApiSimulator, compute_refunded_cents, is_paid
from app.demo.simulators.storefronts.base import StorefrontProduct

_BOUND_PATTERN = re.compile(r"(created|updated)_at:([<>])='([^']+)'")
_MAX_ORDER_AGE_SECONDS = 60 * 86400

Json = dict[str, Any]
_FINANCIAL_STATUSES = {"unpaid": "PENDING", "cancelled": "VOIDED", "returned": "REFUNDED"}
_PROTECTED_FIELDS = ("email", "phone", "billingAddress", "shippingAddress")


class ShopifyApiSimulator(StoreApiSimulator):
    name, slug = "Shopify", "shopify"
    app_id, app_secret = "invented-shopify-app", "invented-shopify-secret"
    seller_id = "emporio-inventado.myshopify.com"
    first_id = 5_000_000_000_000
    token_ttl_seconds = 3600
    withholds_buyers = False  # as for an app without access to protected customer data
    frozen = False
    is_same_organization = True  # as the app, which the client credentials grant requires

    def add_routes(self) -> None:
        admin = f"/{self.seller_id}/admin"
        self.app.add_url_rule(f"{admin}/oauth/authorize", "consent", methods=["GET", "POST"])
        views: Routes = [
            ("/oauth/access_token", self.handle_token),
            ("/api/2026-10/graphql.json", self.handle_graphql),
        ]
        self.register_routes(admin, "POST", views)
        self.app.add_url_rule("/meta.json", "meta", lambda: {"myshopify_domain": self.seller_id})
        self.scope = "read_orders,read_products,read_inventory"

    def build_environment(self, url: str) -> dict[str, str]:
        return {
            "LOJAVIVA_SHOPIFY_CLIENT_ID": self.app_id,
            "LOJAVIVA_SHOPIFY_CLIENT_SECRET": self.app_secret,
            "LOJAVIVA_SHOPIFY_ADMIN_URL": f"{url}/{{shop}}/admin",
        }

    def grant_authorization(self, params: dict[str, str]) -> tuple[str, dict[str, str]]:
        if params.get("client_id") != self.app_id:
            abort(400)
        self.scope = params["scope"]
        host = base64.b64encode(f"{self.seller_id}/admin".encode()).decode()
        return_params = {"code": self.create_code(params), "host": host, "shop": self.seller_id}
        return_params |= {"state": params["state"], "timestamp": str(int(time.time()))}
        message = urlencode(return_params).encode()
        signature = hmac.new(self.app_secret.encode(), message, "sha256").hexdigest()
        return params["redirect_uri"], return_params | {"hmac": signature}

    def build_webhook(self, topic: str, sale: Sale) -> dict[str, Any]:
        return self.build_event(
            "orders/updated", id=int(sale.id), updated_at=sale.updated_at.isoformat()
        )

    def build_event(self, topic: str, **body: Any) -> dict[str, Any]:
        options = self.build_signed_webhook("X-Shopify-Hmac-Sha256", body, self.app_secret)
        options["headers"] |= {"X-Shopify-Topic": topic, "X-Shopify-Shop-Domain": self.seller_id}
        return options

    def handle_token(self) -> ResponseReturnValue:
        form = request.form
        if (form["client_id"], form["client_secret"]) != (self.app_id, self.app_secret):
            abort_with_json(400, error="invalid_client")
        if form.get("grant_type") == "client_credentials":
            if not self.is_same_organization:
                abort_with_json(400, error="shop_not_permitted")
            token = self.create_tokens()["access_token"]
            return {
                "access_token": token,
                "scope": self.scope,
                "expires_in": self.token_ttl_seconds,
            }
        if form.get("grant_type") == "refresh_token":
            if not self.consume_refresh_token(form["refresh_token"]):
                abort_with_json(401, error="invalid_request")
        elif not self.consume_code(form["code"]) or form.get("expiring") != "1":
            abort_with_json(400, error="invalid_request")
        return self.create_tokens() | {"scope": self.scope, "expires_in": self.token_ttl_seconds}

    def consume_refresh_token(self, token: str) -> bool:
        """Keep `token` valid until its replacement is used, as Shopify does."""
        with self.lock:
            if is_valid := super().consume_refresh_token(token):
                self._refresh_tokens = {token}
        return is_valid

    def handle_graphql(self) -> ResponseReturnValue:
        if not self.is_token_valid(request.headers.get("X-Shopify-Access-Token", "")):
            abort_with_json(401, errors="[API] Invalid API key or access token")
        if self.frozen:
            abort_with_json(402, errors="Unavailable Shop")
        text, variables = request.json["query"], request.json["variables"]
        root = re.findall(r"\{\s*(\w+)", text)[0]
        sizes = [int(size) for size in re.findall(r"first: (\d+)", text)]
        # Each line item costs four points: itself, its product and two for its price.
        if max(sizes, default=0) > 250 or (
            root == "nodes" and len(variables["ids"]) * sizes[-1] > 250
        ):
            return {"errors": [{"extensions": {"code": "MAX_COST_EXCEEDED"}}]}
        body: dict[str, Any] = {"data": {root: self._resolve_field(root, variables, sizes)}}
        if root == "nodes" and self.withholds_buyers:
            body["errors"] = redact_buyers(body["data"]["nodes"])
        return body

    def _resolve_field(self, root: str, variables: dict[str, Any], sizes: list[int]) -> object:
        after = variables.get("after")
        match root:
            case "orders":
                return paginate_nodes(self._search_orders(variables["filter"]), sizes[0], after)
            case "nodes":
                return [self._find_order(gid, sizes[-1]) for gid in variables["ids"]]
            case "order":
                return self._find_order(variables["id"], sizes[0], after)
            case "productVariants":
                return paginate_nodes(serialize_variants(self.catalog), sizes[0], after)
            case "webhookSubscriptions":
                return {"nodes": self.subscriptions}
        hook = {"topic": variables["topic"], "uri": variables["to"]["uri"]}
        if hook in self.subscriptions:
            return {"userErrors": [{"message": "Address for this topic has already been taken"}]}
        self.subscriptions.append(hook)
        self.webhook_url = hook["uri"]
        return {"userErrors": []}

    def _find_order(self, gid: str, lines: int, after: str | None = None) -> dict[str, Any] | None:
        sale = self.sales.get(gid.removeprefix("gid://shopify/Order/"))
        if not sale or not _is_recent(sale):
            return None
        return serialize_order(sale, self.get_order_number(sale), lines, after)

    def _search_orders(self, search: str) -> list[dict[str, Any]]:
        def matches_bound(sale: Sale, field: str, sign: str, text: str) -> bool:
            at = sale.placed_at if field == "created" else sale.updated_at
            bound = datetime.fromisoformat(text)
            return at >= bound if sign == ">" else at <= bound

        return [
            {"id": f"gid://shopify/Order/{sale.id}", "updatedAt": format_utc(sale.updated_at)}
            for sale in self.list_sales()
            if _is_recent(sale)
            and all(matches_bound(sale, *bound) for bound in _BOUND_PATTERN.findall(search))
        ]

    def _inject_fault(self) -> Response | None:
        """GraphQL reports throttling with status 200."""
        error_response = super()._inject_fault()
        if not error_response or error_response.status_code != 429 or request.endpoint != "graphql":
            return error_response
        bucket = {"maximumAvailable": 2000, "currentlyAvailable": 490, "restoreRate": 100}
        return jsonify(
            errors=[{"message": "Throttled", "extensions": {"code": "THROTTLED"}}],
            extensions={"cost": {"requestedQueryCost": 500, "throttleStatus": bucket}},
        )


def _is_recent(sale: Sale) -> bool:
    return time.time() - sale.placed_at.timestamp() <= _MAX_ORDER_AGE_SECONDS


def serialize_order(sale: Sale, number: int, lines: int, after: str | None) -> Json:
    customer = sale.customer
    address = {
        "name": customer.name,
        "phone": None,
        "address1": f"{customer.street}, {customer.number}",
    }
    address |= {
        "address2": None,
        "city": customer.city,
        "provinceCode": customer.state,
        "zip": customer.postcode,
    }
    fulfillment = {
        "status": "SUCCESS",
        "deliveredAt": format_utc(sale.shipment_updated_at) if sale.stage == "delivered" else None,
        "trackingInfo": [{"company": "Correios", "number": sale.tracking_code}],
    }
    payment = {"kind": "SALE", "status": "SUCCESS" if is_paid(sale) else "PENDING"}
    paid = "PARTIALLY_REFUNDED" if sale.refunded else "PAID"
    is_voided = sale.stage in ("cancelled", "returned")
    line_items = [
        _serialize_line(x, 0 if is_voided else x.quantity - x.refunded) for x in sale.lines
    ]
    line_items += [_serialize_line(line, 0) for line in sale.removed]
    has_units = any(line["currentQuantity"] for line in line_items)
    unfulfilled_status = "UNFULFILLED" if has_units else "FULFILLMENT_NOT_REQUIRED"
    return {
        "id": f"gid://shopify/Order/{sale.id}",
        "name": f"#{number}",
        "test": sale.status_override == "test",
        "processedAt": format_utc(sale.placed_at),
        "updatedAt": format_utc(sale.updated_at),
        "cancelledAt": format_utc(sale.shipment_updated_at) if sale.stage == "cancelled" else None,
        "currencyCode": "BRL",
        "email": f"cliente{sale.id}@example.com",
        "phone": None,
        "displayFinancialStatus": _FINANCIAL_STATUSES.get(sale.stage, paid),
        "displayFulfillmentStatus": sale.status_override
        or ("FULFILLED" if sale.sent else unfulfilled_status),
        "subtotalPriceSet": _serialize_money(
            sale.total + sum(x.price * x.quantity for x in sale.removed)
        ),
        "currentSubtotalPriceSet": _serialize_money(0 if is_voided else sale.total - sale.refunded),
        "totalRefundedSet": _serialize_money(compute_refunded_cents(sale)),
        "totalRefundedShippingSet": _serialize_money(sale.freight * (sale.stage == "returned")),
        "totalShippingPriceSet": _serialize_money(sale.freight),
        "billingAddress": address,
        "shippingAddress": address,
        "transactions": [payment | {"processedAt": format_utc(sale.placed_at)}],
        "fulfillments": [fulfillment] * sale.sent,
        "lineItems": paginate_nodes(line_items, lines, after),
    }


def redact_buyers(orders: list[Json]) -> list[Json]:
    """Null the protected fields of `orders` and return the matching GraphQL errors.

    The error for `phone` has no code, to cover both forms.
    """
    for order in orders:
        order.update(dict.fromkeys(_PROTECTED_FIELDS))
    return [
        {"path": ["nodes", index, field]}
        | ({} if field == "phone" else {"extensions": {"code": "ACCESS_DENIED"}})
        for index in range(len(orders))
        for field in _PROTECTED_FIELDS
    ]


def serialize_variants(products: list[StorefrontProduct]) -> list[Json]:
    return [
        {
            "id": f"gid://shopify/ProductVariant/{variant.id}",
            "sku": variant.sku,
            "title": variant.option or "Default Title",
            "inventoryQuantity": variant.stock or 0,
            "inventoryPolicy": "DENY",
            "price": product.price,
            "inventoryItem": {"tracked": variant.stock is not None},
            "product": {"title": product.name, "status": "ACTIVE", "onlineStoreUrl": None}
            | {"hasOnlyDefaultVariant": not product.has_options},
        }
        for product in products
        if not product.trashed
        for variant in product.variants
    ]


def paginate_nodes(nodes: list[Json], size: int, after: str | None) -> Json:
    end = int(after or 0) + size
    info = {"hasNextPage": end < len(nodes), "endCursor": str(end)}
    return {"pageInfo": info, "nodes": nodes[end - size : end]}


def format_utc(at: datetime) -> str:
    return at.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _serialize_line(line: Line, remaining: int) -> Json:
    return {
        "name": line.product.title,
        "sku": line.sku,
        "quantity": line.quantity,
        "currentQuantity": remaining,
        "product": {"id": f"gid://shopify/Product/{line.product.number}"},
        "originalUnitPriceSet": _serialize_money(line.price),
    }


def _serialize_money(cents: int) -> Json:
    return {"shopMoney": {"amount": str(cents / 100)}}
