"""Pages: the overview of stores, a store's monthly report, and a shared report."""

from datetime import date

from flask import Blueprint, abort, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _

from app.accounts.models import Store
from app.accounts.permissions import Permission, get_viewer, public, require_permission
from app.accounts.services import get_time_zone_labels
from app.core import clock
from app.core.db import db
from app.core.formats import format_month
from app.core.i18n import get_language, set_locale
from app.core.pagination import get_requested_page
from app.core.tenancy import get_for_account_or_404
from app.core.text import to_single_line
from app.core.ui import redirect_page, render_page_or_fragment
from app.core.urls import build_absolute_url
from app.insights.status_pages import COMPONENT_LABELS
from app.insights.stores import overview, reports
from app.insights.stores.reports import MonthlyReport
from app.monitoring.history import charts
from app.monitoring.kinds.registry import KINDS

overview_blueprint = Blueprint("store_overview", __name__, url_prefix="/shops")


@overview_blueprint.get("")
@require_permission(Permission.VIEW_STORE)
def list_stores() -> ResponseReturnValue:
    search = to_single_line(request.args.get("q", ""), 200)
    tone, sort = request.args.get("state"), request.args.get("sort", "")
    tone = tone if tone in overview.TONES else None
    sort = sort if sort.removeprefix("-") in overview.SORT_KEYS else "state"
    accounts = overview.list_visible_accounts(get_viewer())
    return render_page_or_fragment(
        "insights/stores/index.html",
        "insights/stores/_list.html",
        overview=overview.query_overview(
            accounts, search, tone, sort, get_requested_page(), clock.now()
        ),
        search=search,
        tone=tone,
        sort=sort,
        uptime_days=overview.UPTIME_DAYS,
        format_uptime=charts.format_uptime,
    )


reports_blueprint = Blueprint("store_reports", __name__)


@reports_blueprint.get("/shops/<int:store_id>/report")
@require_permission(Permission.VIEW_STORE)
def show_report(store_id: int) -> ResponseReturnValue:
    store, now = get_for_account_or_404(Store, store_id), clock.now()
    months, shared_reports = reports.list_months(store, now), reports.list_shared_reports(store)
    month = _parse_month() or months[0]
    shared = shared_reports.get(month)
    shared_report = reports.load_report(shared) if shared else None
    report = reports.build_report(store, month, now) if month in months else None
    # Once the history has expired, the shared copy is the fuller record.
    is_live = report is not None and not (report.is_truncated and shared_report)
    report = (report if is_live else shared_report) or abort(404)
    can_see_link = get_viewer().has_permission(Permission.MANAGE) and not get_viewer().is_support
    return _render_report(
        "insights/stores/report.html",
        report,
        store=store,
        months=sorted({*months, *shared_reports}, reverse=True),
        shared_report=shared_report,
        can_update_link=is_live and shared_report != report,
        share_url=build_absolute_url("store_reports.show_shared_report", token=shared.token)
        if shared and can_see_link
        else None,
    )


@reports_blueprint.post("/shops/<int:store_id>/report/share")
@require_permission(Permission.MANAGE)
def share_report(store_id: int) -> ResponseReturnValue:
    store, month, now = get_for_account_or_404(Store, store_id), _parse_month(), clock.now()
    if month is None or month not in reports.list_months(store, now):
        abort(404)
    reports.share_report(store, reports.build_report(store, month, now))
    return _commit_and_show_report(store, month, _("The link is ready to forward."))


@reports_blueprint.post("/shops/<int:store_id>/report/unshare")
@require_permission(Permission.MANAGE)
def unshare_report(store_id: int) -> ResponseReturnValue:
    store, month = get_for_account_or_404(Store, store_id), _parse_month() or abort(404)
    reports.revoke_report(store, month)
    is_retained = month in reports.list_months(store, clock.now())
    message = _("The link no longer works.")
    return _commit_and_show_report(store, month if is_retained else None, message)


@reports_blueprint.get("/reports/<token>")
@public
def show_shared_report(token: str) -> ResponseReturnValue:
    report = reports.find_shared_report(token) or abort(404)
    return _render_report("insights/stores/shared_report.html", report)


def _parse_month() -> date | None:
    """Parse the `month` parameter, such as `2026-11`. Abort with 404 if it is malformed."""
    try:
        raw_month = request.values.get("month")
        return date.fromisoformat(f"{raw_month}-01") if raw_month else None
    except ValueError:
        abort(404)


def _render_report(template: str, report: MonthlyReport, **context: object) -> str:
    set_locale(get_language(), report.time_zone)
    return render_template(
        template,
        report=report,
        charts=charts,
        kinds=KINDS,
        component_labels=COMPONENT_LABELS,
        format_month=format_month,
        time_zone_label=get_time_zone_labels().get(report.time_zone, report.time_zone),
        **context,
    )


def _commit_and_show_report(store: Store, month: date | None, message: str) -> ResponseReturnValue:
    db.session.commit()
    flash(message)
    raw_month = f"{month:%Y-%m}" if month else None
    return redirect_page(url_for(".show_report", store_id=store.id, month=raw_month))
