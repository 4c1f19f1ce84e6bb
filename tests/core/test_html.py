"""The resource limits of the HTML parser."""

import subprocess
import sys

import pytest

from app.core.html import HtmlTooComplexError, parse_html

FORMATTING = "".join(f"<b id={n}>" for n in range(6000))
PATHOLOGICAL_PAGES = {
    "plain nesting": "<div>" * 100_000,
    "end tags that close nothing": "<div></x>" * 100_000,
    "end tags in comments": "<div><!--</div>-->" * 100_000,
    "depth that is cheap to parse and expensive to search": "<span>" * 100_000,
    "formatting that is reopened in each paragraph": f"<p>{FORMATTING}" + "<p>x" * 6000,
    "too many attributes": "<a " + " ".join(f"a{n}" for n in range(150_000)) + ">",
}


@pytest.mark.parametrize("page_name", PATHOLOGICAL_PAGES)
def test_it_rejects_a_page_that_would_stall_the_parser(page_name):
    with pytest.raises(HtmlTooComplexError):
        parse_html(PATHOLOGICAL_PAGES[page_name])


def test_it_parses_a_large_malformed_page_after_a_rejection():
    with pytest.raises(HtmlTooComplexError):
        parse_html(PATHOLOGICAL_PAGES["plain nesting"])
    card = "<li><div class=card><a href=/p><img src=a.jpg>Caneca de cerâmica</a><p>R$ 49,90</div>"
    tree = parse_html("<div>" * 30 + "<ul>" + card * 5000)
    assert [link.text() for link in tree.css(".card a")] == ["Caneca de cerâmica"] * 5000


def test_the_parser_process_is_reaped_at_exit():
    code = "from app.core.html import parse_html; parse_html('<p>' * 2000)"
    result = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
