"""Queries for unshipped orders, and the `ship_by` incident.

The incident is open while a confirmed order is within the warning margin of its deadline. Partial
indexes over the unshipped orders serve every query here.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cache
from itertools import batched
from typing import Any, NamedTuple

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from flask_babel import ngettext
from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Integer,
    Select,
    Subquery,
    and_,
    bindparam,
    func,
    literal_column,
    select,
    text,
    true,
    union_all,
)
from sqlalchemy.orm import selectinload

from app.core import formats
from app.core.db import count_rows, db, match_any_id
from app.core.pagination import Page
from app.core.tenancy import get_current_account_id, select_for_account
from app.core.text import to_single_line
from app.insights.aggregate_incidents import AggregateIncident, format_truncated_list
from app.insights.services import get_preferences
from app.orders.imports.models import Import
from app.orders.labels import MARKETPLACE_LABELS
from app.orders.models import Order
from app.orders.queries.filters import get_period_end, get_period_start, to_local_date
from app.platforms.types import Marketplace

# An order that no source has confirmed for longer than this may already have shipped.
CONFIRMATION_TTL = timedelta(hours=12)
# Pages also list an unconfirmed order from a file of up to this age, or due from today on.
MAX_FILE_AGE = timedelta(hours=48)
# An account that imported a file this recently may have sales that only its next file will show.
_FILE_USE_WINDOW = timedelta(days=30)
MAX_COUNTED_ORDERS = 1000

# Literal SQL: Postgres cannot match a prepared statement's parameters to a partial index.
_IS_TO_SHIP = and_(text("orders.status IN ('ready_to_ship', 'waiting_pickup')"), Order.seller_ships)

type _TimeBound = datetime | BindParameter[Any]

_ORDER_COLUMNS = (
    Order.id,
    Order.marketplace,
    Order.original_order_id,
    Order.ship_by,
    Order.confirmed_at,
)


@dataclass(frozen=True)
class ShippingWorkload:
    late: int
    due: int  # today or within the warning margin, including late orders
    later: int  # or with no deadline
    unconfirmed: int
    first_deadline: datetime | None  # of those that are due
    capped: bool  # a count reached `MAX_COUNTED_ORDERS`
    undated: int  # of `later`, those with no deadline
    last_import_at: datetime | None  # within `_FILE_USE_WINDOW`

    @property
    def is_complete(self) -> bool:
        """Whether no order other than those counted in `due` can be due."""
        return not (self.unconfirmed or self.undated or self.last_import_at)


class _OrderCounts(NamedTuple):
    total: int
    confirmed: int
    first_deadline: datetime | None  # among the confirmed orders


class UrgentOrder(NamedTuple):
    """A row of `_ORDER_COLUMNS`. The query's filters exclude null timestamps."""

    id: int
    marketplace: Marketplace
    original_order_id: str
    ship_by: datetime
    confirmed_at: datetime


def get_warning_margin() -> timedelta:
    return timedelta(minutes=get_preferences().ship_by_margin_minutes)


def _get_due_horizon(now: datetime, margin: timedelta | None = None) -> datetime:
    """Return the exclusive bound of the deadlines that count as due today."""
    return max(
        get_period_end(to_local_date(now)),
        now + (margin or get_warning_margin()) + timedelta.resolution,
    )


def select_unshipped_orders(source: str | None = None) -> Select[Order]:
    """Select the orders that the seller must ship. `source` is an `OrderSource.key`."""
    query = select_for_account(Order).where(_IS_TO_SHIP)
    return query.where(Order.source == source) if source else query


def is_confirmed(now: datetime) -> ColumnElement[bool]:
    return Order.confirmed_at > now - CONFIRMATION_TTL


def _is_listed(now: datetime, include_files: bool = True) -> ColumnElement[bool]:
    """Match confirmed orders, and those that a file shows as still to be shipped. May be null."""
    if not include_files:
        return is_confirmed(now)
    return _match_listed(*_get_listing_bounds(now))


class _ListingBounds(NamedTuple):
    confirmed_after: datetime
    file_after: datetime
    day_start: datetime


def _get_listing_bounds(now: datetime) -> _ListingBounds:
    day_start = get_period_start(to_local_date(now))
    return _ListingBounds(now - CONFIRMATION_TTL, now - MAX_FILE_AGE, day_start)


def _match_listed(
    confirmed_after: _TimeBound, file_after: _TimeBound, day_start: _TimeBound
) -> ColumnElement[bool]:
    is_due = Order.as_of.is_not(None) & (Order.ship_by >= day_start)
    return (Order.confirmed_at > confirmed_after) | (Order.as_of > file_after) | is_due


def select_by_deadline(now: datetime, include_files: bool = True) -> Select[Order]:
    query = select_unshipped_orders().options(selectinload(Order.items))
    return query.where(_is_listed(now, include_files)).order_by(Order.ship_by, Order.id)


def select_listed_orders(now: datetime, source: str | None, is_due_only: bool) -> Select[Order]:
    """Like `select_by_deadline`, but filtered first, which avoids scanning outdated orders."""
    ids = select_unshipped_orders(source).with_only_columns(Order.id).where(_is_listed(now))
    query = select(Order).where(match_any_id(Order.id, ids)).order_by(Order.ship_by, Order.id)
    return query.where(Order.ship_by < _get_due_horizon(now)) if is_due_only else query


def paginate_by_deadline(
    now: datetime,
    confirmed: bool,
    page: int,
    limit: int,
    include_files: bool = False,
    source: str | None = None,
) -> Page[Order]:
    """Sort by deadline, descending if unconfirmed: the oldest of those have likely shipped."""
    is_listed = _is_listed(now, include_files)
    ids = select_unshipped_orders(source).with_only_columns(Order.id)
    if confirmed:
        # Unsorted, so that the index on `ship_by` is not scanned past every outdated order.
        candidate_ids = ids = ids.where(is_listed)
        sort_key = Order.ship_by.asc()
    else:
        # The index cannot return descending deadlines with nulls last, so each part is read alone.
        ids, sort_key = ids.where(is_listed.is_not(True)), Order.ship_by.desc().nulls_last()
        parts = (
            ids.where(Order.ship_by.is_not(None)).order_by(Order.ship_by.desc(), Order.id),
            ids.where(Order.ship_by.is_(None)).order_by(Order.id),
        )
        candidate_ids = select(union_all(*(part.limit(page * limit) for part in parts)).subquery())
    query = select(Order).where(match_any_id(Order.id, candidate_ids)).order_by(sort_key, Order.id)
    query = query.options(selectinload(Order.items)).limit(limit).offset((page - 1) * limit)
    return Page(db.session.scalars(query).all(), count_rows(ids), page, limit)


def query_workload(
    now: datetime, source: str | None = None, margin: timedelta | None = None
) -> ShippingWorkload:
    """Count orders by deadline, scanning outward from `now` to skip old orders.

    Passing `margin`, the result of `get_warning_margin`, saves a query.
    """
    parameters = _get_listing_bounds(now)._asdict() | {
        "account": get_current_account_id(),
        "source": source,
        "now": now,
        "horizon": _get_due_horizon(now, margin),
    }
    query = _build_workload_query(bool(source), MAX_COUNTED_ORDERS)
    *counts, imported_at = db.session.execute(query, parameters).one()
    late, due, later, undated = parts = list(
        map(_OrderCounts._make, batched(counts, len(_OrderCounts._fields)))
    )
    is_import_recent = imported_at and imported_at > now - _FILE_USE_WINDOW
    return ShippingWorkload(
        late=late.confirmed,
        due=late.confirmed + due.confirmed,
        later=later.confirmed + undated.confirmed,
        unconfirmed=sum(part.total - part.confirmed for part in parts),
        first_deadline=late.first_deadline or due.first_deadline,
        capped=any(part.total == MAX_COUNTED_ORDERS for part in parts),
        undated=undated.confirmed,
        last_import_at=imported_at if is_import_recent else None,
    )


@cache  # building it takes longer than running it
def _build_workload_query(has_source: bool, limit: int) -> Select[*tuple[Any, ...]]:
    """Select four `_OrderCounts` (late, due, later and undated), then the last import's time."""
    now: _TimeBound = bindparam("now")
    horizon: _TimeBound = bindparam("horizon")
    deadline = Order.ship_by
    is_listed = _match_listed(*map(bindparam, _ListingBounds._fields))
    unshipped = select(deadline, is_listed.label("confirmed")).where(
        Order.account_id == bindparam("account"), _IS_TO_SHIP
    )
    if has_source:
        unshipped = unshipped.where(Order.source == bindparam("source"))
    parts = [
        _select_counts(orders, limit)
        for orders in (
            unshipped.where(deadline < now).order_by(deadline.desc()),
            unshipped.where(deadline >= now, deadline < horizon).order_by(deadline),
            unshipped.where(deadline >= horizon).order_by(deadline),
            unshipped.where(deadline.is_(None)),
        )
    ]
    imports = select(Import.created_at).where(
        Import.account_id == bindparam("account"), Import.processed_count > 0
    )
    query = select(*parts, imports.order_by(Import.id.desc()).limit(1).scalar_subquery())
    for part in parts[1:]:
        query = query.join_from(parts[0], part, true())
    return query


def _select_counts(orders: Select[*tuple[Any, ...]], limit: int) -> Subquery:
    # A literal limit lets Postgres reuse one plan.
    rows = orders.limit(literal_column(str(limit), Integer)).subquery().c
    return select(
        func.count().label("total"),
        func.count().filter(rows.confirmed).label("confirmed"),
        func.min(rows.ship_by).filter(rows.confirmed).label("first_deadline"),
    ).subquery()


def _format_order_name(order: UrgentOrder) -> str:
    return f"{MARKETPLACE_LABELS[order.marketplace]} {to_single_line(order.original_order_id, 40)}"


def _format_cause(orders: Sequence[UrgentOrder]) -> str:
    return _(
        "The first deadline is %(when)s. Waiting: %(orders)s",
        when=formats.format_datetime(min(order.ship_by for order in orders)),
        orders=format_truncated_list(orders, _format_order_name),
    )


SHIP_BY_INCIDENT = AggregateIncident(
    kind="ship_by",
    endpoint="shipping.list_unshipped_orders",
    format_title=lambda count: ngettext(
        "%(num)d order must ship now", "%(num)d orders must ship now", count
    ),
    format_cause=_format_cause,
    advice=_l("Pack them and hand them to the carrier. Late orders harm your reputation."),
    recovery_message=_l("No order is waiting close to its deadline any more."),
    closed_message=_l(
        "Closed, because the orders left are no longer urgent or no longer confirmed."
    ),
)


def evaluate_deadlines(state: dict[str, Any], now: datetime) -> datetime | None:
    """Reconcile the `ship_by` incident, and return when its set of orders can next change."""
    margin, confirmed = (
        get_warning_margin(),
        select_unshipped_orders().where(is_confirmed(now)).order_by(Order.ship_by),
    )
    urgent_ids = confirmed.with_only_columns(Order.id).where(Order.ship_by <= now + margin)
    urgent_query = confirmed.with_only_columns(*_ORDER_COLUMNS).where(
        match_any_id(Order.id, urgent_ids)
    )
    urgent_orders = [UrgentOrder._make(row) for row in db.session.execute(urgent_query)]
    SHIP_BY_INCIDENT.reconcile_items(
        {order.id: order for order in urgent_orders}, state, now, _has_no_unshipped_orders
    )

    upcoming_query = confirmed.with_only_columns(Order.ship_by).where(Order.ship_by > now + margin)
    due_times = [order.confirmed_at + CONFIRMATION_TTL for order in urgent_orders]
    if deadline := db.session.scalar(upcoming_query.limit(1)):
        due_times.append(deadline - margin)
    return min(due_times, default=None)


def _has_no_unshipped_orders(order_ids: Collection[int]) -> bool:
    unshipped = db.session.scalars(select_unshipped_orders().with_only_columns(Order.id))
    return set(order_ids).isdisjoint(unshipped)
