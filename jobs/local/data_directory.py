"""Locks on the data directory, and cleanup of the processes that a killed run left behind."""

import fcntl
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from click import ClickException


class DataDirectory:
    """A data directory and its locks.

    `up` is locked by `lojaviva up`, `servers` by the process that owns the private servers, and
    `serving` while those of `up` accept commands.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().resolve()
        # Derived from the path, so that a copy of the directory cannot stop the original's
        # processes.
        self.fingerprint = hashlib.sha256(bytes(self.path)).hexdigest()[:16]
        self._process_file = self.path / f"processes-{self.fingerprint}.json"
        self._processes: list[tuple[int, float, int]] = []

    @contextmanager
    def acquire_lock(self, name: str, wait: bool = False) -> Iterator[bool]:
        """Yield whether lock `name` was acquired. Forked children do not inherit it."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.path / f"{name}.lock"
        if path.exists() and path.stat().st_uid != os.geteuid():
            raise ClickException(f"{self.path} belongs to {path.owner()}: run this as that user.")
        with path.open("a") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                acquired = True
            except BlockingIOError, PermissionError:
                acquired = False
            yield acquired

    def is_locked(self, name: str) -> bool:
        if not self.path.exists():
            return False
        with self.acquire_lock(name) as acquired:
            return not acquired

    def record_process(self, pid: int, stop_signal: int) -> None:
        """Persist a child's `pid` and `stop_signal` for `stop_orphaned_processes`."""
        self._processes = [entry for entry in self._processes if psutil.pid_exists(entry[0])]
        # A full disk must not keep a child from restarting.
        with suppress(psutil.NoSuchProcess, OSError):
            self._processes.append((pid, psutil.Process(pid).create_time(), stop_signal))
            temporary_path = self._process_file.with_suffix(".new")
            temporary_path.write_text(json.dumps(self._processes))
            temporary_path.replace(self._process_file)

    def stop_orphaned_processes(self) -> None:
        """Stop the recorded processes. Requires the `servers` lock, which proves them orphaned."""
        orphans = []
        recorded = self._process_file.read_text() if self._process_file.exists() else ""
        for pid, created_at, stop_signal in json.loads(recorded or "[]"):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if abs(process.create_time() - created_at) < 1:  # the pid was not reused
                    orphans += [process, *process.children(recursive=True)]
                    process.send_signal(stop_signal)
                    process.resume()
        for _ in range(100):
            _, orphans = psutil.wait_procs([p for p in orphans if is_running(p.pid)], 0.1)
        for process in orphans:
            with suppress(psutil.Error):
                process.kill()


def is_running(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
