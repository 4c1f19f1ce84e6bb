"""The base form, its translated validation messages, and fields for Brazilian formats."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from typing import Any, ClassVar

import wtforms
from flask import request
from flask_babel import gettext as _
from flask_wtf import FlaskForm
from markupsafe import Markup
from werkzeug.datastructures import CombinedMultiDict, MultiDict
from wtforms.fields.core import UnboundField
from wtforms.validators import EqualTo
from wtforms.widgets import TextInput

from app.core.db import db
from app.core.errors import ServiceError
from app.core.text import sanitize_text
from app.core.ui import is_htmx_request

TIME_FORMATS = ["%H:%M", "%H:%M:%S", "%Hh%M", "%Hh"]


class FormTranslations:
    """Replaces the messages of WTForms, which are technical and lack Brazilian Portuguese.

    WTForms substitutes the placeholders afterwards.
    """

    def gettext(self, message: str) -> str:
        if "choice" in message.lower() or message.startswith("Invalid value"):
            return _("Choose one of the options.")
        return {
            "This field is required.": _("Fill this in."),
            "Invalid email address.": _("Type an email address, like name@example.com."),
            "Not a valid integer value.": _("Type a whole number."),
            "Not a valid time value.": _("Type a time, like 18:30."),
            "Number must be at least %(min)s.": _("Type %(min)s or more."),
            "Number must be at most %(max)s.": _("Type %(max)s or less."),
            "Number must be between %(min)s and %(max)s.": _(
                "Type a number from %(min)s to %(max)s."
            ),
            "Field must be at least %(min)d characters long.": _(
                "Use at least %(min)d characters."
            ),
            "Field cannot be longer than %(max)d characters.": _("Use at most %(max)d characters."),
            "Field must be exactly %(max)d characters long.": _("Use exactly %(max)d characters."),
            "Field must be between %(min)d and %(max)d characters long.": _(
                "Use from %(min)d to %(max)d characters."
            ),
        }.get(message) or _("We could not read this. Check what you typed.")

    def ngettext(self, singular: str, plural: str, number: int) -> str:
        return self.gettext(plural)


class Form(FlaskForm):
    """Base of all forms. Input is stripped and sanitized, and messages are translated."""

    classes_by_name: ClassVar[dict[str, type[Form]]] = {}
    qualified_name: ClassVar[str]
    _error_status = 422

    class Meta:
        csrf = False  # the accounts middleware checks the token on every unsafe request

        def get_translations(self, form: Any) -> FormTranslations:
            return FormTranslations()

        def wrap_formdata(self, form: Any, formdata: Any) -> Any:
            if formdata is None or hasattr(formdata, "getlist"):
                raw_data = formdata
            else:
                raw_data = form.is_submitted() and CombinedMultiDict([request.files, request.form])
            pairs = raw_data.items(multi=True) if raw_data else ()
            return MultiDict((name, _normalize_input(name, value)) for name, value in pairs) or None

    def __init_subclass__(cls) -> None:
        cls.qualified_name = f"{cls.__module__.removeprefix('app.')}.{cls.__name__}"
        Form.classes_by_name[cls.qualified_name] = cls

    @contextmanager
    def catch_service_errors(self) -> Iterator[None]:
        """On `ServiceError`, roll back and add its message to the field that it names."""
        try:
            yield
        except ServiceError as error:
            db.session.rollback()
            self.add_service_error(error)

    def add_service_error(self, error: ServiceError) -> None:
        if error.status == 429 and not is_htmx_request():
            self._error_status = 429
        field = self._fields.get(error.field or "")
        if field is None or field.flags.hidden:
            self.form_errors.append(error.message)
        else:
            field.errors = [*field.errors, error.message]

    @property
    def status(self) -> int:
        return self._error_status if self.errors else 200


def validate_single_field(form_name: str, name: str, value: str) -> str:
    """Return the first error of field `name` for `value`, or "". Used for live validation."""
    unbound_field = getattr(Form.classes_by_name.get(form_name), name, None)
    if not isinstance(unbound_field, UnboundField):
        return ""
    form = Form(formdata=None)
    field = unbound_field.bind(form, name, translations=form.meta.get_translations(form))
    if not isinstance(field.widget, wtforms.widgets.Input | wtforms.widgets.TextArea):
        return ""
    # Custom validators and those that read other fields run only on submit.
    field.validators = [
        validator for validator in field.validators if _is_standalone_validator(validator)
    ]
    field.process(MultiDict({name: _normalize_input(name, value)}))
    return "" if field.validate(form) else str(next(iter(field.errors)))


def _is_standalone_validator(validator: object) -> bool:
    return type(validator).__module__ == EqualTo.__module__ and not isinstance(validator, EqualTo)


def _normalize_input(name: str, value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return sanitize_text(value) if name.endswith("password") else sanitize_text(value).strip()


class GroupedIntegerField(wtforms.IntegerField):
    """An integer field that accepts a dot as the thousands separator: `1.000`."""

    def process_formdata(self, valuelist: list[str]) -> None:
        if valuelist and re.fullmatch(r"[1-9]\d{0,2}(\.\d{3})+", valuelist[0]):
            valuelist = self.raw_data = [valuelist[0].replace(".", "")]
        super().process_formdata(valuelist)


class ParsedField(wtforms.Field):
    """Base of fields with a custom parser. Empty input gives None; invalid input is kept."""

    widget: Any = TextInput()
    html_attributes: ClassVar[dict[str, str]] = {}

    def __call__(self, **kwargs: Any) -> Markup:
        return super().__call__(**(self.html_attributes | kwargs))

    def process_formdata(self, valuelist: list[str]) -> None:
        if valuelist:
            self.data = None
            self.data = self.parse_value(valuelist[0]) if valuelist[0] else None

    def _value(self) -> str:
        if self.raw_data:
            return str(self.raw_data[0])
        return "" if self.data is None else self.format_value(self.data)

    def parse_value(self, raw_value: str) -> Any:
        raise NotImplementedError

    def format_value(self, value: Any) -> str:
        raise NotImplementedError


class LocalDateField(ParsedField):
    """A date input that accepts ISO 8601 and `31/12/2026`."""

    widget = wtforms.widgets.DateInput()

    def parse_value(self, raw_value: str) -> date:
        try:
            if parts := re.fullmatch(r"(\d\d?)[/.-](\d\d?)[/.-](\d\d|\d{4})", raw_value):
                day, month, year = map(int, parts.groups())
                return _validate_year(date(year if year > 99 else 2000 + year, month, day))
            return _validate_year(date.fromisoformat(raw_value))
        except ValueError:
            raise ValueError(_("Type a date as day/month/year, like 31/12/2026.")) from None

    def format_value(self, value: date) -> str:
        return value.isoformat()


def _validate_year(day: date) -> date:
    if not 1970 <= day.year <= 2200:
        raise ValueError(f"year={day.year} is outside 1970 to 2200")
    return day


def parse_postcode(raw_value: str) -> str:
    """Return the eight digits of a Brazilian postcode (CEP), or raise `ValueError`."""
    digits = re.sub(r"[\s.-]", "", raw_value)
    if not re.fullmatch(r"[0-9]{8}", digits):
        raise ValueError(_("A postcode has 8 digits, like 01310-100."))
    return digits


class PostcodeField(ParsedField):
    html_attributes: ClassVar = {"inputmode": "numeric", "autocomplete": "postal-code"}

    def parse_value(self, raw_value: str) -> str:
        return parse_postcode(raw_value)

    def format_value(self, value: str) -> str:
        return f"{value[:5]}-{value[-3:]}"
