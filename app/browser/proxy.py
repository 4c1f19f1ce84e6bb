"""A SOCKS5 proxy (RFC 1928) that applies the address policy. It is the sandbox's only route out.

Chromium passes host names unresolved. The proxy connects to the address that it has checked, so a
second DNS answer cannot redirect the connection.
"""

import asyncio
import socket
import struct
from collections.abc import Sequence
from contextlib import closing, suppress
from ipaddress import ip_address

from app.browser.shopper.blocklist import is_tracker_host
from app.core.http.address_policy import IPNetwork, is_address_allowed
from app.core.http.probe_types import NetworkErrorCode

MAX_OPEN_CONNECTIONS, MAX_TOTAL_CONNECTIONS = 200, 5000
MAX_TRANSFER_BYTES = 300 * 2**20
_CONNECT_TIMEOUT_SECONDS = 10
_VERSION, _CONNECT_COMMAND, _DOMAIN_ADDRESS_TYPE = 5, 1, 3
_ADDRESS_LENGTH_BY_TYPE = {1: 4, 4: 16}
_NO_AUTHENTICATION_RESPONSE = b"\x05\x00"
_SUCCESS_RESPONSE, _FAILURE_RESPONSE = (
    b"\x05\x00\x00\x01" + bytes(6),
    b"\x05\x02\x00\x01" + bytes(6),
)

type _Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class PolicyProxy:
    """Serves one run. `errors_by_host` has the cause, which Chromium omits, of each failure."""

    def __init__(self, allowed_networks: Sequence[IPNetwork]) -> None:
        self.errors_by_host: dict[str, NetworkErrorCode] = {}
        self._allowed_networks = allowed_networks
        self._addresses_by_host: dict[str, list[str]] = {}
        self._transferred_bytes = self._open_count = self._total_count = 0

    @property
    def is_over_limit(self) -> bool:
        return (
            self._transferred_bytes > MAX_TRANSFER_BYTES
            or self._total_count > MAX_TOTAL_CONNECTIONS
        )

    async def serve_client(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._open_count += 1
        self._total_count += 1
        try:
            with suppress(OSError, EOFError, ValueError, asyncio.CancelledError):
                if self._open_count <= MAX_OPEN_CONNECTIONS and not self.is_over_limit:
                    await self._forward_connection(reader, writer)
        finally:
            self._open_count -= 1
            writer.close()

    async def _forward_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        host, port = await _read_destination(reader, writer)
        upstream = None if is_tracker_host(host) else await self._connect_upstream(host, port)
        writer.write(_SUCCESS_RESPONSE if upstream else _FAILURE_RESPONSE)
        if upstream:
            with closing(upstream[1]):
                await asyncio.gather(
                    self._copy_stream(reader, upstream[1]), self._copy_stream(upstream[0], writer)
                )

    async def _resolve_host(self, host: str) -> list[str]:
        if host not in self._addresses_by_host:
            loop = asyncio.get_running_loop()
            records = await loop.getaddrinfo(host, None, type=socket.SOCK_STREAM)
            self._addresses_by_host[host] = list(dict.fromkeys(str(row[4][0]) for row in records))
        return self._addresses_by_host[host]

    async def _connect_upstream(self, host: str, port: int) -> _Streams | None:
        try:
            addresses = await self._resolve_host(host)
        except OSError, UnicodeError:
            self.errors_by_host[host] = NetworkErrorCode.DNS
            return None
        error = NetworkErrorCode.ADDRESS_BLOCKED
        for address in addresses:
            if not is_address_allowed(address, self._allowed_networks):
                continue
            try:
                async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
                    return await asyncio.open_connection(address, port)
            except TimeoutError:
                error = NetworkErrorCode.CONNECT_TIMEOUT
            except ConnectionError:
                error = NetworkErrorCode.CONNECTION_REFUSED
            except OSError:
                if error is NetworkErrorCode.ADDRESS_BLOCKED:
                    error = NetworkErrorCode.NO_ROUTE
        self.errors_by_host[host] = error
        return None

    async def _copy_stream(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with closing(writer), suppress(OSError):
            while not self.is_over_limit and (chunk := await reader.read(2**18)):
                self._transferred_bytes += len(chunk)
                writer.write(chunk)
                await writer.drain()


async def _read_destination(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> tuple[str, int]:
    _version, method_count = await reader.readexactly(2)
    await reader.readexactly(method_count)
    writer.write(_NO_AUTHENTICATION_RESPONSE)
    version, command, _reserved, address_type = await reader.readexactly(4)
    if (version, command) != (_VERSION, _CONNECT_COMMAND):
        raise ValueError(f"unsupported SOCKS version={version} or command={command}")
    if address_type == _DOMAIN_ADDRESS_TYPE:
        host = (await reader.readexactly((await reader.readexactly(1))[0])).decode("ascii")
    else:
        length = _ADDRESS_LENGTH_BY_TYPE.get(address_type, 0)
        host = str(ip_address(await reader.readexactly(length)))
    (port,) = struct.unpack("!H", await reader.readexactly(2))
    return host, port
