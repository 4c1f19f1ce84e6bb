"""Translatable messages for import errors and warnings."""

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l

from app.core import formats
from app.core.i18n import TranslatableText
from app.orders import payloads
from app.platforms.spreadsheets import limits
from app.platforms.spreadsheets.errors import ImportErrorCode, ImportErrorDetails

_ERROR_MESSAGES: dict[ImportErrorCode, TranslatableText] = {
    ImportErrorCode.EMPTY_FILE: _l("The file is empty. Export it again."),
    ImportErrorCode.NOT_A_SPREADSHEET: _l(
        "This is not a spreadsheet, or it is damaged. "
        "Export it again as xlsx, xls or CSV, and send it without opening it."
    ),
    ImportErrorCode.PASSWORD: _l(
        "The file has a password. Save a copy without one, and send that."
    ),
    ImportErrorCode.TOO_LARGE: _l(
        "Once opened, the file is too large for us to read. "
        "Export a shorter period, and send the file as it comes."
    ),
    ImportErrorCode.TOO_MANY_ROWS: _l(
        "The file has more than {rows} rows. Export it in shorter periods."
    ),
    ImportErrorCode.BROKEN_QUOTES: _l(
        "A quotation mark opens here and never closes, so the rows below run together. "
        "Remove it, or export the file again."
    ),
    ImportErrorCode.MISSING_COLUMN: _l(
        "The column “{column}” is missing. Export the file again, with every column."
    ),
    ImportErrorCode.NO_ORDERS: _l(
        "There are no orders in this file. Check the period that you exported."
    ),
    ImportErrorCode.INTERRUPTED: _l(
        "We could not finish this import. Send the file again: no order will be counted twice."
    ),
    ImportErrorCode.UNKNOWN_LAYOUT: _l(
        "We do not recognise these columns as an export from Mercado Livre, Shopee, Shein, "
        "Nuvemshop or Shopify. Open this import in Lojaviva to say what each column holds."
    ),
    ImportErrorCode.WHICH_STORE: _l(
        "This export is from a shop of your own. Say which shop (storeId)."
    ),
    ImportErrorCode.AMBIGUOUS_DATE: _l(
        "The date {value} in “{column}” could be day/month or month/day, and the other dates do "
        "not settle it. Write dates like 2026-12-31."
    ),
    ImportErrorCode.AMBIGUOUS_AMOUNT: _l(
        "The amount {value} in “{column}” could be thousands or decimals, and the other amounts "
        "do not settle it. Write amounts with their cents."
    ),
    ImportErrorCode.AMBIGUOUS_TOTAL: _l(
        "Order {value} has several rows, and “{column}” could be the amount of each row or of "
        "the whole order. The import's page asks which."
    ),
    ImportErrorCode.UNKNOWN_STATUS: _l(
        "Some statuses are new to us. Open this import in Lojaviva to say what they mean."
    ),
    ImportErrorCode.WHICH_SOURCE: _l("Say which source these orders belong to (sourceId)."),
    ImportErrorCode.NEW_SOURCE: _l(
        "Other sales already had these order numbers, so we put this file in a new "
        "source, “{column}”."
    ),
    ImportErrorCode.TOO_OLD_TO_UNDO: _l(
        "We could not undo this import: we no longer know which orders came from it."
    ),
    ImportErrorCode.EMPTY_CELL: _l("“{column}” is empty."),
    ImportErrorCode.BAD_ID: _l("“{value}” in “{column}” is not an order number."),
    ImportErrorCode.DAMAGED_ID: _l(
        "Excel rounded the number in “{column}” to {value}, so its last digits are lost. "
        "Export the file again, and send it without opening it."
    ),
    ImportErrorCode.BAD_AMOUNT: _l("“{value}” in “{column}” is not an amount."),
    ImportErrorCode.OTHER_CURRENCY: _l(
        "“{value}” in “{column}” is in another currency, and no column says which."
    ),
    ImportErrorCode.BAD_CURRENCY: _l("“{value}” in “{column}” is not a currency code, like BRL."),
    ImportErrorCode.NEGATIVE_TOTAL: _l(
        "The order comes to less than zero. Check its prices and discounts."
    ),
    ImportErrorCode.BAD_QUANTITY: _l("“{value}” in “{column}” is not a quantity."),
    ImportErrorCode.BAD_DATE: _l("“{value}” in “{column}” is not a date."),
    ImportErrorCode.SWAPPED_DATE: _l(
        "Excel seems to have swapped day and month in “{column}” ({value}). "
        "Export the file again, and send it without opening it."
    ),
    ImportErrorCode.SHIFTED_ROW: _l(
        "This row has more or fewer cells than the header. The file may be cut short, "
        "or a text may hold a stray separator."
    ),
    ImportErrorCode.CONFLICT: _l("“{column}” differs between the rows of this order."),
    ImportErrorCode.INCOMPLETE_CART: _l(
        "Some products of this cart are not in the rows below it. "
        "Send the file without sorting or filtering it."
    ),
    ImportErrorCode.TOO_MANY_ITEMS: _l("This order has more than {items} rows."),
    ImportErrorCode.SAME_ORDER: _l("It goes with row {value}, which was refused."),
    ImportErrorCode.NUMBER_IN_USE: _l(
        "Another sale already has the number {value}. Give this one its own number, or name the "
        "source (sourceId) to replace that sale."
    ),
    ImportErrorCode.SKIPPED_SHEET: _l(
        "We left this out, as it does not look like the other orders."
    ),
    ImportErrorCode.ABSENT_COLUMN: _l("The file has no column “{column}”, so we counted none."),
    ImportErrorCode.LEFT_BLANK: _l(
        "We could not read some cells of “{column}”, and left them blank."
    ),
}


def format_location(error: ImportErrorDetails) -> str:
    row = _("Row %(number)d", number=error.row) if error.row else ""
    return ", ".join(filter(None, (error.sheet, row)))


def format_reason(error: ImportErrorDetails, masked: bool = False) -> str:
    """Describe `error`. `masked` hides the cell's value, which may be buyer data."""
    if error.cause is ImportErrorCode.NOT_SAVED:
        return str(payloads.ERROR_MESSAGES[error.column])
    hide_value = masked and error.cause is not ImportErrorCode.SAME_ORDER
    return str(_ERROR_MESSAGES[error.cause]).format(
        column=error.column,
        value="•••" if hide_value else error.value,
        rows=formats.format_number(limits.MAX_ROWS),
        items=formats.format_number(limits.MAX_ORDER_ROWS),
    )


def format_error(error: ImportErrorDetails, masked: bool = False) -> str:
    return ": ".join(filter(None, (format_location(error), format_reason(error, masked))))
