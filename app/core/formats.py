"""Formats dates, numbers and money for the current locale. Also the template filters."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache, lru_cache

from babel import Locale, dates, numbers, units
from flask import Flask
from flask_babel import gettext as _

from app.core import clock
from app.core.i18n import get_language, get_localized_text, get_time_zone

_MINUTE, _HOUR = 60, 3600


_parse_locale = cache(Locale.parse)


@lru_cache(maxsize=8192)  # a year's chart formats each of its days three times
def _format_day(day: date, pattern: str, language: str) -> str:
    return dates.format_date(day, pattern, locale=language)


def format_money(cents: int, currency: str) -> str:
    locale = _parse_locale(get_language())
    return numbers.format_currency(Decimal(cents) / 100, currency, locale=locale)


def format_rounded_money(cents: int, currency: str) -> str:
    """Format `cents` without decimals, for estimates."""
    pattern = Locale.parse(get_language()).currency_formats["standard"].pattern.replace(".00", "")
    return numbers.format_currency(Decimal(cents) / 100, currency, pattern, get_language(), False)


def format_compact_money(cents: int, currency: str) -> str:
    """Format `cents` for a chart's axis: "R$1.5K" or "R$ 1,5 mil"."""
    return numbers.format_compact_currency(
        Decimal(cents) / 100, currency, locale=get_language(), fraction_digits=2
    )


def format_number(value: float, decimals: int = 0) -> str:
    return numbers.format_decimal(round(value, decimals), locale=get_language())


def format_date(value: date) -> str:
    local_date = value.astimezone(get_time_zone()).date() if isinstance(value, datetime) else value
    # `01/02` is ambiguous in English, so that locale uses the month's name.
    language = get_language()
    return _format_day(local_date, "medium" if language == "en" else "short", language)


def format_short_date(day: date) -> str:
    """Format `day` without its year: "Jan 8" or "08/01"."""
    language = get_language()
    return _format_day(day, "MMM d" if language == "en" else "dd/MM", language)


def format_weekday_date(day: date) -> str:
    return f"{_format_day(day, 'EEE', get_language())}, {format_date(day)}"


def format_month(value: date) -> str:
    return dates.format_skeleton("yMMMM", value, locale=get_language())


def format_time(timestamp: datetime, seconds: bool = False) -> str:
    return timestamp.astimezone(get_time_zone()).strftime("%H:%M:%S" if seconds else "%H:%M")


def format_datetime(timestamp: datetime, seconds: bool = False) -> str:
    return f"{format_date(timestamp)} {format_time(timestamp, seconds)}"


def format_date_with_known_time(timestamp: datetime) -> str:
    """Omit the time at exactly local midnight, which is how a date without a time is stored."""
    is_date_only = timestamp.astimezone(get_time_zone()).time() == time.min
    return format_date(timestamp) if is_date_only else format_datetime(timestamp)


def format_duration(duration: timedelta) -> str:
    """Format `duration` with up to two units: "45 seconds", "2 hours" or "1 h 31 min"."""
    seconds = max(round(duration.total_seconds()), 0)
    if seconds < _MINUTE:
        return _format_unit(seconds, "second")
    if seconds < 10 * _MINUTE:
        minutes, seconds = divmod(seconds, _MINUTE)
        return f"{minutes} min {seconds} s" if seconds else _format_unit(minutes, "minute")
    hours, minutes = divmod(round(seconds / _MINUTE), 60)
    if not hours:
        return _format_unit(minutes, "minute")
    if hours < 48:
        return f"{hours} h {minutes} min" if minutes else _format_unit(hours, "hour")
    days, hours = divmod(round(seconds / _HOUR), 24)
    return _format_unit(days, "day") + (f" {hours} h" if hours else "")


def _format_unit(count: int, unit: str) -> str:
    return units.format_unit(count, f"duration-{unit}", locale=get_language())


def format_relative_time(timestamp: datetime) -> str:
    """Format `timestamp` relative to now: "3 hours ago" or "in 3 hours"."""
    offset = timestamp - clock.now()
    if abs(offset) < timedelta(minutes=1):
        # Another machine's clock can put a past event slightly in the future.
        return _("just now") if offset < timedelta(seconds=5) else _("in under a minute")
    # The threshold prefers "80 minutes" to "1 hour", but must not yield "88 seconds".
    threshold = 1 if abs(offset) < timedelta(seconds=90) else 1.5
    return dates.format_timedelta(
        offset, threshold=threshold, add_direction=True, locale=get_language()
    )


def init_app(app: Flask) -> None:
    app.jinja_env.filters.update(
        money=format_money,
        round_money=format_rounded_money,
        number=format_number,
        day=format_date,
        time_of_day=format_time,
        datetime=format_datetime,
        day_with_known_time=format_date_with_known_time,
        duration=format_duration,
        ago=format_relative_time,
        in_language=get_localized_text,
        from_iso=datetime.fromisoformat,
    )
