"""Add the table of campaigns."""

import sqlalchemy as sa
from alembic import op

revision = "0027"
down_revision = "0026"


def upgrade() -> None:
    op.create_table(
        "campaigns",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("starts_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ends_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("has_faster_checks", sa.Boolean(), nullable=False),
        sa.Column("discount_percent", sa.Integer()),
        sa.Column("demand_multiplier", sa.Integer(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name="campaigns_account_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="campaigns_pkey"),
    )
    op.create_index("campaigns_account_id_ends_at_idx", "campaigns", ["account_id", "ends_at"])
    op.execute("CALL protect_tenant_table('campaigns')")
