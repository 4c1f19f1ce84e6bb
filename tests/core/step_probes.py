"""Probes for `test_step_pool.py`. The pool's workers import this module, so it stays small."""

import os

from app.core.html import parse_response
from app.core.http.probe_types import ProbeRequest


def read_headings(*urls):
    """Return each page's heading and the process that ended the probe."""
    headings = []
    for url in urls:
        headings.append(parse_response((yield ProbeRequest(url=url))).css_first("h1").text())
    return headings, os.getpid()


def search_body(url):
    return len((yield ProbeRequest(url=url)).body), os.getpid()


def read_process_specific_url(url):
    response = yield ProbeRequest(url=f"{url}?pid={os.getpid()}")
    parse_response(response)
    return response.url, os.getpid()


def raise_after_parsing(url):
    parse_response((yield ProbeRequest(url=url)))
    raise KeyError("missing_field")
