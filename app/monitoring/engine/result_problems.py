"""Counts the check results that were discarded, not saved or late, for the operator.

Call both functions under `all_accounts`.
"""

from collections import Counter
from datetime import datetime, timedelta

from sqlalchemy import delete, func, select
from sqlalchemy.dialects.postgresql import insert

from app.core.db import db
from app.monitoring.models import ResultProblem, ResultProblemCount

RECENT_WINDOW = timedelta(minutes=5)


def record_problems(counts: Counter[ResultProblem], now: datetime) -> None:
    """Add the positive `counts` in the caller's transaction. Without any, run no query."""
    if rows := [{"at": now, "problem": name, "result_count": n} for name, n in (+counts).items()]:
        expired_ids = select(ResultProblemCount.id).where(
            ~ResultProblemCount.at.between(now - RECENT_WINDOW, now + RECENT_WINDOW)
        )
        db.session.execute(
            delete(ResultProblemCount)
            .where(ResultProblemCount.id.in_(expired_ids.with_for_update(skip_locked=True)))
            .execution_options(synchronize_session=False)
        )
        db.session.execute(insert(ResultProblemCount).values(rows))


def count_recent_problems(now: datetime) -> dict[str, int]:
    query = (
        select(ResultProblemCount.problem, func.sum(ResultProblemCount.result_count))
        .where(ResultProblemCount.at.between(now - RECENT_WINDOW, now + RECENT_WINDOW))
        .group_by(ResultProblemCount.problem)
    )
    counts = dict(db.session.execute(query).all())
    return {problem.value: int(counts.get(problem, 0)) for problem in ResultProblem}
