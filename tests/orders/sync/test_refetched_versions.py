"""A refetched version corrects a stored one that has the same `occurred_at`."""

from datetime import UTC, datetime, timedelta
from itertools import permutations

from msgspec.structs import replace

from app.orders.merge import group_versions, merge_versions
from app.platforms.types import Marketplace, OrderStatus, OrderVersion

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def test_the_latest_fetch_wins_with_a_lower_status_total_and_refund():
    stored = OrderVersion(
        marketplace=Marketplace("shopee"),
        original_order_id="1",
        status=OrderStatus.RETURNED,
        original_status="COMPLETED",
        occurred_at=NOON,
        placed_at=NOON,
        total_cents=12000,
        refunded_cents=12000,
        currency="BRL",
    )
    first = replace(stored, refunded_cents=5000, fetched_at=NOON + timedelta(days=1))
    second = replace(
        stored,
        status=OrderStatus.DELIVERED,
        total_cents=10500,
        refunded_cents=3000,
        fetched_at=NOON + timedelta(days=2),
    )
    for versions in permutations([stored, first, second]):
        [group] = group_versions(versions)
        order = merge_versions(group).order
        assert (order.status, order.total_cents, order.refunded_cents) == ("delivered", 10500, 3000)
