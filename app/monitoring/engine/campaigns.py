"""Applies campaigns to leased monitors, so that no stored setting has to change."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from sqlalchemy import select

from app.core.db import db, get_driver_connection
from app.monitoring.campaigns.intervals import compute_interval, query_host_schedules
from app.monitoring.campaigns.models import Campaign
from app.monitoring.policy import POLICY_LIMITS

if TYPE_CHECKING:
    from app.monitoring.engine.leases import LeasedMonitor

_MAX_INTERVAL = timedelta(seconds=POLICY_LIMITS["interval_seconds"][1])
# Raw SQL, because it runs for every lease and usually finds nothing.
_CAMPAIGN_IDS_SQL = """
SELECT id FROM campaigns WHERE account_id = ANY(%s) AND ends_at > %s AND starts_at <= %s
"""


def apply_campaigns(monitors: Sequence[LeasedMonitor], now: datetime) -> None:
    """Set the `discount` and the interval of `monitors`. Call it under `all_accounts`.

    An interval is shortened from one interval before the start, so that no check skips the start.
    """
    eligible = [monitor for monitor in monitors if monitor.kind.is_on_purchase_path]
    campaigns_by_account = _query_campaigns({monitor.account_id for monitor in eligible}, now)
    accelerated = []
    for monitor in eligible if campaigns_by_account else ():
        next_check_at = now + timedelta(seconds=monitor.policy.interval_seconds)
        campaigns = campaigns_by_account.get(monitor.account_id, ())
        monitor.discount = next((item.discount for item in campaigns if item.is_active(now)), None)
        if any(item.has_faster_checks and item.starts_at <= next_check_at for item in campaigns):
            accelerated.append(monitor)
    if not accelerated:
        return
    schedules = query_host_schedules(
        {monitor.account_id for monitor in accelerated}, {monitor.host for monitor in accelerated}
    )
    for monitor in accelerated:
        if schedule := schedules.get((monitor.account_id, monitor.host)):
            interval = compute_interval(
                monitor.kind, monitor.policy.interval_seconds, schedule.plan, schedule.speedup
            )
            monitor.policy = replace(monitor.policy, interval_seconds=interval)


def _query_campaigns(account_ids: set[int], now: datetime) -> dict[int, list[Campaign]]:
    campaigns_by_account = defaultdict(list)
    params = list(account_ids), now, now + _MAX_INTERVAL
    if account_ids and (
        rows := get_driver_connection().execute(_CAMPAIGN_IDS_SQL, params).fetchall()
    ):
        query = select(Campaign).where(Campaign.id.in_([row[0] for row in rows]))
        for campaign in db.session.scalars(query.execution_options(populate_existing=True)):
            campaigns_by_account[campaign.account_id].append(campaign)
    return campaigns_by_account
