"""Pages for channels, recipients, maintenance and signed links, and providers' callbacks."""

from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from flask import (
    Blueprint,
    Response,
    abort,
    current_app,
    flash,
    redirect,
    render_template,
    request,
    url_for,
)
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from app.accounts.models import Role
from app.accounts.permissions import (
    Permission,
    callback,
    get_current_account,
    get_viewer,
    public,
    require_permission,
)
from app.accounts.store_choices import query_store_names
from app.alerts import forms, messages
from app.alerts.channels.base import ChannelKind, InvalidSignatureError
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.forms import ChannelForm, NewChannelForm, RecipientForm, VerificationCodeForm
from app.alerts.messages import describe_recipient, describe_window
from app.alerts.models import Channel, ChannelUsage, Delivery, MaintenanceWindow, Recipient
from app.alerts.outbox.channel_health import count_monthly_usage, get_monthly_quota, is_dependable
from app.alerts.outbox.deliveries import IS_DEAD_LETTER
from app.alerts.outbox.receipts import apply_receipts
from app.alerts.rendering import build_receipt_url, get_recipient_locale
from app.alerts.services import channels, maintenance, recipients
from app.alerts.services.recipients import select_recipients
from app.alerts.signed_links import (
    LinkType,
    authenticate_link,
    build_view_link,
    list_delivery_incidents,
)
from app.alerts.timeline import list_recent_deliveries
from app.alerts.vapid_keys import get_or_create_public_key
from app.core import clock
from app.core.db import db
from app.core.errors import ServiceError
from app.core.i18n import set_locale
from app.core.tenancy import get_for_account_or_404, select_for_account
from app.core.ui import redirect_page
from app.incidents.models import Incident, IncidentCategory
from app.incidents.queries import build_public_timeline
from app.incidents.services import acknowledge_incidents, snooze_incidents
from app.incidents.views import add_noindex_header, require_active_account

channels_blueprint = Blueprint("channels", __name__, url_prefix="/channels")

RECENT_DELIVERY_COUNT = 10


@channels_blueprint.get("")
@require_permission(Permission.MANAGE)
def list_channels() -> ResponseReturnValue:
    account, now = get_current_account(), clock.now()
    recipients = db.session.scalars(select_recipients()).all()
    all_channels = db.session.scalars(channels.select_channels()).all()
    quotas = {
        name: get_monthly_quota(account, name)
        for name in CHANNEL_KINDS.keys() & {c.kind for c in all_channels}
    }
    return render_template(
        "alerts/channels.html",
        recipients=recipients,
        webhooks=[channel for channel in all_channels if channel.recipient_id is None],
        reachable=any(is_dependable(channel, account, now) for channel in all_channels),
        quota_usage=[
            (CHANNEL_KINDS[name], count_monthly_usage(account, name, now), quota)
            for name, quota in sorted(quotas.items())
            if quota
        ],
        kinds=CHANNEL_KINDS,
        describe=describe_recipient,
    )


@channels_blueprint.get("/choose")
@require_permission(Permission.MANAGE)
def choose_kind() -> ResponseReturnValue:
    offers = [(kind, _get_unavailable_reason(name)) for name, kind in CHANNEL_KINDS.items()]
    offers.sort(key=lambda offer: offer[1] is not None)
    return render_template("alerts/choose.html", offers=offers)


@channels_blueprint.route("/new", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def create_channel() -> ResponseReturnValue:
    name = request.args.get("kind", "")
    if _get_unavailable_reason(name):
        return redirect(url_for(".choose_kind"))
    if setup_endpoint := CHANNEL_KINDS[name].setup_endpoint:
        return redirect_page(url_for(setup_endpoint))
    form = NewChannelForm(CHANNEL_KINDS[name], request.args.get("recipient", type=int))
    if form.validate_on_submit():
        params = form.data
        recipient = (
            get_for_account_or_404(Recipient, params["recipient"])
            if params.get("recipient")
            else None
        )
        with form.catch_service_errors():
            usage = ChannelUsage(params.get("usage", ChannelUsage.ALWAYS))
            channel = channels.add_channel(name, params.get("address"), recipient, usage)
            return _commit_and_show_channel(
                channel, _("Channel added.") if channel.verified_at else None
            )
    page = render_template(
        "alerts/form.html",
        form=form,
        title=CHANNEL_KINDS[name].label,
        hint=CHANNEL_KINDS[name].hint,
    )
    return page, form.status


@channels_blueprint.route("/device", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def add_device() -> ResponseReturnValue:
    form = forms.DeviceForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            channel = channels.add_device(form.address.data or "")
            with suppress(channels.SendLimitError):
                channels.send_test_message(channel)
            return _commit_and_show_channel(channel, _("Notifications are on for this device."))
    public_key = get_or_create_public_key()
    db.session.commit()
    page = render_template(
        "alerts/device.html",
        form=form,
        public_key=public_key,
        has_expired_device=db.session.scalar(channels.select_expired_channels().exists().select()),
    )
    return page, form.status


@channels_blueprint.get("/<int:channel_id>")
@require_permission(Permission.MANAGE)
def show_channel(channel_id: int) -> ResponseReturnValue:
    return _render_channel_page(get_for_account_or_404(Channel, channel_id), VerificationCodeForm())


@channels_blueprint.get("/<int:channel_id>/activity")
@require_permission(Permission.MANAGE)
def show_activity(channel_id: int) -> ResponseReturnValue:
    channel = get_for_account_or_404(Channel, channel_id)
    # The chat was started since the page loaded, so the whole page is stale.
    if channel.verified_at and request.args.get("was_verified") == "0":
        return redirect_page(url_for(".show_channel", channel_id=channel_id))
    return render_template("alerts/_activity.html", **_build_activity_context(channel))


@channels_blueprint.post("/<int:channel_id>/verify")
@require_permission(Permission.MANAGE)
def verify_channel(channel_id: int) -> ResponseReturnValue:
    channel, form = get_for_account_or_404(Channel, channel_id), VerificationCodeForm()
    if form.validate():
        with form.catch_service_errors():
            channels.verify_code(channel, form.code.data or "")
            return _commit_and_show_channel(
                channel,
                _("Confirmed. Alerts will arrive here.")
                if CHANNEL_KINDS[channel.kind].can_deliver()
                else None,
            )
    return _render_channel_page(channel, form), form.status


@channels_blueprint.post("/<int:channel_id>/code")
@require_permission(Permission.MANAGE)
def send_verification_code(channel_id: int) -> ResponseReturnValue:
    return _run_channel_action(channel_id, channels.send_verification_code)


@channels_blueprint.post("/<int:channel_id>/test")
@require_permission(Permission.MANAGE)
def send_test_message(channel_id: int) -> ResponseReturnValue:
    return _run_channel_action(channel_id, channels.send_test_message)


@channels_blueprint.post("/<int:channel_id>/seen")
@require_permission(Permission.MANAGE)
def confirm_test_arrival(channel_id: int) -> ResponseReturnValue:
    return _run_channel_action(channel_id, channels.confirm_test_arrival)


@channels_blueprint.post("/<int:channel_id>/replay")
@require_permission(Permission.MANAGE)
def replay_deliveries(channel_id: int) -> ResponseReturnValue:
    return _run_channel_action(channel_id, channels.replay_failed_deliveries)


@channels_blueprint.post("/<int:channel_id>")
@require_permission(Permission.MANAGE)
def update_channel(channel_id: int) -> ResponseReturnValue:
    channel, form = get_for_account_or_404(Channel, channel_id), ChannelForm()
    usage = ChannelUsage(form.usage.data) if form.validate() else None
    channels.update_channel(channel, usage, form.paused.data)
    return _commit_and_show_channel(channel, _("Saved."))


@channels_blueprint.post("/<int:channel_id>/remove")
@require_permission(Permission.MANAGE)
def remove_channel(channel_id: int) -> ResponseReturnValue:
    channels.remove_channel(get_for_account_or_404(Channel, channel_id))
    db.session.commit()
    flash(_("The channel was removed."))
    return redirect_page(url_for(".list_channels"))


def _get_unavailable_reason(kind: str) -> str | None:
    try:
        channels.require_available_kind(kind)
    except ServiceError as error:
        return error.message
    return None


def _run_channel_action(
    channel_id: int, action: Callable[[Channel], object]
) -> ResponseReturnValue:
    """Run `action` on the channel and redirect to its page, which lists the new delivery."""
    channel = get_for_account_or_404(Channel, channel_id)
    try:
        action(channel)
    except ServiceError as error:
        db.session.rollback()
        flash(error.message, "error")
    return _commit_and_show_channel(channel, None)


def _commit_and_show_channel(channel: Channel, message: str | None) -> ResponseReturnValue:
    db.session.commit()
    if message:
        flash(message)
    return redirect_page(url_for(".show_channel", channel_id=channel.id))


def _render_channel_page(channel: Channel, code_form: VerificationCodeForm) -> str:
    form = ChannelForm(formdata=None, obj=channel)
    if channel.recipient_id is None:
        del form.usage
    links = [channels.get_start_link(channel, group) for group in (False, True)]
    return render_template(
        "alerts/channel.html",
        form=form,
        code_form=code_form,
        start_links=links if links[0] and not get_viewer().is_support else None,
        **_build_activity_context(channel),
    )


def _build_activity_context(channel: Channel) -> dict[str, object]:
    channel_deliveries = select_for_account(Delivery).where(Delivery.channel_id == channel.id)
    rows = list_recent_deliveries(
        channel_deliveries.where(Delivery.reason.is_distinct_from("scheduled")),
        RECENT_DELIVERY_COUNT,
    )
    deliveries = [delivery for delivery, _at in rows]
    incident_query = select_for_account(Incident).where(
        Incident.id.in_({delivery.incident_id for delivery in deliveries})
    )
    return {
        "channel": channel,
        "kind": CHANNEL_KINDS[channel.kind],
        "has_sent_test": channels.has_sent_test(channel),
        "deliveries": rows,
        "titles": {incident.id: incident.title for incident in db.session.scalars(incident_query)},
        "is_pending": channel.verified_at is None
        or any(delivery.due_at for delivery in deliveries),
        "has_dead_letters": db.session.scalar(
            channel_deliveries.where(IS_DEAD_LETTER).exists().select()
        ),
        "events": messages.EVENT_LABELS,
        "describe_status": messages.describe_status,
        "format_reason": messages.format_reason,
        "get_error_advice": messages.get_error_advice,
    }


recipients_blueprint = Blueprint("recipients", __name__, url_prefix="/recipients")


@recipients_blueprint.route("/new", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def create_recipient() -> ResponseReturnValue:
    form = RecipientForm(
        categories=list(IncidentCategory), wake_for=[IncidentCategory.SELLING], remind_minutes=240
    )
    if form.validate_on_submit():
        with form.catch_service_errors():
            recipient = recipients.add_recipient(**form.policy)
            db.session.commit()
            return redirect_page(url_for("channels.choose_kind", recipient=recipient.id))
    return render_template("alerts/recipient.html", form=form, recipient=None), form.status


@recipients_blueprint.route("/<int:recipient_id>", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def edit_recipient(recipient_id: int) -> ResponseReturnValue:
    recipient = get_for_account_or_404(Recipient, recipient_id)
    form = RecipientForm(obj=recipient)
    if form.validate_on_submit():
        with form.catch_service_errors():
            recipients.update_recipient(recipient, **form.policy)
            return _commit_and_list_channels()
    return render_template("alerts/recipient.html", form=form, recipient=recipient), form.status


@recipients_blueprint.post("/<int:recipient_id>/remove")
@require_permission(Permission.MANAGE)
def remove_recipient(recipient_id: int) -> ResponseReturnValue:
    recipients.remove_recipient(get_for_account_or_404(Recipient, recipient_id))
    return _commit_and_list_channels()


def _commit_and_list_channels() -> ResponseReturnValue:
    db.session.commit()
    flash(_("Saved."))
    return redirect_page(url_for("channels.list_channels"))


maintenance_blueprint = Blueprint("maintenance", __name__, url_prefix="/maintenance")

_WINDOW_FORMS = {
    "now": forms.MaintenanceNowForm,
    "once": forms.MaintenanceOnceForm,
    "weekly": forms.MaintenanceWeeklyForm,
}


@maintenance_blueprint.route("", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def manage_windows() -> ResponseReturnValue:
    when = request.args["when"] if request.args.get("when") in _WINDOW_FORMS else "now"
    form = _WINDOW_FORMS[when]()
    if form.validate_on_submit():
        with form.catch_service_errors():
            _add_window_from_form(when, form.data)
            return _commit_and_list_windows()
    windows = db.session.scalars(maintenance.select_current_windows()).all()
    page = render_template(
        "alerts/maintenance.html",
        form=form,
        when=when,
        windows=[(window, maintenance.get_active_window_end(window)) for window in windows],
        stores=query_store_names(window.store_id for window in windows),
        describe=describe_window,
    )
    return page, form.status


@maintenance_blueprint.post("/<int:maintenance_window_id>/remove")
@require_permission(Permission.MANAGE)
def remove_window(maintenance_window_id: int) -> ResponseReturnValue:
    maintenance.remove_window(get_for_account_or_404(MaintenanceWindow, maintenance_window_id))
    return _commit_and_list_windows()


def _add_window_from_form(when: str, params: dict[str, Any]) -> None:
    common_arguments = params["store_id"] or None, params["note"] or ""
    if when == "weekly":
        maintenance.add_weekly_window(
            params["weekdays"], params["from_time"], params["until_time"], *common_arguments
        )
    elif when == "once":
        maintenance.add_one_off_window(params["starts_at"], params["ends_at"], *common_arguments)
    else:
        maintenance.add_one_off_window(
            None, clock.now() + timedelta(minutes=params["minutes"]), *common_arguments
        )


def _commit_and_list_windows() -> ResponseReturnValue:
    db.session.commit()
    flash(_("Saved."))
    return redirect_page(url_for(".manage_windows"))


callbacks_blueprint = Blueprint("alert_callbacks", __name__, url_prefix="/callbacks")


@callbacks_blueprint.errorhandler(InvalidSignatureError)
def reject_invalid_signature(error: InvalidSignatureError) -> Response:
    return Response(status=403)


def _build_kind_placeholder(has_capability: Callable[[ChannelKind], object]) -> str:
    """Return a URL rule placeholder that matches the kinds for which `has_capability` is true."""
    names = (kind.name for kind in CHANNEL_KINDS.values() if has_capability(kind))
    return f"<any({', '.join(names)}):kind>"


@callbacks_blueprint.post("/receipts/" + _build_kind_placeholder(lambda kind: kind.parse_receipts))
@callback
def receive_receipts(kind: str) -> Response:
    parse_receipts = CHANNEL_KINDS[kind].parse_receipts or abort(404)
    apply_receipts(kind, parse_receipts(request, build_receipt_url(kind)))
    _verify_started_chats(kind)
    return Response(status=200)


@callbacks_blueprint.get("/receipts/" + _build_kind_placeholder(lambda kind: kind.verify_challenge))
@callback
def verify_receipt_url(kind: str) -> Response:
    verify_challenge = CHANNEL_KINDS[kind].verify_challenge or abort(404)
    return Response(verify_challenge(request), mimetype="text/plain")


@callbacks_blueprint.post("/" + _build_kind_placeholder(lambda kind: kind.start_link))
@callback
def receive_start_command(kind: str) -> Response:
    _verify_started_chats(kind)
    return Response(status=200)


def _verify_started_chats(kind: str) -> None:
    start_link = CHANNEL_KINDS[kind].start_link
    for command in start_link.parse_commands(request) if start_link else ():
        channels.verify_started_chat(kind, command)
        db.session.commit()


service_worker_blueprint = Blueprint("service_worker", __name__)


@service_worker_blueprint.get("/service-worker.js")
@public
def get_service_worker() -> Response:
    """Serve the script from the root, because its path limits its scope."""
    return current_app.send_static_file("service-worker.js")


links_blueprint = Blueprint("alert_links", __name__)
links_blueprint.after_request(add_noindex_header)


@links_blueprint.get("/a/<token>")
@public
def show_alert(token: str) -> ResponseReturnValue:
    """Show the incidents of a message. A GET changes nothing, as link previews fetch it."""
    delivery, _recipient = _authenticate_recipient(token)
    return _render_incidents(delivery, token=token, view_link=build_view_link(delivery))


@links_blueprint.get("/v/<token>")
@public
def show_forwarded_alert(token: str) -> ResponseReturnValue:
    delivery, _recipient = _authenticate_recipient(token, LinkType.VIEW)
    return _render_incidents(delivery)


def _render_incidents(delivery: Delivery, **context: str) -> str:
    first, *others = sorted(list_delivery_incidents(delivery), key=_get_severity_sort_key)
    lines = build_public_timeline(first)
    return render_template(
        "incidents/linked.html", incident=first, others=others, lines=lines, **context
    )


# The signed token replaces the CSRF token, since an email app's browser may keep no cookies.
@links_blueprint.post("/a/<token>")
@callback
def submit_alert_action(token: str) -> ResponseReturnValue:
    delivery, recipient = _authenticate_recipient(token)
    incidents = list_delivery_incidents(delivery)
    if "minutes" in request.form:
        snooze_incidents(incidents, recipient.name, request.form.get("minutes", 0, type=int))
        flash(_("Snoozed. We will remind you if it is still open."))
    elif "acknowledge" in request.form:
        acknowledge_incidents(incidents, recipient.name)
        flash(_("Noted. We will tell you when it is resolved."))
    db.session.commit()
    return redirect_page(url_for(".show_alert", token=token))


def _authenticate_recipient(
    token: str, link_type: LinkType = LinkType.ALERT
) -> tuple[Delivery, Recipient]:
    delivery = authenticate_link(token, link_type) or abort(404)
    recipient = (delivery.channel and delivery.channel.recipient) or abort(404)
    require_active_account()
    if recipient.membership and recipient.membership.role == Role.PACKER:
        abort(404)  # the message predates the role change
    set_locale(*get_recipient_locale(recipient, get_current_account()))
    return delivery, recipient


def _get_severity_sort_key(incident: Incident) -> tuple[bool, int]:
    return incident.resolved_at is not None, -incident.outage.severity
