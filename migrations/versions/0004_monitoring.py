"""Monitors, checks and their roll-ups."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0004"
down_revision = "0003"

# Half-empty pages let these rows be updated in place, which needs no vacuum or new statistics.
IN_PLACE = """
ALTER TABLE monitor_states SET (fillfactor = 50, autovacuum_analyze_scale_factor = 20);
ALTER TABLE host_budgets SET (fillfactor = 50, autovacuum_analyze_scale_factor = 20)
"""


def upgrade() -> None:
    create_tables()
    op.execute(IN_PLACE)


def create_tables() -> None:
    op.create_table(
        "monitors",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("store_id", sa.BigInteger(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("target", sa.Text(), nullable=False),
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("config", postgresql.JSONB(), nullable=False),
        sa.Column("secrets", sa.LargeBinary(), nullable=True),
        sa.Column("interval_seconds", sa.BigInteger(), nullable=False),
        sa.Column("failures_to_open", sa.BigInteger(), nullable=False),
        sa.Column("successes_to_recover", sa.BigInteger(), nullable=False),
        sa.Column("timeout_ms", sa.BigInteger(), nullable=False),
        sa.Column("slow_ms", sa.BigInteger(), nullable=False),
        sa.Column("paused", sa.Boolean(), nullable=False),
        sa.Column("over_plan", sa.Boolean(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "store_id"],
            ["stores.account_id", "stores.id"],
            name="monitors_account_id_store_id_fkey",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name="monitors_account_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="monitors_pkey"),
        sa.UniqueConstraint("account_id", "id", name="monitors_account_id_id_key"),
    )
    op.create_index("monitors_account_id_store_id_idx", "monitors", ["account_id", "store_id"])
    op.create_index(
        "monitors_home_page_idx",
        "monitors",
        ["store_id"],
        postgresql_where=sa.text("kind = 'page' AND target ~ '^https?://[^/]+/([?]|$)'"),
    )
    op.execute("CALL protect_tenant_table('monitors')")
    op.create_table(
        "monitor_states",
        sa.Column("monitor_id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("held_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column("lease", sa.BigInteger(), nullable=True),
        sa.Column("fresh_until", sa.DateTime(timezone=True), nullable=True),
        sa.Column("last_checked_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("changed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("alerted_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("status", sa.String(40), nullable=False),
        sa.Column("reason", sa.SmallInteger(), nullable=True),
        sa.Column("failures", sa.Integer(), nullable=False),
        sa.Column("successes", sa.Integer(), nullable=False),
        sa.Column("recent", sa.Integer(), nullable=False),
        sa.Column("blocks", sa.Integer(), nullable=False),
        sa.Column("blocked_for", sa.Integer(), nullable=False),
        sa.Column("escalated", sa.Boolean(), nullable=False),
        sa.Column("trouble", sa.Text(), nullable=True),
        sa.Column("detail", postgresql.JSONB(), nullable=True),
        sa.Column("lead_up", postgresql.JSONB(), nullable=True),
        sa.Column("memory", postgresql.JSONB(), nullable=False),
        sa.Column("up_seconds", sa.Integer(), nullable=False),
        sa.Column("down_seconds", sa.Integer(), nullable=False),
        sa.Column("checks", sa.Integer(), nullable=False),
        sa.Column("passes", sa.Integer(), nullable=False),
        sa.Column("passes_ms", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "monitor_id"],
            ["monitors.account_id", "monitors.id"],
            name="monitor_states_account_id_monitor_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("monitor_id", name="monitor_states_pkey"),
    )
    op.create_index("monitor_states_account_id_idx", "monitor_states", ["account_id"])
    op.execute("CALL protect_tenant_table('monitor_states')")
    op.create_table(
        "checks",
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("account_id", sa.Integer(), nullable=False),
        sa.Column("monitor_id", sa.Integer(), nullable=False),
        sa.Column("ms", sa.Integer(), nullable=False),
        sa.Column("reason", sa.SmallInteger(), nullable=False),
        sa.Column("http_status", sa.SmallInteger(), nullable=False),
        postgresql_partition_by="RANGE (at)",
    )
    op.create_index("checks_monitor_id_at_idx", "checks", ["monitor_id", "at"])
    op.execute("CALL protect_tenant_table('checks')")
    op.create_table(
        "check_hours",
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("monitor_id", sa.BigInteger(), nullable=False),
        sa.Column("hour", sa.DateTime(timezone=True), nullable=False),
        sa.Column("up_seconds", sa.Integer(), nullable=False),
        sa.Column("down_seconds", sa.Integer(), nullable=False),
        sa.Column("checks", sa.Integer(), nullable=False),
        sa.Column("passes", sa.Integer(), nullable=False),
        sa.Column("passes_ms", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "monitor_id"],
            ["monitors.account_id", "monitors.id"],
            name="check_hours_account_id_monitor_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("monitor_id", "hour", name="check_hours_pkey"),
    )
    op.create_index("check_hours_hour_idx", "check_hours", ["hour"], postgresql_using="brin")
    op.execute("CALL protect_tenant_table('check_hours')")
    op.create_table(
        "check_days",
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("monitor_id", sa.BigInteger(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("up_seconds", sa.Integer(), nullable=False),
        sa.Column("down_seconds", sa.Integer(), nullable=False),
        sa.Column("checks", sa.Integer(), nullable=False),
        sa.Column("passes", sa.Integer(), nullable=False),
        sa.Column("passes_ms", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "monitor_id"],
            ["monitors.account_id", "monitors.id"],
            name="check_days_account_id_monitor_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("monitor_id", "day", name="check_days_pkey"),
    )
    op.execute("CALL protect_tenant_table('check_days')")
    op.create_table(
        "check_gaps",
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("monitor_id", sa.BigInteger(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "monitor_id"],
            ["monitors.account_id", "monitors.id"],
            name="check_gaps_account_id_monitor_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("monitor_id", "ended_at", name="check_gaps_pkey"),
    )
    op.execute("CALL protect_tenant_table('check_gaps')")
    op.create_table(
        "host_budgets",
        sa.Column("host", sa.Text(), nullable=False),
        sa.Column("minute", sa.DateTime(timezone=True), nullable=False),
        sa.Column("requests", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("host", name="host_budgets_pkey"),
    )
    op.create_table(
        "network_faults",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("machine", sa.Text(), nullable=False),
        sa.Column("evidence", sa.Text(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("confirmed_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="network_faults_pkey"),
    )
    op.create_index(
        "network_faults_machine_idx",
        "network_faults",
        ["machine"],
        unique=True,
        postgresql_where=sa.text("ended_at IS NULL"),
    )
    op.create_table(
        "web_stretches",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="web_stretches_pkey"),
    )
