"""Liveness records of the scheduler and the workers, stored in Redis, and readiness."""

import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import cast

from redis import RedisError
from sqlalchemy import text
from sqlalchemy.exc import SQLAlchemyError

from app.core import clock
from app.core.db import db
from app.core.work.queue import get_redis

LIVENESS_INTERVAL_SECONDS = 2
# A process with no newer record counts as stopped.
LIVENESS_TIMEOUT_SECONDS = 10
_SCHEDULER_KEY = "lojaviva:liveness:scheduler"
_OPTIONAL_QUEUES_KEY = "lojaviva:liveness:optional-queues"
_WORKER_TIME_KEY = "lojaviva:liveness:worker-time"
# An update can succeed on a full disk, in a page that is already allocated. Each commit truncates
# this table's file, so each insert has to allocate a block.
_WRITE_PROBE_SQL = text("""
SET LOCAL ROLE NONE;
SET LOCAL statement_timeout = '5s';
CREATE TEMPORARY TABLE IF NOT EXISTS write_probe (value int) ON COMMIT DELETE ROWS;
INSERT INTO write_probe VALUES (1)
""")


@dataclass(frozen=True)
class Liveness:
    scheduler_age_seconds: float | None  # seconds since its last tick; None if it never ticked
    has_worker_by_queue: dict[str, bool]  # each queue, and whether a worker listens to it
    optional_queues: Collection[str] = ()  # readiness does not wait for their workers

    @property
    def is_scheduler_alive(self) -> bool:
        return (
            self.scheduler_age_seconds is not None
            and self.scheduler_age_seconds < LIVENESS_TIMEOUT_SECONDS
        )


def record_scheduler_liveness(
    queues: Collection[str], optional_queues: Collection[str] = ()
) -> None:
    """Record the time and `queues`, since the web process has no task registry."""
    record = json.dumps([clock.now().timestamp(), sorted(queues)])
    get_redis().mset({_SCHEDULER_KEY: record, _OPTIONAL_QUEUES_KEY: " ".join(optional_queues)})


def record_worker_liveness(queues: Collection[str]) -> None:
    pipeline = get_redis().pipeline(transaction=False)
    for name in queues:
        pipeline.set(_build_worker_key(name), 1, ex=LIVENESS_TIMEOUT_SECONDS)
    pipeline.zadd(_WORKER_TIME_KEY, {"latest": clock.now().timestamp()}, gt=True)
    pipeline.execute()


def pop_latest_worker_time() -> datetime | None:
    """Return the latest clock reading that a worker has recorded since the previous call."""
    entries = cast("list[tuple[bytes, float]]", get_redis().zpopmax(_WORKER_TIME_KEY))
    return datetime.fromtimestamp(entries[0][1], UTC) if entries else None


def get_liveness() -> Liveness:
    record, optional_queues = get_redis().mget(_SCHEDULER_KEY, _OPTIONAL_QUEUES_KEY)
    if not record:
        return Liveness(None, {})
    timestamp, queues = json.loads(record)
    pipeline = get_redis().pipeline(transaction=False)
    for name in queues:
        pipeline.ttl(_build_worker_key(name))
    # A record that was written while the clock was ahead proves nothing: its TTL is too long, or
    # its age is negative.
    has_worker_by_queue = {
        name: 0 <= ttl <= LIVENESS_TIMEOUT_SECONDS
        for name, ttl in zip(queues, pipeline.execute(), strict=True)
    }
    age_seconds = abs(clock.now().timestamp() - timestamp)
    return Liveness(
        age_seconds, has_worker_by_queue, cast("bytes", optional_queues or b"").decode().split()
    )


def check_readiness() -> dict[str, bool]:
    """Return whether each component is up. The database is up only if it accepts a write."""
    components = dict.fromkeys(("database", "redis", "scheduler", "workers"), False)
    with suppress(SQLAlchemyError):
        with db.engine.begin() as connection:
            connection.execute(_WRITE_PROBE_SQL)
        components["database"] = True
    with suppress(RedisError):
        liveness = get_liveness()
        has_workers = liveness.scheduler_age_seconds is not None and all(
            has_worker
            for queue, has_worker in liveness.has_worker_by_queue.items()
            if queue not in liveness.optional_queues
        )
        components.update(redis=True, scheduler=liveness.is_scheduler_alive, workers=has_workers)
    return components


def _build_worker_key(queue_name: str) -> str:
    return f"lojaviva:liveness:queue:{queue_name}"
