"""Randomly mutated order payloads, from the adapter to the pages."""

from datetime import timedelta
from random import Random

import pytest
from structlog.testing import capture_logs

from app.core import clock
from app.core.db import count_rows, db
from app.core.tenancy import select_for_account
from app.orders.models import InboxEntry
from app.orders.sync.ingestion import ingest_payloads
from app.orders.sync.models import StreamKind
from app.orders.worker import process_inbox
from app.platforms.base import OrderReference
from app.platforms.registry import ADAPTERS
from tests.connections.stores import helpers
from tests.connections.stores.conftest import (
    nuvemshop,  # noqa: F401
    shopify,  # noqa: F401
    woocommerce,  # noqa: F401
)
from tests.connections.test_bling import bling, connect_bling  # noqa: F401
from tests.hardening.mutations import mutate_json
from tests.support import marketplaces

ITERATION_COUNT = 40


@pytest.mark.parametrize("name", [str(name) for name in ADAPTERS])
def test_any_payload_is_saved_or_dead_lettered_without_blocking_a_valid_one(
    request, merchant, sync, short_backfill, monkeypatch, name
):
    simulator, adapter = request.getfixturevalue(name), ADAPTERS[name]
    seen, read = [], adapter.parse_order
    monkeypatch.setattr(
        adapter, "parse_order", lambda payload: seen.append(payload) or read(payload)
    )
    placed_at = clock.now() - timedelta(minutes=5)  # Amazon lists no newer order
    for _sale in range(2):
        helpers.create_sale(simulator) if adapter.needs_store else simulator.create_sale(
            at=placed_at
        )
    connect = helpers.connect_store if adapter.needs_store else marketplaces.connect_marketplace
    connection = (connect_bling if name == "bling" else connect)(merchant, simulator)
    with monkeypatch.context() as patch:
        patch.setattr("app.orders.inbox.enqueue_orders", lambda *args: None)
        sync()
    valid_payload, rng = seen[0], Random(name)
    source_payload = next(
        p for p in list(seen) if read(p).original_order_id != read(valid_payload).original_order_id
    )
    assert read(valid_payload).original_order_id not in marketplaces.get_orders_by_number()

    payloads = [
        *(mutate_json(source_payload, rng) for _round in range(ITERATION_COUNT)),
        valid_payload,
    ]
    references = [OrderReference(str(key), payload=payload) for key, payload in enumerate(payloads)]
    with capture_logs():  # drawing each traceback would cost more than the test
        ingest_payloads(connection, StreamKind.POLL, references, "fuzz")
        db.session.commit()
        process_inbox()

    assert count_rows(select_for_account(InboxEntry).where(InboxEntry.due_at.is_not(None))) == 0
    orders = marketplaces.get_orders_by_number()
    assert read(valid_payload).original_order_id in orders
    assert len(orders) > 1  # the mutated order too, though its number may have changed
    pages = [f"/orders/{order.id}" for order in orders.values()]
    for path in ("/api/v1/orders", "/orders", *pages, "/orders/export.xlsx"):
        client = merchant.api if path.startswith("/api") else merchant.client
        assert client.get(path).status_code == 200
