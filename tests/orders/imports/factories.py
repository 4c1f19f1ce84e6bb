"""Factories of export files, and helpers that modify and parse them."""

import io
import zipfile
from datetime import UTC, datetime

from app.demo.exports import EXPORT_FORMATS, Line, Sale, as_csv, generate_sales
from app.platforms.spreadsheets.parser import ParseOptions, parse_upload

PLATFORMS = ("mercadolivre", "shopee", "shein", "nuvemshop", "shopify")
REFERENCE_TIME = datetime(2026, 3, 20, 11, 7, tzinfo=UTC)
MUG_LINE = Line("CAN-01", "Caneca de cerâmica", 2, 3990, number="2000099000000004")
RUG_LINE = Line("TAP-03", "Tapete", 1, 129_900, number="2000099000000006")


def build_sale(*lines, number="2000099000000002", status="delivered", at=REFERENCE_TIME, **fields):
    return Sale(number, at, status, lines or (MUG_LINE,), **fields)


def build_sample_sales(platform, count=25):
    return list(generate_sales(platform, count, REFERENCE_TIME))


class ExportSheet:
    """An export as editable rows. The last of `header_rows` has the column names."""

    def __init__(self, platform, *sales):
        export = EXPORT_FORMATS[platform]
        self.header_rows = list(export.build_rows([]))
        self.data_rows = list(export.build_rows(sales or build_sample_sales(platform)))[
            len(self.header_rows) :
        ]

    @property
    def rows(self):
        return self.header_rows + self.data_rows

    def set_column(self, header, *values):
        for cells, value in zip(self.data_rows, values, strict=False):
            cells[self.header_rows[-1].index(header)] = value
        return self

    def transform_column(self, header, transform):
        index = self.header_rows[-1].index(header)
        return self.set_column(header, *(transform(cells[index]) for cells in self.data_rows))

    def drop_column(self, header):
        index = self.header_rows[-1].index(header)
        for cells in self.rows:
            del cells[index : index + 1]
        return self

    def add_column(self, header, *values):
        self.header_rows[-1].append(header)
        for cells, value in zip(self.data_rows, values, strict=True):
            cells.append(value)
        return self

    def parse(self, save=as_csv, **options):
        return parse_file(save(self.rows), **options)


def parse_file(data, **options):
    return parse_upload(data, ParseOptions(**{"store_id": 1} | options))


def get_orders_by_number(result):
    assert (result.failure, result.rejected_rows) == (None, [])
    return {
        parsed_order.order.original_order_id: parsed_order.order for parsed_order in result.orders
    }


def get_only_order(result):
    (order,) = get_orders_by_number(result).values()
    return order


def get_rejected_rows(result):
    return [(error.row, error.cause) for error in result.rejected_rows]


def build_zip(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as writer:
        for name, data in files.items():
            writer.writestr(name, data)
    return archive.getvalue()
