"""Brazilian holidays, and arithmetic on business days."""

from datetime import date, timedelta
from functools import cache

from dateutil.easter import easter

# National holidays, and the eves of Christmas and New Year.
_FIXED_HOLIDAYS = {1: [1], 4: [21], 5: [1], 9: [7], 10: [12], 11: [2, 15, 20], 12: [24, 25, 31]}
# Carnival Monday and Tuesday, Good Friday, Easter and Corpus Christi.
_EASTER_OFFSET_DAYS = (-48, -47, -2, 0, 60)
_SATURDAY = 5


def is_holiday(day: date) -> bool:
    return day in _compute_holidays(day.year)


@cache
def _compute_holidays(year: int) -> frozenset[date]:
    fixed = [date(year, month, day) for month, days in _FIXED_HOLIDAYS.items() for day in days]
    return frozenset(fixed + [easter(year) + timedelta(days=n) for n in _EASTER_OFFSET_DAYS])


def add_business_days(day: date, day_count: int, skips_holidays: bool) -> date:
    """Return the `day_count`th business day after `day`. Weekends are always skipped."""
    while day_count > 0:
        day += timedelta(days=1)
        if day.weekday() < _SATURDAY and not (skips_holidays and is_holiday(day)):
            day_count -= 1
    return day
