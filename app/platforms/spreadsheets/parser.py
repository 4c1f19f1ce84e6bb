"""Parses an upload: detects each sheet's header, parses its rows and groups them into orders.

An order is accepted or rejected with all of its rows.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from datetime import datetime, timedelta
from itertools import chain, islice, pairwise
from zoneinfo import ZoneInfo

from msgspec import Struct, field
from msgspec.structs import replace

from app.core.text import fold_text, to_single_line
from app.platforms.installed import PLATFORMS
from app.platforms.spreadsheets import column_mapping
from app.platforms.spreadsheets.cell_parsers import LocaleFormat
from app.platforms.spreadsheets.column_mapping import build_preview
from app.platforms.spreadsheets.errors import (
    USER_RESOLVABLE_CODES,
    ImportErrorCode,
    ImportErrorDetails,
    SheetPreview,
    SpreadsheetError,
)
from app.platforms.spreadsheets.files import Cells, Sheet, UploadReader
from app.platforms.spreadsheets.layout import BRASILIA_TIME_ZONE, Layout, Row
from app.platforms.spreadsheets.limits import MAX_ORDER_ROWS, MAX_ROWS
from app.platforms.spreadsheets.tables import Table, normalize_headers
from app.platforms.types import (
    STORE_PLATFORMS,
    STORE_SCOPED_PLATFORMS,
    Marketplace,
    OrderStatus,
    OrderVersion,
)

LAYOUTS = [
    layout
    for platform in PLATFORMS.values()
    if platform.export
    for layout in platform.export.load_layouts()
]
_STATUS_RANK = {status: rank for rank, status in enumerate(OrderStatus)} | {OrderStatus.UNKNOWN: -1}

_MAX_HEADER_SEARCH_ROWS = 50
_MAX_SAMPLE_ORDERS = 500
_MAX_UNKNOWN_STATUSES = 30
# An export whose newest event is at most this old is assumed to date from its upload.
_MAX_FRESH_EXPORT_AGE = timedelta(days=4)
# These abort the upload. Any other code only skips its sheet.
_FATAL_CODES = {ImportErrorCode.TOO_LARGE, ImportErrorCode.TOO_MANY_ROWS, *USER_RESOLVABLE_CODES}


class ParsedOrder(Struct, array_like=True, gc=False):
    sheet: str
    row: int
    order: OrderVersion
    has_generated_number: bool = False  # the sheet has no order numbers


class ParseOptions(Struct, frozen=True, kw_only=True):
    """The user's settings for values that the file leaves ambiguous or omits."""

    time_zone: str = BRASILIA_TIME_ZONE
    currency: str = "BRL"
    store_id: int | None = None
    uploaded_at: datetime | None = None  # if None, the orders get no `as_of`
    day_first: bool | None = None
    decimal_mark: str | None = None
    mappings: tuple[column_mapping.ColumnMapping, ...] = ()


class ParseResult(Struct, kw_only=True):
    failure: ImportErrorDetails | None = None  # if set, no orders were parsed
    preview: SheetPreview | None = None  # with the failure `UNKNOWN_LAYOUT`
    marketplaces: list[Marketplace] = field(default_factory=list)
    mapped: bool = False
    # Of the mapping with an ambiguous total or `unknown_statuses`, or else of any that was used.
    signature: str | None = None
    unknown_statuses: list[str] = field(default_factory=list)
    orders: list[ParsedOrder] = field(default_factory=list)
    has_generated_numbers: bool = False
    sample_orders: list[OrderVersion] = field(default_factory=list)  # evenly spaced in `orders`
    rejected_rows: list[ImportErrorDetails] = field(default_factory=list)
    warnings: list[ImportErrorDetails] = field(default_factory=list)

    def find_ambiguous_total(self) -> ImportErrorDetails | None:
        cause = ImportErrorCode.AMBIGUOUS_TOTAL
        return next((details for details in self.rejected_rows if details.cause is cause), None)


class _UploadParser:
    def __init__(self, options: ParseOptions) -> None:
        self.options = options
        self.preview: SheetPreview | None = None
        self._custom_layouts = {
            mapping.signature: column_mapping.build_layout(
                mapping, options.currency, ZoneInfo(options.time_zone)
            )
            for mapping in options.mappings
        }
        self._mappings = {self._custom_layouts[m.signature]: m for m in options.mappings}
        self._export_times: dict[int, datetime] = {}  # by table number
        self._rows: dict[Layout, list[Row]] = defaultdict(list)
        self._warnings: list[ImportErrorDetails] = []
        self._skipped: list[ImportErrorDetails] = []
        self._remaining_rows = MAX_ROWS
        self._table_count = 0
        self._best_preview_score = (0, 0)
        self._has_table = False  # a skipped sheet is a worksheet, or has a plausible header

    def parse_upload(self, upload: bytes) -> ParseResult:
        reader = UploadReader(upload)
        for sheet in reader.iter_sheets():
            try:
                self._parse_sheet(sheet)
            except SpreadsheetError as error:
                if error.details.cause in _FATAL_CODES:
                    raise
                self._skipped.append(error.details)
        skipped = self._skipped + reader.skipped
        if not any(self._rows.values()):
            raise self._build_no_rows_error(skipped)
        result = ParseResult(warnings=skipped + self._warnings)
        for layout, rows in self._rows.items():
            self._collect_orders(layout, rows, result)
        result.rejected_rows.sort(key=lambda details: (details.sheet, details.row))
        step = len(result.orders) // _MAX_SAMPLE_ORDERS + 1
        result.sample_orders = [parsed.order for parsed in result.orders[::step]]
        return result

    def _build_no_rows_error(self, skipped: list[ImportErrorDetails]) -> SpreadsheetError:
        if self._rows:
            return SpreadsheetError(ImportErrorCode.NO_ORDERS)
        errors = [
            details for details in skipped if details.cause is not ImportErrorCode.SKIPPED_SHEET
        ]
        if self.preview and not any(
            details.cause is ImportErrorCode.MISSING_COLUMN for details in errors
        ):
            return SpreadsheetError(ImportErrorCode.UNKNOWN_LAYOUT)
        if skipped and not errors and not self._has_table:
            return SpreadsheetError(ImportErrorCode.NOT_A_SPREADSHEET)
        details = (
            errors[0]
            if errors
            else ImportErrorDetails(
                ImportErrorCode.NO_ORDERS if skipped else ImportErrorCode.EMPTY_FILE
            )
        )
        return SpreadsheetError(
            details.cause, details.column, details.value, details.sheet, details.row
        )

    def _parse_sheet(self, sheet: Sheet) -> None:
        numbered = ((n, cells) for n, cells in enumerate(sheet.rows, 1) if any(cells))
        first_rows = list(islice(numbered, _MAX_HEADER_SEARCH_ROWS))
        for position, (_, cells) in enumerate(first_rows):
            if table := self._detect_table(
                sheet, cells, first_rows[position - 1][1] if position else []
            ):
                tables = list(
                    self._split_tables(table, sheet, chain(first_rows[position + 1 :], numbered))
                )
                for subtable in tables:
                    self._add_table_rows(subtable, sheet)
                title = " ".join(str(cell) for _, row in first_rows[:position] for cell in row)
                if len(tables) == 1 and (exported_at := table.layout.parse_export_time(title)):
                    self._export_times[self._table_count] = exported_at
                return
        if first_rows:
            preview, score = build_preview([cells for _, cells in first_rows])
            has_header = len(preview.headers) > 1 and bool(
                column_mapping.suggest_columns(preview.headers)
            )
            self._has_table |= has_header or not sheet.is_text
            if preview.rows and len(preview.headers) > 1 and score > self._best_preview_score:
                self.preview, self._best_preview_score = preview, score
                later_rows = (cells for _, cells in islice(numbered, MAX_ROWS))
                column_mapping.add_related_rows(preview, later_rows)
            raise SpreadsheetError(ImportErrorCode.SKIPPED_SHEET, sheet=sheet.name)

    def _detect_table(self, sheet: Sheet, cells: Cells, above: Cells) -> Table | None:
        """Return the table that starts at `cells`, or None if that row is not a header."""
        headers = set(normalize_headers(cells))
        layout = None
        # A mapping comes first: it may predate the built-in layout for the same headers.
        if self._custom_layouts:
            labels = column_mapping.build_header_labels(cells)
            if layout := self._custom_layouts.get(column_mapping.compute_header_signature(labels)):
                cells = labels
        layout = layout or next(
            (candidate for candidate in LAYOUTS if not candidate.list_missing_columns(headers)),
            None,
        )
        if layout is None:
            if near_match := next(
                (candidate for candidate in LAYOUTS if candidate.is_near_match(headers)), None
            ):
                name = near_match.list_missing_columns(headers)[0].name
                raise SpreadsheetError(ImportErrorCode.MISSING_COLUMN, name, sheet=sheet.name)
            return None
        if layout.marketplace in STORE_PLATFORMS and self.options.store_id is None:
            raise SpreadsheetError(ImportErrorCode.WHICH_STORE, value=layout.marketplace)
        return Table(layout, sheet.name, cells, above, sheet.is_text)

    def _split_tables(
        self, table: Table, sheet: Sheet, rows: Iterator[tuple[int, Cells]]
    ) -> Iterator[Table]:
        """Start a new table at each further header row, because users concatenate exports."""
        previous: Cells = []
        for number, cells in rows:
            if table.id_header in cells and (
                next_table := self._detect_table(sheet, cells, previous)
            ):
                if table.group_header and normalize_headers(previous) == normalize_headers(
                    table.group_header
                ):
                    table.drop_last_row()
                yield table
                table = next_table
            else:
                table.add_row(number, cells)
            previous = cells
            self._remaining_rows -= 1
            if self._remaining_rows < 0:
                raise SpreadsheetError(ImportErrorCode.TOO_MANY_ROWS)
        yield table

    def _add_table_rows(self, table: Table, sheet: Sheet) -> None:
        layout, options = table.layout, self.options
        locale_format = LocaleFormat(
            ZoneInfo(layout.time_zone or options.time_zone),
            sheet.is_text,
            layout.day_first if options.day_first is None else options.day_first,
            options.decimal_mark,
        )
        self._table_count += 1
        rows = table.parse_rows(self._table_count, locale_format)
        for row in rows:
            if row.error and row.error.cause in table.unresolved_ambiguities:
                column = layout.columns[row.error.column].name
                raise SpreadsheetError(
                    row.error.cause, column, row.error.value, row.sheet, row.number
                )
        self._rows[layout] += rows
        self._warnings += [
            warning for warning in table.warnings if warning not in self._warnings[:100]
        ]

    def _collect_orders(self, layout: Layout, rows: list[Row], result: ParseResult) -> None:
        if layout.marketplace not in result.marketplaces:
            result.marketplaces.append(layout.marketplace)
        result.mapped |= layout not in LAYOUTS
        is_store_scoped = layout.marketplace in STORE_SCOPED_PLATFORMS
        mapping, start = self._mappings.get(layout), len(result.orders)
        if mapping and not (result.unknown_statuses or result.find_ambiguous_total()):
            result.signature = mapping.signature
        as_of, as_of_by_order = self._assign_times(layout, rows)
        for outcome in group_orders(layout, rows):
            if isinstance(outcome, ImportErrorDetails):
                result.rejected_rows.append(outcome)
                continue
            store_id = self.options.store_id if is_store_scoped else None
            order_as_of = as_of_by_order.get(outcome.order.original_order_id, as_of)
            outcome.order = replace(outcome.order, store_id=store_id, as_of=order_as_of)
            outcome.has_generated_number = layout.generate_order_ids is not None
            result.has_generated_numbers |= outcome.has_generated_number
            result.orders.append(outcome)
        if mapping and mapping.signature == result.signature:
            result.unknown_statuses = _list_unknown_statuses(mapping, result.orders[start:])

    def _assign_times(
        self, layout: Layout, rows: list[Row]
    ) -> tuple[datetime | None, dict[str | None, datetime]]:
        """Set `Row.exported_at`. Return the default as-of time, and stated ones by order id."""
        uploaded_at = self.options.uploaded_at
        if uploaded_at is None or layout not in LAYOUTS:
            return uploaded_at, {}
        as_of = _find_newest_event_time(rows, uploaded_at)
        estimate = uploaded_at if uploaded_at - as_of <= _MAX_FRESH_EXPORT_AGE else as_of
        as_of_by_order: dict[str | None, datetime] = {}
        for row in rows:
            row.exported_at = estimate
            if stated_time := self._export_times.get(row.table_number):
                row.exported_at = at = min(stated_time, uploaded_at)
                as_of_by_order[row.order_id] = max(at, as_of_by_order.get(row.order_id, at))
        return as_of, as_of_by_order


def _list_unknown_statuses(
    mapping: column_mapping.ColumnMapping, orders: list[ParsedOrder]
) -> list[str]:
    """Return the most frequent status texts that neither the defaults nor `mapping` define."""
    counts = Counter(
        p.order.original_status for p in orders if p.order.status is OrderStatus.UNKNOWN
    )
    texts = {fold_text(text): text for text, _ in counts.most_common() if text}
    unmapped = [text for key, text in texts.items() if key not in mapping.statuses]
    # A column with hundreds of distinct texts would otherwise prompt without end.
    return unmapped[: max(_MAX_UNKNOWN_STATUSES - len(texts) + len(unmapped), 0)]


def _find_newest_event_time(rows: list[Row], uploaded_at: datetime) -> datetime:
    """Return the newest event time up to `uploaded_at`, or else `uploaded_at`."""
    event_times = (
        at
        for row in rows
        for at in (row.placed_at, row.paid_at, row.shipped_at, row.completed_at)
        if at
    )
    return max((at for at in event_times if at <= uploaded_at), default=uploaded_at)


def group_orders(layout: Layout, rows: list[Row]) -> Iterator[ParsedOrder | ImportErrorDetails]:
    """Yield each valid order, and the error details of each rejected row."""
    if layout.generate_order_ids:
        layout.generate_order_ids(rows)
    _validate_order_ids(layout, rows)
    rows_by_order: dict[Hashable, list[Row]] = defaultdict(list)
    for row in _validate_quantities(layout.preprocess_rows(rows)):
        rows_by_order[row.order_id or id(row)].append(row)
    for order_rows in rows_by_order.values():
        try:
            details = next(
                (_add_error_location(row.error, row) for row in order_rows if row.error), None
            )
            if details is None:
                yield ParsedOrder(
                    order_rows[0].sheet, order_rows[0].number, _build_order(layout, order_rows)
                )
        except SpreadsheetError as error:
            details = (
                error.details
                if error.details.row
                else _add_error_location(error.details, order_rows[0])
            )
        if details:
            yield from _reject_rows(layout, order_rows, details)


def _validate_order_ids(layout: Layout, rows: list[Row]) -> None:
    for row in rows:
        if row.order_id is None:
            row.error = row.error or ImportErrorDetails(ImportErrorCode.EMPTY_CELL, "order_id")
        elif not layout.id_pattern.fullmatch(row.order_id):
            row.error = ImportErrorDetails(
                ImportErrorCode.BAD_ID, "order_id", to_single_line(row.order_id, 60)
            )
            row.order_id = None
    if layout.sums_rows:
        # A row with no order id may belong to an adjacent order, whose total would be too low.
        for before, after in pairwise(rows):
            if after.order_id is None and after.placed_at in (None, before.placed_at):
                before.error = before.error or ImportErrorDetails(
                    ImportErrorCode.SAME_ORDER, "", str(after.number)
                )
            if before.order_id is None and before.placed_at == after.placed_at:
                after.error = after.error or ImportErrorDetails(
                    ImportErrorCode.SAME_ORDER, "", str(before.number)
                )


def _validate_quantities(rows: list[Row]) -> list[Row]:
    """Reject a product row with a blank quantity if other rows of its table have one."""
    tables_with_quantity = {row.table_number for row in rows if row.quantity is not None}
    for row in rows:
        if (
            row.quantity is None
            and row.table_number in tables_with_quantity
            and (row.title or row.sku)
        ):
            row.error = row.error or ImportErrorDetails(ImportErrorCode.EMPTY_CELL, "quantity")
    return rows


def _build_order(layout: Layout, rows: list[Row]) -> OrderVersion:
    """Build an order, deduplicating the rows of overlapping exports. The later status wins."""
    if len(rows) == 1:
        return layout.build_order(rows)
    rows_by_line: dict[Hashable, list[Row]] = defaultdict(list)
    occurrences: Counter[Hashable] = Counter()
    for row in rows:
        line = layout.get_line_key(row)
        if line is None:
            item_key = row.sku, row.title, row.variation, row.price
            occurrences[row.table_number, item_key] += 1
            line = item_key, occurrences[row.table_number, item_key]
        rows_by_line[line].append(row)
    if len(rows_by_line) > MAX_ORDER_ROWS:
        raise SpreadsheetError(ImportErrorCode.TOO_MANY_ITEMS)
    indexes = (0, -1) if len(rows_by_line) < len(rows) else (0,)
    orders = [
        layout.build_order([duplicates[index] for duplicates in rows_by_line.values()])
        for index in indexes
    ]
    return max(orders, key=lambda order: (_STATUS_RANK[order.status], order.refunded_cents or 0))


def _add_error_location(details: ImportErrorDetails, row: Row) -> ImportErrorDetails:
    return replace(details, sheet=row.sheet, row=row.number)


def _reject_rows(
    layout: Layout, rows: list[Row], first_error: ImportErrorDetails
) -> Iterator[ImportErrorDetails]:
    for row in rows:
        is_error_row = (row.sheet, row.number) == (first_error.sheet, first_error.row)
        details = (
            first_error
            if is_error_row
            else row.error
            or ImportErrorDetails(ImportErrorCode.SAME_ORDER, "", str(first_error.row))
        )
        column = layout.columns.get(details.column)
        yield _add_error_location(
            replace(details, column=column.name if column else details.column), row
        )


def parse_upload(upload: bytes, options: ParseOptions) -> ParseResult:
    parser = _UploadParser(options)
    try:
        return parser.parse_upload(upload)
    except SpreadsheetError as error:
        unknown = error.details.cause is ImportErrorCode.UNKNOWN_LAYOUT
        return ParseResult(failure=error.details, preview=parser.preview if unknown else None)
