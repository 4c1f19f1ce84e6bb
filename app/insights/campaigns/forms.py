"""The form of a campaign."""

from flask_babel import lazy_gettext as _l
from wtforms import BooleanField, DateTimeLocalField, StringField
from wtforms.validators import InputRequired, Length, NumberRange, Optional

from app.core.forms import Form, GroupedIntegerField
from app.core.i18n import get_time_zone
from app.insights.campaigns import services

_DATETIME_FORMATS = ["%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M"]


class CampaignForm(Form):
    name = StringField(_l("Name"), [InputRequired(), Length(max=services.MAX_NAME_LENGTH)])
    starts_at = DateTimeLocalField(
        _l("Starts at"),
        [Optional()],
        format=_DATETIME_FORMATS,
        tz=get_time_zone,
        description=_l("Leave it empty to start now. Start before you lower any price."),
    )
    ends_at = DateTimeLocalField(
        _l("Ends at"), [InputRequired()], format=_DATETIME_FORMATS, tz=get_time_zone
    )
    has_faster_checks = BooleanField(
        _l("Check more often"),
        default=True,
        description=_l("Pages, products and checkout, up to 3 times as often, within your plan."),
    )
    discount_percent = GroupedIntegerField(
        _l("Your largest discount, in percent (optional)"),
        [Optional(), NumberRange(1, services.MAX_DISCOUNT_PERCENT)],
        description=_l(
            "Discounts up to this raise no alert. A larger one, or a price of zero, does."
        ),
    )
    demand_multiplier = GroupedIntegerField(
        _l("How many times your usual sales you expect"),
        [InputRequired(), NumberRange(1, services.MAX_DEMAND_MULTIPLIER)],
        default=3,
        description=_l("We count how long your stock lasts at that rate, and warn you earlier."),
    )
