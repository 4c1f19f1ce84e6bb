"""Parsers of text, identifier, amount, quantity and date cells.

A parser returns None for a blank cell and raises `SpreadsheetError` for an invalid one. Ambiguous
values, such as `1.234` and `03/04/2026`, are resolved from the rest of their column.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from functools import cache
from typing import Any

from python_calamine import CellError

from app.core.money import AmbiguousAmountError, parse_cents, to_cents
from app.core.text import fold_text, to_single_line
from app.platforms.spreadsheets.errors import ImportErrorCode, SpreadsheetError
from app.platforms.spreadsheets.limits import MAX_QUANTITY

CellParser = Callable[[Any], Any]

# Excel keeps 15 digits of a number and turns the rest into zeros.
_EXACT_DIGITS = 15
_SCIENTIFIC_NOTATION_PATTERN = re.compile(r"\d(?:[.,]\d+E\+?|E\+)\d+", re.IGNORECASE)
_INTEGER_WITH_DECIMALS_PATTERN = re.compile(r"(\d+)[.,]00?")
_GROUPED_DIGITS_PATTERN = re.compile(r"[1-9]\d{0,2}([., ])\d{3}(?:\1\d{3}){0,3}")
# The error values of formulas in English and Portuguese Excel.
_FORMULA_ERROR_PATTERN = re.compile(
    r"#(N/[AD]|(DIV/0|REF|VALUE|VALOR|N[UÚ]M|NULL|NULO)!|N[AO]ME\?)"
)
_EMPHASIZED_NAME_PATTERN = re.compile(r"(\*\*?)([^*]+ [^*]+)\1")  # pasted from a chat
_NULL_LITERALS = {"n/a", "null", "nan", "não se aplica"}
_CURRENCY_BY_SYMBOL = {"R$": "BRL", "US$": "USD", "€": "EUR"}

_DECIMALS_PATTERN = re.compile(r"\d([.,])\d{1,2}\D{0,9}$")
# Excludes two decimals, Excel's rounded format: `1.30E+03` may be 1299.05.
_EXPONENT_PATTERN = re.compile(r"(?i)-?\d(([.,](\d|\d{3,15}))?e[-+]?\d\d?|[.,]\d\de\+?00?)")
_FOREIGN_CURRENCY_PATTERN = re.compile(r"(?i)(?<!r)\$|€|usd|eur")
_UNIT_SUFFIX_PATTERN = re.compile(r"(?i) ?(x|un|und|unid|unidades?|units?|p[cç]s?)\.?$")

_MONTH_NAMES = (
    "janeiro fevereiro marco abril maio junho julho agosto setembro outubro novembro dezembro",
    "january february march april may june july august september october november december",
)
_MONTHS = {
    variant: number
    for names in _MONTH_NAMES
    for number, name in enumerate(names.split(), 1)
    for variant in (name, name[:3], name[:4])
}
_DATE_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        r"(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)(?!\d)",
        r"(?P<d>\d\d?)o?(?: de |[-/. ]+)(?P<m>[a-z]+)\.?(?: de |[-/, ]+)(?P<y>\d{4}|\d\d)(?![\d:])",
        r"(?P<m>[a-z]+)\.? (?P<d>\d\d?),? (?P<y>\d{4})(?!\d)",
    )
]
_AMBIGUOUS_DATE_PATTERN = re.compile(r"\s*(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?!\d)")
_TIME_PATTERN = re.compile(
    r"(?:t|[ ,|-]+(?:as |at )?)(\d\d?)[:h](\d\d)(?::(\d\d)(?:[.,]\d+)?)?"
    r" ?(?:hs?\.?|([ap])\.?m\.?)? ?(?:(z|utc|gmt)?([-+]\d\d(?::?\d\d)?)?|brt)"
)
_ISO_DATETIME_PATTERN = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d(:\d\d)?( ?[-+]\d\d:?\d\d)?")
_EXCEL_SERIAL_PATTERN = re.compile(r"\d{5}([.,]\d+)?")
_EXCEL_EPOCH = datetime.combine(date(1899, 12, 30), time())


@dataclass(frozen=True)
class LocaleFormat:
    """A sheet's date and number formats, used when a column's own cells are ambiguous."""

    zone: tzinfo
    is_text: bool = False
    day_first: bool | None = None
    decimal_mark: str | None = None
    has_currency_column: bool = False


# Builds a column's parser from the column's distinct cells.
CellParserFactory = Callable[[Collection[Any], LocaleFormat], CellParser]


def as_parser_factory(parser: CellParser) -> CellParserFactory:
    return lambda column, locale_format: parser


def resolve_format[Format](evidence: set[Format], default: Format | None) -> Format | None:
    """Return the only value in `evidence`, `default` if it is empty, or None if it conflicts."""
    if not evidence:
        return default
    return next(iter(evidence)) if len(evidence) == 1 else None


def parse_text(cell: Any) -> str | None:
    if type(cell) is not str:
        return _format_non_text_cell(cell)
    line = " ".join(cell.split())
    if not line.isascii() or "\0" in line:
        line = unicodedata.normalize(
            "NFC", to_single_line(line.replace("\u200b", "").lstrip("\ufeff"))
        )
    # exports use ="..." to stop Excel's conversions
    if line.startswith('="') and line.endswith('"'):
        line = line[2:-1].strip()
    if not line.strip("-–—") or (len(line) < 14 and line.lower() in _NULL_LITERALS):
        return None
    return line[:300]


def _format_non_text_cell(cell: Any) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def normalize_header(cell: Any) -> str:
    """Remove what varies between exports: case, accents, spacing and the currency."""
    return re.sub(r"\((?:brl|r\$)\)|[\W_]", "", fold_text(str(cell)))


def parse_name(cell: Any) -> str | None:
    """Parse a name or a title, rejecting formula errors such as `#N/A`."""
    value = parse_text(cell)
    if value and _FORMULA_ERROR_PATTERN.fullmatch(value):
        raise SpreadsheetError(ImportErrorCode.BAD_ID, value=value)
    return value


def parse_personal_data(cell: Any) -> str | None:
    """Parse a buyer's detail. Return None if it is masked, as in `A****a`."""
    value = parse_name(cell)
    if value and (emphasized := _EMPHASIZED_NAME_PATTERN.fullmatch(value)):
        return emphasized[2]
    return None if value is None or "*" in value else value.removeprefix("'")


def parse_identifier(cell: Any) -> str | None:
    """Parse an id, SKU or tracking code, rejecting one that Excel may have rounded."""
    value = parse_name(cell)
    if value is None:
        return None
    if type(cell) is str:
        value = value.removeprefix("'")
        if _SCIENTIFIC_NOTATION_PATTERN.fullmatch(value):
            raise SpreadsheetError(ImportErrorCode.DAMAGED_ID, value=value)
    elif not value.isdigit():
        raise SpreadsheetError(ImportErrorCode.BAD_ID, value=value)
    elif len(value) > _EXACT_DIGITS:
        raise SpreadsheetError(ImportErrorCode.DAMAGED_ID, value=value)
    return value


def build_order_id_parser(column: Collection[Any], locale_format: LocaleFormat) -> CellParser:
    # A rounded number looks valid in a CSV file, but then every long number ends in 0.
    long_numbers = [cell for cell in column if locale_format.is_text and _is_long_number(cell)]
    rounded_cells = (
        set(long_numbers)
        if len(long_numbers) >= 8 and all(cell.endswith("0") for cell in long_numbers)
        else ()
    )

    def parse_cell(cell: Any) -> str | None:
        value = parse_identifier(cell)
        if value is None:
            return None
        value = unicodedata.normalize("NFKC", value)
        if grouped := _GROUPED_DIGITS_PATTERN.fullmatch(value):
            return value.replace(grouped[1], "")
        integer_match = _INTEGER_WITH_DECIMALS_PATTERN.fullmatch(value)
        if cell in rounded_cells or (integer_match and _is_long_number(integer_match[1])):
            raise SpreadsheetError(ImportErrorCode.DAMAGED_ID, value=value)
        return integer_match[1] if integer_match else value

    return parse_cell


def _is_long_number(cell: str) -> bool:
    return len(cell) > _EXACT_DIGITS and cell.isdigit()


def parse_postcode(cell: Any) -> str | None:
    """Parse a postcode, restoring the leading zero that Excel drops."""
    value = parse_personal_data(cell)
    return value.zfill(8) if value and value.isdigit() and len(value) == 7 else value


def parse_tax_id(cell: Any) -> str | None:
    """Parse a CPF (11 digits) or a CNPJ (14 digits), restoring leading zeros."""
    value = parse_personal_data(cell) and parse_identifier(cell)
    if value and value.isdigit():
        return value.zfill(11 if len(value) <= 11 else 14)
    return value


def parse_currency(cell: Any) -> str | None:
    value = parse_text(cell)
    if value is None:
        return None
    name = fold_text(value).upper().rstrip(".")
    name = _CURRENCY_BY_SYMBOL.get(name, name)
    if not re.fullmatch("[A-Z]{3}", name):
        raise SpreadsheetError(ImportErrorCode.BAD_CURRENCY, value=value)
    return name


def detect_decimal_marks(column: Iterable[Any]) -> set[str]:
    matches = (_DECIMALS_PATTERN.search(cell) for cell in column if type(cell) is str)
    return {match[1] for match in matches if match}


def build_money_parser(column: Collection[Any], locale_format: LocaleFormat) -> CellParser:
    decimal_mark = resolve_format(detect_decimal_marks(column), locale_format.decimal_mark)

    def parse_cell(cell: Any) -> int | None:
        if (
            type(cell) is str
            and not locale_format.has_currency_column
            and _FOREIGN_CURRENCY_PATTERN.search(cell)
        ):
            raise SpreadsheetError(ImportErrorCode.OTHER_CURRENCY, value=cell)
        return _parse_hundredths(cell, decimal_mark, ImportErrorCode.BAD_AMOUNT)

    return parse_cell


def build_deduction_parser(column: Collection[Any], locale_format: LocaleFormat) -> CellParser:
    """Build a parser of absolute amounts: some exports negate fees, discounts and refunds."""
    parse_signed = build_money_parser(column, locale_format)
    return lambda cell: (cents := parse_signed(cell)) and abs(cents)


def build_quantity_parser(column: Collection[Any], locale_format: LocaleFormat) -> CellParser:
    decimal_mark = resolve_format(detect_decimal_marks(column), locale_format.decimal_mark)

    def parse_cell(cell: Any) -> int | None:
        number = _UNIT_SUFFIX_PATTERN.sub("", parse_text(cell) or "") if type(cell) is str else cell
        hundredths = _parse_hundredths(number, decimal_mark, ImportErrorCode.BAD_QUANTITY)
        if hundredths is None:
            return None
        if hundredths % 100 or not 0 <= hundredths <= MAX_QUANTITY * 100:
            raise SpreadsheetError(ImportErrorCode.BAD_QUANTITY, value=cell)
        return hundredths // 100

    return parse_cell


def _parse_hundredths(
    cell: Any, decimal_mark: str | None, error_code: ImportErrorCode
) -> int | None:
    try:
        if type(cell) in (float, int):
            return to_cents(cell)
        text = parse_text(cell)
        if text and _EXPONENT_PATTERN.fullmatch(text):
            return to_cents(text.replace(",", "."))
        return None if text is None else parse_cents(text, decimal_mark)
    except AmbiguousAmountError as error:
        raise SpreadsheetError(ImportErrorCode.AMBIGUOUS_AMOUNT, value=error) from None
    except ValueError:
        raise SpreadsheetError(error_code, value=parse_text(cell)) from None


def detect_day_first(column: Iterable[Any]) -> set[bool]:
    """Return a set with True if a date must be day-first, and False if one must be month-first."""
    # deduplicate by date, without the time
    days = {cell.lstrip()[:11] for cell in column if type(cell) is str}
    pairs = {
        (int(match[1]), int(match[2]))
        for match in map(_AMBIGUOUS_DATE_PATTERN.match, days)
        if match
    }
    return {first > 12 for first, second in pairs if (first > 12) != (second > 12)}


def build_datetime_parser(column: Collection[Any], locale_format: LocaleFormat) -> CellParser:
    day_first_evidence = detect_day_first(column)
    day_first = resolve_format(day_first_evidence, locale_format.day_first)
    # Excel in another locale swaps the day and month where it can, and leaves other dates as text.
    is_swapped = bool(day_first_evidence) and all(
        cell.day <= 12 for cell in column if isinstance(cell, date)
    )

    def parse_cell(cell: Any) -> datetime | None:
        if is_swapped and isinstance(cell, date) and cell.day != cell.month:
            raise SpreadsheetError(ImportErrorCode.SWAPPED_DATE, value=cell)
        try:
            timestamp = _parse_datetime(cell, day_first)
            if timestamp is not None and not 2000 <= timestamp.year < 2100:
                raise ValueError(f"year={timestamp.year} is outside 2000 to 2099")
        except ValueError, KeyError:
            raise SpreadsheetError(ImportErrorCode.BAD_DATE, value=parse_text(cell)) from None
        return timestamp and timestamp.replace(
            tzinfo=timestamp.tzinfo or locale_format.zone
        ).astimezone(UTC)

    return parse_cell


def build_deadline_parser(column: Collection[Any], locale_format: LocaleFormat) -> CellParser:
    """Build a timestamp parser for which a date without a time means the end of that day."""
    parse_timestamp = build_datetime_parser(column, locale_format)

    def is_midnight(timestamp: datetime) -> bool:
        return timestamp.astimezone(locale_format.zone).time() == time()

    @cache
    def has_times() -> bool:
        """Return False for a column of dates, to which some programs append `00:00`."""
        for cell in column:
            with suppress(SpreadsheetError):
                if (timestamp := parse_timestamp(cell)) and not is_midnight(timestamp):
                    return True
        return False

    def parse_cell(cell: Any) -> datetime | None:
        timestamp: datetime | None = parse_timestamp(cell)
        if timestamp is None or not is_midnight(timestamp):
            return timestamp
        if type(cell) is str and ":" in cell and has_times():
            return timestamp
        return get_day_end(timestamp.astimezone(locale_format.zone).date(), locale_format.zone)

    return parse_cell


def get_day_end(day: date, zone: tzinfo) -> datetime:
    return datetime.combine(day, time(23, 59, 59), zone).astimezone(UTC)


def _parse_datetime(cell: Any, day_first: bool | None) -> datetime | None:
    if type(cell) is str and _ISO_DATETIME_PATTERN.fullmatch(cell):  # fast path
        return datetime.fromisoformat(cell)
    if isinstance(cell, datetime):
        return (cell + timedelta(seconds=0.5)).replace(microsecond=0)
    if isinstance(cell, date):
        return datetime.combine(cell, time())
    text = parse_text(cell)
    if text is None:
        return None
    if _EXCEL_SERIAL_PATTERN.fullmatch(text):  # a date cell that lost its format
        return _EXCEL_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
    day, time_text = parse_date_prefix(fold_text(text), day_first)
    return datetime.combine(day, _parse_time(time_text))


def parse_date_prefix(text: str, day_first: bool | None) -> tuple[date, str]:
    """Return the date at the start of `text`, and the remaining text."""
    if match := _AMBIGUOUS_DATE_PATTERN.match(text):
        first, second, year = map(int, match.groups())
        if first != second and max(first, second) <= 12 and day_first is None:
            raise SpreadsheetError(ImportErrorCode.AMBIGUOUS_DATE, value=match[0])
        is_day_first = first > 12 or (second <= 12 and day_first)
        day, month = (first, second) if is_day_first else (second, first)
    elif match := next(filter(None, (pattern.match(text) for pattern in _DATE_PATTERNS)), None):
        day, year = int(match["d"]), int(match["y"])
        month = int(match["m"]) if match["m"].isdigit() else _MONTHS[match["m"]]
    else:
        raise ValueError("text does not start with a date")
    return date(year + 2000 if year < 100 else year, month, day), text[match.end() :]


def _parse_time(text: str) -> time:
    if not text:
        return time()
    match = _TIME_PATTERN.fullmatch(text)
    if not match:
        raise ValueError("text is not a time")
    hours, minutes, seconds, meridiem, utc, offset = match.groups()
    hour = int(hours) % 12 + 12 * (meridiem == "p") if meridiem else int(hours)
    zone = offset or ("Z" if utc else "")
    return time.fromisoformat(f"{hour:02}:{minutes}:{seconds or '00'}{zone}")
