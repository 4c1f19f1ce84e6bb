"""Import error codes and details. Codes are stored, and translated when displayed."""

from enum import StrEnum, auto

from msgspec import Struct

from app.core.text import to_single_line


class ImportErrorCode(StrEnum):
    # Errors of a whole file or sheet.
    EMPTY_FILE = auto()
    NOT_A_SPREADSHEET = auto()
    PASSWORD = auto()
    TOO_LARGE = auto()
    TOO_MANY_ROWS = auto()
    BROKEN_QUOTES = auto()
    MISSING_COLUMN = auto()
    NO_ORDERS = auto()
    INTERRUPTED = auto()
    UNKNOWN_LAYOUT = auto()
    WHICH_STORE = auto()
    AMBIGUOUS_DATE = auto()
    AMBIGUOUS_AMOUNT = auto()
    AMBIGUOUS_TOTAL = auto()
    UNKNOWN_STATUS = auto()
    WHICH_SOURCE = auto()
    # Errors of a row.
    EMPTY_CELL = auto()
    BAD_ID = auto()
    DAMAGED_ID = auto()
    BAD_AMOUNT = auto()
    OTHER_CURRENCY = auto()
    BAD_CURRENCY = auto()
    NEGATIVE_TOTAL = auto()
    BAD_QUANTITY = auto()
    BAD_DATE = auto()
    SWAPPED_DATE = auto()
    SHIFTED_ROW = auto()
    CONFLICT = auto()
    INCOMPLETE_CART = auto()
    TOO_MANY_ITEMS = auto()
    SAME_ORDER = auto()
    NUMBER_IN_USE = auto()
    NOT_SAVED = auto()  # `column` holds the inbox's error code
    # Warnings: the orders were imported.
    SKIPPED_SHEET = auto()
    ABSENT_COLUMN = auto()
    LEFT_BLANK = auto()
    NEW_SOURCE = auto()  # `column` holds the source's name
    TOO_OLD_TO_UNDO = auto()


# Errors that the user can resolve with an import option, without changing the file.
USER_RESOLVABLE_CODES = frozenset(
    {
        ImportErrorCode.UNKNOWN_LAYOUT,
        ImportErrorCode.WHICH_STORE,
        ImportErrorCode.AMBIGUOUS_DATE,
        ImportErrorCode.AMBIGUOUS_AMOUNT,
        ImportErrorCode.AMBIGUOUS_TOTAL,
        ImportErrorCode.UNKNOWN_STATUS,
        ImportErrorCode.WHICH_SOURCE,
    }
)


class ImportErrorDetails(Struct, frozen=True, omit_defaults=True):
    cause: ImportErrorCode
    column: str = ""
    value: str = ""
    sheet: str = ""
    row: int = 0


class SheetPreview(Struct, frozen=True):
    """The header and first rows of a sheet with an unknown layout."""

    headers: list[str]
    rows: list[list[str]]
    # Not displayed: later rows that may belong to the same orders as `rows`.
    extra_rows: list[list[str]] = []


class SpreadsheetError(Exception):
    """Aborts the parsing of the current cell, order, sheet or file."""

    def __init__(
        self,
        cause: ImportErrorCode,
        column: str = "",
        value: object = "",
        sheet: str = "",
        row: int = 0,
    ) -> None:
        super().__init__(cause)
        self.details = ImportErrorDetails(
            cause, to_single_line(column, 80), to_single_line(str(value), 60), sheet, row
        )
