"""A lazily parsed storefront page, and helpers for its links and text."""

import re
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from html import unescape
from urllib.parse import urljoin, urlsplit

from requests.utils import requote_uri
from selectolax.lexbor import LexborHTMLParser
from w3lib.html import remove_tags

from app.core.byte_search import find_bytes, iter_offsets
from app.core.html import parse_response
from app.core.http.probe_types import ProbeResponse
from app.core.text import to_single_line
from app.core.urls import MAX_URL_LENGTH, get_site_host

MAX_TITLE_LENGTH = 150

_EXCERPT_BYTES_BEFORE_HEADING, _EXCERPT_BYTES_AFTER_HEADING = 2000, 16_000
_MAX_HEAD_TAGS, _MAX_JSON_LD_SCRIPTS = 200, 20
# Other meta tags say nothing about the product, and may hold a token that differs per request.
_HEAD_TAG_PATTERN = re.compile(
    rb"<(?:meta (?=[^<>]*?(?:og:|product:|itemprop|(?i:charset)))[^<>]*>|title>[^<]*</title>"
    rb"|link [^<>]{0,300}(?:canonical|api\.w\.org)[^<>]*>)"
)
_HEADING_PATTERN = re.compile(rb"<h1(?![^<>]{0,200}(?:logo|site-title))")
_ATTRIBUTE = rb"""\s++[\w:-]++(?:="[^"<>]*+"|='[^'<>]*+')?+"""
# A hidden input up to its value, which is often a per-request token, and which no adapter reads.
_HIDDEN_VALUE_PATTERN = re.compile(
    rb"""(<input(?=(?:(?!\s++(?i:type)\b)%s){0,20}+\s++type=["']hidden["'])"""
    rb"""(?:(?!\s++value=)%s){0,20}+\s++value=["'])[\w+/=.:-]++""" % (_ATTRIBUTE, _ATTRIBUTE)
)


class StorefrontPage:
    def __init__(self, response: ProbeResponse, head: StorefrontPage | None = None) -> None:
        self.response = response
        self.url = response.url
        self._head = head

    @property
    def is_excerpt(self) -> bool:
        return self._head is not None

    @property
    def head(self) -> StorefrontPage:
        """A page with at least the Open Graph tags and the attributes of `<body>`.

        An excerpt's is usually small enough to parse on the event loop.
        """
        return self._head or self

    def build_excerpt(self) -> StorefrontPage | None:
        """Return the page's metadata and the markup around its heading, as a page of its own.

        It is cut by byte searches and may lack anything, so it can only confirm what the whole page
        has shown before. Returns None if it would save little.
        """
        html = self.response.body
        if len(html) < 2 * _EXCERPT_BYTES_AFTER_HEADING:
            return None
        body_start = find_bytes(html, b"<body")
        if body_start < 0 or not (heading := _find_heading_tag(html, body_start)):
            return None
        body_tag_end = html.find(b">", body_start) + 1
        earliest_start = max(body_tag_end, heading.start() - _EXCERPT_BYTES_BEFORE_HEADING)
        start = html.find(b"<div", earliest_start, heading.start())
        start = heading.start() if start < 0 else start
        end = heading.start() + _EXCERPT_BYTES_AFTER_HEADING
        head_tags = _HEAD_TAG_PATTERN.findall(html, 0, body_start)[:_MAX_HEAD_TAGS]
        body_tag = html[body_start:body_tag_end]
        content = _HIDDEN_VALUE_PATTERN.sub(rb"\1", html[start : html.rfind(b"<", start, end)])
        excerpt = b"".join((*head_tags, *_iter_json_ld_scripts(html), body_tag, content))
        head = StorefrontPage(replace(self.response, body=b"".join((*head_tags, body_tag))))
        return StorefrontPage(replace(self.response, body=excerpt), head)

    def compute_digest(self) -> str:
        """Return a hash of the URL, content type and body: the whole input of a parse."""
        digest = sha256(repr((self.url, self.get_header("content-type"))).encode())
        digest.update(self.response.body)
        return digest.hexdigest()[:24]

    @property
    def tree(self) -> LexborHTMLParser:
        return parse_response(self.response)

    @property
    def origin(self) -> str:
        return urljoin(self.url, "/")

    def get_header(self, name: str) -> str:
        return self.response.headers.get(name, "")

    def get_attribute(self, selector: str, name: str) -> str:
        node = self.tree.css_first(selector)
        return (node.attributes.get(name) or "") if node else ""

    def get_meta_content(self, name: str) -> str:
        return self.get_attribute(f'meta[property="{name}"], meta[name="{name}"]', "content")

    def get_text(self, selector: str) -> str:
        node = self.tree.css_first(selector)
        return to_single_line(node.text(), MAX_TITLE_LENGTH) if node else ""

    def list_links(self, selector: str = "a[href]") -> list[str]:
        """Return the distinct same-site URLs that the page links to."""
        urls = (self.resolve_link(node.attributes.get("href")) for node in self.tree.css(selector))
        return list(dict.fromkeys(url for url in urls if url))

    def resolve_link(self, link: str | None) -> str | None:
        return resolve_same_site_url(self.url, link)


def _find_heading_tag(html: bytes, start: int) -> re.Match[bytes] | None:
    offsets = iter_offsets(html, (b"<h1",), start)
    return next(filter(None, (_HEADING_PATTERN.match(html, offset) for offset in offsets)), None)


def _iter_json_ld_scripts(html: bytes) -> Iterator[bytes]:
    end = 0
    for _ in range(_MAX_JSON_LD_SCRIPTS):
        if (offset := find_bytes(html, b"application/ld+json", end)) < 0:
            return
        start, end = html.rfind(b"<", 0, offset), html.find(b"</script", offset)
        if end < 0:
            return
        if html.startswith(b"<script", start):
            yield html[start:end] + b"</script>"


def resolve_same_site_url(base_url: str, link: str | None) -> str | None:
    """Return `link` as an absolute URL, or None if it leaves the site of `base_url`.

    This prevents a page from directing requests at a third party.
    """
    try:
        url = urljoin(base_url, (link or "").strip()).partition("#")[0]
        url = requote_uri(url)  # sitemaps and links may contain unescaped accents
        is_same_site = urlsplit(url).scheme in ("http", "https") and get_site_host(
            url
        ) == get_site_host(base_url)
    except ValueError:
        return None
    return url if link and is_same_site and len(url) <= MAX_URL_LENGTH else None


def is_same_page(url: str, other_url: str) -> bool:
    return urlsplit(url).path.rstrip("/") == urlsplit(other_url).path.rstrip("/")


def strip_html(html: str, max_length: int = MAX_TITLE_LENGTH) -> str:
    """Convert an HTML fragment to one line of plain text."""
    return to_single_line(unescape(remove_tags(html[:2000])), max_length)
