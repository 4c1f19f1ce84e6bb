"""Offset pagination for HTML pages and the API."""

from collections.abc import Sequence
from dataclasses import dataclass

from flask import request
from sqlalchemy import Select
from sqlalchemy.orm import QueryableAttribute

from app.core.db import count_rows, db, match_any_id

MAX_PAGE = 1_000_000


@dataclass(frozen=True)
class Page[Row]:
    data: Sequence[Row]
    total: int
    current_page: int
    limit: int

    @property
    def total_pages(self) -> int:
        return -(-self.total // self.limit)


def paginate_query[Row](query: Select[Row], page: int, limit: int = 50) -> Page[Row]:
    rows = db.session.scalars(query.limit(limit).offset((page - 1) * limit)).all()
    return Page(rows, count_rows(query), page, limit)


def query_page_rows[Row](
    query: Select[Row], id_column: QueryableAttribute[int], page: int, limit: int
) -> Sequence[Row]:
    """Return one page by a deferred join: sort and skip ids only, then load those rows."""
    ids = query.with_only_columns(id_column).limit(limit).offset((page - 1) * limit)
    return db.session.scalars(query.where(match_any_id(id_column, ids))).all()


def paginate_sequence[Row](rows: Sequence[Row], page: int, limit: int = 50) -> Page[Row]:
    return Page(rows[(page - 1) * limit : page * limit], len(rows), page, limit)


def get_requested_page() -> int:
    return min(max(request.args.get("page", 1, type=int), 1), MAX_PAGE)
