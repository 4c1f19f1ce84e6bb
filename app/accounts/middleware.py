"""Authentication, CSRF protection and authorization, applied before every request."""

from flask import Flask, abort, flash, g, redirect, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_login import LoginManager, current_user
from flask_wtf import CSRFProtect
from sqlalchemy import select
from sqlalchemy.orm import joinedload

from app.accounts import credentials, quotas, sessions
from app.accounts.models import ApiToken, Membership, Role, User
from app.accounts.permissions import (
    AccessRule,
    Viewer,
    find_viewer,
    get_access_rule,
    get_current_user,
    redact_url_for_viewer,
)
from app.core.api import is_api_request
from app.core.db import db
from app.core.errors import ServiceError
from app.core.i18n import set_locale
from app.core.secrets import hash_token
from app.core.tenancy import all_accounts, set_account_scope
from app.core.ui import is_htmx_request, redirect_page

UNAUTHENTICATED_ENDPOINTS = ("static", "openapi.spec")

csrf = CSRFProtect()
login_manager = LoginManager()
login_manager.session_protection = None  # a phone's IP address changes often
login_manager.user_loader(sessions.load_user)


class ReadOnlyError(ServiceError):
    status = 403


class NoMembershipError(ServiceError):
    status = 403


def init_app(app: Flask) -> None:
    app.config.update(
        WTF_CSRF_CHECK_DEFAULT=False,  # `_enforce_access_rule` checks per view
        WTF_CSRF_TIME_LIMIT=None,  # tabs stay open for days
        WTF_CSRF_SSL_STRICT=False,  # proxies may rewrite the Host header that it compares
    )
    csrf.init_app(app)
    login_manager.init_app(app)
    app.before_request(_enforce_access_rule)
    app.add_template_filter(redact_url_for_viewer)
    app.context_processor(lambda: {"viewer": find_viewer()})


def _enforce_access_rule() -> ResponseReturnValue | None:
    if request.endpoint in UNAUTHENTICATED_ENDPOINTS:
        return None
    if not is_api_request():
        set_locale(getattr(current_user, "language", None) or session.get("language"))
    if request.endpoint is None:
        return None
    access = get_access_rule(request.endpoint)
    if is_api_request():
        if not access.permission:
            abort(403)
        _authorize_viewer(_load_token_viewer(), access)
        return None
    if access.requires_login and not current_user.is_authenticated:
        return _redirect_to_login()
    if access.staff_roles and current_user.staff_role not in access.staff_roles:
        abort(404)
    g.signed_in = access.requires_login
    if access.requires_csrf:
        csrf.protect()
    return _authorize_user(get_current_user(), access) if access.requires_login else None


def _redirect_to_login() -> ResponseReturnValue:
    if is_htmx_request():
        abort(401)
    next_path = request.full_path.removesuffix("?") if request.method == "GET" else "/"
    return redirect(url_for("login.log_in", next=None if next_path == "/" else next_path))


def _authorize_user(user: User, access: AccessRule) -> ResponseReturnValue | None:
    impersonation = None if access.staff_roles else sessions.get_impersonation_viewer(user)
    lacks_second_factor = credentials.is_two_factor_required(user) and not user.totp_secret
    if lacks_second_factor and (access.staff_roles or impersonation):
        session.pop("support_view", None)
        flash(_("Staff must turn on two-step login first."), "warning")
        return redirect_page(url_for("two_factor.configure_two_factor"))
    if access.staff_roles:
        return None
    if viewer := impersonation or _load_member_viewer(user):
        _authorize_viewer(viewer, access)
    elif access.permission:
        if request.method == "GET" and not user.staff_role:
            return redirect_page(url_for("profile.manage_accounts"))
        raise NoMembershipError(
            _("You are in no account. Ask for an invitation, or create your own.")
        )
    return None


def _authorize_viewer(viewer: Viewer, access: AccessRule) -> None:
    """Enter the viewer's tenant scope, and raise if `access` does not allow the request."""
    g.viewer = viewer
    set_account_scope(viewer.account.id)
    set_locale(g.get("language"), viewer.account.time_zone)
    if viewer.token:
        quotas.consume_api_quota(viewer)
    if access.permission and not viewer.has_permission(access.permission):
        abort(403)
    is_write = request.method not in ("GET", "HEAD", "OPTIONS")
    if viewer.is_support and viewer.user:
        if is_write:
            raise ReadOnlyError(
                _("You are viewing this account as support, so you can change nothing.")
            )
        sessions.record_impersonated_page_view(viewer.user)
    if (
        is_write
        and access.permission
        and viewer.account.suspended_at
        and not access.allow_suspended
    ):
        raise ReadOnlyError(
            _("This account is suspended, so nothing can be changed. Contact support.")
        )


def _load_token_viewer() -> Viewer:
    header = request.authorization
    if header is None or header.type != "bearer" or not header.token:
        abort(401)
    query = select(ApiToken).where(ApiToken.digest == hash_token(header.token))
    with all_accounts():
        token = db.session.scalar(query.options(joinedload(ApiToken.account))) or abort(401)
    return Viewer(token.account, Role.OWNER, token=token, membership_id=token.membership_id)


def _load_member_viewer(user: User) -> Viewer | None:
    """Use the membership of the account selected in the session, or else the oldest one."""
    query = (
        select(Membership)
        .where(Membership.user_id == user.id)
        .order_by(Membership.account_id != (session.get("account_id") or 0), Membership.id)
        .options(joinedload(Membership.account))
        .limit(1)
    )
    with all_accounts():
        member = db.session.scalar(query)
    return Viewer(member.account, member.role, user, membership_id=member.id) if member else None
