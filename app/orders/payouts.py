"""Derives an order's fees and net amount. See "What you receive" in `docs/user/orders.md`."""

from typing import NamedTuple

from app.orders.rollups import SOLD_STATUSES
from app.platforms.types import OrderVersion

BASIS_POINTS_PER_UNIT = 10_000


class Payout(NamedTuple):
    fees_cents: int | None
    net_cents: int | None
    is_estimated: bool
    fee_basis_points: int | None = None  # set if `fees_cents` comes from the source's fee rate


def compute_payout(order: OrderVersion, fee_basis_points: int | None) -> Payout:
    """Return the source's own net, else revenue less fees and seller freight, else no net.

    `fee_basis_points` applies only to a sold order that has neither fees nor a net.
    """
    fees = order.fees_cents
    if order.net_cents is not None:
        return Payout(fees, order.net_cents, order.net_estimated)
    if order.status not in SOLD_STATUSES or order.total_cents is None:
        return Payout(fees, None, False)
    revenue = max(order.total_cents - (order.refunded_cents or 0), 0)
    remainder = revenue - (order.seller_freight_cents or 0)
    if fees is not None:
        is_estimated = order.net_estimated or order.seller_freight_cents is None
        return Payout(fees, remainder - fees, is_estimated)
    if fee_basis_points is None:
        return Payout(None, None, False)
    fees = (revenue * fee_basis_points + BASIS_POINTS_PER_UNIT // 2) // BASIS_POINTS_PER_UNIT
    return Payout(fees, remainder - fees, True, fee_basis_points)
