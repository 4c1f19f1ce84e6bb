"""The staff page of one account, and its actions."""

from collections.abc import Callable

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_babel import ngettext
from sqlalchemy import ColumnElement

from app.accounts import audit
from app.accounts.email_queue import describe_unsent_email
from app.accounts.models import Membership
from app.accounts.permissions import get_current_user, require_staff
from app.accounts.team import ROLE_NAMES
from app.admin.support import account_overview, services
from app.admin.support.dead_letters import (
    format_order_cause,
    replay_deliveries,
    select_dead_deliveries,
)
from app.alerts import messages
from app.alerts.models import Channel, Delivery
from app.connections.models import Connection
from app.core.db import db
from app.core.errors import ServiceError
from app.core.pagination import get_requested_page, paginate_query
from app.core.tenancy import get_for_account_or_404
from app.core.text import sanitize_text
from app.incidents.models import Incident
from app.monitoring.summary import summarize_monitor
from app.orders.sync import services as sync

blueprint = Blueprint("support_account", __name__, url_prefix="/admin/accounts/<int:account_id>")
# The Jinja global `support_helpers`. Imported macros cannot read a template's context.
TEMPLATE_HELPERS = {
    "plans": services.PLAN_NAMES,
    "roles": ROLE_NAMES,
    "alerts": messages,
    "summarize_monitor": summarize_monitor,
    "format_order_cause": format_order_cause,
}


@blueprint.get("")
@require_staff()
def show_account(account_id: int) -> str:
    account = services.open_account(account_id)
    services.record_page_view(lambda: _("Looked at the account"))
    return render_template(
        "admin/support/account.html",
        account=account,
        **account_overview.load_account_overview(account),
    )


@blueprint.get("/log")
@require_staff()
def show_audit_log(account_id: int) -> str:
    account = services.open_account(account_id)
    services.record_page_view(lambda: _("Looked at the activity log"))
    page = paginate_query(audit.select_entries(), get_requested_page())
    return render_template("admin/support/audit_log.html", account=account, page=page)


@blueprint.post("/notes")
@require_staff()
def add_note(account_id: int) -> ResponseReturnValue:
    return _run_action(
        account_id,
        lambda: services.add_note(get_current_user(), _get_form_value("text")),
        _("Saved."),
    )


@blueprint.post("/view")
@require_staff()
def impersonate_account(account_id: int) -> ResponseReturnValue:
    def perform_action() -> None:
        services.impersonate_account(get_current_user(), _get_form_value("reason"))

    return _run_action(
        account_id, perform_action, None, next_url=url_for("home.redirect_to_start_page")
    )


@blueprint.post("/plan")
@require_staff()
def change_plan(account_id: int) -> ResponseReturnValue:
    return _run_action(
        account_id,
        lambda: services.change_plan(get_current_user(), _get_form_value("plan")),
        _("Saved."),
    )


@blueprint.post("/suspend")
@require_staff()
def suspend_account(account_id: int) -> ResponseReturnValue:
    success_message = _("Suspended. We no longer watch its shops or read its orders.")
    return _run_action(
        account_id,
        lambda: services.suspend_account(get_current_user(), _get_form_value("reason")),
        success_message,
    )


@blueprint.post("/restore")
@require_staff()
def restore_account(account_id: int) -> ResponseReturnValue:
    return _run_action(
        account_id,
        lambda: services.restore_account(get_current_user()),
        _("The suspension is lifted."),
    )


@blueprint.post("/members/<int:membership_id>/reset")
@require_staff()
def send_password_reset(account_id: int, membership_id: int) -> ResponseReturnValue:
    def perform_action() -> None:
        services.send_password_reset(get_for_account_or_404(Membership, membership_id))

    return _run_action(
        account_id,
        perform_action,
        describe_unsent_email() or _("The link is on its way to that person's email."),
    )


@blueprint.post("/members/<int:membership_id>/confirmation")
@require_staff()
def resend_verification_email(account_id: int, membership_id: int) -> ResponseReturnValue:
    def perform_action() -> None:
        services.resend_verification_email(get_for_account_or_404(Membership, membership_id))

    return _run_action(
        account_id,
        perform_action,
        describe_unsent_email() or _("The link is on its way to that person's email."),
    )


@blueprint.post("/channels/<int:channel_id>/test")
@require_staff()
def send_test_message(account_id: int, channel_id: int) -> ResponseReturnValue:
    success_message = _("The test is in the queue. See how it went under Latest messages.")
    return _run_action(
        account_id,
        lambda: services.send_test_message(get_for_account_or_404(Channel, channel_id)),
        success_message,
    )


@blueprint.post("/channels/<int:channel_id>/resend")
@require_staff()
def replay_channel_deliveries(account_id: int, channel_id: int) -> ResponseReturnValue:
    def perform_action() -> None:
        _replay_matching_deliveries(
            Delivery.channel_id == get_for_account_or_404(Channel, channel_id).id
        )

    return _run_action(account_id, perform_action, None)


@blueprint.post("/incidents/<int:incident_id>/resend")
@require_staff()
def replay_incident_deliveries(account_id: int, incident_id: int) -> ResponseReturnValue:
    def perform_action() -> None:
        _replay_matching_deliveries(
            Delivery.incident_id == get_for_account_or_404(Incident, incident_id).id
        )

    diagnosis_url = url_for(
        "support_diagnostics.show_incident_diagnosis",
        account_id=account_id,
        incident_id=incident_id,
    )
    return _run_action(account_id, perform_action, None, next_url=diagnosis_url)


@blueprint.post("/connections/<int:connection_id>/resync")
@require_staff()
def resync_connection(account_id: int, connection_id: int) -> ResponseReturnValue:
    def perform_action() -> None:
        services.require_active_account()
        sync.resync_connection(get_for_account_or_404(Connection, connection_id))

    return _run_action(account_id, perform_action, _("We are reading its orders again."))


def _run_action(
    account_id: int, action: Callable[[], object], success_message: str | None, next_url: str = ""
) -> ResponseReturnValue:
    """Commit `action` together with its audit entry, flash the result, and redirect."""
    services.open_account(account_id)
    try:
        action()
    except ServiceError as error:
        db.session.rollback()
        success_message, next_url = None, ""
        flash(error.message, "error")
    db.session.commit()
    if success_message:
        flash(success_message)
    return redirect(next_url or url_for(".show_account", account_id=account_id))


def _replay_matching_deliveries(delivery_filter: ColumnElement[bool]) -> None:
    services.require_active_account()
    replayed_count = replay_deliveries(select_dead_deliveries().where(delivery_filter))
    flash(
        ngettext(
            "%(num)d message is queued again.", "%(num)d messages are queued again.", replayed_count
        )
    )


def _get_form_value(name: str) -> str:
    return sanitize_text(request.form.get(name, "")).replace("\r\n", "\n").strip()
