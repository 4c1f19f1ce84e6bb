"""Reads an upload's bytes into sheets of rows. The format is detected from the content."""

import csv
import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

from charset_normalizer import from_bytes
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    PasswordError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from app.core.text import to_single_line
from app.platforms.spreadsheets import limits
from app.platforms.spreadsheets.errors import ImportErrorCode, ImportErrorDetails, SpreadsheetError

Cells = list[Any]

_ZIP_MAGIC, _XLS_MAGIC = b"PK", b"\xd0\xcf\x11\xe0"
_WORKBOOK_PARTS = {"[Content_Types].xml", "content.xml"}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_NON_CSV_PATTERN = re.compile(r"\s*(%PDF|<[!?a-zA-Z]|[{\[]\s*[{\"])|.{0,200}[\x01-\x08]", re.DOTALL)
# Binary data decodes as UTF-16 or CP1252 too, but little of the result is printable ASCII.
_MIN_ASCII_SHARE, _ASCII_SAMPLE_LENGTH = 0.1, 200
_SEPARATOR_LINE_PATTERN = re.compile(r'"?sep=(.)', re.IGNORECASE)
_CORRUPT_ARCHIVE_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
)


@dataclass(frozen=True)
class Sheet:
    name: str  # empty if the upload is one CSV file or a workbook with one sheet
    rows: Iterator[Cells]
    is_text: bool = False


class UploadReader:
    """Reads one upload. `skipped` collects the errors of unreadable archive members."""

    def __init__(self, upload: bytes) -> None:
        self.upload = upload
        self.skipped: list[ImportErrorDetails] = []
        expected = max(len(upload) * limits.MAX_COMPRESSION_RATIO, 20 * limits.MEGABYTE)
        self._remaining_bytes = min(expected, limits.MAX_EXPANDED_BYTES)

    def iter_sheets(self) -> Iterator[Sheet]:
        for count, sheet in enumerate(self._open_file(self.upload, "", depth=0)):
            if count == limits.MAX_SHEETS:
                raise SpreadsheetError(ImportErrorCode.TOO_LARGE)
            yield sheet

    def _open_file(self, data: bytes, name: str, depth: int) -> Iterator[Sheet]:
        if not data or data.isspace():
            raise SpreadsheetError(ImportErrorCode.EMPTY_FILE, sheet=name)
        if data.startswith(_XLS_MAGIC):
            return _read_workbook(data, name)
        if not data.startswith(_ZIP_MAGIC) or data[2:3] > b"\x08":
            return iter([Sheet(name, _read_csv_rows(data, name), is_text=True)])
        try:
            archive = zipfile.ZipFile(io.BytesIO(data))
        except _CORRUPT_ARCHIVE_ERRORS:
            raise SpreadsheetError(ImportErrorCode.NOT_A_SPREADSHEET, sheet=name) from None
        self._remaining_bytes -= sum(member.file_size for member in archive.infolist())
        if self._remaining_bytes < 0 or depth > 2:
            raise SpreadsheetError(ImportErrorCode.TOO_LARGE)
        if _WORKBOOK_PARTS.intersection(archive.namelist()):
            return _read_workbook(data, name)
        return self._open_archive_members(archive, depth)

    def _open_archive_members(self, archive: zipfile.ZipFile, depth: int) -> Iterator[Sheet]:
        members = [member for member in archive.infolist() if _is_document(member)]
        if len(members) > limits.MAX_SHEETS:
            raise SpreadsheetError(ImportErrorCode.TOO_LARGE)
        for member in members:
            name = to_single_line(PurePosixPath(member.filename).name, 100)
            try:
                yield from self._open_file(_extract_member(archive, member, name), name, depth + 1)
            except SpreadsheetError as error:
                if error.details.cause is ImportErrorCode.TOO_LARGE:
                    raise
                self.skipped.append(error.details)


def _is_document(member: zipfile.ZipInfo) -> bool:
    """Exclude directories, and the hidden files that macOS and Office create."""
    name = PurePosixPath(member.filename).name
    return bool(name) and not member.is_dir() and not name.startswith((".", "~$"))


def _extract_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, name: str) -> bytes:
    if member.flag_bits & 1:
        raise SpreadsheetError(ImportErrorCode.PASSWORD, sheet=name)
    if member.file_size > limits.MAX_UPLOAD_BYTES:
        raise SpreadsheetError(ImportErrorCode.TOO_LARGE)
    try:
        with archive.open(member) as file:
            return file.read(member.file_size + 1)
    except _CORRUPT_ARCHIVE_ERRORS:
        raise SpreadsheetError(ImportErrorCode.NOT_A_SPREADSHEET, sheet=name) from None


def _read_workbook(data: bytes, name: str) -> Iterator[Sheet]:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        worksheet_names = [
            worksheet.name
            for worksheet in book.sheets_metadata
            if worksheet.typ == SheetTypeEnum.WorkSheet
            and worksheet.visible == SheetVisibleEnum.Visible
        ]
        for worksheet in worksheet_names:
            label = to_single_line(f"{name} {worksheet}", 100) if len(worksheet_names) > 1 else name
            yield Sheet(
                label,
                _read_worksheet_rows(book.get_sheet_by_name(worksheet, load_merged_cells=False)),
            )
    except PasswordError:
        raise SpreadsheetError(ImportErrorCode.PASSWORD, sheet=name) from None
    except (CalamineError, OSError) as error:
        cause = (
            ImportErrorCode.TOO_LARGE
            if "limit exceeded" in str(error)
            else ImportErrorCode.NOT_A_SPREADSHEET
        )
        raise SpreadsheetError(cause, sheet=name) from None


def _read_worksheet_rows(worksheet: CalamineSheet) -> Iterator[Cells]:
    if worksheet.width > limits.MAX_COLUMNS:
        raise SpreadsheetError(ImportErrorCode.TOO_LARGE)
    if worksheet.height:
        # Without `preserve_errors`, a discount of `#VALUE!` would read as no discount.
        yield from worksheet.iter_rows(preserve_errors=True)


def _read_csv_rows(data: bytes, name: str) -> Iterator[Cells]:
    match = from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf).best()
    if match is None:
        raise SpreadsheetError(ImportErrorCode.NOT_A_SPREADSHEET, sheet=name)
    encoding = "utf_8_sig" if match.encoding == "utf_8" else match.encoding
    text = io.TextIOWrapper(io.BytesIO(data), encoding, newline="")
    sample = text.read(2**16)
    if _NON_CSV_PATTERN.match(sample) or _is_binary(sample):
        raise SpreadsheetError(ImportErrorCode.NOT_A_SPREADSHEET, sheet=name)
    text.seek(0)
    if declared := _SEPARATOR_LINE_PATTERN.match(sample):
        text.readline()
    separator = (
        declared[1]
        if declared
        else max(";,\t|", key=lambda candidate: _score_separator(sample, candidate))
    )
    return _read_csv_records(text, separator, name)


def _is_binary(sample: str) -> bool:
    start = sample[:_ASCII_SAMPLE_LENGTH]
    ascii_count = sum(" " <= character <= "~" or character.isspace() for character in start)
    return ascii_count < _MIN_ASCII_SHARE * len(start)


def _score_separator(sample: str, separator: str) -> int:
    """Score `separator` by the number of rows that it splits and the cells that it yields."""
    rows = islice(csv.reader(io.StringIO(sample, newline=""), delimiter=separator), 60)
    widths = [len(row) for row in rows if len(row) > 1]
    return len(widths) * sum(widths)


def _read_csv_records(text: Iterable[str], separator: str, name: str) -> Iterator[Cells]:
    number = line = width = 0
    try:
        reader = csv.reader(text, delimiter=separator, skipinitialspace=True)
        for number, cells in enumerate(reader, 1):
            width = max(width, len(cells))
            if width > limits.MAX_COLUMNS:
                raise SpreadsheetError(ImportErrorCode.TOO_LARGE)
            if reader.line_num > line + 1 and _has_unclosed_quote(cells, separator, width):
                raise SpreadsheetError(ImportErrorCode.BROKEN_QUOTES, sheet=name, row=number)
            line = reader.line_num
            yield cells
    except csv.Error, ValueError:
        raise SpreadsheetError(ImportErrorCode.BROKEN_QUOTES, sheet=name, row=number + 1) from None


def _has_unclosed_quote(cells: Cells, separator: str, width: int) -> bool:
    """Detect a cell that has absorbed the following rows through an unclosed quote."""
    multiline_cells = (cell for cell in cells if "\n" in cell or "\r" in cell)
    return any(cell.count(separator) >= max(width - 1, 3) for cell in multiline_cells)
