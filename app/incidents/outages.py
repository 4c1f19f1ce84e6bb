"""Decides which incidents of one store belong to the same outage."""

from collections.abc import Iterator, Sequence
from datetime import timedelta

from app.incidents.models import Incident, OutageScope, StoreComponent

# One failing monitor reschedules the store's others at once, so a later failure is a new outage.
SAME_OUTAGE_WINDOW = timedelta(minutes=2)
# While the home page is down, monitors with long intervals have this long to detect it too.
HOME_PAGE_OUTAGE_WINDOW = timedelta(hours=1)


def can_share_outage(incident: Incident) -> bool:
    is_outage = incident.outage != OutageScope.NONE or incident.component is not None
    return incident.store_id is not None and (is_outage or bool(incident.symptoms))


def filter_same_outage(incident: Incident, others: Sequence[Incident]) -> Iterator[Incident]:
    """Yield the incidents in `others` that share an outage with `incident`.

    It is lazy because callers run it for each open incident of a store, and most need only the
    first match.
    """
    if can_share_outage(incident):
        for other in others:
            if other is not incident and _is_same_outage(incident, other):
                yield other


def _is_same_outage(one: Incident, other: Incident) -> bool:
    # The HTTP and browser checks of a store observe the same checkout.
    if one.component == other.component == StoreComponent.CHECKOUT:
        return True
    # A lost payment method or shipping quote is covered only by an incident that reports it too.
    if (symptoms := one.symptoms) and symptoms <= other.symptoms:
        return True
    if one.outage == OutageScope.NONE:
        return False
    first, second = (one, other) if one.opened_at <= other.opened_at else (other, one)
    follows_home_page = first.outage != OutageScope.PARTIAL and second.outage != OutageScope.FULL
    window = HOME_PAGE_OUTAGE_WINDOW if follows_home_page else SAME_OUTAGE_WINDOW
    return other.outage != OutageScope.NONE and second.started_at - first.opened_at <= window
