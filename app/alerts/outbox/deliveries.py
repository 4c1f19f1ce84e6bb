"""Inserts, updates, replays and prunes deliveries.

Enqueuing runs in the caller's transaction and only inserts, so it never waits for a sender's locks;
the policy is evaluated at sending time. `set_status` records each change as a step.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Select,
    bindparam,
    delete,
    exists,
    func,
    select,
    text,
    tuple_,
    update,
)
from sqlalchemy.dialects.postgresql import JSONB, insert
from sqlalchemy.orm import aliased

from app.accounts.models import Account
from app.accounts.plans import is_past_retention
from app.alerts.channels.registry import PROGRAM_KIND_NAMES
from app.alerts.models import (
    Channel,
    Delivery,
    DeliveryEvent,
    DeliveryStatus,
    DeliveryStep,
    MaintenanceWindow,
)
from app.alerts.policy import DeliveryReason
from app.core import clock
from app.core.db import db
from app.core.i18n import LocalizedText
from app.core.tenancy import all_accounts, get_current_account_id, select_for_account
from app.core.urls import build_absolute_url
from app.core.work.batch_delete import delete_in_batches
from app.core.work.queue import Task, enqueue_after_commit
from app.incidents.models import Incident, IncidentEventType

MAINTENANCE_WINDOW_RETENTION = timedelta(days=90)
# Codes expire and reminders repeat, so neither is replayed.
IS_DEAD_LETTER = (
    (Delivery.status == DeliveryStatus.FAILED)
    & Delivery.channel_id.is_not(None)
    & Delivery.event.not_in([DeliveryEvent.CODE, DeliveryEvent.REMINDER])
)
_RECIPIENT_EVENTS = (
    DeliveryEvent.OPENED,
    DeliveryEvent.UPDATED,
    DeliveryEvent.RESOLVED,
    DeliveryEvent.REMINDER,
)
# Inserts one delivery per event and channel. A failing channel gets none for its own incident.
_INSERT_DELIVERIES_SQL = text("""
    INSERT INTO deliveries (account_id, channel_id, channel_kind, label, incident_id, event,
                            topic, content, status, fallback, attempts, created_at, due_at,
                            recipient_id)
    SELECT account_id, id, kind, label, incident, :event,
           CASE WHEN kind = ANY(:program_kinds) THEN 'incident:' || incident ELSE topic END,
           CASE WHEN kind = ANY(:program_kinds) THEN body END, 'waiting', false, 0, :now, :now,
           recipient_id
    FROM jsonb_to_recordset(:events)
        AS events(account bigint, incident bigint, subject text, topic text, body jsonb),
    LATERAL (
        SELECT account_id, id, kind, label, recipient_id FROM channels
        WHERE account_id = account AND 'channel:' || id <> subject
          AND id = coalesce(:channel_id, id)
          AND CASE WHEN kind = ANY(:program_kinds) THEN :programs ELSE :people END
        FOR KEY SHARE
    ) targets
    ON CONFLICT DO NOTHING
    RETURNING incident_id, channel_kind
""").bindparams(bindparam("events", type_=JSONB), bindparam("channel_id", type_=BigInteger))


class MessageRequest(NamedTuple):
    """The arguments of `enqueue_message`."""

    channel: Channel
    key: str
    title: LocalizedText
    lines: Sequence[LocalizedText]
    path: str | None

    def build_columns(self) -> dict[str, Any]:
        content = {"title": self.title, "lines": list(self.lines), "path": self.path}
        return {"event": DeliveryEvent.MESSAGE, "topic": f"message:{self.key}", "content": content}


def build_sender_task(kind: str) -> Task:
    return Task("alerts.send_deliveries", f"deliveries-{kind}", f"Send {kind} messages", (kind,))


def enqueue_sender_task(kind: str) -> None:
    enqueue_after_commit(build_sender_task(kind))


def set_status(
    delivery: Delivery,
    status: DeliveryStatus,
    reason: str | None = None,
    until: datetime | None = None,
    detail: str | None = None,
    milliseconds: int | None = None,
) -> None:
    """Set the status and record a step. With no `until`, the delivery is finished."""
    delivery.status, delivery.reason = status, reason
    delivery.release(until)
    db.session.add(
        DeliveryStep(
            account_id=delivery.account_id,
            delivery_id=delivery.id,
            at=clock.now(),
            status=status,
            reason=reason,
            detail=detail or None,
            until=until,
            milliseconds=milliseconds,
        )
    )


def set_deferral_end(delivery: Delivery, until: datetime) -> None:
    """Update the last step's `until`, as when a maintenance window is extended."""
    last_id = select(func.max(DeliveryStep.id)).filter_by(delivery_id=delivery.id).correlate(None)
    statement = update(DeliveryStep).where(DeliveryStep.id == last_id.scalar_subquery())
    db.session.execute(
        statement.values(until=until), execution_options={"synchronize_session": False}
    )


def release_without_attempt(delivery: Delivery, until: datetime) -> None:
    """Release the lease until `until`, without counting the claim as an attempt."""
    if delivery.lease:
        delivery.attempts -= 1
    delivery.release(until)


def requeue_deliveries(deliveries: Iterable[Delivery], reason: DeliveryReason) -> int:
    """Make finished deliveries due again, with the same message ids, and return the count."""
    requeued_count = 0
    for delivery in deliveries:
        delivery.attempts, delivery.primary_delivery_id = 0, None
        delivery.fallback_requested = False
        delivery.fallback = delivery.fallback or reason == DeliveryReason.FALLBACK
        set_status(delivery, DeliveryStatus.WAITING, reason, clock.now())
        enqueue_sender_task(delivery.channel_kind)
        requeued_count += 1
    return requeued_count


def requeue_missed_deliveries(channel: Channel, reason: DeliveryReason) -> None:
    """Requeue the open incidents' deliveries that `channel` skipped for `reason`."""
    still_open = select_for_account(Incident).where(Incident.resolved_at.is_(None))
    missed = lock_deliveries(
        Delivery.channel_id == channel.id,
        Delivery.reason == reason,
        Delivery.event.in_([DeliveryEvent.OPENED, DeliveryEvent.UPDATED]),
        Delivery.incident_id.in_(still_open.with_only_columns(Incident.id)),
    )
    requeue_deliveries(missed, DeliveryReason.REPLAYED)


def reevaluate_deferred_deliveries(*where: ColumnElement[bool]) -> None:
    """Make the matching deferred deliveries due now, after a policy input has changed."""
    deferred_ids = select(Delivery.id).where(
        Delivery.account_id == get_current_account_id(),
        Delivery.status == DeliveryStatus.WAITING,
        Delivery.lease.is_(None),
        Delivery.due_at > clock.now(),
        *where,
    )
    kinds = db.session.scalars(
        update(Delivery)
        .where(Delivery.id.in_(deferred_ids.order_by(Delivery.id).with_for_update(key_share=True)))
        .values(due_at=clock.now())
        .returning(Delivery.channel_kind)
        .execution_options(synchronize_session=False)
    )
    for kind in set(kinds):
        enqueue_sender_task(kind)


def lock_deliveries(*where: ColumnElement[bool]) -> list[Delivery]:
    query = (
        select_for_account(Delivery)
        .where(*where)
        .order_by(Delivery.id)
        .with_for_update(key_share=True)
    )
    return list(db.session.scalars(query.execution_options(populate_existing=True)))


def is_grouped_under(delivery: Delivery) -> ColumnElement[bool]:
    return (Delivery.channel_id == delivery.channel_id) & (
        Delivery.primary_delivery_id == delivery.id
    )


def enqueue_opened_deliveries(incidents: Sequence[Incident]) -> None:
    """Receive `incidents_opened`: insert one delivery per incident and channel."""
    timestamps = {incident: incident.opened_at for incident in incidents}
    enqueued_ids = _insert_deliveries(DeliveryEvent.OPENED, timestamps)
    for incident in incidents:
        if incident.id not in enqueued_ids:
            _record_no_channel(incident)


def enqueue_resolved_deliveries(incidents: Sequence[Incident]) -> None:
    """Receive `incidents_resolved`: insert one delivery per incident and channel."""
    timestamps = {incident: at for incident in incidents if (at := incident.resolved_at)}
    _insert_deliveries(DeliveryEvent.RESOLVED, timestamps)


def enqueue_open_incidents(channel: Channel) -> None:
    """Insert a delivery for each open incident that has none, because it predates `channel`."""
    query = select_for_account(Incident).where(Incident.resolved_at.is_(None))
    incidents = db.session.scalars(query.order_by(Incident.id))
    if timestamps := {incident: incident.opened_at for incident in incidents}:
        _insert_deliveries(DeliveryEvent.OPENED, timestamps, channel.id)


def enqueue_change_deliveries(
    incident: Incident, event_type: IncidentEventType, at: datetime
) -> None:
    """Receive `incident_changed`: insert one delivery per channel."""
    event = DeliveryEvent(event_type)
    _insert_deliveries(event, {incident: at})
    if event in (DeliveryEvent.ACKNOWLEDGED, DeliveryEvent.SNOOZED):
        reevaluate_deferred_deliveries(Delivery.incident_id == incident.id)
    if event == DeliveryEvent.SNOOZED:
        _insert_deliveries(DeliveryEvent.REMINDER, {incident: at})


def _record_no_channel(incident: Incident) -> None:
    references = {
        "account_id": incident.account_id,
        "incident_id": incident.id,
        "topic": incident.topic,
    }
    delivery = Delivery(channel_kind="", label="", event=DeliveryEvent.OPENED, **references)
    db.session.add(delivery)
    db.session.flush()
    set_status(delivery, DeliveryStatus.SKIPPED, DeliveryReason.NO_CHANNEL)


def _insert_deliveries(
    event: DeliveryEvent, timestamps: dict[Incident, datetime], channel_id: int | None = None
) -> set[int]:
    """Insert deliveries for `channel_id` or all channels. Return the incident ids that got any."""
    events = [
        {"account": incident.account_id, "incident": incident.id}
        | {"subject": incident.subject, "topic": incident.topic}
        | {"body": build_webhook_body(f"incident.{event}", at, _serialize_incident(incident))}
        for incident, at in timestamps.items()
    ]
    audiences = {"people": event in _RECIPIENT_EVENTS, "programs": event != DeliveryEvent.REMINDER}
    values = {
        "events": events,
        "event": event.value,
        "channel_id": channel_id,
        "now": clock.now(),
        "program_kinds": PROGRAM_KIND_NAMES,
        **audiences,
    }
    inserted = db.session.execute(_INSERT_DELIVERIES_SQL, values).all()
    for kind in {row.channel_kind for row in inserted}:
        enqueue_sender_task(kind)
    return {row.incident_id for row in inserted}


def enqueue_message(
    channel: Channel,
    key: str,
    title: LocalizedText,
    lines: Sequence[LocalizedText] = (),
    path: str | None = None,
) -> Delivery | None:
    """Enqueue a message with no incident. Return None if `channel` has one with this `key`."""
    columns = MessageRequest(channel, key, title, lines, path).build_columns()
    return enqueue_delivery(channel, **columns)


def enqueue_message_batch(requests: Sequence[MessageRequest]) -> None:
    """Like `enqueue_message`, in one query. Under `all_accounts`, the channels may be anyone's."""
    rows = [_build_row(request.channel, **request.build_columns()) for request in requests]
    statement = insert(Delivery).on_conflict_do_nothing().returning(Delivery.channel_kind)
    for kind in set(db.session.scalars(statement, rows)):
        enqueue_sender_task(kind)


def enqueue_delivery(
    channel: Channel, event: DeliveryEvent, topic: str, **columns: object
) -> Delivery | None:
    if "due_at" not in columns:
        enqueue_sender_task(channel.kind)
    row = _build_row(channel, event=event, topic=topic, **columns)
    return db.session.scalar(
        insert(Delivery).values(row).on_conflict_do_nothing().returning(Delivery)
    )


def _build_row(channel: Channel, **columns: object) -> dict[str, object]:
    return {
        "account_id": channel.account_id,
        "channel_id": channel.id,
        "channel_kind": channel.kind,
        "label": channel.label,
        "due_at": clock.now(),
    } | columns


def build_webhook_body(type_: str, at: datetime, data: Mapping[str, object]) -> dict[str, object]:
    return {"type": type_, "timestamp": at, "data": data}


def _serialize_incident(incident: Incident) -> dict[str, object]:
    return {
        "incidentId": incident.id,
        "groupId": incident.group_id,
        "kind": incident.kind,
        "category": incident.category.value,
        "storeId": incident.store_id,
        "monitorId": incident.monitor_id,
        "title": incident.title["en"],
        "cause": incident.cause["en"],
        "advice": incident.advice["en"],
        "startedAt": incident.started_at,
        "openedAt": incident.opened_at,
        "resolvedAt": incident.resolved_at,
        "recovered": bool(incident.recovered),
        "acknowledgedAt": incident.acknowledged_at,
        "snoozedUntil": incident.snoozed_until,
        "url": build_absolute_url("incidents.show_incident", incident_id=incident.id),
    }


def replay_dead_letters(*where: ColumnElement[bool]) -> int:
    """Requeue the account's dead letters that match `where`, and return the count.

    The other dead letters of the same channel and incident are included, to keep events in order.
    """
    sequence_key = tuple_(Delivery.channel_id, Delivery.incident_id)
    selected = db.session.scalars(select_for_account(Delivery).where(IS_DEAD_LETTER, *where)).all()
    sequence_keys = {
        (delivery.channel_id, delivery.incident_id) for delivery in selected if delivery.incident_id
    }
    dead_letters = lock_deliveries(
        IS_DEAD_LETTER,
        Delivery.id.in_([delivery.id for delivery in selected]) | sequence_key.in_(sequence_keys),
    )
    superseded_ids = set(db.session.scalars(_select_superseded_ids(dead_letters)))
    for delivery in dead_letters:
        if delivery.id in superseded_ids:
            set_status(delivery, DeliveryStatus.SKIPPED, DeliveryReason.ALREADY_RESOLVED)
    requeued_count = requeue_deliveries(
        (delivery for delivery in dead_letters if delivery.id not in superseded_ids),
        DeliveryReason.REPLAYED,
    )
    db.session.execute(
        update(Channel)
        .where(Channel.id.in_({delivery.channel_id for delivery in dead_letters}))
        .values(stopped_until=None, cooldown_until=None)
    )
    return requeued_count


def _select_superseded_ids(dead_letters: list[Delivery]) -> Select[int]:
    """Select the dead letters that would arrive after their incident's recovery message."""
    resolution = aliased(Delivery)
    has_later_resolution = exists().where(
        resolution.incident_id == Delivery.incident_id,
        resolution.channel_id == Delivery.channel_id,
        resolution.event == DeliveryEvent.RESOLVED,
        resolution.id > Delivery.id,
        resolution.status != DeliveryStatus.FAILED,
    )
    return select(Delivery.id).where(
        Delivery.id.in_([delivery.id for delivery in dead_letters]), has_later_resolution
    )


def prune_deliveries(now: datetime) -> int:
    """Delete deliveries beyond the plan's retention, and old maintenance windows.

    It commits each batch, and keeps the deliveries of an incident that is open or has one pending.
    """
    still_open = exists().where(
        Incident.account_id == Delivery.account_id,
        Incident.id == Delivery.incident_id,
        Incident.resolved_at.is_(None),
    )
    other = aliased(Delivery)
    unfinished = exists().where(
        other.incident_id == Delivery.incident_id, other.due_at.is_not(None)
    )
    expired_ids = (
        select(Delivery.id)
        .join(Account, Account.id == Delivery.account_id)
        .where(is_past_retention(Delivery.created_at, now), Delivery.due_at.is_(None))
        .where(~still_open, ~unfinished)
    )
    with all_accounts():
        ended = MaintenanceWindow.ends_at < now - MAINTENANCE_WINDOW_RETENTION
        db.session.execute(delete(MaintenanceWindow).where(ended))
    return delete_in_batches(Delivery, expired_ids)


def prune_incidents(now: datetime) -> int:
    """Delete resolved incidents beyond the plan's retention that have no pending delivery."""
    pending = exists().where(Delivery.incident_id == Incident.id, Delivery.due_at.is_not(None))
    expired_ids = select(Incident.id).join(Account, Account.id == Incident.account_id)
    return delete_in_batches(
        Incident, expired_ids.where(is_past_retention(Incident.resolved_at, now), ~pending)
    )
