"""Extracts store names and URLs from pasted text. Pure."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import urlsplit

from app.core.text import fold_text, to_single_line

MAX_NAME_LENGTH = 100

_INVISIBLE_PATTERN = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
_TOKEN_PATTERN = re.compile(r"""[^\s,;|"'“”‘’<>()\[\]]+""")
_CELL_SEPARATOR_PATTERN = re.compile(r"[\t,;|]")
_SCHEME_PATTERN = re.compile(r"^h?t{1,3}p(s?)(?::/*|/+)", re.IGNORECASE)
_HOST_PATTERN = re.compile(r"(?:[\w-]{1,63}\.){1,9}(?:[^\W\d_]{2,24}|xn--[\w-]+)(?::\d+)?")
_IP_HOST_PATTERN = re.compile(r"(?:\d{1,3}(?:\.\d{1,3}){3}|localhost):\d+")
# What remains of "loja,com.br" or "loja com.br".
_PUBLIC_SUFFIX_PATTERN = re.compile(r"(?:www\.)?(?:com|net|org)\.[a-z]{2}")
_LIST_MARKER_PATTERN = re.compile(r"^[\s*•·>)\]-]*(?:\d{1,3}\s?[.)-]\s+)?")
_NAME_PUNCTUATION = ' -\u2013\u2014:=*•·"“”'
_CREDENTIALS_PATTERN = re.compile(r"(?<=://)[^\s/]*@")
_HEADING_PATTERN = re.compile(
    r"(?:\W*\b(?:nome|name|lojas?|shops?|stores?|sites?|website|url|link|endereco|address|dominio"
    r"|domain|clientes?|client|plataforma|platform|e-?mail|telefone|phone|da|do|de)\b)+\W*"
)
_THIRD_PARTY_DOMAINS = (
    *("instagram.com", "facebook.com", "tiktok.com", "youtube.com", "wa.me", "whatsapp.com"),
    *("linktr.ee", "docs.google.com", "mercadolivre.com.br", "shopee.com.br", "amazon.com.br"),
    *("shein.com", "magazineluiza.com.br", "americanas.com.br", "elo7.com.br", "olx.com.br"),
)


class ParsedEntry(NamedTuple):
    line_number: int
    name: str  # the line's text if `url` is empty
    url: str


def parse_store_list(text: str) -> Iterator[ParsedEntry]:
    """Yield an entry for each URL, and one with no URL for any other line that has a word."""
    for line_number, line in enumerate(_INVISIBLE_PATTERN.sub("", text).splitlines(), 1):
        if entries := [ParsedEntry(line_number, *pair) for pair in _parse_line(line)]:
            yield from entries
        elif any(map(str.isalnum, line)):
            line_text = to_single_line(_CREDENTIALS_PATTERN.sub("", line), MAX_NAME_LENGTH)
            yield ParsedEntry(line_number, line_text, "")


def is_heading(line: str) -> bool:
    return _HEADING_PATTERN.fullmatch(fold_text(line)) is not None


def is_third_party_url(normalized_url: str) -> bool:
    """Whether it is on a marketplace or a social network, which the user cannot own."""
    host = f".{urlsplit(normalized_url).hostname}"
    return host.endswith(tuple(f".{domain}" for domain in _THIRD_PARTY_DOMAINS))


def _parse_line(line: str) -> Iterator[tuple[str, str]]:
    """Yield `(name, url)` pairs. Names precede their URLs, unless the line starts with a URL."""
    matches = [
        (token, url) for token in _TOKEN_PATTERN.finditer(line) if (url := _extract_url(token[0]))
    ]
    matches = [match for match in matches if not _is_dotted_name(match[1])] or matches
    boundaries = [0, *(index for token, _ in matches for index in token.span()), len(line)]
    names = [_extract_name(line[start:end]) for start, end in list(pairwise(boundaries))[::2]]
    urls = [url for _, url in matches]
    yield from zip(names[:-1] if names[0] else names[1:], urls, strict=True)


def _extract_url(token: str) -> str | None:
    url = _SCHEME_PATTERN.sub(
        lambda match: f"http{match[1].lower()}://", token.lstrip("-*•:=").rstrip(".:!?*")
    )
    has_scheme = url.startswith(("http://", "https://"))
    host = re.split(r"[/?#]", url.partition("://")[2] if has_scheme else url, maxsplit=1)[0]
    if "@" in host or _PUBLIC_SUFFIX_PATTERN.fullmatch(host.lower()):
        return None
    is_host = _HOST_PATTERN.fullmatch(host) or _IP_HOST_PATTERN.fullmatch(host)
    is_truncated = re.fullmatch(r"www\.[^.]+", host.lower())
    return url if is_host and not is_truncated else None


def _is_dotted_name(url: str) -> bool:
    """Whether it looks like "Dr.Pet", which is a name when its line has another URL."""
    has_url_marker = re.search(r"/|^www\.|\.(?:com|br)$", url.lower())
    return not has_url_marker and not url.islower()


def _extract_name(text: str) -> str:
    """Return the first cell that has a letter and is no email address."""
    for cell in _CELL_SEPARATOR_PATTERN.split(text):
        name = _LIST_MARKER_PATTERN.sub("", cell.strip())
        name = name.strip(_NAME_PUNCTUATION).removesuffix("->").rstrip(f"([<{_NAME_PUNCTUATION}")
        if name.startswith(("(", "[")) and name.endswith((")", "]")):
            name = name[1:-1]
        is_conjunction = name.lower() in ("e", "and")
        if any(map(str.isalpha, name)) and "@" not in name and not is_conjunction:
            return to_single_line(name, MAX_NAME_LENGTH)
    return ""
