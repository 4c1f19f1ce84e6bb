"""Simulator of TikTok Shop's Partner API.

Enforces request signatures, the shop's cipher, page sizes and the app's scopes. Returns some errors
with HTTP 200, lists one line item per unit, masks recipients and signs webhooks.
"""

import hashlib
import hmac
import json
import time
from datetime import datetime, timedelta
from typing import Any, NoReturn
from urllib.parse import urljoin

from flask import abort, request
from flask.typing import ResponseReturnValue

from app.demo.simulators.marketplaces.base import (
    MarketplaceSimulator,
    Product,
    Routes,
    Sale,
    abort_with_json,
)

Json = dict[str, Any]

SETTLEMENT_DELAY = timedelta(days=7)  # after delivery
PLATFORM_DISCOUNT_CENTS = 100  # per unit
STATUS = {
    "unpaid": "UNPAID",
    "paid": "AWAITING_SHIPMENT",
    "packed": "AWAITING_COLLECTION",
    "shipped": "IN_TRANSIT",
    "delivered": "DELIVERED",
    "cancelled": "CANCELLED",
    "returned": "COMPLETED",
}
_SECONDS_PER_DAY = 86400


def format_amount(cents: int) -> str:
    return f"{cents / 100:.2f}"


def to_seconds(timestamp: datetime) -> int:
    return int(timestamp.timestamp())


def serialize_order(sale: Sale) -> Json:
    status, units = sale.status_override or STATUS[sale.stage], _serialize_units(sale)
    buyer_cents = sale.total - PLATFORM_DISCOUNT_CENTS * len(units)
    order: Json = {
        "id": sale.id,
        "status": status,
        "create_time": to_seconds(sale.placed_at),
        "update_time": to_seconds(sale.updated_at),
        "fulfillment_type": "FULFILLMENT_BY_SELLER",
        "shipping_type": "TIKTOK",
        "line_items": [unit | {"display_status": status} for unit in units],
        "payment": {
            "currency": "BRL",
            "sub_total": format_amount(buyer_cents),
            "shipping_fee": format_amount(sale.freight),
            "total_amount": format_amount(buyer_cents + sale.freight),
        },
    }
    if sale.paid:
        order |= {
            "paid_time": order["create_time"],
            "rts_sla_time": to_seconds(sale.ship_by),
            "tts_sla_time": to_seconds(sale.ship_by) + 3600,
            "shipping_due_time": to_seconds(sale.ship_by) + 3 * _SECONDS_PER_DAY,
            "cpf_name": sale.customer.name,
            "recipient_address": _serialize_recipient(sale),
        }
    if sale.tracking_code:
        order |= {
            "rts_time": min(order["update_time"], to_seconds(sale.ship_by)),
            "tracking_number": sale.tracking_code,
            "shipping_provider": "J&T Express",
        }
    return order


def _serialize_units(sale: Sale) -> list[Json]:
    """The order's voucher is part of the seller's discount on its last unit."""
    lines = [line for line in sale.lines for _ in range(line.quantity)]
    units = []
    for index, line in enumerate(lines, 1):
        discount = line.discount + (sale.voucher if index == len(lines) else 0)
        price = line.product.price
        units.append(
            {
                "id": f"{sale.serial}{index:03d}",
                "product_id": str(line.product.number),
                "product_name": line.product.title,
                "sku_id": str(line.variant_id or line.product.number),
                "seller_sku": line.sku or "",
                "currency": "BRL",
                "original_price": format_amount(price),
                "seller_discount": format_amount(discount),
                "platform_discount": format_amount(PLATFORM_DISCOUNT_CENTS),
                "sale_price": format_amount(price - discount - PLATFORM_DISCOUNT_CENTS),
            }
        )
    return units


def _serialize_recipient(sale: Sale) -> Json:
    customer = sale.customer
    return {
        "name": f"{customer.name[0]}***",
        "phone_number": "(+55)119******00",
        "postal_code": customer.postcode,
        "region_code": "BR",
        "address_detail": f"{customer.street}, {customer.number}",
        "district_info": [
            {"address_level": f"L{level}", "address_name": name}
            for level, name in enumerate(
                ("Brasil", customer.state, customer.city, customer.district)
            )
        ],
    }


def _get_refunded_cents(sale: Sale) -> int:
    return sale.total if sale.stage == "returned" else sale.refunded


def serialize_refund(sale: Sale) -> Json:
    is_whole = sale.stage == "returned"
    unit_count = sum(line.quantity if is_whole else line.refunded for line in sale.lines)
    discount = PLATFORM_DISCOUNT_CENTS * unit_count
    subtotal, freight = _get_refunded_cents(sale) - discount, sale.freight if is_whole else 0
    return {
        "return_id": f"40{sale.serial}",
        "order_id": sale.id,
        "return_status": "RETURN_OR_REFUND_REQUEST_COMPLETE",
        "update_time": to_seconds(sale.shipment_updated_at),
        "discount_amount": [{"product_platform_discount": format_amount(discount)}],
        "refund_amount": {
            "currency": "BRL",
            "refund_subtotal": format_amount(subtotal),
            "refund_total": format_amount(subtotal + freight),
        },
    }


def _serialize_amounts(sale: Sale, *names: str) -> Json:
    """Return the net, the fees and the freight under `names`. Costs are negative."""
    fees = sale.total * 6 // 100 + 200
    net = sale.total - _get_refunded_cents(sale) - fees - sale.seller_freight
    return dict(zip(names, map(format_amount, (net, -fees, -sale.seller_freight)), strict=True))


def _get_statement_time(sale: Sale) -> int | None:
    """Return the midnight, in UTC, of the statement that pays a delivered order."""
    due_time = to_seconds(sale.updated_at + SETTLEMENT_DELAY)
    is_delivered = sale.stage in ("delivered", "returned")
    return due_time - due_time % _SECONDS_PER_DAY + _SECONDS_PER_DAY if is_delivered else None


def _has_statement(sale: Sale) -> bool:
    return (_get_statement_time(sale) or float("inf")) <= time.time()


def reject_request(code: int, message: str, status: int = 200) -> NoReturn:
    abort_with_json(status, code=code, message=message, request_id="invented")


def build_response(**data: Any) -> Json:
    return {"code": 0, "message": "Success", "request_id": "invented", "data": data}


def _filter_by_time(rows: list[Json], field: str, filters: Any, prefix: str = "") -> list[Json]:
    start = int(filters.get(f"{prefix or field}_ge", 0))
    end = int(filters.get(f"{prefix or field}_lt", 2**40))
    return [row for row in rows if start <= row[field] < end]


class TikTokShopSimulator(MarketplaceSimulator):
    name, slug = "TikTok Shop", "tiktokshop"
    app_id, app_secret, seller_id = "inventedkey", "invented-app-secret", "7490000000000000001"
    service_id, shop_cipher = "7310000000000000001", "ROW_invented+cipher"
    token_ttl_seconds = 7 * _SECONDS_PER_DAY
    max_page_size = 100
    forced_error: tuple[int, str] | None = None  # (code, message) returned by every call

    def build_environment(self, url: str) -> dict[str, str]:
        return {
            "LOJAVIVA_TIKTOKSHOP_SERVICE_ID": self.service_id,
            "LOJAVIVA_TIKTOKSHOP_APP_KEY": self.app_id,
            "LOJAVIVA_TIKTOKSHOP_APP_SECRET": self.app_secret,
            "LOJAVIVA_TIKTOKSHOP_API_URL": url,
            "LOJAVIVA_TIKTOKSHOP_TOKEN_URL": f"{url}/api/v2/token",
            "LOJAVIVA_TIKTOKSHOP_CONSENT_URL": f"{url}/consent",
        }

    def add_routes(self) -> None:
        self.authorization_ttl_seconds = 365 * _SECONDS_PER_DAY  # of the next authorization
        self.authorization_expires_at = 0
        self.denied_endpoints: set[str] = set()  # those whose scope the app lacks
        self.subscriptions: dict[str, str] = {}  # the URL by event type
        self.app.before_request(self._check_request)
        views: Routes = [
            ("/api/v2/token/get", self.handle_token),
            ("/api/v2/token/refresh", self.handle_refresh),
            ("/authorization/202309/shops", self.handle_shops),
            ("/seller/202309/shops", self.handle_active_shops),
            ("/event/202309/webhooks", self.handle_webhooks),
            ("/order/202507/orders", self.handle_order),
            ("/finance/202507/orders/unsettled", self.handle_estimates),
            ("/finance/202501/orders/<number>/statement_transactions", self.handle_settlement),
            ("/finance/202309/statements", self.handle_statements),
            ("/product/202309/products/<int:number>", self.handle_product),
        ]
        self.register_routes("", "GET", views)
        searches: Routes = [
            ("/order/202309/orders/search", self.handle_search),
            ("/return_refund/202610/returns/search", self.handle_returns),
            ("/product/202502/products/search", self.handle_products),
        ]
        self.register_routes("", "POST", searches)
        self.register_routes("/event/202309/webhooks", "PUT", [("", self.handle_subscription)])

    def build_order_id(self, serial: int, placed_at: datetime) -> str:
        return f"58{serial:016d}"

    def build_webhook(self, topic: str, sale: Sale) -> Json:
        data = {"order_id": sale.id, "update_time": to_seconds(sale.shipment_updated_at)}
        if topic == "refund":
            return self.build_event(12, **data, return_status="RETURN_OR_REFUND_REQUEST_COMPLETE")
        status = "CANCEL" if sale.stage == "cancelled" else STATUS[sale.stage]
        return self.build_event(1, **data, order_status=status)

    def build_event(self, event_type: int, **data: Any) -> Json:
        event = {"type": event_type, "tts_notification_id": str(time.time_ns()), "data": data}
        body = json.dumps(event | {"shop_id": self.seller_id, "timestamp": int(time.time())})
        signature = self._compute_hmac(self.app_id + body)
        headers = {"Authorization": signature, "Content-Type": "application/json"}
        return {"data": body, "headers": headers}

    def grant_authorization(self, params: dict[str, str]) -> tuple[str, dict[str, str]]:
        """Redirect to the app's registered URL, which is on the host of its webhooks."""
        if params.get("service_id") != self.service_id:
            abort(400)
        return_url = urljoin(self.webhook_url, f"/connections/{self.slug}/return")
        return return_url, {"code": self.create_code(params), "app_key": self.app_id}

    def handle_token(self) -> ResponseReturnValue:
        is_valid = self.consume_code(request.args["auth_code"]) is not None
        if not is_valid or request.args["grant_type"] != "authorized_code":
            reject_request(36004004, "invalid auth code")
        self.authorization_expires_at = int(time.time()) + self.authorization_ttl_seconds
        return self._build_token_response()

    def handle_refresh(self) -> ResponseReturnValue:
        is_valid = self.consume_refresh_token(request.args["refresh_token"])
        if not is_valid or time.time() > self.authorization_expires_at:
            reject_request(36004005, "invalid refresh token")
        return self._build_token_response()

    def handle_shops(self) -> ResponseReturnValue:
        shop = {"id": self.seller_id, "name": self.seller_name, "cipher": self.shop_cipher}
        return build_response(shops=[shop | {"region": "BR", "seller_type": "LOCAL"}])

    def handle_active_shops(self) -> ResponseReturnValue:
        shops = [] if self.is_suspended else [{"id": self.seller_id, "region": "BR"}]
        return build_response(shops=shops)

    def handle_webhooks(self) -> ResponseReturnValue:
        rows = [{"event_type": name, "address": url} for name, url in self.subscriptions.items()]
        return build_response(webhooks=rows, total_count=len(rows))

    def handle_subscription(self) -> ResponseReturnValue:
        body = request.get_json()
        self.subscriptions[body["event_type"]] = body["address"]
        self.webhook_url = self.subscriptions.get("ORDER_STATUS_CHANGE", self.webhook_url)
        return build_response()

    def handle_search(self) -> ResponseReturnValue:
        rows = list(map(serialize_order, self.list_sales()))
        for field in ("create_time", "update_time"):
            rows = _filter_by_time(rows, field, request.get_json())
        return self._build_page("orders", rows)

    def handle_order(self) -> ResponseReturnValue:
        if len(numbers := request.args["ids"].split(",")) > 50:
            reject_request(36009004, "Too many ids.", 400)
        sales = filter(None, map(self.sales.get, numbers))
        return build_response(orders=list(map(serialize_order, sales)))

    def handle_returns(self) -> ResponseReturnValue:
        filters = request.get_json()
        rows = [serialize_refund(sale) for sale in self.list_sales() if _get_refunded_cents(sale)]
        rows += [
            {
                "return_id": f"41{claim.sale.serial}",
                "order_id": claim.sale.id,
                "return_status": "RETURN_OR_REFUND_REQUEST_PENDING",
                "update_time": to_seconds(claim.sale.updated_at),
                "seller_next_action_response": [
                    {"action": "SELLER_RESPOND_RETURN", "deadline": to_seconds(claim.due_at)}
                ],
            }
            for claim in self.claims
            if claim.due_at
        ]
        for field, name in (("order_id", "order_ids"), ("return_status", "return_status")):
            rows = [row for row in rows if row[field] in filters.get(name, [row[field]])]
        rows = _filter_by_time(rows, "update_time", filters)
        return self._build_page("return_orders", rows, min_size=10, max_size=50)

    def handle_estimates(self) -> ResponseReturnValue:
        self._require_sort_field("order_create_time")
        names = "est_settlement_amount", "est_fee_tax_amount", "est_shipping_cost_amount"
        rows = [
            {
                "id": f"76{sale.serial}",
                "type": "ORDER",
                "order_id": sale.id,
                "order_create_time": to_seconds(sale.placed_at),
                "estimated_settlement": str(_get_statement_time(sale) or "Delivered + 7 days"),
            }
            | _serialize_amounts(sale, *names)
            for sale in self.list_sales()
            if sale.stage not in ("unpaid", "cancelled") and not _has_statement(sale)
        ]
        rows = _filter_by_time(rows, "order_create_time", request.args, "search_time")
        return self._build_page("transactions", rows)

    def handle_settlement(self, number: str) -> ResponseReturnValue:
        if not ((sale := self.sales.get(number)) and _has_statement(sale)):
            return build_response(order_id=number, total_count=0)
        names = "settlement_amount", "fee_and_tax_amount", "shipping_cost_amount"
        rows = [{"statement_id": str(_get_statement_time(sale))} for _ in sale.lines]
        return build_response(
            order_id=number,
            sku_transactions=rows,
            total_count=len(rows),
            **_serialize_amounts(sale, *names),
        )

    def handle_statements(self) -> ResponseReturnValue:
        self._require_sort_field("statement_time")
        times = {_get_statement_time(sale) for sale in self.list_sales() if _has_statement(sale)}
        rows = [
            {"id": str(at), "statement_time": at, "payment_status": "PAID", "payment_time": at}
            for at in sorted(filter(None, times))
        ]
        response = self._build_page(
            "statements", _filter_by_time(rows, "statement_time", request.args)
        )
        del response["data"]["total_count"]  # this listing has none
        return response

    def handle_products(self) -> ResponseReturnValue:
        return self._build_page("products", list(map(self._serialize_product, self.products)))

    def handle_product(self, number: int) -> ResponseReturnValue:
        product = next(product for product in self.products if product.number == number)
        reason = self.moderations.get(product.sku)
        failures = [{"position": "product", "reasons": [reason]}] if reason else []
        return build_response(id=str(number), title=product.title, audit_failed_reasons=failures)

    def _serialize_product(self, product: Product) -> Json:
        status = "SELLER_DEACTIVATED" if product.sku in self.paused else "ACTIVATE"
        price = format_amount(self.prices.get(product.sku, product.price))
        return {
            "id": str(product.number),
            "title": product.title,
            "status": "FREEZE" if product.sku in self.moderations else status,
            "skus": [
                {
                    "id": str(number or product.number),
                    "seller_sku": sku or "",
                    "price": {"currency": "BRL", "tax_exclusive_price": price},
                    "inventory": [{"warehouse_id": "1", "quantity": self.get_quantity(sku)}],
                    "status_info": {"status": "NORMAL"},
                }
                for number, sku in product.list_variants()
            ],
        }

    def _build_page(
        self, name: str, rows: list[Json], min_size: int = 1, max_size: int = 100
    ) -> Json:
        """An empty page has no list. Tokens have characters that a URL must escape."""
        if not min_size <= (size := int(request.args["page_size"])) <= max_size:
            reject_request(36009004, "Invalid page_size.", 400)
        start = int(request.args.get("page_token", "0").removesuffix("+/="))
        end = start + min(size, self.max_page_size)
        page = {name: rows[start:end]} if rows[start:end] else {}
        token = f"{end}+/=" if end < len(rows) else ""
        return build_response(**page, next_page_token=token, total_count=len(rows))

    def _require_sort_field(self, name: str) -> None:
        if request.args.get("sort_field") != name:
            reject_request(36009004, "Invalid sort_field.", 400)

    def _build_token_response(self) -> Json:
        return build_response(
            **self.create_tokens(),
            access_token_expire_in=int(time.time()) + self.token_ttl_seconds,
            refresh_token_expire_in=self.authorization_expires_at,
        )

    def _compute_hmac(self, text: str) -> str:
        return hmac.new(self.app_secret.encode(), text.encode(), hashlib.sha256).hexdigest()

    def _check_request(self) -> None:
        args = request.args
        if request.endpoint == "consent":
            return
        if self.forced_error:
            reject_request(*self.forced_error)
        if request.endpoint in ("token", "refresh"):
            if (args["app_key"], args["app_secret"]) != (self.app_id, self.app_secret):
                reject_request(36004003, "invalid app_key or app_secret")
            return
        names = sorted(args.keys() - {"sign", "access_token"})
        signed = request.path + "".join(name + args[name] for name in names)
        signed = self.app_secret + signed + request.get_data(as_text=True) + self.app_secret
        if args["app_key"] != self.app_id or args["sign"] != self._compute_hmac(signed):
            reject_request(106001, "Invalid credentials. The 'sign' parameter is invalid.", 401)
        if abs(time.time() - int(args["timestamp"])) > 300:
            reject_request(36009004, "Invalid timestamp.", 400)
        if not self.is_token_valid(request.headers.get("x-tts-access-token", "")):
            reject_request(105002, "Expired credentials.", 401)
        is_for_seller = request.endpoint in ("shops", "active_shops")
        if args.get("shop_cipher") != (None if is_for_seller else self.shop_cipher):
            reject_request(36009004, "Unexpected or invalid shop_cipher.", 400)
        if request.endpoint in self.denied_endpoints:
            reject_request(105005, "Access denied. The app lacks the required scope.", 401)
