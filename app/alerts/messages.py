"""Translatable descriptions of delivery statuses, errors, recipients and maintenance windows."""

from dataclasses import dataclass
from datetime import timedelta

from babel.dates import get_day_names
from flask_babel import gettext as _
from flask_babel import lazy_gettext as _l
from flask_babel import ngettext

from app.alerts.channels.base import (
    EXPIRED_DESTINATION_CODE,
    PROVIDER_ERROR_PREFIX,
    is_provider_error,
)
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.models import (
    CATEGORY_LABELS,
    ChannelUsage,
    Delivery,
    DeliveryEvent,
    DeliveryStatus,
    DeliveryStep,
    MaintenanceWindow,
    Recipient,
)
from app.alerts.policy import DeliveryReason
from app.core import formats
from app.core.i18n import TranslatableText, get_language

_REASON_MESSAGES: dict[str, TranslatableText] = {
    DeliveryReason.QUIET_HOURS: _l("quiet hours"),
    DeliveryReason.MAINTENANCE: _l("planned maintenance"),
    DeliveryReason.SNOOZED: _l("someone snoozed it"),
    DeliveryReason.ESCALATION: _l("this person is called only if nobody answers"),
    DeliveryReason.BATCHING: _l("to share one message with related news"),
    DeliveryReason.OTHERS_STILL_DOWN: _l("other parts of the shop are still down"),
    DeliveryReason.SCHEDULED: _l("it is not due yet"),
    DeliveryReason.GROUPED: _l("it went in one message with related news"),
    DeliveryReason.SAME_OUTAGE: _l("it is part of an outage that was already announced"),
    DeliveryReason.NO_CHANGE: _l("nothing has changed since the last message"),
    DeliveryReason.ALREADY_RESOLVED: _l("it was over before the message could go"),
    DeliveryReason.NEVER_NOTIFIED: _l("it ended before this person had to be called"),
    DeliveryReason.NOT_A_RECOVERY: _l(
        "it closed with no recovery to announce, as when a monitor is paused"
    ),
    DeliveryReason.ACKNOWLEDGED: _l("someone is already handling it"),
    DeliveryReason.OTHER_STORE: _l("this person does not follow this shop"),
    DeliveryReason.OTHER_CATEGORY: _l("this person does not follow this kind of trouble"),
    DeliveryReason.BACKUP: _l("this channel is kept in reserve"),
    DeliveryReason.NO_CHANNEL: _l("there is no channel to send it to"),
    DeliveryReason.REMOVED: _l("the channel was removed"),
    DeliveryReason.UNVERIFIED: _l("the address is not confirmed yet"),
    DeliveryReason.PAUSED: _l("the channel is paused"),
    DeliveryReason.ROLE: _l("this person's role does not include alerts"),
    DeliveryReason.SUSPENDED: _l("the account is suspended"),
    DeliveryReason.PLAN: _l("your plan does not include this channel"),
    DeliveryReason.QUOTA_EXCEEDED: _l("your plan's messages for this month are used up"),
    DeliveryReason.NOT_CONFIGURED: _l("this kind of channel is not set up on this server"),
    DeliveryReason.STOPPED: _l("the destination has been refusing our messages"),
    DeliveryReason.FALLBACK: _l("another channel failed, so this one takes over"),
    DeliveryReason.REPLAYED: _l("we are trying afresh"),
}
_ERROR_MESSAGES = {
    "timeout": _l("the destination did not answer in time"),
    "connection_failed": _l("we could not connect to the destination"),
    "tls_error": _l("the destination's security certificate is not valid"),
    "address_refused": _l("the address is on a private network, which we may not contact"),
    "http_429": _l("the destination asked us to slow down"),
    "internal_error": _l("something went wrong on our side"),
    EXPIRED_DESTINATION_CODE: _l("this device no longer accepts our notifications"),
}
EVENT_LABELS = {
    DeliveryEvent.OPENED: _l("Alert"),
    DeliveryEvent.UPDATED: _l("Update"),
    DeliveryEvent.RESOLVED: _l("Recovery notice"),
    DeliveryEvent.REMINDER: _l("Reminder"),
    DeliveryEvent.ACKNOWLEDGED: _l("Answer notice"),
    DeliveryEvent.SNOOZED: _l("Snooze notice"),
    DeliveryEvent.MESSAGE: _l("Summary"),
    DeliveryEvent.TEST: _l("Test message"),
    DeliveryEvent.CODE: _l("Confirmation code"),
}
USAGE_LABELS = {
    ChannelUsage.ALWAYS: _l("Every alert"),
    ChannelUsage.SELLING: _l("Only when the shop cannot sell"),
    ChannelUsage.BACKUP: _l("Only when this person's other channels fail"),
}
_STATUS_TONES = {
    DeliveryStatus.ACCEPTED: "ok",
    DeliveryStatus.DELIVERED: "ok",
    DeliveryStatus.READ: "ok",
    DeliveryStatus.FAILED: "bad",
    DeliveryStatus.SENDING: "warn",
    DeliveryStatus.SAVED: "warn",
}


@dataclass(frozen=True)
class StatusDescription:
    text: str
    tone: str


def format_reason(code: str | None) -> str:
    """Describe `code`, which is a `DeliveryReason` or an error code."""
    if code and is_provider_error(code):
        error = code.removeprefix(PROVIDER_ERROR_PREFIX).replace("_", " ")
        number = error.rpartition(" ")[2]
        if number.isdigit():
            return _("the service that we send through is failing (error %(code)s)", code=number)
        return _("the service that we send through is failing (%(code)s)", code=error)
    message = _REASON_MESSAGES.get(code or "") or _ERROR_MESSAGES.get(code or "")
    display_code = (code or "").replace("_", " ").upper()
    return str(message or _("the destination answered with the error %(code)s", code=display_code))


def get_error_advice(error: str | None) -> str:
    if is_provider_error(error):
        return _(
            "The fault is on our side, not in your address. "
            "Meanwhile, alerts go to your other channels, if you have any."
        )
    if error == EXPIRED_DESTINATION_CODE:
        return _("Open Lojaviva on that device and turn notifications on again.")
    return _("Check the address and send a test, or add another channel.")


def format_destination(kind: str, label: str) -> str:
    return f"{CHANNEL_KINDS[kind].label} {label}".strip() if kind in CHANNEL_KINDS else ""


def describe_status(record: Delivery | DeliveryStep) -> StatusDescription:
    return StatusDescription(_format_status(record), _STATUS_TONES.get(record.status, "neutral"))


def _format_status(record: Delivery | DeliveryStep) -> str:
    until = record.until if isinstance(record, DeliveryStep) else record.due_at
    values = {
        "reason": format_reason(record.reason),
        "when": until and formats.format_datetime(until, True),
    }
    if record.status in (DeliveryStatus.WAITING, DeliveryStatus.SENDING) and record.reason is None:
        return _("On its way.")
    if record.reason in (DeliveryReason.FALLBACK, DeliveryReason.REPLAYED):
        return _("On its way: %(reason)s.", **values)
    return {
        DeliveryStatus.WAITING: lambda: _("Held until %(when)s: %(reason)s.", **values),
        DeliveryStatus.SENDING: lambda: _(
            "Attempt failed: %(reason)s. Next try: %(when)s.", **values
        ),
        DeliveryStatus.ACCEPTED: lambda: _("Sent."),
        DeliveryStatus.DELIVERED: lambda: _("Delivered."),
        DeliveryStatus.READ: lambda: _("Read."),
        DeliveryStatus.SAVED: lambda: _(
            "Not sent: this server has no email service set up. A copy is in its mail folder."
        ),
        DeliveryStatus.GROUPED: lambda: _("No separate message: %(reason)s.", **values),
        DeliveryStatus.SKIPPED: lambda: _("Not sent: %(reason)s.", **values),
        DeliveryStatus.FAILED: lambda: _("Failed: %(reason)s.", **values),
    }[record.status]()


def describe_recipient(recipient: Recipient) -> str:
    category_labels = [
        str(label) for name, label in CATEGORY_LABELS.items() if name in recipient.categories
    ]
    parts = [
        _("Every alert")
        if len(category_labels) == len(CATEGORY_LABELS)
        else ", ".join(category_labels) or _("No alerts")
    ]
    if recipient.store_ids is not None:
        parts.append(ngettext("%(num)d shop", "%(num)d shops", len(recipient.store_ids)))
    if recipient.quiet_from is not None and recipient.quiet_until is not None:
        hours = f"{recipient.quiet_from:%H:%M}–{recipient.quiet_until:%H:%M}"
        parts.append(_("Quiet: %(when)s", when=hours))
    if recipient.quiet_weekdays:
        parts.append(_("Quiet: %(when)s", when=_format_weekdays(recipient.quiet_weekdays)))
    if recipient.escalate_minutes:
        wait = formats.format_duration(timedelta(minutes=recipient.escalate_minutes))
        parts.append(_("After %(wait)s with no answer", wait=wait))
    return " · ".join(parts)


def describe_window(window: MaintenanceWindow) -> str:
    if window.starts_at and window.ends_at:
        return " – ".join(map(formats.format_datetime, (window.starts_at, window.ends_at)))
    return f"{_format_weekdays(window.weekdays)} {window.from_time:%H:%M}–{window.until_time:%H:%M}"


def _format_weekdays(weekdays: list[int]) -> str:
    names = get_day_names("abbreviated", locale=get_language())
    return ", ".join(names[day] for day in weekdays)
