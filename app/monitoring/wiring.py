"""Registers the kinds, reasons, routes, menu entries and signal receivers of `app.monitoring`."""

from flask import Flask
from flask_babel import lazy_gettext as _l

from app.accounts import navigation, quotas
from app.accounts.navigation import MenuEntry
from app.accounts.signals import (
    discovery_requested,
    plan_changed,
    postcode_changed,
    store_deleting,
    store_url_changed,
)
from app.monitoring import api, receivers, services, views
from app.monitoring.discovery import receivers as discovery_receivers
from app.monitoring.discovery import views as discovery_views
from app.monitoring.discovery.store_lists import views as store_list_views
from app.monitoring.heartbeats import api as heartbeats_api
from app.monitoring.heartbeats import views as heartbeats_views
from app.monitoring.kinds import certificate, checkout, domain, heartbeat, json_api, page, product
from app.monitoring.kinds.base import AnyMonitorKind
from app.monitoring.kinds.registry import register_kind
from app.monitoring.reasons import common, storefront
from app.monitoring.results import register_reasons

KINDS: tuple[AnyMonitorKind, ...] = (
    page.KIND,
    product.KIND,
    checkout.KIND,
    certificate.KIND,
    domain.KIND,
    heartbeat.KIND,
    json_api.KIND,
)
BLUEPRINTS = (
    discovery_views.blueprint,
    store_list_views.blueprint,
    heartbeats_api.blueprint,
    heartbeats_views.blueprint,
    views.blueprint,
)
MENU_ENTRIES = (MenuEntry("main", "monitors.list_monitors", _l("Monitors"), "activity", 20),)


def register(app: Flask) -> None:
    register_reasons([*common.ALL_REASONS, *storefront.ALL_REASONS])
    for kind in KINDS:
        register_kind(kind)
    for blueprint in BLUEPRINTS:
        app.register_blueprint(blueprint)
    navigation.register_entries(app, MENU_ENTRIES)
    discovery_requested.connect(discovery_receivers.start_discovery)
    store_url_changed.connect(discovery_receivers.restart_discovery)
    postcode_changed.connect(discovery_receivers.update_checkout_postcodes)
    plan_changed.connect(receivers.apply_plan_limit)
    store_deleting.connect(receivers.delete_store_monitors)
    store_url_changed.connect(receivers.update_store_monitor_urls)
    quotas.register_usage_counter(app, "monitors", services.count_monitors)


def register_api(app: Flask) -> None:
    """Register the monitors API. Call it once every feature has registered its kinds."""
    app.register_blueprint(api.create_blueprint())
