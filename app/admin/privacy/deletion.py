"""Account deletion: access is revoked immediately, and a worker purges the data."""

from datetime import datetime
from typing import Any

import structlog
from sqlalchemy import ColumnElement, CompoundSelect, delete, exists, select, union
from sqlalchemy.dialects.postgresql import insert

from app.accounts.credentials import require_password
from app.accounts.models import Account, ApiToken, AuditEntry, Invitation, Membership, User
from app.accounts.permissions import get_current_account
from app.admin.privacy.models import AccountDeletion
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.core.work.batch_delete import delete_in_batches
from app.core.work.queue import Task, enqueue_after_commit
from app.monitoring.models import Check, Monitor
from app.orders.models import Order

PURGE_ACCOUNTS_TASK = Task(
    "admin.delete_accounts", "housekeeping-deletions", "Remove deleted accounts' data"
)

log = structlog.get_logger()


def delete_account(owner: User, password: str) -> None:
    """Revoke all access and schedule the purge.

    Also deletes the account's users, except staff and members of another account.
    """
    require_password(owner, password)
    account = get_current_account()
    db.session.refresh(account, with_for_update={"key_share": True})
    account.suspended_at = clock.now()  # workers skip suspended accounts
    db.session.execute(
        insert(AccountDeletion).values(account_id=account.id).on_conflict_do_nothing()
    )
    delete_memberships = (
        delete(Membership).filter_by(account_id=account.id).returning(Membership.user_id)
    )
    user_ids = db.session.scalars(delete_memberships).all()
    for model in (ApiToken, Invitation):
        db.session.execute(delete(model).filter_by(account_id=account.id))
    with all_accounts():
        has_membership = exists().where(Membership.user_id == User.id)
        orphan_filters = User.id.in_(user_ids), User.staff_role.is_(None), ~has_membership
        db.session.execute(delete(User).where(*orphan_filters))
    log.info("account_deleted", account_id=account.id, by_user=owner.id)
    enqueue_after_commit(PURGE_ACCOUNTS_TASK)


def has_pending_deletions(_now: datetime) -> ColumnElement[bool]:
    return select(AccountDeletion.id).exists()


def purge_deleted_accounts() -> int:
    """Purge the accounts and return their count. Commits, and is safe to rerun if interrupted."""
    with all_accounts():
        account_ids = db.session.scalars(select(AccountDeletion.account_id)).all()
        for account_id in account_ids:
            _purge_account(account_id)
    return len(account_ids)


def _purge_account(account_id: int) -> None:
    order_ids = select(Order.id).where(Order.account_id == account_id, Order.placed_at.is_not(None))
    delete_in_batches(Order, order_ids)
    monitor_ids = db.session.scalars(_select_all_monitor_ids(account_id)).all()
    # Delete the account before its checks: this waits for any runner that is storing one.
    db.session.execute(delete(Account).filter_by(id=account_id))
    check_filters = Check.monitor_id.in_(monitor_ids), Check.account_id == account_id
    db.session.execute(
        delete(Check).where(*check_filters).execution_options(synchronize_session=False)
    )
    db.session.commit()


def _select_all_monitor_ids(account_id: int) -> CompoundSelect[Any]:
    """Include deleted monitors, from the audit log: their checks have no foreign key."""
    audited_ids = select(AuditEntry.subject_id).where(
        AuditEntry.account_id == account_id, AuditEntry.action.startswith("monitor.")
    )
    return union(select(Monitor.id).filter_by(account_id=account_id), audited_ids)
