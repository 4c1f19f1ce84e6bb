"""Byte searches of HTML, which cost far less than a parse and so can run on every check."""

import re
from itertools import islice

from app.core.byte_search import find_bytes

MIN_NAVIGATION_LINKS = 8

_ANCHOR_PATTERN = re.compile(rb"<[aA]\s")


def find_body_offset(html: bytes) -> int:
    return max(find_bytes(html, b"<body"), 0)


def has_navigation(html: bytes, body_offset: int) -> bool:
    anchors = _ANCHOR_PATTERN.finditer(html, body_offset)
    return next(islice(anchors, MIN_NAVIGATION_LINKS - 1, None), None) is not None


def slice_element(html: bytes, tag: bytes, offset: int = 0) -> bytes:
    """Return the first `tag` element after `offset` without its end tag, up to 500 bytes."""
    start = find_bytes(html, b"<" + tag, offset)
    return html[start : start + 500].partition(b"</" + tag)[0] if start >= 0 else b""
