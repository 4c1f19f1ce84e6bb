"""Parses untrusted HTML with bounded CPU time and memory.

Parse cost is quadratic in a page's depth, attribute count or misnested tags. Counting tags cannot
predict it and a parse cannot be interrupted, so only a process with resource limits may parse a
page that is new. Checks move to one (see `curl/step_pool.py`); other callers have a subprocess
parse the page first.
"""

import atexit
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from contextvars import ContextVar
from enum import Enum, auto

from selectolax.lexbor import LexborHTMLParser
from w3lib.encoding import html_to_unicode

from app.core import html_parser_process
from app.core.http.probe_types import ProbeResponse

_MAX_UNCHECKED_BYTES = 4000

_parser_process_lock = threading.Lock()
# By the parent's process id, since a forked child must not use the one that it inherits.
_parser_processes: dict[int, subprocess.Popen[bytes]] = {}


class HtmlTooComplexError(ValueError):
    """Parsing the page exceeded the CPU or memory limit."""


class ParseDeferred(BaseException):
    """Unwinds a probe that must move to a worker process. `except Exception` does not catch it."""


class ParseMode(Enum):
    """What `parse_html` does with a page of more than `_MAX_UNCHECKED_BYTES`."""

    CHECKED = auto()  # has a subprocess parse it first
    DEFERRED = auto()  # raises `ParseDeferred`: the caller is on the event loop
    DIRECT = auto()  # parses it: this process has resource limits


_parse_mode = ContextVar("parse_mode", default=ParseMode.CHECKED)


def set_parse_mode(mode: ParseMode) -> ParseMode:
    """Set this thread's mode, and return the previous one."""
    previous_mode = _parse_mode.get()
    _parse_mode.set(mode)
    return previous_mode


def leave_event_loop(html: bytes | str) -> None:
    """Move the calling probe to a worker process if parsing `html` would. Call it before work that
    the move would repeat.
    """
    if len(html) > _MAX_UNCHECKED_BYTES and _parse_mode.get() is ParseMode.DEFERRED:
        raise ParseDeferred


def parse_response(response: ProbeResponse) -> LexborHTMLParser:
    """Return the tree of `response`, which all callers share and none may modify."""
    if response.tree is None:
        leave_event_loop(response.body)
        _, html = html_to_unicode(response.headers.get("content-type"), response.body)
        response.tree = parse_html(html)
    return response.tree


def detach_tree(response: ProbeResponse) -> LexborHTMLParser:
    """Return the tree of `response` for the caller to modify. Later callers get a new parse."""
    tree, response.tree = parse_response(response), None
    return tree


def parse_html(html: str) -> LexborHTMLParser:
    page = html.encode(errors="replace")
    leave_event_loop(page)
    if len(page) > _MAX_UNCHECKED_BYTES and _parse_mode.get() is ParseMode.CHECKED:
        with _parser_process_lock:
            _check_parse_cost(page)
    return LexborHTMLParser(page)


def _check_parse_cost(page: bytes) -> None:
    process, result = _get_parser_process(), b""
    assert process.stdin and process.stdout
    try:
        with suppress(BrokenPipeError):
            process.stdin.writelines((b"%d\n" % len(page), page))
            process.stdin.flush()
            result = process.stdout.read(1)
    finally:
        # Also after a job timeout, which would leave an unread result in the pipe.
        if result != html_parser_process.RESULT_OK:
            _stop_parser_process()
    if result == html_parser_process.RESULT_LIMIT_EXCEEDED or process.returncode in (
        -signal.SIGPROF,
        -signal.SIGSEGV,
    ):
        raise HtmlTooComplexError
    if not result:
        raise ChildProcessError(f"HTML parser process exited with returncode={process.returncode}")


def _get_parser_process() -> subprocess.Popen[bytes]:
    """Return this process's parser subprocess, which exits when its stdin closes."""
    if os.getpid() not in _parser_processes:
        command = [sys.executable, "-P", html_parser_process.__file__]
        _parser_processes[os.getpid()] = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
    return _parser_processes[os.getpid()]


@atexit.register
def _stop_parser_process() -> None:
    if process := _parser_processes.pop(os.getpid(), None):
        process.kill()
        process.communicate()
