"""Other accounts' response times while one account starts many large Excel downloads at once."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import requests

from tests.benchmarks import order_data, resource_usage
from tests.benchmarks.order_pages import log_in

OPTIONS = {"orders": 20_000, "downloads": 20, "seconds": 10}
_PROBE_INTERVAL_SECONDS = 0.1


def main(orders, downloads, seconds):
    with resource_usage.run_installation() as installation:
        exporter = installation.create_account("exporter@example.com")
        neighbor = installation.create_account("neighbor@example.com")
        order_data.insert_orders(installation, exporter.account_id, orders)
        session = log_in(installation, "exporter@example.com", exporter.token)
        seeds = count(1)
        probes = {
            "POST /orders": lambda: neighbor.post(
                "/orders", json=order_data.generate_api_orders(1, next(seeds))
            ),
            "/healthz": lambda: requests.get(f"{installation.url}/healthz", timeout=120),
        }
        measure_medians(probes, 2)  # warm-up
        idle = measure_medians(probes, seconds)
        # Distinct filters, so that no two requests share a job.
        urls = [
            f"{installation.url}/orders/export.xlsx?from={2000 + n}-01-01" for n in range(downloads)
        ]
        started_at = time.perf_counter()
        with ThreadPoolExecutor(downloads) as pool:
            responses = pool.map(lambda url: requests.get(url, cookies=session.cookies), urls)
            busy = measure_medians(probes, seconds)
        for name in probes:
            ratio = busy[name] / idle[name]
            print(f"{name:14} {idle[name]:6.1f} ms idle, {busy[name]:6.1f} busy, ratio {ratio:.2f}")
        file_bytes = len(wait_for_first_file(session, [response.url for response in responses]))
        print(f"First file: {file_bytes:,} bytes within {time.perf_counter() - started_at:.0f} s")


def measure_medians(probes, seconds):
    """Call the probes in turn for `seconds`, and return their median milliseconds by name."""
    samples, deadline = {name: [] for name in probes}, time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for name, send_probe in probes.items():
            started_at = time.perf_counter()
            send_probe().raise_for_status()
            samples[name].append((time.perf_counter() - started_at) * 1000)
        time.sleep(_PROBE_INTERVAL_SECONDS)
    return {name: statistics.median(values) for name, values in samples.items()}


def wait_for_first_file(session, progress_urls, timeout_seconds=300):
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        for url in progress_urls:
            response = session.get(f"{url}/file", allow_redirects=False)
            if response.status_code == 200:
                return response.content
        time.sleep(3)
    raise TimeoutError(f"no export finished within timeout_seconds={timeout_seconds}")
