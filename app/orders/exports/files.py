"""Writes orders as CSV or xlsx for Excel in a Brazilian locale, one row per order."""

import csv
import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from enum import StrEnum
from functools import partial
from typing import IO, Any, NamedTuple

import xlsxwriter
from flask_babel import gettext as _
from msgspec import Struct

from app.accounts.permissions import get_current_account
from app.core import formats
from app.core.errors import ServiceError
from app.core.i18n import get_time_zone
from app.core.text import escape_csv_text
from app.orders.labels import MARKETPLACE_LABELS, STATUS_LABELS, mask_for_support
from app.orders.models import Order
from app.orders.queries.filters import OrderFilters
from app.orders.queries.totals import TotalsRow
from app.orders.rollups import SOLD_STATUSES
from app.orders.sources import get_source_names
from app.orders.statement import LINE_SPECS, LineSpec, build_statement, compute_line

MAX_XLSX_ORDERS = 50_000
MAX_CLOSING_ORDERS = 1_000_000  # a worksheet has 1,048,576 rows

CellValue = str | int | Decimal | datetime | None
# An order with its contribution to the totals.
type ExportRow = tuple[Order, TotalsRow]


class ExportFormat(StrEnum):
    CSV = "csv"
    XLSX = "xlsx"
    CLOSING = "closing"  # xlsx with a summary sheet


class ExportSpec(Struct, frozen=True, kw_only=True):
    """Everything that determines a file, apart from the account's orders."""

    format: ExportFormat
    filters: OrderFilters
    file_name: str
    includes_amounts: bool
    language: str
    time_zone: str
    month: date | None = None  # the first day of a closing's month
    order_ids: tuple[int, ...] = ()  # a selection, which replaces `filters`


class ExportColumn(NamedTuple):
    heading: str
    width: int
    get_value: Callable[[Order, TotalsRow], CellValue]


def write_export(spec: ExportSpec, rows: Iterable[ExportRow], file: IO[bytes]) -> None:
    """Write `rows` to `file`, in the current locale."""
    columns = _build_columns(spec.includes_amounts)
    if spec.format is ExportFormat.CSV:
        return _write_csv(rows, columns, file)
    with xlsxwriter.Workbook(file, {"constant_memory": True}) as book:
        summary_sheet = _Sheet(book, _("Summary")) if spec.month else None
        sheet, totals = _Sheet(book, _("Orders")), _TotalsAccumulator()
        sheet.write_headings([(column.heading, column.width) for column in columns])
        for order_count, (order, totals_row) in enumerate(rows, start=1):
            check_order_limit(spec.format, order_count)
            sheet.write_row([column.get_value(order, totals_row) for column in columns])
            totals.add_row(totals_row)
        if summary_sheet and spec.month:
            _write_summary(summary_sheet, list(totals), spec.month)
    return None


def check_order_limit(export_format: ExportFormat, order_count: int) -> None:
    limit = MAX_XLSX_ORDERS if export_format is ExportFormat.XLSX else MAX_CLOSING_ORDERS
    if export_format is not ExportFormat.CSV and order_count > limit:
        message = _(
            "An Excel file holds up to %(most)s orders. Choose a shorter period, or download CSV.",
            most=formats.format_number(limit),
        )
        raise ServiceError(message)


def _build_columns(includes_amounts: bool) -> list[ExportColumn]:
    """Build the columns. New ones are appended, so that formulas on old downloads still work."""
    marketplaces = {name: str(label) for name, label in MARKETPLACE_LABELS.items()}
    statuses = {name: str(label) for name, label in STATUS_LABELS.items()}
    source_names, zone = get_source_names(), get_time_zone()

    def to_local_time(timestamp: datetime | None) -> datetime | None:
        return timestamp.astimezone(zone).replace(tzinfo=None) if timestamp else None

    def get_buyer_name(order: Order) -> str | None:
        buyer = mask_for_support(order.buyer)
        return buyer.name or buyer.nickname

    def build_column(heading: str, width: int, get_value: Callable[[Order], Any]) -> ExportColumn:
        return ExportColumn(heading, width, lambda order, _totals: get_value(order))

    currency, yes = get_current_account().currency, _("Yes")
    lines = {
        name: ExportColumn(str(spec.label), 16, partial(_get_line_amount, spec, currency))
        for name, spec in LINE_SPECS.items()
    }
    first_amounts = [
        build_column(_("Currency"), 9, lambda o: o.currency),
        build_column(_("Order total"), 15, lambda o: _to_decimal(o.total_cents)),
        lines.pop("refunded"),
        lines.pop("fees"),
        build_column(_("Freight"), 12, lambda o: _to_decimal(o.freight_cents)),
    ]
    last_amounts = [
        *lines.values(),
        build_column(_("Estimated"), 11, lambda o: yes if o.net_estimated else None),
        build_column(_("Release date"), 17, lambda o: to_local_time(o.release_at)),
        ExportColumn(_("Revenue in another currency"), 16, partial(_get_foreign_revenue, currency)),
    ]
    return [
        build_column(_("Order number"), 20, lambda o: o.original_order_id),
        build_column(_("Pack number"), 20, lambda o: o.pack_id),
        build_column(_("Sold on"), 15, lambda o: marketplaces[o.marketplace]),
        build_column(_("Order date"), 17, lambda o: to_local_time(o.placed_at)),
        build_column(_("Status"), 22, lambda o: statuses[o.status]),
        build_column(_("Original status"), 22, lambda o: o.original_status),
        *(first_amounts if includes_amounts else ()),
        build_column(_("Products"), 45, _format_products),
        build_column("SKU", 18, lambda o: " | ".join(item.sku for item in o.items if item.sku)),
        build_column(_("Units"), 10, lambda o: sum(item.quantity for item in o.items)),
        build_column(_("Buyer"), 28, get_buyer_name),
        build_column(_("Street"), 35, lambda o: mask_for_support(o.address).street),
        build_column(_("City"), 20, lambda o: mask_for_support(o.address).city),
        build_column(_("State"), 10, lambda o: mask_for_support(o.address).state),
        build_column(_("Postcode"), 12, lambda o: mask_for_support(o.address).postcode),
        build_column(_("Ship by"), 17, lambda o: to_local_time(o.ship_by)),
        build_column(_("Tracking code"), 20, lambda o: o.tracking_code),
        build_column(_("Order source"), 24, lambda o: source_names.get(o.source)),
        *(last_amounts if includes_amounts else ()),
    ]


def _get_line_amount(
    spec: LineSpec, currency: str, order: Order, totals: TotalsRow
) -> Decimal | None:
    """Return the order's share of a statement line, or None if it is unknown or not covered."""
    if totals.status not in spec.statuses or totals.currency != currency:
        return None
    if spec.name == "seller_freight" and order.seller_freight_cents is None:
        return None
    return None if spec.count_unknown(totals) else _to_decimal(spec.get_cents(totals))


def _get_foreign_revenue(currency: str, _order: Order, totals: TotalsRow) -> Decimal | None:
    is_foreign_sale = totals.currency != currency and totals.status in SOLD_STATUSES
    return _to_decimal(totals.cents) if is_foreign_sale else None


def _to_decimal(cents: int | None) -> Decimal | None:
    return None if cents is None else Decimal(cents).scaleb(-2)


def _format_products(order: Order) -> str:
    return " | ".join(f"{item.quantity}× {item.title}" for item in order.items)


def _write_csv(rows: Iterable[ExportRow], columns: list[ExportColumn], file: IO[bytes]) -> None:
    # Without a byte order mark, Excel does not decode UTF-8.
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")
    writer = csv.writer(text, delimiter=";")
    writer.writerow(column.heading for column in columns)
    for row in rows:
        writer.writerow([_format_csv_cell(column.get_value(*row)) for column in columns])
    text.detach()


def _format_csv_cell(value: CellValue) -> str | int | None:
    if isinstance(value, str):
        return escape_csv_text(value)
    if isinstance(value, Decimal):
        return str(value).replace(".", ",")
    return f"{value:%d/%m/%Y %H:%M}" if isinstance(value, datetime) else value


class _Sheet:
    """Appends rows to a worksheet. Text is never written as a formula."""

    def __init__(self, book: xlsxwriter.Workbook, name: str) -> None:
        self._sheet, self._row_index = book.add_worksheet(name), 0
        self._heading_format = book.add_format({"bold": True, "text_wrap": True})
        self._number_formats = {
            Decimal: book.add_format({"num_format": "#,##0.00"}),
            datetime: book.add_format({"num_format": "dd/mm/yyyy hh:mm"}),
        }

    def write_headings(self, headings: Sequence[tuple[str, int]]) -> None:
        """Write and freeze a row of (heading, column width) pairs."""
        for index, (heading, width) in enumerate(headings):
            self._sheet.set_column(index, index, width)
            self._sheet.write_string(self._row_index, index, heading, self._heading_format)
        self._row_index += 1
        self._sheet.freeze_panes(self._row_index, 0)

    def write_row(self, values: Sequence[CellValue]) -> None:
        for index, value in enumerate(values):
            if isinstance(value, str):
                self._sheet.write_string(self._row_index, index, _escape_rich_text(value))
            elif value is not None:
                number_format = self._number_formats.get(type(value))
                self._sheet.write(self._row_index, index, value, number_format)
        self._row_index += 1


def _escape_rich_text(text: str) -> str:
    """Prefix a space to text starting with `<r>`, which XlsxWriter would emit as raw XML."""
    return f" {text}" if text.startswith("<r>") else text


class _TotalsAccumulator:
    """Sums the written rows, so that the summary matches them even if orders change meanwhile."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str, str], TotalsRow] = {}

    def add_row(self, row: TotalsRow) -> None:
        key = row.source, row.status, row.currency
        self._rows[key] = self._rows[key].add_measures(row) if key in self._rows else row

    def __iter__(self) -> Iterator[TotalsRow]:
        return iter(self._rows.values())


def _write_summary(sheet: _Sheet, rows: list[TotalsRow], month: date) -> None:
    account, names = get_current_account(), get_source_names()
    rows_by_source = defaultdict(list)
    for row in rows:
        rows_by_source[row.source].append(row)
    sheet.write_headings(
        [
            (_("Order source"), 28),
            (_("Orders"), 10),
            *((str(spec.label), 16) for spec in LINE_SPECS.values()),
            (_("Orders with unknown fees"), 16),
            (_("Orders with an estimate"), 16),
        ]
    )
    groups = sorted((names.get(key, key), group) for key, group in rows_by_source.items())
    for name, group in [*groups, (_("Total"), rows)]:
        statement = build_statement(group, account.currency)
        sheet.write_row(
            [
                name,
                sum(row.orders for row in group),
                *(_to_decimal(line.cents) for line in statement.values()),
                statement["net"].unknown_count,
                statement["net"].estimated_count,
            ]
        )
    notes = [
        f"{account.name} · {formats.format_month(month)} · {account.currency}",
        _("Orders count on the day they were placed, in %(zone)s.", zone=get_time_zone().key),
        _("A blank amount is unknown or does not apply. It is never zero."),
        _("The cost of your products and your taxes are not deducted."),
    ]
    for currency in sorted({row.currency for row in rows} - {account.currency}):
        cents = compute_line(LINE_SPECS["revenue"], rows, currency).cents or 0
        amount = formats.format_money(cents, currency)
        notes.append(_("Not in the revenue: %(amount)s sold in another currency.", amount=amount))
    for note in ["", *notes]:
        sheet.write_row([note])
