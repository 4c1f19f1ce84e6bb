from datetime import timedelta

import pytest

from app.core import clock
from app.core.formats import format_duration, format_relative_time


@pytest.mark.parametrize(
    ("minutes", "expected"),
    [
        (0.75, "45 seconds"),
        (1, "1 minute"),
        (2.5, "2 min 30 s"),
        (44.8, "45 minutes"),
        (59.9, "1 hour"),
        (91, "1 h 31 min"),
        (149, "2 h 29 min"),
        (24 * 60, "24 hours"),
        (51 * 60 + 10, "2 days 3 h"),
        (14 * 24 * 60, "14 days"),
    ],
)
def test_it_formats_a_duration_with_up_to_two_units(app, minutes, expected):
    assert format_duration(timedelta(minutes=minutes)) == expected


@pytest.mark.parametrize(
    ("seconds", "expected"),
    [
        (-30, "in under a minute"),
        (59, "just now"),
        (88, "1 minute ago"),
        (80 * 60, "80 minutes ago"),
    ],
)
def test_a_relative_time_never_counts_seconds(app, time_machine, seconds, expected):
    time_machine.move_to(clock.now(), tick=False)
    assert format_relative_time(clock.now() - timedelta(seconds=seconds)) == expected
