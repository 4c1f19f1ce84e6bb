"""The signed links of a message, which need no login.

The alert link shows, acknowledges and snoozes. The view link, which its page offers for
forwarding, only shows.
"""

from collections.abc import Sequence
from datetime import timedelta
from enum import StrEnum

from itsdangerous import Signer
from sqlalchemy import ColumnElement, func, select, update

from app.alerts.models import Delivery
from app.core import clock
from app.core.db import MAX_ID, db
from app.core.signing_key import get_signing_key
from app.core.tenancy import all_accounts, select_for_account, set_account_scope
from app.core.urls import build_absolute_url
from app.incidents import groups
from app.incidents.models import Incident
from app.incidents.services import list_outage_incidents

LINK_LIFETIME = timedelta(days=7)


class LinkType(StrEnum):
    """The values are signature salts: changing one invalidates the links already sent."""

    ALERT = "alert link"
    VIEW = "view link"


def build_alert_link(delivery: Delivery) -> str:
    return build_absolute_url("alert_links.show_alert", token=_sign_id(delivery, LinkType.ALERT))


def build_view_link(delivery: Delivery) -> str:
    return build_absolute_url(
        "alert_links.show_forwarded_alert", token=_sign_id(delivery, LinkType.VIEW)
    )


def authenticate_link(token: str, link_type: LinkType) -> Delivery | None:
    """Return the delivery for `token` and set the account scope to its account.

    Return None if the link is invalid, revoked or expired, or its channel was removed.
    """
    raw_id = token.partition(".")[0]
    if not (raw_id.isascii() and raw_id.isdigit() and len(raw_id) < len(str(MAX_ID))):
        return None
    with all_accounts():
        delivery = db.session.get(Delivery, int(raw_id))
    if not (delivery and delivery.channel_id and delivery.incident_id):
        return None
    if not _create_signer(delivery, link_type).validate(token):
        return None
    if clock.now() - (delivery.sent_at or delivery.created_at) > LINK_LIFETIME:
        return None
    set_account_scope(delivery.account_id)
    return delivery


def revoke_links(condition: ColumnElement[bool]) -> None:
    """Invalidate the links issued for the matching deliveries. Later messages get valid ones."""
    is_unexpired = (
        func.coalesce(Delivery.sent_at, Delivery.created_at) >= clock.now() - LINK_LIFETIME
    )
    # A failed or pending delivery may be sent again, which would renew an expired link.
    query = select_for_account(Delivery).where(
        condition, is_unexpired | Delivery.reason.is_not(None)
    )
    ids = query.with_only_columns(Delivery.id).order_by(Delivery.id).with_for_update(key_share=True)
    statement = update(Delivery).where(Delivery.id.in_(ids)).values(link_key=func.gen_random_uuid())
    db.session.execute(statement, execution_options={"synchronize_session": False})


def revoke_incident_links(incident: Incident) -> None:
    """Receive `links_revoked`: invalidate every message's links that show `incident`."""
    related = (incident, *groups.list_members(incident), *list_outage_incidents({incident.id}))
    is_related = Delivery.incident_id.in_({other.id for other in related})
    primary_ids = db.session.scalars(
        select(Delivery.primary_delivery_id).where(is_related).distinct()
    )
    revoke_links(is_related | Delivery.id.in_(set(filter(None, primary_ids))))


def list_delivery_incidents(delivery: Delivery) -> Sequence[Incident]:
    """Return the incidents in the delivery's message, and the open ones in the same outage."""
    same_message = (Delivery.id == delivery.id) | (Delivery.primary_delivery_id == delivery.id)
    id_query = select(Delivery.incident_id).where(
        Delivery.channel_id == delivery.channel_id, same_message
    )
    incident_ids = set(filter(None, db.session.scalars(id_query)))
    incident_ids.update(incident.id for incident in list_outage_incidents(incident_ids))
    query = select_for_account(Incident).where(Incident.id.in_(incident_ids))
    return db.session.scalars(query.order_by(Incident.id)).all()


def _sign_id(delivery: Delivery, link_type: LinkType) -> str:
    """The token holds only the id and a signature, so that it fits in an SMS."""
    return _create_signer(delivery, link_type).sign(str(delivery.id)).decode()


def _create_signer(delivery: Delivery, link_type: LinkType) -> Signer:
    return Signer(get_signing_key(), salt=f"{link_type}{delivery.link_key or ''}")
