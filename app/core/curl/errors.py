"""Maps libcurl errors to `NetworkErrorCode`."""

import errno
import socket
from collections.abc import Sequence
from typing import Any

import pycurl

from app.core.http.probe_types import NetworkErrorCode

_ERROR_BY_CURL_CODE = {
    pycurl.E_COULDNT_RESOLVE_HOST: NetworkErrorCode.DNS,
    pycurl.E_SSL_CONNECT_ERROR: NetworkErrorCode.TLS,
    pycurl.E_GOT_NOTHING: NetworkErrorCode.CONNECTION_LOST,
    pycurl.E_SEND_ERROR: NetworkErrorCode.CONNECTION_LOST,
    pycurl.E_RECV_ERROR: NetworkErrorCode.CONNECTION_LOST,
    pycurl.E_PARTIAL_FILE: NetworkErrorCode.CONNECTION_LOST,
    pycurl.E_WRITE_ERROR: NetworkErrorCode.TOO_LARGE,
}
# OpenSSL's X509_V_ERR values. The host name is verified last, so a failure with a valid chain (0 or
# 1) is a host mismatch.
_ERROR_BY_VERIFY_RESULT = {
    0: NetworkErrorCode.CERTIFICATE_WRONG_HOST,
    1: NetworkErrorCode.CERTIFICATE_WRONG_HOST,
    10: NetworkErrorCode.CERTIFICATE_EXPIRED,
    20: NetworkErrorCode.CERTIFICATE_INCOMPLETE,
    21: NetworkErrorCode.CERTIFICATE_INCOMPLETE,
    62: NetworkErrorCode.CERTIFICATE_WRONG_HOST,
}


def classify_curl_error(
    handle: pycurl.Curl, code: int, attempted_addresses: Sequence[Any], has_blocked_address: bool
) -> NetworkErrorCode:
    """Return the error code for the libcurl error `code` of `handle`.

    `attempted_addresses` passed the address policy; `has_blocked_address` is true if any did not.
    """
    if code == pycurl.E_PEER_FAILED_VERIFICATION:
        result = handle.getinfo(pycurl.SSL_VERIFYRESULT)
        return _ERROR_BY_VERIFY_RESULT.get(result, NetworkErrorCode.CERTIFICATE_UNTRUSTED)
    if code == pycurl.E_OPERATION_TIMEDOUT:
        if not attempted_addresses:
            return NetworkErrorCode.DNS
        connected = handle.getinfo(pycurl.CONNECT_TIME)
        return NetworkErrorCode.TIMEOUT if connected else NetworkErrorCode.CONNECT_TIMEOUT
    if code != pycurl.E_COULDNT_CONNECT:
        return _ERROR_BY_CURL_CODE.get(code, NetworkErrorCode.INVALID_RESPONSE)
    if has_blocked_address and not attempted_addresses:
        return NetworkErrorCode.ADDRESS_BLOCKED
    return _classify_connect_error(handle.getinfo(pycurl.OS_ERRNO), attempted_addresses)


def _classify_connect_error(os_error: int, attempted_addresses: Sequence[Any]) -> NetworkErrorCode:
    if os_error in (errno.EHOSTUNREACH, errno.ETIMEDOUT):
        return NetworkErrorCode.CONNECT_TIMEOUT
    # libcurl reports only the last error, so a missing local IPv6 route must not hide an IPv4
    # server that is down.
    if os_error == errno.ECONNREFUSED or any(map(_has_route, attempted_addresses)):
        return NetworkErrorCode.CONNECTION_REFUSED
    return NetworkErrorCode.NO_ROUTE


def _has_route(address: Any) -> bool:
    """Return whether `address` is routable. Connecting a UDP socket sends no packet."""
    try:
        with socket.socket(address.family, socket.SOCK_DGRAM) as sock:
            sock.connect(address.addr)
    except OSError:
        return False
    return True
