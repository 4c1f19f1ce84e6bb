"""The JSON API for channels, recipients, maintenance windows and an incident's timeline."""

from datetime import datetime, time
from typing import Annotated, Any, Literal

from flask_babel import gettext as _
from pydantic import AfterValidator, AwareDatetime, Field

from app.accounts.permissions import Permission, require_permission
from app.alerts.channels.registry import CHANNEL_KINDS, PROGRAM_KIND_NAMES
from app.alerts.models import (
    Channel,
    ChannelUsage,
    Delivery,
    DeliveryEvent,
    DeliveryStatus,
    MaintenanceWindow,
    Recipient,
)
from app.alerts.policy import DeliveryReason
from app.alerts.readiness import describe_blocked_channel, find_blocking_reason
from app.alerts.services import channels, maintenance, recipients
from app.alerts.timeline import build_timeline
from app.core.api import Id, PageQuery, PaginatedList, Schema, Text, create_api_blueprint
from app.core.db import db
from app.core.errors import ServiceError
from app.core.pagination import Page, paginate_query
from app.core.tenancy import get_for_account_or_404, select_for_account
from app.incidents.api import IncidentOut
from app.incidents.models import Incident, IncidentCategory

channels_blueprint = create_api_blueprint("channels", __name__)


class ChannelIn(Schema):
    kind: Text = Field(max_length=40, examples=list(PROGRAM_KIND_NAMES))
    url: Text | None = Field(None, max_length=2000, description="Webhook, Slack or Discord")
    address: Text | None = Field(
        None, max_length=2000, description="Email, mobile number, or a PushSubscription as JSON"
    )
    recipient_id: Id | None = None
    usage: ChannelUsage = ChannelUsage.ALWAYS


class ChannelUpdate(Schema):
    usage: ChannelUsage | None = None
    paused: bool | None = None


class VerificationCodeIn(Schema):
    code: Text = Field(max_length=40)


class ChannelOut(Schema):
    id: int
    kind: str
    label: str = Field(description="The address, without any secret that it holds")
    status: Literal["unverified", "active", "paused", "failing"]
    recipient_id: int | None
    usage: ChannelUsage
    paused: bool
    error: str | None
    blocked_reason: DeliveryReason | None = Field(
        None, description="Why no alert reaches the channel, whatever its own health"
    )


class ChannelWithSecretsOut(ChannelOut):
    url: str | None = Field(None, description="A webhook's URL, or the URL of an ntfy topic")
    secret: str | None = Field(None, description="Signs a webhook's events")
    start_link: str | None = Field(None, description="Opens the Telegram or WhatsApp chat")


class ChannelList(PaginatedList[ChannelOut]):
    pass


class DeliveryOut(Schema):
    id: int
    incident_id: int | None
    event: DeliveryEvent
    status: DeliveryStatus
    reason: str | None
    created_at: datetime
    sent_at: datetime | None


class DeliveryList(PaginatedList[DeliveryOut]):
    pass


class ReplayResult(Schema):
    replayed: int


def _serialize_channel(channel: Channel) -> ChannelOut:
    """Report an active but blocked channel as `failing`, since clients know no other status."""
    response = ChannelOut.model_validate(channel)
    response.blocked_reason = find_blocking_reason(channel)
    if response.blocked_reason and response.status == "active":
        response.status, response.error = "failing", describe_blocked_channel(channel)
    elif not (response.blocked_reason or CHANNEL_KINDS[channel.kind].can_deliver()):
        response.blocked_reason = DeliveryReason.NOT_CONFIGURED  # messages are saved as files
    return response


def _serialize_with_secrets(channel: Channel) -> ChannelWithSecretsOut:
    response = ChannelWithSecretsOut(**dict(_serialize_channel(channel)), secret=channel.secret)
    response.url = channel.destination if channel.kind in PROGRAM_KIND_NAMES else None
    if link := CHANNEL_KINDS[channel.kind].subscription_link:
        response.url = link.build_url(channel.destination or "")
    response.start_link = channels.get_start_link(channel)
    return response


@channels_blueprint.post("/channels")
@require_permission(Permission.MANAGE)
@channels_blueprint.input(ChannelIn)
@channels_blueprint.output(ChannelWithSecretsOut, 201)
def create_channel(json_data: ChannelIn) -> ChannelWithSecretsOut:
    recipient = (
        get_for_account_or_404(Recipient, json_data.recipient_id)
        if json_data.recipient_id
        else None
    )
    raw_address = json_data.address or json_data.url
    try:
        channel = channels.add_channel(json_data.kind, raw_address, recipient, json_data.usage)
    except ServiceError as error:
        if error.field in ("url", "address") and raw_address:
            error.field = "address" if json_data.address else "url"
        raise
    db.session.commit()
    return _serialize_with_secrets(channel)


@channels_blueprint.get("/channels")
@require_permission(Permission.MANAGE)
@channels_blueprint.input(PageQuery, "query")
@channels_blueprint.output(ChannelList)
def list_channels(query_data: PageQuery) -> Page[ChannelOut]:
    page = paginate_query(channels.select_channels(), query_data.page, query_data.limit)
    data = [_serialize_channel(channel) for channel in page.data]
    return Page(data, page.total, query_data.page, query_data.limit)


@channels_blueprint.get("/channels/<int:channel_id>")
@require_permission(Permission.MANAGE)
@channels_blueprint.output(ChannelOut)
def show_channel(channel_id: int) -> ChannelOut:
    return _serialize_channel(get_for_account_or_404(Channel, channel_id))


@channels_blueprint.patch("/channels/<int:channel_id>")
@require_permission(Permission.MANAGE)
@channels_blueprint.input(ChannelUpdate)
@channels_blueprint.output(ChannelOut)
def update_channel(channel_id: int, json_data: ChannelUpdate) -> ChannelOut:
    channel = get_for_account_or_404(Channel, channel_id)
    channels.update_channel(channel, json_data.usage, json_data.paused)
    db.session.commit()
    return _serialize_channel(channel)


@channels_blueprint.delete("/channels/<int:channel_id>")
@require_permission(Permission.MANAGE)
@channels_blueprint.output({}, 204)
def remove_channel(channel_id: int) -> str:
    channels.remove_channel(get_for_account_or_404(Channel, channel_id))
    db.session.commit()
    return ""


@channels_blueprint.post("/channels/<int:channel_id>/code")
@require_permission(Permission.MANAGE)
@channels_blueprint.output(ChannelWithSecretsOut, 202)
def send_verification_code(channel_id: int) -> ChannelWithSecretsOut:
    channel = get_for_account_or_404(Channel, channel_id)
    channels.send_verification_code(channel)
    db.session.commit()
    return _serialize_with_secrets(channel)


@channels_blueprint.post("/channels/<int:channel_id>/verify")
@require_permission(Permission.MANAGE)
@channels_blueprint.input(VerificationCodeIn)
@channels_blueprint.output(ChannelOut)
def verify_channel(channel_id: int, json_data: VerificationCodeIn) -> ChannelOut:
    channel = get_for_account_or_404(Channel, channel_id)
    channels.verify_code(channel, json_data.code)
    db.session.commit()
    return _serialize_channel(channel)


@channels_blueprint.post("/channels/<int:channel_id>/test")
@require_permission(Permission.MANAGE)
@channels_blueprint.output(DeliveryOut, 202)
def send_test_message(channel_id: int) -> Delivery:
    delivery = channels.send_test_message(get_for_account_or_404(Channel, channel_id))
    db.session.commit()
    return delivery


@channels_blueprint.post("/channels/<int:channel_id>/replay")
@require_permission(Permission.MANAGE)
@channels_blueprint.output(ReplayResult, 202)
def replay_deliveries(channel_id: int) -> dict[str, int]:
    replayed = channels.replay_failed_deliveries(get_for_account_or_404(Channel, channel_id))
    db.session.commit()
    return {"replayed": replayed}


@channels_blueprint.get("/channels/<int:channel_id>/deliveries")
@require_permission(Permission.MANAGE)
@channels_blueprint.input(PageQuery, "query")
@channels_blueprint.output(DeliveryList)
def list_deliveries(channel_id: int, query_data: PageQuery) -> Page[Delivery]:
    query = select_for_account(Delivery).where(
        Delivery.channel_id == get_for_account_or_404(Channel, channel_id).id
    )
    return paginate_query(query.order_by(Delivery.id.desc()), query_data.page, query_data.limit)


policy_blueprint = create_api_blueprint("alerts", __name__)


def _validate_local_time(value: time) -> time:
    if value.tzinfo:
        raise ValueError("give a local time with no offset, such as 22:00")
    return value


# JSON Schema's `time` would demand an offset.
LocalTime = Annotated[
    time, AfterValidator(_validate_local_time), Field(json_schema_extra={"format": "local-time"})
]
Weekdays = Annotated[list[Annotated[int, Field(ge=0, le=6)]], Field(description="Monday is 0")]
Minutes = Annotated[int, Field(ge=0, le=recipients.MAX_DELAY_MINUTES)]


class RecipientUpdate(Schema):
    name: Text = Field("", max_length=100)
    language: Text | None = None
    time_zone: Text | None = None
    store_ids: list[Id] | None = Field(None, max_length=1000, description="null is every store")
    categories: list[IncidentCategory] = Field(list(IncidentCategory))
    quiet_from: LocalTime | None = None
    quiet_until: LocalTime | None = None
    quiet_weekdays: Weekdays = Field([])
    wake_for: list[IncidentCategory] = Field(
        [IncidentCategory.SELLING], description="Ignores quiet hours"
    )
    remind_minutes: Minutes = Field(240, description="0 is never")
    escalate_minutes: Minutes = Field(0, description="Notify only if unacknowledged for this long")

    def to_changes(self) -> dict[str, Any]:
        return self.model_dump(exclude_unset=True, by_alias=False)


class RecipientIn(RecipientUpdate):
    name: Text = Field(max_length=100)


class RecipientOut(RecipientIn):
    id: int


class RecipientList(PaginatedList[RecipientOut]):
    pass


class WindowIn(Schema):
    """Give `endsAt` for a one-off window, or `weekdays`, `fromTime` and `untilTime`."""

    store_id: Id | None = None
    note: Text = Field("", max_length=200)
    starts_at: AwareDatetime | None = None
    ends_at: AwareDatetime | None = None
    weekdays: Weekdays = Field([])
    from_time: LocalTime | None = None
    until_time: LocalTime | None = None


class WindowOut(WindowIn):
    id: int


class WindowList(PaginatedList[WindowOut]):
    pass


@policy_blueprint.post("/recipients")
@require_permission(Permission.MANAGE)
@policy_blueprint.input(RecipientIn)
@policy_blueprint.output(RecipientOut, 201)
def create_recipient(json_data: RecipientIn) -> Recipient:
    recipient = recipients.add_recipient(**json_data.to_changes())
    db.session.commit()
    return recipient


@policy_blueprint.get("/recipients")
@require_permission(Permission.MANAGE)
@policy_blueprint.input(PageQuery, "query")
@policy_blueprint.output(RecipientList)
def list_recipients(query_data: PageQuery) -> Page[Recipient]:
    return paginate_query(recipients.select_recipients(), query_data.page, query_data.limit)


@policy_blueprint.get("/recipients/<int:recipient_id>")
@require_permission(Permission.MANAGE)
@policy_blueprint.output(RecipientOut)
def show_recipient(recipient_id: int) -> Recipient:
    return get_for_account_or_404(Recipient, recipient_id)


@policy_blueprint.patch("/recipients/<int:recipient_id>")
@require_permission(Permission.MANAGE)
@policy_blueprint.input(RecipientUpdate)
@policy_blueprint.output(RecipientOut)
def update_recipient(recipient_id: int, json_data: RecipientUpdate) -> Recipient:
    recipient = get_for_account_or_404(Recipient, recipient_id)
    recipients.update_recipient(recipient, **json_data.to_changes())
    db.session.commit()
    return recipient


@policy_blueprint.delete("/recipients/<int:recipient_id>")
@require_permission(Permission.MANAGE)
@policy_blueprint.output({}, 204)
def remove_recipient(recipient_id: int) -> str:
    recipients.remove_recipient(get_for_account_or_404(Recipient, recipient_id))
    db.session.commit()
    return ""


@policy_blueprint.post("/maintenance-windows")
@require_permission(Permission.MANAGE)
@policy_blueprint.input(WindowIn)
@policy_blueprint.output(WindowOut, 201)
def create_window(json_data: WindowIn) -> MaintenanceWindow:
    params, common_arguments = json_data, (json_data.store_id, json_data.note)
    weekly = params.weekdays or params.from_time or params.until_time
    if weekly and not (params.starts_at or params.ends_at):
        window = maintenance.add_weekly_window(
            params.weekdays, params.from_time, params.until_time, *common_arguments
        )
    elif params.ends_at and not weekly:
        window = maintenance.add_one_off_window(params.starts_at, params.ends_at, *common_arguments)
    else:
        raise ServiceError(_("Give either an end, or weekdays and hours."), "ends_at")
    db.session.commit()
    return window


@policy_blueprint.get("/maintenance-windows")
@require_permission(Permission.MANAGE)
@policy_blueprint.input(PageQuery, "query")
@policy_blueprint.output(WindowList)
def list_windows(query_data: PageQuery) -> Page[MaintenanceWindow]:
    return paginate_query(maintenance.select_current_windows(), query_data.page, query_data.limit)


@policy_blueprint.delete("/maintenance-windows/<int:maintenance_window_id>")
@require_permission(Permission.MANAGE)
@policy_blueprint.output({}, 204)
def remove_window(maintenance_window_id: int) -> str:
    maintenance.remove_window(get_for_account_or_404(MaintenanceWindow, maintenance_window_id))
    db.session.commit()
    return ""


class TimelineRowOut(Schema):
    at: datetime
    type: str
    text: str
    evidence: dict[str, Any]
    channel_id: int | None
    channel_kind: str | None
    event: DeliveryEvent | None
    status: DeliveryStatus | None
    reason: str | None


class IncidentWithTimelineOut(IncidentOut):
    timeline: list[TimelineRowOut] = Field([])


# Defined here, and not in `app.incidents.api`, because the timeline includes deliveries.
@policy_blueprint.get("/incidents/<int:incident_id>")
@require_permission(Permission.VIEW_STORE)
@policy_blueprint.output(IncidentWithTimelineOut)
def show_incident(incident_id: int) -> IncidentWithTimelineOut:
    incident = get_for_account_or_404(Incident, incident_id)
    response = IncidentWithTimelineOut.model_validate(incident)
    response.timeline = [TimelineRowOut.model_validate(row) for row in build_timeline(incident)]
    return response
