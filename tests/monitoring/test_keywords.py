"""The keyword's byte searches against the parser, on seeded random markup."""

import random
from datetime import UTC, datetime, timedelta

import pytest

from app.core.html import detach_tree
from app.core.http.probe_types import ProbeResponse
from app.monitoring.kinds import page as page_kind
from app.monitoring.kinds.base import CheckTarget
from app.monitoring.rules.keywords import search_source, search_tree
from app.monitoring.rules.text import fold_to_ascii, list_visible_texts, normalize_text

MARKUP = [
    *("<b>", "</b>", "<p>", "<table>", "<tr>", "<td>", "</td>", "</table>", "<select>", "<svg>"),
    *("</svg>", "<![CDATA[", "]]>", "<!--", "-->", "<!>", "</>", "<?x>", "<xmp>", "</xmp>"),
    *("<script>a<b</script>", "<template>", "</template>", "<textarea>", "</textarea>", "</body>"),
    *('<a title="a>b<c">', "<a title='", "'>", "<", ">", "<title>x</title>", "<plaintext>"),
    *("<input type=submit value=a&notb>", '<input type="reset" value="Gr&aacute;tis é">'),
]
TEXT = [
    *"abcP1 ,$-&;[]?\n\0\x01ÁçßªĄ™½×’—\xa0\xad\u200b\u0301ﬁ𝐚я€",
    *("frete", "pix", "&amp;", "&amp", "&copy", "&notin;", "&eacute;", "&#97", "&#x42;", "&#1;"),
    *("&#0;", "&#153;", "&lt;", "&fjlig;", "&nbsp;", "&bogus;", f"&#{'0' * 50}99;"),
]


def build_page(html, encoding="utf-8"):
    headers = {"content-type": f"text/html; charset={encoding}"}
    body = html.encode(encoding, "xmlcharrefreplace")
    return ProbeResponse(url="https://loja.example/", status=200, headers=headers, body=body)


def normalize_keyword(text):
    return normalize_text(text).replace(" ", "")


def test_a_visible_keyword_is_never_reported_as_absent():
    rng, absent_count = random.Random(20), 0
    for _ in range(1500):
        pieces = (rng.choice(MARKUP if rng.random() < 0.4 else TEXT) for _ in range(16))
        page = build_page("".join(pieces), rng.choice(["utf-8", "utf-8", "cp1252", "utf-16"]))
        texts = list_visible_texts(detach_tree(page))
        text = rng.choice(texts)
        start = rng.randrange(len(text) + 1)
        for keyword in (text[start : start + rng.randint(2, 9)], "".join(rng.sample(TEXT, 2))):
            expected = any(normalize_keyword(keyword) in normalize_keyword(text) for text in texts)
            assert search_tree(page, keyword) is expected, (page.body, keyword)
            if search_source(page, keyword) is False:
                assert not expected, (page.body, keyword)
                absent_count += 1
    assert absent_count > 500


def test_an_invisible_keyword_is_never_reported_as_visible():
    names = ("script", "SCRIPT", "sTyle", "template", "noscript", "title", "iframe", "strong")
    pieces = [f"<{slash}{name}>" for name in names for slash in ("", "/")]
    pieces += ["<!--", "-->", "<!-->", "<!--->", "</scripts>", '<img alt="Pix">', *["Pix"] * 4]
    rng, visible_count = random.Random(20), 0
    for _ in range(4000):
        page = build_page("<body>" + "".join(rng.choices(pieces, k=8)))
        if search_source(page, "Pix"):
            assert search_tree(page, "Pix"), page.body
            visible_count += 1
    assert visible_count > 800


def test_fold_to_ascii_agrees_with_normalize_text():
    for code in (*range(1, 0x3400), *range(0xFB00, 0x10000), *range(0x1D400, 0x1D800)):
        text = f"a{chr(code)}b"
        assert fold_to_ascii(text) == normalize_keyword(text).encode("ascii", "replace"), hex(code)


@pytest.mark.parametrize(
    ("html", "keyword", "source_result", "expected"),
    [
        ("<p>Avise-me quando chegar", "Adicionar ao carrinho", False, False),
        ("<p>Frete</p><p>caro</p><p>Brinde grátis", "Frete grátis", False, False),
        ("<span>R$</span> <b>39</b><sup>,90</sup>", "R$39,90", True, True),
        ("<table><td>grátis</td>Frete", "Frete grátis", None, True),
        ("Frete <input type=submit value=Calcular> grátis", "Frete grátis", True, True),
        ("<script>'Comprar'</script>", "Comprar", None, False),
    ],
)
def test_byte_searches_decide_only_what_they_can_prove(html, keyword, source_result, expected):
    assert search_source(build_page(html), keyword) is source_result
    assert search_tree(build_page(html), keyword) is expected


def test_undecided_byte_searches_are_retried_after_an_hour():
    config = page_kind.PageConfig(keyword="Comprar", detect_broken_pages=False)
    target = CheckTarget("", config, datetime(2026, 3, 2, tzinfo=UTC), page_kind.PageState())

    def run_check(html, elapsed_minutes):
        target.now += timedelta(minutes=elapsed_minutes)
        next(probe := page_kind.check_page(target))
        with pytest.raises(StopIteration) as stop:
            probe.send(build_page(html))
        return stop.value.value.reason.name, target.state.needs_parse(int(target.now.timestamp()))

    assert run_check("<!-- Comprar -->", 0) == ("keyword_missing", True)
    assert run_check("<p>Comprar", 59) == ("ok", True)
    assert run_check("<p>Comprar", 1) == ("ok", False)
    assert run_check("<p>Esgotado", 1) == ("keyword_missing", False)
