"""The request and response types of probes.

A probe is a generator that yields each `ProbeRequest`, is sent its `ProbeResponse`, and returns a
result. It does no I/O itself, so many probes can share one `ProbeLoop`.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum

from selectolax.lexbor import LexborHTMLParser

from app.core.urls import is_same_server


class NetworkErrorCode(StrEnum):
    ADDRESS_BLOCKED = "address_refused"  # by the address policy
    DNS = "dns"
    NO_ROUTE = "no_route"  # from this machine, to any of the host's addresses
    CONNECTION_REFUSED = "connection_refused"
    CONNECT_TIMEOUT = "connect_timeout"
    TIMEOUT = "timeout"
    CONNECTION_LOST = "connection_lost"
    TLS = "tls"
    CERTIFICATE_EXPIRED = "certificate_expired"
    CERTIFICATE_WRONG_HOST = "certificate_wrong_host"
    CERTIFICATE_INCOMPLETE = "certificate_incomplete"
    CERTIFICATE_UNTRUSTED = "certificate_untrusted"
    REDIRECT_LOOP = "redirect_loop"
    TOO_LARGE = "too_large"
    INVALID_RESPONSE = "bad_reply"


@dataclass(slots=True, kw_only=True)
class ProbeRequest:
    """One HTTP request. Cookies persist between the requests of one probe only."""

    url: str
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None
    follow_redirects: bool = True
    # Skip TLS verification, in order to read the certificate's expiry date.
    inspect_certificate: bool = False


@dataclass(frozen=True, slots=True)
class OriginHeaders:
    """Secret headers that only the server of `url` may receive."""

    url: str
    headers: Mapping[str, str] = field(repr=False)

    def get_headers(self, request_url: str) -> Mapping[str, str]:
        return self.headers if is_same_server(self.url, request_url) else {}

    def apply_to(self, request: ProbeRequest) -> ProbeRequest:
        """Return a copy of `request` with `headers`, unless it skips TLS verification."""
        if request.inspect_certificate:
            return request
        return replace(request, headers={**self.get_headers(request.url), **request.headers})


@dataclass(slots=True)
class Timings:
    """Milliseconds spent in each phase of a request, and in total."""

    dns: int = 0
    connect: int = 0
    tls: int = 0
    first_byte: int = 0
    total: int = 0


@dataclass(slots=True, kw_only=True)
class ProbeResponse:
    url: str  # after redirects
    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict)  # names in lower case
    body: bytes = b""
    error: NetworkErrorCode | None = None
    timings: Timings = field(default_factory=Timings)
    certificate_expires_at: datetime | None = None  # only with `inspect_certificate`
    # The cache of `parse_response`.
    tree: LexborHTMLParser | None = field(default=None, init=False, repr=False, compare=False)


type ProbeCoroutine[Result] = Generator[ProbeRequest, ProbeResponse, Result]
