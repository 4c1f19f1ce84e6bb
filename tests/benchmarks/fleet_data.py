"""Thousands of invented accounts, each with one shop and the monitors that set-up proposes.

One account is set up through the API, and SQL copies its rows. The copy reads the schema from the
catalog, so it also works on another release.
"""

import json
from contextlib import contextmanager
from datetime import UTC, datetime

import certifi
import trustme

from tests.benchmarks import order_data, target_server
from tests.support.servers import Nginx, find_free_port, wait_until

# libcurl resolves every name under `localhost` to loopback, with no DNS query.
HOST_PATTERN = "shop{:05}.fleet.localhost"
TEMPLATE_EMAIL = "shop00000@example.com"
ID_STRIDE = 1000  # copy n has the template's ids plus n times this
HISTORY_DAYS = 8

# A shop is down while the directory `down` has a file named after its host.
_DIRECTIVES = """
listen 127.0.0.1:{port} ssl backlog=4096;
ssl_certificate site.pem; ssl_certificate_key site.pem; ssl_protocols TLSv1.3;
ssl_session_cache off; ssl_session_tickets off; charset utf-8;
add_header powered-by Shopify; sub_filter REQUEST_ID $request_id;
if (-f $document_root/down/$host) {{ return 503; }}
location ~ ^/products/[^.]+$ {{ try_files $uri.html =404; }}
location ~ ^/products/ {{ default_type application/json; }}
location = /products.json {{
    default_type application/json;
    if ($arg_page != 1) {{ return 200 '{{"products": []}}'; }}
}}
location /cart {{
    default_type application/json;
    return 200 '{{"item_count": 1, "shipping_rates": [{{"name": "SEDEX"}}]}}';
}}
location = /checkout {{ return 302 /checkouts/1; }}
"""
_SKIPPED_TABLES = ["api_tokens", "audit_entries", "checks", "order_inbox"]
_COLUMNS_SQL = """
SELECT relname, array_agg(attname ORDER BY attnum),
    array_agg(format_type(atttypid, atttypmod) ORDER BY attnum)
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
WHERE relkind = 'r' AND NOT relispartition AND relnamespace = 'public'::regnamespace
    AND attnum > 0 AND NOT attisdropped AND attgenerated = '' AND relname <> ALL(%s)
GROUP BY 1 HAVING bool_or(attname = 'account_id') OR relname IN ('accounts', 'users')
"""
_ADVANCE_SEQUENCES_SQL = "SELECT setval(oid, %s) FROM pg_class WHERE relkind = 'S'"
# As `compute_fingerprint` gives them. Otherwise each copy's first fetch would find a new catalog.
_SET_FINGERPRINTS_SQL = """
UPDATE stock_sources
SET fingerprint = encode(sha256(format('[%L, None, None, None]', target)::bytea), 'hex')
FROM monitors m WHERE m.id = monitor_id
"""
_IS_SET_UP_SQL = """
SELECT count(*) > 1 AND bool_and(status = 'healthy') FROM monitor_states WHERE account_id = %s
"""
# Each monitor's own phase, as `compute_next_slot` gives it.
SCHEDULE_SQL = """
UPDATE monitor_states s SET due_at = slot, fresh_until = slot + interval '2 min',
    last_checked_at = least(now(), slot - make_interval(secs => interval_seconds)),
    lease = NULL
FROM monitors m,
    LATERAL (SELECT mod(m.id * 0.6180339887498949, 1) * interval_seconds AS phase) p,
    LATERAL (SELECT to_timestamp(phase + interval_seconds
        * ceil((extract(epoch FROM now() + %s) - phase) / interval_seconds)) AS slot) n
WHERE m.id = s.monitor_id
"""
_HOURS_SQL = f"""
generate_series(date_trunc('hour', now()) - interval '{HISTORY_DAYS} days',
    date_trunc('hour', now()) - interval '2 hours', '1 hour') AS hour
"""


@contextmanager
def serve_shops():
    """Yield nginx, which serves a Shopify storefront of 50 KB pages at every `HOST_PATTERN`."""
    with Nginx() as nginx:
        root, port, directory = trustme.CA(), find_free_port(), nginx.directory
        certificate = root.issue_cert("*.fleet.localhost")
        certificate.private_key_and_cert_chain_pem.write_to_path(directory / "site.pem")
        nginx.ca_bundle = directory / "bundle.pem"
        nginx.ca_bundle.write_bytes(certifi.contents().encode() + root.cert_pem.bytes())
        nginx.template_url = f"https://{HOST_PATTERN.format(0)}:{port}/"
        (directory / "down").mkdir()
        (directory / "products").mkdir()
        (directory / "index.html").write_bytes(target_server.build_store_page(50))
        products = [_build_product(number) for number in range(1, 21)]
        (directory / "products.json").write_text(json.dumps({"products": products}))
        for product in products:
            path = directory / "products" / product["handle"]
            path.with_suffix(".js").write_text(json.dumps(product))
            path.with_suffix(".html").write_bytes(target_server.build_product_page(50))
        nginx.start(_DIRECTIVES.format(port=port))
        yield nginx


def _build_product(number):
    variant = {"id": number, "available": True, "price": "39.90", "sku": f"CAFE-{number}"}
    return {"id": number, "title": f"Café {number}", "handle": f"c{number}", "variants": [variant]}


def create_accounts(installation, database, shop_url, account_count, order_count):
    """Create `account_count` free accounts, in a time zone where it is just past 08:00."""
    api = installation.create_account(TEMPLATE_EMAIL, "free")
    hours_behind_utc = (datetime.now(UTC).hour - 8 + 12) % 24 - 12
    database.execute(
        "UPDATE accounts SET time_zone = %s, created_at = now() - interval '90 days' WHERE id = %s",
        (f"Etc/GMT{hours_behind_utc:+}", api.account_id),
    )
    api.post("/stores", json={"url": shop_url, "discover": True}).raise_for_status()
    if order_count:
        orders = order_data.generate_api_orders(order_count, seed=1)
        api.post("/orders", json=orders).raise_for_status()
        wait_until(lambda: api.get("/orders/stats").json()["total"] == order_count)

    def is_set_up():
        database.execute("UPDATE monitor_states SET due_at = now() WHERE status <> 'healthy'")
        return database.execute(_IS_SET_UP_SQL, (api.account_id,)).fetchone()[0]

    wait_until(is_set_up)
    with _skip_foreign_keys(database):
        database.execute(SCHEDULE_SQL, ("1 day",))
        for table, names, types in database.execute(_COLUMNS_SQL, (_SKIPPED_TABLES,)).fetchall():
            database.execute(_build_copy_sql(table, names, types, api.account_id, account_count))
        database.execute(_ADVANCE_SEQUENCES_SQL, (account_count * ID_STRIDE,))
        database.execute(_SET_FINGERPRINTS_SQL)
    database.execute("ANALYZE")


@contextmanager
def _skip_foreign_keys(database):
    with database.transaction():
        database.execute("SET LOCAL session_replication_role = replica")
        yield


def _build_copy_sql(table, names, types, account_id, account_count):
    def build_value(name, type_):
        if type_ == "bigint" and (name == "id" or name.endswith("_id")):
            return f'"{name}" + n * {ID_STRIDE}'
        if name in ("source_ids", "fresh_source_ids"):
            return f"array(SELECT unnest({name}) + n * {ID_STRIDE})"
        if name == "due_at" and table != "monitor_states":  # each phase starts its own work
            return "NULL"
        if name == "session_key":
            return "session_key || n"
        if type_ in ("text", "jsonb"):
            shop_name = "'shop' || to_char(n, 'FM00000')"
            return f"""replace("{name}"::text, 'shop00000', {shop_name})::{type_}"""
        return f'"{name}"'

    condition = {"accounts": f"id = {account_id}", "users": f"email = '{TEMPLATE_EMAIL}'"}
    return f"""
        INSERT INTO {table} ({", ".join(f'"{name}"' for name in names)}) OVERRIDING SYSTEM VALUE
        SELECT {", ".join(map(build_value, names, types, strict=True))}
        FROM generate_series(1, {account_count - 1}) n, {table}
        WHERE {condition.get(table, f"account_id = {account_id}")} ORDER BY n
    """


def insert_uptime_history(database):
    """Insert the hourly uptime that reports read, for each home page and checkout."""
    if database.execute("SELECT to_regclass('store_uptime_hours')").fetchone()[0]:
        statement = f"""
            INSERT INTO store_uptime_hours
                (account_id, store_id, component, hour, monitor_id, up_seconds, down_seconds)
            SELECT account_id, store_id, component, hour, id, 3600, 0
            FROM {_HOURS_SQL}, monitors WHERE component IS NOT NULL ORDER BY hour
        """
    else:  # release 0.1.0
        statement = f"""
            INSERT INTO check_hours
                (account_id, monitor_id, hour, up_seconds, down_seconds, checks, passes, passes_ms)
            SELECT account_id, id, hour, 3600, 0, 1, 1, 1
            FROM {_HOURS_SQL}, monitors WHERE kind IN ('page', 'checkout') ORDER BY hour
        """
    with _skip_foreign_keys(database):
        database.execute(statement)
    database.execute("VACUUM ANALYZE")
