"""Pages with 5,000 monitors against 50, in one shop and at five per shop, and disk per check."""

import re
import statistics
import time

import requests

from tests.benchmarks import resource_usage, target_server
from tests.support.browser import PHONE_VIEWPORT, launch_chromium
from tests.support.factories import PASSWORD
from tests.support.servers import wait_until

OPTIONS = {"monitors": 5000, "repeats": 30}

MONITORS_PER_STORE = 5
ONE_STORE_PATHS = ("/monitors", "/monitors?q=127", "/monitors/{monitor}", "/today", "/shops")
MANY_STORE_PATHS = (
    "/today",
    "/monitors",
    "/monitors?q=loja",
    "/monitors/new",
    "/shops",
    "/shops?sort=name",
    "/shops?sort=uptime",
    "/shops?sort=-incident",
    "/shops?q=loja",
    "/shops/{store}/report",
    "/campaigns/{campaign}",
    "/connections",
    "/stores",
    "/status-pages",
    "/maintenance",
    "/recipients/new",
    "/stock",
    "/stock/risks",
)

# Each store has one home page and one checkout, and every monitor has passed.
ASSIGN_COMPONENTS = """
UPDATE monitor_states SET due_at = now() + '1 day', fresh_until = now() + '2 days', reason = 0,
    last_checked_at = now(), status = 'healthy' WHERE account_id = {account};
UPDATE monitors SET
    component = CASE id - {monitor} WHEN 0 THEN 'website' WHEN 1 THEN 'checkout' END
WHERE account_id = {account}
"""
# Copies an account's only store with its monitors. One store in 20 had downtime during the week.
COPY_STORE = """
WITH new_stores AS (
    INSERT INTO stores (account_id, name, url, created_at)
    SELECT account_id, 'Loja Ipê ' || md5(n::text), url || '/' || n, created_at
    FROM stores, generate_series(2, {store_count}) n WHERE account_id = {account_id}
    RETURNING id
), new_monitors AS (
    INSERT INTO monitors OVERRIDING SYSTEM VALUE
    SELECT (jsonb_populate_record(m, jsonb_build_object(
        'id', nextval(pg_get_serial_sequence('monitors', 'id')),
        'store_id', s.id, 'host', s.id || '.localhost'))).*
    FROM new_stores s, monitors m WHERE account_id = {account_id} RETURNING id
)
INSERT INTO monitor_states
SELECT (jsonb_populate_record(s, jsonb_build_object(
    'monitor_id', m.id, 'due_at', now() + '1 day', 'lease', null, 'leased_until', null))).*
FROM new_monitors m, monitor_states s
WHERE s.monitor_id = (SELECT min(id) FROM monitors WHERE account_id = {account_id});
INSERT INTO store_uptime_hours (account_id, store_id, component, hour, monitor_id, up_seconds,
    down_seconds)
SELECT account_id, store_id, component, date_trunc('hour', now()) - n * interval '1 hour', id,
    3540, CASE WHEN mod(store_id, 20) = 0 AND n = 5 THEN 60 ELSE 0 END
FROM monitors, generate_series(1, 168) n WHERE account_id = {account_id} AND component IS NOT NULL
"""
# Each store's last monitor gets a source of 20 products, one of which is sold out.
INSERT_STOCK = """
WITH sources AS (
    INSERT INTO stock_sources (account_id, monitor_id, kind, provider, read_at, fresh_until,
        attempts, frozen, replaced, failures, changes, max_unchanged_seconds)
    SELECT account_id, max(id), 'shop', 'public', now(), now() + interval '1 day', 0, false, false,
        0, 0, 0
    FROM monitors WHERE account_id = {account} GROUP BY account_id, store_id RETURNING id
)
INSERT INTO stock_items (account_id, source_id, key, sku, code, title, search, quantity, in_stock,
    on_sale, watched, state, since, alerted, absences)
SELECT {account}, id, n, sku, sku, 'Modelo ' || sku, 'modelo ' || sku, 10 * n, n > 0, true, true,
    CASE n WHEN 0 THEN 'out' ELSE 'normal' END, now(), false, 0
FROM sources, generate_series(0, 19) n, md5(id || '-' || n) sku
"""
SCHEDULE_CAMPAIGN = """
INSERT INTO campaigns (account_id, name, starts_at, ends_at, has_faster_checks, demand_multiplier)
VALUES (%s, 'Black Friday', now() + '7 days', now() + '10 days', true, 3) RETURNING id
"""

# Only the first monitors get hours: a page reads those of at most 50, by index.
HISTORY = """
UPDATE monitor_states SET due_at = now() + '1 day', last_checked_at = now(), reason = 0,
    status = 'healthy', fresh_until = now() + '2 days';
INSERT INTO check_days (account_id, monitor_id, day, up_seconds, down_seconds, checks, passes,
    passes_ms) SELECT account_id, id, current_date - n, 86400, 0, 1440, 1440, 144000
FROM generate_series(1, 90) n, monitors;
INSERT INTO check_hours (account_id, monitor_id, hour, up_seconds, down_seconds, checks, passes,
    passes_ms) SELECT account_id, id, date_trunc('hour', now()) - n * interval '1 hour', 3600, 0,
    60, 60, 6000
FROM generate_series(1, 840) n, (SELECT * FROM monitors ORDER BY id LIMIT 300) m;
INSERT INTO checks (at, account_id, monitor_id, ms, reason, http_status)
SELECT current_date + n * interval '1 minute', account_id, id, 100, 0, 200
FROM generate_series(0, 1439) n, (SELECT * FROM monitors ORDER BY id LIMIT 300) m ORDER BY n, id;
ANALYZE
"""
DISK = """
SELECT (SELECT sum(pg_total_relation_size(relid)) FROM pg_partition_tree('checks')) / count(*)
FROM checks
"""


def main(monitors, repeats):
    with (
        target_server.serve_store() as shop,
        resource_usage.run_installation() as installation,
        resource_usage.connect_database(installation) as database,
    ):
        sizes = 50, monitors
        one_store = [create_account(installation, shop.url, f"owner{n}", n) for n in sizes]
        database.execute(HISTORY)
        print(f"disk per check, index included: {database.execute(DISK).fetchone()[0]:.0f} bytes")
        print(f"50 and {monitors} monitors in one shop")
        compare_pages(installation, one_store, ONE_STORE_PATHS, repeats)
        session, ids = one_store[1]
        for path in ("/monitors", f"/monitors/{ids['monitor']}"):
            load_ms = measure_slowest_load(session, installation.url, path)
            print(f"{path:24} loaded in Chromium in {load_ms:.0f} ms")
        store_counts = [size // MONITORS_PER_STORE for size in sizes]
        agencies = [create_agency(installation, database, shop.url, n) for n in store_counts]
        database.execute("VACUUM ANALYZE")
        print(f"The same in {store_counts[0]} and {store_counts[1]} shops")
        compare_pages(installation, agencies, MANY_STORE_PATHS, repeats)


def create_account(installation, url, name, monitor_count):
    """Create an account with one store, and return a logged-in session and the rows' ids."""
    api = installation.create_account(f"{name}@example.com")
    store_id = api.post("/stores", json={"name": "Loja", "url": url}).json()["id"]
    target_server.add_monitors(api, store_id, url, monitor_count, intervalSeconds=86_400)
    monitor_id = api.get("/monitors?limit=1").json()["data"][0]["id"]
    ids = {"account": api.account_id, "store": store_id, "monitor": monitor_id}
    return log_in(installation.url, f"{name}@example.com"), ids


def create_agency(installation, database, url, store_count):
    session, ids = create_account(installation, url, f"agency{store_count}", MONITORS_PER_STORE)
    database.execute(ASSIGN_COMPONENTS.format(**ids))
    database.execute(COPY_STORE.format(account_id=ids["account"], store_count=store_count))
    database.execute(INSERT_STOCK.format(**ids))
    summary_query = "SELECT FROM stock_summaries WHERE account_id = %s"
    wait_until(lambda: database.execute(summary_query, [ids["account"]]).rowcount, 120)
    [campaign_id] = database.execute(SCHEDULE_CAMPAIGN, [ids["account"]]).fetchone()
    return session, ids | {"campaign": campaign_id}


def compare_pages(installation, accounts, paths, repeats):
    """Print each path's median time for the small and the large account, requested alternately."""
    for path in paths:
        times = [], []
        for _ in range(repeats):
            for samples, (session, ids) in zip(times, accounts, strict=True):
                started = time.perf_counter()
                session.get(installation.url + path.format(**ids)).raise_for_status()
                samples.append((time.perf_counter() - started) * 1000)
        few, many = map(statistics.median, times)
        print(f"{path:24} {few:.1f} and {many:.1f} ms: {many / few:.2f}x")


def measure_slowest_load(session, url, path):
    """Return the slowest of five page loads in milliseconds, each with an empty cache."""
    cookies = [{"name": c.name, "value": c.value, "url": url} for c in session.cookies]
    times = []
    with launch_chromium() as browser:
        for _ in range(5):
            page = browser.new_page(viewport=PHONE_VIEWPORT)
            page.context.add_cookies(cookies)
            page.goto(url + path)
            assert page.url == url + path
            times.append(page.evaluate("performance.now()"))
            page.close()
    return max(times)


def log_in(url, email):
    browser = requests.Session()
    browser.trust_env = False
    token = re.search(r'name="csrf_token" value="(.+?)"', browser.get(f"{url}/login").text)[1]
    fields = {"email": email, "password": PASSWORD, "csrf_token": token}
    assert browser.post(f"{url}/login", fields, allow_redirects=False).is_redirect
    return browser
