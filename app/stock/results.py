"""The reasons and results of a stock fetch.

No reason is a failure, because the store's other monitors report outages.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from flask_babel import lazy_gettext as _l
from flask_babel import ngettext

from app.core.formats import format_number
from app.monitoring.results import (
    REASONS,
    CheckResult,
    Detail,
    MessageTemplate,
    Outcome,
    Reason,
    render_message,
)
from app.platforms.types import StockLevel

_NO_ACTION_ADVICE = _l("There is nothing for you to do. We keep trying.")
_FIX_FIELDS_ADVICE = _l("Edit this monitor, and copy the field names from the system's answer.")
_CONNECT_PLATFORM_ADVICE = _l(
    "If your platform is listed under Connections, connect it: we will read it there."
)
_FETCH_FAILED_LABEL = _l("Stock not read")


def _format_item_count(detail: Detail) -> str:
    return ngettext(
        "We are watching the stock of %(count)s product.",
        "We are watching the stock of %(count)s products.",
        detail["items"],
        count=format_number(detail["items"]),
    )


def _define_unknown_reason(
    code: int, name: str, cause: MessageTemplate, advice: MessageTemplate
) -> Reason:
    return Reason(code, name, Outcome.UNKNOWN, _FETCH_FAILED_LABEL, cause, advice)


FETCHED = Reason(800, "stock_read", Outcome.PASS, _l("Stock read"), _format_item_count)
REPLACED = Reason(
    801,
    "stock_connected",
    Outcome.PASS,
    _l("Read through the connection"),
    _l("Your shop is connected, so we read its stock through the connection."),
)
FIRST_FETCH_PENDING = Reason(
    802, "stock_reading", Outcome.UNKNOWN, _l("Reading the stock for the first time")
)
OVERDUE = _define_unknown_reason(
    803, "stock_overdue", _l("Our reading of the stock is overdue."), _NO_ACTION_ADVICE
)
FROZEN = Reason(
    804,
    "stock_frozen",
    Outcome.UNKNOWN,
    _l("Stock not changing"),
    _l("We can read the stock, but it has stopped being updated."),
    _l("See whether the system that updates your stock is still running."),
)
UNREACHABLE = _define_unknown_reason(
    805,
    "stock_unreachable",
    lambda detail: REASONS[detail["because"]].format_cause(detail),
    lambda detail: render_message(REASONS[detail["because"]].advice, detail),
)
CATALOGUE_CHANGED = _define_unknown_reason(
    806,
    "catalogue_changed",
    _l("The list of products changed while we were reading it."),
    _NO_ACTION_ADVICE,
)
TOO_LARGE = _define_unknown_reason(
    807,
    "catalogue_too_large",
    _l("There are more products than we can read this way."),
    _CONNECT_PLATFORM_ADVICE,
)
NO_CATALOGUE = _define_unknown_reason(
    808,
    "no_catalogue",
    _l("This shop does not show which products are in stock."),
    _CONNECT_PLATFORM_ADVICE,
)
EMPTY = _define_unknown_reason(
    809,
    "stock_empty",
    _l("The list of products came back empty. We do not take that for zero stock."),
    _l("See whether your products are still published."),
)
NOT_JSON = _define_unknown_reason(
    810, "stock_not_json", _l("It answered, but not in JSON."), _FIX_FIELDS_ADVICE
)
NO_LIST = _define_unknown_reason(
    811, "stock_no_list", _l("We found no list of products in the answer."), _FIX_FIELDS_ADVICE
)
NO_FIELD = _define_unknown_reason(
    812, "stock_no_field", _l("The field “%(field)s” is not in the answer."), _FIX_FIELDS_ADVICE
)
BAD_VALUE = _define_unknown_reason(
    813,
    "stock_bad_value",
    _l("We cannot be sure what “%(value)s” means in the field “%(field)s”."),
    _l("Ask for quantities like 1200, dates like 2030-01-31T14:00, and pages on the same site."),
)
PLATFORM_FAILED = _define_unknown_reason(
    814,
    "stock_platform_failed",
    _l("%(name)s did not give us the whole list of products."),
    _NO_ACTION_ADVICE,
)
PAGED = _define_unknown_reason(
    815,
    "stock_paged",
    _l("The answer is only one page of the stock, and we could not get the others."),
    _l(
        "Edit this monitor: give the field with the next page's address, "
        "or an address that lists everything."
    ),
)
ALL_REASONS = (
    FETCHED,
    REPLACED,
    FIRST_FETCH_PENDING,
    OVERDUE,
    FROZEN,
    UNREACHABLE,
    CATALOGUE_CHANGED,
    TOO_LARGE,
    NO_CATALOGUE,
    EMPTY,
    NOT_JSON,
    NO_LIST,
    NO_FIELD,
    BAD_VALUE,
    PLATFORM_FAILED,
    PAGED,
)


class StockFetchError(Exception):
    """The fetch was incomplete, so all of its data is discarded."""

    def __init__(self, result: CheckResult) -> None:
        if not FETCHED.code <= result.reason.code < FETCHED.code + 100:
            detail = {name: value for name, value in result.detail.items() if name != "excerpt"}
            result = UNREACHABLE(because=result.reason.code, **detail)
        super().__init__(result.reason.name)
        self.result = result


MAX_ITEMS = 100_000


@dataclass(frozen=True)
class StockSnapshot:
    """Everything that a source lists."""

    levels: Sequence[StockLevel]
    updated_at: datetime | None = None  # if the source reports it
    # The size of the last page, if nothing shows that no other page follows it.
    unconfirmed_page_size: int | None = None
