"""`lojaviva doctor` against simulators. Every provider and base URL is on loopback."""

import re
import shutil
import ssl
from datetime import timedelta

import pytest
import time_machine
import trustme
from flask import Flask

from app.admin.operations import doctor, liveness
from app.alerts.channels.whatsapp_setup import build_template_definitions
from app.core import clock
from app.core.db import db
from app.demo.simulators.channels import WHATSAPP_NUMBER, WHATSAPP_TEMPLATES
from tests.support.environment import CLOSED_PORT_URL
from tests.support.routes import make_staff_client


@pytest.fixture
def serve_tls(serve, configure, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    configure(LOJAVIVA_CA_BUNDLE=tmp_path / "ca.pem")

    def start_server(wsgi_app, certificate_name="127.0.0.1"):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(certificate_name).configure_cert(context)
        return serve(wsgi_app, ssl_context=context)

    return start_server


@pytest.fixture(autouse=True)
def base_url(app, configure, serve_tls, mailbox, ntfy, telegram, twilio, whatsapp):
    """Set up a correct installation, and return its base URL."""
    url = serve_tls(app)
    configure(LOJAVIVA_BASE_URL=url, LOJAVIVA_MAIL_FROM="alerts@lojaviva.example")
    configure(LOJAVIVA_BROWSER_CONCURRENCY=0)  # otherwise every run would start Chromium
    return url


def list_findings(severity="failed", **options):
    liveness.record_scheduler_liveness([])
    return [
        f"{name}: {finding.detail} {finding.next_step}"
        for name, finding in doctor.run_doctor(**options)
        if finding.severity == severity
    ]


def test_correct_installation_passes_and_gets_its_telegram_webhook(base_url, telegram, mailbox):
    assert list_findings() == []
    assert telegram.webhook["url"] == f"{base_url}/callbacks/telegram"
    assert mailbox.messages == []


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("SMTP_URL", ""),
        ("SMTP_URL", CLOSED_PORT_URL.replace("http", "smtp")),
        ("MAIL_FROM", ""),
        ("NTFY_URL", CLOSED_PORT_URL),
        ("NTFY_TOKEN", "tk_incorrect"),
        ("TELEGRAM_BOT_TOKEN", "1:incorrect"),
        ("TELEGRAM_BOT_NAME", "incorrect_bot"),
        ("TELEGRAM_WEBHOOK_SECRET", ""),
        ("TELEGRAM_WEBHOOK_SECRET", "incorrect secret!"),
        ("TWILIO_AUTH_TOKEN", "incorrect"),
        ("TWILIO_SENDER", "+15005550007"),
        ("WHATSAPP_ACCESS_TOKEN", "incorrect"),
        ("WHATSAPP_PHONE_NUMBER_ID", "1"),
        ("WHATSAPP_APP_SECRET", "incorrect"),
        ("WHATSAPP_VERIFY_TOKEN", ""),
        ("WHATSAPP_NUMBER", "551130000000"),
        ("WHATSAPP_ALERT_TEMPLATE", "unknown"),
    ],
    # The closed port differs per process, and pytest-xdist needs the same ids in each.
    ids=lambda value: re.sub(r"127\.0\.0\.1:\d+", "loopback", value),
)
def test_it_names_the_incorrect_setting(configure, setting, value):
    configure(**{f"LOJAVIVA_{setting}": value})
    [failure] = list_findings()
    assert f"LOJAVIVA_{setting}" in failure
    assert "incorrect" not in failure  # a value may be a secret


def test_it_names_each_error_of_the_base_url(app, configure, serve, serve_tls):
    for url, expected in {
        serve(app): "is not HTTPS",
        serve_tls(app, "other.example"): "valid certificate",
        serve_tls(Flask("other")): "is not Lojaviva's",
    }.items():
        configure(LOJAVIVA_BASE_URL=url)
        failure = list_findings()[0]
        assert (expected in failure, "LOJAVIVA_BASE_URL" in failure) == (True, True)


def test_it_replaces_another_webhook_only_on_request(base_url, telegram):
    telegram.webhook = {"url": "https://127.0.0.1/secret-path"}
    [failure] = list_findings()
    assert ("--replace-webhook" in failure, "secret-path" in failure) == (True, False)
    assert list_findings(replace_webhook=True) == []
    assert telegram.webhook["url"].startswith(base_url)


def test_new_whatsapp_account_needs_no_authentication_template(whatsapp, configure):
    del whatsapp.template_categories["lojaviva_code"]
    [failure] = list_findings()
    assert "LOJAVIVA_WHATSAPP_NUMBER" in failure
    configure(LOJAVIVA_WHATSAPP_NUMBER=WHATSAPP_NUMBER)
    assert list_findings() == []
    whatsapp.template_categories["lojaviva_alert_3"] = "MARKETING"
    assert "lojaviva_alert_3 pt_BR: marketing" in list_findings()[0]


def test_template_definitions_match_what_is_sent_and_metas_rules():
    definitions = {(item["name"], item["language"]): item for item in build_template_definitions()}
    assert definitions.keys() == WHATSAPP_TEMPLATES.keys()
    for key, definition in definitions.items():
        if definition["category"] == "UTILITY":
            [body] = definition["components"]
            text, parameter_count = re.subn(r"\{\{\d\}\}", "{}", body["text"])
            assert text == WHATSAPP_TEMPLATES[key]
            assert len(body["example"]["body_text"][0]) == parameter_count
            assert len(re.findall(r"\w+", text)) > 3 * parameter_count


def test_it_reports_a_full_disk_a_wrong_clock_and_stopped_services(monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with time_machine.travel(clock.now() + timedelta(minutes=5)):
        names = [name for name, finding in doctor.run_doctor() if finding.severity == "failed"]
    assert names == ["Services", "Disk", "Database clock"]


def test_it_compares_the_clock_with_another_server(monkeypatch):
    skewed_time = clock.now() + timedelta(minutes=5)
    monkeypatch.setattr(clock, "now", lambda: skewed_time)
    assert any(failure.startswith("Clock: ") for failure in list_findings())


def test_it_names_a_webhook_url_only_for_a_platform_with_webhooks(amazon, tiktokshop):
    text = " ".join(finding.next_step for finding in doctor._list_platform_callbacks())
    assert "/connections/amazon/return" in text and "/webhooks/tiktokshop" in text
    assert "/webhooks/amazon" not in text


def test_it_warns_until_a_backup_is_recorded():
    assert "lojaviva backup" in list_findings("warning")[0]
    doctor.record_backup()
    assert not any(warning.startswith("Backup") for warning in list_findings("warning"))


def test_it_names_a_missing_browser(configure, tmp_path):
    configure(LOJAVIVA_BROWSER_CONCURRENCY=1, LOJAVIVA_BROWSER_EXECUTABLE=tmp_path / "missing")
    assert "LOJAVIVA_BROWSER_EXECUTABLE" in list_findings("warning")[-1]


def test_page_shows_the_report_of_a_requested_run(configure, telegram):
    client = make_staff_client("operator")
    configure(LOJAVIVA_SMTP_URL="")
    client.post("/admin/health/setup")
    assert doctor.get_last_report().requested_at
    assert not telegram.webhook  # the request itself calls no provider
    list_findings()
    db.session.expire_all()
    assert doctor.get_last_report().requested_at is None
    text = client.get("/admin/health/setup").page_text
    assert ("LOJAVIVA_SMTP_URL" in text, "lojaviva_alert_6" in text) == (True, True)
