"""The check runner: leases due monitors, passes them to an executor and saves results in batches.

Two runners of an executor share a process. One leases while the other drains, so leasing never
pauses between jobs.

A mass outage multiplies the due checks, mostly by follow-ups: the checks of a store's other
monitors after one has failed or recovered. They have their own queue and start in small batches,
so that scheduled checks, and the confirmations that lead to a store's alert, never wait for them.
"""

import resource
import threading
from collections import Counter, deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import chain
from time import monotonic, thread_time

import psutil
import structlog

from app.core import clock
from app.core.db import db
from app.core.tenancy import all_accounts
from app.core.work.queue import should_stop
from app.monitoring.engine import leases
from app.monitoring.engine.connectivity import NetworkFaultFilter
from app.monitoring.engine.evaluation import CompletedCheck, EvaluatedCheck, evaluate_check
from app.monitoring.engine.executors.base import CheckRequest, Executor
from app.monitoring.engine.executors.http import HttpExecutor
from app.monitoring.engine.leases import HostQuotaCache, LeasedMonitor
from app.monitoring.engine.persistence import save_checks
from app.monitoring.engine.result_problems import record_problems
from app.monitoring.history.retention import create_partitions
from app.monitoring.kinds.registry import list_kind_names
from app.monitoring.models import ResultProblem
from app.monitoring.reasons.common import HOST_QUOTA_EXCEEDED, INTERNAL_ERROR, SLOW
from app.monitoring.results import CheckResult, Outcome

RUN_SECONDS = 60
# With no runner waiting, as when Redis is down, a run continues almost to its job's timeout.
_MAX_RUN_SECONDS = 780
_TICK_SECONDS = 0.5
_MAX_LEASES_PER_TICK = 1000
# Checks started together share system calls, but a larger batch would inflate their timings.
_START_BATCH_SIZE, _START_BATCH_SECONDS = 32, 0.02
# The next batch of follow-ups starts when the previous one has ended, or after the timeout. A poll
# with more CPU time than the limit restarts the timeout: it is meant for slow sites only.
_FOLLOW_UP_BATCH_SIZE, _FOLLOW_UP_BATCH_TIMEOUT_SECONDS = 16, 0.12
_BUSY_POLL_CPU_SECONDS = 0.015
_MAX_FOLLOW_UP_PAUSE_SECONDS = 2.0  # so that an overloaded runner does not starve them
_MAX_QUEUED_FOLLOW_UPS = 200  # the others stay due, for any runner
# Incidents take far longer to save than checks, so the executor is polled between batches.
_INCIDENT_BATCH_SIZE, _INCIDENT_BATCH_SECONDS = 50, 0.2
_LEASE_RENEWAL_MARGIN = timedelta(seconds=8)
_STALL_SECONDS = 2.0
_SHUTDOWN_TIMEOUT_SECONDS = 2.0
# Two runners, each check with an IPv4 and an IPv6 socket, and a margin.
_FILES_PER_CHECK = 5

log = structlog.get_logger()


@dataclass
class _LeasingLock:
    """Held by the one runner of an executor that leases in this process."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    waiting_threads: set[int] = field(default_factory=set)

    def acquire_unless_stopping(self) -> bool:
        self.waiting_threads.add(threading.get_ident())
        try:
            while not self.lock.acquire(timeout=1):
                if should_stop():
                    return False
        finally:
            self.waiting_threads.remove(threading.get_ident())
        if should_stop():
            self.lock.release()
            return False
        return True

    def should_keep_leasing(self, elapsed_seconds: float) -> bool:
        max_seconds = RUN_SECONDS if self.waiting_threads else _MAX_RUN_SECONDS
        return elapsed_seconds < max_seconds and not should_stop()


_leasing_locks: dict[str, _LeasingLock] = {}  # by executor name


def run_due_checks(executor_class: type[Executor] = HttpExecutor) -> str:
    """Run the due checks of one executor until another job takes over, and return a summary."""
    leasing = _leasing_locks.setdefault(executor_class.name, _LeasingLock())
    if not leasing.acquire_unless_stopping():
        return "0 checks: the worker is stopping"
    try:
        _raise_open_file_limit(_FILES_PER_CHECK * executor_class.max_concurrent_checks)
        runner = CheckRunner(executor_class)
    except BaseException:
        leasing.lock.release()
        raise
    with closing(runner):
        try:
            started = monotonic()
            runner.run_while(lambda: leasing.should_keep_leasing(monotonic() - started))
        finally:
            leasing.lock.release()
        runner.drain()
    psutil.heap_trim()  # the allocator would keep what a burst of transfers has freed
    return runner.format_summary()


class CheckRunner:
    """One run. It does all of the database work, between calls to its executor."""

    def __init__(self, executor_class: type[Executor] = HttpExecutor) -> None:
        create_partitions(clock.now().date())
        self.outcomes: Counter[Outcome] = Counter()
        self._kind_names = list_kind_names(lambda kind: kind.executor == executor_class.name)
        self._host_quotas, self._fault_filter = HostQuotaCache(), NetworkFaultFilter()
        self._executor = executor_class(self._host_quotas)
        # By monitor id and lease, until evaluated. An edited monitor can be here twice.
        self._leased: dict[tuple[int, int], LeasedMonitor] = {}
        self._queued: deque[LeasedMonitor] = deque()
        self._follow_ups: deque[LeasedMonitor] = deque()
        self._follow_up_batch_ids: set[int] = set()  # of the last batch's running checks
        self._running_count = 0
        self._routine_checks: list[EvaluatedCheck] = []
        self._incident_checks: list[EvaluatedCheck] = []
        self._discarded: list[LeasedMonitor] = []
        self._problem_counts: Counter[ResultProblem] = Counter()  # since the last tick
        self._stalled_at: datetime | None = None
        self._polled_at = self._follow_ups_started_at = monotonic()
        self._next_tick = self._next_batch_start = self._next_incident_save = 0.0
        self._next_follow_up_start = 0.0

    def run_while(self, should_continue: Callable[[], bool]) -> None:
        """Lease once, then keep leasing and checking while `should_continue()` is true."""
        self._next_tick = monotonic() + _TICK_SECONDS
        self._run_tick(is_leasing=True)
        while should_continue():
            self._run_iteration(is_leasing=True)

    def drain(self) -> None:
        """Finish the leased checks, or release their leases if the worker is stopping."""
        deadline = None
        while self._leased and not (deadline and monotonic() > deadline):
            if should_stop():
                deadline = deadline or monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
            self._run_iteration(is_leasing=False)
        self._discarded += self._leased.values()
        self._leased.clear()
        self._run_tick(is_leasing=False)
        while self._incident_checks:
            self._save_incident_batch()
        if self._problem_counts.total():
            self._run_tick(is_leasing=False)

    def close(self) -> None:
        self._executor.close()
        self._fault_filter.close()

    def format_summary(self) -> str:
        counts = (f"{self.outcomes[outcome]} {outcome.name.lower()}" for outcome in Outcome)
        return f"{self.outcomes.total()} checks: {', '.join(counts)}"

    def _run_iteration(self, is_leasing: bool) -> None:
        now = monotonic()
        if now >= self._next_tick:
            self._next_tick = now + _TICK_SECONDS
            self._run_tick(is_leasing)
        if self._incident_checks and now >= self._next_incident_save:
            self._save_incident_batch()
        if self._queued and (now >= self._next_batch_start or not self._running_count):
            self._start_checks(self._queued, _START_BATCH_SIZE)
            self._next_batch_start = monotonic() + _START_BATCH_SECONDS
        if self._follow_ups and now >= self._get_follow_up_start_time():
            self._follow_ups_started_at = now
            self._follow_up_batch_ids = self._start_checks(self._follow_ups, _FOLLOW_UP_BATCH_SIZE)
            self._next_follow_up_start = monotonic() + _FOLLOW_UP_BATCH_TIMEOUT_SECONDS
        timeout = max(0, self._get_deadline() - monotonic()) if is_leasing or self._leased else 0
        cpu_seconds = thread_time()
        results = self._executor.poll_results(timeout)
        if thread_time() - cpu_seconds > _BUSY_POLL_CPU_SECONDS:
            self._next_follow_up_start = monotonic() + _FOLLOW_UP_BATCH_TIMEOUT_SECONDS
        self._detect_stall()
        self._running_count -= len(results)
        for request, result in results:
            self._complete_check(request, result)
        self._host_quotas.flush_pending()

    def _get_follow_up_start_time(self) -> float:
        """Follow-ups must not lengthen a queue in which other checks or their alerts wait."""
        latest = self._follow_ups_started_at + _MAX_FOLLOW_UP_PAUSE_SECONDS
        if (
            self._queued
            or len(self._incident_checks) >= _INCIDENT_BATCH_SIZE
            or (self._running_count and self._executor.is_saturated())
        ):
            return latest
        return min(self._next_follow_up_start, latest) if self._follow_up_batch_ids else 0

    def _get_deadline(self) -> float:
        """Return the monotonic time at which `_run_iteration` next has work besides polling."""
        deadlines = [self._next_tick]
        if self._queued:
            deadlines.append(self._next_batch_start)
        if self._follow_ups:
            deadlines.append(self._get_follow_up_start_time())
        if self._incident_checks:
            deadlines.append(self._next_incident_save)
        return min(deadlines)

    def _run_tick(self, is_leasing: bool) -> None:
        """Save the routine results, then release, renew and acquire leases in one transaction."""
        now = clock.now()
        # The clock may have been set back since the stall.
        self._stalled_at = self._stalled_at and min(self._stalled_at, now)
        for check in self._fault_filter.collect_completed(now):
            self._queue_result(check)
        if self._routine_checks:
            self._save_checks(self._routine_checks)
            self._routine_checks = []
        available_slots = min(
            self._executor.max_concurrent_checks - len(self._leased),
            _MAX_LEASES_PER_TICK - len(self._queued),
        )
        unsaved = chain(
            self._leased.values(), (evaluated.check.monitor for evaluated in self._incident_checks)
        )
        renew_before = now + _LEASE_RENEWAL_MARGIN
        expiring = [monitor for monitor in unsaved if monitor.leased_until < renew_before]
        monitors = []
        with all_accounts():
            record_problems(self._problem_counts, now)
            leases.release_leases(self._discarded, now)
            leases.renew_leases(expiring, now)
            if is_leasing and available_slots > 0:
                monitors = leases.lease_due_monitors(
                    now,
                    available_slots,
                    self._kind_names,
                    self._host_quotas,
                    _MAX_QUEUED_FOLLOW_UPS - len(self._follow_ups),
                )
            db.session.commit()
        if self._problem_counts.total():
            counts = {problem.value: count for problem, count in self._problem_counts.items()}
            log.warning("check_result_problems", **counts)
            self._problem_counts.clear()
        self._discarded.clear()
        for monitor in monitors:
            (self._follow_ups if monitor.is_follow_up else self._queued).append(monitor)
        self._leased |= {(monitor.id, monitor.lease): monitor for monitor in monitors}

    def _save_checks(self, batch: list[EvaluatedCheck]) -> None:
        self._problem_counts[ResultProblem.UNSAVED] += len(batch) - save_checks(batch)

    def _save_incident_batch(self) -> None:
        """Save one batch, then leave queued checks as much time as the save took."""
        started = monotonic()
        self._save_checks(self._incident_checks[:_INCIDENT_BATCH_SIZE])
        del self._incident_checks[:_INCIDENT_BATCH_SIZE]
        now = monotonic()
        delay = now - started if self._queued else _START_BATCH_SECONDS
        self._next_incident_save = now + (
            delay if self._incident_checks else _INCIDENT_BATCH_SECONDS
        )

    def _start_checks(self, queue: deque[LeasedMonitor], max_count: int) -> set[int]:
        """Start the first `max_count` checks of `queue`, and return their monitor ids."""
        now, started_ids = clock.now(), set()
        for _ in range(min(max_count, len(queue))):
            monitor = queue.popleft()
            request, kind = monitor.build_request(now), monitor.kind
            try:
                if kind.load_context:
                    request.context = kind.load_context(request.build_target(kind))
                self._executor.start_check(request)
                started_ids.add(monitor.id)
                self._running_count += 1
            except Exception:
                log.exception("check_crashed", monitor_id=monitor.id)
                db.session.rollback()
                self._complete_check(request, INTERNAL_ERROR())
        return started_ids

    def _detect_stall(self) -> None:
        previous, self._polled_at = self._polled_at, monotonic()
        if self._polled_at - previous > _STALL_SECONDS:
            self._stalled_at = clock.now()

    def _complete_check(self, request: CheckRequest, result: CheckResult) -> None:
        key = request.monitor_id, request.lease
        self._follow_up_batch_ids.discard(request.monitor_id)
        check = CompletedCheck(self._leased[key], result, request.now, clock.now())
        spans_stall = self._stalled_at and check.started_at < self._stalled_at
        if spans_stall and (result.network_error or check.result.reason is SLOW):
            # The stall of this process may have caused the error, so the check is repeated.
            log.warning("check_discarded", monitor_id=request.monitor_id)
            self._problem_counts[ResultProblem.DISCARDED] += 1
            self._discarded.append(self._leased.pop(key))
        elif self._fault_filter.admit_check(check):
            self._queue_result(check)

    def _queue_result(self, check: CompletedCheck) -> None:
        del self._leased[check.monitor.id, check.monitor.lease]
        self.outcomes[check.result.outcome] += 1
        try:
            evaluated = evaluate_check(check)
        except Exception:  # its lease expires, and the other checks are unaffected
            log.exception("check_not_evaluated", monitor_id=check.monitor.id)
            self._problem_counts[ResultProblem.UNSAVED] += 1
            return
        if evaluated.gap_since and check.monitor.health.reason != HOST_QUOTA_EXCEEDED.code:
            self._problem_counts[ResultProblem.LATE] += 1
        is_costly = evaluated.affects_incidents or check.monitor.kind.on_checked
        (self._incident_checks if is_costly else self._routine_checks).append(evaluated)


def _raise_open_file_limit(file_count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = file_count if hard == resource.RLIM_INFINITY else min(file_count, hard)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, limit), hard))
