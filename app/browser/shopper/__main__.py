"""The sandbox's entry point. Its standard streams are one socket to the worker."""

import os
import socket
import sys
from typing import NoReturn

import msgspec

from app.browser.shopper.attempts import run_attempts
from app.browser.shopper.chromium import (
    BrowserError,
    Chromium,
    Driver,
    build_proxy_arguments,
    install_certificates,
)
from app.browser.shopper.protocol import (
    RunAborted,
    RunCompleted,
    RunEvent,
    RunRequest,
    SavedPath,
    truncate_text,
)


def run_process(executable: str) -> NoReturn:
    control = socket.socket(fileno=os.dup(0))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        proxy_port = listener.getsockname()[1]
        socket.send_fds(control, [b"\n"], [listener.fileno()])
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in range(3):
        os.dup2(null_descriptor, descriptor)

    def send_event(event: RunEvent) -> None:
        control.sendall(msgspec.json.encode(event) + b"\n")

    request = msgspec.json.decode(control.makefile("rb").readline(), type=RunRequest | None)
    try:
        driver, arguments = Driver(), build_proxy_arguments(proxy_port)

        def launch_browser() -> Chromium:
            return Chromium(driver, driver.launch_browser(executable, arguments))

        if request:
            install_certificates(request.ca_certificates)
            arguments.append(f"--user-agent={request.user_agent_token}")  # of pop-ups
            send_event(RunCompleted(run_attempts(request, launch_browser, send_event)))
        else:
            browser = launch_browser()
            browser.send_command("Runtime.evaluate", {"expression": "1"}, browser.open_page())
            send_event(RunCompleted(SavedPath()))
    except Exception as error:
        prefix = "" if isinstance(error, BrowserError) else f"{type(error).__name__}: "
        send_event(RunAborted(truncate_text(prefix + str(error).partition("\n")[0])))
    control.recv(1)  # the worker reads the CPU time, then kills the sandbox
    os._exit(0)


if __name__ == "__main__":
    run_process(sys.argv[1])
