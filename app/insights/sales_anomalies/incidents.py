"""Reconciles an account's `silence` incidents with the detected anomalies.

It also formats their text, and triggers the checkout monitors of a store with a sales gap.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from babel.lists import format_list
from flask_babel import gettext as _

from app.accounts.permissions import get_current_account
from app.connections import health
from app.core import formats
from app.core.db import db
from app.core.i18n import LocalizedText, get_language, localize_text
from app.core.tenancy import select_for_account
from app.core.urls import build_path
from app.incidents import services as incidents
from app.incidents.models import Incident, IncidentEventType, StoreComponent
from app.incidents.services import IncidentDetails, TimelineEntry
from app.insights.sales_anomalies.detector import Anomaly, AnomalyKind
from app.insights.sales_anomalies.sources import (
    ANOMALY_INCIDENT_KIND,
    GAP_PREFIX,
    STALE_DATA_PREFIX,
    UNPAID_PREFIX,
    SalesSource,
)
from app.monitoring.models import Monitor
from app.monitoring.results import DOWN, Outcome
from app.monitoring.services import request_check

_CHECKOUT_RESULT_TIMEOUT = timedelta(minutes=10)
_RECOVERY_MESSAGES: dict[str, Callable[[], str]] = {
    GAP_PREFIX: lambda: _("Orders are arriving again."),
    STALE_DATA_PREFIX: lambda: _("We can see this channel's orders again."),
    UNPAID_PREFIX: lambda: _("Orders are being paid again."),
}


class CheckoutStatus(StrEnum):
    UNMONITORED = "unwatched"
    RUNNING = "running"
    PASSED = "passed"
    FAILED = "failed"
    UNKNOWN = "unknown"


def trigger_checkout_checks(store_id: int) -> CheckoutStatus:
    monitors = _list_checkout_monitors(store_id)
    for monitor in monitors:
        request_check(monitor)
    return CheckoutStatus.RUNNING if monitors else CheckoutStatus.UNMONITORED


def get_checkout_status(store_id: int, requested_at: datetime, now: datetime) -> CheckoutStatus:
    rechecked_monitors = (
        monitor
        for monitor in _list_checkout_monitors(store_id)
        if (monitor.state.last_checked_at or now) >= requested_at
    )
    outcomes = {monitor.reason.outcome for monitor in rechecked_monitors if monitor.reason}
    if Outcome.FAIL in outcomes:
        return CheckoutStatus.FAILED
    if not outcomes and now - requested_at < _CHECKOUT_RESULT_TIMEOUT:
        return CheckoutStatus.RUNNING
    # Another kind of monitor may see a fault that these cannot.
    outages = incidents.select_open_incidents().filter_by(
        store_id=store_id, component=StoreComponent.CHECKOUT, kind=DOWN
    )
    if db.session.scalar(outages.limit(1)):
        return CheckoutStatus.FAILED
    return CheckoutStatus.PASSED if outcomes - {Outcome.UNKNOWN} else CheckoutStatus.UNKNOWN


def _list_checkout_monitors(store_id: int) -> list[Monitor]:
    query = (
        select_for_account(Monitor)
        .filter_by(store_id=store_id, kind="checkout")
        .order_by(Monitor.id)
    )
    return [monitor for monitor in db.session.scalars(query) if not monitor.is_inactive]


@dataclass(frozen=True)
class AnomalyFormatter:
    anomaly: Anomaly
    sources: Mapping[str, SalesSource]
    checkout_status: CheckoutStatus | None = None

    @property
    def source(self) -> SalesSource:
        return self.sources[self.anomaly.source]

    def format_title(self) -> str:
        name = self.source.name
        match self.anomaly.kind:
            case AnomalyKind.STORE_GAP:
                return _("Your shop is quiet while your other channels sell")
            case AnomalyKind.MARKETPLACE_GAP:
                return _("%(name)s is quiet while your other channels sell", name=name)
            case AnomalyKind.ALL_SOURCES_GAP:
                return _("All your channels are quiet")
            case AnomalyKind.STALE_DATA:
                return _("We cannot see whether %(name)s is selling", name=name)
            case AnomalyKind.UNPAID:
                return _("Many orders on %(name)s are going unpaid", name=name)
        return _("%(name)s has gone quiet", name=name)

    def format_cause(self) -> str:
        return " ".join(
            filter(
                None,
                [
                    self._format_evidence(),
                    self._format_comparison(),
                    self._format_checkout_status(),
                ],
            )
        )

    def format_advice(self) -> str:
        name, anomaly_kind = self.source.name, self.anomaly.kind
        if anomaly_kind is AnomalyKind.STALE_DATA:
            return _(
                "Look for new orders directly on %(name)s, and see if its connection needs you.",
                name=name,
            )
        if anomaly_kind is AnomalyKind.UNPAID:
            return _(
                "Open a few of the unpaid orders and see why. Look for notices from whoever"
                " handles your payments, and try a small purchase by card and by Pix."
            )
        if self.source.connection:
            return self._format_gap_advice()
        feed_advice = _("First see that the system which sends us these orders is still running.")
        return f"{feed_advice} {self._format_gap_advice()}"

    def _format_gap_advice(self) -> str:
        if self.anomaly.kind is AnomalyKind.ALL_SOURCES_GAP:
            return _(
                "Look for what they share: stock set to zero by your ERP, paused ads, a holiday"
                " mode. It may also be a slow day for everyone."
            )
        if self.source.store:
            return _(
                "Try to buy from your shop on your phone, payment included. If that works, see"
                " whether your ads are still running."
            )
        return _("Open your seller panel. Look for paused listings, zero stock or a warning.")

    def _format_evidence(self) -> str:
        anomaly, since = self.anomaly, formats.format_datetime(self.anomaly.since)
        if anomaly.kind is AnomalyKind.UNPAID:
            return _(
                "Of %(orders)d orders since %(time)s, %(unpaid)d were not paid."
                " Usually up to %(usual)d in 100 are not paid at once.",
                orders=anomaly.order_count,
                time=since,
                unpaid=anomaly.unpaid_count,
                usual=max(round(100 * anomaly.expected), 1),
            )
        return _(
            "No order has reached us since %(time)s. By your usual pattern, about %(count)s"
            " would have.",
            time=since,
            count=formats.format_number(anomaly.expected),
        )

    def _format_comparison(self) -> str:
        other_names = [self.sources[key].name for key in self.anomaly.other_sources]
        names = format_list(other_names, locale=get_language())
        match self.anomaly.kind:
            case AnomalyKind.STORE_GAP | AnomalyKind.MARKETPLACE_GAP:
                return _("Meanwhile, orders kept coming from %(names)s.", names=names)
            case AnomalyKind.ALL_SOURCES_GAP:
                return _("That goes for %(names)s.", names=names)
            case AnomalyKind.STALE_DATA:
                return _("We are not up to date with this channel, so the blind spot is ours.")
            case AnomalyKind.UNCOMPARED_GAP:
                return _("No other channel sells enough for us to compare.")
        return ""

    def _format_checkout_status(self) -> str:
        match self.checkout_status:
            case CheckoutStatus.RUNNING:
                return _("We are checking the checkout now.")
            case CheckoutStatus.PASSED:
                return _("Our checkout check passed, but it stops short of paying.")
            case CheckoutStatus.FAILED:
                return _("Our checkout check failed, which is the likely cause.")
            case CheckoutStatus.UNKNOWN:
                return _("We tried the checkout, and could not tell whether it works.")
            case CheckoutStatus.UNMONITORED:
                return _("The shop has no active checkout monitor, so we could not try it.")
        return ""


@dataclass
class IncidentReconciler:
    """Applies one evaluation's anomalies to the open incidents.

    An incident is updated only when its entry in `notified_state` differs from `previous_state`.
    """

    sources: Mapping[str, SalesSource]
    open_incidents: Mapping[str, Incident]
    previous_state: Mapping[str, Any]
    now: datetime
    notified_state: dict[str, Any] = field(default_factory=dict)  # subject: [kind, checkout status]

    @property
    def is_checkout_pending(self) -> bool:
        return any(
            checkout_status == CheckoutStatus.RUNNING
            for _kind, checkout_status in self.notified_state.values()
        )

    def add_anomaly(self, anomaly: Anomaly) -> None:
        subject = self._get_subject(anomaly)
        incident = self.open_incidents.get(subject)
        checkout_status = self._poll_checkout(anomaly, subject)
        self.notified_state[subject] = [anomaly.kind, checkout_status]
        connection_incident = self._find_connection_incident(anomaly)
        if (incident or connection_incident) and self.notified_state[
            subject
        ] == self.previous_state.get(subject):
            return
        formatter = AnomalyFormatter(anomaly, self.sources, checkout_status)
        if incident:
            incidents.update_incident(
                incident, _build_incident_details(formatter, subject), self.now
            )
        elif connection_incident:
            # The stale connection was already notified, so add a note instead of an alert.
            incidents.add_timeline_entry(
                connection_incident,
                TimelineEntry(
                    IncidentEventType.NOTE, self.now, _localize_for_account(formatter.format_cause)
                ),
            )
        else:
            incidents.open_incident(
                _build_incident_details(formatter, subject),
                self.now,
                _build_preceding_entries(anomaly),
            )

    def mark_ongoing(self, subject: str) -> None:
        self.notified_state[subject] = [None, None]

    def resolve_remaining_incidents(self, evaluated_sources: set[str]) -> None:
        for subject, incident in self.open_incidents.items():
            if subject not in self.notified_state:
                prefix, _colon, source = subject.partition(":")
                recovered = source in evaluated_sources
                message = _localize_for_account(
                    _RECOVERY_MESSAGES[prefix] if recovered else _format_closed_message
                )
                incidents.resolve_incident(incident, self.now, message, notify=recovered)

    def _get_subject(self, anomaly: Anomaly) -> str:
        gap_subject = f"{GAP_PREFIX}:{anomaly.source}"
        if anomaly.kind is AnomalyKind.STALE_DATA and gap_subject not in self.open_incidents:
            return f"{STALE_DATA_PREFIX}:{anomaly.source}"
        return (
            f"{UNPAID_PREFIX}:{anomaly.source}"
            if anomaly.kind is AnomalyKind.UNPAID
            else gap_subject
        )

    def _poll_checkout(self, anomaly: Anomaly, subject: str) -> CheckoutStatus | None:
        store = self.sources[anomaly.source].store
        if anomaly.kind in (AnomalyKind.STALE_DATA, AnomalyKind.UNPAID):
            return None
        if subject not in self.open_incidents:
            stores = [
                affected_store
                for key in anomaly.affected_sources
                if (affected_store := self.sources[key].store)
            ]
            status_by_store = {
                affected_store: trigger_checkout_checks(affected_store.id)
                for affected_store in stores
            }
            return status_by_store[store] if store else None
        _kind, checkout_status = self.previous_state.get(subject, [None, None])
        if store and checkout_status == CheckoutStatus.RUNNING:
            return get_checkout_status(store.id, self.open_incidents[subject].opened_at, self.now)
        return CheckoutStatus(checkout_status) if checkout_status else None

    def _find_connection_incident(self, anomaly: Anomaly) -> Incident | None:
        connection = self.sources[anomaly.source].connection
        if connection and anomaly.kind is AnomalyKind.STALE_DATA:
            return incidents.find_open_incident(health.INCIDENT_KIND, f"connection:{connection.id}")
        return None


def _format_closed_message() -> str:
    return _("We can no longer judge this channel's sales.")


def _localize_for_account(format_text: Callable[[], str]) -> LocalizedText:
    return localize_text(format_text, get_current_account().time_zone)


def _build_incident_details(formatter: AnomalyFormatter, subject: str) -> IncidentDetails:
    anomaly_kind, store = formatter.anomaly.kind, formatter.source.store
    return IncidentDetails(
        kind=ANOMALY_INCIDENT_KIND,
        subject=subject,
        title=_localize_for_account(formatter.format_title),
        cause=_localize_for_account(formatter.format_cause),
        advice=_localize_for_account(formatter.format_advice),
        store_id=store.id if store and anomaly_kind is not AnomalyKind.ALL_SOURCES_GAP else None,
        path=build_path(
            "connections.list_connections"
            if anomaly_kind is AnomalyKind.STALE_DATA
            else "sales_anomalies.list_sources"
        ),
        started_at=formatter.anomaly.since,
    )


def _build_preceding_entries(anomaly: Anomaly) -> list[TimelineEntry]:
    """Build the first timeline entry. Its `sources` evidence is read by the cost estimate."""
    if anomaly.kind is AnomalyKind.STALE_DATA:
        return []
    if anomaly.kind is AnomalyKind.UNPAID:
        text = _localize_for_account(lambda: _("Unpaid orders began to pile up."))
    else:
        text = _localize_for_account(lambda: _("The last order before the silence."))
    return [
        TimelineEntry(
            IncidentEventType.NOTE, anomaly.since, text, {"sources": anomaly.affected_sources}
        )
    ]
