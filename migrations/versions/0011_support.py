"""What the support console keeps and searches, and accounts' exports and deletions."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

SEARCHED = (("accounts", "name"), ("stores", "name"), ("stores", "url"), ("users", "email"))


def upgrade() -> None:
    create_tables()
    op.create_index("channels_label_idx", "channels", ["label"])
    for table, column in SEARCHED:
        op.create_index(
            f"{table}_{column}_search_idx",
            table,
            [column],
            postgresql_using="gin",
            postgresql_ops={column: "gin_trgm_ops"},
        )


def create_tables() -> None:
    op.create_table(
        "support_notes",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("author", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="support_notes_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="support_notes_pkey"),
    )
    op.create_index("support_notes_account_id_id_idx", "support_notes", ["account_id", "id"])
    op.execute("CALL protect_tenant_table('support_notes')")
    op.create_table(
        "account_exports",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("asked_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.Column("file_bytes", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="account_exports_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="account_exports_pkey"),
        sa.UniqueConstraint("account_id", "id", name="account_exports_account_id_id_key"),
        sa.UniqueConstraint("account_id", name="account_exports_account_id_key"),
    )
    op.execute("CALL protect_tenant_table('account_exports')")
    op.create_table(
        "account_export_chunks",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("export_id", sa.BigInteger(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "export_id"],
            ["account_exports.account_id", "account_exports.id"],
            name="account_export_chunks_account_id_export_id_fkey",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="account_export_chunks_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="account_export_chunks_pkey"),
    )
    op.create_index(
        "account_export_chunks_account_id_export_id_idx",
        "account_export_chunks",
        ["account_id", "export_id"],
    )
    op.execute("CALL protect_tenant_table('account_export_chunks')")
    op.create_table(
        "account_deletions",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("asked_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="account_deletions_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="account_deletions_pkey"),
        sa.UniqueConstraint("account_id", name="account_deletions_account_id_key"),
    )
    op.execute("CALL protect_tenant_table('account_deletions')")
