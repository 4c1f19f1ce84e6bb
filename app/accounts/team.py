"""An account's members, their roles, and invitations by email."""

from datetime import timedelta

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from sqlalchemy import Select, delete, select
from sqlalchemy.orm import joinedload

from app.accounts import api_tokens, audit, email_queue
from app.accounts.credentials import normalize_email
from app.accounts.email_tokens import LinkExpiredError, confirm_email
from app.accounts.models import Invitation, Membership, Role, User
from app.accounts.permissions import get_acting_membership_id, get_current_account
from app.accounts.services import add_member
from app.accounts.signals import member_leaving, role_changed
from app.core import clock, rate_limits
from app.core.db import count_rows, db
from app.core.errors import ServiceError
from app.core.secrets import generate_token, hash_token
from app.core.tenancy import (
    account_scope,
    all_accounts,
    get_current_account_id,
    lock_account,
    select_for_account,
)
from app.core.urls import build_absolute_url

ROLE_NAMES = {Role.OWNER: _l("Owner"), Role.MANAGER: _l("Manager"), Role.PACKER: _l("Packer")}
ROLE_SUMMARIES = {
    Role.PACKER: _l("Sees orders and stock, but no amounts and no settings"),
    Role.MANAGER: _l("Everything but people, API tokens and the account itself"),
    Role.OWNER: _l("Everything, including people and API tokens"),
}
INVITATION_LIFETIME = timedelta(days=7)


def select_members() -> Select[Membership]:
    return (
        select_for_account(Membership).options(joinedload(Membership.user)).order_by(Membership.id)
    )


def change_role(membership: Membership, role: Role) -> None:
    if role == membership.role:
        return
    _revoke_owner_access(membership)
    membership.role = role
    audit.record_action(
        "member.changed",
        lambda: _(
            "Changed the role of %(email)s to %(role)s",
            email=membership.user.email,
            role=ROLE_NAMES[role],
        ),
        membership.id,
        role=role,
    )
    role_changed.send(membership)


def remove_member(membership: Membership) -> None:
    """Delete the membership and end all of the user's sessions."""
    _revoke_owner_access(membership)
    user = membership.user
    user.session_key = generate_token()
    audit.record_action(
        "member.removed",
        lambda: _("Removed %(email)s from the team", email=user.email),
        membership.id,
    )
    member_leaving.send(membership)
    db.session.delete(membership)


def _revoke_owner_access(membership: Membership) -> None:
    """Revoke the member's tokens and invitations. Raise if no other owner would remain."""
    lock_account("team")
    other_owners = select_for_account(Membership).where(
        Membership.role == Role.OWNER, Membership.id != membership.id
    )
    if not count_rows(other_owners):
        raise ServiceError(
            _("An account needs an owner. Make somebody else an owner first."), "role"
        )
    api_tokens.revoke_member_tokens(membership)
    db.session.execute(delete(Invitation).where(Invitation.membership_id == membership.id))


def select_invitations() -> Select[Invitation]:
    return select_for_account(Invitation).order_by(Invitation.id)


def create_invitation(raw_email: str, role: Role) -> Invitation:
    """Create and send an invitation, replacing any earlier one to the same email."""
    email, token = normalize_email(raw_email), generate_token()
    _validate_invitee(email)
    lock_account("team")
    same_email = (Invitation.account_id == get_current_account_id()) & (Invitation.email == email)
    db.session.execute(delete(Invitation).where(same_email))
    invitation = Invitation(
        account_id=get_current_account_id(),
        email=email,
        role=role,
        digest=hash_token(token),
        expires_at=clock.now() + INVITATION_LIFETIME,
        membership_id=get_acting_membership_id(),
    )
    db.session.add(invitation)
    email_queue.enqueue_email(_build_invitation_email(email, token))
    audit.record_action(
        "invitation.created",
        lambda: _("Invited %(email)s as %(role)s", email=email, role=ROLE_NAMES[role]),
        invitation.id,
        role=role,
    )
    return invitation


def cancel_invitation(invitation: Invitation) -> None:
    audit.record_action(
        "invitation.cancelled",
        lambda: _("Cancelled the invitation for %(email)s", email=invitation.email),
        invitation.id,
    )
    db.session.delete(invitation)


def get_invitation_by_token(token: str) -> Invitation:
    """Return the invitation, locked so that it is accepted once, or raise `LinkExpiredError`."""
    query = (
        select(Invitation)
        .where(Invitation.digest == hash_token(token), Invitation.expires_at > clock.now())
        .options(joinedload(Invitation.account))
        .with_for_update(of=Invitation)
    )
    with all_accounts():
        invitation = db.session.scalar(query)
    if invitation is None or invitation.account.suspended_at:
        raise LinkExpiredError
    return invitation


def accept_invitation(invitation: Invitation, user: User) -> User:
    """Verify the user's email and add the member. Return the user that `confirm_email` returns."""
    if user.email != invitation.email:
        raise ServiceError(_("This invitation is for %(email)s.", email=invitation.email))
    member = confirm_email(user)
    with account_scope(invitation.account_id):
        db.session.delete(invitation)
        if not _is_member(member.email):
            membership = add_member(member, invitation.role)
            audit.record_action(
                "member.joined",
                lambda: _("%(email)s joined the team", email=member.email),
                membership.id,
                role=invitation.role,
            )
    return member


def _validate_invitee(email: str) -> None:
    if not count_rows(
        select_for_account(Membership).join(User).where(User.email_verified_at.is_not(None))
    ):
        raise ServiceError(_("Confirm your email first."))
    if _is_member(email):
        raise ServiceError(_("This person is already on your team."), "email")
    rate_limits.consume_attempt("invitation to", (get_current_account_id(), email), "3/day")
    rate_limits.consume_attempt("invitations", get_current_account_id(), "30/day")


def _is_member(email: str) -> bool:
    return bool(count_rows(select_for_account(Membership).join(User).where(User.email == email)))


def _build_invitation_email(email: str, token: str) -> email_queue.AccountEmail:
    return email_queue.AccountEmail(
        to=email,
        subject=_("You are invited to a team on Lojaviva"),
        text=_(
            "“%(name)s” invited you to follow its shops and orders.",
            name=get_current_account().name,
        ),
        action=_("See the invitation"),
        link=build_absolute_url("invitations.accept_invitation", token=token),
        footer=_("The link works once, for 7 days. If you do not know them, ignore this message."),
    )
