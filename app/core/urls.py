"""Normalizes user-supplied URLs, and builds URLs of the application's own routes."""

import re
from ipaddress import ip_address
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import idna
from flask import current_app
from flask_babel import gettext as _
from requests.utils import requote_uri

from app.core.errors import ServiceError
from app.core.settings import get_settings

MAX_URL_LENGTH = 2000
_SCHEME_PATTERN = re.compile(r"[a-z][a-z0-9+.-]*://", re.IGNORECASE)


def normalize_url(raw_url: str, field: str = "url") -> str:
    """Return `raw_url` as an absolute ASCII URL, or raise `ServiceError` for `field`.

    For example, `Calçados.example ` becomes `https://xn--calados-wxa.example/`.
    """
    text = raw_url.strip()
    if len(text) > MAX_URL_LENGTH:
        raise ServiceError(
            _("This address is longer than %(most)d characters.", most=MAX_URL_LENGTH), field
        )
    try:
        return _encode_url(
            text if _SCHEME_PATTERN.match(text) else f"https://{text.lstrip('/')}", field
        )
    except ValueError:
        message = _("This does not look like a web address. Type it like myshop.com.br.")
        raise ServiceError(message, field) from None


def get_site_host(url: str) -> str:
    """Return the lowercase host and port of `url`, without a `www.` prefix."""
    return urlsplit(url).netloc.lower().removeprefix("www.")


def is_same_server(url: str, target_url: str) -> bool:
    """Return whether `target_url` has the host and port of `url`, and no downgrade to HTTP."""
    source, target = urlsplit(url), urlsplit(target_url)
    return source.netloc == target.netloc and target.scheme in (source.scheme, "https")


def _encode_url(url: str, field: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not url.isprintable():
        raise ValueError("url must be a printable HTTP or HTTPS URL")
    if parts.username is not None:
        raise ServiceError(_("Leave the user name and password out of the address."), field)
    host = _encode_host((parts.hostname or "").strip())
    netloc = host if parts.port is None else f"{host}:{parts.port}"
    return requote_uri(urlunsplit((parts.scheme, netloc, parts.path or "/", parts.query, "")))


def _encode_host(host: str) -> str:
    try:
        return f"[{host}]" if ip_address(host).version == 6 else host
    except ValueError:
        if "." not in host and host != "localhost":
            raise
        return idna.encode(host, uts46=True).decode()


def build_path(endpoint: str, **values: Any) -> str:
    """Like `url_for`, but needs no request."""
    return current_app.url_map.bind("").build(endpoint, values)


def build_absolute_url(endpoint: str, **values: Any) -> str:
    """Return the URL of `endpoint` under `base_url`. The Host header is never trusted."""
    return get_settings().base_url + build_path(endpoint, **values)


def sanitize_redirect_path(requested_path: str | None) -> str:
    """Return `requested_path` if it is a same-origin path, otherwise `/`."""
    # Browsers read a backslash as a slash, and drop tabs and line breaks.
    return (
        requested_path
        if requested_path and re.fullmatch(r"/(?!/)[!-\[\]-~]*", requested_path)
        else "/"
    )
