"""The support console before and after the database fills, then one export and one deletion."""

import statistics
import time
from datetime import UTC, datetime, timedelta
from io import BytesIO
from zipfile import ZipFile

from selectolax.lexbor import LexborHTMLParser

from tests.benchmarks import order_data, resource_usage
from tests.benchmarks.order_pages import log_in, measure_milliseconds
from tests.support.factories import PASSWORD

OPTIONS = {"accounts": 10_000, "orders": 1_000_000, "repeats": 9}

_ACCOUNTS = """
    WITH made AS (
        INSERT INTO accounts (name, time_zone, language, currency, plan, created_at)
        SELECT 'Loja ' || md5(n::text), 'UTC', 'pt_BR', 'BRL', 'free', now()
        FROM generate_series(1, %s) n RETURNING id, substr(name, 6, 12) AS word
    ), shops AS (
        INSERT INTO stores (account_id, name, url, created_at)
        SELECT id, 'Loja ' || word, 'https://' || word || '.example', now() FROM made
    ), people AS (
        INSERT INTO users (email, name, password_hash, session_key, recovery_digests, created_at)
        SELECT word || '@example.com', word, '', word, '{}', now() FROM made RETURNING id, name
    ), members AS (
        INSERT INTO memberships (account_id, user_id, role)
        SELECT made.id, people.id, 'owner' FROM made JOIN people ON name = word
    )
    INSERT INTO channels (account_id, kind, label, usage, paused, created_at, verified_at,
                          wrong_codes, failing, bounced, consecutive_failures)
    SELECT id, 'webhook', word, 'always', mod(id, 20) = 0, now(), now(), 0, false, false, 0
    FROM made
"""


def main(accounts, orders, repeats):
    with resource_usage.run_installation() as installation:
        api = installation.create_account("owner@example.com")
        store = api.post("/stores", json={"name": "Ateliê", "url": "atelie.example"}).json()
        staff = "--email", "agent@example.com", "--password", PASSWORD, "--role", "support"
        installation.run_command("staff", "create", *staff)
        agent, named = (
            log_in(installation, "agent@example.com", ""),
            build_paths(api.account_id, store),
        )
        empty = measure_medians(agent, installation.url, named, repeats)
        with resource_usage.connect_database(installation) as connection:
            connection.execute(_ACCOUNTS, [accounts])
            connection.execute("VACUUM ANALYZE accounts, stores, users, memberships, channels")
        order_data.insert_orders(installation, api.account_id, orders)
        print(f"Milliseconds with one account, and with {accounts:,} and {orders:,} orders")
        for name, full in measure_medians(agent, installation.url, named, repeats).items():
            print(f"{name:20} {empty[name]:6.1f} {full:6.1f}  ratio {full / empty[name]:.2f}")
        measure_export_and_deletion(
            installation, log_in(installation, "owner@example.com", ""), api.account_id
        )


def build_paths(account_id, store):
    account, day = f"/admin/accounts/{account_id}", datetime.now(UTC) - timedelta(days=1)
    number = 2000000000000000 + 4321 * 7919
    return {
        "front page": "/admin/",
        "rare name": "/admin/?q=atelie",
        "common name": "/admin/?q=loja",
        "email": "/admin/?q=owner@example.com",
        "phone": "/admin/?q=11912345678",
        "order number": f"/admin/?q={number}",
        "no channel": "/admin/account-health",
        "account": account,
        "why no alert": f"{account}/no-alert?store_id={store['id']}&day={day:%F}&time=10:00",
        "where is it": f"{account}/order?number={number}",
    }


def measure_medians(session, site, named, repeats):
    return {
        name: statistics.median(measure_milliseconds(session, site + path) for _ in range(repeats))
        for name, path in named.items()
    }


def measure_export_and_deletion(installation, owner, account_id):
    url = f"{installation.url}/settings/data"
    form = LexborHTMLParser(owner.get(url).text).css_first("[name=csrf_token]")
    credentials = {"csrf_token": form.attributes["value"], "current_password": PASSWORD}
    owner.post(f"{url}/export", credentials)
    seconds = wait_until(lambda: "export.zip" in owner.get(url).text)
    file = owner.get(f"{url}/export.zip").content
    with ZipFile(BytesIO(file)) as archive, archive.open("orders.jsonl") as orders:
        lines = sum(1 for _ in orders)
    print(f"Export: {lines:,} orders, {len(file) / 1e6:.0f} MB, {seconds:.0f} s")
    owner.post(f"{url}/delete", credentials)
    with resource_usage.connect_database(installation) as connection:
        left = "SELECT 1 FROM accounts WHERE id = %s", [account_id]
        print(f"Deletion: {wait_until(lambda: not connection.execute(*left).fetchone()):.0f} s")


def wait_until(done):
    started = time.monotonic()
    while not done():
        assert time.monotonic() - started < 900
        time.sleep(1)
    return time.monotonic() - started
