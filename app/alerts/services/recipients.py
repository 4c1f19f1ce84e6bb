"""Adds, changes and removes recipients, and validates their notification policies."""

from collections.abc import Callable
from datetime import time
from typing import Any

from flask import g
from flask_babel import gettext as _
from sqlalchemy import Select, select
from sqlalchemy.orm import selectinload

from app.accounts import audit
from app.accounts.models import Membership, Store
from app.accounts.services import list_time_zones
from app.alerts.channel_incidents import close_removed_channel_incident
from app.alerts.models import Channel, Delivery, Recipient
from app.alerts.outbox.deliveries import reevaluate_deferred_deliveries
from app.core.db import count_rows, db
from app.core.errors import ServiceError
from app.core.i18n import LANGUAGES
from app.core.tenancy import get_current_account_id, lock_account, select_for_account
from app.core.text import to_single_line

MAX_RECIPIENTS = 100
MIN_REMINDER_MINUTES = 5
MAX_DELAY_MINUTES = 7 * 24 * 60
# A member's initial quiet hours. The default `wake_for` exempts `IncidentCategory.SELLING`.
DEFAULT_QUIET_HOURS = {"quiet_from": time(22), "quiet_until": time(7)}
POLICY_FIELDS = (
    "language",
    "time_zone",
    "store_ids",
    "categories",
    "quiet_from",
    "quiet_until",
    "quiet_weekdays",
    "wake_for",
    "remind_minutes",
    "escalate_minutes",
)


def select_recipients() -> Select[Recipient]:
    return (
        select_for_account(Recipient)
        .order_by(Recipient.id)
        .options(selectinload(Recipient.channels))
    )


def add_recipient(name: str, **policy: object) -> Recipient:
    lock_account("channels")
    if count_rows(select_for_account(Recipient)) >= MAX_RECIPIENTS:
        raise ServiceError(_("An account can alert %(most)d people at most.", most=MAX_RECIPIENTS))
    recipient = Recipient(account_id=get_current_account_id(), name=name)
    db.session.add(recipient)
    db.session.flush()
    _apply_changes(recipient, policy | {"name": name})
    _audit_recipient(
        "created", lambda: _("Added %(name)s to alerts", name=recipient.name), recipient
    )
    return recipient


def update_recipient(recipient: Recipient, **changes: object) -> None:
    _apply_changes(recipient, changes)
    channel_ids = select(Channel.id).where(Channel.recipient_id == recipient.id)
    reevaluate_deferred_deliveries(Delivery.channel_id.in_(channel_ids))
    _audit_recipient(
        "changed", lambda: _("Changed the alerts of %(name)s", name=recipient.name), recipient
    )


def remove_recipient(recipient: Recipient) -> None:
    _audit_recipient(
        "removed", lambda: _("Removed %(name)s from alerts", name=recipient.name), recipient
    )
    for channel in recipient.channels:
        close_removed_channel_incident(channel)
    db.session.delete(recipient)
    db.session.flush()


def get_or_create_recipient(membership: Membership) -> Recipient:
    existing = db.session.scalar(
        select_for_account(Recipient).where(Recipient.membership_id == membership.id)
    )
    if existing:
        return existing
    name = membership.user.name or membership.user.email
    recipient = Recipient(
        account_id=membership.account_id,
        membership_id=membership.id,
        name=name,
        **DEFAULT_QUIET_HOURS,
    )
    db.session.add(recipient)
    db.session.flush()
    return recipient


def get_default_recipient() -> Recipient:
    """Return the recipient of the current user or, for an API token, of the earliest owner."""
    user = getattr(g.get("viewer"), "user", None)
    is_preferred = Membership.user_id == user.id if user else Membership.role == "owner"
    members = select_for_account(Membership).order_by(is_preferred.desc(), Membership.id).limit(1)
    return get_or_create_recipient(db.session.scalars(members).one())


def validate_store_ids(store_ids: list[int], field: str) -> None:
    if count_rows(select_for_account(Store).where(Store.id.in_(store_ids))) != len(set(store_ids)):
        raise ServiceError(_("Choose among your own shops."), field)


def _apply_changes(recipient: Recipient, changes: dict[str, Any]) -> None:
    if changes.get("store_ids"):
        validate_store_ids(changes["store_ids"], "store_ids")
    for name, value in changes.items():
        setattr(recipient, name, sorted(set(value)) if isinstance(value, list) else value)
    recipient.name = to_single_line(recipient.name, 100)
    with db.session.no_autoflush:
        _validate_profile(recipient)
        _validate_schedule(recipient)


def _validate_profile(recipient: Recipient) -> None:
    if not recipient.name:
        raise ServiceError(_("Type a name."), "name")
    if recipient.language not in (None, *LANGUAGES):
        raise ServiceError(_("Choose pt_BR or en."), "language")
    if recipient.time_zone is not None and recipient.time_zone not in list_time_zones():
        raise ServiceError(_("Choose a time zone, like America/Sao_Paulo."), "time_zone")


def _validate_schedule(recipient: Recipient) -> None:
    if (recipient.quiet_from is None) != (recipient.quiet_until is None):
        missing = "quiet_from" if recipient.quiet_from is None else "quiet_until"
        raise ServiceError(_("Give both the start and the end."), missing)
    if recipient.quiet_from is not None and recipient.quiet_from == recipient.quiet_until:
        raise ServiceError(_("The end must differ from the start."), "quiet_until")
    if len(recipient.quiet_weekdays) == 7:
        raise ServiceError(_("Leave at least one day for alerts to arrive."), "quiet_weekdays")
    if 0 < recipient.remind_minutes < MIN_REMINDER_MINUTES:
        message = _("Reminders are at least %(least)d minutes apart.", least=MIN_REMINDER_MINUTES)
        raise ServiceError(message, "remind_minutes")


def _audit_recipient(action: str, summary: Callable[[], str], recipient: Recipient) -> None:
    policy = {name: getattr(recipient, name) for name in POLICY_FIELDS}
    audit.record_action(f"recipient.{action}", summary, recipient.id, **policy)
