"""Add the upper bounds from which a large account's best sellers are found."""

import sqlalchemy as sa
from alembic import op

revision = "0036"
down_revision = "0035"

FILL_PRODUCT_BOUNDS = """
INSERT INTO product_bounds (account_id, day, currency, sku, title, cents)
SELECT o.account_id, day - (day - DATE '1989-01-01') % 128, o.currency, coalesce(sku, ''),
    CASE WHEN sku <> '' THEN '' ELSE title END, sum(greatest(quantity * unit_price_cents, 0))
FROM orders o JOIN order_items ON order_id = o.id JOIN accounts a ON a.id = o.account_id
LEFT JOIN rollup_zones z ON z.account_id = o.account_id,
    date(placed_at AT TIME ZONE coalesce(z.time_zone, a.time_zone)) day
WHERE status IN ('ready_to_ship', 'waiting_pickup', 'shipped', 'delivered')
GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2, 3, 4, 5
"""


def upgrade() -> None:
    op.create_table(
        "product_bounds",
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("sku", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("cents", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="product_bounds_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint(
            "account_id", "day", "currency", "sku", "title", name="product_bounds_pkey"
        ),
    )
    op.execute("ALTER TABLE product_bounds SET (fillfactor = 80)")
    op.execute("CALL protect_tenant_table('product_bounds')")
    op.execute(FILL_PRODUCT_BOUNDS)
