"""Browser test of nine missed alerts, produced by the real engine and outbox, then diagnosed."""

from contextlib import contextmanager
from datetime import time, timedelta

from playwright.sync_api import expect

from app.accounts.models import StaffRole
from app.accounts.stores import create_store
from app.alerts.services import maintenance
from app.alerts.services.channels import add_channel, remove_channel, update_channel
from app.core import clock
from app.core.db import db
from app.monitoring.services import create_monitor, pause_monitor, resume_monitor
from tests.admin.helpers import build_missing_alert_params
from tests.alerts.helpers import get_owner_email_channel, update_owner_policy
from tests.support.alerts import send_due_deliveries
from tests.support.browser import log_in
from tests.support.monitors import check_monitor
from tests.support.routes import make_staff


class MissedAlertScenarios(dict):
    """Form parameters and expected text by headline. Each has its own store and hour."""

    def __init__(self, timeline, storefront):
        self.timeline, self.storefront = timeline, storefront

    @contextmanager
    def add_scenario(self, headline, expected_text):
        self.storefront.status, self.storefront.headers = 200, {}
        store = create_store(f"Shop {len(self)}", self.storefront.url)
        monitor = create_monitor(store, "page", self.storefront.url, name="Home")
        self[headline] = (build_missing_alert_params(store), expected_text)
        yield monitor
        self.timeline.advance_time(minutes=20)
        pause_monitor(monitor)
        self.timeline.advance_time(minutes=40)

    def fail_checks(self, monitor, check_count=3, status=503):
        self.storefront.status = status
        check_monitor(monitor, check_count)
        send_due_deliveries()


def run_scenarios(scenarios, timeline, receiver):
    with scenarios.add_scenario("The monitor was paused", "por Lojaviva") as monitor:
        pause_monitor(monitor)
        timeline.advance_time(minutes=15)
        resume_monitor(monitor)
    with scenarios.add_scenario(
        "We were not checking when we should have been", "A falha foi nossa"
    ) as monitor:
        timeline.advance_time(minutes=15)
        check_monitor(monitor)
    with scenarios.add_scenario(
        "The shop's protection was turning us away", "contra robôs"
    ) as monitor:
        scenarios.storefront.headers = {"cf-mitigated": "challenge"}
        scenarios.fail_checks(monitor, status=403)
    with scenarios.add_scenario(
        "It failed too few times in a row", "não 3 vezes seguidas"
    ) as monitor:
        scenarios.fail_checks(monitor, check_count=2)
    with scenarios.add_scenario(
        "The alert was sent, and the provider accepted it", "spam"
    ) as monitor:
        scenarios.fail_checks(monitor)
    with scenarios.add_scenario(
        "A maintenance window held the alert", "manutenção programada"
    ) as monitor:
        maintenance.add_one_off_window(clock.now(), clock.now() + timedelta(minutes=30))
        scenarios.fail_checks(monitor)
    with scenarios.add_scenario("Quiet hours held the alert", "horário de silêncio") as monitor:
        update_owner_policy(quiet_from=time(18, 30), quiet_until=time(18, 40), wake_for=[])
        scenarios.fail_checks(monitor)
    with scenarios.add_scenario("The channel was paused", "merchant@example.com") as monitor:
        update_channel(get_owner_email_channel(), paused=True)
        scenarios.fail_checks(monitor)
    with scenarios.add_scenario("Sending the alert failed", "HTTP 400") as monitor:
        remove_channel(get_owner_email_channel())
        receiver.failure_status = 400
        add_channel("webhook", receiver.url)
        scenarios.fail_checks(monitor)


def test_console_diagnoses_missed_alerts_and_replays_dead_letter(
    alert_timeline, page, site_url, merchant, stub_storefront, mailbox, receiver
):
    merchant.user.language = "pt_BR"
    scenarios = MissedAlertScenarios(alert_timeline, stub_storefront)
    run_scenarios(scenarios, alert_timeline, receiver)

    log_in(page, site_url, make_staff(StaffRole.SUPPORT).email)
    page.get_by_label("Find an account").fill("MERCHANT@example.com")
    page.get_by_role("button", name="Find").click()
    page.get_by_role("link", name="merchant account").click()
    page.get_by_role("link", name="Why no alert?").click()
    for headline, (params, expected_text) in scenarios.items():
        page.select_option("[name=store_id]", str(params["store_id"]))
        page.fill("[name=day]", params["day"])
        page.fill("[name=time]", params["time"])
        with page.expect_navigation():
            page.get_by_role("button", name="Explain").click()
        assert page.inner_text("#diagnosis h2") == headline
        assert expected_text in page.inner_text("#customer-message")

    receiver.clear_faults()
    page.get_by_role("link", name="Dead letters").click()
    page.get_by_role("link", name="HTTP 400").click()
    page.get_by_role("button", name="Replay all").click()
    expect(page.get_by_text("queued again")).to_be_visible()
    db.session.expire_all()
    alert_timeline.advance_time(minutes=1)
    assert [event["type"] for event in receiver.events] == ["incident.opened", "incident.resolved"]
