"""The typed row that all exports share, the `Layout` that describes one, and order builders."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Annotated, Any, get_type_hints

from msgspec import Struct

from app.core.money import MAX_CENTS
from app.core.text import fold_text
from app.platforms.spreadsheets import cell_parsers
from app.platforms.spreadsheets.cell_parsers import (
    CellParserFactory,
    as_parser_factory,
    normalize_header,
)
from app.platforms.spreadsheets.errors import ImportErrorCode, ImportErrorDetails, SpreadsheetError
from app.platforms.types import (
    Address,
    Buyer,
    Item,
    Marketplace,
    OrderStatus,
    OrderVersion,
    Shipment,
)

BRASILIA_TIME_ZONE = "America/Sao_Paulo"


@dataclass(frozen=True)
class FieldSpec:
    """How the column of a `Row` field is parsed."""

    build_parser: CellParserFactory
    # Whether an invalid cell rejects its row. Otherwise it is left blank, with a warning.
    is_critical: bool = False


Text = Annotated[str | None, FieldSpec(as_parser_factory(cell_parsers.parse_text))]
PersonalData = Annotated[str | None, FieldSpec(as_parser_factory(cell_parsers.parse_personal_data))]
Identifier = Annotated[str | None, FieldSpec(as_parser_factory(cell_parsers.parse_identifier))]
Timestamp = Annotated[datetime | None, FieldSpec(cell_parsers.build_datetime_parser)]
Deadline = Annotated[datetime | None, FieldSpec(cell_parsers.build_deadline_parser)]
Money = Annotated[int | None, FieldSpec(cell_parsers.build_money_parser, is_critical=True)]
Deduction = Annotated[int | None, FieldSpec(cell_parsers.build_deduction_parser, is_critical=True)]
Fee = Annotated[int | None, FieldSpec(cell_parsers.build_deduction_parser)]
Quantity = Annotated[int | None, FieldSpec(cell_parsers.build_quantity_parser, is_critical=True)]


class Row(Struct, gc=False):
    sheet: str
    number: int
    table_number: int  # the ordinal of its table within the upload

    order_id: Annotated[str | None, FieldSpec(cell_parsers.build_order_id_parser, is_critical=True)]
    alias: Identifier
    # The order's number at its sales channel, in the export of a relay.
    channel_order_id: Annotated[
        str | None, FieldSpec(cell_parsers.build_order_id_parser, is_critical=True)
    ]
    line_id: Annotated[str | None, FieldSpec(cell_parsers.build_order_id_parser)]
    order_type: Text
    channel: Text
    status: Text
    status_details: Text
    payment_status: Text
    shipping_status: Text
    return_status: Text
    cancelled: Text
    placed_at: Annotated[
        datetime | None, FieldSpec(cell_parsers.build_datetime_parser, is_critical=True)
    ]
    paid_at: Timestamp
    shipped_at: Timestamp
    completed_at: Timestamp
    ship_by: Deadline

    title: Annotated[str | None, FieldSpec(as_parser_factory(cell_parsers.parse_name))]
    variation: Text
    sku: Identifier
    parent_sku: Identifier
    listing_id: Identifier
    quantity: Quantity
    returned_quantity: Quantity

    currency: Annotated[
        str | None, FieldSpec(as_parser_factory(cell_parsers.parse_currency), is_critical=True)
    ]
    price: Money
    line_total: Money
    total: Money
    grand_total: Money  # with freight
    freight: Deduction
    discount: Deduction
    promotion: Deduction
    refunded: Deduction
    commission: Fee
    service_fee: Fee
    other_fee: Fee
    seller_freight: Fee
    net: Annotated[int | None, FieldSpec(cell_parsers.build_money_parser)]

    buyer: PersonalData
    nickname: PersonalData
    document: Annotated[str | None, FieldSpec(as_parser_factory(cell_parsers.parse_tax_id))]
    email: PersonalData
    phone: PersonalData
    street: PersonalData
    street_number: PersonalData
    complement: PersonalData
    district: PersonalData
    city: PersonalData
    state: PersonalData
    postcode: Annotated[str | None, FieldSpec(as_parser_factory(cell_parsers.parse_postcode))]
    tracking_code: Identifier
    carrier: Text

    pack_id: str | None = None
    # The estimated time of export, to which relative dates such as "today" refer.
    exported_at: datetime | None = None
    error: ImportErrorDetails | None = None


# In the order of the fields.
FIELD_SPECS: dict[str, FieldSpec] = {
    name: hint.__metadata__[0]
    for name, hint in get_type_hints(Row, include_extras=True).items()
    if hasattr(hint, "__metadata__")
}


class Column:
    """The header of one field. `names` are its known variants, in order of preference.

    If the header repeats, `matches_cell` selects the column by its cells, and `group` by the label
    in the row above. An absent column with `changes_revenue` produces a warning.
    """

    def __init__(
        self,
        *names: str,
        required: bool = False,
        changes_revenue: bool = False,
        group: str = "",
        matches_cell: Callable[[Any], bool] | None = None,
    ) -> None:
        self.name = names[0]
        self.keys = [normalize_header(name) for name in names]
        self.required = required
        self.changes_revenue = changes_revenue
        self.group = normalize_header(group)
        self.matches_cell = matches_cell

    def is_in_headers(self, headers: Collection[str]) -> bool:
        return any(name in headers for name in self.keys)


@dataclass(frozen=True, kw_only=True, eq=False)
class Layout:
    """An export format: its headers, and how its rows become orders."""

    marketplace: Marketplace
    columns: dict[str, Column]  # by the field of `Row` that each fills
    # Builds an order from its rows, or raises `SpreadsheetError` with a field name as `column`.
    build_order: Callable[[list[Row]], OrderVersion]
    # Identifies a line within its order, for deduplication. None if the export has no such key.
    get_line_key: Callable[[Row], Hashable | None] = lambda row: None
    is_ignored_row: Callable[[Row], bool] = lambda row: False
    # Resolves rows that depend on adjacent rows.
    preprocess_rows: Callable[[list[Row]], list[Row]] = lambda rows: rows
    # Sets `order_id` on the rows of a sheet that has no such column.
    generate_order_ids: Callable[[list[Row]], None] | None = None
    # Returns the time of export that the text above the header states, if any.
    parse_export_time: Callable[[str], datetime | None] = lambda title: None
    id_pattern: re.Pattern[str] = field(default=re.compile(r"[\w-]{1,64}", re.ASCII))
    sums_rows: bool = False  # if True, a missing row would lower an order's total
    time_zone: str | None = None  # None for the account's
    day_first: bool | None = None
    # False if a merchant's own sheet could have all but one of the required headers.
    has_distinctive_headers: bool = True

    def list_missing_columns(self, headers: Collection[str]) -> list[Column]:
        return [
            column
            for column in self.columns.values()
            if column.required and not column.is_in_headers(headers)
        ]

    def is_near_match(self, headers: Collection[str]) -> bool:
        """Return whether `headers` match this layout except for one required column."""
        if not self.has_distinctive_headers:
            return False
        match_count = sum(column.is_in_headers(headers) for column in self.columns.values())
        return len(self.list_missing_columns(headers)) == 1 and match_count >= len(self.columns) / 2


def build_status_parser(*rules: tuple[str, OrderStatus]) -> Callable[[str | None], OrderStatus]:
    """Build a parser that returns the status of the first matching pattern in `rules`.

    Patterns are matched against lowercase text without accents.
    """
    patterns = [(re.compile(pattern), status) for pattern, status in rules]

    @lru_cache(maxsize=4096)
    def parse_status(text: str | None) -> OrderStatus:
        folded = fold_text(text or "")
        return next(
            (status for pattern, status in patterns if pattern.search(folded)), OrderStatus.UNKNOWN
        )

    return parse_status


def _require_field(row: Row, field: str) -> Any:
    value = getattr(row, field)
    if value is None:
        raise SpreadsheetError(ImportErrorCode.EMPTY_CELL, field, sheet=row.sheet, row=row.number)
    return value


def require_integer(row: Row, field: str) -> int:
    """Return the amount or quantity in `field`, or raise `EMPTY_CELL`."""
    return int(_require_field(row, field))


def get_consistent_value(rows: list[Row], field: str) -> Any:
    """Return an order-level `field`, set on one row or repeated. Raise `CONFLICT` if it differs."""
    first_value = None
    for row in rows:
        value = getattr(row, field)
        if first_value is None:
            first_value = value
        elif value is not None and value != first_value:
            raise SpreadsheetError(ImportErrorCode.CONFLICT, field, sheet=row.sheet, row=row.number)
    return first_value


def find_primary_row(rows: list[Row]) -> Row:
    """Return the row with the order-level fields, which sorting may have moved."""
    return next((row for row in rows if row.placed_at), rows[0])


def sum_known_amounts(amounts: Iterable[int | None]) -> int | None:
    known_amounts = [amount for amount in amounts if amount is not None]
    return sum(known_amounts) if known_amounts else None


def build_item(row: Row, quantity: int, unit_price: int) -> Item:
    if quantity < 1:
        raise SpreadsheetError(
            ImportErrorCode.BAD_QUANTITY, "quantity", quantity, row.sheet, row.number
        )
    if unit_price < 0:
        raise SpreadsheetError(ImportErrorCode.NEGATIVE_TOTAL, sheet=row.sheet, row=row.number)
    sku = row.sku or row.parent_sku
    return Item(
        title=row.title or sku or "",
        quantity=quantity,
        unit_price_cents=unit_price,
        sku=sku,
        listing_id=row.listing_id,
        variation=row.variation,
    )


def build_listed_items(rows: list[Row]) -> list[Item]:
    """Build the items, skipping incomplete rows. For exports with a separate total column."""
    return [
        build_item(row, row.quantity, row.price or 0)
        for row in rows
        if (row.title or row.sku) and row.quantity
    ]


def build_order_version(
    marketplace: Marketplace,
    primary_row: Row,
    status: OrderStatus,
    *,
    total: int,
    items: list[Item],
    refunded: int | None = None,
    fees: int | None = None,
    seller_freight: int | None = None,
    net: int | None = None,
    net_estimated: bool = False,
    original_status: str | None = None,
    seller_ships: bool | None = None,
    currency: str = "BRL",
) -> OrderVersion:
    if total < 0:
        raise SpreadsheetError(ImportErrorCode.NEGATIVE_TOTAL)
    if total > MAX_CENTS:
        raise SpreadsheetError(ImportErrorCode.BAD_AMOUNT, "price", total // 100)
    street = ", ".join(
        filter(None, (primary_row.street, primary_row.street_number, primary_row.complement))
    )
    return OrderVersion(
        marketplace=marketplace,
        original_order_id=_require_field(primary_row, "order_id"),
        aliases=(primary_row.alias,) if primary_row.alias else (),
        pack_id=primary_row.pack_id,
        status=status,
        original_status=original_status or primary_row.status or "",
        occurred_at=None,
        placed_at=_require_field(primary_row, "placed_at"),
        paid_at=primary_row.paid_at,
        total_cents=total,
        currency=primary_row.currency or currency,
        # None rather than zero, so that a later export can still fill in a refund.
        refunded_cents=min(refunded, total) if refunded else None,
        fees_cents=fees,
        seller_freight_cents=seller_freight,
        net_cents=net,
        net_estimated=net_estimated,
        channel=primary_row.channel,
        freight_cents=primary_row.freight,
        items=tuple(items) or None,
        buyer=Buyer(
            name=primary_row.buyer,
            nickname=primary_row.nickname,
            document=primary_row.document,
            email=primary_row.email,
            phone=primary_row.phone,
        ),
        address=Address(
            street=street if primary_row.street else None,
            district=primary_row.district,
            city=primary_row.city,
            state=primary_row.state,
            postcode=primary_row.postcode,
        ),
        shipment=Shipment(
            ship_by=primary_row.ship_by,
            tracking_code=primary_row.tracking_code,
            carrier=primary_row.carrier,
            seller_ships=seller_ships,
        ),
    )
