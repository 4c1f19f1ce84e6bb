"""Forms for the default low-stock threshold and per-SKU rules."""

from flask_babel import lazy_gettext as _l
from wtforms import BooleanField, DateTimeLocalField, StringField
from wtforms.validators import AnyOf, InputRequired, NumberRange, Optional

from app.core.forms import Form, GroupedIntegerField
from app.stock.services import MAX_THRESHOLD

_THRESHOLD_RANGE = NumberRange(0, MAX_THRESHOLD)


class DefaultThresholdForm(Form):
    default_threshold = GroupedIntegerField(
        _l("Stock is low at this many or fewer"),
        [InputRequired(), _THRESHOLD_RANGE],
        description=_l(
            "For every product with no number of its own. At 0, only running out counts."
        ),
    )


class StockRuleForm(Form):
    threshold = GroupedIntegerField(
        _l("Stock is low at this many or fewer"), [Optional(), _THRESHOLD_RANGE]
    )
    watched = BooleanField(_l("Alert me about this product"))


class BulkRuleForm(Form):
    action = StringField(validators=[AnyOf(["threshold", "watch", "unwatch"])])
    threshold = GroupedIntegerField(validators=[Optional(), _THRESHOLD_RANGE])


class AcknowledgementForm(Form):
    change = StringField(validators=[AnyOf(["stop", "price"])])
    # The time of the fetch that the page showed, so that a later change is not acknowledged unseen.
    until = DateTimeLocalField(
        validators=[InputRequired()], format=["%Y-%m-%dT%H:%M:%S.%f%z", "%Y-%m-%dT%H:%M:%S%z"]
    )
    key = StringField()  # empty for all items
