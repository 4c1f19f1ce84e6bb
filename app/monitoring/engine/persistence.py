"""Saves batches of evaluated checks. A check whose lease was lost is discarded."""

from collections.abc import Sequence
from typing import Any

import msgspec
import psycopg
import structlog
from msgspec.structs import asdict

from app.core.db import db, get_driver_connection
from app.core.tenancy import all_accounts
from app.monitoring.asset_changes import send_asset_changes
from app.monitoring.engine import incidents
from app.monitoring.engine.evaluation import EvaluatedCheck
from app.monitoring.history.counters import UptimeCounters

_COUNTER_FIELDS = UptimeCounters.__struct_fields__
_STATE_COLUMN_TYPES = {
    **dict.fromkeys(("due_at", "fresh_until", "last_checked_at"), "timestamptz"),
    **dict.fromkeys(("changed_at", "alerted_at"), "timestamptz"),
    **dict.fromkeys(("failures", "successes", "recent_failures_mask"), "int"),
    **dict.fromkeys(("blocks", "blocked_for", *_COUNTER_FIELDS), "int"),
    **dict.fromkeys(("status", "open_incident_kind"), "text"),
    **dict.fromkeys(("detail", "preceding_checks"), "jsonb"),
    **dict.fromkeys(("escalated", "is_follow_up"), "bool"),
    "reason": "smallint",
}
_SAVE_CHECKS_SQL = f"""
WITH saved AS (
    UPDATE monitor_states s
    SET lease = NULL, leased_until = NULL,
        {", ".join(f"{name} = r.{name}" for name in _STATE_COLUMN_TYPES)}
    FROM json_to_recordset(%s) AS r(monitor_id bigint, lease bigint, ms int, http_status smallint,
        {", ".join(f"{name} {type_}" for name, type_ in _STATE_COLUMN_TYPES.items())})
    WHERE s.monitor_id = r.monitor_id AND s.lease = r.lease
    RETURNING r.last_checked_at, s.account_id, s.monitor_id, r.ms, r.reason, r.http_status
)
INSERT INTO checks (at, account_id, monitor_id, ms, reason, http_status) SELECT * FROM saved
RETURNING monitor_id
"""
_COUNTER_COLUMNS = ", ".join(_COUNTER_FIELDS)
_COUNTER_INCREMENTS = ", ".join(f"{name} = t.{name} + excluded.{name}" for name in _COUNTER_FIELDS)
_ROLL_UP_SQL = f"""
WITH finished AS (
    SELECT *, to_timestamp(unix) AS hour FROM json_to_recordset(%s)
    AS r(account_id bigint, monitor_id bigint, unix bigint, {" int, ".join(_COUNTER_FIELDS)} int)
), hours AS (
    INSERT INTO check_hours AS t (account_id, monitor_id, hour, {_COUNTER_COLUMNS})
    SELECT account_id, monitor_id, hour, {_COUNTER_COLUMNS} FROM finished
    ON CONFLICT (monitor_id, hour) DO UPDATE SET {_COUNTER_INCREMENTS}
), store_hours AS (
    INSERT INTO store_uptime_hours AS t
        (account_id, store_id, component, hour, monitor_id, up_seconds, down_seconds)
    SELECT account_id, store_id, component, hour, monitor_id, up_seconds, down_seconds
    FROM finished, LATERAL (
        SELECT store_id, component FROM monitors WHERE id = monitor_id AND component IS NOT NULL
    ) monitor
    ON CONFLICT ON CONSTRAINT store_uptime_hours_pkey
    DO UPDATE SET up_seconds = excluded.up_seconds, down_seconds = excluded.down_seconds
)
INSERT INTO check_days AS t (account_id, monitor_id, day, {_COUNTER_COLUMNS})
SELECT account_id, monitor_id, hour::date, {", ".join(f"sum({name})" for name in _COUNTER_FIELDS)}
FROM finished GROUP BY 1, 2, 3 ON CONFLICT (monitor_id, day) DO UPDATE SET {_COUNTER_INCREMENTS}
"""
_INSERT_GAPS_SQL = """
INSERT INTO check_gaps SELECT * FROM json_populate_recordset(NULL::check_gaps, %s)
ON CONFLICT DO NOTHING
"""
_SAVE_KIND_STATE_SQL = """
UPDATE monitor_states s SET kind_state = r.kind_state
FROM json_to_recordset(%s) AS r(monitor_id bigint, kind_state jsonb)
WHERE s.monitor_id = r.monitor_id
"""

log = structlog.get_logger()


def save_checks(batch: Sequence[EvaluatedCheck]) -> int:
    """Commit `batch` and return how many checks were saved.

    If the batch fails, its checks are retried one by one, so that a bad check loses only itself.
    """
    try:
        with all_accounts():
            saved_count = _write_batch(batch)
            db.session.commit()
    except Exception as error:
        if _is_database_unavailable(error):
            raise
        if len(batch) > 1:
            return sum(save_checks([evaluated]) for evaluated in batch)
        log.exception("check_not_stored", monitor_id=batch[0].check.monitor.id)
        return 0
    return saved_count


def _is_database_unavailable(error: Exception) -> bool:
    cause = getattr(error, "orig", error)
    deadlock = isinstance(cause, psycopg.errors.DeadlockDetected)
    return isinstance(cause, psycopg.OperationalError) and not deadlock


def _write_batch(batch: Sequence[EvaluatedCheck]) -> int:
    saved_ids = {
        monitor_id
        for (monitor_id,) in _execute_with_rows(
            _SAVE_CHECKS_SQL, [evaluated.row for evaluated in batch]
        )
    }
    saved = [evaluated for evaluated in batch if evaluated.check.monitor.id in saved_ids]
    hours, gaps, kind_states = [], [], []
    for evaluated in saved:
        for unix, counters in evaluated.finished_hours.items():
            hours.append(_build_row(evaluated, unix=unix, **asdict(counters)))
        if evaluated.gap_since:
            gaps.append(
                _build_row(
                    evaluated, started_at=evaluated.gap_since, ended_at=evaluated.check.ended_at
                )
            )
        if evaluated.kind_state is not None:
            kind_states.append(_build_row(evaluated, kind_state=evaluated.kind_state))
    for statement, rows in (
        (_ROLL_UP_SQL, hours),
        (_INSERT_GAPS_SQL, gaps),
        (_SAVE_KIND_STATE_SQL, kind_states),
    ):
        if rows:
            _execute_with_rows(statement, rows)
    incidents.reschedule_related_monitors(saved)
    send_asset_changes(saved)
    incidents.update_incidents(saved)
    return len(saved)


def _execute_with_rows(statement: str, rows: list[dict[str, object]]) -> psycopg.Cursor[Any]:
    """Pass `rows` as one JSON value: adapting each field would cost more than the check."""
    document = msgspec.json.encode(rows).decode()
    return get_driver_connection().execute(statement, (document,), prepare=False)


def _build_row(evaluated: EvaluatedCheck, **values: object) -> dict[str, object]:
    return {
        "account_id": evaluated.check.monitor.account_id,
        "monitor_id": evaluated.check.monitor.id,
        **values,
    }
