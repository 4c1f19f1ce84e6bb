"""Tasks that send deliveries, fail them over, apply receipts and prune history."""

from datetime import datetime, timedelta
from functools import partial

from sqlalchemy import ColumnElement, exists

from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.models import Delivery
from app.alerts.outbox import channel_health, receipts, worker
from app.alerts.outbox.deliveries import build_sender_task, prune_deliveries, prune_incidents
from app.core import clock
from app.core.work.queue import Task, TaskSchedule


def send_deliveries(kind: str) -> str:
    return f"{worker.send_due_deliveries(kind)} {kind} deliveries handled"


def fail_over_deliveries() -> str:
    return f"{channel_health.fail_over_overdue_deliveries()} overdue deliveries failed over"


def apply_early_receipts() -> str:
    return f"{receipts.apply_early_receipts()} early receipts applied"


def prune_history() -> str:
    now = clock.now()
    return f"{prune_incidents(now)} incidents and {prune_deliveries(now)} other deliveries pruned"


def _has_sendable_deliveries(kind: str, now: datetime) -> ColumnElement[bool]:
    return Delivery.has_due_rows(now, worker.is_sendable(kind, now))


SCHEDULES = [
    *(
        TaskSchedule(build_sender_task(kind), due_condition=partial(_has_sendable_deliveries, kind))
        for kind in CHANNEL_KINDS
    ),
    TaskSchedule(
        Task(
            "alerts.fail_over_deliveries",
            "deliveries-fallback",
            "Fail over overdue deliveries",
        ),
        due_condition=lambda now: exists().where(channel_health.is_overdue(now)),
    ),
    TaskSchedule(
        Task(
            "alerts.apply_early_receipts", "deliveries-fallback", "Apply receipts that came early"
        ),
        due_condition=receipts.has_due_early_receipts,
    ),
    TaskSchedule(
        Task("alerts.prune_history", "housekeeping-prune", "Prune old incidents and deliveries"),
        interval=timedelta(hours=6),
    ),
]
