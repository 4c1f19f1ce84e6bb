"""Runs due browser checks, with the database work around them: run quotas and live progress."""

import time
from concurrent.futures import Future
from contextlib import closing
from datetime import datetime, timedelta
from typing import override

from sqlalchemy import ColumnElement, exists, or_, select

from app.accounts.models import Account
from app.accounts.plans import PLANS
from app.browser import reasons, runs
from app.browser.executor import ActiveRun, BrowserExecutor
from app.browser.kind import KIND
from app.core.db import db
from app.core.rate_limits import TooManyAttemptsError, consume_attempt
from app.core.tenancy import account_scope, select_for_account
from app.core.work.queue import Task, should_stop
from app.monitoring.engine.executors.base import CheckRequest
from app.monitoring.engine.leases import consume_host_quota
from app.monitoring.engine.runner import CheckRunner
from app.monitoring.models import Monitor, MonitorState
from app.monitoring.reasons.common import HOST_QUOTA_EXCEEDED
from app.monitoring.results import CheckResult

# Browser workers may run on other machines or not at all.
RUN_BROWSER_CHECKS_TASK = Task(
    "browser.run_browser_checks", "browser", "Run due browser checks", is_worker_optional=True
)
# By all accounts together. It is apart from the HTTP quota, so that it defers no HTTP check.
MAX_RUNS_PER_HOST_MINUTE = 3
_MAX_LEASING_SECONDS = 300


class _WorkerExecutor(BrowserExecutor):
    """Its queries run in the runner's thread. The run itself has no database access."""

    _saved_step_count = -1

    @override
    def start_check(self, request: CheckRequest) -> None:
        if rejection := _consume_quotas(request):
            future = Future[CheckResult]()
            future.set_result(rejection)
            self._runs[future] = ActiveRun(request)
        else:
            super().start_check(request)

    @override
    def poll_results(self, timeout_seconds: float) -> list[tuple[CheckRequest, CheckResult]]:
        results = super().poll_results(timeout_seconds)
        for request, result in results:
            result.max_due_at = result.max_due_at or _find_requested_time(request)
        for run in self._runs.values():
            if (steps := list(run.steps)) and len(steps) != self._saved_step_count:
                self._saved_step_count, request = len(steps), run.request
                # The lock holds off a deletion of the monitor until the commit.
                with account_scope(request.account_id):
                    query = select_for_account(Monitor).with_only_columns(Monitor.id)
                    query = query.where(Monitor.id == request.monitor_id)
                    if db.session.scalar(query.with_for_update(read=True, key_share=True)):
                        runs.save_progress(request.monitor_id, request.now, steps)
                    db.session.commit()
        return results


def _find_requested_time(request: CheckRequest) -> datetime | None:
    """Return the due time that `request_browser_checks` stored during the run, if any."""
    query = select(MonitorState.due_at).where(
        MonitorState.monitor_id == request.monitor_id, MonitorState.due_at > request.now
    )
    with account_scope(request.account_id):
        due_at = db.session.scalar(query)
        db.session.commit()
    return due_at


def _consume_quotas(request: CheckRequest) -> CheckResult | None:
    """Count the run for its host and its account. Return a result if either is over its quota."""
    quota_key = f"browser {request.host.removeprefix('www.')}"
    if request.is_quota_limited and consume_host_quota(quota_key, 1) >= MAX_RUNS_PER_HOST_MINUTE:
        next_minute = request.now.replace(second=0, microsecond=0) + timedelta(minutes=1)
        return CheckResult(HOST_QUOTA_EXCEEDED, max_due_at=next_minute)
    with account_scope(request.account_id):
        plan = db.session.scalar(select(Account.plan).where(Account.id == request.account_id))
        db.session.commit()
    if plan and (max_run_count := PLANS[plan].browser_runs_per_hour):
        try:
            consume_attempt("browser-run", request.account_id, f"{max_run_count}/hour")
        except TooManyAttemptsError:
            return reasons.PLAN_QUOTA_EXCEEDED(limit=max_run_count)
    return None


def has_due_monitors(now: datetime) -> ColumnElement[bool]:
    kind = select(Monitor.kind).where(Monitor.id == MonitorState.monitor_id).scalar_subquery()
    return exists().where(
        MonitorState.due_at <= now,
        or_(MonitorState.leased_until.is_(None), MonitorState.leased_until <= now),
        MonitorState.account_id.not_in(select(Account.id).where(Account.suspended_at.is_not(None))),
        kind == KIND.name,
    )


def run_due_checks() -> int:
    """Run due checks one after another, and return their count. Nothing runs while none is due."""
    check_count, deadline = 0, time.monotonic() + _MAX_LEASING_SECONDS
    while time.monotonic() < deadline and not should_stop():
        with closing(CheckRunner(_WorkerExecutor)) as runner:
            runner.run_while(lambda: False)
            runner.drain()
        if not runner.outcomes:
            break
        check_count += 1
    return check_count
