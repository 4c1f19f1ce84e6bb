"""Roles' permissions, the request's principal, and the access rules that views declare.

`middleware.py` enforces the rules.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from flask import abort, current_app, g
from flask_login import current_user

from app.accounts.models import Account, ApiToken, Role, StaffRole, User
from app.accounts.plans import PLANS, Plan
from app.core.db import db
from app.core.tenancy import get_current_account_id


class Permission(StrEnum):
    VIEW_ORDERS = "view_orders"  # and stock
    VIEW_REVENUE = "view_revenue"  # any amount of money
    VIEW_STORE = "view_store"  # monitors and incidents
    MANAGE = "manage"  # stores, monitors, connections, imports, channels
    OWN = "own"  # members, API tokens, account settings


ROLE_PERMISSIONS = {
    Role.OWNER: frozenset(Permission),
    Role.MANAGER: frozenset(Permission) - {Permission.OWN},
    Role.PACKER: frozenset({Permission.VIEW_ORDERS}),
}


@dataclass(frozen=True)
class Viewer:
    """The principal of a request: a member, an API token, or staff impersonating an owner."""

    account: Account
    role: Role
    user: User | None = None
    token: ApiToken | None = None
    # True during impersonation, which is read-only and hides secrets and buyers' data.
    is_support: bool = False
    membership_id: int | None = None  # the user's, or that of the token's creator

    def has_permission(self, permission: str) -> bool:
        return permission in ROLE_PERMISSIONS[self.role]


def get_viewer() -> Viewer:
    """Return the principal. Call only in views decorated with `require_permission`."""
    viewer: Viewer = g.viewer
    return viewer


def find_viewer() -> Viewer | None:
    """Return the principal, or None in jobs, public and staff views, or without a membership."""
    return get_viewer() if "viewer" in g else None


def get_current_user() -> User:
    """Return the logged-in user, unwrapped from Flask-Login's proxy."""
    user: User = current_user._get_current_object()
    return user


def is_impersonating() -> bool:
    viewer = find_viewer()
    return viewer is not None and viewer.is_support


def redact_url_for_viewer(url: str) -> str:
    """Strip the query string, which may contain a key, unless the viewer is a member or token."""
    return url if find_viewer() and not is_impersonating() else url.partition("?")[0]


def get_acting_membership_id() -> int | None:
    return viewer.membership_id if (viewer := find_viewer()) else None


def get_current_account() -> Account:
    """Return the account of the current tenant scope, in a request or a job."""
    return db.session.get_one(Account, get_current_account_id())


def get_current_plan() -> Plan:
    return PLANS[get_current_account().plan]


@dataclass(frozen=True)
class AccessRule:
    """A view decorator that declares who may call the view."""

    requires_login: bool = True
    permission: Permission | None = None
    staff_roles: frozenset[StaffRole] = frozenset()
    requires_csrf: bool = True
    allow_suspended: bool = False  # whether a suspended account may make this write request

    def __call__[View: Callable[..., object]](self, view: View) -> View:
        view.access = self  # type: ignore[attr-defined]
        return view


public = AccessRule(requires_login=False)
# For requests from other servers, which authenticate by a signature or a secret URL.
callback = AccessRule(requires_login=False, requires_csrf=False)
logged_in = AccessRule()


def require_permission(permission: Permission, allow_suspended: bool = False) -> AccessRule:
    """Require a member or token with `permission`, and enter its account's tenant scope."""
    return AccessRule(permission=permission, allow_suspended=allow_suspended)


def require_staff(*roles: StaffRole) -> AccessRule:
    """Require one of `roles`, or any staff role if `roles` is empty."""
    return AccessRule(staff_roles=frozenset(roles or StaffRole))


def get_access_rule(endpoint: str) -> AccessRule:
    """Return the rule of `endpoint`. Abort with 403 if its view declares none."""
    rule: AccessRule | None = getattr(current_app.view_functions[endpoint], "access", None)
    return rule or abort(403)
