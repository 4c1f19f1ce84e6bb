"""The daily digest and the weekly report."""

from datetime import time

from flask import current_app
from sqlalchemy import select, update

from app.alerts.models import Delivery, Recipient
from app.alerts.services.channels import add_channel, remove_channel, select_channels
from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.incidents.models import OutageScope
from app.insights.models import InsightEvaluation, InsightTopic
from app.insights.reports import build_weekly_report, load_current_inputs
from app.insights.services import update_preferences
from app.insights.worker import run_due_evaluations
from app.orders.sources import list_sources
from app.platforms.types import Marketplace
from tests.alerts.helpers import get_text_body
from tests.insights.helpers import build_order, list_subjects, record_sale, run_evaluations_for
from tests.support.application import record_queries
from tests.support.factories import make_merchant
from tests.support.monitors import make_monitor
from tests.support.orders import save_orders


def advance_time(timeline, **duration):
    run_evaluations_for(timeline, InsightTopic.REPORTS, **duration)


def flush_overdue_reports(timeline, mailbox):
    """Send and discard the overdue reports: the account is older than the test's clock."""
    record_sale("OLD", 1, days_ago=60)
    advance_time(timeline, seconds=1)
    mailbox.messages.clear()


def test_it_sends_a_daily_digest_and_a_monday_report(alert_timeline, mailbox):
    flush_overdue_reports(alert_timeline, mailbox)
    record_sale("A", 2, days_ago=0, marketplace=Marketplace.SHOPEE)
    record_sale("B", 3, days_ago=0)
    next(s for s in list_sources() if s.marketplace is Marketplace.SHOPEE).record.name = "Outlet"
    db.session.commit()
    alert_timeline.open_incident("Pix is gone")
    advance_time(alert_timeline, hours=19, minutes=58)
    save_orders(build_order("1", 6))
    mailbox.messages.clear()
    advance_time(alert_timeline, minutes=2)

    assert list_subjects(mailbox) == ["merchant account: Your summary for Mar 13, 2031"]
    text = get_text_body(mailbox.messages[0])
    for part in ("Needs you: Pix is gone.", "To ship today: 1.", "Yesterday: 2 orders, R$50.00"):
        assert part in text
    assert "Outlet: 1 order, R$20.00" in text and "1 incident: Pix is gone" in text

    advance_time(alert_timeline, days=5)
    assert len([subject for subject in list_subjects(mailbox) if "Your summary" in subject]) == 6
    (weekly,) = [message for message in mailbox.messages if "Your week" in message["Subject"]]
    assert weekly["Subject"].endswith("Mar 10, 2031 to Mar 16, 2031")
    assert "In the week: 3 orders, R$100.00" in get_text_body(weekly)


def test_the_digest_includes_overnight_incidents(alert_timeline, mailbox):
    flush_overdue_reports(alert_timeline, mailbox)
    advance_time(alert_timeline, hours=15)
    night_incident = alert_timeline.open_incident()
    advance_time(alert_timeline, minutes=4)
    alert_timeline.resolve_incidents(night_incident)
    advance_time(alert_timeline, hours=5)
    assert "1 incident: Home page is down (4 minutes)." in get_text_body(mailbox.messages[-1])
    advance_time(alert_timeline, days=1)
    assert "No new incidents." in get_text_body(mailbox.messages[-1])


def test_a_webhook_receives_reports_only_if_selected(alert_timeline, mailbox, receiver):
    webhook = add_channel("webhook", receiver.url)
    flush_overdue_reports(alert_timeline, mailbox)
    advance_time(alert_timeline, days=1)
    assert (len(mailbox.messages), receiver.events) == (1, [])

    update_preferences(report_channel_id=webhook.id, report_time=time(15))
    advance_time(alert_timeline, hours=4)
    assert receiver.events == [], "today's was sent already"
    advance_time(alert_timeline, days=1)
    assert (len(mailbox.messages), len(receiver.events)) == (1, 1)

    remove_channel(webhook)
    advance_time(alert_timeline, days=1)
    assert len(mailbox.messages) == 2


def test_the_report_time_follows_daylight_saving(alert_timeline, mailbox):
    db.session.scalar(select_channels()).recipient.time_zone = "Europe/Lisbon"
    flush_overdue_reports(alert_timeline, mailbox)
    alert_timeline.traveller.move_to("2031-03-29T12:00:00+00:00")
    advance_time(alert_timeline, seconds=1)
    mailbox.messages.clear()
    advance_time(alert_timeline, hours=18, minutes=59)
    assert not mailbox.messages
    advance_time(alert_timeline, minutes=1)
    assert (clock.now().hour, len(mailbox.messages)) == (7, 1)


def test_it_sends_nothing_if_unconfigured_or_disabled(merchant, alert_timeline, mailbox):
    advance_time(alert_timeline, days=1)
    make_monitor(merchant)
    update_preferences(daily_digest=False, weekly_report=False)
    advance_time(alert_timeline, days=8)
    assert not mailbox.messages

    update_preferences(daily_digest=True)
    advance_time(alert_timeline, days=1)
    assert "merchant shop now: Not watched." in get_text_body(mailbox.messages[0])


def test_it_lists_all_open_incidents_on_one_line(merchant, alert_timeline):
    for title in ("Pix is gone", "Boleto is gone"):
        alert_timeline.open_incident(title, "checkout", OutageScope.NONE, send=False)
    report = build_weekly_report(load_current_inputs(clock.now()), clock.now().date(), "UTC")
    assert report.lines[0]["en"] == "Needs you: Pix is gone; Boleto is gone."


def make_report_accounts(names):
    merchants = [make_merchant(name) for name in names]
    for merchant in merchants:
        make_monitor(merchant)
    return merchants


def run_reports_now():
    """Make every account's reports due, and return the number of queries that enqueue them."""
    with all_accounts():
        db.session.execute(update(InsightEvaluation).values(due_at=clock.now()))
        db.session.commit()
    with current_app.app_context(), record_queries() as statements:
        run_due_evaluations(InsightTopic.REPORTS)
    return len(statements)


def list_digests():
    with all_accounts():
        query = select(Delivery).where(Delivery.topic.startswith("message:digest"))
        return {
            row.label: " ".join(line["en"] for line in row.content["lines"])
            for row in db.session.scalars(query)
        }


def test_a_batch_takes_as_many_queries_as_one_account_and_mixes_no_figures(alert_timeline):
    make_report_accounts(["first"])
    single_count = run_reports_now()
    make_report_accounts(["second", "third", "fourth"])
    assert run_reports_now() == single_count

    record_sale("A", 2, days_ago=1)
    alert_timeline.open_incident("Pix is gone", send=False)
    make_report_accounts(["fifth"])
    run_reports_now()
    digests = list_digests()
    assert "Needs you: Pix is gone. Yesterday: 1 order" in digests.pop("merchant@example.com")
    assert digests == {
        f"{name}@example.com": f"Nothing needs you right now. {name} shop now: Not watched."
        " No new incidents."
        for name in ("first", "second", "third", "fourth", "fifth")
    }


def test_an_account_whose_report_fails_loses_only_its_own(alert_timeline):
    broken = make_report_accounts(["first", "broken", "last"])[1]
    with broken.enter_scope():
        db.session.execute(update(Recipient).values(time_zone="Not/AZone"))
    run_reports_now()
    assert set(list_digests()) == {"first@example.com", "last@example.com"}
