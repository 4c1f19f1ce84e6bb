"""Fits a source's order rate by weekday and hour, allowing for Brazilian holidays. No I/O."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from statistics import median
from zoneinfo import ZoneInfo

from app.core.business_days import is_holiday

TRAINING_WINDOW = timedelta(days=56)
MIN_TRAINING_DAYS = 14
MIN_TRAINING_ORDERS = 40
ONE_HOUR = timedelta(hours=1)
# Relative variance of a day's level around the baseline: a 20% standard deviation.
DAILY_VARIANCE = 0.04

_HOLIDAY_FACTOR = 0.6  # of a Sunday, or of that weekday if it is slower
_HALF_LIFE_DAYS = 7
_NEARBY_WEEKS = [timedelta(weeks=n) for n in range(-3, 4)]
# Prior weights, in orders: the sample size at which the data and the prior weigh the same.
_WEEKDAY_PRIOR_WEIGHT = 30
_HOUR_PRIOR_WEIGHT = 12
_WEEKDAY_HOUR_PRIOR_WEIGHT = 300

HourlyCounts = Mapping[date, Sequence[int]]  # the 24 hourly counts of each local day with orders


@dataclass(frozen=True)
class SalesCalendar:
    zone: ZoneInfo
    brazilian: bool = True

    def to_local_date(self, timestamp: datetime) -> date:
        return timestamp.astimezone(self.zone).date()

    def is_holiday(self, day: date) -> bool:
        return self.brazilian and is_holiday(day)

    def split_into_hours(self, start: datetime, end: datetime) -> Iterator[tuple[datetime, float]]:
        """Yield the local start time and the length in hours of each clock-hour slice."""
        at = start.astimezone(UTC)
        while at < end:
            local = at.astimezone(self.zone)
            elapsed = timedelta(0, 60 * local.minute + local.second, local.microsecond)
            length = min(ONE_HOUR - elapsed, end - at)
            yield local, length / ONE_HOUR
            at += length


@dataclass(frozen=True)
class SeasonalModel:
    calendar: SalesCalendar
    rates: Sequence[Sequence[float]]  # orders an hour, by weekday and hour
    orders_per_day: float
    training_order_count: int

    @property
    def sampling_variance(self) -> float:
        """The relative variance due to the size of the training sample."""
        return 3 / self.training_order_count

    @property
    def relative_variance(self) -> float:
        return DAILY_VARIANCE + self.sampling_variance

    def predict_orders(self, start: datetime, end: datetime) -> float:
        slices = _list_hour_slices(self.calendar, start.astimezone(UTC), end.astimezone(UTC))
        return sum(
            self._get_hourly_rate(weekday, hour, on_holiday) * share
            for weekday, hour, on_holiday, share in slices
        )

    def _get_hourly_rate(self, weekday: int, hour: int, on_holiday: bool) -> float:
        rate = self.rates[weekday][hour]
        return _HOLIDAY_FACTOR * min(rate, self.rates[6][hour]) if on_holiday else rate


@lru_cache(maxsize=16)  # every source and account in a batch of reports has the same periods
def _list_hour_slices(
    calendar: SalesCalendar, start: datetime, end: datetime
) -> list[tuple[int, int, bool, float]]:
    """Return the weekday, hour, holiday flag and length in hours of each clock-hour slice."""
    return [
        (local.weekday(), local.hour, calendar.is_holiday(local.date()), share)
        for local, share in calendar.split_into_hours(start, end)
    ]


def fit_seasonal_model(
    days: HourlyCounts, before: date, calendar: SalesCalendar
) -> SeasonalModel | None:
    """Fit to the `TRAINING_WINDOW` that precedes `before`. None if there is too little data."""
    window_start = before - TRAINING_WINDOW
    training_days = [day for day in days if window_start <= day < before]
    if sum(sum(days[day]) for day in training_days) < MIN_TRAINING_ORDERS:
        return None
    first = min(training_days)
    span = (first + timedelta(days=n) for n in range((before - first).days))
    non_holidays = {day: days.get(day, [0] * 24) for day in span if not calendar.is_holiday(day)}
    orders = sum(map(sum, non_holidays.values()))
    if (before - first).days < MIN_TRAINING_DAYS or orders < MIN_TRAINING_ORDERS:
        return None
    clipped = _clip_outliers(non_holidays)
    weights = _fit_weekday_weights(clipped)
    per_day = _fit_daily_level(clipped, weights, before)
    profiles = _fit_hourly_profiles(clipped)
    rates = [[per_day * weights[n] * share for share in profiles[n]] for n in range(7)]
    return SeasonalModel(calendar, rates, per_day, orders)


def _clip_outliers(days: HourlyCounts) -> dict[date, list[float]]:
    """Cap outlier days, so that a promotion does not raise the baseline."""
    totals = {day: sum(hours) for day, hours in days.items()}
    clipped = {}
    for day, hours in days.items():
        # The same weekday nearby, so that neither growth nor a strong Monday counts as a burst.
        same_weekdays = (day + offset for offset in _NEARBY_WEEKS)
        median_total = median(totals[other] for other in same_weekdays if other in totals)
        max_total = 1.2 * median_total + 2 * (median_total + 1) ** 0.5
        share = min(1.0, max_total / (totals[day] or 1))
        clipped[day] = [count * share for count in hours]
    return clipped


def _fit_weekday_weights(days: Mapping[date, list[float]]) -> list[float]:
    mean = sum(map(sum, days.values())) / len(days)
    weights = []
    for weekday in range(7):
        totals = [sum(hours) for day, hours in days.items() if day.weekday() == weekday]
        weights.append(
            (sum(totals) + _WEEKDAY_PRIOR_WEIGHT) / (mean * len(totals) + _WEEKDAY_PRIOR_WEIGHT)
        )
    return weights


def _fit_daily_level(days: Mapping[date, list[float]], weights: list[float], before: date) -> float:
    """Return orders on an average day, weighting recent days more to follow the trend."""
    recency = {day: 0.5 ** ((before - day).days / _HALF_LIFE_DAYS) for day in days}
    weighted_orders = sum(recency[day] * sum(hours) for day, hours in days.items())
    return weighted_orders / sum(recency[day] * weights[day.weekday()] for day in days)


def _fit_hourly_profiles(days: Mapping[date, list[float]]) -> list[list[float]]:
    """Return each weekday's share of orders by hour, shrunk towards the weekly profile."""
    overall = _smooth_hourly_profile(list(days.values()), [1 / 24] * 24, _HOUR_PRIOR_WEIGHT)
    by_weekday = ([hours for day, hours in days.items() if day.weekday() == n] for n in range(7))
    return [
        _smooth_hourly_profile(same_weekdays, overall, _WEEKDAY_HOUR_PRIOR_WEIGHT)
        for same_weekdays in by_weekday
    ]


def _smooth_hourly_profile(
    days: list[list[float]], prior: list[float], prior_weight: int
) -> list[float]:
    counts = [
        sum(hours) for hours in zip(*days, [prior_weight * share for share in prior], strict=True)
    ]
    total = sum(counts)
    return [count / total for count in counts]
