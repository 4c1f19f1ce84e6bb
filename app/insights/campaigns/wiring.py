"""Registers the routes and menu entry of `app.insights.campaigns`."""

from flask import Flask
from flask_babel import lazy_gettext as _l

from app.accounts import navigation
from app.accounts.navigation import MenuEntry
from app.insights.campaigns import views

MENU_ENTRIES = (MenuEntry("main", "campaigns.list_campaigns", _l("Campaigns"), "zap", 35),)


def register(app: Flask) -> None:
    app.register_blueprint(views.blueprint)
    navigation.register_entries(app, MENU_ENTRIES)
