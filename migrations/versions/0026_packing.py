"""Add handling times, item variations, pick list ticks, and the index that sorts by total."""

import sqlalchemy as sa
from alembic import op

revision = "0026"
down_revision = "0025"


def upgrade() -> None:
    op.add_column("order_sources", sa.Column("handling_days", sa.BigInteger()))
    op.add_column("orders", sa.Column("handling_days", sa.BigInteger()))
    op.add_column("order_items", sa.Column("variation", sa.Text()))
    op.drop_index("orders_account_id_ship_by_idx", "orders")
    op.create_index(
        "orders_account_id_ship_by_idx",
        "orders",
        ["account_id", "ship_by"],
        postgresql_include=["confirmed_at", "as_of", "seller_ships", "id", "source"],
        postgresql_where=sa.text("status IN ('ready_to_ship', 'waiting_pickup')"),
    )
    op.create_index(
        "orders_by_total_idx",
        "orders",
        ["account_id", sa.text("GREATEST(total_cents, '-1'::bigint)"), "id"],
        postgresql_where=sa.text("GREATEST(total_cents, '-1'::bigint) IS NOT NULL"),
    )
    op.create_table(
        "picked_items",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("order_id", sa.BigInteger(), nullable=False),
        sa.Column("line_key", sa.Text(), nullable=False),
        sa.Column("quantity", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name="picked_items_account_id_fkey", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["account_id", "order_id"],
            ["orders.account_id", "orders.id"],
            name="picked_items_account_id_order_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="picked_items_pkey"),
        sa.UniqueConstraint(
            "account_id",
            "order_id",
            "line_key",
            name="picked_items_account_id_order_id_line_key_key",
        ),
    )
    op.execute("CALL protect_tenant_table('picked_items')")
