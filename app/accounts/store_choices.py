"""The stores that a form offers: a bounded list, which the `shop` query parameter searches."""

from collections.abc import Iterable
from dataclasses import dataclass

from flask import request
from sqlalchemy import Select, func

from app.accounts.models import Store
from app.accounts.stores import build_search_filter, select_stores
from app.core.db import MAX_ID, db
from app.core.text import to_single_line

MAX_LISTED_STORES = 50


@dataclass(frozen=True)
class StoreChoices:
    names: dict[int, str]  # by store id
    is_partial: bool  # the account may have other stores, so the page needs `ui.store_search`
    has_match: bool = True


def get_store_search() -> str:
    return to_single_line(request.args.get("shop", ""), 200)


def apply_store_search(query: Select[int, str]) -> Select[int, str]:
    """Filter `query` by the search. Short names come first, so longer ones hide no exact match."""
    if not (search := get_store_search()):
        return query
    query = query.where(build_search_filter(search)).order_by(None)
    return query.order_by(func.length(Store.name), Store.id)


def query_store_names(store_ids: Iterable[int | None]) -> dict[int, str]:
    valid_ids = [id_ for id_ in store_ids if id_ and 0 < id_ <= MAX_ID]
    query = select_stores().with_only_columns(Store.id, Store.name).where(Store.id.in_(valid_ids))
    return dict(db.session.execute(query).all()) if valid_ids else {}


def query_store_choices(selected_ids: Iterable[int | None] = ()) -> StoreChoices:
    """Return the first stores that match the search, if any does, and those of `selected_ids`."""
    query = select_stores().with_only_columns(Store.id, Store.name).limit(MAX_LISTED_STORES)
    search = get_store_search()
    matches = db.session.execute(apply_store_search(query)).all() if search else ()
    rows = matches or db.session.execute(query).all()
    return StoreChoices(
        dict(rows) | query_store_names(selected_ids),
        is_partial=bool(search) or len(rows) == MAX_LISTED_STORES,
        has_match=bool(matches) or not search,
    )
