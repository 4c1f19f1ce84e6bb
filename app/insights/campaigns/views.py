"""Pages that list, schedule, show and end campaigns."""

from datetime import datetime, timedelta

from flask import Blueprint, flash, render_template, url_for
from flask.typing import ResponseReturnValue
from flask_babel import gettext as _
from sqlalchemy import case

from app.accounts.permissions import Permission, require_permission
from app.core import clock
from app.core.db import db
from app.core.pagination import get_requested_page, paginate_query, paginate_sequence
from app.core.tenancy import get_for_account_or_404, select_for_account
from app.core.ui import redirect_page
from app.insights.campaigns import services
from app.insights.campaigns.forms import CampaignForm
from app.monitoring.campaigns.models import Campaign
from app.monitoring.campaigns.queries import find_next_campaign

blueprint = Blueprint("campaigns", __name__, url_prefix="/campaigns")

PAGE_SIZE = 25
_NOTICE_PERIOD = timedelta(days=14)


@blueprint.app_template_global()
def find_current_campaign(now: datetime) -> Campaign | None:
    """Return the active campaign, or one that starts within `_NOTICE_PERIOD`."""
    campaign = find_next_campaign(now)
    return campaign if campaign and campaign.starts_at < now + _NOTICE_PERIOD else None


@blueprint.get("")
@require_permission(Permission.VIEW_STORE)
def list_campaigns() -> ResponseReturnValue:
    now = clock.now()
    upcoming_end = case((Campaign.ends_at > now, Campaign.ends_at)).asc().nulls_last()
    query = select_for_account(Campaign).order_by(upcoming_end, Campaign.ends_at.desc())
    page = paginate_query(query, get_requested_page(), PAGE_SIZE)
    return render_template("insights/campaigns/index.html", page=page, now=now)


@blueprint.route("/new", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def create_campaign() -> ResponseReturnValue:
    return _handle_form(None)


@blueprint.get("/<int:campaign_id>")
@require_permission(Permission.VIEW_STORE)
def show_campaign(campaign_id: int) -> ResponseReturnValue:
    campaign, now = get_for_account_or_404(Campaign, campaign_id), clock.now()
    is_pending = campaign.ends_at > now
    shortfalls = services.list_stock_shortfalls(campaign, now) if is_pending else None
    return render_template(
        "insights/campaigns/show.html",
        campaign=campaign,
        now=now,
        interval_changes=services.list_interval_changes() if is_pending else [],
        shortfalls=None
        if shortfalls is None
        else paginate_sequence(shortfalls, get_requested_page(), PAGE_SIZE),
    )


@blueprint.route("/<int:campaign_id>/edit", methods=["GET", "POST"])
@require_permission(Permission.MANAGE)
def edit_campaign(campaign_id: int) -> ResponseReturnValue:
    return _handle_form(get_for_account_or_404(Campaign, campaign_id))


@blueprint.post("/<int:campaign_id>/end")
@require_permission(Permission.MANAGE)
def end_campaign(campaign_id: int) -> ResponseReturnValue:
    services.end_campaign(get_for_account_or_404(Campaign, campaign_id))
    db.session.commit()
    flash(_("Your normal checks and alerts apply."))
    return redirect_page(url_for(".list_campaigns"))


def _handle_form(campaign: Campaign | None) -> ResponseReturnValue:
    form = CampaignForm(obj=campaign)
    if form.validate_on_submit():
        with form.catch_service_errors():
            saved = services.save_campaign(services.CampaignSettings(**form.data), campaign)
            db.session.commit()
            return redirect_page(url_for(".show_campaign", campaign_id=saved.id))
    is_active = campaign is not None and campaign.is_active(clock.now())
    html = render_template(
        "insights/campaigns/form.html", form=form, campaign=campaign, is_active=is_active
    )
    return html, form.status
