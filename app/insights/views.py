"""Pages: Today, stock risks, sales anomalies, preferences and status pages."""

from datetime import datetime, timedelta

from babel.dates import format_skeleton
from flask import Blueprint, Response, abort, flash, g, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from flask_babel import ngettext

from app.accounts.models import Store
from app.accounts.permissions import (
    Permission,
    get_current_account,
    get_viewer,
    public,
    require_permission,
)
from app.accounts.services import get_time_zone_labels
from app.accounts.stores import STORE_PAGE_SIZE, select_stores
from app.core import clock
from app.core.db import db
from app.core.errors import ServiceError
from app.core.i18n import get_language, get_time_zone, set_locale
from app.core.pagination import get_requested_page, paginate_query, paginate_sequence
from app.core.tenancy import get_for_account_or_404, select_for_account, set_account_scope
from app.core.ui import redirect_page, render_page_or_fragment
from app.core.urls import build_absolute_url
from app.insights import status_pages, stock
from app.insights.forms import PreferencesForm, StatusNoteForm
from app.insights.models import NoteKind, StatusNote, StatusPage
from app.insights.sales_anomalies import seasonality
from app.insights.sales_anomalies.detector import SourceActivity, compute_threshold
from app.insights.sales_anomalies.sources import load_detector_inputs, query_open_anomaly_incidents
from app.insights.services import (
    get_channel_zone,
    get_preferences,
    get_report_channel,
    update_preferences,
)
from app.insights.status_pages import HISTORY_DAYS, NOTE_STYLES, StatusBoard, find_published_page
from app.insights.stock import Inventory, get_sales_velocities
from app.insights.today import TodayPage
from app.orders.source_choices import MAX_LISTED_SOURCES

today_blueprint = Blueprint("today", __name__, url_prefix="/today")


@today_blueprint.get("")
@require_permission(Permission.VIEW_ORDERS)
def show_today() -> ResponseReturnValue:
    now = clock.now()
    date = format_skeleton("MMMMEd", now.astimezone(get_time_zone()), locale=get_language())
    return render_page_or_fragment(
        "insights/today.html",
        "insights/_today.html",
        today=TodayPage(now, get_viewer().has_permission(Permission.MANAGE)),
        date=date,
        stock_insights=stock,
    )


@today_blueprint.post("/proposals/accept")
@require_permission(Permission.MANAGE)
def accept_proposals() -> ResponseReturnValue:
    try:
        added_count = len(stock.accept_proposals(_parse_proposal_keys()))
        db.session.commit()
    except ServiceError as error:
        db.session.rollback()
        flash(error.message, "error")
    else:
        if added_count:
            flash(ngettext("Added %(num)d monitor.", "Added %(num)d monitors.", added_count))
    return redirect_page(url_for(".show_today"))


@today_blueprint.post("/proposals/decline")
@require_permission(Permission.MANAGE)
def decline_proposals() -> ResponseReturnValue:
    stock.decline_proposals(_parse_proposal_keys())
    db.session.commit()
    flash(_("We will not suggest those again."), "info")
    return redirect_page(url_for(".show_today"))


def _parse_proposal_keys() -> list[str]:
    return request.form.get("keys", "").split()


stock_risks_blueprint = Blueprint("stock_risks", __name__)


@stock_risks_blueprint.get("/stock/risks")
@require_permission(Permission.VIEW_ORDERS)
def list_stock_risks() -> ResponseReturnValue:
    now, page = clock.now(), get_requested_page()
    inventory = Inventory(now)
    velocities = get_sales_velocities(now) if inventory.source_ids else []
    return render_template(
        "insights/stock_risks.html",
        source_count=len(inventory.source_ids),
        oversells=paginate_sequence(inventory.find_oversell_risks(velocities), page),
        covers=paginate_sequence(inventory.compute_stock_covers(velocities), page),
        warning_days=get_preferences().cover_warning_days,
        stock_insights=stock,
    )


sales_anomalies_blueprint = Blueprint("sales_anomalies", __name__)


@sales_anomalies_blueprint.get("/orders/watch")
@require_permission(Permission.VIEW_ORDERS)
def list_sources() -> ResponseReturnValue:
    now, open_incidents = clock.now(), query_open_anomaly_incidents()
    incidents = [
        (subject.partition(":")[2], incident) for subject, incident in open_incidents.items()
    ]
    inputs, incidents_by_source = load_detector_inputs(open_incidents, now), dict(incidents)
    inputs.sort(
        key=lambda entry: (entry.source.key not in incidents_by_source, not entry.can_evaluate(now))
    )
    page = paginate_sequence(inputs, get_requested_page(), MAX_LISTED_SOURCES)
    page_keys = {detector_input.source.key for detector_input in page.data}
    evaluated = [
        detector_input.activity
        for detector_input in inputs
        if detector_input.activity and detector_input.can_evaluate(now)
    ]
    return render_template(
        "insights/sales_anomalies/index.html",
        now=now,
        page=page,
        incidents=incidents,
        detection_times={
            activity.source: _estimate_detection_time(activity, evaluated, now)
            for activity in evaluated
            if activity.source in page_keys
        },
        training_minimums={
            "days": seasonality.MIN_TRAINING_DAYS,
            "orders": seasonality.MIN_TRAINING_ORDERS,
        },
    )


def _estimate_detection_time(
    activity: SourceActivity, evaluated: list[SourceActivity], now: datetime
) -> timedelta:
    """Estimate how long a daytime sales gap takes to detect on an average day."""
    assert activity.model
    daytime_rate = sum(sum(day[9:21]) for day in activity.model.rates) / (7 * 12)
    threshold = compute_threshold([activity], evaluated)
    if threshold < 12 * daytime_rate:
        return seasonality.ONE_HOUR * threshold / daytime_rate + (now - activity.known_until)
    return timedelta(days=threshold / activity.model.orders_per_day)


preferences_blueprint = Blueprint("insight_preferences", __name__)


@preferences_blueprint.route("/settings/warnings", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def edit_preferences() -> ResponseReturnValue:
    preferences = get_preferences()
    form, zone = PreferencesForm(preferences), get_channel_zone(get_report_channel(preferences))
    if form.validate_on_submit():
        with form.catch_service_errors():
            channel_id = form.report_channel_id.data or None
            update_preferences(**form.data | {"report_channel_id": channel_id})
            db.session.commit()
            flash(_("Saved."))
            return redirect_page(url_for(".edit_preferences"))
    form.report_time.description = _("Time zone: %(zone)s", zone=get_time_zone_labels()[zone.key])
    return render_template("insights/preferences.html", form=form), form.status


status_pages_blueprint = Blueprint("status_pages", __name__, url_prefix="/status-pages")


@status_pages_blueprint.get("")
@require_permission(Permission.MANAGE)
def list_status_pages() -> ResponseReturnValue:
    published = (
        select_for_account(StatusPage)
        .with_only_columns(StatusPage.store_id)
        .where(StatusPage.published)
    )
    return render_template(
        "insights/status_pages.html",
        page=paginate_query(select_stores(), get_requested_page(), STORE_PAGE_SIZE),
        published=set(db.session.scalars(published)),
    )


@status_pages_blueprint.route("/<int:store_id>", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def edit_status_page(store_id: int) -> ResponseReturnValue:
    store, form = get_for_account_or_404(Store, store_id), StatusNoteForm()
    if form.validate_on_submit():
        with form.catch_service_errors():
            status_pages.add_note(store, NoteKind(form.kind.data), form.text.data or "")
            return _commit_and_show_editor(store_id)
    page = status_pages.find_status_page(store)
    slug = page.slug if page and page.published else None
    html = render_template(
        "insights/status_page.html",
        store=store,
        form=form,
        page_url=slug and build_absolute_url("status.show_status_page", slug=slug),
        slug=slug,
        badge_url=slug and build_absolute_url("status.show_badge", slug=slug),
        notes=paginate_query(status_pages.select_notes(store), get_requested_page(), 20),
        note_styles=NOTE_STYLES,
    )
    return html, form.status


@status_pages_blueprint.post("/<int:store_id>/publish")
@require_permission(Permission.MANAGE)
def publish_status_page(store_id: int) -> ResponseReturnValue:
    status_pages.set_published(
        get_for_account_or_404(Store, store_id), request.form.get("published") == "yes"
    )
    return _commit_and_show_editor(store_id)


@status_pages_blueprint.post("/notes/<int:status_note_id>/delete")
@require_permission(Permission.MANAGE)
def delete_note(status_note_id: int) -> ResponseReturnValue:
    note = get_for_account_or_404(StatusNote, status_note_id)
    status_pages.delete_note(note)
    return _commit_and_show_editor(note.store_id)


def _commit_and_show_editor(store_id: int) -> ResponseReturnValue:
    db.session.commit()
    flash(_("Saved."))
    return redirect_page(url_for(".edit_status_page", store_id=store_id))


public_status_blueprint = Blueprint("status", __name__, url_prefix="/status")


@public_status_blueprint.get("/<slug>")
@public
def show_status_page(slug: str) -> ResponseReturnValue:
    board = _load_board(slug)
    set_locale(g.get("language"), get_current_account().time_zone)
    return render_page_or_fragment(
        "insights/status.html", "insights/_status.html", board=board, slug=slug, days=HISTORY_DAYS
    )


@public_status_blueprint.get("/<slug>/badge.svg")
@public
def show_badge(slug: str) -> ResponseReturnValue:
    board = _load_board(slug)
    set_locale(get_current_account().language)  # embedded in the store's own pages
    image = render_template("insights/badge.html", status=board.status)
    return Response(image, mimetype="image/svg+xml")


def _load_board(slug: str) -> StatusBoard:
    page = find_published_page(slug) or abort(404)
    set_account_scope(page.account_id)
    return StatusBoard(page.store, clock.now())
