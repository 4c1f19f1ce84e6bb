"""Totals the items of unshipped orders by SKU and variation, and stores which are picked.

A tick is stored for each order that the user saw in a line. A later order therefore adds unpicked
units to a ticked line, a shipped order removes its own, and every filter shows the same state.
"""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from sqlalchemy import (
    Select,
    delete,
    func,
    insert,
    select,
)

from app.core.db import db, match_any_value
from app.core.tenancy import get_current_account_id, lock_account, select_for_account
from app.core.text import fold_text
from app.insights.models import PickedItem
from app.insights.shipping import select_unshipped_orders
from app.orders.models import Order, OrderItem
from app.stock.models import normalize_sku

MAX_ORDERS = 500


@dataclass
class PickLine:
    key: str
    sku: str | None
    variation: str | None
    quantities: Counter[int] = field(default_factory=Counter)  # by order id
    titles: Counter[str] = field(default_factory=Counter)  # units by title
    titles_by_source: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    picked_quantity: int = 0
    sku_quantity: int = 0  # of every variation of `sku`

    @property
    def quantity(self) -> int:
        return self.quantities.total()

    @property
    def title(self) -> str:
        return self.titles.most_common(1)[0][0]

    @property
    def has_ambiguous_titles(self) -> bool:
        """Whether one source has several titles here, which may be unreported variations."""
        return not self.variation and any(
            len(titles) > 1 for titles in self.titles_by_source.values()
        )

    @property
    def element_id(self) -> str:
        return f"line-{hashlib.sha256(self.key.encode()).hexdigest()[:16]}"


class PickList(NamedTuple):
    lines: list[PickLine]
    order_count: int
    itemless_count: int  # orders whose source sent no items
    capped: bool  # only the first `MAX_ORDERS` orders are included

    def compute_digest(self) -> str:
        """Return a hash that changes whenever an order, a quantity or a tick does."""
        lines = [(line.key, line.quantities, line.picked_quantity) for line in self.lines]
        content = msgspec.json.encode([lines, self.order_count, self.capped])
        return hashlib.sha256(content).hexdigest()[:16]


def build_line_key(sku: str | None, title: str, variation: str | None) -> str:
    """Identify a product across sources: by SKU, or else by title, and by variation."""
    product = f"sku:{normalize_sku(sku)}" if sku else f"title:{fold_text(title)}"
    options = re.sub(r" ?, ?", ",", " ".join(fold_text(variation or "").split()))
    # `fold_text` can expand characters, and the key must fit in an index entry.
    return f"{product[:400]}\n{options[:200]}"


def query_pick_list(orders: Select[Order]) -> PickList:
    """Build the list for the first `MAX_ORDERS` of `orders`."""
    rows = db.session.execute(
        orders.with_only_columns(Order.id, Order.source).limit(MAX_ORDERS + 1)
    ).all()
    sources_by_order_id = {row.id: row.source for row in rows[:MAX_ORDERS]}
    lines = _query_lines(sources_by_order_id)
    ticks = select_for_account(PickedItem).with_only_columns(
        PickedItem.line_key, PickedItem.order_id, PickedItem.quantity
    )
    for key, order_id, quantity in db.session.execute(
        ticks.where(match_any_value(PickedItem.order_id, sources_by_order_id))
    ):
        if line := lines.get(key):
            line.picked_quantity += min(quantity, line.quantities[order_id])
    quantities_by_sku: Counter[str] = Counter()
    for line in lines.values():
        quantities_by_sku[normalize_sku(line.sku or "")] += line.quantity
    for line in lines.values():
        line.sku_quantity = quantities_by_sku[normalize_sku(line.sku)] if line.sku else 0
    ids_with_items = {order_id for line in lines.values() for order_id in line.quantities}
    return PickList(
        [lines[key] for key in sorted(lines)],
        len(sources_by_order_id),
        len(sources_by_order_id) - len(ids_with_items),
        len(rows) > MAX_ORDERS,
    )


def _query_lines(sources_by_order_id: Mapping[int, str]) -> dict[str, PickLine]:
    item = OrderItem
    query = (
        select(
            item.sku,
            item.title,
            item.variation,
            func.array_agg(item.order_id),
            func.array_agg(item.quantity),
        )
        .where(match_any_value(item.order_id, sources_by_order_id), item.quantity > 0)
        .group_by(item.sku, item.title, item.variation)
        .order_by(item.sku, item.title, item.variation)
    )
    lines: dict[str, PickLine] = {}
    for sku, title, variation, order_ids, quantities in db.session.execute(query):
        key = build_line_key(sku, title, variation)
        line = lines.setdefault(key, PickLine(key, sku, variation))
        for order_id, quantity in zip(order_ids, quantities, strict=True):
            line.quantities[order_id] += quantity
            line.titles[title] += quantity
            line.titles_by_source[sources_by_order_id[order_id]].add(title)
    return lines


def select_orders_by_id(order_ids: Collection[int]) -> Select[Order]:
    """Select those of `order_ids` that await shipment, confirmed or not."""
    return select_unshipped_orders().where(match_any_value(Order.id, order_ids))


def set_picked(line_key: str, quantities: Mapping[int, int], is_picked: bool) -> None:
    """Tick or untick a line for the orders in `quantities`, which maps order ids to units.

    Orders that do not await shipment or lack the line are ignored. Idempotent.
    """
    lock_account("picked_items")
    account_id = get_current_account_id()
    orders = select_orders_by_id(quantities).with_only_columns(Order.id, Order.source)
    line = _query_lines({row.id: row.source for row in db.session.execute(orders)}).get(line_key)
    if line is None:
        return
    is_unshipped = select_unshipped_orders().where(Order.id == PickedItem.order_id).exists()
    is_replaced = (PickedItem.line_key == line.key) & match_any_value(
        PickedItem.order_id, line.quantities
    )
    db.session.execute(
        delete(PickedItem).filter_by(account_id=account_id).where(is_replaced | ~is_unshipped)
    )
    if is_picked:
        rows = [
            {
                "account_id": account_id,
                "order_id": order_id,
                "line_key": line.key,
                "quantity": min(quantity, quantities[order_id]),
            }
            for order_id, quantity in line.quantities.items()
        ]
        db.session.execute(insert(PickedItem), rows)
