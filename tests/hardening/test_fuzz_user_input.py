"""Any user input is either normalized idempotently or rejected."""

from contextlib import suppress
from urllib.parse import urljoin, urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.accounts.credentials import normalize_email
from app.alerts.channels.phone_numbers import parse_mobile
from app.core.errors import ServiceError
from app.core.forms import parse_postcode
from app.core.money import MAX_CENTS, parse_cents
from app.core.urls import normalize_url, sanitize_redirect_path

EDGE_CASE_STRINGS = [
    "\x00",
    "\ud800",
    "\n",
    "\t",
    " ",
    "\xa0",
    "\\",
    "％",
    "９",
    "٣",
    "²",
    "ß",
    "ç",
    "。",
    "9" * 5000,
]
HYPOTHESIS_SETTINGS = settings(max_examples=100)


def build_text_strategy(*pieces):
    middle = st.lists(st.sampled_from([*pieces, *EDGE_CASE_STRINGS]), max_size=5).map("".join)
    return st.tuples(st.sampled_from(pieces), middle, st.sampled_from(pieces)).map("".join)


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (
            normalize_url,
            build_text_strategy(
                "https://", "loja.example", "[::1]", "xn--", ":80", "%", "%2F", *"/.:@?#[]"
            ),
        ),
        (
            normalize_email,
            build_text_strategy("Ana", "@Loja.example", "ana@loja.example", "xn--", *'@."<,+'),
        ),
        (
            parse_mobile,
            build_text_strategy("(11) ", "91234-5678", "+55", "1234", "00", "x", *"+-#;"),
        ),
        (parse_postcode, build_text_strategy("01310", "100", "-100", ".")),
    ],
)
@HYPOTHESIS_SETTINGS
@given(data=st.data())
def test_it_gives_an_address_one_plain_form(app, parse, texts, data):
    error_type = ValueError if parse is parse_postcode else ServiceError
    try:
        plain = parse(data.draw(texts))
    except error_type:
        return
    assert plain.isascii()
    assert plain.isprintable()
    assert " " not in plain
    assert parse(plain) == plain


@HYPOTHESIS_SETTINGS
@given(
    build_text_strategy("R$", "1", "234", "0", "1e9", "nan", *".,-+()"),
    st.sampled_from([None, ",", "."]),
)
def test_amount_is_in_range_or_rejected(text, decimal_mark):
    with suppress(ValueError):
        assert abs(parse_cents(text, decimal_mark)) <= MAX_CENTS


@HYPOTHESIS_SETTINGS
@given(build_text_strategy("/", "//", "other.example", "https:", "..", "%2f", "?", "@"))
def test_it_returns_to_no_other_site(requested_path):
    as_a_browser_reads_it = sanitize_redirect_path(requested_path).replace("\\", "/")
    assert (
        urlsplit(urljoin("https://ours.example/a", as_a_browser_reads_it)).netloc == "ours.example"
    )
