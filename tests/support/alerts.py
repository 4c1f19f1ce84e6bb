"""Opens incidents and runs the real senders, on a clock that the test advances."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
import time_machine
from flask import current_app
from sqlalchemy import func, select

from app.alerts.models import Channel, Delivery
from app.alerts.outbox.channel_health import fail_over_overdue_deliveries
from app.alerts.outbox.worker import is_sendable
from app.alerts.outbox.worker import send_due_deliveries as send_due
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.incidents.models import OutageScope
from app.incidents.services import IncidentDetails, open_incident, resolve_incident

SAO_PAULO = ZoneInfo("America/Sao_Paulo")


def build_localized_text(text):
    return {"en": text, "pt_BR": f"{text} (pt)"}


def build_incident_details(
    store, title="Home page is down", kind="down", outage=OutageScope.FULL, **overrides
):
    return IncidentDetails(
        kind=kind,
        subject=overrides.pop("subject", f"test:{store and store.id}:{title}"),
        title=build_localized_text(title),
        cause=build_localized_text("It answered with error 503."),
        advice=build_localized_text("Call your host."),
        store_id=store and store.id,
        outage=outage,
        **overrides,
    )


def send_due_deliveries():
    """Commit, then run the real senders until nothing is due."""
    db.session.commit()
    with current_app.app_context():
        while kinds := _list_due_channel_kinds() or (
            fail_over_overdue_deliveries() and _list_due_channel_kinds()
        ):
            for kind in kinds:
                send_due(kind)
    db.session.expire_all()


def _list_due_channel_kinds():
    now = clock.now()
    with all_accounts():
        due = select(Delivery.channel_kind).where(Delivery.due_at <= now).distinct()
        kinds = [
            kind
            for kind in db.session.scalars(due).all()
            if db.session.scalar(select(Delivery.has_due_rows(now, is_sendable(kind, now))))
        ]
        db.session.commit()
    return kinds


class AlertTimeline:
    """A clock that starts on a Wednesday at noon in São Paulo and runs senders when due."""

    def __init__(self, store, traveller):
        self.store, self.traveller = store, traveller

    def open_incident(self, *args, store=None, send=True, **overrides):
        incident = open_incident(
            build_incident_details(store or self.store, *args, **overrides), clock.now()
        )
        if send:
            send_due_deliveries()
        return incident

    def resolve_incidents(self, *incidents, notify=True):
        for incident in incidents:
            resolve_incident(incident, clock.now(), build_localized_text("It works again."), notify)
        send_due_deliveries()

    def advance_time(self, **duration):
        end = clock.now() + timedelta(**duration)
        send_due_deliveries()
        while (due_time := self._get_next_due_time()) and due_time <= end:
            self.traveller.move_to(due_time.astimezone(UTC) + timedelta(milliseconds=1))
            send_due_deliveries()
        self.traveller.move_to(max(end, clock.now()).astimezone(UTC))

    def advance_to(self, hour, minute=0):
        now = clock.now().astimezone(SAO_PAULO)
        target = now.replace(hour=hour, minute=minute, second=0, microsecond=0)
        self.advance_time(seconds=(target - now).total_seconds() % 86400)

    def _get_next_due_time(self):
        ready = func.greatest(Delivery.due_at, Channel.cooldown_until, Channel.next_send_at)
        query = select(func.min(ready)).select_from(Delivery).outerjoin(Delivery.channel)
        with all_accounts():
            return db.session.scalar(query.where(Delivery.due_at.is_not(None), ready > clock.now()))


@pytest.fixture
def alert_timeline(merchant):
    noon = datetime(2031, 3, 12, 12, tzinfo=SAO_PAULO).timestamp()
    with time_machine.travel(noon, tick=False) as traveller:
        yield AlertTimeline(merchant.store, traveller)
