"""The shared table and source mark macros."""

import pytest
from flask import render_template_string
from selectolax.lexbor import LexborHTMLParser

from app.platforms.installed import PLATFORMS

TABLE = """
{% set columns = [{"label": "Name", "sort": "name"}, {"label": "Total", "sort": "-total"}] %}
{% call(item, cell) ui.data_table(columns, ["<b>"], "Items", sort, "selection") %}
  {{ cell(none, 7, item) }}{{ cell(0, item) }}{% call cell(1) %}0{% endcall %}
{% endcall %}
"""


@pytest.mark.parametrize(
    ("sort", "expected_states", "expected_sorts"),
    [
        (None, [None, None], ["name", "-total"]),
        ("name", ["ascending", None], ["-name", "-total"]),
        ("-total", [None, "descending"], ["name", "total"]),
    ],
)
def test_heading_toggles_sort_and_resets_page(app, sort, expected_states, expected_sorts):
    with app.test_request_context("/items?q=x&page=3&cursor=y"):
        page = LexborHTMLParser(render_template_string(TABLE, sort=sort))
    assert [th.attributes.get("aria-sort") for th in page.css("th")] == expected_states
    assert [link.attributes["href"] for link in page.css("th a")] == [
        f"/items?q=x&sort={value}" for value in expected_sorts
    ]
    assert [td.text() for td in page.css("tbody td")] == ["", "<b>", "0"]
    assert page.css_first("tbody [form=selection]").attributes["value"] == "7"


def compute_luminance(color):
    channels = [byte / 255 for byte in bytes.fromhex(color[1:])]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def test_source_marks_are_distinct_and_meet_wcag_contrast():
    marks = [platform.mark for platform in PLATFORMS.values() if platform.mark.initials]
    assert len({mark.initials for mark in marks}) == len(marks) > 0
    for mark in marks:
        darker, lighter = sorted(map(compute_luminance, (mark.background, mark.foreground)))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, mark
