"""Signal receivers that apply plan and store changes to monitors."""

from contextlib import suppress

from app.accounts.models import Account, Store
from app.core.db import db
from app.core.errors import ServiceError
from app.core.urls import normalize_url
from app.monitoring import services
from app.monitoring.models import Monitor


def apply_plan_limit(_account: Account) -> None:
    services.apply_plan_limit()


def delete_store_monitors(store: Store) -> None:
    services.delete_store_monitors(store)


def update_store_monitor_urls(store: Store, old_url: str) -> None:
    old, new = (
        normalize_url(url).partition("?")[0].rstrip("/") + "/" for url in (old_url, store.url)
    )
    for monitor in db.session.scalars(
        services.select_monitors().filter_by(store_id=store.id)
    ).all():
        if f"{monitor.target}/".startswith(old):
            _update_monitor_url(monitor, new + monitor.target[len(old) :])


def _update_monitor_url(monitor: Monitor, url: str) -> None:
    """Skip a monitor whose secrets were meant for the old site, or whose kind rejects `url`."""
    if not monitor.secrets:
        with suppress(ServiceError):
            services.update_monitor(monitor, url=url)
