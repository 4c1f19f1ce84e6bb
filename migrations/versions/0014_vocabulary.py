"""Rename tables and columns to standard terms, with their indexes, constraints and sequences."""

from alembic import op
from sqlalchemy import text

revision = "0014"
down_revision = "0013"

TABLE_RENAMES = {
    "ended_logins": "revoked_sessions",
    "host_budgets": "host_quotas",
    "import_refusals": "import_rejected_rows",
    "insight_reviews": "insight_evaluations",
    "order_shops": "order_stores",
    "sales_watches": "sales_anomaly_states",
    "sync_errands": "pending_fetches",
    "sync_lanes": "sync_streams",
    "web_stretches": "web_uptime_intervals",
}

# Keyed by the table's name before this migration.
COLUMN_RENAMES = {
    "account_deletions": {"asked_at": "requested_at"},
    "account_exports": {"asked_at": "requested_at"},
    "channels": {
        "address": "destination",
        "address_digest": "destination_digest",
        "erring_since": "failing_since",
        "failures_in_a_row": "consecutive_failures",
        "next_turn_at": "next_send_at",
        "resting_until": "cooldown_until",
    },
    "connections": {
        "behind_since": "stale_since",
        "failures_in_a_row": "consecutive_failures",
        "refused_at": "auth_failed_at",
        "resting_until": "cooldown_until",
    },
    "deliveries": {
        "address_digest": "destination_digest",
        "carrier_id": "primary_delivery_id",
        "handed_over": "fallback_requested",
    },
    "import_layouts": {"described": "mapping"},
    "imports": {
        "answers": "options",
        "handled": "processed_count",
        "keep_until": "retain_until",
        "refused": "rejected_row_count",
        "remarks": "warnings",
    },
    "insight_reviews": {"memory": "state"},
    "key_checks": {"sealed": "ciphertext"},
    "monitor_states": {
        "held_until": "leased_until",
        "lead_up": "preceding_checks",
        "memory": "kind_state",
        "recent": "recent_failures_mask",
        "trouble": "open_incident_kind",
    },
    "order_shops": {"left_site": "former_site"},
    "rate_counts": {"times": "attempt_count"},
    "sales_watches": {"told": "notified_state"},
    "stock_sources": {"longest_still_seconds": "max_unchanged_seconds"},
    "sync_errands": {"asked_at": "requested_at", "lane": "stream", "stamp": "change_token"},
    "sync_lanes": {"floor": "range_start", "top": "range_end"},
}

# Read from the catalog because the set depends on the server: PostgreSQL 18 also names NOT NULL
# constraints. An index that backs a constraint is renamed with that constraint.
DEPENDENT_OBJECTS = text("""
    SELECT 'CONSTRAINT', conname FROM pg_constraint WHERE conrelid = CAST(:table AS regclass)
    UNION ALL
    SELECT CASE relkind WHEN 'i' THEN 'INDEX' ELSE 'SEQUENCE' END, relname FROM pg_class
    WHERE relkind IN ('i', 'S') AND oid IN (
        SELECT objid FROM pg_depend
        WHERE classid = 'pg_class'::regclass AND refobjid = CAST(:table AS regclass)
    )
""")


def upgrade() -> None:
    for table in sorted(TABLE_RENAMES | COLUMN_RENAMES):
        rename_dependent_objects(table)
        for old_column, new_column in COLUMN_RENAMES.get(table, {}).items():
            op.alter_column(table, old_column, new_column_name=new_column)
        if table in TABLE_RENAMES:
            op.rename_table(table, TABLE_RENAMES[table])
    op.execute("ALTER INDEX deliveries_lane_idx RENAME TO deliveries_group_idx")
    op.execute("UPDATE sync_streams SET kind = 'webhook' WHERE kind = 'notices'")
    op.execute("UPDATE pending_fetches SET stream = 'webhook' WHERE stream = 'notices'")


def rename_dependent_objects(table: str) -> None:
    """Rename the constraints, indexes and sequences of `table` after its new names."""
    for object_type, old_name in op.get_bind().execute(DEPENDENT_OBJECTS, {"table": table}).all():
        if not old_name.startswith(f"{table}_"):
            continue
        suffix = old_name.removeprefix(table)
        for old_column, new_column in COLUMN_RENAMES.get(table, {}).items():
            suffix = suffix.replace(f"_{old_column}_", f"_{new_column}_")
        new_name = TABLE_RENAMES.get(table, table) + suffix
        if new_name == old_name:
            continue
        if object_type == "CONSTRAINT":
            op.execute(f'ALTER TABLE {table} RENAME CONSTRAINT "{old_name}" TO "{new_name}"')
        else:
            op.execute(f'ALTER {object_type} "{old_name}" RENAME TO "{new_name}"')
