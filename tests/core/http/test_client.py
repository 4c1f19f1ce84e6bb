"""The HTTP client, against loopback servers."""

import gzip
import socket
import ssl
import time

import pytest
import trustme
from flask import Flask, Response, redirect, request

from app.core.http import client
from app.core.http.errors import PermanentError, RateLimitedError, TransientError, UnauthorizedError
from tests.support.servers import find_free_port


@pytest.fixture
def service():
    service = Flask("service")
    service.received_headers = []
    service.before_request(lambda: service.received_headers.append(request.headers))
    service.get("/")(lambda: ("hello", {"Set-Cookie": "session=abc"}))
    return service


def test_it_rejects_a_private_address_before_connecting(service, serve, configure):
    url = serve(service)
    configure(LOJAVIVA_ALLOWED_NETWORKS="")
    for target in (url, url.replace("127.0.0.1", "localhost")):
        with pytest.raises(UnauthorizedError, match="address_refused"):
            client.send_request("GET", target)
    assert service.received_headers == []


def test_it_connects_to_the_address_that_passed_the_policy(service, serve, configure, monkeypatch):
    port = serve(service).rpartition(":")[2]
    configure(LOJAVIVA_ALLOWED_NETWORKS="127.0.0.1/32")
    addresses, resolve = iter(["127.0.0.1", "127.0.0.2"]), socket.getaddrinfo

    def resolve_next_address(host, *args, **kwargs):
        return resolve(next(addresses) if host == "shop.example" else host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_next_address)
    assert client.send_request("GET", f"http://shop.example:{port}").text == "hello"
    with pytest.raises(UnauthorizedError):
        client.send_request("GET", f"http://shop.example:{port}")


def test_it_follows_no_redirect_uses_no_proxy_and_keeps_no_cookie(service, serve, monkeypatch):
    service.get("/moved", endpoint="moved")(lambda: redirect("/"))
    url = serve(service)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{find_free_port()}")
    assert client.send_request("GET", url).ok
    assert client.send_request("GET", f"{url}/moved").status == 302
    assert [headers.get("Cookie") for headers in service.received_headers] == [None, None]


def test_it_aborts_a_slow_response_at_the_deadline(service, serve):
    def stream_slowly():
        for _ in range(200):
            time.sleep(0.05)
            yield "."

    service.get("/stream_slowly", endpoint="stream_slowly")(lambda: Response(stream_slowly()))
    with pytest.raises(TransientError, match="timeout"):
        client.send_request("GET", serve(service) + "/stream_slowly", timeout=0.3)


def test_it_caps_the_decoded_size(service, serve):
    compressed = gzip.compress(bytes(2**21)), {"Content-Encoding": "gzip"}
    service.get("/big", endpoint="big")(lambda: compressed)
    with pytest.raises(PermanentError, match="reply_too_large"):
        client.send_request("GET", serve(service) + "/big", max_bytes=2**20)


def test_it_verifies_certificates_against_the_bundle(service, serve, configure, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    url = serve(service, ssl_context=context)
    with pytest.raises(TransientError, match="tls_error"):
        client.send_request("GET", url)

    configure(LOJAVIVA_CA_BUNDLE=tmp_path / "ca.pem")
    assert client.send_request("GET", url).text == "hello"
    with pytest.raises(TransientError, match="tls_error"):
        client.send_request("GET", url.replace("127.0.0.1", "localhost"))


def test_an_error_does_not_include_the_url():
    with pytest.raises(TransientError, match=r"^connection_failed$"):
        client.send_request("GET", f"http://127.0.0.1:{find_free_port()}/a-secret")


@pytest.mark.parametrize(
    ("header", "seconds"), [("120", 120), ("Thu, 01 Jan 2015 00:00:00 GMT", 0), ("soon", None)]
)
def test_it_parses_retry_after(header, seconds):
    failure = client.HttpResponse(429, {"Retry-After": header}, b"").to_error()
    assert isinstance(failure, RateLimitedError)
    assert failure.retry_after == seconds
