"""Add the per-SKU stock summary, product pictures, and the completeness of stock feeds.

The summary starts empty: pages aggregate the items until a scheduled task has built it.
"""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0029"
down_revision = "0028"

SORT_RANK = """
CASE WHEN watched THEN 0 ELSE 10 END + CASE WHEN stopped_at IS NULL THEN 5 ELSE 0 END
+ CASE state WHEN 'out' THEN 0 WHEN 'missing' THEN 1 WHEN 'low' THEN 2 WHEN 'recovered' THEN 3
ELSE 4 END
"""


def upgrade() -> None:
    op.add_column(
        "stock_sources",
        sa.Column("max_page_size", sa.BigInteger(), nullable=False, server_default="0"),
    )
    op.add_column(
        "stock_sources", sa.Column("complete", sa.Boolean(), nullable=False, server_default="true")
    )
    op.add_column("stock_items", sa.Column("picture_url", sa.Text()))
    op.add_column(
        "stock_items",
        sa.Column(
            "sort_rank", sa.SmallInteger(), sa.Computed(SORT_RANK, persisted=True), nullable=False
        ),
    )
    op.execute(
        "CREATE INDEX stock_items_sort_idx"
        ' ON stock_items (account_id, sort_rank, "left"(search, 250), id)'
    )
    create_tenant_table(
        "stock_products",
        sa.Column("scope_id", sa.BigInteger(), nullable=False),
        sa.Column("code", sa.Text(), nullable=False),
        sa.Column("status_rank", sa.SmallInteger(), nullable=False),
        sa.Column("quantity", sa.BigInteger()),
        sa.Column("sort_key", sa.Text(collation="C"), nullable=False),
        sa.Column("search", sa.Text(collation="C"), nullable=False),
        sa.UniqueConstraint(
            "account_id", "scope_id", "code", name="stock_products_account_id_scope_id_code_key"
        ),
    )
    for name, columns in (("status", ["status_rank"]), ("name", []), ("quantity", ["quantity"])):
        op.create_index(
            f"stock_products_{name}_idx",
            "stock_products",
            ["account_id", "scope_id", *columns, "sort_key", "code"],
        )
    create_tenant_table(
        "stock_summaries",
        sa.Column("source_ids", postgresql.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("fresh_source_ids", postgresql.ARRAY(sa.BigInteger()), nullable=False),
        sa.Column("product_counts", postgresql.JSONB(), nullable=False),
        sa.Column("item_counts", postgresql.JSONB(), nullable=False),
        sa.UniqueConstraint("account_id", name="stock_summaries_account_id_key"),
    )
    create_tenant_table(
        "stock_pictures",
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("thumbnail", sa.LargeBinary()),
        sa.Column("due_at", sa.DateTime(timezone=True)),
        sa.Column("lease", sa.Uuid()),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.UniqueConstraint("account_id", "url", name="stock_pictures_account_id_url_key"),
    )
    op.create_index(
        "stock_pictures_due_at_idx",
        "stock_pictures",
        ["due_at"],
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index(
        "stock_pictures_account_id_idx",
        "stock_pictures",
        ["account_id"],
        postgresql_where=sa.text("lease IS NOT NULL"),
    )


def create_tenant_table(name: str, *elements: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        *elements,
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name=f"{name}_account_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=f"{name}_pkey"),
    )
    op.execute(f"CALL protect_tenant_table('{name}')")
