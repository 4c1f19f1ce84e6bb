"""Registers the routes, menu entries and signal receivers of `app.connections`."""

from flask import Flask
from flask_babel import lazy_gettext as _l

from app.accounts import navigation
from app.accounts.navigation import MenuEntry
from app.accounts.signals import store_deleting
from app.connections import api, receivers, views
from app.platforms.installed import MARKETPLACE_NAMES
from app.platforms.registry import ADAPTERS

BLUEPRINTS = (
    api.blueprint,
    views.blueprint,
    views.store_blueprint,
)
MENU_ENTRIES = (
    MenuEntry(
        "stores",
        "connections.list_connections",
        _l("Connections"),
        "plug",
        20,
        description=_l(
            "Bring in orders from %(names)s",
            names=", ".join(adapter.name for adapter in ADAPTERS.values()),
        ),
    ),
)


def register(app: Flask) -> None:
    for blueprint in BLUEPRINTS:
        app.register_blueprint(blueprint)
    app.jinja_env.globals["marketplace_names"] = MARKETPLACE_NAMES
    navigation.register_entries(app, MENU_ENTRIES)
    store_deleting.connect(receivers.disconnect_store)
