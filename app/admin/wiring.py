"""Registers the routes, menu entries and signal receivers of `app.admin`."""

from flask import Flask
from flask_babel import lazy_gettext as _l

from app.accounts import navigation
from app.accounts.navigation import MenuEntry
from app.admin.operations import canary, request_timing
from app.admin.operations.views import health as health_views
from app.admin.operations.views import job_dashboard
from app.admin.privacy import exports
from app.admin.privacy import views as privacy_views
from app.admin.support.views import accounts as accounts_views
from app.admin.support.views import console as console_views
from app.admin.support.views import diagnostics as diagnostics_views
from app.monitoring.kinds.registry import register_kind
from app.orders.signals import buyer_erased

BLUEPRINTS = (
    health_views.health_blueprint,
    health_views.probes_blueprint,
    privacy_views.blueprint,
    accounts_views.blueprint,
    console_views.support_blueprint,
    console_views.dead_letters_blueprint,
    diagnostics_views.blueprint,
)
MENU_ENTRIES = (
    MenuEntry("staff", "health.show_health", _l("Health"), "activity", 80),
    MenuEntry("staff", "rq_dashboard.queues_overview", _l("Jobs"), "server", 90),
    MenuEntry(
        "account",
        "privacy.show_data_settings",
        _l("Your data"),
        "download",
        60,
        _l("Download it, or delete the account"),
    ),
    MenuEntry(
        "staff",
        "support.show_console",
        _l("Support"),
        "search",
        10,
        extra_paths=("/admin/accounts",),
    ),
    MenuEntry("staff", "support.show_account_health", _l("In trouble"), "alert", 20),
    MenuEntry("staff", "dead_letters.list_dead_letter_causes", _l("Dead letters"), "inbox", 30),
)


def register(app: Flask) -> None:
    for blueprint in BLUEPRINTS:
        app.register_blueprint(blueprint)
    job_dashboard.register_dashboard(app)
    request_timing.connect_signals(app)
    app.jinja_env.globals["support_helpers"] = accounts_views.TEMPLATE_HELPERS
    navigation.register_entries(app, MENU_ENTRIES)
    buyer_erased.connect(exports.delete_export_after_erasure)
    register_kind(canary.KIND)
