"""Add pasted lists of stores, shared monthly reports, and an index of hours with downtime."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0031"
down_revision = "0030"


def upgrade() -> None:
    op.create_table(
        "store_list_entries",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("line_number", sa.BigInteger(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("status", sa.String(40), nullable=False),
        sa.Column("findings", postgresql.JSONB()),
        sa.Column("message", postgresql.JSONB()),
        sa.Column("store_id", sa.BigInteger()),
        sa.Column("due_at", sa.DateTime(timezone=True)),
        sa.Column("lease", sa.Uuid()),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="store_list_entries_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["account_id", "store_id"],
            ["stores.account_id", "stores.id"],
            name="store_list_entries_account_id_store_id_fkey",
            ondelete="SET NULL (store_id)",
        ),
        sa.PrimaryKeyConstraint("id", name="store_list_entries_pkey"),
        sa.UniqueConstraint(
            "account_id", "position", name="store_list_entries_account_id_position_key"
        ),
    )
    op.create_index(
        "store_list_entries_due_at_idx",
        "store_list_entries",
        ["due_at"],
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.execute("CALL protect_tenant_table('store_list_entries')")
    op.create_table(
        "shared_reports",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("store_id", sa.BigInteger(), nullable=False),
        sa.Column("month", sa.Date(), nullable=False),
        sa.Column("report", postgresql.JSONB(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("token", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="shared_reports_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["account_id", "store_id"],
            ["stores.account_id", "stores.id"],
            name="shared_reports_account_id_store_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="shared_reports_pkey"),
        sa.UniqueConstraint(
            "account_id", "store_id", "month", name="shared_reports_account_id_store_id_month_key"
        ),
        sa.UniqueConstraint("digest", name="shared_reports_digest_key"),
    )
    op.execute("CALL protect_tenant_table('shared_reports')")
    op.create_index(
        "store_uptime_hours_downtime_idx",
        "store_uptime_hours",
        ["account_id", "hour"],
        postgresql_where=sa.text("down_seconds > 0"),
    )
