"""Simulator of Shopee's API.

Enforces request signatures and 15-day search windows, returns errors with HTTP 200, masks
recipients and signs webhooks.
"""

import hashlib
import hmac
import json
import time
from datetime import datetime
from typing import Any, NoReturn

from flask import abort, request
from flask.typing import ResponseReturnValue

from app.demo.simulators.marketplaces.base import (
    Line,
    MarketplaceSimulator,
    Product,
    Routes,
    Sale,
    abort_with_json,
)
from app.demo.simulators.pictures import build_picture_url, mount_pictures

STATUS = {
    "unpaid": "UNPAID",
    "paid": "READY_TO_SHIP",
    "packed": "PROCESSED",
    "shipped": "SHIPPED",
    "delivered": "COMPLETED",
    "cancelled": "CANCELLED",
    "returned": "COMPLETED",
}


def serialize_order(sale: Sale, requested_fields: list[str]) -> dict[str, Any]:
    optional = {
        "pay_time": int(sale.placed_at.timestamp()) if sale.paid else None,
        "buyer_username": f"exemplo{sale.serial}",
        "recipient_address": _serialize_recipient(sale),
        "item_list": [_serialize_line(sale, line) for line in sale.lines],
        "total_amount": (sale.total + sale.freight) / 100,
        "shipping_carrier": "Shopee Xpress",
        "fulfillment_flag": "fulfilled_by_local_seller",
    }
    return {
        "order_sn": sale.id,
        "order_status": sale.status_override or STATUS[sale.stage],
        "currency": "BRL",
        "create_time": int(sale.placed_at.timestamp()),
        "update_time": int(sale.updated_at.timestamp()),
        "ship_by_date": int(sale.ship_by.timestamp()) if sale.paid else 0,
    } | {name: value for name, value in optional.items() if name in requested_fields}


def serialize_income(sale: Sale) -> dict[str, Any]:
    commission = sale.total * 14 // 100
    fees = {
        "commission_fee": commission,
        "service_fee": 400,
        "seller_transaction_fee": 0,
        "order_ams_commission_fee": 150,
        "shipping_seller_protection_fee_amount": 49,
    }
    refund = sale.total if sale.stage == "returned" else sale.refunded
    net = sale.total - refund - sum(fees.values()) - sale.seller_freight
    return {name: cents / 100 for name, cents in fees.items()} | {
        "escrow_amount": net / 100,
        "escrow_amount_after_adjustment": net / 100,
        "net_commission_fee": (commission - 100) / 100,  # less a rebate that the seller bears
        "seller_return_refund": -refund / 100,
        "voucher_from_seller": sale.voucher / 100,
        "voucher_from_shopee": 5,
        "buyer_paid_shipping_fee": sale.freight / 100,
        "shopee_shipping_rebate": 10,
        "actual_shipping_fee": (sale.freight + sale.seller_freight + 1000) / 100,
        "items": [
            {
                "item_id": line.product.number,
                "model_id": line.variant_id,
                "activity_type": "bundle_deal" if line.bundle else "",
                "quantity_purchased": line.quantity,
                "discounted_price": line.price * line.quantity / 100,
            }
            for line in sale.lines
        ],
    }


def serialize_item(simulator: MarketplaceSimulator, product: Product) -> dict[str, Any]:
    status = "UNLIST" if product.sku in simulator.paused else "NORMAL"
    return {
        "item_id": product.number,
        "item_name": product.title,
        "item_sku": product.sku or "",
        "item_status": "BANNED" if product.sku in simulator.moderations else status,
        "has_model": bool(product.sizes),
        "image": {"image_url_list": [build_picture_url(product.title)]},
    } | ({} if product.sizes else _serialize_offer(simulator, product, product.sku))


def serialize_models(simulator: MarketplaceSimulator, product: Product) -> list[dict[str, Any]]:
    return [
        {"model_id": number, "model_sku": sku, "tier_index": [n], "model_status": "MODEL_NORMAL"}
        | _serialize_offer(simulator, product, sku)
        for n, (number, sku) in enumerate(product.list_variants())
    ]


def _serialize_offer(
    simulator: MarketplaceSimulator, product: Product, sku: str | None
) -> dict[str, Any]:
    price = {
        "original_price": product.price / 100,
        "current_price": simulator.get_price_reais(product),
    }
    return {
        "price_info": [price | {"currency": "BRL"}],
        "stock_info_v2": {"summary_info": {"total_available_stock": simulator.get_quantity(sku)}},
    }


def _serialize_line(sale: Sale, line: Line) -> dict[str, Any]:
    return {
        "item_id": line.product.number,
        "item_name": line.product.title,
        "item_sku": line.product.sku or "",
        "model_id": line.variant_id,
        "model_sku": line.sku if line.variant_id else "",
        "model_quantity_purchased": line.quantity,
        "model_original_price": line.product.price / 100,
        "model_discounted_price": sale.to_reais(0 if line.bundle else line.price),
        "cancelled_qty": 0,
        "returned_qty": line.quantity if sale.stage == "returned" else line.refunded,
    }


def _serialize_recipient(sale: Sale) -> dict[str, str]:
    """Mask the recipient except while the order awaits shipment."""
    customer, is_unmasked = sale.customer, sale.stage in ("paid", "packed")
    name = customer.name
    return {
        "name": name if is_unmasked else f"{name[0]}******{name[-1]}",
        "phone": "******00",
        "full_address": f"{customer.street}, {customer.number}" if is_unmasked else "******",
        "district": customer.district,
        "city": customer.city,
        "state": customer.state,
        "zipcode": customer.postcode if is_unmasked else "****",
    }


def reject_request(error: str, status: int = 200, message: str = "") -> NoReturn:
    abort_with_json(
        status, error=error, message=message or error.replace("_", " "), request_id="invented"
    )


def build_response(**response: Any) -> dict[str, Any]:
    return {"error": "", "message": "", "request_id": "invented", "response": response}


class ShopeeSimulator(MarketplaceSimulator):
    name, slug = "Shopee", "shopee"
    app_id, app_secret, seller_id = "1000001", "invented-partner-key", "2000002"
    push_key = "invented-push-key"
    token_ttl_seconds = 14400
    max_page_size = 100
    escrow_late = False
    authorization_ttl_seconds = 365 * 86400
    forced_error: tuple[str, str] | None = None  # (error, message) returned by every call

    def build_environment(self, url: str) -> dict[str, str]:
        return {
            "LOJAVIVA_SHOPEE_PARTNER_ID": self.app_id,
            "LOJAVIVA_SHOPEE_PARTNER_KEY": self.app_secret,
            "LOJAVIVA_SHOPEE_PUSH_KEY": self.push_key,
            "LOJAVIVA_SHOPEE_API_URL": url,
            "LOJAVIVA_SHOPEE_CONSENT_URL": f"{url}/consent",
        }

    def add_routes(self) -> None:
        self.punishment_types: list[int] = []  # in force
        self.penalty_points: list[tuple[datetime, int]] = []
        self.app.before_request(self._check_signature)
        mount_pictures(self.app)
        tokens: Routes = [
            ("/token/get", self.handle_token),
            ("/access_token/get", self.handle_refresh),
        ]
        self.register_routes("/api/v2/auth", "POST", tokens)
        views: Routes = [
            ("/shop/get_shop_info", self.handle_shop),
            ("/order/get_order_list", self.handle_search),
            ("/order/get_order_detail", self.handle_order),
            ("/payment/get_escrow_detail", self.handle_escrow),
            ("/payment/get_escrow_list", self.handle_payouts),
            ("/logistics/get_tracking_number", self.handle_tracking),
            ("/product/get_item_list", self.handle_item_ids),
            ("/product/get_item_base_info", self.handle_items),
            ("/product/get_model_list", self.handle_models),
            ("/product/get_item_violation_info", self.handle_violations),
            ("/account_health/get_shop_performance", self.handle_performance),
            ("/account_health/get_punishment_history", self.handle_punishments),
            ("/account_health/get_penalty_point_history", self.handle_penalty_points),
            ("/returns/get_return_list", self.handle_returns),
        ]
        self.register_routes("/api/v2", "GET", views)

    def build_order_id(self, serial: int, placed_at: datetime) -> str:
        return f"{placed_at:%y%m%d}S{serial:07X}"

    def build_webhook(self, topic: str, sale: Sale) -> dict[str, Any]:
        data = {"ordersn": sale.id, "update_time": int(sale.updated_at.timestamp())}
        return self.build_push(3, **data, status=STATUS[sale.stage])

    def build_push(self, code: int, **data: Any) -> dict[str, Any]:
        """Build a signed push. Code 12, the expiry warning, is for no single shop."""
        shop = {} if code == 12 else {"shop_id": int(self.seller_id)}
        body = json.dumps(shop | {"code": code, "timestamp": int(time.time()), "data": data})
        signature = _compute_hmac(self.push_key, f"{self.webhook_url}|{body}")
        headers = {"Authorization": signature, "Content-Type": "application/json"}
        return {"data": body, "headers": headers}

    def grant_authorization(self, params: dict[str, str]) -> tuple[str, dict[str, str]]:
        expected = {"partner_id": self.app_id, "auth_type": "seller", "response_type": "code"}
        if not expected.items() <= params.items():
            abort(400)
        return params["redirect_uri"], {"code": self.create_code(params), "shop_id": self.seller_id}

    def handle_token(self) -> ResponseReturnValue:
        if self.consume_code(self._parse_body()["code"]) is None:
            reject_request("invalid_code")
        return self._build_token_response() | {"shop_id_list": [int(self.seller_id)]}

    def handle_refresh(self) -> ResponseReturnValue:
        if not self.consume_refresh_token(self._parse_body()["refresh_token"]):
            reject_request("error_shop_refresh_token", 403)
        return self._build_token_response()

    def handle_shop(self) -> ResponseReturnValue:
        expiry = {"expire_time": int(time.time()) + self.authorization_ttl_seconds}
        status = {"status": "FROZEN" if self.is_suspended else "NORMAL"}
        return {"error": "", "shop_name": self.seller_name, "region": "BR"} | expiry | status

    def handle_performance(self) -> ResponseReturnValue:
        metrics = [
            {"metric_id": id_, "current_period": value, "unit": 2}
            | {"target": {"comparator": comparator, "value": target}}
            for id_, value, comparator, target in (
                (1, self.late_dispatch_percent, "<", 10),
                (3, None, "<", 10),
                (11, 95, ">=", 60),
                (42, 0.5, "<", 5),
            )
        ]
        return build_response(metric_list=metrics, overall_performance={"rating": 3})

    def handle_punishments(self) -> ResponseReturnValue:
        status = request.args.get("punishment_status")
        if status not in ("1", "2"):
            reject_request("error_param")
        midnight = int(time.time()) // 86400 * 86400
        rows = [
            {"reference_id": type_, "punishment_type": type_, "reason": 1}
            | {"start_time": midnight, "end_time": midnight + 28 * 86400}
            for type_ in self.punishment_types
            if status == "1"
        ]
        return build_response(punishment_list=_slice_page(rows, 1), total_count=len(rows))

    def handle_penalty_points(self) -> ResponseReturnValue:
        rows = [
            {"reference_id": number, "issue_time": int(at.timestamp()), "violation_type": 5}
            | {"latest_point_num": points, "original_point_num": points}
            for number, (at, points) in enumerate(self.penalty_points, 1)
        ]
        return build_response(penalty_point_list=_slice_page(rows, 1), total_count=len(rows))

    def handle_returns(self) -> ResponseReturnValue:
        args = request.args
        if not self.has_claims_permission:
            reject_request("error_api_permission", 403)
        if int(args["create_time_to"]) - int(args["create_time_from"]) > 15 * 86400:
            reject_request("error_param")
        rows = [
            {"return_sn": f"R{claim.sale.id}", "order_sn": claim.sale.id, "status": "REQUESTED"}
            | {"due_date": int(claim.due_at.timestamp())}
            for claim in self.claims
            if claim.due_at and args.get("status", "REQUESTED") == "REQUESTED"
        ]
        page = _slice_page(rows, 0)
        return build_response(**{"return": page}, more=bool(page) and page[-1] is not rows[-1])

    def handle_violations(self) -> ResponseReturnValue:
        items = [
            {
                "item_id": product.number,
                "item_status_details": [{"violation_type": "Spam", "violation_reason": reason}]
                if (reason := self.moderations.get(product.sku))
                else [],
            }
            for product in map(self._get_product, self._parse_id_list("item_id_list"))
        ]
        return build_response(item_list=items)

    def handle_payouts(self) -> ResponseReturnValue:
        """List the payouts, each released when its order was completed."""
        args = request.args
        start, end = int(args["release_time_from"]), int(args["release_time_to"])
        payouts = [
            {"order_sn": sale.id, "escrow_release_time": int(sale.updated_at.timestamp())}
            for sale in self.list_sales()
            if STATUS[sale.stage] == "COMPLETED" and start <= sale.updated_at.timestamp() <= end
        ]
        size = min(int(args["page_size"]), self.max_page_size)
        last = int(args["page_no"]) * size
        return build_response(escrow_list=payouts[last - size : last], more=last < len(payouts))

    def handle_search(self) -> ResponseReturnValue:
        args = request.args
        start, end, size = (int(args[name]) for name in ("time_from", "time_to", "page_size"))
        if not 0 < end - start <= 15 * 86400:
            reject_request("order.order_list_invalid_time")
        if not 1 <= size <= 100:
            reject_request("error_param")
        field = {"create_time": "placed_at", "update_time": "updated_at"}[args["time_range_field"]]
        sales = [s for s in self.list_sales() if start <= getattr(s, field).timestamp() <= end]
        first = int(args.get("cursor") or 0)
        last = first + min(size, self.max_page_size)
        more = last < len(sales)
        page = [{"order_sn": sale.id} for sale in sales[first:last]]
        return build_response(order_list=page, more=more, next_cursor=str(last) if more else "")

    def handle_order(self) -> ResponseReturnValue:
        requested_fields = request.args.get("response_optional_fields", "").split(",")
        numbers = self._parse_id_list("order_sn_list")
        return build_response(
            order_list=[
                serialize_order(self._get_sale(number), requested_fields) for number in numbers
            ]
        )

    def handle_escrow(self) -> ResponseReturnValue:
        sale = self._get_sale(request.args["order_sn"])
        if self.escrow_late:
            reject_request("common.error_not_found")
        return build_response(order_sn=sale.id, order_income=serialize_income(sale))

    def handle_tracking(self) -> ResponseReturnValue:
        return build_response(
            tracking_number=self._get_sale(request.args["order_sn"]).tracking_code or ""
        )

    def handle_item_ids(self) -> ResponseReturnValue:
        statuses, first = request.args.getlist("item_status"), int(request.args["offset"])
        products = [p for p in self.products if serialize_item(self, p)["item_status"] in statuses]
        last = first + min(int(request.args["page_size"]), self.max_page_size)
        page = [{"item_id": product.number} for product in products[first:last]]
        # The real API leaves the list out when it is empty.
        items = {"item": page} if page else {}
        more = last < len(products)
        return build_response(
            **items, total_count=len(products), has_next_page=more, next_offset=last
        )

    def handle_items(self) -> ResponseReturnValue:
        products = map(self._get_product, self._parse_id_list("item_id_list"))
        return build_response(item_list=[serialize_item(self, product) for product in products])

    def handle_models(self) -> ResponseReturnValue:
        product = self._get_product(request.args["item_id"])
        sizes = {"name": "Tamanho", "option_list": [{"option": size} for size in product.sizes]}
        return build_response(tier_variation=[sizes], model=serialize_models(self, product))

    def _get_sale(self, number: str) -> Sale:
        return self.sales.get(number) or reject_request("error_not_found")

    def _get_product(self, number: str) -> Product:
        return next(product for product in self.products if product.number == int(number))

    def _parse_id_list(self, name: str) -> list[str]:
        values = request.args[name].split(",")
        return values if len(values) <= 50 else reject_request("error_param")

    def _parse_body(self) -> dict[str, Any]:
        body: dict[str, Any] = request.get_json()
        if (body["partner_id"], body["shop_id"]) != (int(self.app_id), int(self.seller_id)):
            reject_request("error_param")
        return body

    def _build_token_response(self) -> dict[str, Any]:
        return self.create_tokens() | {"error": "", "expire_in": self.token_ttl_seconds}

    def _check_signature(self) -> None:
        if request.endpoint == "consent":
            return
        if self.forced_error:
            reject_request(self.forced_error[0], message=self.forced_error[1])
        args, for_shop = request.args, "/auth/" not in request.path
        signed = args["partner_id"] + request.path + args["timestamp"]
        signed += args["access_token"] + args["shop_id"] if for_shop else ""
        if abs(time.time() - int(args["timestamp"])) > 300:
            reject_request("error_param", 403, "Timestamp is expired.")
        if args["partner_id"] != self.app_id or args["sign"] != _compute_hmac(
            self.app_secret, signed
        ):
            reject_request("error_sign", 403)
        if for_shop and not self.is_token_valid(args["access_token"]):
            reject_request("invalid_acceess_token", 403)


def _slice_page[Row](rows: list[Row], first_page_number: int) -> list[Row]:
    page_index, size = (
        int(request.args["page_no"]) - first_page_number,
        int(request.args["page_size"]),
    )
    if page_index < 0 or not 1 <= size <= 100:
        reject_request("error_param")
    return rows[page_index * size : (page_index + 1) * size]


def _compute_hmac(key: str, text: str) -> str:
    return hmac.new(key.encode(), text.encode(), hashlib.sha256).hexdigest()
