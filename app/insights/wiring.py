"""Registers the routes, menu entries and signal receivers of `app.insights`."""

from flask import Flask
from flask_babel import lazy_gettext as _l
from flask_babel import lazy_pgettext

from app.accounts import navigation
from app.accounts.navigation import MenuEntry
from app.accounts.signals import member_joined, time_zone_changed
from app.incidents import extensions
from app.insights import api, receivers, shipping_views, views
from app.orders.signals import import_undone, orders_recomputed, orders_saved
from app.stock.signals import stock_changed

BLUEPRINTS = (
    api.insights_blueprint,
    api.preferences_blueprint,
    api.status_pages_blueprint,
    views.today_blueprint,
    shipping_views.blueprint,
    views.stock_risks_blueprint,
    views.sales_anomalies_blueprint,
    views.preferences_blueprint,
    views.status_pages_blueprint,
    views.public_status_blueprint,
)
MENU_ENTRIES = (
    MenuEntry("main", "today.show_today", _l("Today"), "home", 10),
    MenuEntry(
        "main", "shipping.list_unshipped_orders", lazy_pgettext("menu", "Shipping"), "truck", 12
    ),
    MenuEntry(
        "alerts",
        "insight_preferences.edit_preferences",
        _l("Warnings and summaries"),
        "calendar",
        15,
        description=_l("Shipping deadlines, stock and the morning summary"),
    ),
    MenuEntry(
        "stores",
        "status_pages.list_status_pages",
        _l("Status pages"),
        "globe",
        60,
        description=_l("Show customers that your shop is working"),
    ),
)


def register(app: Flask) -> None:
    for blueprint in BLUEPRINTS:
        app.register_blueprint(blueprint)
    navigation.register_entries(app, MENU_ENTRIES)
    orders_saved.connect(receivers.schedule_order_evaluations)
    import_undone.connect(receivers.schedule_order_evaluations)
    orders_recomputed.connect(receivers.schedule_order_evaluations)
    stock_changed.connect(receivers.schedule_stock_evaluation)
    member_joined.connect(receivers.schedule_reports)
    time_zone_changed.connect(receivers.schedule_reports)
    orders_saved.connect(receivers.schedule_anomaly_detection)
    extensions.register_provider(app, receivers.build_cost_extension)
