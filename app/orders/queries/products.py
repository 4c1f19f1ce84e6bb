"""The products that sold most in a period."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from math import inf
from typing import NamedTuple

from sqlalchemy import (
    ColumnElement,
    and_,
    case,
    func,
    or_,
    select,
    text,
)

from app.accounts.permissions import get_current_account
from app.core.db import db, match_any_value
from app.core.tenancy import get_current_account_id
from app.orders import rollups
from app.orders.models import ProductTotal
from app.platforms.types import Marketplace

# With fewer orders in the period, summing every product is faster than choosing candidates.
MIN_ORDERS_TO_PRUNE = 3000
_MAX_CANDIDATES = 200

_ORDER_DAYS_QUERY = text(
    "SELECT min(day), max(day) FROM order_totals WHERE account_id = :account AND span = 1"
)
_CANDIDATES_QUERY = text("""
SELECT sku, title, sum(cents) FROM product_bounds
WHERE account_id = :account AND day BETWEEN :first AND :last AND currency = :currency
GROUP BY 1, 2 ORDER BY 3 DESC LIMIT :limit
""")


class ProductSales(NamedTuple):
    sku: str
    title: str
    units: int
    cents: int  # at the items' prices, before refunds and discounts on the whole order


class _Candidate(NamedTuple):
    sku: str
    title: str  # empty if it has a SKU
    max_cents: int


def query_top_products(
    first: date | None,
    last: date | None,
    marketplace: Marketplace | None = None,
    source: str | None = None,
    limit: int = 10,
    order_count: int = 0,
) -> list[ProductSales]:
    """Return products by amount sold, grouped by SKU, or by title if they have none.

    `order_count`, an estimate of the period's orders, affects only the speed.
    """
    parameters = {"account": get_current_account_id()}
    earliest, latest = db.session.execute(_ORDER_DAYS_QUERY, parameters).one()
    if earliest is None:
        return []
    # Days without orders are included up to a whole span, which is read as one row per product.
    if first is None or first <= earliest:
        first = rollups.get_span_start(earliest)
    if last is None or last >= latest:
        last = rollups.get_span_start(latest) + timedelta(days=rollups.SPAN_DAYS[0] - 1)
    if first > last:
        return []
    ranking = _Ranking(first, last, marketplace, source, limit)
    return (
        ranking.sum_best_candidates() if order_count >= MIN_ORDERS_TO_PRUNE else ranking.sum_all()
    )


@dataclass(frozen=True)
class _Ranking:
    first: date
    last: date
    marketplace: Marketplace | None
    source: str | None
    limit: int

    def sum_best_candidates(self) -> list[ProductSales]:
        """Return the result of `sum_all`, skipping the products whose upper bound is too low."""
        candidates = self._query_candidates()
        if not candidates:
            return []
        summed_count = 2 * self.limit
        products = self._sum_candidates(candidates[:summed_count])
        min_cents = products[-1].cents if len(products) == self.limit else -inf
        contenders = [candidate for candidate in candidates if candidate.max_cents >= min_cents]
        if len(contenders) == _MAX_CANDIDATES:  # products beyond the candidates may qualify too
            return self.sum_all()
        return self._sum_candidates(contenders) if len(contenders) > summed_count else products

    def sum_all(self) -> list[ProductSales]:
        ranges = [
            and_(ProductTotal.span == span, ProductTotal.day >= start, ProductTotal.day < end)
            for span, start, end in rollups.split_period(self.first, self.last)
        ]
        return self._sum_rows(ranges)

    def _query_candidates(self) -> list[_Candidate]:
        parameters = {
            "account": get_current_account_id(),
            "first": rollups.get_span_start(self.first),
            "last": self.last,
            "currency": get_current_account().currency,
            "limit": _MAX_CANDIDATES,
        }
        return list(map(_Candidate._make, db.session.execute(_CANDIDATES_QUERY, parameters)))

    def _sum_candidates(self, candidates: Sequence[_Candidate]) -> list[ProductSales]:
        """List each span's first day: after a range of days, the index cannot seek to a SKU."""
        matches = []
        if skus := [candidate.sku for candidate in candidates if candidate.sku]:
            matches.append(match_any_value(ProductTotal.sku, skus))
        if titles := [candidate.title for candidate in candidates if not candidate.sku]:
            has_title = match_any_value(ProductTotal.title, titles)
            matches.append((ProductTotal.sku == "") & has_title)
        ranges = []
        for span, start, end in rollups.split_period(self.first, self.last):
            days = [start + timedelta(days=n) for n in range(0, (end - start).days, span)]
            is_in_range = (ProductTotal.span == span) & ProductTotal.day.in_(days)
            ranges += [is_in_range & match for match in matches]
        return self._sum_rows(ranges)

    def _sum_rows(self, ranges: Sequence[ColumnElement[bool]]) -> list[ProductSales]:
        """Sum the rows in any of `ranges`, each of which must match a prefix of the primary key."""
        account, title = get_current_account(), func.min(ProductTotal.title)
        units, cents = func.sum(ProductTotal.units), func.sum(ProductTotal.cents)
        without_sku: ColumnElement[str] = case((ProductTotal.sku == "", ProductTotal.title))
        query = (
            select(ProductTotal.sku, title, units, cents)
            .where(or_(*((ProductTotal.account_id == account.id) & match for match in ranges)))
            .where(ProductTotal.currency == account.currency, ProductTotal.units != 0)
            .group_by(ProductTotal.sku, without_sku)
            .order_by(cents.desc(), title, ProductTotal.sku)
            .limit(self.limit)
        )
        if self.marketplace:
            query = query.where(ProductTotal.marketplace == self.marketplace)
        if self.source:
            query = query.where(ProductTotal.source == self.source)
        rows = db.session.execute(query)
        return [
            ProductSales(sku, name, int(count), int(amount)) for sku, name, count, amount in rows
        ]
