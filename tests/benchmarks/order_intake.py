"""`POST /orders` until visible, beside bare batched SQL, and another account's latency."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks import order_data, resource_usage

OPTIONS = {"orders": 10_000, "rounds": 5}
POLL_SECONDS = 0.1


def main(orders, rounds):
    with resource_usage.run_installation() as installation:
        measure_intake(installation, orders, rounds)


def measure_intake(installation, orders, rounds, prefix=""):
    bare, busy, quiet = (
        installation.create_account(f"{prefix}{name}@example.com")
        for name in ("bare", "busy", "quiet")
    )
    alone = max(
        measure_seconds_until_visible(quiet, order_data.generate_api_orders(1, seed))
        for seed in range(3)
    )
    ratios = []
    for seed in range(rounds):
        batch = order_data.generate_api_orders(orders, seed)
        sql = order_data.measure_bare_upsert_seconds(installation, bare.account_id, batch)
        api = measure_seconds_until_visible(busy, batch)
        print(f"bare SQL {orders / sql:,.0f}/s  API {orders / api:,.0f}/s  ratio {sql / api:.2f}")
        ratios.append(sql / api)
    print(f"median ratio {statistics.median(ratios):.2f}")
    waits = measure_concurrent_waits(
        busy, quiet, order_data.generate_api_orders(2 * orders, rounds)
    )
    print(
        f"Another account's order: at most {alone:.2f} s alone,"
        f" {max(waits):.2f} s during a backfill ({len(waits)} orders)"
    )


def measure_seconds_until_visible(api, orders):
    def count_orders():
        return api.get("/orders/stats").json()["total"]

    expected, started = count_orders() + len(orders), time.perf_counter()
    for start in range(0, len(orders), 1000):
        assert api.post("/orders", json=orders[start : start + 1000]).status_code == 202
    while count_orders() < expected:
        time.sleep(POLL_SECONDS)
    return time.perf_counter() - started


def measure_concurrent_waits(busy, quiet, backfill):
    waits = []
    with ThreadPoolExecutor(1) as pool:
        filling = pool.submit(measure_seconds_until_visible, busy, backfill)
        while not filling.done():
            waits.append(
                measure_seconds_until_visible(
                    quiet, order_data.generate_api_orders(1, 100 + len(waits))
                )
            )
        filling.result()
    return waits
