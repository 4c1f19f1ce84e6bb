"""Queries of the current account's campaigns."""

from datetime import datetime

from sqlalchemy import Select

from app.core.db import db
from app.core.tenancy import select_for_account
from app.monitoring.campaigns.discounts import ExpectedDiscount
from app.monitoring.campaigns.models import Campaign


def select_pending_campaigns(now: datetime) -> Select[Campaign]:
    """Select the active campaign and the scheduled ones, in chronological order."""
    return select_for_account(Campaign).where(Campaign.ends_at > now).order_by(Campaign.starts_at)


def find_next_campaign(now: datetime) -> Campaign | None:
    """Return the active campaign, or else the next scheduled one."""
    return db.session.scalar(select_pending_campaigns(now).limit(1))


def find_expected_discount(now: datetime) -> ExpectedDiscount | None:
    campaign = find_next_campaign(now)
    return campaign.discount if campaign and campaign.is_active(now) else None
