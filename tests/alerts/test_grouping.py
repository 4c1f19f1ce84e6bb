"""Related incidents share one message."""

from hypothesis import given, settings
from hypothesis import strategies as st

from app.accounts.stores import create_store
from app.alerts.services.channels import add_channel
from app.core import clock
from app.incidents.models import OutageScope
from app.incidents.services import update_incident
from tests.alerts.helpers import get_text_body, list_delivery_reasons, list_subjects
from tests.support.alerts import build_incident_details

PART, NONE = OutageScope.PARTIAL, OutageScope.NONE
DOWN_SUBJECT = "merchant shop: Home page is down"


def test_full_outage_sends_one_alert_and_one_recovery(alert_timeline, mailbox, receiver):
    add_channel("webhook", receiver.url)
    product = alert_timeline.open_incident("Product is down", outage=PART)
    alert_timeline.advance_time(seconds=1)
    home = alert_timeline.open_incident()
    alert_timeline.advance_time(minutes=5)
    checkout = alert_timeline.open_incident("Checkout is down", outage=PART)
    alert_timeline.advance_time(minutes=40)
    stock = alert_timeline.open_incident("Stock cannot be read", "stock", PART)
    alert_timeline.advance_time(minutes=10)
    assert list_subjects(mailbox) == [f"{DOWN_SUBJECT} (+1)"]
    assert "Also: Product is down" in get_text_body(mailbox.messages[0])
    assert list_delivery_reasons(product) == ["gathering", "grouped"]
    assert list_delivery_reasons(checkout) == ["same_outage"]

    for incident in (stock, home, product, checkout):
        alert_timeline.resolve_incidents(incident)
        alert_timeline.advance_time(minutes=4)
    alert_timeline.advance_time(days=1)
    assert list_subjects(mailbox)[1:] == [f"Resolved. {DOWN_SUBJECT} (+2)"]
    assert len(receiver.events) == 8


def test_it_delays_a_first_alert_by_three_seconds_at_most(alert_timeline, mailbox):
    alert_timeline.open_incident("Product is down", outage=PART)
    alert_timeline.advance_time(seconds=3)
    assert len(mailbox.messages) == 1


def test_outage_does_not_suppress_another_incident(alert_timeline, mailbox):
    alert_timeline.open_incident()
    alert_timeline.open_incident("Certificate expires", "certificate", NONE)
    alert_timeline.open_incident("Pix is missing", "checkout", NONE)
    alert_timeline.advance_time(seconds=30)
    assert [subject.partition(": ")[2] for subject in list_subjects(mailbox)] == [
        "Home page is down",
        "Certificate expires",
        "Pix is missing",
    ]


def test_older_incident_does_not_suppress_an_outage(alert_timeline, mailbox):
    alert_timeline.open_incident("Pix is missing", "checkout", NONE)
    alert_timeline.open_incident("Product is down", outage=PART)
    alert_timeline.advance_time(minutes=16)
    home = alert_timeline.open_incident()
    assert list_subjects(mailbox)[2:] == [DOWN_SUBJECT]
    alert_timeline.resolve_incidents(home)
    assert list_subjects(mailbox)[3:] == [f"Resolved. {DOWN_SUBJECT}"]
    assert "Still open: Product is down" in get_text_body(mailbox.messages[-1])


def test_partial_recovery_lists_the_open_incidents(alert_timeline, mailbox):
    home, checkout = (
        alert_timeline.open_incident(),
        alert_timeline.open_incident("Checkout is down", outage=PART),
    )
    alert_timeline.resolve_incidents(home)
    alert_timeline.advance_time(minutes=19)
    assert list_subjects(mailbox) == [DOWN_SUBJECT]
    alert_timeline.advance_time(minutes=1)
    assert "Still open: Checkout is down" in get_text_body(mailbox.messages[1])
    alert_timeline.resolve_incidents(checkout)
    assert list_subjects(mailbox)[2:] == ["Resolved. merchant shop: Checkout is down"]


def test_large_group_sends_one_message_and_sets_a_channel_cooldown(alert_timeline, mailbox):
    alert_timeline.open_incident()
    for n in range(520):
        last = alert_timeline.open_incident(f"Product {n} is down", outage=PART, send=False)
    alert_timeline.advance_time(milliseconds=1)
    alert_timeline.open_incident(store=create_store("Other", "other.example"))
    alert_timeline.advance_time(seconds=5)
    assert list_subjects(mailbox) == [DOWN_SUBJECT, "Other: Home page is down"]
    assert list_delivery_reasons(last) == ["same_outage"]


def test_recovery_is_threaded_under_the_alert_that_was_sent(alert_timeline, mailbox):
    brief_incident = alert_timeline.open_incident("Product is down", outage=PART, send=False)
    home = alert_timeline.open_incident(send=False)
    alert_timeline.resolve_incidents(brief_incident)
    alert_timeline.advance_time(minutes=1)
    alert_timeline.resolve_incidents(home)
    down, up = mailbox.messages
    assert up["Subject"].endswith("(+1)")
    assert up["References"] == down["References"]


def test_it_does_not_group_across_stores(alert_timeline, mailbox):
    alert_timeline.open_incident()
    alert_timeline.open_incident(store=create_store("Other", "other.example"))
    assert list_subjects(mailbox) == [DOWN_SUBJECT, "Other: Home page is down"]


def test_it_lists_many_incidents_in_one_message(alert_timeline, mailbox):
    incidents = [
        alert_timeline.open_incident(f"Item {n} is low", "stock", NONE, send=False)
        for n in range(20)
    ]
    alert_timeline.advance_time(seconds=1)
    alert_timeline.resolve_incidents(*incidents)
    assert list_subjects(mailbox) == [
        "merchant shop: Item 0 is low (+19)",
        "Resolved. merchant shop: Item 0 is low (+19)",
    ]
    assert "And 11 more." in get_text_body(mailbox.messages[0])


def test_update_is_sent_only_with_notify(alert_timeline, mailbox):
    incident = alert_timeline.open_incident("Expires in 14 days", "certificate", NONE)
    for days, notify in ((13, False), (7, True)):
        alert_timeline.advance_time(minutes=1)
        reworded = build_incident_details(
            alert_timeline.store, f"Expires in {days} days", "certificate", NONE
        )
        update_incident(incident, reworded, clock.now(), notify)
    alert_timeline.advance_time(minutes=1)
    assert list_subjects(mailbox)[1:] == ["merchant shop: Expires in 7 days"]


def test_it_sends_no_recovery_for_a_paused_monitor(alert_timeline, mailbox):
    incident = alert_timeline.open_incident()
    alert_timeline.resolve_incidents(incident, notify=False)
    alert_timeline.advance_time(days=1)
    assert list_subjects(mailbox) == [DOWN_SUBJECT]
    assert list_delivery_reasons(incident) == ["not_a_recovery"]


PARTS = {"Home": OutageScope.FULL, "Cart": PART, "Pix": NONE}
MOVES = st.tuples(st.sampled_from([*PARTS, "mail"]), st.sampled_from([0, 2, 40, 1500]))


@settings(max_examples=4)
@given(st.lists(MOVES, min_size=5, max_size=8))
def test_any_event_sequence_ends_with_a_recovery_message(alert_timeline, mailbox, moves):
    mailbox.messages.clear()
    open_incidents = {}
    for name, seconds in moves:
        if name == "mail":
            mailbox.rcpt_error = None if mailbox.rcpt_error else "451 try later"
        elif name in open_incidents:
            alert_timeline.resolve_incidents(open_incidents.pop(name))
        else:
            open_incidents[name] = alert_timeline.open_incident(name, outage=PARTS[name])
        alert_timeline.advance_time(seconds=min(seconds, 40) if mailbox.rcpt_error else seconds)
    mailbox.rcpt_error = None
    alert_timeline.resolve_incidents(*open_incidents.values())
    alert_timeline.advance_time(minutes=25)

    reported_down = set()
    for message in mailbox.messages:
        body_text = get_text_body(message).partition("Still open")[0]
        named = {name for name in PARTS if name in body_text}
        ended = "esolved." in message["Subject"]
        reported_down = reported_down - named if ended else reported_down | named
    assert not reported_down
    assert mailbox.messages or all(name == "mail" for name, _ in moves)
