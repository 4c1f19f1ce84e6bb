"""The browser kind in the engine: incidents, evidence, triggers and limits."""

import contextvars
import io
from dataclasses import replace
from datetime import timedelta
from zipfile import ZipFile

import msgspec
import pytest
from sqlalchemy import select

from app.accounts.plans import PLANS
from app.accounts.stores import update_store
from app.admin.privacy.exports import write_archive
from app.browser import check, executor, reasons, receivers, runs, worker
from app.browser.models import BrowserRun, BrowserScreenshot
from app.browser.sandbox import RunReport
from app.browser.shopper.attempts import MAX_ATTEMPT_COUNT
from app.browser.shopper.protocol import Fault, Step, StepReport
from app.core import clock
from app.core.db import count_rows, db
from app.core.tenancy import account_scope, all_accounts
from app.core.urls import normalize_url
from app.demo.simulators.storefronts.woocommerce import WooCommerceStorefrontSimulator
from app.incidents import groups, services
from app.incidents.models import Incident, OutageScope
from app.insights import today
from app.insights.sales_anomalies.incidents import get_checkout_status
from app.insights.status_pages import DOWN_STATUS, OPERATIONAL_STATUS, StatusBoard
from app.insights.today import group_store_ids_by_health, list_store_summaries
from app.monitoring.asset_changes import scan_assets
from app.monitoring.discovery.findings import Findings
from app.monitoring.discovery.services import (
    accept_proposals,
    get_discovery,
    propose_monitors,
    request_discovery,
)
from app.monitoring.models import Monitor
from app.monitoring.services import delete_monitor, pause_monitor, request_check
from tests.support.alerts import send_due_deliveries
from tests.support.factories import make_merchant
from tests.support.monitors import check_monitor, make_monitor

JPEG = b"\xff\xd8\xff image"
PIX_LABEL = "Pix com 5% de desconto"


@pytest.fixture
def check_in_browser(app):
    def run_worker():
        with app.app_context():
            worker.run_due_checks()

    def check_monitor(monitor):
        request_check(monitor)
        db.session.commit()
        contextvars.Context().run(run_worker)
        db.session.expire_all()

    return check_monitor


def make_shop_monitor(merchant, url, **settings):
    with merchant.enter_scope():
        update_store(merchant.store, merchant.store.name, url, None)
    return make_monitor(merchant, url, "browser", **settings)


class MonitoredShop:
    """A simulated shop with both checkout monitors. Only the sandbox's reports are scripted."""

    def __init__(self, merchant, serve, check_in_browser, timeline, mailbox):
        self.simulator, self.timeline = WooCommerceStorefrontSimulator(), timeline
        self.faults, self.payment_labels = {}, [PIX_LABEL, "Cartão de crédito", "Boleto bancário"]
        self.url, self.mailbox = serve(self.simulator.app), mailbox
        self.monitors = {
            "browser": make_shop_monitor(merchant, self.url, failures_to_open=1),
            "checkout": make_monitor(merchant, self.url, "checkout", failures_to_open=1),
        }
        self._check_by_kind = {"browser": check_in_browser, "checkout": check_monitor}

    @property
    def messages(self):
        return self.mailbox.messages

    def run_shopper(self, request, *_):
        """Report equal attempts. Each ends at its first fault, unless that is in shipping."""
        reports = []
        for attempt in range(MAX_ATTEMPT_COUNT):
            for step in Step:
                labels = list(self.payment_labels) if step is Step.PAYMENT else []
                fault = self.faults.get(step)
                reports.append(
                    StepReport(attempt=attempt, step=step, fault=fault, payment_methods=labels)
                )
                if fault and step is not Step.SHIPPING:
                    break
        return RunReport(reports, request.path)

    def run_checks(self, *kinds):
        """Check the monitor of each of `kinds`, and send its alerts before the next."""
        for kind in kinds:
            self._check_by_kind[kind](self.monitors[kind])
            self.timeline.advance_time(seconds=40)

    def count_incidents(self):
        """Return the number of open incidents, and of the entries that pages list for them."""
        queries = services.select_open_incidents(), groups.select_open_group_ids()
        return tuple(map(count_rows, queries))


@pytest.fixture
def monitored_shop(merchant, serve, check_in_browser, alert_timeline, mailbox, monkeypatch):
    shop = MonitoredShop(merchant, serve, check_in_browser, alert_timeline, mailbox)
    monkeypatch.setattr(executor, "find_missing_requirement", lambda: "")
    monkeypatch.setattr(check, "run_shopper", shop.run_shopper)
    shop.run_checks("checkout", "browser")
    return shop


def test_dead_buy_button_alerts_with_screenshots(merchant, shop, mailbox, check_in_browser):
    monitor = make_shop_monitor(merchant, shop.url, failures_to_open=1)
    check_in_browser(monitor)
    assert monitor.status == "healthy"
    assert "as far as the pay button" in merchant.client.get(f"/monitors/{monitor.id}").page_text

    shop.before_add = "trackPurchase();"
    check_in_browser(monitor)
    assert monitor.status == "down"
    assert {"/cesta", "/toalha"} <= set(shop.paths)
    incident = db.session.scalars(select(Incident)).one()
    assert incident.cause["en"] == "The Buy button does nothing on phones."
    assert incident.cause["pt_BR"] == "O botão Comprar não faz nada no celular."

    response = merchant.client.get(f"/incidents/{incident.id}")
    assert "trackPurchase is not defined" in response.page_text
    urls = [image.attributes["src"] for image in response.page.css(".screenshot-pair img")]
    assert [merchant.client.get(url).mimetype for url in urls] == ["image/jpeg"] * 2

    services.create_share_link(incident)
    link = services.get_share_link(incident)
    send_due_deliveries()
    assert "image/jpeg" in [part.get_content_type() for part in mailbox.messages[-1].walk()]
    shared = merchant.api.get(link).page.css(".screenshot-pair img")
    assert [image.attributes["src"][:15] for image in shared] == ["data:image/jpeg"] * 2


def test_without_a_browser_the_page_says_so(merchant, configure, check_in_browser, shop):
    configure(LOJAVIVA_BROWSER_EXECUTABLE="/missing/chromium")
    monitor = make_shop_monitor(merchant, shop.url)
    check_in_browser(monitor)
    assert monitor.status == "unknown"
    assert "no working browser" in merchant.client.get(f"/monitors/{monitor.id}").page_text


def test_host_quota_spans_accounts(app, configure, check_in_browser, shop, time_machine):
    configure(LOJAVIVA_BROWSER_EXECUTABLE="/missing/chromium")
    time_machine.move_to(clock.now(), tick=False)
    names = []
    for index in range(worker.MAX_RUNS_PER_HOST_MINUTE + 1):
        merchant = make_merchant(f"merchant{index}", "free")
        monitor = make_shop_monitor(merchant, shop.url)
        with merchant.enter_scope():
            check_in_browser(monitor)
            names.append(monitor.reason.name)
    assert names == ["browser_unavailable"] * worker.MAX_RUNS_PER_HOST_MINUTE + ["over_budget"]
    with merchant.enter_scope():
        assert clock.now() < monitor.state.due_at <= clock.now() + timedelta(minutes=1)


def test_plan_quota_spans_monitors(app, configure, check_in_browser, shop, monkeypatch):
    configure(LOJAVIVA_BROWSER_EXECUTABLE="/missing/chromium")
    monkeypatch.setitem(PLANS, "free", replace(PLANS["free"], browser_runs_per_hour=1))
    merchant, names = make_merchant("merchant", "free"), []
    for path in ("a", "b"):
        monitor = make_shop_monitor(merchant, shop.url + path)
        with merchant.enter_scope():
            check_in_browser(monitor)
            names.append(monitor.reason.name)
    assert names == ["browser_unavailable", "browser_quota_exceeded"]
    assert "1 browser visits" in merchant.client.get(f"/monitors/{monitor.id}").page_text


@pytest.mark.parametrize(
    "invalid",
    [{"url": "https://other.example/"}, {"intervalSeconds": 60}, {"headers": {"Cookie": "a=b"}}],
)
def test_invalid_settings_are_rejected(app, invalid):
    merchant = make_merchant("free", "free")
    with merchant.enter_scope():
        body = {"storeId": merchant.store.id, "kind": "browser", "url": merchant.store.url}
    assert 400 <= merchant.api.post("/api/v1/monitors", json=body | invalid).status_code < 500
    assert merchant.api.post("/api/v1/monitors", json=body).status_code == 201


@pytest.mark.parametrize(
    ("platform", "kinds", "expected_seconds"),
    [
        ("woocommerce", ("checkout", "browser"), 3600),
        ("woocommerce", ("browser",), 900),
        ("tray", ("checkout", "browser"), 900),
        (None, ("browser",), 900),
    ],
)
def test_hourly_only_beside_a_check_of_payment(merchant, platform, kinds, expected_seconds):
    findings = Findings(home=normalize_url(merchant.store.url), platform=platform)
    request_discovery(merchant.store)
    get_discovery(merchant.store).findings = msgspec.to_builtins(findings)
    keys = [item.key for item in propose_monitors(findings) if item.kind in kinds]
    accept_proposals(merchant.store, keys)
    query = select(Monitor.interval_seconds).where(Monitor.kind == "browser")
    assert db.session.scalars(query).all() == [expected_seconds]


@pytest.mark.parametrize("stop_monitor", [delete_monitor, pause_monitor])
def test_hourly_interval_ends_with_the_last_checkout_monitor(merchant, stop_monitor):
    checkout_monitors = [make_monitor(merchant, kind="checkout") for _ in range(2)]
    hourly = make_monitor(merchant, kind="browser", interval_seconds=3600)
    custom = make_monitor(merchant, kind="browser", interval_seconds=7200)
    for monitor, expected_seconds in zip(checkout_monitors, (3600, 900), strict=True):
        stop_monitor(monitor)
        assert (hourly.interval_seconds, custom.interval_seconds) == (expected_seconds, 7200)


@pytest.mark.parametrize(("kind", "is_due"), [("silence", True), ("down", True), ("stock", False)])
def test_other_incidents_trigger_a_run(merchant, alert_timeline, kind, is_due):
    monitor = make_monitor(merchant, kind="browser")
    monitor.state.due_at = clock.now() + timedelta(hours=1)
    alert_timeline.open_incident(kind=kind, outage=OutageScope.NONE, send=False)
    db.session.expire_all()
    assert db.session.scalar(select(worker.has_due_monitors(clock.now()))) is is_due


@pytest.mark.parametrize(("kind", "path"), [("checkout", ""), ("page", "/carrinho/")])
def test_changed_scripts_trigger_a_run(merchant, serve, alert_timeline, kind, path):
    simulator = WooCommerceStorefrontSimulator()
    url = serve(simulator.app)
    http_monitor = make_monitor(merchant, url + path, kind)
    monitor = make_shop_monitor(merchant, url)
    monitor.state.due_at = later = clock.now() + timedelta(hours=1)
    for _ in range(2):
        check_monitor(http_monitor)
        alert_timeline.advance_time(minutes=5)
    assert monitor.state.due_at == later
    simulator.faults.add("dead_buy_button")
    assert check_monitor(http_monitor).status == "healthy"
    assert monitor.state.due_at <= clock.now()


@pytest.mark.parametrize(
    ("urls", "expected_counts"),
    [
        (["a.js?v=1", "a.js?v=1", "a.js?v=2", "a.js?v=2", "b.js"], [0, 0, 1, 1, 2]),
        (["a.js", "b.js", "b.js", "a.js", "b.js"], [0, 1, 1, 1, 1]),
        ([*(f"a.js?t={index}" for index in range(5)), "b.js?t=5"], [0, 1, 2, 2, 2, 3]),
        ([f"{index}.css" for index in range(6)], [0, 1, 2, 2, 2, 2]),
    ],
)
def test_rotating_asset_urls_stop_counting_as_changes(urls, expected_counts):
    history, counts = None, []
    for url in urls:
        history = scan_assets(f'<script>a</script><link rel="x" href="{url}">'.encode(), history)
        counts.append(history.change_count)
    assert counts == expected_counts


def test_trigger_during_a_run_causes_another(app, merchant, monitored_shop, monkeypatch):
    shop, store_id, account_id = monitored_shop, merchant.store.id, merchant.store.account_id
    monitor = shop.monitors["browser"]
    monitor.interval_seconds = 86_400

    def run_shopper_with_trigger(*arguments):
        with app.app_context(), account_scope(account_id):
            receivers.request_browser_checks([store_id])
            db.session.commit()
        return shop.run_shopper(*arguments)

    shop.run_checks("browser")
    assert monitor.state.due_at > clock.now()
    monkeypatch.setattr(check, "run_shopper", run_shopper_with_trigger)
    shop.run_checks("browser")
    assert monitor.status == "healthy"
    assert monitor.state.last_checked_at < monitor.state.due_at <= clock.now()


@pytest.mark.parametrize("first_kind", ["checkout", "browser"])
def test_lost_payment_method_makes_one_message(monitored_shop, first_kind):
    shop = monitored_shop
    kinds = sorted(shop.monitors, key=lambda kind: kind != first_kind)
    for method, label, message_count in (("pix", PIX_LABEL, 1), ("boleto", "Boleto bancário", 2)):
        shop.simulator.payments.remove(method)
        shop.payment_labels.remove(label)
        shop.run_checks(*kinds)
        assert shop.count_incidents() == (2, 1)
        assert len(shop.messages) == message_count
    shop.simulator.payments += ["pix", "boleto"]
    shop.payment_labels += [PIX_LABEL, "Boleto bancário"]
    shop.run_checks(*kinds)
    assert shop.count_incidents() == (0, 0)
    assert len(shop.messages) == 3


def test_lost_payment_method_hides_no_outage(monitored_shop):
    shop = monitored_shop
    shop.simulator.payments.remove("pix")
    shop.run_checks("checkout")
    shop.faults[Step.ADD_TO_CART] = Fault.UNRESPONSIVE
    shop.run_checks("browser")
    assert shop.count_incidents() == (2, 2)
    assert "Customers cannot buy" in shop.messages[1]["Subject"]


@pytest.mark.parametrize("first_kind", ["checkout", "browser"])
def test_lost_shipping_makes_one_message_and_hides_no_outage(monitored_shop, first_kind):
    shop = monitored_shop
    shop.simulator.faults.add("no_zone")
    shop.faults[Step.SHIPPING] = Fault.MISSING
    shop.run_checks("checkout", "browser")
    assert shop.count_incidents() == (2, 1)
    assert len(shop.messages) == 1

    shop.simulator.faults.add("cart_forgets")
    shop.faults[Step.CART] = Fault.CART_EMPTY
    shop.run_checks(*sorted(shop.monitors, key=lambda kind: kind != first_kind))
    assert shop.count_incidents() == (2, 1)
    assert len(shop.messages) == 2
    assert "Customers cannot buy" in shop.messages[1]["Subject"]


def test_http_recovery_triggers_a_run_of_a_failing_browser_monitor(monitored_shop):
    shop = monitored_shop
    shop.simulator.faults.add("cart_forgets")
    shop.faults[Step.CART] = Fault.CART_EMPTY
    shop.run_checks("browser", "checkout")
    assert (len(shop.messages), shop.count_incidents()) == (1, (2, 1))
    state = shop.monitors["browser"].state
    state.due_at = clock.now() + timedelta(hours=1)
    shop.simulator.faults.clear()
    shop.run_checks("checkout")
    assert state.due_at <= clock.now()


def test_no_page_says_selling_during_an_incident(merchant, monitored_shop):
    shop = monitored_shop

    def assert_health(expected_health, expected_status):
        health = list_store_summaries(clock.now())[0].health
        assert [health] == list(group_store_ids_by_health(clock.now())) == [expected_health]
        assert str(expected_health.description) in merchant.client.get("/today").page_text
        assert StatusBoard(merchant.store, clock.now()).status is expected_status

    assert_health(today.SELLING, OPERATIONAL_STATUS)
    shop.faults[Step.HOME] = Fault.OVERLOADED
    shop.run_checks("browser")
    assert_health(today.SELLING, OPERATIONAL_STATUS)

    shop.faults = {Step.ADD_TO_CART: Fault.UNRESPONSIVE}
    shop.run_checks("browser")
    assert_health(today.CANNOT_SELL, DOWN_STATUS)
    shop.timeline.advance_time(hours=2)
    shop.run_checks("checkout")
    assert shop.monitors["browser"].is_stale
    assert (
        get_checkout_status(merchant.store.id, clock.now() - timedelta(hours=1), clock.now())
        == "failed"
    )
    assert_health(today.CANNOT_SELL, DOWN_STATUS)
    shop.faults = {Step.HOME: Fault.OVERLOADED}
    shop.run_checks("browser", "checkout")
    assert shop.monitors["browser"].state.status == "unknown"
    assert_health(today.CANNOT_SELL, DOWN_STATUS)

    shop.faults = {}
    shop.payment_labels.remove(PIX_LABEL)
    shop.run_checks("browser")
    shop.faults = {Step.HOME: Fault.OVERLOADED}
    shop.run_checks("browser", "checkout")
    assert_health(today.DEGRADED, OPERATIONAL_STATUS)


def save_runs(monitor, results):
    for result in results:
        report = StepReport(attempt=0, step=Step.CART, screenshot=JPEG)
        runs.save_run(monitor.id, clock.now(), result, [report])


def test_steps_show_while_a_run_is_in_progress(merchant):
    monitor = make_monitor(merchant, kind="browser")
    monitor.state.lease = 1
    runs.save_progress(monitor.id, clock.now(), [StepReport(attempt=0, step=Step.HOME)])
    db.session.commit()
    steps = merchant.client.get(f"/monitors/{monitor.id}").page.css_first(".screenshot-steps")
    assert "Home page" in steps.text()
    assert steps.css(".spinner")


def test_retention_export_and_deletion(merchant):
    monitor = make_monitor(merchant, kind="browser")
    success, failure = reasons.CAN_BUY(), reasons.REASON_BY_STEP[Step.CART](step="cart")
    save_runs(monitor, [success] * 3 + [failure] * 3 + [success] * 3)
    stored = db.session.scalars(select(BrowserRun.reason).order_by(BrowserRun.id)).all()
    assert stored == [success.reason.code, failure.reason.code, success.reason.code]

    write_archive(archive := io.BytesIO())
    with ZipFile(archive) as file:
        assert [file.read(name) for name in file.namelist() if name.endswith(".jpg")] == [JPEG] * 3

    for days, expected_count in ((1000, 3), (1200, 0)):
        with all_accounts():
            runs.prune_runs(clock.now() + timedelta(days=days))
        assert count_rows(select(BrowserScreenshot.id)) == expected_count
    save_runs(monitor, [success])
    delete_monitor(monitor)
    db.session.flush()
    assert count_rows(select(BrowserScreenshot.id)) == 0
