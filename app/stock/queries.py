"""Queries for stock items, sources and threshold rules."""

from collections import Counter
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Select, SQLColumnExpression, func, select
from sqlalchemy.orm import joinedload

from app.core.db import db
from app.core.pagination import Page, query_page_rows
from app.core.tenancy import get_current_account_id, lock_account, select_for_account
from app.core.text import fold_text, to_single_line
from app.stock import summary
from app.stock.models import (
    DEFAULT_THRESHOLD,
    FIRST_UNWATCHED_SORT_RANK,
    ITEM_SORT_KEY,
    StockItem,
    StockRule,
    StockSettings,
    StockSource,
)
from app.stock.states import State

ItemRule = tuple[int | None, bool]  # (threshold, watched)

DEFAULT_ITEM_RULE: ItemRule = (None, True)
UNWATCHED = "unwatched"
_MAX_SEARCH_TERMS = 10


@dataclass(frozen=True)
class StockFilters:
    search: str = ""  # every term must occur in the title or the SKU
    source_id: int | None = None
    state: str | None = None  # for items, a `State` or `UNWATCHED`; for products, a `Status`

    def build_search_conditions(
        self, column: SQLColumnExpression[str]
    ) -> list[ColumnElement[bool]]:
        terms = fold_text(to_single_line(self.search)).split()[:_MAX_SEARCH_TERMS]
        return [column.contains(term, autoescape=True) for term in terms]


def paginate_items(filters: StockFilters, page: int, limit: int) -> Page[StockItem]:
    """Return one page of items, most urgent first."""
    conditions = [StockItem.account_id == get_current_account_id()]
    if filters.source_id is not None:
        conditions.append(StockItem.source_id == filters.source_id)
    search_conditions = filters.build_search_conditions(StockItem.search)
    conditions += search_conditions
    stored, sources = summary.find_summary(), summary.query_source_set()
    if stored and stored.source_ids == sources.ids and not search_conditions:
        source_ids = sources.ids if filters.source_id is None else [filters.source_id]
        counts = summary.sum_counts(stored.item_counts, source_ids)
    else:
        count_query = select(StockItem.sort_rank, func.count()).where(*conditions)
        rows = db.session.execute(count_query.group_by(StockItem.sort_rank))
        counts = Counter(dict(rows.all()))
    ranks = [rank for rank in counts if filters.state in (None, _get_rank_state(rank))]
    if filters.state:
        conditions.append(StockItem.sort_rank.in_(ranks))
    query = select(StockItem).where(*conditions)
    query = query.order_by(StockItem.sort_rank, ITEM_SORT_KEY, StockItem.id)
    total = sum(counts[rank] for rank in ranks)
    return Page(
        query_page_rows(query, StockItem.id, page, limit) if total else [], total, page, limit
    )


def _get_rank_state(sort_rank: int) -> str:
    is_unwatched = sort_rank >= FIRST_UNWATCHED_SORT_RANK
    return UNWATCHED if is_unwatched else list(State)[sort_rank % len(State)]


def select_sources() -> Select[StockSource]:
    owners = joinedload(StockSource.monitor), joinedload(StockSource.connection)
    return (
        select_for_account(StockSource)
        .filter_by(replaced=False)
        .options(*owners)
        .order_by(StockSource.id)
    )


@dataclass(frozen=True)
class RuleSet:
    default: int
    by_code: dict[str, ItemRule]

    def get_rule(self, code: str) -> ItemRule:
        return self.by_code.get(code, DEFAULT_ITEM_RULE)

    def resolve_threshold(self, item_threshold: int | None) -> int:
        return self.default if item_threshold is None else item_threshold


def select_rules() -> Select[StockRule]:
    return select_for_account(StockRule).order_by(StockRule.code)


def get_default_threshold() -> int:
    query = select(StockSettings.default_threshold).filter_by(account_id=get_current_account_id())
    threshold = db.session.scalar(query)
    return DEFAULT_THRESHOLD if threshold is None else threshold


def lock_stock() -> None:
    """Take the account's stock lock. Every item writer must, or a fetch could undo a rule edit."""
    lock_account("stock")


def load_rules() -> RuleSet:
    columns = select_for_account(StockRule).with_only_columns(
        StockRule.code, StockRule.threshold, StockRule.watched
    )
    rows = db.session.execute(columns)
    return RuleSet(
        get_default_threshold(),
        {code: (item_threshold, watched) for code, item_threshold, watched in rows},
    )
