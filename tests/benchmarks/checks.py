"""CPU per stored check, all processes counted, beside blackbox_exporter's bare probe.

Both run at the same time and the same rate against the same nginx pages.
"""

import json
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.client import HTTPConnection
from urllib.parse import urlsplit

from trustme import KeyType

from app.monitoring.reasons.common import KEYWORD_MISSING, OK
from app.monitoring.reasons.storefront import ON_SALE
from app.monitoring.results import Reason
from tests.benchmarks import resource_usage, target_server
from tests.support.servers import find_free_port, is_listening, wait_until

OPTIONS = {"rate": 0, "seconds": 6, "only": ""}  # a rate of 0 selects each case's own
INTERVAL = 5


@dataclass(frozen=True)
class Case:
    page_name: str
    settings: dict  # of its monitors
    key_type: KeyType | None = KeyType.RSA  # of the certificate; None for HTTP
    rate: int = 80  # checks a second; two cores must run both programs and nginx
    reason: Reason = OK
    blackbox_module: str = "plain"


def build_product_case(page_name):
    return Case(page_name, {"kind": "product"}, reason=ON_SALE)


def build_failing_case(keyword, **options):
    settings = {"keyword": keyword, "failuresToOpen": 1}
    return Case("product.html", settings, reason=KEYWORD_MISSING, **options)


CASES = {
    "http": Case("page.html", {}, None, 250),
    "https": Case("page.html", {}, KeyType.ECDSA, 200),
    "http-accents": Case("page.html", {"keyword": "ADICIONÁR ao cárrinho"}, None, 250),
    # The keyword spans two tags, so a plain byte search does not find it.
    "http-split": Case("page.html", {"keyword": f"90 {target_server.KEYWORD}"}, None, 250),
    "https-500kb-gzip": Case("large.html", {}, KeyType.ECDSA, 100, blackbox_module="gzip"),
    "product-300kb": build_product_case("product.html"),
    "product-token-300kb": build_product_case("product-token.html"),
    # Two requests and two handshakes, the page's and the Store API's, against one probe.
    "woocommerce-300kb": build_product_case("product-woocommerce.html"),
    "split-300kb": Case("product.html", {"keyword": "R$39,90"}),
    "missing-300kb": build_failing_case("Entrega por Sedex"),
    # The keyword is only in an attribute, so the whole page is parsed.
    "parsed-300kb": build_failing_case("quantity", rate=60),
}


def main(rate, seconds, only):
    print("CPU milliseconds per check", flush=True)
    started = time.monotonic()
    with (
        target_server.serve_store(KeyType.ECDSA) as ecdsa_shop,
        target_server.serve_store(KeyType.RSA) as rsa_shop,
        resource_usage.run_installation(
            LOJAVIVA_CA_BUNDLE=merge_ca_bundles(ecdsa_shop, rsa_shop)
        ) as installation,
    ):
        api = installation.create_account()
        store_id = api.post("/stores", json={"name": "Shop", "url": rsa_shop.url}).json()["id"]
        for name in only.split(",") if only else CASES:
            case = replace(CASES[name], rate=rate or CASES[name].rate)
            shop = rsa_shop if case.key_type is KeyType.RSA else ecdsa_shop
            summary = measure_case(installation, api, store_id, shop, case, seconds)
            print(f"{time.monotonic() - started:3.0f} s  {name:19} {summary}", flush=True)


def merge_ca_bundles(shop, other_shop):
    shop.ca_bundle.write_bytes(shop.ca_bundle.read_bytes() + other_shop.ca_alone.read_bytes())
    return shop.ca_bundle


def measure_case(installation, api, store_id, shop, case, seconds):
    with (
        resource_usage.connect_database(installation) as database,
        run_blackbox_exporter(shop) as exporter,
    ):
        # Each query names the account, to leave out the installation's canary monitor.
        database.execute("DELETE FROM monitors WHERE account_id = %s", (api.account_id,))
        url = f"{shop.secure_url if case.key_type else shop.url}/{case.page_name}"
        target_server.add_monitors(
            api, store_id, url, case.rate * INTERVAL, intervalSeconds=INTERVAL, **case.settings
        )
        # A product's first two checks parse, and a failing monitor's first opens an incident.
        wait_for_checks(database, api.account_id, 1 if case.reason is OK else 2)
        time.sleep(1)
        probe_url = f"{exporter.url}/probe?module={case.blackbox_module}&target={url}"
        return compare_cpu(installation, api, database, exporter, probe_url, case, seconds)


def wait_for_checks(database, account_id, check_count, timeout=60):
    """Wait until every monitor of `account_id` has been checked `check_count` times."""
    query = (
        "SELECT check_count, count(*) FROM (SELECT count(monitor_id) AS check_count FROM monitors"
        " LEFT JOIN checks ON monitor_id = id WHERE monitors.account_id = %s GROUP BY id) counts"
        " GROUP BY 1"
    )
    deadline = time.monotonic() + timeout
    while True:
        monitors_by_check_count = dict(database.execute(query, (account_id,)).fetchall())
        if min(monitors_by_check_count) >= check_count:
            return
        assert time.monotonic() < deadline, f"{monitors_by_check_count=} after {timeout=}s"
        time.sleep(0.5)


def compare_cpu(installation, api, database, exporter, probe_url, case, seconds):
    pids = installation.process.pid, exporter.pid
    started, before = time.time(), [resource_usage.get_cpu_seconds(pid) for pid in pids]
    probes = request_probes(probe_url, case.rate, seconds)
    ended, after = time.time(), [resource_usage.get_cpu_seconds(pid) for pid in pids]
    time.sleep(1)
    count_by_reason = dict(
        database.execute(
            "SELECT reason, count(*) FROM checks WHERE account_id = %s"
            " AND at BETWEEN to_timestamp(%s) AND to_timestamp(%s) GROUP BY reason",
            (api.account_id, started, ended),
        ).fetchall()
    )
    code = case.reason.code
    assert count_by_reason.keys() == {code}, f"{count_by_reason=}, expected {code}"
    checks = count_by_reason[code]
    parts = {name: spent * 1000 / checks for name, spent in (after[0] - before[0]).items()}
    lojaviva_ms, other = sum(parts.values()), (after[1] - before[1]).total() * 1000 / probes
    split = ", ".join(f"{name} {spent:.3f}" for name, spent in parts.items())
    return (
        f"Lojaviva {lojaviva_ms:.3f} ({split}; {checks / (ended - started):.0f}/s)"
        f"  blackbox_exporter {other:.3f}  ratio {lojaviva_ms / other:.2f}"
    )


def request_probes(url, rate, seconds):
    """Request probes at a constant rate over persistent connections, as Prometheus does."""
    local = threading.local()

    def probe(_):
        local.connection = getattr(local, "connection", None) or HTTPConnection(address.netloc)
        local.connection.request("GET", f"{address.path}?{address.query}")
        assert b"probe_success 1" in local.connection.getresponse().read()

    def iter_at_rate():
        started = time.monotonic()
        for n in range(rate * seconds):
            time.sleep(max(0, started + n / rate - time.monotonic()))
            yield n

    address = urlsplit(url)
    with ThreadPoolExecutor(8) as pool:
        return len(list(pool.map(probe, iter_at_rate())))


@contextmanager
def run_blackbox_exporter(shop):
    probe = {
        "fail_if_body_not_matches_regexp": [target_server.KEYWORD],
        "preferred_ip_protocol": "ip4",
        "tls_config": {"ca_file": str(shop.ca_alone)},  # it reads the file for each probe
    }
    modules = {"plain": probe, "gzip": probe | {"compression": "gzip"}}
    config, port = shop.directory / "blackbox.yml", find_free_port()
    config.write_text(
        json.dumps({"modules": {k: {"prober": "http", "http": v} for k, v in modules.items()}})
    )
    program = shutil.which("prometheus-blackbox-exporter") or "blackbox_exporter"
    options = [f"--config.file={config}", f"--web.listen-address=127.0.0.1:{port}"]
    with subprocess.Popen([program, *options, "--log.level=error"]) as process:
        try:
            wait_until(lambda: is_listening(port))
            process.url = f"http://127.0.0.1:{port}"
            yield process
        finally:
            process.terminate()
