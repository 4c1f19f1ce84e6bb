"""Subscriptions, quiet hours, reminders, escalation and maintenance windows."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from app.accounts.stores import create_store
from app.alerts.policy import ALL_WEEKDAYS, build_weekly_span
from app.alerts.services import maintenance
from app.alerts.services.channels import add_channel, update_channel
from app.core import clock
from app.incidents.models import OutageScope
from app.incidents.services import acknowledge_incidents, snooze_incidents
from tests.alerts.helpers import (
    create_partner_channel,
    get_owner_email_channel,
    get_text_body,
    list_delivery_reasons,
    list_subjects,
    update_owner_policy,
)

DOWN_SUBJECT = "merchant shop: Home page is down"
NIGHT_QUIET_HOURS = {"quiet_from": time(22), "quiet_until": time(7)}
PARTNER_EMAIL = "partner@example.com"


def open_low_stock_incident(alert_timeline):
    return alert_timeline.open_incident("Mug is low", "stock", OutageScope.NONE)


def schedule_maintenance(hours, store=None):
    return maintenance.add_one_off_window(
        None, clock.now() + timedelta(hours=hours), store and store.id
    )


def test_it_filters_by_the_recipients_stores_and_categories(alert_timeline, mailbox):
    other = create_store("Other", "other.example")
    create_partner_channel(store_ids=[other.id], categories=["selling"])
    assert list_delivery_reasons(alert_timeline.open_incident()) == ["other_store"]
    assert list_delivery_reasons(
        alert_timeline.open_incident("Low", "stock", OutageScope.NONE, store=other)
    ) == ["other_category"]
    alert_timeline.open_incident(store=other)
    assert list_subjects(mailbox, PARTNER_EMAIL) == ["Other: Home page is down"]
    assert len(list_subjects(mailbox)) == 3


def test_it_renders_in_the_recipients_language_and_time_zone(alert_timeline, mailbox):
    update_owner_policy(language="pt_BR", time_zone="America/Manaus")
    alert_timeline.open_incident()
    assert list_subjects(mailbox) == [f"{DOWN_SUBJECT} (pt)"]
    assert "Desde 12/03/2031 11:00." in get_text_body(mailbox.messages[0])


def test_quiet_hours_defer_all_but_the_exempt_categories(alert_timeline, mailbox, receiver):
    update_owner_policy(**NIGHT_QUIET_HOURS, remind_minutes=0)
    add_channel("webhook", receiver.url)
    alert_timeline.advance_to(23)
    stock = open_low_stock_incident(alert_timeline)
    alert_timeline.open_incident()
    alert_timeline.advance_to(6, 59)
    assert (list_subjects(mailbox), len(receiver.events)) == ([DOWN_SUBJECT], 2)
    alert_timeline.advance_to(7)
    assert list_subjects(mailbox) == [DOWN_SUBJECT, "merchant shop: Mug is low"]
    assert list_delivery_reasons(stock) == ["quiet_hours"]


def test_outage_within_quiet_hours_is_reported_at_their_end(alert_timeline, mailbox):
    update_owner_policy(**NIGHT_QUIET_HOURS, wake_for=[])
    alert_timeline.advance_to(3)
    incident = alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=4)
    alert_timeline.resolve_incidents(incident)
    alert_timeline.advance_to(6, 59)
    assert list_subjects(mailbox) == []
    alert_timeline.advance_to(12)
    assert list_subjects(mailbox) == [f"Already resolved. {DOWN_SUBJECT}"]
    assert "03:00 and ended at Mar 13, 2031 03:04" in get_text_body(mailbox.messages[0])


def test_it_joins_quiet_days_to_quiet_nights(alert_timeline, mailbox):
    update_owner_policy(**NIGHT_QUIET_HOURS, quiet_weekdays=[2, 3])
    open_low_stock_incident(alert_timeline)
    alert_timeline.advance_time(hours=42, minutes=59)
    assert list_subjects(mailbox) == []
    alert_timeline.advance_time(minutes=1)
    assert len(mailbox.messages) == 1


def test_removing_quiet_hours_sends_the_deferred_deliveries(alert_timeline, mailbox):
    update_owner_policy(quiet_from=time(9), quiet_until=time(18))
    open_low_stock_incident(alert_timeline)
    update_owner_policy(quiet_from=None, quiet_until=None)
    alert_timeline.advance_time(seconds=0)
    assert len(mailbox.messages) == 1


@pytest.mark.parametrize(
    ("timestamp", "end"),
    [
        ("2031-03-30T00:30", "2031-03-30T06:00"),  # the clocks go forward
        ("2031-10-26T01:30", "2031-10-26T07:00"),  # and back
        ("2031-07-01T21:00", "2031-07-02T06:00"),
        ("2031-07-01T20:59", None),
        ("2031-07-02T06:00", None),
    ],
)
def test_it_follows_the_wall_clock_across_midnight_and_clock_changes(timestamp, end):
    def parse_utc(text):
        return text and datetime.fromisoformat(text).replace(tzinfo=UTC)

    assert build_weekly_span(ALL_WEEKDAYS, time(22), time(7), ZoneInfo("Europe/Lisbon"))(
        parse_utc(timestamp)
    ) == parse_utc(end)


def test_it_reminds_until_acknowledged(alert_timeline, mailbox):
    home, _ = (
        alert_timeline.open_incident(),
        alert_timeline.open_incident("Checkout is down", outage=OutageScope.PARTIAL),
    )
    open_low_stock_incident(alert_timeline)
    alert_timeline.advance_time(hours=8, minutes=1)
    assert list_subjects(mailbox)[2:] == [f"Still open. {DOWN_SUBJECT} (+1)"] * 2
    acknowledge_incidents([home], "Ana")
    alert_timeline.advance_time(days=2)
    assert len(mailbox.messages) == 4
    assert list_delivery_reasons(home)[-1] == "acknowledged"


@pytest.mark.parametrize("remind_minutes", [0, 15])
def test_snooze_defers_reminders_until_its_end(alert_timeline, mailbox, remind_minutes):
    update_owner_policy(remind_minutes=remind_minutes)
    incident = alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=1)
    snooze_incidents([incident], "Ana", 60)
    alert_timeline.advance_time(minutes=59)
    assert list_subjects(mailbox) == [DOWN_SUBJECT]
    alert_timeline.advance_time(minutes=2)
    assert list_subjects(mailbox) == [DOWN_SUBJECT, f"Still open. {DOWN_SUBJECT}"]


def test_it_escalates_when_nobody_acknowledges(alert_timeline, mailbox):
    create_partner_channel(escalate_minutes=15)
    incident = alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=14)
    assert list_subjects(mailbox, PARTNER_EMAIL) == []
    alert_timeline.advance_time(minutes=1)
    assert "Nobody has answered" in get_text_body(mailbox.messages[-1])
    alert_timeline.resolve_incidents(incident)
    assert list_subjects(mailbox, PARTNER_EMAIL) == [DOWN_SUBJECT, f"Resolved. {DOWN_SUBJECT}"]


@pytest.mark.parametrize("is_acknowledged", [True, False])
def test_it_does_not_escalate_if_acknowledged_or_resolved_in_time(
    alert_timeline, mailbox, is_acknowledged
):
    create_partner_channel(escalate_minutes=15)
    incidents = [alert_timeline.open_incident()]
    if is_acknowledged:
        acknowledge_incidents(incidents, "Ana")
        incidents.append(
            alert_timeline.open_incident("Checkout is down", outage=OutageScope.PARTIAL)
        )
        alert_timeline.advance_time(hours=1)
    alert_timeline.resolve_incidents(*incidents)
    alert_timeline.advance_time(hours=1)
    assert list_subjects(mailbox, PARTNER_EMAIL) == []


def test_it_sends_nothing_for_an_outage_within_maintenance(alert_timeline, mailbox):
    schedule_maintenance(1, alert_timeline.store)
    incident = alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=30)
    alert_timeline.resolve_incidents(incident)
    alert_timeline.advance_time(days=1)
    assert list_subjects(mailbox) == []
    assert "maintenance" in list_delivery_reasons(incident)


def test_it_sends_an_incident_still_open_after_maintenance(alert_timeline, mailbox):
    maintenance.add_weekly_window([2], time(23), time(1))
    alert_timeline.advance_to(23, 30)
    alert_timeline.open_incident()
    alert_timeline.advance_to(0, 59)
    assert list_subjects(mailbox) == []
    alert_timeline.advance_to(1)
    assert list_subjects(mailbox) == [DOWN_SUBJECT]


@pytest.mark.parametrize("reopens", [True, False])
def test_it_sends_only_the_difference_after_maintenance(alert_timeline, mailbox, reopens):
    incident = alert_timeline.open_incident()
    schedule_maintenance(1)
    alert_timeline.resolve_incidents(incident)
    again = reopens and alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=59)
    assert list_subjects(mailbox) == [DOWN_SUBJECT]
    alert_timeline.advance_time(minutes=2)
    if again:
        assert list_subjects(mailbox) == [DOWN_SUBJECT]
        alert_timeline.resolve_incidents(again)
    assert list_subjects(mailbox) == [DOWN_SUBJECT, f"Resolved. {DOWN_SUBJECT}"]


def test_it_sends_a_recovery_despite_a_second_outage_within_maintenance(alert_timeline, mailbox):
    incident = alert_timeline.open_incident()
    schedule_maintenance(1)
    alert_timeline.resolve_incidents(incident)
    alert_timeline.resolve_incidents(alert_timeline.open_incident())
    alert_timeline.advance_time(hours=2)
    assert list_subjects(mailbox) == [DOWN_SUBJECT, f"Resolved. {DOWN_SUBJECT}"]


def test_maintenance_covers_no_other_store_and_no_late_order(alert_timeline, mailbox):
    window = schedule_maintenance(5, alert_timeline.store)
    alert_timeline.open_incident("Order is late", "ship_by", OutageScope.NONE)
    alert_timeline.open_incident(store=create_store("Other", "other.example"))
    alert_timeline.open_incident()
    assert len(mailbox.messages) == 2
    maintenance.remove_window(window)
    alert_timeline.advance_time(seconds=0)
    assert list_subjects(mailbox)[2:] == [DOWN_SUBJECT]


def test_it_records_a_paused_channel(alert_timeline, mailbox):
    update_channel(get_owner_email_channel(), paused=True)
    assert list_delivery_reasons(alert_timeline.open_incident()) == ["paused"]
    assert list_subjects(mailbox) == []
