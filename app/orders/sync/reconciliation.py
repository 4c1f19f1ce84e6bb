"""Records which orders a connection has returned, to find those that were missed or deleted."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace
from sqlalchemy import Select, select
from sqlalchemy.dialects.postgresql import insert

from app.connections.models import Connection
from app.core import clock
from app.core.db import db
from app.core.tenancy import select_for_account
from app.core.work.batch_delete import delete_in_batches
from app.orders.duplicates import find_relayed_version
from app.orders.sync.models import SyncedOrder
from app.platforms.base import OrderReference
from app.platforms.descriptor import PlatformKind
from app.platforms.types import OrderStatus, OrderVersion

RECONCILIATION_INTERVAL = timedelta(days=1)
RECORD_RETENTION = timedelta(days=120)  # must exceed every adapter's `backfill_period`
# The oldest orders of a backfill period may have just become unreadable, which is no deletion.
_DELETION_AGE_MARGIN = timedelta(days=1)
_TIME_RESOLUTION = timedelta(microseconds=1)


def record_listing(
    connection: Connection, references: Sequence[OrderReference], now: datetime
) -> list[OrderReference]:
    """Record `references` as listed, and return those that are unknown or have changed.

    The result has no change tokens, so that an earlier fetch does not suppress a new one.
    """
    records = _get_or_create_records(connection, {reference.key for reference in references})
    outdated = []
    for reference in references:
        record = records[reference.key]
        change_token = reference.change_token
        if reference.payload is not None:
            change_token = _compute_digest(reference.payload)
        if not record.digest or record.change_token != change_token:
            outdated.append(OrderReference(reference.key, payload=reference.payload))
        record.change_token, record.seen_at = change_token, now
    return outdated


def record_versions(
    connection: Connection, versions: Mapping[str, OrderVersion]
) -> dict[str, OrderVersion]:
    """Record `versions`, by reference key, and return them with `fetched_at` set.

    Unchanged content keeps its `fetched_at`, so that a refetch stores no additional version. A
    relayed version is dated by its fetch, so it also keeps its `occurred_at`. Both increase with
    each change, even if the clock has been set back.
    """
    records, now = _get_or_create_records(connection, versions), clock.now()
    for key, version in versions.items():
        record = records[key]
        digest = _compute_digest(replace(version, occurred_at=None) if version.relayed else version)
        if digest != record.digest:
            record.fetched_at = max(now, (record.fetched_at or now) + _TIME_RESOLUTION)
            occurred_at = version.occurred_at
            if version.relayed and occurred_at and record.occurred_at:
                occurred_at = max(occurred_at, record.occurred_at + _TIME_RESOLUTION)
            record.occurred_at = occurred_at
        record.digest, record.order_number = digest, version.original_order_id
        record.placed_at = version.placed_at
    return {
        key: replace(
            version,
            fetched_at=records[key].fetched_at,
            occurred_at=records[key].occurred_at if version.relayed else version.occurred_at,
        )
        for key, version in versions.items()
    }


def list_unlisted_keys(connection: Connection, scan_started_at: datetime) -> Sequence[str]:
    """Return the keys of deletable orders that a complete scan did not list."""
    if not connection.adapter.can_delete_orders:
        return []
    query = _select_deletable_records(connection).where(SyncedOrder.seen_at < scan_started_at)
    return db.session.scalars(query.with_only_columns(SyncedOrder.key)).all()


def record_deletion(connection: Connection, key: str) -> OrderVersion | None:
    """Return the version that cancels the order that `key` no longer finds, if it was deleted.

    It has the last version's `occurred_at`, or for a relay the current time, so that the order wins
    again if it is restored.
    """
    record = db.session.scalar(_select_deletable_records(connection).filter_by(key=key))
    if not (connection.adapter.can_delete_orders and record and record.order_number):
        return None
    version = OrderVersion(
        marketplace=connection.marketplace,
        store_id=connection.store_id,
        original_order_id=record.order_number,
        aliases=() if key == record.order_number else (key,),
        status=OrderStatus.CANCELLED,
        original_status="deleted",
        occurred_at=record.occurred_at,
        placed_at=record.placed_at,
        total_cents=None,
        currency=None,
        deleted=True,
    )
    if connection.adapter.platform.kind is PlatformKind.RELAY:
        relay_id = f"{connection.marketplace}-{key}"
        stored = find_relayed_version(relay_id)
        if stored is None:
            return None
        version = replace(
            stored,
            status=OrderStatus.CANCELLED,
            original_status="deleted",
            occurred_at=clock.now(),
            as_of=None,
            import_id=None,
            deleted=True,
        )
    version = record_versions(connection, {key: version})[key]
    record.digest = None
    return version


def purge_expired_records(now: datetime) -> int:
    expired_ids = select(SyncedOrder.id).where(SyncedOrder.seen_at < now - RECORD_RETENTION)
    return delete_in_batches(SyncedOrder, expired_ids.with_for_update(skip_locked=True))


def _select_deletable_records(connection: Connection) -> Select[SyncedOrder]:
    oldest = clock.now() - connection.adapter.backfill_period + _DELETION_AGE_MARGIN
    query = select_for_account(SyncedOrder).filter_by(connection_id=connection.id)
    return query.where(SyncedOrder.digest.is_not(None), SyncedOrder.placed_at > oldest)


def _get_or_create_records(connection: Connection, keys: Collection[str]) -> dict[str, SyncedOrder]:
    if not keys:
        return {}
    db.session.flush()
    values = {"account_id": connection.account_id, "connection_id": connection.id}
    rows = [values | {"key": key, "seen_at": clock.now()} for key in keys]
    db.session.execute(insert(SyncedOrder).values(rows).on_conflict_do_nothing())
    query = select_for_account(SyncedOrder).filter_by(connection_id=connection.id)
    query = query.where(SyncedOrder.key.in_(list(keys))).execution_options(populate_existing=True)
    return {record.key: record for record in db.session.scalars(query)}


def _compute_digest(content: object) -> str:
    # `ascii`, because a platform's text may contain lone surrogates.
    return hashlib.sha256(ascii(msgspec.to_builtins(content)).encode()).hexdigest()[:32]
