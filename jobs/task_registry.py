"""Collects every task schedule, and derives the queues and worker groups from them."""

from functools import cache

from app.core.work.queue import TaskSchedule
from jobs.tasks import accounts, admin, alerts, browser, insights, monitoring, orders, stock

TASK_MODULES = (accounts, admin, alerts, browser, insights, monitoring, orders, stock)


@cache
def list_schedules() -> tuple[TaskSchedule, ...]:
    return tuple(schedule for module in TASK_MODULES for schedule in module.SCHEDULES)


def get_queues_by_group() -> dict[str, list[str]]:
    """Return queue names by worker group, which is the name's prefix up to the first hyphen."""
    groups: dict[str, list[str]] = {}
    for name in sorted({schedule.task.queue for schedule in list_schedules()}):
        groups.setdefault(name.partition("-")[0], []).append(name)
    return groups
