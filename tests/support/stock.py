"""Helpers that save stock directly, or run the real fetch tasks."""

from datetime import timedelta

from flask import current_app

from app.core import clock
from app.core.db import db
from app.platforms.registry import ADAPTERS
from app.platforms.types import StockLevel
from app.stock import freshness, persistence
from app.stock.feeds import StockConfig
from app.stock.models import PUBLIC_PROVIDER, SourceKind, StockSource
from jobs.tasks import stock as tasks
from tests.support.monitors import make_monitor


def make_source(merchant, name="Shop", kind=SourceKind.STOREFRONT):
    """Create a source that is never due, so that it sends no request."""
    monitor = make_monitor(merchant, kind="stock", name=name)
    with merchant.enter_scope():
        source = StockSource(
            account_id=monitor.account_id,
            kind=kind,
            provider=PUBLIC_PROVIDER,
            monitor_id=monitor.id,
        )
        db.session.add(source)
    db.session.commit()
    return source


def build_stock_level(sku, quantity, **overrides):
    defaults = {"key": sku, "title": f"Product {sku}", "in_stock": quantity is None or quantity > 0}
    return StockLevel(sku=sku, quantity=quantity, **(defaults | overrides))


def save_stock(source, levels):
    """Save a snapshot, as `{sku: quantity}` or `StockLevel`s. Call it in the source's scope."""
    if isinstance(levels, dict):
        levels = [build_stock_level(sku, quantity) for sku, quantity in levels.items()]
    now, interval = clock.now(), timedelta(minutes=15)
    diff = persistence.save_levels(source, levels, now)
    freshness.record_success(source, diff.has_level_changes, None, StockConfig(), interval, now)
    persistence.publish_changes(source, diff)
    db.session.commit()
    db.session.expire_all()
    return diff


def fetch_due_stock(*providers):
    """Run the fetch task of `providers`, by default of all."""
    db.session.commit()
    with current_app.app_context():
        for provider in providers or (PUBLIC_PROVIDER, *ADAPTERS):
            tasks.fetch_stock(provider)
    db.session.expire_all()
