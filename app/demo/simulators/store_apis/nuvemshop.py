"""Simulator of Nuvemshop's API and webhooks."""

from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from typing import Any

from flask import Response, abort, has_request_context, jsonify, request
from flask.typing import ResponseReturnValue

from app.demo.simulators.marketplaces.base import Routes, Sale, abort_with_json
from app.demo.simulators.store_apis.base import (
    StoreApiSimulator,
    compute_refunded_cents,
    format_decimal,
    is_paid,
)
from app.demo.simulators.storefronts.base import StorefrontProduct

_STATUSES = {
    "unpaid": ("open", "pending", "unpacked"),
    "paid": ("open", "paid", "unpacked"),
    "packed": ("open", "paid", "unfulfilled"),
    "shipped": ("open", "paid", "fulfilled"),
    "delivered": ("closed", "paid", "delivered"),
    "cancelled": ("cancelled", "voided", "unpacked"),
    "returned": ("closed", "refunded", "fulfilled"),
}
_BRAZIL = timezone(timedelta(hours=-3))


class NuvemshopApiSimulator(StoreApiSimulator):
    name, slug = "Nuvemshop", "nuvemshop"
    app_id, app_secret, seller_id = "4242", "invented-nuvemshop-secret", "7001"
    first_id = 900_000_000
    return_url = ""  # registered with the app
    unpaid = False

    def add_routes(self) -> None:
        self.app.before_request(self._authenticate)
        self.app.add_url_rule(f"/apps/{self.app_id}/authorize", "consent", methods=["GET", "POST"])
        self.register_routes("/apps", "POST", [("/authorize/token", self.handle_token)])
        api = f"/2025-03/{self.seller_id}"
        self.register_routes(api, "POST", [("/webhooks", self.handle_subscribe)])
        views: Routes = [
            ("/store", self.handle_store),
            ("/orders", self.handle_orders),
            ("/orders/<id_>", self.handle_order),
            ("/orders/<id_>/history/values", self.handle_values),
            ("/orders/<id_>/history/editions", self.handle_editions),
            ("/products", self.handle_products),
            ("/webhooks", self.handle_webhooks),
        ]
        self.register_routes(api, "GET", views)

    def build_environment(self, url: str) -> dict[str, str]:
        return {
            "LOJAVIVA_NUVEMSHOP_APP_ID": self.app_id,
            "LOJAVIVA_NUVEMSHOP_CLIENT_SECRET": self.app_secret,
            "LOJAVIVA_NUVEMSHOP_API_URL": f"{url}/2025-03",
            "LOJAVIVA_NUVEMSHOP_APPS_URL": f"{url}/apps",
        }

    def grant_authorization(self, params: dict[str, str]) -> tuple[str, dict[str, str]]:
        return self.return_url, {"code": self.create_code(params)}

    def build_webhook(self, topic: str, sale: Sale) -> dict[str, Any]:
        return self.build_event(event="order/updated", id=int(sale.id))

    def build_event(self, **body: Any) -> dict[str, Any]:
        body = {"store_id": int(self.seller_id)} | body
        return self.build_signed_webhook(
            "x-linkedstore-hmac-sha256", body, self.app_secret, is_hex=True
        )

    def handle_token(self) -> ResponseReturnValue:
        form = request.form
        if (form["client_id"], form["client_secret"]) != (self.app_id, self.app_secret):
            return {"error": "invalid_client"}
        if form["grant_type"] != "authorization_code" or self.consume_code(form["code"]) is None:
            return {"error": "invalid_grant"}
        self.revoke_access()  # a new token invalidates the previous one
        return {
            "access_token": self.create_tokens()["access_token"],
            "user_id": int(self.seller_id),
        }

    def handle_store(self) -> ResponseReturnValue:
        return {"id": int(self.seller_id), "name": {"pt": self.seller_name}}

    def handle_webhooks(self) -> ResponseReturnValue:
        return self.subscriptions

    def handle_subscribe(self) -> ResponseReturnValue:
        subscription: dict[str, Any] = request.get_json()
        if subscription in self.subscriptions:
            abort_with_json(422, url=["has already been taken"])
        self.subscriptions.append(subscription)
        self.webhook_url = subscription["url"]
        return subscription, 201

    def handle_orders(self) -> Response:
        requested_status = request.args.get("payment_status", "any")
        payment_statuses = (
            ("authorized", "pending", "paid") if requested_status == "any" else (requested_status,)
        )
        sales = [
            sale
            for sale in reversed(self.list_sales())
            if _STATUSES[sale.stage][1] in payment_statuses
            and _is_in_range(sale.placed_at, "created_at")
            and _is_in_range(sale.updated_at, "updated_at")
        ]
        return _build_page(sales, self._serialize_order)

    def handle_order(self, id_: str) -> ResponseReturnValue:
        return self._serialize_order(
            self.sales.get(id_) or abort_with_json(404, code=404, message="Not Found")
        )

    def handle_values(self, id_: str) -> ResponseReturnValue:
        """List payment changes. An edit that removed lines appears just like a refund."""
        sale = self.sales[id_]
        refunds = (
            [_serialize_refund(compute_refunded_cents(sale), sale.updated_at)]
            if compute_refunded_cents(sale)
            else []
        )
        return _serialize_edits(sale) + refunds

    def handle_editions(self, id_: str) -> ResponseReturnValue:
        return [
            {"transaction_information": change, "happened_at": change["happened_at"]}
            for change in _serialize_edits(self.sales[id_])
        ]

    def handle_products(self) -> Response:
        return _build_page(
            [product for product in self.catalog if not product.trashed], _serialize_product
        )

    def _serialize_order(self, sale: Sale) -> dict[str, Any]:
        status, payment, shipping = _STATUSES[sale.stage]
        payment = "partially_refunded" if payment == "paid" and sale.refunded else payment
        customer = sale.customer
        lines = [
            {"product_id": line.product.number, "name": line.product.title, "sku": line.sku}
            | {"price": format_decimal(line.price), "quantity": str(line.quantity)}
            for line in sale.lines
        ]
        return {
            "id": int(sale.id),
            "number": self.get_order_number(sale),
            "status": "closed" if "archived" in sale.tags else status,
            "storefront": "meli" if "meli" in sale.tags else "store",
            "payment_status": sale.status_override or payment,
            "shipping_status": shipping,
            "currency": "BRL",
            "subtotal": format_decimal(sale.total + sale.voucher),
            "discount": format_decimal(sale.voucher),
            "total": format_decimal(sale.total + sale.freight),
            "fulfillments": [_serialize_fulfillment(sale)],
            "created_at": f"{sale.placed_at:%Y-%m-%dT%H:%M:%S%z}",
            "updated_at": sale.updated_at.astimezone(_BRAZIL).isoformat(),
            "paid_at": sale.placed_at.isoformat() if is_paid(sale) else None,
            "customer": {"name": customer.name, "email": f"cliente{sale.id}@example.com"},
            "shipping_address": {
                "address": customer.street,
                "number": customer.number,
                "city": customer.city,
            }
            | {
                "locality": customer.district,
                "province": customer.state,
                "zipcode": customer.postcode,
            },
            "products": lines,
        }

    def _authenticate(self) -> None:
        if request.endpoint in ("consent", "token"):
            return
        if "(" not in request.user_agent.string:
            abort(400)
        if not self.is_token_valid(
            request.headers.get("Authentication", "").removeprefix("bearer ")
        ):
            abort_with_json(
                401, code=401, message="Unauthorized", description="Invalid access token"
            )
        if self.unpaid:
            abort_with_json(402, code=402, message="Payment Required")

    def _inject_fault(self) -> Response | None:
        if (error_response := super()._inject_fault()) and error_response.status_code == 429:
            error_response.headers["x-rate-limit-reset"] = "1500"
        return error_response


def _serialize_edits(sale: Sale) -> list[dict[str, Any]]:
    return [_serialize_refund(line.price * line.quantity, sale.placed_at) for line in sale.removed]


def _serialize_refund(cents: int, at: datetime) -> dict[str, Any]:
    amounts = dict.fromkeys(("total_delta", "total_paid_diff"), -cents / 100)
    return {"status": "PAID", "happened_at": at.isoformat(), **amounts}


def _serialize_fulfillment(sale: Sale) -> dict[str, Any] | str:
    if not has_request_context() or request.args.get("aggregates") != "fulfillment_orders":
        return f"F{sale.id}"
    shipping = {"type": "ship", "option": {"name": "Correios PAC"}}
    return {
        "id": f"F{sale.id}",
        "shipping": shipping,
        "tracking_info": {"code": sale.tracking_code},
    }


def _is_in_range(at: datetime, field: str) -> bool:
    start, end = (
        request.args.get(f"{field}_{s}", at, datetime.fromisoformat) for s in ("min", "max")
    )
    return start <= at <= end


def _build_page[T](rows: list[T], serialize: Callable[[T], dict[str, Any]]) -> Response:
    size, page = min(request.args.get("per_page", 30, int), 200), request.args.get("page", 1, int)
    if page * size > 10_000:
        abort_with_json(422, code=422, message="Unprocessable Entity")
    if page > (last := -(-len(rows) // size)):
        abort_with_json(404, code=404, message="Not Found", description=f"Last page is {last}")
    response = jsonify([serialize(row) for row in rows[(page - 1) * size : page * size]])
    response.headers["x-total-count"] = str(len(rows))
    return response


def _serialize_product(product: StorefrontProduct) -> dict[str, Any]:
    variants = [
        {
            "id": v.id,
            "sku": v.sku,
            "price": product.price,
            "values": [{"pt": v.option}] * bool(v.option),
        }
        | {"stock_management": v.stock is not None, "stock": v.stock}
        for v in product.variants
    ]
    return {"id": product.id, "name": {"pt": product.name}, "published": True, "variants": variants}
