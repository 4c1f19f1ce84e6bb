"""The best sellers equal a recount, whether or not products are skipped by their upper bound."""

import random
from collections import Counter
from datetime import timedelta

import pytest

from app.orders.queries import products
from app.orders.queries.filters import to_local_date
from app.platforms.types import Item, Marketplace
from tests.support.orders import NOON, build_order_version, save_orders

LIMIT = 3


def build_random_order(rng, number):
    """Include discounts, ties, products without a SKU, and SKUs with several titles."""
    product = int(rng.random() ** 3 * 30)
    item = Item(
        title=f"Product {product}" + (rng.choice("ab") if product % 3 else ""),
        sku=f"SKU-{product}" if product % 3 else None,
        quantity=1,
        unit_price_cents=rng.choice([100, 100, 100, -200]),
    )
    return build_order_version(
        str(number),
        marketplace=rng.choice([Marketplace.SHOPEE, Marketplace.SHEIN]),
        placed_at=NOON - timedelta(days=rng.randrange(400)),
        items=(item,),
    )


@pytest.mark.parametrize("max_candidates", [12, 200])
def test_it_equals_a_recount_for_any_period_and_source(merchant, monkeypatch, max_candidates):
    monkeypatch.setattr(products, "_MAX_CANDIDATES", max_candidates)
    rng, today = random.Random(max_candidates), to_local_date(NOON)
    orders = [build_random_order(rng, number) for number in range(300)]
    save_orders(*orders)
    for _ in range(20):
        first, last = sorted(today - timedelta(days=rng.randrange(-150, 550)) for _ in range(2))
        source, amounts = rng.choice([None, "shopee"]), Counter()
        for order in orders:
            if first <= to_local_date(order.placed_at) <= last and source in (
                None,
                order.marketplace,
            ):
                amounts[order.items[0].sku or order.items[0].title] += order.items[
                    0
                ].unit_price_cents
        summed, pruned = (
            products.query_top_products(first, last, None, source, LIMIT, order_count)
            for order_count in (0, products.MIN_ORDERS_TO_PRUNE)
        )
        assert pruned == summed
        assert [p.cents for p in pruned] == sorted(amounts.values(), reverse=True)[:LIMIT]
        assert all(amounts[p.sku or p.title] == p.cents for p in pruned)
