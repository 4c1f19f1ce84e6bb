"""Converts an untrusted image to a small thumbnail. No I/O."""

import io
import threading

from PIL import Image, ImageOps

THUMBNAIL_SIZE = 128
MAX_PIXELS = 25_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "AVIF")
# Each scan of a progressive JPEG is a pass over the whole image. Encoders write about 10.
_MAX_JPEG_SCANS, _JPEG_SCAN_MARKER = 100, b"\xff\xda"
# Decoding `MAX_PIXELS` takes up to 200 MB, so a process decodes one image at a time.
_decode_lock = threading.Lock()


class InvalidImageError(Exception):
    pass


def create_thumbnail(data: bytes) -> bytes:
    """Return a WebP of at most `THUMBNAIL_SIZE` pixels a side, with none of the metadata."""
    try:
        with _decode_lock, Image.open(io.BytesIO(data), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InvalidImageError(f"size={image.size} exceeds {MAX_PIXELS} pixels")
            if image.format in ("JPEG", "MPO") and data.count(_JPEG_SCAN_MARKER) > _MAX_JPEG_SCANS:
                raise InvalidImageError(f"more than {_MAX_JPEG_SCANS} JPEG scans")
            # Palette images would be resized without filtering.
            resized = image.convert("RGBA") if image.mode in ("1", "P") else image
            resized.thumbnail((THUMBNAIL_SIZE, THUMBNAIL_SIZE))
            upright = ImageOps.exif_transpose(resized).convert("RGBA")
    except InvalidImageError:
        raise
    except Exception as error:  # Pillow's decoders raise many types for malformed data
        raise InvalidImageError(type(error).__name__) from None
    thumbnail, output = Image.new("RGB", upright.size, "white"), io.BytesIO()
    thumbnail.paste(upright, mask=upright)
    thumbnail.save(output, "WEBP", quality=75)
    return output.getvalue()
