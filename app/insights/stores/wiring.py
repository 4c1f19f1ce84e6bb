"""Registers the routes, menu entry and signal receiver of `app.insights.stores`."""

from flask import Flask
from flask_babel import lazy_gettext as _l

from app.accounts import navigation
from app.accounts.navigation import MenuEntry
from app.accounts.signals import account_reclaimed
from app.insights.stores import reports, views

MENU_ENTRIES = (MenuEntry("main", "store_overview.list_stores", _l("Shops"), "store", 19),)


def register(app: Flask) -> None:
    app.register_blueprint(views.overview_blueprint)
    app.register_blueprint(views.reports_blueprint)
    navigation.register_entries(app, MENU_ENTRIES)
    account_reclaimed.connect(reports.revoke_all_reports)
