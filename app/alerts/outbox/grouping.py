"""Locks claimed deliveries in batches, and evaluates the policy for each delivery group.

A delivery group is one channel's pending deliveries on one topic. They are evaluated together so
that they can share a message: the primary delivery is sent, and the others are grouped under it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from zoneinfo import ZoneInfo

import structlog
from psycopg.errors import DeadlockDetected, LockNotAvailable
from sqlalchemy import func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import aliased, joinedload

from app.accounts.models import Account, Membership, Store
from app.alerts.channels.registry import CHANNEL_KINDS, PROGRAM_KIND_NAMES
from app.alerts.models import (
    SENT_STATUSES,
    Channel,
    ChannelUsage,
    Delivery,
    DeliveryEvent,
    DeliveryStatus,
    MaintenanceWindow,
    Recipient,
)
from app.alerts.outbox.channel_health import is_dependable
from app.alerts.outbox.deliveries import release_without_attempt, set_deferral_end, set_status
from app.alerts.policy import (
    SEND,
    DeliveryReason,
    NotificationRecord,
    PolicyContext,
    PolicyDecision,
    evaluate_policy,
    get_reminder_interval,
)
from app.alerts.vapid_keys import get_or_create_private_key
from app.core.db import DISABLE_SEQUENTIAL_SCANS_SQL, db
from app.core.tenancy import all_accounts
from app.core.work.leases import Claim
from app.incidents.models import (
    LOW_RESTOCK_EVIDENCE,
    Incident,
    IncidentCategory,
    IncidentEvent,
    IncidentEventType,
)

_NOTIFIED_STATUSES = (*SENT_STATUSES, DeliveryStatus.SAVED, DeliveryStatus.GROUPED)
_LOCK_CONTENTION_ERRORS = (DeadlockDetected, LockNotAvailable)
# A frozen sender loses its locks before its leases, so it blocks other senders only briefly.
_CONFIGURE_TRANSACTION_SQL = text(f"""
    SELECT set_config('lock_timeout', '3s', true),
           set_config('idle_in_transaction_session_timeout', '20s', true),
           {DISABLE_SEQUENTIAL_SCANS_SQL}
""")

# Lateral, because a join would read every pending delivery while statistics lag behind a burst. A
# long outage has a pending reminder per incident, which an opening does not affect.
_IS_IN_CLAIMED_GROUP_SQL = text("""
    deliveries.id = ANY(CAST(:ids AS bigint[]) || array(
        SELECT member.id FROM deliveries claimed, LATERAL (
            SELECT id FROM deliveries other
            WHERE channel_id = claimed.channel_id AND topic = claimed.topic AND due_at IS NOT NULL
              AND (event <> 'reminder' OR claimed.event <> 'opened') OFFSET 0
        ) member WHERE claimed.id = ANY(CAST(:ids AS bigint[]))
    ))
""")
_LOCK_GROUPS_QUERY = (
    select(Delivery)
    .where(_IS_IN_CLAIMED_GROUP_SQL)
    .order_by(Delivery.id)
    .with_for_update(key_share=True)
)

# Evaluating a group reads all its incidents, so a very large group gets a cooldown that leaves time
# for other accounts.
_LARGE_GROUP_SIZE = 500
_COOLDOWN_PER_INCIDENT = timedelta(milliseconds=1)
_MAX_GROUP_COOLDOWN = timedelta(seconds=5)

log = structlog.get_logger()


class DeliveryBatch:
    """Claimed deliveries of any accounts and their related rows, loaded in a few queries.

    It locks the claims' whole groups in order of id, which serializes senders without deadlocks.
    """

    def __init__(self, claims: Sequence[Claim[Delivery]]) -> None:
        self._leases = {claim.id: claim.lease for claim in claims}
        self._deliveries = _lock_delivery_groups(list(self._leases))
        self._groups: dict[tuple[int | None, str], list[Delivery]] = defaultdict(list)
        for row in self._deliveries:
            self._groups[row.channel_id, row.topic].append(row)
        self._account_ids = {row.account_id for row in self._deliveries}
        self._reminders: list[dict[str, object]] = []
        self.claimed_deliveries = sorted(
            filter(self.has_lease, self._deliveries), key=lambda row: row.account_id
        )

    def has_lease(self, delivery: Delivery) -> bool:
        """Return False once the lease was released or another sender has claimed `delivery`."""
        return delivery.lease is not None and delivery.lease == self._leases.get(delivery.id)

    def get_group(self, delivery: Delivery) -> list[Delivery]:
        """Return the pending deliveries with the same channel and topic as `delivery`."""
        return [row for row in self._groups[delivery.channel_id, delivery.topic] if row.due_at]

    def get_channel(self, delivery: Delivery) -> Channel | None:
        return self._channels.get(delivery.channel_id or 0)

    def get_incident(self, delivery: Delivery) -> Incident:
        return self.incidents[delivery.account_id, delivery.topic][delivery.incident_id or 0]

    def list_low_restock_ids(self, pending: Sequence[Delivery]) -> Sequence[int]:
        """Return the stock incidents of `pending` whose latest change was a low restock."""
        return self._filter_low_restock_ids(map(self.get_incident, pending))

    def list_low_restocks(self, recovered: Sequence[Incident]) -> list[Incident]:
        """Return the open stock incidents whose low restock ended the `recovered` sell-outs."""
        group_ids = {item.group_id for item in recovered if item.kind == "product"}
        if not group_ids:
            return []
        query = select(Incident).where(
            Incident.account_id == recovered[0].account_id,
            Incident.id.in_(group_ids) | Incident.first_incident_id.in_(group_ids),
            Incident.resolved_at.is_(None),
        )
        members = db.session.scalars(query.order_by(Incident.id)).all()
        low_restock_ids = self._filter_low_restock_ids(members)
        return [member for member in members if member.id in low_restock_ids]

    def _filter_low_restock_ids(self, incidents: Iterable[Incident]) -> Sequence[int]:
        incident_ids = {
            item.id
            for item in incidents
            if item.category == IncidentCategory.STOCK and item.store_id
        }
        if not incident_ids:
            return []
        later = aliased(IncidentEvent)
        has_later_update = select(later.id).where(
            later.incident_id == IncidentEvent.incident_id,
            later.id > IncidentEvent.id,
            later.type == IncidentEventType.UPDATED,
        )
        query = select(IncidentEvent.incident_id).where(
            IncidentEvent.incident_id.in_(incident_ids),
            IncidentEvent.evidence == LOW_RESTOCK_EVIDENCE,
            ~has_later_update.exists(),
        )
        return db.session.scalars(query).all()

    def list_notified_sell_outs(
        self, pending: Sequence[Delivery], low_restock_ids: Sequence[int]
    ) -> Sequence[Incident]:
        """Return the channel's notified incidents in the groups of `pending` restocks."""
        incidents = (
            self.get_incident(row)
            for row in pending
            if row.event == DeliveryEvent.RESOLVED or row.incident_id in low_restock_ids
        )
        group_ids = {item.group_id for item in incidents if item.category == IncidentCategory.STOCK}
        if not group_ids:
            return []
        is_notified = select(Delivery.id).where(
            Delivery.incident_id == Incident.id,
            Delivery.channel_id == pending[0].channel_id,
            Delivery.status.in_(_NOTIFIED_STATUSES),
        )
        query = select(Incident).where(
            Incident.account_id == pending[0].account_id,
            Incident.id.in_(group_ids) | Incident.first_incident_id.in_(group_ids),
            Incident.topic != pending[0].topic,
            is_notified.exists(),
        )
        return db.session.scalars(query).all()

    def query_recovery_times(
        self, channel: Channel, incidents: Sequence[Incident]
    ) -> dict[int | None, datetime | None]:
        """Return when `channel` was sent the recovery of each of `incidents`, by incident id."""
        if not incidents:
            return {}
        sent_at_column = func.coalesce(Delivery.sent_at, Delivery.created_at)
        query = select(Delivery.incident_id, sent_at_column).where(
            Delivery.incident_id.in_([incident.id for incident in incidents]),
            Delivery.channel_id == channel.id,
            Delivery.event == DeliveryEvent.RESOLVED,
            Delivery.status.in_(_NOTIFIED_STATUSES),
        )
        return dict(db.session.execute(query).all())

    def schedule_reminder(self, delivery: Delivery, now: datetime) -> None:
        channel = self.get_channel(delivery)
        recipient = channel and channel.recipient
        if recipient and (
            interval := get_reminder_interval(recipient, self.get_incident(delivery))
        ):
            copied_columns = (
                "account_id",
                "channel_id",
                "channel_kind",
                "label",
                "incident_id",
                "topic",
            )
            self._reminders.append(
                {name: getattr(delivery, name) for name in copied_columns}
                | {"event": DeliveryEvent.REMINDER, "reason": DeliveryReason.SCHEDULED}
                | {"created_at": now, "due_at": now + interval}
            )

    def commit(self) -> None:
        db.session.flush()
        if self._reminders:
            db.session.execute(insert(Delivery).on_conflict_do_nothing(), self._reminders)
        db.session.commit()

    @cached_property
    def accounts(self) -> dict[int, Account]:
        query = select(Account).where(Account.id.in_(self._account_ids))
        return {account.id: account for account in db.session.scalars(query)}

    @cached_property
    def vapid_key(self) -> str:
        return get_or_create_private_key()

    @cached_property
    def incidents(self) -> dict[tuple[int, str], dict[int, Incident]]:
        """Open incidents and those with a pending delivery, by (account id, topic) and id."""
        topics = {row.topic for row in self._deliveries}
        related = Incident.topic.in_(topics) & Incident.resolved_at.is_(None)
        pending = Incident.id.in_({row.incident_id for row in self._deliveries})
        query = select(Incident).where(
            Incident.account_id.in_(self._account_ids), related | pending
        )
        incidents_by_topic: dict[tuple[int, str], dict[int, Incident]] = defaultdict(dict)
        for incident in db.session.scalars(query.order_by(Incident.id)):
            incidents_by_topic[incident.account_id, incident.topic][incident.id] = incident
        return incidents_by_topic

    @cached_property
    def store_names(self) -> dict[int | None, str]:
        ids = {incident.store_id for incident in self._list_incidents()}
        rows = db.session.execute(select(Store.id, Store.name).where(Store.id.in_(ids)))
        return {row.id: row.name for row in rows}

    @cached_property
    def maintenance_windows(self) -> dict[int, list[MaintenanceWindow]]:
        query = select(MaintenanceWindow).where(MaintenanceWindow.account_id.in_(self._account_ids))
        windows_by_account = defaultdict(list)
        for window in db.session.scalars(query):
            windows_by_account[window.account_id].append(window)
        return windows_by_account

    @cached_property
    def notifications(self) -> dict[tuple[int | None, str], dict[int, NotificationRecord]]:
        """The notifications already sent, by (channel id, topic) and incident id."""
        key_columns = Delivery.channel_id, Delivery.topic, Delivery.incident_id
        notified_at_column = func.max(func.coalesce(Delivery.sent_at, Delivery.created_at))
        is_explicit_column = func.bool_or(
            Delivery.reason.is_distinct_from(DeliveryReason.SAME_OUTAGE)
        )
        query = select(*key_columns, notified_at_column, is_explicit_column).where(
            Delivery.incident_id.in_([incident.id for incident in self._list_incidents()]),
            Delivery.status.in_(_NOTIFIED_STATUSES),
        )
        records: dict[tuple[int | None, str], dict[int, NotificationRecord]] = defaultdict(dict)
        for channel_id, topic, incident_id, notified_at, is_explicit in db.session.execute(
            query.group_by(*key_columns)
        ):
            records[channel_id, topic][incident_id or 0] = NotificationRecord(
                notified_at, is_explicit
            )
        return records

    @cached_property
    def acknowledged_pairs(self) -> set[tuple[int | None, int | None]]:
        """The (channel id, incident id) pairs that were skipped after an acknowledgement."""
        query = select(Delivery.channel_id, Delivery.incident_id).where(
            Delivery.incident_id.in_({row.incident_id for row in self._deliveries}),
            Delivery.reason == DeliveryReason.ACKNOWLEDGED,
        )
        return {(channel_id, incident_id) for channel_id, incident_id in db.session.execute(query)}

    @cached_property
    def _channels(self) -> dict[int, Channel]:
        recipient_loader = joinedload(Channel.recipient).joinedload(Recipient.membership)
        query = select(Channel).where(Channel.id.in_({row.channel_id for row in self._deliveries}))
        if any(
            CHANNEL_KINDS[row.channel_kind].min_send_interval_seconds
            for row in self.claimed_deliveries
        ):
            query = query.order_by(Channel.id).with_for_update(of=Channel, key_share=True)
        channels = db.session.scalars(query.options(recipient_loader.joinedload(Membership.user)))
        return {channel.id: channel for channel in channels}

    def _list_incidents(self) -> list[Incident]:
        return [
            incident
            for topic_incidents in self.incidents.values()
            for incident in topic_incidents.values()
        ]


def process_batch[Result](
    claims: Sequence[Claim[Delivery]], work: Callable[[DeliveryBatch, Delivery], Result | None]
) -> dict[int, Result]:
    """Run `work` for each claim, commit, and return the non-None results by delivery id.

    If the batch fails, each claim is retried alone, so one error does not affect the others. Only a
    database outage is raised.
    """
    if not claims:
        return {}
    try:
        with all_accounts():
            db.session.execute(_CONFIGURE_TRANSACTION_SQL)
            batch = DeliveryBatch(claims)
            results = {
                delivery.id: work(batch, delivery)
                for delivery in batch.claimed_deliveries
                if batch.has_lease(delivery)
            }
            batch.commit()
        return {id_: result for id_, result in results.items() if result is not None}
    except Exception as error:
        if isinstance(error, OperationalError) and not isinstance(
            error.orig, _LOCK_CONTENTION_ERRORS
        ):
            raise
        if len(claims) == 1:  # it is retried when its lease expires
            log.exception("work_failed", table="Delivery", row_id=claims[0].id)
            return {}
    finally:
        db.session.expunge_all()
    return {id_: result for claim in claims for id_, result in process_batch([claim], work).items()}


def _lock_delivery_groups(ids: list[int]) -> Sequence[Delivery]:
    return db.session.scalars(_LOCK_GROUPS_QUERY, {"ids": ids}).all()


@dataclass(frozen=True)
class Notification:
    """The event and the incidents that one message reports."""

    event: DeliveryEvent
    incidents: list[Incident]
    context: PolicyContext
    store_name: str | None
    low_restocks: Sequence[Incident] = ()  # of the recovered `incidents`


def is_groupable(delivery: Delivery) -> bool:
    return delivery.incident_id is not None and delivery.channel_kind not in PROGRAM_KIND_NAMES


def evaluate_group(
    batch: DeliveryBatch, delivery: Delivery, channel: Channel, now: datetime
) -> Notification | None:
    """Apply the policy to the group of `delivery`, and return what to send now, if anything."""
    pending = batch.get_group(delivery)
    if any(other.status == DeliveryStatus.SENDING and other is not delivery for other in pending):
        release_without_attempt(delivery, now)
        return None
    context = _build_policy_context(batch, delivery, channel, now)
    decisions = {
        member: evaluate_policy(member, batch.get_incident(member), context, now)
        for member in pending
    }
    included = _collect_message_deliveries(delivery, decisions)
    for member, decision in decisions.items():
        member.primary_delivery_id = (
            delivery.id if member in included and member is not delivery else None
        )
        if member not in included:
            _apply_decision(member, decision, now)
        elif member is not delivery and member.lease:
            release_without_attempt(member, now)
        if decision.status == DeliveryStatus.GROUPED:
            batch.schedule_reminder(member, now)
    if not included:
        _throttle_large_group(channel, len(context.incidents), now)
        return None
    incidents = list(dict.fromkeys(map(batch.get_incident, included)))
    is_recovery = delivery.event == DeliveryEvent.RESOLVED
    return Notification(
        delivery.event,
        incidents,
        context,
        batch.store_names.get(incidents[0].store_id),
        batch.list_low_restocks(incidents) if is_recovery else (),
    )


def _throttle_large_group(channel: Channel, incident_count: int, now: datetime) -> None:
    if incident_count > _LARGE_GROUP_SIZE:
        cooldown_end = now + min(incident_count * _COOLDOWN_PER_INCIDENT, _MAX_GROUP_COOLDOWN)
        channel.next_send_at = max(channel.next_send_at or now, cooldown_end)


def _collect_message_deliveries(
    primary: Delivery, decisions: dict[Delivery, PolicyDecision]
) -> dict[Delivery, None]:
    """Return `primary` and the deliveries that share its message, as an ordered set.

    A retry includes no new deliveries, so that one message id never gains content.
    """

    def is_included(other: Delivery) -> bool:
        if primary.status == DeliveryStatus.SENDING and other.primary_delivery_id != primary.id:
            return False
        ready = decisions[other] == SEND or decisions[other].reason in optional_delays
        return ready and _get_grouping_event(other) == _get_grouping_event(primary)

    if decisions[primary] != SEND:
        return {}
    optional_delays = (DeliveryReason.BATCHING, DeliveryReason.SCHEDULED)
    return dict.fromkeys(member for member in decisions if member is primary or is_included(member))


def _get_grouping_event(delivery: Delivery) -> DeliveryEvent:
    return DeliveryEvent.OPENED if delivery.event == DeliveryEvent.UPDATED else delivery.event


def _apply_decision(delivery: Delivery, decision: PolicyDecision, now: datetime) -> None:
    is_unchanged = (delivery.status, delivery.reason) == (decision.status, decision.reason)
    if decision.reason == DeliveryReason.NO_REMINDER:
        delivery.release()
        db.session.delete(delivery)
    elif decision == SEND:  # it is sent next, in a separate message
        release_without_attempt(delivery, now)
    elif decision.until and is_unchanged:
        is_deferred_opening = (
            delivery.event == DeliveryEvent.OPENED and decision.reason != DeliveryReason.BATCHING
        )
        if is_deferred_opening and decision.until != delivery.due_at:
            set_deferral_end(delivery, decision.until)
        release_without_attempt(delivery, decision.until)
    else:
        release_without_attempt(delivery, now)
        set_status(delivery, decision.status, decision.reason, decision.until)


def _build_policy_context(
    batch: DeliveryBatch, delivery: Delivery, channel: Channel, now: datetime
) -> PolicyContext:
    recipient, account = channel.recipient, batch.accounts[channel.account_id]
    assert recipient is not None
    pending = batch.get_group(delivery)
    topic_incidents = batch.incidents[account.id, delivery.topic].items()
    pending_incident_ids = {member.incident_id for member in pending}
    is_recovery_retry = (
        delivery.status == DeliveryStatus.SENDING and delivery.event == DeliveryEvent.RESOLVED
    )
    message_deliveries = (
        member for member in pending if delivery.id in (member.id, member.primary_delivery_id)
    )
    acknowledged_pairs = batch.acknowledged_pairs if recipient.escalate_minutes else ()
    low_restock_ids = batch.list_low_restock_ids(pending)
    sell_outs = batch.list_notified_sell_outs(pending, low_restock_ids)
    return PolicyContext(
        recipient=recipient,
        usage=channel.usage,
        is_failover=channel.usage != ChannelUsage.ALWAYS
        and _is_failover_channel(channel, recipient, account, now),
        recipient_zone=ZoneInfo(recipient.time_zone or account.time_zone),
        account_zone=account.zone,
        maintenance_windows=batch.maintenance_windows.get(account.id, ()),
        incidents={
            id_: incident
            for id_, incident in topic_incidents
            if incident.resolved_at is None or id_ in pending_incident_ids
        },
        notifications=batch.notifications[channel.id, delivery.topic],
        notified_sell_outs=sell_outs,
        recovery_times=batch.query_recovery_times(channel, sell_outs),
        low_restock_ids=low_restock_ids,
        attempted_recovery_ids={
            member.incident_id for member in message_deliveries if is_recovery_retry
        },
        acknowledged_before_escalation_ids={
            id_ for id_ in pending_incident_ids if (channel.id, id_) in acknowledged_pairs
        },
    )


def _is_failover_channel(
    channel: Channel, recipient: Recipient, account: Account, now: datetime
) -> bool:
    """Return whether `channel` is the first usable fallback and no main channel is usable."""
    if channel.usage == ChannelUsage.SELLING and len(recipient.channels) == 1:
        return False
    preferred = (
        other_channel
        for other_channel in recipient.channels
        if other_channel.usage == ChannelUsage.ALWAYS or other_channel.id < channel.id
    )
    return not any(is_dependable(other, account, now) for other in preferred)
