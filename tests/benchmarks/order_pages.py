"""Order tabs, search, KPIs, deep pages and Today in a large account, beside one of 10,000 orders.

The two accounts share a database and are requested alternately, so both see the same load.
"""

import statistics
import time
from datetime import UTC, datetime, timedelta

import requests
from selectolax.lexbor import LexborHTMLParser

from app.orders.payloads import MIN_TIMESTAMP
from tests.benchmarks import order_data, resource_usage
from tests.support.factories import PASSWORD

OPTIONS = {"orders": 1_000_000, "repeats": 20}
SMALL = 10_000


def main(orders, repeats):
    with resource_usage.run_installation() as installation:
        sessions = []
        for name, count in (("small", SMALL), ("large", orders)):
            api = installation.create_account(f"{name}@example.com")
            order_data.insert_orders(installation, api.account_id, count)
            order_data.insert_stock(installation, api.account_id)
            sessions.append(log_in(installation, f"{name}@example.com", api.token))
        print(f"Milliseconds at {SMALL:,} and at {orders:,} orders")
        compare_latencies(installation, sessions, build_paths(), repeats)


def build_paths():
    now = datetime.now(UTC)
    deep = f"older-{(now - timedelta(days=700) - MIN_TIMESTAMP) // timedelta.resolution}-1"
    return {
        "all tab": "/orders",
        "marketplace tab": "/orders?marketplace=shein",
        "tab and status": "/orders?marketplace=other&status=shipped",
        "deep cursor": f"/orders?cursor={deep}",
        "rare word": "/orders?search=quaresma",
        "order number": f"/orders?search={2000000000000000 + 4321 * 7919}",
        "absent word": "/orders?search=inexistente",
        "two rare letters": "/orders?search=qu",
        "an absent letter": "/orders?search=y",
        "two common letters": "/orders?search=si",
        "a symbol": "/orders?search=%23",
        "common word": "/orders?search=silva",
        "two common words": "/orders?search=maria+silva",
        "word in every order": "/orders?search=modelo",
        "KPIs, 30 days": "/orders/sales",
        "KPIs, a year": f"/orders/sales?from={now - timedelta(days=365):%Y-%m-%d}",
        "API list": "/api/v1/orders?limit=100",
        "API deep cursor": f"/api/v1/orders?limit=100&cursor={deep}",
        "API stats": "/api/v1/orders/stats",
        "Today": "/today",
        "to ship": "/shipping",
        "unconfirmed": "/shipping?show=unconfirmed",
        "running out": "/stock/risks",
    }


def log_in(installation, email, token):
    session, url = requests.Session(), f"{installation.url}/login"
    session.trust_env = False
    csrf = extract_csrf_token(session.get(url))
    session.post(url, {"email": email, "password": PASSWORD, "csrf_token": csrf})
    session.headers["Authorization"] = f"Bearer {token}"
    return session


def extract_csrf_token(response):
    return LexborHTMLParser(response.text).css_first("[name=csrf_token]").attributes["value"]


def compare_latencies(installation, sessions, named_paths, repeats):
    for name, path in named_paths.items():
        url = installation.url + path
        rounds = [
            [measure_milliseconds(session, url) for session in sessions] for _ in range(repeats + 2)
        ]
        small, large = zip(*rounds[2:], strict=True)
        small_ms, large_ms = statistics.median(small), statistics.median(large)
        p95 = statistics.quantiles(large, n=20, method="inclusive")[-1]
        ratio = large_ms / small_ms
        print(f"{name:20} {small_ms:6.1f} {large_ms:6.1f}  ratio {ratio:.2f}  p95 {p95:.0f}")


def measure_milliseconds(session, url):
    started = time.perf_counter()
    response = session.get(url, allow_redirects=False)
    assert response.status_code == 200, (url, response.status_code)
    return (time.perf_counter() - started) * 1000
