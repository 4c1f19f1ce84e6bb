"""The upload form, and prompts for what a file leaves ambiguous: columns, source or formats."""

import csv
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date

from babel.dates import format_date
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from flask_wtf.file import FileField, FileRequired
from msgspec.structs import replace
from wtforms import BooleanField, FieldList, RadioField, SelectChoice, SelectField, StringField
from wtforms.validators import InputRequired, Length, Optional

from app.accounts import stores
from app.accounts.models import Store
from app.accounts.permissions import get_current_account, get_viewer
from app.accounts.store_choices import query_store_choices
from app.core import formats
from app.core.db import db
from app.core.errors import ServiceError
from app.core.forms import Form
from app.core.i18n import TranslatableText, get_language
from app.core.money import parse_cents
from app.core.text import fold_text, to_single_line
from app.orders import sources
from app.orders.imports import services, source_selection
from app.orders.imports.models import Import
from app.orders.labels import MARKETPLACE_LABELS, STATUS_LABELS
from app.orders.source_choices import build_source_choices
from app.platforms.spreadsheets import column_mapping
from app.platforms.spreadsheets.cell_parsers import parse_date_prefix
from app.platforms.spreadsheets.column_mapping import suggest_columns
from app.platforms.spreadsheets.errors import ImportErrorCode, SheetPreview
from app.platforms.spreadsheets.layout import FIELD_SPECS
from app.platforms.spreadsheets.parser import ParseOptions, ParseResult, parse_upload
from app.platforms.types import Marketplace, OrderStatus

_REQUIRED_CHOICE_VALIDATORS = [InputRequired(_l("Choose one."))]


class UploadForm(Form):
    file = FileField(_l("Choose the file, or drop it here"), [FileRequired(_l("Choose a file."))])


class StoreChoiceForm(Form):
    store_id = RadioField(_l("Your shops"), [Optional()], coerce=int)
    url = StringField(
        _l("Address of a shop that you have not added yet"),
        [Length(max=2000)],
        render_kw={"inputmode": "url", "autocapitalize": "none"},
    )


class SourceChoiceForm(Form):
    source_id = RadioField(_l("It belongs to"), [Optional()], coerce=int)
    name = StringField(_l("Or it is a new source, named"), [Length(max=sources.MAX_NAME_LENGTH)])


class TotalScopeForm(Form):
    total_scope = RadioField(
        _l("Which is right?"),
        _REQUIRED_CHOICE_VALIDATORS,
        choices=lambda: [
            SelectChoice("row", _("The amount of that row: add the rows up")),
            SelectChoice("order", _("The order's total, repeated: count it once")),
        ],
    )


class StatusMappingForm(Form):
    """Has one field per status text."""

    statuses = FieldList(SelectField(validators=_REQUIRED_CHOICE_VALIDATORS))

    def __init__(self, texts: Sequence[str]) -> None:
        super().__init__()
        while len(self.statuses) < len(texts):
            self.statuses.append_entry()
        self._fields_by_text = dict(zip(texts, self.statuses, strict=False))
        choices = [("", ""), *((name, str(label)) for name, label in STATUS_LABELS.items())]
        for status_field in self.statuses:
            status_field.choices = choices
        for text, status_field in self._fields_by_text.items():
            status_field.label.text = text

    def get_statuses(self) -> dict[str, OrderStatus]:
        return {fold_text(text): OrderStatus(f.data) for text, f in self._fields_by_text.items()}


class LocaleFormatForm(Form):
    """Offers both interpretations of an ambiguous date or amount in the file."""

    locale_format = RadioField(_l("Which is right?"), _REQUIRED_CHOICE_VALIDATORS)


def _build_column_field(
    label: TranslatableText,
    required: bool = False,
    description: TranslatableText = "",
    name: str | None = None,
) -> SelectField:
    rule = InputRequired(_l("Choose a column.")) if required else Optional()
    return SelectField(label, [rule], description=description, name=name)


class ColumnMappingForm(Form):
    marketplace = SelectField(_l("Where were these orders placed?"), default=Marketplace.OTHER)
    order_id = _build_column_field(
        _l("Order number"), description=_l("With none, each row is an order.")
    )
    channel = _build_column_field(_l("Sales channel"))
    name = StringField(
        _l("Name of a new source"),
        [Length(max=sources.MAX_NAME_LENGTH)],
        description=_l("Optional. It keeps this sheet's orders apart from your others."),
    )
    placed_at = _build_column_field(_l("Date of the order"), required=True)
    order_status = _build_column_field(_l("Status"), name="status")  # `Form.status` is the HTTP one
    default_status = SelectField(
        _l("With no status column, every order is"), default=OrderStatus.DELIVERED
    )

    total = _build_column_field(
        _l("Order total, without freight"), description=_l("After your discounts.")
    )
    grand_total = _build_column_field(_l("Or: order total, with freight"))
    freight = _build_column_field(_l("Freight"))
    commission = _build_column_field(_l("Fees"))
    refunded = _build_column_field(_l("Refunded on the order"))

    title = _build_column_field(_l("Product"))
    sku = _build_column_field(_l("SKU"))
    quantity = _build_column_field(_l("Quantity"))
    price = _build_column_field(_l("Unit price"))
    line_total = _build_column_field(_l("Total of the row"))
    discount = _build_column_field(
        _l("Discount on the row"), description=_l("Used only when there is no order total.")
    )

    buyer = _build_column_field(_l("Buyer"))
    email = _build_column_field(_l("Email"))
    phone = _build_column_field(_l("Phone"))
    document = _build_column_field(_l("CPF or CNPJ"))
    street = _build_column_field(_l("Address"))
    city = _build_column_field(_l("City"))
    state = _build_column_field(_l("State"))
    postcode = _build_column_field(_l("Postcode"))
    tracking_code = _build_column_field(_l("Tracking code"))
    ship_by = _build_column_field(_l("Ship by"))
    currency = _build_column_field(_l("Currency"))

    save_layout = BooleanField(
        _l("Read files with these columns the same way next time"), default=True
    )

    def __init__(
        self, preview: SheetPreview, previous_mappings: Sequence[column_mapping.ColumnMapping] = ()
    ) -> None:
        super().__init__(data=_get_initial_choices(preview, previous_mappings))
        self.preview = preview
        self._columns = [field for field in self if field.name in FIELD_SPECS]
        self.marketplace.choices = [
            (name, str(label)) for name, label in MARKETPLACE_LABELS.items()
        ]
        self.default_status.choices = [
            (name, str(label))
            for name, label in STATUS_LABELS.items()
            if name is not OrderStatus.UNKNOWN
        ]
        choices = [("", _("Not in the file")), *_build_column_choices(preview)]
        for column_field in self._columns:
            column_field.choices = choices

    def get_selected_columns(self) -> dict[str, str]:
        return {field.name: field.data for field in self._columns if field.data}

    def to_mapping(self) -> column_mapping.ColumnMapping:
        return column_mapping.ColumnMapping(
            signature=column_mapping.compute_header_signature(self.preview.headers),
            marketplace=Marketplace(self.marketplace.data),
            columns=self.get_selected_columns(),
            status=OrderStatus(self.default_status.data),
            total_scope=None,
        )


def _get_initial_choices(
    preview: SheetPreview, previous_mappings: Sequence[column_mapping.ColumnMapping]
) -> dict[str, str | None]:
    """Return the previous mapping for these headers, or else the suggested columns."""
    signature = column_mapping.compute_header_signature(preview.headers)
    if previous := next(
        (mapping for mapping in previous_mappings if mapping.signature == signature), None
    ):
        choices = previous.columns | {
            "marketplace": previous.marketplace,
            "default_status": previous.status,
        }
    else:
        choices = suggest_columns(preview.headers)
    return choices | {"order_status": choices.get("status")}


def _build_column_choices(preview: SheetPreview) -> list[tuple[str, str]]:
    examples = (next(filter(None, cells), "") for cells in zip(*preview.rows, strict=True))
    return [
        (header, f"{header} · {to_single_line(example, 30)}" if example else header)
        for header, example in zip(preview.headers, examples, strict=True)
    ]


@dataclass(frozen=True)
class Prompt:
    """A form that a failed import needs. `apply_input` resumes it with the submitted values."""

    template: str
    form: Form
    apply_input: Callable[[], None]
    template_context: dict[str, object] = field(default_factory=dict)


def build_prompt(job: Import) -> Prompt | None:
    """Return the import's pending prompt, if any.

    Staff get none: impersonation is read-only, and the preview contains buyer data.
    """
    if job.error is None or job.pending_prompt is None or get_viewer().is_support:
        return None
    builder = {
        ImportErrorCode.UNKNOWN_LAYOUT: _build_columns_prompt,
        ImportErrorCode.WHICH_STORE: _build_store_prompt,
        ImportErrorCode.AMBIGUOUS_DATE: _build_date_prompt,
        ImportErrorCode.AMBIGUOUS_AMOUNT: _build_amount_prompt,
        ImportErrorCode.AMBIGUOUS_TOTAL: _build_total_prompt,
        ImportErrorCode.UNKNOWN_STATUS: _build_status_prompt,
        ImportErrorCode.WHICH_SOURCE: _build_source_prompt,
    }[job.pending_prompt]
    return builder(job, job.error.value)


def _build_columns_prompt(job: Import, _value: str) -> Prompt:
    form = ColumnMappingForm(job.preview, job.previous_mappings or ())

    def apply_input() -> None:
        mapping = form.to_mapping()
        services.validate_mapping(mapping)
        source_id = (
            sources.create_source(form.name.data, mapping.marketplace).id
            if form.name.data
            else None
        )
        services.map_columns(job, mapping, form.save_layout.data, source_id)

    return Prompt(
        "imports/columns.html", form, apply_input, {"parse_result": preview_mapping(form)}
    )


def _build_total_prompt(job: Import, _value: str) -> Prompt:
    form = TotalScopeForm()
    return Prompt(
        "imports/total_scope.html",
        form,
        lambda: services.update_mapping(
            job, replace(job.mapping, total_scope=form.total_scope.data)
        ),
    )


def _build_status_prompt(job: Import, _value: str) -> Prompt:
    form = StatusMappingForm(job.unknown_statuses)

    def apply_input() -> None:
        statuses = job.mapping.statuses | form.get_statuses()
        services.update_mapping(job, replace(job.mapping, statuses=statuses))

    return Prompt("imports/statuses.html", form, apply_input)


def _build_source_prompt(job: Import, platform: str) -> Prompt:
    form, marketplace = SourceChoiceForm(), Marketplace(platform)
    candidates = source_selection.list_candidate_sources(marketplace)
    selected_key = next((c.key for c in candidates if c.id == form.source_id.data), None)
    choices = build_source_choices(candidates, selected_key)
    file_names = source_selection.query_last_file_names(marketplace)
    form.source_id.choices = [
        (source.id, _format_source_choice(source.name, file_names.get(source.key)))
        for source in choices.sources
    ]

    def apply_input() -> None:
        source_id = (
            sources.create_source(form.name.data, marketplace).id
            if form.name.data
            else form.source_id.data
        )
        if not source_id:
            raise ServiceError(_("Choose a source, or name a new one."), "name")
        services.resume_import(job, source_id=source_id)

    return Prompt("imports/source.html", form, apply_input, {"source_choices": choices})


def _format_source_choice(name: str, file_name: str | None) -> str:
    return _("%(name)s (last file: %(file)s)", name=name, file=file_name) if file_name else name


def preview_mapping(form: ColumnMappingForm) -> ParseResult | None:
    """Parse the sample rows with the form's mapping, or return None if it is incomplete.

    Ambiguous dates and amounts are assumed Brazilian here; the import prompts for them later.
    """
    try:
        mapping = form.to_mapping()
        services.validate_mapping(mapping)
    except ServiceError, ValueError:
        return None
    text, account = io.StringIO(), get_current_account()
    preview = form.preview
    csv.writer(text, delimiter="\t").writerows(
        [preview.headers, *preview.rows, *preview.extra_rows]
    )
    options = ParseOptions(
        time_zone=account.time_zone,
        currency=account.currency,
        store_id=0,
        day_first=True,
        decimal_mark=",",
        mappings=(mapping,),
    )
    result = parse_upload(f"sep=\t\n{text.getvalue()}".encode("utf-8-sig"), options)
    # `extra_rows` only complete the orders that start in the displayed rows.
    last_row = 1 + len(preview.rows)
    result.orders = [parsed for parsed in result.orders if parsed.row <= last_row]
    result.rejected_rows = [details for details in result.rejected_rows if details.row <= last_row]
    return result


def _build_store_prompt(job: Import, platform: str) -> Prompt:
    query = stores.select_stores().with_only_columns(Store.id).limit(2)
    likely_ids = (
        db.session.scalars(query.where(Store.platform == platform)).all()
        or db.session.scalars(query).all()
    )
    form = StoreChoiceForm(store_id=likely_ids[0] if len(likely_ids) == 1 else None)
    choices = query_store_choices([form.store_id.data])
    form.store_id.choices = list(choices.names.items())

    def apply_input() -> None:
        store_id = (
            stores.create_store(None, form.url.data).id if form.url.data else form.store_id.data
        )
        if not store_id:
            raise ServiceError(_("Choose a shop, or type its address."), "url")
        services.resume_import(job, store_id)

    return Prompt("imports/store.html", form, apply_input, {"store_choices": choices})


def _build_date_prompt(job: Import, raw_value: str) -> Prompt:
    form = LocaleFormatForm()
    form.locale_format.choices = [
        (first, _format_long_date(parse_date_prefix(raw_value, day_first=first == "day")[0]))
        for first in ("day", "month")
    ]
    return Prompt(
        "imports/locale_format.html",
        form,
        lambda: services.resume_import(job, day_first=form.locale_format.data == "day"),
    )


def _build_amount_prompt(job: Import, raw_value: str) -> Prompt:
    form, currency = LocaleFormatForm(), get_current_account().currency
    form.locale_format.choices = [
        (mark, formats.format_money(parse_cents(raw_value, mark), currency)) for mark in ",."
    ]
    return Prompt(
        "imports/locale_format.html",
        form,
        lambda: services.resume_import(job, decimal_mark=form.locale_format.data),
    )


def _format_long_date(day: date) -> str:
    return format_date(day, "long", locale=get_language())
