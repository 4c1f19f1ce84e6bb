"""Give stored versions from files an as-of time, and move midnight deadlines to the day's end.

A version's file is known from the inbox, which keeps 30 days. For an older one, the orders that
share its order's `correlation_id` stand for the file.
"""

import json
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, time, timedelta
from itertools import batched
from typing import Any
from zoneinfo import ZoneInfo

import sqlalchemy as sa
from alembic import op

revision = "0030"
down_revision = "0029"

type Version = dict[str, Any]

BATCH_SIZE = 500
EXPORT_TIME_ZONE = ZoneInfo("America/Sao_Paulo")
FILE_ORDERS = """orders WHERE import_ids IS NULL AND placed_at IS NOT NULL
    AND versions ~ '"occurred_at": ?null'"""

SELECT_GROUPS = f"""
SELECT account_id, marketplace, time_zone, (
    SELECT coalesce(max(created_at), now()) FROM imports
    WHERE account_id = accounts.id AND marketplace = ANY(marketplaces)
)
FROM (SELECT DISTINCT account_id, marketplace FROM {FILE_ORDERS}) groups
JOIN accounts ON accounts.id = account_id
"""
IN_GROUP = "account_id = :account_id AND marketplace = :marketplace"
SELECT_ORDER_IDS = f"""
SELECT id, max(greatest(
    CASE WHEN placed_at <= :last_upload THEN placed_at END,
    CASE WHEN paid_at <= :last_upload THEN paid_at END
)) OVER (PARTITION BY correlation_id)
FROM {FILE_ORDERS} AND {IN_GROUP} ORDER BY id
"""
SELECT_ENTRIES = f"""
SELECT array_agg(id), (
    SELECT created_at FROM imports WHERE account_id = :account_id AND 'import:' || id = reference
)
FROM order_inbox WHERE {IN_GROUP} AND origin = 'spreadsheet' AND NOT raw GROUP BY reference
"""
UPDATE_ORDER = """
UPDATE orders SET versions = :versions, ship_by = :ship_by, as_of = greatest(as_of, :as_of)
WHERE id = :id
"""
INSERT_ENTRY = """
INSERT INTO order_inbox (account_id, origin, marketplace, correlation_id, order_numbers, payload,
    raw, received_at, due_at, attempts)
VALUES (:account_id, 'spreadsheet', :marketplace, replace(gen_random_uuid()::text, '-', ''),
    :numbers, :payload, false, now(), now(), 0)
"""


def upgrade() -> None:
    for account_id, marketplace, zone, last_upload in execute_sql(SELECT_GROUPS).all():
        GroupMigration(account_id, marketplace, ZoneInfo(zone), last_upload).migrate_orders()


def execute_sql(statement: str, **values: object) -> sa.CursorResult[Any]:
    return op.get_bind().execute(sa.text(statement), values)


def is_stored_row(version: Version) -> bool:
    return not (version["occurred_at"] or version.get("import_id"))


def compute_content_key(version: Version) -> int:
    content = {name: value for name, value in version.items() if name not in ("source", "as_of")}
    return hash(json.dumps(content, sort_keys=True))


def iter_event_times(versions: Iterable[Version]) -> Iterator[datetime]:
    texts = (version.get(name) for version in versions for name in ("placed_at", "paid_at"))
    return (datetime.fromisoformat(text) for text in texts if text)


class GroupMigration:
    """Migrates the orders of one account and marketplace."""

    def __init__(
        self, account_id: int, marketplace: str, zone: ZoneInfo, last_upload: datetime
    ) -> None:
        self.group = {"account_id": account_id, "marketplace": marketplace}
        self.is_own_sheet, self.last_upload = marketplace == "other", last_upload
        self.zones = [zone] if self.is_own_sheet else [EXPORT_TIME_ZONE, zone]
        self.known_times: dict[int, datetime] = {}  # as-of times by `compute_content_key`

    def migrate_orders(self) -> None:
        for entry_ids, uploaded_at in execute_sql(SELECT_ENTRIES, **self.group).all():
            self.migrate_entries(entry_ids, uploaded_at)
        rows = execute_sql(SELECT_ORDER_IDS, last_upload=self.last_upload, **self.group).all()
        for batch in batched(rows, BATCH_SIZE):
            self.migrate_batch({id_: as_of or self.last_upload for id_, as_of in batch})

    def migrate_entries(self, entry_ids: list[int], uploaded_at: datetime | None) -> None:
        """Record one file's as-of time, and move its deadlines so that an undo still matches."""
        keys: list[int] = []
        event_times: list[datetime] = []
        for entry_id in entry_ids:
            query = "SELECT payload FROM order_inbox WHERE id = :id"
            versions = json.loads(execute_sql(query, id=entry_id).scalar_one())
            stored_rows = list(filter(is_stored_row, versions))
            if self.move_deadlines(stored_rows):
                statement = "UPDATE order_inbox SET payload = :payload WHERE id = :id"
                execute_sql(statement, payload=json.dumps(versions).encode(), id=entry_id)
            keys += map(compute_content_key, stored_rows)
            event_times += iter_event_times(stored_rows)
        if uploaded_at:
            past_times = (at for at in event_times if at <= uploaded_at)
            as_of = uploaded_at if self.is_own_sheet else max(past_times, default=uploaded_at)
            for key in keys:
                self.known_times[key] = max(as_of, self.known_times.get(key, as_of))

    def move_deadlines(self, versions: list[Version]) -> dict[datetime, datetime]:
        """Modify `versions`, and return the new deadlines by previous value."""
        moved = {}
        for version in versions:
            if text := version.get("shipment", {}).get("ship_by"):
                deadline = datetime.fromisoformat(text)
                local_times = (deadline.astimezone(zone) for zone in self.zones)
                if midnight := next((at for at in local_times if at.time() == time()), None):
                    day_end = midnight.replace(hour=23, minute=59, second=59).astimezone(UTC)
                    moved[deadline], version["shipment"]["ship_by"] = day_end, day_end.isoformat()
        return moved

    def migrate_batch(self, estimates: dict[int, datetime]) -> None:
        """Give all of an order's rows its earliest as-of time, which keeps their rank.

        A row with a later time is also queued as a copy, which the inbox worker merges.
        """
        query = "SELECT id, versions, ship_by FROM orders WHERE id = ANY(:ids)"
        updates, copies = [], []
        for order_id, payload, ship_by in execute_sql(query, ids=list(estimates)).all():
            versions = json.loads(payload)
            stored_rows = list(filter(is_stored_row, versions))
            moved = self.move_deadlines(stored_rows)
            undated_rows = [row for row in stored_rows if not row.get("as_of")]
            times = self.list_as_of_times(undated_rows, estimates[order_id])
            earliest = min(times, default=None)
            for row, as_of in zip(undated_rows, times, strict=True):
                row["as_of"] = min(times).isoformat()
                if as_of != earliest:
                    copies.append(row | {"as_of": as_of.isoformat()})
            values = {"id": order_id, "versions": json.dumps(versions), "as_of": earliest}
            updates.append(values | {"ship_by": moved.get(ship_by, ship_by)})
        op.get_bind().execute(sa.text(UPDATE_ORDER), updates)
        for batch in batched(copies, BATCH_SIZE):
            numbers = [copy["original_order_id"] for copy in batch]
            payload = json.dumps(batch).encode()
            execute_sql(INSERT_ENTRY, numbers=numbers, payload=payload, **self.group)

    def list_as_of_times(self, rows: list[Version], estimate: datetime) -> list[datetime]:
        known_times = [self.known_times.get(compute_content_key(row)) for row in rows]
        # A row whose inbox entry has expired must not outrank one whose time is known.
        estimate = min([estimate, *filter(None, known_times)])
        times = [as_of or estimate for as_of in known_times]
        if self.is_own_sheet:  # its rows are stored in the order of upload
            for index in reversed(range(len(times) - 1)):
                times[index] = min(times[index], times[index + 1] - timedelta(seconds=1))
        return times
