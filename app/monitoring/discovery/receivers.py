"""Signal receivers that keep discovery and postcodes in step with the store."""

from app.accounts.models import Store
from app.core.db import db
from app.monitoring import services as monitors
from app.monitoring.discovery import services
from app.monitoring.kinds.registry import list_kind_names
from app.monitoring.models import Monitor


def start_discovery(store: Store) -> None:
    services.request_discovery(store, accept_all=True)


def restart_discovery(store: Store, old_url: str) -> None:
    """Repeat a discovery whose proposals, not yet accepted, were for `old_url`."""
    discovery = services.get_discovery(store)
    if discovery and discovery.accepted_at is None:
        services.request_discovery(store, discovery.accept_all)


def update_checkout_postcodes(store: Store, old_postcode: str | None) -> None:
    """Update the monitors that use `old_postcode`. One with a postcode of its own keeps it."""
    checkouts = monitors.select_monitors().where(
        Monitor.store_id == store.id,
        Monitor.kind.in_(list_kind_names(lambda kind: kind.uses_postcode)),
    )
    for monitor in db.session.scalars(checkouts).all():
        if monitor.config["postcode"] == old_postcode:
            monitors.update_monitor(monitor, postcode=store.postcode)
