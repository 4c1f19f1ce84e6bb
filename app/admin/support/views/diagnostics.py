"""Pages that diagnose a missing alert, an incident and a missing order."""

from collections.abc import Callable
from datetime import timedelta

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from app.accounts.models import Account, Store
from app.accounts.permissions import require_staff
from app.admin.support import services
from app.admin.support.dead_letters import select_dead_deliveries
from app.admin.support.diagnostics import orders, queries, settings_history
from app.admin.support.diagnostics.alerts import (
    diagnose_missing_alert,
    explain_incident,
    explain_missing_alert,
)
from app.admin.support.diagnostics.types import Explanation
from app.admin.support.forms import MissingAlertForm, OrderLookupForm
from app.alerts.models import Delivery
from app.alerts.services.recipients import select_recipients
from app.alerts.timeline import build_timeline
from app.core import clock
from app.core.db import count_rows, db
from app.core.i18n import get_time_zone, override_locale
from app.core.tenancy import get_for_account_or_404
from app.incidents.models import Incident, IncidentCategory, IncidentEventType

blueprint = Blueprint(
    "support_diagnostics", __name__, url_prefix="/admin/accounts/<int:account_id>"
)


@blueprint.get("/no-alert")
@require_staff()
def show_missing_alert_diagnosis(account_id: int) -> ResponseReturnValue:
    account = services.open_account(account_id)
    services.record_page_view(lambda: _("Looked into a missing alert"))
    now = clock.now().astimezone(get_time_zone())
    arguments = request.args if request.args.keys() - {"shop"} else None
    form = MissingAlertForm(arguments, day=now.date(), time=now.time())
    form.set_choices(db.session.scalars(select_recipients()))
    context = _build_missing_alert_context(account, form) if arguments and form.validate() else {}
    page = render_template(
        "admin/support/missing_alert_diagnosis.html", account=account, form=form, **context
    )
    return page, form.status


@blueprint.get("/incidents/<int:incident_id>")
@require_staff()
def show_incident_diagnosis(account_id: int, incident_id: int) -> str:
    account = services.open_account(account_id)
    incident = get_for_account_or_404(Incident, incident_id)
    services.record_page_view(lambda: _("Looked into incident %(id)d", id=incident_id), incident_id)
    [snapshot] = queries.load_incident_snapshots([incident])
    timeline, at = build_timeline(incident), incident.opened_at
    history = settings_history.load_monitor_history(incident.monitor_id)
    monitor = queries.build_monitor_snapshot(history, at) if history else None
    failure_count = sum(
        entry.type == IncidentEventType.CHECK_FAILED and entry.at <= at for entry in timeline
    )
    return render_template(
        "admin/support/incident_diagnosis.html",
        account=account,
        incident=incident,
        timeline=timeline,
        at=at,
        settings=settings_history.list_settings_at([history], incident.store_id, at),
        dead_delivery_count=count_rows(
            select_dead_deliveries().where(Delivery.incident_id == incident.id)
        ),
        **_build_explanation_context(
            account, lambda: explain_incident(snapshot, monitor, failure_count)
        ),
    )


@blueprint.get("/order")
@require_staff()
def show_order_diagnosis(account_id: int) -> ResponseReturnValue:
    account, form = services.open_account(account_id), OrderLookupForm(request.args)
    services.record_page_view(lambda: _("Looked for an order"))
    context: dict[str, object] = {}
    if form.validate() and form.number.data:
        trace = orders.trace_order(form.number.data)
        context = _build_explanation_context(account, lambda: orders.explain_order(trace)) | {
            "trace": trace
        }
    page = render_template(
        "admin/support/order_diagnosis.html", account=account, form=form, **context
    )
    return page, form.status


def _build_missing_alert_context(account: Account, form: MissingAlertForm) -> dict[str, object]:
    store = get_for_account_or_404(Store, form.store_id.data)
    margin = timedelta(minutes=form.margin.data)
    category, recipient_id = IncidentCategory(form.category.data), form.recipient_id.data or None
    inputs, histories = queries.load_diagnosis_input(
        store, category, form.target_time, margin, recipient_id
    )
    incident = diagnose_missing_alert(inputs).incident
    at = incident.opened_at if incident else inputs.target_time
    context = {
        "inputs": inputs,
        "at": at,
        "settings": settings_history.list_settings_at(histories, store.id, at),
    }
    return context | _build_explanation_context(account, lambda: explain_missing_alert(inputs))


def _build_explanation_context(
    account: Account, explain: Callable[[], Explanation]
) -> dict[str, object]:
    """Call `explain` in the staff user's locale, and in the owner's for the customer message."""
    owner_language = services.get_owner_language(account)
    with override_locale(owner_language):
        customer_message = "\n\n".join([_("Hello!"), *filter(None, explain().paragraphs)])
    return {
        "explanation": explain(),
        "customer_message": customer_message,
        "owner_language": owner_language,
    }
