from contextlib import closing
from queue import SimpleQueue

import pytest

from app.browser.availability import find_chromium
from app.browser.shopper.chromium import Chromium, Driver
from app.browser.shopper.tab import Tab
from tests.browser.shop import Shop

# The test shop has no timers, so its pages need a fraction of the waits that real themes do.
WAIT_FACTOR = 0.1


class SharedChromium(Chromium):
    """A browser outside the sandbox that outlives attempts: `close` discards only its contexts."""

    def close(self):
        for context in self._browser.contexts:
            self._submit(context.close()).result()
        self._events = SimpleQueue()


@pytest.fixture(autouse=True)
def enable_browser(configure):
    configure(LOJAVIVA_BROWSER_CONCURRENCY="1", LOJAVIVA_ALLOWED_NETWORKS="127.0.0.1/32")


@pytest.fixture
def shop(serve):
    shop = Shop()
    shop.url = serve(shop.app) + "/"
    return shop


@pytest.fixture(scope="module")
def shared_chromium():
    arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with closing(Driver()) as driver:
        browser = driver.launch_browser(find_chromium(), arguments, is_sandboxed=False)
        yield SharedChromium(driver, browser)


@pytest.fixture
def chromium(shared_chromium, monkeypatch):
    """The shared browser, with shorter waits."""
    wait_for_duration, wait_until_idle = Tab.wait_for_duration, Tab.wait_until_idle
    monkeypatch.setattr(
        Tab, "wait_for_duration", lambda tab, seconds: wait_for_duration(tab, seconds * WAIT_FACTOR)
    )
    monkeypatch.setattr(
        Tab,
        "wait_until_idle",
        lambda tab, quiet_ms=300: wait_until_idle(tab, quiet_ms * WAIT_FACTOR),
    )
    with closing(shared_chromium):
        yield shared_chromium
