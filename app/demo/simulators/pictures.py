"""Serves invented product pictures, drawn from the product's name."""

import io
import zlib
from urllib.parse import quote

from flask import Flask, request
from PIL import Image, ImageDraw
from werkzeug import Request, Response
from werkzeug.middleware.dispatcher import DispatcherMiddleware

_PATH = "/invented-pictures"
_PALETTES = (
    ("#dfe9ee", "#3f6f8c"),
    ("#f6e1d7", "#cf6a4c"),
    ("#e3ebdc", "#2f5140"),
    ("#faeccb", "#d9951f"),
    ("#eadff0", "#70432b"),
)
# Polygons on a 120 by 120 grid, by a word in the product's name.
_OUTLINES = {
    "camis": "46,30 60,37 74,30 98,43 89,60 80,56 80,94 40,94 40,56 31,60 22,43",
    "caneca": "30,36 78,36 78,46 94,46 94,74 78,74 78,67 87,67 87,53 78,53 78,84 71,91 37,91 30,84",
    "bolsa": "26,52 42,52 48,28 72,28 78,52 72,52 68,34 52,34 48,52 94,52 86,94 34,94",
    "vela": "42,54 59,54 59,48 53,40 60,22 67,40 61,48 61,54 78,54 78,96 42,96",
    "rede": "14,38 36,58 60,64 84,58 106,38 90,74 60,86 30,74",
    "coador": "30,36 100,36 100,42 80,42 72,76 57,88 42,76 34,42 30,42",
    "pao": "26,60 34,48 60,42 86,48 94,60 94,78 60,86 26,78",
    "mel": "40,26 80,26 80,38 76,40 86,50 86,88 80,94 40,94 34,88 34,50 44,40 40,38",
}
_PACKAGE_OUTLINE = "40,26 80,26 85,94 35,94"
_SCALE = 3


def mount_pictures(app: Flask) -> None:
    """Serve pictures outside `app`'s request hooks, as a CDN would."""
    app.wsgi_app = DispatcherMiddleware(app.wsgi_app, {_PATH: _serve_picture})  # type: ignore[method-assign]


def build_picture_url(name: str) -> str:
    return f"{request.url_root.rstrip('/')}{_PATH}/{quote(name, safe='')}.png"


@Request.application
def _serve_picture(picture_request: Request) -> Response:
    name = picture_request.path.lower()
    background, colour = _PALETTES[zlib.crc32(name.encode()) % len(_PALETTES)]
    outline = next((points for word, points in _OUTLINES.items() if word in name), _PACKAGE_OUTLINE)
    image, file = Image.new("RGB", (120 * _SCALE, 120 * _SCALE), background), io.BytesIO()
    ImageDraw.Draw(image).polygon(
        [int(value) * _SCALE for value in outline.replace(",", " ").split()], fill=colour
    )
    image.save(file, "PNG")
    return Response(file.getvalue(), mimetype="image/png")
