"""Time to the email about a hanging shop, alone and beside another account's costly monitors.

The other account has 30 keyword monitors on a 9 MB page with unclosed tags, or many monitors of
shops that send a few bytes a second until the timeout. Each load is sampled for `--seconds`, which
by default spans its first round of checks and the start of the second.
"""

import statistics
import time

from tests.benchmarks import resource_usage, target_server
from tests.benchmarks.alert_fixtures import run_receivers, wait_for_alert

OPTIONS = {"timeout_ms": 3000, "seconds": 70, "dripping": 1000, "loads": "unclosed,drip"}
HEAVY_MONITOR_COUNT = 30
QUIET_SECONDS = 15

_RESULTS_SQL = """
SELECT count(*), count(DISTINCT monitor_id) FROM checks WHERE account_id = %s
"""


def main(timeout_ms, seconds, dripping, loads):
    with (
        target_server.serve_store() as shop,
        run_receivers() as (arrivals, smtp_url, _),
        resource_usage.run_installation(LOJAVIVA_SMTP_URL=smtp_url) as installation,
        resource_usage.connect_database(installation) as database,
    ):
        (shop.directory / "unclosed.html").write_bytes(b"<h1>Loja</h1>" + b"<div>" * 1_800_000)
        api = installation.create_account()

        def time_alert():
            started = time.time()
            settings = {"timeoutMs": timeout_ms, "slowMs": 1000, "failuresToOpen": 1}
            store_id = add_monitors(api, shop.hanging_url, 1, **settings)
            arrived_at = wait_for_alert(database, arrivals, store_id).arrived_at
            api.delete(f"/stores/{store_id}").raise_for_status()
            return arrived_at - started

        def sample_alerts(duration_seconds):
            deadline, samples = time.monotonic() + duration_seconds, []
            while time.monotonic() < deadline:
                samples.append(time_alert())
            return samples

        quiet = statistics.median(sample_alerts(QUIET_SECONDS))
        print(f"quiet: median {quiet:.1f} s", flush=True)
        for load in loads.split(","):
            plan, monitor_count = (
                ("unlimited", dripping) if load == "drip" else ("free", HEAVY_MONITOR_COUNT)
            )
            heavy_api = installation.create_account(f"{load}@example.com", plan)
            store_id = add_monitors(heavy_api, f"{shop.url}/{load}.html", monitor_count)
            samples = sample_alerts(seconds)
            results = database.execute(_RESULTS_SQL, (heavy_api.account_id,)).fetchone()
            print(
                f"{load}: median {statistics.median(samples) / quiet:.2f}x,"
                f" slowest {max(samples) / quiet:.2f}x of {len(samples)} alerts;"
                f" {results[0]} checks of {results[1]} of its {monitor_count} monitors ended",
                flush=True,
            )
            heavy_api.delete(f"/stores/{store_id}").raise_for_status()


def add_monitors(api, url, monitor_count, **settings):
    store_id = api.post("/stores", json={"name": "Shop", "url": url}).json()["id"]
    target_server.add_monitors(api, store_id, url, monitor_count, **settings)
    return store_id
