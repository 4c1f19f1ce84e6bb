"""Tenant isolation: sets the account scope of the database session.

Connections use a restricted role, for which row-level security exposes only the rows of the account
set in the transaction. Without a scope, queries return no rows.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal

import psycopg
from flask import Flask, abort
from sqlalchemy import BigInteger, ColumnElement, Connection, Select, cast, event, func, select
from sqlalchemy.orm import Session

from app.core.db import TenantRow, db

RESTRICTED_ROLE = "lojaviva_tenant"
# A suspended process or a lost machine keeps its locks until Postgres ends its session.
SET_IDLE_TIMEOUT_SQL = "SELECT set_config('idle_in_transaction_session_timeout', %s, %s)"

Scope = int | Literal["all"] | None


def account_scope(account_id: int) -> AbstractContextManager[None]:
    return _override_scope(account_id)


def all_accounts() -> AbstractContextManager[None]:
    """Bypass row-level security. For schedulers, login lookups and staff pages."""
    return _override_scope("all")


def set_account_scope(account_id: int) -> None:
    """Set the scope to `account_id` for the rest of this request."""
    _set_scope(account_id)


def get_current_account_id() -> int:
    scope = db.session.info.get("scope")
    if not isinstance(scope, int):
        raise LookupError("no account is in scope")
    return scope


def select_for_account[Row: TenantRow](model: type[Row]) -> Select[Row]:
    """Return `select(model)` filtered by the current account. Start tenant queries with it."""
    return select(model).where(model.account_id == get_current_account_id())


def get_for_account_or_404[Row: TenantRow](model: type[Row], row_id: int) -> Row:
    return db.session.scalar(select_for_account(model).where(model.id == row_id)) or abort(404)


def lock_account(purpose: str) -> None:
    """Take an advisory lock on (`purpose`, current account) until the transaction ends."""
    db.session.execute(select(func.pg_advisory_xact_lock(_build_lock_key(purpose))))


def try_lock_account(purpose: str) -> bool:
    """Like `lock_account`, but return False instead of waiting for another holder."""
    query = select(func.pg_try_advisory_xact_lock(_build_lock_key(purpose)))
    return bool(db.session.scalar(query))


def _build_lock_key(purpose: str) -> ColumnElement[int]:
    return func.hashtextextended(purpose, cast(get_current_account_id(), BigInteger))


def init_app(app: Flask) -> None:
    with app.app_context():
        event.listen(db.engine, "connect", _configure_connection)


@contextmanager
def _override_scope(scope: Scope) -> Iterator[None]:
    """Set `scope` within the block. An exception rolls the transaction back."""
    previous = db.session.info.get("scope")
    try:
        _set_scope(scope)
        yield
        db.session.flush()
    except BaseException:
        db.session.rollback()
        raise
    finally:
        _set_scope(previous)


def _set_scope(scope: Scope) -> None:
    session = db.session()
    if session.info.get("scope") == scope:
        return
    session.flush()
    session.info["scope"] = scope
    if session.in_transaction():
        _apply_scope(session.connection(), scope)


def _apply_scope(connection: Connection, scope: Scope) -> None:
    connection.exec_driver_sql(
        "SELECT set_config('role', %s, true), set_config('lojaviva.account_id', %s, true)",
        ("none", "") if scope == "all" else (RESTRICTED_ROLE, str(scope or "")),
    )


@event.listens_for(db.session, "after_begin")
def _apply_scope_on_begin(session: Session, _transaction: object, connection: Connection) -> None:
    if scope := session.info.get("scope"):
        _apply_scope(connection, scope)


def _configure_connection(connection: psycopg.Connection[Any], _record: object) -> None:
    # JIT compilation costs more than any of our queries gains from it.
    connection.execute(f"SET ROLE {RESTRICTED_ROLE}; SET TIME ZONE 'UTC'; SET jit = off")
    connection.execute(SET_IDLE_TIMEOUT_SQL, ("10min", False))
    connection.commit()
