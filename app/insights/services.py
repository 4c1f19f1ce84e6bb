"""Insight preferences, report destinations and times, and scheduling of evaluations.

An account is evaluated only after a relevant change, or at a time that its last evaluation set.
"""

from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from flask_babel import gettext as _
from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.orm import contains_eager

from app.accounts import audit
from app.accounts.models import Account, Membership, Role
from app.accounts.permissions import get_current_account
from app.alerts.models import Channel, Recipient
from app.alerts.rendering import get_recipient_locale
from app.core import clock
from app.core.db import db
from app.core.errors import ServiceError
from app.core.tenancy import get_current_account_id, lock_account, select_for_account
from app.insights.models import InsightEvaluation, InsightPreferences, InsightTopic

DEFAULT_PREFERENCES: dict[str, Any] = {
    "ship_by_margin_minutes": 240,
    "cover_warning_days": 7,
    "daily_digest": True,
    "weekly_report": True,
    "report_time": time(8),
    "report_channel_id": None,
}
MIN_MARGIN_MINUTES = 5
MAX_MARGIN_MINUTES = 72 * 60
MAX_COVER_DAYS = 90


def get_preferences() -> InsightPreferences:
    account_id = get_current_account_id()
    return load_preferences([account_id])[account_id]


def load_preferences(account_ids: Collection[int]) -> dict[int, InsightPreferences]:
    """Return each account's preferences, or unsaved defaults, by account id."""
    query = select(InsightPreferences).where(InsightPreferences.account_id.in_(list(account_ids)))
    stored = {preferences.account_id: preferences for preferences in db.session.scalars(query)}
    return {
        account_id: stored.get(account_id)
        or InsightPreferences(account_id=account_id, declined_proposals=[], **DEFAULT_PREFERENCES)
        for account_id in account_ids
    }


def lock_preferences() -> InsightPreferences:
    lock_account("insight preferences")
    preferences = get_preferences()
    db.session.add(preferences)
    return preferences


def schedule_evaluations(due_times: Mapping[InsightTopic, datetime]) -> None:
    """Set each topic's `due_at` to its entry in `due_times`, unless it is already earlier.

    An evaluation reads only while it locks its row. The upsert waits for that lock, so no change is
    missed.
    """
    rows = [
        {"account_id": get_current_account_id(), "topic": topic, "due_at": due_times[topic]}
        for topic in InsightTopic  # a fixed lock order prevents deadlocks
        if topic in due_times
    ]
    statement = insert(InsightEvaluation).values(rows)
    updates = {"due_at": func.least(InsightEvaluation.due_at, statement.excluded.due_at)}
    db.session.execute(
        statement.on_conflict_do_update(index_elements=["account_id", "topic"], set_=updates)
    )


def get_evaluation_state(topic: InsightTopic) -> dict[str, Any]:
    query = (
        select_for_account(InsightEvaluation)
        .with_only_columns(InsightEvaluation.state)
        .where(InsightEvaluation.topic == topic)
    )
    return db.session.scalar(query) or {}


def get_report_channel(preferences: InsightPreferences) -> Channel | None:
    return load_report_channels([preferences]).get(preferences.account_id)


def load_report_channels(all_preferences: Collection[InsightPreferences]) -> dict[int, Channel]:
    """Return the chosen channels by account id.

    Reports contain revenue, so the default is an owner's email.
    """
    chosen_ids = {
        preferences.account_id: preferences.report_channel_id for preferences in all_preferences
    }
    is_default = (
        Channel.account_id.in_([key for key, channel_id in chosen_ids.items() if not channel_id])
        & (Channel.kind == "email")
        & (Membership.role == Role.OWNER)
    )
    recipient_loader = contains_eager(Channel.recipient).contains_eager(Recipient.membership)
    query = (
        select(Channel)
        .outerjoin(Channel.recipient)
        .outerjoin(Recipient.membership)
        .where(Channel.account_id.in_(list(chosen_ids)))
        .where(Channel.id.in_(list(filter(None, chosen_ids.values()))) | is_default)
        .order_by(Channel.verified_at.is_(None), Channel.paused, Channel.id)
        .options(recipient_loader.joinedload(Membership.user))
    )
    return {channel.account_id: channel for channel in reversed(db.session.scalars(query).all())}


def get_channel_zone(channel: Channel | None, account: Account | None = None) -> ZoneInfo:
    """Return the zone of the recipient of `channel`. `account` defaults to the current one."""
    recipient = channel.recipient if channel else None
    return ZoneInfo(get_recipient_locale(recipient, account or get_current_account())[1])


def get_report_time(preferences: InsightPreferences, day: date, zone: ZoneInfo) -> datetime:
    return datetime.combine(day, preferences.report_time, zone).astimezone(UTC)


def get_next_report_time(preferences: InsightPreferences, now: datetime) -> datetime:
    zone = get_channel_zone(get_report_channel(preferences))
    return compute_next_report_time(preferences, zone, now)


def compute_next_report_time(
    preferences: InsightPreferences, zone: ZoneInfo, now: datetime
) -> datetime:
    today = now.astimezone(zone).date()
    report_time = get_report_time(preferences, today, zone)
    return (
        report_time
        if report_time > now
        else get_report_time(preferences, today + timedelta(days=1), zone)
    )


def update_preferences(**changes: Any) -> InsightPreferences:
    channel_id = changes.get("report_channel_id")
    if channel_id and not db.session.scalar(
        select_for_account(Channel).where(Channel.id == channel_id)
    ):
        raise ServiceError(_("Choose one of your channels."), "report_channel_id")
    preferences, now = lock_preferences(), clock.now()
    for name, value in changes.items():
        setattr(preferences, name, value)
    preferences.report_time = preferences.report_time.replace(second=0, microsecond=0, tzinfo=None)
    settings = {name: getattr(preferences, name) for name in DEFAULT_PREFERENCES}
    audit.record_action("insights.changed", lambda: _("Changed warnings and reports"), **settings)
    schedule_evaluations(
        {
            InsightTopic.SHIPPING: now,
            InsightTopic.STOCK: now,
            InsightTopic.REPORTS: get_next_report_time(preferences, now),
        }
    )
    return preferences
