"""Finds a keyword in a page's visible text, ignoring case, accents, typography and whitespace.

`search_tree` defines the result. Parsing costs more than fetching, so `search_source` first tries
to reach the same result by byte searches.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from html.entities import codepoint2name
from itertools import islice, product

from selectolax.lexbor import LexborHTMLParser

from app.core.byte_search import find_bytes, iter_offsets
from app.core.html import detach_tree
from app.core.http.probe_types import ProbeResponse
from app.core.text import fold_text
from app.monitoring.rules.absence import is_text_absent
from app.monitoring.rules.text import (
    ASCII_BY_TYPOGRAPHY,
    INVISIBLE_TAGS,
    decode_body,
    fold_to_ascii,
    list_visible_texts,
    normalize_text,
)

# What opens or closes a comment or an invisible element. The group is the element's name.
_DELIMITER_PATTERN = re.compile(
    rb"<!--(?:-?>)?|-->|</?(%s)(?=[\s>/])" % "|".join(INVISIBLE_TAGS).encode(), re.IGNORECASE
)
# The start of each match of that pattern, in every mix of cases.
_DELIMITER_PREFIXES = tuple(
    {
        "".join(characters).encode()
        for prefix in (
            "<!--",
            "-->",
            *(f"<{slash}{name[:2]}" for name in INVISIBLE_TAGS for slash in ("", "/")),
        )
        for characters in product(*zip(prefix, prefix.upper(), strict=True))
    }
)
_MARKUP_CONTAINERS = (b"template", b"noscript")  # the others contain only text
_MAX_NEEDLE_BYTES = 32  # `find_bytes` caches an automaton that grows with its needle
_MAX_ATTRIBUTE_BYTES = 4000
_TAG_PATTERN = re.compile(rb"""<(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")
_INPUT_BUTTON_PATTERN = re.compile(rb'''<input(?=\s)[^>]*?\stype="(?:submit|button|reset)"''')
_VALUE_ATTRIBUTE_PATTERN = re.compile(rb'\svalue="([^"]*)"')
# Themes put tags between words, and between the parts of a price.
_TOKEN_PATTERN = re.compile(r"\w+|\S")
# Printable ASCII, except what `fold_to_ascii` does not preserve and `is_text_absent` reserves.
_LITERAL_PATTERN = re.compile(r"[^\x00-\x20\x7f-\U0010ffff?<>&\[\]-]+")
_MAX_VARIANTS = 10
_MAX_FRAGMENTS, _FRAGMENT_BYTES = 20, 300
_MAX_CACHED_VARIANTS = 100_000
# Optional whitespace, or the tags of elements whose content is visible.
_TOKEN_SEPARATOR_PATTERN = (
    rb"(?:\s++|&nbsp;|\xc2\xa0"
    rb"|</?(?:a|b|i|u|p|br|em|li|bdi|div|sup|span|small|strong|button|h[1-6])"
    rb"""(?:[\s/](?:[^<>"']|"[^<"]{0,300}+"){0,300}+)?>){0,40}+"""
)

# The variant that last matched, by URL and keyword: much cheaper than searching for all.
_variant_cache: dict[tuple[str, str], bytes] = {}


def search_source(page: ProbeResponse, keyword: str) -> bool | None:
    """Return whether `keyword` is visible, or None if only `search_tree` can decide."""
    key, has_markup = (page.url, keyword), not set(keyword).isdisjoint("<>&")
    if not has_markup and _has_visible_bytes(page.body, _variant_cache.get(key, keyword.encode())):
        return True
    if is_text_absent(decode_body(page), _select_literal(keyword)):
        return False
    for variant in () if has_markup else _iter_keyword_variants(page, keyword):
        if variant and _has_visible_bytes(page.body, variant):
            if len(_variant_cache) > _MAX_CACHED_VARIANTS:
                _variant_cache.clear()
            _variant_cache[key] = variant
            return True
    return None


def search_tree(page: ProbeResponse, keyword: str) -> bool:
    """Return whether `keyword` is in the page's visible text or in one input button's label."""
    needle, literal = _normalize_keyword(keyword), _select_literal(keyword)
    return any(
        literal in fold_to_ascii(text)
        and (literal.decode() == needle or needle in _normalize_keyword(text))
        for text in list_visible_texts(detach_tree(page))
    )


def _normalize_keyword(text: str) -> str:
    return normalize_text(text).replace(" ", "")


def _select_literal(keyword: str) -> bytes:
    """Return the longest part of `keyword` that `fold_to_ascii` keeps in any text that has it."""
    parts: list[str] = _LITERAL_PATTERN.findall(_normalize_keyword(keyword))
    return max(parts, key=len, default="").encode()


def _has_visible_bytes(html: bytes, word: bytes) -> bool:
    """Whether these very bytes stand outside every tag, script and comment."""
    if (first_offset := find_bytes(html, word[:_MAX_NEEDLE_BYTES])) < 0:
        return False
    for scanned, span_end in _iter_visible_spans(html):
        while (match_offset := html.find(word, max(scanned, first_offset), span_end)) >= 0:
            if (scanned := _find_markup_end(html, scanned, match_offset)) <= match_offset:
                return scanned >= 0
            if _is_button_label(html, match_offset, match_offset + len(word)):
                return True
    return False


def _iter_visible_spans(html: bytes) -> Iterator[tuple[int, int]]:
    """Yield the spans outside comments and invisible elements, until a parser is needed."""
    start, open_names = 0, list[bytes]()  # a comment's name is empty
    for offset in iter_offsets(html, _DELIMITER_PREFIXES):
        if not (delimiter := _DELIMITER_PATTERN.match(html, offset)):
            continue
        name = (delimiter[1] or b"").lower()
        if delimiter[0].startswith((b"</", b"-->", b"<!-->", b"<!--->")):
            if open_names and open_names[-1] == name:
                open_names.pop()
                start = offset if name else delimiter.end()
        elif not open_names:
            yield start, offset
            open_names.append(name)
        elif open_names[-1] in _MARKUP_CONTAINERS:
            open_names.append(name)
        elif open_names[-1] == name:
            return  # a script within a script may move its end
    if not open_names:
        yield start, len(html)


def _is_button_label(html: bytes, start: int, end: int) -> bool:
    """Whether `html[start:end]`, which is inside a tag, is in the label of an input button."""
    tag = _TAG_PATTERN.match(html, html.rfind(b"<", 0, start))
    if not tag or not _INPUT_BUTTON_PATTERN.match(tag[0]):
        return False
    label = _VALUE_ATTRIBUTE_PATTERN.search(html, *tag.span())
    return label is not None and label.start(1) <= start and end <= label.end(1)


def _find_markup_end(html: bytes, since: int, position: int) -> int:
    """Return where the last tag before `position` ends, or -1 if that needs a parser."""
    start = html.rfind(b"<", since, position)
    if start < 0:
        return since
    tag = _TAG_PATTERN.match(html, start)
    # Markup inside an attribute, such as a tooltip's, comes after an unclosed quote.
    for quote in (b'"', b"'"):
        opened = html.rfind(b"=" + quote, max(since, start - _MAX_ATTRIBUTE_BYTES), start)
        if opened >= 0 and html.find(quote, opened + 2) > start:
            return -1
    return tag.end() if tag else -1


def _iter_keyword_variants(page: ProbeResponse, keyword: str) -> Iterator[bytes]:
    """Yield byte strings of the page that encode `keyword`, visible or not."""
    matches = _compile_variant_pattern(keyword).finditer(page.body)
    yield from (match[0] for match in islice(matches, _MAX_VARIANTS))
    yield from _iter_keyword_fragments(page, keyword)


def _iter_keyword_fragments(page: ProbeResponse, keyword: str) -> Iterator[bytes]:
    """Yield short slices that start with the keyword's first word and, once parsed, contain it."""
    words = normalize_text(keyword).split()
    if len(words) < 2:
        return
    # The longest word is probably the rarest, so the first is sought only just before it.
    anchors = _compile_variant_pattern(max(words, key=len)).finditer(page.body)
    matches = (
        match
        for anchor in islice(anchors, _MAX_FRAGMENTS)
        for match in _compile_variant_pattern(words[0]).finditer(
            page.body, max(0, anchor.start() - _FRAGMENT_BYTES // 2), anchor.end()
        )
    )
    for match in islice(matches, _MAX_FRAGMENTS):
        fragment = page.body[match.start() : match.start() + _FRAGMENT_BYTES]
        fragment = _DELIMITER_PATTERN.split(fragment, maxsplit=1)[0]
        texts = list_visible_texts(LexborHTMLParser(decode_body(page, fragment)))
        if texts and _normalize_keyword(texts[0]).startswith("".join(words)):
            yield fragment


@lru_cache(4096)
def _compile_variant_pattern(keyword: str) -> re.Pattern[bytes]:
    return re.compile(
        _TOKEN_SEPARATOR_PATTERN.join(
            b"".join(map(_build_character_pattern, token))
            for token in _TOKEN_PATTERN.findall(normalize_text(keyword))
        )
    )


def _build_character_pattern(folded_character: str) -> bytes:
    forms = _build_latin_variants().get(folded_character, [folded_character])
    return b"(?:%s)" % b"|".join(re.escape(form.encode()) for form in forms)


@cache
def _build_latin_variants() -> dict[str, list[str]]:
    forms: dict[str, list[str]] = defaultdict(list)
    for character in filter(str.isalpha, map(chr, range(256))):
        entity = codepoint2name.get(ord(character))
        forms[fold_text(character)] += [character, f"&{entity};"] if entity else [character]
    for character, plain in ASCII_BY_TYPOGRAPHY.items():
        entity = codepoint2name.get(ord(character), f"#x{ord(character):x}")
        forms[plain] += [character, f"&#{ord(character)};", f"&{entity};"]
    forms["'"] += ["'", "&#39;", "&#039;", "&#x27;", "&apos;"]
    forms['"'] += ['"', "&quot;"]
    forms["-"].append("-")
    return forms
