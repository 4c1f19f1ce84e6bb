"""The audit log: who changed what. Support diagnoses reconstruct past settings from it."""

from collections.abc import Callable

from flask import g
from sqlalchemy import Select

from app.accounts.models import AuditEntry
from app.accounts.permissions import find_viewer, get_current_user
from app.core.db import db
from app.core.i18n import localize_text
from app.core.tenancy import get_current_account_id, select_for_account


def record_action(
    action: str, summary: Callable[[], str], subject_id: int | None = None, **settings: object
) -> None:
    """Add an entry for the account in scope. `summary` is called once per language.

    `settings` are the subject's settings after the action, and must not include a secret.
    """
    db.session.add(
        AuditEntry(
            account_id=get_current_account_id(),
            actor=_get_actor(),
            by_staff=_is_staff_action(),
            action=action,
            subject_id=subject_id,
            summary=localize_text(summary),
            settings=settings,
        )
    )


def select_entries() -> Select[AuditEntry]:
    return select_for_account(AuditEntry).order_by(AuditEntry.at.desc(), AuditEntry.id.desc())


def _get_actor() -> str:
    viewer = find_viewer()
    if viewer and viewer.user:
        return viewer.user.email
    if viewer and viewer.token:
        return f"API: {viewer.token.name}"
    return get_current_user().email if g.get("signed_in") else "Lojaviva"


def _is_staff_action() -> bool:
    """A staff user who acts as a member of the account does not count as staff."""
    if viewer := find_viewer():
        return viewer.is_support
    return bool(g.get("signed_in") and get_current_user().staff_role)
