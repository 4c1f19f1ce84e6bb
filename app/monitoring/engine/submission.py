"""Stores a result that was produced outside an executor, such as by a stock fetch."""

from collections.abc import Callable

import msgspec

from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.monitoring.engine.evaluation import CompletedCheck, evaluate_check
from app.monitoring.engine.leases import take_over_lease
from app.monitoring.engine.persistence import save_checks
from app.monitoring.kinds.base import KindState
from app.monitoring.results import CheckResult


def submit_result[State: KindState](
    monitor_id: int,
    result: CheckResult,
    state_type: type[State],
    update_state: Callable[[State], None],
) -> None:
    """Store `result` as a check of the monitor, and apply `update_state` to its state. Commits.

    A check in progress loses its lease. Does nothing if the monitor is inactive or deleted.
    """
    with all_accounts():
        now = clock.now()
        if monitor := take_over_lease(monitor_id, now):
            state = msgspec.json.decode(monitor.kind_state, type=state_type)
            update_state(state)
            result = msgspec.structs.replace(result, kind_state=msgspec.to_builtins(state))
            save_checks([evaluate_check(CompletedCheck(monitor, result, now, now))])
        db.session.commit()
