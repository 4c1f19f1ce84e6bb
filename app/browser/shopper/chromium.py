"""Starts Chromium through Playwright, and gives the shopper its DevTools sessions.

Playwright's synchronous calls have no timeout on a frozen page, so its asynchronous API runs in a
thread, and the shopper waits for futures.
"""

import asyncio
import subprocess
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from playwright.async_api import Browser, CDPSession, Dialog, Error, async_playwright

from app.browser.shopper.protocol import LAUNCH_ERROR

type Message = dict[str, Any]

SCRIPT_ERROR_EVENT = "Playwright.pageError"

# It replaces Playwright's list.
_DISABLED_FEATURES = (
    "AutofillServerCommunication,HttpsUpgrades,MediaRouter,OptimizationHints,PaintHolding,"
    "Prerender2,RenderDocument,SpareRendererForSitePerProcess,Translate"
)
_ARGUMENTS = (
    *("--disable-gpu", "--disable-software-rasterizer", "--disable-smooth-scrolling"),
    *("--disable-quic", "--no-pings", "--force-webrtc-ip-handling-policy=disable_non_proxied_udp"),
    "--disable-domain-reliability",
    f"--disable-features={_DISABLED_FEATURES}",
    # On Linux the network service has no sandbox of its own, so its process only costs CPU.
    "--enable-features=CDPScreenshotNewSurface,NetworkServiceInProcess2",
    # A page lives for seconds, too briefly for compilers, code caches and frequent garbage
    # collection to pay off.
    "--v8-cache-options=none",
    "--js-flags=--max-old-space-size=512 --min-semi-space-size=32 --initial-old-space-size=128"
    " --no-turbofan --no-maglev --no-sparkplug --single-threaded-gc --no-flush-bytecode",
)
_COMMAND_TIMEOUT_SECONDS = 60


class ProtocolError(Exception):
    """Chromium has answered a command with an error."""


class BrowserError(Exception):
    """Chromium did not start, or one of its processes has crashed."""


class Driver:
    """Playwright's Node.js process, and the thread of its event loop. It serves every attempt."""

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._playwright = self.submit(async_playwright().start()).result()

    def close(self) -> None:
        self.submit(self._playwright.stop()).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def submit[Result](self, coroutine: Coroutine[Any, Any, Result]) -> Future[Result]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def launch_browser(
        self, executable: str, arguments: Sequence[str], is_sandboxed: bool = True
    ) -> Browser:
        launch = self._playwright.chromium.launch(
            executable_path=executable,
            args=[*_ARGUMENTS, *arguments],
            chromium_sandbox=is_sandboxed,
        )
        try:
            return self.submit(launch).result()
        except Error as error:
            raise BrowserError(f"{LAUNCH_ERROR}: {_extract_launch_cause(error)}") from error


class Chromium:
    """One browser process. Event handlers run inside its waits, so they may only post commands."""

    def __init__(self, driver: Driver, browser: Browser) -> None:
        self.on_event: Callable[[str, Message], None] = lambda method, params: None
        self._events = SimpleQueue[Message | None]()  # None only ends a wait
        self._submit, self._browser = driver.submit, browser
        self._session = self._submit(self._attach_to_browser()).result()
        self.major_version = browser.version.partition(".")[0]

    def close(self) -> None:
        self._submit(self._browser.close()).result()

    def open_page(self, **context_options: Any) -> CDPSession:
        """Open a page in a new context, which has an empty cache and no cookies."""
        return self._submit(self._open_page(context_options)).result()

    def post_command(
        self, method: str, params: Message | None = None, session: CDPSession | None = None
    ) -> Future[Message]:
        """Send a command to `session`, or to the browser, without waiting for its response."""
        return self._submit((session or self._session).send(method, params))

    def send_command(
        self,
        method: str,
        params: Message | None = None,
        session: CDPSession | None = None,
        timeout_seconds: float = _COMMAND_TIMEOUT_SECONDS,
    ) -> Message:
        command = self.post_command(method, params, session)
        if (result := self.wait_for_result(command, timeout_seconds)) is None:
            raise TimeoutError(f"no response to {method} in timeout_seconds={timeout_seconds}")
        return result

    def wait_for_result(self, command: Future[Message], timeout_seconds: float) -> Message | None:
        """Dispatch events until `command` has a result. Return None on timeout."""
        command.add_done_callback(lambda _: self._events.put(None))
        deadline = time.monotonic() + timeout_seconds
        while not (command.done() and self._events.empty()):
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                break
            with suppress(Empty):
                if event := self._events.get(timeout=remaining_seconds):
                    self.on_event(event["method"], event.get("params") or {})
        if not self._browser.is_connected():
            raise BrowserError("Chromium has exited")
        try:
            return (command.result() or {}) if command.done() else None
        except Error as error:
            raise ProtocolError(error.message) from error

    def dispatch_events(self, duration_seconds: float) -> None:
        self.wait_for_result(Future(), duration_seconds)

    async def _attach_to_browser(self) -> CDPSession:
        session = await self._browser.new_browser_cdp_session()
        session.on("event", self._queue_event)
        return session

    async def _open_page(self, context_options: Message) -> CDPSession:
        context = await self._browser.new_context(accept_downloads=False, **context_options)
        context.on("dialog", _accept_dialog)
        page = await context.new_page()
        page.on("pageerror", self._queue_script_error)
        session = await context.new_cdp_session(page)
        session.on("event", self._queue_event)
        return session

    def _queue_event(self, event: Message) -> None:
        self._events.put(event)

    def _queue_script_error(self, error: Error) -> None:
        text = f"{error.name}: {error.message}" if error.name else error.message
        self._queue_event({"method": SCRIPT_ERROR_EVENT, "params": {"text": text}})


async def _accept_dialog(dialog: Dialog) -> None:
    with suppress(Error):  # its page has closed
        await dialog.accept()


def _extract_launch_cause(error: Error) -> str:
    """Return the last line that Chromium has logged, or else Playwright's summary."""
    lines = [line.rpartition("] ")[2] for line in error.message.splitlines() if "[err]" in line]
    return lines[-1] if lines else error.message.partition("\n")[0]


def build_proxy_arguments(proxy_port: int) -> list[str]:
    """Route HTTP through the proxy, and turn WebSockets off in every frame and worker.

    The blocklist cannot inspect WebSocket messages. Chromium opens a WebSocket through the `socks`
    entry, which names a privileged port that nothing in the sandbox can listen on.
    """
    proxy = f"socks5://127.0.0.1:{proxy_port}"
    return [
        f"--proxy-server=http={proxy};https={proxy};socks=socks5://127.0.0.1:1",
        "--proxy-bypass-list=<-loopback>",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]


def install_certificates(certificates: Sequence[str]) -> None:
    """Trust the PEM `certificates` as authorities, in the NSS database that Chromium reads."""
    directory = Path.home() / ".pki/nssdb"
    for index, certificate in enumerate(certificates):
        directory.mkdir(parents=True, exist_ok=True)
        command = ["certutil", "-A", "-a", "-t", "C,,", "-n", str(index), "-d", f"sql:{directory}"]
        subprocess.run(command, input=certificate, text=True, check=True)
