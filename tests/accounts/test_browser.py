"""Browser tests of polling in app.js, and of the sign-up flow."""

import re

import pytest
from flask import Response, render_template_string, request
from playwright.sync_api import expect

from tests.accounts.email_helpers import deliver_queued_emails, extract_link
from tests.support.factories import PASSWORD
from tests.support.servers import wait_until

PANEL_TEMPLATE = """<div id="panel" {{ ui.poll("/panel", 0.1) }}>
  <p id="count">{{ count }}</p><input id="note"><input id="next">
  <details><summary>More</summary></details></div>"""
PAGE_TEMPLATE = '{% extends "base.html" %}{% block content %}' + PANEL_TEMPLATE + "{% endblock %}"


class PollingApp:
    """A WSGI wrapper that adds a polling page at `/panel`. `failure` overrides its response."""

    def __init__(self, app):
        self.app, self.count, self.failure = app, 0, None

    def __call__(self, environ, start_response):
        if environ["PATH_INFO"] != "/panel":
            return self.app(environ, start_response)
        if self.failure == "session":
            return self.app(environ | {"PATH_INFO": "/stores"}, start_response)
        self.count += 1
        with self.app.request_context(environ):
            html = render_template_string(
                PANEL_TEMPLATE if request.htmx else PAGE_TEMPLATE, count=self.count
            )
        return (self.failure or Response(html, mimetype="text/html"))(environ, start_response)


@pytest.fixture
def polling_app(app, serve, page):
    server = PollingApp(app)
    page.goto(f"{serve(server)}/panel")
    return server


def wait_for_refresh(page):
    initial_count = int(page.text_content("#count"))
    wait_until(lambda: int(page.text_content("#count")) > initial_count + 1)


def test_polling_preserves_focus_and_input_and_pauses_in_hidden_tab(page, polling_app):
    page.click("summary")
    page.fill("#note", "half a sentence")
    page.focus("#next")
    wait_for_refresh(page)
    expect(page.locator("#note")).to_have_value("half a sentence")
    expect(page.locator("#next")).to_be_focused()
    expect(page.locator("details")).to_have_attribute("open", "")

    sent_while_hidden = page.evaluate("""async () => {
        let sent = 0, due = 0;
        Object.defineProperty(document, "hidden", {value: true, configurable: true});
        document.addEventListener("htmx:beforeSend", () => sent++);
        await new Promise(go => addEventListener("htmx:beforeRequest", () => ++due > 2 && go()));
        delete document.hidden;
        return sent;
    }""")
    assert sent_while_hidden == 0
    wait_for_refresh(page)


def test_polling_error_is_shown_outside_panel_and_clears_on_success(page, polling_app):
    polling_app.failure = Response("<h1>Bad Gateway</h1>", 502, mimetype="text/html")
    expect(page.locator("#error-toast")).to_contain_text("went wrong on our side")
    assert "Bad Gateway" not in page.content()
    polling_app.failure = None
    expect(page.locator("#error-toast")).to_be_hidden()

    polling_app.failure = "session"
    expect(page.locator("#error-toast")).to_contain_text("Your session has ended")
    expect(page.locator("#error-toast-login")).to_have_attribute(
        "href", re.compile("next=%2Fpanel")
    )
    expect(page.locator("#note")).to_be_visible()


def test_user_signs_up_verifies_email_and_logs_out(page, site_url, mailbox):
    page.goto(f"{site_url}/signup")
    page.fill("[name=name]", "Ana")
    page.fill("[name=email]", "ana@example")
    page.press("[name=email]", "Tab")
    expect(page.locator("#email-error")).to_contain_text("Type an email address")
    page.fill("[name=email]", "ana@example.com")
    page.fill("[name=password]", PASSWORD)
    page.get_by_role("button", name="Show what I typed").click()
    expect(page.locator("[name=password]")).to_have_attribute("type", "text")
    page.press("[name=password]", "Enter")
    expect(page.get_by_text("Look for our link")).to_be_visible()

    page.goto(extract_link(deliver_queued_emails(mailbox)[0]))
    page.get_by_role("button", name="Confirm my email").click()
    expect(page.get_by_text("Your email is confirmed.")).to_be_visible()

    page.get_by_role("link", name="Settings").click()
    page.get_by_role("button", name="Log out").click()
    page.wait_for_url("**/login")
    page.go_back()
    expect(page.get_by_role("heading", name="Log in")).to_be_visible()
