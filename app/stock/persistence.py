"""Saves a stock snapshot, in the caller's transaction and account scope.

A store's connection replaces its storefront source. Both use the same item keys.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec.structs import replace
from sqlalchemy import Select, select

from app.core import clock
from app.core.db import db
from app.core.tenancy import account_scope, all_accounts, select_for_account, try_lock_account
from app.monitoring.campaigns.queries import find_expected_discount
from app.monitoring.models import Monitor
from app.platforms.types import StockLevel
from app.stock import bulk_items, incidents, product_monitors
from app.stock.comparison import StockDiff, compare_levels
from app.stock.health.services import reconcile_catalogue
from app.stock.models import SourceKind, StockItem, StockSource
from app.stock.pictures.services import sync_pictures
from app.stock.queries import load_rules, lock_stock
from app.stock.signals import stock_changed
from app.stock.summary import list_outdated_account_ids, refresh_summary


def save_levels(source: StockSource, levels: Iterable[StockLevel], now: datetime) -> StockDiff:
    lock_stock()
    stored_rows = bulk_items.load_rows(StockItem.source_id == source.id)
    diff = compare_levels(
        source.id,
        stored_rows,
        levels,
        load_rules(),
        now,
        find_expected_discount(now),
        source.complete,
    )
    product_monitors.reconcile_changes(source, stored_rows, diff)
    reconcile_catalogue(source, stored_rows, diff, now)
    incidents.reopen_stock_incidents(source, stored_rows, now)
    bulk_items.save_rows(diff.changed_rows)
    bulk_items.delete_rows(source.id, diff.removed_keys)
    if diff.affects_incident:
        incidents.update_stock_incidents(source, diff.changes, now, diff.restocked_pages)
    return diff


def publish_changes(source: StockSource, diff: StockDiff) -> None:
    """Update the data derived from the items. Call it after the source's freshness is updated."""
    refresh_summary(diff.affected_codes)
    if diff.affects_pictures:
        sync_pictures()
    if diff.changed_rows or diff.removed_keys:
        db.session.flush()
        stock_changed.send(source)


def reset_source(source: StockSource, now: datetime) -> None:
    """Delete the source's items and close its incidents, so the next fetch is a baseline."""
    lock_stock()
    bulk_items.delete_rows(source.id)
    incidents.close_source_incidents(source, now)
    source.read_at = source.fresh_until = source.changed_at = None
    source.failure = source.failing_since = source.health = None
    source.changes = source.max_unchanged_seconds = source.failures = 0
    source.frozen, source.complete, source.max_page_size = False, True, 0
    refresh_summary()


def refresh_outdated_summaries() -> int:
    """Rebuild the summaries of accounts whose sources changed or became stale. Commits."""
    with all_accounts():
        account_ids = list_outdated_account_ids(clock.now())
    db.session.commit()
    for account_id in account_ids:
        with account_scope(account_id):
            if try_lock_account("stock"):
                refresh_summary()
            db.session.commit()
    return len(account_ids)


def replace_public_sources(store_id: int, now: datetime) -> None:
    """Mark the store's storefront sources as replaced by its connection."""
    unlocked_sources = select_public_sources(store_id).with_for_update(skip_locked=True)
    for source in db.session.scalars(unlocked_sources).all():
        mark_replaced(source, now)


def mark_replaced(source: StockSource, now: datetime) -> None:
    if not source.replaced:
        source.replaced = True
        reset_source(source, now)


def has_items(source: StockSource) -> bool:
    return (
        db.session.scalar(select_for_account(StockItem).filter_by(source_id=source.id).limit(1))
        is not None
    )


def select_public_sources(store_id: int) -> Select[StockSource]:
    monitors = select(Monitor.id).filter_by(store_id=store_id)
    public = select_for_account(StockSource).filter_by(kind=SourceKind.STOREFRONT, replaced=False)
    return public.where(StockSource.monitor_id.in_(monitors))


def copy_public_baseline(source: StockSource, levels: Sequence[StockLevel], now: datetime) -> None:
    """Seed a connection's `source` from the storefront's rows, so no change is lost or repeated."""
    assert source.store_id
    fresh_sources = select_public_sources(source.store_id).where(StockSource.is_fresh(now))
    public = db.session.scalar(fresh_sources.order_by(StockSource.id).limit(1))
    if public is None:
        return
    in_stock_by_key = {level.key: level.in_stock for level in levels}
    baseline = [
        replace(row, source_id=source.id, title="")  # the snapshot supplies the title
        for row in bulk_items.load_rows(StockItem.source_id == public.id)
        # Skip uncounted items that are still in stock: a first quantity is not a decrease.
        if row.key in in_stock_by_key
        and not (row.availability == (None, True) and in_stock_by_key[row.key])
    ]
    bulk_items.save_rows(baseline)
    if any(row.alerted for row in baseline):
        _move_incidents(public, source)


def _move_incidents(public: StockSource, source: StockSource) -> None:
    open_subjects = incidents.find_open_stock_incidents(source)
    for subject, incident in incidents.find_open_stock_incidents(public).items():
        suffix = subject.removeprefix(incidents.build_subject(public))
        if (new_subject := incidents.build_subject(source) + suffix) not in open_subjects:
            incident.subject, incident.monitor_id = new_subject, None
            incident.path = incidents.build_source_path(source)
