"""The application's clock. Queries take the time as a parameter instead of SQL `now()`."""

from datetime import UTC, datetime, timedelta

# The tolerated difference between two machines' clocks: the period of a TOTP code, and the length
# of a lease.
MAX_SKEW = timedelta(seconds=30)


def now() -> datetime:
    return datetime.now(UTC)
