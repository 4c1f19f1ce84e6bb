"""Add `synced_orders`, which the daily reconciliation compares with a platform's listing."""

import sqlalchemy as sa
from alembic import op

revision = "0018"
down_revision = "0017"


def upgrade() -> None:
    op.create_table(
        "synced_orders",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("connection_id", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("seen_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("change_token", sa.Text()),
        sa.Column("digest", sa.Text()),
        sa.Column("fetched_at", sa.DateTime(timezone=True)),
        sa.Column("order_number", sa.Text()),
        sa.Column("placed_at", sa.DateTime(timezone=True)),
        sa.Column("occurred_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id", name="synced_orders_pkey"),
        sa.UniqueConstraint("connection_id", "key", name="synced_orders_connection_id_key_key"),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="synced_orders_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["account_id", "connection_id"],
            ["connections.account_id", "connections.id"],
            name="synced_orders_account_id_connection_id_fkey",
            ondelete="CASCADE",
        ),
    )
    op.create_index("synced_orders_seen_at_idx", "synced_orders", ["seen_at"])
    op.execute("CALL protect_tenant_table('synced_orders')")
