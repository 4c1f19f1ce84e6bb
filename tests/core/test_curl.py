"""Probes on libcurl, against loopback servers."""

import gzip
import socket
import ssl
import time
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
import trustme
from werkzeug import Request, Response
from werkzeug.utils import redirect

from app.core.curl import MAX_BODY_BYTES, ProbeLoop, run_probe
from app.core.http.probe_types import NetworkErrorCode, ProbeRequest
from tests.support.servers import find_free_port


def probe_url(url, **options):
    return (yield ProbeRequest(url=url, **options))


def stream_slowly():
    for _ in range(100):
        yield b"x"
        time.sleep(0.05)


@Request.application
def handle_request(request):
    match request.path:
        case "/go":
            return redirect(request.args["to"], request.args.get("code", 302, type=int))
        case "/loop":
            return redirect("/loop")
        case "/cookie":
            return Response(request.cookies.get("cart", "none"), headers={"Set-Cookie": "cart=1"})
        case "/bomb":
            compressed = gzip.compress(bytes(MAX_BODY_BYTES + 1), 1)
            return Response(compressed, headers={"Content-Encoding": "gzip"})
        case "/brotli":
            return Response(b"\x0b\x03\x80Comprar\x03", headers={"Content-Encoding": "br"})
        case "/encoded":
            is_gzip = request.method == "POST"
            body = gzip.compress(b"Comprar") + b"<!-- cached -->" if is_gzip else b"Comprar"
            return Response(body, headers={"Content-Encoding": request.args["coding"]})
        case "/page":
            return Response(request.args["html"], mimetype="text/html")
        case "/stream_slowly":
            return Response(stream_slowly())
    return Response(
        f"{request.method} {request.headers.get('X-Key')} {request.get_data(True, True)}"
    )


@pytest.fixture
def url(app, serve):
    return serve(handle_request)


def test_a_reused_handle_resets_request_options(url):
    posted = run_probe(probe_url(url, method="POST", body=b"a=1", headers={"X-Key": "k"}))
    assert posted.body == b"POST k a=1"
    assert run_probe(probe_url(url, method="HEAD")).body == b""
    assert run_probe(probe_url(url)).body == b"GET None "


def test_cookies_persist_within_one_probe_only(url):
    def request_twice():
        first = yield ProbeRequest(url=f"{url}/cookie")
        second = yield ProbeRequest(url=f"{url}/cookie")
        return first.body, second.body

    assert run_probe(request_twice()) == run_probe(request_twice()) == (b"none", b"1")


def test_custom_headers_and_bodies_are_not_redirected_to_other_servers(url, serve):
    other, key = serve(handle_request), {"X-Key": "k"}
    assert run_probe(probe_url(f"{url}/go?to=/", headers=key)).body == b"GET k "
    assert run_probe(probe_url(f"{url}/go?to={other}", headers=key)).body == b"GET None "
    assert (
        run_probe(probe_url(f"{url}/go?to={other}&code=307", method="POST", body=b"x")).status
        == 307
    )


def test_the_address_policy_applies_to_redirects(url, serve, configure):
    blocked_url = serve(handle_request, host="127.0.0.2")
    configure(LOJAVIVA_ALLOWED_NETWORKS="127.0.0.1/32")
    assert run_probe(probe_url(blocked_url)).error == NetworkErrorCode.ADDRESS_BLOCKED
    assert (
        run_probe(probe_url(f"{url}/go?to={blocked_url}")).error == NetworkErrorCode.ADDRESS_BLOCKED
    )


def test_it_ignores_proxies_and_other_protocols(url, monkeypatch, tmp_path):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{find_free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert run_probe(probe_url(url)).status == 200
    (file := tmp_path / "page").write_text("private")
    assert run_probe(probe_url(file.as_uri())).error == NetworkErrorCode.INVALID_RESPONSE
    assert run_probe(probe_url(f"{url}/go?to={file.as_uri()}")).status == 302


def test_it_rejects_a_line_break_in_a_header(url):
    assert (
        run_probe(probe_url(url, headers={"X-Key": "a\r\nHost: b"})).error
        == NetworkErrorCode.INVALID_RESPONSE
    )


def test_it_decodes_brotli_and_caps_the_decoded_size(url):
    assert run_probe(probe_url(f"{url}/brotli")).body == b"Comprar"
    assert run_probe(probe_url(f"{url}/bomb")).error == NetworkErrorCode.TOO_LARGE


def test_it_classifies_network_errors(url):
    assert run_probe(probe_url(f"{url}/loop")).error == NetworkErrorCode.REDIRECT_LOOP
    assert run_probe(probe_url(f"{url}/stream_slowly"), 0.3).error == NetworkErrorCode.TIMEOUT
    assert run_probe(probe_url(url.replace("http", "https"))).error == NetworkErrorCode.TLS
    assert (
        run_probe(probe_url(f"http://127.0.0.1:{find_free_port()}")).error
        == NetworkErrorCode.CONNECTION_REFUSED
    )


def test_it_falls_back_from_ipv6_to_ipv4(url):
    # libcurl gives `localhost` both ::1 and 127.0.0.1, and only the second listens.
    assert run_probe(probe_url(url.replace("127.0.0.1", "localhost"))).status == 200


def test_a_hung_probe_does_not_block_others(url):
    loop = ProbeLoop()
    with socket.create_server(("127.0.0.1", 0)) as unresponsive:
        loop.start_probe(
            probe_url(f"http://127.0.0.1:{unresponsive.getsockname()[1]}"), 60, "unresponsive"
        )
        loop.start_probe(probe_url(url), 60, "healthy")
        while not (completed_tasks := loop.poll(1)):
            pass
        assert [task.owner for task in completed_tasks] == ["healthy"]
        loop.cancel_all()


def test_it_classifies_certificate_errors(app, serve, configure, tmp_path):
    root = trustme.CA()
    root.cert_pem.write_to_path(tmp_path / "ca.pem")
    configure(LOJAVIVA_CA_BUNDLE=tmp_path / "ca.pem")

    def serve_with_certificate(certificate):
        pems = [certificate.private_key_pem, certificate.cert_chain_pems[0]]
        (tmp_path / "site.pem").write_bytes(b"".join(pem.bytes() for pem in pems))
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / "site.pem")
        return serve(handle_request, ssl_context=context)

    past = datetime(2020, 1, 2, tzinfo=UTC)
    expired = serve_with_certificate(root.issue_cert("127.0.0.1", not_after=past))
    partial = serve_with_certificate(root.create_child_ca().issue_cert("127.0.0.1"))
    assert run_probe(probe_url(expired, inspect_certificate=True)).certificate_expires_at == past
    assert run_probe(probe_url(partial, inspect_certificate=True)).certificate_expires_at
    assert run_probe(probe_url(expired)).error == NetworkErrorCode.CERTIFICATE_EXPIRED
    assert run_probe(probe_url(partial)).error == NetworkErrorCode.CERTIFICATE_INCOMPLETE
    misnamed = serve_with_certificate(root.issue_cert("other.example"))
    assert run_probe(probe_url(misnamed)).error == NetworkErrorCode.CERTIFICATE_WRONG_HOST
    assert run_probe(probe_url(serve_with_certificate(root.issue_cert("127.0.0.1")))).status == 200


@pytest.mark.filterwarnings("error::ResourceWarning")
def test_it_leaves_no_socket_to_the_garbage_collector(url, monkeypatch):
    warnings = []
    monkeypatch.setattr("sys.unraisablehook", lambda report: warnings.append(str(report.exc_value)))
    assert run_probe(probe_url(url)).status == 200
    assert not warnings


@pytest.mark.parametrize("coding", ["UTF-8", "none", "text/html; charset=utf-8"])
def test_an_unknown_content_encoding_is_ignored(url, coding):
    assert run_probe(probe_url(f"{url}/encoded?{urlencode({'coding': coding})}")).body == b"Comprar"
    assert run_probe(probe_url(f"{url}/brotli")).body == b"Comprar"


def test_gzip_may_have_trailing_bytes_but_must_be_gzip(url):
    gzip_url = f"{url}/encoded?coding=gzip"
    assert run_probe(probe_url(gzip_url, method="POST", body=b"1")).body == b"Comprar"
    assert run_probe(probe_url(gzip_url)).error is NetworkErrorCode.INVALID_RESPONSE


@pytest.mark.parametrize(
    ("html", "is_followed"),
    [
        ('<meta http-equiv="refresh" content="0; url=/next">', True),
        ("""<META CONTENT="3;URL='next'" HTTP-EQUIV=Refresh>""", True),
        ('<meta http-equiv="refresh" content="0">', False),
        ('<meta http-equiv="refresh" content="900; url=/next">', False),
        ('<meta http-equiv="refresh" content="0; url=file:///next">', False),
        ('<meta http-equiv="refresh" content="0; url=/next?challenge=1">', False),
        ('<noscript><meta http-equiv="refresh" content="0; url=/next"></noscript>', False),
        ('<!-- <meta http-equiv="refresh" content="0; url=/next"> -->', False),
    ],
)
def test_a_meta_refresh_is_a_redirect(url, html, is_followed):
    page_url = f"{url}/page?{urlencode({'html': html})}"
    assert run_probe(probe_url(page_url)).url == (f"{url}/next" if is_followed else page_url)


@pytest.mark.parametrize(("html", "expected"), [(b"<p>a</html>", b"<p>a</html>"), (b"<p>a", b"")])
def test_a_complete_page_needs_no_gzip_trailer(app, serve, html, expected):
    response = Response(gzip.compress(html)[:-8], headers={"Content-Encoding": "gzip"})
    assert run_probe(probe_url(serve(response))).body == expected
