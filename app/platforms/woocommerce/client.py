"""Authenticated requests to a store's WooCommerce REST API, and error classification."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from ipaddress import ip_address
from operator import itemgetter
from urllib.parse import urlencode, urlsplit

from oauthlib import oauth1
from requests.utils import requote_uri
from werkzeug.http import parse_date

from app.core import clock
from app.core.http import client
from app.core.http.errors import PermanentError, TransientError, UnauthorizedError, UpstreamError
from app.core.json_bodies import extract_json
from app.platforms.adapter_helpers import MALFORMED_JSON_ERRORS, ApiCall
from app.platforms.base import Json, Seller
from app.platforms.pagination import Listing, Page, PagingMode, parse_total

KEY_PATTERN = re.compile(r"ck_[0-9a-f]{40}")
SECRET_PATTERN = re.compile(r"cs_[0-9a-f]{40}")
TIMEOUT_SECONDS = 25  # shared hosting is slow

_MAX_CLOCK_SKEW = timedelta(minutes=15)
_UNKNOWN_KEY_CODE = "woocommerce_rest_cannot_view"
_AUTH_ERROR_CODES = (_UNKNOWN_KEY_CODE, "woocommerce_rest_authentication_error")


def get_site_root(store_url: str) -> str:
    """Return the site's root URL. Force HTTPS unless the host is a private IP address."""
    parts = urlsplit(store_url)
    scheme = "https"
    with suppress(ValueError):
        scheme = parts.scheme if ip_address(parts.hostname or "").is_private else scheme
    return f"{scheme}://{parts.netloc}{parts.path.removesuffix('index.php').rstrip('/')}"


def build_seller(store_url: str, key: str, secret: str) -> Seller:
    root = get_site_root(store_url)
    return Seller(
        _normalize_site_url(root),
        {"url": root, "key": key, "secret": secret},
        name=_normalize_site_url(root),
    )


def get_resource(seller: Seller, path: str, params: Json | None = None) -> client.HttpResponse:
    auth = seller.credentials["key"], seller.credentials["secret"]
    # The path enables WooCommerce's key authentication; `rest_route` works with any permalinks.
    params = {"rest_route": f"/wc/v3{path}"} | (params or {})
    url = f"{seller.credentials['url']}/wp-json/wc/v3{path}"
    response = _send_request(url, lambda _: {"params": params, "auth": auth})
    # Some hosts drop the `Authorization` header. A URL reaches access logs, so it is only signed.
    if not response.ok and _parse_error_code(response) == _UNKNOWN_KEY_CODE:
        response = _send_request(url, lambda target: {"params": _sign_query(target, params, *auth)})
        if not response.ok and _has_clock_skew(response):
            raise TransientError("clock_skew")
    if not response.ok:
        raise _classify_error(response)
    return response


def fetch_page(seller: Seller, path: str, params: Json) -> Page[Json]:
    response = get_resource(seller, path, {"orderby": "id", "order": "asc"} | params)
    return Page(response.json(), parse_total(response.headers.get("X-WP-Total")))


def fetch_all_records(fetch_page: ApiCall, path: str, fields: str) -> list[Json]:
    """Return every record of `path`. `fetch_page` is this module's, bound to a seller."""
    query = {"per_page": 100, "_fields": fields}
    return Listing[Json](
        fetch_page=lambda position: fetch_page(path, query | {"page": position.page_number}),
        get_key=itemgetter("id"),
        mode=PagingMode.PAGE_NUMBER,
    ).fetch_all_rows()


def _sign_query(url: str, params: Json, key: str, secret: str) -> str:
    """Return the query string of `params` with a single-use, one-legged OAuth 1.0a signature."""
    signer = oauth1.Client(
        key,
        client_secret=secret,
        signature_method=oauth1.SIGNATURE_HMAC_SHA256,
        signature_type=oauth1.SIGNATURE_TYPE_QUERY,
    )
    signed_url: str = signer.sign(requote_uri(f"{url}?{urlencode(params)}"))[0]
    return urlsplit(signed_url).query


def _has_clock_skew(response: client.HttpResponse) -> bool:
    """Return whether the store's clock is too far off for it to accept a signature."""
    store_time = parse_date(response.headers.get("Date"))
    return store_time is not None and abs(store_time - clock.now()) >= _MAX_CLOCK_SKEW


def _send_request(url: str, build_options: Callable[[str], Json]) -> client.HttpResponse:
    """Follow only a redirect that adds or removes `www`, so the key never reaches another host."""
    response = client.send_request("GET", url, timeout=TIMEOUT_SECONDS, **build_options(url))
    redirect_url = response.headers.get("Location", "").partition("?")[0]
    if (
        300 <= response.status < 400
        and redirect_url.startswith("https://")
        and _normalize_site_url(redirect_url) == _normalize_site_url(url)
    ):
        options = build_options(redirect_url)
        response = client.send_request("GET", redirect_url, timeout=TIMEOUT_SECONDS, **options)
    return replace(response, body=extract_json(response.body))


def _normalize_site_url(url: str) -> str:
    return url.partition("://")[2].removeprefix("www.")


def _classify_error(response: client.HttpResponse) -> UpstreamError:
    """Treat only WooCommerce's error codes as unauthorized: firewalls also return 401 and 403."""
    code = _parse_error_code(response)
    if code in _AUTH_ERROR_CODES:
        return UnauthorizedError(code)
    if code.endswith("invalid_id"):
        return PermanentError("not_found")
    error = response.to_error(code)
    return error if isinstance(error, TransientError) else TransientError(error.code, code)


def _parse_error_code(response: client.HttpResponse) -> str:
    with suppress(UpstreamError, *MALFORMED_JSON_ERRORS):
        return str(response.json()["code"])[:80]
    return ""
