"""Keeps each owner's and manager's login email as a channel, so a new account needs no set-up."""

from sqlalchemy import update

from app.accounts.models import Account, Membership, Role
from app.accounts.permissions import get_current_account
from app.alerts.channels.base import Audience
from app.alerts.channels.registry import CHANNEL_KINDS, MEMBER_CHANNEL_KIND
from app.alerts.models import Channel, Delivery, Recipient
from app.alerts.outbox import channel_health
from app.alerts.outbox.channel_health import count_monthly_usage
from app.alerts.outbox.deliveries import reevaluate_deferred_deliveries
from app.alerts.services.channels import (
    find_channel,
    insert_channel,
    mark_verified,
    remove_channel,
    select_channels,
    set_address,
    update_channel,
)
from app.alerts.services.recipients import get_or_create_recipient, remove_recipient
from app.alerts.signed_links import revoke_links
from app.core import clock
from app.core.db import db
from app.core.tenancy import select_for_account


def create_member_channel(membership: Membership) -> None:
    user = membership.user
    channel = find_channel(MEMBER_CHANNEL_KIND.name, user.email)
    if channel and user.email_verified_at:
        _link_recipient(channel.recipient, membership)
    if membership.role == Role.PACKER:
        return
    recipient = get_or_create_recipient(membership)
    channel = channel or insert_channel(MEMBER_CHANNEL_KIND, user.email, recipient)
    if user.email_verified_at:
        channel.recipient_id = recipient.id  # so that it is deleted with the membership
        mark_verified(channel)


def _link_recipient(recipient: Recipient | None, membership: Membership) -> None:
    """Give `membership` a person who was added with no login, with that person's channels.

    A recipient with a team's chat is not one person, and is left unchanged.
    """
    if recipient is None or recipient.membership_id:
        return
    channels = db.session.scalars(select_channels().filter_by(recipient_id=recipient.id)).all()
    if any(CHANNEL_KINDS[channel.kind].audience is Audience.TEAM for channel in channels):
        return
    if own_recipient := _find_recipient(membership):
        for model in (Channel, Delivery):
            rows = update(model).filter_by(
                account_id=recipient.account_id, recipient_id=recipient.id
            )
            db.session.execute(rows.values(recipient_id=own_recipient.id))
        db.session.expire(recipient, ["channels"])
        remove_recipient(recipient)
    else:
        recipient.membership_id = membership.id


def replace_member_channel(membership: Membership, old_email: str) -> None:
    """Replace the channel of an unverified login address that was corrected."""
    mistyped = find_channel(MEMBER_CHANNEL_KIND.name, old_email)
    if mistyped and mistyped.verified_at is None:
        remove_channel(mistyped)
    create_member_channel(membership)


def update_member_channel(membership: Membership, old_email: str) -> None:
    """Move the channel to the new login address, with its settings and pending deliveries."""
    old, recipient = find_channel(MEMBER_CHANNEL_KIND.name, old_email), _find_recipient(membership)
    if not (old and recipient and old.recipient_id == recipient.id):
        return
    if existing := find_channel(MEMBER_CHANNEL_KIND.name, membership.user.email):
        remove_channel(old)
        create_member_channel(membership)
        if not old.paused:  # otherwise the old channel's alerts might reach nobody
            update_channel(existing, old.usage, paused=False)
    else:
        revoke_links(Delivery.channel_id == old.id)
        set_address(old, membership.user.email)
        channel_health.reset_channel_health(old)
        mark_verified(old)


def remove_all_channels(membership: Membership) -> None:
    """Remove every channel, which invalidates its signed links.

    The member's own channel is created again when the login address is verified.
    """
    for channel in db.session.scalars(select_channels()).all():
        remove_channel(channel)


def create_channel_on_role_change(membership: Membership) -> None:
    """Create a missing channel. A packer keeps one, which `get_skip_reason` skips."""
    if _find_recipient(membership) is None:
        create_member_channel(membership)


def remove_member_recipient(membership: Membership) -> None:
    if recipient := _find_recipient(membership):
        remove_recipient(recipient)


def reevaluate_quiet_hours(account: Account) -> None:
    reevaluate_deferred_deliveries()


def _find_recipient(membership: Membership) -> Recipient | None:
    return db.session.scalar(
        select_for_account(Recipient).where(Recipient.membership_id == membership.id)
    )


def count_current_usage(kind: str) -> int:
    return count_monthly_usage(get_current_account(), kind, clock.now())
