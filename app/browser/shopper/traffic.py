"""Applies the blocklist to a browser's requests, and records the responses that explain a fault."""

import base64
import re
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

from app.browser.shopper import blocklist
from app.browser.shopper.chromium import Chromium, Message
from app.browser.shopper.protocol import (
    MAX_LIST_LENGTH,
    MAX_TEXT_LENGTH,
    MAX_URL_LENGTH,
    DocumentSnapshot,
    Fault,
    RunRequest,
    truncate_text,
)

# Scripts, styles, images and fonts are not intercepted, which would cost a round trip each.
_INTERCEPTED_TYPES = ("Document", "XHR", "Fetch", "Ping", "Media", "EventSource", "Other")
INTERCEPTION_PATTERNS = (
    *({"resourceType": name} for name in _INTERCEPTED_TYPES),
    *({"urlPattern": pattern} for pattern in blocklist.TRACKER_URL_PATTERNS),
    *({"urlPattern": pattern} for pattern in blocklist.ORDER_URL_PATTERNS),
    {"resourceType": "Document", "requestStage": "Response"},
)
# The causes of a failed request that may apply to this worker alone.
_UNREACHABLE_CAUSE = re.compile(r"403|429|451|ERR_(SOCKS|CONNECTION|TIMED_OUT|EMPTY_RESPONSE)")


class TrafficFilter:
    """It intercepts at the browser level, which covers pop-ups, frames and workers."""

    def __init__(self, browser: Chromium, request: RunRequest, main_frame_id: str) -> None:
        self._browser, self._request, self._main_frame_id = browser, request, main_frame_id
        self.is_checkout_blocked = False
        self.has_blocked_navigation = False
        self.has_blocked_write = False  # the blocklist has rejected a request other than a GET
        self.is_navigating = False
        self.visited_urls: set[str] = set()  # pages that are known not to be the checkout
        self.document = DocumentSnapshot(request.url)
        self.failed_requests: list[str] = []
        self.failed_script_urls: set[str] = set()
        self.blocked_paths: set[str] = set()  # answered by bot protection
        self._api_urls: set[str] = set()  # of requests sent by scripts
        self._causes_by_url: dict[str, str] = {}
        self._blocked_write_paths: set[str] = set()
        self._has_own_websocket = False

    def list_access_errors(self) -> dict[str, Fault]:
        """Return the hosts and paths that failed for this browser but may work for a customer."""
        errors = dict.fromkeys(self.blocked_paths, Fault.BOT_BLOCKED)
        errors |= dict.fromkeys(self._blocked_write_paths, Fault.UNSAFE)
        # A theme may call a function that only a tracker's script defines.
        for host in (urlsplit(url).hostname or "" for url in self.failed_script_urls):
            if blocklist.is_tracker_host(host):
                errors[host] = Fault.HOST_UNREACHABLE
        if self._has_own_websocket:
            errors["websocket"] = Fault.UNSAFE
        code_urls = self.failed_script_urls | self._api_urls
        for url, cause in self._causes_by_url.items():
            parts = urlsplit(url)
            if self._is_own_host(url):
                if cause.startswith("429"):
                    errors[parts.path] = Fault.RATE_LIMITED
            elif url in code_urls and _UNREACHABLE_CAUSE.match(cause):
                errors[parts.netloc] = Fault.HOST_UNREACHABLE
        return {truncate_text(key): fault for key, fault in errors.items()}

    def filter_request(self, event: Message) -> None:
        """Handle `Fetch.requestPaused`."""
        request, command = event["request"], "Fetch.continueRequest"
        url, params = request["url"], {"requestId": event["requestId"]}
        resource_type = event["resourceType"]
        is_navigation = resource_type == "Document" and event["frameId"] == self._main_frame_id
        if "responseStatusCode" in event or "responseErrorReason" in event:
            if is_navigation:
                self._record_response(event)
        elif _is_prefetch(request):
            command, params["errorReason"] = "Fetch.failRequest", "Aborted"
        elif self._is_request_blocked(event) or (is_navigation and self._can_create_draft(url)):
            self.has_blocked_navigation |= is_navigation
            command, params["errorReason"] = "Fetch.failRequest", "BlockedByClient"
        else:
            if is_navigation:
                self.document, self.is_navigating = DocumentSnapshot(url[:MAX_URL_LENGTH]), True
            elif resource_type in ("XHR", "Fetch"):
                self._api_urls.add(url)
            signature = self._request.signature_headers
            if signature and urlsplit(url)[:2] == urlsplit(self._request.url)[:2]:
                headers = request["headers"] | signature
                params["headers"] = [{"name": key, "value": headers[key]} for key in headers]
        self._browser.post_command(command, params)

    def record_log_entry(self, entry: Message) -> None:
        """Handle `Log.entryAdded`, which reports each failed request."""
        text, url = entry["text"], entry.get("url", "")
        if text.startswith("WebSocket connection to '"):
            self._has_own_websocket |= self._is_own_host(text.split("'")[1])
        if not text.startswith("Failed to load resource") or "BLOCKED_BY_CLIENT" in text:
            return
        parts = urlsplit(url)
        is_probe = any(url.endswith(rule.script_path) for rule in self._request.extension_rules)
        if not is_probe and not blocklist.is_tracker_host(parts.hostname or ""):
            cause = text.rpartition("status of ")[2].rpartition("net::")[2]
            self._causes_by_url[url] = cause
            # The query string may contain a session key, and evidence can be shared.
            append_line(self.failed_requests, f"{cause} {parts.netloc}{parts.path}")

    def _is_own_host(self, url: str) -> bool:
        own_urls = (self._request.url, self.document.url)
        return urlsplit(url).netloc in (urlsplit(own_url).netloc for own_url in own_urls)

    def _can_create_draft(self, url: str) -> bool:
        return self.is_checkout_blocked and blocklist.can_be_checkout(url, self.visited_urls)

    def _is_request_blocked(self, event: Message) -> bool:
        request = event["request"]
        url = request["url"]
        body = b"".join(
            base64.b64decode(entry.get("bytes", "")) for entry in request.get("postDataEntries", ())
        )
        if blocklist.is_order_request(request["method"], url, body.decode(errors="replace")):
            if request["method"] != "GET":
                self.has_blocked_write = True
                self._blocked_write_paths.add(f"{request['method']} {urlsplit(url).path}")
            return True
        return (
            event["resourceType"] in ("Ping", "Media")
            or any(fnmatchcase(url, pattern) for pattern in blocklist.TRACKER_URL_PATTERNS)
            or (self.is_checkout_blocked and blocklist.is_checkout_url(url))
        )

    def _record_response(self, event: Message) -> None:
        self.document.status = event.get("responseStatusCode", 0)
        self.document.headers = {
            header["name"].lower()[:MAX_TEXT_LENGTH]: truncate_text(header["value"])
            for header in event.get("responseHeaders", [])[:100]
        }


def _is_prefetch(request: Message) -> bool:
    return any(name.lower() == "sec-purpose" for name in request["headers"])


def append_line(lines: list[str], line: str) -> None:
    if (line := truncate_text(line)) not in lines:
        lines.append(line)
        del lines[:-MAX_LIST_LENGTH]
