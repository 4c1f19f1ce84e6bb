"""Forms for filtering orders, closing a month, editing a source and erasing a buyer."""

import re
from calendar import monthrange
from dataclasses import replace
from datetime import date
from decimal import Decimal
from functools import cached_property

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from wtforms import (
    BooleanField,
    HiddenField,
    SearchField,
    SelectChoice,
    SelectField,
    SelectMultipleField,
    StringField,
)
from wtforms.validators import AnyOf, DataRequired, Length, NumberRange, Optional, ValidationError

from app.core import clock, formats
from app.core.db import MAX_ID, db
from app.core.errors import ServiceError
from app.core.forms import Form, GroupedIntegerField, LocalDateField, ParsedField
from app.core.tenancy import select_for_account
from app.orders.deadlines import MAX_HANDLING_DAYS
from app.orders.labels import STATUS_LABELS
from app.orders.models import OrderSource
from app.orders.queries.filters import (
    MAX_SEARCH_LENGTH,
    ONE_DAY,
    OrderFilters,
    get_period_end,
    get_period_start,
    to_local_date,
)
from app.orders.sources import MAX_NAME_LENGTH
from app.platforms.types import Marketplace, OrderStatus

MAX_SELECTED_ORDERS = 100


def parse_selected_ids(raw_values: list[str]) -> tuple[int, ...]:
    """Return the distinct order ids of a table's selection, or raise `ServiceError`."""
    if len(raw_values) > MAX_SELECTED_ORDERS:
        raise ServiceError(_("Select up to %(count)d orders.", count=MAX_SELECTED_ORDERS))
    if not all(re.fullmatch(r"[0-9]{1,18}", value) for value in raw_values):
        raise ServiceError(_("This link to a page of orders is not valid."))
    return tuple(sorted(set(map(int, raw_values))))


def _get_status_choices() -> list[SelectChoice]:
    choices = [SelectChoice(status.value, str(label)) for status, label in STATUS_LABELS.items()]
    return [SelectChoice("", _("Any status")), *choices]


class PeriodForm(Form):
    marketplace = HiddenField(validators=[Optional(), AnyOf([m.value for m in Marketplace])])
    source = HiddenField()  # an `OrderSource.id`
    first = LocalDateField(_l("From"), name="from")
    last = LocalDateField(_l("Until"), name="to")

    @cached_property
    def source_key(self) -> str | None:
        text = self.source.data or ""
        if not (text.isascii() and text.isdecimal() and len(text) < len(str(MAX_ID))):
            return None
        query = select_for_account(OrderSource).filter_by(id=int(text))
        return db.session.scalar(query.with_only_columns(OrderSource.key))

    def validate_source(self, field: HiddenField) -> None:
        if field.data and not self.source_key:
            raise ValidationError(_("This account has no such source."))

    def validate_last(self, field: LocalDateField) -> None:
        if self.first.data and field.data and field.data < self.first.data:
            raise ValidationError(_("The last day comes before the first."))

    def to_filters(self) -> OrderFilters:
        """Build filters from the valid fields. Invalid ones are omitted."""
        return OrderFilters(
            marketplace=next((m for m in Marketplace if m == self.marketplace.data), None),
            source=self.source_key,
            since=get_period_start(self.first.data),
            until=get_period_end(self.last.data),
        )


class OrderFilterForm(PeriodForm):
    search = SearchField(_l("Search orders"), [Length(max=MAX_SEARCH_LENGTH)])
    order_status = SelectField(
        _l("Status"),
        name="status",
        choices=_get_status_choices,
        default="",
    )

    def to_filters(self) -> OrderFilters:
        return replace(
            super().to_filters(),
            status=next((s for s in OrderStatus if s == self.order_status.data), None),
            search=(self.search.data or "").strip()[:MAX_SEARCH_LENGTH],
        )


class MonthField(ParsedField):
    """A month such as `2026-03`, parsed as its first day."""

    def parse_value(self, raw_value: str) -> date:
        if not re.fullmatch(r"(199|2[01]\d)\d-(0[1-9]|1[0-2])", raw_value, re.ASCII):
            raise ValueError(_("Type the month as year-month, like 2026-03."))
        return date.fromisoformat(f"{raw_value}-01")

    def format_value(self, value: date) -> str:
        return f"{value:%Y-%m}"


class ClosingForm(Form):
    month = MonthField()

    @cached_property
    def first_day(self) -> date:
        """The first day of the requested month, or by default of the previous one."""
        last_month = to_local_date(clock.now()).replace(day=1) - ONE_DAY
        return self.month.data or last_month.replace(day=1)

    def to_filters(self) -> OrderFilters:
        first = self.first_day
        last = first.replace(day=monthrange(first.year, first.month)[1])
        return OrderFilters(since=get_period_start(first), until=get_period_end(last))


class PercentageField(ParsedField):
    """A percentage below 100 with up to two decimals, parsed as basis points."""

    html_attributes = {"inputmode": "decimal"}  # noqa: RUF012

    def parse_value(self, raw_value: str) -> int:
        match = re.fullmatch(r"(\d\d?(?:[.,]\d\d?)?) ?%?", raw_value, re.ASCII)
        if not match:
            raise ValueError(_("Type a percentage below 100, like 4.99."))
        return int(Decimal(match[1].replace(",", ".")).scaleb(2))

    def format_value(self, value: int) -> str:
        return formats.format_number(value / 100, 2)


class SourceForm(Form):
    name = StringField(
        _l("Name"),
        [Length(max=MAX_NAME_LENGTH)],
        description=_l("Shown on its tab. Leave it blank to use the default name."),
    )
    fee_basis_points = PercentageField(
        _l("Fee rate (%)"),
        description=_l(
            "What payments cost you here, on average. We use it to estimate what you receive on"
            " past and future orders that come without fees. Leave it blank if you do not know."
        ),
    )
    handling_days = GroupedIntegerField(
        _l("Handling time (business days)"),
        [Optional(), NumberRange(1, MAX_HANDLING_DAYS)],
        description=_l(
            "How long you take to ship after payment. Orders that come without a deadline,"
            " including those already here, are due at 18:00 on that day. Leave it blank for no"
            " deadline."
        ),
    )


class ErasureForm(Form):
    namesakes = SelectMultipleField(
        _l("Are these orders from the same person?"),
        description=_l("Only the name matches. Tick those that are, and they are erased too."),
        coerce=int,
    )
    understood = BooleanField(
        _l("I understand that this cannot be undone"),
        [DataRequired(_l("Tick this box to go on."))],
    )
