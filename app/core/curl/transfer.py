"""Wraps one libcurl easy handle, with the address policy and a response size limit."""

import ssl
from _socket import socket  # without the Python wrapper, which costs more than the system call
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import pycurl

from app.core.curl.content_coding import (
    ACCEPT_ENCODING,
    ContentTooLargeError,
    InvalidContentError,
    decode_content,
)
from app.core.curl.errors import classify_curl_error
from app.core.curl.refresh import find_refresh_url
from app.core.http.probe_types import NetworkErrorCode, ProbeRequest, ProbeResponse, Timings

MAX_BODY_BYTES = 10 * 2**20  # before and after decompression
REDIRECT_STATUSES = frozenset({301, 302, 303, 307, 308})
USER_AGENT = "Mozilla/5.0 (compatible; Lojaviva/1.0; shop monitor)"

_BROWSER_HEADERS = {
    "accept": "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8",
    "accept-language": "pt-BR,pt;q=0.9,en;q=0.8",
}
_CURL_OPTIONS = {
    pycurl.PROTOCOLS: pycurl.PROTO_HTTP | pycurl.PROTO_HTTPS,
    pycurl.PROXY: "",  # a proxy from the environment would bypass the address policy
    pycurl.NOSIGNAL: 1,
    pycurl.USERAGENT: USER_AGENT,
    pycurl.ACCEPT_ENCODING: ACCEPT_ENCODING,
    pycurl.HTTP_CONTENT_DECODING: 0,
    pycurl.COOKIEFILE: "",
    # Measure what a new visitor gets: no open connection and no TLS session to resume.
    pycurl.FRESH_CONNECT: 1,
    pycurl.FORBID_REUSE: 1,
    pycurl.SSL_SESSIONID_CACHE: 0,
    # Making a post-quantum key for each handshake would add a third to the cost of a check.
    pycurl.SSL_EC_CURVES: "X25519:P-256:P-384:P-521",
    pycurl.BUFFERSIZE: 2**16,
}


class _Socket(socket):
    """Closes without a `ResourceWarning`: pycurl keeps a duplicate and drops this object."""

    __slots__ = ()
    __del__ = socket.close


def _is_simple_get(request: ProbeRequest) -> bool:
    return request.method == "GET" and not (
        request.headers or request.body or request.inspect_certificate
    )


class Transfer:
    """Sends one request at a time. It is reused, so it sets only the options that change."""

    def __init__(self, ca_bundle: str, is_address_allowed: Callable[[str], bool]) -> None:
        self._is_address_allowed = is_address_allowed
        self._is_simple_get = self._has_cookies = self._has_blocked_address = False
        self._attempted_addresses: list[Any] = []
        self._header_lines: list[bytes] = []
        self._chunks: list[bytes] = []
        self._body_bytes = 0
        self.handle = handle = pycurl.Curl()
        for option, value in _CURL_OPTIONS.items():
            handle.setopt(option, value)
        handle.setopt(pycurl.CAINFO, ca_bundle)
        handle.unsetopt(pycurl.CAPATH)  # with one, libcurl reads the bundle for every connection
        handle.setopt(pycurl.OPENSOCKETFUNCTION, self._open_socket)
        handle.setopt(pycurl.HEADERFUNCTION, self._header_lines.append)
        handle.setopt(pycurl.WRITEFUNCTION, self._write_chunk)

    @property
    def is_resolved(self) -> bool:
        return bool(self._attempted_addresses) or self._has_blocked_address

    def prepare_request(self, request: ProbeRequest, timeout: float) -> None:
        """Configure the handle for `request`. Raises `ValueError` if it is malformed."""
        self._attempted_addresses.clear()
        self._body_bytes, self._has_blocked_address = 0, False
        is_simple_get = _is_simple_get(request)
        if not (is_simple_get and self._is_simple_get):
            self._is_simple_get = False
            self._set_request_options(request)
            self._is_simple_get = is_simple_get
        self.handle.setopt(pycurl.URL, request.url)
        self.handle.setopt(pycurl.TIMEOUT_MS, max(1, int(timeout * 1000)))

    def build_response(self, request: ProbeRequest, code: int) -> ProbeResponse:
        status, headers = self.handle.getinfo(pycurl.RESPONSE_CODE), self._parse_headers()
        response = ProbeResponse(
            url=request.url, status=status, headers=headers, timings=self._get_timings()
        )
        if code:
            response.error = classify_curl_error(
                self.handle, code, self._attempted_addresses, self._has_blocked_address
            )
        else:
            self._decode_body(response)
        if request.inspect_certificate:
            response.certificate_expires_at = self._get_certificate_expiry()
        self._has_cookies |= "set-cookie" in headers
        self._chunks.clear()
        self._header_lines.clear()
        return response

    def find_redirect_url(self, request: ProbeRequest, response: ProbeResponse) -> str | None:
        """Return the URL to follow. A refresh applies only to a plain page navigation."""
        if response.error or not request.follow_redirects:
            return None
        if response.status not in REDIRECT_STATUSES:
            return find_refresh_url(response) if _is_simple_get(request) else None
        target = self.handle.getinfo_raw(pycurl.REDIRECT_URL)
        return target.decode(errors="replace") if target else None

    def clear_cookies(self) -> None:
        if self._has_cookies:
            self.handle.setopt(pycurl.COOKIELIST, "ALL")
            self._has_cookies = False

    def _set_request_options(self, request: ProbeRequest) -> None:
        custom_headers = {name.lower(): value for name, value in request.headers.items()}
        lines = [f"{name}: {value}" for name, value in (_BROWSER_HEADERS | custom_headers).items()]
        if not request.method.isalpha() or not all(line.isprintable() for line in lines):
            raise ValueError("request.method or request.headers contains an invalid character")
        setopt = self.handle.setopt
        setopt(pycurl.HTTPHEADER, [b"Expect:", *(line.encode() for line in lines)])
        setopt(pycurl.HTTPGET, 1)
        if request.method == "HEAD":
            setopt(pycurl.NOBODY, 1)
        elif request.body or request.method in ("POST", "PUT", "PATCH"):
            setopt(pycurl.POSTFIELDS, request.body or b"")
        setopt(pycurl.CUSTOMREQUEST, request.method)
        setopt(pycurl.OPT_CERTINFO, request.inspect_certificate)
        setopt(pycurl.SSL_VERIFYPEER, not request.inspect_certificate)
        setopt(pycurl.SSL_VERIFYHOST, 0 if request.inspect_certificate else 2)

    def _open_socket(self, _purpose: int, address: Any) -> socket | int:
        """Apply the address policy to the IP that libcurl will use, preventing DNS rebinding."""
        if not self._is_address_allowed(address.addr[0]):
            self._has_blocked_address = True
            return int(pycurl.SOCKET_BAD)
        self._attempted_addresses.append(address)
        try:
            return _Socket(address.family, address.socktype, address.protocol)
        except OSError:
            return int(pycurl.SOCKET_BAD)

    def _write_chunk(self, chunk: bytes) -> int | None:
        self._body_bytes += len(chunk)
        if self._body_bytes > MAX_BODY_BYTES:
            return 0
        self._chunks.append(chunk)
        return None

    def _decode_body(self, response: ProbeResponse) -> None:
        content_encoding = response.headers.get("content-encoding", "")
        try:
            response.body = decode_content(b"".join(self._chunks), content_encoding, MAX_BODY_BYTES)
        except ContentTooLargeError:
            response.error = NetworkErrorCode.TOO_LARGE
        except InvalidContentError:
            response.error = NetworkErrorCode.INVALID_RESPONSE

    def _parse_headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        for line in b"".join(self._header_lines).decode("latin-1").split("\n"):
            name, colon, value = line.partition(":")
            if colon:
                name, value = name.lower(), value.strip()
                headers[name] = f"{headers[name]}, {value}" if name in headers else value
        return headers

    def _get_timings(self) -> Timings:
        info = self.handle.getinfo
        resolved = info(pycurl.NAMELOOKUP_TIME)
        connected = info(pycurl.CONNECT_TIME) or resolved
        tls_done = info(pycurl.APPCONNECT_TIME) or connected
        first_byte = (info(pycurl.STARTTRANSFER_TIME) if self._header_lines else 0) or tls_done
        return Timings(
            round(resolved * 1000),
            round((connected - resolved) * 1000),
            round((tls_done - connected) * 1000),
            round((first_byte - tls_done) * 1000),
            round(info(pycurl.TOTAL_TIME) * 1000),
        )

    def _get_certificate_expiry(self) -> datetime | None:
        chain = self.handle.getinfo_raw(pycurl.INFO_CERTINFO)
        if not chain:
            return None
        expiry = dict(chain[0])[b"Expire date"].decode()
        return datetime.fromtimestamp(ssl.cert_time_to_seconds(expiry), UTC)
