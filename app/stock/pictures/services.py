"""Keeps one `StockPicture` per picture URL of the account's items, and finds them by SKU."""

from collections.abc import Iterable
from datetime import timedelta

from flask import url_for
from sqlalchemy import delete, func, insert, select

from app.core import clock
from app.core.db import db, match_any_value
from app.core.tenancy import get_current_account_id
from app.stock.models import StockItem, StockPicture, normalize_sku

MAX_PICTURES_PER_ACCOUNT = 5000
# Spreads the requests, because the host is often the merchant's own shop.
FETCH_INTERVAL = timedelta(seconds=0.5)


def sync_pictures() -> None:
    """Delete the pictures that no item refers to, and schedule new ones, most urgent item first.

    The caller holds `lock_stock`.
    """
    account_id, now = get_current_account_id(), clock.now()
    url_query = (
        select(StockItem.picture_url)
        .where(StockItem.account_id == account_id, StockItem.picture_url.is_not(None))
        .group_by(StockItem.picture_url)
        .order_by(func.min(StockItem.sort_rank), func.min(StockItem.search))
    )
    urls = db.session.scalars(url_query).all()
    stored_urls = set(db.session.scalars(select(StockPicture.url).filter_by(account_id=account_id)))
    if obsolete_urls := stored_urls.difference(urls):
        deletion = delete(StockPicture).filter_by(account_id=account_id)
        deletion = deletion.where(match_any_value(StockPicture.url, obsolete_urls))
        db.session.execute(deletion.execution_options(synchronize_session=False))
    capacity = max(0, MAX_PICTURES_PER_ACCOUNT - len(stored_urls - obsolete_urls))
    rows = [
        {"account_id": account_id, "url": url, "due_at": now + index * FETCH_INTERVAL}
        for index, url in enumerate([url for url in urls if url not in stored_urls][:capacity])
    ]
    if rows:
        db.session.execute(insert(StockPicture), rows)


def find_picture_urls_by_code(codes: Iterable[str]) -> dict[str, str]:
    """Return the local URL of each code's picture. The oldest item that has one supplies it."""
    if not (codes := list(codes)):
        return {}
    picture_id = select(StockPicture.id).where(
        StockPicture.account_id == StockItem.account_id,
        StockPicture.url == StockItem.picture_url,
        StockPicture.thumbnail.is_not(None),
    )
    query = select(StockItem.code, picture_id.scalar_subquery()).where(
        StockItem.account_id == get_current_account_id(),
        match_any_value(StockItem.code, codes),
        StockItem.picture_url.is_not(None),
    )
    rows = db.session.execute(query.order_by(StockItem.id.desc()))
    ids_by_code = {code: id_ for code, id_ in rows if id_}
    return {
        code: url_for("stock.show_picture", stock_picture_id=id_)
        for code, id_ in ids_by_code.items()
    }


def find_picture_urls(skus: Iterable[str | None]) -> dict[str, str]:
    """Return the local URL of the picture of each of `skus` that has one, with one query."""
    codes_by_sku = {sku: normalize_sku(sku) for sku in skus if sku}
    urls = find_picture_urls_by_code(codes_by_sku.values())
    return {sku: urls[code] for sku, code in codes_by_sku.items() if code in urls}
