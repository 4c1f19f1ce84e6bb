"""Incidents and their timelines."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    create_tables()


def create_tables() -> None:
    op.create_table(
        "incidents",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("store_id", sa.BigInteger(), nullable=True),
        sa.Column("monitor_id", sa.BigInteger(), nullable=True),
        sa.Column("title", postgresql.JSONB(), nullable=False),
        sa.Column("cause", postgresql.JSONB(), nullable=False),
        sa.Column("advice", postgresql.JSONB(), nullable=False),
        sa.Column("path", sa.Text(), nullable=True),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("opened_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("resolved_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("share_digest", sa.Text(), nullable=True),
        sa.Column("share_token", sa.LargeBinary(), nullable=True),
        sa.ForeignKeyConstraint(
            ["account_id", "store_id"],
            ["stores.account_id", "stores.id"],
            name="incidents_account_id_store_id_fkey",
            ondelete="SET NULL (store_id)",
        ),
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name="incidents_account_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="incidents_pkey"),
        sa.UniqueConstraint("account_id", "id", name="incidents_account_id_id_key"),
    )
    op.create_index(
        "incidents_account_id_monitor_id_opened_at_idx",
        "incidents",
        ["account_id", "monitor_id", "opened_at"],
    )
    op.create_index("incidents_account_id_opened_at_idx", "incidents", ["account_id", "opened_at"])
    op.create_index(
        "incidents_one_open_idx",
        "incidents",
        ["account_id", "kind", "subject"],
        unique=True,
        postgresql_where=sa.text("resolved_at IS NULL"),
    )
    op.create_index(
        "incidents_share_digest_idx",
        "incidents",
        ["share_digest"],
        postgresql_where=sa.text("share_digest IS NOT NULL"),
    )
    op.execute("CALL protect_tenant_table('incidents')")
    op.create_table(
        "incident_events",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("incident_id", sa.BigInteger(), nullable=False),
        sa.Column("type", sa.String(40), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("text", postgresql.JSONB(), nullable=False),
        sa.Column("evidence", postgresql.JSONB(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "incident_id"],
            ["incidents.account_id", "incidents.id"],
            name="incident_events_account_id_incident_id_fkey",
            ondelete="CASCADE",
        ),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="incident_events_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="incident_events_pkey"),
        sa.UniqueConstraint("account_id", "id", name="incident_events_account_id_id_key"),
    )
    op.create_index(
        "incident_events_account_id_incident_id_at_idx",
        "incident_events",
        ["account_id", "incident_id", "at"],
    )
    op.execute("CALL protect_tenant_table('incident_events')")
