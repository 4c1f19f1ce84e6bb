"""Edits threshold rules and requests stock fetches.

A rule edit re-evaluates the affected items immediately and sends no notification.
"""

from collections.abc import Callable, Sequence
from typing import Any

from flask_babel import gettext as _
from flask_babel import ngettext
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Select, select

from app.accounts import audit
from app.connections.models import Connection
from app.core import clock
from app.core.db import db, match_any_value
from app.core.errors import ServiceError
from app.core.tenancy import get_current_account_id, select_for_account
from app.core.text import to_single_line
from app.core.work.queue import Task, enqueue_after_commit
from app.platforms.registry import ADAPTERS
from app.stock import bulk_items, incidents, states
from app.stock.health.services import reconcile_stored_rows
from app.stock.models import (
    MAX_SKU_LENGTH,
    PUBLIC_PROVIDER,
    SourceKind,
    StockItem,
    StockRule,
    StockSettings,
    StockSource,
    normalize_sku,
)
from app.stock.queries import (
    DEFAULT_ITEM_RULE,
    ItemRule,
    get_default_threshold,
    load_rules,
    lock_stock,
)
from app.stock.summary import refresh_summary

MAX_THRESHOLD = 1_000_000
# `LeaseRunner` claims rows for 10 minutes, and the last fetch that it starts may take 30.
_TASK_TIMEOUT_SECONDS = 45 * 60


def set_default_threshold(threshold: int) -> None:
    _validate_threshold(threshold, "default_threshold")
    lock_stock()
    max_threshold = max(threshold, get_default_threshold())
    settings = db.session.scalar(select_for_account(StockSettings)) or StockSettings(
        account_id=get_current_account_id()
    )
    settings.default_threshold = threshold
    db.session.add(settings)
    _reevaluate_items(StockItem.threshold.is_(None), StockItem.quantity <= max_threshold)
    audit.record_action(
        "stock.default_changed",
        lambda: _("Set low stock to %(count)d or fewer", count=threshold),
        default_threshold=threshold,
    )


def set_rule_for_sku(sku: str, threshold: int | None, watched: bool) -> StockRule:
    """The SKU need not be listed anywhere yet."""
    if not normalize_sku(sku):
        raise ServiceError(_("Fill this in."), "sku")
    sku = to_single_line(sku, MAX_SKU_LENGTH)
    return _set_rule(normalize_sku(sku), sku, sku, threshold, watched)


def set_rule_for_item(item: StockItem, threshold: int | None, watched: bool) -> None:
    _set_rule(item.code, item.sku, item.title, threshold, watched)
    db.session.refresh(item)


def _set_rule(
    code: str, sku: str | None, name: str, threshold: int | None, watched: bool
) -> StockRule:
    _validate_threshold(threshold or 0, "threshold")
    lock_stock()
    rule = _save_rule(code, sku, threshold, watched)
    _reevaluate_items(StockItem.code == code)
    audit.record_action(
        "stock.rule_changed",
        lambda: _("Changed how the stock of %(name)s is watched", name=name),
        sku=sku,
        threshold=threshold,
        watched=watched,
    )
    return rule


def _save_rule(code: str, sku: str | None, threshold: int | None, watched: bool) -> StockRule:
    existing_rule = db.session.scalar(select_for_account(StockRule).filter_by(code=code))
    rule = existing_rule or StockRule(account_id=get_current_account_id(), code=code)
    rule.sku, rule.threshold, rule.watched = sku, threshold, watched
    if (threshold, watched) != DEFAULT_ITEM_RULE:
        db.session.add(rule)
    elif existing_rule:
        db.session.delete(existing_rule)
    return rule


def set_thresholds(items: Sequence[StockItem], threshold: int | None) -> None:
    """Set the threshold of the SKUs of `items`. None restores the account's default."""
    _validate_threshold(threshold or 0, "threshold")
    _update_rules(items, lambda rule: (threshold, rule[1]), threshold=threshold)


def set_watched(items: Sequence[StockItem], watched: bool) -> None:
    _update_rules(items, lambda rule: (rule[0], watched), watched=watched)


def _update_rules(
    items: Sequence[StockItem], update_rule: Callable[[ItemRule], ItemRule], **audit_details: Any
) -> None:
    lock_stock()
    rules, skus_by_code = load_rules(), {item.code: item.sku for item in items}
    for code, sku in skus_by_code.items():
        _save_rule(code, sku, *update_rule(rules.get_rule(code)))
    _reevaluate_items(match_any_value(StockItem.code, skus_by_code))
    audit.record_action(
        "stock.rules_changed",
        lambda: ngettext(
            "Changed how the stock of %(num)d product is watched",
            "Changed how the stock of %(num)d products is watched",
            len(skus_by_code),
        ),
        skus=list(skus_by_code.values()),
        **audit_details,
    )


def _validate_threshold(threshold: int, field: str) -> None:
    if not 0 <= threshold <= MAX_THRESHOLD:
        message = _("Use a number from %(least)d to %(most)d.", least=0, most=MAX_THRESHOLD)
        raise ServiceError(message, field)


def _reevaluate_items(*where: ColumnElement[bool]) -> None:
    rules, now = load_rules(), clock.now()
    changed_rows, affected_source_ids = [], set()
    for before in bulk_items.load_rows(*where):
        item_threshold, watched = rules.get_rule(before.code)
        level = states.classify_level(
            before.quantity, before.in_stock, rules.resolve_threshold(item_threshold)
        )
        item_state = states.apply_rule_change(before.item_state, level, watched, now)
        after = replace(before.replace_state(item_state), threshold=item_threshold, watched=watched)
        if after != before:
            changed_rows.append(after)
        is_in_health_incident = before.stopped_at or before.price_dropped_at
        if after.alerted != before.alerted or (is_in_health_incident and watched != before.watched):
            affected_source_ids.add(after.source_id)
    bulk_items.save_rows(changed_rows)
    refresh_summary({row.code for row in changed_rows})
    for source in db.session.scalars(
        select_for_account(StockSource)
        .where(StockSource.id.in_(affected_source_ids))
        .execution_options(populate_existing=True)
    ).all():
        incidents.update_stock_incidents(source, (), now)
        if not (source.monitor and source.monitor.is_inactive):
            reconcile_stored_rows(source, now)


def build_fetch_task(provider: str) -> Task:
    """Build the task on a separate queue, so that a large catalogue never delays order sync."""
    if provider == PUBLIC_PROVIDER:
        return Task(
            "stock.fetch_stock",
            "sync-stock",
            "Read stock for monitors",
            (PUBLIC_PROVIDER,),
            _TASK_TIMEOUT_SECONDS,
        )
    description = f"Read stock from {ADAPTERS[provider].name}"
    return Task(
        "stock.fetch_stock",
        f"sync-{provider}-stock",
        description,
        (str(provider),),
        _TASK_TIMEOUT_SECONDS,
    )


def request_monitor_fetch(monitor_id: int, kind: SourceKind) -> None:
    _request_fetch(kind, PUBLIC_PROVIDER, monitor_id=monitor_id)


def request_connection_fetch(connection: Connection) -> None:
    if connection.adapter.platform.has_stock_api:
        _request_fetch(SourceKind.CONNECTION, connection.marketplace, connection_id=connection.id)


def select_connected_sources(store_id: int) -> Select[StockSource]:
    """Select the store's working connection sources, which replace its storefront source."""
    authorized_connections = select(Connection.id).filter_by(store_id=store_id, auth_failed_at=None)
    return select_for_account(StockSource).where(
        StockSource.connection_id.in_(authorized_connections), StockSource.fresh_until > clock.now()
    )


def _request_fetch(kind: SourceKind, provider: str, **owner: int) -> None:
    """Make the source due, creating it if needed.

    Skips locked rows, because blocking here would delay every check in the calling check runner.
    """
    source_query = select_for_account(StockSource).filter_by(**owner)
    unleased_query = source_query.filter_by(lease=None).with_for_update(
        skip_locked=True, key_share=True
    )
    source = db.session.scalar(unleased_query.execution_options(populate_existing=True))
    if source is None:
        if db.session.scalar(source_query):
            return
        source = StockSource(
            account_id=get_current_account_id(), kind=kind, provider=provider, **owner
        )
        db.session.add(source)
    source.due_at = min(source.due_at or clock.now(), clock.now())
    enqueue_after_commit(build_fetch_task(provider))
