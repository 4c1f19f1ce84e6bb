"""Sanitizes and normalizes untrusted text."""

import re
import unicodedata
from typing import Any

# Postgres rejects NUL characters and lone surrogates.
_INVALID_CHARACTER_PATTERN = re.compile("[\x00\ud800-\udfff]")
# Text that Excel would evaluate as a formula, or parse and round as a number (a 16-digit id).
_CSV_ESCAPING_PATTERN = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]|(0\d+|\d{12,}|\d+[eE]\d+)$")
COMBINING_MARK_PATTERN = re.compile("[\u0300-\u036f]")


def sanitize_text(text: str) -> str:
    return _INVALID_CHARACTER_PATTERN.sub("", text)


def sanitize_json(value: Any) -> Any:
    """Apply `sanitize_text` recursively: one NUL would make Postgres reject a whole batch."""
    if isinstance(value, dict):
        return {sanitize_json(key): sanitize_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [sanitize_json(item) for item in value]
    return sanitize_text(value) if isinstance(value, str) else value


def to_single_line(text: str, max_length: int | None = None) -> str:
    """Sanitize `text`, collapse whitespace, and truncate to `max_length` with an ellipsis."""
    line = " ".join(sanitize_text(text).split())
    return line if max_length is None or len(line) <= max_length else line[: max_length - 1] + "…"


def fold_text(text: str) -> str:
    """Normalize `text` for comparison: casefold, strip accents and collapse whitespace."""
    if not text.isascii():
        text = COMBINING_MARK_PATTERN.sub("", unicodedata.normalize("NFKD", text))
    return " ".join(text.casefold().split())


def escape_csv_text(text: str) -> str:
    """Prefix an apostrophe to `text` that a spreadsheet would not keep as text."""
    return f"'{text}" if _CSV_ESCAPING_PATTERN.match(text) else text


def extract_digits(text: str) -> str:
    return "".join(filter(str.isdecimal, text))
