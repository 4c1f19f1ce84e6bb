"""Metrics, the health page and the canary."""

import json
import re
import shutil
import subprocess
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families
from sqlalchemy import select
from werkzeug import Response

from app.accounts.models import QueuedEmail
from app.admin.operations import canary, disk_space, queues
from app.alerts.outbox.worker import send_due_deliveries
from app.alerts.services.channels import add_channel, send_test_message
from app.core import clock
from app.core.db import db
from app.core.tenancy import account_scope, all_accounts, select_for_account
from app.monitoring.engine import runner
from app.monitoring.models import Monitor
from app.orders import inbox
from app.orders.models import Origin
from app.orders.worker import process_inbox
from tests.support.monitors import check_monitor, make_monitor, run_due_checks
from tests.support.orders import build_order_version
from tests.support.servers import find_free_port
from tests.support.translations import PROJECT_ROOT

PROMETHEUS_DIRECTORY = PROJECT_ROOT / "deploy/prometheus"


@pytest.fixture
def scrape(app, configure):
    configure(LOJAVIVA_METRICS_TOKEN="right")
    return lambda: app.test_client().get("/metrics", headers={"Authorization": "Bearer right"}).text


def get_metric_value(text, name, *labels):
    samples = (
        sample for family in text_string_to_metric_families(text) for sample in family.samples
    )
    expected_key = (f"lojaviva_{name}", labels)
    return next(
        sample.value
        for sample in samples
        if (sample.name, tuple(sample.labels.values())) == expected_key
    )


def run_promtool(*arguments, **options):
    command = ["promtool", *arguments]
    process = subprocess.run(
        command, cwd=PROMETHEUS_DIRECTORY, capture_output=True, text=True, **options
    )
    assert process.returncode == 0, process.stdout + process.stderr


def test_metrics_require_token(anonymous_client, configure):
    assert anonymous_client.get("/metrics", headers={"Authorization": "Bearer "}).status_code == 404
    configure(LOJAVIVA_METRICS_TOKEN="right")
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Basic YTpi"}):
        assert anonymous_client.get("/metrics", headers=headers).status_code == 401


def test_metrics_report_backlog_and_throughput(merchant, scrape, receiver, time_machine):
    time_machine.move_to(clock.now(), tick=False)
    send_test_message(add_channel("webhook", receiver.url))
    inbox.enqueue_orders([build_order_version("1"), build_order_version("2")], Origin.API)
    db.session.commit()
    time_machine.shift(30)
    metrics_before = scrape()
    for queue in ("deliveries-webhook", "sync-orders"):
        assert get_metric_value(metrics_before, "backlog", queue) == 1
        assert get_metric_value(metrics_before, "backlog_age_seconds", queue) == 30
    send_due_deliveries("webhook")
    process_inbox()
    metrics_after, marketplace = scrape(), build_order_version("1").marketplace
    assert get_metric_value(metrics_after, "backlog", "deliveries-webhook") == 0
    assert get_metric_value(metrics_after, "recent_deliveries", "webhook") == 1
    assert get_metric_value(metrics_after, "delivery_latency_seconds", "webhook") == 30
    assert get_metric_value(metrics_after, "recent_orders", marketplace) == 2
    assert get_metric_value(metrics_after, "ingestion_lag_seconds", marketplace) == 30


def test_metrics_report_redis_outage(scrape, configure, servers):
    configure(REDIS_URL=f"redis://127.0.0.1:{find_free_port()}")
    text = scrape()
    configure(REDIS_URL=servers["REDIS_URL"])
    assert (
        get_metric_value(text, "part_up", "database"),
        get_metric_value(text, "part_up", "redis"),
    ) == (1, 0)


def test_promtool_accepts_metrics_and_rules(merchant, scrape):
    merchant.api.get("/api/v1/stores")
    text = scrape()
    assert get_metric_value(text, "request_duration_seconds_count", "api") >= 1
    run_promtool("check", "metrics", input=text)
    run_promtool("check", "rules", "rules.yml")
    run_promtool("test", "rules", "rules_test.yml")


def test_rules_and_dashboard_use_existing_metrics_and_have_runbook_sections(scrape):
    rules = (PROMETHEUS_DIRECTORY / "rules.yml").read_text()
    panels = json.loads((PROJECT_ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    used = set(re.findall(r"lojaviva_\w+", rules + json.dumps(panels)))
    assert {name.removesuffix("_bucket") for name in used} <= set(
        re.findall(r"TYPE (\w+)", scrape())
    )
    sections = re.findall(
        r"^## (\w+)", (PROJECT_ROOT / "docs/operator/runbook.md").read_text(), re.MULTILINE
    )
    assert sorted(sections) == sorted(re.findall(r"alert: (\w+)", rules))


def test_operator_pauses_and_resumes_provider_queue(app, operator):
    client, form = (
        app.test_client().log_in(operator).attach_csrf_token(),
        {"queue": "deliveries-sms"},
    )
    page = client.post("/admin/health/pause", data=form, follow_redirects=True)
    assert "Paused by operator@example.com" in page.page_text
    assert list(queues.get_paused_queues()) == ["deliveries-sms"]
    client.post("/admin/health/resume", data=form)
    assert client.post("/admin/health/pause", data={"queue": "checks"}).status_code == 400
    assert not queues.get_paused_queues()


def test_health_page_sorts_queues_by_severity(app, operator):
    client = app.test_client().log_in(operator).attach_csrf_token()
    client.post("/admin/health/pause", data={"queue": "deliveries-whatsapp"})
    listed = re.findall(r'id="queue-([^"]+)"', client.get("/admin/health").text)
    assert listed[0] == "deliveries-whatsapp"
    assert len(listed) == len(set(listed)) > 1


def run_canary():
    canary.set_up_canary()
    with account_scope(canary.ACCOUNT_ID):
        check_monitor(db.session.scalars(select_for_account(Monitor)).one())


def get_canary_age():
    with all_accounts():
        return clock.now() - canary.get_last_pass_time()


@pytest.mark.parametrize("has_switch", [True, False])
def test_canary_passes_only_after_check_and_delivery(
    app, configure, serve, time_machine, has_switch
):
    pings = []

    def receive_ping(environ, start_response):
        pings.append(environ["PATH_INFO"])
        start_response("200 OK", [])
        return []

    configure(LOJAVIVA_DEAD_MANS_SWITCH_URL=f"{serve(receive_ping)}/ping" if has_switch else "")
    canary.set_up_canary()
    time_machine.move_to(clock.now() + timedelta(hours=1), tick=False)
    run_canary()
    run_canary()
    assert get_canary_age() >= timedelta(hours=1)
    assert send_due_deliveries("webhook") == 1
    assert get_canary_age() == timedelta()
    assert pings == ["/ping"] * has_switch


def test_canary_does_not_pass_while_switch_is_unreachable(app, configure, time_machine):
    configure(LOJAVIVA_DEAD_MANS_SWITCH_URL=f"http://127.0.0.1:{find_free_port()}/ping")
    canary.set_up_canary()
    time_machine.move_to(clock.now() + timedelta(hours=1), tick=False)
    run_canary()
    assert send_due_deliveries("webhook") == 1
    assert get_canary_age() >= timedelta(hours=1)


def test_canary_kind_is_unavailable_to_customers(merchant):
    body = {"storeId": merchant.store.id, "kind": "canary", "url": merchant.store.url}
    assert merchant.api.post("/api/v1/monitors", json=body).status_code == 422
    assert "Canary" not in merchant.client.get("/monitors/new").page_text


def test_readiness_fails_when_the_database_cannot_allocate_a_block(app, anonymous_client):
    db.engine.dispose()  # the probe and this test then share the pool's only connection
    assert anonymous_client.get("/readyz").json["database"] is True
    try:
        with db.engine.begin() as connection:
            # An empty file, so the next insert has to extend it.
            assert connection.exec_driver_sql("SELECT pg_relation_size('write_probe')").one() == (
                0,
            )
            connection.exec_driver_sql("""
                SET LOCAL ROLE NONE;
                CREATE FUNCTION pg_temp.fail() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN RAISE disk_full; END';
                CREATE TRIGGER fail BEFORE INSERT ON write_probe EXECUTE FUNCTION pg_temp.fail()
            """)
        response = anonymous_client.get("/readyz")
    finally:
        db.engine.dispose()
    assert (response.status_code, response.json["database"]) == (503, False)


def test_operators_are_warned_once_per_disk_threshold(app, operator, monkeypatch):
    usage, email_counts = shutil.disk_usage("/"), []
    for free_bytes in (9e9, 4e9, 3e9, 5e8, 4e8):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, n=free_bytes: usage._replace(free=n))
        email_counts.append(disk_space.warn_operators())
    assert email_counts == [0, 1, 0, 1, 0]
    with all_accounts():
        email = db.session.scalars(select(QueuedEmail).order_by(QueuedEmail.id)).first().contents
    assert email["to"] == "operator@example.com"
    assert "GB are free" in email["text"]
    page = app.test_client().log_in(operator).get("/admin/health")
    assert "Only 0.4 GB are free" in page.page_text


def test_metrics_report_stale_monitors_and_late_results(merchant, scrape, serve, time_machine):
    check_monitor(make_monitor(merchant, serve(Response("<html>Shop</html>"))))
    assert get_metric_value(scrape(), "stale_monitors") == 0
    time_machine.move_to(clock.now() + timedelta(hours=1))
    assert get_metric_value(scrape(), "stale_monitors") == 1
    run_due_checks()
    assert get_metric_value(scrape(), "stale_monitors") == 0
    assert get_metric_value(scrape(), "recent_result_problems", "late") == 1
    time_machine.shift(timedelta(minutes=6))
    assert get_metric_value(scrape(), "recent_result_problems", "late") == 0


def test_metrics_report_discarded_results(merchant, scrape, monkeypatch):
    monkeypatch.setattr(runner, "_STALL_SECONDS", 0)
    check_monitor(make_monitor(merchant, f"http://127.0.0.1:{find_free_port()}/"))
    assert get_metric_value(scrape(), "recent_result_problems", "discarded") == 1
