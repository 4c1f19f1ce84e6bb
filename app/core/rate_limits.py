"""Fixed-window rate limits.

The counters are in Postgres, so they are shared between machines and work while Redis is down. Each
update commits on its own connection, so that a rolled-back request still counts.
"""

from datetime import datetime, timedelta
from ipaddress import IPv6Network, ip_address
from threading import Lock

from flask import request
from flask_babel import gettext as _
from sqlalchemy import case, delete, update
from sqlalchemy.dialects.postgresql import insert

from app.core import clock, formats
from app.core.db import db
from app.core.errors import ServiceError
from app.core.models import RateLimitCounter
from app.core.secrets import hash_token


class TooManyAttemptsError(ServiceError):
    status = 429

    def __init__(self, retry_after: timedelta) -> None:
        super().__init__(
            _(
                "Too many attempts. Try again in %(wait)s.",
                wait=formats.format_duration(retry_after),
            )
        )
        self.retry_after = retry_after


def consume_attempt(name: str, key: object, rate: str) -> None:
    """Count one attempt, and raise `TooManyAttemptsError` if it exceeds `rate`.

    `rate` is a count and a window, such as `5/hour` or `10/15 minutes`.
    """
    now = clock.now()
    granted_count, ends_at = _reserve_attempts(name, key, rate, 1, now)
    if not granted_count:
        raise TooManyAttemptsError(ends_at - now)


class BatchedRateLimiter:
    """A limiter for high rates, which reserves `batch_size` attempts per database write."""

    def __init__(self, name: str, key: object, rate: str, batch_size: int) -> None:
        self._limit = name, key, rate, batch_size
        self._lock = Lock()
        self._remaining_attempts, self._is_exhausted, self._ends_at = 0, False, clock.now()

    def consume_attempt(self) -> None:
        with self._lock:
            now = clock.now()
            if now >= self._ends_at or not (self._remaining_attempts or self._is_exhausted):
                self._remaining_attempts, self._ends_at = _reserve_attempts(*self._limit, now)
                self._is_exhausted = not self._remaining_attempts
            if self._is_exhausted:
                raise TooManyAttemptsError(self._ends_at - now)
            self._remaining_attempts -= 1


def refund_attempt(name: str, key: object) -> None:
    """Decrement the counter, so that a successful attempt does not count against the limit."""
    counter_filter = (RateLimitCounter.key == _hash_counter_key(name, key)) & (
        RateLimitCounter.attempt_count > 0
    )
    with db.engine.begin() as connection:
        connection.execute(
            update(RateLimitCounter)
            .where(counter_filter)
            .values(attempt_count=RateLimitCounter.attempt_count - 1)
        )


def delete_expired_counters() -> None:
    db.session.execute(delete(RateLimitCounter).where(RateLimitCounter.ends_at <= clock.now()))


def get_client_ip_key() -> str:
    """Return the client's IPv4 address, or its IPv6 /64 prefix, which one subscriber owns."""
    try:
        address = ip_address(request.remote_addr or "")
    except ValueError:
        return "unknown"
    address = getattr(address, "ipv4_mapped", None) or address
    return str(address if address.version == 4 else IPv6Network((int(address), 64), False))


def _reserve_attempts(
    name: str, key: object, rate: str, requested_count: int, now: datetime
) -> tuple[int, datetime]:
    """Return how many of `requested_count` attempts are granted, and when the window ends."""
    max_attempts, window = _parse_rate(rate)
    is_expired = RateLimitCounter.ends_at <= now
    upsert = (
        insert(RateLimitCounter)
        .values(
            key=_hash_counter_key(name, key), attempt_count=requested_count, ends_at=now + window
        )
        .on_conflict_do_update(
            index_elements=[RateLimitCounter.key],
            set_={
                "attempt_count": case(
                    (is_expired, requested_count),
                    else_=RateLimitCounter.attempt_count + requested_count,
                ),
                "ends_at": case((is_expired, now + window), else_=RateLimitCounter.ends_at),
            },
        )
        .returning(RateLimitCounter.attempt_count, RateLimitCounter.ends_at)
    )
    with db.engine.begin() as connection:
        attempt_count, ends_at = connection.execute(upsert).one()
    return max(0, requested_count - max(0, attempt_count - max_attempts)), ends_at


def _parse_rate(rate: str) -> tuple[int, timedelta]:
    max_attempts, _slash, period = rate.partition("/")
    length, _space, unit = period.rpartition(" ")
    return int(max_attempts), timedelta(**{unit.removesuffix("s") + "s": int(length or 1)})


def _hash_counter_key(name: str, key: object) -> str:
    return hash_token(f"{name}:{key}")
