"""Spreadsheet imports."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    create_tables()


def create_tables() -> None:
    op.create_table(
        "imports",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("file_name", sa.Text(), nullable=False),
        sa.Column("file_bytes", sa.BigInteger(), nullable=False),
        sa.Column("has_file", sa.Boolean(), nullable=False),
        sa.Column("keep_until", sa.DateTime(timezone=True), nullable=False),
        sa.Column("store_id", sa.BigInteger(), nullable=True),
        sa.Column("answers", postgresql.JSONB(), nullable=False),
        sa.Column("status", sa.String(40), nullable=False),
        sa.Column("failure", postgresql.JSONB(), nullable=True),
        sa.Column("sample", postgresql.JSONB(), nullable=True),
        sa.Column("remarks", postgresql.JSONB(), nullable=False),
        sa.Column("marketplaces", postgresql.ARRAY(sa.Text()), nullable=False),
        sa.Column("mapped", sa.Boolean(), nullable=False),
        sa.Column("order_count", sa.BigInteger(), nullable=True),
        sa.Column("handled", sa.BigInteger(), nullable=False),
        sa.Column("new", sa.BigInteger(), nullable=False),
        sa.Column("updated", sa.BigInteger(), nullable=False),
        sa.Column("unchanged", sa.BigInteger(), nullable=False),
        sa.Column("refused", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("lease", sa.Uuid(), nullable=True),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "store_id"],
            ["stores.account_id", "stores.id"],
            name="imports_account_id_store_id_fkey",
            ondelete="SET NULL (store_id)",
        ),
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name="imports_account_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="imports_pkey"),
        sa.UniqueConstraint("account_id", "id", name="imports_account_id_id_key"),
    )
    op.create_index(
        "imports_due_at_idx", "imports", ["due_at"], postgresql_where=sa.text("due_at IS NOT NULL")
    )
    op.create_index(
        "imports_keep_until_idx", "imports", ["keep_until"], postgresql_where=sa.text("has_file")
    )
    op.execute("CALL protect_tenant_table('imports')")
    op.create_table(
        "import_chunks",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("import_id", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "import_id"],
            ["imports.account_id", "imports.id"],
            name="import_chunks_account_id_import_id_fkey",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="import_chunks_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="import_chunks_pkey"),
    )
    op.create_index(
        "import_chunks_account_id_import_id_idx", "import_chunks", ["account_id", "import_id"]
    )
    op.execute("CALL protect_tenant_table('import_chunks')")
    op.create_table(
        "import_refusals",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("import_id", sa.BigInteger(), nullable=False),
        sa.Column("cause", sa.String(40), nullable=False),
        sa.Column("sheet", sa.Text(), nullable=False),
        sa.Column("row", sa.BigInteger(), nullable=False),
        sa.Column("column", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "import_id"],
            ["imports.account_id", "imports.id"],
            name="import_refusals_account_id_import_id_fkey",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="import_refusals_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="import_refusals_pkey"),
    )
    op.create_index(
        "import_refusals_account_id_import_id_idx", "import_refusals", ["account_id", "import_id"]
    )
    op.execute("CALL protect_tenant_table('import_refusals')")
    op.create_table(
        "import_layouts",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("signature", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("described", postgresql.JSONB(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="import_layouts_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="import_layouts_pkey"),
        sa.UniqueConstraint(
            "account_id", "signature", name="import_layouts_account_id_signature_key"
        ),
    )
    op.execute("CALL protect_tenant_table('import_layouts')")
