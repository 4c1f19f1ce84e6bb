"""Orders, their inbox and their roll-ups."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0007"
down_revision = "0006"

# Under row-level security LIKE cannot use an index, so this runs as the owner and names the
# account itself. Each search is planned afresh: a rare word wants the trigram index, and a
# common one the newest orders.
SEARCH = """
CREATE FUNCTION search_orders(
    patterns text[], are_regular boolean, in_marketplace text, in_status text,
    since timestamptz, until timestamptz,
    edge_at timestamptz, edge_id bigint, newest_first boolean, most bigint
) RETURNS TABLE (id bigint, marketplace text, status text, currency text, cents bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    direction text := CASE WHEN newest_first THEN 'DESC' ELSE 'ASC' END;
    test text := CASE WHEN are_regular THEN ' ~ ' ELSE ' LIKE ' END;
BEGIN
    RETURN QUERY EXECUTE
        'SELECT id, marketplace::text, status::text, currency,
            greatest(total_cents - refunded_cents, 0)
        FROM public.orders WHERE account_id = $1 AND placed_at >= $4 AND placed_at < $5
            AND ($2 IS NULL OR marketplace = $2) AND ($3 IS NULL OR status = $3)
            AND ($6 IS NULL OR (placed_at, id) '
        || CASE WHEN newest_first THEN '<' ELSE '>' END || ' ($6, $7))'
        || (SELECT string_agg(' AND search_text' || test || quote_literal(p), '')
            FROM unnest(patterns) p)
        || ' ORDER BY placed_at ' || direction || ', id ' || direction || ' LIMIT $8'
    USING public.current_account_id(), in_marketplace, in_status, since, until,
        edge_at, edge_id, most;
END $$;
REVOKE EXECUTE ON FUNCTION search_orders FROM PUBLIC;
GRANT EXECUTE ON FUNCTION search_orders TO lojaviva_tenant
"""

# Room on each page lets a confirmation or a new sum be written without touching any index.
STORAGE = """
ALTER TABLE orders SET (fillfactor = 90, autovacuum_analyze_scale_factor = 0.02);
ALTER TABLE order_totals SET (fillfactor = 70);
ALTER TABLE product_totals SET (fillfactor = 80)
"""

# Several times faster than the default method, where Postgres was built with it.
COMPRESSION = """
DO $$ BEGIN
    ALTER TABLE order_inbox ALTER payload SET COMPRESSION lz4;
    ALTER TABLE orders ALTER versions SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$
"""


def upgrade() -> None:
    op.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")
    create_tables()
    op.execute(STORAGE)
    op.execute(COMPRESSION)
    op.execute(SEARCH)


def create_tables() -> None:
    op.create_table(
        "orders",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("marketplace", sa.String(40), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("store_id", sa.BigInteger(), nullable=True),
        sa.Column("original_order_id", sa.Text(), nullable=False),
        sa.Column("pack_id", sa.Text(), nullable=True),
        sa.Column("status", sa.String(40), nullable=False),
        sa.Column("original_status", sa.Text(), nullable=False),
        sa.Column("placed_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("paid_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("occurred_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("confirmed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.Column("total_cents", sa.BigInteger(), nullable=True),
        sa.Column("refunded_cents", sa.BigInteger(), nullable=False),
        sa.Column("fees_cents", sa.BigInteger(), nullable=True),
        sa.Column("freight_cents", sa.BigInteger(), nullable=True),
        sa.Column("ship_by", sa.DateTime(timezone=True), nullable=True),
        sa.Column("seller_ships", sa.Boolean(), nullable=False),
        sa.Column("tracking_code", sa.Text(), nullable=True),
        sa.Column("carrier", sa.Text(), nullable=True),
        sa.Column("erased_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("correlation_id", sa.Text(), nullable=False),
        sa.Column("search_text", sa.Text(), nullable=False),
        sa.Column("buyer", postgresql.JSONB(), nullable=False),
        sa.Column("address", postgresql.JSONB(), nullable=False),
        sa.Column("versions", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "store_id"],
            ["stores.account_id", "stores.id"],
            name="orders_account_id_store_id_fkey",
            ondelete="SET NULL (store_id)",
        ),
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name="orders_account_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="orders_pkey"),
        sa.UniqueConstraint("id", "account_id", name="orders_id_account_id_key"),
        sa.UniqueConstraint(
            "original_order_id",
            "account_id",
            "source",
            name="orders_original_order_id_account_id_source_key",
        ),
    )
    op.create_index(
        "orders_account_id_marketplace_placed_at_id_idx",
        "orders",
        ["account_id", "marketplace", "placed_at", "id"],
        postgresql_where=sa.text("placed_at IS NOT NULL"),
    )
    op.create_index(
        "orders_account_id_placed_at_id_idx",
        "orders",
        ["account_id", "placed_at", "id"],
        postgresql_where=sa.text("placed_at IS NOT NULL"),
    )
    op.create_index(
        "orders_account_id_ship_by_idx",
        "orders",
        ["account_id", "ship_by"],
        postgresql_include=["confirmed_at", "seller_ships", "id"],
        postgresql_where=sa.text("status IN ('ready_to_ship', 'waiting_pickup')"),
    )
    op.create_index(
        "orders_account_id_status_placed_at_id_idx",
        "orders",
        ["account_id", "status", "placed_at", "id"],
        postgresql_where=sa.text("placed_at IS NOT NULL"),
    )
    op.create_index(
        "orders_search_text_idx",
        "orders",
        ["search_text"],
        postgresql_using="gin",
        postgresql_ops={"search_text": "gin_trgm_ops"},
    )
    op.create_index(
        "orders_store_id_idx",
        "orders",
        ["store_id"],
        postgresql_where=sa.text("store_id IS NOT NULL"),
    )
    op.execute("CALL protect_tenant_table('orders')")
    op.create_table(
        "order_items",
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("order_id", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("quantity", sa.BigInteger(), nullable=False),
        sa.Column("unit_price_cents", sa.BigInteger(), nullable=False),
        sa.Column("sku", sa.Text(), nullable=True),
        sa.Column("listing_id", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["account_id", "order_id"],
            ["orders.account_id", "orders.id"],
            name="order_items_account_id_order_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("order_id", "position", name="order_items_pkey"),
    )
    op.execute("CALL protect_tenant_table('order_items')")
    op.create_table(
        "order_history",
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("order_id", sa.BigInteger(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("status", sa.String(40), nullable=False),
        sa.Column("original_status", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "order_id"],
            ["orders.account_id", "orders.id"],
            name="order_history_account_id_order_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("order_id", "position", name="order_history_pkey"),
    )
    op.execute("CALL protect_tenant_table('order_history')")
    op.create_table(
        "order_aliases",
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("order_id", sa.BigInteger(), nullable=False),
        sa.Column("alias", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id", "order_id"],
            ["orders.account_id", "orders.id"],
            name="order_aliases_account_id_order_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("order_id", "alias", name="order_aliases_pkey"),
    )
    op.create_index("order_aliases_alias_idx", "order_aliases", ["alias"])
    op.execute("CALL protect_tenant_table('order_aliases')")
    op.create_table(
        "order_totals",
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("span", sa.Integer(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("status", sa.String(40), nullable=False),
        sa.Column("orders", sa.BigInteger(), nullable=False),
        sa.Column("cents", sa.BigInteger(), nullable=False),
        sa.Column("marketplace", sa.String(40), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name="order_totals_account_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint(
            "account_id",
            "span",
            "day",
            "source",
            "status",
            "marketplace",
            "currency",
            name="order_totals_pkey",
        ),
    )
    op.execute("CALL protect_tenant_table('order_totals')")
    op.create_table(
        "product_totals",
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("span", sa.Integer(), nullable=False),
        sa.Column("day", sa.Date(), nullable=False),
        sa.Column("sku", sa.Text(), nullable=False),
        sa.Column("title", sa.Text(), nullable=False),
        sa.Column("units", sa.BigInteger(), nullable=False),
        sa.Column("cents", sa.BigInteger(), nullable=False),
        sa.Column("marketplace", sa.String(40), nullable=False),
        sa.Column("currency", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="product_totals_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint(
            "account_id",
            "span",
            "day",
            "sku",
            "title",
            "marketplace",
            "currency",
            name="product_totals_pkey",
        ),
    )
    op.execute("CALL protect_tenant_table('product_totals')")
    op.create_table(
        "order_inbox",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("origin", sa.String(40), nullable=False),
        sa.Column("marketplace", sa.String(40), nullable=False),
        sa.Column("reference", sa.Text(), nullable=True),
        sa.Column("correlation_id", sa.Text(), nullable=False),
        sa.Column("order_numbers", sa.ARRAY(sa.Text()), nullable=False),
        sa.Column("payload", sa.LargeBinary(), nullable=False),
        sa.Column("raw", sa.Boolean(), nullable=False),
        sa.Column("store_id", sa.BigInteger(), nullable=True),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("processed_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("dead_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("cause", sa.Text(), nullable=True),
        sa.Column("detail", sa.Text(), nullable=True),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=True),
        sa.Column("lease", sa.Uuid(), nullable=True),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name="order_inbox_account_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="order_inbox_pkey"),
    )
    op.create_index(
        "order_inbox_account_id_marketplace_received_at_idx",
        "order_inbox",
        ["account_id", "marketplace", "received_at"],
    )
    op.create_index(
        "order_inbox_cause_idx",
        "order_inbox",
        ["cause"],
        postgresql_where=sa.text("dead_at IS NOT NULL"),
    )
    op.create_index("order_inbox_correlation_id_idx", "order_inbox", ["correlation_id"])
    op.create_index(
        "order_inbox_due_at_idx",
        "order_inbox",
        ["due_at"],
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.create_index("order_inbox_processed_at_idx", "order_inbox", ["processed_at"])
    op.execute("CALL protect_tenant_table('order_inbox')")
    op.create_table(
        "erased_buyers",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("erased_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"],
            ["accounts.id"],
            name="erased_buyers_account_id_fkey",
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint("id", name="erased_buyers_pkey"),
        sa.UniqueConstraint("account_id", "digest", name="erased_buyers_account_id_digest_key"),
    )
    op.execute("CALL protect_tenant_table('erased_buyers')")
    op.create_table(
        "rollup_zones",
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("time_zone", sa.Text(), nullable=False),
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name="rollup_zones_account_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("account_id", name="rollup_zones_pkey"),
    )
    op.execute("CALL protect_tenant_table('rollup_zones')")
    op.create_table(
        "order_shops",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("store_id", sa.BigInteger(), nullable=False),
        sa.Column("first_store_id", sa.BigInteger(), nullable=False),
        sa.Column("left_site", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(
            ["account_id"], ["accounts.id"], name="order_shops_account_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="order_shops_pkey"),
        sa.UniqueConstraint("account_id", "store_id", name="order_shops_account_id_store_id_key"),
    )
    op.execute("CALL protect_tenant_table('order_shops')")
