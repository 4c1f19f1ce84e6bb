"""Fixtures for browser tests: the system's Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from app.core.db import db
from tests.support.factories import PASSWORD

PHONE_VIEWPORT = {"width": 390, "height": 844}
TIMEOUT_MS = 60_000


@pytest.fixture(scope="session")
def browser():
    with launch_chromium() as chromium:
        yield chromium


@contextmanager
def launch_chromium():
    executable = os.environ.get("CHROMIUM") or next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    )
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-quic"])


@pytest.fixture
def page(browser):
    """A page with a phone viewport. A script error or a CSP violation fails the test."""
    context = browser.new_context(viewport=PHONE_VIEWPORT, locale="en-US")
    context.set_default_timeout(TIMEOUT_MS)
    page, errors = context.new_page(), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda m: "Content Security Policy" in m.text and errors.append(m.text))
    yield page
    context.close()
    assert not errors


@pytest.fixture
def site_url(app, serve, configure):
    """Serve the app from this process, and return its base URL."""
    url = serve(app)
    configure(LOJAVIVA_BASE_URL=url)
    return url


def log_in(page, site, email, password=PASSWORD):
    page.goto(f"{site}/login")
    page.fill("[name=email]", email)
    page.fill("[name=password]", password)
    with page.expect_navigation():
        page.press("[name=password]", "Enter")


@pytest.fixture
def merchant_page(page, site_url, merchant):
    db.session.commit()
    log_in(page, site_url, merchant.user.email)
    return page
