"""Bulk reads and writes of stock items, bypassing the ORM.

A catalogue is compared in memory, and only the changed rows are written.
"""

from collections.abc import Sequence
from datetime import datetime

import msgspec
from sqlalchemy import ColumnElement, delete

from app.core.db import db, get_driver_connection, match_any_value
from app.core.tenancy import get_current_account_id, select_for_account
from app.platforms.types import StopReason
from app.stock.models import StockItem
from app.stock.prices import PriceState
from app.stock.states import ItemState, State


class ItemRow(msgspec.Struct, frozen=True, gc=False):
    """The columns of a `StockItem`."""

    source_id: int
    key: str
    sku: str | None
    code: str
    title: str
    search: str
    url: str | None
    quantity: int | None
    in_stock: bool
    on_sale: bool
    threshold: int | None
    watched: bool
    state: State
    since: datetime
    alerted: bool
    absences: int
    listing_id: str | None = None
    stop_reason: StopReason | None = None
    stop_detail: str | None = None
    stopped_at: datetime | None = None
    price_cents: int | None = None
    baseline_price_cents: int | None = None
    price_dropped_at: datetime | None = None
    picture_url: str | None = None

    @property
    def listing_key(self) -> str:
        return self.listing_id or self.key

    @property
    def is_offered(self) -> bool:
        """Whether it is listed and on sale, with or without stock."""
        return self.on_sale and self.state is not State.MISSING

    @property
    def price_state(self) -> PriceState:
        return PriceState(self.price_cents, self.baseline_price_cents, self.price_dropped_at)

    @property
    def has_price_drop(self) -> bool:
        return self.price_dropped_at is not None and self.is_offered

    def accept_price(self) -> ItemRow:
        """Return the row with its current price as the baseline."""
        return msgspec.structs.replace(self, baseline_price_cents=None, price_dropped_at=None)

    @property
    def item_state(self) -> ItemState:
        return ItemState(self.state, self.since, self.alerted, self.absences)

    @property
    def availability(self) -> tuple[int | None, bool]:
        return self.quantity, self.in_stock

    def replace_state(self, item_state: ItemState) -> ItemRow:
        return msgspec.structs.replace(self, **msgspec.structs.asdict(item_state))


_FIELDS = ItemRow.__struct_fields__
_UPSERT_SQL = f"""
INSERT INTO stock_items (account_id, {", ".join(_FIELDS)})
SELECT %s, {", ".join(_FIELDS)} FROM json_populate_recordset(NULL::stock_items, %s)
ON CONFLICT (source_id, key) DO UPDATE
SET {", ".join(f"{name} = excluded.{name}" for name in _FIELDS[2:])}
"""


def load_rows(*where: ColumnElement[bool], limit: int | None = None) -> list[ItemRow]:
    columns = (StockItem.__table__.c[name] for name in _FIELDS)
    query = select_for_account(StockItem).with_only_columns(*columns).where(*where)
    rows = db.session.execute(query.order_by(StockItem.key).limit(limit) if limit else query)
    return [ItemRow(*row) for row in rows]


def save_rows(rows: Sequence[ItemRow]) -> None:
    if rows:
        document = msgspec.json.encode(rows).decode()
        get_driver_connection().execute(
            _UPSERT_SQL, (get_current_account_id(), document), prepare=False
        )


def delete_rows(source_id: int, keys: Sequence[str] | None = None) -> None:
    """Delete the source's items with these `keys`, or all of them if `keys` is None."""
    statement = delete(StockItem).filter_by(
        account_id=get_current_account_id(), source_id=source_id
    )
    if keys is not None:
        statement = statement.where(match_any_value(StockItem.key, keys))
    if keys is None or keys:
        db.session.execute(statement.execution_options(synchronize_session=False))
