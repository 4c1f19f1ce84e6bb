"""Add the tables of background order exports."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.create_table(
        "order_exports",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("spec", postgresql.JSONB(), nullable=False),
        sa.Column("order_count", sa.BigInteger()),
        sa.Column("processed_count", sa.BigInteger(), nullable=False),
        sa.Column("file_bytes", sa.BigInteger()),
        sa.Column("error", sa.Text()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("due_at", sa.DateTime(timezone=True)),
        sa.Column("lease", sa.Uuid()),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="order_exports_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="order_exports_pkey"),
        sa.UniqueConstraint("account_id", "id", name="order_exports_account_id_id_key"),
    )
    op.create_index(
        "order_exports_due_at_idx",
        "order_exports",
        ["due_at"],
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.execute("CALL protect_tenant_table('order_exports')")
    op.create_table(
        "order_export_chunks",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("export_id", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="order_export_chunks_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["account_id", "export_id"],
            ["order_exports.account_id", "order_exports.id"],
            name="order_export_chunks_account_id_export_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="order_export_chunks_pkey"),
    )
    op.create_index(
        "order_export_chunks_account_id_export_id_idx",
        "order_export_chunks",
        ["account_id", "export_id"],
    )
    op.execute("CALL protect_tenant_table('order_export_chunks')")
