"""Factories of synthetic orders."""

from datetime import UTC, datetime, timedelta

from app.core.db import db
from app.orders.inbox import ingest_orders
from app.orders.models import Order, Origin
from app.platforms.types import Buyer, Item, Marketplace, OrderStatus, OrderVersion

NOON = datetime(2026, 3, 5, 15, tzinfo=UTC)  # in São Paulo


def build_order_version(number="1001", status="ready_to_ship", minute=0, **overrides):
    """Build a version dated `minute` minutes after `NOON`, or undated if `minute` is None."""
    defaults = {
        "marketplace": Marketplace.MERCADOLIVRE,
        "original_status": status,
        "occurred_at": None if minute is None else NOON + timedelta(minutes=minute),
        "placed_at": NOON,
        "total_cents": 5000,
        "currency": "BRL",
        "buyer": Buyer(name="Conceição Araújo"),
        "items": (Item(title="Caneca azul", quantity=2, unit_price_cents=2500, sku="CAN-1"),),
    }
    return OrderVersion(
        original_order_id=number, status=OrderStatus(status), **defaults | overrides
    )


def save_orders(*versions):
    """Save `versions` synchronously in the current account, and return their outcomes."""
    outcomes = ingest_orders(versions, Origin.API)
    db.session.commit()
    for row in db.session.identity_map.values():
        if isinstance(row, Order):
            db.session.expire(row)
    return outcomes
