"""Registers the monitor kinds, routes, menu entries and signal receivers of `app.stock`."""

from flask import Flask
from flask_babel import lazy_gettext as _l

from app.accounts import navigation
from app.accounts.navigation import MenuEntry
from app.connections.signals import connection_established
from app.incidents.signals import incidents_opening
from app.monitoring.kinds.registry import register_kind
from app.stock import api, kinds, product_monitors, receivers, views

BLUEPRINTS = (
    api.blueprint,
    views.blueprint,
)
MENU_ENTRIES = (MenuEntry("main", "stock.list_items", _l("Stock"), "stock", 18),)


def register(app: Flask) -> None:
    register_kind(kinds.STOREFRONT_KIND)
    register_kind(kinds.FEED_KIND)
    for blueprint in BLUEPRINTS:
        app.register_blueprint(blueprint)
    navigation.register_entries(app, MENU_ENTRIES)
    connection_established.connect(receivers.request_stock_fetch)
    incidents_opening.connect(product_monitors.join_product_groups)
