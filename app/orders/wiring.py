"""Registers the routes, menu entries and signal receivers of `app.orders`."""

from flask import Flask
from flask_babel import lazy_gettext as _l

from app.accounts import navigation
from app.accounts.navigation import MenuEntry
from app.accounts.signals import store_deleting, time_zone_changed
from app.connections.signals import connection_established
from app.orders import api, copies, receivers, source_choices, sources, store_identity, views
from app.orders.exports import services as exports_services
from app.orders.exports import views as exports_views
from app.orders.imports import api as imports_api
from app.orders.imports import receivers as imports_receivers
from app.orders.imports import views as imports_views
from app.orders.signals import buyer_erased, import_undone, replay_parse_failed
from app.orders.sync import services as sync_services
from app.orders.sync import store_migration as sync_store_migration
from app.orders.sync import views as sync_views
from app.stock.signals import recent_sales_requested

BLUEPRINTS = (
    api.blueprint,
    api.ingestion_blueprint,
    exports_views.blueprint,
    imports_api.blueprint,
    imports_views.blueprint,
    sync_views.blueprint,
    sync_views.webhooks_blueprint,
    views.blueprint,
    views.sales_blueprint,
    views.sources_blueprint,
    views.buyers_blueprint,
)
MENU_ENTRIES = (
    MenuEntry("main", "orders.list_orders", _l("Orders"), "orders", 14, extra_paths=("/imports",)),
    MenuEntry("main", "sales.show_sales", _l("Sales"), "chart", 16, extra_paths=("/orders/watch",)),
)


def register(app: Flask) -> None:
    for blueprint in BLUEPRINTS:
        app.register_blueprint(blueprint)
    navigation.register_entries(app, MENU_ENTRIES)
    app.add_template_global(source_choices.build_source_choices)
    buyer_erased.connect(imports_receivers.discard_uploads)
    buyer_erased.connect(exports_services.discard_exports)
    import_undone.connect(copies.restore_copies)
    store_deleting.connect(store_identity.record_store_deletion)
    time_zone_changed.connect(receivers.enqueue_time_zone_update)
    connection_established.connect(sync_store_migration.migrate_seller_store)
    connection_established.connect(sources.register_unless_relay)
    connection_established.connect(sync_services.start_sync)
    recent_sales_requested.connect(receivers.count_units_sold)
    replay_parse_failed.connect(sync_services.refetch_dead_letter)
