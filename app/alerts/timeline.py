"""Adds deliveries and their attempts to an incident's timeline."""

from datetime import datetime
from operator import itemgetter

from flask_babel import gettext as _
from sqlalchemy import ColumnElement, Select, func, select
from sqlalchemy.orm import contains_eager

from app.alerts import messages
from app.alerts.channels.registry import PROGRAM_KIND_NAMES
from app.alerts.models import Delivery, DeliveryStatus, DeliveryStep
from app.core.db import db
from app.core.tenancy import select_for_account
from app.incidents import groups
from app.incidents.extensions import PageExtension
from app.incidents.models import Incident
from app.incidents.queries import TimelineRow, list_event_rows, query_head_and_tail

MAX_DELIVERY_STEPS = 500


def build_timeline(incident: Incident) -> list[TimelineRow]:
    """Return the incident's events and delivery steps, oldest first."""
    rows = [*list_event_rows(incident), *_list_delivery_rows(Delivery.incident_id == incident.id)]
    return sorted(rows, key=lambda row: row.at)


def build_page_extension(incident: Incident) -> PageExtension:
    """List the messages of the incident's whole group, since any member may have carried them."""
    is_own = Delivery.incident_id == incident.id
    member_ids = groups.select_members([incident.group_id]).with_only_columns(Incident.id)
    is_message = Delivery.channel_kind.not_in(PROGRAM_KIND_NAMES) & Delivery.status.not_in(
        (DeliveryStatus.WAITING, DeliveryStatus.GROUPED, DeliveryStatus.SKIPPED)
    )
    return PageExtension(
        lines=_list_delivery_rows(Delivery.incident_id.in_(member_ids) & (is_own | is_message))
    )


def list_recent_deliveries(query: Select[Delivery], limit: int) -> list[tuple[Delivery, datetime]]:
    """Return the last `limit` rows of `query` with their times, latest first.

    The time is that of sending, or else of the last step. A reminder is created long before both.
    """
    last_step_at = select(func.max(DeliveryStep.at)).where(DeliveryStep.delivery_id == Delivery.id)
    at = func.coalesce(Delivery.sent_at, last_step_at.scalar_subquery(), Delivery.created_at)
    rows = db.session.execute(query.add_columns(at).order_by(Delivery.id.desc()).limit(limit))
    return sorted(((row[0], row[1]) for row in rows), key=itemgetter(1), reverse=True)


def _list_delivery_rows(incident_filter: ColumnElement[bool]) -> list[TimelineRow]:
    """Return a row for each step, and for each pending delivery that has no step yet."""
    step_query = select_for_account(DeliveryStep).join(DeliveryStep.delivery).where(incident_filter)
    step_query = step_query.options(contains_eager(DeliveryStep.delivery))
    steps = query_head_and_tail(step_query, DeliveryStep.at, DeliveryStep.id, MAX_DELIVERY_STEPS)
    pending_query = select_for_account(Delivery).where(
        incident_filter, Delivery.due_at.is_not(None), Delivery.reason.is_(None)
    )
    pending_deliveries = db.session.scalars(pending_query.order_by(Delivery.id))
    return [
        *(_build_delivery_row(step.delivery, step) for step in steps),
        *(_build_delivery_row(delivery, None) for delivery in pending_deliveries),
    ]


def _build_delivery_row(delivery: Delivery, step: DeliveryStep | None) -> TimelineRow:
    state = step or delivery
    description, what = messages.describe_status(state), str(messages.EVENT_LABELS[delivery.event])
    where = messages.format_destination(delivery.channel_kind, delivery.label)
    return TimelineRow(
        at=step.at if step else delivery.created_at,
        type="notification",
        heading=_("%(what)s by %(channel)s", what=what, channel=where) if where else what,
        text=description.text,
        tone=description.tone,
        key=f"step-{step.id}" if step else f"delivery-{delivery.id}",
        channel_id=delivery.channel_id,
        channel_kind=delivery.channel_kind or None,
        event=delivery.event,
        status=state.status,
        reason=state.reason,
    )
