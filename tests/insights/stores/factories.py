"""Synthetic uptime history, outages and connections."""

from datetime import timedelta
from itertools import cycle

from app.connections.models import Connection
from app.core import clock
from app.core.db import db
from app.incidents.models import Incident, OutageScope, StoreComponent
from app.monitoring.models import StoreUptimeHour
from app.orders.sources import register_connection
from app.platforms.descriptor import PlatformKind
from app.platforms.registry import ADAPTERS


def add_uptime(store, since, hour_count, down_seconds=0, component=StoreComponent.WEBSITE):
    first_hour = since.replace(minute=0, second=0, microsecond=0)
    db.session.add_all(
        StoreUptimeHour(
            account_id=store.account_id,
            store_id=store.id,
            component=component,
            hour=first_hour + timedelta(hours=offset),
            monitor_id=0,
            up_seconds=3600 - down_seconds,
            down_seconds=down_seconds,
        )
        for offset in range(hour_count)
    )


def add_outage(store, started_at, resolved_at, cause="The server answered 503.", **fields):
    texts = {"title": "The website is down", "cause": cause, "advice": ""}
    defaults = {"kind": "down", "outage": OutageScope.FULL, "component": StoreComponent.WEBSITE}
    incident = Incident(
        account_id=store.account_id,
        store_id=store.id,
        subject=f"{store.id} {started_at}",
        topic=f"{store.id}:selling",
        started_at=started_at,
        opened_at=started_at,
        resolved_at=resolved_at,
        **{name: {"en": text, "pt_BR": text} for name, text in texts.items()},
        **defaults | fields,
    )
    db.session.add(incident)
    db.session.flush()
    return incident


def add_connections(account, count):
    """Add `count` connections that are never synced, of which the first is disconnected."""
    now = clock.now()
    marketplaces = [
        name
        for name, adapter in ADAPTERS.items()
        if adapter.platform.kind is PlatformKind.MARKETPLACE
    ]
    for index, marketplace in zip(range(count), cycle(marketplaces)):
        connection = Connection(
            account_id=account.id,
            marketplace=marketplace,
            seller_id=str(index),
            credentials={},
            synced_at=now,
            auth_failed_at=None if index else now,
        )
        db.session.add(connection)
        db.session.flush()
        register_connection(connection)
