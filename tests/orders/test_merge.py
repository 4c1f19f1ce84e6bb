"""Grouping and merging of order versions."""

from datetime import timedelta, timezone
from itertools import permutations

import pytest

from app.orders.merge import MAX_VERSIONS, compact_versions, group_versions, merge_versions
from app.platforms.types import Address, Buyer, OrderStatus, Shipment
from tests.support.orders import NOON, build_order_version


def merge_all(*versions):
    """Merge `versions`, asserting that every arrival order gives the same result."""
    results = {
        tuple(merge_versions(g) for g in sorted(group_versions(arrival), key=lambda g: g.number))
        for arrival in permutations(versions)
    }
    assert len(results) == 1
    return results.pop()


def get_history(*versions):
    [(order, events)] = merge_all(*versions)
    assert order.status == events[-1].status
    return [
        (event.status, event.at and (event.at - NOON) // timedelta(minutes=1)) for event in events
    ]


def build_shipment(status, minute, **fields):
    at = NOON + timedelta(minutes=minute)
    return Shipment(occurred_at=at, status=OrderStatus(status), original_status=status, **fields)


def test_it_keeps_one_row_for_each_real_change():
    events = [("pending_payment", 0), ("ready_to_ship", 1), ("ready_to_ship", 2), ("shipped", 3)]
    assert get_history(*(build_order_version("1", *event) for event in events)) == [
        ("pending_payment", 0),
        ("ready_to_ship", 1),
        ("shipped", 3),
    ]


def test_a_dated_source_may_move_an_order_back():
    assert get_history(
        build_order_version("1", "cancelled", 0), build_order_version("1", "ready_to_ship", 1)
    )[-1] == (
        "ready_to_ship",
        1,
    )


def test_a_tie_goes_to_the_further_status_then_to_the_larger_refund():
    [(order, _)] = merge_all(
        build_order_version("1", "ready_to_ship", total_cents=1),
        build_order_version("1", "shipped", total_cents=2, refunded_cents=0),
        build_order_version("1", "shipped", total_cents=3, refunded_cents=1),
    )
    assert (order.status, order.total_cents) == ("shipped", 3)


def test_one_instant_in_two_zones_is_one_version():
    beijing = NOON.astimezone(timezone(timedelta(hours=8)))
    assert (
        len(
            group_versions([build_order_version(), build_order_version(occurred_at=beijing)])[
                0
            ].own_versions
        )
        == 1
    )


def test_a_missing_or_masked_value_comes_from_the_newest_version_that_had_it():
    [(order, _)] = merge_all(
        build_order_version(
            minute=0, buyer=Buyer(name="Ana", email="ana@example.com"), fees_cents=1
        ),
        build_order_version(minute=1, buyer=Buyer(name="Ana Lima"), fees_cents=0),
        build_order_version(
            minute=2, buyer=Buyer(name="A******a", email=""), total_cents=None, items=()
        ),
    )
    assert order.buyer == Buyer(name="Ana Lima", email="ana@example.com")
    assert (order.total_cents, order.fees_cents, len(order.items)) == (5000, 0, 1)


def test_a_spreadsheet_row_only_fills_gaps():
    row = build_order_version(minute=None, total_cents=1, fees_cents=700)
    [(order, _)] = merge_all(build_order_version(), row)
    assert (order.total_cents, order.fees_cents) == (5000, 700)


@pytest.mark.parametrize(
    ("dated", "row", "expected"),
    [
        (["ready_to_ship"], "delivered", "delivered"),
        (["shipped"], "ready_to_ship", "shipped"),
        (["shipped"], "unknown", "shipped"),
        (["cancelled"], "delivered", "cancelled"),
        (["cancelled", "ready_to_ship"], "cancelled", "ready_to_ship"),
        (["cancelled", "ready_to_ship"], "delivered", "delivered"),
        (["unknown"], "ready_to_ship", "unknown"),
        (["delivered", "unknown"], "shipped", "unknown"),
        (["unknown"], "delivered", "delivered"),
    ],
)
def test_a_spreadsheet_row_only_moves_a_status_forward(dated, row, expected):
    events = [build_order_version("1", status, minute) for minute, status in enumerate(dated)]
    assert get_history(*events, build_order_version("1", row, None))[-1][0] == expected


def test_an_order_and_its_shipment_each_follow_their_own_time():
    versions = (
        build_order_version(
            minute=0, shipment=build_shipment("delivered", 30, tracking_code="NEW")
        ),
        build_order_version(
            minute=20, total_cents=7, shipment=build_shipment("shipped", 10, tracking_code="OLD")
        ),
    )
    [(order, _)] = merge_all(*versions)
    assert (order.total_cents, order.shipment.tracking_code) == (7, "NEW")
    assert get_history(*versions) == [("ready_to_ship", 0), ("shipped", 10), ("delivered", 30)]


def test_a_shipment_does_not_override_an_unpaid_or_cancelled_status():
    unpaid = build_order_version(
        "1", "pending_payment", 5, shipment=build_shipment("ready_to_ship", 1)
    )
    cancelled = build_order_version("1", "cancelled", 6, shipment=build_shipment("shipped", 9))
    assert get_history(unpaid, cancelled) == [("pending_payment", 1), ("cancelled", 6)]


def test_each_unknown_status_is_retained():
    words = [build_order_version("1", "unknown", n, original_status=w) for n, w in enumerate("aab")]
    [(order, events)] = merge_all(*words)
    assert (order.original_status, [event.original_status for event in events]) == ("b", ["a", "b"])


def test_an_alias_leads_to_its_order():
    [(order, _)] = merge_all(
        build_order_version("1", aliases=("77",)), build_order_version("77", "shipped", None)
    )
    assert (order.original_order_id, order.status) == ("1", "shipped")


def test_one_orders_alias_may_be_another_orders_number():
    orders = merge_all(
        build_order_version("1", aliases=("2",)),
        build_order_version("2", aliases=("3",)),
        build_order_version("2"),
    )
    assert [order.original_order_id for order, _ in orders] == ["1", "2"]


def test_a_row_under_a_pack_id_is_the_packs_only_order():
    [(order, _)] = merge_all(
        build_order_version("1", pack_id="9"), build_order_version("9", "delivered", None)
    )
    assert (order.original_order_id, order.status) == ("1", "delivered")


def test_the_orders_of_one_pack_stay_apart_and_share_only_its_buyer():
    cart = build_order_version(
        "9", "delivered", None, total_cents=9000, address=Address(city="Recife")
    )
    orders = merge_all(
        build_order_version("1", pack_id="9"),
        build_order_version("2", pack_id="9", total_cents=None),
        cart,
    )
    assert [(o.total_cents, o.status, o.address.city) for o, _ in orders] == [
        (5000, "ready_to_ship", "Recife"),
        (None, "ready_to_ship", "Recife"),
    ]


def test_duplicates_with_new_timestamps_are_compacted():
    repeats = [
        build_order_version("1", "shipped" if n > 99 else "ready_to_ship", n) for n in range(300)
    ]
    kept = compact_versions(repeats)
    assert len(kept) < MAX_VERSIONS
    assert merge_versions(group_versions(kept)[0]) == merge_versions(group_versions(repeats)[0])
