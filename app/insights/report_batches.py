"""Enqueues the reports that are due, for many accounts at a time.

Most accounts' reports are due at the same minute, so what every report needs is queried per batch.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from datetime import date, datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import text

from app.accounts.models import Account
from app.alerts.models import Channel
from app.alerts.outbox.deliveries import MessageRequest, enqueue_message_batch
from app.core.db import DISABLE_SEQUENTIAL_SCANS_SQL, FORCE_GENERIC_PLANS_SQL, db
from app.core.tenancy import account_scope
from app.insights import reports, services
from app.insights.models import InsightEvaluation, InsightPreferences
from app.insights.reports import ONE_WEEK, ReportBuilder
from app.orders.queries.filters import ONE_DAY


class _DueReport(NamedTuple):
    key: str
    build_report: ReportBuilder
    day: date  # the first day after the reported period
    first_day: date


def enqueue_due_reports(
    evaluations: Sequence[InsightEvaluation], accounts: dict[int, Account], now: datetime
) -> None:
    """Enqueue each account's due reports, and release its evaluation until the next ones.

    Call it under `all_accounts`.
    """
    preferences = services.load_preferences(accounts)
    channels = services.load_report_channels(preferences.values())
    inputs = reports.load_report_inputs(accounts.values(), now)
    due_reports: dict[int, list[_DueReport]] = {}
    for evaluation in evaluations:
        account, state = accounts[evaluation.account_id], dict(evaluation.state)
        own_preferences, channel = preferences[account.id], channels.get(account.id)
        if channel and inputs[account.id].has_monitors_or_orders:
            due_reports[account.id] = list(
                _claim_due_reports(account, own_preferences, channel, state, now)
            )
        zone = services.get_channel_zone(channel, account)
        is_enabled = own_preferences.daily_digest or own_preferences.weekly_report
        evaluation.state = state
        evaluation.release(
            services.compute_next_report_time(own_preferences, zone, now) if is_enabled else None
        )
    due_reports = {account_id: due for account_id, due in due_reports.items() if due}
    if not due_reports:
        return
    first_day = min(report.first_day for due in due_reports.values() for report in due)
    reports.load_store_figures([inputs[account_id] for account_id in due_reports], first_day)
    # Each account runs the same index lookups, and planning them costs as much as running them.
    db.session.execute(text(f"SELECT {FORCE_GENERIC_PLANS_SQL}, {DISABLE_SEQUENTIAL_SCANS_SQL}"))
    messages: list[MessageRequest] = []
    for account_id, due in due_reports.items():
        channel, own_inputs = channels[account_id], inputs[account_id]
        zone_key = services.get_channel_zone(channel, own_inputs.account).key
        own_inputs.warning_margin = timedelta(
            minutes=preferences[account_id].ship_by_margin_minutes
        )
        with account_scope(account_id) if own_inputs.needs_queries else nullcontext():
            messages += [
                reports.build_message(channel, key, build_report(own_inputs, day, zone_key))
                for key, build_report, day, _ in due
            ]
    enqueue_message_batch(messages)


def _claim_due_reports(
    account: Account,
    preferences: InsightPreferences,
    channel: Channel,
    state: dict[str, Any],
    now: datetime,
) -> Iterator[_DueReport]:
    zone = services.get_channel_zone(channel, account)
    today = now.astimezone(zone).date()
    if now < services.get_report_time(preferences, today, zone):
        return
    # Figures use the account's time zone, and a day that has not ended is never reported.
    day = min(today, now.astimezone(account.zone).date())
    monday = day - timedelta(days=day.weekday())
    if preferences.daily_digest and _claim_report_period(state, "digest", day):
        yield _DueReport(f"digest:{day}", reports.build_daily_digest, day, day - ONE_DAY)
    existed_last_week = account.created_at.astimezone(account.zone).date() < monday
    if (
        preferences.weekly_report
        and existed_last_week
        and _claim_report_period(state, "weekly", monday)
    ):
        yield _DueReport(f"weekly:{monday}", reports.build_weekly_report, monday, monday - ONE_WEEK)


def _claim_report_period(state: dict[str, Any], name: str, day: date) -> bool:
    """Record `day` under `name` in `state`. Return False if that period was already sent."""
    # A later date can follow from a change of time zone; a much later one, from a wrong clock.
    if day.isoformat() <= state.get(name, "") <= (day + ONE_WEEK).isoformat():
        return False
    state[name] = day.isoformat()
    return True
