"""Factories for synthetic order sources with two weeks of steady sales."""

from datetime import UTC, datetime, timedelta

from app.connections.models import Connection
from app.core import clock
from app.core.db import db
from app.core.tenancy import get_current_account_id
from app.incidents.models import OutageScope
from app.incidents.services import IncidentDetails, open_incident, resolve_incident
from app.orders.inbox import ingest_orders
from app.orders.models import Origin
from app.orders.sources import register_connection
from app.platforms.types import Marketplace
from tests.support.orders import build_order_version

NOW = datetime(2026, 8, 20, 18, tzinfo=UTC)  # a Thursday, 15:00 in São Paulo
ONE_HOUR = timedelta(hours=1)


def record_sales(times, marketplace="shopee", origin=Origin.API, status="ready_to_ship", **fields):
    def build_version(at):
        timestamps = {"occurred_at": None if origin is Origin.SPREADSHEET else at, "placed_at": at}
        defaults = {"marketplace": Marketplace(marketplace), "items": ()}
        return build_order_version(f"{at:%m%d%H%M%S}", status, **timestamps | defaults | fields)

    outcomes = ingest_orders([build_version(at) for at in times], origin)
    db.session.commit()
    return outcomes


def generate_order_times(until, every=2 * ONE_HOUR, days=15):
    return [until - every * n for n in range(timedelta(days=days) // every)]


def create_connection(marketplace="shopee", store_id=None):
    """Create an up-to-date connection with no sync streams, so that nothing is fetched."""

    connection = Connection(
        account_id=get_current_account_id(),
        marketplace=Marketplace(marketplace),
        seller_id=marketplace,
        store_id=store_id,
        credentials={},
        connected_at=clock.now() - timedelta(days=30),
        synced_at=clock.now(),
    )
    db.session.add(connection)
    register_connection(connection)
    db.session.commit()
    return connection


def create_outage(merchant, start, end=None, **fields):
    """Create a full outage of the merchant's store."""
    text = {"en": "The shop is down"}
    details = IncidentDetails(
        **{"kind": "down", "outage": OutageScope.FULL} | fields,
        subject="monitor:0",
        store_id=merchant.store.id,
        title=text,
        cause=text,
        advice=text,
    )
    incident = open_incident(details, start)
    if end:
        resolve_incident(incident, end, text)
    db.session.commit()
    return incident
