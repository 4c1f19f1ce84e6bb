from datetime import timedelta

from app.core import clock
from app.insights import status_pages
from app.insights.campaigns.services import CampaignSettings, save_campaign
from app.insights.models import NoteKind
from app.insights.stores import reports


def create_route_rows(merchant):
    status_pages.set_published(merchant.store, True)
    note = status_pages.add_note(merchant.store, NoteKind.NOTICE, "Closed for the holidays.")
    now = clock.now()
    month = reports.list_months(merchant.store, now)[0]
    reports.share_report(merchant.store, reports.build_report(merchant.store, month, now))
    period = now + timedelta(days=300), now + timedelta(days=303)
    campaign = save_campaign(CampaignSettings("Black Friday", *period, True, 40, 3))
    token = reports.list_shared_reports(merchant.store)[month].token
    return {
        "campaign_id": campaign.id,
        "store_reports.show_shared_report:token": token,
        "status_note_id": note.id,
        "slug": status_pages.find_status_page(merchant.store).slug,
    }
