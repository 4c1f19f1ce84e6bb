"""An event loop that runs many probes on one thread, so a hung host blocks no worker.

Redirects are followed here, because libcurl would forward custom headers to other hosts.
"""

import selectors
import socket
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from time import monotonic
from typing import Any

import pycurl

from app.core.curl.transfer import Transfer
from app.core.errors import ServiceError
from app.core.http.address_policy import is_address_allowed
from app.core.http.client import get_ca_bundle
from app.core.http.probe_types import (
    NetworkErrorCode,
    OriginHeaders,
    ProbeCoroutine,
    ProbeRequest,
    ProbeResponse,
)
from app.core.settings import get_settings
from app.core.urls import is_same_server, normalize_url

MAX_REDIRECTS = 10
_CROSS_ORIGIN_SAFE_HEADERS = frozenset({"accept", "accept-language"})
MAX_LOOKUPS_PER_MULTI_HANDLE, MAX_MULTI_HANDLES = 10, 100
MAX_IDLE_MULTI_HANDLES = 4
# A resolver thread stays busy with its lookup after the transfer has timed out.
_ABANDONED_LOOKUP_SECONDS = 30

SocketCallback = Callable[..., None]
# A probe, or a wrapper of one that also yields futures. It is sent None when a future is done.
type TaskCoroutine = Generator[ProbeRequest | Future[Any], Any, Any]
_MAX_IDLE_TRANSFERS = 256
_SELECTOR_EVENTS = {
    pycurl.POLL_IN: selectors.EVENT_READ,
    pycurl.POLL_OUT: selectors.EVENT_WRITE,
    pycurl.POLL_INOUT: selectors.EVENT_READ | selectors.EVENT_WRITE,
}
_thread_state = threading.local()
# The loops of `run_probe`. Its callers' threads are short-lived, and a new loop loads the CA store.
_idle_loops: list[ProbeLoop] = []


def build_redirect_request(
    request: ProbeRequest, status: int, location: str
) -> ProbeRequest | None:
    """Return the request for `location`, or None if the redirect must not be followed.

    Custom headers and bodies are never sent to another server.
    """
    try:
        url = (
            normalize_url(location)
            if location.lower().startswith(("http://", "https://"))
            else None
        )
    except ServiceError:
        return None
    if url is None:
        return None
    redirect_request = replace(request, url=url)
    if status < 307 and request.method != "HEAD":
        redirect_request.method, redirect_request.body = "GET", None
    if is_same_server(request.url, url):
        return redirect_request
    redirect_request.headers = {
        k: v for k, v in request.headers.items() if k.lower() in _CROSS_ORIGIN_SAFE_HEADERS
    }
    return (
        redirect_request
        if redirect_request.method in ("GET", "HEAD") and not redirect_request.body
        else None
    )


class MultiHandle:
    """A `CurlMulti` and its pending DNS lookups.

    A multi handle resolves on 20 threads, two per name, and pycurl cannot raise that limit. The
    loop therefore gives each one at most `MAX_LOOKUPS_PER_MULTI_HANDLE`, so that hosts with dead
    name servers do not delay other lookups.
    """

    def __init__(self, socket_callback: SocketCallback) -> None:
        self.multi: Any = pycurl.CurlMulti()
        self.multi.setopt(pycurl.M_PIPELINING, pycurl.PIPE_NOTHING)
        self.multi.setopt(pycurl.M_SOCKETFUNCTION, partial(socket_callback, self))
        self._resolving_transfers: set[Transfer] = set()
        self._abandoned_lookup_deadlines: list[float] = []

    def add_transfer(self, transfer: Transfer, needs_lookup: bool = True) -> None:
        if needs_lookup:
            self._resolving_transfers.add(transfer)
        self.multi.add_handle(transfer.handle)

    def remove_transfer(self, transfer: Transfer, timed_out: bool) -> None:
        self.multi.remove_handle(transfer.handle)
        self._resolving_transfers.discard(transfer)
        if timed_out and not transfer.is_resolved:
            self._abandoned_lookup_deadlines.append(monotonic() + _ABANDONED_LOOKUP_SECONDS)

    def has_abandoned_lookups(self) -> bool:
        return max(self._abandoned_lookup_deadlines, default=0) > monotonic()

    def count_pending_lookups(self) -> int:
        """Return the count. Below `MAX_LOOKUPS_PER_MULTI_HANDLE` it may be an overestimate."""
        if (
            len(self._resolving_transfers) + len(self._abandoned_lookup_deadlines)
            >= MAX_LOOKUPS_PER_MULTI_HANDLE
        ):
            now = monotonic()
            self._resolving_transfers = {
                transfer for transfer in self._resolving_transfers if not transfer.is_resolved
            }
            self._abandoned_lookup_deadlines = [
                deadline for deadline in self._abandoned_lookup_deadlines if deadline > now
            ]
        return len(self._resolving_transfers) + len(self._abandoned_lookup_deadlines)


def select_multi_handle(
    multi_handles: list[MultiHandle], socket_callback: SocketCallback
) -> MultiHandle:
    """Return the first handle with a free lookup slot, appending a new one if there is none.

    Filling them in order keeps their number low: each holds a copy of the CA store.
    """
    for multi_handle in multi_handles:
        if multi_handle.count_pending_lookups() < MAX_LOOKUPS_PER_MULTI_HANDLE:
            return multi_handle
    if len(multi_handles) == MAX_MULTI_HANDLES:
        return min(multi_handles, key=MultiHandle.count_pending_lookups)
    multi_handles.append(MultiHandle(socket_callback))
    return multi_handles[-1]


class RedirectPolicy:
    """If a task's `owner` is an instance, `can_follow` is called before each redirect."""

    __slots__ = ()

    def can_follow(self, url: str) -> bool:
        raise NotImplementedError


@dataclass(slots=True, eq=False, weakref_slot=True)
class ProbeTask:
    """A running probe. On completion it has a `result`, or the `exception` that it raised."""

    coroutine: TaskCoroutine
    deadline: float
    owner: Any
    transfer: Transfer
    # Applied to each hop and never stored in `request`, so a redirect cannot forward them.
    origin_headers: OriginHeaders | None = None
    request: ProbeRequest | None = None
    resolved_handle: MultiHandle | None = None  # the one that resolved the host of `request`
    redirect_count: int = 0
    redirect_ms: int = 0  # time spent on the current request's redirects
    last_response: ProbeResponse | None = None
    total_ms: int = 0
    result: Any = None
    exception: Exception | None = None


class ProbeLoop:
    """Runs probes concurrently. Reuse it: it caches the CA store, DNS results and handles."""

    def __init__(self) -> None:
        self.settings = get_settings()
        address_policy = partial(
            is_address_allowed, allowed_networks=self.settings.allowed_networks
        )
        self._create_transfer = partial(Transfer, get_ca_bundle(), lru_cache(2**16)(address_policy))
        self._idle_transfers: list[Transfer] = []
        self._running_tasks: dict[pycurl.Curl, tuple[ProbeTask, MultiHandle]] = {}
        self._completed_tasks: list[ProbeTask] = []
        self._selector = selectors.DefaultSelector()
        self._registered_fds: set[int] = set()
        self._multi_handles: list[MultiHandle] = []
        # Tasks that wait for a future, and since when. Other threads append to `_ready_tasks`.
        self._suspended_tasks: dict[ProbeTask, float] = {}
        self._ready_tasks: deque[ProbeTask] = deque()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        for wakeup_socket in (self._wakeup_reader, self._wakeup_writer):
            wakeup_socket.setblocking(False)
            weakref.finalize(self, wakeup_socket.close)
        self._selector.register(self._wakeup_reader, selectors.EVENT_READ)

    def __len__(self) -> int:
        return len(self._running_tasks) + len(self._suspended_tasks) + len(self._completed_tasks)

    def start_probe(
        self,
        coroutine: TaskCoroutine,
        timeout: float,
        owner: Any = None,
        origin_headers: OriginHeaders | None = None,
    ) -> None:
        """Start `coroutine`. After `timeout` seconds in total, its requests fail with TIMEOUT."""
        transfer = self._idle_transfers.pop() if self._idle_transfers else self._create_transfer()
        task = ProbeTask(coroutine, monotonic() + timeout, owner, transfer, origin_headers)
        self._resume_task(task, None)

    def poll(self, timeout: float) -> list[ProbeTask]:
        """Wait up to `timeout` seconds for network events, and return the completed tasks."""
        timers = [
            ms / 1000
            for multi_handle in self._multi_handles
            if (ms := multi_handle.multi.timeout()) >= 0
        ]
        for key, _events in self._selector.select(
            0 if self._completed_tasks else min([timeout, *timers])
        ):
            if key.data:
                key.data.multi.socket_action(key.fd, 0)
            else:
                self._resume_ready_tasks()
        for multi_handle in tuple(self._multi_handles):
            if multi_handle.multi.timeout() == 0:
                multi_handle.multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
            _, succeeded, failed = multi_handle.multi.info_read()
            for handle in succeeded:
                self._complete_transfer(handle, 0)
            for handle, code, _message in failed:
                self._complete_transfer(handle, code)
        completed_tasks, self._completed_tasks = self._completed_tasks, []
        return completed_tasks

    def cancel_all(self) -> None:
        for task, multi_handle in self._running_tasks.values():
            multi_handle.remove_transfer(task.transfer, timed_out=True)
        self._running_tasks.clear()
        self._suspended_tasks.clear()
        self._completed_tasks.clear()
        # A burst of lookups adds handles of 2 MB each. Closing one would wait for its lookups.
        for multi_handle in self._multi_handles[MAX_IDLE_MULTI_HANDLES:]:
            if not multi_handle.has_abandoned_lookups():
                self._close_multi_handle(multi_handle)

    def _close_multi_handle(self, multi_handle: MultiHandle) -> None:
        self._multi_handles.remove(multi_handle)
        multi_handle.multi.close()
        for key in list(self._selector.get_map().values()):
            if key.data is multi_handle:  # such as its resolver's socket
                self._update_socket_registration(
                    multi_handle, pycurl.POLL_REMOVE, key.fd, None, None
                )

    def _suspend_task(self, task: ProbeTask, future: Future[Any]) -> None:
        self._suspended_tasks[task] = monotonic()
        future.add_done_callback(partial(self._enqueue_task, weakref.ref(task)))

    def _enqueue_task(self, task_reference: weakref.ref[ProbeTask], _future: Future[Any]) -> None:
        """Called on any thread. The reference is weak, since a cycle would retain large bodies."""
        if task := task_reference():
            self._ready_tasks.append(task)
            with suppress(BlockingIOError):
                self._wakeup_writer.send(b"\0")

    def _resume_ready_tasks(self) -> None:
        self._wakeup_reader.recv(4096)
        while self._ready_tasks:
            task = self._ready_tasks.popleft()
            if suspended_at := self._suspended_tasks.pop(task, None):
                task.deadline += monotonic() - suspended_at  # the wait is not the site's fault
                self._resume_task(task, None)

    def _update_socket_registration(
        self, multi_handle: MultiHandle, poll_action: int, fd: int, _multi: Any, _data: Any
    ) -> None:
        events = _SELECTOR_EVENTS.get(poll_action)
        if fd not in self._registered_fds:
            if events:
                self._registered_fds.add(fd)
                self._selector.register(fd, events, multi_handle)
        elif events:
            self._selector.modify(fd, events, multi_handle)
        else:
            self._registered_fds.remove(fd)
            self._selector.unregister(fd)

    def _complete_transfer(self, handle: pycurl.Curl, code: int) -> None:
        task, multi_handle = self._running_tasks.pop(handle)
        multi_handle.remove_transfer(task.transfer, code == pycurl.E_OPERATION_TIMEDOUT)
        task.resolved_handle = multi_handle if task.transfer.is_resolved else None
        assert task.request
        response = task.transfer.build_response(task.request, code)
        response.timings.total += task.redirect_ms
        if location := task.transfer.find_redirect_url(task.request, response):
            redirect_request = build_redirect_request(task.request, response.status, location)
            if redirect_request and task.redirect_count < MAX_REDIRECTS:
                task.redirect_count, task.redirect_ms = (
                    task.redirect_count + 1,
                    response.timings.total,
                )
                return self._follow_redirect(task, redirect_request)
            response.error = NetworkErrorCode.REDIRECT_LOOP if redirect_request else None
        task.total_ms += response.timings.total
        return self._resume_task(task, response)

    def _follow_redirect(self, task: ProbeTask, redirect_request: ProbeRequest) -> None:
        if isinstance(task.owner, RedirectPolicy) and not task.owner.can_follow(
            redirect_request.url
        ):
            return self._resume_task(
                task,
                ProbeResponse(url=redirect_request.url, error=NetworkErrorCode.ADDRESS_BLOCKED),
            )
        return self._send_request(task, redirect_request)

    def _resume_task(self, task: ProbeTask, response: ProbeResponse | None) -> None:
        task.last_response = response or task.last_response
        task.redirect_count = task.redirect_ms = 0
        try:
            yielded = task.coroutine.send(response)
            if isinstance(yielded, Future):
                return self._suspend_task(task, yielded)
            return self._send_request(task, yielded)
        except StopIteration as stop:
            task.result = stop.value
        except Exception as exception:
            task.exception = exception
        self._completed_tasks.append(task)
        if len(self._idle_transfers) < _MAX_IDLE_TRANSFERS:
            task.transfer.clear_cookies()
            self._idle_transfers.append(task.transfer)
        else:
            task.transfer.handle.close()
        return None

    def _send_request(self, task: ProbeTask, request: ProbeRequest) -> None:
        remaining_seconds = task.deadline - monotonic()
        if remaining_seconds <= 0:
            return self._resume_task(
                task, ProbeResponse(url=request.url, error=NetworkErrorCode.TIMEOUT)
            )
        full_request = task.origin_headers.apply_to(request) if task.origin_headers else request
        try:
            task.transfer.prepare_request(full_request, remaining_seconds)
        except ValueError, pycurl.error:
            return self._resume_task(
                task, ProbeResponse(url=request.url, error=NetworkErrorCode.INVALID_RESPONSE)
            )
        # A handle that has reached the server has its address cached, so it needs no lookup slot.
        is_cached = task.request and is_same_server(task.request.url, request.url)
        cached_handle = task.resolved_handle if is_cached else None
        multi_handle = cached_handle or select_multi_handle(
            self._multi_handles, self._update_socket_registration
        )
        task.request = request
        self._running_tasks[task.transfer.handle] = task, multi_handle
        return multi_handle.add_transfer(task.transfer, needs_lookup=not cached_handle)


def get_thread_loop() -> ProbeLoop:
    loop = getattr(_thread_state, "loop", None)
    if loop is None or loop.settings is not get_settings():
        loop = _thread_state.loop = ProbeLoop()
    return loop


def _take_idle_loop() -> ProbeLoop:
    with suppress(IndexError):
        while (loop := _idle_loops.pop()).settings is not get_settings():
            pass
        return loop
    return ProbeLoop()


def run_probe[Result](
    coroutine: ProbeCoroutine[Result],
    timeout: float = 30,
    redirect_policy: RedirectPolicy | None = None,
    origin_headers: OriginHeaders | None = None,
) -> Result:
    """Run `coroutine` to completion and return its result. Never call it from a probe."""
    loop = _take_idle_loop()
    try:
        loop.start_probe(coroutine, timeout, redirect_policy, origin_headers)
        while not (completed_tasks := loop.poll(1)):
            pass
    finally:
        loop.cancel_all()
        _idle_loops.append(loop)
    if completed_tasks[0].exception:
        raise completed_tasks[0].exception
    result: Result = completed_tasks[0].result
    return result
