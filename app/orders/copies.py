"""Cancels a store's copies of marketplace orders (`OrderVersion.copy_of`), so a sale counts once.

A copy has no number in common with its original. It is cancelled if the marketplace's stored orders
cover its day. Any other copy is the only record of its sale, so it counts.
"""

from collections.abc import Collection, Sequence
from datetime import date, datetime, timedelta
from itertools import batched
from uuid import uuid4

from msgspec.structs import replace
from sqlalchemy import select, text

from app.accounts.permissions import get_current_account
from app.connections.services import select_connections
from app.core import clock
from app.core.db import db
from app.core.tenancy import get_current_account_id, select_for_account
from app.orders import payloads, rollups, upsert
from app.orders.models import (
    IS_CANCELLED_COPY_SQL,
    IS_COPY_SQL,
    InboxEntry,
    Order,
    OrderSource,
)
from app.orders.queries.filters import ONE_DAY, get_period_start, to_local_date
from app.platforms.installed import PLATFORMS
from app.platforms.types import Marketplace, OrderVersion

# A connection has every order since its first, so it also covers a copy made days later.
_CONNECTED_COPY_DELAY = timedelta(days=7)
_COPY_DELAY = timedelta(hours=1)  # a sale just before midnight is copied on the next day
_BATCH_SIZE = 500

_COVERAGE_SQL = text("""
SELECT has_order IS NOT NULL
FROM unnest(CAST(:starts AS timestamptz[]), CAST(:ends AS timestamptz[]))
    WITH ORDINALITY period (since, until, position)
LEFT JOIN LATERAL (
    SELECT true AS has_order FROM orders
    WHERE account_id = :account AND marketplace = :marketplace
        AND placed_at >= since AND placed_at < until
    ORDER BY placed_at LIMIT 1
) first_order ON true ORDER BY position
""")
# The copies that count although their day is covered, or are cancelled although it is not.
_OUTDATED_COPIES_SQL = text(f"""
SELECT versions
FROM unnest(
    CAST(:starts AS timestamptz[]), CAST(:ends AS timestamptz[]), CAST(:coverage AS boolean[])
) day (since, until, is_covered), LATERAL (
    SELECT versions FROM orders
    WHERE account_id = :account AND {IS_COPY_SQL} AND {IS_CANCELLED_COPY_SQL} = (NOT is_covered)
        AND placed_at >= since AND placed_at < until OFFSET 0
) outdated
""")


def cancel_redundant_copies(versions: Sequence[OrderVersion]) -> list[OrderVersion]:
    """Set `deleted` on each copy whose day is covered, and only on those."""
    if not any(version.copy_of for version in versions):
        return list(versions)
    zone = get_current_account().zone
    keys = {
        index: (version.copy_of, to_local_date(version.placed_at, zone))
        for index, version in enumerate(versions)
        if version.copy_of and version.placed_at and not payloads.get_validation_error(version)
    }
    coverage = {
        marketplace: _query_coverage(marketplace, {d for m, d in keys.values() if m == marketplace})
        for marketplace in {marketplace for marketplace, _ in keys.values()}
    }
    updated = list(versions)
    for index, (marketplace, day) in keys.items():
        updated[index] = replace(versions[index], deleted=coverage[marketplace][day])
    return updated


def update_nearby_copies(
    orders: Sequence[OrderVersion], all_sources: Sequence[OrderSource], entry: InboxEntry
) -> None:
    """Update the stored copies whose days `orders` may cover, or covered before `entry`."""
    copied_marketplaces = {
        Marketplace(name)
        for source in all_sources
        if source.received_at
        for name in PLATFORMS[source.marketplace].copied_marketplaces
    }
    for marketplace in copied_marketplaces:
        times = [o.placed_at for o in orders if o.marketplace == marketplace and o.placed_at]
        if times:
            outdated = _query_outdated_copies(marketplace, times)
            _update_stored_copies(outdated, entry.received_at, entry.correlation_id)


def restore_copies(sender: object) -> None:
    """Receive `import_undone`. Count again the copies of orders that the import had brought."""
    rollups.lock_orders()
    query = select_for_account(Order).with_only_columns(Order.versions).where(text(IS_COPY_SQL))
    _update_stored_copies(db.session.scalars(query).all(), clock.now(), uuid4().hex)


def _query_coverage(marketplace: Marketplace, days: Collection[date]) -> dict[date, bool]:
    """Return whether the orders of `marketplace` cover each of `days`."""
    connections = select_connections().filter_by(marketplace=marketplace)
    is_connected = db.session.scalar(select(connections.exists()))
    delay = _CONNECTED_COPY_DELAY if is_connected else _COPY_DELAY
    parameters = _build_day_parameters(days, delay) | {"marketplace": str(marketplace)}
    return dict(zip(days, db.session.scalars(_COVERAGE_SQL, parameters), strict=True))


def _query_outdated_copies(marketplace: Marketplace, times: Sequence[datetime]) -> Sequence[str]:
    """Return `Order.versions` of the outdated copies that an order at one of `times` affects."""
    zone = get_current_account().zone
    days = {
        day + ONE_DAY * offset
        for day in {to_local_date(placed_at, zone) for placed_at in times}
        for offset in range(_CONNECTED_COPY_DELAY.days + 1)
    }
    coverage = _query_coverage(marketplace, days)
    parameters = _build_day_parameters(coverage) | {"coverage": list(coverage.values())}
    return db.session.scalars(_OUTDATED_COPIES_SQL, parameters).all()


def _build_day_parameters(
    days: Collection[date], delay: timedelta = timedelta()
) -> dict[str, object]:
    """Return the bounds of each of `days`, with its start moved back by `delay`."""
    zone = get_current_account().zone
    return {
        "account": get_current_account_id(),
        "starts": [get_period_start(day, zone) - delay for day in days],
        "ends": [get_period_start(day + ONE_DAY, zone) for day in days],
    }


def _update_stored_copies(
    stored_versions: Sequence[str], received_at: datetime, correlation_id: str
) -> None:
    for batch in batched(stored_versions, _BATCH_SIZE):
        versions = [version for payload in batch for version in payloads.decode_versions(payload)]
        pairs = zip(versions, cancel_redundant_copies(versions), strict=True)
        replacements = {old: new for old, new in pairs if old != new}
        upsert.replace_versions(replacements, received_at, correlation_id)
