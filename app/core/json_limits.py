"""Checks a JSON document's limits on its bytes, before it is parsed."""

import re
from collections.abc import Iterator

from flask_babel import gettext as _

from app.core.lazy_json import convert_to_utf8

MAX_JSON_DEPTH = 32
MAX_JSON_WIDTH = 2000  # each invalid entry costs a validation error

_CHUNK_BYTES = 2**14
_NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{},'))
_TOKEN_PATTERN = re.compile(rb"[\[{]|[\]}]|,+")


def check_json_limits(body: bytes) -> str | None:
    """Return an error message if `body` exceeds a limit. Syntax errors are left to the parser."""
    entry_counts: list[int] = []  # of each open list or object
    for token in _iter_structural_tokens(body):
        if token in (b"[", b"{"):
            entry_counts.append(1)
            if len(entry_counts) > MAX_JSON_DEPTH:
                return _("The JSON is nested more than %(most)d levels deep.", most=MAX_JSON_DEPTH)
        elif not entry_counts:  # a syntax error, where the parser stops too
            break
        elif token in (b"]", b"}"):
            entry_counts.pop()
        else:
            entry_counts[-1] += len(token)
            if entry_counts[-1] > MAX_JSON_WIDTH:
                return _(
                    "A JSON list or object has more than %(most)d entries.", most=MAX_JSON_WIDTH
                )
    return None


def _iter_structural_tokens(body: bytes) -> Iterator[bytes]:
    """Yield the brackets and the runs of commas that are outside strings."""
    body = convert_to_utf8(body)
    quote_count, pending_escape = 0, b""
    for start in range(0, len(body), _CHUNK_BYTES):
        chunk = (pending_escape + body[start : start + _CHUNK_BYTES]).replace(b"\\\\", b"")
        pending_escape = b"\\" if chunk.endswith(b"\\") else b""
        parts = chunk.replace(b'\\"', b"").translate(None, _NON_STRUCTURAL_BYTES).split(b'"')
        yield from _TOKEN_PATTERN.findall(b"".join(parts[quote_count % 2 :: 2]))
        quote_count += len(parts) - 1
