"""Maintains the incidents about a source's low, sold-out and missing SKUs.

A product that has a product monitor gets its own incident, so that it can share a group with that
monitor's incidents. All other SKUs of the source share one.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from enum import StrEnum
from hashlib import sha256

from flask_babel import gettext as _
from flask_babel import ngettext
from sqlalchemy import func, select

from app.core.db import db, match_any_value
from app.core.i18n import localize_text
from app.core.tenancy import account_scope, all_accounts, select_for_account
from app.core.text import to_single_line
from app.core.urls import build_path
from app.incidents import services as incidents
from app.incidents.models import LOW_RESTOCK_EVIDENCE, Incident, IncidentEventType
from app.stock import bulk_items
from app.stock.bulk_items import ItemRow
from app.stock.models import SourceKind, StockItem, StockSource
from app.stock.product_pages import get_page_key, list_product_monitors
from app.stock.states import State, StockChange

INCIDENT_KIND = "stock"
MAX_NAMED_ITEMS = 5


class HealthKind(StrEnum):
    """The incident kinds of `app.stock.health`. They have the subject of the stock incident."""

    CANNOT_SELL = "marketplace"
    LISTING = "listing"
    PRICE = "price"
    REPUTATION = "reputation"
    PENALTY = "penalty"
    CLAIM = "claim"


_ALL_KINDS = (INCIDENT_KIND, *(kind.value for kind in HealthKind))


def build_subject(source: StockSource, is_freshness: bool = False) -> str:
    return f"stock:{source.id}:data" if is_freshness else f"stock:{source.id}"


def build_source_path(source: StockSource) -> str:
    return build_path("stock.list_items", source_id=source.id)


def find_open_stock_incidents(source: StockSource) -> dict[str, Incident]:
    """Return the source's open incidents about stock levels, by subject."""
    subject = build_subject(source)
    query = incidents.select_open_incidents().where(
        Incident.kind == INCIDENT_KIND,
        (Incident.subject == subject) | Incident.subject.startswith(f"{subject}:product:"),
    )
    return {incident.subject: incident for incident in db.session.scalars(query)}


def build_product_subject(source: StockSource, page_key: str) -> str:
    return f"{build_subject(source)}:product:{sha256(page_key.encode()).hexdigest()[:16]}"


def group_rows_by_subject(
    source: StockSource,
    rows: Iterable[ItemRow],
    open_subjects: Collection[str],
    worsened_keys: Collection[str] = (),
) -> defaultdict[str, list[ItemRow]]:
    """Assign `rows` to incidents. Adding or deleting a monitor moves no row between open ones."""
    shared_subject, rows_by_subject = build_subject(source), defaultdict(list)
    monitors = list_product_monitors(source.store_id) if source.store_id else ()
    monitored_pages = {get_page_key(monitor.target) for monitor in monitors} - {""}
    for row in rows:
        page_key = get_page_key(row.url)
        product_subject = build_product_subject(source, page_key)
        is_unassigned = row.key in worsened_keys or shared_subject not in open_subjects
        has_own_incident = product_subject in open_subjects or (
            is_unassigned and page_key in monitored_pages
        )
        rows_by_subject[product_subject if has_own_incident else shared_subject].append(row)
    return rows_by_subject


def load_alerted_rows(source: StockSource) -> list[ItemRow]:
    return bulk_items.load_rows(StockItem.source_id == source.id, StockItem.alerted.is_(True))


def list_covered_incident_ids(codes: Collection[str]) -> list[int]:
    """Return the ids of the open stock incidents whose alerted SKUs are all in `codes`."""
    query = incidents.select_open_incidents().where(Incident.kind == INCIDENT_KIND)
    ids_by_subject = dict(
        db.session.execute(query.with_only_columns(Incident.subject, Incident.id)).all()
    )
    is_covered = match_any_value(StockItem.code, codes)
    alerted = select_for_account(StockItem).where(StockItem.alerted)
    source_ids = alerted.with_only_columns(StockItem.source_id).where(is_covered)
    sources = {
        source.id: source
        for source in db.session.scalars(
            select_for_account(StockSource).where(StockSource.id.in_(source_ids))
        )
    }
    keys = StockItem.source_id, StockItem.url
    pages = alerted.with_only_columns(*keys, func.bool_and(is_covered)).group_by(*keys)
    is_covered_by_subject: defaultdict[str, bool] = defaultdict(lambda: True)
    for source_id, url, is_page_covered in db.session.execute(
        pages.where(StockItem.source_id.in_(sources))
    ):
        subject = build_product_subject(sources[source_id], get_page_key(url))
        if subject not in ids_by_subject:
            subject = build_subject(sources[source_id])
        is_covered_by_subject[subject] &= is_page_covered
    return [id_ for subject, id_ in ids_by_subject.items() if is_covered_by_subject.get(subject)]


def update_stock_incidents(
    source: StockSource,
    changes: Sequence[tuple[ItemRow, StockChange]],
    now: datetime,
    restocked_pages: Collection[str] = (),
) -> None:
    """Sync the incidents with the alerted rows. Empty `changes` (a rule edit) notifies nobody.

    `restocked_pages` has the keys of the monitored pages whose restock left them low.
    """
    open_incidents = find_open_stock_incidents(source)
    change_by_key = {row.key: change for row, change in changes}
    worsened_keys = {key for key, change in change_by_key.items() if change is StockChange.WORSENED}
    rows = {row.key: row for row, _change in changes}
    rows |= {row.key: row for row in load_alerted_rows(source)}
    rows_by_subject = group_rows_by_subject(source, rows.values(), open_incidents, worsened_keys)
    restocked_subjects = {build_product_subject(source, page) for page in restocked_pages}
    for subject in sorted({*open_incidents, *rows_by_subject}):
        subject_rows = rows_by_subject[subject]
        incident = _update_incident(
            source,
            subject,
            open_incidents.get(subject),
            [row for row in subject_rows if row.alerted],
            [(row, change_by_key[row.key]) for row in subject_rows if row.key in change_by_key],
            now,
        )
        if incident and subject in restocked_subjects:
            text = localize_text(lambda: _("It is back in stock, but the stock is still low."))
            entry = incidents.TimelineEntry(IncidentEventType.NOTE, now, text, LOW_RESTOCK_EVIDENCE)
            incidents.add_timeline_entry(incident, entry)


def _update_incident(
    source: StockSource,
    subject: str,
    incident: Incident | None,
    alerted_rows: list[ItemRow],
    changes: Sequence[tuple[ItemRow, StockChange]],
    now: datetime,
) -> Incident | None:
    """Open, update or end the incident of `subject`, and return it if it is open afterwards."""
    restocked_rows = [row for row, change in changes if change is StockChange.RESTOCKED]
    has_worsened = any(change is StockChange.WORSENED for _row, change in changes)
    if alerted_rows and (incident or has_worsened):
        details = _build_details(source, subject, alerted_rows, restocked_rows)
        if incident is None:
            return incidents.open_incident(details, now)
        incidents.update_incident(
            incident, details, now, notify=has_worsened or bool(restocked_rows)
        )
        return incident
    if incident and changes:
        recovered_rows = [row for row, _change in changes]
        incidents.resolve_incident(
            incident, now, localize_text(lambda: _format_restocked(recovered_rows))
        )
    elif incident:
        close_incident(incident, now)
    return None


def reopen_stock_incidents(
    source: StockSource, stored_rows: Sequence[ItemRow], now: datetime
) -> None:
    """Open incidents for alerted `stored_rows` that have none, as after a monitor's pause."""
    if not (alerted_rows := [row for row in stored_rows if row.alerted]):
        return
    open_incidents = find_open_stock_incidents(source)
    for subject, rows in group_rows_by_subject(source, alerted_rows, open_incidents).items():
        if subject not in open_incidents:
            details = _build_details(source, subject, rows, [])
            started_at = min(row.since for row in rows)
            incidents.open_incident(replace(details, started_at=started_at), now)


def close_source_incidents(source: StockSource, now: datetime) -> None:
    subject = build_subject(source)
    query = incidents.select_open_incidents().where(
        Incident.kind.in_(_ALL_KINDS),
        (Incident.subject == subject) | Incident.subject.startswith(f"{subject}:"),
    )
    for incident in db.session.scalars(query).all():
        close_incident(incident, now)


def close_orphaned_incidents(now: datetime) -> int:
    """Close, in every account, the stock incidents whose source was deleted. Commits."""
    source_query = select(StockSource.id).where(
        StockSource.account_id == Incident.account_id,
        func.concat(StockSource.id) == func.split_part(Incident.subject, ":", 2),
    )
    stock_filters = Incident.kind.in_(_ALL_KINDS), Incident.subject.startswith("stock:")
    with all_accounts():
        query = select(Incident).where(
            *stock_filters, Incident.resolved_at.is_(None), ~source_query.exists()
        )
        orphans = db.session.scalars(query).all()
    for incident in orphans:
        with account_scope(incident.account_id):
            close_incident(incident, now)
            db.session.commit()
    return len(orphans)


def close_incident(incident: Incident, now: datetime) -> None:
    message = localize_text(lambda: _("Closed, because what we watch has changed."))
    incidents.close_unwatched_incident(incident, now, message)


def _build_details(
    source: StockSource, subject: str, alerted_rows: list[ItemRow], restocked_rows: list[ItemRow]
) -> incidents.IncidentDetails:
    """Describe all `alerted_rows`, newest first: a deferred alert shows only the latest text."""
    alerted_rows.sort(key=lambda row: (-row.since.timestamp(), row.search))
    groups: dict[State, list[ItemRow]] = {}
    for row in alerted_rows:
        groups.setdefault(row.state, []).append(row)

    def format_cause() -> str:
        parts = [_format_restocked(restocked_rows)] if restocked_rows else []
        return " ".join(
            parts + [_format_state_group(state, group) for state, group in groups.items()]
        )

    return incidents.IncidentDetails(
        kind=INCIDENT_KIND,
        subject=subject,
        title=localize_text(lambda: _format_title(source, groups)),
        cause=localize_text(format_cause),
        advice=localize_text(
            lambda: _("Restock, or open Stock to stop watching what you no longer sell.")
        ),
        store_id=source.store_id,
        monitor_id=source.monitor_id,
        path=build_source_path(source),
    )


def _format_title(source: StockSource, groups: dict[State, list[ItemRow]]) -> str:
    first_group = next(iter(groups.values()))
    if len(groups) == len(first_group) == 1:
        title = _format_single_item(first_group[0].state, to_single_line(first_group[0].title, 80))
    else:
        title = ", ".join(
            _format_item_count(state, len(groups[state])) for state in State if state in groups
        )
    return title if source.kind is SourceKind.STOREFRONT else f"{title} · {source.name}"


def _format_single_item(state: State, product: str) -> str:
    if state is State.OUT:
        return _("%(product)s is out of stock", product=product)
    if state is State.LOW:
        return _("%(product)s is running low", product=product)
    return _("%(product)s is no longer listed", product=product)


def _format_item_count(state: State, count: int) -> str:
    if state is State.OUT:
        return ngettext("%(num)d product out of stock", "%(num)d products out of stock", count)
    if state is State.LOW:
        return ngettext("%(num)d product running low", "%(num)d products running low", count)
    return ngettext("%(num)d product no longer listed", "%(num)d products no longer listed", count)


def _format_state_group(state: State, group: list[ItemRow]) -> str:
    if state is State.OUT:
        return _("Out of stock: %(products)s.", products=_format_item_names(group))
    if state is State.LOW:
        return _("Running low: %(products)s.", products=_format_item_names(group))
    return _("No longer listed: %(products)s.", products=_format_item_names(group))


def _format_restocked(group: list[ItemRow]) -> str:
    return _("Restocked: %(products)s.", products=_format_item_names(group))


def _format_item_names(group: list[ItemRow]) -> str:
    names, omitted_count = (
        "; ".join(map(_format_item_name, group[:MAX_NAMED_ITEMS])),
        len(group) - MAX_NAMED_ITEMS,
    )
    return (
        _("%(products)s and %(more)d more", products=names, more=omitted_count)
        if omitted_count > 0
        else names
    )


def _format_item_name(row: ItemRow) -> str:
    notes = [to_single_line(row.sku, 30)] if row.sku and row.sku != row.title else []
    if row.state is State.LOW and row.quantity:
        notes.append(ngettext("%(num)d left", "%(num)d left", row.quantity))
    title = to_single_line(row.title, 60)
    return f"{title} ({', '.join(notes)})" if notes else title
