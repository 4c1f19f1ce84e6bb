"""Email verification, password reset and email change, through signed single-use links."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from flask import current_app
from flask_babel import gettext as _
from itsdangerous import BadData, URLSafeTimedSerializer

from app.accounts import api_tokens, audit, email_queue
from app.accounts.credentials import (
    find_verified_user,
    list_users_by_email,
    normalize_email,
    require_password,
    set_password,
)
from app.accounts.email_queue import AccountEmail
from app.accounts.models import User
from app.accounts.services import list_memberships
from app.accounts.signals import account_reclaimed, email_changed, email_corrected, email_verified
from app.core import clock, rate_limits
from app.core.db import db
from app.core.errors import ServiceError
from app.core.i18n import get_language, override_locale
from app.core.secrets import hash_token
from app.core.tenancy import account_scope, all_accounts
from app.core.urls import build_absolute_url


class LinkExpiredError(ServiceError):
    status = 410

    def __init__(self) -> None:
        super().__init__(_("This link was already used, or is too old. Ask for a new one."))


@dataclass(frozen=True)
class SignedLink:
    """A link type. Using a link changes the `state` it was signed with, which invalidates it."""

    endpoint: str
    lifetime: timedelta
    state: Callable[[User], str]
    salt: str  # changing it invalidates every link already sent

    def build_url(self, user: User, detail: str = "") -> str:
        token = self._build_serializer().dumps([user.id, self._compute_fingerprint(user), detail])
        return build_absolute_url(self.endpoint, token=token)

    def load_user(self, token: str) -> User:
        return self.verify_token(token)[0]

    def verify_token(self, token: str) -> tuple[User, str]:
        """Return the token's user and detail, or raise `LinkExpiredError`.

        Locks the user's row, so that only one of two concurrent requests succeeds.
        """
        max_age = int(self.lifetime.total_seconds())
        try:
            user_id, fingerprint, detail = self._build_serializer().loads(token, max_age)
        except BadData:
            raise LinkExpiredError from None
        user = db.session.get(
            User, user_id, with_for_update={"key_share": True}, populate_existing=True
        )
        if user is None or fingerprint != self._compute_fingerprint(user):
            raise LinkExpiredError
        return user, detail

    def _build_serializer(self) -> URLSafeTimedSerializer:
        return URLSafeTimedSerializer(current_app.config["SECRET_KEY"], salt=self.salt)

    def _compute_fingerprint(self, user: User) -> str:
        return hash_token(f"{user.email} {self.state(user)}")[:16]


VERIFICATION_LINK = SignedLink(
    "signup.verify_email",
    timedelta(days=3),
    lambda user: str(bool(user.email_verified_at)),
    salt="signup.verify",
)
PASSWORD_RESET_LINK = SignedLink(
    "passwords.reset_password",
    timedelta(hours=1),
    lambda user: user.session_key,
    salt="passwords.reset",
)


def send_verification_email(user: User) -> None:
    rate_limits.consume_attempt("verification by", user.id, "10/day")
    rate_limits.consume_attempt("verification to", user.email, "5/hour")
    # The message contains no user input, since the unverified address may be a third party's.
    email = AccountEmail(
        to=user.email,
        subject=_("Confirm your email for Lojaviva"),
        text=_("Confirm that this address is yours, so that we can send your alerts to it."),
        action=_("Confirm my email"),
        link=VERIFICATION_LINK.build_url(user),
        footer=_("The link works for 3 days. If you did not sign up, ignore this message."),
    )
    email_queue.enqueue_email(email)


def correct_email(user: User, email: str, password: str) -> None:
    """Resend the verification link, to `email` if the unverified address was mistyped.

    Changing the address requires `password` and ends the user's sessions.
    """
    if user.email_verified_at:
        raise ServiceError(_("Your email is already confirmed."))
    old_email, user.email = user.email, normalize_email(email)
    if user.email != old_email:
        require_password(user, password)
        set_password(user, password)  # with the salt of the new address
        for membership in list_memberships(user):
            with account_scope(membership.account_id):
                email_corrected.send(membership, old_email=old_email)
    send_verification_email(user)


def confirm_email(user: User) -> User:
    """Mark the user's email as verified, and return the user who owns it.

    If another user has already verified it, move the memberships to that user and delete `user`.
    """
    if user.email_verified_at:
        return user
    memberships = list_memberships(user)
    verified_user = find_verified_user(user.email) or user
    verified_user.email_verified_at = verified_user.email_verified_at or clock.now()
    for membership in memberships:
        with account_scope(membership.account_id):
            membership.user = verified_user
            db.session.flush()
            email_verified.send(membership)
    if verified_user is not user:
        with all_accounts():
            db.session.delete(user)
    return verified_user


def request_password_reset(raw_email: str) -> None:
    """Queue a reset link. The response and its timing do not reveal whether the email is known."""
    email = normalize_email(raw_email)
    rate_limits.consume_attempt("reset from", rate_limits.get_client_ip_key(), "20/hour")
    rate_limits.consume_attempt("reset to", email, "5/hour")
    users = list_users_by_email(email)
    email_queue.enqueue_email(build_password_reset_email(users[0]) if users else None)


def build_password_reset_email(user: User) -> AccountEmail:
    with override_locale(user.language or get_language()):
        return AccountEmail(
            to=user.email,
            subject=_("Choose a new Lojaviva password"),
            text=_("Somebody asked to change the password for this address."),
            action=_("Choose a new password"),
            link=PASSWORD_RESET_LINK.build_url(user),
            footer=_("The link works once, for an hour. If it was not you, ignore this message."),
        )


def reset_password(user: User, password: str) -> None:
    if not user.email_verified_at:
        if find_verified_user(user.email):
            raise LinkExpiredError
        _reclaim_accounts(user)
    set_password(user, password)
    confirm_email(user)


def _reclaim_accounts(user: User) -> None:
    """Revoke the access of whoever signed up with this email, who may not be its owner."""
    for membership in list_memberships(user):
        with account_scope(membership.account_id):
            api_tokens.revoke_member_tokens(membership)
            account_reclaimed.send(membership)


# Its detail is the new email. Changing the password invalidates it, which cancels the change.
EMAIL_CHANGE_LINK = SignedLink(
    "email_change.confirm_email_change",
    timedelta(hours=1),
    lambda user: user.session_key,
    salt="email_change.confirm",
)


def request_email_change(user: User, raw_email: str, password: str) -> None:
    """Queue the link without checking whether the email is taken, which would reveal users."""
    new_email = normalize_email(raw_email)
    require_password(user, password)
    if new_email == user.email:
        raise ServiceError(_("This is already your email."), "email")
    rate_limits.consume_attempt("verification by", user.id, "10/day")
    rate_limits.consume_attempt("verification to", new_email, "5/hour")
    email_queue.enqueue_email(_build_change_confirmation_email(user, new_email))
    email_queue.enqueue_email(_build_change_warning_email(user, new_email))


def confirm_email_change(user: User, new_email: str, password: str) -> None:
    """Change the email. Requires `password`: a mistyped address sends the link to someone else."""
    require_password(user, password)
    if find_verified_user(new_email):
        raise ServiceError(_("This email already has its own login, so we changed nothing."))
    email_queue.enqueue_email(_build_change_completed_email(user, new_email))
    old_email, user.email, user.email_verified_at = user.email, new_email, clock.now()
    set_password(user, password)  # with the salt of the new address
    for membership in list_memberships(user):
        with account_scope(membership.account_id):
            email_changed.send(membership, old_email=old_email)
            audit.record_action(
                "member.email_changed",
                lambda: _("%(old)s now logs in as %(new)s", old=old_email, new=new_email),
                membership.id,
            )


def _build_change_confirmation_email(user: User, new_email: str) -> AccountEmail:
    return AccountEmail(
        to=new_email,
        subject=_("Confirm your new email for Lojaviva"),
        text=_("Somebody asked to use this address to log in to Lojaviva."),
        action=_("Confirm my email"),
        link=EMAIL_CHANGE_LINK.build_url(user, new_email),
        footer=_("The link works once, for an hour. If it was not you, ignore this message."),
    )


def _build_change_warning_email(user: User, new_email: str) -> AccountEmail:
    return AccountEmail(
        to=user.email,
        subject=_("Did you ask to change your Lojaviva email?"),
        text=_(
            "Somebody with your password asked to change your email to %(email)s. "
            "If it was not you, choose a new password now: that cancels the change.",
            email=new_email,
        ),
        action=_("Choose a new password"),
        link=build_absolute_url("passwords.request_password_reset"),
        footer=_("If it was you, open the link that we sent to the new address."),
    )


def _build_change_completed_email(user: User, new_email: str) -> AccountEmail:
    return AccountEmail(
        to=user.email,
        subject=_("Your Lojaviva email has changed"),
        text=_("From now on you log in with %(email)s.", email=new_email),
        action=_("Log in"),
        link=build_absolute_url("login.log_in"),
        footer=_("If it was not you, contact support at once."),
    )
