"""Add a store's folded name and URL, for sorting and searching in SQL."""

import sqlalchemy as sa
from alembic import op

revision = "0033"
down_revision = "0032"

SEARCH_TEXT = (
    r"lower(regexp_replace(normalize(name || ' ' || url, NFKD), '[\u0300-\u036f]', '', 'g'))"
)


def upgrade() -> None:
    computed = sa.Computed(SEARCH_TEXT, persisted=True)
    op.add_column(
        "stores", sa.Column("search_text", sa.Text(collation="C"), computed, nullable=False)
    )
