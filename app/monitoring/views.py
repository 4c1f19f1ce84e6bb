"""The pages that list, show, create and edit monitors."""

from collections.abc import Callable
from datetime import timedelta

from flask import Blueprint, abort, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from wtforms import SelectChoice

from app.accounts.models import Store
from app.accounts.permissions import Permission, get_current_plan, require_permission
from app.accounts.store_choices import query_store_choices
from app.core import clock
from app.core.db import MAX_ID, db
from app.core.pagination import get_requested_page
from app.core.tenancy import get_for_account_or_404, select_for_account
from app.core.text import to_single_line
from app.core.ui import is_htmx_request, redirect_page, render_page_or_fragment
from app.incidents.models import Incident
from app.monitoring import queries, services
from app.monitoring.forms import build_monitor_form
from app.monitoring.history import charts
from app.monitoring.kinds.registry import KINDS, get_default_kind_name
from app.monitoring.models import Monitor
from app.monitoring.summary import STATUS_LABELS, summarize_monitor
from app.monitoring.validation import get_kind, get_min_interval

blueprint = Blueprint("monitors", __name__, url_prefix="/monitors")
blueprint.add_app_template_global(summarize_monitor, "summarize_monitor")
blueprint.add_app_template_global(services.can_accept_change)
blueprint.add_app_template_filter(charts.format_uptime, "uptime")
blueprint.add_app_template_filter(charts.format_milliseconds, "milliseconds")


@blueprint.get("")
@require_permission(Permission.VIEW_STORE)
def list_monitors() -> ResponseReturnValue:
    now, group = clock.now(), request.args.get("status")
    group = group if group in queries.STATUS_GROUPS else None
    filters = queries.MonitorFilters(
        to_single_line(request.args.get("q", ""), 200), _get_requested_store_id()
    )
    counts = queries.count_monitors_by_group(filters, now)
    page = queries.paginate_by_severity(
        filters, counts, group, get_requested_page(), now, by_store=True
    )
    return render_page_or_fragment(
        "monitoring/index.html",
        "monitoring/_list.html",
        page=page,
        counts=counts,
        group=group,
        filters=filters,
        labels=STATUS_LABELS,
        monitors_by_store=queries.group_by_store(page.data),
        uptimes=charts.query_recent_uptime(page.data, now),
    )


@blueprint.get("/<int:monitor_id>")
@require_permission(Permission.VIEW_STORE)
def show_monitor(monitor_id: int) -> ResponseReturnValue:
    return _render_monitor_page(get_for_account_or_404(Monitor, monitor_id))


@blueprint.route("/new", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def create_monitor() -> ResponseReturnValue:
    kind = KINDS.get(request.args.get("kind", get_default_kind_name())) or abort(404)
    requested_id = _get_requested_store_id()
    store_choices = query_store_choices([requested_id, request.form.get("store_id", type=int)])
    names = store_choices.names
    store_id = requested_id if requested_id in names else next(iter(names), None)
    form = build_monitor_form(kind, get_current_plan(), store_id=store_id)
    form.store_id.choices = [SelectChoice(str(id_), name) for id_, name in names.items()]
    if form.validate_on_submit():
        with form.catch_service_errors():
            store = get_for_account_or_404(Store, form.store_id.data)
            draft = services.build_monitor(store, kind.name, form.get_settings())
            services.add_monitors([draft])
            db.session.commit()
            return redirect_page(url_for(".show_monitor", monitor_id=draft.id))
    page = render_template(
        "monitoring/new.html", form=form, kinds=KINDS, store_choices=store_choices
    )
    return page, form.status


@blueprint.route("/<int:monitor_id>/edit", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def edit_monitor(monitor_id: int) -> ResponseReturnValue:
    monitor = get_for_account_or_404(Monitor, monitor_id)
    form = build_monitor_form(KINDS[monitor.kind], get_current_plan(), monitor)
    if form.validate_on_submit():
        with form.catch_service_errors():
            services.update_monitor(monitor, **form.get_settings())
            db.session.commit()
            flash(_("Saved."))
            return redirect_page(url_for(".show_monitor", monitor_id=monitor.id))
    return render_template("monitoring/edit.html", form=form, monitor=monitor), form.status


@blueprint.post("/<int:monitor_id>/check")
@require_permission(Permission.MANAGE)
def request_check(monitor_id: int) -> ResponseReturnValue:
    return _apply_action(services.request_check, monitor_id)


@blueprint.post("/stores/<int:store_id>/check")
@require_permission(Permission.MANAGE)
def request_store_checks(store_id: int) -> ResponseReturnValue:
    store = get_for_account_or_404(Store, store_id)
    _commit_check_requests(services.request_store_checks(store.id))
    return redirect_page(url_for(".list_monitors", store_id=store.id))


@blueprint.post("/incidents/<int:incident_id>/check")
@require_permission(Permission.MANAGE)
def request_incident_checks(incident_id: int) -> ResponseReturnValue:
    incident = get_for_account_or_404(Incident, incident_id)
    _commit_check_requests(services.request_incident_checks(incident))
    return redirect_page(url_for("incidents.show_incident", incident_id=incident_id))


def _commit_check_requests(monitor_count: int) -> None:
    db.session.commit()
    if monitor_count:
        flash(_("We are checking now. The result appears here in a moment."), "info")
    else:
        flash(_("No active monitor can check this. Add or resume one."), "error")


@blueprint.post("/<int:monitor_id>/pause")
@require_permission(Permission.MANAGE)
def pause_monitor(monitor_id: int) -> ResponseReturnValue:
    return _apply_action(services.pause_monitor, monitor_id)


@blueprint.post("/<int:monitor_id>/resume")
@require_permission(Permission.MANAGE)
def resume_monitor(monitor_id: int) -> ResponseReturnValue:
    return _apply_action(services.resume_monitor, monitor_id)


@blueprint.post("/<int:monitor_id>/accept-change")
@require_permission(Permission.MANAGE)
def accept_change(monitor_id: int) -> ResponseReturnValue:
    monitor = get_for_account_or_404(Monitor, monitor_id)
    if services.can_accept_change(monitor):
        services.accept_change(monitor)
        db.session.commit()
        flash(_("Understood. From now on we compare with how it is today."))
    return redirect_page(url_for(".show_monitor", monitor_id=monitor.id))


@blueprint.post("/<int:monitor_id>/delete")
@require_permission(Permission.MANAGE)
def delete_monitor(monitor_id: int) -> ResponseReturnValue:
    services.delete_monitor(get_for_account_or_404(Monitor, monitor_id))
    db.session.commit()
    flash(_("Monitor deleted."))
    return redirect_page(url_for(".list_monitors"))


def _apply_action(action: Callable[[Monitor], None], monitor_id: int) -> ResponseReturnValue:
    monitor = get_for_account_or_404(Monitor, monitor_id)
    action(monitor)
    db.session.commit()
    return (
        _render_monitor_page(monitor)
        if is_htmx_request()
        else redirect_page(url_for(".show_monitor", monitor_id=monitor.id))
    )


def _render_monitor_page(monitor: Monitor) -> str:
    now, plan, due_at = clock.now(), get_current_plan(), monitor.state.due_at
    latest = select_for_account(Incident).where(Incident.monitor_id == monitor.id)
    interval = max(monitor.interval_seconds, get_min_interval(get_kind(monitor.kind), plan))
    return render_page_or_fragment(
        "monitoring/show.html",
        "monitoring/_monitor.html",
        monitor=monitor,
        kind=KINDS[monitor.kind],
        store=db.session.get_one(Store, monitor.store_id),
        history=charts.MonitorHistory(monitor, now, plan.history_days),
        incidents=db.session.scalars(latest.order_by(Incident.opened_at.desc()).limit(5)).all(),
        interval=timedelta(seconds=interval),
        checking=due_at is not None and now - timedelta(minutes=1) < due_at <= now,
    )


def _get_requested_store_id() -> int | None:
    store_id = request.args.get("store_id", type=int)
    return None if store_id is None else min(max(store_id, 0), MAX_ID)
