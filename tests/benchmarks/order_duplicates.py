"""Saving the second record of a sale in a large account, beside one of 10,000 orders.

It runs the inbox in this process, and rolls each sample back. The figures are elapsed times.
"""

import statistics
import time
from datetime import timedelta

from msgspec.structs import replace
from structlog.testing import capture_logs

from app.core.db import db
from app.core.tenancy import account_scope
from app.orders.inbox import ingest_orders
from app.orders.models import Origin
from app.orders.queries.filters import OrderFilters
from app.orders.queries.totals import summarize_orders
from app.platforms.types import Buyer, Marketplace
from jobs.local.environment import ensure_servers
from jobs.startup import load_app, override_settings
from tests.benchmarks import order_data, resource_usage
from tests.benchmarks.order_pages import SMALL
from tests.orders.test_duplicates import SOLD_AT, build_bling_version
from tests.support.orders import build_order_version

OPTIONS = {"orders": 1_000_000, "sales": 100, "repeats": 5}
_UNCOVERED_AT = SOLD_AT - timedelta(days=3650)  # before every generated order


def build_direct_version(serial, **changes):
    buyer = Buyer(name=f"Cliente {serial}")
    version = build_order_version(
        f"3000010000{serial:06}", placed_at=SOLD_AT, total_cents=serial * 10, buyer=buyer
    )
    return replace(version, **changes)


def build_relayed_version(serial, channel_type="MercadoLivre"):
    return build_bling_version(serial, channel_type, f"3000010000{serial:06}", serial * 10)


def build_exported_version(serial):
    return build_direct_version(
        serial, original_order_id=f"3000000000{serial:06}", occurred_at=None
    )


def build_copy_version(serial):
    return build_direct_version(
        serial,
        marketplace=Marketplace.NUVEMSHOP,
        copy_of=Marketplace.MERCADOLIVRE,
        placed_at=_UNCOVERED_AT,
    )


# The builders of a sale's first and second record.
CASES = {
    "marketplace, then Bling": (build_direct_version, build_relayed_version),
    "Bling, then marketplace": (build_relayed_version, build_direct_version),
    "unknown channel, then marketplace": (
        lambda serial: build_relayed_version(serial, "Api"),
        build_direct_version,
    ),
    "Bling, then export": (build_relayed_version, build_exported_version),
    "store's copy, then marketplace": (
        build_copy_version,
        lambda serial: build_direct_version(serial, placed_at=_UNCOVERED_AT),
    ),
}


def main(orders, sales, repeats):
    with resource_usage.run_installation() as installation:
        account_ids = []
        for count in (SMALL, orders):
            account_ids.append(
                installation.create_account(f"{len(account_ids)}@example.com").account_id
            )
            order_data.insert_orders(installation, account_ids[-1], count)
        override_settings(installation.environment)
        with ensure_servers(), load_app().app_context(), capture_logs():
            print(f"Milliseconds for {sales} sales at {SMALL:,} and at {orders:,} orders")
            for name, builders in CASES.items():
                batches = [list(map(build, range(1, sales + 1))) for build in builders]
                rounds = [
                    [measure_milliseconds(id_, *batches) for id_ in account_ids]
                    for _ in range(repeats + 1)
                ]
                small_ms, large_ms = map(statistics.median, zip(*rounds[1:], strict=True))
                print(f"{name:34} {small_ms:6.1f} {large_ms:6.1f}  ratio {large_ms / small_ms:.2f}")


def measure_milliseconds(account_id, first_versions, second_versions):
    with account_scope(account_id):
        expected_count = summarize_orders(OrderFilters()).sale_count + len(first_versions)
        ingest_orders(first_versions, Origin.POLL)
        db.session.flush()
        started = time.perf_counter()
        ingest_orders(second_versions, Origin.POLL)
        milliseconds = (time.perf_counter() - started) * 1000
        assert summarize_orders(OrderFilters()).sale_count == expected_count
        db.session.rollback()
    return milliseconds
