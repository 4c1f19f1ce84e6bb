"""The order in which a sender claims alerts and reports."""

from app.alerts.outbox.channel_health import FALLBACK_DELAY, fail_over_overdue_deliveries
from app.alerts.outbox.deliveries import enqueue_message
from tests.alerts.helpers import get_owner_email_channel, list_subjects
from tests.support.alerts import build_localized_text


def test_alert_is_sent_before_older_reports(alert_timeline, mailbox):
    for number in range(60):
        enqueue_message(get_owner_email_channel(), str(number), build_localized_text("Report"))
    alert_timeline.traveller.shift(1)
    alert_timeline.open_incident()
    is_alert_by_index = ["Report" not in subject for subject in list_subjects(mailbox)]
    assert len(is_alert_by_index) == 61
    assert is_alert_by_index.index(True) < 32  # it is in the first batch of concurrent sends


def test_overdue_reports_are_not_failed_over(alert_timeline, mailbox):
    enqueue_message(get_owner_email_channel(), "digest", build_localized_text("Report"))
    alert_timeline.open_incident(send=False)
    alert_timeline.traveller.shift(2 * FALLBACK_DELAY)
    assert fail_over_overdue_deliveries() == 1
