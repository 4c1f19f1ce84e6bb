"""Rows generated for each schema revision survive every later migration."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from alembic.script import ScriptDirectory
from sqlalchemy import MetaData, NullPool, create_engine, select, sql, text
from sqlalchemy.dialects.postgresql import ARRAY, insert

from app.core.db import get_database_url
from app.core.migrate import build_alembic_config, upgrade_database

# Columns whose values a migration may interpret.
VALUE_BY_COLUMN = {"time_zone": "America/Sao_Paulo", "currency": "BRL", "status": "delivered"}
NOON = datetime(2026, 3, 5, 12, tzinfo=UTC)


@pytest.fixture
def empty_database(flask_app, configure):
    server = create_engine(get_database_url(), poolclass=NullPool, isolation_level="AUTOCOMMIT")
    url = get_database_url().set(database="upgraded")
    with server.connect() as connection:
        connection.execute(text("CREATE DATABASE upgraded"))
        configure(DATABASE_URL=url.render_as_string(hide_password=False))
        yield create_engine(url, poolclass=NullPool)
        connection.execute(text("DROP DATABASE upgraded WITH (FORCE)"))


def generate_column_value(column, n):
    """Return the value for row `n`. Integers equal `n`, so foreign keys match row `n`."""
    if isinstance(column.type, ARRAY):
        return [column.type.item_type.python_type(n)]
    by_type = {
        int: n,
        float: n / 2,
        Decimal: Decimal(n),
        bool: bool(n % 2),
        str: VALUE_BY_COLUMN.get(column.name, f"ação {n}"),
        bytes: bytes([0, n]),
        datetime: NOON + timedelta(days=n),
        date: NOON.date() + timedelta(days=n),
        time: time(n),
        timedelta: timedelta(minutes=n),
        UUID: UUID(int=n),
    }
    return by_type.get(column.type.python_type, {"en": f"row {n}"})


def list_new_tables(connection, known_names):
    partitions = set(connection.scalars(text("SELECT relname FROM pg_class WHERE relispartition")))
    schema = MetaData()
    schema.reflect(connection, only=lambda name, _: name not in {*partitions, "alembic_version"})
    return [table for table in schema.sorted_tables if table.name not in known_names]


def apply_renames(table, migration):
    """Return `table` with the table and column names that it has after `migration`."""
    table_name = getattr(migration, "TABLE_RENAMES", {}).get(table.name, table.name)
    column_names = getattr(migration, "COLUMN_RENAMES", {}).get(table.name, {})
    columns = (sql.column(column_names.get(c.name, c.name), c.type) for c in table.c)
    return sql.table(table_name, *columns)


def populate_tables(connection, tables):
    partitioned_names = set(
        connection.scalars(text("SELECT relname FROM pg_class WHERE relkind = 'p'"))
    )
    for table in tables:
        if (name := table.name) in partitioned_names:
            connection.execute(text(f"CREATE TABLE {name}_rest PARTITION OF {name} DEFAULT"))
        columns = [column for column in table.c if column.computed is None]
        rows = [
            {column.name: generate_column_value(column, n) for column in columns} for n in (1, 2)
        ]
        connection.execute(insert(table).values(rows).on_conflict_do_nothing())


def test_it_upgrades_a_populated_database_with_nothing_lost(empty_database):
    newest_first = list(ScriptDirectory.from_config(build_alembic_config()).walk_revisions())
    written = {}
    for script in reversed(newest_first):
        upgrade_database(script.revision)
        dropped_names = getattr(script.module, "DROPPED_TABLES", ())
        written = {
            apply_renames(table, script.module): rows
            for table, rows in written.items()
            if table.name not in dropped_names
        }
        with empty_database.begin() as connection:
            for table, rows in written.items():
                now = connection.execute(select(table)).all()
                assert all(row in now for row in rows), f"{script.revision} changed {table.name}"
            new = list_new_tables(connection, {table.name for table in written})
            populate_tables(connection, new)
            written |= {table: connection.execute(select(table)).all() for table in new}
    assert all(written.values())
    assert {"accounts", "checks", "deliveries", "orders"} <= {table.name for table in written}


def test_0014_converts_the_notices_stream_to_webhook(empty_database):
    upgrade_database("0013")
    with empty_database.begin() as connection:
        populate_tables(connection, list_new_tables(connection, set()))
        for table, column in (("sync_lanes", "kind"), ("sync_errands", "lane")):
            value = "CASE id WHEN 1 THEN 'notices' ELSE 'poll' END"
            connection.execute(text(f"UPDATE {table} SET {column} = {value}"))

    upgrade_database("0014")

    with empty_database.begin() as connection:
        for table, column in (("sync_streams", "kind"), ("pending_fetches", "stream")):
            values = connection.scalars(text(f"SELECT {column} FROM {table} ORDER BY id")).all()
            assert values == ["webhook", "poll"]


def test_0014_renames_indexes_constraints_and_sequences(empty_database):
    migration = ScriptDirectory.from_config(build_alembic_config()).get_revision("0014").module
    old_prefixes = tuple(migration.TABLE_RENAMES)

    upgrade_database("0014")

    query = text("SELECT relname FROM pg_class UNION SELECT conname FROM pg_constraint")
    with empty_database.begin() as connection:
        names = set(connection.scalars(query))
    assert [name for name in names if name.startswith(old_prefixes)] == []
    assert names >= {
        "channels_account_id_destination_digest_key",
        "deliveries_group_idx",
        "pending_fetches_connection_id_stream_due_at_idx",
        "sync_streams_id_seq",
        "sync_streams_pkey",
    }


def test_0015_moves_the_notification_state_and_discards_the_stale_copies(empty_database):
    upgrade_database("0014")
    state_columns = "topic, outage, recovered, acknowledged_at, snoozed_until"
    with empty_database.begin() as connection:
        populate_tables(connection, list_new_tables(connection, set()))
        connection.execute(
            text("""
            UPDATE alerts SET topic = 'topic ' || id, outage = 'part', subject = 'stale',
                snoozed_until = snoozed_until + interval '1 hour'
        """)
        )
        expected_rows = connection.execute(
            text(f"""
            SELECT incidents.subject, {state_columns}
            FROM incidents JOIN alerts ON incident_id = incidents.id ORDER BY incidents.id
        """)
        ).all()

    upgrade_database("0015")

    with empty_database.begin() as connection:
        query = text(f"SELECT subject, {state_columns} FROM incidents ORDER BY id")
        assert connection.execute(query).all() == expected_rows
        assert len(expected_rows) == 2
        assert connection.scalar(text("SELECT to_regclass('alerts')")) is None
