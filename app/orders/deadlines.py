"""Derives a shipping deadline from a source's handling time. No I/O."""

from dataclasses import dataclass
from datetime import datetime, time
from itertools import pairwise
from zoneinfo import ZoneInfo

from app.core.business_days import add_business_days
from app.orders.merge import MergedOrder
from app.platforms.types import OrderStatus

UNSHIPPED_STATUSES = (OrderStatus.READY_TO_SHIP, OrderStatus.WAITING_PICKUP)
MAX_HANDLING_DAYS = 60
# Not midnight: the warning before a deadline must arrive while carriers still accept packages.
CLOSING_TIME = time(18)


@dataclass(frozen=True)
class HandlingTime:
    business_days: int
    zone: ZoneInfo
    skips_holidays: bool

    def compute_deadline(self, merged: MergedOrder) -> datetime | None:
        """Return None if the order has its platform's deadline, or is not awaiting shipment."""
        order, start = merged.order, _get_payment_time(merged)
        if order.shipment.ship_by or order.status not in UNSHIPPED_STATUSES or not start:
            return None
        paid_on = start.astimezone(self.zone).date()
        due_on = add_business_days(paid_on, self.business_days, self.skips_holidays)
        return datetime.combine(due_on, CLOSING_TIME, self.zone)


def _get_payment_time(merged: MergedOrder) -> datetime | None:
    """Return `paid_at`, else when the order left `pending_payment`, else `placed_at`."""
    transition_times = (
        at
        for (_, previous_status, _), (at, status, _) in pairwise(merged.history)
        if previous_status == OrderStatus.PENDING_PAYMENT and status in UNSHIPPED_STATUSES
    )
    return merged.order.paid_at or next(transition_times, None) or merged.order.placed_at
