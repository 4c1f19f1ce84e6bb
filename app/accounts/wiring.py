"""Registers the routes, menu entries and usage counter of `app.accounts`."""

from flask import Flask
from flask_babel import lazy_gettext as _l

from app.accounts import api, navigation, quotas
from app.accounts.email_queue import describe_unsent_email
from app.accounts.navigation import MenuEntry
from app.accounts.site import get_support_url
from app.accounts.views import account as account_views
from app.accounts.views import auth as auth_views
from app.accounts.views import home as home_views
from app.accounts.views import profile as profile_views
from app.accounts.views import team as team_views

BLUEPRINTS = (
    api.account_blueprint,
    api.stores_blueprint,
    api.team_blueprint,
    account_views.account_blueprint,
    account_views.stores_blueprint,
    auth_views.login_blueprint,
    auth_views.signup_blueprint,
    auth_views.passwords_blueprint,
    auth_views.email_change_blueprint,
    home_views.home_blueprint,
    home_views.guide_blueprint,
    profile_views.profile_blueprint,
    profile_views.two_factor_blueprint,
    team_views.team_blueprint,
    team_views.invitations_blueprint,
)
MENU_ENTRIES = (
    MenuEntry(
        "account",
        "account.edit_account",
        _l("Business"),
        "store",
        10,
        _l("Name, time zone and currency"),
    ),
    MenuEntry(
        "account", "account.show_plan", _l("Plan"), "chart", 30, _l("Limits, and what you use")
    ),
    MenuEntry(
        "account", "account.manage_tokens", _l("API tokens"), "key", 40, _l("For other programs")
    ),
    MenuEntry(
        "account",
        "account.show_audit_log",
        _l("Activity log"),
        "history",
        50,
        _l("Who changed what"),
    ),
    MenuEntry(
        "stores", "stores.list_stores", _l("Shops"), "store", 10, _l("The sites that we watch")
    ),
    MenuEntry("user", "passwords.change_password", _l("Password"), "lock", 20),
    MenuEntry("user", "email_change.request_email_change", _l("Email"), "mail", 15),
    MenuEntry(
        "user", "guide.show_guide", _l("Help"), "help", 90, description=_l("How to use Lojaviva")
    ),
    MenuEntry("user", "profile.edit_profile", _l("Name and language"), "user", 10),
    MenuEntry(
        "user", "profile.manage_accounts", _l("Your accounts"), "list", 40, _l("Switch, or add one")
    ),
    MenuEntry(
        "user",
        "two_factor.configure_two_factor",
        _l("Two-step login"),
        "shield",
        30,
        _l("A code as well as a password"),
    ),
    MenuEntry(
        "account", "team.manage_team", _l("Team"), "users", 20, _l("Who can see and do what")
    ),
)


def register(app: Flask) -> None:
    app.add_template_global(describe_unsent_email)
    app.add_template_global(get_support_url)
    for blueprint in BLUEPRINTS:
        app.register_blueprint(blueprint)
    app.add_template_global(navigation.build_menu)
    navigation.register_entries(app, MENU_ENTRIES)
    quotas.register_usage_counter(app, "stores", quotas.count_stores)
