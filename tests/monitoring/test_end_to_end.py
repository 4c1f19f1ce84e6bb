"""The real processes, a real browser, nginx and an SMTP server."""

import re

import pytest
from playwright.sync_api import expect

from tests.accounts.email_helpers import extract_link
from tests.support.factories import PASSWORD
from tests.support.servers import wait_until


def submit_form(page, **fields):
    for name, value in fields.items():
        page.fill(f"[name={name}]", value)
    page.press(f"[name={name}]", "Enter")


@pytest.mark.timeout(400)
def test_one_outage_makes_one_alert_and_one_timeline(installation, page, nginx, mailbox, receiver):
    (nginx.directory / "index.html").write_text("<h1>Loja</h1><button>Comprar</button>")
    nginx.start()
    running = installation(LOJAVIVA_SMTP_URL=mailbox.url)

    page.goto(f"{running.url}/signup")
    submit_form(page, name="Ana", email="ana@example.com", password=PASSWORD)
    page.goto(extract_link(wait_until(lambda: mailbox.messages)[0]))
    page.get_by_role("button", name="Confirm my email").click()
    expect(page.get_by_text("Your email is confirmed.")).to_be_visible()
    page.goto(f"{running.url}/channels/new?kind=webhook")
    submit_form(page, address=receiver.url)
    expect(page.get_by_text("Channel added.")).to_be_visible()

    page.goto(f"{running.url}/monitors/new")
    page.get_by_role("link", name="Add a shop").click()
    submit_form(page, url=nginx.url)
    page.wait_for_url(re.compile(r"/\d+$"))
    page.goto(f"{running.url}/monitors/new")
    submit_form(page, url=nginx.url, name="Home", keyword="comprar")
    condition, checks = page.locator("#condition"), page.locator("#charts .strip").first
    expect(condition).to_contain_text("Working")

    def check_until(expected_text):
        """Press the button, because the free plan checks only every minute."""
        while expected_text not in condition.text_content():
            shown = checks.locator("rect").count()
            page.get_by_role("button", name="Check now").click()
            expect(checks.locator("rect")).not_to_have_count(shown)

    def list_notifications():
        events = [event["type"] for event in receiver.events if "incident" in event["type"]]
        return events, [message["Subject"] for message in mailbox.messages[1:]]

    nginx.stop()
    check_until("Down")
    wait_until(lambda: all(list_notifications()))
    page.get_by_role("link", name="See the incident").click()
    incident_url = page.url
    page.go_back()
    nginx.start()
    check_until("Working")
    wait_until(lambda: all(len(items) >= 2 for items in list_notifications()))

    page.goto(incident_url)
    timeline = page.locator(".timeline")
    expect(timeline).to_contain_text("Working again: 2 checks in a row passed.")
    assert timeline.get_by_text("The server refused the connection.").count() >= 3
    expect(timeline).to_contain_text("ana@example.com")
    running.stop()
    events, subjects = list_notifications()
    assert events == ["incident.opened", "incident.resolved"]
    assert len(subjects) == 2
    assert "Home is down" in subjects[0] or "Home está fora do ar" in subjects[0]
