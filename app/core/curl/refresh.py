"""Finds the redirect that a page declares with a `Refresh` header or a meta refresh tag."""

import re
from html import unescape
from urllib.parse import urldefrag, urljoin

from app.core.http.probe_types import ProbeResponse

_MAX_SCANNED_BYTES = 8192
_MAX_DELAY_SECONDS = 10  # a later refresh is a session timeout or an auto-reload
# Consumes inactive content, so that only a meta tag that a browser would apply is captured.
_MARKUP_PATTERN = re.compile(
    rb"<!--.*?(?:-->|\Z)|<(noscript|script|template|textarea)\b.*?(?:</\1|\Z)|<meta\s([^<>]*+)>",
    re.IGNORECASE | re.DOTALL,
)
_ATTRIBUTE_PATTERN = re.compile(rb"""([\w-]++)(?:\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S+)))?""")
_DIRECTIVE_PATTERN = re.compile(
    r"\s*+([0-9]{1,6})[0-9.]*+(?:\s*+[;,]|\s)\s*+(?:url\s*=\s*)?+(.+)", re.IGNORECASE
)
# Some bot challenges are passed by following their refresh, which would be evasion.
_CHALLENGE_URL_PATTERN = re.compile(r"challenge|captcha|bm-verify", re.IGNORECASE)


def find_refresh_url(page: ProbeResponse) -> str | None:
    """Return the absolute URL to which a browser would move from `page` at once, if any."""
    if page.status != 200 or "html" not in page.headers.get("content-type", "html"):
        return None
    directive = page.headers.get("refresh") or _find_meta_directive(page.body[:_MAX_SCANNED_BYTES])
    match = _DIRECTIVE_PATTERN.match(directive)
    if not match or int(match[1]) > _MAX_DELAY_SECONDS or _CHALLENGE_URL_PATTERN.search(match[2]):
        return None
    try:
        url = urldefrag(urljoin(page.url, match[2].strip().strip("'\""))).url
    except ValueError:
        return None
    return None if url == page.url else url


def _find_meta_directive(html: bytes) -> str:
    if b"refresh" not in html.lower():
        return ""
    for _tag, source in _MARKUP_PATTERN.findall(html):
        attributes = {
            name.lower(): b"".join(values) for name, *values in _ATTRIBUTE_PATTERN.findall(source)
        }
        if attributes.get(b"http-equiv", b"").lower() == b"refresh":
            return unescape(attributes.get(b"content", b"").decode(errors="replace"))
    return ""
