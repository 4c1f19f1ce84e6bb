"""Adds, changes, tests, verifies and removes channels.

An unverified channel gets only verification codes.
"""

import secrets
from collections.abc import Callable
from datetime import datetime, timedelta
from uuid import uuid4

from flask_babel import gettext as _
from sqlalchemy import Select, exists, func, select

from app.accounts import audit
from app.accounts.models import Membership, User
from app.accounts.permissions import get_current_account, get_current_plan
from app.alerts.channel_incidents import close_removed_channel_incident
from app.alerts.channels.base import (
    EXPIRED_DESTINATION_CODE,
    Audience,
    ChannelKind,
    StartCommand,
    VerificationMethod,
)
from app.alerts.channels.registry import CHANNEL_KINDS, DEVICE_CHANNEL_KIND
from app.alerts.messages import format_destination, format_reason
from app.alerts.models import (
    SENT_STATUSES,
    Channel,
    ChannelUsage,
    Delivery,
    DeliveryEvent,
    Recipient,
)
from app.alerts.outbox.channel_health import (
    count_monthly_usage,
    get_monthly_quota,
    get_skip_reason,
    is_dependable,
)
from app.alerts.outbox.deliveries import (
    enqueue_delivery,
    enqueue_open_incidents,
    reevaluate_deferred_deliveries,
    replay_dead_letters,
    requeue_missed_deliveries,
)
from app.alerts.policy import DeliveryReason
from app.alerts.services import recipients
from app.core import clock
from app.core.db import count_rows, db
from app.core.errors import PlanLimitError, ServiceError
from app.core.secrets import generate_token, hash_token, is_matching_secret
from app.core.tenancy import (
    account_scope,
    all_accounts,
    get_current_account_id,
    lock_account,
    select_for_account,
)
from app.core.text import extract_digits

MAX_CHANNELS = 100
MAX_TESTS_PER_HOUR = 30

CODE_LIFETIME = timedelta(minutes=30)
MAX_CODE_ATTEMPTS = 5
MIN_CODE_INTERVAL = timedelta(minutes=1)
MAX_DAILY_CODES_PER_DESTINATION = 5  # from all accounts together
MAX_DAILY_CODES_PER_ACCOUNT = 10


class SendLimitError(ServiceError):
    status = 429


def select_channels() -> Select[Channel]:
    return select_for_account(Channel).order_by(Channel.id)


def add_channel(
    kind_name: str,
    raw_address: str | None,
    recipient: Recipient | None = None,
    usage: ChannelUsage = ChannelUsage.ALWAYS,
) -> Channel:
    kind = require_available_kind(kind_name)
    address = kind.parse_address(raw_address or "") if kind.address_input else None
    if kind.generate_address:
        address = kind.generate_address()
    lock_account("channels")
    if count_rows(select_for_account(Channel)) >= MAX_CHANNELS:
        raise ServiceError(_("An account can have %(most)d channels at most.", most=MAX_CHANNELS))
    if address and find_channel(kind.name, address):
        raise ServiceError(_("You already have a channel with this address."), "address")
    channel = insert_channel(kind, address, _resolve_recipient(kind, address, recipient))
    channel.usage = usage if channel.recipient_id else ChannelUsage.ALWAYS
    start_verification(channel)
    _audit_channel(
        "channel.created",
        lambda: _("Added the channel %(name)s", name=format_channel_name(channel)),
        channel,
    )
    return channel


def add_device(subscription: str) -> Channel:
    """Return the current user's channel for `subscription`, replacing any expired devices."""
    kind, recipient = DEVICE_CHANNEL_KIND, recipients.get_default_recipient()
    lock_account("channels")
    address = kind.parse_address(subscription)
    for expired_channel in db.session.scalars(select_expired_channels(recipient.id)).all():
        remove_channel(expired_channel)
    channel = find_channel(kind.name, address)
    if channel and channel.recipient_id == recipient.id:
        update_channel(channel, paused=False)
        return channel
    return add_channel(kind.name, address, recipient)


def select_expired_channels(recipient_id: int | None = None) -> Select[Channel]:
    """Select the expired devices of `recipient_id`, or of every recipient if it is None."""
    query = select_channels().where(Channel.error == EXPIRED_DESTINATION_CODE)
    return query.where(Channel.recipient_id == recipient_id) if recipient_id else query


def require_available_kind(kind_name: str) -> ChannelKind:
    kind = CHANNEL_KINDS.get(kind_name)
    if kind is None:
        raise ServiceError(_("Choose one of: %(kinds)s.", kinds=", ".join(CHANNEL_KINDS)), "kind")
    if kind.name not in get_current_plan().channels:
        message = _(
            "Your plan does not include %(kind)s. Ask us for a larger plan.", kind=kind.label
        )
        raise PlanLimitError(message, "kind")
    if not kind.is_configured():
        raise ServiceError(_("%(kind)s is not set up on this server.", kind=kind.label), "kind")
    return kind


def find_channel(kind: str, address: str) -> Channel | None:
    digest = hash_token(f"{kind}:{address}")
    return db.session.scalar(
        select_for_account(Channel).where(Channel.destination_digest == digest)
    )


def insert_channel(kind: ChannelKind, address: str | None, recipient: Recipient | None) -> Channel:
    channel = Channel(
        account_id=get_current_account_id(),
        recipient_id=recipient and recipient.id,
        kind=kind.name,
        label="",
        secret=kind.generate_secret() if kind.generate_secret else None,
    )
    if address:
        set_address(channel, address)
    db.session.add(channel)
    db.session.flush()
    return channel


def set_address(channel: Channel, address: str) -> None:
    channel.destination, channel.label = (
        address,
        CHANNEL_KINDS[channel.kind].format_address(address),
    )
    channel.destination_digest = hash_token(f"{channel.kind}:{address}")


def update_channel(
    channel: Channel, usage: ChannelUsage | None = None, paused: bool | None = None
) -> None:
    if usage is not None and channel.recipient_id:
        channel.usage = usage
    if paused is not None:
        channel.paused = paused
    if not channel.paused:
        requeue_missed_deliveries(channel, DeliveryReason.PAUSED)
    reevaluate_deferred_deliveries(Delivery.channel_id == channel.id)
    _audit_channel(
        "channel.changed",
        lambda: _("Changed the channel %(name)s", name=format_channel_name(channel)),
        channel,
    )


def remove_channel(channel: Channel) -> None:
    _audit_channel(
        "channel.removed",
        lambda: _("Removed the channel %(name)s", name=format_channel_name(channel)),
        channel,
    )
    reevaluate_deferred_deliveries(Delivery.channel_id == channel.id)
    close_removed_channel_incident(channel)
    db.session.delete(channel)
    db.session.flush()


def remove_if_redundant(channel: Channel) -> bool:
    """Remove `channel` and return True, unless no other usable channel can replace it."""
    lock_account("channels")  # otherwise two expired devices could each count on the other
    account, now = get_current_account(), clock.now()
    query = select_channels().where(
        Channel.recipient_id == channel.recipient_id, Channel.id != channel.id
    )
    usable = (
        other for other in db.session.scalars(query).all() if is_dependable(other, account, now)
    )
    if not any(_can_replace_channel(other, channel) for other in usable):
        return False
    remove_channel(channel)
    return True


def _can_replace_channel(replacement: Channel, expired: Channel) -> bool:
    """Return whether the recipient is known to get the alerts of `expired` on `replacement`."""
    # A recipient's only channel is never a failover, so it would skip the other categories.
    return replacement.usage != ChannelUsage.SELLING or expired.usage == ChannelUsage.SELLING


def has_sent_test(channel: Channel) -> bool:
    query = select_for_account(Delivery).where(
        Delivery.channel_id == channel.id,
        Delivery.event == DeliveryEvent.TEST,
        Delivery.status.in_(SENT_STATUSES),
    )
    return bool(db.session.scalar(query.exists().select()))


def confirm_test_arrival(channel: Channel) -> None:
    if not has_sent_test(channel):
        raise ServiceError(_("No test has been sent here yet."))
    channel.test_seen_at = clock.now()


def send_test_message(channel: Channel) -> Delivery:
    """Enqueue a test in the real outbox, so that it exercises the same path as an alert."""
    account, now = get_current_account(), clock.now()
    reason = get_skip_reason(channel, account, DeliveryEvent.TEST, now)
    quota = get_monthly_quota(account, channel.kind)
    if quota is not None and count_monthly_usage(account, channel.kind, now) >= quota:
        reason = reason or DeliveryReason.QUOTA_EXCEEDED
    if reason:
        raise ServiceError(_("We cannot send a test: %(reason)s.", reason=format_reason(reason)))
    lock_account("channels")
    recent = Delivery.event == DeliveryEvent.TEST, Delivery.created_at > now - timedelta(hours=1)
    if count_rows(select_for_account(Delivery).where(*recent)) >= MAX_TESTS_PER_HOUR:
        raise SendLimitError(_("You have sent many tests in the last hour. Try again later."))
    if channel.is_circuit_open:
        channel.cooldown_until = None
    delivery = enqueue_delivery(channel, DeliveryEvent.TEST, f"test:{uuid4().hex}")
    assert delivery is not None
    return delivery


def replay_failed_deliveries(channel: Channel) -> int:
    _audit_channel("channel.replayed", lambda: _("Resent failed messages"), channel)
    return replay_dead_letters(Delivery.channel_id == channel.id)


def format_channel_name(channel: Channel) -> str:
    return format_destination(channel.kind, channel.label)


def _resolve_recipient(
    kind: ChannelKind, address: str | None, selected: Recipient | None
) -> Recipient | None:
    if kind.audience is Audience.PROGRAM:
        return None
    if selected is None and kind.audience is Audience.TEAM:
        return recipients.add_recipient(f"{kind.label} {kind.format_address(address or '')}")
    return selected or recipients.get_default_recipient()


def _audit_channel(action: str, summary: Callable[[], str], channel: Channel) -> None:
    settings = {"kind": channel.kind, "address": channel.label, "usage": channel.usage}
    audit.record_action(
        action,
        summary,
        channel.id,
        recipient=channel.recipient_id,
        paused=channel.paused,
        **settings,
    )


def start_verification(channel: Channel) -> None:
    method = CHANNEL_KINDS[channel.kind].get_verification_method()
    if method == VerificationMethod.NONE or _is_verified_member_email(channel):
        mark_verified(channel)
    else:
        send_verification_code(channel)


def send_verification_code(channel: Channel) -> None:
    """Send a new code or, for a kind with a start link, renew that link."""
    if channel.verified_at:
        raise ServiceError(_("This channel is already confirmed."))
    now = clock.now()
    channel.code_expires_at, channel.wrong_codes = now + CODE_LIFETIME, 0
    if CHANNEL_KINDS[channel.kind].get_verification_method() == VerificationMethod.START_LINK:
        channel.code = generate_token()
        channel.start_digest = hash_token(channel.code)
        return
    digest = hash_token(channel.destination or "")
    _check_code_limits(channel, digest, now)
    channel.code, channel.start_digest = f"{secrets.randbelow(10**6):06d}", None
    enqueue_delivery(channel, DeliveryEvent.CODE, f"code:{uuid4().hex}", destination_digest=digest)


def get_start_link(channel: Channel, group: bool = False) -> str | None:
    is_unexpired = (
        channel.start_digest and channel.code_expires_at and channel.code_expires_at > clock.now()
    )
    start_link = CHANNEL_KINDS[channel.kind].start_link
    if not (start_link and is_unexpired and channel.code):
        return None
    return start_link.build_url(channel.code, group)


def verify_code(channel: Channel, raw_code: str) -> None:
    """Verify `channel` if `raw_code` matches.

    A wrong attempt is committed before `ServiceError` is raised, because the caller rolls back.
    """
    db.session.refresh(channel, with_for_update={"key_share": True})
    if channel.verified_at:
        return
    expired = channel.code_expires_at is None or channel.code_expires_at <= clock.now()
    if expired or channel.start_digest or channel.wrong_codes >= MAX_CODE_ATTEMPTS:
        raise ServiceError(_("This code no longer works. Ask for a new one."), "code")
    if not is_matching_secret(channel.code or "", extract_digits(raw_code)):
        channel.wrong_codes += 1
        db.session.commit()
        raise ServiceError(_("This is not the code that we sent. Check it and try again."), "code")
    _complete_verification(channel)


def verify_started_chat(kind: str, command: StartCommand) -> None:
    """Verify the channel whose start link was opened, and store the chat as its address."""
    query = select(Channel).where(
        Channel.kind == kind,
        Channel.start_digest == hash_token(command.code),
        Channel.code_expires_at > clock.now(),
    )
    with all_accounts():
        channel = db.session.scalar(query.with_for_update(key_share=True))
    if channel is None:
        return
    with account_scope(channel.account_id):
        if find_channel(kind, command.chat_id) not in (None, channel):
            return
        set_address(channel, command.chat_id)
        _complete_verification(channel)
        enqueue_delivery(channel, DeliveryEvent.TEST, f"test:{uuid4().hex}")


def mark_verified(channel: Channel) -> None:
    """Mark `channel` verified, and send it the incidents that are open."""
    channel.verified_at = channel.verified_at or clock.now()
    channel.code = channel.code_expires_at = channel.start_digest = None
    channel.error = channel.failing_since = channel.stopped_until = None
    requeue_missed_deliveries(channel, DeliveryReason.UNVERIFIED)
    enqueue_open_incidents(channel)


def _complete_verification(channel: Channel) -> None:
    mark_verified(channel)
    audit.record_action(
        "channel.verified", lambda: _("Confirmed %(address)s", address=channel.label), channel.id
    )


def _is_verified_member_email(channel: Channel) -> bool:
    is_verified_login = exists().where(
        Membership.account_id == channel.account_id,
        Membership.user_id == User.id,
        User.email == channel.destination,
        User.email_verified_at.is_not(None),
    )
    return CHANNEL_KINDS[channel.kind].trusts_login_email and bool(
        db.session.scalar(select(is_verified_login))
    )


def _check_code_limits(channel: Channel, digest: str, now: datetime) -> None:
    """Raise `SendLimitError` if another code would exceed a rate limit.

    It counts deliveries, which outlive their channel, so adding the channel again resets nothing.
    """
    lock_account("channels")
    db.session.execute(select(func.pg_advisory_xact_lock(func.hashtextextended(digest, 0))))
    today = Delivery.event == DeliveryEvent.CODE, Delivery.created_at > now - timedelta(days=1)
    if count_rows(select_for_account(Delivery).where(*today)) >= MAX_DAILY_CODES_PER_ACCOUNT:
        raise SendLimitError(
            _("You have asked for many codes today. Try again tomorrow."), "address"
        )
    with all_accounts():
        query = select(Delivery.created_at, Delivery.channel_kind)
        sent = db.session.execute(query.where(Delivery.destination_digest == digest, *today)).all()
    if len(sent) >= MAX_DAILY_CODES_PER_DESTINATION:
        raise SendLimitError(
            _("This address has had many codes today. Try again tomorrow."), "address"
        )
    if any(kind == channel.kind and now - at < MIN_CODE_INTERVAL for at, kind in sent):
        raise SendLimitError(_("We have just sent a code there. Wait a minute for it."), "address")
