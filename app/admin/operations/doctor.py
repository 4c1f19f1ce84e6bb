"""Checks the installation for `lojaviva doctor`, and stores the report for the operator's page."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from datetime import datetime, timedelta
from email.utils import parsedate_to_datetime
from functools import partial
from urllib.parse import urlsplit

from sqlalchemy import ColumnElement, exists, func, select
from sqlalchemy.dialects.postgresql import insert

from app.admin.operations.disk_space import MIN_FREE_BYTES, measure_free_bytes
from app.admin.operations.liveness import check_readiness
from app.admin.operations.models import BackupRecord, DoctorReport
from app.alerts.channels.base import ChannelKind, parse_json_object
from app.alerts.channels.ntfy import NtfySettings
from app.alerts.channels.registry import CHANNEL_KINDS
from app.alerts.channels.setup_checks import SetupContext, SetupError, request_provider
from app.alerts.rendering import build_receipt_url
from app.browser.availability import check_browser_availability
from app.core import clock
from app.core.db import db
from app.core.findings import Finding, Severity, describe_request_error
from app.core.http import client
from app.core.http.errors import UpstreamError
from app.core.settings import get_settings, load_settings
from app.core.tenancy import all_accounts
from app.core.urls import build_absolute_url
from app.core.work.queue import Task, enqueue_after_commit
from app.monitoring.models import Monitor
from app.platforms.registry import ADAPTERS

RUN_DOCTOR_TASK = Task("admin.run_doctor", "housekeeping-exports", "Check the installation")
MAX_BACKUP_AGE = timedelta(days=2)

Check = Callable[[], Iterable[Finding]]


def run_doctor(replace_webhook: bool = False) -> list[tuple[str, Finding]]:
    """Run every check, commit the report, and return (check name, finding) pairs."""
    local_checks: dict[str, Check] = {
        "Services": _check_services,
        "Disk": _check_disk,
        "Database clock": _check_database_clock,
        "Backup": _check_backup,
        "Browser": _check_browser,
        "Platforms": _list_platform_callbacks,
    }
    local_findings = {name: _run_check(check) for name, check in local_checks.items()}
    db.session.commit()  # no transaction stays open during the requests
    # These use neither the database nor the app context, so their timeouts can overlap.
    remote_checks: dict[str, Check] = {"Base URL": _check_base_url, "Clock": _check_system_clock}
    for kind in CHANNEL_KINDS.values():
        if kind.check_setup:
            context = SetupContext(_get_callback_url(kind), replace_webhook)
            remote_checks[f"Channel {kind.name}"] = partial(kind.check_setup, context)
    with ThreadPoolExecutor(len(remote_checks)) as pool:
        results = pool.map(_run_check, remote_checks.values())
        findings_by_name = dict(zip(remote_checks, results, strict=True)) | local_findings
    pairs = [(name, finding) for name, items in findings_by_name.items() for finding in items]
    findings = [asdict(finding) | {"name": name} for name, finding in pairs]
    _upsert_row(DoctorReport, findings=findings, checked_at=clock.now(), requested_at=None)
    db.session.commit()
    return pairs


def request_doctor_run() -> None:
    _upsert_row(DoctorReport, requested_at=clock.now())
    enqueue_after_commit(RUN_DOCTOR_TASK)


def has_requested_run(now: datetime) -> ColumnElement[bool]:
    return exists().where(DoctorReport.requested_at <= now)


def get_last_report() -> DoctorReport | None:
    with all_accounts():
        return db.session.get(DoctorReport, 1)


def record_backup() -> None:
    _upsert_row(BackupRecord, taken_at=clock.now())


def _upsert_row(model: type[DoctorReport | BackupRecord], **values: object) -> None:
    statement = insert(model).values(id=1, **values)
    with all_accounts():
        db.session.execute(statement.on_conflict_do_update(index_elements=["id"], set_=values))


def _run_check(check: Check) -> list[Finding]:
    findings = []
    try:
        for finding in check():
            findings.append(finding)  # kept if a later step raises
    except SetupError as error:
        findings.append(error.finding)
    return findings


def _get_callback_url(kind: ChannelKind) -> str:
    if kind.parse_receipts:
        return build_receipt_url(kind.name)
    if kind.start_link:
        return build_absolute_url("alert_callbacks.receive_start_command", kind=kind.name)
    return ""


def _check_base_url() -> Iterator[Finding]:
    base_url = get_settings().base_url
    if urlsplit(base_url).scheme != "https":
        yield Finding(
            Severity.FAILED,
            f"{base_url} is not HTTPS, which push notifications on a phone and callbacks require.",
            "Put a TLS proxy before Lojaviva, and set LOJAVIVA_BASE_URL to its public address.",
        )
        return
    try:
        response = client.send_request("GET", f"{base_url}/healthz", max_bytes=2**20)
    except UpstreamError as error:
        if error.code != "address_refused":
            yield describe_request_error(error, "LOJAVIVA_BASE_URL")
            return
        yield Finding(
            Severity.WARNING,
            f"{base_url} has a private address on this machine, so it was not tested.",
            "Check that LOJAVIVA_BASE_URL opens on a phone outside your network.",
        )
        return
    if parse_json_object(response) == {"web": True}:
        yield Finding(Severity.OK, f"{base_url} reaches Lojaviva, with a valid certificate.")
    else:
        yield Finding(
            Severity.FAILED,
            f"{base_url}/healthz is not Lojaviva's: it answers HTTP {response.status}.",
            "Correct LOJAVIVA_BASE_URL, or route that address to the web process.",
        )


def _check_services() -> Iterator[Finding]:
    if stopped := [name for name, is_up in check_readiness().items() if not is_up]:
        yield Finding(
            Severity.FAILED,
            f"Not running: {', '.join(stopped)}.",
            "Run `lojaviva up`, or `lojaviva scheduler` and `lojaviva worker` with the same "
            "DATABASE_URL and REDIS_URL.",
        )
    else:
        yield Finding(
            Severity.OK, "The database, Redis, the scheduler and the workers are running."
        )


def _check_disk() -> Iterator[Finding]:
    data_dir, free_bytes = get_settings().data_dir.expanduser().resolve(), measure_free_bytes()
    detail = f"{free_bytes / 1e9:.1f} GB are free at {data_dir}."
    if free_bytes < MIN_FREE_BYTES:
        yield Finding(Severity.FAILED, detail, "Free some space, or move LOJAVIVA_DATA_DIR.")
    else:
        yield Finding(Severity.OK, detail)


def _check_database_clock() -> Iterator[Finding]:
    database_time = db.session.execute(select(func.clock_timestamp())).scalar_one()
    yield _compare_clock(database_time, "the server at DATABASE_URL")


def _check_system_clock() -> Iterator[Finding]:
    """Compare with the `Date` header of the ntfy server, which every installation has."""
    try:
        url = f"{load_settings(NtfySettings).url}/v1/health"
        response = request_provider("GET", url, "LOJAVIVA_NTFY_URL")
        reference_time = parsedate_to_datetime(
            response.headers.get("Date", "").partition("GMT")[0] + "GMT"
        )
    except SetupError, ValueError:
        yield Finding(Severity.UNTESTED, "The server at LOJAVIVA_NTFY_URL gave no time to compare.")
    else:
        yield _compare_clock(reference_time, "the server at LOJAVIVA_NTFY_URL")


def _compare_clock(reference_time: datetime, source: str) -> Finding:
    skew = abs(clock.now() - reference_time)
    detail = f"This machine's clock differs by {skew.total_seconds():.0f} s from {source}."
    if skew > clock.MAX_SKEW:
        return Finding(Severity.FAILED, detail, "Synchronize both by NTP: timedatectl set-ntp true")
    return Finding(Severity.OK, detail)


def _check_backup() -> Iterator[Finding]:
    with all_accounts():
        taken_at = db.session.scalar(select(BackupRecord.taken_at))
    detail = f"The last was at {taken_at:%Y-%m-%d %H:%M} UTC." if taken_at else "None is recorded."
    if taken_at and clock.now() - taken_at <= MAX_BACKUP_AGE:
        yield Finding(Severity.OK, detail)
    else:
        next_step = "Run `lojaviva backup FILE` daily, and copy the file to another machine."
        yield Finding(Severity.WARNING, detail, next_step)


def _check_browser() -> Iterator[Finding]:
    """Alerts depend on the browser only if a monitor uses it."""
    with all_accounts():
        is_used = db.session.scalar(select(exists().where(Monitor.kind == "browser")))
    db.session.commit()
    if problem := check_browser_availability().problem:
        severity = Severity.FAILED if is_used else Severity.WARNING
        yield Finding(severity, "This machine cannot run browser checks.", problem)
    else:
        yield Finding(Severity.OK, "Chromium starts in its sandbox.")


def _list_platform_callbacks() -> Iterator[Finding]:
    """A platform accepts an app's keys only together with a seller's authorization."""
    base_url = get_settings().base_url
    for name, adapter in ADAPTERS.items():
        if not adapter.is_configured():
            effect = (
                "merchants use their own apps" if adapter.platform.own_app else "it is not offered"
            )
            yield Finding(Severity.UNTESTED, f"{adapter.name} has no app keys, so {effect}.")
        elif not adapter.grants_by_callback:
            urls = [f"the redirect URL {base_url}/connections/{name}/return"]
            if adapter.has_webhooks:
                urls.append(f"the webhook URL {base_url}/webhooks/{name}")
            yield Finding(
                Severity.UNTESTED,
                f"The keys of {adapter.name} are first used when a seller connects.",
                f"Its app needs {' and '.join(urls)}",
            )
