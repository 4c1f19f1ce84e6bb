"""Saves a source's settings, and applies them to its stored orders in the background."""

from flask_babel import gettext as _
from sqlalchemy import and_, select

from app.accounts import audit
from app.core import clock
from app.core.db import db
from app.core.work.leases import LEASE_DURATION, Claim, LeaseRunner
from app.core.work.queue import Task, enqueue_after_commit, should_stop
from app.orders import inbox, rollups, sources, upsert
from app.orders.deadlines import UNSHIPPED_STATUSES
from app.orders.models import Order, OrderSource
from app.orders.queries.filters import OrderCursor, OrderFilters, apply_cursor
from app.orders.signals import orders_recomputed

APPLY_SETTINGS_TASK = Task(
    "orders.apply_fee_rates", "imports-fees", "Apply changed source settings"
)


def update_source(
    source: OrderSource,
    name: str | None,
    fee_basis_points: int | None = None,
    handling_days: int | None = None,
) -> None:
    """Save the settings. A blank `name` restores the default name."""
    source.name = sources.validate_name(name, source.id) if name else None
    if (fee_basis_points, handling_days) != (source.fee_basis_points, source.handling_days):
        source.fee_basis_points, source.handling_days = fee_basis_points, handling_days
        source.release(clock.now())  # also stops a worker that is applying the previous settings
        enqueue_after_commit(APPLY_SETTINGS_TASK)
    audit.record_action(
        "order_source.updated",
        lambda: _("Changed the settings of an order source"),
        source.id,
        name=source.name,
        fee_basis_points=fee_basis_points,
        handling_days=handling_days,
    )


def apply_source_settings() -> int:
    return LeaseRunner(OrderSource, _apply_settings, OrderSource.account_id, max_threads=2).run()


def _apply_settings(claim: Claim[OrderSource]) -> None:
    """Recompute the source's outdated orders, newest first, in one transaction per batch."""
    cursor, correlation_id = None, inbox.generate_correlation_id()
    while True:
        rollups.lock_orders()  # lock order: account, then source, as in the upsert
        source = claim.lock_row()
        if source is None:
            return
        batch = _query_outdated_orders(source, cursor)
        if not batch or should_stop():
            source.release(clock.now() if batch else None)
            db.session.commit()
            return
        upsert.recompute_orders([position.id for position in batch], correlation_id)
        orders_recomputed.send(source)
        cursor, source.due_at = batch[-1], clock.now() + LEASE_DURATION
        db.session.commit()


def _query_outdated_orders(source: OrderSource, cursor: OrderCursor | None) -> list[OrderCursor]:
    lacks_fees = Order.fees_cents.is_(None) & Order.net_cents.is_(None)
    has_outdated_fees = and_(
        Order.status.in_(rollups.SOLD_STATUSES),
        lacks_fees | Order.fee_basis_points.is_not(None),
        Order.fee_basis_points.is_distinct_from(source.fee_basis_points),
    )
    has_outdated_deadline = and_(
        Order.status.in_(UNSHIPPED_STATUSES),
        Order.ship_by.is_(None) | Order.handling_days.is_not(None),
        Order.handling_days.is_distinct_from(source.handling_days),
    )
    query = select(Order.placed_at, Order.id).where(
        OrderFilters(source=source.key).to_condition(), has_outdated_fees | has_outdated_deadline
    )
    rows = db.session.execute(apply_cursor(cursor, query.limit(inbox.BATCH_SIZE)))
    return [OrderCursor(*row) for row in rows]
