"""The HTTP client for provider APIs: enforces the address policy, a deadline and a size limit.

Redirects are never followed, so credentials cannot reach another host. Errors never include the
URL, which may contain a secret.
"""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from functools import cache
from http.cookiejar import DefaultCookiePolicy
from ssl import SSLContext
from typing import Any, override

import certifi
import msgspec
import requests
from requests.adapters import HTTPAdapter
from requests.structures import CaseInsensitiveDict
from urllib3 import HTTPConnectionPool, HTTPSConnectionPool
from urllib3.connection import HTTPConnection, HTTPSConnection
from urllib3.util import create_urllib3_context

from app.core import clock
from app.core.http.address_policy import is_address_allowed
from app.core.http.errors import (
    PermanentError,
    RateLimitedError,
    TransientError,
    UnauthorizedError,
    UpstreamError,
)
from app.core.settings import get_settings

USER_AGENT = "Lojaviva/1.0"
TIMEOUT_SECONDS = 15.0
MAX_RESPONSE_BYTES = 20 * 2**20

_thread_state = threading.local()


@contextmanager
def _enforce_deadline(timeout: float) -> Iterator[threading.Event]:
    """Shut down this thread's sockets after `timeout` seconds, and set the yielded event.

    The timeout of requests applies to each read, so a slow response could exceed it.
    """
    sockets: list[socket.socket] = []
    expired = threading.Event()

    def shut_down_sockets() -> None:
        expired.set()
        for sock in sockets:
            with suppress(OSError):
                sock.shutdown(socket.SHUT_RDWR)

    _thread_state.sockets, _thread_state.deadline = sockets, time.monotonic() + timeout
    timer = threading.Timer(timeout, shut_down_sockets)
    timer.daemon = True
    timer.start()
    try:
        yield expired
    finally:
        timer.cancel()


def _resolve_allowed_addresses(host: str, port: int) -> list[str]:
    address_infos = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    addresses = [str(sockaddr[0]) for *_, sockaddr in address_infos]
    allowed_addresses = [
        a for a in addresses if is_address_allowed(a, get_settings().allowed_networks)
    ]
    if not allowed_addresses:
        raise UnauthorizedError("address_refused", "not a public address")
    return allowed_addresses


class _GuardedConnection(HTTPConnection):
    @override
    def _new_conn(self) -> socket.socket:
        """Connect to an IP that passed the address policy, which prevents DNS rebinding."""
        *others, last = addresses = _resolve_allowed_addresses(self.host, self.port)
        connect_timeout = float(self.timeout) / len(addresses)  # type: ignore[arg-type]
        for address in others:
            with suppress(OSError):
                return self._open_socket(address, connect_timeout)
        return self._open_socket(last, connect_timeout)

    def _open_socket(self, address: str, connect_timeout: float) -> socket.socket:
        sock = socket.create_connection((address, self.port), connect_timeout)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return sock

    @override
    def send(self, data: Any) -> None:
        """Send nothing after the deadline: a suspended worker may have lost its lease."""
        if self.sock is None:
            self.connect()
        if time.monotonic() > _thread_state.deadline:
            raise TimeoutError("the deadline passed before the request was sent")
        super().send(data)

    @override
    def getresponse(self) -> Any:
        _thread_state.sockets.append(self.sock)
        return super().getresponse()


class _GuardedTlsConnection(_GuardedConnection, HTTPSConnection):
    pass


class _GuardedPool(HTTPConnectionPool):
    ConnectionCls = _GuardedConnection


class _GuardedTlsPool(HTTPSConnectionPool):
    ConnectionCls = _GuardedTlsConnection


class _GuardedAdapter(HTTPAdapter):
    def __init__(self, tls: SSLContext) -> None:
        super().__init__()
        self.init_poolmanager(connections=64, maxsize=16, ssl_context=tls)
        self.poolmanager.pool_classes_by_scheme = {"http": _GuardedPool, "https": _GuardedTlsPool}

    @override
    def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
        """Do nothing: the shared SSL context verifies, saving a 15 ms bundle load each time."""


class _Session(requests.Session):
    @override
    def get_redirect_target(self, resp: requests.Response) -> None:
        """Return None, or requests would read a redirect's body without the size limit."""


@cache
def _get_shared_session(bundle: str) -> requests.Session:
    tls = create_urllib3_context()
    tls.load_verify_locations(bundle)
    session = _Session()
    session.trust_env = False  # a proxy would bypass the address policy
    session.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))  # shared by tenants
    session.headers["User-Agent"] = USER_AGENT
    adapter = _GuardedAdapter(tls)
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: CaseInsensitiveDict[str]
    body: bytes

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        try:
            return msgspec.json.decode(self.body)
        except ValueError, RecursionError:
            raise TransientError("bad_reply", f"HTTP {self.status} without valid JSON") from None

    @property
    def retry_after(self) -> float | None:
        value = self.headers.get("Retry-After", "").strip()
        if value.replace(".", "", 1).isdecimal():
            return float(value)
        try:
            return max(0.0, (parsedate_to_datetime(value) - clock.now()).total_seconds())
        except TypeError, ValueError:
            return None

    def to_error(self, detail: str = "") -> UpstreamError:
        """Return the default error for this status, if the provider's code is not specific."""
        code = f"http_{self.status}"
        if self.status == 429:
            return RateLimitedError(code, detail, self.retry_after)
        if self.status >= 500 or self.status == 408:
            return TransientError(code, detail, self.retry_after)
        if self.status in (401, 403):
            return UnauthorizedError(code, detail)
        return PermanentError(code, detail)


def send_request(
    method: str,
    url: str,
    *,
    timeout: float = TIMEOUT_SECONDS,
    max_bytes: int = MAX_RESPONSE_BYTES,
    **options: Any,
) -> HttpResponse:
    """Return the response, whatever its status. `options` are passed to requests.

    Raises `UpstreamError` on a network error, after `timeout` seconds, or above `max_bytes`.
    """
    with _enforce_deadline(timeout) as expired:
        try:
            response = _fetch_response(method, url, timeout, max_bytes, options)
        except (requests.RequestException, ValueError) as error:
            raise _to_upstream_error(error, expired.is_set()) from None
    # A response without Content-Length ends without an error when its socket is shut down.
    if expired.is_set():
        raise TransientError("timeout")
    return response


def get_ca_bundle() -> str:
    return str(get_settings().ca_bundle or certifi.where())


def _fetch_response(
    method: str, url: str, timeout: float, max_bytes: int, options: dict[str, Any]
) -> HttpResponse:
    session = _get_shared_session(get_ca_bundle())
    with session.request(
        method, url, timeout=timeout, allow_redirects=False, stream=True, **options
    ) as response:
        body = bytearray()
        for chunk in response.iter_content(2**16):
            body += chunk
            if len(body) > max_bytes:
                raise PermanentError("reply_too_large", f"more than {max_bytes} bytes")
        return HttpResponse(response.status_code, response.headers, bytes(body))


def _to_upstream_error(error: Exception, expired: bool) -> UpstreamError:
    if expired or isinstance(error, requests.Timeout):
        return TransientError("timeout")
    if isinstance(error, requests.exceptions.SSLError):
        return TransientError("tls_error")
    if isinstance(error, ValueError):
        return PermanentError("bad_request", type(error).__name__)
    return TransientError("connection_failed")
