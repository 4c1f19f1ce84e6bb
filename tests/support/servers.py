"""Real HTTP, SMTP and nginx servers on loopback, and helpers to wait for them."""

import shutil
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager
from email import message_from_bytes, policy
from pathlib import Path

import pytest
from aiosmtpd.controller import Controller
from werkzeug.serving import WSGIRequestHandler, make_server

NGINX_CONFIG = """
daemon off; master_process off; pid nginx.pid; error_log stderr error;
events {{ worker_connections 8192; }}
http {{
    access_log off; default_type text/html;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port} backlog=4096; root {directory}; {directives} }}
}}
"""


class QuietHandler(WSGIRequestHandler):
    def log(self, *args):
        pass


@contextmanager
def serve_wsgi_app(wsgi_app, host="127.0.0.1", port=0, ssl_context=None):
    server = make_server(
        host, port, wsgi_app, threaded=True, request_handler=QuietHandler, ssl_context=ssl_context
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"{'https' if ssl_context else 'http'}://{host}:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


@pytest.fixture
def serve():
    """`serve(wsgi_app)` starts a server for this test, and returns its base URL."""
    with ExitStack() as stack:
        yield lambda wsgi_app, **options: stack.enter_context(serve_wsgi_app(wsgi_app, **options))


def find_free_port():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        return sock.getsockname()[1]


def wait_until(condition, timeout=60):
    """Poll `condition` and return its first truthy value. `timeout` only detects hangs."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition not met within timeout={timeout}s"
        time.sleep(0.05)
    return value


class Mailbox:
    """An aiosmtpd handler that records `messages`, or rejects recipients with `rcpt_error`."""

    def __init__(self):
        self.messages = []
        self.rcpt_error = None  # such as "550 no such user"
        self.data_error = None  # the response to DATA, such as "552 quota exceeded"
        self.port = find_free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"

    async def handle_RCPT(self, server, session, envelope, address, options):
        envelope.rcpt_tos.append(address)
        return self.rcpt_error or "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if self.data_error:
            return self.data_error
        self.messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@pytest.fixture
def mailbox(configure):
    mailbox = Mailbox()
    controller = Controller(
        mailbox, "127.0.0.1", mailbox.port, server_hostname="localhost", ready_timeout=60
    )
    controller.start()
    configure(LOJAVIVA_SMTP_URL=mailbox.url)
    yield mailbox
    controller.stop()


class Nginx:
    """An nginx process that serves the files in `directory`."""

    def __init__(self):
        self._temporary_directory = tempfile.TemporaryDirectory()
        self.directory, self.port, self.process = (
            Path(self._temporary_directory.name),
            find_free_port(),
            None,
        )
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, directives=""):
        config = self.directory / "nginx.conf"
        config.write_text(
            NGINX_CONFIG.format(port=self.port, directory=self.directory, directives=directives)
        )
        executable = shutil.which("nginx") or "/usr/sbin/nginx"
        self.process = subprocess.Popen(
            [executable, "-e", "stderr", "-p", self.directory, "-c", config]
        )
        wait_until(lambda: self.process.poll() is not None or is_listening(self.port))
        assert self.process.poll() is None

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stop()
        self._temporary_directory.cleanup()


def is_listening(port):
    with socket.socket() as sock:
        return sock.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def nginx():
    with Nginx() as server:
        yield server
