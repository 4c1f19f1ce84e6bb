"""Every page, fragment, export and API list that a merchant can reach, at two sizes of account.

The second has ten times the shops, monitors, incidents, messages and orders of the first.
"""

import re
import statistics
from urllib.parse import parse_qs, urlsplit

from selectolax.lexbor import LexborHTMLParser

from tests.benchmarks import order_data, order_intake, resource_usage, target_server
from tests.benchmarks.order_pages import log_in, measure_milliseconds
from tests.support.servers import wait_until

OPTIONS = {"stores": 3, "orders": 1000, "repeats": 5, "shown": 15}
WORKING, FAILING = 10, 10  # monitors of each shop


def main(stores, orders, repeats, shown):
    with (
        target_server.serve_store() as shop,
        resource_usage.run_installation() as installation,
        resource_usage.connect_database(installation) as database,
    ):
        sessions = [populate_account(installation, shop, stores * n, orders * n) for n in (1, 10)]
        database.execute("UPDATE monitor_states SET due_at = now() + '1 day'; ANALYZE")
        small, large = (crawl_paths(session, installation.url) for session in sessions)
        results = []
        for shape in small.keys() & large.keys():
            visits = list(zip(sessions, (small[shape], large[shape]), strict=True))
            rounds = [
                [measure_milliseconds(r, installation.url + path) for r, path in visits]
                for _ in range(repeats)
            ]
            small_ms, large_ms = map(statistics.median, zip(*rounds, strict=True))
            results.append((large_ms / small_ms, small_ms, large_ms, shape))
        print(f"{len(results)} addresses, median ratio {statistics.median_low(results)[0]:.2f}")
        for ratio, small_ms, large_ms, shape in sorted(results, reverse=True)[:shown]:
            print(f"{ratio:5.2f}x {small_ms:7.1f} ms {large_ms:7.1f} ms  {shape}")


def populate_account(installation, shop, stores, orders):
    email = f"owner{stores}@example.com"
    api, policy = installation.create_account(email), {"intervalSeconds": 10, "failuresToOpen": 1}
    for n in range(stores):
        store = api.post("/stores", json={"name": f"Shop {n}", "url": f"{shop.url}/{n}"}).json()
        for path, number in (("page.html", WORKING), ("missing", FAILING)):
            target_server.add_monitors(api, store["id"], f"{shop.url}/{path}", number, **policy)
    order_intake.measure_seconds_until_visible(api, order_data.generate_api_orders(orders, stores))
    wait_until(lambda: api.get("/incidents").json()["total"] >= stores * FAILING, 120)
    return log_in(installation, email, api.token)


def crawl_paths(session, url):
    """Return one path per pattern, from the pages' links and the OpenAPI document."""
    described = session.get(f"{url}/api/v1/openapi.json").json()["paths"]
    waiting = ["/today", *(path for path in described if "get" in described[path])]
    tried, paths_by_pattern = set(), {}
    for path in waiting:
        shape = to_path_pattern(path)
        if shape in tried or not re.fullmatch(r"/(?!/|static/)[^{]*", path):
            continue
        tried.add(shape)
        response = session.get(url + path, allow_redirects=False)
        if response.status_code == 200:
            paths_by_pattern[shape] = path
        if "html" in response.headers.get("Content-Type", ""):
            for link in LexborHTMLParser(response.text).css("a[href], [hx-get]"):
                waiting.append(link.attributes.get("hx-get") or link.attributes.get("href") or "")
    return paths_by_pattern


def to_path_pattern(path):
    parts = urlsplit(path)
    filters = () if "/export." in parts.path else sorted(parse_qs(parts.query))
    return " ".join([re.sub(r"/\d+", "/N", parts.path), *filters])
