"""Base class of the store API simulators, which sell a storefront's catalog and sign webhooks."""

import base64
import hmac
import json
from datetime import datetime
from typing import Any

from app.demo.simulators.marketplaces.base import (
    MarketplaceSimulator,
    Product,
    Sale,
    get_next_timestamp,
)
from app.demo.simulators.storefronts.base import (
    StorefrontProduct,
    StorefrontSimulator,
    build_default_products,
)


class StoreApiSimulator(MarketplaceSimulator):
    seller_name = "Empório Sabiá"
    token_ttl_seconds = 10**9
    first_id = 0

    def __init__(self, shop: StorefrontSimulator | None = None, seed: int = 0) -> None:
        super().__init__(seed)
        self.catalog = shop.catalog if shop else build_default_products()
        self.products = [_to_sale_product(product) for product in self.catalog]
        self.subscriptions: list[dict[str, Any]] = []

    def build_order_id(self, serial: int, placed_at: datetime) -> str:
        return str(self.first_id + serial // 10)

    def get_order_number(self, sale: Sale) -> int:
        """Return the order number shown to the merchant, which differs from the API's id."""
        return 1000 + sale.serial // 10

    def refund_sale(self, sale: Sale, units: int = 1) -> None:
        """Refund `units` of the first line, leaving the stage unchanged."""
        sale.lines[0].refunded += units
        sale.updated_at = sale.shipment_updated_at = get_next_timestamp(
            sale.shipment_updated_at, None
        )
        self.outbox.append(("order", sale))

    def build_signed_webhook(
        self, header: str, body: object, secret: str, is_hex: bool = False
    ) -> dict[str, Any]:
        data = json.dumps(body).encode()
        digest = hmac.new(secret.encode(), data, "sha256")
        signature = digest.hexdigest() if is_hex else base64.b64encode(digest.digest()).decode()
        return {"data": data, "headers": {"Content-Type": "application/json", header: signature}}


def format_decimal(cents: int) -> str:
    return f"{cents / 100:.2f}"


def is_paid(sale: Sale) -> bool:
    return sale.stage not in ("unpaid", "cancelled")


def compute_refunded_cents(sale: Sale) -> int:
    """Return the refunded amount, which includes the freight for a returned order."""
    return sale.total + sale.freight if sale.stage == "returned" else sale.refunded


def _to_sale_product(product: StorefrontProduct) -> Product:
    sizes = tuple(variant.option for variant in product.variants if variant.option)
    sku = product.variants[0].sku
    return Product(
        product.id,
        sku.rpartition("-")[0] if sizes else sku,
        product.name,
        product.price_cents,
        sizes,
    )
