"""Forms of the support console's search and diagnoses."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from wtforms import SearchField, SelectChoice, SelectField, StringField, TimeField
from wtforms.validators import InputRequired, Length, ValidationError

from app.accounts.store_choices import query_store_choices
from app.admin.support.queries import MAX_QUERY_LENGTH
from app.alerts.models import CATEGORY_LABELS, Recipient
from app.core import clock, formats
from app.core.forms import Form, LocalDateField
from app.core.i18n import get_time_zone
from app.incidents.models import IncidentCategory

_MARGIN_CHOICES_MINUTES = (30, 120, 360, 720)


class SearchForm(Form):
    q = SearchField(
        _l("Find an account"),
        [Length(max=MAX_QUERY_LENGTH)],
        description=_l(
            "By name, email, phone, shop address, order number, incident or correlation id."
        ),
    )


class OrderLookupForm(Form):
    number = StringField(_l("Order number or correlation id"), [Length(max=MAX_QUERY_LENGTH)])


class MissingAlertForm(Form):
    store_id = SelectField(_l("Shop"), coerce=int)
    category = SelectField(
        _l("Expected alert"),
        choices=lambda: [SelectChoice(name, str(label)) for name, label in CATEGORY_LABELS.items()],
        default=IncidentCategory.SELLING,
    )
    recipient_id = SelectField(_l("Who expected it"), coerce=int, default=0)
    day = LocalDateField(_l("Day"), [InputRequired()])
    time = TimeField(_l("Time"), [InputRequired()])
    margin = SelectField(_l("Give or take"), coerce=int, default=_MARGIN_CHOICES_MINUTES[0])

    def set_choices(self, recipients: Iterable[Recipient]) -> None:
        self.recipient_id.choices = [
            SelectChoice("0", _("Anybody")),
            *(SelectChoice(str(recipient.id), recipient.name) for recipient in recipients),
        ]
        self.store_choices = query_store_choices([self.store_id.data])
        names = self.store_choices.names
        self.store_id.choices = [SelectChoice(str(id_), name) for id_, name in names.items()]
        self.margin.choices = [
            SelectChoice(str(minutes), formats.format_duration(timedelta(minutes=minutes)))
            for minutes in _MARGIN_CHOICES_MINUTES
        ]

    def validate_time(self, field: TimeField) -> None:
        if self.day.data and field.data and self._get_minute_start() > clock.now():
            raise ValidationError(_("That time has not come yet in the account's time zone."))

    @property
    def target_time(self) -> datetime:
        """The end of the selected minute, so that events within that minute are included."""
        return min(self._get_minute_start() + timedelta(seconds=59), clock.now())

    def _get_minute_start(self) -> datetime:
        assert self.time.data is not None
        return datetime.combine(self.day.data, self.time.data, get_time_zone()).astimezone(UTC)
