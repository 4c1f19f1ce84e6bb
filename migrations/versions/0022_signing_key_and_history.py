"""The signing key, revocable alert links, deliveries' recipients, removed connections, and the
history that a downgrade retains."""

import sqlalchemy as sa
from alembic import op

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    _create_signing_keys()
    _extend_deliveries()
    _create_removed_connections()
    _add_downgrade_columns()


def _create_signing_keys() -> None:
    op.create_table(
        "signing_keys",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("value", sa.LargeBinary()),
        sa.PrimaryKeyConstraint("id", name="signing_keys_pkey"),
    )
    op.execute("GRANT SELECT ON signing_keys TO lojaviva_tenant")
    # The application replaces NULL with the secret key, which signed this database's values.
    op.execute(
        "INSERT INTO signing_keys (id) SELECT 1 WHERE EXISTS (SELECT FROM accounts WHERE id > 0)"
    )


def _extend_deliveries() -> None:
    op.add_column("deliveries", sa.Column("link_key", sa.Uuid()))
    # Set separately, so that existing rows keep NULL and their links stay valid.
    op.alter_column("deliveries", "link_key", server_default=sa.func.gen_random_uuid())
    op.add_column("deliveries", sa.Column("recipient_id", sa.BigInteger()))
    op.execute("""
        UPDATE deliveries SET recipient_id = channels.recipient_id FROM channels
        WHERE channels.id = channel_id AND event = 'opened' AND channels.recipient_id IS NOT NULL
    """)
    # A deleted channel's recipient is known only if the audit log names exactly one.
    op.execute("""
        UPDATE deliveries SET recipient_id = owners.recipient_id
        FROM (
            SELECT account_id, settings->>'kind' AS kind, settings->>'address' AS label,
                   min((settings->>'recipient')::bigint) AS recipient_id
            FROM audit_entries WHERE action = 'channel.removed'
            GROUP BY 1, 2, 3 HAVING count(DISTINCT settings->>'recipient') = 1
        ) owners
        WHERE channel_id IS NULL AND event = 'opened' AND owners.account_id = deliveries.account_id
          AND owners.kind = channel_kind AND owners.label = deliveries.label
    """)


def _create_removed_connections() -> None:
    op.create_table(
        "removed_connections",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("marketplace", sa.String(40), nullable=False),
        sa.Column("seller_id", sa.Text(), nullable=False),
        sa.Column("store_id", sa.BigInteger()),
        sa.Column("removed_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="removed_connections_pkey"),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="removed_connections_account_id_fkey",
            ondelete="CASCADE",
        ),
    )
    op.create_index("removed_connections_seller_id_idx", "removed_connections", ["seller_id"])
    op.execute("CALL protect_tenant_table('removed_connections')")
    # The audit log does not name the store, so it is known only if one store has such orders.
    op.execute("""
        INSERT INTO removed_connections (account_id, marketplace, seller_id, store_id, removed_at)
        SELECT account_id, marketplace, seller_id,
               (SELECT min(store_id) FROM orders
                WHERE orders.account_id = removed.account_id
                  AND orders.marketplace = removed.marketplace
                HAVING count(DISTINCT store_id) = 1),
               removed_at
        FROM (
            SELECT DISTINCT made.account_id, made.settings->>'marketplace' AS marketplace,
                   made.settings->>'seller_id' AS seller_id, removal.at AS removed_at
            FROM audit_entries made JOIN audit_entries removal USING (account_id, subject_id)
            WHERE made.action = 'connection.made' AND removal.action = 'connection.removed'
              AND made.settings->>'marketplace' IN ('nuvemshop', 'shopify')
        ) removed
    """)


def _add_downgrade_columns() -> None:
    op.add_column("accounts", sa.Column("former_history_days", sa.BigInteger()))
    op.add_column("accounts", sa.Column("downgraded_at", sa.DateTime(timezone=True)))
    op.execute("""
        UPDATE accounts SET former_history_days = days, downgraded_at = at
        FROM (
            SELECT account_id, max(at) AS at,
                   max(CASE settings->>'previous' WHEN 'pro' THEN 400 ELSE 1100 END) AS days
            FROM audit_entries
            WHERE action = 'account.plan_changed'
              AND (settings->>'previous' = 'unlimited' OR settings->>'plan' = 'free')
            GROUP BY account_id
        ) downgrades
        WHERE account_id = accounts.id
    """)
