from sqlalchemy import select

from app.alerts.models import Delivery
from app.alerts.signed_links import build_alert_link, build_view_link
from app.core import clock
from app.core.db import db
from app.incidents.services import create_share_link, open_incident
from tests.support.alerts import build_incident_details


def create_route_rows(merchant):
    incident = open_incident(build_incident_details(merchant.store), clock.now())
    create_share_link(incident)
    email = select(Delivery).filter_by(incident_id=incident.id, channel_kind="email")
    delivery = db.session.scalars(email).first()
    token = build_alert_link(delivery).rpartition("/")[2]
    return {
        "incident_id": incident.id,
        "incident_links.show_shared_incident:token": incident.share_token,
        "alert_links.show_alert:token": token,
        "alert_links.show_forwarded_alert:token": build_view_link(delivery).rpartition("/")[2],
        "alert_links.submit_alert_action:token": token,
    }
