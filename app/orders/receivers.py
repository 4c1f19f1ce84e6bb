"""Signal receivers of `app.orders`."""

from collections import Counter
from datetime import timedelta

from app.accounts.models import Account
from app.core import clock
from app.core.text import fold_text
from app.core.work.queue import enqueue_after_commit
from app.orders import rollups
from app.orders.queries.filters import to_local_date
from app.orders.queries.products import query_top_products
from app.platforms.descriptor import PlatformKind
from app.stock.models import StockSource


def enqueue_time_zone_update(account: Account) -> None:
    enqueue_after_commit(rollups.UPDATE_TIME_ZONES_TASK)


def count_units_sold(source: StockSource, days: int) -> dict[str, int]:
    """Receive `recent_sales_requested`. Only the 5,000 best-selling products are counted."""
    assert source.connection
    last = to_local_date(clock.now())
    first, platform = last - timedelta(days=days - 1), source.connection.adapter.platform
    marketplace = None if platform.kind is PlatformKind.RELAY else platform.marketplace
    units: Counter[str] = Counter()
    for product in query_top_products(first, last, marketplace, limit=5000):
        units[fold_text(product.sku or product.title)] += product.units
    return dict(units)
