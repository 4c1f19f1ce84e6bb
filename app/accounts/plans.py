"""Each plan's limits and retention. Services enforce them; a downgrade deletes nothing."""

from dataclasses import dataclass
from datetime import date, datetime, timedelta

from sqlalchemy import ColumnElement, Integer, SQLColumnExpression, case, cast, func, literal

from app.accounts.models import Account

_FREE_CHANNELS = frozenset({"email", "webhook", "telegram", "slack", "discord", "push", "ntfy"})
_ALL_CHANNELS = _FREE_CHANNELS | {"sms", "whatsapp"}


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A plan's limits. None means unlimited."""

    min_interval_seconds: int
    stores: int | None
    monitors: int | None
    channels: frozenset[str]
    sms_per_month: int | None
    whatsapp_per_month: int | None
    history_days: int
    api_calls_per_minute: int | None
    downloads_per_hour: int | None
    browser_runs_per_hour: int | None
    can_exceed_host_quota: bool = False


PLANS = {
    "free": Plan(
        min_interval_seconds=60,
        stores=3,
        monitors=30,
        channels=_FREE_CHANNELS | {"whatsapp"},
        sms_per_month=0,
        whatsapp_per_month=30,
        history_days=90,
        api_calls_per_minute=6_000,
        downloads_per_hour=120,
        browser_runs_per_hour=40,
    ),
    "pro": Plan(
        min_interval_seconds=30,
        stores=20,
        monitors=500,
        channels=_ALL_CHANNELS,
        sms_per_month=100,
        whatsapp_per_month=500,
        history_days=400,
        api_calls_per_minute=12_000,
        downloads_per_hour=120,
        browser_runs_per_hour=300,
    ),
    "unlimited": Plan(
        min_interval_seconds=5,
        stores=None,
        monitors=None,
        channels=_ALL_CHANNELS,
        sms_per_month=None,
        whatsapp_per_month=None,
        history_days=1100,
        api_calls_per_minute=None,
        downloads_per_hour=None,
        browser_runs_per_hour=None,
        can_exceed_host_quota=True,
    ),
}
DEFAULT_PLAN = "free"


def is_past_retention(
    column: SQLColumnExpression[date | None], now: datetime
) -> ColumnElement[bool]:
    """Filter for `column` being past its retention. Join `Account` to use it.

    The retention is the plan's `history_days`, or the former plan's for rows before a downgrade.
    """
    cutoffs = {name: now - timedelta(days=plan.history_days) for name, plan in PLANS.items()}
    former_cutoff = literal(now) - func.make_interval(
        0, 0, 0, cast(Account.former_history_days, Integer)
    )
    is_retained = (column <= Account.downgraded_at) & (column >= former_cutoff)
    return (column < case(cutoffs, value=Account.plan)) & is_retained.is_not(True)


def set_plan(account: Account, plan: str, now: datetime) -> None:
    """Set the plan. After a downgrade, existing history keeps the retention that it had."""
    history_days = PLANS[account.plan].history_days
    if PLANS[plan].history_days < history_days:
        account.former_history_days = max(account.former_history_days or 0, history_days)
        account.downgraded_at = now
    account.plan = plan
