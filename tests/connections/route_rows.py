"""Rows that the route-wide tests need for connection URLs."""

from app.connections import services
from app.platforms.base import Seller
from app.platforms.registry import ADAPTERS


def create_route_rows(merchant):
    connection = services.connect_seller(ADAPTERS["shopee"], Seller("1", {}, name="Ateliê Exemplo"))
    return {
        "connection_id": connection.id,
        "marketplace": "shopee",
        "connections.connect_own_app:marketplace": "shopify",
        "webhook_key": connection.webhook_key,
    }
