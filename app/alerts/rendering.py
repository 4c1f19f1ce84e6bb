"""Renders a delivery as a `Message` in its recipient's language and time zone."""

from dataclasses import dataclass, field
from datetime import datetime

from flask import current_app
from flask_babel import gettext as _
from flask_babel import ngettext

from app.accounts.models import Account
from app.alerts.channels.base import Message
from app.alerts.channels.registry import CHANNEL_KINDS, PROGRAM_KIND_NAMES
from app.alerts.models import Channel, Delivery, DeliveryEvent, Recipient
from app.alerts.outbox.deliveries import build_webhook_body
from app.alerts.outbox.grouping import Notification
from app.alerts.signed_links import build_alert_link
from app.core import formats
from app.core.i18n import get_language, get_localized_text, override_locale
from app.core.settings import get_settings
from app.core.tenancy import account_scope
from app.core.text import to_single_line
from app.core.urls import build_absolute_url
from app.incidents.extensions import find_screenshot
from app.incidents.models import Incident, IncidentCategory, OutageScope, StoreComponent

MAX_LISTED_INCIDENTS = 8


@dataclass(frozen=True)
class MessageContent:
    title: str
    lines: list[str] = field(default_factory=list)
    link: str | None = None
    tone: str = "plain"  # "plain", "bad" or "good": the color of an email


def render_message(
    delivery: Delivery, channel: Channel, account: Account, notification: Notification | None = None
) -> Message:
    message_id = f"msg_{delivery.message_id.hex}"
    kind = CHANNEL_KINDS[channel.kind]
    if kind.name in PROGRAM_KIND_NAMES and delivery.incident_id:
        return Message(id=message_id, language="en", title="", event=delivery.content)
    with override_locale(*get_recipient_locale(channel.recipient, account)):
        content = (
            _render_notification(notification, delivery, account)
            if notification
            else _render_standalone_content(delivery, channel)
        )
        is_open_alert = notification is not None and notification.event != DeliveryEvent.RESOLVED
        data = {"title": content.title, "lines": content.lines, "url": content.link}
        screenshot = _find_screenshot(notification) if kind.supports_html else None
        return Message(
            id=message_id,
            language=get_language(),
            title=content.title,
            lines=tuple(content.lines),
            link=content.link,
            html=_render_html(content, bool(notification), bool(screenshot))
            if kind.supports_html
            else None,
            screenshot=screenshot,
            thread_id=_get_thread_id(notification) if notification else None,
            event=build_webhook_body(f"channel.{delivery.event}", delivery.created_at, data),
            code=channel.code if delivery.event == DeliveryEvent.CODE else None,
            receipt_url=build_receipt_url(channel.kind) if kind.parse_receipts else None,
            is_urgent=is_open_alert and _has_selling_incident(notification),
            acknowledge_label=_("I'm on it") if is_open_alert else None,
        )


def build_receipt_url(kind: str) -> str:
    return build_absolute_url("alert_callbacks.receive_receipts", kind=kind)


def get_recipient_locale(recipient: Recipient | None, account: Account) -> tuple[str, str]:
    """Return the recipient's language and time zone, which default to the account's."""
    if recipient is None:
        return account.language, account.time_zone
    language = recipient.language or (recipient.membership and recipient.membership.user.language)
    return language or account.language, recipient.time_zone or account.time_zone


def _has_selling_incident(notification: Notification | None) -> bool:
    incidents = notification.incidents if notification else []
    return any(incident.category == IncidentCategory.SELLING for incident in incidents)


def _find_screenshot(notification: Notification | None) -> bytes | None:
    """Return a screenshot of a failed checkout. Other incidents have none, and cost no query."""
    if notification is None or notification.event == DeliveryEvent.RESOLVED:
        return None
    for incident in notification.incidents[:MAX_LISTED_INCIDENTS]:
        if incident.component == StoreComponent.CHECKOUT or incident.kind == "checkout":
            with account_scope(incident.account_id):
                return find_screenshot(incident)
    return None


def _get_thread_id(notification: Notification) -> str:
    """Return the email thread of the first incident that the recipient was notified of.

    A recovery may also list brief incidents that had no message of their own.
    """
    notified = [
        incident
        for incident in notification.incidents
        if notification.context.is_explicitly_notified(incident)
    ]
    return f"incident-{min(incident.id for incident in notified or notification.incidents)}"


def _render_standalone_content(delivery: Delivery, channel: Channel) -> MessageContent:
    if delivery.event == DeliveryEvent.CODE:
        # An unverified address gets no text that the account wrote, which prevents spam.
        title = _("%(code)s is your Lojaviva code", code=channel.code)
        return MessageContent(title, [_("If you did not ask for it, ignore this message.")])
    if delivery.event == DeliveryEvent.TEST:
        lines = [_("This channel works. Alerts about your shops will arrive here.")]
        return MessageContent(
            _("Test message from Lojaviva"),
            lines,
            build_absolute_url("channels.show_channel", channel_id=channel.id),
            "good",
        )
    content = delivery.content or {}
    link = content["path"] and get_settings().base_url + content["path"]
    return MessageContent(
        get_localized_text(content["title"]), list(map(get_localized_text, content["lines"])), link
    )


def _render_notification(
    notification: Notification, delivery: Delivery, account: Account
) -> MessageContent:
    first, *others = incidents = sorted(
        notification.incidents, key=lambda incident: (-incident.outage.severity, incident.id)
    )
    store_name = to_single_line(notification.store_name or account.name, 60)
    summary = get_localized_text(first.title)
    if first.outage == OutageScope.SPREADING and notification.event != DeliveryEvent.RESOLVED:
        summary, others = _("The whole shop seems to be down"), incidents
    headline = (
        summary if notification.store_name and store_name in summary else f"{store_name}: {summary}"
    )
    if others and first not in others:
        headline += f" (+{len(others)})"
    if notification.event == DeliveryEvent.RESOLVED:
        title, lines = _render_recovery(headline, incidents, notification)
        return MessageContent(title, lines, build_alert_link(delivery), "good")
    title = (
        _("Still open. %(what)s", what=headline)
        if notification.event == DeliveryEvent.REMINDER
        else headline
    )
    started_at = min(incident.started_at for incident in incidents)
    lines = [
        get_localized_text(first.cause),
        _("Since %(when)s.", when=formats.format_datetime(started_at)),
        _("What to do: %(advice)s", advice=get_localized_text(first.advice)),
        *_format_incident_list("{}" if first in others else _("Also: %(what)s", what="{}"), others),
    ]
    if first.outage == OutageScope.PARTIAL:
        lines.append(_("More of the shop may be down. The link always shows all that we find."))
    if (
        notification.context.recipient.escalate_minutes
        and notification.event == DeliveryEvent.OPENED
    ):
        lines.append(_("Nobody has answered this alert yet."))
    return MessageContent(title, lines, build_alert_link(delivery), "bad")


def _render_recovery(
    headline: str, incidents: list[Incident], notification: Notification
) -> tuple[str, list[str]]:
    start = min(incident.started_at for incident in incidents)
    end: datetime = max(incident.resolved_at or start for incident in incidents)
    lines = [
        _(
            "It began at %(start)s and ended at %(end)s (%(length)s).",
            start=formats.format_datetime(start),
            end=formats.format_datetime(end),
            length=formats.format_duration(end - start),
        ),
        *_format_incident_list(_("Also resolved: %(what)s", what="{}"), incidents[1:]),
        *_format_incident_list(
            _("Still open: %(what)s", what="{}"),
            [*notification.low_restocks, *notification.context.open_incidents],
        ),
    ]
    if any(incident.id in notification.context.notifications for incident in incidents):
        return _("Resolved. %(what)s", what=headline), lines
    lines.insert(1, _("What happened: %(cause)s", cause=get_localized_text(incidents[0].cause)))
    return _("Already resolved. %(what)s", what=headline), lines


def _format_incident_list(pattern: str, incidents: list[Incident]) -> list[str]:
    lines = [
        pattern.format(get_localized_text(incident.title)) + "."
        for incident in incidents[:MAX_LISTED_INCIDENTS]
    ]
    if (omitted_count := len(incidents) - MAX_LISTED_INCIDENTS) > 0:
        lines.append(ngettext("And %(num)d more.", "And %(num)d more.", omitted_count))
    return lines


def _render_html(content: MessageContent, has_incident: bool, has_screenshot: bool) -> str:
    template = current_app.jinja_env.get_template("alerts/email.html")
    return template.render(
        content=content,
        has_incident=has_incident,
        has_screenshot=has_screenshot,
        language=get_language(),
    )
