"""The forms of store discovery."""

from flask_babel import lazy_gettext as _l
from wtforms import StringField
from wtforms.validators import InputRequired

from app.core.forms import Form, PostcodeField


class StoreUrlForm(Form):
    url = StringField(
        _l("Your shop's address"),
        [InputRequired(_l("Paste your shop's address, like myshop.com.br."))],
        description=_l("Any page of the shop will do, with or without “https”."),
    )


class ProposalsForm(Form):
    postcode = PostcodeField(
        _l("A postcode that you deliver to (optional)"),
        description=_l("We ask your shop for shipping to it. With none, we try one in São Paulo."),
    )
