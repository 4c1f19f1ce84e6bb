"""Parses the rows under one header, column by column, into typed rows."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, repeat
from operator import itemgetter
from typing import Any

from msgspec import structs
from python_calamine import CellError

from app.platforms.spreadsheets import cell_parsers
from app.platforms.spreadsheets.cell_parsers import (
    LocaleFormat,
    normalize_header,
    parse_text,
    resolve_format,
)
from app.platforms.spreadsheets.errors import ImportErrorCode, ImportErrorDetails, SpreadsheetError
from app.platforms.spreadsheets.files import Cells
from app.platforms.spreadsheets.layout import FIELD_SPECS, Column, Layout, Row

_TOTALS_LABEL_PATTERN = re.compile(r"(?i)(sub ?|grand )?tota(l|is)\b|soma\b")
_OVERFLOW_WIDTH = -1


def normalize_headers(cells: Cells) -> list[str]:
    return [normalize_header(cell) for cell in cells]


@dataclass
class Table:
    layout: Layout
    sheet: str
    header: Cells
    group_header: Cells  # the row before the header, which may label groups of columns
    is_text: bool
    row_numbers: list[int] = field(default_factory=list)
    row_widths: list[int] = field(default_factory=list)
    warnings: list[ImportErrorDetails] = field(default_factory=list)
    # The ambiguities that one import option would resolve.
    unresolved_ambiguities: set[ImportErrorCode] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._keys = normalize_headers(self.header)
        used_headers = {name for column in self.layout.columns.values() for name in column.keys}
        # Keep only the layout's columns: an export has about three times as many.
        self._used_indexes = [
            index for index, name in enumerate(self._keys) if name in used_headers
        ]
        self._select_used_cells = itemgetter(*self._used_indexes)
        self._records: list[tuple[Any, ...]] = []
        id_column = self.layout.columns.get("order_id") or self.layout.columns["placed_at"]
        self.id_header = self.header[self._list_candidate_indexes(id_column)[0]]

    def add_row(self, number: int, cells: Cells) -> None:
        self.row_numbers.append(number)
        overflows = any(cells[len(self.header) :]) and self.is_text
        self.row_widths.append(_OVERFLOW_WIDTH if overflows else len(cells))
        if len(cells) < len(self.header):
            cells = cells + [""] * (len(self.header) - len(cells))
        self._records.append(self._select_used_cells(cells))

    def drop_last_row(self) -> None:
        del self.row_numbers[-1:], self.row_widths[-1:], self._records[-1:]

    def parse_rows(self, table_number: int, locale_format: LocaleFormat) -> list[Row]:
        if not self._records:
            return []
        columns = self._extract_columns()
        distinct = {name: dict.fromkeys(cells) for name, cells in columns.items()}
        locale_format = self._infer_locale_format(locale_format, distinct)
        errors_by_row = dict.fromkeys(
            self._find_shifted_rows(), ImportErrorDetails(ImportErrorCode.SHIFTED_ROW)
        )
        values = [
            self._parse_column(
                name, columns[name], distinct.pop(name), locale_format, errors_by_row
            )
            if name in columns
            else repeat(None)
            for name in FIELD_SPECS
        ]
        rows = list(map(Row, repeat(self.sheet), self.row_numbers, repeat(table_number), *values))
        for index, details in errors_by_row.items():
            rows[index].error = details
        is_numbered = "order_id" in columns
        return [
            row
            for row in rows
            if not (_is_summary_row(row, is_numbered) or self.layout.is_ignored_row(row))
        ]

    def _extract_columns(self) -> dict[str, Sequence[Any]]:
        transposed = map(_replace_cell_errors, zip(*self._records, strict=True))
        by_index = dict(zip(self._used_indexes, transposed, strict=True))
        self._records.clear()
        columns: dict[str, Sequence[Any]] = {}
        for name, column in self.layout.columns.items():
            index = self._select_column_index(column, by_index)
            if index is not None:
                columns[name] = by_index[index]
            elif column.required:
                raise SpreadsheetError(
                    ImportErrorCode.MISSING_COLUMN, column.name, sheet=self.sheet
                )
            elif column.changes_revenue:
                self.warnings.append(
                    ImportErrorDetails(ImportErrorCode.ABSENT_COLUMN, column.name, sheet=self.sheet)
                )
        return columns

    def _list_candidate_indexes(self, column: Column) -> list[int]:
        return [i for name in column.keys for i in self._used_indexes if self._keys[i] == name]

    def _select_column_index(
        self, column: Column, by_index: dict[int, Sequence[Any]]
    ) -> int | None:
        candidates = self._list_candidate_indexes(column)
        if len(candidates) < 2 and not column.matches_cell:
            return candidates[0] if candidates else None
        labels = normalize_headers(self.group_header) + [""] * len(self.header)
        groups = list(accumulate(labels, lambda last, label: label or last, initial=""))[1:]
        ranks = {}
        for index in candidates:
            non_empty_cells = [
                cell for cell in by_index[index][:2000] if parse_text(cell) not in (None, "0")
            ]
            match_count = (
                sum(map(column.matches_cell, non_empty_cells))
                if column.matches_cell
                else len(non_empty_cells)
            )
            if match_count * 2 >= len(non_empty_cells):
                variant_rank = -column.keys.index(self._keys[index])
                in_group = bool(column.group) and groups[index] == column.group
                ranks[index] = (match_count > 0, in_group, variant_rank, match_count)
        return max(ranks, key=ranks.__getitem__, default=None)

    def _find_shifted_rows(self) -> Iterable[int]:
        """Return the indexes of CSV rows that an extra or missing separator has misaligned."""
        expected = len(self.header)
        # Some programs end each row with a separator, and some leave out its last empty cells.
        max_width = max(expected, Counter(self.row_widths).most_common(1)[0][0])
        short_row_count = sum(0 <= width < expected for width in self.row_widths)
        min_width = (
            0
            if short_row_count > max(1, len(self.row_widths) / 3)
            else self._find_last_header_position()
        )
        return (i for i, width in enumerate(self.row_widths) if not min_width <= width <= max_width)

    def _find_last_header_position(self) -> int:
        return max(position for position, name in enumerate(self._keys, 1) if name)

    def _parse_column(
        self,
        name: str,
        cells: Sequence[Any],
        values: dict[Any, Any],
        locale_format: LocaleFormat,
        errors_by_row: dict[int, ImportErrorDetails],
    ) -> Iterable[Any]:
        """Parse each distinct cell once, and record each row's first error in `errors_by_row`."""
        spec, errors_by_cell = FIELD_SPECS[name], {}
        parse_cell = spec.build_parser(values, locale_format)
        for cell in values:
            try:
                values[cell] = parse_cell(cell)
            except SpreadsheetError as error:
                errors_by_cell[cell] = structs.replace(error.details, column=name)
        row_errors = (
            ((i, errors_by_cell[cell]) for i, cell in enumerate(cells) if cell in errors_by_cell)
            if errors_by_cell
            else ()
        )
        for index, details in row_errors:
            if not spec.is_critical:
                header = self.layout.columns[name].name
                self.warnings.append(
                    ImportErrorDetails(
                        ImportErrorCode.LEFT_BLANK, header, "", self.sheet, self.row_numbers[index]
                    )
                )
                break
            errors_by_row.setdefault(index, details)
        return list(map(values.__getitem__, cells))

    def _infer_locale_format(
        self, locale_format: LocaleFormat, distinct: dict[str, dict[Any, Any]]
    ) -> LocaleFormat:
        """Override `locale_format` with the formats that the table's cells show."""
        decimal_marks: set[str] = set()
        day_first_evidence: set[bool] = set()
        for name, cells in distinct.items():
            if FIELD_SPECS[name].build_parser in (
                cell_parsers.build_money_parser,
                cell_parsers.build_deduction_parser,
            ):
                decimal_marks |= cell_parsers.detect_decimal_marks(cells)
            elif FIELD_SPECS[name].build_parser in (
                cell_parsers.build_datetime_parser,
                cell_parsers.build_deadline_parser,
            ):
                day_first_evidence |= cell_parsers.detect_day_first(cells)
        if not decimal_marks:
            self.unresolved_ambiguities.add(ImportErrorCode.AMBIGUOUS_AMOUNT)
        if not day_first_evidence:
            self.unresolved_ambiguities.add(ImportErrorCode.AMBIGUOUS_DATE)
        return replace(
            locale_format,
            decimal_mark=resolve_format(decimal_marks, locale_format.decimal_mark),
            day_first=resolve_format(day_first_evidence, locale_format.day_first),
            has_currency_column="currency" in distinct,
        )


def _replace_cell_errors(cells: Sequence[Any]) -> Sequence[Any]:
    """Replace each formula error with its text, such as `#VALUE!`."""
    if CellError not in set(map(type, cells)):
        return cells
    return [cell.value if type(cell) is CellError else cell for cell in cells]


def _is_summary_row(row: Row, is_numbered: bool) -> bool:
    """Detect a totals row, footnote or separator, which has no date and no product."""
    if row.placed_at or (row.error and row.error.column == "order_id"):
        return False
    # Without order numbers, an invalid date or a buyer is the only sign of a sale.
    identifier = row.order_id if is_numbered else (row.error and row.error.value) or row.buyer
    labels = [label for label in (identifier, row.status, row.title, row.sku) if label]
    if len(labels) != 1:
        return not labels
    has_numbers = row.quantity or row.price or row.line_total or row.total or row.grand_total
    return bool(_TOTALS_LABEL_PATTERN.match(labels[0])) or (" " in labels[0] and not has_numbers)
