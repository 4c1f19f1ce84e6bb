"""Distinguishes an unreachable site from a fault in this machine's network.

A check that ends in a DNS failure, a connect timeout or a missing route is deferred until a
connectivity test ends. If the test finds a local fault, the check's outcome is unknown.
"""

import random
import socket
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import cache
from ipaddress import ip_address
from urllib.parse import urljoin, urlsplit

import structlog
from publicsuffixlist import PublicSuffixList
from sqlalchemy import select, update
from sqlalchemy.dialects.postgresql import insert

from app.core import clock
from app.core.curl import get_thread_loop
from app.core.db import db
from app.core.http.probe_types import NetworkErrorCode, ProbeCoroutine, ProbeRequest
from app.core.settings import get_settings
from app.core.tenancy import all_accounts
from app.monitoring.engine.evaluation import CompletedCheck
from app.monitoring.kinds.registry import list_kind_names
from app.monitoring.models import Monitor, MonitorState, NetworkFault
from app.monitoring.reasons.common import LOCAL_NETWORK_ERROR
from app.monitoring.results import Outcome
from app.monitoring.settings import get_monitoring_settings

UNREACHABLE_ERRORS = frozenset(
    {NetworkErrorCode.DNS, NetworkErrorCode.CONNECT_TIMEOUT, NetworkErrorCode.NO_ROUTE}
)
# This many unrelated hosts are unlikely to become unreachable together by chance.
MIN_CONTROL_HOSTS = 5
CONNECTIVITY_TIMEOUT_SECONDS = 3.0
_MIN_DATETIME = datetime.min.replace(tzinfo=UTC)
_MAX_CONTROL_HOSTS = 20
_RETEST_INTERVAL = timedelta(seconds=10)
_ABANDONED_FAULT_AGE = timedelta(minutes=5)

log = structlog.get_logger()


def detect_network_fault(
    errors: set[NetworkErrorCode | None],
    reference_urls: Sequence[str],
    control_urls: Sequence[str] | None,
) -> str | None:
    """Return the evidence of a local network fault, or None.

    `control_urls` are unrelated sites whose last check passed. It is None if some site has
    responded since the failed checks started.
    """
    if reference_urls:
        return (
            "references_silent"
            if _is_every_url_unreachable(reference_urls)
            else _detect_resolver_fault(errors)
        )
    if fault := _detect_resolver_fault(errors):
        return fault
    if control_urls is None:
        return None
    if NetworkErrorCode.NO_ROUTE in errors:
        return "no_route" if _is_every_url_unreachable(control_urls) else None
    return (
        "many_hosts_silent"
        if len(control_urls) >= MIN_CONTROL_HOSTS and _is_every_url_unreachable(control_urls)
        else None
    )


def _detect_resolver_fault(errors: set[NetworkErrorCode | None]) -> str | None:
    """Resolve a reserved name: a working resolver reports NXDOMAIN, a failed one times out."""
    if NetworkErrorCode.DNS not in errors:
        return None
    try:
        socket.getaddrinfo("lojaviva.invalid.", None)
    except socket.gaierror as error:
        return "no_resolver" if error.errno == socket.EAI_AGAIN else None
    return None


def _is_every_url_unreachable(urls: Sequence[str]) -> bool:
    """Probe `urls`, ignoring those that the address policy blocks."""
    loop, unreachable_count = get_thread_loop(), 0
    try:
        for url in urls:
            loop.start_probe(_probe_url(url), CONNECTIVITY_TIMEOUT_SECONDS)
        while len(loop):
            for task in loop.poll(1):
                if task.result in UNREACHABLE_ERRORS:
                    unreachable_count += 1
                elif task.result is not NetworkErrorCode.ADDRESS_BLOCKED:
                    return False
    finally:
        loop.cancel_all()
    return unreachable_count > 0 or not urls


def _probe_url(url: str) -> ProbeCoroutine[NetworkErrorCode | None]:
    response = yield ProbeRequest(url=url, method="HEAD", follow_redirects=False)
    if response.error is NetworkErrorCode.ADDRESS_BLOCKED:
        log.error("control_host_not_allowed", host=urlsplit(url).hostname)
    return response.error


class NetworkFaultFilter:
    """Defers unreachable checks during a connectivity test, and records this machine's faults."""

    def __init__(self) -> None:
        self.pending_checks: list[CompletedCheck] = []
        self.checks_under_test: list[CompletedCheck] = []
        self._connectivity_test: Future[str | None] | None = None
        self._executor = ThreadPoolExecutor(1, "connectivity")
        self._reference_urls = get_monitoring_settings().reference_urls
        self._own_base_url = get_settings().base_url + "/"
        self._last_response_at = self._last_test_at = self._recovered_at = _MIN_DATETIME
        self._open_fault_filter = (
            NetworkFault.machine == socket.gethostname(),
            NetworkFault.ended_at.is_(None),
        )
        # A machine that is replaced during a fault never reports its end.
        abandoned_filters = (
            NetworkFault.ended_at.is_(None),
            NetworkFault.confirmed_at < clock.now() - _ABANDONED_FAULT_AGE,
        )
        with all_accounts():
            ended = (
                update(NetworkFault)
                .where(*abandoned_filters)
                .values(ended_at=NetworkFault.confirmed_at)
            )
            db.session.execute(ended)
            self._fault = db.session.scalar(
                select(NetworkFault.evidence).where(*self._open_fault_filter)
            )
            db.session.commit()

    def admit_check(self, check: CompletedCheck) -> bool:
        """Return whether to evaluate `check` at once. If not, `collect_completed` returns it."""
        error = check.result.network_error
        if error not in UNREACHABLE_ERRORS:
            is_external = check.result.response and not check.monitor.url.startswith(
                self._own_base_url
            )
            if is_external and error not in (
                NetworkErrorCode.ADDRESS_BLOCKED,
                NetworkErrorCode.TIMEOUT,
            ):
                self._last_response_at = check.ended_at
            return True
        if check.result.outcome <= Outcome.SLOW:
            return True
        if error is NetworkErrorCode.NO_ROUTE:
            log.warning("no_route_to_shop", monitor_id=check.monitor.id)
            check.override_reason(LOCAL_NETWORK_ERROR)
        self.pending_checks.append(check)
        return False

    def collect_completed(self, now: datetime) -> list[CompletedCheck]:
        """Return the checks whose connectivity test has ended, and start the next test."""
        completed_checks: list[CompletedCheck] = []
        if self._connectivity_test and self._connectivity_test.done():
            self._record_fault(self._connectivity_test.result(), now)
            completed_checks, self.checks_under_test, self._connectivity_test = (
                self.checks_under_test,
                [],
                None,
            )
            for check in completed_checks:
                if self._fault or check.started_at < self._recovered_at:
                    check.override_reason(LOCAL_NETWORK_ERROR)
        should_retest = self._fault and now - self._last_test_at > _RETEST_INTERVAL
        if not self._connectivity_test and (self.pending_checks or should_retest):
            self._start_connectivity_test(now)
        return completed_checks

    def close(self) -> None:
        self._executor.shutdown(wait=False)

    def _start_connectivity_test(self, now: datetime) -> None:
        since = max((check.started_at for check in self.pending_checks), default=self._last_test_at)
        control_urls = (
            None
            if self._reference_urls or self._last_response_at > since
            else self._sample_control_urls()
        )
        # A fault ends only when the test that detected it passes.
        error_by_evidence = {
            "no_resolver": NetworkErrorCode.DNS,
            "no_route": NetworkErrorCode.NO_ROUTE,
        }
        errors = {
            error_by_evidence.get(self._fault or ""),
            *(check.result.network_error for check in self.pending_checks),
        }
        self.checks_under_test, self.pending_checks, self._last_test_at = (
            self.pending_checks,
            [],
            now,
        )
        self._connectivity_test = self._executor.submit(
            detect_network_fault, errors, self._reference_urls, control_urls
        )

    def _sample_control_urls(self) -> list[str]:
        healthy_pages = (
            select(Monitor.host, Monitor.target)
            .join(Monitor.state)
            .where(MonitorState.successes > 0, MonitorState.due_at.is_not(None))
            .where(
                Monitor.kind.in_(list_kind_names(lambda kind: kind.is_page_fetch)),
                ~Monitor.target.startswith(self._own_base_url),
            )
        )
        with all_accounts():
            urls_by_host = dict(db.session.execute(healthy_pages.limit(5000)).all())
            db.session.commit()
        urls = list(
            {_get_registered_domain(host): url for host, url in urls_by_host.items()}.values()
        )
        return [
            urljoin(url, "/") for url in random.sample(urls, min(len(urls), _MAX_CONTROL_HOSTS))
        ]

    def _record_fault(self, evidence: str | None, now: datetime) -> None:
        if not (evidence or self._fault):
            return
        started = {"machine": socket.gethostname(), "evidence": evidence, "started_at": now}
        with all_accounts():
            if evidence:
                db.session.execute(insert(NetworkFault).values(started).on_conflict_do_nothing())
                db.session.execute(
                    update(NetworkFault).where(*self._open_fault_filter).values(confirmed_at=now)
                )
            else:
                db.session.execute(
                    update(NetworkFault).where(*self._open_fault_filter).values(ended_at=now)
                )
            db.session.commit()
        if not evidence:
            self._recovered_at = now
            log.info("own_network_recovered")
        elif not self._fault:
            log.error("own_network_down", evidence=evidence)
        self._fault = evidence


def _get_registered_domain(host: str) -> str:
    """Return the key by which related hosts are grouped: the registered domain or IP address."""
    try:
        return str(ip_address(host))
    except ValueError:
        return _load_public_suffixes().privatesuffix(host) or host


@cache
def _load_public_suffixes() -> PublicSuffixList:
    return PublicSuffixList(only_icann=True)
