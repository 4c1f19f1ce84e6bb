"""Extracts a page's visible text, and normalizes its case, accents and typography."""

import codecs
import re

from selectolax.lexbor import LexborHTMLParser
from w3lib.encoding import html_to_unicode

from app.core.html import parse_response
from app.core.http.probe_types import ProbeResponse
from app.core.text import fold_text

INVISIBLE_TAGS = ["script", "style", "template", "noscript", "title", "iframe"]
_INPUT_BUTTON_SELECTOR = "input:is([type=submit i], [type=button i], [type=reset i])"
_TYPOGRAPHY_BY_ASCII = {
    "'": "‘’‚′´`ʼ\u1fef\uff40",
    '"': "“”„″«»",
    "-": "‐‑‒–—−",
    "x": "×",
    "": "\u00ad\u200b\u200c\u200d\u2060\ufeff",  # soft hyphen and zero-width characters
}
ASCII_BY_TYPOGRAPHY = {
    character: plain
    for plain, characters in _TYPOGRAPHY_BY_ASCII.items()
    for character in characters
}
_TYPOGRAPHY_PATTERN = re.compile(f"[{''.join(ASCII_BY_TYPOGRAPHY)}]")


def decode_body(page: ProbeResponse, part: bytes | None = None) -> str:
    return html_to_unicode(page.headers.get("content-type"), page.body if part is None else part)[1]


def parse_page(page: ProbeResponse) -> LexborHTMLParser:
    return parse_response(page)


def extract_visible_text(tree: LexborHTMLParser) -> str:
    """Return the visible text, including the labels of input buttons. `tree` is unchanged."""
    tree = tree.clone()
    tree.strip_tags(INVISIBLE_TAGS)
    for button in tree.css(_INPUT_BUTTON_SELECTOR):
        button.replace_with(button.attributes.get("value") or " ")
    return " ".join(tree.body.text(separator=" ").split()) if tree.body else ""


def list_visible_texts(tree: LexborHTMLParser) -> list[str]:
    """Return the body's visible text, then each input button's label. Modifies `tree`."""
    tree.strip_tags(INVISIBLE_TAGS)
    labels = (button.attributes.get("value") or "" for button in tree.css(_INPUT_BUTTON_SELECTOR))
    return [tree.body.text(), *labels] if tree.body else []


def get_element_text(tree: LexborHTMLParser, selector: str) -> str:
    """Return the normalized text of the first element that matches `selector`."""
    node = tree.css_first(selector)
    return normalize_text(node.text()) if node else ""


def normalize_text(text: str) -> str:
    """Apply `fold_text`, and replace typographic punctuation with the ASCII that users type."""
    text = _TYPOGRAPHY_PATTERN.sub(lambda match: ASCII_BY_TYPOGRAPHY[match[0]], text)
    return fold_text(text).replace("---", "-").replace("--", "-")


def fold_to_ascii(text: str) -> bytes:
    """Return `normalize_text(text)` without spaces or NULs, and with `?` for what is not ASCII.

    Runs of hyphens are not collapsed. Latin-1 text takes one table lookup per character, which is
    many times faster than `normalize_text`.
    """
    return fold_latin_1(text.encode("latin-1", _FOLD_ERROR_HANDLER))


def fold_latin_1(text: bytes) -> bytes:
    """Apply `fold_to_ascii` to text that is encoded in Latin-1."""
    for character, folded in _MULTI_CHARACTER_FOLDS.items():
        text = text.replace(character, folded)
    return text.translate(_FOLD_TABLE, _DELETED_BYTES)


def _fold_characters(text: str) -> bytes:
    return normalize_text(text).replace(" ", "").encode("ascii", "replace")


def _fold_unencodable_characters(error: UnicodeError) -> tuple[bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    return _fold_characters(error.object[error.start : error.end]), error.end


_FOLD_ERROR_HANDLER = "lojaviva.fold"
codecs.register_error(_FOLD_ERROR_HANDLER, _fold_unencodable_characters)
_LATIN_1_FOLDS = [b"", *(_fold_characters(chr(code)) for code in range(1, 256))]
_FOLD_TABLE = b"".join(folded[:1] or b" " for folded in _LATIN_1_FOLDS)
_DELETED_BYTES = bytes(code for code, folded in enumerate(_LATIN_1_FOLDS) if not folded)
_MULTI_CHARACTER_FOLDS = {
    bytes([code]): folded for code, folded in enumerate(_LATIN_1_FOLDS) if len(folded) > 1
}
