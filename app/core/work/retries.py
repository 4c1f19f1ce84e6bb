"""Exponential backoff, and a circuit breaker whose state is stored in a row."""

import random
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy.orm import Mapped, mapped_column

from app.core.http.errors import EndpointRateLimitedError, RateLimitedError, TransientError

# A longer Retry-After is more likely an error than a real limit.
MAX_RETRY_AFTER_SECONDS = 86400.0
CIRCUIT_FAILURE_THRESHOLD = 5


@dataclass(frozen=True)
class Backoff:
    """Delays that double from `initial_seconds` to `max_seconds`, with 20% jitter."""

    initial_seconds: float
    max_seconds: float
    max_attempts: int

    def get_delay(self, attempts_made: int, retry_after: float | None = None) -> timedelta:
        step = min(self.initial_seconds * 2 ** min(attempts_made - 1, 30), self.max_seconds)
        requested = min(retry_after or 0, MAX_RETRY_AFTER_SECONDS)
        return timedelta(seconds=max(step * random.uniform(0.8, 1.2), requested))

    def is_exhausted(self, attempts_made: int) -> bool:
        return attempts_made >= self.max_attempts


_COOLDOWN_BACKOFF = Backoff(initial_seconds=10, max_seconds=300, max_attempts=0)
_RATE_LIMIT_BACKOFF = Backoff(initial_seconds=1, max_seconds=1, max_attempts=0)


class CircuitBreaker:
    """Mixin for a destination's row. Lock the row before recording a result.

    After the cooldown, a single failure opens the circuit again.
    """

    consecutive_failures: Mapped[int] = mapped_column(default=0)
    cooldown_until: Mapped[datetime | None]

    @property
    def is_circuit_open(self) -> bool:
        return self.consecutive_failures >= CIRCUIT_FAILURE_THRESHOLD

    def record_success(self) -> None:
        self.consecutive_failures = 0

    def record_failure(self, failure: TransientError, now: datetime) -> None:
        if isinstance(failure, EndpointRateLimitedError):
            return
        if isinstance(failure, RateLimitedError):
            self._extend_cooldown(_RATE_LIMIT_BACKOFF.get_delay(1, failure.retry_after), now)
        # Calls that were in flight when the circuit opened must not extend the cooldown.
        elif not (self.is_circuit_open and self.cooldown_until and self.cooldown_until > now):
            self.consecutive_failures += 1
            if self.is_circuit_open:
                open_count = self.consecutive_failures - CIRCUIT_FAILURE_THRESHOLD + 1
                self._extend_cooldown(
                    _COOLDOWN_BACKOFF.get_delay(open_count, failure.retry_after), now
                )

    def _extend_cooldown(self, delay: timedelta, now: datetime) -> None:
        self.cooldown_until = max(now + delay, self.cooldown_until or now)
