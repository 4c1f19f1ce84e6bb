"""JSON paths such as `data.items[0].stock`, and assertions such as `status = ok` or `id exists`.

There is no full query language, because paths run on the loop that all accounts' checks share.
"""

import operator
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import msgspec

from app.core.text import fold_text, to_single_line

MISSING: Any = object()

_QUOTES = "\"'“”"
_QUOTED_KEY = r"""\[(?:"[^"]*"|'[^']*'|“[^”]*”)\]"""
_PATH_SEGMENT_PATTERN = re.compile(rf"({_QUOTED_KEY})|([^.\[\]]+)")
_INDEX_PATTERN = re.compile(r"-?[0-9]{1,9}")
# An unquoted key excludes the syntax of wildcards, filters, functions, slices and unions.
_PLAIN_KEY = rf"[^.\[\]*?(){_QUOTES}][^.\[\]*?()|]*+"
_SUPPORTED_PATH_PATTERN = re.compile(
    rf"\$?(?:{_PLAIN_KEY})?"
    rf"(?:\.{_PLAIN_KEY}|\.?(?:{_QUOTED_KEY}|\[(?![^\]]*[:,]){_PLAIN_KEY}\]))*"
)

_ASSERTION_PATTERN = re.compile(
    rf"((?:{_QUOTED_KEY}|[^\s=!<>])++)(?:\s+exists|\s*(==?|!=|[<>]=?|\scontains\s)\s*(\S.*))"
)
# An unknown operator such as `=>`, or a second condition, would be read as part of the value.
_UNSUPPORTED_VALUE_PATTERN = re.compile(
    r"^[=<>~]|&&|\|\||(?:\s(?:and|or|e|ou)|[,;])\s+\S+?\s*(?:!?=|[<>]|\s(?:exists|contains)\b)",
    re.IGNORECASE,
)
_NUMBER_PATTERN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_DECIMAL_COMMA_PATTERN = re.compile(r"-?(?:[0-9]+|[0-9]{1,3}(?:\.[0-9]{3})+),[0-9]+")
_THOUSANDS_COMMA_PATTERN = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")
_COMPARISON_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def resolve_json_path(document: Any, path: str) -> Any:
    """Return the value at `path`, or `MISSING`. An empty path, or `$`, is the whole document."""
    for quoted_key, segment in _PATH_SEGMENT_PATTERN.findall(path.strip().removeprefix("$")):
        if isinstance(document, dict):
            document = document.get(segment or quoted_key[2:-2], MISSING)
        elif isinstance(document, list) and _INDEX_PATTERN.fullmatch(segment):
            index = int(segment)
            document = document[index] if -len(document) <= index < len(document) else MISSING
        elif isinstance(document, list) and segment == "length":
            document = len(document)
        else:
            return MISSING
    return document


def validate_assertion(line: str) -> None:
    """Raise `ValueError` unless `line` means what it appears to mean.

    Stricter than `Assertion.parse`, which must accept every stored rule.
    """
    path, test, value = _split_assertion(line)
    is_quoted = value[:1] in _QUOTES and not any(quote in value[1:-1] for quote in '"“”')
    is_literal = is_quoted or (test == "contains" and value.startswith(("<", ">")))
    if not _SUPPORTED_PATH_PATTERN.fullmatch(path):
        raise ValueError(f"unsupported path syntax: path={path!r}")
    if not is_literal and _UNSUPPORTED_VALUE_PATTERN.search(value):
        raise ValueError(f"unsupported operator or compound condition: value={value!r}")
    Assertion.parse(line)


@dataclass(frozen=True)
class Assertion:
    path: str
    test: str
    expected: str

    @classmethod
    def parse(cls, line: str) -> Assertion:
        path, test, value = _split_assertion(line)
        expected = value.strip(_QUOTES)
        if test in _COMPARISON_OPERATORS and _parse_number(expected) is None:
            raise ValueError(f"comparison with a value that is not a number: line={line!r}")
        return cls(path, test, expected)

    def is_satisfied_by(self, document: Any) -> bool:
        value = resolve_json_path(document, self.path)
        if value is MISSING or self.test == "exists":
            return value is not MISSING and value is not None
        text = _as_text(value)
        if self.test == "contains":
            return fold_text(self.expected) in fold_text(text)
        number, expected_number = _to_number(value), _parse_number(self.expected)
        if self.test in _COMPARISON_OPERATORS:
            if number is None or expected_number is None:
                return False
            return bool(_COMPARISON_OPERATORS[self.test](number, expected_number))
        is_same_number = number is not None and number == expected_number
        is_equal = is_same_number or fold_text(text) == fold_text(self.expected)
        return is_equal != (self.test == "!=")

    def format_actual_value(self, document: Any) -> str | None:
        """Format the value for an alert. Objects and lists are elided: they may contain personal
        data.
        """
        value = resolve_json_path(document, self.path)
        if value is MISSING:
            return None
        return "…" if isinstance(value, dict | list) else to_single_line(_as_text(value), 60)


def _split_assertion(line: str) -> tuple[str, str, str]:
    """Return the path, the operator and the value, which keeps its quotes."""
    if not (match := _ASSERTION_PATTERN.fullmatch(line.strip())):
        raise ValueError(f"invalid assertion: line={line!r}")
    return match[1], (match[2] or "exists").strip(), match[3] or ""


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _to_number(value: Any) -> Decimal | None:
    """Convert a JSON number or a numeric string. The string "1,234" is ambiguous, so it is None."""
    if type(value) in (int, float):
        number = Decimal(str(value))
        return number if number.is_finite() else None
    is_text = isinstance(value, str) and not _THOUSANDS_COMMA_PATTERN.fullmatch(value)
    return _parse_number(value) if is_text else None


def _parse_number(text: str) -> Decimal | None:
    if _DECIMAL_COMMA_PATTERN.fullmatch(text):
        return Decimal(text.replace(".", "").replace(",", "."))
    return Decimal(text) if _NUMBER_PATTERN.fullmatch(text) else None
