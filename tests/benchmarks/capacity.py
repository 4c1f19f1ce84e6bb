"""Lateness, spread, memory and disk with many HTTPS monitors, a share of them hanging."""

import time

from tests.benchmarks import resource_usage, target_server

OPTIONS = {"monitors": 50_000, "interval": 60, "hanging": 0.0, "seconds": 60, "stores": 1}

# A monitor's next due time is one interval after the last, and `at` is when a check ended.
LATENESS = """
SELECT count(*), count(*) FILTER (WHERE reason > 1),
    percentile_cont(array[0.5, 0.99]) WITHIN GROUP (ORDER BY
        mod(extract(epoch FROM at - due_at) + 1000 * %(interval)s, %(interval)s) - ms / 1000.0)
FROM (SELECT c.*, due_at FROM checks c JOIN monitor_states USING (monitor_id)
      JOIN monitors m ON m.id = monitor_id WHERE m.target LIKE 'https%%') checked
WHERE at BETWEEN to_timestamp(%(since)s) AND to_timestamp(%(until)s)
"""
SPREAD = """
SELECT max(n) / avg(n) FROM (SELECT count(*) AS n FROM checks
    WHERE at >= to_timestamp(ceil(%(since)s)) AND at < to_timestamp(floor(%(until)s))
    GROUP BY date_trunc('second', at)) seconds
"""
IN_PLACE = """
SELECT 100.0 * n_tup_hot_upd / n_tup_upd FROM pg_stat_user_tables WHERE relname = 'monitor_states'
"""


def main(monitors, interval, hanging, seconds, stores):
    with (
        target_server.serve_store() as shop,
        resource_usage.run_installation(LOJAVIVA_CA_BUNDLE=shop.ca_bundle) as installation,
        resource_usage.connect_database(installation) as database,
    ):
        api, hanging_count = installation.create_account(), int(monitors * hanging)
        started, working = time.time(), f"{shop.secure_url}/page.html"
        for url, number in ((shop.hanging_url, hanging_count), (working, monitors - hanging_count)):
            for n in range(share := number and max(1, stores * number // monitors)):
                store = api.post("/stores", json={"name": f"Shop {n}", "url": url}).json()
                size = len(range(n, number, share))
                target_server.add_monitors(api, store["id"], url, size, intervalSeconds=interval)
        print(f"created {monitors} monitors in {time.time() - started:.1f} s")
        time.sleep(2)
        since, before = time.time(), resource_usage.get_cpu_seconds(installation.process.pid)
        time.sleep(seconds)
        window = {"since": since, "until": time.time(), "interval": interval}
        cores = (
            resource_usage.get_cpu_seconds(installation.process.pid) - before
        ).total() / seconds
        time.sleep(1)
        checks, bad, (median, p99) = database.execute(LATENESS, window).fetchone()
        expected = (monitors - hanging_count) * seconds / interval
        print(f"{checks} checks of working shops, {expected:.0f} expected, {bad} not passed")
        print(f"lateness: median {median:.2f} s, 99th percentile {p99:.2f} s; {cores:.2f} cores")
        print(f"busiest second: {database.execute(SPREAD, window).fetchone()[0]:.2f} x the mean")
        print(f"state updated in place: {database.execute(IN_PLACE).fetchone()[0]:.1f}%")
        print(
            "MB:",
            {
                name: round(mb)
                for name, mb in resource_usage.get_memory_megabytes(
                    installation.process.pid
                ).items()
            },
        )
