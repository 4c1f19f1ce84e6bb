"""Simulator of WooCommerce's REST API, key authorization and webhooks, on São Paulo time."""

import base64
import hmac
import secrets
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from html import escape
from typing import Any, NoReturn
from urllib.parse import quote, urlencode

import requests
from flask import Response, abort, jsonify, redirect, render_template, request
from flask.typing import ResponseReturnValue

from app.demo.simulators.marketplaces.base import (
    Line,
    Routes,
    Sale,
    abort_with_json,
    get_next_timestamp,
)
from app.demo.simulators.pictures import build_picture_url, mount_pictures
from app.demo.simulators.store_apis.base import (
    StoreApiSimulator,
    compute_refunded_cents,
    format_decimal,
    is_paid,
)
from app.demo.simulators.storefronts.base import StorefrontProduct, StorefrontSimulator, Variant

API = "/wp-json/wc/v3"
_REQUIRED_AUTHORIZATION_PARAMS = ("app_name", "scope", "user_id", "return_url", "callback_url")

_STATUSES = {
    "unpaid": "on-hold",
    "paid": "processing",
    "packed": "processing",
    "shipped": "completed",
    "delivered": "completed",
    "cancelled": "cancelled",
    "returned": "refunded",
}


class WooCommerceApiSimulator(StoreApiSimulator):
    name, slug = "WooCommerce", "woocommerce"
    max_page_size = 100  # a plugin can lower it for orders, with no error

    def add_routes(self) -> None:
        mount_pictures(self.app)
        self.keys: dict[str, str] = {}
        self.webhook_secret = ""
        self.query_strings: list[str] = []  # as an access log would record them
        self._used_nonces: set[str] = set()
        self.drops_authorization = False  # some hosts strip the Authorization header
        self.warning = ""  # PHP output prepended to every response body
        self.app.before_request(self._authenticate)
        self.app.after_request(self._inject_warning)
        views: Routes = [
            ("/orders", self.handle_orders),
            ("/orders/<id_>", self.handle_order),
            ("/orders/<id_>/refunds", self.handle_refunds),
            ("/products", self.handle_products),
            ("/products/<int:id_>/variations", self.handle_variations),
        ]
        self.register_routes(API, "GET", views)
        self.app.add_url_rule("/wc-auth/v1/authorize", "consent", methods=["GET", "POST"])

    def mount_on_storefront(self, shop: StorefrontSimulator) -> None:
        """Serve this API under the URL of `shop`, subject to that storefront's faults."""
        for rule in (f"{API}/<path:route>", "/wc-auth/<path:route>"):
            shop.add_route(rule, lambda route: self.app, "GET", "POST")

    def build_environment(self, url: str) -> dict[str, str]:
        return {}

    def create_key(self) -> tuple[str, str]:
        key, secret = f"ck_{secrets.token_hex(20)}", f"cs_{secrets.token_hex(20)}"
        self.keys[key] = secret
        return key, secret

    def revoke_access(self) -> None:
        self.keys.clear()

    def set_status(self, sale: Sale, status: str | None) -> None:
        """Override the status, e.g. with `trash` or `checkout-draft`. None removes the override."""
        sale.status_override = status
        sale.updated_at = sale.shipment_updated_at = get_next_timestamp(
            sale.shipment_updated_at, None
        )
        self.outbox.append(("order", sale))

    def grant_authorization(self, params: dict[str, str]) -> tuple[str, dict[str, str]]:
        if not all(map(params.get, _REQUIRED_AUTHORIZATION_PARAMS)) or not params[
            "callback_url"
        ].startswith("https://"):
            abort(401)
        return params["return_url"], {"user_id": params["user_id"]}

    def post_keys(self, url: str, keys: dict[str, Any]) -> int:
        return requests.post(url, json=keys, timeout=60).status_code

    def build_webhook(self, topic: str, sale: Sale) -> dict[str, Any]:
        trashed = sale.status_override == "trash"
        body = {"id": int(sale.id)} if trashed else serialize_order(sale)
        options = self.build_signed_webhook("X-WC-Webhook-Signature", body, self.webhook_secret)
        options["headers"] |= {
            "X-WC-Webhook-Topic": "order.deleted" if trashed else "order.updated",
            "X-WC-Webhook-Resource": "order",
            "X-WC-Webhook-Delivery-ID": f"{datetime.now(UTC):%H%M%S}",  # shared within a second
        }
        return options

    def handle_orders(self) -> Response:
        in_trash = request.args.get("status") == "trash"
        sales = [
            sale
            for sale in self.list_sales()
            if (sale.status_override == "trash") == in_trash
            and _is_in_range(sale.placed_at, "")
            and _is_in_range(sale.updated_at, "modified_")
        ]
        return _build_page(
            sorted(sales, key=lambda sale: sale.serial), serialize_order, self.max_page_size
        )

    def handle_order(self, id_: str) -> ResponseReturnValue:
        sale = self.sales.get(id_) or _reject_request(404, "woocommerce_rest_shop_order_invalid_id")
        return _select_fields(serialize_order(sale))

    def handle_refunds(self, id_: str) -> Response:
        return _build_page(_serialize_refunds(self.sales[id_]), dict)

    def handle_products(self) -> Response:
        products = sorted(
            (product for product in self.catalog if not product.trashed), key=lambda g: g.id
        )
        return _build_page(products, serialize_product)

    def handle_variations(self, id_: int) -> Response:
        [product] = [product for product in self.catalog if product.id == id_]
        return _build_page(product.variants, lambda variant: serialize_variation(product, variant))

    def _handle_authorization(self) -> ResponseReturnValue:
        return_url, return_params = self.grant_authorization(request.args.to_dict())
        if request.method == "GET":
            return render_template("consent.html", simulator=self)
        if allowed := request.form.get("choice") == "allow":
            key, secret = self.create_key()
            keys = {"key_id": len(self.keys), "consumer_key": key, "consumer_secret": secret}
            keys |= return_params | {"key_permissions": request.args["scope"]}
            if self.post_keys(request.args["callback_url"], keys) != 200:
                del self.keys[key]
                abort(401)
        return redirect(f"{return_url}?{urlencode({'success': int(allowed)} | return_params)}")

    def _authenticate(self) -> None:
        if request.endpoint == "consent":
            return
        basic = None if self.drops_authorization else request.authorization
        self.query_strings.append(request.query_string.decode())
        if basic and basic.username in self.keys:
            is_valid = self.keys[basic.username] == basic.password
        elif key := request.args.get("oauth_consumer_key"):
            is_valid = key in self.keys and self._check_signature(self.keys[key])
        else:
            _reject_request(401, "woocommerce_rest_cannot_view")
        if not is_valid:
            _reject_request(401, "woocommerce_rest_authentication_error")

    def _check_signature(self, secret: str) -> bool:
        """Return whether the request has a valid OAuth 1.0a signature with an unused nonce."""
        params = request.args.to_dict()
        signature = params.pop("oauth_signature")
        query = urlencode(sorted(params.items()), quote_via=quote)
        message = "&".join(quote(part, safe="") for part in ("GET", request.base_url, query))
        digest = hmac.digest(f"{secret}&".encode(), message.encode(), "sha256")
        is_replayed = params["oauth_nonce"] in self._used_nonces
        self._used_nonces.add(params["oauth_nonce"])
        return not is_replayed and signature == base64.b64encode(digest).decode()

    def _inject_warning(self, response: Response) -> Response:
        response.data = self.warning.encode() + response.data
        return response


def _is_in_range(at: datetime, prefix: str) -> bool:
    start, end = (_parse_bound(prefix + side) for side in ("after", "before"))
    return (not start or start < at) and (not end or at < end)


def _parse_bound(name: str) -> datetime | None:
    if name not in request.args:
        return None
    timestamp = datetime.fromisoformat(request.args[name])
    if timestamp.tzinfo:
        return timestamp - timedelta(hours=3)
    is_gmt = request.args.get("dates_are_gmt") == "true"
    return timestamp.replace(tzinfo=UTC) + timedelta(hours=0 if is_gmt else 3)


def _build_page[T](
    rows: list[T], serialize: Callable[[T], dict[str, Any]], max_size: int = 100
) -> Response:
    size, page = request.args.get("per_page", 10, int), request.args.get("page", 1, int)
    if size > 100:
        _reject_request(400, "rest_invalid_param")
    size = min(size, max_size)
    response = jsonify(
        [_select_fields(serialize(row)) for row in rows[(page - 1) * size : page * size]]
    )
    response.headers["X-WP-Total"] = str(len(rows))
    response.headers["X-WP-TotalPages"] = str(-(-len(rows) // size))
    return response


def _select_fields(row: dict[str, Any]) -> dict[str, Any]:
    fields = request.args.get("_fields")
    return {name: row[name] for name in fields.split(",") if name in row} if fields else row


def _reject_request(status: int, code: str) -> NoReturn:
    abort_with_json(status, code=code, message="Sorry.", data={"status": status})


def serialize_order(sale: Sale) -> dict[str, Any]:
    customer = sale.customer
    address = {
        "first_name": customer.first_name,
        "last_name": customer.last_name,
        "address_1": f"{customer.street}, {customer.number}",
        "address_2": "",
        "city": customer.city,
        "state": customer.state,
        "postcode": customer.postcode,
        "country": "BR",
        "phone": "",
    }
    return {
        "id": int(sale.id),
        "number": sale.id,
        "status": sale.status_override or _STATUSES[sale.stage],
        "currency": "BRL",
        "prices_include_tax": False,
        "shipping_total": format_decimal(sale.freight),
        "shipping_tax": "0.00",
        "total": format_decimal(sale.total + sale.freight),
        "billing": address | {"email": f"cliente{sale.id}@example.com"},
        "shipping": address,
        "line_items": [_serialize_line(line) for line in sale.lines],
        "shipping_lines": [
            {"method_title": "Entrega padrão", "total": format_decimal(sale.freight)}
        ],
        "fee_lines": [{"name": "Desconto no Pix", "total": format_decimal(-sale.voucher)}]
        * bool(sale.voucher),
        "refunds": [
            {"id": refund["id"], "reason": "", "total": f"-{refund['amount']}"}
            for refund in _serialize_refunds(sale)
        ],
        "date_created_gmt": _format_gmt(sale.placed_at),
        "date_modified_gmt": _format_gmt(sale.updated_at),
        "date_paid_gmt": _format_gmt(sale.placed_at) if is_paid(sale) else None,
        "date_completed_gmt": _format_gmt(sale.shipment_updated_at) if sale.sent else None,
    }


def _serialize_refunds(sale: Sale) -> list[dict[str, Any]]:
    """Serialize the goods' refund as a bare amount, and the freight's with a shipping line."""
    freight_line = {"total": format_decimal(-sale.refunded_freight), "total_tax": "0.00"}
    refunds = [(compute_refunded_cents(sale), []), (sale.refunded_freight, [freight_line])]
    return [
        {"id": id_, "amount": format_decimal(cents), "shipping_lines": shipping_lines}
        | {"line_items": [], "fee_lines": []}
        for id_, (cents, shipping_lines) in enumerate(refunds, 1)
        if cents
    ]


def serialize_product(product: StorefrontProduct) -> dict[str, Any]:
    variant = Variant(product.id, "", None) if product.has_options else product.variants[0]
    kind = "variable" if product.has_options else "simple"
    fields = {"name": escape(product.name), "type": kind}
    images = [{"src": build_picture_url(product.slug)}]
    return serialize_variation(product, variant) | fields | {"images": images}


def serialize_variation(product: StorefrontProduct, variant: Variant) -> dict[str, Any]:
    return {
        "id": variant.id,
        "sku": variant.sku,
        "status": "publish",
        "permalink": f"{request.host_url}produto/{product.slug}/",
        "purchasable": True,
        "price": product.price,
        "manage_stock": variant.stock is not None,
        "stock_quantity": variant.stock,
        "stock_status": "instock" if variant.available else "outofstock",
        "attributes": [{"name": "Tamanho", "option": variant.option}] * bool(variant.option),
    }


def _serialize_line(line: Line) -> dict[str, Any]:
    return {
        "name": line.product.title,
        "product_id": line.product.number,
        "variation_id": line.variant_id,
        "quantity": line.quantity,
        "subtotal": format_decimal(line.product.price * line.quantity),
        "total": format_decimal(line.price * line.quantity),
        "sku": line.sku or "",
    }


def _format_gmt(at: datetime) -> str:
    return at.astimezone(UTC).replace(tzinfo=None).isoformat()
