"""Describes how an update changed an order, without storing any buyer data."""

from datetime import datetime

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from msgspec import Struct

from app.accounts.permissions import get_current_account
from app.core import formats
from app.orders.labels import STATUS_LABELS
from app.platforms.types import OrderStatus, OrderVersion

_AMOUNT_LABELS = {
    "total_cents": _l("Order total"),
    "refunded_cents": _l("Refunded"),
    "fees_cents": _l("Fees"),
    "freight_cents": _l("Freight"),
    "seller_freight_cents": _l("Freight that you paid"),
    "net_cents": _l("You receive"),
}
_TIME_LABELS = {
    "placed_at": _l("Order date"),
    "paid_at": _l("Paid on"),
    "release_at": _l("Release date"),
}
# Only the names of these fields are stored.
_DETAIL_LABELS = {
    "source": _l("Sold on"),
    "currency": _l("Currency"),
    "items": _l("Products"),
    "buyer": _l("Buyer"),
    "address": _l("Delivery address"),
    "shipment": _l("Shipping details"),
}


class OrderChange(Struct):
    """The changed fields of one order. Each pair is (before, after)."""

    order_id: int
    number: str
    currency: str
    status: tuple[OrderStatus, OrderStatus]
    amounts: dict[str, tuple[int | None, int | None]]
    times: dict[str, tuple[datetime | None, datetime | None]]
    details: list[str]

    def format_fields(self) -> list[str]:
        pairs = [
            (_AMOUNT_LABELS[name], [self._format_amount(cents) for cents in pair])
            for name, pair in self.amounts.items()
        ]
        if self.status[0] != self.status[1]:
            pairs.append((_l("Status"), [str(STATUS_LABELS[status]) for status in self.status]))
        pairs += [
            (_TIME_LABELS[name], [formats.format_datetime(at) if at else "–" for at in pair])
            for name, pair in self.times.items()
        ]
        texts = [f"{label}: {before} → {after}" for label, (before, after) in pairs]
        return texts + [str(_DETAIL_LABELS[name]) for name in self.details] or [_("Other details")]

    def _format_amount(self, cents: int | None) -> str:
        return "–" if cents is None else formats.format_money(cents, self.currency)


def build_order_change(order_id: int, before: OrderVersion, after: OrderVersion) -> OrderChange:
    pairs = {
        name: (getattr(before, name), getattr(after, name))
        for name in (*_AMOUNT_LABELS, *_TIME_LABELS, *_DETAIL_LABELS)
        if getattr(before, name) != getattr(after, name)
    }
    return OrderChange(
        order_id,
        after.original_order_id,
        after.currency or get_current_account().currency,
        (before.status, after.status),
        {name: pair for name, pair in pairs.items() if name in _AMOUNT_LABELS},
        {name: pair for name, pair in pairs.items() if name in _TIME_LABELS},
        [name for name in pairs if name in _DETAIL_LABELS],
    )
