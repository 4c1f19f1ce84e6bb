"""Opens and resolves the incident of a failing channel, which is sent to the other channels."""

from flask_babel import gettext as _

from app.alerts.messages import format_destination, format_reason, get_error_advice
from app.alerts.models import Channel
from app.core import clock
from app.core.i18n import localize_text
from app.core.urls import build_path
from app.incidents.services import (
    IncidentDetails,
    find_open_incident,
    open_incident,
    resolve_incident,
)

CHANNEL_INCIDENT_KIND = "channel"


def open_channel_incident(channel: Channel) -> None:
    details = IncidentDetails(
        kind=CHANNEL_INCIDENT_KIND,
        subject=channel.subject,
        title=localize_text(
            lambda: _(
                "Alerts are not reaching %(channel)s",
                channel=format_destination(channel.kind, channel.label),
            )
        ),
        cause=localize_text(
            lambda: _("Sending failed: %(reason)s.", reason=format_reason(channel.error))
        ),
        advice=localize_text(lambda: get_error_advice(channel.error)),
        path=build_path("channels.show_channel", channel_id=channel.id),
        started_at=channel.failing_since,
    )
    open_incident(details, clock.now())


def resolve_channel_incident(channel: Channel) -> None:
    if incident := find_open_incident(CHANNEL_INCIDENT_KIND, channel.subject):
        resolve_incident(
            incident, clock.now(), localize_text(lambda: _("The channel works again."))
        )


def close_removed_channel_incident(channel: Channel) -> None:
    if incident := find_open_incident(CHANNEL_INCIDENT_KIND, channel.subject):
        text = localize_text(lambda: _("The channel was removed."))
        resolve_incident(incident, clock.now(), text, notify=False)
