"""Forms for channels, recipients and maintenance windows."""

from datetime import timedelta
from typing import Any

from babel.dates import get_day_names
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from wtforms import (
    BooleanField,
    DateTimeLocalField,
    RadioField,
    SelectChoice,
    SelectField,
    SelectMultipleField,
    StringField,
    TimeField,
)
from wtforms.validators import InputRequired, Length, Optional

from app.accounts.services import get_time_zone_labels
from app.accounts.store_choices import query_store_choices
from app.alerts.channels.base import Audience, ChannelKind
from app.alerts.messages import USAGE_LABELS
from app.alerts.models import CATEGORY_LABELS, ChannelUsage, Recipient
from app.core import formats
from app.core.db import db
from app.core.forms import TIME_FORMATS, Form
from app.core.i18n import LANGUAGES, get_language, get_time_zone
from app.core.tenancy import select_for_account

_DATETIME_FORMATS = ["%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S", "%d/%m/%Y %H:%M"]


def _build_choices(*pairs: tuple[Any, Any]) -> list[SelectChoice]:
    return [SelectChoice(value, label) for value, label in pairs]


def _build_weekday_choices() -> list[SelectChoice]:
    names = sorted(get_day_names(locale=get_language()).items())
    return _build_choices(*((n, name.capitalize()) for n, name in names))


def _format_durations(*minutes: int | None) -> list[tuple[int, str]]:
    return [
        (n, formats.format_duration(timedelta(minutes=n)))
        for n in sorted(set(filter(None, minutes)))
    ]


def _build_usage_field() -> RadioField:
    choices = _build_choices(*((usage.value, label) for usage, label in USAGE_LABELS.items()))
    return RadioField(_l("Use it for"), choices=choices, default=ChannelUsage.ALWAYS)


class NewChannelForm(Form):
    address = StringField(validators=[InputRequired(), Length(max=2000)])
    recipient = SelectField(_l("Whose is it?"), coerce=int, default=0)
    usage = _build_usage_field()

    def __init__(self, kind: ChannelKind, recipient: int | None) -> None:
        super().__init__(data={"recipient": recipient or 0})
        if address_input := kind.address_input:
            self.address.label.text = address_input.label
            self.address.render_kw = {
                "inputmode": address_input.input_mode,
                "placeholder": address_input.placeholder,
            }
        else:
            del self.address
        recipients = db.session.scalars(select_for_account(Recipient).order_by(Recipient.id))
        default_label = _("The whole team") if kind.audience is Audience.TEAM else _("Mine")
        self.recipient.choices = _build_choices(
            (0, default_label), *((candidate.id, candidate.name) for candidate in recipients)
        )
        if kind.audience is Audience.PROGRAM:
            del self.recipient, self.usage


class DeviceForm(Form):
    address = StringField(validators=[InputRequired(), Length(max=4000)])


class ChannelForm(Form):
    usage = _build_usage_field()
    paused = BooleanField(_l("Pause it: send nothing here for now"))


class VerificationCodeForm(Form):
    code = StringField(
        _l("The 6-digit code"),
        [InputRequired(), Length(max=40)],
        render_kw={"inputmode": "numeric", "autocomplete": "one-time-code"},
    )


class RecipientForm(Form):
    name = StringField(_l("Name"), [InputRequired(), Length(max=100)])
    language = SelectField(_l("Language"), coerce=lambda code: code or None)
    time_zone = SelectField(_l("Time zone"), coerce=lambda zone: zone or None)
    categories = SelectMultipleField(
        _l("Kinds of trouble"), choices=_build_choices(*CATEGORY_LABELS.items())
    )
    store_ids = SelectMultipleField(
        _l("Only these shops"), coerce=int, description=_l("Tick none to follow every shop.")
    )
    quiet_from = TimeField(_l("Quiet from"), [Optional()], TIME_FORMATS)
    quiet_until = TimeField(_l("Quiet until"), [Optional()], TIME_FORMATS)
    quiet_weekdays = SelectMultipleField(
        _l("Quiet all day on"), coerce=int, choices=_build_weekday_choices
    )
    wake_for = SelectMultipleField(
        _l("Wake this person anyway for"), choices=_build_choices(*CATEGORY_LABELS.items())
    )
    remind_minutes = SelectField(
        _l("Remind every"),
        coerce=int,
        description=_l("While the shop cannot sell. Other trouble is recalled once a day at most."),
    )
    escalate_minutes = SelectField(
        _l("Alert this person"),
        coerce=int,
        description=_l("With a wait, they hear only of what nobody has taken on by then."),
    )

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        default_choice = "", _("As usual for this account")
        self.language.choices = _build_choices(default_choice, *LANGUAGES.items())
        self.time_zone.choices = _build_choices(default_choice, *get_time_zone_labels().items())
        self.store_choices = query_store_choices(self.store_ids.data or ())
        self.store_ids.choices = _build_choices(*self.store_choices.names.items())
        reminders = _format_durations(15, 30, 60, 240, 1440, self.remind_minutes.object_data)
        self.remind_minutes.choices = _build_choices(*reminders, (0, _("Never")))
        delays = _format_durations(5, 15, 30, 60, 240, self.escalate_minutes.object_data)
        delay_choices = [(n, _("After %(wait)s with no answer", wait=wait)) for n, wait in delays]
        self.escalate_minutes.choices = _build_choices((0, _("At once")), *delay_choices)

    @property
    def policy(self) -> dict[str, Any]:
        return {**self.data, "store_ids": self.store_ids.data or None}


class _WindowForm(Form):
    store_id = SelectField(_l("Shop"), coerce=int, default=0)
    note = StringField(_l("Note (optional)"), [Length(max=200)], default="")

    def __init__(self) -> None:
        super().__init__()
        self.store_choices = query_store_choices([self.store_id.data])
        names = self.store_choices.names
        self.store_id.choices = _build_choices((0, _("All shops")), *names.items())


class MaintenanceNowForm(_WindowForm):
    minutes = SelectField(
        _l("For how long?"),
        coerce=int,
        default=60,
        choices=lambda: _build_choices(*_format_durations(30, 60, 120, 240, 480)),
    )


class MaintenanceOnceForm(_WindowForm):
    starts_at = DateTimeLocalField(
        _l("Starts at"), [InputRequired()], format=_DATETIME_FORMATS, tz=get_time_zone
    )
    ends_at = DateTimeLocalField(
        _l("Ends at"), [InputRequired()], format=_DATETIME_FORMATS, tz=get_time_zone
    )


class MaintenanceWeeklyForm(_WindowForm):
    weekdays = SelectMultipleField(_l("On these days"), coerce=int, choices=_build_weekday_choices)
    from_time = TimeField(_l("Starts at"), [InputRequired()], TIME_FORMATS)
    until_time = TimeField(_l("Ends at"), [InputRequired()], TIME_FORMATS)
