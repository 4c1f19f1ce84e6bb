"""Axes and paths of charts."""

import random

from app.core.charts import MAX_Y_INTERVALS, Chart, Series, compute_y_ticks


def test_y_ticks_are_round_and_cover_the_maximum():
    assert compute_y_ticks(0) == [0, 1]
    assert compute_y_ticks(1234) == [0, 500, 1000, 1500]
    generator = random.Random(19)
    for maximum in (10 ** generator.uniform(-1, 12) for _ in range(500)):
        ticks = compute_y_ticks(maximum)
        assert ticks[-2] < maximum <= ticks[-1] and len(ticks) <= MAX_Y_INTERVALS + 1
        assert str(ticks[1]).rstrip("0") in ("1", "2", "5")


def test_bars_stack_and_lines_have_gaps():
    labels = ["a", "b", "c"]
    series = [
        Series("first", [1, 0, 2], labels, "bar"),
        Series("second", [1, None, 2], labels, "bar"),
        Series("line", [4, None, 0], labels),
    ]
    chart = Chart(labels, labels, series)
    assert chart.y_ticks == [0, 1, 2, 3, 4]
    assert chart.build_path(1) == "M0.15 75.0V50.0h.7V75.0zM2.15 50.0V0.0h.7V50.0z"
    assert chart.build_path(2) == "M0.5 0.0h0M2.5 100.0h0"
    assert [label for _, label, _ in chart.build_tooltips()[1][1]] == ["first"]
