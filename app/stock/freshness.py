"""Opens and resolves the incident for a source whose stock is unreadable or frozen."""

from collections.abc import Callable
from datetime import datetime, timedelta
from urllib.parse import urljoin

from flask_babel import gettext as _
from sqlalchemy import select

from app.accounts.permissions import get_current_account
from app.connections.health import INCIDENT_KIND
from app.core import formats
from app.core.db import db
from app.core.i18n import localize_text
from app.core.tenancy import all_accounts
from app.incidents import services as incidents
from app.incidents.models import Incident, OutageScope
from app.monitoring.models import Monitor
from app.monitoring.queries import list_network_faults
from app.monitoring.results import BLOCKED, DOWN, REASONS, UNSTABLE, CheckResult, render_message
from app.stock import incidents as stock_incidents
from app.stock import results
from app.stock.feeds import StockConfig
from app.stock.models import SourceKind, StockSource

# A source stays fresh through two missed fetches, and for at least this period.
_MIN_FRESH_PERIOD = timedelta(minutes=10)
# A source that reports an update time is frozen after a day. Any other source needs a baseline of
# changes first, and must then stay unchanged for longer than a weekend and than a multiple of its
# `max_unchanged_seconds`.
_TIMESTAMPED_FROZEN_THRESHOLD, _MIN_FROZEN_THRESHOLD = timedelta(days=1), timedelta(days=3)
_MIN_CHANGES_FOR_BASELINE, _FROZEN_THRESHOLD_FACTOR = 10, 3


def record_success(
    source: StockSource,
    has_changed: bool,
    updated_at: datetime | None,
    config: StockConfig,
    interval: timedelta,
    now: datetime,
) -> None:
    was_unhealthy = source.failure is not None or source.frozen
    last_activity_at = _update_last_activity(source, has_changed, updated_at, now)
    source.read_at, source.fresh_until = now, now + max(3 * interval, _MIN_FRESH_PERIOD)
    source.failure, source.failures, source.failing_since = None, 0, None
    frozen_threshold = _compute_frozen_threshold(
        source, config, has_timestamp=updated_at is not None
    )
    source.frozen = frozen_threshold is not None and now - last_activity_at > frozen_threshold
    if source.frozen:
        _report_frozen(source, last_activity_at, now)
    elif was_unhealthy and (incident := _find_open_incident(source)):
        incidents.resolve_incident(
            incident, now, localize_text(lambda: _("The stock is up to date again."))
        )


def record_failure(
    source: StockSource,
    result: CheckResult,
    config: StockConfig,
    failures_to_open: int,
    now: datetime,
) -> None:
    source.failure = {"reason": result.reason.code, "detail": result.detail}
    if _has_known_cause(source, now):
        source.failures, source.failing_since = 0, None
        return
    source.failures, source.failing_since = source.failures + 1, source.failing_since or now
    is_overdue = now - source.failing_since >= timedelta(minutes=config.stale_after_minutes)
    if is_overdue and source.failures >= failures_to_open:
        _report_incident(
            source,
            lambda: _("We cannot read the stock of %(name)s", name=_get_source_label(source)),
            lambda: format_failure(source)[0],
            lambda: format_failure(source)[1],
            source.failing_since,
            now,
        )


def format_failure(source: StockSource) -> tuple[str, str]:
    """Return the cause of the last failed fetch and the advice for it."""
    assert source.failure
    reason, detail = REASONS[source.failure["reason"]], source.failure["detail"]
    detail = {"name": source.name} | detail
    return reason.format_cause(detail), render_message(reason.advice, detail)


def _update_last_activity(
    source: StockSource, has_changed: bool, updated_at: datetime | None, now: datetime
) -> datetime:
    """Update the change statistics, and return when the source last showed activity."""
    reported_at = min(updated_at or now, now)
    if source.changed_at is None:
        source.changed_at = reported_at
    elif has_changed:
        unchanged_seconds = 0 if source.frozen else int((now - source.changed_at).total_seconds())
        source.max_unchanged_seconds = max(source.max_unchanged_seconds, unchanged_seconds)
        source.changed_at, source.changes = now, source.changes + 1
    return max(source.changed_at, reported_at) if updated_at else source.changed_at


def _compute_frozen_threshold(
    source: StockSource, config: StockConfig, has_timestamp: bool
) -> timedelta | None:
    if config.frozen_after_hours:
        return timedelta(hours=config.frozen_after_hours)
    if has_timestamp:
        return _TIMESTAMPED_FROZEN_THRESHOLD
    max_unchanged = timedelta(seconds=source.max_unchanged_seconds)
    has_baseline = source.changes >= _MIN_CHANGES_FOR_BASELINE
    return (
        max(_MIN_FROZEN_THRESHOLD, _FROZEN_THRESHOLD_FACTOR * max_unchanged)
        if has_baseline
        else None
    )


def _has_known_cause(source: StockSource, now: datetime) -> bool:
    """Return whether another open incident or a local network fault explains the failure."""
    if source.monitor:
        home_url = urljoin(source.monitor.target, "/")
        site_filter = Monitor.target.in_([source.monitor.target, home_url])
        query = incidents.select_open_incidents().join(Monitor, Monitor.id == Incident.monitor_id)
        query = query.where(site_filter, Incident.kind.in_([DOWN, UNSTABLE, BLOCKED]))
    else:
        subject = f"{INCIDENT_KIND}:{source.connection_id}"
        query = incidents.select_open_incidents().filter_by(kind=INCIDENT_KIND, subject=subject)
    if db.session.scalar(query.limit(1)) or _is_store_down(source):
        return True
    with all_accounts():
        return bool(list_network_faults(now, now))


def _is_store_down(source: StockSource) -> bool:
    if source.kind is SourceKind.FEED or source.store_id is None:
        return False
    outage_query = select(Incident.id).filter_by(
        account_id=source.account_id,
        store_id=source.store_id,
        outage=OutageScope.FULL,
        resolved_at=None,
    )
    return db.session.scalar(outage_query.limit(1)) is not None


def _report_frozen(source: StockSource, since: datetime, now: datetime) -> None:
    _report_incident(
        source,
        lambda: _("The stock of %(name)s has stopped changing", name=_get_source_label(source)),
        lambda: _(
            "Nothing in it has been updated since %(when)s.", when=formats.format_datetime(since)
        ),
        lambda: render_message(results.FROZEN.advice, {}),
        since,
        now,
    )


def _get_source_label(source: StockSource) -> str:
    return (
        source.monitor.host
        if source.monitor and source.kind is SourceKind.STOREFRONT
        else source.name
    )


def _find_open_incident(source: StockSource) -> Incident | None:
    return incidents.find_open_incident(
        stock_incidents.INCIDENT_KIND, stock_incidents.build_subject(source, is_freshness=True)
    )


def _report_incident(
    source: StockSource,
    title: Callable[[], str],
    cause: Callable[[], str],
    advice: Callable[[], str],
    since: datetime,
    now: datetime,
) -> None:
    time_zone = get_current_account().time_zone
    details = incidents.IncidentDetails(
        kind=stock_incidents.INCIDENT_KIND,
        subject=stock_incidents.build_subject(source, is_freshness=True),
        title=localize_text(title),
        cause=localize_text(cause, time_zone),
        advice=localize_text(advice, time_zone),
        store_id=source.store_id,
        monitor_id=source.monitor_id,
        path=stock_incidents.build_source_path(source),
        started_at=since,
    )
    if incident := _find_open_incident(source):
        incidents.update_incident(incident, details, now)
    else:
        incidents.open_incident(details, now)
