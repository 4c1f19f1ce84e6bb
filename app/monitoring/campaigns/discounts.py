"""The price changes that a campaign makes expected. Pure."""

from msgspec import Struct

# Sellers round a discounted price down: 30% off 99.90 becomes 69.90, which is 30.03%.
_TOLERANCE_PERCENT = 1
_RETURN_MARGIN_PERCENT = 25


class ExpectedDiscount(Struct, frozen=True):
    campaign_id: int
    percent: int

    def allows_price(self, reference_cents: int, price_cents: int) -> bool:
        """Whether `price_cents` is at most `percent` below the pre-campaign `reference_cents`."""
        return price_cents * 100 >= reference_cents * self._min_price_percent

    def estimate_full_price(self, price_cents: int) -> int:
        """Return the highest price of which `price_cents` could be the discounted form."""
        return price_cents * 100 // self._min_price_percent

    @property
    def _min_price_percent(self) -> int:
        return 100 - self.percent - _TOLERANCE_PERCENT


class CampaignPrices(Struct, omit_defaults=True):
    """What a product monitor stores about campaigns. Prices are in cents."""

    campaign_id: int | None = None
    reference_price: int | None = None  # before `campaign_id` started
    return_price: int | None = None  # a rise up to this price is the end of a discount
    rejected_price: int | None = None  # it exceeded the discount, and keeps failing until accepted

    def reset_reference(self) -> None:
        self.campaign_id = self.reference_price = self.rejected_price = None

    def evaluate_price(
        self, before: int | None, price: int, discount: ExpectedDiscount | None
    ) -> bool | None:
        """Return whether `price` is expected, or None if the normal price rule decides.

        `before` is the last price that passed.
        """
        if self.rejected_price and price <= self.rejected_price and not discount:
            return False
        self.rejected_price = None
        if discount:
            if self.campaign_id != discount.campaign_id:
                self.campaign_id, self.reference_price = discount.campaign_id, before
            if before is None:
                self.return_price = max(self.return_price or 0, discount.estimate_full_price(price))
            reference = self.reference_price = max(self.reference_price or 0, before or price)
            if price < reference:
                self.return_price = max(self.return_price or 0, reference)
                is_expected = discount.allows_price(reference, price)
                self.rejected_price = None if is_expected else price
                return is_expected
        if not (before and self.return_price) or price <= before:
            return None
        # A return to slightly above `return_price` is still the end of the discount.
        is_return = price * 100 <= self.return_price * (100 + _RETURN_MARGIN_PERCENT)
        if is_return and price >= self.return_price:
            self.return_price = None
        return is_return or None
