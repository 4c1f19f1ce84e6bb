"""Records each request's latency. Logs name the route, since the path may contain a token."""

import time

import structlog
from flask import Flask, Response, request, request_finished, request_started

from app.accounts.permissions import callback
from app.admin.operations import latency
from app.core.api import is_api_request

_SLOW_REQUEST_SECONDS = 2
_START_TIME_KEY = "lojaviva.started"

log = structlog.get_logger()


def connect_signals(app: Flask) -> None:
    """Time the requests of `app`. Flask sends these signals before and after all request hooks."""
    request_started.connect(_start_timer, app)
    request_finished.connect(_record_duration, app)


def _start_timer(app: Flask) -> None:
    request.environ[_START_TIME_KEY] = time.perf_counter()


def _record_duration(app: Flask, response: Response) -> None:
    if request.endpoint in (None, "static") or request.blueprint == "probes":
        return
    seconds = time.perf_counter() - request.environ[_START_TIME_KEY]
    failed = response.status_code >= 500
    access = getattr(app.view_functions[request.endpoint], "access", None)
    kind = "api" if is_api_request() else "callback" if access is callback else "page"
    latency.observe_request(kind, seconds, failed)
    if failed or seconds > _SLOW_REQUEST_SECONDS:
        route = f"{request.method} {request.url_rule}"
        log.warning("request", route=route, status=response.status_code, seconds=round(seconds, 2))
