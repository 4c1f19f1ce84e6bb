"""Matches stock items to the product pages that a store's product monitors check."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from app.core.db import db
from app.core.tenancy import select_for_account
from app.monitoring.kinds.product import KIND as PRODUCT_KIND
from app.monitoring.models import Monitor


def list_product_monitors(store_id: int) -> Sequence[Monitor]:
    query = select_for_account(Monitor).filter_by(store_id=store_id, kind=PRODUCT_KIND.name)
    return db.session.scalars(query).all()


def get_page_key(url: str | None) -> str:
    """Identify a product page by its path, or by its first query parameter on plain permalinks."""
    parts = urlsplit(url or "")
    return parts.path.rstrip("/").removesuffix("/index.php") or parts.query.partition("&")[0]
