"""Precomputed totals by day, hour, product and release date, so that pages count no orders.

The upsert updates them in its transaction. After an account changes its time zone, they keep the
old one until `update_time_zones` runs.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import date, timedelta
from zoneinfo import ZoneInfo

from sqlalchemy import delete, func, insert, or_, select, text, update

from app.accounts.models import Account
from app.core.db import db, get_driver_connection
from app.core.tenancy import account_scope, all_accounts, get_current_account_id, lock_account
from app.core.work.queue import Task
from app.orders.models import HourTotal, Order, RollupTimeZone
from app.orders.queries.filters import OrderFilters
from app.platforms.types import OrderStatus

SOLD_STATUSES = frozenset(
    {
        OrderStatus.READY_TO_SHIP,
        OrderStatus.WAITING_PICKUP,
        OrderStatus.SHIPPED,
        OrderStatus.DELIVERED,
    }
)
# Each order is added to one row per span, so that a long period reads only a few rows.
SPAN_DAYS = (128, 16, 1)
EPOCH_DATE = date(1989, 1, 1)
_MAX_DAY_OFFSET = 102_400  # a multiple of the longest span, after any valid order date

# The rows of `order_totals` in a period. The text is the same for every period, so it is prepared.
PERIOD_TOTALS_SQL = """
unnest(CAST(:spans AS int[]), CAST(:starts AS date[]), CAST(:ends AS date[]))
    ranges (span_days, since, until),
LATERAL (
    SELECT * FROM order_totals
    WHERE account_id = :account AND span = span_days AND day >= since AND day < until OFFSET 0
) period_rows"""

_ORDERS_BY_ID_SQL = """unnest(%(ids)s::bigint[]) requested (id),
    LATERAL (SELECT * FROM orders WHERE id = requested.id OFFSET 0) o"""
_ACCOUNT_ORDERS_SQL = (
    "(SELECT * FROM orders WHERE account_id = %(account)s AND placed_at > '-infinity') o"
)
_REVENUE_SQL = "greatest(total_cents - refunded_cents, 0)"
# The summed columns of `order_totals`, each with its SQL expression over a row of `orders`.
MEASURES = {
    "orders": "1",
    "cents": _REVENUE_SQL,
    "gross_cents": "coalesce(total_cents, 0)",
    "fees_cents": "coalesce(fees_cents, 0)",
    "fees_unknown_count": "(fees_cents IS NULL)::int",
    "seller_freight_cents": "coalesce(seller_freight_cents, 0)",
    "net_cents": "coalesce(net_cents, 0)",
    "net_unknown_count": "(net_cents IS NULL)::int",
    # What remains of the revenue of an order without a net, after its known deductions.
    "net_unknown_cents": f"""CASE WHEN net_cents IS NULL
        THEN {_REVENUE_SQL} - coalesce(fees_cents, 0) - coalesce(seller_freight_cents, 0)
        ELSE 0 END""",
    "net_estimated_count": "net_estimated::int",
    # The net of an order with a release time.
    "scheduled_cents": "CASE WHEN release_at IS NULL THEN 0 ELSE coalesce(net_cents, 0) END",
}
_TIME_ZONE_SQL = """
SELECT coalesce(rollup_zone.time_zone, accounts.time_zone) AS name
FROM accounts LEFT JOIN rollup_zones rollup_zone ON account_id = id WHERE id = {account}
"""
_TIME_ZONE_QUERY = text(_TIME_ZONE_SQL.format(account=":account"))
_UPDATE_ROLLUPS_SQL = f"""
WITH zone AS ({_TIME_ZONE_SQL.format(account="%(account)s")}), pinned AS (
    INSERT INTO rollup_zones SELECT %(account)s, name FROM zone ON CONFLICT DO NOTHING
), selected AS MATERIALIZED (
    SELECT o.id, marketplace, source, status, o.currency, local::date AS day,
        date_part('hour', local)::int AS hour,
        (release_at AT TIME ZONE (SELECT name FROM zone))::date AS release_day,
        {", ".join(f"{expression} AS {name}" for name, expression in MEASURES.items())}
    FROM {{orders}}, LATERAL (SELECT placed_at AT TIME ZONE (SELECT name FROM zone)) placed (local)
), hours AS (
    INSERT INTO hour_totals AS t (account_id, day, source, hour, orders)
    SELECT %(account)s, day, source, hour, %(sign)s * count(*) FROM selected GROUP BY 2, 3, 4
    ON CONFLICT ON CONSTRAINT hour_totals_pkey DO UPDATE SET orders = t.orders + excluded.orders
), releases AS (
    INSERT INTO release_totals AS t (account_id, release_day, day, currency, source, cents)
    SELECT %(account)s, release_day, day, currency, source, %(sign)s * sum(net_cents)
    FROM selected WHERE release_day IS NOT NULL AND status = ANY(%(sold)s) GROUP BY 2, 3, 4, 5
    ON CONFLICT ON CONSTRAINT release_totals_pkey DO UPDATE SET cents = t.cents + excluded.cents
), totals AS (
    INSERT INTO order_totals AS t
        (account_id, span, day, marketplace, currency, source, status, {", ".join(MEASURES)})
    SELECT %(account)s, span, day - (day - %(first_day)s) %% span, marketplace, currency, source,
        status, {", ".join(f"%(sign)s * sum({name})" for name in MEASURES)}
    FROM selected, unnest(%(spans)s::int[]) span
    GROUP BY 2, 3, 4, 5, 6, 7
    ON CONFLICT ON CONSTRAINT order_totals_pkey
    DO UPDATE SET {", ".join(f"{name} = t.{name} + excluded.{name}" for name in MEASURES)}
), items AS MATERIALIZED (
    SELECT day, marketplace, currency, source, coalesce(sku, '') AS sku, title, quantity,
        quantity * unit_price_cents AS amount
    FROM selected, LATERAL (SELECT * FROM order_items WHERE order_id = selected.id OFFSET 0) item
    WHERE status = ANY(%(sold)s)
), bounds AS (
    INSERT INTO product_bounds AS t (account_id, day, currency, sku, title, cents)
    SELECT %(account)s, day - (day - %(first_day)s) %% {SPAN_DAYS[0]}, currency, sku,
        CASE WHEN sku = '' THEN title ELSE '' END, %(sign)s * sum(greatest(amount, 0))
    FROM items GROUP BY 2, 3, 4, 5 ORDER BY 2, 3, 4, 5
    ON CONFLICT ON CONSTRAINT product_bounds_pkey DO UPDATE SET cents = t.cents + excluded.cents
)
INSERT INTO product_totals AS t
    (account_id, span, day, sku, title, marketplace, currency, source, units, cents)
SELECT %(account)s, span, day - (day - %(first_day)s) %% span, sku, title, marketplace, currency,
    source, %(sign)s * sum(quantity), %(sign)s * sum(amount)
FROM items, unnest(%(spans)s::int[]) span
GROUP BY 2, 3, 4, 5, 6, 7, 8
ORDER BY 2, 3, 4  -- as in the primary key, so that neighboring rows share heap and index pages
ON CONFLICT ON CONSTRAINT product_totals_pkey
DO UPDATE SET units = t.units + excluded.units, cents = t.cents + excluded.cents
"""

UPDATE_TIME_ZONES_TASK = Task(
    "orders.rebuild_stale_rollups", "housekeeping-orders", "Sum orders in a new time zone"
)
_OUTDATED_TIME_ZONES_QUERY = (
    select(Account.id, RollupTimeZone.time_zone, Account.time_zone)
    .join(RollupTimeZone)
    .where(RollupTimeZone.time_zone != Account.time_zone)
)

_deferred_order_ids: ContextVar[set[int] | None] = ContextVar("deferred_order_ids", default=None)


def lock_orders() -> None:
    """Lock the account's orders and rollups against other writers until the commit."""
    lock_account("orders")


@contextmanager
def defer_new_orders() -> Iterator[None]:
    """Add the orders that the block inserts with one statement, at its end. It must not commit.

    Stored orders are not deferred, so the rollback of a savepoint needs no bookkeeping: the id of
    an insert that was rolled back matches no row.
    """
    with _deferred_order_ids.set(set()):
        yield
        flush_deferred_orders()


def flush_deferred_orders() -> None:
    """Bring the rollups up to date for a reader. Do not call it inside a savepoint."""
    if deferred_ids := _deferred_order_ids.get():
        order_ids = sorted(deferred_ids)
        deferred_ids.clear()
        add_orders(order_ids)


def register_new_orders(order_ids: Iterable[int]) -> None:
    if (deferred_ids := _deferred_order_ids.get()) is not None:
        deferred_ids.update(order_ids)


def add_orders(order_ids: Sequence[int]) -> None:
    _update_rollups(order_ids, 1)


def subtract_orders(order_ids: Sequence[int]) -> None:
    _update_rollups(order_ids, -1)


def get_rollup_time_zone() -> ZoneInfo:
    """Return the time zone in which the account's rollups currently count days."""
    name = db.session.scalar(_TIME_ZONE_QUERY, {"account": get_current_account_id()})
    return ZoneInfo(name)


def build_update_statement(
    account_id: int, ids: Sequence[int] | None = None, sign: int = 1
) -> tuple[str, dict[str, object]]:
    """Return the SQL and parameters that add orders to the rollups, or subtract if `sign` is -1.

    If `ids` is None, it covers all of the account's orders.
    """
    return _UPDATE_ROLLUPS_SQL.format(
        orders=_ACCOUNT_ORDERS_SQL if ids is None else _ORDERS_BY_ID_SQL
    ), {
        "account": account_id,
        "ids": ids and list(ids),
        "sign": sign,
        "spans": list(SPAN_DAYS),
        "first_day": EPOCH_DATE,
        "sold": [status.value for status in SOLD_STATUSES],
    }


def build_period_parameters(first: date | None, last: date | None) -> dict[str, object]:
    """Return the parameters of `PERIOD_TOTALS_SQL` for the days from `first` to `last`."""
    ranges = split_period(first, last)
    return {
        "account": get_current_account_id(),
        "spans": [span for span, _, _ in ranges],
        "starts": [start for _, start, _ in ranges],
        "ends": [end for _, _, end in ranges],
    }


def split_period(first: date | None, last: date | None) -> list[tuple[int, date, date]]:
    """Return (span, start, exclusive end) of the fewest rollup rows that cover each day once."""
    start = max((first - EPOCH_DATE).days, 0) if first else 0
    end = (last - EPOCH_DATE).days + 1 if last else _MAX_DAY_OFFSET
    ranges = _split_into_spans(start, min(end, _MAX_DAY_OFFSET), SPAN_DAYS)
    return [(span, _to_date(low), _to_date(high)) for span, low, high in ranges]


def get_span_start(day: date) -> date:
    """Return the first day of the longest span that contains `day`."""
    return day - timedelta(days=(day - EPOCH_DATE).days % SPAN_DAYS[0])


def _split_into_spans(start: int, end: int, spans: Sequence[int]) -> list[tuple[int, int, int]]:
    """Split day offsets [`start`, `end`) into aligned (span, start, end) ranges."""
    if start >= end:
        return []
    span, *shorter = spans
    low, high = -(-start // span) * span, end // span * span
    if low >= high:
        return _split_into_spans(start, end, shorter)
    return [
        *_split_into_spans(start, low, shorter),
        (span, low, high),
        *_split_into_spans(high, end, shorter),
    ]


def _to_date(day_offset: int) -> date:
    return EPOCH_DATE + timedelta(days=day_offset)


def _update_rollups(order_ids: Sequence[int], sign: int) -> None:
    deferred_ids = _deferred_order_ids.get() or ()
    if ids := [id_ for id_ in order_ids if id_ not in deferred_ids]:
        get_driver_connection().execute(
            *build_update_statement(get_current_account_id(), ids, sign), prepare=False
        )


def update_time_zones() -> int:
    """Move outdated rollups to their account's time zone. Return the number of accounts."""
    with all_accounts():
        account_ids = db.session.scalars(_OUTDATED_TIME_ZONES_QUERY).all()
    for account_id in account_ids:
        with account_scope(account_id):
            _update_account_time_zone()
            db.session.commit()
    return len(account_ids)


def _update_account_time_zone() -> None:
    """Reapply only the orders whose local dates change, and rebuild the hourly totals."""
    lock_orders()
    for _, old_zone, new_zone in db.session.execute(
        _OUTDATED_TIME_ZONES_QUERY.where(Account.id == get_current_account_id())
    ).all():
        date_changes = (
            func.date(func.timezone(old_zone, column)) != func.date(func.timezone(new_zone, column))
            for column in (Order.placed_at, Order.release_at)
        )
        moved_ids = db.session.scalars(
            select(Order.id).where(OrderFilters().to_condition(), or_(*date_changes))
        ).all()
        subtract_orders(moved_ids)
        statement = update(RollupTimeZone).filter_by(account_id=get_current_account_id())
        db.session.execute(statement.values(time_zone=new_zone))
        add_orders(moved_ids)
        _rebuild_hour_totals(new_zone)


def _rebuild_hour_totals(zone: str) -> None:
    local = func.timezone(zone, Order.placed_at)
    keys = Order.account_id, func.date(local), Order.source, func.date_part("hour", local)
    counts = select(*keys, func.count()).where(OrderFilters().to_condition()).group_by(*keys)
    columns = "account_id", "day", "source", "hour", "orders"
    db.session.execute(delete(HourTotal).filter_by(account_id=get_current_account_id()))
    db.session.execute(insert(HourTotal).from_select(columns, counts))
