"""Decompresses response bodies.

libcurl could, but its zlib takes over twice as long as zlib-ng, and it rejects faults that browsers
ignore: an unknown coding, bytes after the stream, and a missing or wrong gzip trailer.
"""

from contextlib import suppress
from itertools import pairwise
from typing import cast

import brotli
from zlib_ng import zlib_ng

ACCEPT_ENCODING = "deflate, gzip, br"

_COMPRESSED_CODINGS = frozenset({"gzip", "x-gzip", "deflate", "br", "zstd"})
_ZLIB_ERROR = cast("type[Exception]", zlib_ng.error)  # its stub declares an instance
_MAX_CODINGS = 5
_GZIP_TRAILER_BYTES = 8
_MAX_BYTES_AFTER_DOCUMENT = 2**14  # such as a cache plugin's comment
_ZLIB_OR_GZIP_WBITS, _RAW_DEFLATE_WBITS = 32 + zlib_ng.MAX_WBITS, -zlib_ng.MAX_WBITS


class InvalidContentError(ValueError):
    """The body is not in the coding that its response declares."""


class ContentTooLargeError(ValueError):
    """The decompressed body exceeds `max_bytes`."""


def decode_content(body: bytes, content_encoding: str, max_bytes: int) -> bytes:
    """Undo the codings in `content_encoding`. A truncated stream must hold a whole HTML page."""
    names = content_encoding.lower().replace(",", " ").split() if body else []
    codings = [name for name in names if name in _COMPRESSED_CODINGS]
    if len(codings) > _MAX_CODINGS:
        raise InvalidContentError(f"content_encoding has over {_MAX_CODINGS} codings")
    for coding in reversed(codings):
        try:
            body, is_complete = (
                _decompress_brotli(body, max_bytes + 1)
                if coding == "br"
                else _decompress_zlib(body, coding, max_bytes + 1)
            )
        except (_ZLIB_ERROR, brotli.error) as error:
            raise InvalidContentError(f"body is not valid for {coding=}") from error
        if len(body) > max_bytes:
            raise ContentTooLargeError(f"body exceeds {max_bytes=}")
        if not (is_complete or b"</html>" in body[-_MAX_BYTES_AFTER_DOCUMENT:]):
            raise InvalidContentError(f"body is truncated for {coding=}")
    return body


def _decompress_zlib(body: bytes, coding: str, output_limit: int) -> tuple[bytes, bool]:
    """Return the content, cut near `output_limit` bytes, and whether its stream has ended."""
    # Some servers send `deflate` without the zlib header, whose first byte names the method.
    is_raw = coding == "deflate" and int.from_bytes(body[:1]) % 16 != zlib_ng.DEFLATED
    decompressor = zlib_ng.decompressobj(_RAW_DEFLATE_WBITS if is_raw else _ZLIB_OR_GZIP_WBITS)
    content = decompressor.decompress(body[:-_GZIP_TRAILER_BYTES], output_limit)
    if len(content) < output_limit:
        with suppress(_ZLIB_ERROR):  # a wrong checksum discards only this call's output
            content += decompressor.decompress(body[-_GZIP_TRAILER_BYTES:])
    return content, decompressor.eof


def _decompress_brotli(body: bytes, output_limit: int, tail_bytes: int = 0) -> tuple[bytes, bool]:
    """As `_decompress_zlib`. The last `tail_bytes` go one by one, to find the stream's end."""
    decompressor, content = brotli.Decompressor(), bytearray()
    ends = range(max(len(body) - tail_bytes, 0), len(body) + 1)
    try:
        for start, end in pairwise((0, *ends)):
            content += decompressor.process(body[start:end], output_buffer_limit=output_limit)
            if decompressor.is_finished() or len(content) >= output_limit:
                break
    except brotli.error:  # also raised for bytes after the stream
        if tail_bytes:
            raise
        return _decompress_brotli(body, output_limit, _MAX_BYTES_AFTER_DOCUMENT)
    return bytes(content), decompressor.is_finished()
