"""Conditions that last a while and have invariants of their own. `execute` yields the violations.

The run's other invariants hold throughout.
"""

import shutil
import socket
import time
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime, timedelta

import requests
from werkzeug import Response

from app.browser.availability import CHROMIUM_NAMES
from jobs.local.data_directory import is_running
from jobs.slow_clients import HEADER_TIMEOUT_SECONDS
from tests.browser.shop import Shop
from tests.fault_injection import invariants
from tests.fault_injection.cluster import HEAVY_MERCHANT, MERCHANTS, OPERATOR_EMAIL
from tests.fault_injection.faults import LEASE_OVERRUN_SECONDS, TIMEOUT_OVERRUN_SECONDS
from tests.fault_injection.machine import PrivateClock, PrivateDisk, UnavailableError
from tests.fault_injection.order_generator import MarketplaceOrderGenerator
from tests.fault_injection.providers import FaultHook
from tests.fault_injection.storefronts import INTERVAL_SECONDS
from tests.support.servers import serve_wsgi_app

MAX_DELAY_SECONDS = 5  # of a check, an alert or a response that a scenario must not affect
_CHECK_PATH_ROLES = ("web", "redis", "scheduler", "checks")


class Scenario:
    invariant: str
    excluded_roles: tuple  # minor faults are injected into all other roles meanwhile

    def __init__(self, run):
        """Raise `UnavailableError` to be skipped. The installation has not started yet."""
        self.run, self.environment = run, {}

    def prepare(self):
        """Start what needs time to take effect, before the plan's first fault."""

    def check_no_late_checks(self, started_at):
        for store in self.run.stores:
            gap = invariants.compute_max_gap(store, time.time(), [], since=started_at)
            if gap > INTERVAL_SECONDS + MAX_DELAY_SECONDS:
                yield f"{store.name} went unchecked for {gap:.0f} s"


class BrowserCrashes(Scenario):
    """Kills the browser worker in one run, and freezes it past every timeout in the next."""

    invariant = "browser worker: no process left, no incident, HTTP checks on time"
    excluded_roles = _CHECK_PATH_ROLES
    _PAGE_TIMEOUT_MS = 10_000

    def __init__(self, run):
        super().__init__(run)
        if not (shutil.which("bwrap") and any(map(shutil.which, CHROMIUM_NAMES))):
            raise UnavailableError("needs bubblewrap and Chromium")
        self.environment = {"LOJAVIVA_BROWSER_CONCURRENCY": 1}
        self._shop, self._sandbox_processes = Shop(), []
        self._shop.has_age_prompt = False

    def prepare(self):
        """Start the first run, after which a step that fails counts as an outage."""
        self._hook, self._api = FaultHook("browser"), self.run.merchants[MERCHANTS[1]]
        self._hook.harness = self.run.harness
        url = self.run.enter(serve_wsgi_app(self._handle_request))
        settings = {"intervalSeconds": 86_400, "timeoutMs": self._PAGE_TIMEOUT_MS}
        [self._monitor_path] = _create_monitors(
            self._api, url, [{"kind": "browser", "failuresToOpen": 1, **settings}]
        )

    def execute(self):
        injector, started_at = self.run.injector, time.time()
        if (status := self._wait_for_result(since=0)) != "healthy":
            yield f"the first run ended as {status}"
            return
        self._add_fault(lambda worker: injector.send_signal("kill -9: browser, mid-run", [worker]))
        self._api.post(f"{self._monitor_path}/check").raise_for_status()
        if not poll_until(lambda: self._sandbox_processes, 60):
            yield "no run was in progress to be killed"
            return
        yield from self._check_sandbox_exited("the kill")
        # The run that repeats the killed one is frozen.
        kind = f"frozen {LEASE_OVERRUN_SECONDS} s: browser, mid-run"
        self._add_fault(lambda worker: injector.suspend(kind, worker, LEASE_OVERRUN_SECONDS))
        if not poll_until(lambda: self._sandbox_processes, 45):
            yield "the killed run was not repeated within 45 s"
            return
        time.sleep(LEASE_OVERRUN_SECONDS)
        if (status := self._wait_for_result(since=time.time() - 1)) not in ("healthy", "unknown"):
            yield f"the frozen run ended as {status}"
        yield from self._check_sandbox_exited("the frozen run")
        yield from self.check_no_late_checks(started_at)
        # Any incident remains for `check_no_false_incidents`.
        self._api.patch(self._monitor_path, json={"paused": True}).raise_for_status()

    def _handle_request(self, environ, start_response):
        is_cart = environ["PATH_INFO"] == "/sacola"
        app = self._hook.wrap_app(self._shop.app) if is_cart else self._shop.app
        return app(environ, start_response)

    def _add_fault(self, inject_fault):
        def record_and_inject(worker):
            processes = worker.children(recursive=True)
            inject_fault(worker)
            self._sandbox_processes = processes

        self._sandbox_processes = []
        self._hook.pending_faults.append((record_and_inject, True))

    def _check_sandbox_exited(self, event):
        def list_survivors():
            return [p.pid for p in self._sandbox_processes if p.is_running() and is_running(p.pid)]

        if not poll_until(lambda: not list_survivors(), MAX_DELAY_SECONDS):
            yield f"the sandbox's processes {list_survivors()} outlived {event}"

    def _wait_for_result(self, since):
        """Return the status after the first run that ends after `since`, or None after 60 s."""

        def get_new_status():
            monitor = self._api.get(self._monitor_path).json()
            checked_at = monitor["lastCheckedAt"]
            is_new = checked_at and invariants.parse_timestamp(checked_at) > since
            return is_new and monitor["status"]

        return poll_until(get_new_status, 60)


class SlowClients(Scenario):
    """Forty connections send one byte a second: half in their header and half in their body."""

    invariant = "slow clients: others answered on time, slow headers disconnected"
    excluded_roles = _CHECK_PATH_ROLES
    _CLIENT_COUNT = 40
    _SLOW_HEADER = b"GET /healthz HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Padding: "
    _SLOW_BODY = b"POST /api/v1/orders HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 1000\r\n\r\n"

    def execute(self):
        harness = self.run.harness
        with ExitStack() as stack:
            clients = {}
            for prefix in (self._SLOW_HEADER, self._SLOW_BODY) * (self._CLIENT_COUNT // 2):
                client = stack.enter_context(socket.create_connection(("127.0.0.1", harness.port)))
                client.sendall(prefix)
                clients[client] = prefix
            self.run.injector.record_fault(f"{self._CLIENT_COUNT} slow clients")
            deadline = time.monotonic() + HEADER_TIMEOUT_SECONDS + MAX_DELAY_SECONDS
            while self._SLOW_HEADER in clients.values() and time.monotonic() < deadline:
                for client in list(clients):
                    try:
                        client.sendall(b" ")
                    except OSError:
                        del clients[client]
                yield from self._check_responses()
                time.sleep(1)
            if connected_count := list(clients.values()).count(self._SLOW_HEADER):
                yield f"{connected_count} clients with an incomplete header were still connected"

    def _check_responses(self):
        try:
            self.run.harness.get_probe("/healthz", MAX_DELAY_SECONDS).raise_for_status()
            with closing(self.run.harness.open_api_session(MERCHANTS[0])) as api:
                api.get("/orders/stats", timeout=MAX_DELAY_SECONDS).raise_for_status()
        except requests.RequestException as error:
            yield f"a request on a new connection failed with {type(error).__name__}"


class HeavyAccount(Scenario):
    """A free account has 30 keyword monitors on a 9 MB page with unclosed tags.

    A check worker is then frozen past a check's timeout, so that it discards results.
    """

    invariant = "heavy account: others alerted on time, lost results in health and metrics"
    excluded_roles = (*_CHECK_PATH_ROLES, "deliveries")
    _MONITOR_COUNT, _DURATION_SECONDS = 30, 25

    def execute(self):
        page = b"<h1>Loja</h1>" + b"<div>" * 1_800_000
        with (
            serve_wsgi_app(Response(page, mimetype="text/html")) as url,
            self.run.harness.open_api_session(HEAVY_MERCHANT) as api,
        ):
            settings = [
                {"kind": "page", "keyword": f"item {n}"} for n in range(self._MONITOR_COUNT)
            ]
            _create_monitors(api, url, settings)
            started_at = time.time()
            self.run.injector.record_fault("heavy account")
            time.sleep(self._DURATION_SECONDS)
            yield from self.check_no_late_checks(started_at)
            yield from self._check_alerts(started_at)
            yield from self._check_problems_reported()
            monitors = list(invariants.iter_api_rows(api, "/monitors"))
            if any(monitor["status"] == "healthy" for monitor in monitors):
                yield "a heavy monitor is healthy, though its keyword is not on the page"
            api.delete(f"/stores/{monitors[0]['storeId']}").raise_for_status()

    def _check_alerts(self, started_at):
        """Require a webhook for each incident that opened in the period, and at least one."""
        arrivals, now = self.run.webhooks.arrivals, time.time()
        delays = [
            min((a.at for a in arrivals if a.incident == incident["id"]), default=now) - opened_at
            for incident in self.run.list_incidents()
            if (opened_at := invariants.parse_timestamp(incident["openedAt"])) > started_at
        ]
        if not delays:
            yield "no other account's incident opened"
        elif max(delays) > MAX_DELAY_SECONDS:
            yield f"another account's alert took {max(delays):.0f} s"

    def _check_problems_reported(self):
        harness, injector = self.run.harness, self.run.injector
        log_offset = len(harness.log)

        def freeze_and_withhold_response(worker):
            kind = f"frozen {TIMEOUT_OVERRUN_SECONDS} s: checks, mid-call"
            injector.suspend(kind, worker, TIMEOUT_OVERRUN_SECONDS)
            # A response that is waiting when the worker resumes may still be accepted.
            time.sleep(TIMEOUT_OVERRUN_SECONDS + MAX_DELAY_SECONDS)

        injector.hooks["healthy store"].pending_faults.append((freeze_and_withhold_response, True))
        if not poll_until(lambda: "check_discarded" in harness.log[log_offset:], 30):
            yield "the frozen worker logged no discarded result"
            return
        logged_count = harness.log[log_offset:].count('"check_discarded"')
        metric = 'recent_result_problems{problem="discarded"}'
        if not poll_until(lambda: harness.get_metric(metric) >= logged_count, MAX_DELAY_SECONDS):
            yield f"{metric} is {harness.get_metric(metric)}, but {logged_count} were logged"
        with harness.log_in(OPERATOR_EMAIL) as browser:
            page = browser.get(f"{harness.url}/admin/health").text
        if " discarded, " not in page or ": 0 discarded" in page:
            yield "the health page shows no discarded result"


class ClockAhead(Scenario):
    """The clock of every process, Postgres and Redis included, is 3 hours ahead for 30 s."""

    invariant = "clock ahead: no result from the future is healthy, skew reported and repaired"
    excluded_roles = ("web", "scheduler")
    _OFFSET, _DURATION_SECONDS = timedelta(hours=3), 30
    _INCIDENT_TIMES_SQL = "SELECT id, opened_at, resolved_at FROM incidents"

    def __init__(self, run):
        super().__init__(run)
        self._clock = run.enter(closing(PrivateClock()))
        self.environment = self._clock.environment

    def execute(self):
        harness, started_at = self.run.harness, datetime.now(UTC)
        self._clock.set_offset(self._OFFSET.seconds)
        self.run.injector.record_fault("clock 3 hours ahead")
        time.sleep(self._DURATION_SECONDS)
        clock_times = {
            "the web process": harness.get_metric("time_seconds"),
            "Postgres": harness.query("SELECT now()")[0][0].timestamp(),
        }
        self._clock.set_offset(0)
        self.run.injector.record_fault("clock set back")
        self._record_real_incident_times()
        # A version that was fetched under the wrong clock must not outrank a later one.
        for generator in self.run.generators:
            if isinstance(generator, MarketplaceOrderGenerator):
                generator.advance_sales_changed_since(started_at)
        for name, timestamp in clock_times.items():
            if timestamp < time.time() + self._OFFSET.seconds - 60:
                yield f"the clock of {name} was not ahead"
        if harness.get_metric("clock_skew_seconds") < self._OFFSET.seconds - 60:
            yield "the skew was not reported after the correction"
        for monitor in self._list_future_monitors():
            if monitor["status"] == "healthy":
                yield f"monitor {monitor['id']} is healthy as of {monitor['lastCheckedAt']}"
        if not poll_until(
            lambda: harness.get_metric("clock_skew_seconds") < 30, invariants.MAX_GAP_SECONDS
        ):
            yield "the stored times were not repaired"
        if monitors := self._list_future_monitors():
            yield f"{len(monitors)} monitors still have a check in the future"

    def _list_future_monitors(self):
        return [
            monitor
            for api in self.run.merchants.values()
            for monitor in invariants.iter_api_rows(api, "/monitors")
            if invariants.parse_timestamp(monitor["lastCheckedAt"]) > time.time() + 60
        ]

    def _record_real_incident_times(self):
        """The repair sets future times to its own, but the invariants need the real ones."""
        horizon = datetime.now(UTC) + self._OFFSET / 2
        for incident_id, *times in self.run.harness.query(self._INCIDENT_TIMES_SQL):
            self.run.real_incident_times[incident_id] = {
                field: (timestamp - self._OFFSET).isoformat()
                for field, timestamp in zip(("openedAt", "resolvedAt"), times, strict=True)
                if timestamp and timestamp > horizon
            }


class FullDisk(Scenario):
    """The data directory's disk has 512 MiB free, then no free block for 15 s."""

    invariant = "full disk: operator warned first, not ready while full, ready again after"
    excluded_roles = ("web",)
    _LOW_FREE_BYTES, _DURATION_SECONDS = 512 * 2**20, 15

    def __init__(self, run):
        super().__init__(run)
        self._disk = run.enter(closing(PrivateDisk(run.directory / "data")))

    def prepare(self):
        self._was_warned_early = self._is_operator_warned()
        self._disk.set_free_bytes(self._LOW_FREE_BYTES)

    def execute(self):
        harness = self.run.harness
        if self._was_warned_early:
            yield "the operator was warned while the disk was empty"
        if not poll_until(self._is_operator_warned, 90):
            yield "the operator was not warned"
        if not poll_until(lambda: harness.get_probe("/readyz").ok, 30):
            yield "/readyz failed before the disk was full"
        started_at = time.time()
        if not poll_until(self._disk.fill, MAX_DELAY_SECONDS):
            yield "no write failed with ENOSPC"
        self.run.injector.record_fault("disk full")
        # Postgres frees space when it removes temporary and aborted files.
        while time.time() < started_at + self._DURATION_SECONDS:
            was_full, response = self._disk.fill(), harness.get_probe("/readyz")
            if was_full and (response.ok or response.json()["database"]):
                yield f"/readyz answered {response.status_code} {response.json()} on a full disk"
            time.sleep(0.5)
        self._disk.restore()
        self.run.outage_controller.database_outages.append((started_at, time.time()))
        if not poll_until(lambda: harness.get_probe("/readyz").ok, 30):
            yield f"/readyz answered {harness.get_probe('/readyz').json()} after space was freed"

    def _is_operator_warned(self):
        return any(
            email.to == OPERATOR_EMAIL and "disk is almost full" in email.content
            for email in self.run.mail.arrivals
        )


def poll_until(condition, timeout_seconds):
    """Return the first true value of `condition`, or None. A failed request counts as false."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(requests.RequestException):
            if value := condition():
                return value
        time.sleep(0.5)
    return None


def _create_monitors(api, url, monitor_settings):
    """Create a store with a monitor for each of `monitor_settings`, and return their API paths."""
    store = api.post("/stores", json={"name": "Scenario shop", "url": url})
    store.raise_for_status()
    target = {"storeId": store.json()["id"], "url": url}
    monitors = api.post("/monitors", json=[target | settings for settings in monitor_settings])
    assert monitors.ok, monitors.text
    return [f"/monitors/{monitor['id']}" for monitor in monitors.json()]
