"""Runs child processes, restarts those that die, and stops them together.

Children are forks of one loaded process: they share its memory and restart at once.
"""

import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from typing import Self

import structlog

POLL_INTERVAL_SECONDS = 0.25
_MIN_RESTART_INTERVAL_SECONDS = 1  # between two starts of one child
_PR_SET_PDEATHSIG = 1

log = structlog.get_logger()
_stop_signal_event = threading.Event()


@dataclass
class ChildProcess:
    name: str
    run: Callable[[], object]
    stop_signal: int = signal.SIGTERM
    stop_timeout_seconds: float = 10  # from `stop_signal` to SIGKILL


class Supervisor:
    """Owns child processes, and stops them when its `with` block exits."""

    def __init__(self, on_start: Callable[[int, int], None] = lambda pid, stop: None) -> None:
        self._on_start = on_start
        self._running: dict[str, tuple[ChildProcess, BaseProcess, float]] = {}

    def start_children(self, *children: ChildProcess) -> None:
        for child in children:
            process = multiprocessing.get_context("fork").Process(target=_run_child, args=(child,))
            process.start()
            self._running[child.name] = child, process, time.monotonic()
            self._on_start(process.pid or 0, child.stop_signal)

    def restart_exited_children(self) -> int:
        """Restart the children that have exited and return their count."""
        restart_count = 0
        for child, process, started in list(self._running.values()):
            if (
                not process.is_alive()
                and time.monotonic() - started > _MIN_RESTART_INTERVAL_SECONDS
            ):
                log.warning("restarting", process=child.name, exit_code=process.exitcode)
                _kill_process_group(process)
                self.start_children(child)
                restart_count += 1
        return restart_count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        stop_requested_at = time.monotonic()
        for child, process, _ in self._running.values():
            if process.pid and process.is_alive():
                os.kill(process.pid, child.stop_signal)
        for child, process, _ in self._running.values():
            while (
                process.is_alive()
                and time.monotonic() - stop_requested_at < child.stop_timeout_seconds
            ):
                time.sleep(0.02)
            _kill_process_group(process)


def supervise_processes(
    *supervisors: Supervisor, until: Callable[[], object] = lambda: False
) -> None:
    """Restart exited children until `until` returns a true value, or exit after a stop signal."""
    while not until():
        # Python discards the handler's SystemExit if it is raised in a fork callback or finalizer.
        if _stop_signal_event.is_set():
            sys.exit(0)
        time.sleep(POLL_INTERVAL_SECONDS)
        for supervisor in supervisors:
            supervisor.restart_exited_children()


def exit_on_signals() -> None:
    """Raise SystemExit on SIGINT, SIGTERM or SIGHUP, then ignore them so that cleanup finishes."""
    signals = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signals.append(signal.SIGHUP)

    def handle_signal(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.SIG_IGN)
        _stop_signal_event.set()
        sys.exit(0)

    for number in signals:
        signal.signal(number, handle_signal)


def set_parent_death_signal(stop_signal: int) -> None:
    """On Linux, receive `stop_signal` when the parent exits. Changing user resets this."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(stop_signal))


def _run_child(child: ChildProcess) -> None:
    os.setsid()  # Ctrl-C reaches only the parent, which stops the servers last
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    set_parent_death_signal(child.stop_signal)
    try:
        child.run()
    except Exception:
        log.exception("process_failed", process=child.name)
        sys.exit(1)


def _kill_process_group(process: BaseProcess) -> None:
    """Kill `process` and its group: orphaned gunicorn workers would keep the port bound."""
    process.kill()
    if process.pid:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.join()
