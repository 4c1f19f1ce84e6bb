"""Add the listing state and price of stock items, and the health of stock sources."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    op.add_column("stock_sources", sa.Column("health", postgresql.JSONB()))
    for column in (
        sa.Column("listing_id", sa.Text()),
        sa.Column("stop_reason", sa.String(40)),
        sa.Column("stop_detail", sa.Text()),
        sa.Column("stopped_at", sa.DateTime(timezone=True)),
        sa.Column("price_cents", sa.BigInteger()),
        sa.Column("baseline_price_cents", sa.BigInteger()),
        sa.Column("price_dropped_at", sa.DateTime(timezone=True)),
    ):
        op.add_column("stock_items", column)
