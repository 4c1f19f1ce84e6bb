"""Add the runs and screenshots of the browser check."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    create_child_table(
        "browser_runs",
        "monitors",
        "monitor_id",
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("reason", sa.SmallInteger()),
        sa.Column("failed_step", sa.Text()),
        sa.Column("is_evidence", sa.Boolean(), nullable=False),
        sa.Column("steps", postgresql.JSONB(), nullable=False),
        sa.UniqueConstraint("account_id", "id", name="browser_runs_account_id_id_key"),
        sa.Index(
            "browser_runs_account_id_monitor_id_started_at_idx",
            "account_id",
            "monitor_id",
            "started_at",
        ),
    )
    create_child_table(
        "browser_screenshots",
        "browser_runs",
        "run_id",
        sa.Column("step", sa.Text(), nullable=False),
        sa.Column("jpeg", sa.LargeBinary(), nullable=False),
        sa.Index("browser_screenshots_account_id_run_id_idx", "account_id", "run_id"),
    )


def create_child_table(table: str, parent: str, column: str, *items: sa.schema.SchemaItem) -> None:
    op.create_table(
        table,
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column(column, sa.BigInteger(), nullable=False),
        *items,
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name=f"{table}_account_id_fkey", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["account_id", column],
            [f"{parent}.account_id", f"{parent}.id"],
            name=f"{table}_account_id_{column}_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name=f"{table}_pkey"),
    )
    op.execute(f"CALL protect_tenant_table('{table}')")
