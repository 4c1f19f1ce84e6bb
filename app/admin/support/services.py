"""Staff actions on the account in scope. Each is audited in the transaction that performs it."""

from collections.abc import Callable

from flask import abort, g
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from sqlalchemy import select

from app.accounts import audit, email_queue, email_tokens, sessions
from app.accounts.models import Account, Membership, Role, StaffRole, User
from app.accounts.permissions import get_current_account
from app.accounts.plans import PLANS, set_plan
from app.accounts.signals import plan_changed
from app.admin.support.models import SupportNote
from app.alerts.models import Channel
from app.alerts.services import channels
from app.core import clock, rate_limits
from app.core.db import db
from app.core.errors import ServiceError
from app.core.i18n import override_locale, set_locale
from app.core.tenancy import get_current_account_id, set_account_scope
from app.core.text import to_single_line

MAX_NOTE_LENGTH = 4000
MAX_REASON_LENGTH = 300
PLAN_NAMES = {"free": _l("Free plan"), "pro": _l("Pro plan"), "unlimited": _l("Unlimited plan")}


class ForbiddenActionError(ServiceError):
    status = 403


def add_note(author: User, text: str) -> None:
    if not 0 < len(text) <= MAX_NOTE_LENGTH:
        raise ServiceError(
            _("Write a note of up to %(max_length)d characters.", max_length=MAX_NOTE_LENGTH),
            "text",
        )
    db.session.add(SupportNote(account_id=get_current_account_id(), author=author.email, text=text))
    audit.record_action("support.noted", lambda: _("Wrote an internal note"))


def impersonate_account(staff_user: User, reason: str) -> None:
    sessions.start_impersonation(_lock_account_for_staff(staff_user).id, reason)


def change_plan(staff_user: User, plan: str) -> None:
    account = _lock_account_for_staff(staff_user)
    if plan not in PLANS:
        raise ServiceError(_("Choose one of: %(kinds)s.", kinds=", ".join(PLANS)), "plan")
    if plan == account.plan:
        return
    previous = account.plan
    set_plan(account, plan, clock.now())
    audit.record_action(
        "account.plan_changed",
        lambda: _(
            "Changed the plan: %(old)s → %(new)s", old=PLAN_NAMES[previous], new=PLAN_NAMES[plan]
        ),
        account.id,
        plan=plan,
        previous=previous,
    )
    plan_changed.send(account)


def suspend_account(staff_user: User, raw_reason: str) -> None:
    account = _lock_account_for_staff(staff_user)
    if not (reason := to_single_line(raw_reason, MAX_REASON_LENGTH)):
        raise ServiceError(_("Say why. The owner will read it."), "reason")
    if account.suspended_at is None:
        account.suspended_at = clock.now()
        audit.record_action(
            "account.suspended",
            lambda: _("Suspended the account: %(reason)s", reason=reason),
            account.id,
        )


def restore_account(staff_user: User) -> None:
    account = _lock_account_for_staff(staff_user)
    if account.suspended_at:
        account.suspended_at = None
        audit.record_action("account.restored", lambda: _("Lifted the suspension"), account.id)


def send_password_reset(member: Membership) -> None:
    """Email a reset link to the member. Staff never see the link."""
    user = _get_non_staff_user(member)
    rate_limits.consume_attempt("reset to", user.email, "5/hour")
    audit.record_action(
        "support.reset_sent",
        lambda: _("Sent a password reset to %(email)s", email=user.email),
        member.id,
    )
    with override_locale(member.account.language):
        email_queue.enqueue_email(email_tokens.build_password_reset_email(user))


def resend_verification_email(member: Membership) -> None:
    user = _get_non_staff_user(member)
    if user.email_verified_at:
        raise ServiceError(_("This address is already confirmed."))
    audit.record_action(
        "support.confirmation_sent",
        lambda: _("Sent the confirmation link to %(email)s again", email=user.email),
        member.id,
    )
    with override_locale(user.language or member.account.language):
        email_tokens.send_verification_email(user)


def send_test_message(channel: Channel) -> None:
    channels.send_test_message(channel)
    audit.record_action(
        "support.test_sent",
        lambda: _("Sent a test message to %(name)s", name=channels.format_channel_name(channel)),
        channel.id,
    )


def require_active_account() -> None:
    """Raise if the account is suspended, since workers would discard its replayed work."""
    if get_current_account().suspended_at:
        raise ServiceError(_("Lift the suspension first."))


def _get_non_staff_user(member: Membership) -> User:
    if member.user.staff_role:
        raise ForbiddenActionError(
            _("This person is on the staff, so the console cannot act on them.")
        )
    return member.user


def _lock_account_for_staff(staff_user: User) -> Account:
    """Lock the account. Reject its own members, and non-operators if any member is staff."""
    account = get_current_account()
    db.session.refresh(account, with_for_update={"key_share": True})
    members = select(User.id).join(Membership).where(Membership.account_id == account.id)
    staff_member_ids = db.session.scalars(members.where(User.staff_role.is_not(None))).all()
    if staff_user.id in staff_member_ids:
        raise ForbiddenActionError(
            _("You belong to this account, so another operator must do this.")
        )
    if staff_member_ids and staff_user.staff_role != StaffRole.OPERATOR:
        raise ForbiddenActionError(
            _("A colleague belongs to this account, so an operator must do this.")
        )
    return account


def open_account(account_id: int) -> Account:
    """Enter the account's tenant scope and time zone. The caller must audit the access."""
    set_account_scope(account_id)
    account = db.session.get(Account, account_id) or abort(404)
    set_locale(g.get("language"), account.time_zone)
    return account


def record_page_view(summary: Callable[[], str], subject_id: int | None = None) -> None:
    """Audit a page view and commit, so that the page is not shown if auditing fails."""
    audit.record_action("support.looked", summary, subject_id)
    db.session.commit()


def get_owner_language(account: Account) -> str:
    """Return the language of the earliest owner, or else the account's."""
    owners = (
        select(User.language).join(Membership).filter_by(account_id=account.id, role=Role.OWNER)
    )
    return db.session.scalar(owners.order_by(Membership.id).limit(1)) or account.language
