"""Add order sources and the payout columns of orders, and rebuild the rollups with both."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import postgresql

revision = "0017"
down_revision = "0016"

# Derived from `orders`, and created again with more columns.
DROPPED_TABLES = ("order_totals", "product_totals")

SOLD = "status IN ('ready_to_ship', 'waiting_pickup', 'shipped', 'delivered')"
REVENUE = "greatest(total_cents - refunded_cents, 0)"

UPDATE_ORDERS = f"""
UPDATE orders SET namespace = source,
    net_cents = CASE WHEN {SOLD} AND total_cents IS NOT NULL THEN {REVENUE} - fees_cents END,
    net_estimated = {SOLD} AND total_cents IS NOT NULL AND fees_cents IS NOT NULL
"""

# A marketplace's only seller takes its default source. Several sellers each get a new one, and the
# default source retains the orders that cannot be attributed.
CREATE_CONNECTION_SOURCES = """
INSERT INTO order_sources (account_id, key, marketplace, seller_id, label, attempts)
SELECT c.account_id,
    CASE WHEN c.store_id IS NOT NULL
            THEN marketplace || ':' || coalesce(first_store_id, c.store_id)
        WHEN count(*) OVER (PARTITION BY c.account_id, marketplace) = 1 THEN marketplace
        ELSE marketplace || ':' || 'seller-' || seller_id END,
    marketplace,
    CASE WHEN c.store_id IS NULL THEN seller_id END,
    CASE WHEN c.store_id IS NULL THEN seller_name END,
    0
FROM connections c LEFT JOIN order_stores s USING (account_id, store_id)
ORDER BY c.id
ON CONFLICT DO NOTHING
"""

# The inbox records which connection sent each order of the last 30 days.
ATTRIBUTE_ORDERS = """
WITH attributed AS (
    SELECT DISTINCT ON (1, 2, 3) c.account_id, c.marketplace, number, s.key
    FROM order_sources s JOIN connections c USING (account_id, marketplace, seller_id)
    JOIN order_inbox i ON i.account_id = c.account_id AND i.reference = 'connection:' || c.id,
        unnest(i.order_numbers) number
    WHERE s.key != s.marketplace
    ORDER BY 1, 2, 3, i.id DESC
)
UPDATE orders o SET source = a.key, versions = (
    SELECT jsonb_agg(version || jsonb_build_object('source', a.key) ORDER BY position)::text
    FROM jsonb_array_elements(o.versions::jsonb) WITH ORDINALITY v (version, position)
)
FROM attributed a
WHERE (o.account_id, o.namespace, o.original_order_id) = (a.account_id, a.marketplace, a.number)
"""

CREATE_REMAINING_SOURCES = """
INSERT INTO order_sources (account_id, key, marketplace, attempts)
SELECT DISTINCT account_id, source, marketplace, 0 FROM orders ORDER BY 1, 2
ON CONFLICT DO NOTHING;
UPDATE order_sources s SET received_at = (
    SELECT max(received_at) FROM order_inbox i
    WHERE i.account_id = s.account_id AND i.marketplace = s.marketplace
)
"""

# `versions` is in arrival order, so the last undated version of an order from the user's own sheets
# is its latest upload. The inbox worker merges a copy with an `as_of`, which outranks the others.
# That time is the account's last finished import of such a sheet.
REQUEUE_CORRECTED_ORDERS = """
WITH candidates AS MATERIALIZED (
    SELECT id, account_id, original_order_id, versions FROM orders WHERE marketplace = 'other'
), latest AS (
    SELECT id, account_id, original_order_id,
        (array_agg(version ORDER BY position DESC))[1] AS version,
        row_number() OVER (PARTITION BY account_id ORDER BY id) / 500 AS batch
    FROM candidates, jsonb_array_elements(versions::jsonb) WITH ORDINALITY v (version, position)
    WHERE version->>'occurred_at' IS NULL
    GROUP BY 1, 2, 3 HAVING count(*) > 1
)
INSERT INTO order_inbox (account_id, origin, marketplace, correlation_id, order_numbers, payload,
    raw, received_at, due_at, attempts)
SELECT account_id, 'spreadsheet', 'other', replace(gen_random_uuid()::text, '-', ''),
    array_agg(original_order_id ORDER BY id),
    convert_to(jsonb_agg(version || jsonb_build_object('as_of', as_of) ORDER BY id)::text, 'UTF8'),
    false, now(), now(), 0
FROM latest, LATERAL (
    SELECT coalesce(max(created_at), now()) AS as_of FROM imports
    WHERE imports.account_id = latest.account_id AND status = 'done' AND 'other' = ANY(marketplaces)
) last_import
GROUP BY account_id, batch
"""

LOCAL_ORDERS = """
(SELECT o.*, placed_at AT TIME ZONE coalesce(z.time_zone, a.time_zone) AS local
FROM orders o JOIN accounts a ON a.id = o.account_id
LEFT JOIN rollup_zones z ON z.account_id = o.account_id) o
"""
SPAN_START = "local::date - (local::date - date '1989-01-01') % span"
MEASURES = {
    "orders": "1",
    "cents": REVENUE,
    "gross_cents": "coalesce(total_cents, 0)",
    "fees_cents": "coalesce(fees_cents, 0)",
    "fees_unknown_count": "(fees_cents IS NULL)::int",
    "seller_freight_cents": "0",
    "net_cents": "coalesce(net_cents, 0)",
    "net_unknown_count": "(net_cents IS NULL)::int",
    "net_unknown_cents": f"(net_cents IS NULL)::int * ({REVENUE} - coalesce(fees_cents, 0))",
    "net_estimated_count": "net_estimated::int",
    "scheduled_cents": "0",
}
SPLIT_ACCOUNTS = (
    "SELECT account_id FROM order_sources WHERE seller_id IS NOT NULL AND key != marketplace"
)
REBUILD_ROLLUPS = f"""
INSERT INTO order_totals
    (account_id, span, day, marketplace, currency, source, status, {", ".join(MEASURES)})
SELECT account_id, span, {SPAN_START}, marketplace, currency, source, status,
    {", ".join(f"sum({expression})" for expression in MEASURES.values())}
FROM {LOCAL_ORDERS}, unnest(ARRAY[128, 16, 1]) span
GROUP BY 1, 2, 3, 4, 5, 6, 7 ORDER BY 1, 2, 3;

INSERT INTO product_totals
    (account_id, span, day, marketplace, currency, source, sku, title, units, cents)
SELECT o.account_id, span, {SPAN_START}, marketplace, currency, source, coalesce(sku, ''), title,
    sum(quantity), sum(quantity * unit_price_cents)
FROM {LOCAL_ORDERS} JOIN order_items ON order_id = o.id, unnest(ARRAY[128, 16, 1]) span
WHERE {SOLD}
GROUP BY 1, 2, 3, 4, 5, 6, 7, 8 ORDER BY 1, 2, 3;

DELETE FROM hour_totals WHERE account_id IN ({SPLIT_ACCOUNTS});
INSERT INTO hour_totals (account_id, day, source, hour, orders)
SELECT account_id, local::date, source, date_part('hour', local), count(*)
FROM {LOCAL_ORDERS} WHERE account_id IN ({SPLIT_ACCOUNTS})
GROUP BY 1, 2, 3, 4
"""

# As in 0007, with a filter by source. It returns only ids.
REPLACE_SEARCH = """
DROP FUNCTION search_orders;
CREATE FUNCTION search_orders(
    patterns text[], is_regex boolean, in_marketplace text, in_source text, in_status text,
    since timestamptz, until timestamptz,
    cursor_at timestamptz, cursor_id bigint, newest_first boolean, max_rows bigint
) RETURNS TABLE (id bigint)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path FROM CURRENT AS $$
DECLARE
    direction text := CASE WHEN newest_first THEN 'DESC' ELSE 'ASC' END;
    match_operator text := CASE WHEN is_regex THEN ' ~ ' ELSE ' LIKE ' END;
BEGIN
    RETURN QUERY EXECUTE
        'SELECT id FROM public.orders WHERE account_id = $1 AND placed_at >= $4 AND placed_at < $5
            AND ($2 IS NULL OR marketplace = $2) AND ($3 IS NULL OR status = $3)
            AND ($9 IS NULL OR source = $9) AND ($6 IS NULL OR (placed_at, id) '
        || CASE WHEN newest_first THEN '<' ELSE '>' END || ' ($6, $7))'
        || (SELECT string_agg(' AND search_text' || match_operator || quote_literal(p), '')
            FROM unnest(patterns) p)
        || ' ORDER BY placed_at ' || direction || ', id ' || direction || ' LIMIT $8'
    USING public.current_account_id(), in_marketplace, in_status, since, until,
        cursor_at, cursor_id, max_rows, in_source;
END $$;
REVOKE EXECUTE ON FUNCTION search_orders FROM PUBLIC;
GRANT EXECUTE ON FUNCTION search_orders TO lojaviva_tenant
"""


def upgrade() -> None:
    create_sources_table()
    add_order_columns()
    for statement in (
        UPDATE_ORDERS,
        CREATE_CONNECTION_SOURCES,
        ATTRIBUTE_ORDERS,
        CREATE_REMAINING_SOURCES,
        REQUEUE_CORRECTED_ORDERS,
    ):
        op.execute(statement)
    create_order_indexes()
    replace_rollup_tables()
    op.execute(REBUILD_ROLLUPS)
    op.execute(REPLACE_SEARCH)
    op.add_column("imports", sa.Column("source_id", sa.BigInteger()))
    op.add_column(
        "imports", sa.Column("changes", postgresql.JSONB(), nullable=False, server_default="[]")
    )
    op.create_foreign_key(
        "imports_account_id_source_id_fkey",
        "imports",
        "order_sources",
        ["account_id", "source_id"],
        ["account_id", "id"],
        ondelete="SET NULL (source_id)",
    )


def build_account_foreign_key(table: str) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(
        ["account_id"], ["accounts.id"], name=f"{table}_account_id_fkey", ondelete="CASCADE"
    )


def create_sources_table() -> None:
    op.create_table(
        "order_sources",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("account_id", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("marketplace", sa.String(40), nullable=False),
        sa.Column("name", sa.Text()),
        sa.Column("label", sa.Text()),
        sa.Column("seller_id", sa.Text()),
        sa.Column("relay_connection_id", sa.BigInteger()),
        sa.Column("fee_basis_points", sa.BigInteger()),
        sa.Column("received_at", sa.DateTime(timezone=True)),
        sa.Column("due_at", sa.DateTime(timezone=True)),
        sa.Column("lease", sa.Uuid()),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        build_account_foreign_key("order_sources"),
        sa.ForeignKeyConstraint(
            ["account_id", "relay_connection_id"],
            ["connections.account_id", "connections.id"],
            name="order_sources_account_id_relay_connection_id_fkey",
            ondelete="SET NULL (relay_connection_id)",
        ),
        sa.PrimaryKeyConstraint("id", name="order_sources_pkey"),
        sa.UniqueConstraint("account_id", "id", name="order_sources_account_id_id_key"),
        sa.UniqueConstraint("account_id", "key", name="order_sources_account_id_key_key"),
    )
    op.create_index(
        "order_sources_due_at_idx",
        "order_sources",
        ["due_at"],
        postgresql_where=sa.text("due_at IS NOT NULL"),
    )
    op.execute("CALL protect_tenant_table('order_sources')")


def add_order_columns() -> None:
    for column in (
        sa.Column("namespace", sa.Text()),
        sa.Column("fee_basis_points", sa.BigInteger()),
        sa.Column("seller_freight_cents", sa.BigInteger()),
        sa.Column("net_cents", sa.BigInteger()),
        sa.Column("net_estimated", sa.Boolean(), nullable=False, server_default="false"),
        sa.Column("release_at", sa.DateTime(timezone=True)),
        sa.Column("do_not_ship", sa.Boolean(), nullable=False, server_default="false"),
        sa.Column("channel", sa.Text()),
        sa.Column("as_of", sa.DateTime(timezone=True)),
        sa.Column("import_ids", sa.ARRAY(sa.BigInteger())),
    ):
        op.add_column("orders", column)


def create_order_indexes() -> None:
    op.alter_column("orders", "namespace", nullable=False)
    op.drop_constraint("orders_original_order_id_account_id_source_key", "orders")
    op.create_unique_constraint(
        "orders_original_order_id_account_id_namespace_key",
        "orders",
        ["original_order_id", "account_id", "namespace"],
    )
    op.create_index(
        "orders_account_id_source_placed_at_id_idx",
        "orders",
        ["account_id", "source", "placed_at", "id"],
        postgresql_where=sa.text("placed_at IS NOT NULL"),
    )
    op.drop_index("orders_account_id_ship_by_idx", "orders")
    op.create_index(
        "orders_account_id_ship_by_idx",
        "orders",
        ["account_id", "ship_by"],
        postgresql_include=["confirmed_at", "as_of", "seller_ships", "id"],
        postgresql_where=sa.text("status IN ('ready_to_ship', 'waiting_pickup')"),
    )
    op.create_index(
        "orders_account_id_release_at_idx",
        "orders",
        ["account_id", "release_at"],
        postgresql_include=["placed_at", "source", "status", "currency", "net_cents"],
        postgresql_where=sa.text("release_at IS NOT NULL"),
    )


def replace_rollup_tables() -> None:
    for table, key_columns, sums, fill_factor in (
        ("order_totals", {"status": sa.String(40)}, list(MEASURES), 70),
        ("product_totals", {"sku": sa.Text(), "title": sa.Text()}, ["units", "cents"], 80),
    ):
        keys = {"account_id": sa.BigInteger(), "span": sa.Integer(), "day": sa.Date()} | key_columns
        keys |= {"marketplace": sa.String(40), "currency": sa.Text(), "source": sa.Text()}
        op.drop_table(table)
        op.create_table(
            table,
            *(sa.Column(name, type_, nullable=False) for name, type_ in keys.items()),
            *(sa.Column(name, sa.BigInteger(), nullable=False) for name in sums),
            build_account_foreign_key(table),
            sa.PrimaryKeyConstraint(*keys, name=f"{table}_pkey"),
        )
        op.execute(f"ALTER TABLE {table} SET (fillfactor = {fill_factor})")
        op.execute(f"CALL protect_tenant_table('{table}')")
