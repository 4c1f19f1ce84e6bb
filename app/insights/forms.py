"""Forms for insight preferences and status page notes."""

from typing import Any

from babel.units import format_unit
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from wtforms import (
    BooleanField,
    RadioField,
    SelectChoice,
    SelectField,
    TextAreaField,
    TimeField,
)
from wtforms.validators import InputRequired, Length, NumberRange

from app.alerts.services import channels
from app.core.db import db
from app.core.forms import TIME_FORMATS, Form, GroupedIntegerField
from app.core.i18n import get_language
from app.insights.models import InsightPreferences, NoteKind
from app.insights.services import MAX_COVER_DAYS
from app.insights.status_pages import MAX_NOTE_CHARS, NOTE_STYLES

_MARGIN_HOURS = (1, 2, 3, 4, 6, 8, 12, 24, 48)


def format_exact_duration(minutes: int) -> str:
    """Format `minutes` exactly, where `formats.format_duration` would round."""
    unit, count = ("minute", minutes) if minutes % 60 else ("hour", minutes // 60)
    return format_unit(count, f"duration-{unit}", locale=get_language())


class PreferencesForm(Form):
    ship_by_margin_minutes = SelectField(
        _l("Warn me this long before a shipping deadline"), coerce=int
    )
    cover_warning_days = GroupedIntegerField(
        _l("Warn me when a best seller has stock for this many days"),
        [InputRequired(), NumberRange(1, MAX_COVER_DAYS)],
        description=_l("About as long as it takes you to get more."),
    )
    daily_digest = BooleanField(_l("Send me a summary every morning"))
    weekly_report = BooleanField(_l("Send me a report every Monday"))
    report_time = TimeField(_l("At what time"), [InputRequired()], TIME_FORMATS)
    report_channel_id = SelectField(
        _l("Where to send them"),
        coerce=lambda value: int(value or 0),
        description=_l(
            "They show your revenue. By WhatsApp or SMS they use up your plan's messages."
        ),
    )

    def __init__(self, preferences: InsightPreferences, **options: Any) -> None:
        super().__init__(obj=preferences, **options)
        margins = sorted({preferences.ship_by_margin_minutes, *(60 * n for n in _MARGIN_HOURS)})
        self.ship_by_margin_minutes.choices = [
            SelectChoice(str(n), format_exact_duration(n)) for n in margins
        ]
        account_channels = db.session.scalars(channels.select_channels())
        self.report_channel_id.choices = [
            SelectChoice("0", _("The owner's email")),
            *(
                SelectChoice(str(channel.id), channels.format_channel_name(channel))
                for channel in account_channels
            ),
        ]


class StatusNoteForm(Form):
    kind = RadioField(
        _l("What it is about"),
        choices=lambda: [
            SelectChoice(kind.value, str(style[0])) for kind, style in NOTE_STYLES.items()
        ],
        default=NoteKind.PROBLEM.value,
    )
    text = TextAreaField(
        _l("What your customers should know"),
        [InputRequired(), Length(max=MAX_NOTE_CHARS)],
        description=_l("Anyone who opens the page can read it."),
    )
