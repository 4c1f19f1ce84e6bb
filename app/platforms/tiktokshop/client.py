"""TikTok Shop's settings, signed API requests, tokens and error classification."""

import hmac
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from operator import itemgetter

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from app.core import clock
from app.core.http import client
from app.core.http.errors import (
    PermanentError,
    RateLimitedError,
    TransientError,
    UnauthorizedError,
    UpstreamError,
)
from app.core.settings import BaseUrl, SettingsSection, load_settings
from app.platforms.adapter_helpers import ApiCall
from app.platforms.base import AppKeys, Json, Seller
from app.platforms.pagination import Listing, Page, PagingMode, Position, parse_total

ACCESS_DENIED = "access_denied"  # the error code for an endpoint whose scope the app lacks

_INVALID_TOKEN_CODES = {105001, 105002, 105003, 36004004, 36004005}
_MISSING_SCOPE_CODE, _RATE_LIMIT_CODE = 105005, 36009002
_TRANSIENT_CODES = {
    *(36009003, 10006402, 10002014, 10002015, 10037002, 10037003, 10037004),  # internal errors
    36009033,  # an IP address that is not allowed
}
# Several codes, 36009004 above all, have many causes, which only the message distinguishes.
_INVALID_TOKEN_PATTERN = re.compile(r"(access|refresh).?token|auth.?code", re.IGNORECASE)
_INVALID_APP_PATTERN = re.compile(r"\bsign(ature)?\b|app.?(key|secret)|client.?key", re.IGNORECASE)


class TikTokShopSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_TIKTOKSHOP_")

    service_id: str = ""
    app_key: str = ""
    app_secret: str = Field("", repr=False)
    api_url: BaseUrl = "https://open-api.tiktokglobalshop.com"
    token_url: BaseUrl = "https://auth.tiktok-shops.com/api/v2/token"
    consent_url: BaseUrl = "https://services.tiktokshop.com/open/authorize"


def get_settings() -> TikTokShopSettings:
    return load_settings(TikTokShopSettings)


def get_app_keys(own_keys: AppKeys | None) -> AppKeys:
    """Return `own_keys`, or else the operator's."""
    return own_keys or get_settings().model_dump(include={"service_id", "app_key", "app_secret"})


def parse_unix_timestamp(seconds: int | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def compute_signature(secret: str, path: str, query: Json, body: bytes) -> str:
    parameters = "".join(f"{name}{value}" for name, value in sorted(query.items()))
    message = f"{secret}{path}{parameters}".encode() + body + secret.encode()
    return hmac.digest(secret.encode(), message, "sha256").hex()


def request_tokens(seller: Seller, path: str, **grant: str) -> Seller:
    """Exchange `grant`, and return `seller` with the tokens added to its credentials."""
    keys = get_app_keys(seller.app_keys)
    query = grant | {name: keys[name] for name in ("app_key", "app_secret")}
    response = client.send_request("GET", get_settings().token_url + path, params=query)
    tokens = _parse_response(seller, response)
    # Despite their names, both `expire_in` fields are Unix times.
    credentials = {
        name: str(tokens[name])
        for name in ("access_token", "refresh_token", "refresh_token_expire_in")
    }
    return replace(
        seller,
        credentials=seller.credentials | credentials,
        expires_at=parse_unix_timestamp(tokens["access_token_expire_in"]),
    )


def request_json(
    seller: Seller, method: str, path: str, query: Json | None = None, body: Json | None = None
) -> Json:
    """Return the response's `data`. The request is for the shop unless it has a seller's path."""
    keys, is_for_shop = get_app_keys(seller.app_keys), not path.endswith("/shops")
    query = {name: value for name, value in (query or {}).items() if value is not None} | {
        "app_key": keys["app_key"],
        "timestamp": int(clock.now().timestamp()),
    }
    if is_for_shop:
        query["shop_cipher"] = seller.credentials["shop_cipher"]
    content = b"" if body is None else json.dumps(body).encode()
    query["sign"] = compute_signature(keys["app_secret"], path, query, content)
    headers = {
        "x-tts-access-token": seller.credentials["access_token"],
        "Content-Type": "application/json",
    }
    url = get_settings().api_url + path
    response = client.send_request(method, url, params=query, data=content, headers=headers)
    return _parse_response(seller, response)


@contextmanager
def suppress_missing_scope() -> Iterator[None]:
    try:
        yield
    except PermanentError as error:
        if error.code != ACCESS_DENIED:
            raise


def fetch_page(
    call: ApiCall, path: str, rows_name: str, query: Json, body: Json | None, position: Position
) -> Page[Json]:
    """Fetch a page with `call`, a `request_json` bound to a seller. A `body` makes it a POST."""
    query = {"page_size": 100} | query | {"page_token": position.token}
    page = call("GET" if body is None else "POST", path, query, body)
    rows: Sequence[Json] = page.get(rows_name) or ()  # an empty list is omitted
    token = page.get("next_page_token") or None
    return Page(rows, parse_total(page.get("total_count")), token, has_more=bool(token))


def fetch_all_rows(
    call: ApiCall,
    path: str,
    rows_name: str,
    query: Json,
    body: Json | None = None,
    key_name: str = "id",
) -> list[Json]:
    return Listing(
        fetch_page=lambda position: fetch_page(call, path, rows_name, query, body, position),
        get_key=itemgetter(key_name),
        mode=PagingMode.TOKEN,
    ).fetch_all_rows()


def _parse_response(seller: Seller, response: client.HttpResponse) -> Json:
    if response.status >= 500 or response.status == 429:
        raise response.to_error()
    document = response.json()
    if document["code"] != 0:  # an error can have HTTP status 200
        raise _classify_error(seller, document, response)
    return document.get("data") or {}


def _classify_error(seller: Seller, document: Json, response: client.HttpResponse) -> UpstreamError:
    """Omit the message from the error, since it may repeat a token."""
    code, message = int(document["code"]), str(document.get("message"))
    detail = f"request {document.get('request_id')}"
    if code == _MISSING_SCOPE_CODE:
        return PermanentError(ACCESS_DENIED, detail)
    if code == _RATE_LIMIT_CODE:
        return RateLimitedError(str(code), detail, response.retry_after)
    if code in _TRANSIENT_CODES or "timestamp" in message.lower():
        return TransientError(str(code), detail)
    if _INVALID_APP_PATTERN.search(message):
        return (UnauthorizedError if seller.app_keys else TransientError)(str(code), detail)
    if code in _INVALID_TOKEN_CODES or _INVALID_TOKEN_PATTERN.search(message):
        return UnauthorizedError(str(code), detail)
    return PermanentError(str(code), detail)
