"""Numbers the rows of a sheet that has no order numbers, by matching them with stored orders.

A row keeps its number when other rows are inserted, deleted or sorted.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from zoneinfo import ZoneInfo

from sqlalchemy import ColumnElement, any_, func, select

from app.accounts.permissions import get_current_account
from app.core.db import db
from app.orders.imports.matching import (
    Fingerprint,
    RowMatcher,
    StoredSale,
    align_time_zones,
    build_fingerprint,
    build_version_fingerprint,
)
from app.orders.imports.models import Import
from app.orders.merge import get_namespace
from app.orders.models import Order, OrderItem
from app.orders.queries.filters import (
    ONE_DAY,
    OrderFilters,
    get_period_end,
    get_period_start,
    to_local_date,
)
from app.platforms.types import OrderVersion

# As the parser generates it: a date, then an ordinal within that date.
_HAS_GENERATED_NUMBER = Order.original_order_id.regexp_match(r"^\d{4}-\d\d-\d\d-\d{1,9}$")


def query_stored_sales(
    namespace: str, rows: Iterable[Fingerprint], *conditions: ColumnElement[bool]
) -> dict[str, StoredSale]:
    """Return the matching orders of `namespace` by number, oldest first, to compare with `rows`."""
    account = get_current_account()
    titles = func.array(select(OrderItem.title).filter_by(order_id=Order.id).scalar_subquery())
    columns = Order.placed_at, Order.total_cents, Order.buyer, titles
    query = select(Order.original_order_id, Order.import_ids, *columns).order_by(Order.id)
    query = query.where(Order.account_id == account.id, Order.namespace == namespace)
    stored = {
        number: StoredSale(build_fingerprint(placed_at, cents, buyer.name, names), import_ids or ())
        for number, import_ids, placed_at, cents, buyer, names in db.session.execute(
            query.where(*conditions)
        )
    }
    zone_name = Import.options["time_zone"].astext
    zone_query = select(Import.id, zone_name).where(
        Import.account_id == account.id, zone_name != account.time_zone
    )
    zones = {import_id: ZoneInfo(name) for import_id, name in db.session.execute(zone_query)}
    return align_time_zones(stored, rows, zones, account.zone)


def match_identical_rows(namespace: str, rows: Mapping[int, Fingerprint]) -> RowMatcher:
    """Match `rows` with the stored orders of the days from their first to their last."""
    days = [to_local_date(row.placed_at) for row in rows.values() if row.placed_at]
    since, until = get_period_start(min(days)), get_period_end(max(days))
    # With a margin, since aligning the time zones may move an order into the period.
    period = OrderFilters(since=since - ONE_DAY, until=until + ONE_DAY).to_condition()
    stored = query_stored_sales(namespace, rows.values(), period, _HAS_GENERATED_NUMBER)
    return RowMatcher(
        rows,
        {
            number: sale
            for number, sale in stored.items()
            if sale.fingerprint.placed_at and since <= sale.fingerprint.placed_at < until
        },
    )


def assign_numbers(versions: Iterable[tuple[int, OrderVersion]], import_id: int) -> dict[int, str]:
    """Return an order number for each index in `versions`: a stored order's, or an unused one."""
    rows_by_namespace: dict[str, dict[int, Fingerprint]] = {}
    days: dict[int, str] = {}
    for index, version in versions:
        rows = rows_by_namespace.setdefault(get_namespace(version), {})
        rows[index] = build_version_fingerprint(version)
        days[index] = version.original_order_id.rpartition("-")[0]
    numbers: dict[int, str] = {}
    for namespace, rows in rows_by_namespace.items():
        matcher = match_identical_rows(namespace, rows)
        matcher.match_corrections(import_id)
        if len(matcher.numbers) < len(rows):
            _match_outlier(namespace, matcher, import_id)
        numbers |= matcher.numbers
        new_days = {index: days[index] for index in rows if index not in numbers}
        ordinals = _query_last_ordinals(namespace, set(new_days.values()))
        for index, day in new_days.items():
            ordinals[day] += 1
            numbers[index] = f"{day}-{ordinals[day]}"
    return numbers


def _match_outlier(namespace: str, matcher: RowMatcher, import_id: int) -> None:
    """Find a corrected date whose previous value is outside the sheet's period."""
    if not (previous_id := matcher.get_previous_import_id(import_id)):
        return
    query = select(Order.original_order_id).where(
        OrderFilters().to_condition(),
        Order.namespace == namespace,
        _HAS_GENERATED_NUMBER,
        any_(Order.import_ids) == previous_id,
    )
    if len(numbers := matcher.list_unknown_numbers(db.session.scalars(query))) == 1:
        outliers = query_stored_sales(namespace, (), Order.original_order_id.in_(numbers))
        for number, sale in outliers.items():
            matcher.match_outlier(number, sale)


def _query_last_ordinals(namespace: str, days: Collection[str]) -> Counter[str]:
    """Search by number, not by `placed_at`: an order keeps its number if its date is corrected."""
    query = select(Order.original_order_id).where(
        OrderFilters().to_condition(),
        Order.namespace == namespace,
        _HAS_GENERATED_NUMBER,
        func.left(Order.original_order_id, len("2026-03-20")).in_(days),
    )
    ordinals: Counter[str] = Counter()
    for number in db.session.scalars(query) if days else ():
        day, _, ordinal = number.rpartition("-")
        ordinals[day] = max(ordinals[day], int(ordinal))
    return ordinals
