"""The executor that runs probe coroutines on the thread's libcurl loop."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar, override

import msgspec
import structlog

from app.core.curl import ProbeTask, RedirectPolicy, get_thread_loop
from app.core.curl.step_pool import ProbeFactory, ShareExceededError, StepPool
from app.core.html import HtmlTooComplexError
from app.core.http.probe_types import ProbeCoroutine
from app.monitoring.engine.executors.base import CheckRequest, HostQuotaView
from app.monitoring.engine.leases import get_external_host
from app.monitoring.kinds.base import HTTP_EXECUTOR, AnyMonitorKind, CheckTarget
from app.monitoring.kinds.registry import RUNNABLE_KINDS
from app.monitoring.reasons.common import (
    HOST_QUOTA_EXCEEDED,
    HTML_TOO_DEEP,
    INTERNAL_ERROR,
    PARSE_SHARE_EXCEEDED,
)
from app.monitoring.results import CheckResult, ResponseSummary

type _CheckFunction = Callable[[CheckTarget[Any, Any]], ProbeCoroutine[CheckResult] | CheckResult]

log = structlog.get_logger()


class HttpExecutor:
    name: ClassVar[str] = HTTP_EXECUTOR
    # A server that hangs is checked every 15 s until it is confirmed down, for 10 s each time.
    max_concurrent_checks: ClassVar[int] = 10_000

    def __init__(self, host_quotas: HostQuotaView) -> None:
        self._loop, self._host_quotas = get_thread_loop(), host_quotas
        self._kinds, self._step_pool = dict(RUNNABLE_KINDS), _get_step_pool(os.getpid())

    def start_check(self, request: CheckRequest) -> None:
        check = _HttpCheck(request, self._kinds[request.kind], self._host_quotas)
        signature = request.decrypt_signature()
        probe = self._step_pool.run_probe(
            check.run_probe(), check.build_factory, request.account_id
        )
        self._loop.start_probe(probe, request.timeout_ms / 1000, check, signature)

    def poll_results(self, timeout_seconds: float) -> list[tuple[CheckRequest, CheckResult]]:
        tasks = self._loop.poll(timeout_seconds)
        return [(task.owner.request, task.owner.build_result(task)) for task in tasks]

    def is_saturated(self) -> bool:
        return self._step_pool.has_backlog()

    def close(self) -> None:
        self._loop.cancel_all()


@dataclass(slots=True, eq=False)
class _HttpCheck(RedirectPolicy):
    request: CheckRequest
    kind: AnyMonitorKind
    host_quotas: HostQuotaView
    # The external hosts that it was redirected to, and whether each was within its quota.
    redirect_hosts: dict[str, bool] | None = None

    def run_probe(self) -> ProbeCoroutine[CheckResult]:
        return (yield from _run_check(self.kind.check, self.request.build_target(self.kind)))

    def build_factory(self) -> ProbeFactory:
        return partial(_run_remote_check, self.kind.check, self.request.build_target(self.kind))

    @override
    def can_follow(self, url: str) -> bool:
        """Count the whole check against an external host, where its other requests may go too."""
        if not (
            host := self.request.is_quota_limited and get_external_host(url, self.request.host)
        ):
            return True
        self.redirect_hosts = self.redirect_hosts or {}
        if host not in self.redirect_hosts:
            request_count = self.kind.requests_per_check
            self.redirect_hosts[host] = self.host_quotas.consume_quota(host, request_count)
        return self.redirect_hosts[host]

    def build_result(self, task: ProbeTask) -> CheckResult:
        if self.redirect_hosts and not all(self.redirect_hosts.values()):
            result = HOST_QUOTA_EXCEEDED()
        elif isinstance(task.exception, HtmlTooComplexError):
            result = HTML_TOO_DEEP()
        elif isinstance(task.exception, ShareExceededError):
            log.warning("parse_share_exceeded", account_id=self.request.account_id)
            result = PARSE_SHARE_EXCEEDED()
        elif task.exception:
            log.error("check_crashed", monitor_id=self.request.monitor_id, exc_info=task.exception)
            result = INTERNAL_ERROR()
        elif isinstance(task.result, bytes):
            result = CheckResult.decode_json(task.result)
        else:
            result = task.result
        result.duration_ms = task.total_ms
        if response := task.last_response:
            result.response = ResponseSummary(
                response.url, response.status, response.error, response.timings
            )
        return result


@cache
def _get_step_pool(_pid: int) -> StepPool:
    """Return the pool that this process's runners share, so that an account has one share."""
    modules = {kind.check.__module__ for kind in RUNNABLE_KINDS.values()}
    return StepPool({__name__, *(name for name in modules if name.startswith("app."))})


def _run_check(check: _CheckFunction, target: CheckTarget[Any, Any]) -> ProbeCoroutine[CheckResult]:
    probe = check(target)
    result = probe if isinstance(probe, CheckResult) else (yield from probe)
    result.kind_state = msgspec.to_builtins(target.state)
    return result


def _run_remote_check(
    check: _CheckFunction, target: CheckTarget[Any, Any]
) -> ProbeCoroutine[bytes]:
    """Return the result as JSON, since reasons are compared by identity."""
    return (yield from _run_check(check, target)).encode_json()
