"""“Why no alert?” for one person, against histories that the real outbox recorded."""

import random
from datetime import UTC, datetime, time, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from app.admin.support.diagnostics.alerts import classify_delivery, diagnose_incident
from app.admin.support.diagnostics.delivery_history import build_delivery_snapshot
from app.admin.support.diagnostics.queries import load_incident_snapshots
from app.alerts.models import Delivery, DeliveryStatus, DeliveryStep
from app.alerts.outbox.deliveries import set_status
from app.alerts.services import maintenance
from app.alerts.services.channels import mark_verified, remove_channel, update_channel
from app.alerts.services.recipients import add_recipient, remove_recipient, update_recipient
from app.core import clock
from app.core.db import db
from tests.admin.helpers import build_account_path
from tests.admin.test_diagnostic_pages import get_cause, request_diagnosis
from tests.alerts.helpers import (
    create_partner_channel,
    create_verified_channel,
    get_owner_email_channel,
    get_owner_recipient,
    list_subjects,
    update_owner_policy,
)

START = datetime(2031, 3, 12, 15, tzinfo=UTC)
CAUSES_BY_DEFERRAL = {
    "quiet_hours": "quiet_hours",
    "maintenance": "maintenance",
    "escalation": "escalation",
    "paused": "channel_paused",
    "unverified": "unverified",
}


@pytest.fixture
def diagnose_owner(alert_timeline, support_client, merchant, mailbox):
    started_at = clock.now()

    def request_owner_diagnosis():
        response = request_diagnosis(
            support_client, merchant, started_at, recipient_id=get_owner_recipient().id
        )
        return get_cause(response), response.page.css_first("#customer-message").text()

    return request_owner_diagnosis


def test_resumed_channel_gets_no_apology(alert_timeline, diagnose_owner):
    update_channel(get_owner_email_channel(), paused=True)
    alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=40)
    update_channel(get_owner_email_channel(), paused=False)
    assert diagnose_owner()[0] == "channel_paused"
    alert_timeline.advance_time(minutes=1)
    cause, message = diagnose_owner()
    assert (cause, "sorry" in message) == ("channel_paused", False)
    assert "until it was resumed" in message
    assert "sent at Mar 12, 2031 12:40" in message


def test_confirmed_channel_gets_no_apology(alert_timeline, diagnose_owner):
    get_owner_email_channel().verified_at = None
    alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=40)
    mark_verified(get_owner_email_channel())
    alert_timeline.advance_time(minutes=1)
    cause, message = diagnose_owner()
    assert (cause, "sorry" in message) == ("unverified", False)


def test_removed_colleagues_channel_is_excluded(alert_timeline, diagnose_owner):
    remove_channel(get_owner_email_channel())
    partner = create_partner_channel().recipient
    alert_timeline.open_incident()
    remove_recipient(partner)
    cause, message = diagnose_owner()
    assert cause == "no_personal_channel"
    assert "partner@" not in message
    assert "Your account had no channel" not in message


def test_recipients_own_removed_channel_is_included(alert_timeline, diagnose_owner):
    alert_timeline.open_incident()
    remove_channel(get_owner_email_channel())
    assert diagnose_owner()[0] == "accepted"


def test_bounce_is_not_headlined_as_sent(alert_timeline, diagnose_owner, support_client, merchant):
    partner_channel = create_partner_channel()
    incident = alert_timeline.open_incident()

    def record_bounce(channel):
        query = select(Delivery).filter_by(channel_id=channel.id, event="opened")
        set_status(db.session.scalars(query).one(), DeliveryStatus.FAILED, "undelivered")

    record_bounce(get_owner_email_channel())
    assert diagnose_owner()[0] == "send_failed"
    assert get_cause(request_diagnosis(support_client, merchant)) == "partly_failed"
    record_bounce(partner_channel)
    path = build_account_path(merchant, f"/incidents/{incident.id}")
    assert get_cause(support_client.get(path)) == "send_failed"


def test_short_deferral_for_quiet_hours_is_reported(alert_timeline, diagnose_owner):
    update_owner_policy(quiet_from=time(11), quiet_until=time(12, 2), wake_for=[])
    alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=3)
    cause, message = diagnose_owner()
    assert cause == "quiet_hours"
    assert "12:02 (quiet hours); sent at" in message


def test_extended_maintenance_gets_no_apology(alert_timeline, diagnose_owner):
    maintenance.add_one_off_window(None, clock.now() + timedelta(minutes=10), None, "")
    alert_timeline.open_incident()
    maintenance.add_one_off_window(None, clock.now() + timedelta(minutes=60), None, "")
    alert_timeline.advance_time(minutes=61)
    assert diagnose_owner()[0] == "maintenance"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(list(CAUSES_BY_DEFERRAL)), st.integers(1, 600), st.integers(0, 4)
        ),
        max_size=4,
    ),
    st.integers(0, 7),
)
def test_delay_is_the_time_outside_deferrals(periods, initial_delay):
    """Each period is a deferral's reason and minutes, then the minutes that the service adds."""
    now, steps = START + timedelta(minutes=initial_delay), []
    for reason, deferred_minutes, delay_minutes in periods:
        until = now + timedelta(minutes=deferred_minutes)
        if reason in ("paused", "unverified"):
            steps.append(DeliveryStep(at=now, status="skipped", reason=reason))
            steps.append(DeliveryStep(at=until, status="waiting", reason="replayed", until=until))
        else:
            steps.append(DeliveryStep(at=now, status="waiting", reason=reason, until=until))
        now = until + timedelta(minutes=delay_minutes)
    steps.append(DeliveryStep(at=now, status="accepted"))
    delivery = Delivery(status=DeliveryStatus.ACCEPTED, created_at=START, sent_at=now)

    snapshot = build_delivery_snapshot(delivery, delivery, steps, START, now + timedelta(days=1))

    expected_delay = initial_delay + sum(period[2] for period in periods)
    assert snapshot.delay == timedelta(minutes=expected_delay)
    assert [deferral.reason for deferral in snapshot.deferrals] == [period[0] for period in periods]
    max_period = max(periods, key=lambda period: period[1], default=None)
    on_time_cause = CAUSES_BY_DEFERRAL[max_period[0]] if max_period else "accepted"
    assert classify_delivery(snapshot) == ("late" if expected_delay > 5 else on_time_cause)


@pytest.mark.parametrize("seed", range(3))
def test_diagnosis_agrees_with_the_mailbox_in_generated_histories(alert_timeline, mailbox, seed):
    """People change their settings at random. The senders are punctual, so nothing is late."""
    generator = random.Random(seed)
    people = [add_recipient(f"Person {index}", wake_for=[]) for index in range(10)]
    channels, addresses = {}, {person.id: [] for person in people}

    def change_setting(person, actions=("pause", "resume", "resume", "quiet", "wake", "remove")):
        channel = channels.get(person.id)
        action = generator.choice(actions)
        if channel is None:
            addresses[person.id].append(f"p{person.id}.{len(addresses[person.id])}@example.com")
            channels[person.id] = create_verified_channel("email", addresses[person.id][-1], person)
        elif action == "remove":
            remove_channel(channels.pop(person.id))
        elif action in ("pause", "resume"):
            update_channel(channel, paused=action == "pause")
        elif action == "quiet":
            update_recipient(
                person, quiet_from=time(11), quiet_until=time(12, generator.randint(1, 59))
            )
        else:
            update_recipient(person, quiet_from=None, quiet_until=None)

    for person in people * 2:  # the first change adds a channel
        change_setting(person, ("pause", "quiet", "remove", "wake"))
    incident = alert_timeline.open_incident()
    for _ in range(4):
        alert_timeline.advance_time(minutes=generator.randint(1, 20))
        for person in generator.sample(people, 3):
            change_setting(person)
    alert_timeline.advance_time(minutes=1)

    causes = set()
    for person in people:
        [snapshot] = load_incident_snapshots([incident], person.id)
        causes.add(cause := diagnose_incident(snapshot).cause)
        received = {address for address in addresses[person.id] if list_subjects(mailbox, address)}
        assert {delivery.label for delivery in snapshot.deliveries} <= set(addresses[person.id])
        assert {delivery.label for delivery in snapshot.deliveries if delivery.sent_at} == received
        assert cause not in ("late", "queued", "no_channel")
        assert cause != "accepted" or received
    assert len(causes) >= 3
