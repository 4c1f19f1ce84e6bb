"""Request body limits, security and cache headers, and cookie and proxy configuration."""

from datetime import timedelta
from typing import Any, NoReturn

from flask import Flask, Response, abort, request
from flask_babel import gettext as _
from htmx_flask.requests import HtmxAwareRequest
from pydantic import Field
from werkzeug.middleware.proxy_fix import ProxyFix

from app.core import lazy_json
from app.core.api import is_api_request
from app.core.errors import ServiceError
from app.core.json_limits import check_json_limits
from app.core.settings import SettingsSection, get_settings, load_settings

MAX_BODY_BYTES = 8 * 2**20  # a view that takes uploads sets its own limit
SESSION_LIFETIME = timedelta(days=30)

SECURITY_HEADERS = {
    # `form-action` also applies to redirects, so a form that leads to another origin uses htmx.
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data:; object-src 'none'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Permissions-Policy": "camera=(), geolocation=(), microphone=()",
    "Referrer-Policy": "same-origin",  # some URLs contain a token
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class InvalidBodyError(ServiceError):
    status = 400


class LimitedRequest(HtmxAwareRequest):
    """A request that checks a JSON body's limits before parsing it.

    For a large API body, `get_json` decodes only the top level, and the schemas decode the rest.
    """

    def get_json(self, force: bool = False, silent: bool = False, cache: bool = True) -> Any:
        body = self.get_data() if force or self.is_json else b""
        is_large = lazy_json.is_large_body(body)
        if is_large and not is_api_request():  # a form or a webhook would decode all of it
            abort(413)
        if error_message := check_json_limits(body):
            if silent:
                return None
            raise InvalidBodyError(error_message)
        if silent:
            return super().get_json(force, silent, cache)
        try:
            value = (
                lazy_json.decode_body(body) if is_large else super().get_json(force, silent, cache)
            )
        except ValueError as error:
            self.on_json_loading_failed(error)
        # A JSON `null` would otherwise validate as an empty object.
        return self.on_json_loading_failed(None) if value is None else value

    def on_json_loading_failed(self, error: ValueError | None) -> NoReturn:
        # A body without Content-Length is silently truncated at the limit.
        if len(self.get_data()) == self.max_content_length:
            abort(413)
        raise InvalidBodyError(_("The body must be valid JSON, sent as application/json."))


def _init_request_limits(app: Flask) -> None:
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
    app.request_class = LimitedRequest


class ProxySettings(SettingsSection):
    # The number of proxies that append to X-Forwarded-For. The default is 1 if `base_url` is HTTPS,
    # because the app never terminates TLS, and otherwise 0.
    trusted_proxies: int | None = Field(None, ge=0, le=10)


def init_app(app: Flask) -> None:
    _init_request_limits(app)
    app.config.update(
        SESSION_COOKIE_NAME="__Host-lojaviva" if _is_behind_tls() else "lojaviva",
        SESSION_COOKIE_SECURE=_is_behind_tls(),
        SESSION_COOKIE_SAMESITE="Lax",
        PERMANENT_SESSION_LIFETIME=SESSION_LIFETIME,
        # Otherwise a slow polling response would overwrite a newer session cookie.
        SESSION_REFRESH_EACH_REQUEST=False,
    )
    proxies = load_settings(ProxySettings).trusted_proxies
    hops = int(_is_behind_tls()) if proxies is None else proxies
    app.wsgi_app = ProxyFix(app.wsgi_app, x_for=hops, x_proto=min(hops, 1))  # type: ignore[method-assign]
    app.after_request(_add_security_headers)


def _is_behind_tls() -> bool:
    return get_settings().base_url.startswith("https:")


def _add_security_headers(response: Response) -> Response:
    for name, value in SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
    if _is_behind_tls():
        response.headers["Strict-Transport-Security"] = "max-age=31536000"
    if request.endpoint == "static" and response.status_code < 400:
        is_versioned = "v" in request.args
        max_age = "31536000, immutable" if is_versioned else "86400"
        response.headers["Cache-Control"] = f"public, max-age={max_age}"
    elif not response.cache_control.private:  # a view may let the browser alone cache a response
        response.headers["Cache-Control"] = "no-store"
        response.vary.update(["HX-Request", "HX-History-Restore-Request"])
    return response
