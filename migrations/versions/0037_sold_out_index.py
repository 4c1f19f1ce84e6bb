"""Index the sold-out stock items, from which oversell risks are found."""

import sqlalchemy as sa
from alembic import op

revision = "0037"
down_revision = "0036"


def upgrade() -> None:
    op.create_index(
        "stock_items_sold_out_idx",
        "stock_items",
        ["account_id"],
        postgresql_where=sa.text("NOT in_stock"),
    )
