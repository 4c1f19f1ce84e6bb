"""Renders errors as JSON for the API, plain text for htmx, and an HTML page otherwise."""

from collections.abc import Iterator
from itertools import islice
from math import ceil
from typing import Any

from apiflask import APIFlask, HTTPError
from flask import g, render_template, request
from flask_babel import gettext as _
from flask_login import AnonymousUserMixin
from pydantic.alias_generators import to_camel

from app.core.api import MAX_FIELD_ERRORS, build_error_body, is_api_request
from app.core.db import db
from app.core.errors import ServiceError
from app.core.rate_limits import TooManyAttemptsError
from app.core.ui import is_htmx_request

type _ErrorResponse = tuple[str | dict[str, Any], int, dict[str, Any]]  # body, status, headers


def init_app(app: APIFlask) -> None:
    app.error_processor(_handle_http_error)
    app.register_error_handler(ServiceError, _handle_service_error)


def _handle_http_error(error: HTTPError) -> _ErrorResponse:
    status, headers = error.status_code, dict(error.headers)
    if not is_api_request():
        return _render_error_page(status, _get_status_message(status), headers)
    if status == 401:
        headers["WWW-Authenticate"] = "Bearer"
        return (
            build_error_body(_("Send a valid API token as `Authorization: Bearer TOKEN`.")),
            401,
            headers,
        )
    if status == 404:
        return (
            build_error_body(_("This account has nothing with that address or id.")),
            404,
            headers,
        )
    # The top-level key of a validation error is its location: body, query or files.
    field_errors = (
        pair for part in dict(error.detail or {}).values() for pair in _flatten_errors(part)
    )
    fields = dict(islice(field_errors, MAX_FIELD_ERRORS))
    message = "; ".join(f"{name}: {text}" for name, text in list(fields.items())[:5])
    default_message = _get_status_message(status) if status == 413 else str(error.message)
    return build_error_body(message or default_message, fields), status, headers


def _handle_service_error(error: ServiceError) -> _ErrorResponse:
    db.session.rollback()
    headers = {}
    if isinstance(error, TooManyAttemptsError):
        headers["Retry-After"] = str(ceil(error.retry_after.total_seconds()))
    if not is_api_request():
        return _render_error_page(error.status, error.message, headers)
    field = ".".join(map(to_camel, (error.field or "").split(".")))
    fields = {field: error.message} if field else {}
    return build_error_body(error.message, fields), error.status, headers


def _render_error_page(status: int, message: str, headers: dict[str, Any]) -> _ErrorResponse:
    """Render the error page, or return `message` as text for app.js to show in a toast."""
    if is_htmx_request():
        return message, status, headers | {"Content-Type": "text/plain; charset=utf-8"}
    if status >= 500:
        # The database may be down, so the page must not load the current user.
        g.pop("viewer", None)
        g.signed_in, g._login_user = False, AnonymousUserMixin()
    titles = {403: _("Not allowed"), 404: _("Page not found"), 410: _("This link has expired")}
    title = titles.get(status, _("That did not work"))
    page = render_template("error.html", status=status, title=title, message=message)
    return page, status, headers


def _get_status_message(status: int) -> str:
    if status >= 500:
        return _("Something went wrong on our side. Try again in a moment.")
    if status == 413:
        return _format_size_error()
    return {
        401: _("Your session has ended. Log in again to continue."),
        403: _("Your role does not allow this. Ask the owner of the account."),
        404: _("This page does not exist, or what it showed has been removed."),
    }.get(status, _("We could not accept that. Reload the page and try again."))


def _format_size_error() -> str:
    max_bytes, content_length = request.max_content_length or 0, request.content_length
    if content_length is not None and content_length <= max_bytes:
        return _("The form holds too much text. Shorten it and try again.")
    return _("That is too large. Send at most %(most)d MB at a time.", most=max_bytes // 2**20)


def _flatten_errors(detail: object, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(detail, dict):
        for name, nested_detail in detail.items():
            yield from _flatten_errors(nested_detail, f"{path}.{name}" if path else str(name))
    else:
        name = "body" if path == "_schema" else path  # `_schema` is the whole input
        yield name, " ".join(detail) if isinstance(detail, list) else str(detail)
