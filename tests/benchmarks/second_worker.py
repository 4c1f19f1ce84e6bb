"""Check throughput with one and two saturated workers, and whether any check is duplicated."""

import subprocess
import time

import requests

from tests.benchmarks import resource_usage, target_server

OPTIONS = {"monitors": 20_000, "interval": 5, "seconds": 15}
WARMUP_SECONDS = 10
STORED = "SELECT count(*) FROM checks WHERE account_id > 0"  # not our own canary's


def main(monitors, interval, seconds):
    with (
        target_server.serve_store() as shop,
        resource_usage.run_installation() as installation,
        resource_usage.connect_database(installation) as database,
    ):

        def count_stored_checks():
            return database.execute(STORED).fetchone()[0]

        def measure_rate():
            time.sleep(WARMUP_SECONDS)
            before = count_stored_checks()
            time.sleep(seconds)
            return (count_stored_checks() - before) / seconds

        api, url = installation.create_account(), f"{shop.url}/page.html"
        store_id = api.post("/stores", json={"name": "Shop", "url": shop.url}).json()["id"]
        before = count_served_requests(shop)
        target_server.add_monitors(api, store_id, url, monitors, intervalSeconds=interval)
        alone = measure_rate()
        second = installation.spawn_command("worker", "checks", stderr=subprocess.DEVNULL)
        try:
            together = measure_rate()
            database.execute("UPDATE accounts SET suspended_at = now()")  # ends the claiming
            time.sleep(WARMUP_SECONDS)
        finally:
            second.terminate()
            second.wait()
        print(f"checks a second, of {monitors / interval:.0f} due: {alone:.0f} with one worker,")
        print(f"{together:.0f} with two: {together / alone:.2f}x")
        request_count = count_served_requests(shop) - before - 1
        print(f"nginx served {request_count} requests for {count_stored_checks()} stored checks")


def count_served_requests(shop):
    """nginx's own count, this request included."""
    with requests.Session() as session:
        session.trust_env = False
        return int(session.get(f"{shop.url}/status").text.splitlines()[2].split()[2])
