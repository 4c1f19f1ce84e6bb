"""Maintains `StockProduct` and `StockSummary`, from which the stock pages are read.

Both are derived from the items, for one `SourceSet`. When a source becomes stale or is added or
deleted, the set differs: readers then evaluate `select_products` until the summary is rebuilt.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Select,
    SQLColumnExpression,
    case,
    delete,
    func,
    literal,
    select,
    tuple_,
)
from sqlalchemy.dialects.postgresql import insert

from app.core import clock
from app.core.db import db, match_any_value
from app.core.tenancy import get_current_account_id, select_for_account
from app.stock.models import (
    StockItem,
    StockProduct,
    StockSource,
    StockSummary,
)
from app.stock.pictures.services import sync_pictures
from app.stock.states import State

ALL_SOURCES = 0  # the `scope_id` of the rows that aggregate every source
_SORT_KEY_LENGTH = 80
# Postgres may compare each row with every code, so a larger change updates all products.
_MAX_CODES_PER_UPDATE = 500
_VALUE_COLUMNS = ("status_rank", "quantity", "sort_key", "search")


class Status(StrEnum):
    """What pages show for an item, most urgent first. A product has its most urgent item's.

    `StockProduct.status_rank` stores the index, so a new order must delete every `StockSummary`.
    """

    STOPPED = "stopped"  # its listing stopped selling, and that is not acknowledged
    OUT = "out"
    MISSING = "missing"
    LOW = "low"
    RECOVERED = "recovered"
    NORMAL = "normal"
    UNKNOWN = "unknown"  # its source is stale, or the last fetch omitted it
    PAUSED = "paused"
    UNWATCHED = "unwatched"


STATUSES = tuple(Status)
SELLABLE_STATUSES = (Status.LOW, Status.RECOVERED, Status.NORMAL)


@dataclass(frozen=True)
class SourceSet:
    """The ids of the account's sources that are not replaced, and of the fresh ones, ascending."""

    ids: list[int]
    fresh_ids: list[int]

    def get_scope_id(self, source_id: int | None) -> int:
        """An account with one source has only the rows of `ALL_SOURCES`."""
        return source_id if source_id and len(self.ids) > 1 else ALL_SOURCES

    def matches(self, summary: StockSummary) -> bool:
        return (summary.source_ids, summary.fresh_source_ids) == (self.ids, self.fresh_ids)


def query_source_set() -> SourceSet:
    return SourceSet(*query_source_ids(~StockSource.replaced, StockSource.is_fresh(clock.now())))


def query_source_ids(
    where: ColumnElement[bool], subset: ColumnElement[bool]
) -> tuple[list[int], list[int]]:
    """Return the sorted ids of the sources that match `where`, and of those also in `subset`."""
    ids = func.array_agg(StockSource.id)
    query = select_for_account(StockSource).with_only_columns(ids, ids.filter(subset)).where(where)
    all_ids, subset_ids = db.session.execute(query).one()
    return sorted(all_ids or ()), sorted(subset_ids or ())


def find_summary() -> StockSummary | None:
    query = select_for_account(StockSummary).execution_options(populate_existing=True)
    return db.session.scalar(query)


def build_item_status_rank(sources: SourceSet) -> ColumnElement[int]:
    """Return the index in `STATUSES` of an item's status, whether or not it is watched."""
    conditions = (
        (~match_any_value(StockItem.source_id, sources.fresh_ids), Status.UNKNOWN),
        (StockItem.stopped_at.is_not(None), Status.STOPPED),
        (StockItem.state == State.MISSING, Status.MISSING),
        (~StockItem.on_sale, Status.PAUSED),
        (StockItem.absences > 0, Status.UNKNOWN),
        *((StockItem.state == state, Status(state)) for state in State),
    )
    return case(*((condition, STATUSES.index(status)) for condition, status in conditions))


def select_products(
    sources: SourceSet, codes: Collection[str] | None = None
) -> Select[*tuple[Any, ...]]:
    """Select the columns of `StockProduct`, for the items with `codes`, or for all if None."""
    items_query = select(
        StockItem.source_id,
        StockItem.code,
        StockItem.search,
        StockItem.quantity,
        StockItem.watched,
        build_item_status_rank(sources).label("rank"),
    ).where(
        StockItem.account_id == get_current_account_id(),
        match_any_value(StockItem.source_id, sources.ids),
    )
    if codes is not None:
        items_query = items_query.where(match_any_value(StockItem.code, codes))
    item = items_query.subquery().c
    quantity = case(
        (item.rank == STATUSES.index(Status.OUT), 0),
        (item.rank.in_([STATUSES.index(status) for status in SELLABLE_STATUSES]), item.quantity),
    )
    rank = case((item.watched, item.rank), else_=STATUSES.index(Status.UNWATCHED))
    is_per_source = len(sources.ids) > 1
    scope_id = (
        func.coalesce(item.source_id, ALL_SOURCES)
        if is_per_source
        else literal(ALL_SOURCES, BigInteger)
    )
    return select(
        scope_id.label("scope_id"),
        item.code,
        func.min(rank).label("status_rank"),
        func.min(quantity).label("quantity"),
        func.left(func.min(item.search), _SORT_KEY_LENGTH).label("sort_key"),
        func.string_agg(item.search.distinct(), " ").label("search"),
    ).group_by(item.code, *([func.rollup(item.source_id)] if is_per_source else []))


def refresh_summary(codes: Collection[str] | None = None) -> None:
    """Update the products with `codes`, or all if None or if the sources differ from the summary's.

    Updating all also prunes the pictures, since a source may have been deleted. The caller holds
    `lock_stock`.
    """
    sources, summary = query_source_set(), find_summary()
    if not (summary and sources.matches(summary)) or len(codes or ()) > _MAX_CODES_PER_UPDATE:
        codes = None
    if codes is not None and not codes:
        return
    account_id = get_current_account_id()
    _save_products(sources, codes)
    summary = summary or StockSummary(account_id=account_id)
    summary.source_ids, summary.fresh_source_ids = sources.ids, sources.fresh_ids
    summary.product_counts = _count_by_rank(
        StockProduct.account_id == account_id, StockProduct.scope_id, StockProduct.status_rank
    )
    summary.item_counts = _count_by_rank(
        StockItem.account_id == account_id, StockItem.source_id, StockItem.sort_rank
    )
    db.session.add(summary)
    if codes is None:
        sync_pictures()


def _save_products(sources: SourceSet, codes: Collection[str] | None) -> None:
    """Upsert the changed rows and delete the obsolete ones."""
    account_id, products = get_current_account_id(), select_products(sources, codes).cte()
    statement = insert(StockProduct).from_select(
        ["account_id", *products.c.keys()], select(literal(account_id, BigInteger), products)
    )
    stored = [StockProduct.__table__.c[name] for name in _VALUE_COLUMNS]
    computed = [statement.excluded[name] for name in _VALUE_COLUMNS]
    upsert = statement.on_conflict_do_update(
        index_elements=["account_id", "scope_id", "code"],
        set_=dict(zip(_VALUE_COLUMNS, computed, strict=True)),
        where=tuple_(*stored).is_distinct_from(tuple_(*computed)),
    )
    stored_keys = select(StockProduct.scope_id, StockProduct.code).filter_by(account_id=account_id)
    if codes is not None:
        stored_keys = stored_keys.where(
            StockProduct.scope_id.in_([ALL_SOURCES, *sources.ids]),
            match_any_value(StockProduct.code, codes),
        )
    # EXCEPT is hashed or sorted, whereas outdated statistics can make an anti-join quadratic.
    obsolete_keys = stored_keys.correlate(None).except_(
        select(products.c.scope_id, products.c.code)
    )
    deletion = delete(StockProduct).where(
        StockProduct.account_id == account_id,
        tuple_(StockProduct.scope_id, StockProduct.code).in_(obsolete_keys),
    )
    db.session.execute(deletion.add_cte(upsert.cte()).execution_options(synchronize_session=False))


def _count_by_rank(
    where: ColumnElement[bool], group: SQLColumnExpression[int], rank: SQLColumnExpression[int]
) -> dict[str, Any]:
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    query = select(group, rank, func.count()).where(where).group_by(group, rank)
    for group_id, rank_value, count in db.session.execute(query):
        counts[str(group_id)][str(rank_value)] = count
    return dict(counts)


def sum_counts(counts: dict[str, Any], group_ids: Iterable[int]) -> Counter[int]:
    """Return the totals by rank of `group_ids` in one of the count columns of `StockSummary`."""
    totals: Counter[int] = Counter()
    for group_id in group_ids:
        totals.update({int(rank): count for rank, count in counts.get(str(group_id), {}).items()})
    return totals


def list_outdated_account_ids(now: datetime) -> list[int]:
    """Return the accounts whose summary is absent or has other sources. Needs `all_accounts`."""
    query = select(StockSource.account_id, StockSource.id, StockSource.is_fresh(now)).filter_by(
        replaced=False
    )
    expected: dict[int, SourceSet] = defaultdict(lambda: SourceSet([], []))
    for account_id, source_id, is_fresh in db.session.execute(query.order_by(StockSource.id)):
        expected[account_id].ids.append(source_id)
        expected[account_id].fresh_ids.extend([source_id] if is_fresh else [])
    columns = StockSummary.account_id, StockSummary.source_ids, StockSummary.fresh_source_ids
    stored = {id_: SourceSet(*ids) for id_, *ids in db.session.execute(select(*columns))}
    return [id_ for id_ in sorted({*expected, *stored}) if stored.get(id_) != expected[id_]]
