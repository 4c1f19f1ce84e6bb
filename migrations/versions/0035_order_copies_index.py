"""Index a store's copies of marketplace orders by state and date."""

import sqlalchemy as sa
from alembic import op

revision = "0035"
down_revision = "0034"


def upgrade() -> None:
    op.create_index(
        "orders_copies_idx",
        "orders",
        ["account_id", sa.text("(original_status = 'copy'::text)"), "placed_at"],
        postgresql_where=sa.text("""strpos(versions, '"copy_of":"') > 0"""),
    )
