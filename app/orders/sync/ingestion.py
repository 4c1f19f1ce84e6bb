"""Parses fetched payloads into the inbox. One that fails to parse becomes a dead letter."""

import json
from collections.abc import Sequence
from zoneinfo import ZoneInfo

import structlog
from msgspec.structs import replace
from sqlalchemy import ARRAY, Text, cast, delete, func, select

from app.accounts.permissions import get_current_account
from app.connections.models import Connection
from app.core.db import db
from app.core.tenancy import get_current_account_id
from app.orders import inbox, payloads
from app.orders.copies import cancel_redundant_copies
from app.orders.models import InboxEntry, Order, Origin
from app.orders.sync import reconciliation
from app.orders.sync.models import StreamKind
from app.platforms.base import OrderReference
from app.platforms.types import OrderVersion

NOT_FETCHED = "not_fetched"

log = structlog.get_logger()


def format_inbox_reference(connection_id: int) -> str:
    return f"connection:{connection_id}"


def parse_connection_id(reference: str | None) -> int | None:
    kind, _, number = (reference or "").partition(":")
    return int(number) if kind == "connection" else None


def ingest_payloads(
    connection: Connection,
    kind: StreamKind,
    references: Sequence[OrderReference],
    correlation_id: str,
) -> dict[str, OrderVersion]:
    """Enqueue the payloads of `references` and return the parsed orders by reference key."""
    if not references:
        return {}
    _delete_dead_letters(connection, [reference.key for reference in references])
    orders = {}
    for reference in references:
        try:
            if order := connection.adapter.parse_order(reference.payload or {}):
                orders[reference.key] = _localize_version(connection, order)
        except Exception as error:
            log.exception("order_unreadable", correlation_id=correlation_id)
            # Messages of other exception types may contain buyer data.
            detail = repr(error) if isinstance(error, KeyError) else type(error).__name__
            _save_dead_letter(connection, kind, reference, correlation_id, "unreadable", detail)
    # An invalid version goes to the inbox unrecorded, where it fails alone as a dead letter.
    if not payloads.has_valid_types(list(orders.values())):
        mistyped = [
            orders.pop(key) for key in list(orders) if not payloads.has_valid_types([orders[key]])
        ]
        _enqueue_versions(connection, kind, mistyped, correlation_id, is_type_checked=False)
    invalid = {key: orders.pop(key) for key in list(orders) if not _is_recordable(orders[key])}
    # The inbox cancels copies too. Doing it here leaves out those that were never stored.
    orders = dict(zip(orders, cancel_redundant_copies(list(orders.values())), strict=True))
    orders = reconciliation.record_versions(connection, _drop_unknown_deletions(connection, orders))
    orders |= invalid
    _enqueue_versions(connection, kind, list(orders.values()), correlation_id)
    return orders


def ingest_deletion(
    connection: Connection, kind: StreamKind, key: str, correlation_id: str
) -> bool:
    """Cancel the order that `key` no longer finds. Return False if that proves no deletion."""
    if version := reconciliation.record_deletion(connection, key):
        _delete_dead_letters(connection, [key])
        _enqueue_versions(connection, kind, [version], correlation_id)
    return version is not None


def _is_recordable(version: OrderVersion) -> bool:
    """Return whether Postgres can store the order number and timestamps of `version`."""
    return not payloads.get_validation_error(version) and version.original_order_id.isprintable()


def _localize_version(connection: Connection, version: OrderVersion) -> OrderVersion:
    """Set the store, and keep a sale that has no time of day on its date in the account's zone."""
    placed_at = version.placed_at
    if placed_at and not connection.adapter.has_time_of_sale:
        placed_at = placed_at.replace(tzinfo=ZoneInfo(get_current_account().time_zone))
    return replace(version, store_id=connection.store_id, placed_at=placed_at)


def _drop_unknown_deletions(
    connection: Connection, orders: dict[str, OrderVersion]
) -> dict[str, OrderVersion]:
    """Omit `deleted` versions of orders that are not stored, since there is nothing to cancel."""
    if not (numbers := [order.original_order_id for order in orders.values() if order.deleted]):
        return orders
    query = select(Order.original_order_id).filter_by(
        account_id=connection.account_id,
        marketplace=connection.marketplace,
        store_id=connection.store_id,
    )
    stored = set(db.session.scalars(query.where(Order.original_order_id.in_(numbers))))
    return {key: v for key, v in orders.items() if not v.deleted or v.original_order_id in stored}


def _enqueue_versions(
    connection: Connection,
    kind: StreamKind,
    versions: list[OrderVersion],
    correlation_id: str,
    is_type_checked: bool = True,
) -> None:
    inbox.enqueue_orders(
        versions,
        _get_origin(kind),
        format_inbox_reference(connection.id),
        correlation_id,
        is_type_checked=is_type_checked,
    )


def record_fetch_failure(
    connection: Connection, kind: StreamKind, key: str, correlation_id: str, detail: str
) -> None:
    _delete_dead_letters(connection, [key])
    _save_dead_letter(connection, kind, OrderReference(key), correlation_id, NOT_FETCHED, detail)


def count_dead_letters() -> dict[int | None, int]:
    """Return the account's dead letter count by connection id; None for other origins."""
    query = (
        select(InboxEntry.reference, func.count())
        .where(InboxEntry.account_id == get_current_account_id(), InboxEntry.dead_at.is_not(None))
        .group_by(InboxEntry.reference)
    )
    return {parse_connection_id(reference): count for reference, count in db.session.execute(query)}


def _save_dead_letter(
    connection: Connection,
    kind: StreamKind,
    reference: OrderReference,
    correlation_id: str,
    cause: str,
    detail: str,
) -> None:
    inbox.save_unreadable_payload(
        connection.marketplace,
        _get_origin(kind),
        json.dumps(reference.payload or {}).encode(),
        cause,
        detail,
        order_number=reference.key,
        store_id=connection.store_id,
        reference=format_inbox_reference(connection.id),
        correlation_id=correlation_id,
    )


def _delete_dead_letters(connection: Connection, keys: list[str]) -> None:
    """Delete the raw dead letters of `keys`, which a newer fetch supersedes."""
    db.session.execute(
        delete(InboxEntry)
        .where(
            InboxEntry.account_id == connection.account_id,
            InboxEntry.dead_at.is_not(None) & InboxEntry.raw,
            InboxEntry.reference == format_inbox_reference(connection.id),
            InboxEntry.order_numbers.op("&&")(cast(keys, ARRAY(Text))),
        )
        .execution_options(synchronize_session=False)
    )


def _get_origin(kind: StreamKind) -> Origin:
    return Origin.WEBHOOK if kind is StreamKind.WEBHOOK else Origin.POLL
