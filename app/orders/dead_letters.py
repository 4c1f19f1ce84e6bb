"""Lists and replays dead letters, and traces an order through the inbox.

The queries cover the current scope: one account, or every account under `all_accounts`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Select, func, or_, select, union
from sqlalchemy.orm import undefer

from app.core import clock
from app.core.db import db
from app.core.text import sanitize_text
from app.core.work.queue import enqueue_after_commit
from app.orders import inbox, payloads
from app.orders.labels import mask_personal_data
from app.orders.models import InboxEntry, Order, OrderAlias
from app.platforms.types import Marketplace

REPLAYS_PER_SECOND = 20
_MAX_LOOKUP_RESULTS = 50


class DeadLetterGroup(NamedTuple):
    cause: str
    marketplace: Marketplace
    entry_count: int
    account_count: int
    last_dead_at: datetime


@dataclass(frozen=True)
class OrderTrace:
    orders: Sequence[Order]
    entries: Sequence[InboxEntry]  # newest first; see `InboxEntry.state`


def group_by_cause() -> list[DeadLetterGroup]:
    keys = InboxEntry.cause, InboxEntry.marketplace
    accounts = func.count(InboxEntry.account_id.distinct())
    query = (
        select(*keys, func.count(), accounts, func.max(InboxEntry.dead_at))
        .where(InboxEntry.dead_at.is_not(None))
        .group_by(*keys)
        .order_by(func.count().desc(), *keys)
    )
    return [DeadLetterGroup._make(row) for row in db.session.execute(query)]


def select_dead_letters(
    cause: str | None = None, marketplace: str | None = None
) -> Select[InboxEntry]:
    query = select(InboxEntry).where(InboxEntry.dead_at.is_not(None))
    if cause:
        query = query.where(InboxEntry.cause == cause)
    if marketplace:
        query = query.where(InboxEntry.marketplace == marketplace)
    return query.options(undefer(InboxEntry.order_numbers)).order_by(InboxEntry.id.desc())


def replay_dead_letters(query: Select[InboxEntry]) -> int:
    """Requeue the dead letters of `query`, oldest first, at `REPLAYS_PER_SECOND`.

    Returns their count, which is 0 if they were already replayed.
    """
    now = clock.now()
    locking_query = query.where(InboxEntry.dead_at.is_not(None)).with_for_update(skip_locked=True)
    entries = sorted(db.session.scalars(locking_query), key=lambda entry: entry.id)
    for index, entry in enumerate(entries):
        entry.dead_at, entry.attempts = None, 0
        entry.release(now + timedelta(seconds=index / REPLAYS_PER_SECOND))
        enqueue_after_commit(inbox.PROCESS_INBOX_TASK)
    return len(entries)


def format_masked_payload(entry: InboxEntry) -> str:
    """Return the entry's payload as indented JSON, with buyer data masked."""
    try:
        if entry.raw:
            masked = _mask_values(msgspec.json.decode(entry.payload))
        else:
            masked = [
                replace(
                    version,
                    buyer=mask_personal_data(version.buyer),
                    address=mask_personal_data(version.address),
                )
                for version in payloads.decode_versions(entry.payload)
            ]
    except ValueError, RecursionError:
        masked = {"unreadable_bytes": len(entry.payload)}
    return msgspec.json.format(msgspec.json.encode(masked)).decode()


def trace_order(identifier: str, account_id: int | None = None) -> OrderTrace:
    """Find the orders and inbox entries with a correlation id, order number or alias.

    Without `account_id`, processed entries are not searched by order number.
    """
    identifier = sanitize_text(identifier).strip()
    contains_number: ColumnElement[bool] = InboxEntry.order_numbers.bool_op("&&")([identifier])
    if account_id is None:
        contains_number &= or_(InboxEntry.due_at.is_not(None), InboxEntry.dead_at.is_not(None))
    entries = _query_newest(
        select(InboxEntry)
        .where((InboxEntry.correlation_id == identifier) | contains_number)
        .options(undefer(InboxEntry.order_numbers)),
        InboxEntry,
        account_id,
    )
    numbers = {identifier}
    if correlated_entries := [entry for entry in entries if entry.correlation_id == identifier]:
        numbers = {
            number
            for entry in correlated_entries
            for number in entry.order_numbers[:_MAX_LOOKUP_RESULTS]
        }
        account_id = correlated_entries[0].account_id
    order_ids = union(
        select(Order.id).where(Order.original_order_id.in_(numbers)),
        select(OrderAlias.order_id).where(OrderAlias.alias.in_(numbers)),
    )
    orders = _query_newest(select(Order).where(Order.id.in_(order_ids)), Order, account_id)
    return OrderTrace(orders, entries)


def _query_newest[Row: (Order, InboxEntry)](
    query: Select[Row], model: type[Row], account_id: int | None
) -> list[Row]:
    if account_id is not None:
        query = query.where(model.account_id == account_id)
    return list(db.session.scalars(query.order_by(model.id.desc()).limit(_MAX_LOOKUP_RESULTS)))


def _mask_values(value: object, key: str = "") -> object:
    """Mask strings and large numbers: in an unparsed payload, any of them may be personal data."""
    if isinstance(value, dict):
        return {name: _mask_values(child, name) for name, child in value.items()}
    if isinstance(value, list):
        return [_mask_values(child, key) for child in value]
    is_safe_key = any(
        fragment in key.lower() for fragment in ("status", "currency", "time", "_at", "date_")
    )
    is_small_number = isinstance(value, int | float) and abs(value) < 100_000
    return value if is_safe_key or is_small_number or not value else "•••••"
