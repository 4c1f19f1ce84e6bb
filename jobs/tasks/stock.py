"""Tasks that fetch stock and pictures, and clean up after stale or deleted stock sources."""

from datetime import timedelta

from sqlalchemy import ColumnElement, exists

from app.admin.operations.models import PausedQueue
from app.core import clock
from app.core.work.queue import Task, TaskSchedule
from app.platforms.registry import STOCK_PROVIDERS
from app.stock import incidents, persistence, services, worker
from app.stock.models import PUBLIC_PROVIDER, StockPicture, StockSource
from app.stock.pictures.worker import FETCH_PICTURES_TASK, fetch_due_pictures


def fetch_stock(provider: str) -> str:
    return f"{worker.fetch_due_sources(provider, _is_provider_active(provider))} sources read"


def close_orphaned_incidents() -> str:
    return f"{incidents.close_orphaned_incidents(clock.now())} incidents closed"


def refresh_summaries() -> str:
    return f"{persistence.refresh_outdated_summaries()} summaries rebuilt"


def fetch_pictures() -> str:
    return f"{fetch_due_pictures()} pictures processed"


def _is_provider_active(provider: str) -> ColumnElement[bool]:
    """Pausing a provider's queue stops every call to it, those for stock included."""
    return ~exists().where(PausedQueue.name == f"sync-{provider}")


def _build_fetch_schedule(provider: str) -> TaskSchedule:
    provider_filter = StockSource.provider == provider
    return TaskSchedule(
        services.build_fetch_task(provider),
        due_condition=lambda now: (
            StockSource.has_due_rows(now, provider_filter) & _is_provider_active(provider)
        ),
    )


SCHEDULES = [
    *map(_build_fetch_schedule, [PUBLIC_PROVIDER, *STOCK_PROVIDERS]),
    TaskSchedule(
        Task(
            "stock.close_orphaned_incidents",
            "housekeeping",
            "Close the incidents of removed stock sources",
        ),
        interval=timedelta(minutes=1),
    ),
    TaskSchedule(
        Task("stock.refresh_summaries", "housekeeping-stock", "Rebuild outdated stock summaries"),
        interval=timedelta(minutes=1),
    ),
    TaskSchedule(FETCH_PICTURES_TASK, due_condition=StockPicture.has_due_rows),
]
