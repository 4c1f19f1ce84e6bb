"""Starts the installation and providers, executes a plan, awaits recovery and builds the report."""

import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from random import Random

import requests
from aiosmtpd.controller import Controller

from app.demo.simulators.marketplaces.amazon import AmazonSimulator
from app.demo.simulators.marketplaces.bling import BlingSimulator
from app.demo.simulators.marketplaces.mercadolivre import MercadoLivreSimulator
from app.demo.simulators.marketplaces.tiktokshop import TikTokShopSimulator
from tests.fault_injection import invariants
from tests.fault_injection.cluster import MERCHANTS, OPERATOR_EMAIL
from tests.fault_injection.faults import FaultInjector
from tests.fault_injection.harness import Harness
from tests.fault_injection.machine import UnavailableError
from tests.fault_injection.order_generator import (
    AmazonOrderGenerator,
    ApiOrderGenerator,
    BlingOrderGenerator,
    MarketplaceOrderGenerator,
)
from tests.fault_injection.plans import execute_plan
from tests.fault_injection.providers import (
    FaultHook,
    PeriodicThread,
    PushHook,
    SmtpHook,
    WebhookHook,
)
from tests.fault_injection.storefronts import HeartbeatClient, OutageController, Storefront
from tests.support.servers import serve_wsgi_app

_COUNT_PENDING_WORK_SQL = """
    SELECT (SELECT count(*) FROM deliveries
            WHERE due_at IS NOT NULL AND incident_id IS NOT NULL AND event <> 'reminder')
         + (SELECT count(*) FROM order_inbox WHERE due_at IS NOT NULL)
         + (SELECT count(*) FROM pending_fetches WHERE due_at IS NOT NULL AND stream <> 'history')
"""


@dataclass
class Report:
    fault_log: list
    figures: dict
    findings: dict  # violations by invariant
    skip_reasons: dict  # by invariant

    @property
    def violations(self):
        return {invariant: matches for invariant, matches in self.findings.items() if matches}


def run_plan(plan, seed, directory, source):
    with ExitStack() as stack:
        return FaultInjectionRun(plan, seed, directory, stack).perform(source)


class FaultInjectionRun:
    def __init__(self, plan, seed, directory, stack):
        self.plan, self.seed, self.directory = plan, seed, directory
        self.enter, self.on_exit = stack.enter_context, stack.callback
        self.webhooks, self.mail, self.push = WebhookHook(), SmtpHook(), PushHook()
        self.hooks = {"webhook": self.webhooks, "mail": self.mail}
        self.marketplaces = [MercadoLivreSimulator(seed)]
        if plan.has_all_providers:
            self.hooks["push"] = self.push
            self.marketplaces += (
                AmazonSimulator(seed),
                TikTokShopSimulator(seed),
                BlingSimulator(seed),
            )
        self.hooks |= {marketplace.slug: FaultHook("sync") for marketplace in self.marketplaces}
        self.hooks |= {"stores": FaultHook("checks"), "healthy store": FaultHook("checks")}
        self.real_incident_times = {}  # by incident id: the fields stored under a wrong clock
        self.scenarios, self.skip_reasons = {}, {}
        for scenario_class in plan.scenarios_before + plan.scenarios_after:
            try:
                self.scenarios[scenario_class] = scenario_class(self)
            except UnavailableError as error:
                self.skip_reasons[scenario_class.invariant] = str(error)

    def perform(self, source):
        self._start(source)
        self._start_order_generators()
        self._create_stores()
        for scenario in self.scenarios.values():
            scenario.prepare()
        self.scenario_findings = execute_plan(self.plan, self.injector, self.scenarios)
        self.outage_controller.is_draining = True
        for generator in self.generators:
            generator.is_generating = False
        faults_ended_at = time.time()
        while time.time() < faults_ended_at + self.plan.recovery_timeout:
            time.sleep(1)
            with suppress(requests.RequestException):
                if self._is_idle() and not any((orders := self._check_orders()).values()):
                    return self._build_report(orders, time.time() - faults_ended_at)
        self._save_pending_work()
        return self._build_report(self._check_orders(), time.time() - faults_ended_at)

    def list_incidents(self):
        return [
            incident | self.real_incident_times.get(incident["id"], {})
            for api in self.merchants.values()
            for incident in invariants.iter_api_rows(api, "/incidents")
        ]

    def _create_rng(self, actor):
        return Random(f"{self.seed} {actor}")

    def _start(self, source):
        smtp = Controller(
            self.mail, "127.0.0.1", self.mail.port, server_hostname="localhost", ready_timeout=60
        )
        smtp.start()
        self.on_exit(smtp.stop)
        push_url = self.enter(serve_wsgi_app(self.push))
        settings = self.push.service.build_environment(push_url)
        settings["LOJAVIVA_SMTP_URL"] = f"smtp://127.0.0.1:{self.mail.port}"
        for marketplace in self.marketplaces:
            app = self.hooks[marketplace.slug].wrap_app(marketplace.app)
            settings |= marketplace.build_environment(self.enter(serve_wsgi_app(app)))
        for scenario in self.scenarios.values():
            settings |= scenario.environment
        self.harness = self.enter(Harness(self.directory, source, **settings)).start()
        for hook in self.hooks.values():
            hook.harness = self.harness
        self.injector = FaultInjector(self.harness, self.hooks, self._create_rng("faults"))
        self.on_exit(self.injector.resume_frozen_processes)
        self.merchants = {name: self.harness.open_api_session(name) for name in MERCHANTS}
        channel = {"kind": "webhook", "url": self.enter(serve_wsgi_app(self.webhooks))}
        for name, api in self.merchants.items():
            api.post("/channels", json=channel).raise_for_status()
            if self.plan.has_all_providers:
                self.push.subscribe_device(push_url, name)

    def _create_stores(self):
        behaviors = ["outages"] * self.plan.failing_store_count + ["intermittent", "healthy"]
        self.stores = [
            Storefront(f"Shop {n}", h, MERCHANTS[n % 2]) for n, h in enumerate(behaviors)
        ]
        self.outage_controller = OutageController(
            self.harness, self.stores, self._create_rng("stores")
        )
        for store in self.stores:
            hook = self.hooks["healthy store" if store.behavior == "healthy" else "stores"]
            url, api = (
                self.enter(serve_wsgi_app(hook.wrap_app(store.handle_request))),
                self.merchants[store.owner],
            )
            store_id = store.create_monitor(url, api, self.plan.timed)
        self.heartbeat_client = HeartbeatClient(
            api, store_id, 0 if self.plan.timed else 10, self._kill_web_server_before_ping
        )
        self.enter(PeriodicThread(self.outage_controller.step, 1))
        self.enter(
            PeriodicThread(self.heartbeat_client.step, HeartbeatClient.PING_INTERVAL_SECONDS)
        )

    def _kill_web_server_before_ping(self):
        if not self.outage_controller.is_draining:
            self.injector.kill_web_server()

    def _start_order_generators(self):
        self.generators = {}  # the merchant of each
        with self.harness.log_in(f"{MERCHANTS[0]}@example.com") as browser:
            for marketplace in self.marketplaces:
                generator = self._create_marketplace_generator(marketplace)
                generator.connect(self.harness, browser)
                self.generators[generator] = MERCHANTS[0]
        for name in MERCHANTS:
            api = self.harness.open_api_session(name)
            self.generators[ApiOrderGenerator(api, self._create_rng(name))] = name
        for generator in self.generators:
            self.enter(PeriodicThread(generator.step, 1))

    def _create_marketplace_generator(self, marketplace):
        rng = self._create_rng(marketplace.slug)
        match marketplace:
            case AmazonSimulator():
                return AmazonOrderGenerator(marketplace, rng)
            case BlingSimulator():
                others = [other for other in self.marketplaces if other is not marketplace]
                return BlingOrderGenerator(marketplace, rng, others)
        return MarketplaceOrderGenerator(marketplace, rng)

    def _is_idle(self):
        last_fault_at = self.injector.log[-1].at
        return (
            self.outage_controller.is_healthy
            and not any(generator.unsent for generator in self.generators)
            and all(
                store.request_times and store.request_times[-1] > last_fault_at
                for store in self.stores
            )
            and self.harness.query(_COUNT_PENDING_WORK_SQL) == [(0,)]
        )

    def _save_pending_work(self):
        """Write the unfinished rows beside the logs, to distinguish late work from lost."""
        for table in ("deliveries", "order_inbox", "pending_fetches"):
            statement = f"SELECT row_to_json(t)::text FROM {table} t WHERE due_at IS NOT NULL"
            rows = "".join(f"{row}\n" for (row,) in self.harness.query(statement))
            (self.directory / f"{table}.jsonl").write_text(rows)

    def _build_ledger(self, merchant):
        generators = (generator for generator, name in self.generators.items() if name == merchant)
        return {
            key: facts
            for generator in generators
            for key, facts in generator.build_ledger().items()
        }

    def _check_orders(self):
        orders, kpis = [], []
        for name, api in self.merchants.items():
            ledger = self._build_ledger(name)
            orders += invariants.check_orders_stored_once(
                ledger, list(invariants.iter_api_rows(api, "/orders"))
            )
            kpis += invariants.check_totals(ledger, api.get("/orders/stats").json())
        return {"every acknowledged order stored once": orders, "KPIs equal to a recount": kpis}

    def _build_report(self, order_findings, recovery_seconds):
        now, stores, faults, timed = time.time(), self.stores, self.injector.log, self.plan.timed
        incidents, webhooks, pushes = (
            self.list_incidents(),
            self.webhooks.arrivals,
            self.push.arrivals,
        )
        # The disk warning is repeated after each flush of Redis, which holds its deduplication key.
        emails = [email for email in self.mail.arrivals if email.to != OPERATOR_EMAIL]
        gaps = [
            (s, invariants.compute_max_gap(s, now, self.outage_controller.database_outages))
            for s in stores
        ]
        findings = {
            "one incident per outage": invariants.check_one_incident_per_outage(stores, incidents),
            "no webhook lost or out of order": invariants.check_webhook_order(incidents, webhooks),
            "no mail lost or out of order": invariants.check_email_order(stores, incidents, emails),
            "duplicates only after a crash mid-send, under the same id": (
                violation
                for arrivals in (webhooks, emails, pushes)
                for violation in invariants.check_duplicates_follow_crashes(
                    arrivals, faults, 10 if timed else 60
                )
            ),
            **order_findings,
            "every monitor checked again": invariants.check_monitoring_resumed(
                gaps, faults[-1].at, timed
            ),
            "no incident for a fault of our own": (
                invariants.check_no_false_incidents(stores, incidents)
            ),
            **self.scenario_findings,
        }
        if self.plan.has_all_providers:
            findings["no push message lost or out of order"] = invariants.check_email_order(
                stores, incidents, pushes
            )
        figures = {
            "faults": len(faults),
            "outages": sum(len(store.outages) for store in stores),
            "incidents": len(incidents),
            "checks": sum(len(store.request_times) for store in stores),
            "webhooks": len(webhooks),
            "emails": len(emails),
            "push messages": len(pushes),
            "repeated messages": sum(
                len(invariants.list_duplicates(arrivals)) for arrivals in (webhooks, emails, pushes)
            ),
            "orders": sum(len(self._build_ledger(name)) for name in MERCHANTS),
            "orders also relayed by Bling": sum(
                len(generator.relayed_numbers)
                for generator in self.generators
                if isinstance(generator, BlingOrderGenerator)
            ),
            "heartbeat calls lost": self.heartbeat_client.lost,
            "longest gap between checks, s": round(max(gap for _, gap in gaps)),
            "recovered after, s": round(recovery_seconds),
        }
        findings = {invariant: list(matches) for invariant, matches in findings.items()}
        return Report(faults, figures, findings, self.skip_reasons)
