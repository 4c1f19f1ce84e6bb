"""Serves the rq-dashboard package to operators, with access control, CSRF and CSP."""

import json
import re
import secrets
from collections.abc import Callable
from functools import wraps
from typing import Any

from flask import Flask, Response, abort, current_app, request
from flask.typing import ResponseReturnValue, RouteCallable
from flask_wtf.csrf import generate_csrf
from rq import Worker
from rq.exceptions import InvalidJobOperation, NoSuchJobError
from rq.serializers import JSONSerializer
from rq_dashboard import web

from app.accounts.models import StaffRole
from app.accounts.permissions import require_staff
from app.core.work.queue import get_redis

_INLINE_SCRIPT = '<script type="text/javascript">'
# The dashboard compiles templates in the browser and uses `style` attributes.
_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; script-src 'self' 'nonce-{nonce}' 'unsafe-eval'; "
    "style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'self'"
)
# The dashboard does not validate URL parameters, and writes some into a script unescaped.
_ARGUMENT_PATTERNS = {
    "instance_number": "0",
    "queue_name": r"[\w-]+",
    "job_id": r"[\w-]+",
    "registry_name": "queued|scheduled|deferred|started|finished|failed|canceled",
    "order": "asc|dsc",
    "page": "[1-9][0-9]{0,5}",
    "per_page": "[1-9][0-9]{0,2}",
}


class _JsonWorker(Worker):
    """Forces JSON: the dashboard's worker list ignores `serializer` and would unpickle jobs."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs["serializer"] = JSONSerializer
        super().__init__(*args, **kwargs)


def register_dashboard(app: Flask) -> None:
    """Mount the dashboard at `/admin/rq`."""
    web.config.serializer = JSONSerializer
    web.Worker = _JsonWorker
    app.config["RQ_DASHBOARD_REDIS_URL"] = ("Redis",)  # used only as a label
    app.register_blueprint(web.blueprint, url_prefix="/admin/rq")
    blueprint_name = web.blueprint.name
    # The package's hook opens a Redis connection per request. The key must go too: APIFlask's
    # OpenAPI generator assumes that every blueprint listed there is an `APIBlueprint`.
    del app.before_request_funcs[blueprint_name]
    app.after_request_funcs[blueprint_name].append(_add_script_nonce)
    for endpoint, view in app.view_functions.items():
        if endpoint.startswith(f"{blueprint_name}."):
            app.view_functions[endpoint] = _protect_view(app.ensure_sync(view))


def _protect_view(view: Callable[..., ResponseReturnValue]) -> RouteCallable:
    """Wrap `view` with the operator access rule and URL parameter validation."""

    @require_staff(StaffRole.OPERATOR)
    @wraps(view)
    def call_view(**arguments: object) -> ResponseReturnValue:
        for name, pattern in _ARGUMENT_PATTERNS.items():
            if arguments.get(name) is not None and not re.fullmatch(pattern, str(arguments[name])):
                abort(404)
        # The package also accepts GET here, which would bypass CSRF protection.
        if view is web.requeue_all and request.method != "POST":
            abort(405)
        current_app.redis_conn = get_redis()  # type: ignore[attr-defined]
        try:
            return view(**arguments)
        except NoSuchJobError, InvalidJobOperation:
            abort(404)

    return call_view


def _add_script_nonce(response: Response) -> Response:
    """Allow the page's inline script by a CSP nonce, and make it send the CSRF token."""
    if response.status_code == 200 and response.mimetype == "text/html":
        nonce, headers = secrets.token_urlsafe(), json.dumps({"X-CSRFToken": generate_csrf()})
        script_prefix = f'<script nonce="{nonce}">$.ajaxSetup({{headers: {headers}}});'
        page = response.get_data(as_text=True).replace(_INLINE_SCRIPT, script_prefix, 1)
        response.set_data(page.replace("/static/favicon.ico", "/static/logo.svg", 1))
        response.headers["Content-Security-Policy"] = _CONTENT_SECURITY_POLICY.format(nonce=nonce)
    return response
