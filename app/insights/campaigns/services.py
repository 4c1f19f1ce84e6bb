"""Schedules, changes and ends campaigns, and computes what one will do."""

import math
from collections import Counter
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from flask_babel import gettext as _
from sqlalchemy import func, literal, select, update

from app.accounts import audit
from app.core import clock
from app.core.db import count_rows, db
from app.core.errors import ServiceError
from app.core.i18n import TranslatableText
from app.core.tenancy import get_current_account_id, lock_account
from app.core.text import to_single_line
from app.insights.models import InsightTopic
from app.insights.services import schedule_evaluations
from app.insights.stock import Inventory, StockCover, query_forecast, query_sales_velocities
from app.monitoring.campaigns.intervals import compute_interval, query_host_schedules
from app.monitoring.campaigns.models import Campaign
from app.monitoring.campaigns.queries import select_pending_campaigns
from app.monitoring.kinds.registry import list_kind_names
from app.monitoring.models import Monitor, MonitorState

MAX_DURATION = timedelta(days=45)
MAX_SCHEDULING_HORIZON = timedelta(days=366)
MAX_PENDING_CAMPAIGNS = 12
MAX_DISCOUNT_PERCENT = 90
MAX_DEMAND_MULTIPLIER = 20
MAX_NAME_LENGTH = 60
_START_SPREAD_SECONDS = 60


@dataclass(frozen=True)
class CampaignSettings:
    name: str
    starts_at: datetime | None  # None or a past time starts it now
    ends_at: datetime
    has_faster_checks: bool
    discount_percent: int | None
    demand_multiplier: int


def save_campaign(settings: CampaignSettings, campaign: Campaign | None = None) -> Campaign:
    """Create a campaign, or change `campaign`. An active campaign keeps its start."""
    lock_account("campaigns")
    now = clock.now()
    if campaign and campaign.ends_at <= now:
        raise ServiceError(_("This campaign has ended. Schedule a new one."))
    is_active = campaign and campaign.is_active(now)
    starts_at = (
        campaign.starts_at if campaign and is_active else max(settings.starts_at or now, now)
    )
    _validate_period(starts_at, settings.ends_at, campaign.id if campaign else 0, now)
    campaign = campaign or Campaign(account_id=get_current_account_id())
    values = asdict(settings) | {"starts_at": starts_at, "name": to_single_line(settings.name)}
    for name, value in values.items():
        setattr(campaign, name, value)
    db.session.add(campaign)
    db.session.flush()
    audit.record_action(
        "campaign.saved",
        lambda: _("Scheduled the campaign %(name)s", name=campaign.name),
        campaign.id,
        **values,
    )
    if campaign.has_faster_checks:
        _advance_due_times(max(starts_at, now))
    schedule_evaluations({InsightTopic.STOCK: now})
    return campaign


def end_campaign(campaign: Campaign) -> None:
    """End an active campaign now, or delete a scheduled one."""
    lock_account("campaigns")
    now = clock.now()
    if campaign.ends_at <= now:
        return
    audit.record_action(
        "campaign.ended", lambda: _("Ended the campaign %(name)s", name=campaign.name), campaign.id
    )
    if campaign.is_active(now):
        campaign.ends_at = now
    else:
        db.session.delete(campaign)
    schedule_evaluations({InsightTopic.STOCK: now})


def _validate_period(
    starts_at: datetime, ends_at: datetime, campaign_id: int, now: datetime
) -> None:
    if ends_at - now > MAX_SCHEDULING_HORIZON:
        raise ServiceError(_("Choose a time within the next year."), "ends_at")
    if ends_at <= max(starts_at, now):
        raise ServiceError(_("The end must be in the future, and after the start."), "ends_at")
    if ends_at - starts_at > MAX_DURATION:
        message = _("A campaign can last %(most)d days at most.", most=MAX_DURATION.days)
        raise ServiceError(message, "ends_at")
    others = select_pending_campaigns(now).where(Campaign.id != campaign_id)
    overlapping = others.where(Campaign.starts_at < ends_at, Campaign.ends_at > starts_at)
    if other := db.session.scalar(overlapping.limit(1)):
        raise ServiceError(_("These dates overlap %(name)s.", name=other.name), "ends_at")
    if count_rows(others) >= MAX_PENDING_CAMPAIGNS:
        raise ServiceError(_("You can schedule %(most)d campaigns.", most=MAX_PENDING_CAMPAIGNS))


def _advance_due_times(starts_at: datetime) -> None:
    """Move checks that are due after `starts_at` to its first minute."""
    due_at = literal(starts_at) + func.make_interval(
        0, 0, 0, 0, 0, 0, MonitorState.monitor_id % _START_SPREAD_SECONDS
    )
    monitor_ids = select(Monitor.id).where(
        Monitor.account_id == get_current_account_id(),
        Monitor.kind.in_(list_kind_names(lambda kind: kind.is_on_purchase_path)),
    )
    unlocked_ids = (
        select(MonitorState.monitor_id)
        .where(MonitorState.monitor_id.in_(monitor_ids), MonitorState.due_at > due_at)
        .correlate(None)
        .with_for_update(key_share=True, skip_locked=True)
    )
    statement = update(MonitorState).where(MonitorState.monitor_id.in_(unlocked_ids))
    db.session.execute(
        statement.values(due_at=due_at), execution_options={"synchronize_session": False}
    )


class IntervalChange(NamedTuple):
    kind_label: TranslatableText
    normal: timedelta
    campaign: timedelta
    monitor_count: int


def list_interval_changes() -> list[IntervalChange]:
    """Return the purchase path's intervals with and without a campaign's faster checks."""
    counts: Counter[tuple[str, int, int]] = Counter()
    for plan, speedup, groups in query_host_schedules([get_current_account_id()]).values():
        for kind, interval, monitor_count in groups:
            if kind.is_on_purchase_path:
                normal, faster = (compute_interval(kind, interval, plan, n) for n in (1, speedup))
                counts[str(kind.label), normal, faster] += monitor_count
    return [
        IntervalChange(label, timedelta(seconds=normal), timedelta(seconds=faster), count)
        for (label, normal, faster), count in sorted(counts.items())
    ]


class StockShortfall(NamedTuple):
    cover: StockCover
    runs_out_at: datetime
    missing_units: int


def list_stock_shortfalls(campaign: Campaign, now: datetime) -> list[StockShortfall] | None:
    """Return the products that run out before `campaign` ends, or None if none can be counted."""
    velocities = query_sales_velocities(now)
    covers = Inventory(now).compute_stock_covers(velocities)
    if not covers:
        return None
    days_left = (campaign.ends_at - now) / timedelta(days=1)
    demand_days = query_forecast(velocities, now).compute_demand_days(days_left)
    return [
        StockShortfall(
            cover,
            now + timedelta(days=cover.days),
            math.ceil(cover.units_per_day * demand_days - cover.quantity),
        )
        for cover in covers
        if cover.days < days_left
    ]
