"""The web server under slow clients, and the proxy's body limit."""

import re
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest
import requests

from app.core.web_security import MAX_BODY_BYTES
from app.platforms.spreadsheets.limits import MAX_UPLOAD_BYTES, MEGABYTE
from tests.support.servers import find_free_port, wait_until
from tests.support.translations import PROJECT_ROOT

SERVER_SCRIPT = """
import sys
from flask import Flask, request
from jobs import slow_clients, web

app = Flask("echo")
app.post("/")(lambda: str(len(request.get_data())))
app.get("/large", endpoint="large")(lambda: b"x" * 2**23)
web.start_uptime_recorder = lambda app: None
slow_clients.HEADER_TIMEOUT_SECONDS = 4
web.WebServer(app, "127.0.0.1", int(sys.argv[1])).run()
"""
POST_HEADER = b"POST / HTTP/1.1\r\nHost: a\r\n"


@pytest.fixture(scope="module")
def port(flask_app):
    port = find_free_port()

    def is_listening():
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", port)) == 0

    command = ["env", "LOJAVIVA_WEB_PROCESSES=1", sys.executable, "-c", SERVER_SCRIPT, str(port)]
    with subprocess.Popen(command, cwd=PROJECT_ROOT) as process:
        try:
            wait_until(is_listening, 60)
            assert post_body(port, b"") == "0"
            yield port
        finally:
            process.terminate()


def post_body(port, body):
    return requests.post(f"http://127.0.0.1:{port}/", data=body, timeout=15).text


def open_connection(port, data):
    connection = socket.create_connection(("127.0.0.1", port), timeout=15)
    connection.sendall(data)
    return connection


@pytest.mark.parametrize(
    ("data", "connection_count"),
    [
        (POST_HEADER, 40),
        (POST_HEADER + b"Content-Length: 100\r\n\r\nx", 40),
        (POST_HEADER + b"Transfer-Encoding: chunked\r\n\r\n1\r\nx\r\n", 40),
        (POST_HEADER + b"Content-Length: 100000000\r\n\r\nx", 40),
        (POST_HEADER + b"Connection: close\r\n\r\n", 40),
        (b"GET /large HTTP/1.1\r\nHost: a\r\n\r\n", 10),
    ],
    ids=["header", "body", "chunked", "upload", "never-closes", "never-reads"],
)
def test_slow_clients_block_no_other_request(port, data, connection_count):
    with ExitStack() as stack:
        for _ in range(connection_count):
            stack.enter_context(open_connection(port, data))
        assert [post_body(port, b"abc"), post_body(port, b"abcd")] == ["3", "4"]


def test_incomplete_header_is_disconnected_but_slow_body_is_served(port):
    with (
        open_connection(port, POST_HEADER + b"Content-Length: 2\r\n\r\nx") as slow_body,
        open_connection(port, POST_HEADER) as slow_header,
    ):
        assert slow_header.recv(100) == b""
        slow_body.sendall(b"y")
        assert slow_body.recv(100).startswith(b"HTTP/1.1 200")


def test_truncated_body_is_rejected(port):
    with open_connection(port, POST_HEADER + b"Content-Length: 2\r\n\r\nx") as connection:
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize("size", [300_000, MAX_BODY_BYTES + 200_000])
def test_body_arrives_whole_with_or_without_a_length(port, size):
    assert post_body(port, b"x" * size) == post_body(port, iter([b"x" * size])) == str(size)


def test_proxy_accepts_the_largest_upload():
    config = (PROJECT_ROOT / "deploy/nginx.conf").read_text()
    limit_bytes = int(re.search(r"client_max_body_size (\d+)m;", config)[1]) * 2**20
    assert limit_bytes > MAX_UPLOAD_BYTES + MEGABYTE
