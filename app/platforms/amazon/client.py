"""Amazon's settings, API requests, tokens and error classification."""

import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from pydantic import Field
from pydantic_settings import SettingsConfigDict

from app.core import clock
from app.core.http import client
from app.core.http.errors import (
    EndpointRateLimitedError,
    PermanentError,
    TransientError,
    UnauthorizedError,
    UpstreamError,
)
from app.core.settings import BaseUrl, SettingsSection, load_settings
from app.platforms.base import Json, Seller
from app.platforms.pagination import Page

MARKETPLACE_ID = "A2Q3Y263D00KWC"  # amazon.com.br
ACCESS_DENIED = "access_denied"  # the error code for an operation whose role the app lacks

# Every 403 has the code `Unauthorized`. Only its `details` distinguish the causes.
_EXPIRED_SECRET_PATTERN = re.compile(r"LWA secret", re.IGNORECASE)
_INVALID_TOKEN_PATTERN = re.compile(r"access token", re.IGNORECASE)
_INVALID_GRANT_ERRORS = ("invalid_grant", "invalid_request", "unauthorized_client")


class AmazonSettings(SettingsSection):
    model_config = SettingsConfigDict(env_prefix="LOJAVIVA_AMAZON_")

    application_id: str = ""
    client_id: str = ""
    client_secret: str = Field("", repr=False)
    api_url: BaseUrl = "https://sellingpartnerapi-na.amazon.com"
    token_url: BaseUrl = "https://api.amazon.com/auth/o2/token"
    consent_url: BaseUrl = "https://sellercentral.amazon.com.br/apps/authorize/consent"


def get_settings() -> AmazonSettings:
    return load_settings(AmazonSettings)


def format_timestamp(timestamp: datetime) -> str:
    return f"{timestamp.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def request_tokens(seller: Seller, **grant: str) -> Seller:
    """Exchange `grant`, and return `seller` with the tokens added to its credentials."""
    settings = get_settings()
    app_keys = {
        name: seller.app_keys[name] if seller.app_keys else getattr(settings, name)
        for name in ("client_id", "client_secret")
    }
    response = client.send_request("POST", settings.token_url, data=grant | app_keys)
    if response.status >= 500 or response.status == 429:
        raise response.to_error()
    body = response.json()
    if not response.ok:
        error_code = str(body.get("error") or f"http_{response.status}")
        if error_code in _INVALID_GRANT_ERRORS:
            raise UnauthorizedError(error_code)
        if error_code == "invalid_client":
            raise _build_app_keys_error(seller, error_code)
        raise TransientError(error_code)
    tokens = {
        "access_token": body["access_token"],
        "refresh_token": body.get("refresh_token") or seller.credentials["refresh_token"],
    }
    expires_at = clock.now() + timedelta(seconds=body["expires_in"])
    return replace(seller, credentials=seller.credentials | tokens, expires_at=expires_at)


def request_json(
    seller: Seller,
    path: str,
    query: Json | None = None,
    *,
    body: Json | None = None,
    retry_after: float | None = None,
) -> Json:
    """Send a GET, or a POST of `body`.

    Amazon's 429 names no delay, so `retry_after` gives the seconds to wait for this operation.
    """
    headers = {
        "x-amz-access-token": seller.credentials["access_token"],
        "x-amz-date": f"{clock.now().astimezone(UTC):%Y%m%dT%H%M%SZ}",
    }
    method, url = "GET" if body is None else "POST", get_settings().api_url + path
    response = client.send_request(method, url, params=query, headers=headers, json=body)
    if response.status == 429:
        raise EndpointRateLimitedError("http_429", retry_after=response.retry_after or retry_after)
    if not response.ok:
        raise _classify_error(seller, response)
    document: Json = response.json()
    return document


def build_page[Row](rows: Sequence[Row], next_token: str | None) -> Page[Row]:
    """Only a missing token ends a listing: an empty page can be followed by more rows."""
    return Page(rows, next_token=next_token, has_more=bool(next_token))


def get_next_token(document: Json) -> str | None:
    return (document.get("pagination") or {}).get("nextToken") or None


def _classify_error(seller: Seller, response: client.HttpResponse) -> UpstreamError:
    if response.status not in (401, 403):
        return response.to_error()
    if _EXPIRED_SECRET_PATTERN.search(response.text):
        return _build_app_keys_error(seller, "client_secret_expired")
    if _INVALID_TOKEN_PATTERN.search(response.text):
        return UnauthorizedError("invalid_access_token")
    return PermanentError(ACCESS_DENIED)


def _build_app_keys_error(seller: Seller, error_code: str) -> UpstreamError:
    """Reconnecting replaces an own app's keys, but not the operator's."""
    return (UnauthorizedError if seller.app_keys else TransientError)(error_code)
