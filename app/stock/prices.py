"""Detects a sharp drop in one item's price. No I/O."""

from datetime import datetime
from typing import NamedTuple

from app.core.money import MAX_CENTS
from app.monitoring.campaigns.discounts import ExpectedDiscount
from app.platforms.types import StockLevel

DROP_PERCENT = 50


class PriceState(NamedTuple):
    price_cents: int | None = None  # the last price seen while the item was on sale
    # Both are set while a drop is unacknowledged. An expected discount sets only the baseline.
    baseline_price_cents: int | None = None
    price_dropped_at: datetime | None = None


def is_sharp_drop(
    before_cents: int, after_cents: int, discount: ExpectedDiscount | None = None
) -> bool:
    if discount:
        return not discount.allows_price(before_cents, after_cents)
    return before_cents > 0 and after_cents * 100 <= before_cents * (100 - DROP_PERCENT)


def apply_price(
    before: PriceState, level: StockLevel, now: datetime, discount: ExpectedDiscount | None = None
) -> PriceState:
    """Apply a fetch that listed the item.

    The baseline is kept while the item is not on sale, so that a drop is reported when it resumes.
    """
    kept_baseline = before.baseline_price_cents if discount or before.price_dropped_at else None
    baseline, price = kept_baseline or before.price_cents, level.price_cents
    if not level.on_sale:
        return PriceState(baseline)
    # Some platforms give a sold-out item the price zero.
    if price is None or not 0 <= price <= MAX_CENTS or (price == 0 and not level.in_stock):
        return before
    if not baseline or price >= baseline:
        return PriceState(price)
    is_sharp, previous_price = is_sharp_drop(baseline, price, discount), before.price_cents or 0
    if before.price_dropped_at:
        # A drop beyond a campaign's discount stays reported after the campaign.
        is_reported = is_sharp or (not discount and price <= previous_price)
    else:
        is_reported = is_sharp and price < previous_price
    if is_reported:
        return PriceState(price, baseline, before.price_dropped_at or now)
    return PriceState(price, baseline if discount else None)
