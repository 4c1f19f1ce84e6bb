"""Helpers for htmx responses, and the globals that every template can use."""

import hashlib
from functools import cache
from typing import Any, cast
from urllib.parse import urlencode

from flask import Flask, g, redirect, render_template, request, url_for
from htmx_flask import make_response
from htmx_flask.requests import HtmxAwareRequest
from jinja2 import Environment
from jinja2.runtime import Macro
from markupsafe import Markup
from werkzeug import Response
from wtforms.widgets import html_params

from app.core import paths
from app.core.charts import build_point_chart
from app.core.i18n import LANGUAGES, get_language

_MACRO_TEMPLATES = (
    "ui/actions.html",
    "ui/basics.html",
    "ui/charts.html",
    "ui/data.html",
    "ui/forms.html",
    "ui/tables.html",
)
_ICON_BY_TONE = {"ok": "ok", "warn": "alert", "bad": "bad", "info": "info", "brand": "dot"}
_TONE_BY_STATUS = {"healthy": "ok", "degraded": "warn", "down": "bad"}


def is_htmx_request() -> bool:
    """Return whether the response should be a fragment that htmx swaps into the current page.

    A history-restore request also comes from htmx, but it needs the whole page.
    """
    htmx = cast(HtmxAwareRequest, request).htmx  # the base class of `app.request_class`
    return bool(htmx) and not htmx.history_restore_request


def render_page_or_fragment(page_template: str, fragment_template: str, /, **context: Any) -> str:
    """Render `fragment_template` for an htmx request, and `page_template` for any other."""
    return render_template(fragment_template if is_htmx_request() else page_template, **context)


def redirect_page(url: str) -> Response:
    """Navigate the browser tab to `url`. htmx would swap the target of a 302 into the page."""
    return make_response("", 204, redirect=url) if is_htmx_request() else redirect(url)


class MacroNamespace:
    """The `ui` template global: exposes the macros of `_MACRO_TEMPLATES` as `ui.<name>`."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment

    def __getattr__(self, name: str) -> Macro:
        for template_name in _MACRO_TEMPLATES:
            module = self._environment.get_template(template_name).module
            if isinstance(macro := getattr(module, name, None), Macro):
                setattr(self, name, macro)
                return macro
        raise AttributeError(f"no macro named {name!r} in templates/ui")


def get_status_tone(status: str) -> str:
    """Return the colour variant (CSS class `tone-*`) for a health status or a tone name."""
    return str(status) if status in _ICON_BY_TONE else _TONE_BY_STATUS.get(status, "neutral")


def get_status_icon(status: str) -> str:
    """Return the icon name for `status`, so that colour is never the only indicator."""
    return _ICON_BY_TONE.get(get_status_tone(status), "unknown")


def render_attributes(attributes: dict[str, Any]) -> Markup:
    """Render HTML attributes: `hx_get="/x"` becomes `hx-get="/x"`; None and False are omitted."""
    params = {
        name.replace("_", "-"): value for name, value in attributes.items() if value is not None
    }
    return Markup(html_params(**params))


def build_query_url(path: str | None = None, **overrides: Any) -> str:
    """Return the current URL with `overrides` applied to its query; None removes a parameter."""
    params = request.args.to_dict(flat=False) | overrides
    query = urlencode({k: v for k, v in params.items() if v is not None}, doseq=True)
    return (path or request.path) + (f"?{query}" if query else "")


def get_icons_url() -> str:
    """Return the URL of the icon sprite, cached per request because each icon repeats it."""
    if "icons_url" not in g:
        g.icons_url = url_for("static", filename="vendor/lucide/icons.svg")
    return str(g.icons_url)


@cache
def _get_static_version(filename: str) -> str | None:
    path = paths.STATIC_DIRECTORY / filename
    return hashlib.sha256(path.read_bytes()).hexdigest()[:10] if path.is_file() else None


def _add_static_version(endpoint: str, values: dict[str, Any]) -> None:
    """Add a content hash to static URLs, so that browsers can cache the files as immutable."""
    if endpoint == "static":
        values.setdefault("v", _get_static_version(values["filename"]))


def init_app(app: Flask) -> None:
    app.url_defaults(_add_static_version)
    app.jinja_env.globals.update(ui=MacroNamespace(app.jinja_env), LANGUAGES=LANGUAGES)
    for helper in (
        get_status_tone,
        get_status_icon,
        render_attributes,
        build_query_url,
        build_point_chart,
        get_icons_url,
        get_language,
    ):
        app.add_template_global(helper)
