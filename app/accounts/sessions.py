"""Login sessions, the two-factor challenge, and staff impersonation.

A session is a signed cookie; `RevokedSession` lists those that were logged out. Impersonation
requires a reason, expires after `IMPERSONATION_LIFETIME`, and is audited.
"""

from datetime import timedelta

from flask import request, session
from flask_babel import gettext as _
from flask_login import login_user, logout_user
from sqlalchemy import delete, exists, select
from sqlalchemy.dialects.postgresql import insert

from app.accounts import audit
from app.accounts.models import Account, AuditEntry, RevokedSession, Role, User
from app.accounts.permissions import Viewer
from app.core import clock
from app.core.db import count_rows, db
from app.core.errors import ServiceError
from app.core.secrets import generate_token
from app.core.tenancy import account_scope, all_accounts, select_for_account
from app.core.text import to_single_line
from app.core.web_security import SESSION_LIFETIME

_TWO_FACTOR_TIMEOUT = timedelta(minutes=10)
IMPERSONATION_LIFETIME = timedelta(minutes=30)


def load_user(session_key: str) -> User | None:
    is_revoked = exists().where(RevokedSession.id == session.get("login_id", ""))
    user = db.session.scalar(select(User).where(User.session_key == session_key, ~is_revoked))
    today = clock.now().toordinal()
    if user is None:
        session.clear()
    elif session.get("day") != today:
        session["day"] = today  # re-signs the cookie, so that only idle sessions expire
    return user


def start_session(user: User, account_id: int | None = None) -> None:
    _clear_session_except_language()
    session.permanent = True
    session.update(login_id=generate_token(), account_id=account_id)
    login_user(user)


def refresh_session(user: User) -> None:
    """Keep the current session valid after the user's `session_key` was rotated."""
    login_user(user)


def end_session() -> None:
    """Log out and revoke this session, including copies of its cookie, but no other session."""
    if login_id := session.get("login_id"):
        statement = insert(RevokedSession).values(id=login_id, at=clock.now())
        db.session.execute(statement.on_conflict_do_nothing())
    logout_user()
    _clear_session_except_language()


def purge_revoked_sessions() -> None:
    db.session.execute(
        delete(RevokedSession).where(RevokedSession.at < clock.now() - 2 * SESSION_LIFETIME)
    )


def start_two_factor_challenge(user: User) -> None:
    session["awaiting_code"] = [user.session_key, (clock.now() + _TWO_FACTOR_TIMEOUT).timestamp()]


def get_challenged_user() -> User | None:
    """Return the user who passed the password check and has yet to enter a two-factor code."""
    session_key, expires_at = session.get("awaiting_code", ("", 0))
    if expires_at < clock.now().timestamp():
        return None
    return db.session.scalar(select(User).where(User.session_key == session_key))


def switch_account(account_id: int) -> None:
    session["account_id"] = account_id
    # A form left open in another tab must not be saved into this account.
    session.pop("csrf_token", None)


def _clear_session_except_language() -> None:
    for key in set(session) - {"language"}:
        del session[key]


def start_impersonation(account_id: int, raw_reason: str) -> None:
    if not (reason := to_single_line(raw_reason, 300)):
        raise ServiceError(_("Say why you need to look."), "reason")
    with account_scope(account_id):
        audit.record_action(
            "support.view_started",
            lambda: _("Started viewing the account: %(reason)s", reason=reason),
            reason=reason,
        )
    session["support_view"] = [account_id, (clock.now() + IMPERSONATION_LIFETIME).timestamp()]


def stop_impersonation() -> None:
    if account := _get_impersonated_account():
        with account_scope(account.id):
            audit.record_action("support.view_ended", lambda: _("Stopped viewing the account"))
    session.pop("support_view", None)


def get_impersonation_viewer(user: User) -> Viewer | None:
    account = _get_impersonated_account() if user.staff_role else None
    return Viewer(account, Role.OWNER, user=user, is_support=True) if account else None


def record_impersonated_page_view(user: User) -> None:
    """Audit the page view, at most once a minute per path, and commit before it is rendered."""
    path = to_single_line(request.path, 300)
    recent = select_for_account(AuditEntry).where(
        AuditEntry.at > clock.now() - timedelta(minutes=1),
        AuditEntry.actor == user.email,
        AuditEntry.settings["path"].as_string() == path,
    )
    if not count_rows(recent):
        audit.record_action("support.viewed", lambda: _("Viewed %(path)s", path=path), path=path)
        db.session.commit()


def _get_impersonated_account() -> Account | None:
    account_id, expires_at = session.get("support_view", (0, 0))
    if expires_at < clock.now().timestamp():
        return None
    with all_accounts():
        return db.session.get(Account, account_id)
