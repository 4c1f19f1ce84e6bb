"""Registers the routes, menu entries and signal receivers of `app.alerts`."""

from functools import partial

from flask import Flask
from flask_babel import lazy_gettext as _l

from app.accounts import navigation, quotas
from app.accounts.navigation import MenuEntry
from app.accounts.signals import (
    account_reclaimed,
    email_changed,
    email_corrected,
    email_verified,
    member_joined,
    member_leaving,
    role_changed,
    time_zone_changed,
)
from app.alerts import api, readiness, receivers, signed_links, timeline, views
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.outbox import deliveries
from app.incidents import extensions
from app.incidents.signals import (
    incident_changed,
    incidents_opened,
    incidents_resolved,
    links_revoked,
)

BLUEPRINTS = (
    api.channels_blueprint,
    api.policy_blueprint,
    views.channels_blueprint,
    views.recipients_blueprint,
    views.maintenance_blueprint,
    views.callbacks_blueprint,
    views.links_blueprint,
    views.service_worker_blueprint,
)
MENU_ENTRIES = (
    MenuEntry(
        "alerts",
        "channels.list_channels",
        _l("Who gets alerts"),
        "bell",
        10,
        description=_l("People, channels and quiet hours"),
        extra_paths=("/recipients",),
    ),
    MenuEntry(
        "alerts",
        "maintenance.manage_windows",
        _l("Planned maintenance"),
        "wrench",
        20,
        description=_l("No alerts about your site while someone works on it"),
    ),
)


def register(app: Flask) -> None:
    for blueprint in BLUEPRINTS:
        app.register_blueprint(blueprint)
    navigation.register_entries(app, MENU_ENTRIES)
    app.add_template_global(readiness.get_alert_readiness)
    app.add_template_global(readiness.describe_blocked_channel)
    app.jinja_env.globals["channel_kinds"] = CHANNEL_KINDS
    extensions.register_provider(app, timeline.build_page_extension)
    incidents_opened.connect(deliveries.enqueue_opened_deliveries)
    incidents_resolved.connect(deliveries.enqueue_resolved_deliveries)
    incident_changed.connect(deliveries.enqueue_change_deliveries)
    links_revoked.connect(signed_links.revoke_incident_links)
    member_joined.connect(receivers.create_member_channel)
    email_verified.connect(receivers.create_member_channel)
    email_corrected.connect(receivers.replace_member_channel)
    email_changed.connect(receivers.update_member_channel)
    account_reclaimed.connect(receivers.remove_all_channels)
    role_changed.connect(receivers.create_channel_on_role_change)
    member_leaving.connect(receivers.remove_member_recipient)
    time_zone_changed.connect(receivers.reevaluate_quiet_hours)
    for kind in CHANNEL_KINDS.values():
        if kind.monthly_quota_field:
            count_usage = partial(receivers.count_current_usage, kind.name)
            quotas.register_usage_counter(app, kind.monthly_quota_field, count_usage)
