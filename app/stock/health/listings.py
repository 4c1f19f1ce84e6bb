"""Groups stopped rows into listings, with their recent sales."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from app.core.text import fold_text
from app.platforms.types import StopReason
from app.stock.bulk_items import ItemRow
from app.stock.health.rules import get_stop_reason
from app.stock.models import StockSource
from app.stock.signals import recent_sales_requested

RECENT_SALES_DAYS = 28
_OPTION_SEPARATOR = " · "


@dataclass(frozen=True)
class StoppedListing:
    key: str
    title: str
    url: str | None
    reason: StopReason
    detail: str | None
    stopped_at: datetime
    units_sold: int  # 0 also if the orders are unknown


def group_stopped_listings(source: StockSource, rows: Iterable[ItemRow]) -> list[StoppedListing]:
    """Return the stopped listings among `rows`, by units sold descending."""
    rows_by_listing = defaultdict(list)
    for row in rows:
        if row.stopped_at:
            rows_by_listing[row.listing_key].append(row)
    if not rows_by_listing:
        return []
    units_by_code: dict[str, int] = {}
    for _receiver, units in recent_sales_requested.send(source, days=RECENT_SALES_DAYS):
        units_by_code |= units
    listings = (_build_listing(group, units_by_code) for group in rows_by_listing.values())
    return sorted(listings, key=lambda listing: (-listing.units_sold, listing.title))


def _build_listing(rows: list[ItemRow], units_by_code: dict[str, int]) -> StoppedListing:
    first = rows[0]
    assert first.stopped_at
    title = first.title.partition(_OPTION_SEPARATOR)[0] if len(rows) > 1 else first.title
    codes = {row.code if row.sku else fold_text(title) for row in rows}
    return StoppedListing(
        key=first.listing_key,
        title=title,
        url=first.url,
        reason=get_stop_reason(first),
        detail=first.stop_detail,
        stopped_at=first.stopped_at,
        units_sold=sum(units_by_code.get(code, 0) for code in codes),
    )
