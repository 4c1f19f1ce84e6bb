"""Creates users, accounts and memberships, and updates an account's settings."""

from collections.abc import Sequence
from functools import cache
from zoneinfo import available_timezones

from babel.numbers import is_currency
from flask_babel import gettext as _
from sqlalchemy import select
from sqlalchemy.orm import joinedload

from app.accounts import audit
from app.accounts.credentials import find_verified_user, normalize_email, set_password
from app.accounts.models import Account, Membership, Role, User
from app.accounts.permissions import get_current_account
from app.accounts.plans import DEFAULT_PLAN
from app.accounts.signals import member_joined, time_zone_changed
from app.core import clock
from app.core.db import db
from app.core.errors import ServiceError
from app.core.i18n import DEFAULT_TIME_ZONE, LANGUAGES
from app.core.tenancy import account_scope, all_accounts, get_current_account_id
from app.core.text import to_single_line

MAX_NAME_LENGTH = 100
_TIME_ZONE_REGIONS = (
    "Africa",
    "America",
    "Asia",
    "Atlantic",
    "Australia",
    "Europe",
    "Indian",
    "Pacific",
)


def normalize_name(raw_name: str) -> str:
    if name := to_single_line(raw_name, MAX_NAME_LENGTH):
        return name
    raise ServiceError(_("Fill this in."), "name")


def create_user(name: str, email: str, password: str, verified: bool = False) -> User:
    user = User(name=normalize_name(name), email=normalize_email(email))
    if verified and find_verified_user(user.email):
        raise ServiceError(_("Somebody already uses this email address."), "email")
    set_password(user, password)
    user.email_verified_at = clock.now() if verified else None
    db.session.add(user)
    db.session.flush()
    return user


def create_account(
    name: str, owner: User, plan: str = DEFAULT_PLAN, time_zone: str = DEFAULT_TIME_ZONE
) -> Account:
    account = Account(
        name=normalize_name(name),
        plan=plan,
        time_zone=time_zone,
        language=owner.language or "pt_BR",
    )
    with all_accounts():
        db.session.add(account)
    with account_scope(account.id):
        add_member(owner, Role.OWNER)
    return account


def add_member(user: User, role: Role) -> Membership:
    membership = Membership(account_id=get_current_account_id(), user=user, role=role)
    db.session.add(membership)
    db.session.flush()
    member_joined.send(membership)
    return membership


def list_memberships(user: User) -> Sequence[Membership]:
    query = select(Membership).where(Membership.user_id == user.id).order_by(Membership.id)
    with all_accounts():
        return db.session.scalars(query.options(joinedload(Membership.account))).all()


@cache
def list_time_zones() -> list[str]:
    return sorted(
        zone for zone in available_timezones() if zone.startswith((*_TIME_ZONE_REGIONS, "UTC"))
    )


def get_time_zone_labels() -> dict[str, str]:
    """Return labels by IANA name, with Brazil's time zones first."""
    brazilian_labels = {
        "America/Sao_Paulo": _("Brasília time"),
        "America/Manaus": "Manaus",
        "America/Cuiaba": "Cuiabá",
        "America/Rio_Branco": "Rio Branco",
        "America/Noronha": "Fernando de Noronha",
    }
    return brazilian_labels | {
        zone: zone.replace("_", " ") for zone in list_time_zones() if zone not in brazilian_labels
    }


def update_account(
    name: str | None = None,
    time_zone: str | None = None,
    language: str | None = None,
    currency: str | None = None,
) -> Account:
    """Update the account in scope. An argument of None leaves that setting unchanged."""
    account = get_current_account()
    before = _get_account_settings(account)
    if time_zone is not None and time_zone not in list_time_zones():
        raise ServiceError(_("Choose a time zone, like America/Sao_Paulo."), "time_zone")
    if language is not None and language not in LANGUAGES:
        raise ServiceError(_("Choose pt_BR or en."), "language")
    if currency is not None and not is_currency(currency):
        raise ServiceError(_("Choose a currency, like BRL."), "currency")
    account.name = account.name if name is None else normalize_name(name)
    account.time_zone = time_zone or account.time_zone
    account.language = language or account.language
    account.currency = currency or account.currency
    if (after := _get_account_settings(account)) != before:
        audit.record_action(
            "account.changed", lambda: _("Changed the account's settings"), account.id, **after
        )
    if after["time_zone"] != before["time_zone"]:
        time_zone_changed.send(account)
    return account


def _get_account_settings(account: Account) -> dict[str, str]:
    return {name: getattr(account, name) for name in ("name", "time_zone", "language", "currency")}
