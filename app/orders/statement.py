"""The statement from gross to net, shared by the pages and the downloads.

Each line is a sum over `TotalsRow` values, so the lines of single orders add up to a period's.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from flask_babel import lazy_gettext as _l

from app.core.i18n import TranslatableText
from app.orders.queries.totals import TotalsRow
from app.orders.rollups import SOLD_STATUSES
from app.platforms.types import OrderStatus


@dataclass(frozen=True)
class LineSpec:
    """One line. A subtotal equals the previous subtotal less the lines between them."""

    name: str
    label: TranslatableText
    statuses: frozenset[OrderStatus]  # of the orders that it covers
    get_cents: Callable[[TotalsRow], int] = lambda row: row.gross_cents
    count_unknown: Callable[[TotalsRow], int] = lambda row: 0  # orders that lack this amount
    is_subtotal: bool = False


def _get_other_deductions(row: TotalsRow) -> int:
    """Return the part of the sources' own nets that fees and freight do not explain."""
    known_deductions = row.fees_cents + row.seller_freight_cents
    return row.cents - known_deductions - row.net_unknown_cents - row.net_cents


LINE_SPECS = {
    spec.name: spec
    for spec in (
        LineSpec("gross", _l("Gross sales"), frozenset(OrderStatus), is_subtotal=True),
        LineSpec("cancelled", _l("Cancelled orders"), frozenset({OrderStatus.CANCELLED})),
        LineSpec("returned", _l("Returned orders"), frozenset({OrderStatus.RETURNED})),
        LineSpec("unpaid", _l("Unpaid orders"), frozenset({OrderStatus.PENDING_PAYMENT})),
        LineSpec("unknown", _l("Unknown status"), frozenset({OrderStatus.UNKNOWN})),
        LineSpec("refunded", _l("Refunded"), SOLD_STATUSES, lambda r: r.gross_cents - r.cents),
        LineSpec("revenue", _l("Revenue"), SOLD_STATUSES, lambda r: r.cents, is_subtotal=True),
        LineSpec(
            "fees",
            _l("Fees"),
            SOLD_STATUSES,
            lambda r: r.fees_cents,
            lambda r: r.fees_unknown_count,
        ),
        LineSpec(
            "seller_freight",
            _l("Freight that you paid"),
            SOLD_STATUSES,
            lambda r: r.seller_freight_cents,
        ),
        LineSpec("other", _l("Other charges and credits"), SOLD_STATUSES, _get_other_deductions),
        LineSpec(
            "net_unknown",
            _l("Sales with unknown fees"),
            SOLD_STATUSES,
            lambda r: r.net_unknown_cents,
        ),
        LineSpec(
            "net",
            _l("You receive"),
            SOLD_STATUSES,
            lambda r: r.net_cents,
            lambda r: r.net_unknown_count,
            is_subtotal=True,
        ),
    )
}


class StatementLine(NamedTuple):
    spec: LineSpec
    cents: int | None  # None if every order that it covers lacks the amount
    order_count: int
    unknown_count: int
    estimated_count: int


def compute_line(spec: LineSpec, rows: Sequence[TotalsRow], currency: str) -> StatementLine:
    """Sum `spec` over the `rows` in `currency`."""
    covered = [row for row in rows if row.currency == currency and row.status in spec.statuses]
    order_count = sum(row.orders for row in covered)
    unknown_count = sum(map(spec.count_unknown, covered))
    cents = None if 0 < order_count == unknown_count else sum(map(spec.get_cents, covered))
    return StatementLine(
        spec, cents, order_count, unknown_count, sum(row.net_estimated_count for row in covered)
    )


def build_statement(rows: Sequence[TotalsRow], currency: str) -> dict[str, StatementLine]:
    return {name: compute_line(spec, rows, currency) for name, spec in LINE_SPECS.items()}
