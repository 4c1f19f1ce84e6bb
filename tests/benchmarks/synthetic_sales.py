"""Synthetic sales, generated independently of the detector's model."""

import random
from datetime import date, datetime, time, timedelta
from math import exp
from typing import NamedTuple
from zoneinfo import ZoneInfo

ZONE = ZoneInfo("America/Sao_Paulo")
_BY_HOUR = (4, 2, 1, 0.5, 0.5, 1, 2, 4, 6, 8, 10, 11, 11, 11, 11, 10, 10, 9, 9, 10, 11, 11, 9, 6)
_BY_WEEKDAY = (1.15, 1.15, 1.1, 1.05, 0.95, 0.8, 0.8)
_HOLIDAYS = {
    date.fromisoformat(day)
    for day in """2026-01-01 2026-02-16 2026-02-17 2026-02-18 2026-04-03 2026-04-05 2026-04-21
    2026-05-01 2026-06-04 2026-09-07 2026-10-12 2026-11-02 2026-11-15 2026-11-20 2026-12-24
    2026-12-25 2026-12-31 2027-01-01 2027-02-08 2027-02-09 2027-02-10 2027-03-26 2027-03-28
    2027-04-21 2027-05-01 2027-05-27""".split()  # noqa: SIM905
}
_BLACK_FRIDAY = date(2026, 11, 27)


class Sale(NamedTuple):
    at: datetime
    cents: int
    unpaid: bool


def generate_sales(seed, per_day, shares, days):
    """Return the first day and each source's sales. The sources share daily demand levels."""
    rng = random.Random(f"{seed} {per_day} {shares}")
    first = date(2026, 1, 1) + timedelta(days=rng.randrange(365))
    levels = list(_iter_daily_levels(rng, first, days))
    return first, [list(_iter_sales(rng, levels, per_day * share)) for share in shares]


def _draw_noise(rng, sigma):
    return rng.lognormvariate(-(sigma**2) / 2, sigma)


def _iter_daily_levels(rng, first, days):
    weekdays = [weight * _draw_noise(rng, 0.08) for weight in _BY_WEEKDAY]
    growth = rng.uniform(-0.2, 0.4) / 90
    local_holidays = {first + timedelta(days=n) for n in range(days) if rng.random() < 3 / 365}
    daily_trend = 0
    for n in range(days):
        day = first + timedelta(days=n)
        daily_trend = 0.6 * daily_trend + rng.gauss(0, 0.12)
        level = weekdays[day.weekday()] * exp(growth * (n - 0.7 * days) + daily_trend)
        if day in _HOLIDAYS or day in local_holidays:
            level *= rng.uniform(0.45, 0.95)
        elif day.month == 12 and day.day > 21:
            level *= 0.7
        if abs(day - _BLACK_FRIDAY).days <= 3:
            level *= 4 if day == _BLACK_FRIDAY else 1.7
        elif rng.random() < 1 / 25:  # a promotion
            level *= rng.uniform(1.5, 3)
        yield day, level


def _iter_sales(rng, levels, per_day):
    shift = rng.choice([-1, 0, 0, 1])
    shape = [_BY_HOUR[(hour + shift) % 24] * _draw_noise(rng, 0.12) for hour in range(24)]
    unpaid, variety = rng.uniform(0.05, 0.3), rng.uniform(0.4, 0.9)
    for day, level in levels:
        unpaid_today = unpaid * _draw_noise(rng, 0.2)
        for hour, weight in enumerate(shape):
            rate = per_day * level * weight / sum(shape) * _draw_noise(rng, 0.15)
            if rng.random() < 1 / 240:  # a viral post
                rate *= rng.uniform(3, 8)
            start, at = datetime.combine(day, time(hour), ZONE), 0
            while (at := at + rng.expovariate(rate)) < 1:
                cents = round(12_000 * _draw_noise(rng, variety))
                yield Sale(start + timedelta(hours=at), cents, rng.random() < unpaid_today)
