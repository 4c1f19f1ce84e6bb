"""Decodes JSON response bodies that have a legacy charset or extra output from plugins."""

import json
import re
from codecs import BOM_UTF8
from typing import Any

from w3lib.encoding import http_content_type_encoding

_JSON_START_PATTERN = re.compile(rb'\[?\s{0,100}\{\s{0,100}"|\[\]\Z')
_MAX_TRAILING_COMMENTS = 20
# Python's other codecs, such as punycode, are not charsets and can take quadratic time.
_LEGACY_CHARSET_PREFIXES = ("cp", "iso8859", "mac", "koi8", "gb", "big5", "euc", "shift")


def strip_trailing_comments(body: bytes) -> bytes:
    """Remove the HTML comments that cache plugins append. Valid JSON never ends with one."""
    body = body.rstrip()
    for _ in range(_MAX_TRAILING_COMMENTS):
        if not body.endswith(b"-->") or (start := body.rfind(b"<!--")) < 0:
            break
        body = body[:start].rstrip()
    return body


def extract_json(body: bytes) -> bytes:
    """Return `body` without a byte order mark, leading PHP warnings or trailing comments."""
    body = strip_trailing_comments(body).removeprefix(BOM_UTF8).lstrip()
    if body.startswith((b"{", b"[")):
        return body
    start = _JSON_START_PATTERN.search(body)
    return body[start.start() :] if start else body


def decode_json_body(body: bytes, content_type: str | None) -> Any:
    """Decode `body`, ignoring trailing comments. Raises `ValueError` if it is not JSON.

    The charset in `content_type` applies only if `body` is not valid Unicode, because servers label
    UTF-8 with their default charset.
    """
    if body.rstrip().endswith(b"-->"):
        body = strip_trailing_comments(body)
    try:
        return json.loads(_decode_text(body, content_type))
    except RecursionError:
        raise ValueError("body exceeds the maximum JSON nesting depth") from None


def _decode_text(body: bytes, content_type: str | None) -> str:
    try:
        return body.decode(json.detect_encoding(body))
    except UnicodeDecodeError:
        charset = http_content_type_encoding(content_type)
        if not charset or not charset.startswith(_LEGACY_CHARSET_PREFIXES):
            raise
        return body.decode(charset, errors="replace")
