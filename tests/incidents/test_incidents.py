"""Incident pages, API, signed and share links, and pruning."""

from datetime import timedelta

from sqlalchemy import select

from app.accounts.signals import store_deleting
from app.alerts.models import Delivery
from app.alerts.outbox.deliveries import enqueue_message
from app.alerts.services.channels import add_channel, remove_channel
from app.core import clock
from app.core.db import db
from app.incidents.models import Incident, IncidentEventType, OutageScope
from app.incidents.services import TimelineEntry, add_timeline_entry, open_incident
from jobs.tasks.alerts import prune_history
from tests.alerts.helpers import extract_alert_link, get_owner_email_channel, list_subjects
from tests.support.alerts import build_incident_details, build_localized_text, send_due_deliveries
from tests.support.application import record_queries


def open_incident_after_failed_check(store):
    evidence = {"url": "https://shop.example/?key=s3cret", "status": 503, "excerpt": "<b>Maria"}
    earlier = clock.now() - timedelta(seconds=15)
    failed = TimelineEntry(
        IncidentEventType.CHECK_FAILED, earlier, build_localized_text("No answer."), evidence
    )
    incident = open_incident(build_incident_details(store, monitor_id=7), clock.now(), [failed])
    send_due_deliveries()
    return incident


def test_it_shows_the_timeline_on_the_page_and_in_the_api(alert_timeline, merchant, mailbox):
    incident = open_incident_after_failed_check(alert_timeline.store)
    alert_timeline.advance_time(minutes=3)
    alert_timeline.resolve_incidents(incident)
    shown = merchant.api.get(f"/api/v1/incidents/{incident.id}").json
    assert [(line["type"], line["status"]) for line in shown.pop("timeline")] == [
        ("check_failed", None),
        ("opened", None),
        ("notification", "accepted"),
        ("resolved", None),
        ("notification", "accepted"),
    ]
    assert (shown["monitorId"], shown["resolvedAt"]) == (7, "2031-03-12T15:03:00Z")
    assert merchant.api.get("/api/v1/incidents").json["data"] == [shown]
    assert merchant.api.get("/api/v1/incidents?status=open").json["total"] == 0
    page = merchant.client.get(f"/incidents/{incident.id}").page_text
    assert "Alert by Email merchant@example.com Sent." in page
    assert "<b>Maria" in page


def test_page_collapses_a_long_run_of_identical_failures(alert_timeline, merchant):
    incident = alert_timeline.open_incident(send=False)
    for text in ["Timed out."] * 30 + ["Refused."] * 2:
        alert_timeline.advance_time(minutes=1)
        add_timeline_entry(
            incident,
            TimelineEntry(IncidentEventType.CHECK_FAILED, clock.now(), build_localized_text(text)),
        )
    page_text = merchant.client.get(f"/incidents/{incident.id}").page_text
    assert (page_text.count("Timed out."), page_text.count("Refused.")) == (1, 2)
    assert "It kept failing like this until Mar 12, 2031 12:30" in page_text


def test_it_lists_incidents_in_a_fixed_number_of_queries(merchant):
    def count_queries():
        db.session.commit()
        with record_queries() as statements:
            assert "Item 0" in merchant.client.get("/incidents").page_text
        return len(statements)

    open_incident(build_incident_details(merchant.store, "Item 0"), clock.now())
    few = count_queries()
    for n in range(1, 10):
        open_incident(build_incident_details(merchant.store, f"Item {n}"), clock.now())
    assert count_queries() <= few


def test_signed_link_acknowledges_on_post_but_not_on_get(app, alert_timeline, mailbox, receiver):
    add_channel("webhook", receiver.url)
    incident, phone = alert_timeline.open_incident(), app.test_client()
    link = extract_alert_link(mailbox.messages[0])
    assert "I'm on it" in phone.get(f"{link}?acknowledge=1").page_text
    assert incident.acknowledged_at is None
    assert phone.post(link.replace("/a/", "/a/1"), data={"acknowledge": 1}).status_code == 404
    assert (
        "Being handled"
        in phone.post(link, data={"acknowledge": 1}, follow_redirects=True).page_text
    )
    alert_timeline.advance_time(days=6)
    assert (len(mailbox.messages), receiver.events[1]["type"]) == (1, "incident.acknowledged")
    alert_timeline.advance_time(days=2)
    assert phone.get(link).status_code == 404


def test_signed_link_shows_incidents_opened_after_the_message(
    alert_timeline, mailbox, anonymous_client
):
    alert_timeline.open_incident("Product is down", outage=OutageScope.PARTIAL)
    alert_timeline.advance_time(minutes=1)
    alert_timeline.open_incident()
    (message,) = mailbox.messages
    page = anonymous_client.get(extract_alert_link(message))
    assert page.page.css_first("h1").text() == "Home page is down"
    assert "Also affected Product is down" in page.page_text


def test_removing_a_channel_invalidates_its_links(alert_timeline, mailbox, anonymous_client):
    alert_timeline.open_incident()
    remove_channel(get_owner_email_channel())
    assert anonymous_client.get(extract_alert_link(mailbox.messages[0])).status_code == 404


def test_it_snoozes_by_page_and_rejects_an_action_once_resolved(alert_timeline, merchant):
    incident = alert_timeline.open_incident()
    response = merchant.client.post(
        f"/incidents/{incident.id}/snooze", data={"minutes": 60}, follow_redirects=True
    )
    assert "merchant snoozed it until Mar 12, 2031 13:00." in response.page_text
    alert_timeline.resolve_incidents(incident)
    assert merchant.api.post(f"/api/v1/incidents/{incident.id}/acknowledge").status_code == 422


def test_it_shares_an_incident_without_people_or_secrets_until_revoked(
    alert_timeline, merchant, anonymous_client
):
    incident = open_incident_after_failed_check(alert_timeline.store)
    merchant.client.post(f"/incidents/{incident.id}/acknowledge")
    api = f"/api/v1/incidents/{incident.id}/share"
    link = merchant.api.post(api).json["url"]
    page = anonymous_client.get(link)
    assert "HTTP status 503" in page.page_text
    assert not [
        text for text in ("s3cret", "Maria", "@example", "is handling") if text in page.text
    ]
    merchant.api.delete(api)
    assert merchant.api.post(api).json["url"] != link
    assert anonymous_client.get(link).status_code == 404


def test_it_closes_a_deleted_stores_incidents_without_notifying(alert_timeline, mailbox):
    incident = alert_timeline.open_incident()
    store_deleting.send(alert_timeline.store)
    db.session.delete(alert_timeline.store)
    alert_timeline.advance_time(days=1)
    assert (incident.resolved_at is not None, len(list_subjects(mailbox))) == (True, 1)


def test_it_prunes_what_is_old_but_nothing_open_or_pending(alert_timeline, merchant, mailbox):
    merchant.account.plan = "free"
    alert_timeline.resolve_incidents(alert_timeline.open_incident("Old"))
    enqueue_message(get_owner_email_channel(), "sent", build_localized_text("Digest"))
    still_open = alert_timeline.open_incident("Open", "stock", OutageScope.NONE)
    pending = enqueue_message(get_owner_email_channel(), "pending", build_localized_text("Digest"))
    alert_timeline.traveller.shift(timedelta(days=91))
    assert prune_history() == "1 incidents and 1 other deliveries pruned"
    assert db.session.scalars(select(Incident.id)).all() == [still_open.id]
    remaining_rows = db.session.execute(
        select(Delivery.incident_id, Delivery.id).order_by(Delivery.id)
    ).all()
    assert (len(remaining_rows), remaining_rows[0][0], remaining_rows[1][1]) == (
        2,
        still_open.id,
        pending.id,
    )
