"""Runs the shopper script in a bubblewrap sandbox, within limits, and collects its events.

The sandbox has its own mount, PID, network and IPC namespaces. It sees the system's programs and
the script, read-only, and one tmpfs. Its only route out is a listening socket that it passes back
to this process, where `PolicyProxy` serves it. The kernel destroys all of it when its first process
or the calling thread ends, so no failure leaves a process or a file.
"""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import psutil

from app.browser import shopper
from app.browser.proxy import PolicyProxy
from app.browser.shopper.protocol import (
    LAUNCH_ERROR,
    RunAborted,
    RunCompleted,
    RunEvent,
    RunRequest,
    SavedPath,
    StepReport,
)
from app.core.http.address_policy import IPNetwork
from app.core.http.probe_types import NetworkErrorCode

_UNPRIVILEGED_ID = 65534  # `nobody`
_CODE_DIRECTORY = "/run/shopper"
# Programs, libraries and their data. Not all of /usr, where applications and secrets may be kept.
_SYSTEM_PATHS = (
    *("/usr/bin", "/usr/lib", "/usr/lib64", "/usr/libexec", "/bin", "/lib", "/lib64"),
    *("/usr/share/chromium", "/usr/share/fontconfig", "/usr/share/fonts", "/usr/share/zoneinfo"),
    *("/etc/alternatives", "/etc/chromium.d", "/etc/fonts", "/etc/ld.so.cache"),
    *("/var/cache/fontconfig", "/sys/devices/system/cpu"),
)
_PYTHON_SUBPATHS = ("bin", "lib", "lib64", "pyvenv.cfg")
_MAX_EVENT_BYTES, _MAX_EVENT_COUNT = 2 * 2**20, 60
_START_ERROR = "the sandbox did not start"
_POLL_SECONDS = 1
_event_decoder = msgspec.json.Decoder(RunEvent)


@dataclass(frozen=True, kw_only=True)
class SandboxOptions:
    executable: str  # Chromium
    allowed_networks: Sequence[IPNetwork] = ()
    hidden_directories: Sequence[Path] = ()  # masked if they are inside a mounted directory
    timeout_seconds: float = 280
    max_memory_bytes: int = 1500 * 2**20
    max_disk_bytes: int = 256 * 2**20
    max_process_count: int = 100
    niceness: int = 0


@dataclass
class RunReport:
    steps: list[StepReport] = field(default_factory=list)
    path: SavedPath | None = None  # None if the run did not complete
    error: str = ""  # for the operator: why it did not complete
    errors_by_host: dict[str, NetworkErrorCode] = field(default_factory=dict)
    cpu_seconds: float = 0
    peak_memory_bytes: int = 0
    duration_ms: int = 0

    @property
    def has_failed_to_start(self) -> bool:
        return not self.steps and self.error.startswith((_START_ERROR, LAUNCH_ERROR))


class _RunAbortedError(Exception):
    pass


def build_sandbox_command(options: SandboxOptions, program: Sequence[str]) -> list[str]:
    """Return the command line that runs `program` in the sandbox."""
    executable = Path(options.executable).resolve()
    paths = list(_SYSTEM_PATHS)
    for prefix in (sys.base_prefix, sys.prefix):
        paths += [f"{prefix}/{subpath}" for subpath in _PYTHON_SUBPATHS]
    if not any(executable.is_relative_to(path) for path in paths):
        paths.append(str(executable.parent))
    command = [shutil.which("bwrap") or "bwrap", "--die-with-parent", "--cap-drop", "ALL"]
    command += ["--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"]
    command += ["--proc", "/proc", "--dev", "/dev"]
    command += ["--perms", "1777", "--size", str(options.max_disk_bytes), "--tmpfs", "/tmp"]
    command += _build_mount_arguments(paths, options.hidden_directories)
    command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", _CODE_DIRECTORY]
    if os.geteuid() == 0:
        # `CAP_KILL` lets the kernel deliver the parent-death signal after the change of user.
        command += ["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", "--cap-add", "CAP_KILL"]
        command += ["setpriv", f"--reuid={_UNPRIVILEGED_ID}", f"--regid={_UNPRIVILEGED_ID}"]
        command += ["--clear-groups", "--inh-caps=-all"]
    return [*command, "prlimit", "--core=0", "nice", f"-n{options.niceness}", *program]


def _build_mount_arguments(paths: Sequence[str], hidden_directories: Sequence[Path]) -> list[str]:
    """Mount `paths` and the script read-only, and mask the `hidden_directories` inside `paths`."""
    sources: dict[Path, Path | None] = {Path(path): Path(path) for path in paths}
    sources[Path(_CODE_DIRECTORY, "app/browser/shopper")] = Path(shopper.__file__).parent
    for directory in filter(Path.is_dir, map(Path.resolve, hidden_directories)):
        for path in paths:
            # /lib may be a link to /usr/lib, and then shows the same files.
            if (real_path := Path(path).resolve()) in directory.parents:
                sources.setdefault(path / directory.relative_to(real_path), None)
    arguments = []
    # Parents first: a masked directory may contain the virtual environment.
    for target, source in sorted(sources.items()):
        # bubblewrap would create the parents with mode 0700.
        arguments += ["--dir", str(target.parent)]
        arguments += ["--ro-bind-try", str(source)] if source else ["--tmpfs"]
        arguments.append(str(target))
    for target in (target for target, source in sources.items() if not source):
        arguments += ["--remount-ro", str(target)]
    return arguments


def run_shopper(
    request: RunRequest | None,
    options: SandboxOptions,
    on_step: Callable[[StepReport], None] = lambda step: None,
    cancel_event: threading.Event | None = None,
) -> RunReport:
    """Run `request` and block until it ends. With None, only start Chromium, as a self-test."""
    started = time.monotonic()
    control_socket, child_socket = socket.socketpair()
    with control_socket:
        program = [sys.executable, "-m", "app.browser.shopper", options.executable]
        with child_socket:
            process = subprocess.Popen(
                build_sandbox_command(options, program),
                stdin=child_socket.fileno(),
                stdout=child_socket.fileno(),
                stderr=child_socket.fileno(),
                env={"PATH": "/usr/bin:/bin", "HOME": "/tmp", "LANG": "C.UTF-8"},
                start_new_session=True,
            )
        run = _SandboxRun(process.pid, options, on_step, cancel_event or threading.Event())
        try:
            # Not `asyncio.run`, which would wait for a slow DNS lookup to end.
            with closing(asyncio.new_event_loop()) as loop:
                loop.run_until_complete(run.supervise_process(control_socket, request))
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    run.report.duration_ms = round((time.monotonic() - started) * 1000)
    return run.report


class _SandboxRun:
    def __init__(
        self,
        pid: int,
        options: SandboxOptions,
        on_step: Callable[[StepReport], None],
        cancel_event: threading.Event,
    ) -> None:
        self._process, self._options = psutil.Process(pid), options
        self._on_step, self._cancel_event = on_step, cancel_event
        self._proxy = PolicyProxy(options.allowed_networks)
        self.report = RunReport(errors_by_host=self._proxy.errors_by_host)

    async def supervise_process(self, control: socket.socket, request: RunRequest | None) -> None:
        tasks = [
            asyncio.create_task(self._exchange_messages(control, request)),
            asyncio.create_task(self._enforce_limits()),
        ]
        done, _pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        self._measure_usage()
        while remaining := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in remaining:
                task.cancel()
            await asyncio.wait(remaining)
        await asyncio.sleep(0)  # lets closed transports release their sockets
        for task in done:
            try:
                task.result()
            except (_RunAbortedError, OSError, ValueError) as error:
                self.report.path, self.report.error = None, str(error)

    async def _exchange_messages(self, control: socket.socket, request: RunRequest | None) -> None:
        server = await asyncio.start_server(
            self._proxy.serve_client, sock=await _receive_listener(control)
        )
        reader, writer = await asyncio.open_connection(sock=control, limit=_MAX_EVENT_BYTES)
        try:
            writer.write(msgspec.json.encode(request) + b"\n")
            for _ in range(_MAX_EVENT_COUNT):
                if not (line := await reader.readline()):
                    raise _RunAbortedError("the shopper process exited without a result")
                match _event_decoder.decode(line):
                    case StepReport() as step:
                        self.report.steps.append(step)
                        self._on_step(step)
                    case RunCompleted(path):
                        self.report.path = path
                        return
                    case RunAborted(error):
                        raise _RunAbortedError(error)
            raise _RunAbortedError(f"more than max_event_count={_MAX_EVENT_COUNT} events")
        finally:
            server.close()
            server.abort_clients()
            writer.transport.abort()

    async def _enforce_limits(self) -> None:
        options = self._options
        deadline = time.monotonic() + options.timeout_seconds
        while not self._cancel_event.is_set():
            await asyncio.sleep(_POLL_SECONDS)
            if self._measure_usage() > options.max_process_count:
                raise _RunAbortedError(f"exceeded max_process_count={options.max_process_count}")
            if self.report.peak_memory_bytes > options.max_memory_bytes:
                raise _RunAbortedError(f"exceeded max_memory_bytes={options.max_memory_bytes}")
            if time.monotonic() > deadline:
                raise _RunAbortedError(f"exceeded timeout_seconds={options.timeout_seconds}")
            if self._proxy.is_over_limit:
                raise _RunAbortedError("exceeded the proxy's limit on bytes or connections")
        raise _RunAbortedError("cancelled")

    def _measure_usage(self) -> int:
        """Update the report's CPU time and peak private memory, and return the process count."""
        processes = self._process.children(recursive=True)
        cpu_seconds, memory_bytes = 0.0, 0
        for process in processes:
            with suppress(psutil.Error):
                cpu_seconds += sum(process.cpu_times()[:4])  # with its terminated children
                memory = process.memory_info()
                memory_bytes += memory.rss - memory.shared
        self.report.cpu_seconds = max(self.report.cpu_seconds, cpu_seconds)
        self.report.peak_memory_bytes = max(self.report.peak_memory_bytes, memory_bytes)
        return len(processes)


async def _receive_listener(control: socket.socket) -> socket.socket:
    """Return the socket that listens on the sandbox's loopback interface."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(control, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(control)
    output, descriptors, _flags, _address = socket.recv_fds(control, 4096, 1)
    if descriptors:
        return socket.socket(fileno=descriptors[0])
    control.setblocking(False)
    while len(output) < 2**16 and (chunk := await loop.sock_recv(control, 4096)):
        output += chunk
    last_line = output.decode(errors="replace").strip().rpartition("\n")[2]
    raise _RunAbortedError(f"{_START_ERROR}: {last_line}")
