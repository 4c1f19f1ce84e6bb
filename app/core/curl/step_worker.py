"""The processes of `step_pool.py`: a supervisor, and forked workers that run steps of probes.

A parse cannot be interrupted, so the kernel ends a worker that exceeds its CPU limit. The
supervisor has already imported the probes' modules, so a replacement costs one `fork`.
"""

import gc
import importlib
import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from multiprocessing.connection import Connection
from time import monotonic, process_time
from typing import Any, NoReturn

from selectolax.lexbor import SelectolaxError

from app.core.html import ParseMode, set_parse_mode
from app.core.html_parser_process import limit_memory
from app.core.http.probe_types import ProbeCoroutine, ProbeRequest, ProbeResponse

type Exchange = tuple[ProbeRequest, ProbeResponse]

# A suspended probe is dropped after this time; if it does continue, it is replayed.
_MAX_SUSPENDED_SECONDS = 30
_MAX_SUSPENDED_BYTES = 20 * 2**20  # of response bodies, whose trees are many times larger
_LIMIT_SIGNALS = (signal.SIGPROF, signal.SIGSEGV)
# The allocator keeps the memory of a large tree, so the worker is replaced after one.
_RECYCLE_BODY_BYTES, _RECYCLE_EXIT_CODE = 4 * 2**20, 75


@dataclass(slots=True)
class StepRequest:
    probe_id: int
    create_probe: Callable[[], ProbeCoroutine[Any]] | None  # None resumes the suspended probe
    exchanges: list[Exchange]  # all of them, or only the last one to resume
    body_bytes: int  # of all the probe's responses
    cpu_limit_seconds: float


class StepStatus(Enum):
    YIELDED = auto()  # the value is the next request
    RETURNED = auto()  # the value is the probe's result
    RAISED = auto()  # the value is the formatted traceback
    NOT_SUSPENDED = auto()  # this worker does not have the probe to resume
    LIMIT_EXCEEDED = auto()


@dataclass(slots=True)
class StepResult:
    status: StepStatus
    value: Any = None
    unused_count: int = 0  # trailing exchanges whose requests the replay did not repeat
    cpu_seconds: float = 0


@dataclass(slots=True)
class _SuspendedProbe:
    coroutine: ProbeCoroutine[Any]
    request: ProbeRequest
    body_bytes: int
    expires_at: float


def run_supervisor() -> None:
    """Take the comma-separated socket descriptors and the modules to preload from `sys.argv`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the workers exit when their sockets close
    for module_name in sys.argv[2:]:
        importlib.import_module(module_name)
    gc.freeze()  # a collection in a worker would copy the shared pages
    connections = [Connection(int(descriptor)) for descriptor in sys.argv[1].split(",")]
    connection_by_pid = {_fork_worker(connection): connection for connection in connections}
    try:
        while True:
            pid, status = os.wait()
            connection, exit_code = connection_by_pid.pop(pid), os.waitstatus_to_exitcode(status)
            if -exit_code in _LIMIT_SIGNALS:
                connection.send(StepResult(StepStatus.LIMIT_EXCEEDED))
            elif exit_code != _RECYCLE_EXIT_CODE:
                return  # the socket is closed, or may hold half of a message
            connection_by_pid[_fork_worker(connection)] = connection
    except ConnectionError:
        return
    finally:
        for pid in connection_by_pid:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _fork_worker(connection: Connection) -> int:
    return os.fork() or _run_worker(connection)


def _run_worker(connection: Connection) -> NoReturn:
    exit_code = 1
    try:
        limit_memory()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        set_parse_mode(ParseMode.DIRECT)
        with suppress(EOFError, ConnectionError):
            _serve_steps(connection)
            exit_code = _RECYCLE_EXIT_CODE
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(exit_code)


def _serve_steps(connection: Connection) -> None:
    suspended: dict[int, _SuspendedProbe] = {}
    while True:
        step: StepRequest = connection.recv()
        started = process_time()
        signal.setitimer(signal.ITIMER_PROF, step.cpu_limit_seconds)
        try:
            result = _run_step(step, suspended)
        except MemoryError, SelectolaxError:
            signal.raise_signal(signal.SIGPROF)
        except Exception:
            result = StepResult(StepStatus.RAISED, traceback.format_exc())
        signal.setitimer(signal.ITIMER_PROF, 0)
        result.cpu_seconds = process_time() - started
        connection.send(result)
        if step.body_bytes > _RECYCLE_BODY_BYTES and result.status is not StepStatus.YIELDED:
            return
        _prune_probes(suspended)


def _run_step(step: StepRequest, suspended: dict[int, _SuspendedProbe]) -> StepResult:
    previous, unused_count = suspended.pop(step.probe_id, None), len(step.exchanges)
    try:
        if step.create_probe:
            coroutine = step.create_probe()
            request = next(coroutine)
        elif previous:
            coroutine, request = previous.coroutine, previous.request
        else:
            return StepResult(StepStatus.NOT_SUSPENDED)
        for recorded_request, response in step.exchanges:
            if request != recorded_request:
                break
            request, unused_count = coroutine.send(response), unused_count - 1
    except StopIteration as stop:
        return StepResult(StepStatus.RETURNED, stop.value)
    expires_at = monotonic() + _MAX_SUSPENDED_SECONDS
    suspended[step.probe_id] = _SuspendedProbe(coroutine, request, step.body_bytes, expires_at)
    return StepResult(StepStatus.YIELDED, request, unused_count)


def _prune_probes(suspended: dict[int, _SuspendedProbe]) -> None:
    """Drop the expired probes, and the oldest ones beyond `_MAX_SUSPENDED_BYTES`."""
    now, total_bytes = monotonic(), 0
    for probe_id, probe in reversed(list(suspended.items())):
        total_bytes += probe.body_bytes
        if probe.expires_at < now or total_bytes > _MAX_SUSPENDED_BYTES:
            del suspended[probe_id]
