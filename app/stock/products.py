"""Queries for the stock page: one row per SKU, with its items at each source."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    FromClause,
    Select,
    SQLColumnExpression,
    and_,
    case,
    func,
    select,
)

from app.core.db import db, match_any_value
from app.core.pagination import Page
from app.core.tenancy import get_current_account_id
from app.platforms.types import StopReason
from app.stock import summary
from app.stock.models import StockItem, StockProduct
from app.stock.queries import StockFilters
from app.stock.summary import SELLABLE_STATUSES, STATUSES, SourceSet, Status

PAGE_SIZE = 50
MAX_ITEMS_PER_CELL = 3
DEFAULT_SORT = "status"
_MAX_RESOLVED_MATCHES = 2000
# The columns of each sort key. Each list matches an index of `StockProduct`.
_SORT_COLUMNS = {
    "status": ("status_rank", "sort_key", "code"),
    "name": ("sort_key", "code"),
    "quantity": ("quantity", "sort_key", "code"),
}
SORTS = (*_SORT_COLUMNS, *(f"-{key}" for key in _SORT_COLUMNS))


class ProductItem(NamedTuple):
    """One listing or variation of a product."""

    id: int
    source_id: int
    code: str
    sku: str | None
    title: str
    search: str
    url: str | None
    threshold: int | None
    watched: bool
    stop_reason: StopReason | None
    stored_quantity: int | None
    status_rank: int
    sibling_count: int  # the number of items with this code at this source

    @property
    def status(self) -> Status:
        return STATUSES[self.status_rank]

    @property
    def quantity(self) -> int | None:
        """The number that can be sold. None if it is not counted, not current or not on sale."""
        if self.status is Status.OUT:
            return 0
        return self.stored_quantity if self.status in SELLABLE_STATUSES else None


@dataclass(frozen=True)
class Product:
    code: str
    status: Status
    min_quantity: int | None
    first_item: ProductItem  # supplies the title and the rule
    items_by_source: dict[int, list[ProductItem]]  # most urgent first, and possibly truncated

    @property
    def status_source_id(self) -> int:
        """A source whose item has the product's `status`, preferring that of `first_item`."""
        items = (self.first_item, *(items[0] for items in self.items_by_source.values()))
        return next((item for item in items if item.status is self.status), items[0]).source_id


class ProductQuery:
    """The products that match `filters`, with `counts` by status for every filter but `state`."""

    def __init__(self, sources: SourceSet, filters: StockFilters) -> None:
        self._sources, self._filters = sources, filters
        scope_id, stored = sources.get_scope_id(filters.source_id), summary.find_summary()
        self._table: FromClause = StockProduct.__table__
        self._conditions: list[ColumnElement[bool]] = []
        if stored and sources.matches(stored):
            self._conditions.append(self._table.c.account_id == get_current_account_id())
        else:
            stored, self._table = None, summary.select_products(sources).subquery()
        self._conditions.append(self._table.c.scope_id == scope_id)
        search_conditions = filters.build_search_conditions(self._table.c.search)
        if not stored:
            self._conditions += search_conditions
            counts = Counter(dict(db.session.execute(self._select_counts()).all()))
        elif search_conditions:
            counts = self._resolve_search(search_conditions)
        else:
            counts = summary.sum_counts(stored.product_counts, [scope_id])
        self.counts = {status: counts[rank] for rank, status in enumerate(STATUSES)}
        self.total = self.counts[Status(filters.state)] if filters.state else counts.total()

    def paginate_products(self, sort: str, page: int, limit: int = PAGE_SIZE) -> Page[Product]:
        """A page in the second half is read in reverse, so that fewer rows are skipped."""
        start, end = (page - 1) * limit, min(page * limit, self.total)
        if start >= end:
            return Page([], self.total, page, limit)
        is_reversed = start > self.total - end
        query = self._select_sorted(sort, is_reversed).limit(end - start)
        rows = db.session.execute(query.offset(self.total - end if is_reversed else start)).all()
        products = _build_products(self._sources, rows[::-1] if is_reversed else rows)
        return Page(products, self.total, page, limit)

    def _select_counts(self) -> Select[int, int]:
        rank = self._table.c.status_rank
        return select(rank, func.count()).where(*self._conditions).group_by(rank)

    def _resolve_search(self, search_conditions: list[ColumnElement[bool]]) -> Counter[int]:
        """Return the counts, and add the search to the conditions in a form that needs no scan."""
        ids = func.array_agg(StockProduct.id)[1:_MAX_RESOLVED_MATCHES]
        rows = db.session.execute(
            self._select_counts().where(*search_conditions).add_columns(ids)
        ).all()
        counts = Counter({rank: count for rank, count, _ids in rows})
        if counts.total() <= _MAX_RESOLVED_MATCHES:
            matched_ids = [id_ for row in rows for id_ in row[2]]
            self._conditions = [
                StockProduct.account_id == get_current_account_id(),
                match_any_value(StockProduct.id, matched_ids),
            ]
        else:
            # Postgres underestimates several terms, and would sort a scan instead of reading an
            # index in order. It does not estimate inside CASE.
            self._conditions.append(case((and_(*search_conditions), True), else_=False))
        return counts

    def _select_sorted(self, sort: str, is_reversed: bool) -> Select[*tuple[Any, ...]]:
        column = self._table.c
        query = select(column.code, column.status_rank, column.quantity).where(*self._conditions)
        if self._filters.state:
            query = query.where(column.status_rank == STATUSES.index(Status(self._filters.state)))
        order = []
        for name in _SORT_COLUMNS[sort.removeprefix("-")]:
            key = column[name].desc() if sort.startswith("-") != is_reversed else column[name].asc()
            if name == "quantity":  # an unknown quantity is last in both directions
                key = key.nulls_first() if is_reversed else key.nulls_last()
            order.append(key)
        return query.order_by(*order)


def list_products(
    sources: SourceSet, codes: Sequence[str], max_items_per_source: int = MAX_ITEMS_PER_CELL
) -> list[Product]:
    """Return the products with `codes`, in that order."""
    column = summary.select_products(sources, codes).subquery().c
    query = select(column.code, column.status_rank, column.quantity)
    rows = db.session.execute(query.where(column.scope_id == summary.ALL_SOURCES)).all()
    sorted_rows = sorted(rows, key=lambda row: codes.index(row.code))
    return _build_products(sources, sorted_rows, max_items_per_source)


def _build_products(
    sources: SourceSet, rows: Sequence[Any], max_items_per_source: int = MAX_ITEMS_PER_CELL
) -> list[Product]:
    """`rows` has `(code, status_rank, quantity)`."""
    rank = summary.build_item_status_rank(sources)
    partition: list[SQLColumnExpression[Any]] = [StockItem.code, StockItem.source_id]
    ranked = (
        select(
            *(StockItem.__table__.c[name] for name in ProductItem._fields[:-3]),
            StockItem.quantity,
            rank.label("status_rank"),
            func.count().over(partition_by=partition),
            func.row_number()
            .over(partition_by=partition, order_by=(rank, StockItem.id))
            .label("position"),
        )
        .where(
            StockItem.account_id == get_current_account_id(),
            match_any_value(StockItem.code, [row.code for row in rows]),
        )
        .subquery()
    )
    query = select(*list(ranked.c)[:-1]).where(ranked.c.position <= max_items_per_source)
    items_by_code: dict[str, dict[int, list[ProductItem]]] = defaultdict(dict)
    for row in db.session.execute(query.order_by(ranked.c.position)):
        item = ProductItem(*row)
        items_by_code[item.code].setdefault(item.source_id, []).append(item)
    return [
        Product(code, STATUSES[status_rank], quantity, _get_first_item(items), items)
        for code, status_rank, quantity in rows
        if (items := items_by_code.get(code))
    ]


def _get_first_item(items_by_source: dict[int, list[ProductItem]]) -> ProductItem:
    """Return the item whose title the product is sorted by."""
    items = (item for items in items_by_source.values() for item in items)
    return min(items, key=lambda item: (item.search, item.id))
