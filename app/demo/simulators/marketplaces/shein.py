"""Simulator of Shein's API.

Enforces request signatures and 48-hour search windows, encrypts the seller's key, uses Beijing
time, and lists one order item per unit.
"""

import base64
import hashlib
import hmac
import json
import secrets
import time
from datetime import datetime, timedelta, timezone
from typing import Any, NoReturn
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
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

BEIJING = timezone(timedelta(hours=8))
IV = b"space-station-de"
STATUS = {
    "unpaid": 1,
    "paid": 2,
    "packed": 7,
    "shipped": 4,
    "delivered": 5,
    "cancelled": 6,
    "returned": 9,
}


def format_timestamp(when: datetime) -> str:
    return when.astimezone(BEIJING).strftime("%Y-%m-%dT%H:%M:%S.000%z")


def get_sku_code(product: Product, variant_id: int) -> str:
    return f"I{product.number}v{variant_id}"


def serialize_order_summary(sale: Sale) -> dict[str, str]:
    return {
        "orderNo": sale.id,
        "orderStatus": str(STATUS[sale.stage]),
        "orderCreateTime": f"{sale.placed_at.astimezone(BEIJING):%Y-%m-%d %H:%M:%S}",
        "orderUpdateTime": f"{sale.updated_at.astimezone(BEIJING):%Y-%m-%d %H:%M:%S}",
    }


def serialize_order(sale: Sale) -> dict[str, Any]:
    package = {"packageNo": "GU1", "waybillNo": sale.tracking_code, "carrier": "J&T Express"}
    return {
        "orderNo": sale.id,
        "orderType": 1,
        "orderStatus": sale.status_override or STATUS[sale.stage],
        "stockMode": 3,
        "salesSite": "shein-br",
        "orderCurrency": "BRL",
        "orderTime": format_timestamp(sale.placed_at),
        "paymentTime": format_timestamp(sale.placed_at),
        "orderMsgUpdateTime": format_timestamp(sale.updated_at),
        "needDeliveryTime": format_timestamp(sale.ship_by),
        "requestHandoverTime": format_timestamp(sale.ship_by + timedelta(days=1)),
        "orderGoodsInfoList": [
            _serialize_unit(sale, line, refunded=n < line.refunded)
            for line in sale.lines
            for n in range(line.quantity)
        ],
        "packageWaybillList": [package] if sale.tracking_code else [],
    }


def serialize_product(product: Product, listed: bool, price: float | None = None) -> dict[str, Any]:
    base_price = product.price / 100
    prices: dict[str, Any] = {"site": "shein-br", "currency": "BRL", "basePrice": base_price}
    prices["specialPrice"] = 0 if price in (None, base_price) else price
    skus = [
        {"skuCode": get_sku_code(product, number), "supplierSku": sku or "", "mallState": 1}
        | {"priceInfoList": [prices]}
        | {"saleAttributeList": [_serialize_attribute(size)] if size else []}
        for (number, sku), size in zip(product.list_variants(), product.sizes or [""], strict=True)
    ]
    return {
        "productMultiNameList": [{"language": "pt-br", "productName": product.title}],
        "skcInfoList": [
            {
                "skcName": f"skc{product.number}",
                "shelfStatusInfoList": [{"shelfStatus": int(listed)}],
                "skcImageInfoList": [
                    {"imageType": "MAIN", "imageUrl": build_picture_url(product.title)}
                ],
                "skuInfoList": skus,
            }
        ],
    }


def _serialize_attribute(value: str) -> dict[str, Any]:
    return {"attributeValueMultiList": [{"language": "pt-br", "attributeValueName": value}]}


def _serialize_unit(sale: Sale, line: Line, refunded: bool) -> dict[str, Any]:
    coupon = line.discount // 2
    return {
        "sellerSku": line.sku or "",
        "skuCode": get_sku_code(line.product, line.variant_id),
        "goodsTitle": line.product.title,
        "newGoodsStatus": 6 if refunded else STATUS[sale.stage],
        "goodsExchangeTag": 1,
        "sellerCurrencyPrice": sale.to_reais(line.product.price),
        "orderCurrencyStoreCouponPrice": coupon / 100,
        "orderCurrencyPromotionPrice": (line.discount - coupon) / 100,
        "sellerCurrencyDiscountPrice": (line.price - 300) / 100,  # less a Shein-funded coupon
        "commission": line.price * 16 // 100 / 100,
        "performanceServiceCharge": 4,
        "estimatedIncome": (line.price - line.price * 16 // 100 - 400) / 100,
        "timeOutList": [
            {"timeOutType": kind, "timeOutTime": format_timestamp(sale.ship_by + timedelta(days))}
            for kind, days in ((1, 2), (7, 4), (100, 7))
        ],
    }


def reject_request(code: str, status: int = 200) -> NoReturn:
    abort_with_json(
        status, code=code, msg="refused by the simulator", info=None, traceId="invented"
    )


def build_response(info: Any) -> dict[str, Any]:
    return {"code": "0", "msg": "OK", "info": info, "traceId": "invented"}


class SheinSimulator(MarketplaceSimulator):
    name, slug = "Shein", "shein"
    app_id, app_secret, seller_id = "INVENTEDAPPID", "INVENTEDAPPSECRET0123", "INVENTEDOPENKEY"
    max_offset = 10_000
    is_ip_allowed = True
    has_finance_permission = True
    skus_without_stock_record: tuple[str, ...] = ()
    _secret_key: str | None = None

    def build_environment(self, url: str) -> dict[str, str]:
        return {
            "LOJAVIVA_SHEIN_APP_ID": self.app_id,
            "LOJAVIVA_SHEIN_APP_SECRET": self.app_secret,
            "LOJAVIVA_SHEIN_API_URL": url,
            "LOJAVIVA_SHEIN_CONSENT_URL": f"{url}/consent",
        }

    def add_routes(self) -> None:
        mount_pictures(self.app)
        self.app.before_request(self._check_signature)
        views: Routes = [
            ("/auth/get-by-token", self.handle_token),
            ("/order/order-list", self.handle_search),
            ("/order/order-detail", self.handle_order),
            ("/openapi-business-backend/product/query", self.handle_item_ids),
            ("/finance/get-check-order-list", self.handle_statements),
            ("/goods/spu-info", self.handle_items),
            ("/stock/stock-query", self.handle_levels),
        ]
        self.register_routes("/open-api", "POST", views)

    def build_order_id(self, serial: int, placed_at: datetime) -> str:
        return f"GSH{serial:011d}"

    def record_sale(self, sale: Sale) -> None:
        """Record `sale` as paid at least: Shein hides unpaid orders from the seller."""
        sale.voucher = 0
        sale.stage = "paid" if sale.stage == "unpaid" else sale.stage
        super().record_sale(sale)

    def revoke_access(self) -> None:
        self._secret_key = None

    def build_webhook(self, topic: str, sale: Sale) -> dict[str, Any]:
        order = {"orderNo": sale.id, "orderStatus": STATUS[sale.stage]}
        timestamp, path = str(int(time.time() * 1000)), urlsplit(self.webhook_url).path
        headers = {
            "x-lt-appid": self.app_id,
            "x-lt-openKeyId": self.seller_id,
            "x-lt-eventCode": "order_push_notice",
            "x-lt-timestamp": timestamp,
            "x-lt-signature": _compute_signature(
                self.app_secret, "a1b2c", f"{self.app_id}&{timestamp}&{path}"
            ),
        }
        event = self._encrypt(json.dumps({"data": json.dumps(order)}))
        return {"files": {"eventData": (None, event)}, "headers": headers}

    def grant_authorization(self, params: dict[str, str]) -> tuple[str, dict[str, str]]:
        if params.get("appid") != self.app_id:
            abort(400)
        return_url = base64.b64decode(params["redirectUrl"]).decode()
        return return_url, {"tempToken": self.create_code(params)}

    def handle_token(self) -> ResponseReturnValue:
        if self.consume_code(request.get_json()["tempToken"]) is None:
            reject_request("33051002")
        self._secret_key = self._secret_key or secrets.token_hex(16)
        return build_response(
            {"openKeyId": self.seller_id, "secretKey": self._encrypt(self._secret_key)}
        )

    def handle_search(self) -> ResponseReturnValue:
        body = request.get_json()
        start, end = (
            datetime.fromisoformat(body[name]).replace(tzinfo=BEIJING)
            for name in ("startTime", "endTime")
        )
        last = body["page"] * body["pageSize"]
        if end - start >= timedelta(hours=48) or body["pageSize"] > 30 or last > self.max_offset:
            reject_request("99002")
        field = {1: "placed_at", 2: "updated_at"}[body["queryType"]]
        sales = [sale for sale in self.list_sales() if start <= getattr(sale, field) <= end]
        page = [serialize_order_summary(sale) for sale in sales[last - body["pageSize"] : last]]
        return build_response({"count": len(sales), "orderList": page or None})

    def handle_order(self) -> ResponseReturnValue:
        numbers = request.get_json()["orderNoList"]
        if len(numbers) > 30:
            reject_request("99002")
        return build_response([serialize_order(self.sales[n]) for n in numbers if n in self.sales])

    def handle_statements(self) -> ResponseReturnValue:
        """List one statement per delivered sale, created on delivery and paid a week later."""
        if not self.has_finance_permission:
            reject_request("openapi00003", 403)
        body = request.get_json()
        start, end = (
            datetime.fromisoformat(body[name]).replace(tzinfo=BEIJING)
            for name in ("startAddTime", "endAddTime")
        )
        if end - start >= timedelta(days=7) or body["pageSize"] > 30 or body["bzOrderNos"][100:]:
            reject_request("gsfs99401")
        rows = [
            {"checkOrderNo": f"D{sale.id}", "bzOrderNo": sale.id, "checkStatus": 1}
            | {"estimatePayTime": f"{created_at + timedelta(days=7):%Y-%m-%d %H:%M:%S}"}
            for sale in self.list_sales()
            if sale.stage == "delivered" and sale.id in body["bzOrderNos"]
            if start
            <= (created_at := sale.updated_at.astimezone(BEIJING).replace(microsecond=0))
            <= end
        ]
        last = body["page"] * body["pageSize"]
        return build_response({"count": len(rows), "list": rows[last - body["pageSize"] : last]})

    def handle_item_ids(self) -> ResponseReturnValue:
        body = request.get_json()
        last = body["pageNum"] * body["pageSize"]
        page = self.products[last - body["pageSize"] : last]
        names = [{"spuName": f"spu{p.number}", "skcName": f"skc{p.number}"} for p in page]
        return build_response({"data": names})

    def handle_items(self) -> ResponseReturnValue:
        name = request.get_json()["spuName"]
        product = next(p for p in self.products if f"spu{p.number}" == name)
        return build_response(
            serialize_product(
                product, product.sku not in self.paused, self.get_price_reais(product)
            )
        )

    def handle_levels(self) -> ResponseReturnValue:
        body = request.get_json()
        if not 0 < len(body["skuCodeList"]) <= 100 or body["invType"] != "VI":
            reject_request("99002")
        levels = [
            {"skuCode": code, "totalUsableInventory": self.get_quantity(sku)}
            for product in self.products
            for number, sku in product.list_variants()
            if (code := get_sku_code(product, number)) in body["skuCodeList"]
            and sku not in self.skus_without_stock_record
        ]
        return build_response([{"goodsInventory": [{"skuList": levels}]}])

    def _encrypt(self, text: str) -> str:
        data = text.encode()
        padding_length = 16 - len(data) % 16
        cipher = Cipher(algorithms.AES(self.app_secret.encode()[:16]), modes.CBC(IV))
        return base64.b64encode(
            cipher.encryptor().update(data + bytes([padding_length]) * padding_length)
        ).decode()

    def _check_signature(self) -> None:
        if request.endpoint == "consent":
            return
        if not self.is_ip_allowed:
            reject_request("openapi00002", 401)
        header, key_id, secret = (
            ("x-lt-appid", self.app_id, self.app_secret)
            if request.endpoint == "token"
            else ("x-lt-openKeyId", self.seller_id, self._secret_key)
        )
        timestamp, signature = request.headers["x-lt-timestamp"], request.headers["x-lt-signature"]
        is_recent = abs(time.time() - int(timestamp) / 1000) <= 300
        expected = secret and _compute_signature(
            secret, signature[:5], f"{key_id}&{timestamp}&{request.path}"
        )
        if not is_recent or request.headers.get(header) != key_id or signature != expected:
            reject_request("openapi00001", 401)


def _compute_signature(secret: str, salt: str, message: str) -> str:
    digest = hmac.new((secret + salt).encode(), message.encode(), hashlib.sha256).hexdigest()
    return salt + base64.b64encode(digest.encode()).decode()
