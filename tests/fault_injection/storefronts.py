"""Synthetic storefronts that go down and recover, and record every request and outage."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

import requests
from werkzeug import Request, Response

PAGE = "<title>Loja</title><h1>Loja inventada</h1><p>" + "Canecas e velas feitas à mão. " * 20
INTERVAL_SECONDS = 5
# With fewer passed checks between outages, flap detection would correctly merge them into one
# incident.
_MIN_PASSES_BETWEEN_OUTAGES = 5
_INTERMITTENT_FAILURE_PERIOD = 12


@dataclass
class Outage:
    started_at: float
    ended_at: float | None = None


@dataclass
class Storefront:
    """A site whose `behavior` is "outages", "intermittent" (isolated failures) or "healthy"."""

    name: str
    behavior: str
    owner: str
    monitor_id: int = 0
    request_times: list = field(default_factory=list)
    outages: list = field(default_factory=list)

    @property
    def down(self):
        return bool(self.outages) and self.outages[-1].ended_at is None

    @Request.application
    def handle_request(self, request):
        self.request_times.append(time.time())
        is_intermittent_failure = (
            self.behavior == "intermittent"
            and len(self.request_times) % _INTERMITTENT_FAILURE_PERIOD == 0
        )
        if self.down or is_intermittent_failure:
            return Response("Bad gateway", 502)
        return Response(PAGE, mimetype="text/html")

    def create_monitor(self, url, api, timed):
        """Create the store and its monitor, and return the store's id.

        A "healthy" store alerts on its first failed check, so that any false failure shows.
        """
        store = api.post("/stores", json={"name": self.name, "url": url})
        store.raise_for_status()
        alerts_on_first_failure = self.behavior == "healthy" or (
            self.behavior == "outages" and not timed
        )
        policy = {
            "intervalSeconds": INTERVAL_SECONDS,
            "failuresToOpen": 1 if alerts_on_first_failure else 3,
            "successesToRecover": 1 if alerts_on_first_failure else 2,
            "timeoutMs": 10_000 if timed else 60_000,
        }
        expected = {"storeId": store.json()["id"], "kind": "page", "url": url, **policy}
        monitor = api.post("/monitors", json=expected)
        monitor.raise_for_status()
        self.monitor_id = monitor.json()["id"]
        return store.json()["id"]


class OutageController:
    """Keeps each outage going until it is detected, so each must open exactly one incident."""

    def __init__(self, harness, stores, rng):
        self.harness, self.stores, self.rng = harness, stores, rng
        self.is_draining = False  # if True, no new outage starts
        self.is_healthy = False
        self.database_outages = []  # intervals in which Postgres was unavailable
        self._stepped_at = time.time()

    def step(self):
        rows = self.harness.query(
            "SELECT monitor_id, open_incident_kind, successes FROM monitor_states"
        )
        previous_step_at, self._stepped_at = self._stepped_at, time.time()
        if not rows:
            self.database_outages.append((previous_step_at, self._stepped_at))
        states = {monitor_id: state for monitor_id, *state in rows}
        for store in self.stores:
            if store.behavior == "outages" and store.monitor_id in states:
                self._move(store, *states[store.monitor_id])
        has_open_incident = any(open_incident_kind for open_incident_kind, _ in states.values())
        self.is_healthy = (
            bool(states) and not has_open_incident and not any(s.down for s in self.stores)
        )

    def _move(self, store, open_incident_kind, successes):
        now = time.time()
        if store.down:
            if open_incident_kind and (self.is_draining or self.rng.random() < 0.4):
                store.outages[-1].ended_at = now
        elif not (self.is_draining or open_incident_kind):
            is_due_to_fail = successes >= _MIN_PASSES_BETWEEN_OUTAGES and self.rng.random() < 0.3
            if is_due_to_fail or not store.outages:
                store.outages.append(Outage(now))


class HeartbeatClient:
    """A merchant's cron job, which pings on time and never retries."""

    PING_INTERVAL_SECONDS = 45

    def __init__(self, api, store_id, grace, before_call):
        timing = {"periodMinutes": 1, "graceMinutes": grace, "intervalSeconds": INTERVAL_SECONDS}
        monitor = api.post("/monitors", json={"storeId": store_id, "kind": "heartbeat", **timing})
        monitor.raise_for_status()
        self._path = f"/monitors/{monitor.json()['id']}/ping-address"
        self._url, self._before_call = api.get(self._path).json()["url"], before_call
        self.calls = self.lost = 0
        self.step()

    def step(self):
        if self.calls % 2:
            self._before_call()
        self.calls += 1
        with requests.Session() as session, suppress(requests.RequestException):
            session.trust_env = False
            if session.get(self._url, timeout=10).ok:
                return
        self.lost += 1
