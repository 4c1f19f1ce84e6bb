"""Updates incidents when a store is deleted or an account is reclaimed."""

from flask_babel import gettext as _

from app.accounts.models import Membership, Store
from app.core import clock
from app.core.db import db
from app.core.i18n import localize_text
from app.core.tenancy import select_for_account
from app.incidents import services
from app.incidents.models import Incident
from app.incidents.services import (
    select_open_incidents,
)


def close_store_incidents(store: Store) -> None:
    text = localize_text(lambda: _("The shop was removed, so we stopped watching."))
    for incident in db.session.scalars(
        select_open_incidents().where(Incident.store_id == store.id)
    ).all():
        services.close_unwatched_incident(incident, clock.now(), text)


def revoke_all_share_links(membership: Membership) -> None:
    shared = select_for_account(Incident).where(Incident.share_digest.is_not(None))
    for incident in db.session.scalars(shared).all():
        services.revoke_share_link(incident)
