"""Digests, status pages and what else needs both pipelines."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    create_tables()


def create_tables() -> None:
    op.create_table(
        "insight_preferences",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("ship_by_margin_minutes", sa.BigInteger(), nullable=False),
        sa.Column("cover_warning_days", sa.BigInteger(), nullable=False),
        sa.Column("daily_digest", sa.Boolean(), nullable=False),
        sa.Column("weekly_report", sa.Boolean(), nullable=False),
        sa.Column("report_time", sa.Time(), nullable=False),
        sa.Column("report_channel_id", sa.BigInteger(), nullable=True),
        sa.Column("declined_proposals", sa.ARRAY(sa.Text()), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "report_channel_id"],
            ["channels.account_id", "channels.id"],
            name="insight_preferences_account_id_report_channel_id_fkey",
            ondelete="SET NULL (report_channel_id)",
        ),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="insight_preferences_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="insight_preferences_pkey"),
        sa.UniqueConstraint("account_id", name="insight_preferences_account_id_key"),
    )
    op.execute("CALL protect_tenant_table('insight_preferences')")
    op.create_table(
        "insight_reviews",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("topic", sa.String(40), nullable=False),
        sa.Column("memory", postgresql.JSONB(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("lease", sa.Uuid(), nullable=True),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="insight_reviews_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="insight_reviews_pkey"),
        sa.UniqueConstraint("account_id", "topic", name="insight_reviews_account_id_topic_key"),
    )
    op.create_index(
        "insight_reviews_topic_due_at_idx",
        "insight_reviews",
        ["topic", "due_at"],
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.execute("CALL protect_tenant_table('insight_reviews')")
    op.create_table(
        "status_pages",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("store_id", sa.BigInteger(), nullable=False),
        sa.Column("slug", sa.Text(), nullable=False),
        sa.Column("published", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "store_id"],
            ["stores.account_id", "stores.id"],
            name="status_pages_account_id_store_id_fkey",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name="status_pages_account_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="status_pages_pkey"),
        sa.UniqueConstraint("account_id", "store_id", name="status_pages_account_id_store_id_key"),
        sa.UniqueConstraint("slug", name="status_pages_slug_key"),
    )
    op.execute("CALL protect_tenant_table('status_pages')")
    op.create_table(
        "status_notes",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("store_id", sa.BigInteger(), nullable=False),
        sa.Column("kind", sa.String(40), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "store_id"],
            ["stores.account_id", "stores.id"],
            name="status_notes_account_id_store_id_fkey",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name="status_notes_account_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="status_notes_pkey"),
    )
    op.create_index(
        "status_notes_account_id_store_id_at_idx", "status_notes", ["account_id", "store_id", "at"]
    )
    op.execute("CALL protect_tenant_table('status_notes')")
