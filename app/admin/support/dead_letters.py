"""Lists and replays dead letters across accounts: unsaved orders and unsent deliveries."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from flask_babel import gettext as _
from flask_babel import ngettext
from sqlalchemy import ColumnElement, Row, Select, func, select

from app.accounts import audit
from app.accounts.models import Account
from app.admin.support.queries import ACTIVE_ACCOUNT_FILTER
from app.alerts.models import Delivery
from app.alerts.outbox import deliveries
from app.alerts.outbox.deliveries import lock_deliveries
from app.alerts.policy import DeliveryReason
from app.core import clock
from app.core.db import db
from app.core.tenancy import account_scope, all_accounts
from app.orders import dead_letters as order_dead_letters
from app.orders import payloads
from app.orders.models import InboxEntry
from app.orders.sync.ingestion import NOT_FETCHED

MAX_REPLAY_BATCH_SIZE = 500

_ACTIVE_ACCOUNT_IDS = select(Account.id).where(ACTIVE_ACCOUNT_FILTER)


def format_order_cause(cause: str | None) -> str:
    internal_messages = {
        "kept_failing": _("Saving it kept failing."),
        "unreadable": _("We could not read what the marketplace sent."),
        NOT_FETCHED: _("The marketplace would not give us its details."),
        "worker_died": _("The worker stopped each time that it tried."),
    }
    return str(
        payloads.ERROR_MESSAGES.get(cause or "") or internal_messages.get(cause or "") or cause
    )


def select_dead_deliveries(cause: str | None = None, source: str | None = None) -> Select[Delivery]:
    filters = {"reason": cause, "channel_kind": source}
    query = select(Delivery).filter_by(**{name: value for name, value in filters.items() if value})
    return query.where(deliveries.IS_DEAD_LETTER, Delivery.account_id > 0).order_by(
        Delivery.id.desc()
    )


def count_deliveries_by_cause() -> Sequence[Row[*tuple[Any, ...]]]:
    """Return rows of cause, channel kind, dead letter count, account count and newest time."""
    keys = Delivery.reason, Delivery.channel_kind
    aggregates = (
        func.count(),
        func.count(Delivery.account_id.distinct()),
        func.max(Delivery.created_at),
    )
    query = (
        select_dead_deliveries()
        .with_only_columns(*keys, *aggregates)
        .group_by(*keys)
        .order_by(None)
    )
    return db.session.execute(query.order_by(func.count().desc(), *keys)).all()


def replay_orders(selection: Select[InboxEntry]) -> int:
    """Replay the oldest `MAX_REPLAY_BATCH_SIZE` rows of `selection`, and return the count."""
    with all_accounts():
        result = db.session.execute(
            _select_oldest_batch(selection, InboxEntry).with_for_update(skip_locked=True)
        )
        account_ids_by_id = dict(result.all())
        replayed_count = order_dead_letters.replay_dead_letters(
            order_dead_letters.select_dead_letters().where(InboxEntry.id.in_(account_ids_by_id))
        )
    for account_id, order_count in Counter(account_ids_by_id.values()).items():
        with account_scope(account_id):
            _audit_order_replay(order_count)
    return replayed_count


def replay_deliveries(selection: Select[Delivery]) -> int:
    """Replay the oldest `MAX_REPLAY_BATCH_SIZE` rows of `selection`, and return the count.

    The later deliveries of the same incidents are replayed with them.
    """
    with all_accounts():
        account_ids_by_id = dict(
            db.session.execute(_select_oldest_batch(selection, Delivery)).all()
        )
    replayed_count, now = 0, clock.now()
    for account_id in sorted(set(account_ids_by_id.values())):
        delivery_filter = Delivery.id.in_(
            [id_ for id_, owner_id in account_ids_by_id.items() if owner_id == account_id]
        )
        with account_scope(account_id):
            replayed_count += _replay_account_deliveries(now, replayed_count, delivery_filter)
    return replayed_count


def _select_oldest_batch(
    selection: Select[Any], model: type[InboxEntry | Delivery]
) -> Select[int, int]:
    query = (
        selection.with_only_columns(model.id, model.account_id).order_by(None).order_by(model.id)
    )
    return query.where(model.account_id.in_(_ACTIVE_ACCOUNT_IDS)).limit(MAX_REPLAY_BATCH_SIZE)


def _replay_account_deliveries(
    now: datetime, start_index: int, delivery_filter: ColumnElement[bool]
) -> int:
    """Stagger the due times, so that a provider that has just recovered receives no burst."""
    if not lock_deliveries(deliveries.IS_DEAD_LETTER, delivery_filter):
        return 0
    requeued_count = deliveries.replay_dead_letters(delivery_filter)
    requeued_deliveries = lock_deliveries(
        Delivery.reason == DeliveryReason.REPLAYED, Delivery.due_at.between(now, clock.now())
    )
    for index, delivery in enumerate(requeued_deliveries, start_index):
        delivery.due_at = now + timedelta(seconds=index / order_dead_letters.REPLAYS_PER_SECOND)
    audit.record_action(
        "support.messages_replayed",
        lambda: ngettext(
            "Resent %(num)d failed message", "Resent %(num)d failed messages", requeued_count
        ),
    )
    return requeued_count


def _audit_order_replay(order_count: int) -> None:
    audit.record_action(
        "support.orders_replayed",
        lambda: ngettext(
            "Tried again to save %(num)d order", "Tried again to save %(num)d orders", order_count
        ),
    )
