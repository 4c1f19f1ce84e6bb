"""Registers the routes, menu entries and signal receivers of `app.incidents`."""

from flask import Flask
from flask_babel import lazy_gettext as _l

from app.accounts import navigation
from app.accounts.navigation import MenuEntry
from app.accounts.signals import account_reclaimed, store_deleting
from app.incidents import api, receivers, views

BLUEPRINTS = (
    api.blueprint,
    views.blueprint,
    views.public_blueprint,
)
MENU_ENTRIES = (MenuEntry("main", "incidents.list_incidents", _l("Incidents"), "alert", 30),)


def register(app: Flask) -> None:
    for blueprint in BLUEPRINTS:
        app.register_blueprint(blueprint)
    navigation.register_entries(app, MENU_ENTRIES)
    store_deleting.connect(receivers.close_store_incidents)
    account_reclaimed.connect(receivers.revoke_all_share_links)
