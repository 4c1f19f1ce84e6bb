"""Stores, finds and prunes browser runs, in the caller's transaction.

A monitor has its latest run and its latest success. The first failure of each kind is stored as
evidence, together with the success before it, until the plan's history ends.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import ColumnElement, Select, delete, select

from app.accounts.models import Account
from app.accounts.plans import is_past_retention
from app.browser import reasons
from app.browser.models import BrowserRun, BrowserScreenshot
from app.browser.shopper.protocol import Step, StepReport
from app.core.db import db
from app.core.tenancy import get_current_account_id, select_for_account
from app.core.text import sanitize_json
from app.incidents import groups
from app.incidents.models import Incident
from app.monitoring.results import CheckResult, Outcome

MAX_EVIDENCE_RUNS = 40  # per monitor
MAX_RUN_DURATION = timedelta(minutes=6)
_JPEG_SIGNATURE = b"\xff\xd8\xff"
_SUMMARY_FIELDS = ("step", "fault", "note", "url", "script_errors", "failed_requests")
# A partly tested shop has no other kind of success.
_IS_SUCCESS = BrowserRun.reason.in_([reasons.CAN_BUY.code, reasons.KNOWN_STEPS_PASSED.code])
_IS_FINISHED = BrowserRun.reason.is_not(None)


def merge_attempts(
    reports: Sequence[StepReport], failed_step: Step | None = None
) -> list[StepReport]:
    """Return each step's last pass, or else its last report. `failed_step` prefers a failure."""
    reports_by_step: dict[Step, StepReport] = {}
    for report in reports:
        previous = reports_by_step.get(report.step)
        is_preferred = bool(report.fault) == (report.step is failed_step)
        if not previous or is_preferred or bool(previous.fault) == bool(report.fault):
            reports_by_step[report.step] = report
    return [reports_by_step[step] for step in Step if step in reports_by_step]


def summarize_steps(reports: Sequence[StepReport]) -> list[dict[str, Any]]:
    return [
        sanitize_json({name: getattr(report, name) for name in _SUMMARY_FIELDS})
        for report in reports
    ]


def find_latest_run(monitor_id: int, *conditions: ColumnElement[bool]) -> BrowserRun | None:
    return db.session.scalar(_select_runs(monitor_id).where(*conditions).limit(1))


def save_progress(monitor_id: int, started_at: datetime, reports: Sequence[StepReport]) -> None:
    run = _get_or_create_run(monitor_id, started_at)
    run.steps = summarize_steps(merge_attempts(reports))


def save_run(
    monitor_id: int, started_at: datetime, result: CheckResult, reports: Sequence[StepReport]
) -> None:
    previous = find_latest_run(monitor_id, _IS_FINISHED)
    run = _get_or_create_run(monitor_id, started_at)
    run.reason, run.steps = result.reason.code, summarize_steps(reports)
    run.screenshots = [
        BrowserScreenshot(account_id=run.account_id, step=report.step, jpeg=report.screenshot)
        for report in reports
        if report.screenshot.startswith(_JPEG_SIGNATURE)
    ]
    last_success = find_latest_run(monitor_id, _IS_SUCCESS)
    if result.outcome is Outcome.FAIL:
        run.failed_step = result.detail.get("step")
        run.is_evidence = not previous or previous.reason != run.reason
        if last_success:
            last_success.is_evidence = True
    db.session.flush()
    run_ids = _select_runs(monitor_id).with_only_columns(BrowserRun.id)
    evidence_ids = run_ids.where(BrowserRun.is_evidence).limit(MAX_EVIDENCE_RUNS)
    db.session.execute(
        delete(BrowserRun).where(
            BrowserRun.id.in_(run_ids),
            BrowserRun.id.not_in(evidence_ids),
            BrowserRun.id.not_in([run.id, (last_success or run).id]),
        )
    )


def find_incident_runs(incident: Incident) -> tuple[BrowserRun, BrowserRun | None] | None:
    """Return the failed run behind `incident` or its group, and the last success before it."""
    members = [incident, *groups.list_members(incident)]
    monitor_ids = [member.monitor_id for member in members]
    query = select_for_account(BrowserRun).with_only_columns(BrowserRun.monitor_id).distinct()
    browser_ids = set(db.session.scalars(query.where(BrowserRun.monitor_id.in_(monitor_ids))))
    for member in members:
        if member.monitor_id not in browser_ids or member.monitor_id is None:
            continue
        conditions: list[ColumnElement[bool]] = [BrowserRun.failed_step.is_not(None)]
        if member.resolved_at:
            conditions.append(BrowserRun.started_at <= member.resolved_at)
        run = find_latest_run(member.monitor_id, *conditions)
        # An older run belongs to an earlier incident.
        if run and run.started_at >= member.started_at - MAX_RUN_DURATION:
            is_earlier = BrowserRun.started_at < run.started_at
            return run, find_latest_run(run.monitor_id, _IS_SUCCESS, is_earlier)
    return None


def prune_runs(now: datetime) -> None:
    """Delete the runs older than their plan's history. Call it under `all_accounts`."""
    expired = select(BrowserRun.id).join(Account, Account.id == BrowserRun.account_id)
    expired = expired.where(is_past_retention(BrowserRun.started_at, now))
    db.session.execute(delete(BrowserRun).where(BrowserRun.id.in_(expired)))


def _select_runs(monitor_id: int) -> Select[BrowserRun]:
    query = select_for_account(BrowserRun).where(BrowserRun.monitor_id == monitor_id)
    return query.order_by(BrowserRun.started_at.desc(), BrowserRun.id.desc())


def _get_or_create_run(monitor_id: int, started_at: datetime) -> BrowserRun:
    if run := find_latest_run(monitor_id, BrowserRun.started_at == started_at, ~_IS_FINISHED):
        return run
    run = BrowserRun(
        account_id=get_current_account_id(), monitor_id=monitor_id, started_at=started_at, steps=[]
    )
    db.session.add(run)
    return run
