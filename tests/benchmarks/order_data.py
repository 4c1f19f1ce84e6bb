"""Synthetic orders in bulk: inserted by SQL, as JSON for the API, and as bare rows."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import msgspec

from app.core.text import fold_text
from app.orders import rollups
from tests.benchmarks.resource_usage import connect_database

FIRST_NAMES = [
    "Ana",
    "Bruno",
    "Carla",
    "Diego",
    "Elisa",
    "Fabio",
    "Gisele",
    "Hugo",
    "Iara",
    "Joao",
    "Karen",
    "Lucas",
    "Maria",
    "Nuno",
    "Olga",
    "Paulo",
    "Rita",
    "Sergio",
    "Tania",
    "Vitor",
]
SURNAMES = [
    "Silva",
    "Santos",
    "Oliveira",
    "Souza",
    "Lima",
    "Pereira",
    "Costa",
    "Rodrigues",
    "Almeida",
    "Nascimento",
    "Alves",
    "Carvalho",
    "Araujo",
    "Ribeiro",
    "Gomes",
    "Martins",
    "Rocha",
    "Barbosa",
    "Freitas",
    "Teixeira",
    "Moura",
    "Cardoso",
    "Dias",
]
PRODUCT_NAMES = [
    "Caneca",
    "Camiseta",
    "Tenis",
    "Bolsa",
    "Vestido",
    "Garrafa",
    "Mochila",
    "Toalha",
    "Luminaria",
    "Tapete",
    "Vela",
]
MARKETPLACES = ["mercadolivre"] * 5 + ["shopee"] * 3 + ["shein", "other"]
STATUSES = ["delivered"] * 30 + ["cancelled"] * 3 + ["shipped", "ready_to_ship", "pending_payment"]
PRODUCTS = 2000
RARE_NAME = "Zuleica Quaresma"  # on five orders of each account

# Two years of orders. The cube makes a few products sell far more than the rest.
_GENERATE = """
WITH drawn AS (
    SELECT (2000000000000000 + n::bigint * 7919)::text AS number,
        now() - (%(count)s - n)::float / %(count)s * interval '730 days' AS at,
        (%(marketplaces)s::text[])[1 + floor(random() * 10)] AS marketplace,
        (%(statuses)s::text[])[1 + floor(random() * 36)] AS status,
        CASE WHEN n %% (%(count)s / 5) = 0 THEN %(rare)s ELSE
            (%(first)s::text[])[1 + floor(random() * 20)] || ' '
            || (%(last)s::text[])[1 + floor(random() * 23)] END AS name,
        floor(random() ^ 3 * %(products)s)::int AS product,
        1000 + floor(random() * 20000)::int AS cents
    FROM generate_series(%(start)s::int, %(stop)s::int) n
), named AS MATERIALIZED (
    SELECT *, nextval(pg_get_serial_sequence('orders', 'id')) AS id, 'SKU-' || product AS sku,
        (%(goods)s::text[])[1 + product %% 11] || ' modelo ' || product AS title
    FROM drawn
), stored AS (
    INSERT INTO orders (id, account_id, marketplace, source, namespace, original_order_id, status,
        original_status, placed_at, occurred_at, confirmed_at, currency, total_cents,
        refunded_cents, ship_by, seller_ships, correlation_id, search_text, buyer, address,
        fees_cents, net_cents, release_at, versions)
    SELECT id, %(account)s, marketplace, marketplace, marketplace, number, status, status,
        at, at, at, 'BRL', cents, 0, at + interval '2 days', true, 'generated',
        lower(concat_ws(' ', number, name, sku, title)), jsonb_build_object('name', name), '{}',
        cents / 7, cents - cents / 7, at + interval '14 days',
        json_build_array(json_build_object(
            'marketplace', marketplace, 'original_order_id', number, 'status', status,
            'original_status', status, 'occurred_at', at, 'placed_at', at, 'total_cents', cents,
            'fees_cents', cents / 7, 'net_cents', cents - cents / 7,
            'release_at', at + interval '14 days',
            'currency', 'BRL', 'buyer', json_build_object('name', name),
            'shipment', json_build_object('ship_by', at + interval '2 days'),
            'items', json_build_array(json_build_object(
                'title', title, 'quantity', 1, 'unit_price_cents', cents, 'sku', sku))))
    FROM named
), items AS (
    INSERT INTO order_items SELECT %(account)s, id, 0, title, 1, cents, sku FROM named
)
INSERT INTO order_history SELECT %(account)s, id, 0, at, status, status FROM named
"""

_INSERT_SOURCES = """
INSERT INTO order_sources (account_id, key, marketplace, received_at, attempts)
SELECT DISTINCT %(account)s, name, name, now(), 0 FROM unnest(%(marketplaces)s::text[]) name
ON CONFLICT DO NOTHING
"""
# A feed that has just counted every product. Its monitor is paused, so it is never fetched.
_INSERT_STOCK = """
WITH store AS (
    INSERT INTO stores (account_id, created_at, name, url)
    VALUES (%(account)s, now(), 'Warehouse', 'http://127.0.0.1/') RETURNING id, name, url
), monitor AS (
    INSERT INTO monitors (account_id, store_id, created_at, kind, name, url, target, host, config,
        paused, over_plan, interval_seconds, timeout_ms, slow_ms, failures_to_open,
        successes_to_recover)
    SELECT %(account)s, id, now(), 'stock_feed', name, url, url, '127.0.0.1', '{}', true, false,
        3600, 1000, 1000, 1, 1
    FROM store RETURNING id
), source AS (
    INSERT INTO stock_sources (account_id, monitor_id, kind, provider, read_at, fresh_until,
        attempts, frozen, replaced, failures, changes, max_unchanged_seconds)
    SELECT %(account)s, id, 'feed', 'feed', now(), now() + interval '1 day', 0, false, false,
        0, 0, 0
    FROM monitor RETURNING id
), evaluation AS (
    INSERT INTO insight_evaluations (account_id, topic, state, due_at, attempts)
    VALUES (%(account)s, 'stock', '{}', now(), 0)
    ON CONFLICT (account_id, topic) DO UPDATE SET due_at = now()
)
INSERT INTO stock_items (account_id, source_id, key, sku, code, title, search, quantity, in_stock,
    on_sale, watched, state, since, alerted, absences)
SELECT %(account)s, id, n, 'SKU-' || n, 'sku-' || n, 'Modelo ' || n, 'modelo ' || n, 10 + n %% 90,
    true, true, true, 'normal', now(), false, 0
FROM source, generate_series(0, %(products)s - 1) n
"""
_PLAIN_INDEXES = """
SELECT indexname, indexdef FROM pg_indexes
WHERE tablename = 'orders' AND indexdef NOT LIKE 'CREATE UNIQUE%' ORDER BY indexname DESC
"""
# Foreign keys hold by construction, and checking them would take a third of the time.
_BULK_SETTINGS = """
SET session_replication_role = replica; SET jit = off;
SET work_mem = '256MB'; SET maintenance_work_mem = '512MB'
"""

_BARE_UPSERT = """
WITH given AS MATERIALIZED (
    SELECT * FROM json_to_recordset(%(orders)s::json) AS given (marketplace text,
        "originalOrderId" text, status text, "occurredAt" timestamptz, "placedAt" timestamptz,
        "totalCents" bigint, currency text, buyer jsonb, address jsonb, items json, search text)
), stored AS (
    INSERT INTO orders AS o (account_id, marketplace, source, namespace, original_order_id, status,
        original_status, placed_at, occurred_at, currency, total_cents, refunded_cents,
        seller_ships, correlation_id, search_text, buyer, address, versions)
    SELECT %(account)s, marketplace, marketplace, marketplace, "originalOrderId", status, status,
        "placedAt", "occurredAt", currency, "totalCents", 0, true, 'bare', search, buyer,
        coalesce(address, '{}'), '[]'
    FROM given
    ON CONFLICT (original_order_id, account_id, namespace) DO UPDATE
    SET status = excluded.status WHERE o.occurred_at < excluded.occurred_at
    RETURNING id, original_order_id AS "originalOrderId"
), items AS (
    INSERT INTO order_items
    SELECT %(account)s, id, position, item->>'title', (item->>'quantity')::int,
        (item->>'unitPriceCents')::bigint, item->>'sku'
    FROM stored JOIN given USING ("originalOrderId"),
        json_array_elements(items) WITH ORDINALITY line (item, position)
)
INSERT INTO order_history SELECT %(account)s, id, 0, "occurredAt", status, status
FROM stored JOIN given USING ("originalOrderId")
"""


def insert_orders(installation, account_id, count):
    values = {
        "account": account_id,
        "count": count,
        "marketplaces": MARKETPLACES,
        "statuses": STATUSES,
        "first": FIRST_NAMES,
        "last": SURNAMES,
        "goods": PRODUCT_NAMES,
        "products": PRODUCTS,
        "rare": RARE_NAME,
    }
    parts = (
        {"start": start + 1, "stop": min(start + 50_000, count)}
        for start in range(0, count, 50_000)
    )
    with connect_database(installation) as connection:
        connection.execute(_INSERT_SOURCES, values)
        indexes = dict(connection.execute(_PLAIN_INDEXES).fetchall())
        connection.execute(f"DROP INDEX {', '.join(indexes)}")  # building them once is faster
    _execute_concurrently(installation, [(_GENERATE, values | part) for part in parts])
    _execute_concurrently(installation, [("ANALYZE orders, order_items",)])
    _execute_concurrently(
        installation, [rollups.build_update_statement(account_id), *zip(indexes.values())]
    )
    tables = ["orders", "order_items", "product_bounds"]
    tables += [f"{name}_totals" for name in ("order", "product", "hour", "release")]
    _execute_concurrently(installation, [(f"VACUUM ANALYZE {table}",) for table in tables])


def insert_stock(installation, account_id):
    with connect_database(installation) as connection:
        connection.execute(_INSERT_STOCK, {"account": account_id, "products": PRODUCTS})
        connection.execute("ANALYZE stock_items")


def _execute_concurrently(installation, statements):
    def run(position, statement):
        with connect_database(installation) as connection:
            connection.execute(_BULK_SETTINGS)
            connection.execute("SELECT setseed(%s)", [position / len(statements)])
            connection.execute(*statement)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, range(len(statements)), statements))


def generate_api_orders(count, seed):
    """Return `count` orders placed at random times in the last 90 days."""
    rng, now = random.Random(seed), datetime.now(UTC)

    def build_item():
        product = int(rng.random() ** 3 * PRODUCTS)
        title = f"{PRODUCT_NAMES[product % len(PRODUCT_NAMES)]} modelo {product}"
        return {"sku": f"SKU-{product}", "title": title, "quantity": 1, "unitPriceCents": 4990}

    def build_order(number):
        at = (now - timedelta(days=90 * rng.random())).isoformat()
        items = [build_item() for _ in range(rng.choice([1, 1, 2]))]
        return {
            "marketplace": rng.choice(MARKETPLACES),
            "originalOrderId": f"{seed}{number:012d}",
            "status": rng.choice(STATUSES),
            "occurredAt": at,
            "placedAt": at,
            "totalCents": 4990 * len(items),
            "currency": "BRL",
            "buyer": {"name": f"{rng.choice(FIRST_NAMES)} {rng.choice(SURNAMES)}"},
            "items": items,
        }

    return [build_order(number) for number in range(count)]


def measure_bare_upsert_seconds(installation, account_id, orders):
    """Orders, items and history in batches of 500: no inbox, merge, roll-ups or row security."""

    def add_search_text(order):
        words = [order["originalOrderId"], order.get("trackingCode"), *order["buyer"].values()]
        words += order.get("address", {}).values()
        words += [f"{item['sku']} {item['title']}" for item in order["items"]]
        return order | {"search": fold_text(" ".join(dict.fromkeys(filter(None, words))))}

    rows = [add_search_text(order) for order in orders]
    batches = [msgspec.json.encode(rows[n : n + 500]).decode() for n in range(0, len(rows), 500)]
    with connect_database(installation) as connection:
        connection.execute("SET jit = off")
        started = time.perf_counter()
        for batch in batches:
            connection.execute(
                _BARE_UPSERT, {"orders": batch, "account": account_id}, prepare=False
            )
        return time.perf_counter() - started
