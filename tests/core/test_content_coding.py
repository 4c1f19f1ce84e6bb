"""Response bodies are decompressed as browsers do, within a size limit."""

import gzip
import zlib

import brotli
import pytest

from app.core.curl.content_coding import ContentTooLargeError, InvalidContentError, decode_content

PAGE = "".join(f"<p>Café {number}</p>" for number in range(9000)).encode() + b"</html>"
COMPRESSORS = {
    "gzip": ("gzip", gzip.compress),
    "x-gzip": ("X-Gzip", gzip.compress),
    "deflate": ("deflate", zlib.compress),
    "raw deflate": ("deflate", lambda content: zlib.compress(content, wbits=-15)),
    "brotli": ("br", lambda content: brotli.compress(content, quality=2)),
    "two codings": ("gzip, UTF-8, deflate", lambda content: zlib.compress(gzip.compress(content))),
}


@pytest.mark.parametrize(("coding", "compress"), COMPRESSORS.values(), ids=COMPRESSORS)
def test_it_decodes_a_whole_stream_within_max_bytes(coding, compress):
    body = compress(PAGE)
    assert decode_content(body, coding, len(PAGE)) == PAGE
    assert decode_content(body + b"<!-- cached -->", coding, len(PAGE)) == PAGE
    assert decode_content(compress(b"ok"), coding, 100) == b"ok"
    assert decode_content(b"", coding, 100) == b""
    for max_bytes in (len(PAGE) - 1, 100):
        with pytest.raises(ContentTooLargeError):
            decode_content(body, coding, max_bytes)
    for invalid_body in (body[: len(body) // 2], PAGE):
        with pytest.raises(InvalidContentError):
            decode_content(invalid_body, coding, len(PAGE))


def test_only_a_whole_page_may_have_a_wrong_checksum():
    assert decode_content(gzip.compress(PAGE)[:-8] + bytes(8), "gzip", len(PAGE)) == PAGE
    with pytest.raises(InvalidContentError):
        decode_content(gzip.compress(b"<p>a")[:-8] + bytes(8), "gzip", 100)


@pytest.mark.parametrize("coding", ["zstd", "gzip," * 6])
def test_it_rejects_codings_that_it_cannot_undo(coding):
    with pytest.raises(InvalidContentError):
        decode_content(PAGE, coding, len(PAGE))
