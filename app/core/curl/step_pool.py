"""Moves probes that parse HTML or read large bodies off the event loop, into worker processes.

A step is the code that a probe runs between two requests. A probe does no I/O, so a worker rebuilds
it by replaying its recorded responses, then keeps it suspended between steps. Each step has a CPU
limit. An account runs one step at a time, and the account that has used the least CPU goes first.
"""

import atexit
import os
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from itertools import count
from multiprocessing.connection import Connection
from queue import SimpleQueue
from time import monotonic, thread_time
from typing import Any

from app.core.curl.step_worker import Exchange, StepRequest, StepResult, StepStatus
from app.core.html import HtmlTooComplexError, ParseDeferred, ParseMode, set_parse_mode
from app.core.html_parser_process import CPU_SECONDS_PER_MEGABYTE
from app.core.http.probe_types import ProbeCoroutine, ProbeRequest

type ProbeFactory = Callable[[], ProbeCoroutine[Any]]

WORKER_COUNT = 3
BASE_CPU_SECONDS = 0.5
# An account that has recently used this much CPU cannot take the last idle worker.
HEAVY_CPU_SECONDS, _USAGE_HALF_LIFE_SECONDS = 0.4, 60
# An account's steps are rejected beyond these, which bounds its memory and its leases.
MAX_QUEUED_BYTES, MAX_QUEUED_SECONDS = 256 * 2**20, 60
# Searching a body of up to this size usually costs less than sending it to a worker. After one slow
# search, the lower limit applies to the account.
MAX_INLINE_BYTES, _RESTRICTED_INLINE_BYTES = 512 * 2**10, 32 * 2**10
_SLOW_INLINE_SECONDS, _RESTRICTION_SECONDS = 0.025, 600
_SUPERVISOR_CODE = "from app.core.curl.step_worker import run_supervisor; run_supervisor()"

_probe_ids = count()


class ShareExceededError(Exception):
    """The account's queued steps exceeded `MAX_QUEUED_BYTES` or `MAX_QUEUED_SECONDS`."""


@dataclass(slots=True, eq=False)
class _RemoteProbe:
    account_id: int
    create_probe: ProbeFactory
    exchanges: list[Exchange]
    id: int = field(default_factory=_probe_ids.__next__)
    worker: _Worker | None = None  # where it is suspended

    @property
    def body_bytes(self) -> int:
        return sum(len(response.body) for _, response in self.exchanges)


@dataclass(slots=True, eq=False)
class _Step:
    probe: _RemoteProbe
    body_bytes: int
    queued_at: float = field(default_factory=monotonic)
    future: Future[StepResult] = field(default_factory=Future)

    @property
    def cpu_limit_seconds(self) -> float:
        return BASE_CPU_SECONDS + CPU_SECONDS_PER_MEGABYTE * self.body_bytes / 2**20


@dataclass(slots=True, eq=False)
class _Share:
    steps: deque[_Step] = field(default_factory=deque)
    queued_bytes: int = 0
    is_running: bool = False
    cpu_seconds: float = 0
    charged_at: float = 0

    def get_usage(self, now: float) -> float:
        decay: float = 0.5 ** ((now - self.charged_at) / _USAGE_HALF_LIFE_SECONDS)
        return self.cpu_seconds * decay

    def pop_step(self) -> _Step:
        self.queued_bytes -= self.steps[0].body_bytes
        return self.steps.popleft()


@dataclass(slots=True, eq=False)
class _Worker:
    connection: Connection
    inbox: SimpleQueue[_Step | None] = field(default_factory=SimpleQueue)
    is_busy: bool = False
    is_slow: bool = False  # its step is a heavy account's, or has large bodies

    def run_step(self, step: _Step) -> StepResult:
        probe = step.probe
        request = StepRequest(
            probe.id, None, probe.exchanges[-1:], step.body_bytes, step.cpu_limit_seconds
        )
        if probe.worker is self:
            result = self._send_request(request)
            if result.status is not StepStatus.NOT_SUSPENDED:
                return result
        probe.worker = self
        request.create_probe, request.exchanges = probe.create_probe, probe.exchanges
        return self._send_request(request)

    def _send_request(self, request: StepRequest) -> StepResult:
        self.connection.send(request)
        result: StepResult = self.connection.recv()
        return result


class StepPool:
    """Thread-safe. Its processes start at the first step, and again after one is lost."""

    def __init__(self, preloaded_modules: Iterable[str] = ()) -> None:
        self._preloaded_modules = sorted(preloaded_modules)
        self._lock = threading.Lock()
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._workers: list[_Worker] = []
        self._shares: dict[int, _Share] = {}
        self._waiting_shares: dict[int, _Share] = {}
        self._restricted_until: dict[int, float] = {}
        atexit.register(self.close)

    def run_probe(
        self,
        probe: ProbeCoroutine[Any],
        build_factory: Callable[[], ProbeFactory],
        account_id: int,
    ) -> Generator[ProbeRequest | Future[Any], Any, Any]:
        """Wrap `probe` for a `ProbeLoop`, and return its result.

        `build_factory` returns a picklable function that creates the same probe from its start.
        Raises `HtmlTooComplexError` if a step exceeds its limits, or `ShareExceededError`.
        """
        exchanges: list[Exchange] = []
        response = None
        try:
            while response is None or self._can_run_inline(len(response.body), account_id):
                request = self._run_inline_step(probe, response, account_id)
                response = yield request
                exchanges.append((request, response))
        except StopIteration as stop:
            return stop.value
        except ParseDeferred:
            pass
        probe.close()
        # `replace` drops a response's cached tree, which cannot be pickled.
        exchanges = [(request, replace(response)) for request, response in exchanges]
        remote = _RemoteProbe(account_id, build_factory(), exchanges)
        while True:
            future = self._submit_step(remote)
            yield future
            match (result := future.result()).status:
                case StepStatus.RETURNED:
                    return result.value
                case StepStatus.LIMIT_EXCEEDED:
                    raise HtmlTooComplexError
                case StepStatus.RAISED:
                    raise RuntimeError(f"The probe raised in its worker process:\n{result.value}")
            del exchanges[len(exchanges) - result.unused_count :]
            exchanges.append((result.value, (yield result.value)))

    def has_backlog(self) -> bool:
        """Return whether more accounts have a step queued than there are workers."""
        return len(self._waiting_shares) > WORKER_COUNT

    def close(self) -> None:
        """Close the idle workers' sockets, which ends the processes."""
        with self._lock:
            self._stop_workers()

    def _can_run_inline(self, body_bytes: int, account_id: int) -> bool:
        return body_bytes <= _RESTRICTED_INLINE_BYTES or (
            body_bytes <= MAX_INLINE_BYTES
            and self._restricted_until.get(account_id, 0) < monotonic()
        )

    def _run_inline_step(
        self, probe: ProbeCoroutine[Any], response: Any, account_id: int
    ) -> ProbeRequest:
        is_timed = response is not None and len(response.body) > _RESTRICTED_INLINE_BYTES
        started = thread_time() if is_timed else 0
        previous_mode = set_parse_mode(ParseMode.DEFERRED)
        try:
            return probe.send(response)
        finally:
            set_parse_mode(previous_mode)
            if is_timed and thread_time() - started > _SLOW_INLINE_SECONDS:
                self._restricted_until[account_id] = monotonic() + _RESTRICTION_SECONDS

    def _submit_step(self, probe: _RemoteProbe) -> Future[StepResult]:
        step = _Step(probe, probe.body_bytes)
        with self._lock:
            share = self._shares.get(probe.account_id) or _Share()
            self._shares[probe.account_id] = share
            if share.queued_bytes > MAX_QUEUED_BYTES:
                raise ShareExceededError
            if not self._workers:
                self._start_workers()
            share.steps.append(step)
            share.queued_bytes += step.body_bytes
            self._waiting_shares[probe.account_id] = share
            self._dispatch_steps()
        return step.future

    def _dispatch_steps(self) -> None:
        """Give queued steps to idle workers. The caller holds `_lock`."""
        if all(worker.is_busy for worker in self._workers):
            return
        now = monotonic()
        usages = sorted(
            (share.get_usage(now), account_id)
            for account_id, share in self._waiting_shares.items()
            if not share.is_running
        )
        for usage, account_id in usages:
            share = self._waiting_shares[account_id]
            while share.steps and now - share.steps[0].queued_at > MAX_QUEUED_SECONDS:
                share.pop_step().future.set_exception(ShareExceededError())
            if share.steps:
                step = share.steps[0]
                is_slow = usage >= HEAVY_CPU_SECONDS or step.body_bytes > 2**21
                if worker := self._select_worker(step, is_slow):
                    share.is_running, worker.is_busy, worker.is_slow = True, True, is_slow
                    worker.inbox.put(share.pop_step())
            if not share.steps:
                del self._waiting_shares[account_id]

    def _select_worker(self, step: _Step, is_slow: bool) -> _Worker | None:
        if is_slow and sum(worker.is_slow for worker in self._workers) >= WORKER_COUNT - 1:
            return None
        # Waiting for a short step costs less than a replay, which parses the pages again.
        if (holder := step.probe.worker) and holder in self._workers and not holder.is_slow:
            return None if holder.is_busy else holder
        return next((worker for worker in self._workers if not worker.is_busy), None)

    def _run_steps(self, worker: _Worker) -> None:
        """Do one worker's blocking I/O, on a thread of its own."""
        with worker.connection:
            while step := worker.inbox.get():
                cpu_seconds, is_lost = 0.0, False
                try:
                    result = worker.run_step(step)
                except Exception as error:
                    is_lost = isinstance(error, EOFError | OSError)
                    outcome: StepResult | Exception = error
                else:
                    is_killed = result.status is StepStatus.LIMIT_EXCEEDED
                    cpu_seconds = step.cpu_limit_seconds if is_killed else result.cpu_seconds
                    outcome = result
                self._release_worker(worker, step.probe.account_id, cpu_seconds, is_lost)
                if isinstance(outcome, Exception):
                    step.future.set_exception(outcome)
                else:
                    step.future.set_result(outcome)
                del step  # its bodies are not kept while the worker is idle

    def _release_worker(
        self, worker: _Worker, account_id: int, cpu_seconds: float, is_lost: bool
    ) -> None:
        with self._lock:
            share, now = self._shares[account_id], monotonic()
            share.cpu_seconds, share.charged_at = share.get_usage(now) + cpu_seconds, now
            share.is_running = worker.is_busy = worker.is_slow = False
            if is_lost and worker in self._workers:
                self._stop_workers()
                self._start_workers()
            self._dispatch_steps()

    def _start_workers(self) -> None:
        pairs = [socket.socketpair() for _ in range(WORKER_COUNT)]
        descriptors = [child_socket.fileno() for _, child_socket in pairs]
        arguments = [",".join(map(str, descriptors)), *self._preloaded_modules]
        self._supervisor = subprocess.Popen(
            [sys.executable, "-P", "-c", _SUPERVISOR_CODE, *arguments],
            stdin=subprocess.DEVNULL,
            pass_fds=descriptors,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        )
        threading.Thread(target=self._supervisor.wait, daemon=True).start()
        for parent_socket, child_socket in pairs:
            child_socket.close()
            parent_socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)
            worker = _Worker(Connection(parent_socket.detach()))
            self._workers.append(worker)
            threading.Thread(target=self._run_steps, args=(worker,), daemon=True).start()

    def _stop_workers(self) -> None:
        for worker in self._workers:
            worker.inbox.put(None)
        self._workers = []
