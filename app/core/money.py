"""Converts amounts to integer cents, the only representation of money in the application."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal
from itertools import accumulate, pairwise

# Far above any order, and far enough below 2**63 that sums cannot overflow.
MAX_CENTS = 10**13

_CURRENCY_PATTERN = re.compile(r"(?i)r\$|us\$|\$|€|(?<![a-z])(?:brl|usd|eur|reais)\b")
# A space between digits is allowed only as a thousands separator: `10 20` is two numbers.
_IGNORED_SPACE_PATTERN = re.compile(r"(?<!\d) | (?!\d)| (?=\d{3}(?!\d))")
_UNGROUPED_AMOUNT_PATTERN = re.compile(r"(\d+)(?:[.,](\d{1,2}|\d{4,}))?|(0|\d{4,})[.,](\d{3})")
_GROUPED_AMOUNT_PATTERN = re.compile(r"(\d{1,3}([.,])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")


class AmbiguousAmountError(ValueError):
    """The separator may be decimal or grouping: `1.234` is 1234 in Brazil, 1.234 in the US."""


def to_cents(amount: Decimal | float | int | str) -> int:
    """Convert a machine-formatted amount, such as `12.9` or `"12.90"`, to cents."""
    try:
        cents = int((Decimal(str(amount)) * 100).quantize(Decimal(1), ROUND_HALF_UP))
    except ArithmeticError:
        raise ValueError("not an amount") from None
    if abs(cents) > MAX_CENTS:
        raise ValueError("amount too large")
    return cents


def parse_cents(raw_value: str, decimal_mark: str | None = None) -> int:
    """Parse a human-formatted amount: `R$ 1.234,56`, `1,234.56`, `-10` or `(5,00)`.

    `decimal_mark` is used only in the ambiguous case of one separator before three digits.
    """
    text = " ".join(_CURRENCY_PATTERN.sub(" ", unicodedata.normalize("NFKC", raw_value)).split())
    text = _IGNORED_SPACE_PATTERN.sub("", text).replace("−", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    sign = "-" if text.startswith("-") else ""
    return to_cents(sign + _normalize_separators(text.removeprefix(sign or "+"), decimal_mark))


def allocate_cents(cents: int, weights: Sequence[int]) -> list[int]:
    """Split `cents` in proportion to `weights`, preserving the sum. All zeros split equally."""
    weights = weights if any(weights) else [1] * len(weights)
    total_weight = sum(weights)
    boundaries = [
        0,
        *(cents * cumulative_weight // total_weight for cumulative_weight in accumulate(weights)),
    ]
    return [end - start for start, end in pairwise(boundaries)]


def _normalize_separators(digits: str, decimal_mark: str | None) -> str:
    if ungrouped := _UNGROUPED_AMOUNT_PATTERN.fullmatch(digits):
        return f"{ungrouped[1] or ungrouped[3]}.{ungrouped[2] or ungrouped[4] or 0}"
    grouped = _GROUPED_AMOUNT_PATTERN.fullmatch(digits)
    if not grouped:
        raise ValueError("not an amount")
    integer_part, separator, fraction = grouped.groups()
    if fraction is None and integer_part.count(separator) == 1:
        if decimal_mark is None:
            raise AmbiguousAmountError(digits)
        if decimal_mark == separator:
            return integer_part.replace(separator, ".")
    return f"{integer_part.replace(separator, '')}.{fraction or 0}"
