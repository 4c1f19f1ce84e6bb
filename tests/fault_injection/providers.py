"""Provider servers that record what they receive, and hang or fail on request."""

import asyncio
import json
import re
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from email import message_from_bytes, policy

from werkzeug import Request, Response

from app.demo.simulators.channels import PushServiceSimulator
from tests.support.servers import find_free_port


@dataclass(frozen=True)
class Arrival:
    at: float
    sender: int | None  # process id
    id: str
    incident: int | None
    content: str
    to: str = ""


class FaultHook:
    """Intercepts a provider's requests, to inject a fault while the caller awaits the response."""

    def __init__(self, role):
        self.role, self.harness = role, None
        self.pending_faults = deque()  # (action, whether to process the request before it)
        self._hanging_until = self._failing_until = 0
        self._first_call_callbacks = {}

    def hang(self, seconds, on_first_call):
        self._first_call_callbacks["hang"] = on_first_call
        self._hanging_until = time.monotonic() + seconds

    def fail(self, seconds, on_first_call):
        self._first_call_callbacks["fail"] = on_first_call
        self._failing_until = time.monotonic() + seconds

    def clear_faults(self):
        self.pending_faults.clear()
        self._hanging_until = self._failing_until = 0

    def admit(self, port, process_request):
        """Return the result of `process_request(caller_pid)`, or None if the request fails."""
        wait = self._hanging_until - time.monotonic()
        if wait > 0 or time.monotonic() < self._failing_until:
            if callback := self._first_call_callbacks.pop("hang" if wait > 0 else "fail", None):
                callback()
            time.sleep(max(wait, 0))
            return None
        needs_caller = self.pending_faults or self.role == "deliveries"
        caller = self.harness.find_caller(self.role, port) if needs_caller else None
        action, is_processed = None, True
        with suppress(IndexError):
            action, is_processed = self.pending_faults.popleft() if caller else (None, True)
        response = process_request(caller and caller.pid) if is_processed else None
        if action:
            action(caller)
        return response

    def wrap_app(self, app):
        """Return the WSGI `app` wrapped in this hook."""

        @Request.application
        def handle_request(request):
            def process_request(sender):
                return Response.from_app(app, request.environ, buffered=True)

            return self.admit(request.environ["REMOTE_PORT"], process_request) or Response(
                status=503
            )

        return handle_request


class WebhookHook(FaultHook):
    def __init__(self):
        super().__init__("deliveries")
        self.arrivals = []

    @Request.application
    def __call__(self, request):
        event, message_id = request.get_json(), request.headers["webhook-id"]

        def process_request(sender):
            incident = event["data"].get("incidentId")
            self.arrivals.append(Arrival(time.time(), sender, message_id, incident, event["type"]))
            return Response(status=204)

        return self.admit(request.environ["REMOTE_PORT"], process_request) or Response(status=503)


class PushHook(FaultHook):
    """A push service with one device per merchant, whose id is the merchant's name."""

    def __init__(self):
        super().__init__("deliveries")
        self.arrivals, self.service = [], PushServiceSimulator()
        self._lock = threading.Lock()

    def subscribe_device(self, url, merchant):
        with self.harness.log_in(f"{merchant}@example.com") as browser:
            page = browser.get(f"{self.harness.url}/channels/device").text
            key = re.search(r'data-public-key="([\w-]+)"', page)[1]
            subscription = json.dumps(self.service.create_subscription(url, key, merchant))
            self.harness.submit_form(browser, "/channels/device", address=subscription)

    @Request.application
    def __call__(self, request):
        def process_request(sender):
            with self._lock:
                response = Response.from_app(self.service.app, request.environ, buffered=True)
                if response.status_code == 201:
                    self._record_arrival(sender, self.service.messages[-1])
            return response

        return self.admit(request.environ["REMOTE_PORT"], process_request) or Response(status=503)

    def _record_arrival(self, sender, message):
        """A push message has no id. A device shows one notification per tag."""
        notification = json.loads(message.text)["notification"]
        tag, title = notification["tag"], notification["title"]
        facts = f"push {tag} {title}", _parse_incident_id(tag), title, f"{message.to}@example.com"
        self.arrivals.append(Arrival(time.time(), sender, *facts))


class SmtpHook(FaultHook):
    """An aiosmtpd handler."""

    def __init__(self):
        super().__init__("deliveries")
        self.arrivals, self.port = [], find_free_port()

    async def handle_DATA(self, server, session, envelope):
        email = message_from_bytes(envelope.content, policy=policy.default)
        incident_id = _parse_incident_id(email.get("References", ""))

        def process_request(sender):
            facts = email["Message-ID"], incident_id, email["Subject"], email["To"]
            self.arrivals.append(Arrival(time.time(), sender, *facts))
            return "250 OK"

        return (
            await asyncio.to_thread(self.admit, session.peer[1], process_request) or "451 try later"
        )


def _parse_incident_id(thread_id):
    match = re.search(r"incident-(\d+)", thread_id)
    return match and int(match[1])


class PeriodicThread(threading.Thread):
    """Calls `step` every `seconds` until its context exits."""

    def __init__(self, step, seconds):
        super().__init__(daemon=True)
        self._step, self._seconds, self._stop_requested = step, seconds, threading.Event()
        self.crash = None

    def run(self):
        try:
            while not self._stop_requested.wait(self._seconds):
                self._step()
        except Exception as crash:
            self.crash = crash
            raise

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self._stop_requested.set()
        self.join()
        if self.crash:
            raise self.crash
