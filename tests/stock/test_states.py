"""The item state machine, driven through `compare_levels`."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from app.stock.comparison import compare_levels
from app.stock.queries import RuleSet
from app.stock.states import State, StockChange
from tests.support.stock import build_stock_level

START = datetime(2031, 3, 12, tzinfo=UTC)
ABSENT = "gone"


def apply_quantities(quantities, threshold=5, watched=True, hours=1, **fields):
    """Return `(row, change)` after each fetch of one SKU."""
    rules, stored, steps = RuleSet(threshold, {"a": (None, watched)}), {}, []
    for number, quantity in enumerate(quantities):
        levels = [] if quantity == ABSENT else [build_stock_level("A", quantity, **fields)]
        now = START + timedelta(hours=hours * number)
        diff = compare_levels(1, stored.values(), levels, rules, now)
        stored = {} if diff.removed_keys else stored | {row.key: row for row in diff.changed_rows}
        steps.append((stored.get("A"), next((change for _, change in diff.changes), None)))
    return steps


def format_transitions(*args, **kwargs):
    steps = apply_quantities(*args, **kwargs)
    return " ".join(f"{row and row.state}{f':{change}' if change else ''}" for row, change in steps)


@pytest.mark.parametrize(
    ("quantities", "expected"),
    [
        ([9, 5, 4, 0, 0, 9, 8], "normal low:worse low out:worse out recovered:back recovered"),
        ([0, 0, 9, 0], "out out recovered out:worse"),
        ([2, 1, 0, 2, 9], "low low out:worse low:back recovered:eased"),
        ([9, 3, 9], "normal low:worse recovered:eased"),
        ([None, None, 9, None], "normal normal normal normal"),
        (
            [9, ABSENT, 9, ABSENT, ABSENT, 9],
            "normal normal normal normal missing:worse recovered:back",
        ),
        ([9, -2], "normal out:worse"),
    ],
)
def test_it_reports_only_transitions(quantities, expected):
    assert format_transitions(quantities) == expected


def test_recovered_becomes_normal_after_a_day():
    assert format_transitions([0, 9, 9, 9], hours=13) == "out recovered recovered normal"


def test_it_deletes_an_item_missing_for_a_week():
    assert (
        format_transitions([9, ABSENT, ABSENT, ABSENT], hours=24 * 7)
        == "normal normal missing:worse None"
    )


def test_it_reports_no_change_for_a_paused_listing():
    assert format_transitions([9, 0, 9], on_sale=False) == "normal out recovered"


def test_it_does_not_call_a_backordered_product_out_of_stock():
    assert format_transitions([9, 0, -3], in_stock=True) == "normal normal normal"


def test_a_sku_relisted_under_another_key_is_not_missing():
    rules = RuleSet(5, {})
    stored = compare_levels(
        1, [], [build_stock_level("A", 9, key="old")], rules, START
    ).changed_rows
    stored = compare_levels(
        1, stored, [build_stock_level("A", 9, key="new")], rules, START
    ).changed_rows
    diff = compare_levels(1, stored, [build_stock_level("A", 9, key="new")], rules, START)
    assert (diff.removed_keys, diff.changes) == (["old"], [])


@pytest.mark.parametrize("seed", range(5))
def test_invariants_are_true_for_random_histories(seed):
    rng = random.Random(seed)
    for _ in range(200):
        threshold, watched = rng.choice([0, 1, 5]), rng.random() < 0.8
        quantities = [rng.choice([0, 3, 9]), *rng.choices([ABSENT, None, -1, 0, 1, 5, 6, 40], k=20)]
        steps = apply_quantities(quantities, threshold, watched, hours=rng.choice([1, 7]))
        assert steps[0][1] is None
        for n in range(1, len(quantities)):
            (before, _), (after, change), quantity = steps[n - 1], steps[n], quantities[n]
            has_changed = after.state != before.state
            assert has_changed or (change is None and after.since == before.since)
            assert watched or not (change or after.alerted)
            assert (after.state is State.MISSING) == (quantity == quantities[n - 1] == ABSENT)
            if quantity != ABSENT:
                counted = quantity is not None
                assert (after.state is State.OUT) == (counted and quantity <= 0)
                assert (after.state is State.LOW) == (counted and 0 < quantity <= threshold)
            if watched and has_changed and after.state in (State.OUT, State.MISSING):
                assert change is StockChange.WORSENED
            # An improvement is reported if and only if the item had been alerted.
            assert (change in (StockChange.RESTOCKED, StockChange.NO_LONGER_LOW)) == (
                before.alerted and has_changed and after.state not in (State.OUT, State.MISSING)
            )
            if before.alerted:
                assert after.alerted == (after.state in (State.LOW, State.OUT, State.MISSING))
            assert change is StockChange.WORSENED or after.alerted <= before.alerted
