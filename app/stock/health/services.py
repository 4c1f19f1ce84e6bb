"""Applies fetches and acknowledgements to a source's health. Writers hold `lock_stock`."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from flask_babel import gettext as _
from msgspec.structs import replace

from app.accounts import audit
from app.core import clock
from app.core.db import db
from app.stock import bulk_items, product_monitors
from app.stock.bulk_items import ItemRow
from app.stock.comparison import StockDiff
from app.stock.health import rules
from app.stock.health.fetch import HealthFetch
from app.stock.health.incidents import HealthIncidents
from app.stock.health.state import Observation, load_state, save_state
from app.stock.models import StockItem, StockSource
from app.stock.queries import lock_stock
from app.stock.summary import refresh_summary


def record_report(source: StockSource, health_fetch: HealthFetch) -> None:
    """Store the fetched report. `reconcile_catalogue` or `reconcile_stored_rows` must follow."""
    state, connection = load_state(source), source.connection
    state.report = health_fetch.report
    if connection and connection.auth_failed_at:
        error_code = (connection.last_error or "").partition(":")[0]
        if error_code in health_fetch.support.suspension_error_codes:
            state.report.suspension = Observation(True, connection.auth_failed_at)
    save_state(source, state)


def reconcile_catalogue(
    source: StockSource, stored_rows: Sequence[ItemRow], diff: StockDiff, now: datetime
) -> None:
    """Add the stopped listings to `diff`, and update the health incidents."""
    stored_by_key = {row.key: row for row in stored_rows}
    rows_by_key = stored_by_key | {row.key: row for row in diff.changed_rows}
    for key in diff.removed_keys:
        del rows_by_key[key]
    rows = rows_by_key.values()
    overrides: dict[str, ItemRow] = {}

    def override_rows(new_rows: Sequence[ItemRow]) -> None:
        for row in new_rows:
            rows_by_key[row.key] = overrides[row.key] = row

    override_rows(product_monitors.accept_monitored_price_drops(source, stored_rows, rows, now))
    if source.is_marketplace:
        override_rows(rules.mark_stopped_listings(stored_by_key, rows, now))
        override_rows(rules.expire_stops(rows, now))
    if overrides:
        diff.changed_rows = list(({row.key: row for row in diff.changed_rows} | overrides).values())
        diff.changes = [
            (row, change) for row, change in diff.changes if not rows_by_key[row.key].stopped_at
        ]
        diff.affects_incident = True
    _reconcile_incidents(source, rows, stored_by_key, now, is_fetched=True)


def reconcile_stored_rows(source: StockSource, now: datetime) -> None:
    """Update the health incidents after a failed fetch, a rule edit or an acknowledgement."""
    rows = bulk_items.load_rows(StockItem.source_id == source.id)
    _reconcile_incidents(source, rows, {}, now, is_fetched=False)


def _reconcile_incidents(
    source: StockSource,
    rows: Collection[ItemRow],
    before_by_key: Mapping[str, ItemRow],
    now: datetime,
    is_fetched: bool,
) -> None:
    state = load_state(source)
    incidents = HealthIncidents(source, state, now)
    resumed_rows = [
        (before, row)
        for row in rows
        if (before := before_by_key.get(row.key))
        and (before.stopped_at or before.price_dropped_at)
        and row.is_offered
    ]
    if source.is_marketplace:
        previous_buyable_count = state.buyable_count or 0
        if is_fetched or state.buyable_count is not None:
            state.buyable_count, state.stopped_count = rules.count_listings(rows)
        incidents.reconcile_listings(
            [row for row in rows if row.stopped_at],
            has_resumed=any(before.stopped_at for before, _row in resumed_rows),
            has_more_buyable=(state.buyable_count or 0) > previous_buyable_count,
        )
        incidents.reconcile_metrics()
        incidents.reconcile_penalties()
        incidents.reconcile_claims()
    incidents.reconcile_prices(
        rows,
        has_recovered=any(
            before.price_dropped_at and not row.price_dropped_at for before, row in resumed_rows
        ),
    )
    save_state(source, state)


def acknowledge_stops(source: StockSource, until: datetime, listing_key: str | None) -> None:
    """Accept as intentional the stops up to `until`: of one listing, or of all if it is None."""
    lock_stock()
    rows = bulk_items.load_rows(StockItem.source_id == source.id, StockItem.stopped_at <= until)
    _save_acknowledged_rows(
        source,
        [replace(row, stopped_at=None) for row in rows if listing_key in (None, row.listing_key)],
    )


def acknowledge_price_drops(source: StockSource, until: datetime, item_key: str | None) -> None:
    """Make the prices that dropped up to `until` the baseline: of one item, or of all if None."""
    lock_stock()
    rows = bulk_items.load_rows(
        StockItem.source_id == source.id, StockItem.price_dropped_at <= until
    )
    _save_acknowledged_rows(
        source, [row.accept_price() for row in rows if item_key in (None, row.key)]
    )


def _save_acknowledged_rows(source: StockSource, rows: Sequence[ItemRow]) -> None:
    if not rows:
        return
    db.session.refresh(source)
    bulk_items.save_rows(rows)
    refresh_summary({row.code for row in rows})
    reconcile_stored_rows(source, clock.now())
    audit.record_action(
        "stock.changes_accepted",
        lambda: _("Said that changes on %(name)s were on purpose", name=source.name),
        source.id,
        item_count=len(rows),
    )
