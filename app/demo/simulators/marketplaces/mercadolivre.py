"""Simulator of Mercado Livre's API.

Enforces PKCE and single-use refresh tokens, truncates date filters to the hour, and serves
shipments separately from orders.
"""

import base64
import hashlib
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from typing import Any, NoReturn

from flask import abort, request
from flask.typing import ResponseReturnValue

from app.demo.simulators.marketplaces.base import (
    Claim,
    MarketplaceSimulator,
    Product,
    Routes,
    Sale,
    SaleStage,
    abort_with_json,
    get_next_timestamp,
)
from app.demo.simulators.pictures import build_picture_url, mount_pictures

FIRST_SHIPMENT = 40_000_000_000
ORDER_STATUS = {
    "unpaid": "payment_required",
    "cancelled": "cancelled",
    **dict.fromkeys(["paid", "packed", "shipped", "delivered", "returned"], "paid"),
}
_SHIPMENT_STATUS = {
    "unpaid": ("pending", None),
    "paid": ("ready_to_ship", "ready_to_print"),
    "packed": ("ready_to_ship", "ready_for_pickup"),
    "shipped": ("ready_to_ship", "picked_up"),
    "delivered": ("delivered", None),
    "cancelled": ("cancelled", None),
    "returned": ("not_delivered", "returned"),
}


def format_timestamp(when: datetime) -> str:
    return when.astimezone(timezone(timedelta(hours=-4))).isoformat(timespec="milliseconds")


def get_shipment_id(sale: Sale) -> int:
    return FIRST_SHIPMENT + sale.serial


def get_item_id(product: Product) -> str:
    return f"MLB{3_000_000_000 + product.number}"


def serialize_order(sale: Sale, seller_id: str) -> dict[str, Any]:
    [line], status = sale.lines, ORDER_STATUS[sale.stage]
    payment = {
        "id": int(sale.id),
        "status": "approved" if sale.paid else "pending",
        "date_approved": format_timestamp(sale.placed_at) if sale.paid else None,
        "transaction_amount_refunded": sale.refunded / 100,
    }
    order_item = {
        "item": {
            "id": get_item_id(line.product),
            "title": line.product.title,
            "variation_id": line.variant_id or None,
            "seller_sku": line.sku,
        },
        "quantity": line.quantity,
        "unit_price": sale.to_reais(line.price),
        "full_unit_price": line.product.price / 100,
        "sale_fee": line.price * 14 // 100 / 100,
    }
    return {
        "id": int(sale.id),
        "pack_id": sale.pack_id and int(sale.pack_id),
        "status": sale.status_override
        or ("partially_refunded" if sale.refunded and status == "paid" else status),
        "date_created": format_timestamp(sale.placed_at),
        "last_updated": format_timestamp(sale.updated_at),
        "order_items": [order_item],
        "total_amount": sale.to_reais(sale.total + sale.voucher),
        "paid_amount": (sale.total + sale.freight) / 100,
        "currency_id": "BRL",
        "payments": [payment],
        "seller": {"id": int(seller_id)},
        "buyer": {
            "id": 900_000 + sale.serial,
            "nickname": f"EXEMPLO{sale.serial}",
            "first_name": sale.customer.first_name,
            "last_name": sale.customer.last_name,
        },
        "shipping": {"id": get_shipment_id(sale)},
        "tags": ["paid" if sale.paid else "not_paid", *sale.tags],
    }


def serialize_shipment(sale: Sale) -> dict[str, Any]:
    status, substatus = _SHIPMENT_STATUS[sale.stage]
    customer = sale.customer
    address = {
        "street_name": customer.street,
        "street_number": customer.number,
        "comment": None,
        "zip_code": customer.postcode,
        "neighborhood": {"name": customer.district},
        "city": {"name": customer.city},
        "state": {"id": f"BR-{customer.state}"},
    }
    masked_address = {"street_name": "XXXXXXX", "street_number": "XXXXXXX", "zip_code": None}
    return {
        "id": get_shipment_id(sale),
        "status": status,
        "substatus": substatus,
        "last_updated": format_timestamp(sale.shipment_updated_at),
        "tracking_number": sale.tracking_code,
        "tracking_method": "MEL Distribution",
        "logistic": {"type": "cross_docking"},
        "destination": {
            "receiver_name": customer.name if sale.paid else "XXXXXXX",
            "shipping_address": address if sale.paid else masked_address,
        },
    }


def serialize_item(
    simulator: MarketplaceSimulator, product: Product, with_attributes: bool
) -> dict[str, Any]:
    def build_sku_attributes(sku: str | None) -> list[dict[str, str]]:
        return [{"id": "SELLER_SKU", "value_name": sku}] if sku else []

    variations = [
        {
            "id": number,
            "price": simulator.get_price_reais(product),
            "available_quantity": simulator.get_quantity(sku),
            "attribute_combinations": [{"id": "SIZE", "value_name": size}],
        }
        | ({"attributes": build_sku_attributes(sku)} if with_attributes else {})
        for (number, sku), size in zip(product.list_variants(), product.sizes, strict=False)
    ]
    quantity = sum(simulator.get_quantity(sku) for _, sku in product.list_variants())
    sub_statuses = ["paused_by_seller"] * (product.sku in simulator.paused) + ["out_of_stock"] * (
        not quantity
    )
    status = "paused" if sub_statuses else "active"
    if product.sku in simulator.moderations:
        status, sub_statuses = "under_review", ["waiting_for_patch"]
    return {
        "id": get_item_id(product),
        "title": product.title,
        "price": simulator.get_price_reais(product),
        "status": status,
        "sub_status": sub_statuses,
        "available_quantity": quantity,
        "permalink": f"https://mercadolivre.example/{get_item_id(product)}",
        "attributes": [] if product.sizes else build_sku_attributes(product.sku),
        "variations": variations,
        "pictures": [
            {"id": f"{product.number}-MLB", "secure_url": build_picture_url(product.title)}
        ],
    }


def serialize_claim(claim: Claim) -> dict[str, Any]:
    action = {
        "action": "send_message_to_complainant",
        "mandatory": claim.due_at is not None,
        "due_date": claim.due_at and format_timestamp(claim.due_at),
    }
    return {
        "id": 5_000_000_000 + claim.sale.serial,
        "status": "opened",
        "resource": "order",
        "resource_id": int(claim.sale.id),
        "players": [
            {"role": "complainant", "type": "buyer", "available_actions": []},
            {"role": "respondent", "type": "seller", "available_actions": [action]},
        ],
    }


def reject_request(status: int, error: str) -> NoReturn:
    abort_with_json(status, message=error, error=error, status_code=status, cause=[])


class MercadoLivreSimulator(MarketplaceSimulator):
    name, slug = "Mercado Livre", "mercadolivre"
    app_id, app_secret, seller_id = "5500000000000001", "invented-ml-secret", "700000001"
    token_ttl_seconds = 21600
    max_offset = 10_000
    scroll_size = 100
    partial = False  # serve orders as HTTP 206, without buyer and shipping

    def build_environment(self, url: str) -> dict[str, str]:
        return {
            "LOJAVIVA_MERCADOLIVRE_CLIENT_ID": self.app_id,
            "LOJAVIVA_MERCADOLIVRE_CLIENT_SECRET": self.app_secret,
            "LOJAVIVA_MERCADOLIVRE_API_URL": url,
            "LOJAVIVA_MERCADOPAGO_API_URL": f"{url}/mercadopago",
            "LOJAVIVA_MERCADOLIVRE_CONSENT_URL": f"{url}/consent",
        }

    def add_routes(self) -> None:
        self.substatus_histories: dict[int, list[str]] = {}  # by shipment id; the last is current
        self.exchanges: dict[str, str] = {}  # the replaced order's id, by the new order's
        self.app.before_request(self._check_token)
        mount_pictures(self.app)
        self.register_routes("", "POST", [("/oauth/token", self.handle_token)])
        views: Routes = [
            ("/users/me", self.handle_me),
            (f"/users/{self.seller_id}", self.handle_reputation),
            ("/moderations/last_moderation/<item_id>-ITM", self.handle_moderation),
            ("/orders/search", self.handle_search),
            ("/orders/<order_id>", self.handle_order),
            ("/orders/<order_id>/discounts", self.handle_discounts),
            ("/mercadopago/v1/payments/<order_id>", self.handle_payment),
            ("/post-purchase/v1/claims/search", self.handle_claims),
            ("/post-purchase/v1/claims/<order_id>/changes", self.handle_changes),
            ("/shipments/<int:number>/history", self.handle_history),
            ("/shipments/<int:number>", self.handle_shipment),
            ("/shipments/<int:number>/<any(sla, costs, orders):part>", self.handle_shipment_part),
            (f"/users/{self.seller_id}/items/search", self.handle_item_ids),
            ("/items/bulk", self.handle_items),
        ]
        self.register_routes("", "GET", views)

    def build_order_id(self, serial: int, placed_at: datetime) -> str:
        return str(2_000_000_000_000_000 + serial)

    def record_sale(self, sale: Sale) -> None:
        """Split a cart into one order per listing, all sharing one shipment."""
        first, *others = sale.lines
        sale.lines = [first]
        if others:
            sale.pack_id = str(2_000_900_000_000_000 + sale.serial)
        super().record_sale(sale)
        for n, line in enumerate(others, 1):
            super().record_sale(replace(sale, id=str(int(sale.id) + n), lines=[line], voucher=0))

    def advance_sale(self, sale: Sale, stage: SaleStage, at: datetime | None = None) -> None:
        """Advance the shipment. An order's `updated_at` changes only if its own status does."""
        with self.lock:
            for part in self._get_shipment_sales(get_shipment_id(sale)):
                changed = ORDER_STATUS[stage] != ORDER_STATUS[part.stage]
                part.stage, part.shipment_updated_at = (
                    stage,
                    get_next_timestamp(part.shipment_updated_at, at),
                )
                if changed:
                    part.updated_at = part.shipment_updated_at
                self.outbox.append(("order" if changed else "shipment", part))

    def build_webhook(self, topic: str, sale: Sale) -> dict[str, Any]:
        resource = {
            "order": {"topic": "orders_v2", "resource": f"/orders/{sale.id}"},
            "shipment": {
                "topic": "shipments",
                "resource": f"/shipments/{get_shipment_id(sale)}",
            },
        }[topic]
        ids = {"user_id": int(self.seller_id), "application_id": int(self.app_id)}
        return {"json": resource | ids | {"attempts": 1}}

    def grant_authorization(self, params: dict[str, str]) -> tuple[str, dict[str, str]]:
        expected = {"client_id": self.app_id, "response_type": "code"}
        if not expected.items() <= params.items() or params.get("code_challenge_method") != "S256":
            abort(400)
        return params["redirect_uri"], {"code": self.create_code(params)}

    def handle_token(self) -> ResponseReturnValue:
        form = request.form
        if (form.get("client_id"), form.get("client_secret")) != (self.app_id, self.app_secret):
            reject_request(400, "invalid_client")
        if form["grant_type"] == "refresh_token":
            is_valid = self.consume_refresh_token(form["refresh_token"])
        else:
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            expected = {
                "code_challenge": base64.urlsafe_b64encode(digest).decode().rstrip("="),
                "redirect_uri": form["redirect_uri"],
            }
            is_valid = expected.items() <= (self.consume_code(form["code"]) or {}).items()
        if not is_valid:
            reject_request(400, "invalid_grant")
        return self.create_tokens() | {"expires_in": 21600, "user_id": int(self.seller_id)}

    def handle_me(self) -> ResponseReturnValue:
        status = {"site_status": "active", "sell": {"allow": not self.is_suspended, "codes": []}}
        return {"id": int(self.seller_id), "nickname": self.seller_name, "status": status}

    def handle_reputation(self) -> ResponseReturnValue:
        rates = {
            "claims": 0.005,
            "cancellations": 0,
            "delayed_handling_time": self.late_dispatch_percent / 100,
        }
        metrics = {
            name: {"period": "60 days", "rate": rate, "value": round(rate * 200)}
            for name, rate in rates.items()
        }
        return {"seller_reputation": {"level_id": "5_green", "metrics": metrics}}

    def handle_moderation(self, item_id: str) -> ResponseReturnValue:
        sku = next((p.sku for p in self.products if get_item_id(p) == item_id), "")
        reason = self.moderations.get(sku) or reject_request(404, "not_found")
        wordings = [{"type": "REASON", "value": reason}, {"type": "REMEDY", "value": "Corrija."}]
        return [{"name": "INVENTED", "wordings": wordings}]

    def handle_search(self) -> ResponseReturnValue:
        args = request.args
        offset, limit = args.get("offset", 0, int), args.get("limit", 50, int)
        if args.get("seller") != self.seller_id:
            reject_request(403, "forbidden")
        if limit > 51 or offset + limit > self.max_offset:
            reject_request(400, "limit.maximum_exceeded")
        cancelled = args.get("order.status") == "cancelled"
        sales = [
            sale
            for sale in self.list_sales()
            if (ORDER_STATUS[sale.stage] == "cancelled") == cancelled
            and _is_in_range("order.date_created", sale.placed_at)
            and _is_in_range("order.date_last_updated", sale.updated_at)
        ]
        return {
            "results": [serialize_order(s, self.seller_id) for s in sales[offset : offset + limit]],
            "paging": {"total": len(sales), "offset": offset, "limit": limit},
        }

    def handle_order(self, order_id: str) -> ResponseReturnValue:
        sale = self.sales.get(order_id) or reject_request(404, "order_not_found")
        order = serialize_order(sale, self.seller_id)
        if self.partial:
            missing = {"X-Content-Missing": "buyer,shipping"}
            return order | {"buyer": {}, "shipping": {}}, 206, missing
        return order

    def handle_discounts(self, order_id: str) -> ResponseReturnValue:
        """List discounts. Mercado Livre funds R$ 2 of every coupon on top of the seller's share."""
        sale = self.sales[order_id]
        [line] = sale.lines
        shares = [("discount", line.discount * line.quantity, 0), ("coupon", sale.voucher, 200)]
        item = {"id": get_item_id(line.product), "quantity": line.quantity}
        details = [
            {
                "type": kind,
                "items": [item | {"amounts": {"total": (own + other) / 100, "seller": own / 100}}],
            }
            for kind, own, other in shares
            if own
        ]
        return {"details": details or reject_request(404, "discount_not_found")}

    def handle_payment(self, order_id: str) -> ResponseReturnValue:
        sale = self.sales[order_id]
        [line] = sale.lines
        is_first = self._get_shipment_sales(get_shipment_id(sale))[0] is sale
        net = sale.total - line.price * 14 // 100 * line.quantity - sale.seller_freight * is_first
        release_at = sale.placed_at + timedelta(days=12)
        is_released = release_at <= datetime.now(UTC)
        return {
            "transaction_details": {"net_received_amount": net / 100},
            "money_release_date": format_timestamp(release_at),
            "money_release_status": "released" if is_released else "pending",
        }

    def handle_claims(self) -> ResponseReturnValue:
        args = request.args
        if not self.has_claims_permission:
            abort_with_json(403, code="PA_UNAUTHORIZED_RESULT_FROM_POLICIES")
        if args.get("players.role") != "respondent":
            return {"data": [{"id": int(order_id)} for order_id in self.exchanges]}
        offset, limit = args.get("offset", 0, int), args.get("limit", 30, int)
        if args.get("players.user_id") != self.seller_id or limit > 100:
            reject_request(400, "bad_request")
        page = [serialize_claim(claim) for claim in self.claims[offset : offset + limit]]
        return {"data": page, "paging": {"total": len(self.claims), "offset": offset}}

    def handle_changes(self, order_id: str) -> ResponseReturnValue:
        replaced = {"resource_id": int(self.exchanges[order_id])}
        return {"data": [replaced | {"new_orders_ids": [{"id": int(order_id)}]}]}

    def handle_history(self, number: int) -> ResponseReturnValue:
        history = self.substatus_histories.get(number, ())
        return [{"status": "ready_to_ship", "substatus": substatus} for substatus in history]

    def handle_shipment(self, number: int) -> ResponseReturnValue:
        if request.headers.get("x-format-new") != "true":
            reject_request(400, "x-format-new is required")
        shipment = serialize_shipment(self._get_shipment_sales(number)[0])
        history = self.substatus_histories.get(number)
        return shipment | {"substatus": history[-1]} if history else shipment

    def handle_shipment_part(self, number: int, part: str) -> ResponseReturnValue:
        sale, *_ = sales = self._get_shipment_sales(number)
        if part == "sla":
            return {"status": "on_time", "expected_date": format_timestamp(sale.ship_by)}
        if part == "costs":
            sender = {"cost": sale.seller_freight / 100}
            return {"receiver": {"cost": sale.freight / 100}, "senders": [sender]}
        if request.headers.get("X-New-Domain") != "true":
            reject_request(400, "X-New-Domain is required")
        return [{"order_id": sale.id, "pack_id": sale.pack_id} for sale in sales]

    def handle_item_ids(self) -> ResponseReturnValue:
        if request.args.get("search_type") != "scan" or request.args.get("limit", 50, int) > 100:
            reject_request(400, "bad_request")
        start = request.args.get("scroll_id", 0, int)
        page = self.products[start : start + self.scroll_size]
        return {
            "results": [get_item_id(product) for product in page],
            "scroll_id": str(start + len(page)),
            "paging": {"total": len(self.products)},
        }

    def handle_items(self) -> ResponseReturnValue:
        ids = request.args["ids"].split(",")
        if len(ids) > 20:
            reject_request(400, "bad_request")
        with_attributes = request.args.get("include_attributes") == "all"
        products_by_id = {get_item_id(product): product for product in self.products}
        return [
            {
                "id": id_,
                "status_code": 200,
                "body": serialize_item(self, products_by_id[id_], with_attributes),
            }
            for id_ in ids
        ]

    def _get_shipment_sales(self, number: int) -> list[Sale]:
        first = int(self.build_order_id(number - FIRST_SHIPMENT, datetime.min))  # noqa: DTZ901
        candidates = (self.sales.get(str(first + n)) for n in range(10))
        sales = [sale for sale in candidates if sale and get_shipment_id(sale) == number]
        return sales or reject_request(404, "not_found_shipping_id")

    def _check_token(self) -> None:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.endpoint not in ("consent", "token") and not self.is_token_valid(token):
            reject_request(401, "invalid_token")


def _is_in_range(field: str, when: datetime) -> bool:
    """Apply the `field` date filter, truncated to the hour as in the real API."""
    if f"{field}.from" not in request.args:
        return True
    start, end = (
        datetime.fromisoformat(request.args[f"{field}.{side}"]).replace(minute=0, second=0)
        for side in ("from", "to")
    )
    return start <= when <= end
