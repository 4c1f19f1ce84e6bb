"""Tracks when no web process could receive pings. Each process extends a row while it is up."""

import os
import threading
import time
from datetime import datetime, timedelta
from functools import cache

import structlog
from flask import Flask
from sqlalchemy import delete, func, select, update

from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.monitoring.models import WebUptimeInterval

RECORD_INTERVAL_SECONDS = 5
LIVENESS_TIMEOUT = timedelta(seconds=3 * RECORD_INTERVAL_SECONDS)
_RETENTION_PERIOD = timedelta(days=800)  # more than the maximum period plus grace

# Start and end. The end is None if no web process has reported since the start.
DowntimeInterval = tuple[datetime, datetime | None]

log = structlog.get_logger()


def list_downtime_since(pinged_at: datetime) -> list[DowntimeInterval]:
    """Return the downtime after `pinged_at`, oldest first. Commits."""
    query = select(WebUptimeInterval.started_at, WebUptimeInterval.seen_at).order_by(
        WebUptimeInterval.started_at
    )
    with all_accounts():
        rows = db.session.execute(
            query.where(WebUptimeInterval.seen_at > pinged_at - LIVENESS_TIMEOUT)
        ).all()
        db.session.commit()
    intervals: list[DowntimeInterval] = []
    up_until = pinged_at  # the ping shows that a process was up
    for started_at, seen_at in rows:
        if started_at > up_until:
            intervals.append((up_until, started_at))
        up_until = max(up_until, seen_at)
    return [*intervals, (up_until, None)] if rows else []


class UptimeRecorder:
    def __init__(self) -> None:
        self._interval_id: int | None = None
        self._database_started_at: datetime | None = None

    def record_liveness(self) -> None:
        """Extend this process's interval. A failed or late call or a Postgres restart starts
        another.
        """
        now, interval_id, self._interval_id = clock.now(), self._interval_id, None
        is_continuous = (
            WebUptimeInterval.id == interval_id,
            WebUptimeInterval.seen_at > now - LIVENESS_TIMEOUT,
        )
        extend_interval = (
            update(WebUptimeInterval)
            .where(*is_continuous)
            .values(seen_at=now)
            .returning(WebUptimeInterval.id)
        )
        with all_accounts():
            database_since = db.session.scalar(select(func.pg_postmaster_start_time()))
            same_database = database_since == self._database_started_at
            interval_id = (same_database and db.session.scalar(extend_interval)) or _start_interval(
                now
            )
            db.session.commit()
        self._interval_id, self._database_started_at = interval_id, database_since


def start_uptime_recorder(app: Flask) -> None:
    """Start the recorder thread of a process that serves HTTP. Idempotent."""
    _start_recorder_thread(app, os.getpid())


@cache
def _start_recorder_thread(app: Flask, _process_id: int) -> None:
    threading.Thread(target=_run_recorder, args=(app,), daemon=True).start()


def _run_recorder(app: Flask) -> None:
    recorder = UptimeRecorder()
    while True:
        try:
            with app.app_context():
                recorder.record_liveness()
        except Exception as error:
            log.warning("uptime_not_recorded", error=type(error).__name__)
        time.sleep(RECORD_INTERVAL_SECONDS)


def _start_interval(now: datetime) -> int:
    db.session.execute(
        delete(WebUptimeInterval).where(WebUptimeInterval.seen_at < now - _RETENTION_PERIOD)
    )
    interval = WebUptimeInterval(started_at=now, seen_at=now)
    db.session.add(interval)
    db.session.flush()
    return interval.id
