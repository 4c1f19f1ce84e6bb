"""Tasks that run browser checks and prune their screenshots."""

from datetime import timedelta

from app.browser import runs, worker
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.core.work.queue import Task, TaskSchedule


def run_browser_checks() -> str:
    return f"{worker.run_due_checks()} browser checks"


def prune_screenshots() -> str:
    with all_accounts():
        runs.prune_runs(clock.now())
        db.session.commit()
    return "old screenshots pruned"


SCHEDULES = [
    TaskSchedule(worker.RUN_BROWSER_CHECKS_TASK, due_condition=worker.has_due_monitors),
    TaskSchedule(
        Task("browser.prune_screenshots", "housekeeping-prune", "Prune old screenshots"),
        interval=timedelta(days=1),
    ),
]
