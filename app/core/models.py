"""The tables behind `app.core.rate_limits` and `app.core.signing_key`."""

from datetime import datetime

from sqlalchemy.orm import Mapped, mapped_column

from app.core.db import Model
from app.core.secrets import EncryptedJSON


class RateLimitCounter(Model):
    """The attempt count of one key, in a fixed window that starts at its first attempt."""

    __tablename__ = "rate_counts"

    key: Mapped[str] = mapped_column(primary_key=True)  # hashed: may be an email or IP address
    attempt_count: Mapped[int]
    ends_at: Mapped[datetime]


class SigningKey(Model):
    """One row, which the restricted role can only read."""

    __tablename__ = "signing_keys"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    # None in an upgraded database, until `copy_secret_key` has run.
    value: Mapped[str | None] = mapped_column(EncryptedJSON)
