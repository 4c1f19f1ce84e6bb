"""One Chromium tab: real taps, waits, and the evidence for a step."""

import base64
import json
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct, convert, to_builtins

from app.browser.shopper import blocklist, chromium
from app.browser.shopper.chromium import BrowserError, Chromium, Message, ProtocolError
from app.browser.shopper.protocol import (
    MAX_HTML_LENGTH,
    MAX_SCREENSHOT_BYTES,
    Device,
    DocumentSnapshot,
    Fault,
    RunRequest,
    StepReport,
    truncate_text,
)
from app.browser.shopper.traffic import INTERCEPTION_PATTERNS, TrafficFilter, append_line

_USER_AGENTS = {
    Device.PHONE: "Mozilla/5.0 (Linux; Android 10; K) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/{version}.0.0.0 Mobile Safari/537.36 {token}",
    Device.DESKTOP: "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/{version}.0.0.0 Safari/537.36 {token}",
}
_VIEWPORT_SIZES = {Device.PHONE: (390, 844), Device.DESKTOP: (1280, 800)}
_KEY_CODES = {"Tab": 9, "Enter": 13, "Shift": 16, "Escape": 27}
# An expected change is given up on after this long without a request in progress.
IDLE_TIMEOUT_SECONDS = 4.0
_OVERLAY_TIMEOUT_SECONDS = 12.0  # a pop-up may show its close button after a countdown
_POLL_SECONDS = 0.1
# Each control is scrolled to the same point, so closer taps would count as a double tap.
_MIN_TAP_INTERVAL_SECONDS = 0.5
_EVIDENCE_TIMEOUT_SECONDS = 20
_MIN_SESSION_ID_LENGTH = 16  # shorter cookies hold settings, such as a language or a currency
_MAX_OVERLAY_COUNT, _MAX_REDIRECT_COUNT = 6, 8
# As shares of the request's timeout: how long a frozen page has not responded, how much CPU it has
# used meanwhile, and how long a starved browser has waited for a core.
_FROZEN_WALL_SHARE, _FROZEN_CPU_SHARE, _STARVED_SHARE = 1 / 3, 1 / 8, 1 / 3


class StepError(Exception):
    """`report` is set if the evidence was captured earlier, on the page that showed the fault."""

    def __init__(self, fault: Fault, note: str = "", report: StepReport | None = None) -> None:
        super().__init__(fault)
        self.fault, self.note, self.report = fault, note, report


class Control(Struct):
    """An element that `page.js` has found. `id` is valid until the next navigation."""

    id: int
    label: str = ""
    href: str = ""
    visible: bool = True
    disabled: bool = False


class _HitTest(Struct):
    x: float = 0
    y: float = 0
    fault: Fault | None = None


class Activity(Struct):
    """The counters of the current document."""

    document_id: float
    is_parsed: bool
    is_loaded: bool
    pending_count: int
    request_count: int
    quiet_ms: float
    failed_cart_requests: list[str]
    failed_script_urls: list[str]
    blocked_paths: list[str]


class SchedulerTimes(NamedTuple):
    running_seconds: float
    waiting_seconds: float  # runnable, but without a core


def read_scheduler_times() -> dict[str, SchedulerTimes]:
    """Return the times of each process's main thread. The sandbox sees only its own processes."""
    times = {}
    for path in Path("/proc").glob("[0-9]*/schedstat"):
        with suppress(OSError):
            running_ns, waiting_ns, _slice_count = map(int, path.read_text().split())
            times[path.parent.name] = SchedulerTimes(running_ns / 1e9, waiting_ns / 1e9)
    return times


class _Timer:
    """A timeout that also measures how the sandbox's processes were scheduled during it."""

    def __init__(self, timeout_seconds: float) -> None:
        self._timeout_seconds, self._started = timeout_seconds, time.monotonic()
        self._initial_times: dict[str, SchedulerTimes] | None = None

    def has_expired(self) -> bool:
        share = (time.monotonic() - self._started) / self._timeout_seconds
        if share > 0.05 and self._initial_times is None:  # most waits end earlier
            self._initial_times = read_scheduler_times()
        return share > 1

    def is_page_frozen(self) -> bool:
        is_late = time.monotonic() - self._started > _FROZEN_WALL_SHARE * self._timeout_seconds
        return is_late and self._compute_max_share(0) > _FROZEN_CPU_SHARE

    def is_starved(self) -> bool:
        return self._compute_max_share(1) > _STARVED_SHARE

    def _compute_max_share(self, field_index: int) -> float:
        initial_times = self._initial_times or {}
        durations = (
            times[field_index] - initial_times[pid][field_index]
            for pid, times in read_scheduler_times().items()
            if pid in initial_times
        )
        return max(durations, default=0) / self._timeout_seconds


def _build_context_options(request: RunRequest, major_version: str) -> Message:
    is_phone = request.device is Device.PHONE
    width, height = _VIEWPORT_SIZES[request.device]
    return {
        "viewport": {"width": width, "height": height},
        "is_mobile": is_phone,
        "has_touch": is_phone,
        "user_agent": _USER_AGENTS[request.device].format(
            version=major_version, token=request.user_agent_token
        ),
        "locale": "pt-BR",
        "timezone_id": "America/Sao_Paulo",
        "reduced_motion": "reduce",
    }


def _remove_parameters(url: str, values: Collection[str]) -> str:
    """Return `url` without the query and path parameters (`;jsessionid=`) that have `values`."""

    def filter_parts(text: str, separator: str) -> str:
        parts = text.split(separator)
        return separator.join(part for part in parts if part.partition("=")[2] not in values)

    address = urlsplit(url)
    path, query = filter_parts(address.path, ";"), filter_parts(address.query, "&")
    return address._replace(path=path, query=query).geturl()


class Tab:
    """A tab in a browser context of its own, with an empty cache and no cookies."""

    def __init__(self, browser: Chromium, request: RunRequest) -> None:
        self._browser, self._request = browser, request
        self.timeout_seconds = request.timeout_ms / 1000
        self.url = self.alert_text = ""
        self.is_starved = False  # a timeout expired while the browser was waiting for a core
        self._script_errors: list[str] = []
        self._popup: Message | None = None
        self._redirect_count = 0  # documents since the last input
        self._active_document_id = self._tapped_at = 0.0
        self._fatal_fault: Fault | None = None  # once set, the page takes no more commands
        self._session = browser.open_page(**_build_context_options(request, browser.major_version))
        frame_tree = browser.send_command("Page.getFrameTree", None, self._session)
        self._frame_id = frame_tree["frameTree"]["frame"]["id"]
        self.traffic = TrafficFilter(browser, request, self._frame_id)
        browser.on_event = self._handle_event
        browser.send_command("Fetch.enable", {"patterns": INTERCEPTION_PATTERNS})
        browser.send_command("Target.setDiscoverTargets", {"discover": True})
        self._configure_page()

    @property
    def has_popup(self) -> bool:
        return self._popup is not None

    def query_page[Result](self, result_type: type[Result], name: str, *args: object) -> Result:
        """Call the function `name` of `page.js`, again if a navigation interrupts it."""
        expression = f"window.__lojaviva?.({json.dumps(name)}, {json.dumps(args)})"
        params = {"expression": expression, "returnByValue": True, "awaitPromise": True}
        timer = _Timer(self.timeout_seconds)
        while not timer.has_expired():
            with suppress(ProtocolError):
                response = self._send_command("Runtime.evaluate", params)
                result = response["result"]
                if "exceptionDetails" in response:
                    raise BrowserError(f"page.js failed in {name}: {result.get('description')}")
                if "value" in result:
                    return convert(result["value"], result_type)
            self.wait_for_duration(_POLL_SECONDS)
        raise self._stop_page(timer)

    def find_control(self, name: str, *args: object) -> Control | None:
        controls = self.query_page(list[Control], name, *args)
        return controls[0] if controls else None

    def get_activity(self) -> Activity:
        activity = self.query_page(Activity, "getActivity")
        activity.pending_count += self.traffic.is_navigating
        self.traffic.failed_script_urls.update(activity.failed_script_urls)
        self.traffic.blocked_paths.update(activity.blocked_paths)
        return activity

    def strip_session_ids(self, urls: Iterable[str]) -> list[str]:
        """Return `urls` without the parameters that repeat a cookie.

        Some shops put the session in their links, and a saved one would resume an earlier cart.
        """
        cookies = self._fetch_evidence("Network.getCookies").get("cookies", [])
        values = {item["value"] for item in cookies if len(item["value"]) >= _MIN_SESSION_ID_LENGTH}
        return [_remove_parameters(url, values) for url in urls]

    def open_url(self, url: str) -> None:
        if urlsplit(url).scheme not in ("http", "https"):
            raise StepError(Fault.MISSING)
        self.traffic.visited_urls.add(url)
        self._redirect_count = 0
        try:
            result = self._send_command("Page.navigate", {"url": url})
        except ProtocolError as error:
            raise StepError(Fault.MISSING) from error
        name = result.get("errorText", "").removeprefix("net::ERR_")
        if result.get("isDownload"):
            name = "INVALID_RESPONSE"
        if name and name != "ABORTED":  # aborted: another navigation has replaced it
            self.traffic.document.network_error = truncate_text(name)
            self._raise_for_document()
        self.wait_for_page()

    def wait_for_page(self) -> None:
        """Wait until the page has loaded, and raise `StepError` if it is an error page."""
        self.wait_until_idle()
        if self._popup:  # a link with a target: follow it in this tab
            self.wait_until(lambda: self._popup and self._popup["url"].startswith("http"))
            popup, self._popup = self._popup, None
            self._browser.post_command("Target.closeTarget", {"targetId": popup["targetId"]})
            if blocklist.is_checkout_url(popup["url"]):
                self.open_url(popup["url"])
        if self.query_page(bool, "hasCaptcha"):
            raise StepError(Fault.CAPTCHA)
        self._raise_for_document()

    def wait_for_duration(self, seconds: float) -> None:
        self._browser.dispatch_events(seconds)

    def wait_until_idle(self, quiet_ms: int = 300) -> None:
        """Wait for the load event and for requests to end. A page that polls gets a short wait."""
        timer, idle_polls = _Timer(self.timeout_seconds), 0
        while True:
            activity = self.get_activity()
            if activity.is_loaded and activity.document_id != self._active_document_id:
                # Some themes load their scripts only at the first input.
                self._active_document_id = activity.document_id
                self._dispatch_key("Shift")
            elif activity.is_loaded and not activity.pending_count:
                idle_polls += 1
                if activity.quiet_ms >= quiet_ms or idle_polls > 20:
                    return
            if timer.has_expired():
                if self.traffic.is_navigating or not activity.is_parsed:
                    raise self._stop_page(timer)
                self.is_starved |= timer.is_starved()
                return
            self.wait_for_duration(_POLL_SECONDS)

    def wait_until[Result](
        self, get_value: Callable[[], Result], idle_seconds: float = IDLE_TIMEOUT_SECONDS
    ) -> Result:
        """Return the first true value, or the last one after `idle_seconds` of an idle page."""
        timer = _Timer(self.timeout_seconds)
        remaining_polls = idle_seconds * 3  # counted, so that an overloaded machine waits longer
        while not (value := get_value()) and remaining_polls > 0:
            if timer.has_expired():
                self.is_starved |= timer.is_starved()
                break
            activity = self.get_activity()
            remaining_polls -= activity.is_loaded and not activity.pending_count
            self.wait_for_duration(3 * _POLL_SECONDS)
        return value

    def dismiss_overlays(self) -> None:
        """Close cookie banners, pop-ups and age gates."""
        for _ in range(_MAX_OVERLAY_COUNT):
            if not self._dismiss_overlay(is_covering=False):
                return

    def reveal_any_control(self, controls: list[Control]) -> None:
        """Raise `StepError` if all of `controls` are covered."""
        faults = []
        for control in controls:
            faults.append(self.query_page(_HitTest, "hitTest", control.id).fault)
            if not faults[-1]:
                return
        for fault in (Fault.COVERED, Fault.SCROLL_LOCKED, Fault.DISABLED):
            if fault in faults:
                self.reveal_control(controls[faults.index(fault)], is_optional=True)
                return

    def reveal_control(self, control: Control, is_optional: bool = False) -> _HitTest:
        """Scroll to `control` and close what covers it. Raise `StepError` if it is unreachable.

        With `is_optional`, it is no error if the page has replaced the element meanwhile.
        """
        hit, dismissed_count, escape_count = _HitTest(), 0, 0

        def is_reachable() -> bool:
            nonlocal hit, dismissed_count, escape_count
            hit = self.query_page(_HitTest, "hitTest", control.id)
            if hit.fault in (Fault.COVERED, Fault.SCROLL_LOCKED):
                if dismissed_count < 2 * _MAX_OVERLAY_COUNT and self._dismiss_overlay(True):
                    dismissed_count += 1
                elif escape_count < 3:
                    escape_count += 1
                    self.press_key("Escape")
                    for point in self.query_page(list[_HitTest], "findBackdropPoints"):
                        self._press_point(point)
            return hit.fault in (None, Fault.MISSING)

        if not self.wait_until(is_reachable) and hit.fault is Fault.COVERED:
            if self.query_page(bool, "hasEntryForm"):
                raise StepError(Fault.LOGIN_REQUIRED)
            self.wait_until(is_reachable, _OVERLAY_TIMEOUT_SECONDS - IDLE_TIMEOUT_SECONDS)
        if hit.fault and not (is_optional and hit.fault is Fault.MISSING):
            raise StepError(hit.fault)
        return hit

    def press_control(self, control: Control) -> None:
        if (delay_seconds := self._tapped_at + _MIN_TAP_INTERVAL_SECONDS - time.monotonic()) > 0:
            self.wait_for_duration(delay_seconds)
        self._press_point(self.reveal_control(control))

    def fill_control(self, control: Control, text: str) -> None:
        """Replace the field's value. Each key can render the page again, so few are sent."""
        self.press_control(control)
        for pasted_length in (len(text) - 1, 0):
            self.query_page(bool, "selectFieldText", control.id)
            if pasted_length:
                self._send_command("Input.insertText", {"text": text[:pasted_length]})
            for character in text[pasted_length:]:
                self._dispatch_key(character)
            if self.query_page(bool, "hasFieldText", control.id, text):  # a mask may reject it
                return

    def press_key(self, key: str) -> None:
        self._redirect_count = 0
        self._dispatch_key(key)

    def capture_screenshot(self) -> bytes:
        options = {"format": "jpeg", "quality": 55, "optimizeForSpeed": True}
        image = base64.b64decode(
            self._fetch_evidence("Page.captureScreenshot", options).get("data", "")
        )
        return image if len(image) <= MAX_SCREENSHOT_BYTES else b""

    def list_script_errors(self) -> list[str]:
        """Return the uncaught errors of all documents so far."""
        return list(self._script_errors)

    def capture_document(self) -> DocumentSnapshot:
        document = self.traffic.document
        if not document.network_error:
            expression = f"document.documentElement.outerHTML.slice(0, {MAX_HTML_LENGTH})"
            result = self._fetch_evidence("Runtime.evaluate", {"expression": expression})
            html = str(result.get("result", {}).get("value", ""))
            document.html = truncate_text(html, MAX_HTML_LENGTH)
        return document

    def _configure_page(self) -> None:
        request = self._request
        options = {
            "timeoutMs": request.timeout_ms,
            "hints": to_builtins(request.hints),
            "extensionRules": to_builtins(request.extension_rules),
        }
        source = f"({Path(__file__).with_name('page.js').read_text()})({json.dumps(options)})"
        commands: dict[str, Message] = {
            "Page.enable": {},
            "Log.enable": {},
            "Inspector.enable": {},
            "Page.addScriptToEvaluateOnNewDocument": {"source": source, "runImmediately": True},
        }
        for method, params in commands.items():
            self._browser.send_command(method, params, self._session)

    def _send_command(self, method: str, params: Message) -> Message:
        """Return the page's response. Raise `StepError` if it hangs or keeps redirecting."""
        if self._fatal_fault:
            raise StepError(self._fatal_fault)
        timer = _Timer(self.timeout_seconds)
        command = self._browser.post_command(method, params, self._session)
        while self._redirect_count <= _MAX_REDIRECT_COUNT:
            result = self._browser.wait_for_result(command, self.timeout_seconds / 30)
            if result is not None:
                return result
            if timer.has_expired() or timer.is_page_frozen():
                break
        raise self._stop_page(timer)

    def _stop_page(self, timer: _Timer) -> StepError:
        """Stop the page's scripts and requests to capture its evidence. Return the error."""
        is_looping = self._redirect_count > _MAX_REDIRECT_COUNT
        self._fatal_fault = Fault.FROZEN if timer.is_page_frozen() else Fault.PAGE_ERROR
        for method, params in (
            ("Emulation.setScriptExecutionDisabled", {"value": True}),
            ("Page.stopLoading", None),
            *([("Runtime.terminateExecution", None)] if self._fatal_fault is Fault.FROZEN else []),
        ):
            self._browser.post_command(method, params, self._session)
        self.wait_for_duration(3 * _POLL_SECONDS)
        if self._fatal_fault is Fault.PAGE_ERROR:
            self.is_starved |= timer.is_starved()
            self.traffic.document.network_error = (
                "TOO_MANY_REDIRECTS" if is_looping else "TIMED_OUT"
            )
        return StepError(self._fatal_fault)

    def _fetch_evidence(self, method: str, params: Message | None = None) -> Message:
        timeout_seconds = 3 if self._fatal_fault else _EVIDENCE_TIMEOUT_SECONDS
        with suppress(ProtocolError, TimeoutError):
            return self._browser.send_command(method, params, self._session, timeout_seconds)
        return {}

    def _dismiss_overlay(self, is_covering: bool) -> bool:
        for button in self.query_page(list[Control], "findDismissButtons", is_covering):
            hit = self.query_page(_HitTest, "hitTest", button.id)
            if not hit.fault:
                self.query_page(bool, "countDismissal", button.id)
                self._press_point(hit)
                self.wait_for_duration(3 * _POLL_SECONDS)
                self.wait_until_idle()
                return True
        return False

    def _press_point(self, point: _HitTest) -> None:
        if self.query_page(bool, "isPayButtonAt", point.x, point.y):
            raise StepError(Fault.UNSAFE)
        self._redirect_count, self.alert_text = 0, ""
        position = {"x": point.x, "y": point.y}
        if self._request.device is Device.PHONE:
            start = {"type": "touchStart", "touchPoints": [position]}
            self._dispatch_input("Touch", start, {"type": "touchEnd", "touchPoints": []})
            self._tapped_at = time.monotonic()
        else:
            click = {**position, "button": "left", "clickCount": 1}
            self._dispatch_input(
                "Mouse",
                {"type": "mouseMoved", **position},
                {"type": "mousePressed", **click},
                {"type": "mouseReleased", **click},
            )

    def _dispatch_key(self, key: str) -> None:
        code = _KEY_CODES.get(key) or (ord(key.upper()) if key.isascii() else 0)
        text = "\r" if key == "Enter" else "" if key in _KEY_CODES else key
        event = {"key": key, "windowsVirtualKeyCode": code}
        down = {"type": "keyDown" if text else "rawKeyDown", "text": text, **event}
        self._dispatch_input("Key", down, {"type": "keyUp", **event})

    def _dispatch_input(self, kind: str, *events: Message) -> None:
        """Send `events` together: a delay between them would turn a tap into a long press."""
        method = f"Input.dispatch{kind}Event"
        for event in events[:-1]:
            self._browser.post_command(method, event, self._session)
        with suppress(ProtocolError):  # the input has started a navigation
            self._send_command(method, events[-1])

    def _raise_for_document(self) -> None:
        document = self.traffic.document
        if self.traffic.has_blocked_navigation:
            raise StepError(Fault.UNSAFE)
        if document.network_error or document.status >= 400:
            raise StepError(Fault.PAGE_ERROR)

    def _handle_event(self, method: str, params: Message) -> None:
        is_main_frame = params.get("frameId") == self._frame_id
        match method:
            case "Fetch.requestPaused":
                self.traffic.filter_request(params)
            case "Log.entryAdded":
                self.traffic.record_log_entry(params["entry"])
            case "Page.frameNavigated" if params["frame"]["id"] == self._frame_id:
                self._record_navigation(params["frame"])
            case "Page.navigatedWithinDocument" if is_main_frame:
                self.url = params["url"]
            case "Page.frameStoppedLoading" | "Page.downloadWillBegin" if is_main_frame:
                self.traffic.is_navigating = False
            case "Page.javascriptDialogOpening":
                self.alert_text = params["message"] if params["type"] == "alert" else ""
            case chromium.SCRIPT_ERROR_EVENT:
                append_line(self._script_errors, params["text"].partition("\n")[0])
            case "Target.targetCreated" | "Target.targetInfoChanged":
                self._record_popup(params["targetInfo"], is_new=method == "Target.targetCreated")
            case "Inspector.targetCrashed":
                raise BrowserError("the page's renderer has crashed")

    def _record_popup(self, target: Message, is_new: bool) -> None:
        if (is_new or self._popup) and target.get("openerId") == self._frame_id:
            self._popup = target

    def _record_navigation(self, frame: Message) -> None:
        document, self.traffic.is_navigating = self.traffic.document, False
        self._redirect_count += 1
        self.url = frame.get("unreachableUrl") or frame["url"] + frame.get("urlFragment", "")
        if "unreachableUrl" in frame and document.status < 400 and not document.network_error:
            document.network_error = "TOO_MANY_REDIRECTS" if document.status >= 300 else "FAILED"
