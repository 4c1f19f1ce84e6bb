"""Types, validation and form fields for user-supplied HTTP headers and lists of lines."""

import re
from typing import Annotated, Any

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from pydantic import Field
from wtforms import TextAreaField

from app.core.api import Text
from app.core.errors import ServiceError

_MAX_VALUE_LENGTH = 4000

Headers = Annotated[
    dict[Text, Annotated[Text, Field(max_length=_MAX_VALUE_LENGTH)]], Field(max_length=20)
]
Lines = Annotated[list[Annotated[Text, Field(max_length=300)]], Field(max_length=20)]

SAVED_SECRET_HINT = _l(
    "A value is saved, and hidden for safety. "
    "Leave this empty to keep it, or type a new one to replace it."
)

_HEADER_NAME_PATTERN = re.compile(r"[\w-]{1,100}", re.ASCII)
# These could hide the client's identity, reach another site, or override the method.
_RESERVED_HEADER_PATTERN = re.compile(
    r"host|user-agent|content-length|transfer-encoding|connection|upgrade|x-(http-)?method.*",
    re.IGNORECASE,
)


def validate_headers(headers: dict[str, str], field: str = "headers") -> None:
    for name, value in headers.items():
        is_valid_value = 0 < len(value) <= _MAX_VALUE_LENGTH and value.isprintable()
        if not (_HEADER_NAME_PATTERN.fullmatch(name) and is_valid_value):
            raise ServiceError(
                _("Write one header per line, like Authorization: Bearer 123."), field
            )
        if _RESERVED_HEADER_PATTERN.fullmatch(name):
            raise ServiceError(
                _("We set the header %(name)s ourselves. Remove it.", name=name), field
            )


class LinesField(TextAreaField):
    """A list, one item to a line."""

    data: Any

    def process_formdata(self, valuelist: list[str]) -> None:
        if valuelist:
            self.data = [line.strip() for line in valuelist[0].splitlines() if line.strip()]

    def _value(self) -> str:
        return self.raw_data[0] if self.raw_data else "\n".join(self.data or ())


class HeadersField(LinesField):
    def __init__(self, **options: Any) -> None:
        hint = _l("One per line, like Authorization: Bearer 123. We keep them encrypted.")
        options = {"label": _l("Headers (optional)"), "description": hint} | options
        super().__init__(**options)

    def process_formdata(self, valuelist: list[str]) -> None:
        super().process_formdata(valuelist)
        if valuelist:
            pairs = (line.partition(":") for line in self.data)
            self.data = {name.strip(): value.strip() for name, _colon, value in pairs}
