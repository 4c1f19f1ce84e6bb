"""The order sources that a page offers: a bounded list, which `source_search` searches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from flask import request

from app.core.text import fold_text, to_single_line
from app.orders.sources import SourceDetails

MAX_LISTED_SOURCES = 20


@dataclass(frozen=True)
class SourceChoices:
    sources: list[SourceDetails]
    omitted_count: int  # if not 0, the page needs `ui.source_search`
    has_match: bool = True


def build_source_choices(
    sources: Sequence[SourceDetails],
    selected_key: str | None = None,
    order_counts: Mapping[str, int] | None = None,
) -> SourceChoices:
    """Return the source of `selected_key` and the first that match the search, if any does.

    Without a match, `order_counts`, by source key, gives priority to the sources with the most
    orders. The result keeps the order of `sources`.
    """
    if len(sources) <= MAX_LISTED_SOURCES:
        return SourceChoices(list(sources), 0)
    search = fold_text(to_single_line(request.args.get("source_search", ""), 200))
    matches = [source for source in sources if search in fold_text(source.name)] if search else []
    counts = order_counts or {}
    # The shortest matches come first, so that longer names hide no exact match.
    matches.sort(key=lambda source: len(source.name))
    ranked = matches or sorted(sources, key=lambda source: -counts.get(source.key, 0))
    keys = {selected_key, *(source.key for source in ranked[:MAX_LISTED_SOURCES])}
    listed = [source for source in sources if source.key in keys]
    return SourceChoices(listed, len(sources) - len(listed), bool(matches) or not search)
