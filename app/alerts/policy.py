"""The notification policy: whether a recipient gets a delivery now, later or never.

The rules are pure functions that take the time as an argument. `_RULES_BY_EVENT` lists them in
order, and the first that returns a decision wins.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from enum import StrEnum, auto
from functools import cached_property
from itertools import chain
from zoneinfo import ZoneInfo

from app.alerts.models import (
    ChannelUsage,
    Delivery,
    DeliveryEvent,
    DeliveryStatus,
    MaintenanceWindow,
    Recipient,
)
from app.incidents.models import Incident, IncidentCategory, OutageScope
from app.incidents.outages import filter_same_outage

# One failing page may be the start of a full outage, so its alert waits for the others.
BATCHING_DELAY = timedelta(seconds=3)
# Events on a topic within this interval after a message share the next message.
MIN_MESSAGE_INTERVAL = timedelta(seconds=30)
# How long a recovery waits for the outage's other incidents, whose monitors may run less often.
MAX_RECOVERY_DELAY = timedelta(minutes=20)
MIN_NON_URGENT_REMINDER_INTERVAL = timedelta(days=1)
_KINDS_WITHOUT_REMINDERS = ("blocked", "channel", "stock", "listing", "reputation", "penalty")
# Maintenance can cause these kinds too, unlike a late order or an expiring domain.
_KINDS_COVERED_BY_MAINTENANCE = ("heartbeat", "blocked", "connection")
ALL_WEEKDAYS = range(7)
_ONE_DAY = timedelta(days=1)
# A stock source may see a restock this long after a product monitor.
_RESTOCK_LAG = timedelta(hours=1)
_MAX_CONSECUTIVE_SPANS = 30


class DeliveryReason(StrEnum):
    """Why a delivery has its status. The values are stored and appear in the API."""

    # Deferred
    QUIET_HOURS = auto()
    MAINTENANCE = auto()
    SNOOZED = auto()
    ESCALATION = auto()
    BATCHING = "gathering"
    OTHERS_STILL_DOWN = auto()
    SCHEDULED = auto()
    # Skipped or grouped by the policy
    GROUPED = auto()
    SAME_OUTAGE = auto()
    NO_CHANGE = auto()
    ALREADY_RESOLVED = "already_over"
    NEVER_NOTIFIED = "never_told"
    NOT_A_RECOVERY = auto()
    ACKNOWLEDGED = auto()
    OTHER_STORE = auto()
    OTHER_CATEGORY = auto()
    BACKUP = auto()
    NO_REMINDER = auto()
    # Skipped because the channel is unusable
    NO_CHANNEL = auto()
    REMOVED = auto()
    UNVERIFIED = auto()
    PAUSED = auto()
    ROLE = auto()
    SUSPENDED = auto()
    PLAN = auto()
    QUOTA_EXCEEDED = "cap"
    NOT_CONFIGURED = "not_set_up"
    STOPPED = auto()
    # Requeued
    FALLBACK = auto()
    REPLAYED = auto()


@dataclass(frozen=True)
class PolicyDecision:
    """The next status of a delivery, and for a deferred one the time `until` it is due."""

    status: DeliveryStatus
    reason: DeliveryReason | None = None
    until: datetime | None = None


SEND = PolicyDecision(DeliveryStatus.SENDING)


def defer_delivery(reason: DeliveryReason, until: datetime) -> PolicyDecision:
    return PolicyDecision(DeliveryStatus.WAITING, reason, until)


def skip_delivery(reason: DeliveryReason) -> PolicyDecision:
    return PolicyDecision(DeliveryStatus.SKIPPED, reason)


def deduplicate_delivery(reason: DeliveryReason) -> PolicyDecision:
    """Send nothing, but count the recipient as notified: an earlier message covers it."""
    return PolicyDecision(DeliveryStatus.GROUPED, reason)


# Returns the end of the time span that contains a timestamp, or None if it is outside the span.
Span = Callable[[datetime], datetime | None]


def build_weekly_span(weekdays: Collection[int], start: time, end: time, zone: ZoneInfo) -> Span:
    """Return a weekly span in `zone`. One that crosses midnight belongs to its start day."""

    def to_utc(day: date, at: time) -> datetime:
        return datetime.combine(day, at, zone).astimezone(UTC)

    def get_span_end(timestamp: datetime) -> datetime | None:
        today = timestamp.astimezone(zone).date()
        for day in (today - _ONE_DAY, today):
            span_end = to_utc(day if end > start else day + _ONE_DAY, end)
            if day.weekday() in weekdays and to_utc(day, start) <= timestamp < span_end:
                return span_end
        return None

    return get_span_end


def get_quiet_hours_end(recipient: Recipient, when: datetime, zone: ZoneInfo) -> datetime | None:
    spans = [build_weekly_span(recipient.quiet_weekdays, time.min, time.min, zone)]
    if recipient.quiet_from is not None and recipient.quiet_until is not None:
        spans.append(
            build_weekly_span(ALL_WEEKDAYS, recipient.quiet_from, recipient.quiet_until, zone)
        )
    return _get_merged_span_end(spans, when)


def get_maintenance_end(
    windows: Iterable[MaintenanceWindow], when: datetime, zone: ZoneInfo
) -> datetime | None:
    return _get_merged_span_end([_build_window_span(window, zone) for window in windows], when)


def _build_window_span(window: MaintenanceWindow, zone: ZoneInfo) -> Span:
    if window.from_time is not None and window.until_time is not None:
        return build_weekly_span(window.weekdays, window.from_time, window.until_time, zone)
    start, end = window.starts_at, window.ends_at
    return lambda when: end if start and end and start <= when < end else None


def _get_merged_span_end(spans: list[Span], when: datetime) -> datetime | None:
    """Return the end of the adjacent or overlapping `spans` that contain `when`."""
    last = None
    for _ in range(_MAX_CONSECUTIVE_SPANS):
        ends = [end for span in spans if (end := span(last or when))]
        if not ends:
            break
        last = max(ends)
    return last


@dataclass(frozen=True)
class NotificationRecord:
    """The last time that a channel was notified of an incident."""

    notified_at: datetime
    is_explicit: bool  # False if it was only covered by a message about the same outage


@dataclass(frozen=True, kw_only=True)
class PolicyContext:
    """The inputs of the rules for one channel and one topic."""

    recipient: Recipient
    usage: ChannelUsage
    is_failover: bool  # the recipient has no usable channel with `ChannelUsage.ALWAYS`
    recipient_zone: ZoneInfo
    account_zone: ZoneInfo
    maintenance_windows: Sequence[MaintenanceWindow]
    incidents: dict[int, Incident]  # by id: open, or with a pending delivery
    notifications: dict[int, NotificationRecord]  # by incident id
    # Incidents whose recovery message was attempted, and so may have arrived.
    attempted_recovery_ids: Collection[int | None] = ()
    # Incidents that were acknowledged before this recipient's escalation time.
    acknowledged_before_escalation_ids: Collection[int | None] = ()
    # Notified sell-outs, which have another topic, in the groups of stock incidents that
    # recovered or are in `low_restock_ids`.
    notified_sell_outs: Sequence[Incident] = ()
    # Stock incidents whose latest change was a restock to a low level.
    low_restock_ids: Collection[int] = ()
    # When this channel was sent the recoveries of `notified_sell_outs`, by incident id.
    recovery_times: Mapping[int | None, datetime | None] = field(default_factory=dict)

    @cached_property
    def open_incidents(self) -> list[Incident]:
        return [incident for incident in self.incidents.values() if incident.resolved_at is None]

    @cached_property
    def notified_open_incidents(self) -> list[Incident]:
        return [incident for incident in self.open_incidents if incident.id in self.notifications]

    @cached_property
    def covering_incidents(self) -> list[Incident]:
        """The notified open incidents that make a message about the same outage redundant.

        One with symptoms and no message of its own is excluded: the message that covered it may
        have said that customers can still buy.
        """
        return [
            incident
            for incident in self.notified_open_incidents
            if self.is_explicitly_notified(incident) or not incident.symptoms
        ]

    @cached_property
    def explicit_open_incidents(self) -> list[Incident]:
        return [
            incident for incident in self.open_incidents if self.is_explicitly_notified(incident)
        ]

    @cached_property
    def acknowledged_or_snoozed_incidents(self) -> list[Incident]:
        return [
            incident
            for incident in self.open_incidents
            if incident.acknowledged_at or incident.snoozed_until
        ]

    @cached_property
    def last_explicit_at(self) -> datetime | None:
        return max(
            (
                self.notifications[incident.id].notified_at
                for incident in self.explicit_open_incidents
            ),
            default=None,
        )

    def is_reopened(self, incident: Incident) -> bool:
        """Return whether an incident with the same key as `incident` is open."""
        return _get_incident_key(incident) in self._open_incident_keys

    @cached_property
    def _open_incident_keys(self) -> set[tuple[str, str, str]]:
        return set(map(_get_incident_key, self.open_incidents))

    def has_unnotified_recovery(self, incident: Incident) -> bool:
        """Return whether an incident with the same key was notified, but its recovery was not."""
        return _get_incident_key(incident) in self._unnotified_recovery_keys

    @cached_property
    def _unnotified_recovery_keys(self) -> set[tuple[str, str, str]]:
        notified = (self.incidents[id_] for id_ in self.notifications if id_ in self.incidents)
        recovered = (
            incident
            for incident in notified
            if incident.recovered and incident.id not in self.attempted_recovery_ids
        )
        return set(map(_get_incident_key, recovered))

    def has_shared_outage(self, incident: Incident, others: Sequence[Incident]) -> bool:
        """Return whether any of `others` shares an outage with `incident` or its home page's."""
        if not others:
            return False
        members = chain([incident], filter_same_outage(incident, self._home_page_incidents))
        return any(any(filter_same_outage(member, others)) for member in members)

    @cached_property
    def _home_page_incidents(self) -> list[Incident]:
        return [
            incident for incident in self.incidents.values() if incident.outage == OutageScope.FULL
        ]

    def is_explicitly_notified(self, incident: Incident) -> bool:
        record = self.notifications.get(incident.id)
        return record is not None and record.is_explicit


def _get_incident_key(incident: Incident) -> tuple[str, str, str]:
    """Identify a recurring incident. One monitor can report several, with different titles."""
    return incident.kind, incident.subject, incident.title["en"]


PolicyRule = Callable[[Delivery, Incident, PolicyContext, datetime], PolicyDecision | None]


def evaluate_policy(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision:
    decisions = (rule(delivery, incident, context, now) for rule in _RULES_BY_EVENT[delivery.event])
    return next(filter(None, decisions), SEND)


def get_reminder_interval(recipient: Recipient, incident: Incident) -> timedelta | None:
    interval = timedelta(minutes=recipient.remind_minutes)
    if incident.category == IncidentCategory.SELLING or not interval:
        return interval or None
    return (
        None
        if incident.kind in _KINDS_WITHOUT_REMINDERS
        else max(interval, MIN_NON_URGENT_REMINDER_INTERVAL)
    )


def _apply_subscription_filter(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision | None:
    stores = context.recipient.store_ids
    if stores is not None and incident.store_id is not None and incident.store_id not in stores:
        return skip_delivery(DeliveryReason.OTHER_STORE)
    if incident.category not in context.recipient.categories:
        return skip_delivery(DeliveryReason.OTHER_CATEGORY)
    matches_usage = context.usage == ChannelUsage.ALWAYS or (
        context.usage == ChannelUsage.SELLING and incident.category == IncidentCategory.SELLING
    )
    # A channel that was notified of an incident also gets its recovery.
    is_notified_recovery = (
        delivery.event == DeliveryEvent.RESOLVED and incident.id in context.notifications
    )
    is_required = matches_usage or is_notified_recovery or delivery.fallback or context.is_failover
    return None if is_required else skip_delivery(DeliveryReason.BACKUP)


def _skip_if_resolved(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision | None:
    if incident.resolved_at is None:
        return None
    return skip_delivery(
        DeliveryReason.ALREADY_RESOLVED if incident.recovered else DeliveryReason.NOT_A_RECOVERY
    )


def _deduplicate_notification(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision | None:
    if context.is_explicitly_notified(incident):
        return None
    if context.has_unnotified_recovery(incident):
        return deduplicate_delivery(DeliveryReason.NO_CHANGE)
    return (
        deduplicate_delivery(DeliveryReason.SAME_OUTAGE)
        if any(filter_same_outage(incident, context.covering_incidents))
        else None
    )


def _apply_escalation_delay(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision | None:
    if not context.recipient.escalate_minutes or incident.id in context.notifications:
        return None
    if _is_acknowledged(incident, context):
        return skip_delivery(DeliveryReason.ACKNOWLEDGED)
    escalation_time = _get_escalation_time(incident, context)
    return (
        defer_delivery(DeliveryReason.ESCALATION, escalation_time)
        if now < escalation_time
        else None
    )


def _apply_reminder_schedule(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision | None:
    if incident.resolved_at or incident.id not in context.notifications:
        return skip_delivery(DeliveryReason.NO_REMINDER)
    if _is_acknowledged(incident, context):
        return skip_delivery(DeliveryReason.ACKNOWLEDGED)
    snooze_end = _get_snooze_end(incident, context)
    if snooze_end and snooze_end > delivery.created_at:
        return defer_delivery(DeliveryReason.SNOOZED, snooze_end) if now < snooze_end else None
    interval = get_reminder_interval(context.recipient, incident)
    if interval is None:
        return skip_delivery(DeliveryReason.NO_REMINDER)
    due = delivery.created_at + interval
    return defer_delivery(DeliveryReason.SCHEDULED, due) if now < due else None


def _filter_recovery(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision | None:
    """Skip a recovery that is redundant or that the recipient does not need."""
    if not incident.recovered or incident.resolved_at is None:
        return skip_delivery(DeliveryReason.NOT_A_RECOVERY)
    if incident.id in context.notifications:
        return skip_delivery(DeliveryReason.NO_CHANGE) if context.is_reopened(incident) else None
    is_acknowledged = incident.id in context.acknowledged_before_escalation_ids or _is_acknowledged(
        incident, context
    )
    if context.recipient.escalate_minutes and (
        is_acknowledged or incident.resolved_at <= _get_escalation_time(incident, context)
    ):
        return skip_delivery(DeliveryReason.NEVER_NOTIFIED)
    maintenance_end = _get_incident_maintenance_end(incident, context, incident.opened_at)
    return (
        skip_delivery(DeliveryReason.MAINTENANCE)
        if maintenance_end and incident.resolved_at <= maintenance_end
        else None
    )


def _deduplicate_restock(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision | None:
    """Skip a stock recovery that the recovery of the same product's sell-out reports."""
    is_duplicate = bool(_list_recovering_sell_outs(delivery, incident, context))
    return skip_delivery(DeliveryReason.SAME_OUTAGE) if is_duplicate else None


def _deduplicate_low_restock(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision | None:
    """Leave a restock to a low level to the sell-out's recovery, unless that was sent earlier."""
    is_duplicate = incident.id in context.low_restock_ids and any(
        (sent_at := context.recovery_times.get(sell_out.id)) is None
        or sent_at > delivery.created_at
        for sell_out in _list_recovering_sell_outs(delivery, incident, context)
    )
    return deduplicate_delivery(DeliveryReason.SAME_OUTAGE) if is_duplicate else None


def _list_recovering_sell_outs(
    delivery: Delivery, incident: Incident, context: PolicyContext
) -> list[Incident]:
    return [
        sell_out
        for sell_out in context.notified_sell_outs
        if sell_out.group_id == incident.group_id
        and (
            sell_out.resolved_at is None
            or (sell_out.recovered and delivery.created_at - sell_out.resolved_at <= _RESTOCK_LAG)
        )
    ]


def _defer_partial_recovery(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision | None:
    """Defer or skip a recovery while other incidents of the same outage are open."""
    resolved_at = incident.resolved_at or now
    if context.has_shared_outage(incident, context.open_incidents):
        if not context.is_explicitly_notified(incident) and context.has_shared_outage(
            incident, context.explicit_open_incidents
        ):
            return skip_delivery(DeliveryReason.SAME_OUTAGE)
        deadline = resolved_at + MAX_RECOVERY_DELAY
        return (
            defer_delivery(DeliveryReason.OTHERS_STILL_DOWN, deadline) if now < deadline else None
        )
    return None


def _apply_maintenance_windows(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision | None:
    until = _get_incident_maintenance_end(incident, context, now)
    return defer_delivery(DeliveryReason.MAINTENANCE, until) if until else None


def _apply_quiet_hours(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision | None:
    until = (
        None
        if incident.category in context.recipient.wake_for
        else get_quiet_hours_end(context.recipient, now, context.recipient_zone)
    )
    return defer_delivery(DeliveryReason.QUIET_HOURS, until) if until else None


def _apply_batching_delay(
    delivery: Delivery, incident: Incident, context: PolicyContext, now: datetime
) -> PolicyDecision | None:
    until = now
    if delivery.event == DeliveryEvent.RESOLVED:
        if incident.outage == OutageScope.NONE and context.notified_open_incidents:
            until = delivery.created_at + MIN_MESSAGE_INTERVAL
    elif incident.outage in (OutageScope.PARTIAL, OutageScope.SPREADING):
        until = delivery.created_at + BATCHING_DELAY
    elif incident.outage == OutageScope.NONE and context.last_explicit_at:
        until = context.last_explicit_at + MIN_MESSAGE_INTERVAL
    return defer_delivery(DeliveryReason.BATCHING, until) if now < until else None


def _is_acknowledged(incident: Incident, context: PolicyContext) -> bool:
    return any(
        related_incident.acknowledged_at
        for related_incident in (
            incident,
            *filter_same_outage(incident, context.acknowledged_or_snoozed_incidents),
        )
    )


def _get_snooze_end(incident: Incident, context: PolicyContext) -> datetime | None:
    related = (incident, *filter_same_outage(incident, context.acknowledged_or_snoozed_incidents))
    return max(
        (
            related_incident.snoozed_until
            for related_incident in related
            if related_incident.snoozed_until
        ),
        default=None,
    )


def _get_escalation_time(incident: Incident, context: PolicyContext) -> datetime:
    """Add the escalation delay to the opening, or to the end of maintenance or a snooze."""
    first_notification_at = (
        _get_incident_maintenance_end(incident, context, incident.opened_at) or incident.opened_at
    )
    start = max(first_notification_at, _get_snooze_end(incident, context) or first_notification_at)
    return start + timedelta(minutes=context.recipient.escalate_minutes)


def _get_incident_maintenance_end(
    incident: Incident, context: PolicyContext, when: datetime
) -> datetime | None:
    is_covered = (
        incident.category == IncidentCategory.SELLING
        or incident.kind in _KINDS_COVERED_BY_MAINTENANCE
    )
    if not is_covered or incident.store_id is None:
        return None
    windows = (
        window
        for window in context.maintenance_windows
        if window.store_id in (None, incident.store_id)
    )
    return get_maintenance_end(windows, when, context.account_zone)


_OPEN_INCIDENT_RULES = (
    _apply_subscription_filter,
    _skip_if_resolved,
    _deduplicate_low_restock,
    _deduplicate_notification,
    _apply_escalation_delay,
    _apply_maintenance_windows,
    _apply_quiet_hours,
    _apply_batching_delay,
)
_RULES_BY_EVENT: dict[DeliveryEvent, tuple[PolicyRule, ...]] = {
    DeliveryEvent.OPENED: _OPEN_INCIDENT_RULES,
    DeliveryEvent.UPDATED: _OPEN_INCIDENT_RULES,
    DeliveryEvent.REMINDER: (
        _apply_reminder_schedule,
        _apply_subscription_filter,
        _apply_maintenance_windows,
        _apply_quiet_hours,
    ),
    DeliveryEvent.RESOLVED: (
        _apply_subscription_filter,
        _filter_recovery,
        _deduplicate_restock,
        _defer_partial_recovery,
        _apply_maintenance_windows,
        _apply_quiet_hours,
        _apply_batching_delay,
    ),
}
