"""Parsing of localized form fields."""

from datetime import date

import pytest
from werkzeug.datastructures import MultiDict
from wtforms import StringField
from wtforms.validators import Length, Optional

from app.core.forms import Form, GroupedIntegerField, LocalDateField, PostcodeField
from app.core.i18n import override_locale


class SampleForm(Form):
    day = LocalDateField()
    postcode = PostcodeField()
    name = StringField(validators=[Length(max=3)])
    units = GroupedIntegerField(validators=[Optional()])


def parse_field(app, name, raw_value):
    with app.test_request_context(), override_locale("pt_BR"):
        form = SampleForm(MultiDict({name: raw_value}))
        return form[name].data if form.validate() else form.errors[name][0]


@pytest.mark.parametrize(
    ("name", "raw_value", "expected"),
    [
        ("day", "31/12/2026", date(2026, 12, 31)),
        ("day", "1/2/27", date(2027, 2, 1)),
        ("day", "2026-12-31", date(2026, 12, 31)),
        ("day", "31/02/2026", "Digite a data como dia/mês/ano, por exemplo 31/12/2026."),
        ("postcode", "01310100", "01310100"),
        ("postcode", "1310-100", "O CEP tem 8 dígitos, como 01310-100."),
        ("name", " A\0na ", "Ana"),
        ("name", "Maria", "Use no máximo 3 caracteres."),
        ("units", "1.440", 1440),
        ("units", "1.5", "Digite um número inteiro."),
        ("units", "1,5", "Digite um número inteiro."),
    ],
)
def test_fields_parse_brazilian_formats(flask_app, name, raw_value, expected):
    assert parse_field(flask_app, name, raw_value) == expected
