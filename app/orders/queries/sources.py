"""When each order source was last updated, so that a stalled sync is visible on order pages."""

from collections.abc import Collection
from typing import NamedTuple

from app.connections.models import Connection
from app.orders.sources import SourceDetails, list_sources


class SourceFreshness(NamedTuple):
    all_sources: list[SourceDetails]  # regardless of the filter
    selected: list[SourceDetails]
    connected: set[str]  # all connected marketplaces, regardless of the filter
    connections: list[Connection]
    unconnected: list[SourceDetails]  # fed only by spreadsheet or API

    @property
    def names(self) -> dict[str, str]:
        """The display names by `OrderSource.key`."""
        return {source.key: source.name for source in self.all_sources}


def query_source_freshness(
    marketplaces_with_orders: Collection[str],
    marketplace: str | None = None,
    source_key: str | None = None,
) -> SourceFreshness:
    """Return the state of the sources that match `marketplace` and `source_key`."""
    all_sources = list_sources()
    selected = [
        source
        for source in all_sources
        if marketplace in (None, source.marketplace) and source_key in (None, source.key)
    ]
    return SourceFreshness(
        all_sources,
        selected,
        {str(source.marketplace) for source in all_sources if source.connections},
        list(dict.fromkeys(c for source in selected for c in source.connections)),
        [
            source
            for source in selected
            if source.marketplace in marketplaces_with_orders and not source.connections
        ],
    )
