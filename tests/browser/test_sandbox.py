"""The isolation of a run, against this test's own loopback servers."""

import dataclasses
import multiprocessing
import os
import select
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import trustme

from app.browser.availability import build_sandbox_options, check_browser_availability
from app.browser.check import BrowserCheck, run_check
from app.browser.evaluation import BrowserState
from app.browser.sandbox import build_sandbox_command, run_shopper
from app.browser.shopper.protocol import Step
from app.core.paths import TEMPLATES_DIRECTORY
from tests.browser.helpers import call_in_thread
from tests.support.servers import wait_until

PAGE_SCRIPT = """<script>
const other = "http://127.0.0.2:%(port)d/";
fetch(other); new Image().src = other; new WebSocket(other.replace("http", "ws"));
fetch("/redirect"); new WebSocket(`ws://${location.host}/socket`);
fetch("file:///etc/fonts/fonts.conf").then(() => fetch("/read-file"));
new Worker(URL.createObjectURL(new Blob([`fetch("${other}");
  fetch("${location.origin}/?wc-ajax=checkout", {method: "POST"});
  new WebSocket("ws://${location.host}/socket"); fetch("${location.origin}/from-worker");`])));
const peer = new RTCPeerConnection({iceServers: [{urls: "stun:127.0.0.1:%(udp_port)d"}]});
peer.createDataChannel("x"); peer.setLocalDescription();
fetch("/wp-json/wc/store/v1/checkout"); fetch("/g/collect?v=2");
new Image().src = "/index.php?route=checkout/confirm";
</script><iframe src="http://127.0.0.2:%(port)d/"></iframe>"""


def run_in_sandbox(source, **changes):
    options = dataclasses.replace(build_sandbox_options(60), **changes)
    command = build_sandbox_command(options, [sys.executable, "-c", source])
    return subprocess.run(command, capture_output=True, text=True, env={"PATH": os.defpath})


def list_running(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            running += [process] if process.status() != psutil.STATUS_ZOMBIE else []
    return running


def find_renderers(processes):
    return [process for process in processes if "--type=renderer" in " ".join(process.cmdline())]


def test_page_reaches_only_allowed_addresses_and_sends_no_order_request(shop):
    with (
        socket.create_server(("127.0.0.2", 0)) as listener,
        socket.socket(type=socket.SOCK_DGRAM) as udp_socket,
    ):
        udp_socket.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        shop.home_html = PAGE_SCRIPT % {"port": port, "udp_port": udp_socket.getsockname()[1]}
        shop.responses_by_path["/redirect"] = ("", 302, {"Location": f"http://127.0.0.2:{port}/"})
        check = BrowserCheck(shop.url, BrowserState(), signature_headers={"Signature": "sig1"})
        result, report = call_in_thread(run_check, check)
        assert select.select([listener, udp_socket], [], [], 0)[0] == []

    assert report.errors_by_host == {"127.0.0.2": "address_refused"}
    assert {"/from-worker", "/redirect"} <= set(shop.paths)
    assert not [path for path in shop.paths if "checkout" in path or "collect" in path]
    # The same run passes an age gate, a sold-out product and a sold-out size, and does not pay.
    assert result.reason.name == "browser_can_buy"
    assert result.detail["steps"] == list(Step)
    assert result.detail["payments"] == ["Pix", "Boleto"]
    assert not {"/concluir", "/sair", "/socket", "/read-file"} & set(shop.paths)
    home_headers = shop.requests[0][1]
    assert "Lojaviva" in home_headers["User-Agent"]
    assert home_headers["Signature"] == "sig1"


def test_https_shop_needs_its_authority_in_the_ca_bundle(shop, serve, configure, tmp_path):
    authority, other_authority = trustme.CA(), trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    configure(LOJAVIVA_CA_BUNDLE=str(tmp_path / "ca.pem"))

    def serve_shop(issuer, host):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        issuer.issue_cert(host).configure_cert(context)
        return serve(shop.app, ssl_context=context)

    untrusted_urls = serve_shop(other_authority, "127.0.0.1"), serve_shop(authority, "shop.example")
    shop.has_age_prompt = False
    shop.home_html = "".join(f"<script src={url}/untrusted.js></script>" for url in untrusted_urls)
    check = BrowserCheck(serve_shop(authority, "127.0.0.1"), BrowserState())
    assert call_in_thread(run_check, check)[0].reason.name == "browser_can_buy"
    assert "/untrusted.js" not in shop.paths


def test_sandbox_hides_application_directories_under_usr():
    hidden_directory = Path("/usr/lib/locale")
    completed = run_in_sandbox(
        "import os\n"
        "print(*map(os.path.exists, ['/usr/src', '/usr/local/etc', '/usr/share/doc']),"
        f" os.listdir('{hidden_directory}'), os.listdir('/lib/{hidden_directory.name}'))",
        hidden_directories=[hidden_directory],
    )
    assert completed.stdout.split() == [*["False"] * 3, "[]", "[]"], completed.stderr


def test_sandbox_has_no_route_files_or_privileges(tmp_path):
    (tmp_path / "key").write_text("secret")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        completed = run_in_sandbox(
            "import os, socket\n"
            f"print(os.getuid() != 0, socket.socket().connect_ex({listener.getsockname()}) != 0,"
            f" os.path.exists('{tmp_path}/key'), os.path.exists('{TEMPLATES_DIRECTORY}'),"
            " os.access('/', os.W_OK), os.access('/dev/shm', os.W_OK))"
        )
    assert completed.stdout.split() == ["True", "True", *["False"] * 4], completed.stderr


def test_disk_limit():
    completed = run_in_sandbox("open('/tmp/f', 'wb').write(bytes(2**21))", max_disk_bytes=2**20)
    assert "No space left" in completed.stderr


@pytest.mark.parametrize("limit", ["timeout_seconds", "max_memory_bytes", "max_process_count"])
def test_run_over_a_limit_is_aborted(limit, monkeypatch):
    monkeypatch.setattr("app.browser.sandbox._POLL_SECONDS", 0.05)
    report = call_in_thread(
        run_shopper, None, dataclasses.replace(build_sandbox_options(60), **{limit: 0})
    )
    assert (report.path, report.error) == (None, f"exceeded {limit}=0")


def test_killed_worker_leaves_no_process(serve):
    has_request, has_ended = threading.Event(), threading.Event()

    def serve_slow_page(environ, start_response):
        has_request.set()
        has_ended.wait(60)
        start_response("200 OK", [])
        return []

    check = BrowserCheck(serve(serve_slow_page), BrowserState())
    worker = multiprocessing.get_context("fork").Process(target=run_check, args=(check,))
    worker.start()
    try:
        assert has_request.wait(60)
        processes = psutil.Process(worker.pid).children(recursive=True)
        renderer = find_renderers(processes)[0]
        assert renderer.uids().effective != 0
        assert "--no-sandbox" not in " ".join(renderer.cmdline())
        # Chromium's own sandbox adds a PID namespace inside that of bubblewrap.
        with open(f"/proc/{renderer.pid}/status") as file:  # noqa: PTH123
            status = dict(line.split(":", 1) for line in file)
        assert len(status["NSpid"].split()) > 2
        assert status["Seccomp"].strip() == "2"
        shopper = next(process for process in processes if process.name().startswith("python"))
        assert set(shopper.environ()) <= {"PATH", "HOME", "LANG", "PWD"}
        renderer.suspend()
    finally:
        worker.kill()
        worker.join()
        has_ended.set()
    wait_until(lambda: not list_running(processes))


@pytest.mark.parametrize(
    ("executable", "expected"),
    [("/missing/chromium", "was not found"), ("/bin/false", "cannot run in its sandbox")],
)
def test_unusable_browser_is_explained(configure, executable, expected):
    configure(LOJAVIVA_BROWSER_EXECUTABLE=executable)
    availability = call_in_thread(check_browser_availability)
    assert not availability.is_usable
    assert expected in availability.problem
