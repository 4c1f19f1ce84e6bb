"""Registers the monitor kind, routes, incident evidence and signal receivers of `app.browser`."""

from flask import Flask

from app.browser import kind, receivers, views
from app.incidents import extensions
from app.incidents.signals import incidents_opened, incidents_resolved
from app.monitoring.asset_changes import assets_changed
from app.monitoring.kinds.registry import register_kind
from app.monitoring.services import monitor_stopped


def register(app: Flask) -> None:
    register_kind(kind.KIND)
    app.register_blueprint(views.blueprint)
    extensions.register_provider(app, views.build_incident_extension)
    extensions.register_evidence_provider(
        app, extensions.EvidenceProvider(views.render_public_card, views.find_failure_screenshot)
    )
    assets_changed.connect(receivers.request_browser_checks)
    monitor_stopped.connect(receivers.restore_default_interval)
    incidents_opened.connect(receivers.check_after_incidents)
    incidents_resolved.connect(receivers.check_after_recoveries)
