"""An earlier message suppresses only the incidents that it covered."""

from datetime import time

import pytest

from app.alerts.services.channels import update_channel
from app.core import clock
from app.incidents.models import OutageScope
from app.incidents.services import acknowledge_incidents, update_incident
from tests.alerts.helpers import create_partner_channel, get_owner_email_channel, list_subjects
from tests.support.alerts import build_incident_details

PART, NONE = OutageScope.PARTIAL, OutageScope.NONE


def list_titles(mailbox):
    return [subject.partition(": ")[2] for subject in list_subjects(mailbox)]


@pytest.mark.parametrize(
    ("first", "minutes", "second"),
    [
        (PART, 5, OutageScope.FULL),
        (PART, 5, PART),
        (OutageScope.FULL, 5, OutageScope.FULL),
        (OutageScope.FULL, 90, PART),
    ],
)
def test_later_failure_gets_its_own_alert(alert_timeline, mailbox, first, minutes, second):
    acknowledge_incidents([alert_timeline.open_incident("Blog", outage=first)], "Ana")
    alert_timeline.advance_time(minutes=minutes)
    alert_timeline.open_incident("Shop", outage=second)
    alert_timeline.advance_time(hours=4, minutes=1)
    assert list_titles(mailbox) == ["Blog", "Shop", "Shop"]


def test_new_finding_of_the_same_monitor_gets_its_own_alert(alert_timeline, mailbox):
    alert_timeline.open_incident("Pix is missing", "checkout", NONE)
    mug = {"kind": "product", "outage": NONE, "subject": "monitor:1"}
    sold_out = alert_timeline.open_incident("Mug is sold out", **mug)
    alert_timeline.advance_time(minutes=1)
    alert_timeline.resolve_incidents(sold_out)
    alert_timeline.open_incident("Mug is free", **mug)
    alert_timeline.advance_time(minutes=1)
    assert "merchant shop: Mug is free" in list_subjects(mailbox)


@pytest.mark.parametrize(("kind", "outage"), [("down", OutageScope.FULL), ("product", NONE)])
def test_significant_updates_are_sent_and_rate_limited(alert_timeline, mailbox, kind, outage):
    incident = alert_timeline.open_incident("Known", kind, NONE)
    alert_timeline.advance_time(hours=1)
    for title, new_outage in (("Worse", outage), ("Known", NONE)) * 2:
        update_incident(
            incident,
            build_incident_details(alert_timeline.store, title, kind, new_outage),
            clock.now(),
        )
        alert_timeline.advance_time(minutes=1)
    assert list_titles(mailbox) == ["Known", "Worse"]


def test_resumed_channel_gets_the_open_incidents(alert_timeline, mailbox):
    update_channel(get_owner_email_channel(), paused=True)
    alert_timeline.resolve_incidents(alert_timeline.open_incident("Over"))
    alert_timeline.open_incident("Not over")
    update_channel(get_owner_email_channel(), paused=False)
    alert_timeline.advance_time(seconds=1)
    assert list_titles(mailbox) == ["Not over"]


def test_it_drops_no_escalation_deferred_by_quiet_hours(alert_timeline, mailbox):
    create_partner_channel(
        escalate_minutes=15, quiet_from=time(11), quiet_until=time(14), wake_for=[]
    )
    incident = alert_timeline.open_incident()
    alert_timeline.advance_time(hours=1)
    alert_timeline.resolve_incidents(incident)
    alert_timeline.advance_to(14)
    assert list_subjects(mailbox, "partner@example.com")[0].startswith("Already resolved")
