"""Decodes a large JSON body one level at a time, since decoded values cost up to 40x their bytes.

A nested list or object stays a `Raw` view of the body until a `Schema` has a field for it.
"""

import codecs
import json
import re
from typing import Any

import msgspec
from msgspec import Raw

# Up to both limits, a body is decoded at once, which is faster.
MAX_EAGER_BYTES = 2 * 2**20
MAX_EAGER_VALUES = 100_000

_CHUNK_BYTES = 2**16
_LEVEL_DECODER = msgspec.json.Decoder(list[Raw] | dict[str, Raw] | str | float | bool | None)
_SCALAR_DECODER = msgspec.json.Decoder(float_hook=float)
# An escaped backslash, a surrogate pair, or in group 1 a lone surrogate.
_ESCAPE_PATTERN = re.compile(
    rb"\\(?:\\|ud[89ab]\w\w\\ud[c-f]\w\w|(ud[89a-f][0-9a-f]{2}))", re.IGNORECASE
)


def is_large_body(body: bytes) -> bool:
    return len(body) > MAX_EAGER_BYTES or sum(map(body.count, b"[{,")) > MAX_EAGER_VALUES


def convert_to_utf8(body: bytes) -> bytes:
    """Return `body` in UTF-8 with no byte order mark, from any encoding that `json` detects."""
    encoding = json.detect_encoding(body)
    if encoding.startswith("utf-8"):
        return body.removeprefix(codecs.BOM_UTF8)
    return body.decode(encoding, "replace").encode()


def decode_body(body: bytes) -> Any:
    """Decode the top level of `body`. Raises `ValueError` for a syntax error at any level."""
    body = convert_to_utf8(body)
    # msgspec does not check the encoding of the strings that it skips.
    chunks = (body[start : start + _CHUNK_BYTES] for start in range(0, len(body), _CHUNK_BYTES))
    for _ in codecs.iterdecode(chunks, "utf-8"):
        pass
    return decode_level(Raw(_replace_lone_surrogates(body)))


def decode_level(raw: Raw) -> Any:
    """Decode `raw`, except for the lists and objects inside it."""
    value = _LEVEL_DECODER.decode(raw)
    if isinstance(value, dict):
        return {key: _decode_if_scalar(entry) for key, entry in value.items()}
    return list(map(_decode_if_scalar, value)) if isinstance(value, list) else value


def _decode_if_scalar(raw: Raw) -> Any:
    return raw if memoryview(raw)[0] in b"[{" else _SCALAR_DECODER.decode(raw)


def _replace_lone_surrogates(body: bytes) -> bytes | bytearray:
    """Replace them with NUL, which `sanitize_text` also drops, because msgspec rejects them."""
    replaced = None
    for match in _ESCAPE_PATTERN.finditer(body):
        if match[1]:
            replaced = replaced or bytearray(body)
            replaced[match.start(1) : match.end(1)] = b"u0000"
    return replaced or body
