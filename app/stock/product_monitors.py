"""Reconciles a store's stock with its product monitors, which see the same sell-outs.

The product monitor notifies a sell-out. Low stock before and after it is the stock source's to
notify, and the incidents of both form one group.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from datetime import datetime, timedelta

from msgspec.structs import replace

from app.core.db import db
from app.core.tenancy import account_scope, select_for_account
from app.incidents import groups
from app.incidents.models import Incident
from app.monitoring.campaigns.queries import find_expected_discount
from app.monitoring.models import Monitor, Status
from app.monitoring.reasons.storefront import PRODUCT_REMOVED, SOLD_OUT
from app.stock.bulk_items import ItemRow
from app.stock.comparison import StockDiff
from app.stock.incidents import (
    INCIDENT_KIND,
    build_product_subject,
    find_open_stock_incidents,
    group_rows_by_subject,
    load_alerted_rows,
)
from app.stock.models import SourceKind, StockSource
from app.stock.prices import is_sharp_drop
from app.stock.product_pages import get_page_key, list_product_monitors
from app.stock.queries import select_sources
from app.stock.states import UNAVAILABLE_STATES, State, StockChange

# A product monitor may see a restock this long before the stock source finds that it is low.
_MAX_FETCH_LAG = timedelta(hours=1)


def reconcile_changes(source: StockSource, stored_rows: Sequence[ItemRow], diff: StockDiff) -> None:
    """Remove from `diff` the sell-outs that a product monitor notifies, and add low restocks.

    That monitor sees only the whole product, so a single sold-out variation stays in `diff`.
    """
    if source.kind is SourceKind.FEED or source.store_id is None:
        return
    stored_by_key = {row.key: row for row in stored_rows}
    sold_out_rows = [
        row
        for row, change in diff.changes
        if change is StockChange.WORSENED and row.state in UNAVAILABLE_STATES
    ]
    low_rows = [
        row for row in diff.changed_rows if _is_low_restock(stored_by_key.get(row.key), row)
    ]
    if not sold_out_rows and not low_rows:
        return
    monitored_pages = _query_monitored_pages(source.store_id)
    if not monitored_pages:
        return
    current_by_key = stored_by_key | {row.key: row for row in diff.changed_rows}
    sold_out_pages = monitored_pages - _get_buyable_pages(current_by_key.values())
    # A row that was alerted as low stays in its incident, which is updated with no notification.
    # It leaves an incident that is also about other products, as after its monitor was added.
    alerted_pages = {get_page_key(row.url) for row in stored_rows if row.alerted}
    open_subjects = find_open_stock_incidents(source)
    alerted_by_key = {
        row.key: stored_by_key[row.key].alerted
        and (alerted_pages == {page} or build_product_subject(source, page) in open_subjects)
        for row in sold_out_rows
        if (page := get_page_key(row.url)) in sold_out_pages
    }
    diff.changes = [(row, change) for row, change in diff.changes if row.key not in alerted_by_key]
    for row in low_rows:
        if not row.alerted and get_page_key(row.url) in monitored_pages:
            alerted_by_key[row.key], diff.affects_incident = True, True
            diff.changes.append((row, StockChange.WORSENED))
    low_pages = {get_page_key(row.url) for row in low_rows}
    diff.restocked_pages = (monitored_pages & low_pages) - _get_buyable_pages(stored_rows)
    diff.changed_rows = [
        replace(row, alerted=alerted_by_key.get(row.key, row.alerted)) for row in diff.changed_rows
    ]


def _get_buyable_pages(rows: Iterable[ItemRow]) -> set[str]:
    return {
        get_page_key(row.url) for row in rows if row.on_sale and row.state not in UNAVAILABLE_STATES
    }


def accept_monitored_price_drops(
    source: StockSource, stored_rows: Sequence[ItemRow], rows: Collection[ItemRow], now: datetime
) -> list[ItemRow]:
    """Return the `rows` whose new price drop a product monitor notifies, with that price accepted.

    That monitor sees only the product's lowest price.
    """
    dropped_rows = [row for row in rows if row.price_dropped_at == now]
    if not dropped_rows or source.store_id is None:
        return []
    pages, discount = _query_monitored_pages(source.store_id), find_expected_discount(now)
    before, after = _get_min_prices(stored_rows, pages), _get_min_prices(rows, pages)
    return [
        row.accept_price()
        for row in dropped_rows
        if (page := get_page_key(row.url)) in before
        and is_sharp_drop(before[page], after[page], discount)
    ]


def _get_min_prices(rows: Iterable[ItemRow], pages: set[str]) -> dict[str, int]:
    prices: dict[str, int] = {}
    for row in rows:
        if row.price_cents is not None and (page := get_page_key(row.url)) in pages:
            prices[page] = min(row.price_cents, prices.get(page, row.price_cents))
    return prices


def _query_monitored_pages(store_id: int) -> set[str]:
    return {
        get_page_key(monitor.target)
        for monitor in list_product_monitors(store_id)
        if not monitor.is_inactive and monitor.status is not Status.UNKNOWN
    } - {""}


def _is_low_restock(before: ItemRow | None, after: ItemRow) -> bool:
    was_unavailable = before is not None and before.state in UNAVAILABLE_STATES
    is_low = after.state is State.LOW and after.watched and after.on_sale
    return was_unavailable and is_low


def join_product_groups(incidents: Sequence[Incident]) -> None:
    """Receive `incidents_opening`: group a sell-out with a stock incident of that product alone."""
    incidents_by_store = defaultdict(list)
    for incident in incidents:
        if incident.store_id and incident.kind in (INCIDENT_KIND, SOLD_OUT.incident_kind):
            incidents_by_store[incident.account_id, incident.store_id].append(incident)
    for (account_id, store_id), opening in incidents_by_store.items():
        with account_scope(account_id):
            for stock_incident, monitor in _list_single_product_incidents(store_id):
                _join_product_group(stock_incident, monitor, opening)


def _join_product_group(
    stock_incident: Incident, monitor: Monitor, opening: Sequence[Incident]
) -> None:
    latest = select_for_account(Incident).filter_by(
        monitor_id=monitor.id, kind=SOLD_OUT.incident_kind
    )
    product_incident = db.session.scalar(latest.order_by(Incident.opened_at.desc()).limit(1))
    if product_incident is None:
        return
    if resolved_at := product_incident.resolved_at:
        is_related = stock_incident.opened_at - resolved_at <= _MAX_FETCH_LAG
    else:
        is_related = monitor.reason in (SOLD_OUT, PRODUCT_REMOVED)
    if is_related and stock_incident in opening:
        groups.join_group(stock_incident, product_incident)
    elif is_related and product_incident in opening:
        groups.join_group(product_incident, stock_incident)


def _list_single_product_incidents(store_id: int) -> list[tuple[Incident, Monitor]]:
    """Return the open stock incidents about one product page, each with that page's monitor."""
    monitors = {
        get_page_key(monitor.target): monitor for monitor in list_product_monitors(store_id)
    }
    pairs = []
    for source in db.session.scalars(select_sources()).all() if monitors else ():
        if source.store_id != store_id or not (incidents := find_open_stock_incidents(source)):
            continue
        rows_by_subject = group_rows_by_subject(source, load_alerted_rows(source), incidents)
        for subject, incident in incidents.items():
            page_keys = {get_page_key(row.url) for row in rows_by_subject[subject]}
            if len(page_keys) == 1 and (page_key := page_keys.pop()) and page_key in monitors:
                pairs.append((incident, monitors[page_key]))
    return pairs
