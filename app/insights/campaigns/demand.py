"""Projects demand over scheduled campaigns. Pure."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from app.monitoring.campaigns.models import Campaign

_DAY = timedelta(days=1)


class DemandPeriod(NamedTuple):
    start_day: float  # counted from now
    end_day: float
    multiplier: float  # of the measured sales velocity


@dataclass(frozen=True)
class DemandForecast:
    """Demand is the measured velocity, except in `periods`, which are chronological."""

    periods: tuple[DemandPeriod, ...] = ()

    def compute_cover_days(self, normal_days: float) -> float:
        """Return how long a stock lasts that covers `normal_days` at the measured velocity."""
        day, remaining = 0.0, normal_days
        for start_day, end_day, multiplier in self.periods:
            if remaining <= start_day - day:
                break
            remaining -= start_day - day
            demand = (end_day - start_day) * multiplier
            if remaining <= demand:
                return start_day + remaining / multiplier
            day, remaining = end_day, remaining - demand
        return day + remaining

    def compute_demand_days(self, days: float) -> float:
        """Return the demand of the next `days`, in days at the measured velocity."""
        return days + sum(
            max(0, min(days, end_day) - start_day) * (multiplier - 1)
            for start_day, end_day, multiplier in self.periods
        )


def build_forecast(
    campaigns: Iterable[Campaign], now: datetime, window_days: int
) -> DemandForecast:
    """Build the forecast for a velocity measured over the last `window_days`.

    That velocity already includes the elapsed part of an active campaign, so its multiplier is
    reduced by the increase that the elapsed part should have caused.
    """
    periods = []
    for campaign in campaigns:
        start_day, end_day = (campaign.starts_at - now) / _DAY, (campaign.ends_at - now) / _DAY
        elapsed_share = min(max(-start_day, 0) / window_days, 1)
        included_increase = 1 + (campaign.demand_multiplier - 1) * elapsed_share
        multiplier = campaign.demand_multiplier / included_increase
        periods.append(DemandPeriod(max(start_day, 0), end_day, multiplier))
    return DemandForecast(tuple(periods))
