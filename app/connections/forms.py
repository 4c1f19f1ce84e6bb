"""Forms for a WooCommerce key and for the keys of a merchant's own app."""

import re
from functools import cache
from typing import Any, ClassVar

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from wtforms.validators import InputRequired
from wtforms.widgets import PasswordInput

from app.core.forms import Form, ParsedField
from app.platforms.descriptor import AppKeyField
from app.platforms.woocommerce.client import KEY_PATTERN, SECRET_PATTERN

_VERBATIM_INPUT_ATTRIBUTES = {
    "autocomplete": "off",
    "autocapitalize": "none",
    "spellcheck": "false",
}
_APP_KEY_PATTERN = re.compile(r"[!-~]{1,4000}")  # printable ASCII, which is valid in a header


class ConsumerKeyField(ParsedField):
    html_attributes: ClassVar = _VERBATIM_INPUT_ATTRIBUTES
    pattern, prefix = KEY_PATTERN, "ck_"

    def parse_value(self, raw_value: str) -> str:
        if not self.pattern.fullmatch(key := "".join(raw_value.split()).lower()):
            raise ValueError(
                _(
                    "Copy all of it: it starts with %(start)s and has 43 characters.",
                    start=self.prefix,
                )
            )
        return key


class ConsumerSecretField(ConsumerKeyField):
    pattern, prefix = SECRET_PATTERN, "cs_"


class AppKeyInput(ParsedField):
    """The form field of one `AppKeyField`."""

    html_attributes: ClassVar = _VERBATIM_INPUT_ATTRIBUTES

    def __init__(self, *args: Any, key_field: AppKeyField, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.key_field = key_field

    def parse_value(self, raw_value: str) -> str:
        if not _APP_KEY_PATTERN.fullmatch(raw_value):
            raise ValueError(_("Copy only the code, with no spaces or other text."))
        try:
            return self.key_field.parse(raw_value) if self.key_field.parse else raw_value
        except ValueError as error:
            raise ValueError(_(str(error))) from None

    def format_value(self, value: str) -> str:
        return value


class WooCommerceKeysForm(Form):
    key = ConsumerKeyField(_l("Consumer key"), [InputRequired()])
    secret = ConsumerSecretField(_l("Consumer secret"), [InputRequired()])


@cache
def build_app_keys_form_class(fields: tuple[AppKeyField, ...], platform_name: str) -> type[Form]:
    inputs = {
        field.name: AppKeyInput(
            _l(field.label),
            [InputRequired()],
            description=_l(field.description) if field.description else "",
            widget=PasswordInput() if field.is_secret else None,
            key_field=field,
        )
        for field in fields
    }
    return type(f"{platform_name.title()}AppKeysForm", (Form,), {"__module__": __name__, **inputs})
