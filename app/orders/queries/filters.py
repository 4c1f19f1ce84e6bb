"""Order filters, period bounds, and text search that ignores case and accents."""

import re
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Select,
    Text,
    all_,
    and_,
    cast,
    func,
    select,
    text,
    tuple_,
    union,
)

from app.accounts.permissions import get_current_account, is_impersonating
from app.core.db import db, match_any_value
from app.core.tenancy import get_current_account_id
from app.core.text import COMBINING_MARK_PATTERN, extract_digits, fold_text
from app.orders.models import INDEXED_TRACKING_CODE_SQL, Order, OrderAlias, OrderItem
from app.orders.payloads import MAX_TIMESTAMP, MIN_TIMESTAMP
from app.platforms.types import Marketplace, OrderStatus

ONE_DAY = timedelta(days=1)

MAX_SEARCH_MATCHES = 1000
MAX_SEARCH_LENGTH = 200
MAX_SCANNED_ORDERS = 10_000  # by a search that cannot use the trigram index
_MAX_SEARCH_TERMS = 12
_ALPHANUMERIC = re.compile(r"[^\W_]")
# Matches a term that yields a trigram: three alphanumerics, or fewer at a word boundary.
_TRIGRAM_PATTERN = re.compile(r"[^\W_]{3}|[\W_][^\W_]|[^\W_]{2}[\W_]")
_WORD_START = "(^|[ ./_#(-])"
_PUNCTUATED_NUMBER = re.compile(r"(?=.*\D)[\d\s().+/-]{8,}")
_SEARCH_SQL = text("""
    SELECT * FROM search_orders(
        :patterns, :is_regex, :marketplace, :source, :status, :since, :until,
        :cursor_at, :cursor_id, :newest_first, :limit
    )
""")


@dataclass(frozen=True, kw_only=True)
class OrderFilters:
    marketplace: Marketplace | None = None
    source: str | None = None  # an `OrderSource.key`
    status: OrderStatus | None = None
    search: str = ""
    since: datetime = MIN_TIMESTAMP
    until: datetime = MAX_TIMESTAMP  # exclusive

    def to_condition(self) -> ColumnElement[bool]:
        """Return the SQL condition for every filter except `search`."""
        conditions = [
            Order.account_id == get_current_account_id(),
            Order.placed_at >= self.since,
            Order.placed_at < self.until,
        ]
        if self.marketplace:
            conditions.append(Order.marketplace == self.marketplace)
        if self.source:
            conditions.append(Order.source == self.source)
        if self.status:
            conditions.append(Order.status == self.status)
        return and_(*conditions)


def to_local_date(timestamp: datetime, zone: ZoneInfo | None = None) -> date:
    return timestamp.astimezone(zone or get_current_account().zone).date()


def get_period_start(first: date | None, zone: ZoneInfo | None = None) -> datetime:
    """Return the instant at which `first` starts. Dates and naive times are in `zone`.

    `zone` defaults to the account's time zone.
    """
    if first is None or first.year < MIN_TIMESTAMP.year - 1:
        return MIN_TIMESTAMP
    if first.year > MAX_TIMESTAMP.year:
        return MAX_TIMESTAMP
    start = first if isinstance(first, datetime) else datetime.combine(first, time())
    start = start.replace(tzinfo=start.tzinfo or zone or get_current_account().zone)
    return min(max(start, MIN_TIMESTAMP), MAX_TIMESTAMP)


def get_period_end(last: date | None) -> datetime:
    """Return the exclusive upper bound of a period that includes the date or instant `last`."""
    if last is None or last.year > MAX_TIMESTAMP.year:
        return MAX_TIMESTAMP
    return get_period_start(
        last + (timedelta.resolution if isinstance(last, datetime) else ONE_DAY)
    )


class OrderCursor(NamedTuple):
    """A keyset pagination position: the page starts after this order."""

    placed_at: datetime
    id: int
    newest_first: bool = True


class SearchMatch(NamedTuple):
    id: int


def apply_cursor[*Columns](cursor: OrderCursor | None, query: Select[*Columns]) -> Select[*Columns]:
    sort_key = tuple_(Order.placed_at, Order.id)
    if cursor and not cursor.newest_first:
        return query.where(sort_key > cursor[:2]).order_by(Order.placed_at, Order.id)
    older = query.where(sort_key < cursor[:2]) if cursor else query
    return older.order_by(Order.placed_at.desc(), Order.id.desc())


def search_orders(
    filters: OrderFilters, limit: int, cursor: OrderCursor | None = None
) -> list[SearchMatch]:
    """Return up to `limit` orders that contain every term of `filters.search`."""
    scan_start = get_search_start(filters)
    if is_impersonating():
        return _search_without_buyer_data(filters, scan_start, limit, cursor)
    terms = _get_search_terms(filters.search)
    return _execute_search(terms, replace(filters, since=scan_start), limit, cursor)


def get_search_start(filters: OrderFilters) -> datetime:
    """Return `filters.since`, or a later bound if the search cannot use the trigram index.

    That is a search by staff, or one with no letter or digit. It scans `MAX_SCANNED_ORDERS` orders.
    """
    if _ALPHANUMERIC.search(filters.search) and not is_impersonating():
        return filters.since
    newest = select(Order.placed_at).where(filters.to_condition()).order_by(Order.placed_at.desc())
    return db.session.scalar(newest.offset(MAX_SCANNED_ORDERS).limit(1)) or filters.since


def _search_without_buyer_data(
    filters: OrderFilters, scan_start: datetime, limit: int, cursor: OrderCursor | None
) -> list[SearchMatch]:
    """Search for staff, without `search_text`: its matches and timing would reveal buyer data.

    An order placed before `scan_start` is found only by a whole identifier.
    """
    matches = select(Order.id).where(_build_non_personal_match(_split_terms(filters.search)))
    queries = [matches.where(replace(filters, since=scan_start).to_condition())]
    if scan_start > filters.since and (order_ids := _find_by_identifiers(filters)):
        older = matches.where(filters.to_condition(), Order.placed_at < scan_start)
        queries.append(older.where(match_any_value(Order.id, order_ids)))
    ids: list[int] = []
    for query in queries if cursor is None or cursor.newest_first else reversed(queries):
        ids += db.session.scalars(apply_cursor(cursor, query).limit(limit - len(ids)))
    return list(map(SearchMatch, ids))


def _find_by_identifiers(filters: OrderFilters) -> list[int]:
    """Return orders whose number, alias, tracking code or SKU equals a term of the search.

    Row-level security lets only a plain equality use an index, so three letter cases are tried.
    """
    terms = [term.lstrip("#") for term in filters.search.split()[:_MAX_SEARCH_TERMS]]
    values = {value for term in terms for value in (term, term.upper(), term.lower())}
    account_id = get_current_account_id()
    queries = [
        select(id_column).where(model.account_id == account_id, condition)
        for model, id_column, condition in (
            (Order, Order.id, Order.original_order_id.in_(values)),
            (
                Order,
                Order.id,
                and_(Order.tracking_code.in_(values), text(INDEXED_TRACKING_CODE_SQL)),
            ),
            (OrderAlias, OrderAlias.order_id, OrderAlias.alias.in_(values)),
        )
    ]
    item_query = select(OrderItem.order_id).filter_by(account_id=account_id)
    item_query = item_query.order_by(OrderItem.order_id.desc())
    queries += [item_query.filter_by(sku=value) for value in values]
    return list(db.session.scalars(union(*(query.limit(MAX_SEARCH_MATCHES) for query in queries))))


def _build_non_personal_match(terms: list[str]) -> ColumnElement[bool]:
    # Scalar subqueries, because the planner would answer EXISTS by scanning all the account's rows.
    aliases = select(func.string_agg(OrderAlias.alias, " ")).where(OrderAlias.order_id == Order.id)
    item_text = func.concat_ws(" ", OrderItem.sku, OrderItem.title)
    items = select(func.string_agg(item_text, " ")).where(OrderItem.order_id == Order.id)
    columns = Order.original_order_id, Order.tracking_code
    words = func.concat_ws(" ", *columns, aliases.scalar_subquery(), items.scalar_subquery())
    decomposed = func.normalize(words, text("NFKD"))
    unaccented = func.regexp_replace(decomposed, COMBINING_MARK_PATTERN.pattern, "", "g")
    return unaccented.ilike(all_(cast(list(map(_build_like_pattern, terms)), ARRAY(Text))))


def _build_like_pattern(term: str) -> str:
    return "%" + re.sub(r"[\\%_]", r"\\\g<0>", term) + "%"


def _split_terms(search: str) -> list[str]:
    return [term.lstrip("#") or term for term in fold_text(search).split()[:_MAX_SEARCH_TERMS]]


def _get_search_terms(search: str) -> list[str]:
    terms = _split_terms(search)
    # A CPF, phone or postcode may be stored with other punctuation, or none.
    if (
        _PUNCTUATED_NUMBER.fullmatch(search)
        and extract_digits(search)
        and not _execute_search(terms, OrderFilters(), 1)
    ):
        return [extract_digits(search)]
    return terms or [""]


def _build_patterns(terms: list[str]) -> tuple[list[str], bool]:
    """Return (patterns, is_regex): LIKE patterns, or word-prefix regexes for very short terms."""
    if any(map(_TRIGRAM_PATTERN.search, terms)) or not any(map(_ALPHANUMERIC.match, terms)):
        return list(map(_build_like_pattern, terms)), False
    return [
        (_WORD_START if _ALPHANUMERIC.match(term) else "") + re.escape(term) for term in terms
    ], True


def _execute_search(
    terms: list[str], filters: OrderFilters, limit: int, cursor: OrderCursor | None = None
) -> list[SearchMatch]:
    patterns, is_regex = _build_patterns(terms)
    values = {
        "patterns": patterns,
        "is_regex": is_regex,
        "marketplace": filters.marketplace and str(filters.marketplace),
        "source": filters.source,
        "status": filters.status and str(filters.status),
        "since": filters.since,
        "until": filters.until,
        "cursor_at": cursor and cursor.placed_at,
        "cursor_id": cursor and cursor.id,
        "newest_first": cursor is None or cursor.newest_first,
        "limit": limit,
    }
    return list(map(SearchMatch._make, db.session.execute(_SEARCH_SQL, values)))
