"""Add the rollup by release date, and indexes for the shipping list and support's order search."""

import sqlalchemy as sa
from alembic import op

revision = "0028"
down_revision = "0027"

UNSHIPPED = "status IN ('ready_to_ship', 'waiting_pickup')"

FILL_RELEASE_TOTALS = """
INSERT INTO release_totals (account_id, release_day, day, currency, source, cents)
SELECT o.account_id, (release_at AT TIME ZONE zone)::date, (placed_at AT TIME ZONE zone)::date,
    o.currency, source, sum(coalesce(net_cents, 0))
FROM orders o JOIN accounts a ON a.id = o.account_id
LEFT JOIN rollup_zones z ON z.account_id = o.account_id, coalesce(z.time_zone, a.time_zone) zone
WHERE release_at IS NOT NULL
    AND status IN ('ready_to_ship', 'waiting_pickup', 'shipped', 'delivered')
GROUP BY 1, 2, 3, 4, 5 ORDER BY 1, 2
"""


def upgrade() -> None:
    op.create_table(
        "release_totals",
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("release_day", sa.Date(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("cents", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="release_totals_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint(
            "account_id", "release_day", "day", "currency", "source", name="release_totals_pkey"
        ),
    )
    op.execute("CALL protect_tenant_table('release_totals')")
    op.execute(FILL_RELEASE_TOTALS)
    for table, columns, predicate in (
        ("orders", ["account_id", "confirmed_at"], f"{UNSHIPPED} AND confirmed_at IS NOT NULL"),
        ("orders", ["account_id", "as_of"], f"{UNSHIPPED} AND as_of IS NOT NULL"),
        ("orders", ["account_id", "tracking_code"], "length(tracking_code) <= 100"),
        ("order_items", ["sku", "account_id", "order_id"], "sku IS NOT NULL"),
    ):
        name = f"{table}_{'_'.join(columns)}_idx"
        op.create_index(name, table, columns, postgresql_where=sa.text(predicate))
