"""A large catalog beside one of 200 SKUs: its fetches, its pages and another account's checks."""

import random
import time
from itertools import pairwise

from app.demo.scenarios.stock import FEED_MAPPING
from app.demo.simulators.erp import ErpSimulator
from app.stock.products import PAGE_SIZE
from tests.benchmarks import resource_usage
from tests.benchmarks.order_pages import compare_latencies, log_in
from tests.benchmarks.target_server import WORDS
from tests.support.servers import serve_wsgi_app, wait_until

OPTIONS = {"skus": 20_000, "repeats": 10}
SMALL = 200
PATHS = {
    "page": "/stock",
    "out of stock": "/stock?state=out",
    "two words": "/stock?q=cafe+promocao",
    "two words, full page": "/stock?q=cafe+sku",  # unlike the above, 50 rows at both sizes
    "absent word": "/stock?q=inexistente",
    "one SKU": "/stock?q=sku-000123",
    "every SKU": "/stock?q=sku",
    "by quantity": "/stock?sort=quantity",
    "API": "/api/v1/stock?limit=100",
}


def main(skus, repeats):
    small, large = build_erp_simulator(SMALL), build_erp_simulator(skus)
    set_half_sold_out(small)  # so that the tab fills a page at both sizes
    with (
        resource_usage.run_installation() as installation,
        serve_wsgi_app(small.app) as one,
        serve_wsgi_app(large.app) as other,
    ):
        other_account, sessions = installation.create_account("small@example.com"), []
        owner = installation.create_account("large@example.com")
        create_monitor(
            other_account, one, kind="api", headers=FEED_MAPPING["headers"], intervalSeconds=5
        )
        measure_fetch_seconds(
            other_account, create_monitor(other_account, one, kind="stock_feed", **FEED_MAPPING)
        )
        monitor = create_monitor(owner, other, kind="stock_feed", **FEED_MAPPING)
        print(f"first read     {measure_fetch_seconds(owner, monitor):5.1f} s")
        print(f"nothing moved  {measure_fetch_seconds(owner, monitor):5.1f} s")
        set_half_sold_out(large)
        print(f"all moved      {measure_fetch_seconds(owner, monitor):5.1f} s")
        with resource_usage.connect_database(installation) as database:
            database.execute("VACUUM ANALYZE")  # as autovacuum does within a minute
        for name, api in (("small", other_account), ("large", owner)):
            sessions.append(log_in(installation, f"{name}@example.com", api.token))
        print(f"Milliseconds at {SMALL:,} and at {skus:,} SKUs")
        compare_latencies(installation, sessions, PATHS, repeats)
        for session, count in zip(sessions, (SMALL, skus), strict=True):
            session.params = {"page": count // PAGE_SIZE}
        compare_latencies(installation, sessions, {"last page": "/stock"}, repeats)
        print(f"longest wait between 5-second checks {measure_max_check_gap(installation):.1f} s")


def build_erp_simulator(count):
    rng = random.Random(count)
    stock = {f"SKU-{number:06d}": rng.randrange(60) for number in range(count)}
    names = {sku: " ".join(rng.choices(WORDS, k=5)) for sku in stock}
    return ErpSimulator(stock, names, page_size=1000)


def set_half_sold_out(erp):
    erp.stock = dict.fromkeys(erp.stock, 0) | dict.fromkeys(list(erp.stock)[::2], 99)


def create_monitor(api, url, **settings):
    stores = api.get("/stores").json()["data"] or [api.post("/stores", json={"url": url}).json()]
    monitor = {"storeId": stores[0]["id"], "url": f"{url}/estoque"} | settings
    return api.post("/monitors", json=monitor).json()["id"]


def measure_fetch_seconds(api, monitor_id):
    """Return the seconds from requesting a fetch until its stock is saved."""

    def list_fetch_times():
        return [source["readAt"] for source in api.get("/stock/sources").json()["data"]] or [None]

    before, started = list_fetch_times(), time.perf_counter()
    api.patch(f"/monitors/{monitor_id}", json={"name": "Warehouse"})
    wait_until(lambda: time.sleep(0.2) or list_fetch_times() != before, 300)
    took = time.perf_counter() - started
    time.sleep(2)  # the monitor's check of the answer
    return took


def measure_max_check_gap(installation):
    query = "SELECT at FROM checks JOIN monitors m ON m.id = monitor_id WHERE kind = 'api'"
    with resource_usage.connect_database(installation) as database:
        times = sorted(at for (at,) in database.execute(query))
    return max(later - earlier for earlier, later in pairwise(times)).total_seconds()
