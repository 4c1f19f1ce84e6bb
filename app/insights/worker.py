"""Runs the insight evaluations that are due."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from time import monotonic
from typing import Any

import structlog
from sqlalchemy import select, tuple_

from app.accounts.models import Account
from app.accounts.permissions import get_current_account
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.core.work.leases import Claim, LeaseRunner, claim_due_rows
from app.core.work.queue import should_stop
from app.insights.models import InsightEvaluation, InsightTopic
from app.insights.report_batches import enqueue_due_reports
from app.insights.shipping import evaluate_deadlines
from app.insights.stock import evaluate_stock

_SUSPENDED_RECHECK_INTERVAL = timedelta(hours=1)
_REPORT_BATCH_SIZE = 100
_MAX_RUN_SECONDS = 600  # within the job's timeout; the scheduler then enqueues the next run

# An evaluator mutates the evaluation's state and returns the next due time, if any.
EVALUATORS: dict[InsightTopic, Callable[[dict[str, Any], datetime], datetime | None]] = {
    InsightTopic.SHIPPING: evaluate_deadlines,
    InsightTopic.STOCK: evaluate_stock,
}

log = structlog.get_logger()


def run_due_evaluations(topic: InsightTopic) -> int:
    if topic == InsightTopic.REPORTS:
        return _run_due_reports()
    runner = LeaseRunner(
        InsightEvaluation,
        _run_evaluation,
        InsightEvaluation.account_id,
        lambda now: InsightEvaluation.topic == topic,
        max_threads=2,
    )
    return runner.run()


def _run_evaluation(claim: Claim[InsightEvaluation]) -> None:
    evaluation, now = claim.lock_row(), clock.now()
    if evaluation is None:
        return
    account = get_current_account()  # the session caches it only while it is referenced
    if account.suspended_at:
        evaluation.release(now + _SUSPENDED_RECHECK_INTERVAL)
    else:
        state = dict(evaluation.state)
        evaluation.release(EVALUATORS[evaluation.topic](state, now))
        evaluation.state = state
    db.session.commit()


def _run_due_reports() -> int:
    deadline, account_count = monotonic() + _MAX_RUN_SECONDS, 0
    is_report = InsightEvaluation.topic == InsightTopic.REPORTS
    while monotonic() < deadline and not should_stop():
        if not (claims := claim_due_rows(InsightEvaluation, is_report, _REPORT_BATCH_SIZE)):
            break
        _run_report_batch(claims)
        account_count += len(claims)
    return account_count


def _run_report_batch(claims: Sequence[Claim[InsightEvaluation]]) -> None:
    """Commit the reports of `claims`. A batch that fails is halved, to isolate the bad account."""
    try:
        with all_accounts():
            _enqueue_claimed_reports(claims)
            db.session.commit()
    except Exception:
        if len(claims) == 1:  # it is retried when its lease expires
            log.exception("work_failed", table="InsightEvaluation", row_id=claims[0].id)
        else:
            _run_report_batch(claims[: len(claims) // 2])
            _run_report_batch(claims[len(claims) // 2 :])


def _enqueue_claimed_reports(claims: Sequence[Claim[InsightEvaluation]]) -> None:
    leases = [(claim.id, claim.lease) for claim in claims]
    query = (
        select(InsightEvaluation, Account)
        .join(Account, Account.id == InsightEvaluation.account_id)
        .where(tuple_(InsightEvaluation.id, InsightEvaluation.lease).in_(leases))
        .with_for_update(of=InsightEvaluation, key_share=True)
    )
    rows = db.session.execute(query.execution_options(populate_existing=True)).all()
    now, evaluations, accounts = clock.now(), [], {}
    for evaluation, account in rows:
        if account.suspended_at:
            evaluation.release(now + _SUSPENDED_RECHECK_INTERVAL)
        else:
            evaluations.append(evaluation)
            accounts[account.id] = account
    enqueue_due_reports(evaluations, accounts, now)
