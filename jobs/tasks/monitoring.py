"""Tasks that run checks and discoveries, and maintain the check history."""

from datetime import timedelta

from app.core import clock
from app.core.work.queue import Task, TaskSchedule
from app.monitoring.discovery import services, worker
from app.monitoring.discovery.models import Discovery
from app.monitoring.discovery.store_lists.models import StoreListEntry
from app.monitoring.discovery.store_lists.services import STORE_LIST_TASK
from app.monitoring.discovery.store_lists.worker import run_due_entries
from app.monitoring.engine.runner import run_due_checks
from app.monitoring.history import retention


def run_discoveries() -> str:
    return f"{worker.run_due_discoveries()} discoveries run"


def add_listed_stores() -> str:
    return f"{run_due_entries()} list entries processed"


def check_due_monitors() -> str:
    return run_due_checks()


def rotate_partitions() -> str:
    today = clock.now().date()
    created, dropped = retention.create_partitions(today), retention.drop_old_partitions(today)
    return f"{created} partitions created, {dropped} dropped"


def prune_history() -> str:
    retention.prune_roll_ups(clock.now())
    return "old roll-ups pruned"


SCHEDULES = [
    TaskSchedule(services.DISCOVERY_TASK, due_condition=Discovery.has_due_rows),
    TaskSchedule(STORE_LIST_TASK, due_condition=StoreListEntry.has_due_rows),
    # Keeps one job waiting, for whichever worker is free first.
    TaskSchedule(
        Task("monitoring.check_due_monitors", "checks", "Check due monitors"),
        interval=timedelta(seconds=1),
    ),
    TaskSchedule(
        Task("monitoring.rotate_partitions", "housekeeping-prune", "Rotate partitions of checks"),
        interval=timedelta(hours=1),
    ),
    TaskSchedule(
        Task("monitoring.prune_history", "housekeeping-prune", "Prune old uptime history"),
        interval=timedelta(days=1),
    ),
]
