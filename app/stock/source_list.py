"""The sources that a stock page loads and names. An agency has one for each of its shops."""

from collections.abc import Collection, Iterable, Sequence

from app.accounts.store_choices import query_store_names
from app.core import clock
from app.core.db import db
from app.stock.models import StockSource
from app.stock.queries import select_sources

MAX_LISTED_SOURCES = 10


def load_sources(source_ids: Collection[int]) -> Sequence[StockSource]:
    query = select_sources().where(StockSource.id.in_(source_ids))
    return db.session.scalars(query).all() if source_ids else []


def list_main_sources(selected_id: int | None) -> list[StockSource]:
    """Return the selected source, the connections, then failing or stale ones, up to the limit."""
    priority = (
        StockSource.id != (selected_id or 0),
        StockSource.connection_id.is_(None),
        StockSource.is_fresh(clock.now()).is_(True) & StockSource.failing_since.is_(None),
        StockSource.id,
    )
    query = select_sources().with_only_columns(StockSource.id).order_by(None).order_by(*priority)
    return list(load_sources(db.session.scalars(query.limit(MAX_LISTED_SOURCES)).all()))


def build_source_names(sources: Iterable[StockSource]) -> dict[int, str]:
    """Every shop's stock monitor has the same default name, so several shops add their own."""
    sources = list(sources)
    store_names = query_store_names({source.store_id for source in sources if source.monitor_id})
    return {
        source.id: f"{store_names[source.store_id]}: {source.name}"
        if source.monitor_id and source.store_id and len(store_names) > 1
        else source.name
        for source in sources
    }
