"""The sync converges despite API errors and lost, duplicated or reordered webhooks."""

import random
from datetime import timedelta

from app.core import clock
from app.demo.simulators.marketplaces.base import CATALOG, Line
from app.platforms.registry import ADAPTERS
from tests.support.marketplaces import (
    connect_marketplace,
    get_orders_by_number,
    on_every_marketplace,
)

EXPECTED_STATUSES = {
    "unpaid": "pending_payment",
    "paid": "ready_to_ship",
    "packed": "waiting_pickup",
    "shipped": "shipped",
    "delivered": "delivered",
    "cancelled": "cancelled",
    "returned": "returned",
}
STATE_TRANSITIONS = {
    "unpaid": ["paid", "cancelled"],
    "paid": ["packed", "packed", "cancelled"],
    "packed": ["shipped"],
    "shipped": ["delivered", "returned"],
}


def create_random_sale(simulator, rng, **details):
    lines = [
        Line(product, rng.randint(1, 3), rng.choice([0, 333]), bundle=rng.random() < 0.2)
        for product in rng.sample(CATALOG, rng.choice([1, 1, 2]))
    ]
    return simulator.create_sale(*lines, voucher=rng.choice([0, 500]), **details)


@on_every_marketplace
def test_it_converges_on_the_simulators_orders_through_every_fault(
    merchant, marketplace_simulator, sync, monkeypatch
):
    rng, adapter = random.Random(7), ADAPTERS[marketplace_simulator.slug]
    assert adapter.backfill_period == timedelta(days=90)
    # Two full windows and a partial one. More would only repeat the same requests.
    period = adapter.max_window * 2.5
    monkeypatch.setattr(adapter, "backfill_period", period)
    for share, stage in [(0.98, "delivered"), (0.5, "cancelled"), (0.3, "returned"), (0.1, "paid")]:
        create_random_sale(marketplace_simulator, rng, stage=stage, at=clock.now() - period * share)
    marketplace_simulator.outbox.clear()
    connection = connect_marketplace(merchant, marketplace_simulator)
    marketplace_simulator.failure_rate = 0.15

    for _ in range(3):
        for sale in marketplace_simulator.list_sales():
            if sale.stage in STATE_TRANSITIONS and rng.random() < 0.7:
                marketplace_simulator.advance_sale(sale, rng.choice(STATE_TRANSITIONS[sale.stage]))
        for stage in ("unpaid", "paid"):
            create_random_sale(marketplace_simulator, rng, stage=stage)
        assert set(marketplace_simulator.deliver_webhooks(drop=0.4, repeat=0.4, reorder=True)) <= {
            200
        }
        sync(seconds=10)
        marketplace_simulator.expire_tokens()
    marketplace_simulator.failure_rate = 0
    sync.skip(hours=7)
    sync()

    stored_orders = {
        number: (order.status, order.total_cents, sum(item.quantity for item in order.items))
        for number, order in get_orders_by_number().items()
    }
    assert stored_orders == {
        sale.id: (
            EXPECTED_STATUSES[sale.stage],
            sale.total,
            sum(line.quantity for line in sale.lines),
        )
        for sale in marketplace_simulator.list_sales()
    }
    assert (connection.status, connection.backfill_percent) == ("active", None)
