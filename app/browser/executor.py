"""The executor of browser checks. A thread supervises each run's sandbox."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import ClassVar

import msgspec
import structlog

from app.browser import reasons
from app.browser.availability import find_missing_requirement
from app.browser.check import BrowserCheck, run_check
from app.browser.kind import BROWSER_EXECUTOR, KIND
from app.browser.runs import merge_attempts
from app.browser.shopper.protocol import StepReport
from app.monitoring.engine.executors.base import CheckRequest, HostQuotaView
from app.monitoring.reasons.common import INTERNAL_ERROR
from app.monitoring.results import CheckResult, Outcome

# HTTP checks and alerts on the same machine get the CPU first.
_NICENESS = 5

log = structlog.get_logger()


@dataclass
class ActiveRun:
    request: CheckRequest
    steps: list[StepReport] = field(default_factory=list)  # appended to as the run proceeds


class BrowserExecutor:
    name: ClassVar[str] = BROWSER_EXECUTOR
    max_concurrent_checks: ClassVar[int] = 1  # a worker has one runner per concurrent run

    def __init__(self, host_quotas: HostQuotaView) -> None:
        self._pool = ThreadPoolExecutor(self.max_concurrent_checks)
        self._cancel_event = threading.Event()
        self._runs: dict[Future[CheckResult], ActiveRun] = {}

    def start_check(self, request: CheckRequest) -> None:
        run = ActiveRun(request)
        self._runs[self._pool.submit(self._execute_run, run)] = run

    def poll_results(self, timeout_seconds: float) -> list[tuple[CheckRequest, CheckResult]]:
        results = []
        for future in wait(self._runs, timeout_seconds).done:
            request = self._runs.pop(future).request
            if error := future.exception():
                log.error("check_crashed", monitor_id=request.monitor_id, exc_info=error)
            results.append((request, INTERNAL_ERROR() if error else future.result()))
        return results

    def is_saturated(self) -> bool:
        return False  # `max_concurrent_checks` bounds its load

    def close(self) -> None:
        self._cancel_event.set()
        self._pool.shutdown()

    def _execute_run(self, run: ActiveRun) -> CheckResult:
        if problem := find_missing_requirement():
            log.error("browser_unavailable", problem=problem)
            return reasons.BROWSER_UNAVAILABLE()
        target, signature = run.request.build_target(KIND), run.request.decrypt_signature()
        check = BrowserCheck(
            url=target.url,
            state=target.state,
            device=target.config.device,
            postcode=target.config.postcode,
            timeout_ms=run.request.timeout_ms,
            signature_headers=signature.get_headers(target.url) if signature else {},
            niceness=_NICENESS,
        )
        result, report = run_check(check, run.steps.append, self._cancel_event)
        if report.has_failed_to_start:
            log.error("browser_unavailable", problem=report.error)
            return reasons.BROWSER_UNAVAILABLE()
        if report.error:
            log.warning("browser_failed", monitor_id=target.monitor_id, error=report.error)
        result.kind_state = msgspec.to_builtins(target.state)
        failed_step = result.detail.get("step") if result.outcome is Outcome.FAIL else None
        reports = merge_attempts(report.steps, failed_step)
        result.attachment = msgspec.msgpack.encode(
            [msgspec.structs.replace(step, document=None) for step in reports]
        )
        return result
