"""A large export through `POST /imports`, beside calamine's read plus bare upserts.

The bare upserts store and index the same buyers, addresses and items. Then the file is imported
again, while a marketplace's webhooks are timed, and once more beside another account's alerts.
"""

import io
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice

from msgspec import to_builtins
from python_calamine import CalamineWorkbook

from app.demo.exports import EXPORT_FORMATS, generate_sales
from app.demo.simulators.marketplaces.shopee import ShopeeSimulator
from app.platforms.spreadsheets.parser import ParseOptions, parse_upload
from tests.benchmarks import alert_fixtures, order_data, resource_usage
from tests.benchmarks.order_pages import extract_csrf_token, log_in
from tests.support.servers import serve_wsgi_app, wait_until

OPTIONS = {"rows": 100_000, "platform": "shopee", "seed": 1}
WEBHOOK_SECONDS = 0.1
IMPORT_TIMEOUT_SECONDS = 600


def main(rows, platform, seed):
    export, marketplace = EXPORT_FORMATS[platform], ShopeeSimulator()
    data = export.serialize_rows(
        islice(export.build_rows(generate_sales(platform, rows, datetime.now(UTC), seed)), rows)
    )
    orders = [to_api_order(parsed.order) for parsed in parse_upload(data, ParseOptions()).orders]
    print(f"{platform}: {rows:,} rows, {len(orders):,} orders, {len(data) / 2**20:.0f} MB")
    with (
        serve_wsgi_app(marketplace.app) as url,
        resource_usage.run_installation(**marketplace.build_environment(url)) as installation,
    ):
        compare_with_bare_upserts(installation, data, orders)
        # A second import, so that the work that webhooks cause is not counted as the first's.
        time_webhooks(installation, marketplace, data)
        time_alerts(installation, f"{url}/missing", data)


def compare_with_bare_upserts(installation, data, orders):
    bare, installation = (installation.create_account(f"{name}@example.com") for name in ("a", "b"))
    pid = installation.process.pid
    with measure_time(pid) as reading:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()
    with measure_time(pid) as upserts:
        upserting = order_data.measure_bare_upsert_seconds(installation, bare.account_id, orders)
    idle = peak = resource_usage.get_memory_megabytes(pid)["python"]
    with measure_time(pid) as whole:
        for job in poll_import(installation, data):
            if not job["marketplaces"]:  # memory peaks while the file is read
                peak = max(peak, resource_usage.get_memory_megabytes(pid)["python"])
    assert (job["status"], job["new"]) == ("done", len(orders)), job
    for name, floor, spent in (
        ("seconds", (reading["seconds"], upserting), whole["seconds"]),
        ("CPU seconds", (reading["own"], upserts["installation"]), whole["installation"]),
    ):
        parts = f"calamine {floor[0]:.1f} + bare upserts {floor[1]:.1f}"
        print(f"{name:12} import {spent:.1f}  {parts}  ratio {spent / sum(floor):.2f}")
    print(f"Memory beside Postgres, above idle: {peak - idle:.0f} MB at the peak")


def time_webhooks(installation, marketplace, data):
    """Measure responses to signed webhooks for the account that is importing."""
    api = installation.create_account("c@example.com")
    browser = log_in(installation, "c@example.com", api.token)
    token = extract_csrf_token(browser.get(f"{installation.url}/connections"))
    connect = f"{installation.url}/connections/{marketplace.slug}/connect"
    consent = browser.post(connect, {"csrf_token": token}, allow_redirects=False)
    browser.get(marketplace.submit_authorization(consent.headers["Location"]))
    wait_until(lambda: api.get("/connections").json()["data"][0]["status"] == "active")
    marketplace.webhook_url, latencies_ms = f"{installation.url}/webhooks/{marketplace.slug}", []
    with ThreadPoolExecutor(1) as pool:
        importing = pool.submit(list, poll_import(api, data))
        while not importing.done():
            marketplace.create_sale()
            started = time.perf_counter()
            assert marketplace.deliver_webhooks() == [200]
            latencies_ms.append((time.perf_counter() - started) * 1000)
            time.sleep(WEBHOOK_SECONDS)
    assert importing.result()[-1]["status"] == "done"
    median, p99 = statistics.quantiles(latencies_ms, n=100, method="inclusive")[49::49]
    print(
        f"Webhook replies meanwhile: median {median:.0f} ms, p99 {p99:.0f} ms ({len(latencies_ms)})"
    )


def time_alerts(installation, failing_url, data):
    """From adding a monitor of a broken page until its webhook arrives."""
    busy, quiet = (installation.create_account(f"{name}@example.com") for name in ("d", "e"))
    store = quiet.post("/stores", json={"name": "Shop", "url": failing_url}).json()
    monitor = {"storeId": store["id"], "kind": "page", "url": failing_url, "failuresToOpen": 1}
    with alert_fixtures.run_receivers() as (arrivals, _, hook_url), ThreadPoolExecutor(1) as pool:
        quiet.post("/channels", json={"kind": "webhook", "url": hook_url}).raise_for_status()

        def measure_alert_seconds():
            arrival_count, started = len(arrivals), time.time()
            quiet.post("/monitors", json=monitor).raise_for_status()
            wait_until(lambda: len(arrivals) > arrival_count)
            return max(arrivals.values()) - started

        alone, beside = [measure_alert_seconds() for _ in range(8)], []
        importing = pool.submit(list, poll_import(busy, data))
        while not importing.done():
            beside.append(measure_alert_seconds())
    print(f"Another account's alert: at most {max(alone):.2f} s alone, {max(beside):.2f} s beside")


def poll_import(api, data):
    """Upload `data`, and yield the import's status until it ends."""
    job = api.post("/imports", files={"file": ("export.xlsx", data)}).json()
    deadline = time.monotonic() + IMPORT_TIMEOUT_SECONDS
    while job["status"] in ("queued", "running"):
        assert time.monotonic() < deadline, job
        time.sleep(0.5)
        job = api.get(f"/imports/{job['id']}").json()
        yield job


@contextmanager
def measure_time(pid):
    """Time on the clock, this process's CPU, and the installation's."""

    def read_clocks():
        installation_seconds = resource_usage.get_cpu_seconds(pid).total()
        return {
            "seconds": time.perf_counter(),
            "own": time.process_time(),
            "installation": installation_seconds,
        }

    spent, before = {}, read_clocks()
    yield spent
    spent.update({name: value - before[name] for name, value in read_clocks().items()})


def to_api_order(order):
    return {
        "marketplace": order.marketplace,
        "originalOrderId": order.original_order_id,
        "status": order.status,
        "occurredAt": order.placed_at,
        "placedAt": order.placed_at,
        "totalCents": order.total_cents,
        "currency": order.currency,
        "buyer": to_builtins(order.buyer),
        "address": to_builtins(order.address),
        "trackingCode": order.shipment.tracking_code,
        "items": [
            {
                "sku": i.sku,
                "title": i.title,
                "quantity": i.quantity,
                "unitPriceCents": i.unit_price_cents,
            }
            for i in order.items
        ],
    }
