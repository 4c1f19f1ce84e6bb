"""Whether alerts can reach the viewer, and the checklist of a new account."""

from dataclasses import dataclass
from datetime import timedelta

from flask_babel import gettext as _
from sqlalchemy.orm import selectinload

from app.accounts.models import Store
from app.accounts.permissions import Viewer, get_current_account, get_viewer
from app.alerts.channels.base import Audience
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.messages import format_reason
from app.alerts.models import Channel, DeliveryEvent, Recipient
from app.alerts.outbox.channel_health import (
    count_monthly_usage,
    get_monthly_quota,
    get_skip_reason,
    is_dependable,
)
from app.alerts.policy import DeliveryReason
from app.alerts.services.channels import select_channels
from app.core import clock
from app.core.db import db
from app.core.tenancy import select_for_account

CHECKLIST_PERIOD = timedelta(days=30)  # from the account's creation
# The skip reasons that `Channel.status` does not show.
_BLOCKING_REASONS = (
    DeliveryReason.SUSPENDED,
    DeliveryReason.PLAN,
    DeliveryReason.NOT_CONFIGURED,
    DeliveryReason.ROLE,
)


@dataclass(frozen=True)
class AlertReadiness:
    has_store: bool
    is_new_account: bool
    usable_channels: list[Channel]  # that the viewer reads, newest first

    @property
    def has_seen_test(self) -> bool:
        return any(channel.test_seen_at for channel in self.usable_channels)

    @property
    def has_pending_steps(self) -> bool:
        return self.is_new_account and not self.has_seen_test


def get_alert_readiness() -> AlertReadiness:
    viewer, now = get_viewer(), clock.now()
    members = selectinload(Channel.recipient).selectinload(Recipient.membership)
    channels = db.session.scalars(select_channels().options(members)).all()
    return AlertReadiness(
        has_store=bool(db.session.scalar(select_for_account(Store).exists().select())),
        is_new_account=now - viewer.account.created_at < CHECKLIST_PERIOD,
        usable_channels=[
            channel
            for channel in reversed(channels)
            if _is_read_by(channel, viewer) and is_dependable(channel, viewer.account, now)
        ],
    )


def describe_blocked_channel(channel: Channel) -> str | None:
    reason = find_blocking_reason(channel)
    return _("No alert goes here: %(reason)s.", reason=format_reason(reason)) if reason else None


def find_blocking_reason(channel: Channel) -> DeliveryReason | None:
    """Return why `channel` gets no alerts whatever its own status, or None if it does."""
    account, now = get_current_account(), clock.now()
    reason = get_skip_reason(channel, account, DeliveryEvent.OPENED, now)
    if reason in _BLOCKING_REASONS:
        return reason
    quota = get_monthly_quota(account, channel.kind)
    if quota is None or count_monthly_usage(account, channel.kind, now) < quota:
        return None
    return DeliveryReason.QUOTA_EXCEEDED


def _is_read_by(channel: Channel, viewer: Viewer) -> bool:
    """Return whether `channel` is the viewer's own, or a team's chat, and gets any category."""
    recipient = channel.recipient
    if recipient is None or not recipient.categories:
        return False
    return (
        viewer.membership_id in (None, recipient.membership_id)  # None during impersonation
        or CHANNEL_KINDS[channel.kind].audience is Audience.TEAM
    )
