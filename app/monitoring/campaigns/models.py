"""The table of campaigns."""

from datetime import datetime

from sqlalchemy import Index, Integer
from sqlalchemy.orm import Mapped, mapped_column

from app.core.db import Model, TenantRow
from app.monitoring.campaigns.discounts import ExpectedDiscount


class Campaign(TenantRow, Model):
    """It applies to the whole account. An account's campaigns never overlap."""

    __tablename__ = "campaigns"
    __table_args__ = (Index(None, "account_id", "ends_at"),)

    name: Mapped[str]
    starts_at: Mapped[datetime]
    ends_at: Mapped[datetime]  # exclusive
    has_faster_checks: Mapped[bool]
    discount_percent: Mapped[int | None] = mapped_column(Integer)  # None: the normal price rules
    demand_multiplier: Mapped[int] = mapped_column(Integer)

    def is_active(self, now: datetime) -> bool:
        return self.starts_at <= now < self.ends_at

    @property
    def discount(self) -> ExpectedDiscount | None:
        return ExpectedDiscount(self.id, self.discount_percent) if self.discount_percent else None
