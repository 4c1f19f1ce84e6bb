"""Lists order sources with their data availability, and builds the detector's inputs.

It also measures the ingestion delay of API orders, so that batching is not taken for a sales gap.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from sqlalchemy import bindparam, delete, func, select

from app.accounts.models import Store
from app.connections.models import STALE_AFTER, Connection
from app.core.db import db
from app.core.tenancy import get_current_account_id, select_for_account
from app.incidents.models import Incident
from app.incidents.services import select_open_incidents
from app.insights.models import ApiFeed
from app.insights.sales_anomalies import detector, queries
from app.insights.sales_anomalies.detector import (
    DORMANT_AFTER,
    Anomaly,
    SourceActivity,
    compute_intraday_factor,
)
from app.insights.sales_anomalies.seasonality import (
    TRAINING_WINDOW,
    HourlyCounts,
    SalesCalendar,
    fit_seasonal_model,
)
from app.orders import sources as order_sources
from app.orders.merge import get_source, parse_first_store_id
from app.orders.models import InboxEntry
from app.orders.queries.filters import get_period_end
from app.orders.sources import SourceDetails
from app.platforms.types import OrderVersion

MAX_LIVE_DELAY = timedelta(hours=3)
_MIN_FEED_DELAY = timedelta(minutes=1)

_MAX_MEASURED_DELAY = timedelta(days=1)  # older orders are a history import
_DELAY_HALF_LIFE = timedelta(hours=1)

ANOMALY_INCIDENT_KIND = "silence"
# An incident's subject is one of these, a colon, and its source.
GAP_PREFIX = "quiet"
STALE_DATA_PREFIX = "blind"
UNPAID_PREFIX = "unpaid"

_FEEDS_QUERY = select(ApiFeed).where(ApiFeed.account_id == bindparam("account"))
# When the oldest unprocessed inbox entry arrived: a backlog is not a sales gap.
_INBOX_WATERMARK_QUERY = select(func.min(InboxEntry.received_at)).where(
    InboxEntry.account_id == bindparam("account"), InboxEntry.due_at.is_not(None)
)


class DataAvailability(StrEnum):
    LIVE = "live"
    STALE = "stale"
    BACKFILLING = "reading"  # its history is still coming in
    BATCHES = "batches"  # posted to the API too long after the sale
    SPREADSHEETS = "spreadsheets"
    DATES_ONLY = "dates_only"  # its connection reports no time of day


@dataclass(frozen=True)
class SalesSource:
    details: SourceDetails
    availability: DataAvailability
    known_until: datetime | None = None  # every order placed before this has reached us
    connection: Connection | None = None  # the least recently synced one

    @property
    def key(self) -> str:
        return self.details.key

    @property
    def store(self) -> Store | None:
        return self.details.store

    @property
    def name(self) -> str:
        record = self.details.record
        if self.store and not record.name:
            return self.store.name
        return self.details.name


def list_sources(now: datetime) -> list[SalesSource]:
    """Return the sources with orders or a connection, except those of deleted stores."""
    return add_availability(order_sources.list_sources(), now)


def add_availability(all_sources: Sequence[SourceDetails], now: datetime) -> list[SalesSource]:
    """Like `list_sources`, for sources that are already loaded."""
    parameters = {"account": get_current_account_id()}
    feeds = {feed.source: feed for feed in db.session.scalars(_FEEDS_QUERY, parameters)}
    saved_until = db.session.scalar(_INBOX_WATERMARK_QUERY, parameters) or now
    return [
        _build_connected_source(details, saved_until, now)
        if details.connections
        else _build_unconnected_source(details, feeds.get(details.key), saved_until, now)
        for details in sorted(all_sources, key=lambda details: details.key)
        if (details.has_orders or details.connections)
        and (details.store or not parse_first_store_id(details.key))
    ]


def _build_connected_source(
    details: SourceDetails, saved_until: datetime, now: datetime
) -> SalesSource:
    connections = details.connections
    stale = [
        connection
        for connection in connections
        if connection.status in ("stale", "needs_reconnect")
    ]
    connection = min(
        stale or connections, key=lambda candidate: candidate.synced_at or candidate.connected_at
    )
    if stale or now - saved_until > STALE_AFTER:
        availability = DataAvailability.STALE
    elif any(
        not candidate.synced_at or candidate.backfill_percent is not None
        for candidate in connections
    ):
        return SalesSource(details, DataAvailability.BACKFILLING, None, connection)
    else:
        availability = DataAvailability.LIVE
    if not connection.adapter.has_time_of_sale:
        return SalesSource(details, DataAvailability.DATES_ONLY)
    return SalesSource(
        details,
        availability,
        connection.synced_at and min(connection.synced_at, saved_until),
        connection,
    )


def _build_unconnected_source(
    details: SourceDetails, feed: ApiFeed | None, saved_until: datetime, now: datetime
) -> SalesSource:
    if not feed:
        return SalesSource(details, DataAvailability.SPREADSHEETS)
    delay = max(timedelta(seconds=feed.delay_seconds), _MIN_FEED_DELAY)
    if delay > MAX_LIVE_DELAY:
        return SalesSource(details, DataAvailability.BATCHES)
    availability = (
        DataAvailability.STALE if now - saved_until > STALE_AFTER else DataAvailability.LIVE
    )
    return SalesSource(details, availability, saved_until - delay)


def record_ingestion_delay(new_versions: Sequence[OrderVersion], received_at: datetime) -> None:
    """Update each source's `ApiFeed.delay_seconds`. The caller holds the account's order lock."""
    delays: dict[str, timedelta] = {}
    for version in new_versions:
        placed_at = version.placed_at or version.paid_at or version.occurred_at or received_at
        source, delay = get_source(version), min(received_at - placed_at, _MAX_MEASURED_DELAY)
        delays[source] = max(delay, delays.get(source, timedelta()))
    feeds_by_source = {
        feed.source: feed for feed in db.session.scalars(select_for_account(ApiFeed))
    }
    for source, delay in delays.items():
        feed = feeds_by_source.get(source) or ApiFeed(
            account_id=get_current_account_id(),
            source=source,
            received_at=received_at,
            delay_seconds=0,
        )
        decay = 0.5 ** max((received_at - feed.received_at) / _DELAY_HALF_LIFE, 0)
        feed.delay_seconds = max(delay.total_seconds(), feed.delay_seconds * decay)
        feed.received_at = max(received_at, feed.received_at)
        db.session.add(feed)


def delete_superseded_feeds(new_versions: Sequence[OrderVersion]) -> None:
    """Delete the `ApiFeed` of each source whose newer orders came from outside the API."""
    newest: dict[str, datetime] = {}
    for version in new_versions:
        if placed_at := version.placed_at:
            newest[get_source(version)] = max(placed_at, newest.get(get_source(version), placed_at))
    for source, placed_at in newest.items():
        statement = delete(ApiFeed).filter_by(account_id=get_current_account_id(), source=source)
        db.session.execute(statement.where(ApiFeed.received_at < placed_at))


@dataclass(frozen=True)
class DetectorInput:
    source: SalesSource
    last_order_at: datetime | None
    activity: SourceActivity | None = None  # None unless orders arrive in near real time

    def can_evaluate(self, now: datetime) -> bool:
        return bool(self.activity and self.activity.model) and not self.is_dormant(now)

    def is_dormant(self, now: datetime) -> bool:
        return self.last_order_at is not None and now - self.last_order_at >= DORMANT_AFTER


def query_open_anomaly_incidents() -> dict[str, Incident]:
    query = select_open_incidents().where(Incident.kind == ANOMALY_INCIDENT_KIND)
    return {incident.subject: incident for incident in db.session.scalars(query)}


def load_detector_inputs(
    open_incidents: Mapping[str, Incident], now: datetime
) -> list[DetectorInput]:
    calendar = queries.get_account_calendar()
    today = calendar.to_local_date(now)
    days = queries.query_hourly_counts(today - TRAINING_WINDOW - DORMANT_AFTER, today)
    return [
        _build_detector_input(source, days.get(source.key, {}), calendar, open_incidents, now)
        for source in list_sources(now)
    ]


def evaluate_unpaid_orders(
    activity: SourceActivity, incident: Incident | None
) -> tuple[Anomaly | None, bool]:
    """Return a new surge, if any, and whether the surge of the open `incident` continues."""
    latest = queries.query_latest_payments(activity.source, activity.known_until)
    if incident:
        return None, not detector.has_surge_ended(latest)
    if activity.is_stale or not detector.is_surge_candidate(latest):
        return None, False
    earlier = queries.query_baseline_payments(activity.source, latest[-1].placed_at)
    return detector.detect_unpaid_surge(activity.source, latest, earlier), False


def _build_detector_input(
    source: SalesSource,
    days: HourlyCounts,
    calendar: SalesCalendar,
    open_incidents: Mapping[str, Incident],
    now: datetime,
) -> DetectorInput:
    last_order_at = (
        queries.query_last_order_time(source.key, min(now, get_period_end(max(days))))
        if days
        else None
    )
    if not (last_order_at and source.known_until):
        return DetectorInput(source, last_order_at)
    # Train only on days before the gap, or a long gap would lower its own baseline.
    model = fit_seasonal_model(days, calendar.to_local_date(last_order_at), calendar)
    gap_incident = open_incidents.get(f"{GAP_PREFIX}:{source.key}")
    activity = SourceActivity(
        source=source.key,
        model=model,
        last_order_at=last_order_at,
        known_until=source.known_until,
        is_store=source.store is not None,
        is_stale=source.availability is DataAvailability.STALE,
        intraday_factor=compute_intraday_factor(model, days, last_order_at) if model else 1,
        outages=queries.query_downtime_intervals(source.store.id, last_order_at, now)
        if source.store
        else (),
        is_notified=gap_incident is not None and last_order_at <= gap_incident.started_at,
    )
    return DetectorInput(source, last_order_at, activity)
