"""Rows that the route-wide tests need for the webhook setup page."""

from app.connections import services
from app.platforms.registry import ADAPTERS
from app.platforms.woocommerce.client import build_seller


def create_route_rows(merchant):
    seller = build_seller("http://127.0.0.1:1/", "ck_", "cs_")
    connection = services.connect_seller(ADAPTERS["woocommerce"], seller, merchant.store.id)
    return {"store_connections.show_webhook_setup:connection_id": connection.id}
